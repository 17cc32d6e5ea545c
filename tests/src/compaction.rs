//! Compaction: the same rows under the same ids, in fewer and better files.

use depot_core::{CompactOptions, Compacted};

use crate::harness::{TestLake, assert_names, name, noise};

async fn compact(lake: &TestLake, options: CompactOptions) -> Compacted {
    lake.lake.compact(&name("t"), &options).await.unwrap()
}

async fn insert_each(lake: &mut TestLake, rows: impl IntoIterator<Item = String>) {
    lake.lake.configure("inline_rows", "0").await.unwrap();
    lake.sql(&rows.into_iter().map(|row| format!("INSERT INTO t VALUES {row};")).collect::<String>()).await;
}

/// The rows of each version, and the changes with their row ids.
async fn history(lake: &mut TestLake) -> Vec<String> {
    let newest: u64 = lake.states("t").await.split(' ').count() as u64;
    let mut shown = vec![lake.states("t").await];
    for version in 1..=newest {
        shown.push(lake.sql(&format!("SELECT * FROM t AT (VERSION => {version}) ORDER BY 1")).await);
    }
    shown.push(
        lake.sql(&format!("SELECT * FROM table_changes('t', 1, {newest}) ORDER BY _version, _row_id, _change")).await,
    );
    shown
}

on_both_catalogs! {
    async fn an_append_only_history_stays_readable_from_one_file(lake) {
        lake.sql("CREATE TABLE t (n BIGINT); CREATE MATERIALIZED VIEW d AS SELECT sum(n) FROM t").await;
        for round in 0..2 {
            insert_each(lake, (0..10).map(|n| format!("({})", round * 10 + n))).await;
            let (before, announced) = (history(lake).await, lake.states("d").await);
            assert_eq!(compact(lake, CompactOptions::default()).await.files_written, 1);
            lake.gc().await;
            assert_eq!((lake.objects("data").len(), history(lake).await, lake.states("d").await), (1, before, announced));
        }
        let head = lake.lake.view().await.unwrap().head();
        assert_eq!(compact(lake, CompactOptions::default()).await, Compacted::default());
        assert_eq!(lake.lake.view().await.unwrap().head(), head);
        lake.assert_sound().await;
    }

    async fn deletes_are_applied_and_rows_keep_their_ids(lake) {
        lake.sql("CREATE TABLE t (n BIGINT PRIMARY KEY, s STRUCT<a INT>)").await;
        insert_each(lake, (0..4).map(|n| format!("({n}, {{a: {n}}}), (1{n}, NULL)"))).await;
        lake.sql("DELETE FROM t WHERE n IN (1, 12); UPDATE t SET s = {a: 7} WHERE n = 3; ALTER TABLE t ADD COLUMN c INT DEFAULT 8").await;
        let before = history(lake).await;
        assert_eq!(compact(lake, CompactOptions::default()).await.deletes_applied, 3);
        lake.gc().await;
        assert_eq!(history(lake).await, before);
        assert_eq!(lake.sql("SELECT rows, cardinality(delete_paths) FROM files('t')").await, "6 0");
        lake.sql("UPDATE t SET c = 9 WHERE n = 3").await;
        assert_eq!(lake.sql("SELECT count(DISTINCT _row_id) FROM table_changes('t', 1, 9) WHERE n = 3").await, "1");
        assert_names(&lake.refusal("INSERT INTO t (n) VALUES (13)").await, &["13"]);
        lake.assert_sound().await;
    }

    async fn a_write_that_began_before_a_compaction_commits_and_holds(lake) {
        lake.sql("CREATE TABLE t (n BIGINT, m BIGINT)").await;
        insert_each(lake, (0..6).map(|n| format!("({n}, 0), (1{n}, 0)"))).await;
        for (write, left) in [("DELETE FROM t WHERE n < 2", "10 0"), ("UPDATE t SET m = 1 WHERE n > 12", "10 3")] {
            lake.sql(&format!("BEGIN; {write}")).await;
            assert!(compact(lake, CompactOptions::default()).await.steps > 0);
            lake.gc().await;
            assert_eq!(lake.sql("COMMIT; SELECT count(*), sum(m) FROM t").await, left);
        }
        lake.assert_sound().await;
    }
}

