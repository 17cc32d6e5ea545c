//! A lake for one test, with a clock that the test moves.

pub mod faults;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use arrow::array::RecordBatch;
use depot_core::{DatasetName, ErrorKind, GcOptions, GcReport, Lake, Options, Strength, Timestamp};
use depot_datafusion::{Session, plain_error};
use depot_testkit::Postgres;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Backend {
    Sqlite,
    Postgres,
}

/// Makes a test on each catalog of each function that takes a [`TestLake`].
macro_rules! on_both_catalogs {
    ($(async fn $name:ident($lake:ident) $body:block)*) => {$(
        mod $name {
            use super::*;
            use crate::harness::{Backend, TestLake};

            async fn run($lake: &mut TestLake) $body

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn sqlite() {
                run(&mut TestLake::on(Backend::Sqlite, depot_core::Options::default()).await.unwrap()).await;
            }

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn postgres() {
                let Some(mut lake) = TestLake::on(Backend::Postgres, depot_core::Options::default()).await else { return };
                run(&mut lake).await;
            }
        }
    )*};
}

pub struct TestLake {
    pub lake: Lake,
    pub session: Session,
    pub location: String,
    pub options: Options,
    pub backend: Backend,
    pub folder: tempfile::TempDir,
    now: Arc<AtomicI64>,
}

pub fn name(text: &str) -> DatasetName {
    text.parse().unwrap()
}

/// A query for rows that take at least 16 bytes each, however they are compressed.
pub fn noise(rows: u64, seed: u64) -> String {
    format!("SELECT value AS id, md5(CAST(value + {} AS VARCHAR)) AS pad FROM generate_series(1, {rows})", seed << 32)
}

/// Rows as `a b|c d`.
pub fn show(batches: &[RecordBatch]) -> String {
    cells(batches).iter().map(|row| row.join(" ")).collect::<Vec<_>>().join("|")
}

pub fn cells(batches: &[RecordBatch]) -> Vec<Vec<String>> {
    let mut rows = Vec::new();
    for batch in batches {
        let columns = batch.schema_ref().fields().iter().zip(batch.columns());
        let columns: Vec<_> = columns.map(|(field, array)| depot_ingest::cell_texts(field, array).unwrap()).collect();
        let row =
            |row: usize| columns.iter().map(|it| it[row].as_deref().unwrap_or("NULL").to_owned()).collect::<Vec<_>>();
        rows.extend((0..batch.num_rows()).map(row));
    }
    rows
}

/// An error and all its causes.
pub fn chain(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| (*error).source())
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(": ")
}

#[track_caller]
pub fn assert_names(message: &str, words: &[&str]) {
    for word in words {
        assert!(message.contains(word), "{word:?} is not in: {message}");
    }
}

pub fn kind<T: std::fmt::Debug>(outcome: depot_core::Result<T>) -> ErrorKind {
    outcome.unwrap_err().kind()
}

impl TestLake {
    pub async fn new() -> Self {
        Self::on(Backend::Sqlite, Options::default()).await.unwrap()
    }

    /// `None` means that the test is skipped.
    pub async fn on(backend: Backend, options: Options) -> Option<Self> {
        let folder = tempfile::tempdir().unwrap();
        let location = match backend {
            Backend::Sqlite => folder.path().display().to_string(),
            Backend::Postgres => Postgres::shared()?.database(),
        };
        // 2030-01-01, and a microsecond more at each reading.
        let now = Arc::new(AtomicI64::new(1_893_456_000_000_000));
        let clock = now.clone();
        let options = options.clock(move || Timestamp(clock.fetch_add(1, Ordering::SeqCst)));
        let options = options.storage(folder.path().join("storage").display().to_string());
        let lake = Lake::create_with(&location, options.clone()).await.unwrap();
        Some(Self { session: Session::new(&lake), lake, location, options, backend, folder, now })
    }

    /// Another handle, as another process would have.
    pub async fn open(&self) -> Lake {
        Lake::open_with(&self.location, self.options.clone()).await.unwrap()
    }

    /// Another handle whose clock stands still, so that it seems dead once this lake's has moved on.
    pub async fn open_stalled(&self) -> Lake {
        let now = self.lake.now();
        Lake::open_with(&self.location, self.options.clone().clock(move || now)).await.unwrap()
    }

