//! Incremental materialization: when it happens, what it reads and writes, and that it equals a full one.

mod random;

use depot_core::{CompactOptions, Materialized};

use crate::harness::{TestLake, assert_names, cells, name, noise};

async fn sorted(lake: &mut TestLake, query: &str) -> Vec<Vec<String>> {
    let mut rows = cells(&lake.session.sql(query).await.unwrap_or_else(|error| panic!("{query}: {error}")));
    rows.sort();
    rows
}

/// Materializes a dataset, and checks its rows against its query, and its digest against a full computation.
async fn refresh(lake: &mut TestLake, dataset: &str, query: &str) -> Vec<Materialized> {
    let done = lake.session.materialize(&dataset.parse().unwrap()).await.unwrap_or_else(|it| panic!("{query}: {it}"));
    assert_eq!(sorted(lake, &format!("FROM {dataset}")).await, sorted(lake, query).await, "{query}: {done:?}");
    let view = lake.lake.view().await.unwrap();
    let version = view.resolve(&dataset.parse().unwrap()).await.unwrap();
    assert!(view.reproduce(&version, lake.session.engine()).await.unwrap().is_same(), "{query}: {done:?}");
    done
}

/// How `d`, defined by `query`, is computed after `change`, as `mode: reason`.
async fn after(lake: &mut TestLake, query: &str, change: &str) -> String {
    lake.sql(&format!("CREATE OR REPLACE MATERIALIZED VIEW d AS {query}; FROM d; {change}")).await;
    let done = refresh(lake, "d", query).await.pop().unwrap();
    format!("{}: {}", done.mode(), done.reason)
}

const TABLES: &str = "CREATE TABLE t AS SELECT value AS id, value % 5 AS k, value % 7 AS n, 'x' AS note FROM range(40); \
                      CREATE TABLE dim AS SELECT value AS k, value % 2 AS parity FROM range(5)";

on_both_catalogs! {
    async fn unchanged_files_are_shared_and_outlive_their_base(lake) {
        lake.lake.configure("target_file_size", "20KB").await.unwrap();
        lake.lake.configure("inline_rows", "0").await.unwrap();
        let query = "SELECT id, pad FROM t WHERE id % 10 > 0";
        lake.sql(&format!("CREATE TABLE t AS {}", noise(6000, 1))).await;
        assert_names(&after(lake, query, "UPDATE t SET pad = 'new' WHERE id IN (1, 10)").await, &["incremental", "main.t +2 -2"]);
        let (first, second) = (lake.files("d@1").await, lake.files("d@2").await);
        assert!(first.len() > 2 && second.starts_with(&first) && second.len() == first.len() + 1);
        lake.retain_last("t", 1).await;
        lake.retain_last("d", 1).await;
        lake.gc().await;
        lake.lose_catalog().await;
        lake.recover().await;
        assert_eq!(lake.states("d").await, "2m");
        assert_names(&after(lake, query, "DELETE FROM t WHERE id < 3").await, &["incremental"]);
        lake.assert_sound().await;
    }

    async fn a_change_to_nothing_that_is_read_reuses_the_files(lake) {
        lake.sql(TABLES).await;
        // It could not be refreshed otherwise.
        let query = "SELECT k, median(n) AS m FROM t GROUP BY k";
        lake.sql(&format!("CREATE MATERIALIZED VIEW d AS {query}; FROM d")).await;
        for change in ["UPDATE t SET note = 'y'", "ALTER TABLE t ADD more INT", "INSERT OVERWRITE t SELECT id + 1, k, n, note, more FROM t"] {
            lake.sql(change).await;
            assert_names(&refresh(lake, "d", query).await[0].reason, &["nothing that it reads"]);
            assert_eq!(lake.files("d").await, lake.files("d@1").await);
        }
        assert_names(&after(lake, query, "UPDATE t SET n = 9 WHERE id = 3").await, &["full", "median"]);
    }
}

