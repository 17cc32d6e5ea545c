//! Joinability and affinity, exact and in previews.

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::{only, previews};
use crate::harness::{TestLake, cells};

/// A column with repeats, skew, gaps and NULLs, of numbers or of texts.
async fn random_tables(lake: &mut TestLake, chance: &mut StdRng, count: usize, rows: u64) {
    for number in 0..count {
        let (size, span) = (chance.random_range(rows / 4..rows), chance.random_range(rows / 8..2 * rows));
        let (skew, shift, gap) =
            (chance.random_range(1..5), chance.random_range(0..rows / 8), chance.random_range(1..4));
        let value = format!(
            "nullif(CAST(pow(value * 7919 % 100003 / 100003.0, {skew}) * {span} AS BIGINT) * {gap} + {shift}, 7)"
        );
        lake.sql(&format!("CREATE TABLE d{number} AS SELECT {value} AS n, 'k' || {value} AS s FROM range({size})"))
            .await;
    }
}

#[tokio::test]
async fn exact_measures_are_those_of_their_definitions() {
    let mut lake = TestLake::new().await;
    random_tables(&mut lake, &mut StdRng::seed_from_u64(1), 6, 6000).await;
    lake.sql(
        "DELETE FROM d1 WHERE n % 5 = 0; ALTER TABLE d2 ADD COLUMN late BIGINT; INSERT INTO d2 VALUES (1, 'x', 2)",
    )
    .await;
    for other in 1..6 {
        let matched =
            |a: &str, b: &str, what: &str| format!("(SELECT count({what}) FROM {a} WHERE n IN (SELECT n FROM {b}))");
        let (d, all) =
            (format!("d{other}"), |table: &str, what: &str| format!("(SELECT count({what}) * 1.0 FROM {table})"));
        let joinability = format!(
            "({} + {}) / ({} + {})",
            matched("d0", &d, "n"),
            matched(&d, "d0", "n"),
            all("d0", "n"),
            all(&d, "n")
        );
        let containment = format!("{} / {}", matched("d0", &d, "DISTINCT n"), all("d0", "DISTINCT n"));
        let expected = lake.sql(&format!("SELECT round({joinability}, 4), round({containment}, 4)")).await;
        let found = format!("FROM related('d0') WHERE other_dataset = 'main.{d}' AND other_column IN ('n', 's')");
        let found = lake
            .sql(&format!("SELECT joinability, containment {found}").replace("'d0')", "'d0', min_joinability => 0)"))
            .await;
        assert_eq!(found, format!("{expected}|{expected}"));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn confidence_only_rises_and_does_not_overstate() {
    let mut lake = TestLake::new().await;
    random_tables(&mut lake, &mut StdRng::seed_from_u64(2), 12, 40_000).await;
    lake.sql("SELECT * FROM search('any', tolerance => '100%')").await;
    let mut checked = 0;
    for dataset in ["d0", "d1", "d2"] {
        let all = previews(&lake.lake, "related", &[("dataset", dataset), ("strategy", "greedy")]).await.unwrap();
        let rows =
            all.iter().map(|it| cells(&[only(it, &["other_dataset", "other_column", "joinability", "confidence"])]));
        let read = |rows: Vec<Vec<String>>| {
            let pairs = BTreeMap::from_iter(rows.iter().map(|it| (it[..2].join("."), it[2].parse().unwrap_or(0.0))));
            (rows.first().map_or(0.0, |it| it[3].parse::<f64>().unwrap()), pairs)
        };
        let steps: Vec<(f64, BTreeMap<String, f64>)> = rows.map(read).collect();
        let (last, truth) = steps.last().unwrap();
        assert!(steps.is_sorted_by(|a, b| a.0 <= b.0) && *last == 1.0);
        for (confidence, found) in steps.iter().filter(|it| it.0 > 0.5 && it.0 < 1.0) {
            let right =
                truth.iter().filter(|(pair, it)| (found.get(*pair).unwrap_or(&0.0) - **it).abs() <= 0.05).count();
            // One pair of so few may be off by chance.
            assert!(
                (right + 1) as f64 >= confidence * truth.len() as f64,
                "{right} of {} at {confidence}",
                truth.len()
            );
            checked += 1;
        }
    }
    assert!(checked >= 3);
}

#[tokio::test]
async fn meaning_comes_before_an_overlap_by_chance() {
    let mut lake = TestLake::new().await;
    lake.sql(
        "CREATE TABLE orders AS SELECT value % 5 AS stars, value % 40 + 100 AS customer_id, 'p' || (value % 4) AS ware FROM range(200);
        CREATE TABLE lifts AS SELECT value AS floors FROM range(5);
        CREATE TABLE customers AS SELECT value + 100 AS id FROM range(400);
        CREATE TABLE stock AS SELECT 'q' || value AS article FROM range(4)",
    )
    .await;
    let found = r#"SELECT "column", other_column, inclusion FROM related('orders')"#;
    assert_eq!(lake.sql(found).await, "customer_id id column in other|stars floors both");
    lake.sql(
        "CREATE TABLE vocabulary (term VARCHAR, concept VARCHAR) AS VALUES ('wares', 'goods'), ('article', 'goods')",
    )
    .await;
    assert!(lake.sql(found).await.contains("ware article NULL"));
    let graph =
        "SELECT other_dataset, pairs FROM related_graph(datasets => true, min_affinity => 1, min_joinability => 0.9)";
    assert!(["main.lifts 1", "main.orders 1"].contains(&lake.sql(graph).await.as_str()));
}
