//! Streams of pushed messages, and how messages become rows. Those of Kafka are tested through the program.

use std::time::Duration;

use depot_core::{ErrorKind, Grant, Lake, MessageFormat, OwnerKind, Retention};
use depot_stream::{Pushed, Pusher, StreamRunner, StreamSettings};

use crate::harness::{TestLake, assert_names, chain, kind, name};

async fn create(lake: &Lake, columns: &str, set: impl FnOnce(&mut StreamSettings)) -> Result<(), String> {
    let mut settings = StreamSettings::default();
    settings.columns = Some(columns.to_owned()).filter(|it| !it.is_empty());
    set(&mut settings);
    depot_stream::create(lake, &name("s"), &settings).await.map(drop).map_err(|it| chain(it.as_ref()))
}

async fn push(lake: &Lake, body: impl AsRef<[u8]>) -> Result<Pushed, String> {
    let mut push = Pusher::default().to(lake, &name("s")).await.map_err(|it| chain(it.as_ref()))?;
    push.flush = true;
    push.send(&body.as_ref().to_vec().into(), false).await.map_err(|it| chain(it.as_ref()))
}

async fn alter(lake: &Lake, set: impl FnOnce(&mut StreamSettings)) {
    let mut settings = StreamSettings::default();
    set(&mut settings);
    depot_stream::alter(lake, &name("s"), &settings).await.unwrap();
}

async fn retention(lake: &Lake, table: &str) -> Retention {
    lake.view().await.unwrap().dataset(&name(table)).await.unwrap().dataset.retention
}

const DEAD: &str = "SELECT reason FROM s_dead_letters";

