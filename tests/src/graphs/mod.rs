//! Random dataset graphs, against a naive model of announcement, materialization and collection.

mod model;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use depot_core::{DatasetName, Options, Retention, Strength};
use depot_datafusion::DeriveOptions;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{RngSeed, TestRunner};

use self::model::{Dataset, Key, Model};
use crate::harness::{Backend, TestLake, assert_names, chain, name};

const DAY: u64 = 86_400;

#[derive(Debug, Clone)]
enum Step {
    Table,
    Write { tables: Vec<Index>, overwrite: bool },
    Derive { replace: Option<Index>, inputs: Vec<Index>, strong: bool },
    Drop { dataset: Index, cascade: bool },
    Retain { dataset: Index, last: Option<u64>, days: Option<i64> },
    Pin { version: Index, strong: bool },
    Unpin(Index),
    Read(Index),
    ReadHistory(Index),
    Evict(Index),
    Wait(i64),
    Gc,
}

fn step() -> impl Strategy<Value = Step> {
    use proptest::collection::vec;
    use proptest::option::{of, weighted};
    let (index, flag) = (any::<Index>, any::<bool>);
    prop_oneof![
        1 => Just(Step::Table),
        10 => (vec(index(), 1..3), flag()).prop_map(|(tables, overwrite)| Step::Write { tables, overwrite }),
        5 => (weighted(0.3, index()), vec(index(), 1..4), prop::bool::weighted(0.25))
            .prop_map(|(replace, inputs, strong)| Step::Derive { replace, inputs, strong }),
        2 => (index(), prop::bool::weighted(0.7)).prop_map(|(dataset, cascade)| Step::Drop { dataset, cascade }),
        6 => (index(), weighted(0.85, 1..3_u64), of(1..6_i64)).prop_map(|(dataset, last, days)| Step::Retain { dataset, last, days }),
        3 => (index(), flag()).prop_map(|(version, strong)| Step::Pin { version, strong }),
        1 => index().prop_map(Step::Unpin),
        6 => index().prop_map(Step::Read),
        2 => index().prop_map(Step::ReadHistory),
        1 => index().prop_map(Step::Evict),
        3 => (1..9_i64).prop_map(Step::Wait),
        4 => Just(Step::Gc),
    ]
}

struct Run<'a> {
    lake: TestLake,
    model: Model,
    /// Each written value is new, so that no write is an identical delivery.
    serial: i64,
    /// The rare things that have happened in any run.
    seen: &'a RefCell<BTreeSet<&'static str>>,
}

fn dataset_name(dataset: usize) -> DatasetName {
    name(&format!("d{dataset}"))
}

fn pick<T: Clone>(index: &Index, among: &[T]) -> Option<T> {
    (!among.is_empty()).then(|| index.get(among).clone())
}

