//! The cost of a commit and of planning a query, after 1,000 commits and after 10,000.
//!
//! Each lake has a table with that many versions and one derived dataset on it. All versions are
//! retained, and the newest has the same ten files in both, so only the history differs.

#![expect(clippy::unwrap_used, reason = "a failure should stop the benchmark")]

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use criterion::{BenchmarkId, Criterion, SamplingMode, criterion_group, criterion_main};
use depot_core::{DatasetName, Lake, Options};
use depot_datafusion::{Output, Session};
use depot_testkit::Postgres;
use tokio::runtime::Runtime;

const HISTORIES: [i64; 2] = [1000, 10_000];

struct Fixture {
    location: String,
    lake: Lake,
    _folder: tempfile::TempDir,
}

async fn write(lake: &Lake, first: i64, rows: i64, overwrite: bool) {
    let name: DatasetName = "t".parse().unwrap();
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(first..first + rows));
    let mut transaction = lake.begin().await.unwrap();
    if overwrite {
        transaction.clear(&name).await.unwrap();
    }
    transaction.insert(&name, &RecordBatch::try_from_iter([("id", ids)]).unwrap()).await.unwrap();
    transaction.commit().await.unwrap();
}

async fn fixture(server: Option<&Postgres>, commits: i64) -> Fixture {
    let folder = tempfile::tempdir().unwrap();
    let location = server.map_or_else(|| folder.path().display().to_string(), Postgres::database);
    let options = Options::default().storage(folder.path().join("storage").display().to_string());
    let lake = Lake::create_with(&location, options).await.unwrap();
    let script = "CREATE TABLE t (id BIGINT); CREATE MATERIALIZED VIEW d AS SELECT max(id) FROM t";
    Session::new(&lake).sql(script).await.unwrap();
    for commit in 0..commits - 10 {
        write(&lake, commit * 10, 10, false).await;
    }
    for file in 0..10 {
        write(&lake, file * 2000, 2000, file == 0).await;
    }
    lake.publish().await.unwrap();
    Fixture { location, lake, _folder: folder }
}

/// Plans a point query, down to its list of files. Its rows are never taken.
async fn plan(session: &mut Session) {
    let output = session.execute("SELECT id FROM t WHERE id = 12345").await.unwrap();
    assert!(matches!(output, Output::Rows(_)));
}

fn measure(criterion: &mut Criterion, runtime: &Runtime, catalog: &str, server: Option<&Postgres>) {
    let fixtures = HISTORIES.map(|commits| (commits, runtime.block_on(fixture(server, commits))));
    let mut group = criterion.benchmark_group(catalog);
    group
        .sampling_mode(SamplingMode::Flat)
        .warm_up_time(Duration::from_millis(500))
        .measurement_time(Duration::from_secs(3));
    for (commits, Fixture { location, lake, .. }) in &fixtures {
        let mut session = Session::new(lake);
        group.bench_function(BenchmarkId::new("plan", commits), |bencher| {
            bencher.iter(|| runtime.block_on(plan(&mut session)))
        });
        let cold = async || {
            let lake = Lake::open(location).await.unwrap();
            plan(&mut Session::new(&lake)).await;
            lake.close().await.unwrap();
        };
        group.bench_function(BenchmarkId::new("open and plan", commits), |bencher| {
            bencher.iter(|| runtime.block_on(cold()))
        });
    }
    // A measured commit is history too, so a lake is replaced before it has grown by 500 commits.
    group.sample_size(20).warm_up_time(Duration::from_millis(100)).measurement_time(Duration::from_millis(800));
    for (commits, mut current) in fixtures {
        let mut grown = 0;
        let mut timed = |count: u64| {
            let mut spent = Duration::ZERO;
            for _ in 0..count {
                if grown == 500 {
                    runtime.block_on(current.lake.close()).unwrap();
                    (current, grown) = (runtime.block_on(fixture(server, commits)), 0);
                }
                let started = Instant::now();
                runtime.block_on(write(&current.lake, 0, 10, false));
                (spent, grown) = (spent + started.elapsed(), grown + 1);
            }
            spent
        };
        group.bench_function(BenchmarkId::new("commit", commits), |bencher| bencher.iter_custom(&mut timed));
        runtime.block_on(current.lake.close()).unwrap();
    }
}

fn history(criterion: &mut Criterion) {
    let runtime = Runtime::new().unwrap();
    measure(criterion, &runtime, "sqlite", None);
    if let Some(server) = Postgres::durable() {
        measure(criterion, &runtime, "postgres", Some(&server));
    }
}

criterion_group!(benches, history);
criterion_main!(benches);
