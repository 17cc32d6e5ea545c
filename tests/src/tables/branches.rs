//! Random work on main and on branches, with merges, collection and recovery, against a model.

use std::collections::BTreeMap;

use depot_core::ErrorKind;
use depot_datafusion::Session;
use rand::rngs::StdRng;
use rand::seq::IteratorRandom;
use rand::{Rng, SeedableRng};

use crate::harness::{TestLake, show};

/// Rows by their identity, which an update keeps and a new insert of the same key does not: key and value.
type Rows = BTreeMap<u64, (i64, i64)>;

#[derive(Clone, Default)]
struct Line {
    rows: Rows,
    at_fork: Rows,
    /// Its own versions.
    history: Vec<(String, Rows)>,
}

fn merged(main: &Rows, branch: &Line) -> Option<Rows> {
    let mut rows = main.clone();
    for id in branch.rows.keys().chain(branch.at_fork.keys()).filter(|id| branch.rows.get(id) != branch.at_fork.get(id))
    {
        if main.get(id) != branch.at_fork.get(id) {
            return None;
        }
        rows.remove(id);
        rows.extend(branch.rows.get(id).map(|row| (*id, *row)));
    }
    (rows.values().copied().collect::<BTreeMap<_, _>>().len() == rows.len()).then_some(rows)
}

async fn sql(lake: &TestLake, branch: &str, text: &str, log: &[String]) -> String {
    let outcome = Session::new(&lake.lake.on_branch(branch).await.unwrap()).sql(text).await;
    show(&outcome.unwrap_or_else(|error| panic!("{error}\n{text}\n{}", log.join("\n"))))
}

fn change(line: &mut Line, random: &mut StdRng, identity: u64) -> String {
    let (key, value) = (random.random_range(0..30), random.random_range(0..3));
    match random.random_range(0..10) {
        0..4 if line.rows.values().all(|row| row.0 != key) => {
            line.rows.insert(identity, (key, value));
            format!("INSERT INTO t VALUES ({key}, {value})")
        }
        4 | 5 => {
            line.rows.retain(|_, row| !(key..key + 3).contains(&row.0));
            format!("DELETE FROM t WHERE k BETWEEN {key} AND {key} + 2")
        }
        6 if !line.history.is_empty() => {
            let (number, rows) = line.history.iter().choose(random).unwrap();
            line.rows = rows.clone();
            format!("RESTORE TABLE t TO VERSION {number}")
        }
        _ => {
            line.rows.values_mut().filter(|row| (key..key + 3).contains(&row.0)).for_each(|row| row.1 = value);
            format!("UPDATE t SET v = {value} WHERE k BETWEEN {key} AND {key} + 2")
        }
    }
}

/// Gives the numbers of merges that succeeded and that conflicted.
async fn play(seed: u64) -> [u32; 2] {
    let (mut lake, mut random, mut log) =
        (TestLake::new().await, StdRng::seed_from_u64(seed), vec![format!("DEPOT_TEST_SEED={seed}")]);
    lake.lake.configure("inline_rows", ["0", "1000"][seed as usize % 2]).await.unwrap();
    lake.sql("CREATE TABLE t (k BIGINT PRIMARY KEY, v BIGINT) AS SELECT value * 2, 0 FROM range(15)").await;
    lake.sql("CREATE MATERIALIZED VIEW total AS SELECT count(*) AS n, coalesce(sum(k + v), 0) AS s FROM t").await;
    // Main keeps no history, so that only the branches hold what they need.
    lake.retain_last("t", 1).await;
    let main = Line { rows: (0..15).map(|n| (n, (n as i64 * 2, 0))).collect(), ..Line::default() };
    let (mut lines, mut merges) = (BTreeMap::from([("main".to_owned(), main)]), [0, 0]);
    for step in 100..160 {
        let name = lines.keys().choose(&mut random).unwrap().clone();
        match random.random_range(0..20) {
            0..3 if lines.len() < 4 => {
                let (name, rows) = (format!("b{step}"), lines["main"].rows.clone());
                log.push(format!("create {name}"));
                lake.lake.create_branch(&name).await.unwrap();
                let version = sql(&lake, &name, "SELECT max(version) FROM versions('t')", &log).await;
                lines.insert(name, Line { at_fork: rows.clone(), history: vec![(version, rows.clone())], rows });
            }
            3..6 if name != "main" && lines[&name].history.len() > 2 => {
                log.push(format!("merge {name}"));
                let (expected, outcome) =
                    (merged(&lines["main"].rows, &lines[&name]), lake.lake.merge_branch(&name, None).await);
                merges[usize::from(expected.is_none())] += 1;
                match (expected, outcome) {
                    (Some(rows), Ok(_)) => lines.get_mut("main").unwrap().rows = rows,
                    (None, Err(error)) if error.kind() == ErrorKind::Conflict => {
                        drop(lake.lake.drop_branch(&name).await.unwrap())
                    }
                    other => panic!("{other:?}\n{}", log.join("\n")),
                }
                lines.remove(&name);
            }
            6 | 7 => drop(lake.gc().await),
            8 if step % 4 == 0 => {
                lake.lose_catalog().await;
                lake.recover().await;
            }
            _ => {
                let line = lines.get_mut(&name).unwrap();
                let text = change(line, &mut random, step);
                log.push(format!("{name}: {text}"));
                let version = sql(&lake, &name, &format!("{text}; SELECT max(version) FROM versions('t')"), &log).await;
                line.history.extend((name != "main").then(|| (version, line.rows.clone())));
            }
        }
        for (name, line) in &lines {
            let rows: BTreeMap<i64, i64> = line.rows.values().copied().collect();
            let expected: Vec<String> = rows.iter().map(|(key, value)| format!("{key} {value}")).collect();
            assert_eq!(
                sql(&lake, name, "FROM t ORDER BY k", &log).await,
                expected.join("|"),
                "{name}\n{}",
                log.join("\n")
            );
            if step % 3 == 0 {
                let total = format!("{} {}", rows.len(), rows.iter().map(|(key, value)| key + value).sum::<i64>());
                assert_eq!(sql(&lake, name, "FROM total", &log).await, total, "{name}\n{}", log.join("\n"));
            }
        }
    }
    lake.assert_sound().await;
    for name in lines.keys().filter(|name| *name != "main") {
        lake.lake.drop_branch(name).await.unwrap();
    }
    lake.sql("DROP TABLE total, t").await;
    lake.gc().await;
    assert_eq!(lake.objects("data"), [].into(), "{}", log.join("\n"));
    merges
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn each_branch_equals_its_model_and_merges_by_row() {
    let mut merges = Vec::new();
    for seed in super::seeds(4) {
        merges.push(play(seed).await);
    }
    assert!(merges.len() == 1 || [0, 1].iter().all(|kind| merges.iter().any(|it| it[*kind] > 0)), "{merges:?}");
}
