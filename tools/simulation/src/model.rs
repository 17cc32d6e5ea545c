//! What every version should hold.
//!
//! A version's message says which action made it. Its rows must be those that the action gives if it runs alone on
//! the version before, which is what it means for commits to be serializable.

use std::collections::{BTreeMap, BTreeSet};

use depot_core::{
    At, BranchId, CommitId, DatasetId, DatasetName, DatasetVersion, Lake, MAIN_BRANCH, Pin, Selector, VersionNumber,
    View,
};

use crate::Outcome;
use crate::actions::Action;
use crate::rows::{self, Rows};

pub type Key = (DatasetId, VersionNumber);

#[derive(Debug)]
struct Known {
    branch: BranchId,
    commit: CommitId,
    rows: Rows,
}

/// A dataset as one branch lists it.
#[derive(Debug, Clone)]
pub struct Listed {
    pub branch: String,
    pub name: DatasetName,
    pub is_table: bool,
    pub versions: Vec<Key>,
}

#[derive(Debug, Default)]
pub struct Model {
    /// By their labels.
    pub actions: BTreeMap<String, Action>,
    /// The labels of actions whose clients were told that they had changed nothing.
    pub refused: BTreeSet<String>,
    /// For each label, the commit of each version that has it.
    pub made: BTreeMap<String, Vec<CommitId>>,
    /// The pins that clients were told of, and that none has tried to remove.
    pub pins: BTreeMap<String, (DatasetName, Pin)>,
    pub listed: Vec<Listed>,
    pub erased: BTreeSet<i64>,
    versions: BTreeMap<Key, Known>,
    forks: BTreeMap<String, (BranchId, CommitId)>,
    /// Lists of files that have been read and found right. Files never change, so they only have to be there.
    verified: BTreeSet<String>,
}

impl Model {
    /// Forgets what a recovery has lost.
    pub fn truncate(&mut self, head: CommitId) {
        self.versions.retain(|_, known| known.commit <= head);
        self.forks.retain(|_, (_, fork)| *fork <= head);
        self.pins.retain(|_, (_, pin)| pin.created.commit <= head);
        self.verified.clear();
    }

    pub fn without_erased(&self, rows: &Rows) -> Rows {
        rows.iter().filter(|(key, _)| !self.erased.contains(key)).map(|(key, value)| (*key, *value)).collect()
    }

    pub fn rows(&self, key: Key) -> Outcome<Rows> {
        Ok(self.without_erased(&self.versions.get(&key).ok_or_else(|| format!("{key:?} was never seen"))?.rows))
    }

    /// The rows of a dataset on a branch just after a commit.
    fn at(&self, dataset: DatasetId, branch: BranchId, commit: CommitId) -> Option<&Rows> {
        let all = self.versions.range((dataset, VersionNumber(0))..(dataset.next(), VersionNumber(0)));
        let own = all.map(|(_, known)| known).rfind(|known| known.branch == branch && known.commit <= commit);
        let inherited = || self.at(dataset, BranchId::MAIN, self.forks.values().find(|(id, _)| *id == branch)?.1);
        own.map(|known| &known.rows).or_else(inherited)
    }

    fn merged(&self, dataset: DatasetId, branch: &str, commit: CommitId, mut main: Rows) -> Outcome<Rows> {
        let (branch, fork) = *self.forks.get(branch).ok_or("a branch was merged that was never seen")?;
        let rows =
            |branch, commit| self.at(dataset, branch, commit).map(|rows| self.without_erased(rows)).unwrap_or_default();
        let (base, ours) = (rows(BranchId::MAIN, fork), rows(branch, commit));
        for key in
            BTreeSet::from_iter(base.keys().chain(ours.keys())).into_iter().filter(|key| base.get(key) != ours.get(key))
        {
            if main.remove(key) != base.get(key).copied() {
                return Err(format!("a merge went ahead though both sides had changed {key}").into());
            }
            main.extend(ours.get(key).map(|value| (*key, *value)));
        }
        Ok(main)
    }

