//! What is known so far of how one dataset relates to each other one, and the part of that which the catalog keeps.

use std::collections::BTreeMap;
use std::sync::Arc;

use depot_core::{DatasetId, RELATED_FINDING, VersionNumber, View};
use serde::{Deserialize, Serialize};

use super::affinity::{Meaning, Vocabulary};
use super::estimate::{Measure, SUREST};
use super::exact::{Kinds, Pair, join};
use crate::Result;
use crate::members::Member;
use crate::sketch::{Class, seal, unseal};

/// A dataset, with what the names of its columns say.
#[derive(Debug)]
pub(crate) struct Party {
    pub member: Arc<Member>,
    pub meanings: Vec<Meaning>,
}

impl Party {
    pub fn new(member: Arc<Member>, vocabulary: &Vocabulary) -> Arc<Self> {
        let meaning = |place| Meaning::of(member.version.dataset.name.name(), &member.field(place).name, vocabulary);
        Arc::new(Self { meanings: member.places().map(meaning).collect(), member })
    }
}

pub(super) struct Other {
    pub party: Arc<Party>,
    pub kinds: Kinds,
    /// The pairs that are not known to have nothing in common. One that nothing is known of has no confidence.
    pub measures: BTreeMap<Pair, Measure>,
}

/// The exact measures with one version of another dataset.
#[derive(Serialize, Deserialize)]
struct Kept {
    version: (DatasetId, VersionNumber, u32),
    kinds: Kinds,
    measures: Vec<(Pair, Measure)>,
}

#[derive(Default, Serialize, Deserialize)]
struct Finding {
    kinds: Kinds,
    others: Vec<Kept>,
}

pub(crate) struct Relation {
    pub(super) view: View,
    pub(super) own: Arc<Party>,
    pub(super) kinds: Kinds,
    pub(super) others: Vec<Other>,
}

fn identity(member: &Member) -> (DatasetId, VersionNumber, u32) {
    (member.version.dataset.id, member.version.version.number, member.version.version.revision)
}

async fn stored(view: &View, own: &Member) -> Result<Finding> {
    Ok(view
        .finding(RELATED_FINDING, &own.version)
        .await?
        .and_then(|bytes| unseal(&bytes))
        .map(|it| it.0)
        .unwrap_or_default())
}

impl Other {
    /// The pairs whose types can match, even if their values do not.
    pub fn pairs<'a>(&'a self, own: &'a Member) -> impl Iterator<Item = Pair> + 'a {
        let (other, joins) = (&self.party.member, |class: &Class| *class != Class::Boolean);
        let with = move |place: usize| {
            let class = own.class(place).filter(joins);
            other
                .places()
                .filter(move |theirs| class.is_some() && other.class(*theirs) == class)
                .map(move |theirs| (place, theirs))
        };
        own.places().flat_map(with)
    }

    /// The pairs that are not exact yet.
    pub fn open(&self) -> Vec<Pair> {
        self.measures.iter().filter(|(_, it)| it.confidence < 1.0).map(|(pair, _)| *pair).collect()
    }

    /// A measure never gives way to a less confident one.
    pub fn learn(&mut self, pair: Pair, new: Measure) {
        match self.measures.get_mut(&pair) {
            Some(_) if new == Measure::NOTHING => drop(self.measures.remove(&pair)),
            Some(old) if new.confidence >= old.confidence => *old = new,
            _ => {}
        }
    }
}

impl Relation {
    /// It starts from what the catalog has for these versions.
    pub async fn load(view: &View, own: Arc<Party>, all: &[Arc<Party>]) -> Result<Self> {
        let finding = stored(view, &own.member).await?;
        let mut kept: BTreeMap<_, _> = finding.others.into_iter().map(|it| (it.version, it)).collect();
        let other = |party: &Arc<Party>| {
            let mut other = Other { party: party.clone(), kinds: Kinds::new(), measures: BTreeMap::new() };
            (other.kinds, other.measures) = match kept.remove(&identity(&party.member)) {
                Some(kept) => (kept.kinds, kept.measures.into_iter().collect()),
                None if party.member.rows == 0 || own.member.rows == 0 => Default::default(),
                None => (Kinds::new(), other.pairs(&own.member).map(|pair| (pair, Measure::default())).collect()),
            };
            other
        };
        let others =
            all.iter().filter(|it| it.member.version.dataset.id != own.member.version.dataset.id).map(other).collect();
        Ok(Self { view: view.clone(), own, kinds: finding.kinds, others })
    }

    pub(super) fn affinity(&self, other: &Other, pair: Pair) -> f64 {
        let kinds = [self.kinds.get(&pair.0), other.kinds.get(&pair.1)].map(|it| it.map(String::as_str));
        self.own.meanings[pair.0].affinity(&other.party.meanings[pair.1], kinds)
    }

    /// At least this share of the pairs that join, or seem to, is expected to be near its true joinability.
    ///
    /// A pair that seems to have nothing in common counts only by the chance that it has, so that a lake full of them
    /// does not make a poor preview look good.
    pub(super) fn confidence(&self) -> f64 {
        let (mut right, mut all, mut is_exact) = (0.0, 0.0, true);
        for measure in self.others.iter().flat_map(|it| it.measures.values()) {
            let seems_to_join = measure.joinability >= 0.05;
            right += if seems_to_join { measure.confidence } else { 0.0 };
            all += match measure.confidence {
                _ if seems_to_join => 1.0,
                SUREST.. => 0.0,
                confidence => 1.0 - confidence,
            };
            is_exact &= measure.confidence >= 1.0;
        }
        match (is_exact, all > 0.0) {
            (true, _) => 1.0,
            (_, true) => (right / all).min(SUREST),
            _ => SUREST,
        }
    }

    /// The places of up to `most` others that are not exact yet, each with its open pairs.
    pub(crate) fn unsettled(&self, most: usize) -> Vec<(usize, Vec<Pair>)> {
        self.others.iter().map(Other::open).enumerate().filter(|it| !it.1.is_empty()).take(most).collect()
    }

    /// Makes some pairs exact, and keeps the result for each dataset that then has no other.
    pub(crate) async fn settle(&mut self, wanted: Vec<(usize, Vec<Pair>)>) -> Result<()> {
        if wanted.is_empty() {
            return Ok(());
        }
        let others: Vec<_> =
            wanted.iter().map(|(place, pairs)| (self.others[*place].party.member.clone(), pairs.clone())).collect();
        let (joined, kinds) = join(&self.view, &self.own.member, &others).await?;
        self.kinds.extend(kinds);
        for ((place, _), joined) in wanted.iter().zip(joined) {
            self.others[*place].kinds.extend(joined.kinds);
            joined.measures.into_iter().for_each(|(pair, measure)| self.others[*place].learn(pair, measure));
        }
        self.keep().await
    }

    pub(super) async fn keep(&self) -> Result<()> {
        // What others have found with datasets that this user may not read stays.
        let finding = stored(&self.view, &self.own.member).await?;
        let mut kept: BTreeMap<_, _> = finding.others.into_iter().map(|it| (it.version.0, it)).collect();
        for other in self.others.iter().filter(|it| it.open().is_empty()) {
            let (version, measures) = (identity(&other.party.member), other.measures.clone().into_iter().collect());
            kept.insert(version.0, Kept { version, kinds: other.kinds.clone(), measures });
        }
        let finding = Finding { kinds: self.kinds.clone(), others: kept.into_values().collect() };
        Ok(self.view.keep_findings(&self.own.member.version, vec![(RELATED_FINDING, seal(&finding, &[])?)]).await?)
    }
}
