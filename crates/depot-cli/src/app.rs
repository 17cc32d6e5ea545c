//! What every command has: the lake, opened when it is first needed, and the ways to print.

use std::io::{Write, stdout};
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use depot_core::{Committed, Lake, MAIN_BRANCH, Options, View};
use depot_datafusion::{Session, SqlEvaluator};
use depot_ingest::{TextFormat, TextWriter};
use futures::{Stream, StreamExt};
use tokio::sync::OnceCell;

use crate::cli::{Format, Global};
use crate::grid::Grid;
use crate::progress::Progress;
use crate::report::{self, Result};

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
        if self.global.read_only {
            return Err(report::Refusal::new("this command writes, and --read-only forbids that", None).into());
        }
        Ok(storage.into_iter().fold(self.options(), Options::storage))
    }

    pub async fn lake(&self) -> Result<&Lake> {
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
        let lake = self.lake().await?;
        Ok(self.global.memory_limit.map_or_else(|| Session::new(lake), |bytes| Session::with_memory_limit(lake, bytes)))
    }

    /// Publishes what was committed. A passing failure is only a warning: to report an error for a commit
    /// that stands would invite a retry, and the rows twice.
    pub async fn close(&self) -> Result<()> {
        let Some(lake) = self.main.get() else { return Ok(()) };
        self.progress.spin("publishing");
        let outcome = lake.close().await;
        self.progress.clear();
        let Err(error) = outcome else { return Ok(()) };
        let cause = report::messages(&error).join(": ");
        if error.kind() == depot_core::ErrorKind::Damaged {
            let message =
                format!("the change is in this catalog, but cannot be published, and recovery will lose it: {cause}");
            return Err(report::Refusal::new(message, error.hint()).into());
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

/// `1 row`, `2,000 rows`.
pub fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(number), if number == 1 { "" } else { "s" })
}

/// What a commit did, in a line for each dataset.
pub fn describe(committed: &Committed) -> String {
    describe_as(committed, "row")
}

/// The same, for a commit that counts something else than rows.
pub fn describe_as(committed: &Committed, noun: &str) -> String {
    let line = |it: &depot_core::DatasetChange| {
        let parts = [(it.added, "added"), (it.changed, "changed"), (it.removed, "removed")];
        let parts: Vec<String> = parts
            .iter()
            .filter(|part| part.0 > 0)
            .map(|(rows, verb)| format!("{} {verb}", count(*rows, noun)))
            .collect();
        match (it.is_new, parts.is_empty()) {
            (false, _) => format!("{} is unchanged, at version {}", it.name, it.version),
            (true, true) => format!("Made {}@{}", it.name, it.version),
            (true, false) => format!("Made {}@{}: {}", it.name, it.version, parts.join(", ")),
        }
    };
    let dropped = committed.dropped.iter().map(|name| format!("Dropped {name}"));
    let lines: Vec<String> = dropped.chain(committed.datasets.iter().map(line)).collect();
    match committed.commit {
        Some(commit) if committed.repeated => format!("Nothing to do: commit {commit} has this idempotency key"),
        _ if !lines.is_empty() => lines.join("\n"),
        Some(_) => "Done".to_owned(),
        None => "Nothing to do".to_owned(),
    }
}
