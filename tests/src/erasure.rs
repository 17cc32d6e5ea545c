//! Erasure: rows leave every version, and their bytes leave every file.

use std::path::Path;

use depot_core::{CompactOptions, Erased, ErrorKind, Strength};
use depot_datafusion::{Session, erase_where};
use depot_testkit::Postgres;

use crate::harness::{Backend, TestLake, assert_names, kind, name, show};

/// It sorts last, so it is also a bound in the statistics.
const SECRET: &str = "zz-private-4711";

async fn erase(lake: &TestLake, condition: &str) -> Erased {
    lake.lake.erase(&name("t"), &erase_where(condition).unwrap()).await.unwrap()
}

/// The files under a folder that hold the secret, as it is or in hexadecimal.
fn traces(folder: &Path) -> Vec<String> {
    let hex: String = SECRET.bytes().map(|byte| format!("{byte:02x}")).collect();
    let has = |path: &Path| {
        let mut text = String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned();
        if path.extension().is_some_and(|it| it == "parquet") {
            let rows =
                parquet::arrow::arrow_reader::ParquetRecordBatchReader::try_new(std::fs::File::open(path).unwrap(), 99);
            text += &show(&rows.unwrap().map(Result::unwrap).collect::<Vec<_>>());
        }
        text.contains(SECRET) || text.contains(&hex)
    };
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths
        .flat_map(
            |it| if it.is_dir() { traces(&it) } else { Vec::from_iter(has(&it).then(|| it.display().to_string())) },
        )
        .collect()
}

fn all_traces(lake: &TestLake) -> Vec<String> {
    let mut found = traces(lake.folder.path());
    if lake.backend == Backend::Postgres {
        let server = Postgres::shared().unwrap();
        server.execute(&lake.location, "CHECKPOINT");
        let id = server.execute(&lake.location, "SELECT oid FROM pg_database WHERE datname = current_database()");
        found.extend(traces(&server.file("data/base").join(id.trim())));
    }
    found
}

