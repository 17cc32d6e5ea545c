//! The first step of collection: commits that retire and evict versions.
//!
//! The plan is made outside the commit lock. Each commit checks that no reference has been added since; if
//! they keep coming, those who add them are made to wait. Only if commits keep announcing versions from one that
//! is to go, which takes a frozen input, is the plan made under the lock.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use async_trait::async_trait;
use depot_catalog::{LakeState, Txn};
use depot_format::{CommitId, Dataset, DatasetId, Key, Record, Timestamp, Transformation, Version, VersionNumber};

use super::plan::{Graph, Plan, Reason};
use super::settled::settled;
use super::{GcReport, KeptVersion, VersionName, each_version};
use crate::commit::{Operation, REFERENCES, Staging};
use crate::materialize::evict;
use crate::{Lake, Result, View};

/// The most versions in one commit, so that writers never wait long.
pub(super) const BATCH: usize = 2000;
const TRIES: usize = 4;
const TRIES_WITHOUT_TURN: usize = 2;

/// Which versions a survey has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Detail {
    Everything,
    /// It may leave out those that can be neither collected nor evicted.
    WhatMayGo,
}

/// A plan, and the lake that it was made from.
pub(super) struct Survey {
    head: CommitId,
    pub datasets: HashMap<DatasetId, Dataset>,
    pub graph: Graph,
    pub plan: Plan,
}

#[derive(Debug, Clone, Copy)]
struct Step {
    dataset: DatasetId,
    number: VersionNumber,
    is_eviction: bool,
    /// It is the newest version of a dataset that others can still announce from.
    is_readable: bool,
}

impl Survey {
    pub async fn take(txn: &mut Txn, state: &LakeState, now: Timestamp, detail: Detail) -> Result<Self> {
        Self::of(txn, state, now, detail, None).await
    }

    /// With `roots`, it has only those datasets and what is downstream of them, which is all that can hold them.
    async fn of(
        txn: &mut Txn,
        state: &LakeState,
        now: Timestamp,
        detail: Detail,
        roots: Option<HashSet<DatasetId>>,
    ) -> Result<Self> {
        let (mut graph, mut datasets) = (Graph::default(), HashMap::new());
        let mut pins = HashMap::<_, Vec<_>>::new();
        txn.pins().await?.into_iter().for_each(|pin| pins.entry(pin.dataset).or_default().push(pin));
        let mut members = HashMap::<_, Vec<_>>::new();
        for branch in txn.branches().await? {
            for member in txn.members(branch.id).await? {
                members.entry(member.dataset).or_default().push(branch.id);
            }
            graph.branches.insert(branch.id, branch);
        }
        let (mut all, mut definitions) = (txn.datasets().await?, HashMap::new());
        for dataset in all.iter().filter(|it| it.transformation.is_some()) {
            definitions.insert(dataset.id, txn.transformations_of(dataset.id).await?);
        }
        if let Some(mut reached) = roots {
            let reads = |all: &[Transformation], reached: &HashSet<_>| {
                all.iter().flat_map(|it| &it.inputs).any(|it| reached.contains(&it.dataset))
            };
            while definitions.iter().fold(false, |grew, (id, all)| grew | (reads(all, &reached) && reached.insert(*id)))
            {
            }
            all.retain(|it| reached.contains(&it.id));
        }
        let is_brief = detail == Detail::WhatMayGo && graph.branches.is_empty();
        let settled = if is_brief { settled(&all, &definitions) } else { HashSet::new() };
        for dataset in all {
            let (is_settled, mut versions) = (settled.contains(&dataset.id), Vec::new());
            let mut transformations = definitions.remove(&dataset.id).unwrap_or_default();
            if !is_settled || dataset.transformation.is_some() {
                let matters = |it: &Version| it.retired.is_none() && (!is_settled || it.stored().is_some());
                each_version(txn, dataset.id, |version| versions.extend(Some(version).filter(matters))).await?;
            }
            // Their inputs stay, and are not in the graph.
            transformations.iter_mut().filter(|_| is_settled).for_each(|it| it.inputs.clear());
            let (pins, members) =
                (pins.remove(&dataset.id).unwrap_or_default(), members.remove(&dataset.id).unwrap_or_default());
            versions.sort_unstable_by_key(|version| (version.branch, version.number));
            for line in versions.chunk_by(|a, b| a.branch == b.branch) {
                graph.add(&dataset, line, &transformations, &pins, &members, now);
            }
            datasets.insert(dataset.id, dataset);
        }
        let plan = graph.plan(now, state.settings.evict_after());
        Ok(Self { head: state.head.commit, datasets, graph, plan })
    }

    fn name(&self, dataset: DatasetId, version: VersionNumber) -> VersionName {
        VersionName { dataset: self.datasets[&dataset].name.clone(), version }
    }

    fn steps(&self) -> Vec<Step> {
        let step = |index: &usize, is_eviction: bool| {
            let node = &self.graph.nodes[*index];
            let is_readable = !is_eviction && node.is_newest && self.datasets[&node.dataset].dropped.is_none();
            Step { dataset: node.dataset, number: node.number, is_eviction, is_readable }
        };
        self.plan
            .collect
            .iter()
            .map(|index| step(index, false))
            .chain(self.plan.evict.iter().map(|index| step(index, true)))
            .collect()
    }

    fn report(&self, steps: &[Step], report: &mut GcReport) {
        for step in steps {
            let list = if step.is_eviction { &mut report.evicted } else { &mut report.collected };
            list.push(self.name(step.dataset, step.number));
        }
    }

