//! The commit of an erasure.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use depot_format::{
    Content, DataFile, Dataset, DatasetId, DatasetKind, DatasetName, Entry, Erasure, FileId, OPERATOR, Record,
    TransformationId, Version, VersionNumber,
};
use roaring::RoaringTreemap;

use super::rewrite::{Replacement, Rewritten, below, may_have};
use super::{EraseOptions, Erased};
use crate::commit::{Operation, Staging};
use crate::error::Cause;
use crate::materialize::evict;
use crate::owners::Right;
use crate::write::NewFile;
use crate::{Result, View};

pub(super) struct Erase {
    pub view: View,
    pub table: Dataset,
    pub options: EraseOptions,
    pub ids: RoaringTreemap,
    pub first_unseen: FileId,
    pub rewritten: Rewritten,
}

#[async_trait]
impl Operation for Erase {
    /// Absent if a commit since the search has moved one of the rows, or deleted from one of the files.
    type Output = Option<Erased>;

    fn has_objects(&self) -> bool {
        true
    }

    async fn stage(&self, staging: &mut Staging<'_>) -> Result<Option<Erased>> {
        let (Rewritten { replacements, released }, mut after) = (&self.rewritten, FileId(self.first_unseen.0 - 1));
        while let page @ [.., (last, _)] = staging.txn.all_files(after, 1000).await?.as_slice() {
            let is_missed = |file: &DataFile| {
                file.target.is_some_and(|target| replacements.contains_key(&target)) || may_have(file, &self.ids)
            };
            if page.iter().any(|(file, _)| is_missed(file)) {
                return Ok(None);
            }
            after = last.id;
        }
        if !staging.txn.entries_naming(released).await?.is_empty() {
            return Ok(None);
        }
        // A rewrite during the search may have moved rows out of its sight.
        let table = staging.dataset(self.table.id).await?;
        if table.is_none_or(|table| table.rewritten > Some(self.view.head().commit)) {
            return Ok(None);
        }
        let leases = replacements.values().flat_map(|it| &it.new).filter_map(NewFile::lease);
        staging.check_leases(leases.chain([self.view.hold().lease()]).collect()).await?;

        let mut erased = Erased { commit: Some(staging.stamp.commit), rows: self.ids.len(), ..Erased::default() };
        let sharers = self.evict_sharers(staging, &mut erased).await?;
        let losses = self.swap_entries(staging, &sharers, &mut erased).await?;
        self.require_rights(staging, losses.keys().chain(&sharers).copied().collect()).await?;
        for (dataset, losses) in &losses {
            let revised = revise_table(staging, *dataset, losses).await?;
            let name = mark(staging, *dataset, &revised, &mut erased).await?;
            erased.tables.extend((!revised.is_empty()).then_some((name, revised.len() as u64)));
        }
        let descendants = evict_descendants(staging, losses.keys().copied().collect(), &mut erased).await?;
        let datasets: BTreeSet<DatasetId> =
            losses.into_keys().chain(descendants).chain(sharers).chain([self.table.id]).collect();
        hide_others(staging, &datasets, &mut erased).await?;
        staging.audit("erase", Some((&self.table, None)), || format!("rows: {}", self.ids.len()));
        let mut record = Erasure::new(staging.stamp, &staging.user, self.table.name.clone(), self.ids.len());
        (record.columns, record.message) = (self.options.columns.clone(), self.options.message.clone());
        record.datasets = datasets.into_iter().collect();
        staging.put(Record::Erasure(record));
        Ok(Some(erased))
    }
}

impl Erase {
    /// An owner erases from the clones that others have made, but nobody reaches another's rows through a clone of them.
    async fn require_rights(&self, staging: &mut Staging<'_>, losers: Vec<DatasetId>) -> Result<()> {
        let rights = staging.rights().await?;
        for id in losers.into_iter().filter(|_| self.table.cloned).chain([self.table.id]) {
            if staging.dataset(id).await?.is_some_and(|it| rights.over(&it) < Right::Own) {
                let name = &self.table.name;
                let refusal = format!("{name} has these rows in common with another owner's dataset; ask the operator");
                return Err(Cause::Forbidden(refusal).into());
            }
        }
        Ok(())
    }

