//! Later deliveries to a table: keys, new columns, bad rows, and what is remembered.

use std::collections::BTreeMap;

use depot_ingest::{IngestError, IngestOptions, Ingested, Mode};

use crate::harness::{TestLake, assert_names, chain, name};
use crate::ingest::{columns, load, load_with};

async fn deliver(
    lake: &TestLake,
    content: &str,
    change: impl FnOnce(&mut IngestOptions),
) -> Result<Ingested, IngestError> {
    let file = if content.starts_with('{') { "a.jsonl" } else { "a.csv" };
    load_with(lake, &[(file, content.as_bytes())], |it| (it.mode = Mode::Append, change(it)).1).await
}

async fn upsert(lake: &TestLake, content: &str, deletes: bool) -> Result<[u64; 3], String> {
    let done = deliver(lake, content, |it| (it.key, it.delete_missing) = (vec!["id".into()], deletes)).await;
    let change = done.map_err(|error| chain(&error))?.committed.datasets.remove(0);
    Ok([change.added, change.changed, change.removed])
}

on_both_catalogs! {
    async fn a_key_records_only_what_changed(lake) {
        assert_eq!(upsert(lake, "id,lo,hi\n1,1,10\n2,2,20\n3,3,30\n", false).await, Ok([3, 0, 0]));
        assert_eq!(upsert(lake, "HI,id\n40,4\n25,2\n10,1\n", false).await, Ok([1, 1, 0]));
        assert_eq!(upsert(lake, "HI,id\n40,4\n25,2\n10,1\n", false).await, Ok([0, 0, 0]));
        assert_eq!(upsert(lake, "id,hi\n4,40\n2,25\n", true).await, Ok([0, 0, 2]));
        assert_eq!((lake.sql("FROM t ORDER BY id").await, lake.states("t").await), ("2 2 25|4 NULL 40".into(), "1m 2m 3m".into()));
        assert_names(&upsert(lake, "id,hi\n7,1\n8,1\n7,2\n", false).await.unwrap_err(), &["line 2 of", "line 4 of", "id = 7"]);
        assert_names(&upsert(lake, "id,hi\n7,1\n,1\n", false).await.unwrap_err(), &["line 3", "key"]);
        assert_names(&upsert(lake, "hi\n7\n", false).await.unwrap_err(), &["\"id\"", "key"]);
        lake.sql("INSERT INTO t VALUES (2, 0, 0)").await;
        assert_names(&upsert(lake, "id,hi\n2,1\n", false).await.unwrap_err(), &["several rows", "id = 2"]);
    }

    async fn a_rename_or_a_currency_that_does_not_fit_is_told(lake) {
        let renames = |pairs: &'static [(&str, &str)]| move |it: &mut IngestOptions| {
            it.read.renames = pairs.iter().map(|(from, to)| (from.to_string(), to.to_string())).collect();
        };
        deliver(lake, "a,b\n1,$2\n", |_| {}).await.unwrap();
        assert_names(&deliver(lake, "a,b\n3,€4\n", |_| {}).await.unwrap().warnings[0], &["€", "was in $"]);
        assert_names(&deliver(lake, "a,b\n5,6\n", renames(&[("x", "y")])).await.unwrap().warnings[0], &["no column \"x\""]);
        assert_names(&deliver(lake, "a,b\n7,8\n", renames(&[("a", "b")])).await.unwrap().warnings[0], &["not renamed"]);
        deliver(lake, "a,b\n10,9\n", renames(&[("a", "b"), ("b", "a")])).await.unwrap();
        assert_eq!(lake.sql("FROM t ORDER BY a").await, "1 2|3 4|5 6|7 8|9 10");
    }

    async fn files_with_other_customs_lend_no_clue(lake) {
        deliver(lake, "id;v\n1;1,5\n", |_| {}).await.unwrap();
        deliver(lake, "id,v\n2,1.250\n", |_| {}).await.unwrap();
        deliver(lake, "id;v\n3;1,750\n", |_| {}).await.unwrap();
        assert_eq!(lake.sql("SELECT v FROM t ORDER BY id").await, "1.5|1.25|1.75");
        assert_names(&chain(&deliver(lake, "id,v\nabc,oops\n2,3\n3,4\n", |_| {}).await.unwrap_err()), &["line 2", "abc"]);
        lake.sql("DROP TABLE t").await;
        let unlike = load_with(lake, &[("1.json", br#"{"n":1,"tags":[{"t":1}]}"#), ("2.json", br#"{"n":2,"tags":[]}"#)], |_| {}).await;
        assert_names(unlike.unwrap_err().hint().unwrap(), &["--records"]);
        load_with(lake, &[("a.csv", b"id;v\n1;1,5\n"), ("b.csv", b"id,v\n2,1.250\n")], |_| {}).await.unwrap();
        assert_eq!(lake.sql("SELECT v FROM t ORDER BY id").await, "1,5|1.250");
    }

    async fn guesses_and_sources_are_kept(lake) {
        assert_names(deliver(lake, "d;n\n03/04/2012;1,5\n", |_| {}).await.unwrap_err().hint().unwrap(), &["--date-format"]);
        let first = deliver(lake, "d;n\n13/04/2012;1,5\n", |_| {}).await.unwrap();
        assert_names(&first.guesses.join(", "), &["';' between values", "day first", "decimal commas"]);
        lake.lose_catalog().await;
        lake.recover().await;
        deliver(lake, "d;n\n03/04/2012;1.200\n", |_| {}).await.unwrap();
        let turned = deliver(lake, "d;n\n04/23/2012;1\n", |_| {}).await.unwrap();
        assert_names(&turned.warnings[0], &["mdy", "were dmy"]);
        assert_eq!(lake.sql("FROM t ORDER BY d").await, "2012-04-03 1200.0|2012-04-13 1.5|2012-04-23 1.0");
        let hash = lake.sql("SELECT encode(sha256('d;n\n13/04/2012;1,5\n'), 'hex')").await;
        assert_eq!(lake.sql("FROM sources('t@1')").await, format!("a.csv 19 {hash}"));
    }
}

#[tokio::test]
async fn upserts_agree_with_a_map() {
    let (mut lake, mut model) = (TestLake::new().await, BTreeMap::new());
    lake.sql("CREATE TABLE t (id BIGINT PRIMARY KEY, n BIGINT) PARTITIONED BY (bucket(3, id))").await;
    for (round, rows) in [12_000_u64, 5, 9000, 700, 11_000].into_iter().enumerate() {
        let delivery: BTreeMap<u64, u64> = (0..rows).map(|it| (it * (7 + 2 * round as u64) % 20_011, it % 3)).collect();
        let (content, deletes) =
            (delivery.iter().rev().map(|(id, n)| format!("{id},{n}\n")).collect::<String>(), round % 2 == 0);
        let added = delivery.keys().filter(|id| !model.contains_key(*id)).count();
        let changed = delivery.iter().filter(|(id, n)| model.get(*id).is_some_and(|old| old != *n)).count();
        let removed = model.extract_if(.., |id, _| deletes && !delivery.contains_key(id)).count();
        model.extend(delivery);
        assert_eq!(
            upsert(&lake, &format!("id,n\n{content}"), deletes).await,
            Ok([added, changed, removed].map(|it| it as u64))
        );
        assert!(
            lake.sql("FROM t ORDER BY id").await
                == model.iter().map(|(id, n)| format!("{id} {n}")).collect::<Vec<_>>().join("|")
        );
    }
}

#[tokio::test]
async fn concurrent_upserts_of_one_key_leave_one_row() {
    let mut lake = TestLake::new().await;
    lake.sql("CREATE TABLE t (id BIGINT, n BIGINT)").await;
    let each = async |n: u64| {
        let content = format!("id,n\n1,{n}\n");
        load_with(&lake, &[(&format!("{n}.csv"), content.as_bytes())], |it| it.key = vec!["id".into()]).await.unwrap()
    };
    futures::future::join_all((0..4).map(each)).await;
    assert_eq!(lake.sql("SELECT count(*) FROM t").await, "1");
}

#[tokio::test]
async fn a_new_column_needs_consent_and_a_rename_is_pointed_out() {
    let mut lake = TestLake::new().await;
    deliver(&lake, r#"{"amount": 1, "zip": 90210, "o": {"l": [{"a": 1}]}}"#, |_| {}).await.unwrap();
    let refusal = deliver(&lake, "amt,note\n2,x\n", |_| {}).await.unwrap_err();
    assert_names(
        &format!("{} {}", chain(&refusal), refusal.hint().unwrap()),
        &["\"amt\" may be its \"amount\"", "--rename", "--evolve"],
    );
    assert_names(
        &chain(&deliver(&lake, "amount,zip\n2,00501\n", |_| {}).await.unwrap_err()),
        &["00501", "leading zero"],
    );
    deliver(&lake, "amt\n2\n", |it| it.read.renames = vec![("amt".into(), "amount".into())]).await.unwrap();
    let nested = r#"{"amt": 3, "o": {"l": [{"A": 2, "b": true}]}, "more": "x"}"#;
    assert_names(&chain(&deliver(&lake, nested, |_| {}).await.unwrap_err()), &["o.l.element.b", "more"]);
    let done = deliver(&lake, nested, |it| it.evolve = true).await.unwrap();
    assert_eq!(columns(&done), "amount BIGINT, zip BIGINT, o STRUCT<l STRUCT<a BIGINT, b BOOLEAN>[]>, more VARCHAR");
    let rows = r#"1 {"l":[{"a":1,"b":null}]}|2 NULL|3 {"l":[{"a":2,"b":true}]}"#;
    assert_eq!(lake.sql("SELECT amount, o FROM t ORDER BY 1").await, rows);
}

#[tokio::test]
async fn bad_rows_are_set_aside() {
    let mut lake = TestLake::new().await;
    lake.sql("CREATE TABLE t (id INT NOT NULL, n INT CHECK (n > 0))").await;
    let (content, path) = ("id,n\n1,1\nx,1\n2,2,2\n,3\n4,-4\n5,5\n", lake.folder.path().join("bad.csv"));
    let done = deliver(&lake, content, |it| it.rejects = Some(path.clone())).await.unwrap();
    assert_eq!((done.rows, done.rejected, lake.sql("FROM t").await.as_str()), (2, 4, "1 1|5 5"));
    let aside = std::fs::read_to_string(&path).unwrap();
    assert_names(
        &aside,
        &["a.csv,3,id,x,", "\"x,1\"\n", "a.csv,4,,,", "\"2,2,2\"\n", "a.csv,5,", "NOT NULL", "a.csv,6,", "n > 0"],
    );
    let keyed = |it: &mut IngestOptions| {
        (it.rejects, it.key, it.delete_missing) = (Some(path.clone()), vec!["id".into()], true)
    };
    assert_names(&chain(&deliver(&lake, "id,n\n1,1\n5,x\n", keyed).await.unwrap_err()), &["would be deleted"]);
    assert_names(
        &chain(&deliver(&lake, "id,n\nx,1\n", |it| it.rejects = Some(path.clone())).await.unwrap_err()),
        &["no row"],
    );
    assert_eq!(lake.states("t").await, "1m 2m");
}

#[tokio::test]
async fn folders_and_patterns_give_their_files() {
    let mut lake = TestLake::new().await;
    let files: [(&str, &[u8]); 4] = [
        ("in/1/a.csv", b"n\n1\n"),
        ("in/2/a.jsonl", b"{\"N\": 2.5}"),
        ("in/README.md", b"Hi"),
        ("in/.b.csv", b"n\n9\n"),
    ];
    load(&lake, &files[..2], Mode::Create).await.unwrap();
    load_with(&lake, &files, |it| (it.raw, it.mode) = (true, Mode::Append)).await.unwrap_err();
    for (input, table, rows) in [("in", "u", "1.0|2.5"), ("in/*/*.csv", "v", "1")] {
        let done = depot_ingest::ingest(
            &lake.lake,
            &[lake.folder.path().join(input)],
            &name(table),
            &IngestOptions::default(),
        )
        .await
        .unwrap();
        assert_eq!(
            (lake.sql(&format!("FROM {table}")).await.as_str(), done.warnings.concat().contains("README.md")),
            (rows, table == "u")
        );
    }
    assert_eq!(lake.sql("SELECT file FROM sources('u')").await, "1/a.csv|2/a.jsonl");
}
