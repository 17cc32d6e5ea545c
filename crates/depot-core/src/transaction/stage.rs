//! Validating a transaction against the latest commit, and turning it into changes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use depot_format::{
    Binding, BranchId, Dataset, DatasetId, DatasetKind, DatasetName, Key, Namespace, Producer, Record, Standing,
    Strength, Version,
};

use super::accounts::namespace_owner;
use super::conflicts::made;
use super::definitions::{check_virtual, protect};
use super::streams::stage_stream;
use super::{Committed, DatasetChange, Draft, Transaction, is_provisional};
use crate::commit::announce::{Causes, announce};
use crate::commit::{Operation, Staging};
use crate::error::{Cause, list};
use crate::{Error, Result};

#[async_trait]
impl Operation for Arc<Transaction> {
    type Output = Committed;

    fn has_objects(&self) -> bool {
        self.work.drafts.values().flat_map(|draft| draft.new_files()).any(|file| file.is_object())
    }

    fn tables(&self) -> Vec<(DatasetId, BranchId)> {
        let existing = self.work.drafts.values().filter(|draft| draft.base.is_some() && draft.definition.is_none());
        existing.map(|draft| (draft.id(), self.view.line().id())).collect()
    }

    async fn stage(&self, staging: &mut Staging<'_>) -> Result<Committed> {
        if let Some(name) = &self.key {
            let used = staging.txn.producer(name).await?;
            if let Some(used) = used.filter(|used| used.counts_at(staging.stamp.time)) {
                return Ok(Committed { commit: Some(used.commit), repeated: true, ..Committed::default() });
            }
            let expires = Some(staging.stamp.time.plus(staging.state.settings.key_lifetime()));
            staging.put(Record::Producer(Producer { name: name.clone(), commit: staging.stamp.commit, expires }));
        }

        let work = &self.work;
        // A transaction that changes nothing is serialized where it read.
        if work.has_changes() {
            self.view.refuse_erased(staging).await?;
            self.validate_reads(staging).await?;
        }
        self.stage_accounts(staging).await?;
        self.end_merged_branch(staging).await?;
        for name in &work.new_namespaces {
            if staging.txn.namespace(name).await?.is_some() {
                return Err(conflict(format!("creates the namespace {name:?}"), "another commit created it".into()));
            }
            let owner = namespace_owner(staging.txn, name, &staging.user).await?;
            staging.audit("create", None, || format!("the namespace {name}"));
            staging.put(Record::Namespace(Namespace::new(name, &owner)));
        }
        for (seen, _) in &work.drops {
            let mut dataset = named(staging, seen, &format!("drops {}", seen.name)).await?;
            unbind(staging, &dataset.name).await?;
            dataset.dropped = Some(staging.stamp.commit);
            staging.audit("drop", Some((&dataset, None)), String::new);
            staging.put(Record::Dataset(dataset));
        }
        let (mut ids, mut staged) = (BTreeMap::new(), Vec::new());
        for draft in work.drafts.values() {
            let dataset = self.stage_standing(staging, draft).await?;
            ids.insert(draft.id(), dataset.id);
            staged.push((draft, dataset));
        }
        let (mut causes, mut datasets) = (Causes::default(), Vec::new());
        for (draft, dataset) in staged {
            check_virtual(staging, &dataset, draft).await?;
            let dataset = stage_stream(staging, draft, dataset, &ids).await?;
            datasets.extend(self.stage_content(staging, draft, dataset, &ids, &mut causes).await?);
        }
        datasets.sort_by(|a, b| a.name.cmp(&b.name));
        // Dependents are judged as the whole transaction leaves them.
        for (dataset, dependents) in &work.drops {
            protect(staging, dataset, None, *dependents, &mut causes).await?;
        }
        for (draft, base) in
            work.drafts.values().filter(|it| it.is_reshaped()).filter_map(|it| Some((it, it.base.as_ref()?)))
        {
            protect(
                staging,
                &draft.dataset,
                Some([&base.schema.shown(), &draft.schema.shown()]),
                draft.dependents,
                &mut causes,
            )
            .await?;
        }
        for name in &work.dropped_namespaces {
            self.stage_namespace_drop(staging, name).await?;
        }
        announce(staging, causes, self.message.as_deref()).await?;
        let dropped = work.drops.iter().map(|(dataset, _)| dataset.name.clone()).collect();
        Ok(Committed {
            commit: staging.has_changes().then_some(staging.stamp.commit),
            repeated: false,
            datasets,
            dropped,
        })
    }
}