impl Run<'_> {
    fn live(&self, wanted: impl Fn(&Dataset) -> bool) -> Vec<usize> {
        (0..self.model.datasets.len())
            .filter(|it| !self.model.datasets[*it].is_dropped && wanted(&self.model.datasets[*it]))
            .collect()
    }

    /// Each way to name a version: by number, or on a dropped dataset through a pin.
    fn reachable(&self) -> Vec<(String, Key)> {
        let numbered = self.model.versions.keys().filter(|key| !self.model.datasets[key.0].is_dropped);
        let pinned = self.model.pins.iter().map(|(label, (key, _))| (format!("d{}@{label}", key.0), *key));
        numbered.map(|key| (format!("d{}@{}", key.0, key.1), *key)).chain(pinned).collect()
    }

    fn note(&self, event: &'static str, has_happened: bool) {
        self.seen.borrow_mut().extend(has_happened.then_some(event));
    }

    async fn apply(&mut self, step: &Step) -> Option<()> {
        self.serial += 1;
        match step {
            Step::Table => {
                let id = self.model.datasets.len();
                self.lake.sql(&format!("CREATE TABLE d{id} AS SELECT {} AS n", self.serial)).await;
                self.model.datasets.push(Dataset { is_strong: true, ..Dataset::default() });
                self.model.commit(&[(id, self.serial)], None);
            }
            Step::Write { tables, overwrite } => {
                let tables: BTreeSet<usize> =
                    tables.iter().filter_map(|it| pick(it, &self.live(|it| it.reads.is_none()))).collect();
                let row =
                    RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from(vec![self.serial])) as ArrayRef)])
                        .unwrap();
                let (mut transaction, mut writes) = (self.lake.lake.begin().await.unwrap(), Vec::new());
                for table in tables {
                    if *overwrite {
                        transaction.clear(&dataset_name(table)).await.unwrap();
                    }
                    transaction.insert(&dataset_name(table), &row).await.unwrap();
                    writes.push((
                        table,
                        self.serial + if *overwrite { 0 } else { self.model.newest(table).unwrap().value },
                    ));
                }
                transaction.commit().await.unwrap();
                self.model.commit(&writes, None);
            }
            Step::Derive { replace, inputs, strong } => {
                let replaced = replace.and_then(|it| pick(&it, &self.live(|it| it.reads.is_some())));
                let inputs: BTreeSet<usize> =
                    inputs.iter().map(|it| pick(it, &self.live(|_| true))).collect::<Option<_>>()?;
                self.derive(replaced, inputs.into_iter().collect(), *strong).await;
            }
            Step::Drop { dataset, cascade } => {
                let dataset = pick(dataset, &self.live(|_| true))?;
                let dependents = self.model.dependents(dataset);
                if !cascade && !dependents.is_empty() {
                    let refusal = self.lake.refusal(&format!("DROP TABLE d{dataset}")).await;
                    dependents.iter().for_each(|it| assert_names(&refusal, &[&format!("main.d{it}")]));
                    return None;
                }
                self.lake.sql(&format!("DROP TABLE d{dataset} CASCADE")).await;
                self.note("froze", !dependents.is_empty());
                self.model.datasets[dataset].is_dropped = true;
                dependents.iter().for_each(|it| self.model.datasets[*it].is_frozen = true);
            }
            Step::Retain { dataset, last, days } => {
                let dataset = pick(dataset, &self.live(|_| true))?;
                // Half a day less, so that the microseconds between commits decide nothing.
                let within = days.map(|days| Duration::from_secs(days as u64 * DAY - DAY / 2));
                self.lake.lake.retain(&dataset_name(dataset), Retention::new(*last, within)).await.unwrap();
                (self.model.datasets[dataset].retain_last, self.model.datasets[dataset].retain_days) = (*last, *days);
            }
            Step::Pin { version, strong } => {
                let ((version, key), label) = (pick(version, &self.reachable())?, format!("p{}", self.serial));
                self.lake.pin(&version, &label, if *strong { Strength::Strong } else { Strength::Weak }).await.unwrap();
                self.model.pins.insert(label, (key, *strong));
            }
            Step::Unpin(pin) => {
                let label = pick(pin, &self.model.pins.keys().cloned().collect::<Vec<_>>())?;
                let (key, _) = self.model.pins.remove(&label)?;
                self.lake.lake.unpin(&dataset_name(key.0), &label).await.unwrap();
            }
            Step::Read(version) => self.read(pick(version, &self.reachable())?).await,
            Step::ReadHistory(dataset) => {
                let dataset = pick(dataset, &self.live(|it| it.reads.is_some()))?;
                for version in self.reachable().into_iter().filter(|(_, key)| key.0 == dataset).take(4) {
                    self.read(version).await;
                }
                Box::pin(self.apply(&Step::Wait(self.serial % 2 * model::EVICT_AFTER_DAYS))).await;
            }
            Step::Evict(version) => {
                let mut derived = self.reachable();
                derived.retain(|(_, key)| {
                    self.model.datasets[key.0].reads.is_some() && self.model.versions[key].stored_on.is_some()
                });
                let (version, key) = pick(version, &derived)?;
                self.lake.lake.evict(&version.parse().unwrap()).await.unwrap().unwrap();
                self.model.versions.get_mut(&key)?.stored_on = None;
            }
            Step::Wait(days) => {
                self.lake.advance(Duration::from_secs(*days as u64 * DAY));
                self.model.day += days;
            }
            Step::Gc => self.gc().await,
        }
        Some(())
    }

    async fn derive(&mut self, replaced: Option<usize>, inputs: Vec<usize>, strong: bool) {
        let id = replaced.unwrap_or(self.model.datasets.len());
        let rows = inputs.iter().map(|input| format!("SELECT n FROM d{input}")).collect::<Vec<_>>().join(" UNION ALL ");
        let mut options = DeriveOptions::default();
        (options.replace, options.references) = (true, Some(if strong { Strength::Strong } else { Strength::Weak }));
        let query = format!("SELECT sum(n) AS n FROM ({rows}) -- {}", self.serial);
        let outcome = self.lake.session.derive(&dataset_name(id), &query, options).await;
        let refusal = match replaced {
            _ if inputs.iter().any(|input| self.model.newest(*input).is_none()) => "collected",
            Some(id) if inputs.iter().any(|input| self.model.reaches(*input, id)) => "cycle",
            _ => "",
        };
        if !refusal.is_empty() {
            self.note(refusal, true);
            return assert_names(&chain(&outcome.unwrap_err()), &[refusal]);
        }
        outcome.unwrap();
        self.model.datasets.extend(replaced.is_none().then(Dataset::default));
        let dataset = &mut self.model.datasets[id];
        (dataset.reads, dataset.is_strong, dataset.is_frozen) = (Some(inputs), strong, false);
        self.model.commit(&[], Some(id));
    }

    async fn read(&mut self, (version, key): (String, Key)) {
        assert_eq!(
            self.lake.sql(&format!("SELECT sum(n) FROM \"{version}\"")).await,
            self.model.versions[&key].value.to_string()
        );
        self.model.materialize(key);
    }

    async fn gc(&mut self) {
        let before = (self.model.versions.len(), self.model.pins.len());
        let report = self.lake.gc().await;
        self.model.gc();
        assert_eq!(report.collected.len(), before.0 - self.model.versions.len());
        self.note("evicted", !report.evicted.is_empty());
        self.note("lost a weak pin", self.model.pins.len() < before.1);
        self.note(
            "held a dropped dataset",
            self.model.versions.keys().any(|key| self.model.datasets[key.0].is_dropped),
        );

        // Exactly the files of the remaining versions are left.
        let (view, mut needed) = (self.lake.lake.view().await.unwrap(), BTreeSet::new());
        for (version, _) in self.reachable() {
            let version = view.resolve(&version.parse().unwrap()).await.unwrap();
            for version in view.upstream(&version).await.unwrap().into_iter().map(|edge| edge.input).chain([version]) {
                if let Some(snapshot) = view.stored_snapshot(&version).await.unwrap() {
                    needed.extend(snapshot.files().iter().map(|file| snapshot.locate(file).unwrap().into()));
                }
            }
        }
        assert_eq!(self.lake.objects("data"), needed);
    }

    async fn compare(&self, with_lineage: bool) {
        for dataset in self.live(|_| true) {
            let versions = self.model.versions.range((dataset, 0)..(dataset + 1, 0));
            let states: Vec<_> = versions
                .map(|(key, it)| format!("{}{}", key.1, if it.stored_on.is_some() { "m" } else { "a" }))
                .collect();
            assert_eq!(self.lake.states(&format!("d{dataset}")).await, states.join(" "), "d{dataset}");
        }
        let view = self.lake.lake.view().await.unwrap();
        let labels: BTreeSet<String> = view.pins().await.unwrap().into_iter().map(|(_, pin)| pin.label).collect();
        assert_eq!(labels, self.model.pins.keys().cloned().collect());
        for (version, key) in self.reachable().into_iter().filter(|_| with_lineage) {
            let (version, text) = (view.resolve(&version.parse().unwrap()).await.unwrap(), |key: &Key| {
                format!("main.d{}@{}", key.0, key.1)
            });
            let direct = |edges: Vec<depot_core::Edge>, is_up: bool| -> BTreeSet<String> {
                let ends =
                    edges.into_iter().map(|it| if is_up { (it.dataset, it.input) } else { (it.input, it.dataset) });
                ends.filter(|(near, _)| near.to_string() == text(&key)).map(|(_, far)| far.to_string()).collect()
            };
            assert_eq!(
                direct(view.upstream(&version).await.unwrap(), true),
                self.model.versions[&key].inputs.iter().map(text).collect()
            );
            let readers =
                self.model.versions.iter().filter(|(_, it)| it.inputs.contains(&key)).map(|(key, _)| text(key));
            assert_eq!(direct(view.downstream(&version).await.unwrap(), false), readers.collect());
        }
    }

    async fn play(&mut self, steps: &[Step]) {
        for step in [Step::Table, Step::Table].iter().chain(steps).chain([&Step::Gc]) {
            self.apply(step).await;
            self.compare(false).await;
        }
        self.lake.assert_sound().await;
        self.lake.lose_catalog().await;
        assert!(self.lake.recover().await.set_aside.is_empty());
        self.compare(true).await;
        for version in self.reachable().into_iter().step_by(4) {
            self.read(version).await;
        }
    }
}