#[tokio::test]
async fn what_cannot_be_refreshed_says_why() {
    let mut lake = TestLake::new().await;
    lake.sql(TABLES).await;
    for (query, why) in [
        ("SELECT id FROM t LEFT JOIN dim USING (k)", "not an inner one"),
        ("SELECT id FROM t ORDER BY id", "ORDER BY"),
        ("SELECT id, rank() OVER (ORDER BY n) AS r FROM t", "window"),
        ("SELECT count(DISTINCT n) AS c FROM t", "count(DISTINCT"),
        ("SELECT id FROM t WHERE k IN (SELECT k FROM dim)", "subquery"),
        ("SELECT k, count(*) AS c FROM t GROUP BY ROLLUP (k)", "grouping sets"),
        ("SELECT id FROM t WHERE now() > '2020-01-01'", "reads the time"),
        ("SELECT id FROM t, range(CAST(extract(year FROM now()) - 2029 AS BIGINT))", "reads the time"),
        ("SELECT a.id FROM zip(t a, t b)", "order"),
    ] {
        assert_names(&after(&mut lake, query, "INSERT INTO t VALUES (99, 1, 1, 'z')").await, &["full: ", why]);
    }
    let query = "SELECT k, sum(n) AS n FROM t GROUP BY k";
    assert_names(
        &after(&mut lake, query, "INSERT INTO t SELECT value, 1, 1, '' FROM range(20000)").await,
        &["full", "too large"],
    );
    assert_names(&after(&mut lake, query, "ALTER TABLE t ALTER n SET NOT NULL").await, &["full", "columns of main.t"]);
}

#[tokio::test]
async fn a_sum_that_outgrows_its_type_is_never_stored() {
    let mut lake = TestLake::new().await;
    lake.sql("CREATE TABLE t (k INT, n BIGINT); INSERT INTO t VALUES (1, 9223372036854775807), (1, -5)").await;
    let query = "SELECT k, sum(n) AS n FROM t GROUP BY k";
    assert_names(&after(&mut lake, query, "UPDATE t SET n = n - 1 WHERE n > 0").await, &["incremental"]);
    for change in ["INSERT INTO t VALUES (1, 7)", "UPDATE t SET n = 2 WHERE n = -5"] {
        lake.sql(&format!("DELETE FROM t WHERE n = 7; FROM d; {change}")).await;
        assert_names(&lake.refusal("FROM d").await, &["the sum 9223372036854775808 overflows"]);
    }
}

#[tokio::test]
async fn a_total_of_decimals_that_outgrows_38_digits_is_never_stored() {
    let mut lake = TestLake::new().await;
    let add = |rows| format!("INSERT INTO t SELECT CAST('9{}' AS DECIMAL(38, 0)) FROM range({rows})", "0".repeat(33));
    lake.sql("CREATE TABLE t (n DECIMAL(38, 0))").await;
    for query in ["SELECT sum(n) AS n FROM t", "SELECT avg(n) AS n FROM t"] {
        lake.sql("TRUNCATE t").await;
        assert_names(&after(&mut lake, query, &add(1)).await, &["incremental"]);
        // In 128 bits the total would wrap around to one that fits.
        lake.sql(&add(40_000)).await;
        assert_names(&lake.refusal("FROM d").await, &["a sum of decimals overflows 38 digits"]);
    }
}

#[tokio::test]
async fn a_base_whose_input_is_gone_or_revised_is_not_used() {
    let mut lake = TestLake::new().await;
    lake.sql(&format!("{TABLES}; CREATE MATERIALIZED VIEW m AS SELECT id, k FROM t")).await;
    let query = "SELECT k, count(*) AS c FROM m GROUP BY k";
    assert_names(&after(&mut lake, query, "DELETE FROM t WHERE id = 1").await, &["incremental", "main.m +0 -1"]);
    lake.lake.evict(&name("m").into()).await.unwrap();
    assert_names(
        &after(&mut lake, query, "DELETE FROM t WHERE id = 2").await,
        &["full", "main.m@2", "no longer stored"],
    );

    lake.lake.evict(&name("m").into()).await.unwrap();
    let (view, other) =
        (lake.lake.view().await.unwrap(), crate::derived::giving_rows_of("SELECT id + 1 AS id, k FROM t", &lake).await);
    view.materialize(&view.resolve(&name("m").into()).await.unwrap(), other).await.unwrap();
    lake.sql("DELETE FROM t WHERE id = 3").await;
    let done = lake.session.materialize(&name("d").into()).await.unwrap();
    assert_names(&done[0].reason, &["another engine"]);
    assert_names(&done[1].reason, &["come out different"]);
}

