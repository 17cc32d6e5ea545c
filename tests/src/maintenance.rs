//! Unattended upkeep, and finding and repairing damage.

use std::time::Duration;

use depot_core::{Maintainer, Strength};

use crate::commits::numbers;
use crate::harness::{TestLake, assert_names, name};

on_both_catalogs! {
    async fn maintainers_side_by_side_follow_each_policy_and_record_their_jobs(lake) {
        lake.lake.configure("inline_rows", "0").await.unwrap();
        lake.lake.configure("grace", "0s").await.unwrap();
        lake.sql("CREATE TABLE auto (n INT); CREATE TABLE manual (n INT)").await;
        lake.sql("CREATE MATERIALIZED VIEW brief AS SELECT sum(n) FROM auto; CREATE MATERIALIZED VIEW d AS SELECT sum(n) FROM auto").await;
        lake.sql("SELECT * FROM brief, d").await;
        lake.lake.set_upkeep(&name("manual"), |it| it.manual_compaction = true).await.unwrap();
lake.lake.set_upkeep(&name("brief"), |it| it.evict_after_millis = Some(1000)).await.unwrap();
lake.sql(&"INSERT INTO auto VALUES (1); INSERT INTO manual VALUES (1);".repeat(9)).await;
        lake.sql("SELECT * FROM brief, d").await;
        lake.retain_last("manual", 2).await;
        lake.advance(Duration::from_secs(2));

        let (mut one, mut other) = (Maintainer::new(&lake.lake), Maintainer::new(&lake.open().await));
        futures::try_join!(one.pass(), other.pass()).unwrap();
        assert_eq!((lake.files("auto").await.len(), lake.files("manual").await.len()), (1, 9));
        assert_eq!(lake.states("manual").await, "9m 10m");
        assert!(lake.states("brief").await.starts_with("1a") && lake.states("d").await.starts_with("1m"));
        let jobs = "SELECT task, dataset, outcome, count(*) FROM system.jobs WHERE task <> 'publish' GROUP BY ALL ORDER BY 1";
        assert_eq!(lake.sql(jobs).await, "compact main.auto done 1|gc NULL done 2");
        lake.assert_sound().await;
    }
}

#[tokio::test]
async fn a_job_that_fails_is_recorded_and_stops_no_other() {
    let mut lake = TestLake::new().await;
    lake.lake.configure("inline_rows", "0").await.unwrap();
    lake.sql("CREATE TABLE a (n INT); CREATE TABLE b (n INT)").await;
    lake.sql(&"INSERT INTO a VALUES (1); INSERT INTO b VALUES (1);".repeat(8)).await;
    let path = lake.files("a").await.remove(3);
    std::fs::write(&path, "not Parquet").unwrap();
    Maintainer::new(&lake.lake).pass().await.unwrap();
    assert_eq!(
        lake.sql("SELECT dataset, outcome FROM system.jobs WHERE task = 'compact'").await,
        "main.a failed|main.b done"
    );
    assert_names(&lake.sql("SELECT detail FROM system.jobs").await, &[path.to_str().unwrap()]);
    assert_eq!(lake.files("a").await.len(), 8);
}

#[tokio::test]
async fn a_damaged_result_is_computed_again_and_a_damaged_table_is_not() {
    let mut lake = TestLake::new().await;
    lake.sql(
        "CREATE TABLE t AS SELECT 1 AS n; CREATE TABLE u AS SELECT 2 AS n; CREATE MATERIALIZED VIEW d AS SELECT n + 1 AS n FROM t;
         CREATE MATERIALIZED VIEW e AS SELECT n + 1 AS n FROM d; CREATE MATERIALIZED VIEW dice AS SELECT random() FROM t;
         SELECT * FROM e, dice",
    )
    .await;
    lake.pin("e", "paper", Strength::Strong).await.unwrap();
    lake.sql("CREATE TABLE copy CLONE d").await;
    for dataset in ["u", "d", "e", "dice"] {
        std::fs::remove_file(lake.files(dataset).await.remove(0)).unwrap();
    }
    let report = lake.lake.check(false).await.unwrap();
    let advice: Vec<bool> = report.problems.iter().map(|problem| problem.advice.contains("--repair")).collect();
    assert_eq!(advice, [false, true, true, false, false]);
    for (_, outcome) in lake.lake.repair(&report.repairable, lake.session.engine()).await.unwrap() {
        outcome.unwrap();
    }
    assert_eq!(lake.sql("SELECT n FROM \"e@paper\"").await, "3");
    assert_eq!(lake.lake.check(true).await.unwrap().problems.len(), 3);
}

#[tokio::test]
async fn orphans_and_broken_references_are_found() {
    let Some(mut lake) = TestLake::on(crate::harness::Backend::Postgres, Default::default()).await else { return };
    lake.sql("CREATE TABLE t AS SELECT 1::BIGINT AS n; CREATE MATERIALIZED VIEW d AS SELECT * FROM t; INSERT INTO t VALUES (2)").await;
    lake.pin("t@1", "paper", Strength::Strong).await.unwrap();
    let mut dead = lake.open_stalled().await.begin().await.unwrap();
    dead.insert(&name("t"), &numbers(0..5000)).await.unwrap();
    assert!(lake.lake.check(false).await.unwrap().orphans.is_empty());
    lake.advance(Duration::from_secs(31));
    let report = lake.lake.check(false).await.unwrap();
    assert_eq!((report.orphans.len(), report.problems.len()), (1, 0));

    let lose_version =
        "DELETE FROM depot_versions WHERE number = 1 AND dataset = (SELECT min(dataset) FROM depot_versions)";
    depot_testkit::Postgres::shared().unwrap().execute(&lake.location, lose_version);
    lake.reopen().await;
    assert_names(
        &format!("{:?}", lake.lake.check(false).await.unwrap().problems),
        &["paper", "\"d\"", "depot recover"],
    );
}