on_both_catalogs! {
    async fn each_message_is_a_row_or_a_dead_letter(lake) {
        create(&lake.lake, "id BIGINT NOT NULL CHECK (id < 100), n INT DEFAULT 8, at TIMESTAMP", |_| {}).await.unwrap();
        let bad = [
            (r#"{"id": 2.5}"#, "cannot hold 2.5"),
            (r#"{"n": 1}"#, "NOT NULL"),
            (r#"{"id": 100}"#, "id < 100"),
            (r#"{"id": 1, "other": 1}"#, "\"other\" is no column"),
            (r#"{"id": 1, "ID": 2}"#, "given twice"),
            (r#"{"id": 1, "at": 1700000000}"#, "other than a text"),
            (r#"{"id": [1]}"#, "an array"),
            (r#"{"id": 1, "n": 3000000000}"#, "cannot hold"),
            ("[1]", "expected a JSON object"),
            (r#"{"id": 1} x"#, "trailing"),
        ];
        let good = [r#"{"id": 1}"#, r#"{"ID": "2", "n": null}"#, r#"{"n": 4.0, "id": 3, "at": "2030-01-02T03:04:05"}"#];
        let lines = [&[good[0]][..], &bad.map(|it| it.0)[..5], &good[1..], &bad.map(|it| it.0)[5..]].concat();
        let pushed = push(&lake.lake, lines.join("\r\n")).await.unwrap();
        assert_eq!((pushed.taken.rows, pushed.taken.dead_letters, pushed.version.unwrap().0), (3, 10, 2));
        assert_eq!(lake.sql("SELECT id, n, at FROM s").await, "1 8 NULL|2 NULL NULL|3 4 2030-01-02T03:04:05");
        let dead = lake.sql("SELECT CAST(_value AS VARCHAR) || ' ' || reason FROM s_dead_letters").await;
        dead.split('|').zip(bad).for_each(|(row, (message, reason))| assert_names(row, &[message, reason]));
        assert_eq!(lake.sql("SELECT count(DISTINCT commit) FROM system.versions WHERE version = 2").await, "1");
        lake.lose_catalog().await;
        lake.recover().await;
        assert_eq!(lake.sql("SELECT dataset, source, dead_letters FROM system.streams").await, "main.s push main.s_dead_letters");
        let settings = "SELECT message_format, window_messages, window_size, window_time, expire_after, unknown_keys FROM system.streams";
        assert_eq!(lake.sql(settings).await, "json 100000 16000000 1s NULL reject");
    }

    async fn pushes_share_a_window_that_closes_by_count_size_or_time(lake) {
        create(&lake.lake, "id INT", |it| (it.window_messages, it.window_time) = (Some(3), Some(Duration::from_secs(3600)))).await.unwrap();
        lake.sql("CREATE MATERIALIZED VIEW d AS SELECT count(*) FROM s").await;
        let (pusher, handle) = (Pusher::default(), lake.lake.clone());
        let send = async |body: &'static str| pusher.to(&handle, &name("s")).await.unwrap().send(&body.into(), false).await.unwrap();
        let (a, b) = tokio::join!(send(r#"[{"id": 1}, 7]"#), send("{\n\"id\": 2\n}"));
        assert_eq!((a.version, a.taken.dead_letters, b.taken.dead_letters), (b.version, 1, 0));
        let mut settings = StreamSettings::default();
        settings.window_size = Some(5);
        depot_stream::alter(&handle, &name("s"), &settings).await.unwrap();
        send(r#"{"id": 3}"#).await;
        (settings.window_size, settings.window_time) = (Some(1 << 20), Some(Duration::from_millis(20)));
        depot_stream::alter(&handle, &name("s"), &settings).await.unwrap();
        send(r#"{"id": 4}"#).await;
        assert_eq!([lake.states("s").await, lake.states("d").await], ["1m 2m 3m 4m", "1a 2a 3a 4a"]);
    }

    async fn offsets_move_only_from_where_they_were_seen(lake) {
        create(&lake.lake, "n BIGINT", |_| {}).await.unwrap();
        let mut racers = Vec::new();
        for _ in 0..2 {
            let mut transaction = lake.lake.begin().await.unwrap();
            transaction.insert(&name("s"), &crate::commits::numbers([1])).await.unwrap();
            transaction.set_offsets(&name("s"), vec![1, 0]).await.unwrap();
            racers.push(transaction);
        }
        racers.pop().unwrap().commit().await.unwrap();
        assert_eq!(kind(racers.pop().unwrap().commit().await), ErrorKind::Conflict);
        lake.lose_catalog().await;
        lake.recover().await;
        assert_eq!(lake.lake.view().await.unwrap().dataset(&name("s")).await.unwrap().dataset.offsets, [1, 0]);
        assert_eq!(lake.sql("SELECT count(*) FROM s").await, "1");
    }
}

#[tokio::test]
async fn nested_json_csv_and_raw_messages() {
    let mut lake = TestLake::new().await;
    create(&lake.lake, "p STRUCT<a INT, b VARCHAR[]>, m MAP(VARCHAR, DECIMAL(20, 2)), j JSON, b BYTEA", |_| {})
        .await
        .unwrap();
    let body = r#"{"p": {"b": ["\u00e9", null]}, "m": {"k": 123456789012345678.91}, "j": {"x": 1}, "b": "00ff"}
        {}
        {"p": {"c": 1}}
        {"m": {"k": 0.001}}"#;
    push(&lake.lake, body).await.unwrap();
    assert_eq!(
        lake.sql("SELECT p.b[1], m['k'], j, b FROM s").await,
        r#"é 123456789012345678.91 {"x": 1} 00ff|NULL NULL NULL NULL"#
    );
    assert_names(&lake.sql(DEAD).await, &["\"c\" is no column", "0.001"]);

    lake.sql("DROP TABLE s; TRUNCATE s_dead_letters").await;
    create(&lake.lake, "id INT, s VARCHAR", |it| it.message_format = Some(MessageFormat::Csv)).await.unwrap();
    push(&lake.lake, b"1,\"a,\n\"\"b\"\"\"\n2,\n3\n4,\xff\n5,5\" disk\n6,z\n").await.unwrap();
    assert_eq!(lake.sql("SELECT id, s FROM s").await, "1 a,\n\"b\"|2 NULL|5 5\" disk|6 z");
    assert_names(&lake.sql(DEAD).await, &["1 fields", "UTF-8"]);

    lake.sql("DROP TABLE s").await;
    create(&lake.lake, "", |it| it.message_format = Some(MessageFormat::Raw)).await.unwrap();
    push(&lake.lake, b"\0\n\xff").await.unwrap();
    assert_eq!(lake.sql("SELECT _value FROM s").await, "000aff");
}

#[tokio::test]
async fn a_repeated_key_pushes_nothing() {
    let mut lake = TestLake::new().await;
    create(&lake.lake, "id INT", |_| {}).await.unwrap();
    for is_repeat in [false, true] {
        let mut push = Pusher::default().to(&lake.lake, &name("s")).await.unwrap();
        push.idempotency_key = Some("k".into());
        assert_eq!(push.send(&r#"{"id": 1}"#.into(), false).await.unwrap().repeated, is_repeat);
    }
    assert_eq!(lake.sql("SELECT id FROM s").await, "1");
}

#[tokio::test]
async fn retention_deletes_old_rows_and_then_their_versions() {
    let (mut lake, hour) = (TestLake::new().await, Duration::from_secs(3600));
    create(&lake.lake, "id INT", |it| it.expire_after = Some(Some(2 * hour))).await.unwrap();
    for id in 1..=3 {
        push(&lake.lake, format!("{{\"id\": {id}}}\nbad")).await.unwrap();
        lake.advance(hour * 9 / 10);
    }
    for (_, outcome) in StreamRunner::new(&lake.lake, &[]).await.unwrap().catch_up().await.unwrap() {
        outcome.unwrap();
    }
    assert_eq!(lake.sql("SELECT id, (SELECT count(*) FROM s_dead_letters) FROM s").await, "2 2|3 2");
    lake.advance(3 * hour);
    lake.gc().await;
    assert_eq!(lake.states("s").await, "5m");
}

#[tokio::test]
async fn rows_expire_though_the_dead_letters_cannot() {
    let (mut lake, hour) = (TestLake::new().await, Duration::from_secs(3600));
    create(&lake.lake, "id INT", |it| it.expire_after = Some(Some(hour))).await.unwrap();
    push(&lake.lake, "{\"id\": 1}").await.unwrap();
    lake.sql("ALTER TABLE s_dead_letters DROP COLUMN _time").await;
    lake.advance(2 * hour);
    let outcomes = StreamRunner::new(&lake.lake, &[]).await.unwrap().catch_up().await.unwrap();
    assert!(outcomes.into_iter().any(|(_, outcome)| outcome.is_err()));
    assert_eq!(lake.sql("SELECT count(*) FROM s").await, "0");
}

#[tokio::test]
async fn expiry_reaches_new_dead_letters_and_takes_back_only_its_own_retention() {
    let (lake, hour) = (TestLake::new().await, Duration::from_secs(3600));
    create(&lake.lake, "id INT", |it| it.expire_after = Some(Some(hour))).await.unwrap();
    let own = Retention::new(Some(5), Some(2 * hour));
    lake.lake.retain(&name("s"), own).await.unwrap();
    alter(&lake.lake, |it| it.dead_letters = Some(name("other"))).await;
    assert_eq!(retention(&lake.lake, "other").await, Retention::new(None, Some(hour)));
    assert_eq!(retention(&lake.lake, "s").await, own);
    alter(&lake.lake, |it| it.expire_after = Some(None)).await;
    assert_eq!(retention(&lake.lake, "other").await, Retention::default());
    assert_eq!(retention(&lake.lake, "s").await, own);
    alter(&lake.lake, |it| it.expire_after = Some(Some(hour))).await;
    assert_eq!(retention(&lake.lake, "s").await, Retention::new(Some(5), Some(hour)));
    alter(&lake.lake, |it| it.expire_after = Some(None)).await;
    assert_eq!(retention(&lake.lake, "s").await, Retention::new(Some(5), None));
}

#[tokio::test]
async fn a_stream_that_expires_rows_keeps_their_time() {
    let mut lake = TestLake::new().await;
    let expire = |it: &mut StreamSettings| it.expire_after = Some(Some(Duration::from_secs(3600)));
    assert_names(&create(&lake.lake, "id INT, _time VARCHAR", expire).await.unwrap_err(), &["_time"]);
    create(&lake.lake, "id INT", expire).await.unwrap();
    for change in ["DROP COLUMN _time", "RENAME COLUMN _time TO arrived"] {
        assert_names(&lake.refusal(&format!("ALTER TABLE s {change}")).await, &["_time"]);
    }
}

#[tokio::test]
async fn a_writer_may_push_and_do_no_more() {
    let mut lake = TestLake::new().await;
    lake.sql("CREATE TABLE s (id INT PRIMARY KEY)").await;
    assert_names(&create(&lake.lake, "", |_| {}).await.unwrap_err(), &["unique key"]);
    lake.sql("CREATE OR REPLACE TABLE s (id INT)").await;
    create(&lake.lake, "", |_| {}).await.unwrap();
    lake.lake.add_owner("ann", OwnerKind::User).await.unwrap();
    let ann = lake.lake.as_user("ann").await.unwrap();
    assert_names(&push(&ann, "{}").await.unwrap_err(), &["no dataset"]);
    lake.lake.share(&name("s"), "ann", Some(Grant::Write)).await.unwrap();
    assert_eq!(push(&ann, "{}\nbad").await.unwrap().taken.dead_letters, 1);
    let mut pause = StreamSettings::default();
    pause.paused = Some(true);
    assert!(depot_stream::alter(&ann, &name("s"), &pause).await.is_err());
    assert!(depot_datafusion::Session::new(&ann).sql(DEAD).await.is_err());
    lake.sql("ALTER TABLE s_dead_letters DROP COLUMN reason").await;
    assert_names(&push(&ann, "{}\nbad").await.unwrap_err(), &["has lost its column reason", "--dead-letters"]);
    lake.sql("DROP TABLE s_dead_letters").await;
    assert_names(&push(&ann, "{}\nbad").await.unwrap_err(), &["--dead-letters"]);
    depot_stream::alter(&lake.lake, &name("s"), &pause).await.unwrap();
    assert_names(&push(&ann, "{}").await.unwrap_err(), &["paused"]);
    assert_eq!(lake.sql("SELECT count(*) FROM s").await, "1");
}

#[tokio::test]
async fn numbers_may_have_exponents_and_may_not_overflow() {
    let mut lake = TestLake::new().await;
    create(&lake.lake, "i BIGINT, d DECIMAL(10, 2), f DOUBLE", |_| {}).await.unwrap();
    let lines = [r#"{"i": 1e3, "d": -1.5E-1}"#, r#"{"i": 0e0, "d": 1e+2}"#, r#"{"i": 15e-1}"#, r#"{"f": 1e400}"#];
    assert_eq!(push(&lake.lake, lines.join("\n")).await.unwrap().taken.dead_letters, 2);
    assert_eq!(lake.sql("SELECT i, d FROM s").await, "1000 -0.15|0 100.00");
    assert_names(&push(&lake.lake, format!("[{}1]", "1,".repeat(250_000))).await.unwrap_err(), &["at most 250000"]);
}

#[tokio::test]
async fn a_stray_quote_makes_no_row_of_several_records() {
    let mut lake = TestLake::new().await;
    create(&lake.lake, "a INT, b VARCHAR", |it| it.message_format = Some(MessageFormat::Csv)).await.unwrap();
    push(&lake.lake, "1,\"a\"\"\"\r\n2,\"oops\n3,c\n5,\"e\"\n6,f\n").await.unwrap();
    assert_eq!(lake.sql("SELECT a, b FROM s").await, "1 a\"|6 f");
    assert_names(&lake.sql(DEAD).await, &["text after a closing one"]);
}

#[tokio::test]
async fn a_stream_keeps_to_itself() {
    let mut lake = TestLake::new().await;
    create(&lake.lake, "id INT", |it| it.window_time = Some(Duration::from_millis(1))).await.unwrap();
    assert_names(&lake.refusal("ALTER TABLE s ADD UNIQUE (id)").await, &["cannot have a unique key"]);
    let waiting = Pusher::default().to(&lake.lake, &name("s")).await.unwrap();
    lake.sql("ALTER TABLE s RENAME TO old").await;
    assert_names(&create(&lake.lake, "id INT", |_| {}).await.unwrap_err(), &["the dead letters of main.old"]);
    create(&lake.lake, "id INT", |it| it.dead_letters = Some(name("other"))).await.unwrap();
    waiting.send(&r#"{"id": 1}"#.into(), false).await.unwrap();
    assert_eq!(lake.sql("SELECT (SELECT count(*) FROM old), (SELECT count(*) FROM s)").await, "1 0");
}
