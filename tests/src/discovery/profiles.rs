//! Profiles, and what is found through them.

use std::time::Duration;

use depot_core::{Grant, OwnerKind};
use depot_datafusion::erase_where;
use depot_discover::Refiner;

use super::{only, previews};
use crate::harness::{TestLake, assert_names, cells, name, show};

const STATISTICS: &str = r#"SELECT "column", nulls, "distinct", key, min, max, mean FROM profile('t')"#;

on_both_catalogs! {
    async fn a_profile_follows_appends_and_deletes(lake) {
        lake.sql("CREATE TABLE t AS SELECT value AS n, nullif('v' || (value % 3), 'v0') AS s FROM range(100)").await;
        assert_eq!(lake.sql(STATISTICS).await, "n 0 100 yes 0 99 49.5|s 34 2 NULL v1 v2 NULL");
        lake.sql("INSERT INTO t VALUES (100, 'v1'), (-1, 'w')").await;
        assert_eq!(lake.sql(STATISTICS).await, "n 0 102 yes -1 100 49.5|s 34 3 NULL v1 w NULL");
        let frequent = "SELECT frequent[1], frequent_counts[1] FROM profile('t') WHERE type = 'VARCHAR'";
        assert_eq!(lake.sql(frequent).await, "v1 34");
        lake.sql("DELETE FROM t WHERE n < 1").await;
        assert_eq!(lake.sql(STATISTICS).await, "n 0 100 yes 1 100 50.5|s 33 2 NULL v1 v2 NULL");
        assert_eq!(lake.sql("SELECT quantiles[3], rows FROM profile('t@1') LIMIT 1").await, "49 100");
        lake.retain_last("t", 1).await;
        lake.gc().await;
        assert_eq!(lake.lake.view().await.unwrap().found_versions("profile").await.unwrap().len(), 1);
    }

    async fn an_erased_value_is_forgotten(lake) {
        lake.sql("CREATE TABLE t AS SELECT * FROM (VALUES ('mallory'), ('mallory'), ('ann')) v(who)").await;
        lake.sql("CREATE MATERIALIZED VIEW d AS SELECT who FROM t; SELECT * FROM d; CREATE TABLE u AS SELECT 'ann' AS who").await;
        assert_eq!(Refiner::new(&lake.lake).pass(Duration::from_secs(600)).await.unwrap(), [3, 3]);
        assert_eq!(lake.sql("SELECT dataset FROM search('mallory') ORDER BY 1").await, "main.d|main.t");
        lake.lake.erase(&name("t"), &erase_where("who = 'mallory'").unwrap()).await.unwrap();
        let view = lake.lake.view().await.unwrap();
        for (kind, left) in [("profile", 1), ("samples", 1), ("related", 0)] {
            assert_eq!(view.found_versions(kind).await.unwrap().len(), left, "{kind}");
        }
        assert_eq!(lake.sql("SELECT count(*) FROM search('mallory', tolerance => '100%')").await, "0");
        assert_eq!(lake.sql("SELECT joinability FROM related('u') WHERE other_dataset = 'main.t'").await, "1.0");
    }
}

#[tokio::test]
async fn an_append_is_profiled_without_the_older_files() {
    let mut lake = TestLake::new().await;
    lake.sql("CREATE TABLE t AS SELECT value AS n FROM range(50000)").await;
    lake.sql("SELECT * FROM profile('t')").await;
    let older = lake.sql("SELECT path FROM files('t')").await;
    lake.sql("INSERT INTO t SELECT value FROM range(50000, 60000)").await;
    older.split('|').for_each(|path| std::fs::remove_file(path).unwrap());
    let statistics = r#"SELECT min, max, abs("distinct" - 60000) < 2000, key FROM profile('t')"#;
    assert_eq!(lake.sql(statistics).await, "0 59999 true likely");
}

#[tokio::test]
async fn nothing_is_shown_that_the_user_may_not_read_and_nothing_is_computed() {
    let mut lake = TestLake::new().await;
    lake.sql(
        "CREATE TABLE open AS SELECT 'k' || value AS token FROM range(9); CREATE TABLE hidden AS SELECT * FROM open",
    )
    .await;
    lake.sql("CREATE MATERIALIZED VIEW lazy AS SELECT * FROM open").await;
    lake.lake.add_owner("ann", OwnerKind::User).await.unwrap();
    lake.lake.share(&name("open"), "ann", Some(Grant::Read)).await.unwrap();
    Refiner::new(&lake.lake).pass(Duration::from_secs(600)).await.unwrap();
    assert_eq!(lake.sql("SELECT other_dataset FROM related('open')").await, "main.hidden");
    let ann = lake.lake.as_user("ann").await.unwrap();
    let open = [("dataset", "open")];
    for (primitive, arguments) in [
        ("related", &open[..]),
        ("suggest", &open),
        ("summary", &open),
        ("related_graph", &[]),
        ("search", &[("words", "token")]),
    ] {
        let shown = show(&previews(&ann, primitive, arguments).await.unwrap());
        assert!(!shown.contains("hidden") && !shown.contains("lazy"), "{shown}");
    }
    lake.sql("CREATE TABLE colours AS SELECT 'teal' AS c; SELECT * FROM profile('colours')").await;
    lake.lake.share(&name("colours"), "ann", Some(Grant::Read)).await.unwrap();
    previews(&ann, "search", &[("words", "teal")]).await.unwrap();
    assert_eq!(lake.sql("SELECT recent_readers FROM summary('colours')").await, "2");
    assert_names(&previews(&ann, "profile", &[("dataset", "hidden")]).await.unwrap_err(), &["no dataset"]);
    assert_names(&lake.refusal("SELECT * FROM profile('lazy')").await, &["computes no dataset"]);
    assert_eq!(lake.states("lazy").await, "1a");
}