    /// Another handle. When it first reports progress in `task`, it waits for this lake's session to run `script`.
    pub async fn open_interrupted(&mut self, task: &'static str, script: &'static str) -> Lake {
        let session = std::sync::Mutex::new(Some(std::mem::replace(&mut self.session, Session::new(&self.lake))));
        let options = self.options.clone().on_event(move |event| {
            if matches!(event, depot_core::Event::Progress { task: reported, .. } if *reported == task)
                && let Some(mut session) = session.lock().unwrap().take()
            {
                tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(session.sql(script)))
                    .unwrap();
            }
        });
        let lake = Lake::open_with(&self.location, options).await.unwrap();
        lake.set_evaluator(Arc::new(depot_datafusion::SqlEvaluator::default()));
        lake
    }

    pub async fn reopen(&mut self) {
        self.lake.close().await.unwrap();
        self.lake = self.open().await;
        self.session = Session::new(&self.lake);
    }

    /// Closes the lake and destroys its catalog.
    pub async fn lose_catalog(&mut self) {
        let _ = self.lake.close().await;
        match self.backend {
            Backend::Postgres => self.location = Postgres::shared().unwrap().database(),
            Backend::Sqlite => std::fs::remove_file(self.folder.path().join("catalog.sqlite")).unwrap(),
        }
    }

    pub async fn recover(&mut self) -> depot_core::Recovery {
        let recovery = Lake::recover(&self.location, self.options.clone()).await.unwrap();
        self.lake = self.open().await;
        self.session = Session::new(&self.lake);
        recovery
    }

    pub fn advance(&self, time: Duration) {
        self.now.fetch_add(time.as_micros() as i64, Ordering::SeqCst);
    }

    pub async fn sql(&mut self, text: &str) -> String {
        show(&self.session.sql(text).await.unwrap_or_else(|error| panic!("{text}: {}", chain(&error))))
    }

    /// The message with which the SQL is refused.
    pub async fn refusal(&mut self, text: &str) -> String {
        match self.session.sql(text).await {
            Ok(rows) => panic!("{text} gave {:?}", show(&rows)),
            Err(error) => chain(plain_error(&error).as_ref()),
        }
    }

    /// The versions of a dataset as `1m 2a`: materialized, announced or failed.
    pub async fn states(&self, dataset: &str) -> String {
        let history = self.lake.view().await.unwrap().history(&name(dataset)).await.unwrap();
        history.iter().map(|it| format!("{}{}", it.version.number, &it.state()[..1])).collect::<Vec<_>>().join(" ")
    }

    pub async fn pin(&self, version: &str, label: &str, strength: Strength) -> depot_core::Result<()> {
        let version = self.lake.view().await?.resolve(&version.parse()?).await?;
        self.lake.pin(&version, label, strength).await.map(drop)
    }

    pub async fn retain_last(&self, dataset: &str, last: u64) {
        self.lake.retain(&name(dataset), depot_core::Retention::new(Some(last), None)).await.unwrap();
    }

    pub async fn gc(&self) -> GcReport {
        self.lake.gc(GcOptions::default().grace(Duration::ZERO)).await.unwrap()
    }

    pub async fn assert_sound(&self) {
        self.lake.publish().await.unwrap();
        let problems = self.lake.check(true).await.unwrap().problems;
        assert!(problems.is_empty(), "{problems:?}");
    }

    pub fn storage(&self) -> PathBuf {
        self.folder.path().join("storage")
    }

    /// The files in one folder of the storage.
    pub fn objects(&self, folder: &str) -> BTreeSet<PathBuf> {
        self.storage().join(folder).read_dir().into_iter().flatten().map(|entry| entry.unwrap().path()).collect()
    }

    /// The data files of a version, once it is published.
    pub async fn files(&self, version: &str) -> Vec<PathBuf> {
        let view = self.lake.view().await.unwrap();
        let snapshot = view.snapshot(&view.resolve(&version.parse().unwrap()).await.unwrap()).await.unwrap();
        let snapshot = snapshot.published().await.unwrap();
        snapshot.files().iter().map(|file| snapshot.locate(file).unwrap().into()).collect()
    }
}
