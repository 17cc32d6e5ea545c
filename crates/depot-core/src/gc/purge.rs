//! The second step of collection: removing the records that no reader can see any more.
//!
//! A file is released when its last entry goes. What is removed here can never be needed again, so
//! it is worked out without the commit lock.

use std::collections::HashSet;

use async_trait::async_trait;
use depot_catalog::Txn;
use depot_format::{BranchId, CommitId, Dataset, Entry, Key, Record, Version, VersionNumber};

use super::each_version;
use super::retire::BATCH;
use crate::commit::{Operation, Staging};
use crate::{Lake, Result};

/// Whether an entry belongs to any of these versions, which are in order.
pub(crate) fn covers_any(entry: &Entry, versions: &[(VersionNumber, BranchId)]) -> bool {
    let later = &versions[versions.partition_point(|(number, _)| *number < entry.from)..];
    later.iter().take_while(|(number, _)| entry.covers(*number)).any(|(_, branch)| *branch == entry.branch)
}

/// Removes what was retired or dropped by `horizon`, and idempotency keys that have expired.
pub(super) async fn purge(lake: &Lake, horizon: CommitId) -> Result<()> {
    let shared = &lake.shared;
    let mut ended = shared.catalog.read().await?.branches().await?;
    ended.retain(|branch| branch.dropped.is_some_and(|dropped| dropped <= horizon));
    let (mut keys, mut in_use) = (Vec::new(), HashSet::new());
    for branch in &ended {
        let mut txn = shared.catalog.snapshot().await?;
        let members = txn.members(branch.id).await?.into_iter().map(Record::Member);
        let bindings = txn.bindings_on(branch.id).await?.into_iter().map(Record::Binding);
        drop(txn);
        for batch in members.chain(bindings).map(|record| record.key()).collect::<Vec<_>>().chunks(BATCH) {
            shared.commit(Remove(batch.to_vec())).await?;
        }
    }
    let datasets = shared.catalog.read().await?.datasets().await?;
    for (done, dataset) in datasets.iter().enumerate() {
        shared.environment.progress("removing records", done, Some(datasets.len()));
        keys.extend(dead_keys(&mut shared.catalog.snapshot().await?, dataset, horizon, &mut in_use).await?);
        // Published in parts, a long purge would have the dataset's segments merged again and again.
        let _pause = if keys.len() > BATCH { Some(shared.publisher.pause().await) } else { None };
        while keys.len() >= BATCH || done + 1 == datasets.len() && !keys.is_empty() {
            shared.commit(Remove(keys.drain(..keys.len().min(BATCH)).collect())).await?;
        }
    }
    // The versions that remain of a branch find their inputs by its fork.
    ended.retain(|branch| !in_use.contains(&branch.id));
    if !ended.is_empty() {
        shared.commit(Remove(ended.iter().map(|branch| Key::Branch { id: branch.id }).collect())).await?;
    }
    while shared.commit(ExpireKeys).await? {}
    Ok(())
}

/// The keys to remove, in an order after any prefix of which the dataset is whole. The branches of the
/// versions that remain are added to `in_use`.
async fn dead_keys(
    txn: &mut Txn,
    dataset: &Dataset,
    horizon: CommitId,
    in_use: &mut HashSet<BranchId>,
) -> Result<Vec<Key>> {
    let Some(Dataset { id, transformation, dropped, .. }) = txn.dataset(dataset.id).await?.map(|row| row.dataset)
    else {
        return Ok(Vec::new());
    };
    let (mut keys, mut live, mut used, mut schemas) = (Vec::new(), Vec::new(), HashSet::new(), HashSet::new());
    let sort = |version: Version| {
        if version.retired.is_some_and(|retired| retired <= horizon) {
            return keys.push(Key::Version { dataset: id, number: version.number });
        }
        live.push((version.number, version.branch));
        in_use.insert(version.branch);
        used.insert(version.transformation);
        schemas.insert(version.schema);
    };
    each_version(txn, id, sort).await?;
    keys.reverse();
    live.reverse();
    let members = txn.members_of(id).await?;
    let is_gone = live.is_empty() && members.is_empty() && dropped.is_some_and(|dropped| dropped <= horizon);

    let entries = txn.entries_of(id).await?.into_iter().filter(|entry| !covers_any(entry, &live));
    keys.extend(entries.map(|entry| Record::Entry(entry).key()));

    used.extend((!is_gone).then_some(transformation));
    used.extend(members.iter().map(|member| member.standing.transformation));
    for transformation in txn.transformations_of(id).await? {
        if used.contains(&Some(transformation.id)) {
            schemas.insert(transformation.output);
        } else {
            keys.push(Key::Transformation { dataset: id, id: transformation.id });
        }
    }
    let unused = txn.schemas_of(id).await?.into_iter().filter(|schema| !schemas.contains(&Some(schema.id)));
    keys.extend(unused.map(|schema| Record::Schema(schema).key()));
    if is_gone {
        keys.extend(txn.bindings_of(id).await?.into_iter().map(|binding| Record::Binding(binding).key()));
        keys.push(Key::Dataset { id });
    }
    Ok(keys)
}

struct Remove(Vec<Key>);

#[async_trait]
impl Operation for Remove {
    type Output = ();

    async fn stage(&self, staging: &mut Staging<'_>) -> Result<()> {
        // Another collection may have removed the whole dataset, and its scope must stay empty.
        let mut known = (None, true);
        for key in &self.0 {
            let scope = key.scope();
            if known.0 != Some(scope) {
                known =
                    (Some(scope), scope.0 == 0 || staging.dataset(depot_format::DatasetId(scope.0)).await?.is_some());
            }
            // An erasure may have replaced entries since they were listed.
            if let (true, Key::Dataset { id }) = (known.1, key) {
                let late = staging.txn.entries_of(*id).await?.into_iter().map(|entry| Record::Entry(entry).key());
                late.filter(|key| !self.0.contains(key)).for_each(|key| staging.remove(key));
            }
            if known.1 {
                staging.remove(key.clone());
            }
        }
        Ok(())
    }
}

struct ExpireKeys;

#[async_trait]
impl Operation for ExpireKeys {
    /// Whether there may be more.
    type Output = bool;

    async fn stage(&self, staging: &mut Staging<'_>) -> Result<bool> {
        let expired = staging.txn.expired_producers(staging.stamp.time, BATCH as u64).await?;
        let is_full = expired.len() == BATCH;
        expired.into_iter().for_each(|producer| staging.remove(Key::Producer { name: producer.name }));
        Ok(is_full)
    }
}
