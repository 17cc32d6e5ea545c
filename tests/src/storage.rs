//! The files: their form and their checksums.

use std::fs::File;

use depot_datafusion::plain_error;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::schema::types::Type;

use crate::harness::faults::Fault;
use crate::harness::{TestLake, assert_names, chain, noise, show};

fn field_ids(node: &Type) -> Vec<i32> {
    let own = node.get_basic_info().has_id().then(|| node.get_basic_info().id());
    let children = if node.is_group() { node.get_fields() } else { &[] };
    own.into_iter().chain(children.iter().flat_map(|child| field_ids(child))).collect()
}

#[tokio::test]
async fn files_are_plain_parquet_with_ids_on_nested_fields_too() {
    for inline_rows in ["0", "10"] {
        let mut lake = TestLake::new().await;
        lake.lake.configure("inline_rows", inline_rows).await.unwrap();
        lake.sql("CREATE TABLE secret AS SELECT 1 AS n, [named_struct('a', 2, 'b', 'x')] AS l, map(['k'], [3]) AS m")
            .await;
        let expected = r#"1 [{"a":2,"b":"x"}] {"k":3}"#;
        assert_eq!(lake.sql("SELECT * FROM secret").await, expected);
        let path = lake.files("secret").await.remove(0);
        assert!(!path.to_str().unwrap().contains("secret"));
        let builder = ParquetRecordBatchReaderBuilder::try_new(File::open(path).unwrap()).unwrap();
        assert_eq!(field_ids(builder.parquet_schema().root_schema()), (1..=8).collect::<Vec<_>>());
        assert_eq!(show(&builder.build().unwrap().collect::<Result<Vec<_>, _>>().unwrap()), expected);
        assert_eq!(lake.sql("SELECT * FROM secret WHERE l[1]['a'] = 2").await, expected);
    }
}

#[tokio::test]
async fn a_run_of_small_commits_becomes_one_file_whose_prefixes_are_the_old_versions() {
    let (mut lake, store) = TestLake::faulty().await;
    // Publishing at once would be right too, and would leave nothing to test.
    let mut transaction = lake.lake.begin().await.unwrap();
    let schema = depot_core::Schema::from_arrow(&crate::commits::numbers([]).schema()).unwrap();
    transaction.create_table(&crate::harness::name("t"), schema, depot_core::IfExists::Refuse).await.unwrap();
    transaction.commit().await.unwrap();
    lake.reopen().await;
    let script: String = (1..=30).map(|n| format!("INSERT INTO t VALUES ({n});")).collect();
    lake.sql(&script).await;
    for _ in 0..2 {
        for version in [2, 11, 31] {
            let query = format!("SELECT count(*), max(n), sum(n) FROM t AT (VERSION => {version})");
            assert_eq!(lake.sql(&query).await, format!("{0} {0} {1}", version - 1, version * (version - 1) / 2));
            assert_eq!(
                lake.sql(&format!("SELECT n FROM t AT (VERSION => {version}) WHERE n >= {version} LIMIT 1")).await,
                ""
            );
        }
        lake.lake.publish().await.unwrap();
    }
    assert!(store.count("data").await < store.count("log").await, "there is at most one file for each run");
}

#[tokio::test]
async fn files_roll_over_and_only_those_that_can_match_are_read() {
    let (mut lake, store) = TestLake::faulty().await;
    lake.lake.configure("target_file_size", "100KB").await.unwrap();
    lake.sql(&format!("CREATE TABLE t AS {} ORDER BY id", noise(20_000, 1))).await;
    lake.lake.publish().await.unwrap();
    let files = store.count("data").await;
    assert!((4..=12).contains(&files), "{files} files");
    for (query, answer, most) in [
        ("SELECT count(*), min(id), max(id) FROM t", "20000 1 20000", 0),
        ("SELECT id FROM t WHERE id = 12345 AND pad > ''", "12345", 1),
        ("SELECT count(pad) FROM t WHERE id IN (1, 20000) OR id < 0", "2", 2),
        ("SELECT count(*) FROM t WHERE pad LIKE 'z%' OR pad IS NULL", "0", 0),
        ("SELECT id FROM t LIMIT 1", "1", 1),
    ] {
        store.reads.lock().unwrap().clear();
        assert_eq!(lake.sql(query).await, answer);
        let read: std::collections::BTreeSet<_> = store.reads.lock().unwrap().iter().cloned().collect();
        assert!(read.len() <= most, "{query} read {read:?}");
    }
}

#[tokio::test]
async fn a_damaged_byte_anywhere_gives_the_right_answer_or_names_the_file() {
    let mut lake = TestLake::new().await;
    lake.sql(&format!("CREATE TABLE t AS {}", noise(10_000, 1))).await;
    let (query, path) = ("SELECT sum(id), max(md5(pad)) FROM t", lake.files("t").await.remove(0));
    let (answer, whole) = (lake.sql(query).await, std::fs::read(&path).unwrap());
    let flips = (0..whole.len()).step_by(whole.len() / 9).chain([1, 5, 9, 200, 700].map(|back| whole.len() - back));
    let flip = |at: usize| [&whole[..at], &[whole[at] ^ 0x10], &whole[at + 1..]].concat();
    for damaged in flips.map(flip).chain([whole[..whole.len() - 1].to_vec(), whole[..100].to_vec(), Vec::new()]) {
        std::fs::write(&path, damaged).unwrap();
        lake.reopen().await;
        match lake.session.sql(query).await {
            Ok(rows) => assert_eq!(show(&rows), answer),
            Err(error) => assert_names(&chain(plain_error(&error).as_ref()), &[path.to_str().unwrap(), "damaged"]),
        }
        assert_names(&lake.lake.check(true).await.unwrap().problems[0].description, &[path.to_str().unwrap()]);
    }
    std::fs::remove_file(&path).unwrap();
    assert_names(&lake.refusal(query).await, &[path.to_str().unwrap(), "missing"]);
}

#[tokio::test]
async fn a_write_that_storage_refuses_changes_nothing() {
    let (mut lake, store) = TestLake::faulty().await;
    lake.lake.configure("target_file_size", "50KB").await.unwrap();
    lake.sql("CREATE TABLE t (id BIGINT, pad VARCHAR)").await;
    lake.reopen().await;
    let mut writes = 0;
    store.fail(move |_| {
        writes += 1;
        (writes == 3).then_some(Fault::Refused)
    });
    assert_names(
        &lake.refusal(&format!("INSERT INTO t {}", noise(20_000, 1))).await,
        &["cannot write", "no space left"],
    );
    lake.reopen().await;
    assert_eq!((lake.states("t").await, store.count("data").await), ("1m".into(), 0));
}

#[tokio::test]
async fn only_the_catalogs_own_files_are_refused_as_output() {
    let lake = TestLake::new().await;
    let is_refused = |name: &str| lake.lake.refuse_inside(&lake.folder.path().join(name)).is_err();
    for own in ["catalog.sqlite", "catalog.sqlite-wal", "catalog.leases.sqlite-shm", "catalog.17.old", "storage/a.csv"]
    {
        assert!(is_refused(own), "{own}");
    }
    assert!(!is_refused("catalog.csv") && !is_refused("catalog.rejects.csv"));
}