fn conflict(ours: String, theirs: String) -> Error {
    Cause::Conflict { ours, theirs, read: None }.into()
}

impl Draft {
    pub(super) fn is_renamed(&self) -> bool {
        self.base.as_ref().is_some_and(|base| base.listing.dataset.name != self.dataset.name)
    }
}

impl Transaction {
    async fn validate_reads(&self, staging: &mut Staging<'_>) -> Result<()> {
        if staging.state.head == self.view.head() {
            return Ok(());
        }
        let absent = self.absent.lock().clone();
        for name in absent {
            if let Some(taken) = staging.txn.binding(staging.line.id(), &name, staging.state.head.commit).await?
                && taken.from > self.view.head().commit
            {
                return Err(conflict(format!("found no {name}"), format!("commit {} has taken that name", taken.from)));
            }
        }
        let mut moved = Vec::new();
        for (id, read) in &self.reads {
            let (name, number) = (&read.version.dataset.name, read.version.version.number);
            let draft = self.work.drafts.get(id).map(AsRef::as_ref);
            let ours = format!("read version {number} of {name}");
            let base = draft.and_then(|draft| Some(&draft.base.as_ref()?.listing.dataset));
            let dropped = self.work.drops.iter().map(|(dropped, _)| dropped).find(|dropped| dropped.id == *id);
            let now = named(staging, base.or(dropped).unwrap_or(&read.version.dataset), &ours).await?;
            let Some(newest) = staging.newest(*id).await? else { continue };
            if read.has_moved(&now, &newest, draft) {
                moved.push(*id);
            } else if newest.number != number
                && let Some(why) = read.outdated_by(&newest, draft, staging).await?
            {
                return Err(read.conflict(&newest, &why));
            }
        }
        if moved.is_empty() { Ok(()) } else { Err(Cause::Moved(moved).into()) }
    }

    /// A conflict that a merge would meet again on its next try.
    pub(super) fn lasting_conflict(&self, ours: String, theirs: String) -> Error {
        match &self.merged {
            Some(it) => {
                Cause::MergeConflict { branch: it.name.clone(), reason: format!("it {ours}, but {theirs}") }.into()
            }
            None => conflict(ours, theirs),
        }
    }

    async fn end_merged_branch(&self, staging: &mut Staging<'_>) -> Result<()> {
        let Some(mut branch) = self.merged.clone() else { return Ok(()) };
        if staging.txn.branch(branch.id).await?.as_ref() != Some(&branch) {
            return Err(conflict(format!("merges the branch {:?}", branch.name), "that has changed meanwhile".into()));
        }
        branch.dropped = Some(staging.stamp.commit);
        staging.audit("branch", None, || format!("merged {}", branch.name));
        staging.put(Record::Branch(branch));
        Ok(())
    }

