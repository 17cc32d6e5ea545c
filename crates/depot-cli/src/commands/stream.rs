//! `depot stream`.

use std::path::PathBuf;

use depot_core::{DatasetName, Scheduler};
use depot_datafusion::listings::Columns;
use depot_stream::{Position, StreamRunner};
use serde_json::{Value, json};

use super::parse_pair;
use crate::app::{App, count};
use crate::cli::Format;
use crate::report::Result;

/// Feed a table from a Kafka topic or with pushed messages, a window at a time
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Make a stream of a new table, or of one that exists; without a topic, messages are pushed
    #[command(alias = "add")]
    Create {
        name: String,
        /// For a new table, its columns as in CREATE TABLE: "id BIGINT, name VARCHAR"
        #[arg(long)]
        columns: Option<String>,
        /// The Kafka topic
        #[arg(long, requires = "brokers")]
        topic: Option<String>,
        /// Where to start in it: earliest, latest, an offset or a time [default: earliest]
        #[arg(long, value_name = "POSITION", requires = "topic")]
        start: Option<String>,
        #[command(flatten)]
        settings: Settings,
    },
    /// Change the settings of a stream
    Alter {
        name: String,
        #[command(flatten)]
        settings: Settings,
    },
    /// List the streams
    Ls,
    /// Show how far a stream is behind in each partition
    Status { name: String },
    /// Consume topics, delete expired rows and keep schedules, until stopped
    Run {
        /// [default: all streams]
        #[arg(value_name = "NAME")]
        names: Vec<String>,
        /// Take what the topics have now, and exit
        #[arg(long)]
        once: bool,
    },
    /// Push each line of a file or of standard input as a message
    Push { name: String, file: Option<PathBuf> },
    /// Take no messages until the stream is resumed
    Pause { name: String },
    /// Take messages again
    Resume { name: String },
    /// Move a stream in its topic; going back takes messages a second time
    Seek {
        name: String,
        /// earliest, latest, an offset or a time
        position: Position,
        /// [default: all partitions]
        #[arg(long, value_name = "N")]
        partition: Option<i32>,
    },
    /// Make a stream a plain table, which keeps its rows
    Unbind { name: String },
}

#[derive(Debug, clap::Args)]
struct Settings {
    /// The Kafka brokers
    #[arg(long, value_name = "HOST:PORT,...")]
    brokers: Option<String>,
    /// A setting of librdkafka, such as security.protocol=SASL_SSL; give a secret as env:NAME or file:PATH
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_pair)]
    kafka: Vec<(String, String)>,
    /// What a message is [default: json]
    #[arg(long, value_name = "FORMAT", value_parser = ["json", "csv", "raw"])]
    message_format: Option<String>,
    /// A window closes at this many messages [default: 100000]
    #[arg(long, value_name = "N")]
    window_messages: Option<u64>,
    /// Or at this size [default: 16MB]
    #[arg(long, value_name = "SIZE")]
    window_size: Option<String>,
    /// Or this long after its first message [default: 1s]
    #[arg(long, value_name = "DURATION")]
    window_time: Option<String>,
    /// Delete a row this long after the time of its message, or `none` [default: none]
    #[arg(long, value_name = "DURATION")]
    expire_after: Option<String>,
    /// The table for bad messages [default: NAME_dead_letters]
    #[arg(long, value_name = "TABLE")]
    dead_letters: Option<String>,
    /// What a JSON key that is no column does [default: reject]
    #[arg(long, value_name = "ACTION", value_parser = ["reject", "ignore"])]
    unknown_keys: Option<String>,
}

impl Settings {
    fn json(self) -> Value {
        json!({
            "brokers": self.brokers,
            "kafka": Value::from_iter(self.kafka),
            "message_format": self.message_format,
            "window_messages": self.window_messages,
            "window_size": self.window_size,
            "window_time": self.window_time,
            "expire_after": self.expire_after,
            "dead_letters": self.dead_letters,
            "unknown_keys": self.unknown_keys,
        })
    }
}

impl Args {
    pub fn is_push(&self) -> bool {
        matches!(self.action, Action::Push { .. })
    }

