//! Metadata that has been changed at random and given a valid checksum, so that it reaches the decoders and all
//! that trusts them. The answer may be any error, but never a panic or a path outside the root.

use std::path::Path;

use depot_core::{CompactOptions, GcOptions, Lake, Options, Strength};
use depot_datafusion::{Session, erase_where};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use crate::harness::{TestLake, assert_names, chain, name};

/// Storage with every kind of record.
async fn sample() -> TestLake {
    let mut lake = TestLake::new().await;
    lake.lake.configure("inline_rows", "0").await.unwrap();
    lake.session.set_commit_options(depot_datafusion::CommitOptions::new(Some("first".into()), Some("key".into())));
    lake.sql(
        "CREATE TABLE t (id INT PRIMARY KEY, d DECIMAL(9, 2) CHECK (d > 0), s STRUCT<l VARCHAR[]>, m MAP(INT, DATE))
           PARTITIONED BY (bucket(2, id), truncate(10, d)) SORTED BY (id);
         INSERT INTO t (id, d) VALUES (1, 1.5), (2, 2.5), (3, 3.5), (4, 4.5), (5, 5.5)",
    )
    .await;
    lake.sql("ALTER TABLE t ADD COLUMN c INT DEFAULT 8; CREATE MATERIALIZED VIEW d AS SELECT sum(c) FROM t").await;
    lake.lake.erase(&name("t"), &erase_where("id = 5").unwrap()).await.unwrap();
    lake.sql("UPDATE t SET c = 1 WHERE id = 2; SELECT * FROM d").await;
    lake.pin("d", "paper", Strength::Strong).await.unwrap();
    lake.lake.create_branch("b").await.unwrap();
    lake.gc().await;
    lake.lake.close().await.unwrap();
    lake
}

fn pointers(value: &Value, at: &str) -> Vec<String> {
    let children: Vec<(String, &Value)> = match value {
        Value::Array(items) => items.iter().enumerate().map(|(index, it)| (index.to_string(), it)).collect(),
        Value::Object(members) => members.iter().map(|(key, it)| (key.clone(), it)).collect(),
        _ => Vec::new(),
    };
    children.into_iter().flat_map(|(key, it)| pointers(it, &format!("{at}/{key}"))).chain([at.to_owned()]).collect()
}

/// Most changes keep the type of a value, since the others are refused at once.
fn mutate(value: &mut Value, random: &mut StdRng) {
    let anything = [json!(null), json!(true), json!(0.5), json!(""), json!([]), json!({}), json!([[[[1]]]])];
    let numbers = [0, 1, 2, 3, 7, -1, 255, i32::MAX.into(), i64::MAX, i64::MIN].map(Value::from);
    let texts =
        ["", "../../x", "data/none.parquet", "int64", "text", "decimal(99,99)", "bucket(0)", "é\0", "1 +", "table"];
    match value {
        _ if random.random_bool(0.1) => *value = anything.choose(random).unwrap().clone(),
        Value::Number(_) if random.random_bool(0.1) => *value = u64::MAX.into(),
        Value::Number(_) | Value::Null => *value = numbers.choose(random).unwrap().clone(),
        Value::String(text) => *text = (*texts.choose(random).unwrap()).to_owned(),
        Value::Bool(flag) => *flag ^= true,
        Value::Array(items) if random.random() => items.extend(items.choose(random).cloned()),
        Value::Array(items) => items.retain(|_| random.random()),
        Value::Object(members) => members.retain(|_, _| random.random_bool(0.8)),
    }
}

fn rewrite(path: &Path, change: impl FnOnce(&mut Value)) {
    let mut envelope: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    change(&mut envelope["body"]);
    envelope["crc32"] = crc32fast::hash(envelope["body"].to_string().as_bytes()).into();
    std::fs::write(path, envelope.to_string()).unwrap();
}

