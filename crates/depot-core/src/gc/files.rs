//! The last step of collection: deleting files that no entry names.

use std::collections::{BTreeSet, HashSet};

use depot_catalog::ReleasedFile;
use depot_format::{CommitId, DataFile, DatasetId, FileId, ObjectKey, Timestamp, Version, VersionNumber};

use super::GcReport;
use super::purge::covers_any;
use crate::Result;
use crate::lake::Shared;

const PAGE: u64 = 1000;

fn size(file: &DataFile) -> u64 {
    file.object.as_ref().map_or(0, |object| object.bytes)
}

/// Deletes the files that were released by the commit `horizon` and the time `deadline`.
///
/// They are marked under the lock, deleted, and only then forgotten, so a collection that is killed
/// leaves work that the next one finishes.
pub(super) async fn delete(
    shared: &Shared,
    horizon: CommitId,
    deadline: Timestamp,
    report: &mut GcReport,
) -> Result<()> {
    let mut after = FileId(0);
    loop {
        let (mut txn, _) = shared.catalog.lock().await?;
        let page = txn.released_files(after, PAGE).await?;
        let Some(last) = page.last() else { return Ok(()) };
        after = last.file.id;
        // No outside engine can be reading an inlined file.
        let is_due = |it: &ReleasedFile| {
            it.deleting || it.commit <= horizon && (it.time <= deadline || it.file.object.is_none())
        };
        let (due, waiting): (Vec<_>, Vec<_>) = page.into_iter().partition(is_due);
        report.files_waiting += waiting.len() as u64;
        report.bytes_waiting += waiting.iter().map(|it| size(&it.file)).sum::<u64>();
        if due.is_empty() {
            continue;
        }
        let ids: Vec<FileId> = due.iter().map(|it| it.file.id).collect();
        txn.mark_deleting(&ids);
        txn.commit().await?;

        let keys: Vec<ObjectKey> = due.iter().flat_map(|it| &it.file.object).map(|object| object.key.clone()).collect();
        // A bucket takes many keys in one request, and a folder one in each call.
        let parts = keys.chunks(if shared.storage.is_local() { PAGE as usize / 32 } else { PAGE as usize });
        let deleting: Vec<_> = parts.map(|part| shared.storage.delete(part)).collect();
        futures::future::join_all(deleting).await.into_iter().collect::<Result<()>>()?;
        let (mut txn, _) = shared.catalog.lock().await?;
        txn.forget_files(&ids);
        txn.commit().await?;
        report.files_deleted += keys.len() as u64;
        report.bytes_deleted += due.iter().map(|it| size(&it.file)).sum::<u64>();
        shared.environment.progress("deleting files", report.files_deleted as usize, None);
    }
}

/// Counts the files that would go, sooner or later, if these versions lost their rows.
pub(super) async fn pretend(
    shared: &Shared,
    losing: &HashSet<(DatasetId, VersionNumber)>,
    report: &mut GcReport,
) -> Result<()> {
    let mut txn = shared.catalog.snapshot().await?;
    let (mut needed, mut unneeded) = (BTreeSet::new(), BTreeSet::new());
    for dataset in txn.datasets().await? {
        let versions = txn.versions(dataset.id, VersionNumber(0)).await?;
        let stays = |version: &&Version| version.retired.is_none() && !losing.contains(&(dataset.id, version.number));
        let staying: Vec<_> = versions.iter().filter(stays).map(|it| (it.number, it.branch)).collect();
        for entry in txn.entries_of(dataset.id).await? {
            if covers_any(&entry, &staying) { &mut needed } else { &mut unneeded }.insert(entry.file);
        }
    }
    let mut count = |file: &DataFile| {
        report.files_deleted += u64::from(file.object.is_some());
        report.bytes_deleted += size(file);
    };
    for ids in unneeded.difference(&needed).copied().collect::<Vec<_>>().chunks(PAGE as usize) {
        txn.files(ids).await?.iter().for_each(&mut count);
    }
    let mut after = FileId(0);
    loop {
        let page = txn.released_files(after, PAGE).await?;
        let Some(last) = page.last() else { return Ok(()) };
        after = last.file.id;
        page.iter().for_each(|released| count(&released.file));
    }
}