/// Files that a refresh has no need of are taken away, so it would fail if it read them.
#[tokio::test]
async fn a_refresh_reads_only_the_files_that_the_changed_keys_are_in() {
    let mut lake = TestLake::new().await;
    lake.lake.configure("inline_rows", "0").await.unwrap();
    lake.sql("CREATE TABLE t (k BIGINT, n BIGINT); CREATE TABLE dim (k BIGINT, label VARCHAR)").await;
    for start in [0, 100, 200] {
        let values = format!("FROM range({start}, {start} + 100)");
        lake.sql(&format!(
            "INSERT INTO t SELECT value, value {values}; INSERT INTO dim SELECT value, 'l' || (value % 2) {values}"
        ))
        .await;
    }
    let query =
        "SELECT label, count(*) AS c, sum(n) AS s, avg(n) AS a, max(n) AS hi FROM t JOIN dim USING (k) GROUP BY label";
    lake.sql(&format!(
        "CREATE MATERIALIZED VIEW d AS {query}; FROM d; INSERT INTO t VALUES (150, 7); DELETE FROM t WHERE k = 151"
    ))
    .await;
    let (facts, labels) = (lake.files("t").await, lake.files("dim").await);
    let unneeded = [&facts[0], &facts[2], &labels[0], &labels[2]];
    unneeded.iter().for_each(|path| std::fs::rename(path, path.with_extension("away")).unwrap());
    lake.reopen().await;
    assert_eq!(lake.session.materialize(&name("d").into()).await.unwrap()[0].mode(), "incremental");
    unneeded.iter().for_each(|path| std::fs::rename(path.with_extension("away"), path).unwrap());
    refresh(&mut lake, "d", query).await;
}

#[tokio::test]
async fn many_refreshes_leave_few_files() {
    let mut lake = TestLake::new().await;
    lake.sql(&format!("{TABLES}; CREATE MATERIALIZED VIEW d AS SELECT id, n FROM t; FROM d")).await;
    for step in 100..145 {
        lake.sql(&format!("INSERT INTO t VALUES ({step}, 0, 0, ''); DELETE FROM t WHERE id = {step} - 100")).await;
        assert_eq!(lake.session.materialize(&name("d").into()).await.unwrap()[0].mode(), "incremental");
    }
    assert_eq!(
        lake.sql("SELECT count(*) <= 17, max(cardinality(delete_paths)) <= 1, sum(deleted) < 10 FROM files('d')").await,
        "true true true"
    );
    refresh(&mut lake, "d", "SELECT id, n FROM t").await;
}

#[tokio::test]
async fn a_float_that_goes_leaves_no_rounding_behind() {
    let mut lake = TestLake::new().await;
    lake.sql("CREATE TABLE t (k INT, x DOUBLE) AS VALUES (1, 1e30), (1, 0.5), (2, CAST('NaN' AS DOUBLE)), (2, 2)")
        .await;
    let query = "SELECT k, sum(x) AS s, avg(x) AS a FROM t GROUP BY k";
    assert_names(&after(&mut lake, query, "DELETE FROM t WHERE x > 100").await, &["incremental"]);
    assert_eq!(lake.sql("FROM d ORDER BY k").await, "1 0.5 0.5|2 2.0 2.0");
}

#[tokio::test]
async fn floats_below_the_last_step_are_refreshed_whatever_their_order() {
    let mut lake = TestLake::new().await;
    lake.sql(
        "CREATE TABLE t (k INT, x DOUBLE, r REAL) AS VALUES (1, 1e16, 1), (1, 1, 2), (1, -1e16, 3), (2, 0.1, NULL)",
    )
    .await;
    let parts = "SELECT k, sum(x) s, avg(x) a, max(r) m FROM t GROUP BY k UNION ALL SELECT 0, sum(x), 0, min(r) FROM t";
    lake.sql(&format!("CREATE MATERIALIZED VIEW d AS {parts}; FROM d; UPDATE t SET x = 3 WHERE x = 1")).await;
    let done = lake.session.materialize(&"d".parse().unwrap()).await.unwrap();
    assert!(done[0].base.is_some(), "{}", done[0].reason);
    assert_eq!(lake.sql("FROM d ORDER BY k").await, "0 3.1 0.0 1.0|1 3.0 1.0 3.0|2 0.1 0.1 NULL");
}

