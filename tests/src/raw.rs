//! Raw datasets, and export.

use depot_core::CompactOptions;
use depot_ingest::{ExportOptions, Ingested, Mode};

use crate::harness::{TestLake, assert_names, chain, name};
use crate::ingest::{columns, load_with};

async fn deliver(lake: &TestLake, files: &[(&str, &[u8])], mode: Mode) -> Ingested {
    load_with(lake, files, |it| (it.raw, it.mode) = (true, mode)).await.unwrap()
}

/// Exports to `path`, and gives the bytes of the file `read`.
async fn exported(lake: &TestLake, version: &str, path: &str, read: &str) -> Result<Vec<u8>, String> {
    let (view, folder) = (lake.lake.view().await.unwrap(), lake.folder.path().display());
    let snapshot = view.snapshot(&view.resolve(&version.parse().unwrap()).await.unwrap()).await.unwrap();
    depot_ingest::export(&snapshot, &format!("{folder}/{path}"), &ExportOptions::default())
        .await
        .map_err(|it| chain(&it))?;
    Ok(std::fs::read(format!("{folder}/{read}")).unwrap())
}

fn noise(bytes: usize, mut state: u64) -> Vec<u8> {
    let mut next = move || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 56) as u8
    };
    (0..bytes).map(|_| next()).collect()
}

async fn stored_megabytes(lake: &TestLake) -> u64 {
    lake.lake.publish().await.unwrap();
    lake.objects("data")
        .iter()
        .map(|path| lake.storage().join("data").join(path).metadata().unwrap().len())
        .sum::<u64>()
        >> 20
}

on_both_catalogs! {
    async fn what_was_said_of_a_file_holds_for_every_scan(lake) {
        let content: &[u8] = b"zip,note,day\n00501,12/25/2020,03/04/2020\n00502,later,05/04/2020\n";
        let said = |it: &mut depot_ingest::IngestOptions| {
            (it.raw, it.read.date_format) = (true, Some("dmy".into()));
            it.read.types = vec![("zip".into(), depot_core::Type::Int64)];
        };
        load_with(lake, &[("a.csv", content)], said).await.unwrap();
        assert_eq!(lake.sql("SELECT zip, day FROM t").await, "501 2020-04-03|502 2020-04-05");
        assert_eq!(exported(lake, "t", "packed.gz", "packed.gz").await.unwrap()[..2], [0x1f, 0x8b]);
    }

    async fn a_later_file_widens_a_column_that_would_change_its_values(lake) {
        deliver(lake, &[("a.csv", b"id,z\n1,5\n")], Mode::Create).await;
        deliver(lake, &[("b.csv", b"id,z\n2,007\n")], Mode::Append).await;
        assert_eq!(lake.sql("SELECT z FROM t").await, "5|007");
    }

    async fn files_come_back_whole_and_are_stored_once(lake) {
        let (model, other) = (noise(3 << 20, 1), noise(2 << 20, 2));
        let longer = [&model[..], b"more"].concat();
        deliver(lake, &[("m/a.bin", &model), ("m/copy/a.bin", &model), ("m/b.bin", &other), ("m/empty", b"")], Mode::Create).await;
        let change = deliver(lake, &[("m/a.bin", &longer), ("m/b.bin", &other)], Mode::Append).await.committed.datasets.remove(0);
        assert_eq!((change.added, change.changed, change.removed, stored_megabytes(lake).await), (0, 1, 0, 5));
        assert!(!deliver(lake, &[("m/a.bin", &longer)], Mode::Append).await.committed.datasets[0].is_new);
        let listing = "a.bin 3145732 3145732|b.bin 2097152 2097152|copy/a.bin 3145728 3145728|empty 0 0";
        assert_eq!(lake.sql("SELECT path, size, length(encode(content, 'hex')) / 2 FROM t").await, listing);
        assert!(exported(lake, "t@1", "old", "old/a.bin").await.unwrap() == model);

        assert_eq!(deliver(lake, &[("m/a.bin", &longer)], Mode::Replace).await.committed.datasets[0].removed, 3);
        lake.retain_last("t", 1).await;
        lake.gc().await;
        lake.lake.compact(&name("t"), &CompactOptions::default()).await.unwrap();
        lake.gc().await;
        lake.lose_catalog().await;
        lake.recover().await;
        assert!(exported(lake, "t", "back.bin", "back.bin").await.unwrap() == longer);
        assert_eq!(stored_megabytes(lake).await, 3);
        lake.assert_sound().await;
    }
}