on_both_catalogs! {
    async fn no_version_file_or_catalog_page_keeps_an_erased_row(lake) {
        lake.sql(&format!(
            "CREATE TABLE t AS SELECT value AS id, 'n' || value AS who FROM generate_series(1, 2000);
             INSERT INTO t VALUES (2001, '{SECRET}'), (2002, 'ana');
             CREATE MATERIALIZED VIEW d AS SELECT max(who) AS last, count(*) AS n FROM t;
             CREATE MATERIALIZED VIEW e AS SELECT last FROM d; SELECT * FROM e;
             CREATE MATERIALIZED VIEW broken AS SELECT CAST(max(who) AS INT) FROM t; CREATE TABLE u CLONE t"
        )).await;
        assert_names(&lake.refusal("SELECT * FROM broken").await, &[SECRET]);
        if lake.backend == Backend::Postgres {
            lake.sql("SELECT * FROM profile('t'); SELECT * FROM profile('u')").await;
            // As autovacuum would. The samples are compressed, so a search of the files would miss them.
            let samples = "ANALYZE; SELECT count(*) FROM pg_stats WHERE attname IN ('content', 'changes') \
                           OR attname = 'record' AND tablename IN ('depot_files', 'depot_findings', 'depot_versions')";
            assert!(Postgres::shared().unwrap().execute(&lake.location, samples).ends_with("\n0\n"));
        }
        lake.pin("d@1", "paper", Strength::Strong).await.unwrap();
        lake.lake.create_branch("b").await.unwrap();
        let mut branch = Session::new(&lake.lake.on_branch("b").await.unwrap());
        branch.sql("UPDATE t SET id = 0 WHERE id = 2001").await.unwrap();
        lake.sql("DELETE FROM t WHERE id IN (5, 2002)").await;
        lake.lake.compact(&name("t"), &CompactOptions::default()).await.unwrap();
        lake.sql("UPDATE t SET who = 'renamed' WHERE id = 2001").await;
        assert!(all_traces(lake).len() > 3);

        let erased = erase(lake, &format!("who = '{SECRET}'")).await;
        assert_eq!((erased.rows, erased.is_finished, erased.pins[0].1.label.as_str()), (1, true, "paper"));
        assert_eq!(all_traces(lake), Vec::<String>::new());
        let counts = "SELECT count(*) FROM t UNION ALL SELECT count(*) FROM u UNION ALL SELECT count(*) FROM \"t@2\"";
        assert_eq!(lake.sql(&format!("{counts} ORDER BY 1")).await, "1999|2001|2001");
        assert_eq!(show(&branch.sql("SELECT min(id), count(*) FROM t").await.unwrap()), "1 2001");
        assert_eq!(lake.sql("SELECT * FROM \"d@paper\", \"e@1\"").await, "n999 2001 n999");
        assert_eq!(lake.sql("SELECT dataset, columns, rows, finished FROM system.erasures").await, r#"main.t ["who"] 1 true"#);
        lake.assert_sound().await;

        lake.lose_catalog().await;
        lake.recover().await;
        assert_eq!(lake.sql("SELECT count(*), (SELECT count(*) FROM system.erasures) FROM \"t@2\"").await, "2001 1");
    }

    async fn a_write_that_read_the_rows_is_redone_and_its_reader_delays_the_deletion(lake) {
        lake.sql(&format!("CREATE TABLE t AS SELECT '{SECRET}' AS who; CREATE TABLE copy (who VARCHAR)")).await;
        lake.sql("BEGIN; INSERT INTO copy SELECT * FROM t").await;
        assert!(!erase(lake, "who > 'z'").await.is_finished);
        assert_names(&lake.refusal("COMMIT").await, &["erased"]);
        lake.gc().await;
        assert_eq!(lake.sql("SELECT finished, (SELECT count(*) FROM copy) FROM system.erasures").await, "true 0");
        assert_eq!(all_traces(lake), Vec::<String>::new());
    }
}

#[tokio::test]
async fn a_condition_finds_rows_by_columns_that_were_renamed_dropped_or_added() {
    let mut lake = TestLake::new().await;
    lake.sql(
        "CREATE TABLE t AS VALUES (1, 'a'), (2, 'b'), (3, 'c'), (4, 'd'), (5, 'e'); DELETE FROM t WHERE column1 = 5;
         ALTER TABLE t RENAME COLUMN column1 TO id; ALTER TABLE t DROP COLUMN column2;
         ALTER TABLE t ADD COLUMN flag INT DEFAULT 8; UPDATE t SET flag = 0 WHERE id = 1;
         INSERT INTO t VALUES (6, 0)",
    )
    .await;
    for (condition, first, newest) in
        [("column2 = 'b'", "1 a|3 c|4 d|5 e", "1|3|4|6"), ("id = 3", "1 a|4 d|5 e", "1|4|6"), ("flag = 8", "5 e", "6")]
    {
        erase(&lake, condition).await;
        assert_eq!(lake.sql("SELECT * FROM \"t@1\" ORDER BY 1").await, first);
        assert_eq!(lake.sql("SELECT id FROM t ORDER BY 1").await, newest);
    }
    lake.assert_sound().await;
}

#[tokio::test]
async fn a_bad_request_and_a_dry_run_change_nothing() {
    let mut lake = TestLake::new().await;
    lake.sql("CREATE TABLE t AS SELECT 1 AS n; CREATE MATERIALIZED VIEW d AS SELECT * FROM t").await;
    let head = lake.lake.view().await.unwrap().head();
    for (table, condition) in
        [("d", "n = 1"), ("t", "m = 1"), ("t", "n + 1"), ("t", "n / 0 = 1"), ("t", "random() < 2")]
    {
        assert_eq!(
            kind(lake.lake.erase(&name(table), &erase_where(condition).unwrap()).await),
            ErrorKind::Invalid,
            "{condition}"
        );
    }
    let mut options = erase_where("n = 1").unwrap();
    options.dry_run = true;
    assert_eq!(lake.lake.erase(&name("t"), &options).await.unwrap().rows, 1);
    assert_eq!(lake.lake.view().await.unwrap().head(), head);
}

#[tokio::test]
async fn erasing_from_a_clone_spares_what_the_clone_never_had() {
    let mut lake = TestLake::new().await;
    lake.lake.configure("inline_rows", "0").await.unwrap();
    lake.sql("CREATE TABLE source AS SELECT 1 AS n; INSERT INTO source VALUES (2); INSERT INTO source VALUES (3)")
        .await;
    lake.lake.compact(&name("source"), &CompactOptions::default()).await.unwrap();
    lake.sql("CREATE TABLE t CLONE \"source@2\"").await;
    assert_eq!(erase(&lake, "n > 1").await.rows, 1);
    assert_eq!(lake.sql("SELECT n FROM source ORDER BY n").await, "1|3");

    lake.sql(
        "CREATE MATERIALIZED VIEW d AS SELECT n FROM source; SELECT * FROM d; DROP TABLE t; CREATE TABLE t CLONE d",
    )
    .await;
    assert_eq!(erase(&lake, "n = 3").await.evicted, [(name("d"), 1)]);
    assert_eq!(lake.sql("SELECT sum(n), (SELECT sum(n) FROM t) FROM d").await, "4 1");
    lake.assert_sound().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_clone_that_brings_an_old_file_back_meanwhile_loses_the_row_too() {
    let mut lake = TestLake::new().await;
    lake.lake.configure("inline_rows", "0").await.unwrap();
    lake.sql("CREATE TABLE t AS SELECT 1 AS n; INSERT INTO t VALUES (2); BEGIN; CREATE TABLE u CLONE \"t@1\"").await;
    lake.lake.compact(&name("t"), &CompactOptions::default()).await.unwrap();
    let eraser = lake.open_interrupted("rewriting files", "COMMIT").await;
    eraser.erase(&name("t"), &erase_where("n = 1").unwrap()).await.unwrap();
    assert_eq!(lake.sql("SELECT count(*) FROM u").await, "0");
}

#[tokio::test]
async fn a_role_that_cannot_rewrite_the_catalog_leaves_the_erasure_unfinished() {
    let Some(mut lake) = TestLake::on(Backend::Postgres, Default::default()).await else { return };
    lake.sql("CREATE TABLE t AS SELECT 1 AS n").await;
    let role = format!(
        "CREATE ROLE clerk LOGIN PASSWORD '{}'; GRANT ALL ON ALL TABLES IN SCHEMA public TO clerk",
        Postgres::PASSWORD
    );
    Postgres::shared().unwrap().execute(&lake.location, &role);
    lake.lake.close().await.unwrap();
    let clerk = depot_core::Lake::open_with(&lake.location.replace("//depot:", "//clerk:"), lake.options.clone())
        .await
        .unwrap();
    clerk.set_evaluator(std::sync::Arc::new(depot_datafusion::SqlEvaluator::default()));
    assert!(!clerk.erase(&name("t"), &erase_where("n = 1").unwrap()).await.unwrap().is_finished);
    clerk.close().await.unwrap();
    lake.reopen().await;
    lake.gc().await;
    assert_eq!(lake.sql("SELECT finished FROM system.erasures").await, "true");
}

#[tokio::test]
async fn rows_that_were_deleted_and_collected_long_ago_leave_no_bounds_behind() {
    let mut lake = TestLake::new().await;
    let many: String = (0..20).map(|n| format!("INSERT INTO t VALUES ('{n}'); SELECT * FROM d;")).collect();
    lake.sql(&format!("CREATE TABLE t AS SELECT '{SECRET}' AS who; CREATE MATERIALIZED VIEW d AS SELECT * FROM t"))
        .await;
    lake.sql("SELECT * FROM d").await;
    lake.lake.publish().await.unwrap();
    lake.sql(&format!("TRUNCATE t; {many}")).await;
    for dataset in ["t", "d"] {
        lake.retain_last(dataset, 21).await;
    }
    lake.gc().await;
    assert!(!all_traces(&lake).is_empty());
    assert!(erase(&lake, "who > 'z'").await.is_finished);
    assert_eq!(all_traces(&lake), Vec::<String>::new());
}

#[tokio::test]
async fn a_condition_need_not_fit_the_past_of_a_struct_and_is_told_of_another_type() {
    let mut lake = TestLake::new().await;
    lake.sql(
        "CREATE TABLE t AS SELECT {city: 'x'} AS a, 1 AS k; ALTER TABLE t ADD COLUMN a.email VARCHAR;
         ALTER TABLE t DROP COLUMN k; ALTER TABLE t ADD COLUMN k VARCHAR; INSERT INTO t VALUES ({city: 'y', email: 'e'}, 'ann')",
    )
    .await;
    let error = lake.lake.erase(&name("t"), &erase_where("k = 'ann'").unwrap()).await.unwrap_err();
    assert_names(&error.to_string(), &["k was BIGINT", "CAST"]);
    assert_eq!(erase(&lake, "a.email = 'e'").await.rows, 1);
}
