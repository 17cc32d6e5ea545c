//! Derived datasets: binding, computing once, failure, and computing again.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use depot_core::{BoxError, Computed, Engine, ErrorKind, Event, Lake, Options, Recipe};
use depot_datafusion::{DeriveOptions, Session, SqlEngine};
use futures::StreamExt;
use tokio::sync::{Barrier, Notify};

use crate::harness::{Backend, TestLake, assert_names, kind, name, show};

/// The SQL engine, with something done first.
struct Hooked<F>(F);

#[async_trait]
impl<F: Fn(String) -> R + Send + Sync, R: Future<Output = Option<Computed>> + Send> Engine for Hooked<F> {
    fn name(&self) -> String {
        "hooked".into()
    }

    async fn compute(&self, recipe: &Recipe) -> Result<Computed, BoxError> {
        match (self.0)(recipe.version.to_string()).await {
            Some(instead) => Ok(instead),
            None => SqlEngine::default().compute(recipe).await,
        }
    }
}

async fn materialize(lake: Lake, dataset: &str, engine: Arc<dyn Engine>) -> depot_core::Result<usize> {
    let view = lake.view().await?;
    Ok(view.materialize(&view.resolve(&name(dataset).into()).await?, engine).await?.len())
}

const CHAIN: &str = "CREATE TABLE t AS SELECT 1 AS n; CREATE MATERIALIZED VIEW d AS SELECT n + 1 AS n FROM t";

on_both_catalogs! {
    async fn a_version_is_computed_once_however_many_ask(lake) {
        lake.sql(CHAIN).await;
        let calls = Arc::new(AtomicUsize::new(0));
        let counter = calls.clone();
        let engine = Arc::new(Hooked(move |_| {
            counter.fetch_add(1, Ordering::SeqCst);
            async { tokio::time::sleep(Duration::from_millis(100)).await; None }
        }));
        let handles = [lake.lake.clone(), lake.lake.clone(), lake.open().await, lake.open().await];
        let computed = futures::future::try_join_all(handles.map(|handle| materialize(handle, "d", engine.clone()))).await.unwrap();
        assert_eq!((calls.load(Ordering::SeqCst), computed.iter().sum::<usize>()), (1, 1));
    }

    async fn a_stalled_attempt_is_taken_over_and_its_late_result_discarded(lake) {
        lake.sql(CHAIN).await;
        let (started, resume) = (Arc::new(Notify::new()), Arc::new(Notify::new()));
        let signals = (started.clone(), resume.clone());
        let engine = Arc::new(Hooked(move |_| {
            let (started, resume) = signals.clone();
            async move { started.notify_one(); resume.notified().await; None }
        }));
        let stalled = tokio::spawn(materialize(lake.open_stalled().await, "d", engine));
        started.notified().await;
        assert_eq!(lake.lake.view().await.unwrap().history(&name("d")).await.unwrap()[0].state(), "materializing");
        lake.advance(Duration::from_secs(31));
        assert_eq!(lake.sql("SELECT n FROM d").await, "2");
        resume.notify_one();
        assert_eq!(stalled.await.unwrap().unwrap(), 0);
        assert_eq!(lake.sql("SELECT n FROM d").await, "2");
    }
}

#[tokio::test]
async fn independent_inputs_run_at_the_same_time_and_nothing_else_runs() {
    let mut lake = TestLake::new().await;
    lake.sql(CHAIN).await;
    for (view, query) in [("e", "SELECT n FROM t"), ("unread", "SELECT n FROM t"), ("top", "SELECT d.n FROM d, e")] {
        lake.sql(&format!("CREATE MATERIALIZED VIEW {view} AS {query}")).await;
    }
    let both = Arc::new(Barrier::new(2));
    let engine = Arc::new(Hooked(move |version: String| {
        let both = both.clone();
        async move {
            if version != "main.top@1" {
                both.wait().await;
            }
            None
        }
    }));
    let computed = tokio::time::timeout(Duration::from_secs(120), materialize(lake.lake.clone(), "top", engine)).await;
    assert_eq!((computed.unwrap().unwrap(), lake.states("unread").await), (3, "1a".into()));
}

#[tokio::test]
async fn a_failure_leaves_no_rows_and_is_tried_again() {
    let mut lake = TestLake::new().await;
    lake.sql(CHAIN).await;
    lake.lake.configure("target_file_size", "1KB").await.unwrap();
    lake.lake.publish().await.unwrap();
    let files = lake.objects("data");
    let engine = Arc::new(Hooked(async |_| {
        let rows = crate::commits::numbers(0..3000);
        let schema = Arc::new(depot_core::Schema::from_arrow(&rows.schema()).unwrap());
        Some(Computed::new(schema, futures::stream::iter([Ok(rows), Err("the cable broke".into())]).boxed()))
    }));
    assert_eq!(kind(materialize(lake.lake.clone(), "d", engine).await), ErrorKind::Computation);
    let history = lake.lake.view().await.unwrap().history(&name("d")).await.unwrap();
    assert_eq!(history[0].version.content, depot_core::Content::Failed("the cable broke".into()));
    assert_eq!(lake.objects("data"), files);
    assert_eq!(lake.sql("SELECT n FROM d").await, "2");
}