fn check(backend: Backend, cases: u32, seed: u64) -> BTreeSet<&'static str> {
    let seed = std::env::var("DEPOT_TEST_SEED").map_or(seed, |seed| seed.parse().unwrap());
    let config = ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        max_shrink_iters: 100,
        ..ProptestConfig::default()
    };
    let (runtime, seen) = (tokio::runtime::Runtime::new().unwrap(), RefCell::default());
    let outcome =
        TestRunner::new(config).run(&(proptest::collection::vec(step(), 1..80), any::<bool>()), |(steps, inlines)| {
            runtime.block_on(async {
                let lake = TestLake::on(backend, Options::default()).await.unwrap();
                lake.lake.configure("inline_rows", if inlines { "10" } else { "0" }).await.unwrap();
                Run { lake, model: Model::default(), serial: 0, seen: &seen }.play(&steps).await;
            });
            Ok(())
        });
    outcome.unwrap();
    seen.into_inner()
}

#[test]
fn sqlite_agrees_with_the_model() {
    let expected = ["collected", "cycle", "evicted", "froze", "held a dropped dataset", "lost a weak pin"];
    let seen = check(Backend::Sqlite, 32, 1);
    if std::env::var_os("DEPOT_TEST_SEED").is_none() {
        assert_eq!(seen, expected.into(), "the cases no longer reach every rule");
    }
}

#[test]
fn postgres_agrees_with_the_model() {
    if depot_testkit::Postgres::shared().is_some() {
        check(Backend::Postgres, 6, 2);
    }
}