    pub fn is_service(&self) -> bool {
        matches!(self.action, Action::Run { once: false, .. })
    }
}

pub async fn run(app: &App, args: Args) -> Result<()> {
    if let Action::Create { settings, .. } | Action::Alter { settings, .. } = &args.action
        && settings.message_format.is_none()
        && app.global.format == Format::Csv
    {
        app.progress.note("Note: --format is for what is printed; for messages in CSV, give --message-format csv");
    }
    let (operation, fields) = match args.action {
        Action::Create { name, columns, topic, start, settings } => {
            let mut settings = settings.json();
            (settings["topic"], settings["start"]) = (topic.into(), start.into());
            ("create_stream", json!({"name": name, "columns": columns, "settings": settings}))
        }
        Action::Alter { name, settings } => ("alter_stream", json!({"name": name, "settings": settings.json()})),
        Action::Pause { name } => ("alter_stream", json!({"name": name, "settings": {"paused": true}})),
        Action::Resume { name } => ("alter_stream", json!({"name": name, "settings": {"paused": false}})),
        Action::Ls => ("streams", json!({})),
        Action::Status { name } => ("stream_status", json!({"name": name})),
        Action::Unbind { name } => ("unbind_stream", json!({"name": name})),
        Action::Push { name, file } => return super::push::run(app, &name.parse()?, file).await,
        Action::Run { names, once: true } => return catch_up(app, &names).await,
        Action::Run { names, once: false } => return super::until_stopped(keep_running(app, &names)).await,
        Action::Seek { name, position, partition } => {
            let name = name.parse()?;
            let offsets: Vec<_> =
                (0..).zip(depot_stream::seek(app.lake().await?, &name, position, partition).await?).collect();
            let rows = Columns::of(&offsets).int("partition", |it| it.0).int("next_offset", |it| it.1);
            return app.listing(rows.finish()?).await;
        }
    };
    app.call(operation, fields).await
}

async fn runner(app: &App, names: &[String]) -> Result<(StreamRunner, Scheduler)> {
    let names: Vec<DatasetName> = names.iter().map(|name| name.parse()).collect::<Result<_, _>>()?;
    let lake = app.lake().await?;
    Ok((StreamRunner::new(lake, &names).await?, Scheduler::new(lake, app.session().await?.engine())))
}

async fn keep_running(app: &App, names: &[String]) -> Result<()> {
    let ((streams, scheduler), mut schedules) = (runner(app, names).await?, tokio::task::JoinSet::new());
    tracing::info!("running the streams of {}", app.lake().await?.location());
    schedules.spawn(scheduler.run());
    tokio::select! {
        outcome = streams.run() => outcome,
        Some(ended) = schedules.join_next() => Ok(ended??),
    }
}

async fn catch_up(app: &App, names: &[String]) -> Result<()> {
    let ((streams, mut scheduler), mut done, mut failure) = (runner(app, names).await?, Vec::new(), None);
    for (name, outcome) in streams.catch_up().await? {
        match outcome {
            Ok(taken) => done.push((name, taken)),
            Err(error) => {
                let error = format!("cannot run {name}: {}", depot_core::describe(error.as_ref()));
                failure.replace(error).into_iter().for_each(|earlier| app.progress.note(&format!("Error: {earlier}")));
            }
        }
    }
    for job in scheduler.pass().await?.iter().filter(|job| job.failed) {
        app.progress.note(&format!("Warning: {}", job.detail));
    }
    let lines = done
        .iter()
        .map(|(name, it)| format!("{name}: {}, {}", count(it.rows, "row"), count(it.dead_letters, "dead letter")));
    let lines = Some(Vec::from_iter(lines).join("\n")).filter(|it| !it.is_empty());
    let rows = Columns::of(&done).text("dataset", |it| &it.0).int("rows", |it| it.1.rows);
    if lines.is_some() || failure.is_none() {
        app.outcome(
            lines.as_deref().unwrap_or("Nothing to do"),
            rows.int("dead_letters", |it| it.1.dead_letters).finish()?,
        )
        .await?;
    }
    failure.map_or(Ok(()), |failure| Err(failure.into()))
}
