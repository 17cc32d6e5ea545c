//! Random DML, DDL and transactions against the model, read back with pruning on and off.

use std::collections::BTreeMap;

use depot_core::Scalar;
use depot_datafusion::Session;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{Rng, SeedableRng};

use super::model::{Column, FAMILIES, Predicate, Table, Value};
use crate::harness::{TestLake, chain};

const PRUNING: [&str; 3] = ["pruning", "enable_page_index", "bloom_filter_on_read"];

struct Run {
    lake: TestLake,
    random: StdRng,
    table: Table,
    /// The table as of `BEGIN`.
    begun: Option<Table>,
    versions: BTreeMap<i64, Table>,
    last_id: i64,
    log: Vec<String>,
}

fn id_of(value: &Value) -> i64 {
    let Some(Scalar::Int(id)) = value else { panic!("{value:?} is no id") };
    *id as i64
}

async fn values(session: &mut Session, sql: &str) -> Result<Vec<Vec<Value>>, String> {
    let batches = session.sql(sql).await.map_err(|error| chain(&error))?;
    let rows = batches.iter().flat_map(|batch| {
        (0..batch.num_rows()).map(|row| batch.columns().iter().map(|column| Scalar::from_array(column, row)).collect())
    });
    Ok(rows.collect())
}

impl Run {
    async fn sql(&mut self, sql: String) -> Vec<Vec<Value>> {
        let outcome = values(&mut self.lake.session, &sql).await;
        self.log.push(sql);
        outcome.unwrap_or_else(|error| panic!("{error}\n{}", self.log.join(";\n")))
    }

    async fn expect(&mut self, query: String, expected: Vec<Vec<Value>>) {
        let found = self.sql(query).await;
        assert!(found == expected, "{found:?}\nshould be\n{expected:?}\n{}", self.log.join(";\n"));
        self.log.pop();
    }

    async fn expect_rows(&mut self, from: &str, table: &Table, ids: Vec<i64>) {
        let rows = ids.into_iter().map(|id| [vec![Some(Scalar::Int(id.into()))], table.rows[&id].clone()].concat());
        self.expect(format!("SELECT * FROM {from} ORDER BY id"), rows.collect()).await;
    }

    fn new_column(&mut self, family: usize) -> Column {
        let taken = |name: &String| self.table.columns.iter().any(|column| column.name == *name);
        // Few names, so that a new column often takes the name of a dropped one.
        let name = (0..9).map(|n| format!("c{n}")).filter(|name| !taken(name)).choose(&mut self.random).unwrap();
        Column { name, family, width: 0, default: None }
    }

    fn any_column(&mut self) -> (usize, Column) {
        let place = self.random.random_range(0..self.table.columns.len());
        (place, self.table.columns[place].clone())
    }

    fn insert(&mut self) -> String {
        let (omitted, _) = self.any_column();
        let omitted = Some(omitted).filter(|_| self.random.random_bool(0.4));
        let given = || self.table.columns.iter().enumerate().filter(|(place, _)| Some(*place) != omitted);
        let (names, mut tuples): (String, _) = (given().map(|(_, it)| format!(", {}", it.name)).collect(), Vec::new());
        for _ in 0..self.random.random_range(1..7) {
            self.last_id += 1;
            let mut row: Vec<Value> = self.table.columns.iter().map(|column| column.default.clone()).collect();
            given().for_each(|(place, column)| row[place] = column.value(&mut self.random));
            let cells: String = given().map(|(place, column)| format!(", {}", column.literal(&row[place]))).collect();
            tuples.push((self.last_id, row, format!("({}{cells})", self.last_id)));
        }
        let text = tuples.iter().map(|it| it.2.as_str()).collect::<Vec<_>>().join(", ");
        self.table.rows.extend(tuples.into_iter().map(|(id, row, _)| (id, row)));
        format!("INSERT INTO t (id{names}) VALUES {text}")
    }