    /// Evicts the derived versions that share a file with a clone, since they may not lose rows of their own.
    async fn evict_sharers(&self, staging: &mut Staging<'_>, erased: &mut Erased) -> Result<BTreeSet<DatasetId>> {
        let mut versions = BTreeMap::<DatasetId, BTreeSet<VersionNumber>>::new();
        for entry in staging.txn.entries_naming(&Vec::from_iter(self.rewritten.replacements.keys().copied())).await? {
            versions.entry(entry.dataset).or_default().insert(entry.from);
        }
        let mut sharers = BTreeSet::new();
        for (id, numbers) in versions {
            let Some(dataset) = staging.dataset(id).await?.filter(|it| it.kind != DatasetKind::Table) else { continue };
            for version in staging.txn.versions_numbered(id, &Vec::from_iter(numbers.iter().copied())).await? {
                evict(staging, version).await?;
            }
            mark(staging, id, &BTreeSet::new(), erased).await?;
            erased.evicted.push((dataset.name, numbers.len() as u64));
            sharers.insert(id);
        }
        Ok(sharers)
    }

    /// Gives, for each dataset, its old entries and how many live rows each loses. A delete file's are negative.
    async fn swap_entries(
        &self,
        staging: &mut Staging<'_>,
        evicted: &BTreeSet<DatasetId>,
        erased: &mut Erased,
    ) -> Result<BTreeMap<DatasetId, Vec<(Entry, i64)>>> {
        let (mut new_ids, mut losses) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
        for (id, Replacement { old, removed, new }) in &self.rewritten.replacements {
            for entry in staging.txn.entries_naming(&[*id]).await? {
                let lost = below(removed, entry.rows);
                staging.remove(Record::Entry(entry).key());
                if evicted.contains(&entry.dataset) {
                    continue;
                }
                if let Some(new) = new.as_ref().filter(|_| entry.rows > lost) {
                    let target = old.target.and_then(|target| new_ids.get(&target).copied());
                    let file = *new_ids
                        .entry(*id)
                        .or_insert_with(|| staging.register(old.schema, &NewFile { target, ..new.clone() }));
                    staging.put(Record::Entry(Entry { file, rows: entry.rows - lost, ..entry }));
                }
                let lost = if old.target.is_some() { -lost.cast_signed() } else { lost.cast_signed() };
                losses.entry(entry.dataset).or_default().push((entry, lost));
            }
            erased.files_rewritten += u64::from(old.target.is_none());
        }
        Ok(losses)
    }
}

/// Leaves out of the report the datasets that the user may not see.
async fn hide_others(staging: &mut Staging<'_>, ids: &BTreeSet<DatasetId>, erased: &mut Erased) -> Result<()> {
    if *staging.user == *OPERATOR {
        return Ok(());
    }
    let (mut finder, mut seen) = (staging.finder(), BTreeSet::new());
    for id in ids {
        let dataset = finder.by_id(*id).await?.dataset;
        seen.extend(finder.may_see(&dataset).await?.then_some(dataset.name));
    }
    for name in &erased.clones_of_results {
        seen.extend(finder.find(name).await?.map(|row| row.dataset.name));
    }
    erased.tables.retain(|it| seen.contains(&it.0));
    erased.evicted.retain(|it| seen.contains(&it.0));
    erased.pins.retain(|it| seen.contains(&it.0));
    erased.clones_of_results.retain(|it| seen.contains(it));
    Ok(())
}