#[tokio::test]
async fn every_primitive_takes_every_type_and_each_suggestion_runs() {
    let mut lake = TestLake::new().await;
    lake.sql(
        r#"CREATE TABLE t AS SELECT value AS "a ""key""", value % 2 = 0 AS flag, 'g' || (value % 3) AS "Group", [value] AS list,
            CASE value WHEN 1 THEN 'NaN'::DOUBLE WHEN 2 THEN '-inf'::DOUBLE WHEN 3 THEN NULL ELSE value / 7.0 END AS ratio,
            CAST(value AS DECIMAL(38, 4)) AS price, DATE '2030-01-01' + value AS day, to_timestamp(value * 99999) AS at,
            CAST(value AS BIGINT UNSIGNED) + CAST(18446744073709551000 AS BIGINT UNSIGNED) AS huge, CAST(NULL AS INT) AS nothing,
            CAST('x' AS BYTEA) AS bytes, TIME '01:02:03' AS clock FROM range(200);
        CREATE TABLE u AS SELECT * FROM t WHERE flag; CREATE TABLE none AS SELECT * FROM t WHERE false"#,
    )
    .await;
    for dataset in ["t", "t@1", "none"] {
        let suggested = previews(&lake.lake, "suggest", &[("dataset", dataset)]).await.unwrap();
        assert!(suggested[0].num_rows() >= if dataset == "none" { 1 } else { 5 });
        for query in cells(&[only(&suggested[0], &["sql"])]).concat() {
            lake.sql(&query).await;
        }
    }
    assert_eq!(lake.sql("SELECT count(*) FROM outliers('none')").await, "0");
    assert_eq!(lake.sql("SELECT value FROM outliers('t', columns => 'ratio')").await, "-inf");
    assert_eq!(lake.sql("SELECT sum(rows) FROM kmeans('t', 4, columns => 'ratio, price')").await, "197");
    assert_names(&lake.refusal("SELECT * FROM kmeans('t', 0)").await, &["k must be from 1"]);
    assert_names(&lake.refusal("SELECT * FROM profile('t', depth => 1)").await, &["no argument depth"]);
}

#[tokio::test]
async fn clusters_and_outliers_are_where_they_were_put() {
    let mut lake = TestLake::new().await;
    lake.sql("CREATE TABLE t AS SELECT value % 3 * 100 + value % 5 AS x, value % 3 * -0.01 AS y FROM range(900)").await;
    let clusters = "SELECT rows, round(centre[1]) FROM kmeans('t', k => 3) ORDER BY 2";
    assert_eq!(lake.sql(clusters).await, "300 2.0|300 102.0|300 202.0");
    lake.sql("INSERT INTO t VALUES (5000, 0), (1, 7)").await;
    assert_eq!(lake.sql(r#"SELECT "column", value FROM outliers('t')"#).await, "y 7.0|x 5000.0");
}

#[tokio::test]
async fn values_at_the_ends_of_their_types_keep_their_meaning() {
    let mut lake = TestLake::new().await;
    let wide = |from: &str| {
        format!("SELECT CAST('{from}' AS DECIMAL(38, 0)) + CAST(value AS DECIMAL(38, 0)) AS k FROM range(50)")
    };
    lake.sql(&format!("CREATE TABLE t AS {}; CREATE TABLE small AS {}", wide("1000000000000000000000"), wide("-1")))
        .await;
    lake.sql(&format!(
        "CREATE TABLE u AS {}; CREATE TABLE ints AS SELECT value - 1 AS n FROM range(50)",
        wide("1000000000000000000025")
    ))
    .await;
    lake.sql("CREATE TABLE top AS SELECT CAST(18446744073709551615 AS BIGINT UNSIGNED) AS n").await;
    let profile = r#"SELECT "distinct", key, max FROM profile('t')"#;
    assert_eq!(lake.sql(profile).await, "50 yes 1000000000000000000049");
    assert_eq!(lake.sql("SELECT other_dataset, joinability FROM related('t', min_affinity => 1)").await, "main.u 0.5");
    let greedy = "related('ints', min_affinity => 1, min_joinability => 0.01, strategy => 'greedy')";
    assert_eq!(
        lake.sql(&format!("SELECT other_dataset, joinability FROM {greedy} WHERE confidence = 1")).await,
        "main.small 1.0"
    );
    assert_eq!(lake.sql("SELECT count(*) FROM related_graph() WHERE joinability = 1").await, "1");

    lake.sql("CREATE TABLE branch AS SELECT 1234567 + value / 100.0 AS amount, CASE value WHEN 0 THEN TIME '00:00:00' ELSE TIME '23:59:59.999999' END AS at FROM range(100)").await;
    assert_eq!(lake.sql("SELECT quantiles[3] FROM profile('branch')").await, "1234567.49|23:59:59.999999");
    assert_eq!(lake.sql("SELECT dataset FROM search('branches')").await, "main.branch");
    lake.sql("CREATE TABLE rare AS SELECT CASE value WHEN 5 THEN 1 WHEN 6 THEN 1000 ELSE 0 END AS v FROM range(5000)")
        .await;
    assert_eq!(lake.sql("SELECT value, score FROM outliers('rare')").await, "1000.0 5000.0|1.0 5.0");
}
