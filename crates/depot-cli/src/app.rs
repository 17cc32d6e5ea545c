//! What every command has: the lake, opened when it is first needed, and the ways to print.

use std::io::{Write, stdout};
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use depot_cluster::Cluster;
use depot_core::{Lake, MAIN_BRANCH, Options, View};
use depot_datafusion::{Session, SqlEvaluator};
use depot_ingest::{TextFormat, TextWriter};
pub use depot_server::api::words::{count, describe};
use depot_server::api::{Call, Operation, Reply};
use depot_server::client::{self, Client};
use futures::{Stream, StreamExt};
use serde_json::{Map, Value};
use tokio::sync::OnceCell;

use crate::cli::{Format, Global};
use crate::grid::Grid;
use crate::progress::Progress;
use crate::report::{Failure, Result};

pub struct App {
    pub global: Global,
    pub progress: Arc<Progress>,
    /// Kept to be closed, even if the branch turns out not to exist.
    main: OnceCell<Lake>,
    lake: OnceCell<Lake>,
}

impl App {
    pub fn new(global: Global) -> Self {
        let progress = Arc::new(Progress::default());
        if !progress.is_hidden() {
            let progress = Arc::downgrade(&progress);
            std::thread::spawn(move || {
                while progress.upgrade().map(|progress| progress.tick()).is_some() {
                    std::thread::sleep(Duration::from_millis(100));
                }
            });
        }
        Self { global, progress, main: OnceCell::new(), lake: OnceCell::new() }
    }

    pub fn options(&self) -> Options {
        let progress = self.progress.clone();
        let options = Options::default().read_only(self.global.read_only).on_event(move |event| progress.event(event));
        self.global.user.iter().fold(options, Options::user)
    }

    /// The options for a command that works on a lake without opening it.
    pub fn options_to_write(&self, storage: Option<&str>) -> Result<Options> {
        self.refuse_remote()?;
        if self.global.read_only {
            return Err(Failure::invalid("this command writes, and --read-only forbids that").into());
        }
        Ok(storage.into_iter().fold(self.options(), Options::storage))
    }

    pub async fn lake(&self) -> Result<&Lake> {
        self.refuse_remote()?;
        let open = async || {
            let lake = self.main.get_or_try_init(|| Lake::open_with(&self.global.lake, self.options())).await?;
            lake.set_evaluator(Arc::new(SqlEvaluator::default()));
            lake.on_branch(self.global.branch.as_deref().unwrap_or(MAIN_BRANCH)).await
        };
        Ok(self.lake.get_or_try_init(open).await?)
    }

    pub async fn view(&self) -> Result<View> {
        Ok(self.lake().await?.view().await?)
    }

    pub async fn session(&self) -> Result<Session> {
        Ok(self.sessions()?(self.lake().await?))
    }

    fn sessions(&self) -> Result<impl Fn(&Lake) -> Session + Send + Sync + use<>> {
        let (limit, cluster) = (self.global.memory_limit, self.cluster()?);
        Ok(move |lake: &Lake| {
            let session = limit.map_or_else(|| Session::new(lake), |bytes| Session::with_memory_limit(lake, bytes));
            cluster.iter().fold(session, |session, cluster| cluster.session(session))
        })
    }

    pub fn cluster(&self) -> Result<Option<Cluster>> {
        let Some(url) = self.global.cluster.as_deref().filter(|url| !url.is_empty()) else { return Ok(None) };
        let progress = self.progress.clone();
        let cluster = Cluster::new(url)?.on_note(move |sentence| progress.note(&format!("Note: {sentence}")));
        Ok(Some(self.global.cluster_partitions.into_iter().fold(cluster, |it, count| it.partitions(count.into()))))
    }

    pub fn is_remote(&self) -> bool {
        client::is_service(&self.global.lake)
    }

    fn refuse_remote(&self) -> Result<()> {
        let hint = "the operator runs it where the lake's catalog can be opened; listings and diff() are also in SQL";
        if self.is_remote() {
            Err(Failure::invalid("a service does not offer this").with_hint(hint).into())
        } else {
            Ok(())
        }
    }

    pub fn client(&self) -> Result<Client> {
        let Global { lake, user, branch, read_only, .. } = &self.global;
        if *read_only {
            return Err(Failure::invalid("--read-only does not apply to a service").into());
        }
        if self.cluster()?.is_some() {
            return Err(Failure::invalid("--cluster does not apply to a service").into());
        }
        let token = std::env::var("DEPOT_TOKEN").ok().filter(|token| !token.is_empty());
        Client::new(lake, token.as_deref(), user.as_deref(), branch.as_deref())
    }

