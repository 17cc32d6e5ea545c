//! The time to collect 10,000 versions and 100,000, and how long that keeps the commit lock.
//!
//! Each version replaces the one before with a Parquet file of its own, and only the last is retained.

#![expect(clippy::unwrap_used, reason = "a failure should stop the benchmark")]

use std::any::Any;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use depot_core::{
    CatalogError, DatasetName, Dependents, GcOptions, IfExists, Interceptor, Lake, Moment, Options, Retention, Schema,
};
use depot_testkit::Postgres;

/// The longest time under the commit lock, in microseconds.
#[derive(Debug, Clone, Default)]
struct Longest(Arc<AtomicU64>);

struct Holding(Instant, Longest);

impl Drop for Holding {
    fn drop(&mut self) {
        self.1.0.fetch_max(self.0.elapsed().as_micros() as u64, Ordering::Relaxed);
    }
}

impl Interceptor for Longest {
    fn at(&self, _: Moment) -> Pin<Box<dyn Future<Output = Result<(), CatalogError>> + Send + '_>> {
        Box::pin(async { Ok(()) })
    }

    fn writing(&self, is_main: bool) -> Box<dyn Any + Send + Sync> {
        Box::new(is_main.then(|| Holding(Instant::now(), self.clone())))
    }
}

async fn replace(lake: &Lake, name: &DatasetName, value: i64) {
    let batch = RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from(vec![value])) as ArrayRef)]).unwrap();
    let mut transaction = lake.begin().await.unwrap();
    transaction
        .create_table(name, Schema::from_arrow(&batch.schema()).unwrap(), IfExists::Replace(Dependents::Refuse))
        .await
        .unwrap();
    transaction.insert(name, &batch).await.unwrap();
    transaction.commit().await.unwrap();
}

async fn measure(catalog: &str, server: Option<&Postgres>, versions: i64) -> Duration {
    let (folder, name) = (tempfile::tempdir().unwrap(), "t".parse().unwrap());
    let location = server.map_or_else(|| folder.path().display().to_string(), Postgres::database);
    let options = Options::default().storage(folder.path().join("storage").display().to_string());
    let lake = Lake::create_with(&location, options).await.unwrap();
    lake.configure("inline_rows", "0").await.unwrap();
    for value in 0..=versions {
        replace(&lake, &name, value).await;
    }
    lake.retain(&name, Retention::new(Some(1), None)).await.unwrap();
    lake.close().await.unwrap();

    let longest = Longest::default();
    let lake = Lake::open_with(&location, Options::default().interceptor(Arc::new(longest.clone()))).await.unwrap();
    let started = Instant::now();
    let report = lake.gc(GcOptions::default().grace(Duration::ZERO)).await.unwrap();
    let (time, lock) = (started.elapsed(), Duration::from_micros(longest.0.load(Ordering::Relaxed)));
    assert_eq!([report.collected.len() as u64, report.files_deleted], [versions.unsigned_abs(); 2]);
    println!("{catalog}, {versions} versions: {time:.2?}, with the lock for at most {lock:.0?} at a time");
    lake.close().await.unwrap();
    time
}

#[tokio::main]
async fn main() {
    // `cargo test --all-targets` runs this too, without that flag.
    let few = if std::env::args().any(|flag| flag == "--bench") { 10_000 } else { 10 };
    for (catalog, server) in [("sqlite", None)].into_iter().chain(Postgres::durable().map(|it| ("postgres", Some(it))))
    {
        let short = measure(catalog, server.as_ref(), few).await;
        let long = measure(catalog, server.as_ref(), few * 10).await;
        println!("{catalog}: ratio {:.1}", long.div_duration_f64(short));
    }
}
