//! Who pays for each file. It follows from what collection would keep, and so is worked out from the same graph.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use depot_catalog::{LakeState, Txn};
use depot_format::{
    BranchId, CommitId, Dataset, DatasetId, Entry, FileId, OPERATOR, Strength, Timestamp, VersionNumber,
};

use super::plan::Node;
use super::retire::{Detail, Survey};
use crate::Result;
use crate::owners::{Right, Rights};

const PAGE: u64 = 2000;

/// Some nodes of one dataset.
type Run = (DatasetId, Range<usize>);

/// What a new strong reference would hold, with all that is upstream of it.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Held {
    Version(DatasetId, VersionNumber),
    Newest(DatasetId),
    /// The versions within a dataset's retention.
    Retained(DatasetId),
}

/// The kinds of claim on a file. It is charged to one of the first kind that it has.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Owner,
    Holder,
    Weak,
    Waiting,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Why<'a> {
    Retention,
    Pin(DatasetId, VersionNumber, &'a str),
    Downstream(DatasetId),
    Schedule(DatasetId),
    Branch(BranchId),
    Asked,
    WeaklyKept,
    Waiting,
}

/// The least of a file's claims pays for it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Claim<'a> {
    rank: Rank,
    /// How many steps downstream the reference is.
    distance: u32,
    since: CommitId,
    payer: &'a str,
    why: Why<'a>,
    /// The dataset that has the file.
    dataset: Option<DatasetId>,
}

/// Some files of one dataset that one owner pays for, for one reason.
pub(crate) struct Line<'a> {
    pub payer: &'a str,
    pub dataset: Option<&'a Dataset>,
    pub reason: String,
    /// Nothing keeps them, so they count against no quota.
    pub is_waiting: bool,
    pub files: u64,
    pub bytes: u64,
}

/// The versions of a lake, and the sizes of their files.
pub(crate) struct Ledger {
    survey: Survey,
    /// Each file's size, and the runs of nodes that have it.
    files: HashMap<FileId, (u64, Vec<Run>)>,
    rights: HashMap<String, Rights>,
    is_split: bool,
}

/// Keeps the least claim of each payer.
fn add<'a>(claims: &mut Vec<Claim<'a>>, new: Claim<'a>) {
    match claims.iter_mut().find(|it| it.payer == new.payer) {
        Some(known) => *known = new.min(*known),
        None => claims.push(new),
    }
}

impl Ledger {
    /// `txn` must see one commit.
    pub async fn take(txn: &mut Txn, state: &LakeState, now: Timestamp) -> Result<Self> {
        let (survey, mut files, mut after) =
            (Survey::take(txn, state, now, Detail::Everything).await?, HashMap::new(), FileId(0));
        while let page @ [.., (last, _)] = txn.file_sizes(after, PAGE).await?.as_slice() {
            files.extend(page.iter().map(|(id, bytes)| (*id, (*bytes, Vec::new()))));
            after = *last;
        }
        for id in survey.datasets.keys() {
            for entry in txn.entries_of(*id).await? {
                files.entry(entry.file).and_modify(|file| file.1.push((*id, nodes_of(&survey, &entry))));
            }
        }
        let rights = txn.owners().await?.into_iter().map(|it| (it.name.clone(), Rights::of(it))).collect();
        Ok(Self { survey, files, rights, is_split: state.settings.splits_charges() })
    }

    fn dataset(&self, id: DatasetId) -> &Dataset {
        &self.survey.datasets[&id]
    }

    fn is_shared(&self, id: DatasetId, with: &str) -> bool {
        self.rights.get(with).is_none_or(|rights| rights.over(self.dataset(id)) >= Right::Read)
    }

