//! `depot follow`.

use std::io::{Write, stdout};
use std::path::{Path, PathBuf};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use depot_core::{DatasetName, Topic};
use depot_datafusion::{Cursor, Followed};
use depot_ingest::{TextFormat, TextWriter};
use depot_server::api::Reply;
use depot_stream::KafkaSink;
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};
use serde_json::json;
use tokio::io::AsyncWriteExt;

use super::parse_pair;
use crate::app::App;
use crate::cli::Format;
use crate::report::{Failure, Interrupted, Result};

/// Print a dataset's rows and then each commit's changes, or send them to Kafka
#[derive(Debug, clap::Args)]
pub struct Args {
    name: String,
    /// Go on from this cursor or version
    #[arg(long, value_name = "CURSOR")]
    after: Option<Cursor>,
    /// Keep the cursor in this file, and go on from it if it exists
    #[arg(long, value_name = "FILE")]
    cursor_file: Option<PathBuf>,
    /// Leave out the rows that the dataset has now
    #[arg(long)]
    changes_only: bool,
    /// Exit at the newest version
    #[arg(long)]
    once: bool,
    /// Give all rows again after any redefinition, and not only after that of an aggregate
    #[arg(long)]
    restate: bool,
    /// Send each row as JSON to this Kafka topic
    #[arg(long, requires = "brokers")]
    topic: Option<String>,
    /// The Kafka brokers
    #[arg(long, value_name = "HOST:PORT,...", requires = "topic")]
    brokers: Option<String>,
    /// A setting of librdkafka; a value can be env:NAME or file:PATH
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_pair, requires = "topic")]
    kafka: Vec<(String, String)>,
}

enum Sink {
    Kafka(KafkaSink),
    Tables,
    /// The columns of the last header, if the format has one.
    Text(TextFormat, Option<SchemaRef>),
}

impl Sink {
    async fn send(&mut self, app: &App, rows: RecordBatch) -> Result<()> {
        match self {
            Self::Kafka(sink) => sink.send(&rows).await,
            Self::Tables if rows.num_rows() == 0 => Ok(()),
            Self::Tables => app.rows(stdout(), &rows.schema(), futures::stream::iter([Ok(rows)]), "NULL").await,
            Self::Text(format, last) => {
                let text = |rows: &RecordBatch| {
                    let mut writer = TextWriter::new(Vec::new(), *format, rows.schema_ref());
                    writer.write(rows).and_then(|()| writer.into_inner())
                };
                let names = |schema: &SchemaRef| Vec::from_iter(schema.fields().iter().map(|it| it.name().clone()));
                let has_header =
                    last.replace(rows.schema()).is_some_and(|last| names(&last) == names(rows.schema_ref()));
                let skipped = if has_header { text(&rows.slice(0, 0))?.len() } else { 0 };
                app.progress.clear();
                // On a thread of its own, so that a reader that has stalled does not hold up a signal.
                let mut out = tokio::io::stdout();
                out.write_all(&text(&rows)?[skipped..]).await?;
                Ok(out.flush().await?)
            }
        }
    }
}

/// The file is replaced whole, so that a crash leaves the old cursor or the new.
fn keep(path: &Path, cursor: Cursor) -> Result<()> {
    let write = || {
        let mut file = beside(path)?;
        writeln!(file, "{cursor}").and_then(|()| file.as_file().sync_data())?;
        Ok::<_, std::io::Error>(file.persist(path).map(drop)?)
    };
    Ok(write().map_err(|error| format!("cannot write {}: {error}", path.display()))?)
}

/// The first signal lets the version finish, and the second does not. Gives the wait for the next.
fn after_signal(is_stopping: &mut bool) -> Result<BoxFuture<'static, ()>> {
    if std::mem::replace(is_stopping, true) { Err(Interrupted.into()) } else { Ok(super::stop_signal()?.boxed()) }
}

fn beside(path: &Path) -> std::io::Result<tempfile::NamedTempFile> {
    tempfile::NamedTempFile::new_in(Path::new(".").join(path.parent().unwrap_or(Path::new(""))))
}

pub async fn run(app: &App, args: Args) -> Result<()> {
    let (name, mut stop): (DatasetName, _) = (args.name.parse()?, super::stop_signal()?.boxed());
    let mut sink = match (args.brokers.zip(args.topic), app.global.format) {
        (Some((brokers, topic)), _) => {
            let mut topic = Topic::new(brokers, topic);
            topic.settings.extend(args.kafka);
            Sink::Kafka(KafkaSink::new(topic, &name.to_string())?)
        }
        (None, Format::Table) => Sink::Tables,
        (None, Format::Csv) => Sink::Text(TextFormat::Csv, None),
        (None, Format::Jsonl) => Sink::Text(TextFormat::JsonLines, None),
        (None, Format::Json) => {
            return Err(Failure::invalid("changes do not fit in one array").with_hint("use --format jsonl").into());
        }
    };
    if let Some(path) = &args.cursor_file {
        beside(path).map_err(|error| format!("cannot write {}: {error}", path.display()))?;
    }
    let kept = args.cursor_file.as_deref().filter(|path| path.exists()).map(super::read_text).transpose()?;
    let after = kept.or(args.after.map(|cursor| cursor.to_string()));
    let fields = json!({"name": name, "after": after, "changes_only": args.changes_only, "once": args.once, "restate": args.restate});
    let reply = tokio::select! {
        reply = app.ask("follow", fields) => reply?,
        () = &mut stop => return Ok(()),
    };
    let Reply::Feed(mut feed) = reply else { return Err("no changes came".into()) };
    // A version that has been begun is finished, so that going on from the cursor repeats nothing.
    let (mut is_begun, mut is_stopping) = (false, false);
    while is_begun || !is_stopping {
        let followed = tokio::select! {
            biased;
            () = &mut stop => {
                stop = after_signal(&mut is_stopping)?;
                continue;
            }
            followed = feed.following.try_next() => followed?,
        };
        match followed {
            Some(Followed::Rows(rows)) => {
                is_begun |= rows.num_rows() > 0;
                let mut sending = std::pin::pin!(sink.send(app, rows));
                loop {
                    tokio::select! {
                        sent = &mut sending => break sent?,
                        () = &mut stop => stop = after_signal(&mut is_stopping)?,
                    }
                }
            }
            Some(Followed::Reached(cursor)) => {
                args.cursor_file.iter().try_for_each(|path| keep(path, cursor))?;
                is_begun = false;
            }
            Some(_) => {}
            None => break,
        }
    }
    Ok(())
}