    /// Makes a draft's dataset, or changes its name and whatever else is not in a version.
    async fn stage_standing(&self, staging: &mut Staging<'_>, draft: &Draft) -> Result<Dataset> {
        let wanted = &draft.dataset;
        let Some(seen) = draft.base.as_ref().map(|base| &base.listing.dataset) else {
            let dataset = match is_provisional(wanted.id.0) {
                true => Dataset::new(
                    DatasetId(staging.next_id()),
                    wanted.name.clone(),
                    wanted.kind,
                    &wanted.owner,
                    staging.stamp,
                ),
                false => staging.finder().by_id(wanted.id).await?.dataset,
            };
            let mut dataset = dataset.with_standing(wanted.standing());
            dataset.last_field_id = dataset.last_field_id.max(wanted.last_field_id);
            (dataset.upkeep, dataset.pipeline, dataset.cloned) =
                (wanted.upkeep, wanted.pipeline.clone(), wanted.cloned);
            if dataset.kind == DatasetKind::Derived && dataset.references == Strength::Strong {
                staging.adds_reference();
            }
            self.bind(staging, &dataset, format!("creates {}", wanted.name)).await?;
            return Ok(dataset);
        };
        let ours = format!("changes {}", seen.name);
        let before = named(staging, seen, &ours).await?;
        fn pick<T: PartialEq + Clone>(wanted: &T, seen: &T, now: &T) -> T {
            if wanted == seen { now } else { wanted }.clone()
        }
        let mut dataset = before.clone().with_standing(Standing {
            name: pick(&wanted.name, &seen.name, &before.name),
            comment: pick(&wanted.comment, &seen.comment, &before.comment),
            frozen: pick(&wanted.frozen, &seen.frozen, &before.frozen),
            references: pick(&wanted.references, &seen.references, &before.references),
            is_virtual: pick(&wanted.is_virtual, &seen.is_virtual, &before.is_virtual),
            ..before.standing()
        });
        dataset.pipeline = pick(&wanted.pipeline, &seen.pipeline, &before.pipeline);
        let [wanted, seen, now] = [wanted, seen, &before].map(|it| it.upkeep.max_staleness_millis);
        dataset.upkeep.max_staleness_millis = pick(&wanted, &seen, &now);
        if dataset.name != before.name {
            unbind(staging, &before.name).await?;
            self.bind(staging, &dataset, format!("renames {} to {}", before.name, dataset.name)).await?;
        }
        if (dataset.references, dataset.upkeep) != (before.references, before.upkeep) {
            staging.adds_reference();
        }
        if dataset != before {
            let renamed = (dataset.name != before.name).then(|| format!("renamed from {}", before.name));
            staging.audit("change", Some((&dataset, None)), || renamed.unwrap_or("its comment or policy".to_owned()));
            staging.put(Record::Dataset(dataset.clone()));
        }
        Ok(dataset)
    }

    /// Whether the transaction takes its name from a dataset.
    fn frees_name_of(&self, id: DatasetId) -> bool {
        self.work.has_touched(id) && self.work.drafts.get(&id).is_none_or(|draft| draft.is_renamed())
    }

    async fn bind(&self, staging: &mut Staging<'_>, dataset: &Dataset, ours: String) -> Result<()> {
        let (name, branch, namespace) = (&dataset.name, staging.line.id(), dataset.name.namespace().to_owned());
        if !self.work.new_namespaces.contains(&namespace) && staging.txn.namespace(&namespace).await?.is_none() {
            return Err(conflict(ours, "its namespace has been dropped".into()));
        }
        let taken = staging.txn.binding(branch, name, staging.state.head.commit).await?;
        if let Some(taken) = taken.filter(|taken| !self.frees_name_of(taken.dataset)) {
            return Err(self.lasting_conflict(ours, format!("commit {} has taken that name", taken.from)));
        }
        let from = staging.stamp.commit;
        staging.put(Record::Binding(Binding { branch, name: name.clone(), from, to: None, dataset: dataset.id }));
        Ok(())
    }

    /// Makes a draft's version. Gives nothing for a dataset that was only renamed or the like.
    async fn stage_content(
        &self,
        staging: &mut Staging<'_>,
        draft: &Draft,
        dataset: Dataset,
        ids: &BTreeMap<DatasetId, DatasetId>,
        causes: &mut Causes,
    ) -> Result<Option<DatasetChange>> {
        let parent = if draft.base.is_some() { staging.newest(dataset.id).await? } else { None };
        let version = parent.as_ref().map_or(dataset.last_version, |parent| parent.number);
        let unchanged =
            DatasetChange { name: dataset.name.clone(), version, is_new: false, added: 0, changed: 0, removed: 0 };
        if !draft.makes_version() {
            return Ok((!draft.has_changes()).then_some(unchanged));
        }
        if !relies_on_no_changed_schema(staging, draft, &dataset, parent.as_ref()).await? {
            let what = if draft.definition.is_some() { "definition" } else { "schema" };
            let by = parent.as_ref().map(|parent| format!(": {}", made(parent))).unwrap_or_default();
            return Err(conflict(format!("writes {}", dataset.name), format!("its {what} has changed{by}")));
        }
        let new = DatasetChange { version: dataset.last_version.next(), is_new: true, ..unchanged.clone() };
        if let Some(definition) = &draft.definition {
            return Ok(Some(if self.define(staging, dataset, (draft, definition), ids, causes).await? {
                new
            } else {
                unchanged
            }));
        }
        let tally = draft.tally(parent.as_ref().and_then(Version::stored).map_or(0, |stored| stored.rows));
        if !draft.is_reshaped() && tally == Default::default() {
            return Ok(Some(unchanged));
        }
        causes.changed.insert(
            dataset.id,
            draft.base.as_ref().is_none_or(|base| !base.schema.shown().has_columns_of(&draft.schema.shown())),
        );
        self.write_table(staging, dataset, parent, draft).await?;
        let tally = draft.summary.map_or(tally, |(_, tally)| tally);
        Ok(Some(DatasetChange { added: tally.added, changed: tally.changed, removed: tally.removed, ..new }))
    }