    fn merge(&mut self) -> String {
        let ((place, column), mut tuples) = (self.any_column(), Vec::new());
        self.last_id += 1;
        for id in (1..=self.last_id).choose_multiple(&mut self.random, 5) {
            let value = column.value(&mut self.random);
            tuples.push(format!("({id}, {})", column.literal(&value)));
            let defaults = self.table.columns.iter().map(|column| column.default.clone()).collect();
            if value.is_some() || self.table.rows.remove(&id).is_none() {
                self.table.rows.entry(id).or_insert(defaults)[place] = value;
            }
        }
        format!(
            "MERGE INTO t USING (VALUES {}) s(k, v) ON id = k WHEN MATCHED AND v IS NULL THEN DELETE \
             WHEN MATCHED THEN UPDATE SET {name} = v WHEN NOT MATCHED THEN INSERT (id, {name}) VALUES (k, v)",
            tuples.join(", "),
            name = column.name,
        )
    }

    fn alter(&mut self) -> String {
        let ((place, column), count) = (self.any_column(), self.table.columns.len());
        let name = &column.name;
        let action = match self.random.random_range(0..9) {
            0 | 1 if count < 7 => {
                let family = self.random.random_range(0..FAMILIES.len());
                let mut new = self.new_column(family);
                new.default = new.value(&mut self.random);
                self.table.rows.values_mut().for_each(|row| row.push(new.default.clone()));
                self.table.columns.push(new.clone());
                format!("ADD COLUMN {} {} DEFAULT {}", new.name, new.kind(), new.literal(&new.default))
            }
            2 if count > 2 => {
                self.table.columns.remove(place);
                self.table.rows.values_mut().for_each(|row| drop(row.remove(place)));
                format!("DROP COLUMN {name} CASCADE")
            }
            3 => {
                self.table.columns[place].name = self.new_column(0).name;
                format!("RENAME COLUMN {name} TO {}", self.table.columns[place].name)
            }
            4 | 5 if column.width + 1 < FAMILIES[column.family].len() => {
                self.table.columns[place].width += 1;
                format!("ALTER COLUMN {name} TYPE {}", self.table.columns[place].kind())
            }
            6 if column.family == 1 => format!("SET SORTED BY ({name})"),
            6 => format!("SET SORTED BY ({name} DESC), SET (bloom_filters = 'id, {name}')"),
            _ => {
                let levels: &[&str] = match column.family {
                    1 => &["#"],
                    4 => &["#", "day(#)", "hour(#), bucket(2, id)", "bucket(3, #)"],
                    _ => &["#", "bucket(3, #)", "bucket(3, #)", "truncate(2, #)"],
                };
                format!("SET PARTITIONED BY ({})", levels.choose(&mut self.random).unwrap().replace('#', name))
            }
        };
        format!("ALTER TABLE t {action}")
    }

    fn statement(&mut self) -> String {
        let predicate = Predicate::random(&self.table, &mut self.random, 0);
        let (ids, condition) = (predicate.ids(&self.table), predicate.sql(&self.table));
        match self.random.random_range(0..40) {
            0..10 => self.insert(),
            10..16 => {
                let (place, column) = self.any_column();
                let value = column.value(&mut self.random);
                ids.iter().for_each(|id| self.table.rows.get_mut(id).unwrap()[place] = value.clone());
                format!("UPDATE t SET {} = {} WHERE {condition}", column.name, column.literal(&value))
            }
            16..19 => {
                self.table.rows.retain(|id, _| !ids.contains(id) || id % 2 == 0);
                format!("DELETE FROM t WHERE id IN (SELECT id FROM t WHERE {condition}) AND id % 2 = 1")
            }
            19..21 => {
                self.table.rows.retain(|id, _| !ids.contains(id));
                format!("DELETE FROM t WHERE {condition}")
            }
            21..24 => self.merge(),
            24 if self.random.random_bool(0.3) => {
                self.table.rows.clear();
                "TRUNCATE t".into()
            }
            25 => {
                let (number, table) = self.versions.iter().choose(&mut self.random).unwrap();
                self.table = table.clone();
                format!("RESTORE TABLE t TO VERSION {number}")
            }
            26..31 => match self.begun.take() {
                None => {
                    self.begun = Some(self.table.clone());
                    "BEGIN".into()
                }
                Some(_) if self.random.random_bool(0.8) => "COMMIT".into(),
                Some(before) => {
                    self.table = before;
                    "ROLLBACK".into()
                }
            },
            _ => self.alter(),
        }
    }

