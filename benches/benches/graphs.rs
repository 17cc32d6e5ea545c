//! The time to define and to announce, with 1,000 datasets on one table and with a chain 200 deep.

#![expect(clippy::unwrap_used, reason = "a failure should stop the benchmark")]

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use depot_core::{BoundColumn, DatasetName, Definition, IfExists, Input, Lake, Options, Schema};
use depot_testkit::Postgres;

fn name(place: usize) -> DatasetName {
    format!("d{place}").parse().unwrap()
}

async fn define(lake: &Lake, place: usize, input: DatasetName) -> Duration {
    let (started, mut transaction) = (Instant::now(), lake.begin().await.unwrap());
    let found = transaction.view().dataset(&input).await.unwrap();
    let schema = transaction.view().shape(&found).await.unwrap().as_ref().clone();
    let columns = schema.fields.iter().map(|field| BoundColumn::new(field.clone(), true)).collect();
    let (query, input) = (format!("FROM {input}"), Input::new(input, found.dataset.id, columns));
    transaction.derive(&name(place), Definition::sql(query, vec![input], schema), IfExists::Refuse).await.unwrap();
    transaction.commit().await.unwrap();
    started.elapsed()
}

async fn insert(lake: &Lake) -> Duration {
    let batch = RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from(vec![1])) as ArrayRef)]).unwrap();
    let (started, mut transaction) = (Instant::now(), lake.begin().await.unwrap());
    if !transaction.exists(&name(0)).await.unwrap() {
        transaction
            .create_table(&name(0), Schema::from_arrow(&batch.schema()).unwrap(), IfExists::Refuse)
            .await
            .unwrap();
    }
    transaction.insert(&name(0), &batch).await.unwrap();
    transaction.commit().await.unwrap();
    started.elapsed()
}

fn median(times: &[Duration]) -> Duration {
    let mut times = times.to_vec();
    times.sort();
    times[times.len() / 2]
}

async fn measure(catalog: &str, server: Option<&Postgres>, shape: &str, datasets: usize) {
    let folder = tempfile::tempdir().unwrap();
    let location = server.map_or_else(|| folder.path().display().to_string(), Postgres::database);
    let options = Options::default().storage(folder.path().join("storage").display().to_string());
    let lake = Lake::create_with(&location, options).await.unwrap();
    let (mut defining, mut announcing) = (Vec::new(), Vec::new());
    insert(&lake).await;
    for place in 1..=datasets {
        defining.push(define(&lake, place, name(if shape == "deep" { place - 1 } else { 0 })).await);
    }
    for _ in 0..15 {
        announcing.push(insert(&lake).await);
    }
    assert_eq!(lake.view().await.unwrap().history(&name(datasets)).await.unwrap().len(), 16);
    let (first, last, announce) = (median(&defining[..10]), median(&defining[datasets - 10..]), median(&announcing));
    println!(
        "{catalog}, {datasets} {shape}: define the first {first:.1?}, the last {last:.1?}; announce {announce:.1?}"
    );
    lake.close().await.unwrap();
}

#[tokio::main]
async fn main() {
    // `cargo test --all-targets` runs this too, without that flag.
    let sizes = if std::env::args().any(|flag| flag == "--bench") { [1000, 200] } else { [10, 10] };
    for (catalog, server) in [("sqlite", None)].into_iter().chain(Postgres::durable().map(|it| ("postgres", Some(it))))
    {
        for (shape, datasets) in ["wide", "deep"].into_iter().zip(sizes) {
            measure(catalog, server.as_ref(), shape, datasets).await;
        }
    }
}