#[tokio::test]
async fn a_recomputation_that_differs_is_reported_and_raises_the_revision() {
    let revisions = Arc::new(Mutex::new(Vec::new()));
    let sink = revisions.clone();
    let options = Options::default().on_event(move |event| {
        if let Event::Revised { revision, .. } = event {
            sink.lock().unwrap().push(*revision);
        }
    });
    let mut lake = TestLake::on(Backend::Sqlite, options).await.unwrap();
    lake.sql(CHAIN).await;
    for _ in 0..2 {
        assert_eq!(lake.sql("SELECT n FROM d").await, "2");
        lake.lake.evict(&name("d").into()).await.unwrap();
    }
    assert!(revisions.lock().unwrap().is_empty());
    let upgraded = Arc::new(Hooked(async |_| {
        let rows = crate::commits::numbers([3]);
        let schema = Arc::new(depot_core::Schema::from_arrow(&rows.schema()).unwrap());
        Some(Computed::new(schema, futures::stream::iter([Ok(rows)]).boxed()))
    }));
    materialize(lake.lake.clone(), "d", upgraded).await.unwrap();
    assert_eq!(*revisions.lock().unwrap(), [1]);
    assert_eq!(lake.sql("SELECT n FROM d").await, "3");
}

#[tokio::test]
async fn time_stands_still_at_the_announcement() {
    let mut lake = TestLake::new().await;
    lake.sql("CREATE TABLE t AS SELECT 1 AS n").await;
    lake.sql("CREATE MATERIALIZED VIEW d AS SELECT CAST(now() AS DATE) AS a, (SELECT current_date) AS b FROM t").await;
    lake.advance(Duration::from_secs(3 * 86_400));
    lake.sql("INSERT INTO t VALUES (2); SET datafusion.execution.time_zone = '-08:00'").await;
    assert_eq!(lake.sql("SELECT * FROM d AT (VERSION => 1)").await, "2030-01-01 2030-01-01");
    assert_eq!(lake.sql("SELECT DISTINCT * FROM d").await, "2030-01-04 2030-01-04");
}

#[tokio::test]
async fn volatility_is_found_wherever_it_is() {
    let mut lake = TestLake::new().await;
    lake.sql("CREATE TABLE t AS SELECT 1 AS n").await;
    for query in
        ["SELECT uuid() FROM t", "SELECT n FROM t ORDER BY random()", "SELECT n FROM t WHERE n > (SELECT random())"]
    {
        lake.sql(&format!("CREATE OR REPLACE MATERIALIZED VIEW d AS {query}; SELECT * FROM d")).await;
        assert_names(&lake.lake.evict(&name("d").into()).await.unwrap_err().to_string(), &["volatile"]);
    }
    lake.advance(Duration::from_secs(30 * 86_400));
    assert!(lake.gc().await.evicted.is_empty());
}

#[tokio::test]
async fn what_changes_nothing_makes_no_version() {
    let mut lake = TestLake::new().await;
    lake.sql("CREATE TABLE t AS SELECT value AS n FROM generate_series(1, 3000); CREATE TABLE empty (n INT)").await;
    for statement in [
        "CREATE OR REPLACE MATERIALIZED VIEW d AS SELECT t.n FROM t, empty",
        "CREATE OR REPLACE MATERIALIZED VIEW d AS SELECT t.n FROM t, empty",
        "INSERT INTO t SELECT n FROM t WHERE n < 0",
        "INSERT OVERWRITE t SELECT n FROM t ORDER BY n DESC",
        "CREATE OR REPLACE TABLE t AS SELECT value AS n FROM generate_series(1, 3000)",
        "INSERT OVERWRITE empty SELECT n FROM empty",
    ] {
        lake.sql(statement).await;
        assert_eq!(lake.states("d").await, "1a", "{statement}");
    }
    assert_eq!(lake.objects("data").len(), 1);
    lake.sql("INSERT OVERWRITE t SELECT CASE n WHEN 1 THEN 2 WHEN 4 THEN 3 ELSE n END FROM t").await;
    assert_eq!(lake.states("d").await, "1a 2a");
}