    fn learn_table(&mut self, found: &DatasetVersion) -> Outcome<Rows> {
        let (version, label) = (&found.version, found.version.message.clone().unwrap_or_default());
        if self.refused.contains(&label) {
            return Err(format!("{found} comes from {label}, which was refused").into());
        }
        self.made.entry(label.clone()).or_default().push(version.created.commit);
        let mut rows = self
            .at(version.dataset, version.branch, CommitId(version.created.commit.0 - 1))
            .cloned()
            .unwrap_or_default();
        match self.actions.get(&label).ok_or_else(|| format!("{found} comes from no action"))? {
            Action::Create(_, new) | Action::Replace(_, new) => rows.clone_from(new),
            Action::Insert(tables) => {
                rows.extend(tables.iter().filter(|it| it.0 == found.dataset.name).flat_map(|it| &it.1))
            }
            Action::Update(_, keys) => {
                rows.iter_mut().filter(|(key, _)| keys.has(**key)).for_each(|(_, value)| *value += 1)
            }
            Action::Delete(_, keys) => rows.retain(|key, _| !keys.has(*key)),
            Action::Copy { source, .. } => {
                rows.clone_from(&self.versions.get(source).ok_or("a lost version was copied")?.rows)
            }
            Action::Merge(branch) => rows = self.merged(version.dataset, branch, version.created.commit, rows)?,
            _ => {}
        }
        Ok(rows)
    }

    async fn learn(&mut self, view: &View, found: &DatasetVersion) -> Outcome {
        let (version, commit) = (&found.version, found.version.created.commit);
        let rows = match version.transformation {
            None => self.learn_table(found)?,
            Some(id) => {
                let input = view.transformation(id).await?.inputs[0].dataset;
                rows::transform(self.at(input, version.branch, commit).ok_or_else(|| format!("{found} has no input"))?)
            }
        };
        self.versions.insert((version.dataset, version.number), Known { branch: version.branch, commit, rows });
        Ok(())
    }

    /// Compares every version that the lake keeps with the model. Gives the files that they need.
    pub async fn compare(&mut self, lake: &Lake) -> Outcome<BTreeSet<String>> {
        let (main, mut kept, mut listed) = (lake.view().await?, BTreeMap::new(), Vec::new());
        let branches = main.branches().await?;
        self.forks.extend(branches.iter().map(|branch| (branch.name.clone(), (branch.id, branch.fork.commit))));
        let erasures = main.erasures().await?.into_iter().filter(|erasure| erasure.rows > 0);
        self.erased = erasures.filter_map(|erasure| erasure.message?.parse().ok()).collect();
        for branch in [MAIN_BRANCH].into_iter().chain(branches.iter().map(|branch| branch.name.as_str())) {
            let view = lake.on_branch(branch).await?.view().await?;
            for it in view.datasets().await? {
                let (name, mut versions) = (it.dataset.name.clone(), Vec::new());
                if it.newest.is_none() && it.dataset.transformation.is_none() {
                    return Err(format!("{name} has lost its newest version on {branch}").into());
                }
                for number in view.history(&name).await?.into_iter().map(|entry| entry.version.number) {
                    versions.push((it.dataset.id, number));
                    if let std::collections::btree_map::Entry::Vacant(slot) = kept.entry((it.dataset.id, number)) {
                        slot.insert((
                            view.clone(),
                            view.resolve(&Selector { name: name.clone(), at: At::Version(number) }).await?,
                        ));
                    }
                }
                listed.push(Listed {
                    branch: branch.to_owned(),
                    name,
                    is_table: it.dataset.transformation.is_none(),
                    versions,
                });
            }
        }
        for (label, (name, pin)) in &self.pins {
            let found = main.resolve(&Selector { name: name.clone(), at: At::Pin(label.clone()) }).await?;
            kept.insert((pin.dataset, pin.version), (main.clone(), found));
        }
        self.listed = listed;
        // An input has a lower id than what is derived from it.
        let mut new: Vec<_> =
            kept.iter().filter(|(key, _)| !self.versions.contains_key(key)).map(|(_, it)| it).collect();
        new.sort_by_key(|(_, found)| (found.version.created.commit, found.dataset.id));
        for (view, found) in new {
            self.learn(view, found).await?;
        }
        let mut needed = BTreeSet::new();
        for (key, (view, found)) in &kept {
            let Some(snapshot) = view.stored_snapshot(found).await? else {
                // Whatever is only announced must still have its inputs.
                view.recipe(found).await?;
                continue;
            };
            let files = snapshot.files().iter().flat_map(|file| file.deletes().iter().chain([file]));
            let files: Vec<_> = files.map(|file| (file.name(), file.rows())).collect();
            let (expected, fingerprint) = (self.rows(*key)?, format!("{key:?} {} {files:?}", self.erased.len()));
            if !self.verified.contains(&fingerprint) {
                let rows = rows::read(&snapshot).await?;
                if rows != expected {
                    return Err(format!("{found} has {rows:?}, and should have {expected:?}").into());
                }
                self.verified.insert(fingerprint);
            }
            needed.extend(files.into_iter().map(|(name, _)| name).filter(|name| name.starts_with("data/")));
        }
        Ok(needed)
    }
}
