//! Files into tables.

use depot_ingest::{IngestError, IngestOptions, Ingested, Mode};

use crate::harness::{TestLake, assert_names, chain, name};

pub async fn load(lake: &TestLake, files: &[(&str, &[u8])], mode: Mode) -> Result<Ingested, IngestError> {
    load_with(lake, files, |it| it.mode = mode).await
}

pub async fn load_with(
    lake: &TestLake,
    files: &[(&str, &[u8])],
    change: impl FnOnce(&mut IngestOptions),
) -> Result<Ingested, IngestError> {
    let write = |(file, content): &(&str, &[u8])| {
        let path = lake.folder.path().join(file);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, content).unwrap();
        path
    };
    let mut options = IngestOptions::default();
    change(&mut options);
    depot_ingest::ingest(&lake.lake, &files.iter().map(write).collect::<Vec<_>>(), &name("t"), &options).await
}

pub fn columns(ingested: &Ingested) -> String {
    ingested
        .schema
        .as_ref()
        .unwrap()
        .fields
        .iter()
        .map(|it| format!("{} {}", it.name, it.kind))
        .collect::<Vec<_>>()
        .join(", ")
}

#[tokio::test]
async fn csv_types_hold_for_the_whole_of_every_file() {
    let mut lake = TestLake::new().await;
    let first =
        format!("\u{feff}Zip,n,day,note\r\n{}00501,2,,\"a,\"\"b\"\"\nc\"", "10001,1,2030-01-02,x\r\n".repeat(20_000));
    let done = load(&lake, &[("a.csv", first.as_bytes()), ("b.csv", b"N,zip,more\n2.5,7,true\n")], Mode::Create)
        .await
        .unwrap();
    assert_eq!(columns(&done), "Zip VARCHAR, n DOUBLE, day DATE, note VARCHAR, more BOOLEAN");
    assert_eq!(
        lake.sql("SELECT * FROM t WHERE n > 1 ORDER BY n").await,
        "00501 2.0 NULL a,\"b\"\nc NULL|7 2.5 NULL NULL true"
    );
    assert_eq!(done.committed.datasets[0].added, 20_002);
}