#[tokio::test]
async fn a_branch_starts_from_the_result_on_main() {
    let mut lake = TestLake::new().await;
    lake.sql(&format!("{TABLES}; CREATE MATERIALIZED VIEW d AS SELECT sum(n) AS n FROM t; FROM d")).await;
    lake.lake.create_branch("side").await.unwrap();
    lake.sql("DELETE FROM t WHERE id > 0; FROM d").await;
    let mut side = depot_datafusion::Session::new(&lake.lake.on_branch("side").await.unwrap());
    side.sql("INSERT INTO t VALUES (40, 0, 1000, '')").await.unwrap();
    assert_eq!(side.materialize(&name("d").into()).await.unwrap()[0].base.unwrap().0, 1);
    assert_eq!(cells(&side.sql("FROM d").await.unwrap()), [["1115"]]);
}

#[tokio::test]
async fn zip_keeps_the_order_of_inserts_through_updates_and_compaction() {
    let mut lake = TestLake::new().await;
    lake.sql("CREATE TABLE a (n BIGINT); CREATE TABLE b AS SELECT value AS n FROM range(3002)").await;
    lake.sql("INSERT INTO a VALUES (0); INSERT INTO a SELECT value FROM range(1, 3001) ORDER BY value; INSERT INTO a VALUES (3001)").await;
    let mismatches = "SELECT count(*) FROM zip(a, b) WHERE abs(a.n) <> b.n";
    assert_eq!(lake.sql(mismatches).await, "0");
    assert_eq!(lake.sql(&format!("UPDATE a SET n = -n WHERE n % 100 = 1; {mismatches}")).await, "0");
    lake.lake.compact(&name("a"), &CompactOptions::default()).await.unwrap();
    assert_eq!(lake.sql(mismatches).await, "0");
}

#[tokio::test]
async fn keys_of_any_type_are_refreshed() {
    let mut lake = TestLake::new().await;
    let uuid = "'00000000-0000-0000-0000-000000000001'";
    lake.sql(&format!("CREATE TABLE t (u UUID, price DECIMAL(9, 2), n INT) AS VALUES ({uuid}, 1.1, 1), ({uuid}, 1.2, 2), (NULL, 2.3, 4)")).await;
    for query in [
        "SELECT count(*) AS c FROM t GROUP BY u",
        "SELECT DISTINCT u, NULL AS nothing FROM t",
        "SELECT CAST(price AS INT) AS k, min(n) AS n FROM t GROUP BY 1",
        "SELECT avg(n) AS mean FROM t GROUP BY u UNION ALL SELECT avg(n) FROM t",
    ] {
        let change = format!(
            "DELETE FROM t WHERE n = (SELECT min(n) FROM t); INSERT INTO t SELECT {uuid}, 1.3, max(n) + 1 FROM t"
        );
        assert_names(&after(&mut lake, query, &change).await, &["incremental"]);
    }
}

#[tokio::test]
async fn an_average_of_large_integers_is_the_same_either_way() {
    let mut lake = TestLake::new().await;
    lake.sql(
        "CREATE TABLE t AS SELECT 9007199254740993 AS n; CREATE MATERIALIZED VIEW d AS SELECT avg(n) AS mean FROM t",
    )
    .await;
    assert_eq!(lake.sql("FROM d; INSERT INTO t VALUES (-9007199254740992); FROM d").await, "0.5");
    lake.lake.evict(&"d@1".parse().unwrap()).await.unwrap();
    lake.lake.evict(&"d@2".parse().unwrap()).await.unwrap();
    assert_eq!(lake.sql("FROM d").await, "0.5");
}