    /// The strong references on a version itself.
    fn references<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = Claim<'a>> {
        let (id, owner) = (node.dataset, self.dataset(node.dataset).owner.as_str());
        let pins = node.pins.iter().filter(|pin| pin.strength == Strength::Strong);
        let pins =
            pins.map(move |pin| (pin.created.commit, pin.holder.as_str(), Why::Pin(id, pin.version, &pin.label)));
        let branch = node.held_by.and_then(|id| self.survey.graph.branches.get(&id));
        pins.chain((node.own == Some(Strength::Strong)).then_some((node.commit, owner, Why::Downstream(id))))
            .chain(node.is_scheduled.then_some((node.commit, owner, Why::Schedule(id))))
            .chain(branch.map(|it| (it.fork.commit, it.owner.as_str(), Why::Branch(it.id))))
            .map(move |(since, payer, why)| Claim {
                rank: Rank::Holder,
                distance: 0,
                since,
                payer,
                why,
                dataset: Some(id),
            })
    }

    /// For each version, the nearest and oldest strong reference of each owner who holds it.
    fn holders(&self) -> Vec<Vec<Claim<'_>>> {
        let graph = &self.survey.graph;
        let mut holders = vec![Vec::new(); graph.nodes.len()];
        for index in graph.upstream_first().into_iter().rev() {
            let node = &graph.nodes[index];
            self.references(node).for_each(|claim| add(&mut holders[index], claim));
            for (input, claim) in
                holders[index].clone().into_iter().flat_map(|it| node.inputs.iter().map(move |at| (*at, it)))
            {
                let dataset = Some(graph.nodes[input].dataset);
                add(&mut holders[input], Claim { distance: claim.distance + 1, dataset, ..claim });
            }
        }
        holders
    }

    /// Those who share the charge for a file that these runs of versions have.
    fn payers<'a>(&'a self, runs: &[Run], holders: &[Vec<Claim<'a>>]) -> Vec<Claim<'a>> {
        let mut claims = Vec::new();
        for (id, run) in runs {
            let dataset = self.dataset(*id);
            let (since, payer) = (dataset.created.commit, dataset.owner.as_str());
            let own = Claim { rank: Rank::Owner, distance: 0, since, payer, why: Why::Retention, dataset: Some(*id) };
            if run.is_empty() {
                add(&mut claims, Claim { rank: Rank::Waiting, why: Why::Waiting, ..own });
            }
            // Retention holds the latest versions, so this seldom goes far.
            for index in run.clone().rev() {
                let node = &self.survey.graph.nodes[index];
                if node.own == Some(Strength::Strong) {
                    add(&mut claims, own);
                    break;
                }
                // Whoever has lost access to a result could not evict it, and so pays for it no longer.
                let asker = node.asker.as_deref().filter(|asker| self.is_shared(*id, asker));
                let (rank, why) = match (&self.survey.plan.kept[index], asker) {
                    (None, _) => (Rank::Waiting, Why::Waiting),
                    (_, Some(_)) => (Rank::Weak, Why::Asked),
                    (_, None) => (Rank::Weak, Why::WeaklyKept),
                };
                add(&mut claims, Claim { rank, why, since: node.commit, payer: asker.unwrap_or(payer), ..own });
                holders[index].iter().for_each(|claim| add(&mut claims, *claim));
            }
        }
        claims.sort();
        let sharing = claims.iter().take_while(|it| self.is_split && it.rank == Rank::Holder).count();
        claims.truncate(sharing.max(1));
        if claims.is_empty() {
            let (rank, since, why) = (Rank::Waiting, CommitId(0), Why::Waiting);
            claims.push(Claim { rank, distance: 0, since, payer: OPERATOR, why, dataset: None });
        }
        claims
    }

    /// Every byte of every file is in exactly one of these.
    pub fn lines(&self) -> Vec<Line<'_>> {
        let (holders, mut totals) = (self.holders(), BTreeMap::<_, (u64, u64)>::new());
        for (bytes, runs) in self.files.values() {
            let payers = self.payers(runs, &holders);
            let count = payers.len() as u64;
            for (claim, place) in payers.into_iter().zip(0..) {
                let total = totals.entry((claim.payer, claim.dataset, claim.why)).or_default();
                *total = (total.0 + 1, total.1 + bytes / count + u64::from(place < bytes % count));
            }
        }
        let lines = totals.into_iter().map(|((payer, dataset, why), (files, bytes))| {
            let dataset = dataset.map(|id| self.dataset(id));
            Line { payer, dataset, reason: self.explain(why, payer), is_waiting: why == Why::Waiting, files, bytes }
        });
        lines.collect()
    }

    fn explain(&self, why: Why<'_>, payer: &str) -> String {
        let name =
            |id| if self.is_shared(id, payer) { self.dataset(id).name.to_string() } else { "(hidden)".to_owned() };
        match why {
            Why::Retention => "its retention".to_owned(),
            Why::Pin(id, version, label) => format!("the pin {label:?} on {}@{version}", name(id)),
            Why::Downstream(id) => format!("the strong references of {}", name(id)),
            Why::Schedule(id) => format!("the schedule of {}", name(id)),
            Why::Branch(id) => format!("the branch {:?}", self.survey.graph.branches[&id].name),
            Why::Asked => "asked for the result".to_owned(),
            Why::WeaklyKept => "kept weakly".to_owned(),
            Why::Waiting => "waits for garbage collection".to_owned(),
        }
    }

    /// What `owner` could come to pay for: the files that they pay for or hold already, and those that `new` would add.
    pub fn exposure(&self, owner: &str, new: &[Held]) -> (u64, u64) {
        let (graph, holders) = (&self.survey.graph, self.holders());
        let is_root = |node: &Node| {
            new.iter().any(|held| match *held {
                Held::Version(id, number) => (node.dataset, node.number) == (id, number),
                Held::Newest(id) => node.dataset == id && node.is_newest,
                Held::Retained(id) => node.dataset == id && node.own.is_some(),
            })
        };
        let mut unseen: Vec<usize> = (0..graph.nodes.len()).filter(|index| is_root(&graph.nodes[*index])).collect();
        let mut wanted = HashSet::new();
        while let Some(index) = unseen.pop() {
            unseen.extend(wanted.insert(index).then_some(&graph.nodes[index].inputs).into_iter().flatten());
        }
        let held = counts(holders.iter().map(|claims| claims.iter().any(|it| it.payer == owner)));
        let wanted = counts((0..graph.nodes.len()).map(|index| wanted.contains(&index)));
        let (mut known, mut added) = (0, 0);
        for (bytes, runs) in self.files.values() {
            let is_in = |counts: &[usize]| runs.iter().any(|(_, run)| counts[run.end] > counts[run.start]);
            if is_in(&held) || self.payers(runs, &holders).iter().any(|it| it.payer == owner && it.rank < Rank::Waiting)
            {
                known += bytes;
            } else if is_in(&wanted) {
                added += bytes;
            }
        }
        (known, added)
    }
}

/// How many of the flags before each place are set.
fn counts(flags: impl Iterator<Item = bool>) -> Vec<usize> {
    let mut counts = vec![0];
    flags.for_each(|flag| counts.push(counts[counts.len() - 1] + usize::from(flag)));
    counts
}

fn nodes_of(survey: &Survey, entry: &Entry) -> Range<usize> {
    let span = survey.graph.spans.get(&(entry.dataset, entry.branch)).cloned().unwrap_or_default();
    let place = |number| span.start + survey.graph.nodes[span.clone()].partition_point(|node| node.number < number);
    place(entry.from)..entry.to.map_or(span.end, place)
}
