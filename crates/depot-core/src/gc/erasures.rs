//! The end of an erasure: once its old files are deleted, so are the catalog's pages that held their bounds.

use async_trait::async_trait;
use depot_format::{CommitId, Erasure, Record, Timestamp};

use crate::commit::{Operation, Staging};
use crate::publish::log;
use crate::{Lake, Result};

/// Finishes the erasures up to `horizon`, which no reader is older than, if nothing of them is left in storage.
pub(super) async fn finish(lake: &Lake, horizon: CommitId, deadline: Timestamp) -> Result<()> {
    let (shared, mut due) = (&lake.shared, Vec::new());
    let mut erasures = shared.catalog.read().await?.erasures().await?;
    erasures.retain(|it| it.finished.is_none() && it.stamp.commit <= horizon && it.stamp.time <= deadline);
    if erasures.is_empty() || !shared.catalog.read().await?.released_segments(deadline).await?.is_empty() {
        return Ok(());
    }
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
            staging.put(Record::Erasure(Erasure { finished: Some(staging.stamp.time), ..erasure.clone() }));
        }
        Ok(())
    }
}