    /// Runs an operation, here or on the service.
    pub async fn ask(&self, operation: &str, fields: Value) -> Result<Reply> {
        if self.is_remote() {
            return self.client()?.call(operation, object(fields), None).await;
        }
        let (sessions, lake) = (self.sessions()?, self.lake().await?.clone());
        Operation::named(operation)?.run(Call::new(lake, sessions, object(fields))).await
    }

    /// Runs an operation, and prints its reply.
    pub async fn call(&self, operation: &str, fields: Value) -> Result<()> {
        self.show(self.ask(operation, fields).await?).await
    }

    pub async fn show(&self, reply: Reply) -> Result<()> {
        let outcome = match reply {
            Reply::Rows(rows) => return self.rows(stdout(), &rows.schema(), rows, "").await,
            Reply::Feed(_) => return Err("a feed cannot be shown".into()),
            Reply::File(..) => return Err("a file cannot be shown".into()),
            Reply::Done(outcome) => outcome,
        };
        outcome.notes.iter().for_each(|note| self.progress.note(note));
        match outcome.rows {
            Some(rows) if outcome.message.is_empty() => self.listing(rows).await,
            Some(rows) => self.outcome(&outcome.message, rows).await,
            None => self.done(&outcome.message),
        }
    }

    /// Publishes what was committed. A passing failure is only a warning: to report an error for a commit
    /// that stands would invite a retry, and the rows twice.
    pub async fn close(&self) -> Result<()> {
        let Some(lake) = self.main.get() else { return Ok(()) };
        self.progress.spin("publishing");
        let outcome = lake.close().await;
        self.progress.clear();
        let Err(error) = outcome else { return Ok(()) };
        let cause = Failure::of(&error).text();
        if error.kind() == depot_core::ErrorKind::Damaged {
            let message =
                format!("the change is in this catalog, but cannot be published, and recovery will lose it: {cause}");
            return Err(Failure { hint: error.hint().map(str::to_owned), ..Failure::new("Damaged", message) }.into());
        }
        self.progress.note(&format!("Warning: the change is committed, but it is not yet in storage: {cause}"));
        self.progress
            .note("Hint: the next command that commits will publish it; until then it is lost if the catalog is");
        Ok(())
    }

    pub fn is_for_people(&self) -> bool {
        self.global.format == Format::Table
    }

    /// Prints a line for people, whatever the format.
    pub fn line(&self, text: &str) -> Result<()> {
        self.progress.clear();
        Ok(writeln!(stdout(), "{text}")?)
    }

    /// Prints the outcome of a command: a sentence for people, and rows for programs.
    pub async fn outcome(&self, sentence: &str, rows: RecordBatch) -> Result<()> {
        if self.is_for_people() { self.line(sentence) } else { self.listing(rows).await }
    }

    /// Prints the outcome of a command that has no rows to give.
    pub fn done(&self, sentence: &str) -> Result<()> {
        match self.global.format {
            Format::Table => self.line(sentence),
            Format::Json => self.line("[]"),
            Format::Csv | Format::Jsonl => Ok(()),
        }
    }

    pub async fn listing(&self, rows: RecordBatch) -> Result<()> {
        self.rows(stdout(), &rows.schema(), futures::stream::iter([Ok(rows)]), "").await
    }

    /// Prints rows as they come. `null` stands for NULL in a table.
    pub async fn rows(
        &self,
        out: impl Write,
        schema: &Schema,
        mut batches: impl Stream<Item = datafusion::error::Result<RecordBatch>> + Unpin,
        null: &'static str,
    ) -> Result<()> {
        let mut next = async || {
            let batch = batches.next().await.transpose();
            self.progress.clear();
            batch
        };
        let format = match self.global.format {
            Format::Csv => TextFormat::Csv,
            Format::Json => TextFormat::Json,
            Format::Jsonl => TextFormat::JsonLines,
            Format::Table => {
                let mut grid = Grid::new(out, schema, null);
                while let Some(batch) = next().await? {
                    grid.write(&batch)?;
                }
                return Ok(grid.finish()?);
            }
        };
        let mut writer = TextWriter::new(out, format, schema);
        while let Some(batch) = next().await? {
            writer.write(&batch)?;
        }
        Ok(writer.finish()?)
    }
}

/// The fields of an operation, from a `json!` object.
pub fn object(fields: Value) -> Map<String, Value> {
    if let Value::Object(fields) = fields { fields } else { Map::new() }
}
