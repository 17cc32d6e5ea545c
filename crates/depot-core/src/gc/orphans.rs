//! Objects that this lake wrote and no commit came to name.
//!
//! The order matters. Objects are listed; leases are expired under the commit lock, after which a
//! dead writer cannot commit; everything is published, after which a dead publisher cannot get its
//! log entry in; and only then is the catalog asked again what it names.

use std::collections::{HashMap, HashSet};

use depot_catalog::Lease;
use depot_format::{Folder, ObjectKey};
use futures::TryStreamExt;

use crate::Result;
use crate::lake::Shared;

const PAGE: usize = 1000;

type Objects = Vec<(ObjectKey, u64)>;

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

async fn unknown(shared: &Shared, objects: &[(ObjectKey, u64)]) -> Result<Objects> {
    let keys: Vec<ObjectKey> = objects.iter().map(|(key, _)| key.clone()).collect();
    let known: HashSet<ObjectKey> = shared.catalog.read().await?.known_keys(&keys).await?.into_iter().collect();
    Ok(objects.iter().filter(|(key, _)| !known.contains(key)).cloned().collect())
}
