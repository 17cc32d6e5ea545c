//! The end of an erasure: once its old files are deleted, so are the catalog's pages that held their bounds.

use std::sync::Arc;

use async_trait::async_trait;
use depot_format::{CommitId, Erasure, Record, Timestamp};

use crate::Result;
use crate::commit::{Operation, Staging};
use crate::lake::Shared;
use crate::publish::log;

/// The unfinished erasures up to `horizon`, which no reader is older than, whose grace period is over.
pub(super) async fn due(shared: &Shared, horizon: CommitId, deadline: Timestamp) -> Result<Vec<Erasure>> {
    let mut erasures = shared.catalog.read().await?.erasures().await?;
    erasures.retain(|it| it.finished.is_none() && it.stamp.commit <= horizon && it.stamp.time <= deadline);
    Ok(erasures)
}

/// Finishes those of which nothing is left in storage.
pub(super) async fn finish(shared: &Arc<Shared>, erasures: Vec<Erasure>, horizon: CommitId) -> Result<()> {
    if erasures.is_empty() {
        return Ok(());
    }
    let mut due = Vec::new();
    let Some(first) = log::sequences(&shared.storage).await?.first().copied() else { return Ok(()) };
    let Some(oldest) = log::read_if_present(&shared.storage, first).await? else { return Ok(()) };
    for erasure in erasures.into_iter().filter(|it| it.stamp.commit <= oldest.head.commit) {
        if !shared.catalog.read().await?.has_released_files(erasure.stamp.commit).await? {
            due.push(erasure);
        }
    }
    if due.is_empty() {
        return Ok(());
    }
    crate::outside::expire(shared, Timestamp(i64::MAX)).await?;
    let (mut txn, _) = shared.catalog.lock().await?;
    txn.forget_commits(horizon);
    txn.commit().await?;
    if shared.catalog.scrub().await? {
        shared.commit(Finish(due)).await?;
    }
    Ok(())
}

struct Finish(Vec<Erasure>);

#[async_trait]
impl Operation for Finish {
    type Output = ();

    async fn stage(&self, staging: &mut Staging<'_>) -> Result<()> {
        for erasure in &self.0 {
            let mut finished = erasure.clone();
            finished.finished = Some(staging.stamp.time);
            staging.put(Record::Erasure(finished));
        }
        Ok(())
    }
}
