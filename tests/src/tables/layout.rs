//! What partitioning, sorting and the table options do to files, and what a scan then skips.

use parquet::basic::Compression;
use parquet::file::metadata::ParquetMetaDataReader;

use crate::harness::{TestLake, assert_names};

/// One figure of the scan in `EXPLAIN ANALYZE`, such as `3 total → 1 matched`.
async fn metric(lake: &mut TestLake, query: &str, name: &str) -> String {
    let plan = lake.sql(&format!("EXPLAIN ANALYZE {query}")).await;
    let scan = &plan[plan.find("DataSourceExec").unwrap_or_else(|| panic!("{plan}"))..];
    scan.split(&format!("{name}="))
        .nth(1)
        .unwrap_or_else(|| panic!("{plan}"))
        .split([',', ']'])
        .next()
        .unwrap()
        .to_owned()
}

#[tokio::test]
async fn scans_skip_partitions_files_row_groups_and_pages() {
    let mut lake = TestLake::new().await;
    lake.sql("CREATE TABLE b PARTITIONED BY (bucket(8, id)) AS SELECT value AS id FROM range(5000)").await;
    let files = "files_ranges_pruned_statistics";
    assert_names(&metric(&mut lake, "SELECT id FROM b WHERE id = 2500", files).await, &["1 total"]);
    assert_names(&metric(&mut lake, "SELECT id FROM b WHERE id > 2500", files).await, &["8 total"]);
    lake.sql("ALTER TABLE b RESET PARTITIONED BY; INSERT INTO b SELECT value FROM range(5000, 9000)").await;
    assert_names(&metric(&mut lake, "SELECT id FROM b WHERE id > 6000", files).await, &["1 total"]);

    lake.sql("SET datafusion.execution.target_partitions = 1").await;
    lake.sql("CREATE TABLE s SORTED BY (id) WITH (bloom_filters = 'h') AS SELECT value * 7 % 600000 AS id, value * 2 AS h FROM range(600000)").await;
    let point = "SELECT h FROM s WHERE id = 70";
    assert_names(&metric(&mut lake, point, "row_groups_pruned_statistics").await, &["2 total → 1 matched"]);
    assert_names(&metric(&mut lake, point, "page_index_pages_pruned").await, &["→ 1 matched"]);
    let absent = "SELECT id FROM s WHERE h = 600001";
    assert_names(&metric(&mut lake, absent, "row_groups_pruned_bloom_filter").await, &["2 total → 0 matched"]);

    lake.sql("SET datafusion.execution.parquet.pruning = false").await;
    assert_names(&metric(&mut lake, "SELECT id FROM b WHERE id = 2500", files).await, &["9 total"]);
}

#[tokio::test]
async fn totals_come_from_metadata_only_while_that_is_exact() {
    let mut lake = TestLake::new().await;
    lake.sql("CREATE TABLE t AS SELECT value AS n FROM range(5000)").await;
    let mut is_scanned =
        async |query: &str| lake.sql(&query.replace("SELECT", "EXPLAIN SELECT")).await.contains("DataSourceExec");
    assert!(!is_scanned("SELECT count(*), min(n), max(n) FROM t").await);
    assert!(!is_scanned("DELETE FROM t WHERE n = 0; SELECT count(*) FROM t").await);
    assert!(is_scanned("SELECT min(n) FROM t").await);
    assert_eq!(lake.sql("SELECT count(*), min(n) FROM t").await, "4999 1");
}

#[tokio::test]
async fn the_options_reach_files_that_were_written_and_those_that_were_inlined() {
    let mut lake = TestLake::new().await;
    lake.sql(
        "CREATE TABLE t (a INT, b INT) WITH (compression = 'snappy', bloom_filters = 'b'); ALTER TABLE t RENAME b TO c",
    )
    .await;
    lake.sql("INSERT INTO t VALUES (1, 1); INSERT INTO t SELECT value, -value FROM range(5000)").await;
    let files = lake.files("t").await;
    assert_eq!(files.len(), 2);
    for path in files {
        let metadata = ParquetMetaDataReader::new().parse_and_finish(&std::fs::File::open(path).unwrap()).unwrap();
        let columns =
            metadata.row_group(0).columns().iter().map(|it| (it.compression(), it.bloom_filter_offset().is_some()));
        assert_eq!(columns.collect::<Vec<_>>(), [(Compression::SNAPPY, false), (Compression::SNAPPY, true)]);
    }
}

#[tokio::test]
async fn rows_in_any_order_make_one_file_for_each_partition() {
    let mut lake = TestLake::new().await;
    lake.sql("CREATE TABLE t PARTITIONED BY (p) AS SELECT value % 300 AS p, value AS n FROM range(30000)").await;
    assert_eq!(
        lake.sql("SELECT count(*), min(rows), max(rows), count(DISTINCT partition) FROM files('t')").await,
        "300 100 100 300"
    );
    assert_eq!(lake.sql("SELECT sum(n) FROM t WHERE p = 7").await, (700 + 300 * 4950).to_string());
}
