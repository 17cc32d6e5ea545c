//! Schedules, by a clock that the test moves.

use std::time::Duration;

use depot_core::Scheduler;
use depot_datafusion::DeriveOptions;

use crate::harness::{TestLake, assert_names, name};

const MINUTE: Duration = Duration::from_secs(60);

async fn schedule(lake: &mut TestLake, dataset: &str, query: &str, staleness: Duration) -> Scheduler {
    let mut options = DeriveOptions::default();
    options.max_staleness = Some(staleness);
    lake.session.derive(&name(dataset), query, options).await.unwrap();
    Scheduler::new(&lake.lake, lake.session.engine())
}

on_both_catalogs! {
    async fn a_schedule_skips_the_versions_in_between(lake) {
        lake.sql("CREATE TABLE t AS SELECT 1 AS n; CREATE MATERIALIZED VIEW idle AS FROM t").await;
        schedule(lake, "eager", "SELECT max(n) AS n FROM t", Duration::ZERO).await;
        let mut scheduler = schedule(lake, "d", "SELECT sum(n) AS n FROM t", 10 * MINUTE).await;
        for _ in 0..5 {
            scheduler.pass().await.unwrap();
            lake.advance(4 * MINUTE);
            lake.sql("INSERT INTO t VALUES (2)").await;
        }
        assert_eq!(lake.states("d").await, "1m 2a 3a 4m 5a 6a");
        assert_eq!(lake.states("eager").await, "1m 2m 3m 4m 5m 6a");
        lake.advance(3 * MINUTE);
        scheduler.pass().await.unwrap();
        assert_eq!((lake.states("d").await, lake.states("idle").await), ("1m 2a 3a 4m 5a 6m".into(), "1a 2a 3a 4a 5a 6a".into()));
        assert!(scheduler.pass().await.unwrap().is_empty());
    }

    async fn a_schedule_holds_its_last_result_and_that_result_s_inputs(lake) {
        lake.sql("CREATE TABLE t AS SELECT 1 AS n; CREATE MATERIALIZED VIEW m AS SELECT n + 1 AS n FROM t").await;
        let mut scheduler = schedule(lake, "d", "SELECT sum(n) AS n FROM m", 60 * MINUTE).await;
        scheduler.pass().await.unwrap();
        for dataset in ["t", "m", "d"] {
            lake.retain_last(dataset, 1).await;
        }
        lake.lake.configure("evict_after", "0s").await.unwrap();
        lake.sql("INSERT INTO t VALUES (2); INSERT INTO t VALUES (3); FROM m").await;
        lake.gc().await;
        assert_eq!([lake.states("t").await, lake.states("m").await, lake.states("d").await], ["1m 3m", "1m 3m", "1m 3a"]);
        lake.advance(60 * MINUTE);
        assert_eq!(scheduler.pass().await.unwrap()[0].detail, "computed main.d@3 (incremental)");
        lake.gc().await;
        assert_eq!([lake.states("t").await, lake.states("m").await, lake.states("d").await], ["3m", "3m", "3m"]);
    }
}

#[tokio::test]
async fn a_failing_schedule_rests_and_stops_no_other() {
    let mut lake = TestLake::new().await;
    lake.sql("CREATE TABLE t AS SELECT 'secret' AS s").await;
    schedule(&mut lake, "bad", "SELECT CAST(s AS INT) AS n FROM t", Duration::ZERO).await;
    let mut scheduler = schedule(&mut lake, "good", "FROM t", Duration::ZERO).await;
    let failed: Vec<_> = scheduler.pass().await.unwrap().into_iter().filter(|job| job.failed).collect();
    assert_names(&failed[0].detail, &["main.bad@1"]);
    assert!(!failed[0].detail.contains("secret"));
    assert_eq!([lake.states("bad").await, lake.states("good").await], ["1f", "1m"]);
    assert!(scheduler.pass().await.unwrap().is_empty());
    lake.sql("UPDATE t SET s = '1'").await;
    lake.advance(MINUTE);
    scheduler.pass().await.unwrap();
    assert_eq!(lake.states("bad").await, "1f 2m");
}