    /// Reports what the plan would do, and gives the versions that would lose their rows.
    pub fn pretend(&self, report: &mut GcReport) -> HashSet<(DatasetId, VersionNumber)> {
        let steps = self.steps();
        self.report(&steps, report);
        steps.iter().map(|step| (step.dataset, step.number)).collect()
    }

    pub fn explain(&self) -> Vec<KeptVersion> {
        let name = |index: usize| self.name(self.graph.nodes[index].dataset, self.graph.nodes[index].number);
        let explain = |(index, kept): (usize, &Option<(Reason, bool)>)| {
            let (reason, held) = kept.as_ref()?;
            let reason = match reason {
                Reason::Newest => "it is the newest".to_owned(),
                Reason::Retained => {
                    format!("its retention is {}", self.datasets[&self.graph.nodes[index].dataset].retention)
                }
                Reason::Scheduled => "it is the last result of its schedule".to_owned(),
                Reason::Pinned(label, strength) => format!("it has the {strength} pin {label:?}"),
                Reason::Branch(id) => format!("the branch {:?} has it", self.graph.branches[id].name),
                Reason::Upstream(reader) => format!("{} is computed from it", name(*reader)),
            };
            Some(KeptVersion { version: name(index), held: *held, reason })
        };
        self.plan.kept.iter().enumerate().filter_map(explain).collect()
    }
}

impl View {
    /// The versions of some datasets, and of those downstream, that a strong reference holds now.
    #[doc(hidden)]
    pub async fn held(&self, datasets: HashSet<DatasetId>) -> Result<BTreeSet<(DatasetId, VersionNumber)>> {
        let mut txn = self.shared().catalog.snapshot().await?;
        let (state, now) = (txn.state().await?, self.lake().now());
        let Survey { graph, plan, .. } = Survey::of(&mut txn, &state, now, Detail::Everything, Some(datasets)).await?;
        let held = graph.nodes.iter().zip(plan.kept).filter(|(_, kept)| matches!(kept, Some((_, true))));
        Ok(held.map(|(node, _)| (node.dataset, node.number)).collect())
    }
}

pub(super) async fn survey(lake: &Lake, detail: Detail) -> Result<Survey> {
    let mut txn = lake.shared.catalog.snapshot().await?;
    let state = txn.state().await?;
    Survey::take(&mut txn, &state, lake.now(), detail).await
}

/// Carries out a plan, and gives the last one that it made.
pub(super) async fn retire(lake: &Lake, report: &mut GcReport, detail: Detail) -> Result<Survey> {
    let mut _turn = None;
    'tries: for tries in 0..TRIES {
        if tries == TRIES_WITHOUT_TURN {
            _turn = Some(lake.take_turn(REFERENCES).await?);
            // A commit that looked for the turn before it was taken has ended once the lock is free.
            lake.shared.catalog.lock().await?;
        }
        let survey = survey(lake, detail).await?;
        let steps = survey.steps();
        for (index, batch) in steps.chunks(BATCH).enumerate() {
            lake.shared.environment.progress("collecting versions", index * BATCH, Some(steps.len()));
            if !lake.shared.commit(Retire { planned: survey.head, steps: batch.to_vec() }).await? {
                continue 'tries;
            }
            survey.report(batch, report);
        }
        return Ok(survey);
    }
    let survey = lake.shared.commit(PlanAndRetire(detail)).await?;
    survey.pretend(report);
    Ok(survey)
}

struct Retire {
    planned: CommitId,
    steps: Vec<Step>,
}

#[async_trait]
impl Operation for Retire {
    /// False if the plan is out of date.
    type Output = bool;

    async fn stage(&self, staging: &mut Staging<'_>) -> Result<bool> {
        if staging.state.reference_commit > self.planned {
            return Ok(false);
        }
        for step in self.steps.iter().filter(|step| step.is_readable) {
            for (reader, _) in staging.txn.readers(step.dataset).await? {
                if staging.newest(reader).await?.is_some_and(|newest| newest.created.commit > self.planned) {
                    return Ok(false);
                }
            }
        }
        stage_steps(staging, &self.steps).await.map(|()| true)
    }
}

struct PlanAndRetire(Detail);

#[async_trait]
impl Operation for PlanAndRetire {
    type Output = Survey;

    async fn stage(&self, staging: &mut Staging<'_>) -> Result<Survey> {
        let survey = Survey::take(staging.txn, &staging.state, staging.shared.environment.now(), self.0).await?;
        stage_steps(staging, &survey.steps()).await?;
        Ok(survey)
    }
}

async fn stage_steps(staging: &mut Staging<'_>, steps: &[Step]) -> Result<()> {
    let mut datasets = BTreeMap::<DatasetId, BTreeMap<VersionNumber, bool>>::new();
    for step in steps {
        datasets.entry(step.dataset).or_default().insert(step.number, step.is_eviction);
    }
    for (dataset, is_eviction) in datasets {
        let numbers: Vec<VersionNumber> = is_eviction.keys().copied().collect();
        for mut version in staging.txn.versions_numbered(dataset, &numbers).await? {
            match is_eviction.get(&version.number) {
                _ if version.retired.is_some() => {}
                Some(true) if version.stored().is_some() => evict(staging, version).await?,
                Some(false) => {
                    version.retired = Some(staging.stamp.commit);
                    staging.put(Record::Version(version));
                }
                _ => {}
            }
        }
        for pin in staging.txn.pins_of(dataset).await? {
            if is_eviction.get(&pin.version) == Some(&false) {
                staging.remove(Key::Pin { dataset, holder: pin.holder, label: pin.label });
            }
        }
    }
    Ok(())
}