#[tokio::test]
async fn a_definition_keeps_the_columns_that_it_was_made_with() {
    let mut lake = TestLake::new().await;
    lake.sql(
        "CREATE TABLE t AS SELECT 1 AS a, 2 AS b, 3 AS c; CREATE MATERIALIZED VIEW star AS SELECT * EXCEPT (c) FROM t",
    )
    .await;
    lake.sql("CREATE MATERIALIZED VIEW late AS SELECT a FROM (SELECT * FROM t) WHERE now() > '2029-01-01' AND b > 0")
        .await;
    lake.sql("CREATE OR REPLACE TABLE t AS SELECT 'new' AS z, 2.5 AS b, 10 AS a").await;
    assert_eq!(lake.sql("SELECT * FROM star").await, "10 2.5");
    assert_eq!(lake.sql("SELECT * FROM star AT (VERSION => 1)").await, "1 2");
    assert_eq!(lake.sql("SELECT * FROM late").await, "10");
    assert_names(
        &lake.refusal("CREATE OR REPLACE TABLE t AS SELECT 1 AS a").await,
        &["\"b\"", "main.star and main.late"],
    );

    // A new table with the old name is another dataset.
    lake.sql("DROP TABLE t CASCADE; CREATE TABLE t AS SELECT 7 AS a, 7 AS b; INSERT INTO t VALUES (8, 8)").await;
    assert_eq!(lake.sql("SELECT * FROM star").await, "10 2.5");
    lake.sql("CREATE OR REPLACE MATERIALIZED VIEW star AS SELECT sum(a) FROM t; INSERT INTO t VALUES (9, 9)").await;
    assert_eq!((lake.sql("SELECT * FROM star").await, lake.states("late").await), ("24".into(), "1a 2m".into()));
}

#[tokio::test]
async fn redefining_without_a_used_column_is_refused_or_freezes() {
    let mut lake = TestLake::new().await;
    lake.sql(CHAIN).await;
    lake.sql("CREATE MATERIALIZED VIEW e AS SELECT n FROM d").await;
    assert_names(&lake.refusal("CREATE OR REPLACE MATERIALIZED VIEW d AS SELECT n AS m FROM t").await, &["main.e"]);
    let mut options = DeriveOptions::default();
    (options.replace, options.cascade) = (true, true);
    lake.session.derive(&name("d"), "SELECT n AS m FROM t", options).await.unwrap();
    lake.sql("INSERT INTO t VALUES (5)").await;
    assert_eq!((lake.states("d").await, lake.states("e").await), ("1a 2a 3a".into(), "1a".into()));
    assert_eq!(lake.sql("SELECT n FROM e").await, "2");
}

#[tokio::test]
async fn a_transformation_reads_only_newest_versions_of_the_lake() {
    let mut lake = TestLake::new().await;
    lake.sql(CHAIN).await;
    for (query, named) in [
        ("SELECT * FROM t AT (VERSION => 1)", "newest version"),
        ("SELECT * FROM \"t@1\"", "newest version"),
        ("SELECT * FROM information_schema.tables", "information_schema"),
        ("SELECT n FROM t WHERE n > $1", "parameters"),
        ("SELECT INTERVAL '1' DAY AS gap", "gap"),
    ] {
        assert_names(&lake.refusal(&format!("CREATE MATERIALIZED VIEW bad AS {query}")).await, &[named]);
    }
    let refusal = lake.session.derive(&name("bad"), "DROP TABLE t", DeriveOptions::default()).await.unwrap_err();
    assert_names(&refusal.to_string(), &["one query"]);
    lake.sql("CREATE MATERIALIZED VIEW own AS WITH t AS (SELECT 9 AS n) SELECT n FROM t; INSERT INTO t VALUES (2)")
        .await;
    assert_eq!((lake.sql("SELECT n FROM own").await, lake.states("own").await), ("9".into(), "1m".into()));
}

#[tokio::test]
async fn an_older_version_is_served_only_within_a_stated_staleness() {
    let mut lake = TestLake::new().await;
    lake.sql(&format!("{CHAIN}; SELECT * FROM d; INSERT INTO t VALUES (5); INSERT INTO t VALUES (6)")).await;
    lake.advance(Duration::from_secs(300));
    assert_eq!(lake.sql("SELECT count(*) FROM d AT (STALENESS => '10m')").await, "1");
    assert_eq!(lake.sql("SELECT count(*) FROM d AT (STALENESS => '1m')").await, "3");
    assert_eq!(lake.states("d").await, "1m 2a 3m");
}

