//! Runs the sqllogictest files in `tests/sql`, each on a new lake, on both catalogs with inlining on and off.
//!
//! Each `connection` is a session of its own. A statement that starts with a dot does what SQL cannot:
//! `.branch create|merge|drop NAME`, `.use BRANCH`, `.pin NAME@VERSION LABEL`, `.retain NAME COUNT`, `.gc`,
//! `.publish`, and `.key KEY`, which sets the idempotency key.

use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use depot_core::{BoxError, GcOptions, Lake, Options, Retention, Strength};
use depot_datafusion::{CommitOptions, Output, Session, Splitter, plain_error};
use futures::TryStreamExt;
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Runner};

use crate::harness::{Backend, TestLake, cells, chain};

struct Connection {
    lake: Lake,
    session: Session,
}

impl Connection {
    async fn command(&mut self, words: &[&str]) -> Result<(), BoxError> {
        let lake = &self.lake;
        match words {
            ["branch", "create", name] => drop(lake.create_branch(name).await?),
            ["branch", "merge", name] => drop(lake.merge_branch(name, None).await?),
            ["branch", "drop", name] => drop(lake.drop_branch(name).await?),
            ["use", name] => {
                self.lake = lake.on_branch(name).await?;
                self.session = Session::new(&self.lake);
            }
            ["pin", version, label] => {
                drop(lake.pin(&lake.view().await?.resolve(&version.parse()?).await?, label, Strength::Strong).await?);
            }
            ["retain", name, last] => lake.retain(&name.parse()?, Retention::new(Some(last.parse()?), None)).await?,
            ["gc"] => drop(lake.gc(GcOptions::default().grace(Duration::ZERO)).await?),
            ["publish"] => lake.publish().await?,
            ["key", key] => self.session.set_commit_options(CommitOptions::new(None, Some((*key).to_owned()))),
            _ => panic!("there is no command {words:?}"),
        }
        Ok(())
    }

    async fn statements(&mut self, sql: &str) -> datafusion::error::Result<DBOutput<DefaultColumnType>> {
        let mut last = DBOutput::StatementComplete(0);
        for statement in Splitter::split(sql) {
            last = match self.session.execute(&statement).await? {
                Output::Rows(rows) => {
                    let types = vec![DefaultColumnType::Any; rows.schema().fields().len()];
                    let mut rows = cells(&rows.try_collect::<Vec<_>>().await?);
                    rows.iter_mut().flatten().filter(|cell| cell.is_empty()).for_each(|cell| *cell = "(empty)".into());
                    DBOutput::Rows { types, rows }
                }
                Output::Committed(done) => {
                    DBOutput::StatementComplete(done.datasets.iter().map(|it| it.added + it.changed + it.removed).sum())
                }
                _ => DBOutput::StatementComplete(0),
            };
        }
        Ok(last)
    }
}

impl Connection {
    /// Boxed, or the compiler takes long to prove it `Send` in the trait's method.
    fn record<'a>(
        &'a mut self,
        sql: &'a str,
    ) -> futures::future::BoxFuture<'a, Result<DBOutput<DefaultColumnType>, BoxError>> {
        Box::pin(async move {
            match sql.strip_prefix('.') {
                Some(line) => {
                    self.command(&line.split(' ').collect::<Vec<_>>()).await.map(|()| DBOutput::StatementComplete(0))
                }
                None => self.statements(sql).await.map_err(|error| plain_error(&error)),
            }
        })
    }
}

#[async_trait]
impl AsyncDB for Connection {
    type Error = std::io::Error;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> std::io::Result<DBOutput<DefaultColumnType>> {
        self.record(sql).await.map_err(|error| std::io::Error::other(chain(error.as_ref())))
    }

    async fn shutdown(&mut self) {}
}

async fn run_all(backend: Backend, inline_rows: &str, label: &str) {
    let (folder, wanted) =
        (Path::new(env!("CARGO_MANIFEST_DIR")).join("sql"), std::env::var("DEPOT_SLT").unwrap_or_default());
    let mut files: Vec<PathBuf> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    files.retain(|path| {
        path.file_name().unwrap().to_str().is_some_and(|name| name.ends_with(".slt") && name.contains(&wanted))
    });
    files.sort();
    assert!(!files.is_empty());
    let mut failures = Vec::new();
    for file in files {
        let Some(mut test) = TestLake::on(backend, Options::default()).await else { return };
        test.lake.configure("inline_rows", inline_rows).await.unwrap();
        let lake = test.lake.clone();
        let mut runner = Runner::new(|| async { Ok(Connection { lake: lake.clone(), session: Session::new(&lake) }) });
        runner.add_label(label);
        if let Err(error) = runner.run_file_async(&file).await {
            failures.push(error.display(false).to_string());
            continue;
        }
        drop(runner);
        // Whatever a file has done must survive collection, and the loss of the catalog.
        test.gc().await;
        test.assert_sound().await;
        let listings = "SELECT * FROM system.versions; SELECT * FROM system.details; SELECT * FROM system.branches";
        let mut answers = Vec::new();
        for round in 0..2 {
            if round == 1 {
                test.lose_catalog().await;
                test.recover().await;
            }
            for query in listings.split("; ") {
                answers.push(test.sql(query).await);
            }
        }
        assert_eq!(answers[..3], answers[3..], "{}", file.display());
        test.assert_sound().await;
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

macro_rules! matrix {
    ($($name:ident: $backend:ident, $inline_rows:literal, $label:literal;)*) => {$(
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        async fn $name() {
            run_all(Backend::$backend, $inline_rows, $label).await;
        }
    )*};
}

matrix! {
    sqlite_inlined: Sqlite, "1000", "inlined";
    sqlite_in_files: Sqlite, "0", "in_files";
    postgres_inlined: Postgres, "1000", "inlined";
    postgres_in_files: Postgres, "0", "in_files";
}