#[tokio::test]
async fn tabular_files_read_as_their_table_in_line_order() {
    let mut lake = TestLake::new().await;
    let many: String = (0..150_000).rev().map(|it| format!("{it};13/01/2012\r\n")).collect();
    let first = format!("n;day\r\n{many}");
    assert_eq!(columns(&deliver(&lake, &[("a.csv", first.as_bytes())], Mode::Create).await), "n BIGINT, day DATE");
    lake.sql("CREATE MATERIALIZED VIEW d AS SELECT n FROM t WHERE n % 25000 = 0 OR n < 0").await;
    deliver(&lake, &[("b.csv", b"day;n\n01/02/2012;-1\n")], Mode::Append).await;
    assert_eq!(lake.sql("FROM d").await, "125000|100000|75000|50000|25000|0|-1");
    assert_eq!(lake.sql("SELECT * FROM t WHERE n < 0").await, "-1 2012-02-01");
    assert!(exported(&lake, "t@1", "back.csv", "back.csv").await.unwrap() == first.as_bytes());
    assert!(
        exported(&lake, "t", "all.jsonl", "all.jsonl").await.unwrap().ends_with(b"{\"n\":-1,\"day\":\"2012-02-01\"}\n")
    );
}

#[tokio::test]
async fn columns_follow_the_files_and_dependents_are_protected() {
    let mut lake = TestLake::new().await;
    deliver(&lake, &[("a.csv", b"n\n1\n")], Mode::Create).await;
    lake.sql("CREATE MATERIALIZED VIEW d AS SELECT sum(n) FROM t; CREATE TABLE copy CLONE t").await;
    assert_eq!(columns(&deliver(&lake, &[("b.csv", b"N,w\n2.5,x\n")], Mode::Append).await), "n DOUBLE, w VARCHAR");
    assert_eq!(lake.sql("FROM d, copy").await, "3.5 1");
    let broken: [(&str, &[u8]); 1] = [("c.csv", b"n,w\n1,2\n1,2,3\n")];
    let refusal = load_with(&lake, &broken, |it| (it.raw, it.mode) = (true, Mode::Append)).await.unwrap_err();
    assert_names(&chain(&refusal), &["\"n\"", "main.d"]);
    lake.sql("DROP TABLE d").await;
    let done = deliver(&lake, &broken, Mode::Append).await;
    assert_eq!(columns(&done), "path VARCHAR, size BIGINT, content BYTEA");
    assert_names(&done.warnings[0], &["as bytes", "line 3"]);
    assert_eq!(lake.sql("RESTORE TABLE t TO VERSION 2; FROM t").await, "1.0 NULL|2.5 x");
}