#[tokio::test]
async fn files_stay_within_their_partition_and_in_their_order() {
    let mut lake = TestLake::new().await;
    lake.sql("CREATE TABLE t (n BIGINT, kind VARCHAR) PARTITIONED BY (kind) SORTED BY (n DESC)").await;
    insert_each(&mut lake, [3, 1, 4, 2].map(|n| format!("({n}, 'a'), (1{n}, 'b')"))).await;
    let before = history(&mut lake).await;
    compact(&lake, CompactOptions::default()).await;
    assert_eq!(history(&mut lake).await, before);
    let read = |path| {
        let reader =
            parquet::arrow::arrow_reader::ParquetRecordBatchReader::try_new(std::fs::File::open(path).unwrap(), 99);
        crate::harness::show(&reader.unwrap().map(|it| it.unwrap().project(&[0, 1]).unwrap()).collect::<Vec<_>>())
    };
    let mut files: Vec<String> = lake.files("t").await.into_iter().map(read).collect();
    files.sort();
    assert_eq!(files, ["14 b|13 b|12 b|11 b", "4 a|3 a|2 a|1 a"]);
    let zorder = CompactOptions::default().zorder(vec!["n".into()]);
    assert_names(&lake.lake.compact(&name("t"), &zorder).await.unwrap_err().to_string(), &["sort order"]);
}

#[tokio::test]
async fn a_z_order_lets_a_filter_on_either_column_skip_files() {
    let (mut lake, store) = TestLake::faulty().await;
    lake.lake.configure("target_file_size", "100KB").await.unwrap();
    lake.sql(&format!("CREATE TABLE t AS SELECT id % 199 AS x, id % 211 AS y, pad FROM ({})", noise(41_989, 1))).await;
    let files_read = async |lake: &mut TestLake, filter: &str, count: &str| {
        lake.reopen().await;
        store.reads.lock().unwrap().clear();
        assert_eq!(lake.sql(&format!("SELECT count(pad) FROM t WHERE {filter}")).await, count);
        let reads = store.reads.lock().unwrap().clone();
        reads.iter().filter(|path| path.starts_with("data")).collect::<std::collections::BTreeSet<_>>().len()
    };
    assert_eq!(files_read(&mut lake, "x = 20", "211").await, lake.files("t").await.len());
    let zorder = CompactOptions::default().zorder(vec!["x".into(), "y".into()]);
    compact(&lake, zorder.clone()).await;
    let all = lake.files("t").await.len();
    for (filter, count) in [("x = 20", "211"), ("y = 190", "199")] {
        let read = files_read(&mut lake, filter, count).await;
        assert!(all >= 6 && read * 3 <= all * 2, "{filter} read {read} of {all} files");
    }
    assert_eq!(compact(&lake, zorder).await, Compacted::default());
}

#[tokio::test]
async fn a_step_takes_no_more_than_one_file_of_the_target_size() {
    let mut lake = TestLake::new().await;
    lake.sql("CREATE TABLE t (id BIGINT, pad VARCHAR)").await;
    lake.lake.configure("target_file_size", "200KB").await.unwrap();
    for seed in 0..16 {
        lake.sql(&format!("INSERT INTO t {}", noise(1500, seed))).await;
    }
    let done = compact(&lake, CompactOptions::default()).await;
    assert!(done.steps >= 2 && done.bytes_read <= done.steps * 200_000, "{done:?}");
    assert_eq!(
        lake.sql("SELECT count(DISTINCT pad), (SELECT count(*) < 6 FROM files('t')) FROM t").await,
        "24000 true"
    );
}

#[tokio::test]
async fn a_clone_and_a_branch_keep_the_files_that_they_share() {
    let mut lake = TestLake::new().await;
    lake.sql("CREATE TABLE t (n BIGINT)").await;
    insert_each(&mut lake, (1..=4).map(|n| format!("({n}), (1{n})"))).await;
    lake.sql("CREATE TABLE u CLONE t").await;
    lake.lake.create_branch("b").await.unwrap();
    let mut branch = depot_datafusion::Session::new(&lake.lake.on_branch("b").await.unwrap());
    branch.sql("DELETE FROM t WHERE n = 11").await.unwrap();
    lake.sql("DELETE FROM t WHERE n = 1").await;
    compact(&lake, CompactOptions::default()).await;
    lake.retain_last("t", 1).await;
    lake.gc().await;
    lake.lake.merge_branch("b", None).await.unwrap();
    assert_eq!(lake.sql("SELECT sum(n), (SELECT sum(n) FROM u) FROM t").await, "48 60");
    lake.assert_sound().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restore_in_the_middle_keeps_the_column_that_it_brings_back() {
    let mut lake = TestLake::new().await;
    lake.sql("CREATE TABLE t (n INT, m INT) PARTITIONED BY (n) SORTED BY (n)").await;
    insert_each(&mut lake, [1, 2].map(|m| format!("(1, {m}), (2, {m})"))).await;
    lake.sql("ALTER TABLE t DROP COLUMN m").await;
    let compactor = lake.open_interrupted("compacting files", "RESTORE TABLE t TO VERSION 3").await;
    compactor.compact(&name("t"), &CompactOptions::default()).await.unwrap();
    assert_eq!(lake.sql("SELECT sum(m) FROM t").await, "6");
}