#[tokio::test]
async fn reading_without_writing_computes_and_stores_nothing() {
    let mut lake = TestLake::new().await;
    lake.sql(&format!("{CHAIN}; CREATE MATERIALIZED VIEW e AS SELECT n * 10 AS n, 'x' AS s FROM d")).await;
    assert_names(&lake.sql("EXPLAIN SELECT * FROM e").await, &["StreamingTableExec"]);
    let reader = Lake::open_with(&lake.location, lake.options.clone().read_only(true)).await.unwrap();
    let mut session = Session::new(&reader);
    assert_eq!(show(&session.sql("SELECT s, max(n), count(*) FROM e GROUP BY s").await.unwrap()), "x 20 1");
    assert_eq!(show(&session.sql("SELECT count(*) FROM e").await.unwrap()), "1");
    assert_names(&session.sql("INSERT INTO t VALUES (1)").await.unwrap_err().to_string(), &["read-only"]);
    assert_eq!((lake.states("d").await, lake.states("e").await), ("1a".into(), "1a".into()));
}

#[tokio::test]
async fn a_column_that_only_a_subquery_uses_cannot_be_dropped() {
    let mut lake = TestLake::new().await;
    lake.sql("CREATE TABLE u AS SELECT 1 a, 1 b; CREATE TABLE w AS SELECT 1 a, 1 b").await;
    for query in [
        "SELECT u.a, z FROM u, LATERAL (SELECT w.a AS z FROM w WHERE w.b = u.b)",
        "SELECT a FROM u WHERE EXISTS (SELECT 1 FROM w WHERE w.b = u.b)",
        "SELECT (SELECT max(w.a) FROM w WHERE w.b = u.b) AS a FROM u",
        "SELECT a FROM w WHERE a IN (SELECT b FROM u)",
    ] {
        lake.sql(&format!("CREATE OR REPLACE MATERIALIZED VIEW d AS {query}")).await;
        assert_names(&lake.refusal("CREATE OR REPLACE TABLE u AS SELECT 1 a").await, &["\"b\"", "main.d"]);
    }
}

#[tokio::test]
async fn a_version_that_cannot_be_planned_is_named_and_marked() {
    let mut lake = TestLake::new().await;
    lake.sql(&format!(
        "{CHAIN}; CREATE MATERIALIZED VIEW e AS SELECT * FROM d; CREATE OR REPLACE TABLE t AS SELECT true AS n"
    ))
    .await;
    assert_names(&lake.refusal("SELECT * FROM e").await, &["cannot compute main.d@2", "Boolean"]);
    assert_eq!(lake.states("d").await, "1a 2f");
}

#[tokio::test]
async fn stacked_diamonds_are_planned_and_computed_once_each_without_being_stored() {
    let mut lake = TestLake::new().await;
    lake.sql("CREATE TABLE t AS SELECT 1 AS x; CREATE MATERIALIZED VIEW a0 AS SELECT x, random() AS r FROM t").await;
    lake.sql("CREATE MATERIALIZED VIEW b0 AS SELECT x FROM t").await;
    for (level, side) in (1..=24).flat_map(|level| [(level, "a"), (level, "b")]) {
        let both = format!("SELECT x FROM a{0} UNION ALL SELECT x FROM b{0}", level - 1);
        lake.sql(&format!("CREATE MATERIALIZED VIEW {side}{level} AS SELECT sum(x) AS x FROM ({both})")).await;
    }
    lake.sql("CREATE OR REPLACE TABLE t AS SELECT 2 AS x, 0 AS more").await;
    let reader = Lake::open_with(&lake.location, lake.options.clone().read_only(true)).await.unwrap();
    let rows = Session::new(&reader).sql("SELECT a24.x, one.r = two.r FROM a24, a0 one, a0 two").await.unwrap();
    assert_eq!(show(&rows), format!("{} true", 2 << 24));
}

#[tokio::test]
async fn a_table_function_sees_the_time_of_the_announcement() {
    let mut lake = TestLake::new().await;
    lake.sql("CREATE MATERIALIZED VIEW d AS SELECT count(*) FROM generate_series(DATE '2029-12-30', current_date, INTERVAL '1' DAY)").await;
    lake.advance(Duration::from_secs(9 * 86_400));
    assert_eq!(lake.sql("SELECT * FROM d").await, "3");
}

/// An engine that gives what a query gives now, whatever it is asked for.
pub async fn giving_rows_of(query: &str, lake: &TestLake) -> Arc<dyn depot_core::Engine> {
    struct Fixed(Vec<arrow::array::RecordBatch>);

    #[async_trait::async_trait]
    impl depot_core::Engine for Fixed {
        fn name(&self) -> String {
            "fixed".into()
        }

        async fn compute(&self, _: &depot_core::Recipe) -> Result<Computed, depot_core::BoxError> {
            let schema = Arc::new(depot_core::Schema::from_arrow(&self.0[0].schema())?);
            Ok(Computed::new(schema, futures::stream::iter(self.0.clone()).map(Ok).boxed()))
        }
    }
    Arc::new(Fixed(depot_datafusion::Session::new(&lake.lake).sql(query).await.unwrap()))
}