#[tokio::test]
async fn a_guess_about_one_file_does_not_hold_for_the_others() {
    let mut lake = TestLake::new().await;
    let documents: [(&str, &[u8]); 2] =
        [("1.json", br#"{"data":[{"a":1},{"a":2}]}"#), ("2.json", br#"{"results":[{"a":3,"data":0}]}"#)];
    deliver(&lake, &documents, Mode::Create).await;
    assert_eq!(lake.sql("SELECT a FROM t").await, "1|2|3");
    deliver(&lake, &[("3.json", br#"[{"a":4}]"#)], Mode::Append).await;
    assert_eq!(lake.sql("SELECT a FROM t").await, "1|2|3|4");

    lake.sql("DROP TABLE t").await;
    deliver(&lake, &[("1.csv", b"id,v\n1,2\n3,4\n"), ("2.csv", b"5,6\n7,8\n")], Mode::Create).await;
    assert_eq!(lake.sql("SELECT id, column1 FROM t").await, "1 NULL|3 NULL|NULL 5|NULL 7");
}

#[tokio::test]
async fn an_encoding_is_remembered_and_kept_files_keep_their_options() {
    let mut lake = TestLake::new().await;
    let said = |it: &mut depot_ingest::IngestOptions| {
        (it.raw, it.read.encoding, it.read.separator) = (true, Some("windows-1251".into()), Some(b'!'));
    };
    load_with(&lake, &[("1.csv", b"a!b\n\xcf\xf0\xe8\xe2\xe5\xf2!1\n")], said).await.unwrap();
    deliver(&lake, &[("2.csv", b"a,b\n\xcf\xee\xea\xe0,2\n")], Mode::Append).await;
    let done = deliver(&lake, &[("3.csv", "a,b,c\nМир,3,4\n".as_bytes())], Mode::Append).await;
    assert_eq!(columns(&done), "a VARCHAR, b BIGINT, c BIGINT");
    assert_eq!(lake.sql("FROM t").await, "Привет 1 NULL|Пока 2 NULL|Мир 3 4");
}

#[tokio::test]
async fn raw_files_are_no_rows_to_change() {
    let mut lake = TestLake::new().await;
    deliver(&lake, &[("a.png", b"\x89PNG")], Mode::Create).await;
    for statement in [
        "INSERT INTO t VALUES ('x', 1, NULL)",
        "DELETE FROM t",
        "UPDATE t SET size = 1",
        "TRUNCATE t",
        "ALTER TABLE t ADD COLUMN c INT",
        "CREATE OR REPLACE TABLE t AS SELECT 1",
        "FROM table_changes('t', 1)",
        "FROM diff('t@1', 't@1')",
    ] {
        assert_names(&lake.refusal(statement).await, &["raw dataset"]);
    }
    assert_eq!(lake.sql("SELECT kind, format, rows FROM details('t')").await, "raw png NULL");
    assert_names(&exported(&lake, "t", "a.csv", "a.csv").await.unwrap_err(), &["no conversion leads from png"]);
}

#[tokio::test]
async fn a_table_is_exported_and_taken_back_in_each_format() {
    let mut lake = TestLake::new().await;
    lake.sql(
        r#"CREATE TABLE source (t VARCHAR, big BIGINT, d DECIMAL(30, 2), at TIMESTAMPTZ, old DATE, u UUID, l INT[], m MAP(VARCHAR, INT), j JSON);
        INSERT INTO source VALUES ('=00501 ', 9007199254740993, 1234567890123456789.01, '2012-01-03T10:00:00.000001Z', '1815-12-10',
            '00000000-0000-0000-0000-000000000001', [1, NULL], MAP {'a': 1}, '{"a":1}'), ('NA', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
        CREATE TABLE t CLONE source"#,
    )
    .await;
    for file in ["a.csv", "a.tsv.gz", "a.json", "a.jsonl", "a.parquet", "a.arrow", "a.xlsx"] {
        let bytes = exported(&lake, "source", file, file).await.unwrap();
        let done = load_with(&lake, &[(file, &bytes)], |it| it.mode = Mode::Replace).await.unwrap();
        assert!(!done.committed.datasets[0].is_new, "{file}: {}", lake.sql("FROM t").await);
    }
    assert_names(&exported(&lake, "source", "a.doc", "a.doc").await.unwrap_err(), &["no conversion", "parquet"]);
}

#[tokio::test]
async fn the_nulls_of_a_single_column_come_back_or_get_a_warning() {
    let mut lake = TestLake::new().await;
    lake.sql("CREATE TABLE source (n BIGINT); INSERT INTO source VALUES (NULL), (1), (2), (NULL)").await;
    let bytes = exported(&lake, "source", "a.csv", "a.csv").await.unwrap();
    assert_eq!(columns(&load_with(&lake, &[("a.csv", &bytes)], |_| {}).await.unwrap()), "n BIGINT");
    assert_eq!(lake.sql("FROM t ORDER BY n NULLS LAST").await, "1|2|NULL|NULL");
    for (content, line) in [("n\n\n1\n2\n", "line 2"), ("n\n1\n\n2\n", "line 3"), ("n\n1\n2\n\n", "line 4")] {
        let done = load_with(&lake, &[("b.csv", content.as_bytes())], |it| it.mode = Mode::Append).await.unwrap();
        assert_names(&done.warnings.concat(), &["blank lines", line]);
    }
}

#[tokio::test]
async fn neither_an_export_nor_rejects_are_written_into_the_lake() {
    let lake = TestLake::new().await;
    let storage = lake.storage().strip_prefix(lake.folder.path()).unwrap().display().to_string();
    let inside = format!("{storage}/new.csv");
    let files: [(&str, &[u8]); 2] = [("in/a.csv", b"n\n1\n"), (&format!("in/{inside}"), b"n\n2\n")];
    let refusal = load_with(&lake, &files, |it| it.rejects = Some(lake.storage().join("new.csv"))).await.unwrap_err();
    assert_names(&chain(&refusal), &["cannot write", "inside the lake"]);
    deliver(&lake, &files, Mode::Create).await;
    for path in [inside.as_str(), ""] {
        assert_names(&exported(&lake, "t", path, &inside).await.unwrap_err(), &["inside the lake"]);
    }
    let catalog = lake.folder.path().join(&storage).with_file_name("catalog.sqlite");
    let refusal = load_with(&lake, &files, |it| it.rejects = Some(catalog)).await.unwrap_err();
    assert_names(&chain(&refusal), &["the lake's catalog"]);
    assert!(!lake.storage().join("new.csv").exists() && !lake.folder.path().join("a.csv").exists());
}

#[tokio::test]
async fn a_late_value_that_needs_the_whole_file_repeats_and_loses_no_row() {
    let mut lake = TestLake::new().await;
    let rows: String = (0..200_000).map(|id| format!("{id},some more words {id}\n")).collect();
    deliver(&lake, &[("a.csv", format!("id,note\n{rows}NA,NA\n{rows}").as_bytes())], Mode::Create).await;
    assert_eq!(
        lake.sql("SELECT count(*), count(id), count(note), sum(id) FROM t").await,
        "400001 400000 400000 39999800000"
    );
}
