//! The time to define and to announce, with 1,000 datasets on one table and with a chain 200 deep.

#![expect(clippy::unwrap_used, reason = "a failure should stop the benchmark")]

use std::time::{Duration, Instant};

use depot_core::{Lake, Options};
use depot_datafusion::Session;
use depot_testkit::Postgres;

async fn timed(session: &mut Session, sql: &str) -> Duration {
    let started = Instant::now();
    session.sql(sql).await.unwrap();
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
    let (mut session, mut defining, mut announcing) = (Session::new(&lake), Vec::new(), Vec::new());
    session.sql("CREATE TABLE d0 AS SELECT 0 AS n").await.unwrap();
    for place in 1..=datasets {
        let input = if shape == "deep" { place - 1 } else { 0 };
        defining.push(
            timed(&mut session, &format!("CREATE MATERIALIZED VIEW d{place} AS SELECT n + 1 AS n FROM d{input}")).await,
        );
    }
    let read = format!("FROM d{datasets}");
    let full = timed(&mut session, &read).await;
    for _ in 0..15 {
        announcing.push(timed(&mut session, "INSERT INTO d0 VALUES (1)").await);
    }
    let (first, last, announce) = (median(&defining[..10]), median(&defining[datasets - 10..]), median(&announcing));
    let refresh = timed(&mut session, &read).await;
    println!(
        "{catalog}, {datasets} {shape}: define the first {first:.1?}, the last {last:.1?}; announce {announce:.1?}; \
         read the last {full:.1?}, refresh it {refresh:.1?}"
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
