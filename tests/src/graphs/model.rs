//! A naive lake. It records every edge, and finds what lives by repeating the rules until nothing changes.

use std::collections::{BTreeMap, BTreeSet};

/// A dataset's place in [`Model::datasets`], and a version number.
pub type Key = (usize, i64);

pub const EVICT_AFTER_DAYS: i64 = 7;

#[derive(Debug, Clone)]
pub struct Version {
    pub inputs: Vec<Key>,
    /// The sum of its column.
    pub value: i64,
    pub superseded_on: Option<i64>,
    pub stored_on: Option<i64>,
}

#[derive(Debug, Default)]
pub struct Dataset {
    /// Absent for a table.
    pub reads: Option<Vec<usize>>,
    pub last: i64,
    pub is_strong: bool,
    pub retain_last: Option<u64>,
    pub retain_days: Option<i64>,
    pub is_frozen: bool,
    pub is_dropped: bool,
}

#[derive(Debug, Default)]
pub struct Model {
    pub datasets: Vec<Dataset>,
    pub versions: BTreeMap<Key, Version>,
    /// By label: the version, and whether the pin is strong.
    pub pins: BTreeMap<String, (Key, bool)>,
    pub day: i64,
}

impl Model {
    pub fn newest(&self, dataset: usize) -> Option<&Version> {
        self.versions.get(&(dataset, self.datasets[dataset].last))
    }

    fn active_inputs(&self, dataset: usize) -> Vec<usize> {
        let it = &self.datasets[dataset];
        it.reads.clone().filter(|_| !it.is_frozen && !it.is_dropped).unwrap_or_default()
    }

    pub fn dependents(&self, dataset: usize) -> Vec<usize> {
        (0..self.datasets.len()).filter(|other| self.active_inputs(*other).contains(&dataset)).collect()
    }

    pub fn reaches(&self, from: usize, input: usize) -> bool {
        from == input || self.active_inputs(from).iter().any(|next| self.reaches(*next, input))
    }

    fn add(&mut self, dataset: usize, inputs: Vec<Key>, value: i64, is_stored: bool) {
        if let Some(before) = self.versions.get_mut(&(dataset, self.datasets[dataset].last)) {
            before.superseded_on = Some(self.day);
        }
        self.datasets[dataset].last += 1;
        let version = Version { inputs, value, superseded_on: None, stored_on: is_stored.then_some(self.day) };
        self.versions.insert((dataset, self.datasets[dataset].last), version);
    }

    /// One commit that gives tables new sums, and perhaps defines a dataset.
    pub fn commit(&mut self, writes: &[(usize, i64)], defined: Option<usize>) {
        let mut decided = BTreeMap::new();
        for (table, value) in writes {
            self.add(*table, Vec::new(), *value, true);
            decided.insert(*table, true);
        }
        for dataset in 0..self.datasets.len() {
            self.announce(dataset, defined, &mut decided);
        }
    }

    fn announce(&mut self, dataset: usize, defined: Option<usize>, decided: &mut BTreeMap<usize, bool>) -> bool {
        if let Some(has_news) = decided.get(&dataset) {
            return *has_news;
        }
        let inputs = self.active_inputs(dataset);
        let news: Vec<bool> = inputs.iter().map(|input| self.announce(*input, defined, decided)).collect();
        let has_news =
            (news.contains(&true) || defined == Some(dataset)) && inputs.iter().all(|it| self.newest(*it).is_some());
        if has_news {
            let value = inputs.iter().map(|input| self.newest(*input).unwrap().value).sum();
            self.add(dataset, inputs.iter().map(|input| (*input, self.datasets[*input].last)).collect(), value, false);
        }
        decided.insert(dataset, has_news);
        has_news
    }

    pub fn materialize(&mut self, key: Key) {
        if self.versions[&key].stored_on.is_none() {
            self.versions[&key].inputs.clone().into_iter().for_each(|input| self.materialize(input));
            self.versions.get_mut(&key).unwrap().stored_on = Some(self.day);
        }
    }

    fn is_retained(&self, (dataset, number): Key) -> bool {
        let it = &self.datasets[dataset];
        let newer = self.versions.keys().filter(|other| other.0 == dataset && other.1 > number).count() as u64;
        let age = self.day - self.versions[&(dataset, number)].superseded_on.unwrap_or(self.day);
        !it.is_dropped
            && (number == it.last
                || (it.retain_last, it.retain_days) == (None, None)
                || it.retain_last.is_some_and(|last| newer < last)
                || it.retain_days.is_some_and(|days| age < days))
    }

    fn grow(&self, mut set: BTreeSet<Key>, joins: impl Fn(&BTreeSet<Key>, Key) -> bool) -> BTreeSet<Key> {
        while let Some(key) = self.versions.keys().find(|key| !set.contains(key) && joins(&set, **key)) {
            set.insert(*key);
        }
        set
    }

    pub fn gc(&mut self) {
        let is_pinned = |key, is_strong| self.pins.values().any(|pin| *pin == (key, is_strong));
        let is_upstream = |set: &BTreeSet<Key>, key| set.iter().any(|other| self.versions[other].inputs.contains(&key));
        let held = self.grow(BTreeSet::new(), |held, key| {
            self.datasets[key.0].is_strong && self.is_retained(key) || is_pinned(key, true) || is_upstream(held, key)
        });
        let viable = self.grow(held.clone(), |viable, key| {
            self.datasets[key.0].reads.is_some()
                && self.versions[&key].inputs.iter().all(|input| viable.contains(input))
        });
        let kept = self.grow(held, |kept, key| {
            viable.contains(&key) && (self.is_retained(key) || is_pinned(key, false)) || is_upstream(kept, key)
        });
        let is_old = |key: &Key| self.versions[key].stored_on.is_some_and(|day| self.day - day >= EVICT_AFTER_DAYS);
        let evicted: Vec<Key> = (kept.iter().copied())
            .filter(|key| self.datasets[key.0].reads.is_some() && !is_pinned(*key, true) && !is_pinned(*key, false))
            .filter(|key| is_old(key) && kept.iter().any(|newer| newer.0 == key.0 && newer.1 > key.1 && is_old(newer)))
            .collect();
        self.versions.retain(|key, _| kept.contains(key));
        self.pins.retain(|_, (key, _)| kept.contains(key));
        evicted.iter().for_each(|key| self.versions.get_mut(key).unwrap().stored_on = None);
    }
}