#[tokio::test]
async fn json_keeps_its_nesting_and_its_digits() {
    let records = [
        r#"{"id": 1, "big": 123456789012345678901234, "f": 0.30000000000000004, "o": {"l": [1, null]}, "mixed": 1, "s": "1"}"#,
        r#"{"id": null, "f": 2, "o": {"l": [], "é": "é\n"}, "mixed": {"a": [1]}, "s": 2}"#,
    ];
    for content in [records.join("\n"), format!("  \n [{}]\n", records.join(","))] {
        let mut lake = TestLake::new().await;
        let done = load(&lake, &[("a.json", content.as_bytes())], Mode::Create).await.unwrap();
        assert_eq!(
            columns(&done),
            "id BIGINT, big VARCHAR, f DOUBLE, o STRUCT<l BIGINT[], é VARCHAR>, mixed JSON, s VARCHAR"
        );
        let first = r#"1 123456789012345678901234 0.30000000000000004 {"l":[1,null],"é":null} 1 1"#;
        assert_eq!(
            lake.sql("SELECT * FROM t").await,
            format!(r#"{first}|NULL NULL 2.0 {{"l":[],"é":"é\n"}} {{"a":[1]}} 2"#)
        );
    }
}

#[tokio::test]
async fn parquet_is_copied() {
    let mut lake = TestLake::new().await;
    let path = lake.folder.path().join("out.parquet");
    lake.sql(&format!("COPY (SELECT CAST(1.5 AS DECIMAL(4, 1)) AS d, [1] AS l) TO '{}'", path.display())).await;
    let done = load(&lake, &[("out.parquet", &std::fs::read(&path).unwrap())], Mode::Create).await.unwrap();
    std::fs::remove_file(path).unwrap();
    assert_eq!(
        (columns(&done), lake.sql("SELECT * FROM t").await),
        ("d DECIMAL(4, 1), l BIGINT[]".into(), "1.5 [1]".into())
    );
}

#[tokio::test]
async fn later_deliveries_go_by_the_tables_names_and_types() {
    let mut lake = TestLake::new().await;
    lake.sql("CREATE TABLE t (zip VARCHAR, price DECIMAL(20, 2))").await;
    let delivery: [(&str, &[u8]); 1] = [("a.csv", b"PRICE,zip\n123456789012345678.90,501\n")];
    assert!(matches!(load(&lake, &delivery, Mode::Create).await, Err(IngestError::Exists(_))));
    load(&lake, &delivery, Mode::Append).await.unwrap();
    assert!(!load(&lake, &delivery, Mode::Replace).await.unwrap().committed.datasets[0].is_new);
    assert_eq!(lake.sql("SELECT * FROM t").await, "501 123456789012345678.90");
    let other: [(&str, &[u8]); 1] = [("b.csv", b"other\n1\n")];
    assert_names(load(&lake, &other, Mode::Replace).await.unwrap_err().hint().unwrap(), &["--evolve"]);
    let done = load_with(&lake, &other, |it| (it.mode, it.evolve) = (Mode::Replace, true)).await.unwrap();
    assert_eq!(columns(&done), "other BIGINT");
}

#[tokio::test]
async fn a_bad_file_is_named_and_stores_nothing() {
    let mut lake = TestLake::new().await;
    lake.sql("CREATE TABLE t (a INT, b VARCHAR)").await;
    let good = format!("a,b\n{}", "1,x\n".repeat(10_000));
    let cases: [(&str, &[u8], &str); 12] = [
        ("x.csv", b"", "empty"),
        ("x.csv", b"a,b\n1,2\n1,2,3\n", "line 3: it has 3 values"),
        ("x.csv", b"a,b\n1,\"open\n2,x\n", "line 2: it has a quote"),
        ("x.csv", b"a,b\n1,\xc3\xa9\n1,\xe9\n", "line 3 is not UTF-8"),
        ("x.csv", b"a,b\n1.5,x\n", "line 2: \"1.5\" in column \"a\""),
        ("x.csv", b"a,b\n1,x\n3000000000,x\n", "line 3: column \"a\" has type INT"),
        ("x.json", b"{\"a\": 1}\n{\"a\": ", "line 2"),
        ("x.json", b"[{\"a\": 1}, 2]", "expected an object"),
        ("x.json", b"[{\"a\": 1},\n{\"a\": [1]}]", "line 2: \"[1]\" in column \"a\""),
        ("x.json", b"{\"a\": 1, \"a\": 2}", "twice"),
        ("x.parquet", b"PAR1 not really PAR1", "Parquet"),
        ("x.doc", b"\0\0\0\0\0\0", "format"),
    ];
    for (file, content, named) in cases {
        let files = [("good.csv", good.as_bytes()), (file, content)];
        let error = load(&lake, &files[usize::from(file != "x.csv")..], Mode::Append).await.unwrap_err();
        assert_names(&chain(&error), &[file, named]);
    }
    assert_eq!((lake.states("t").await, lake.objects("data").len()), ("1m".into(), 0));
}

#[tokio::test]
async fn replacing_the_rows_keeps_the_constraints() {
    let mut lake = TestLake::new().await;
    lake.sql("CREATE TABLE t (id BIGINT PRIMARY KEY, n BIGINT CHECK (n > 0)); INSERT INTO t VALUES (9, 9)").await;
    for (content, named) in [("id,n\n1,1\n1,2\n", "key"), ("id,n\n1,0\n", "n > 0")] {
        assert_names(
            &chain(&load(&lake, &[("a.csv", content.as_bytes())], Mode::Replace).await.unwrap_err()),
            &[named],
        );
    }
    load(&lake, &[("a.csv", b"id,n\n1,1\n")], Mode::Replace).await.unwrap();
    assert_names(&lake.refusal("INSERT INTO t VALUES (1, 2)").await, &["key"]);
}

#[tokio::test]
async fn a_large_append_is_read_the_same_whatever_comes_late_in_it() {
    let rows: String = (0..150_000).map(|id| format!("{id},{id}.5,\"a note, number {id}\"\r\n")).collect();
    let cases: [(&[u8], &str, &str); 4] = [
        (b"7,1.5,x\r\n", "150001 150001 x", ""),
        (b"NA,1.5,NA\r\n", "150001 150000 a note, number 99999", "for NULL"),
        (b"7,1.5,caf\xe9\r\n", "150001 150001 café", "windows-1252"),
        (b"id,amount,note\r\n", "150000 150000 a note, number 99999", "repeats the header"),
    ];
    for (last, wanted, told) in cases {
        let mut lake = TestLake::new().await;
        lake.sql("CREATE TABLE t (id BIGINT, amount DECIMAL(9, 2), note VARCHAR)").await;
        let content = [b"id,amount,note\r\n", rows.as_bytes(), last].concat();
        let done = load(&lake, &[("a.csv", &content)], Mode::Append).await.unwrap();
        assert_eq!(lake.sql("SELECT count(*), count(id), max(note) FROM t").await, wanted);
        assert_eq!(lake.sql("SELECT count(*) FROM t WHERE amount = id + 0.5").await, "150000");
        let said = [done.guesses, done.warnings].concat().join("; ");
        assert!(said.contains(told) && said.is_empty() == told.is_empty(), "{said}");
        assert_eq!(lake.objects("data").len(), 1);
    }
}

#[tokio::test]
async fn values_after_many_rejected_words_settle_their_own_style() {
    let dates = (depot_core::Type::Date, ["01/02/2024", "01/13/2024"], "2024-01-02|2024-01-13");
    let numbers = (depot_core::Type::Float64, ["1,234", "2,5"], "1.234|2.5");
    let mut lake = TestLake::new().await;
    for (kind, last, wanted) in [dates, numbers] {
        let values = || std::iter::repeat_n("pending", 70).chain(last);
        let tabs: String = values().map(|it| format!("1\t{it}\n")).collect();
        let records: String = values().map(|it| format!("{{\"theirs\": \"{it}\"}}\n")).collect();
        for (file, content) in [("a.tsv", format!("id\ttheirs\n{tabs}")), ("a.jsonl", records)] {
            let said = |it: &mut IngestOptions| {
                it.rejects = Some(lake.folder.path().join("rejects.csv"));
                (it.read.renames, it.read.header_rows) = (vec![("theirs".into(), "v".into())], Some(1));
                it.read.types = vec![("v".into(), kind.clone())];
            };
            assert_eq!(load_with(&lake, &[(file, content.as_bytes())], said).await.unwrap().rejected, 70, "{file}");
            assert_eq!(lake.sql("SELECT v FROM t ORDER BY v").await, wanted, "{file}");
            lake.sql("DROP TABLE t").await;
        }
    }
}