    async fn stage_namespace_drop(&self, staging: &mut Staging<'_>, namespace: &str) -> Result<()> {
        let (head, is_inside) = (staging.state.head.commit, |name: &DatasetName| name.namespace() == namespace);
        let mut bindings = staging.txn.bindings_at(staging.line.id(), head).await?;
        bindings.retain(|binding| !self.work.has_touched(binding.dataset));
        let names = bindings.into_iter().map(|binding| binding.name).chain(self.work.names());
        let mut inside: BTreeSet<String> = names.filter(is_inside).map(|name| name.to_string()).collect();
        for branch in staging.txn.branches().await?.into_iter().filter(|branch| branch.dropped.is_none()) {
            let names = staging.txn.bindings_at(branch.id, head).await?.into_iter().map(|binding| binding.name);
            inside.extend(names.filter(is_inside).map(|name| format!("{name} on the branch {:?}", branch.name)));
        }
        if !inside.is_empty() {
            let datasets = list(&Vec::from_iter(inside));
            return Err(Cause::NamespaceInUse { namespace: namespace.to_owned(), datasets }.into());
        }
        staging.audit("drop", None, || format!("the namespace {namespace}"));
        staging.remove(Key::Namespace { name: namespace.to_owned() });
        Ok(())
    }
}

/// Whether a draft is still right. Rows that were written for one schema fit a later one that only allows more.
async fn relies_on_no_changed_schema(
    staging: &mut Staging<'_>,
    draft: &Draft,
    now: &Dataset,
    newest: Option<&Version>,
) -> Result<bool> {
    let Some(base) = &draft.base else { return Ok(true) };
    let seen = &base.listing.dataset;
    if draft.dataset.last_field_id > seen.last_field_id && now.last_field_id != seen.last_field_id {
        return Ok(false);
    }
    if draft.definition.is_some() {
        return Ok(now.transformation == seen.transformation);
    }
    let Some(id) = newest.and_then(|newest| newest.schema) else { return Ok(false) };
    let schema = staging.schema(id).await?;
    let kept = || BTreeSet::from_iter(schema.all_fields().iter().map(|field| field.id));
    Ok(schema == base.schema
        || !draft.is_reshaped()
            && schema.accepts_rows_of(&base.schema)
            && schema.has_defaults_of(&base.schema)
            && kept().is_superset(&base.schema.all_fields().iter().map(|field| field.id).collect()))
}

/// A dataset that the transaction relies on, as it is now.
async fn current(staging: &mut Staging<'_>, id: DatasetId, ours: &str) -> Result<Dataset> {
    match staging.dataset(id).await? {
        Some(dataset) if dataset.dropped.is_none() => Ok(dataset),
        Some(Dataset { dropped: Some(commit), .. }) => {
            Err(conflict(ours.to_owned(), format!("commit {commit} dropped it")))
        }
        _ => Err(conflict(ours.to_owned(), "it has been dropped".into())),
    }
}

/// [`current`], where the transaction also relies on its name.
async fn named(staging: &mut Staging<'_>, seen: &Dataset, ours: &str) -> Result<Dataset> {
    match current(staging, seen.id, ours).await? {
        now if now.name == seen.name => Ok(now),
        now => Err(conflict(ours.to_owned(), format!("it has been renamed to {}", now.name))),
    }
}

async fn unbind(staging: &mut Staging<'_>, name: &DatasetName) -> Result<()> {
    if let Some(binding) = staging.txn.binding(staging.line.id(), name, staging.state.head.commit).await? {
        staging.put(Record::Binding(Binding { to: Some(staging.stamp.commit), ..binding }));
    }
    Ok(())
}