/// Does much with a lake, and gives the number of steps that worked.
async fn exercise(location: &str) -> usize {
    let Ok(lake) = async { Lake::recover(location, Options::default()).await.and(Lake::open(location).await) }.await
    else {
        return 0;
    };
    let (mut session, mut outcomes) =
        (Session::new(&lake), vec![lake.check(true).await.map(drop).map_err(|it| chain(&it))]);
    for statement in [
        "SELECT * FROM t, d WHERE id > 1 AND t.d < 9",
        "SELECT count(*), min(id), max(d) FROM t",
        "SELECT * FROM table_changes('t', 1, 3), files('t'), versions('d'), lineage('d')",
        "INSERT INTO t (id, d) VALUES (9, 9); DELETE FROM t WHERE id = 3; ALTER TABLE t ADD COLUMN e INT; SELECT * FROM d",
    ] {
        outcomes.push(session.sql(statement).await.map(drop).map_err(|it| chain(&it)));
    }
    let upkeep = [
        lake.compact(&name("t"), &CompactOptions::default()).await.map(drop),
        lake.gc(GcOptions::default()).await.map(drop),
        lake.close().await,
    ];
    outcomes.extend(upkeep.map(|outcome| outcome.map_err(|it| chain(&it))));
    // A panic in a background task comes back as an error.
    let panics = outcomes
        .iter()
        .filter_map(|it| it.as_ref().err())
        .find(|it| it.contains("panicked") || it.contains("task stopped"));
    assert_eq!(panics, None);
    outcomes.iter().flatten().count()
}

fn copy_storage(lake: &TestLake) -> tempfile::TempDir {
    let copy = tempfile::tempdir().unwrap();
    for path in ["data", "meta", "log"].into_iter().flat_map(|folder| lake.objects(folder)) {
        let to = copy.path().join(path.strip_prefix(lake.folder.path()).unwrap());
        std::fs::create_dir_all(to.parent().unwrap()).and_then(|()| std::fs::copy(&path, to)).unwrap();
    }
    copy
}

#[tokio::test]
async fn no_metadata_causes_a_panic() {
    let lake = sample().await;
    assert_eq!(exercise(copy_storage(&lake).path().to_str().unwrap()).await, 8);
    let number = |variable, default| std::env::var(variable).map_or(default, |text| text.parse().unwrap());
    let (first, mut opened) = (number("DEPOT_TEST_SEED", 0), 0);
    for seed in first..first + number("DEPOT_TEST_SEEDS", 60) {
        let (copy, mut random) = (copy_storage(&lake), StdRng::seed_from_u64(seed));
        // Names are random, so sizes put the objects in order.
        let mut paths: Vec<_> = lake.objects("meta").into_iter().chain(lake.objects("log").pop_last()).collect();
        paths.sort_by_key(|path| path.metadata().unwrap().len());
        let path = paths.choose_weighted(&mut random, |path| path.metadata().unwrap().len() / 1000 + 1).unwrap();
        rewrite(&copy.path().join(path.strip_prefix(lake.folder.path()).unwrap()), |body| {
            let pointer = pointers(body, "").choose(&mut random).unwrap().clone();
            let value = body.pointer_mut(&pointer).unwrap();
            mutate(value, &mut random);
            println!("seed {seed}: {pointer} is {:.60}", value.to_string());
        });
        let location = copy.path().display().to_string();
        let steps = tokio::spawn(async move { exercise(&location).await }).await;
        opened += usize::from(steps.unwrap_or_else(|_| panic!("seed {seed}")) > 0);
    }
    assert!(opened > 0, "no change got past the decoders");
}

#[tokio::test]
async fn a_path_in_metadata_cannot_leave_the_root() {
    let lake = sample().await;
    for (folder, hostile) in
        [("meta", "../outside"), ("meta", "data/../../outside"), ("log", "meta/../../outside"), ("meta", "")]
    {
        let copy = copy_storage(&lake);
        let outside = copy.path().join("outside");
        std::fs::write(&outside, "mine").unwrap();
        let hostile = if hostile.is_empty() { outside.to_str().unwrap() } else { hostile };
        for entry in copy.path().join("storage").join(folder).read_dir().unwrap() {
            rewrite(&entry.unwrap().path(), |body| {
                for pointer in pointers(body, "").into_iter().filter(|it| it.ends_with("/key")) {
                    body.pointer_mut(&pointer)
                        .filter(|it| it.is_string())
                        .into_iter()
                        .for_each(|it| *it = hostile.into());
                }
            });
        }
        let error = Lake::recover(copy.path().to_str().unwrap(), Options::default()).await.unwrap_err();
        assert_names(&chain(&error), &["object key", hostile]);
        assert_eq!(std::fs::read_to_string(&outside).unwrap(), "mine");
    }
}