/// Corrects the counts of the versions that lose rows, and gives their numbers.
async fn revise_table(
    staging: &mut Staging<'_>,
    dataset: DatasetId,
    losses: &[(Entry, i64)],
) -> Result<BTreeSet<VersionNumber>> {
    let (mut steps, mut revised) = (BTreeMap::<_, BTreeMap<VersionNumber, i64>>::new(), BTreeSet::new());
    for (entry, lost) in losses {
        let steps = steps.entry(entry.branch).or_default();
        *steps.entry(entry.from).or_default() += lost;
        entry.to.into_iter().for_each(|to| *steps.entry(to).or_default() -= lost);
    }
    steps.values_mut().for_each(|steps| {
        steps.values_mut().fold(0, |sum, step| {
            *step += sum;
            *step
        });
    });
    for mut version in staging.txn.versions(dataset, VersionNumber(0)).await? {
        let lost = steps.get(&version.branch).and_then(|steps| steps.range(..=version.number).next_back());
        if let (Some((_, lost @ 1..)), Content::Stored(stored)) = (lost, &mut version.content) {
            stored.rows = stored.rows.saturating_sub(lost.unsigned_abs());
            version.revision += 1;
            revised.insert(version.number);
            staging.put(Record::Version(version));
        }
    }
    Ok(revised)
}

/// Makes the writes that have read a dataset conflict, reports the pins on `versions`, and gives its name.
async fn mark(
    staging: &mut Staging<'_>,
    id: DatasetId,
    versions: &BTreeSet<VersionNumber>,
    erased: &mut Erased,
) -> Result<DatasetName> {
    let mut dataset =
        staging.dataset(id).await?.ok_or_else(|| Cause::Inconsistent(format!("dataset {id} is missing")))?;
    (dataset.erased, dataset.rewritten) = (Some(staging.stamp.commit), Some(staging.stamp.commit));
    let (name, pins) = (dataset.name.clone(), staging.txn.pins_of(id).await?);
    erased.pins.extend(pins.into_iter().filter(|pin| versions.contains(&pin.version)).map(|pin| (name.clone(), pin)));
    staging.put(Record::Dataset(dataset));
    Ok(name)
}

/// Evicts every version whose transformation reads one of `tables`, however indirectly. Gives their datasets.
async fn evict_descendants(
    staging: &mut Staging<'_>,
    mut frontier: Vec<DatasetId>,
    erased: &mut Erased,
) -> Result<Vec<DatasetId>> {
    let (mut readers, mut files) = (BTreeMap::<DatasetId, BTreeSet<TransformationId>>::new(), Vec::new());
    while let Some(input) = frontier.pop() {
        for (dataset, transformation) in staging.txn.readers(input).await? {
            frontier.extend((!readers.contains_key(&dataset)).then_some(dataset));
            readers.entry(dataset).or_default().insert(transformation);
        }
    }
    for (dataset, transformations) in &readers {
        let mut versions: Vec<Version> = staging.txn.versions(*dataset, VersionNumber(0)).await?;
        versions.retain(|version| version.transformation.is_some_and(|id| transformations.contains(&id)));
        let (numbers, mut stored) = (versions.iter().map(|version| version.number).collect::<BTreeSet<_>>(), 0);
        let entries = staging.txn.entries_of(*dataset).await?;
        files.extend(entries.iter().filter(|entry| numbers.contains(&entry.from)).map(|entry| entry.file));
        // A log or the reason of a failure may quote a value, and a digest would make the next result look like a fault.
        for mut version in versions.into_iter().filter(|it| it.content != Content::Announced || it.digest.is_some()) {
            stored += u64::from(version.stored().is_some());
            (version.revision, version.digest, version.log) = (version.revision + 1, None, None);
            evict(staging, version).await?;
        }
        let name = mark(staging, *dataset, &numbers, erased).await?;
        erased.evicted.push((name, stored));
    }
    let sharers: BTreeSet<DatasetId> =
        staging.txn.entries_naming(&files).await?.iter().map(|entry| entry.dataset).collect();
    for clone in sharers.into_iter().filter(|id| !readers.contains_key(id)) {
        erased.clones_of_results.extend(staging.dataset(clone).await?.map(|dataset| dataset.name));
    }
    Ok(readers.into_keys().collect())
}
