//! Objects that this lake wrote and no commit came to name.
//!
//! The order matters. Objects are listed; leases are expired under the commit lock, after which a
//! dead writer cannot commit; everything is published, after which a dead publisher cannot get its
//! log entry in; and only then is the catalog asked again what it names.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use depot_catalog::Lease;
use depot_format::{CommitId, Folder, ObjectKey, Record, Timestamp};
use futures::TryStreamExt;

use crate::Result;
use crate::commit::{Operation, Staging};
use crate::lake::Shared;
use crate::publish::publish_through;
use crate::storage::Listed;

const PAGE: usize = 1000;

pub(crate) type Objects = Vec<(ObjectKey, Listed)>;

/// The objects with names that this lake made, which the catalog does not know.
pub(super) async fn suspects(shared: &Shared) -> Result<Objects> {
    let (mut suspects, mut seen) = (Vec::new(), 0);
    for folder in [Folder::Data, Folder::Meta] {
        let ours =
            shared.storage.list(folder).try_filter(|(key, _)| std::future::ready(key.attempt(shared.id).is_some()));
        let mut pages = ours.try_chunks(PAGE).map_err(|error| error.1);
        while let Some(page) = pages.try_next().await? {
            seen += page.len();
            shared.environment.progress("listing storage", seen, None);
            suspects.extend(unknown(shared, &page).await?);
        }
    }
    Ok(suspects)
}

/// Those suspects whose write attempt had ended when `leases` were read, and that are still unknown.
pub(super) async fn confirm(shared: &Shared, mut suspects: Objects, leases: &[Lease]) -> Result<Objects> {
    let oldest: HashMap<_, _> = leases.iter().map(|lease| (lease.id, lease.oldest_attempt)).collect();
    let has_ended =
        |attempt: depot_format::Attempt| oldest.get(&attempt.lease).is_none_or(|oldest| attempt.number < *oldest);
    suspects.retain(|(key, _)| key.attempt(shared.id).is_some_and(has_ended));
    let mut orphans = Vec::new();
    for page in suspects.chunks(PAGE) {
        orphans.extend(unknown(shared, page).await?);
    }
    Ok(orphans)
}

/// The orphans as they seem now, with nothing changed. Without a look at the leases, none can be told.
pub(crate) async fn find(shared: &Shared) -> Result<Objects> {
    if shared.read_only {
        return Ok(Vec::new());
    }
    let (suspects, now) = (suspects(shared).await?, shared.lease.now().await?);
    let mut leases = shared.catalog.leases().await?;
    leases.retain(|lease| now < lease.expires);
    confirm(shared, suspects, &leases).await
}

async fn unknown(shared: &Shared, objects: &[(ObjectKey, Listed)]) -> Result<Objects> {
    let keys: Vec<ObjectKey> = objects.iter().map(|(key, _)| key.clone()).collect();
    let known: HashSet<ObjectKey> = shared.catalog.read().await?.known_keys(&keys).await?.into_iter().collect();
    Ok(objects.iter().filter(|(key, _)| !known.contains(key)).cloned().collect())
}

/// Deletes the orphans that were written by `deadline`, and gives those and the ones that wait.
///
/// A copy of this catalog has leases of its own, and may be about to commit what looks orphaned
/// here. So a commit is published first, after which that copy is behind and cannot.
pub(super) async fn delete(shared: &Arc<Shared>, orphans: Objects, deadline: Timestamp) -> Result<(Objects, Objects)> {
    let (due, waiting): (Objects, Objects) = orphans.into_iter().partition(|(_, listed)| listed.written <= deadline);
    if !due.is_empty() {
        publish_through(shared, shared.commit(Fence).await?).await?;
        shared.storage.delete(&due.iter().map(|(key, _)| key.clone()).collect::<Vec<_>>()).await?;
    }
    Ok((due, waiting))
}

/// A commit that changes nothing.
struct Fence;

#[async_trait]
impl Operation for Fence {
    type Output = CommitId;

    async fn stage(&self, staging: &mut Staging<'_>) -> Result<CommitId> {
        staging.put(Record::Settings(staging.state.settings.clone()));
        Ok(staging.stamp.commit)
    }
}