    async fn verify_reads(&mut self) {
        let (table, (place, column)) = (self.table.clone(), self.any_column());
        let predicates = [0; 3].map(|depth| Predicate::random(&table, &mut self.random, depth));
        self.expect_rows("t", &table, table.rows.keys().copied().collect()).await;
        let mut present: Vec<Scalar> = table.rows.values().filter_map(|row| row[place].clone()).collect();
        present.sort_by(|a, b| a.partial_cmp(b).unwrap());
        let count = |rows: usize| Some(Scalar::Int(rows as i128));
        let totals =
            vec![count(table.rows.len()), count(present.len()), present.first().cloned(), present.last().cloned()];
        for is_on in [false, true] {
            for setting in PRUNING {
                values(&mut self.lake.session, &format!("SET datafusion.execution.parquet.{setting} = {is_on}"))
                    .await
                    .unwrap();
            }
            for predicate in &predicates {
                self.expect_rows(&format!("t WHERE {}", predicate.sql(&table)), &table, predicate.ids(&table)).await;
            }
            self.expect(
                format!("SELECT count(*), count({0}), min({0}), max({0}) FROM t", column.name),
                vec![totals.clone()],
            )
            .await;
        }
    }

    /// Notes the newest version, and checks an older one, and what the newest changed.
    async fn verify_history(&mut self) {
        let newest = id_of(&self.sql("SELECT version FROM system.datasets".into()).await[0][0]);
        self.log.pop();
        let (table, before) = (self.table.clone(), self.versions.values().last().cloned());
        match (self.versions.insert(newest, table.clone()), before) {
            (Some(known), _) => assert_eq!(known, table, "a change made no version\n{}", self.log.join(";\n")),
            (None, Some(before)) if before.columns == table.columns => {
                let query = format!(
                    "SELECT * EXCEPT (_version, _row_id) FROM table_changes('t', {newest}) ORDER BY _change IN ('insert', 'update_after')"
                );
                let mut replayed = before.rows.clone();
                let mut changes = self.sql(query).await;
                changes.retain_mut(|row| {
                    let (change, id) = (row.pop().unwrap(), id_of(&row.remove(0)));
                    match change {
                        Some(Scalar::Text(it)) if it == "insert" || it == "update_after" => {
                            replayed.insert(id, row.clone()).is_some()
                        }
                        _ => replayed.remove(&id).is_none(),
                    }
                });
                assert!(changes.is_empty() && replayed == table.rows, "{changes:?}\n{}", self.log.join(";\n"));
                self.log.pop();
            }
            _ => {}
        }
        let (number, old) = self.versions.clone().into_iter().choose(&mut self.random).unwrap();
        let predicate = Predicate::random(&old, &mut self.random, 1);
        let from = format!("t AT (VERSION => {number}) WHERE {}", predicate.sql(&old));
        self.expect_rows(&from, &old, predicate.ids(&old)).await;
    }
}

async fn play(seed: u64) {
    let (lake, random, log) =
        (TestLake::new().await, StdRng::seed_from_u64(seed), vec![format!("-- DEPOT_TEST_SEED={seed}")]);
    lake.lake.configure("inline_rows", ["0", "3", "1000"][seed as usize % 3]).await.unwrap();
    let mut run =
        Run { lake, random, table: Table::default(), begun: None, versions: BTreeMap::new(), last_id: 0, log };
    for family in 0..4 {
        let column = run.new_column(family);
        run.table.columns.push(column);
    }
    let columns: String = run.table.columns.iter().map(|it| format!(", {} {}", it.name, it.kind())).collect();
    run.sql(format!("CREATE TABLE t (id BIGINT{}{columns})", if seed.is_multiple_of(2) { " PRIMARY KEY" } else { "" }))
        .await;
    run.verify_history().await;
    for _ in 0..50 {
        let statement = run.statement();
        run.sql(statement).await;
        if run.random.random_ratio(1, 8) {
            run.lake.gc().await;
        }
        run.verify_reads().await;
        if run.begun.is_none() {
            run.verify_history().await;
        }
    }
    run.lake.assert_sound().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_table_equals_its_model_whatever_is_done_to_it() {
    for seed in super::seeds(3) {
        play(seed).await;
    }
}
