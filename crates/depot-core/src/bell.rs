//! Waiting for commits, and finding the versions that they made.

use std::time::Duration;

use tokio::sync::watch;

use crate::error::Cause;
use crate::{DatasetVersion, Lake, Result, View};

/// A ring can be lost, as when a writer is killed just after its commit.
const LONGEST_WAIT: Duration = Duration::from_secs(1);
const PAGE: u64 = 256;

/// Wakes its holder after the commits of any process.
#[derive(Debug)]
pub struct Commits {
    lake: Lake,
    rings: watch::Receiver<()>,
}

impl Commits {
    /// Ends once there may have been a commit since the last call ended, and after a second at most.
    pub async fn wait(&mut self) -> Result<()> {
        let ring = tokio::time::timeout(LONGEST_WAIT, self.rings.changed());
        Ok(self.lake.shared.unless_closed(ring).await.map(drop).ok_or(Cause::Closed)?)
    }
}

impl Lake {
    /// Starts to listen. Do so before the first look at the lake, so that no commit falls between the two.
    pub fn commits(&self) -> Result<Commits> {
        Ok(Commits { lake: self.clone(), rings: self.shared.catalog.listen()? })
    }
}

impl View {
    /// The next few versions after one that an earlier view found, oldest first and without those that have been
    /// collected. With none, that one is still the newest.
    #[doc(hidden)]
    pub async fn versions_after(&self, last: &DatasetVersion) -> Result<Vec<DatasetVersion>> {
        let (mut txn, mut above, head) = (self.connect().await?, last.version.number, self.head().commit);
        let mut finder = self.finder(&mut txn);
        let gone = || Cause::NoDataset(last.dataset.name.clone());
        let row = finder.maybe_by_id(last.dataset.id).await?.ok_or_else(gone)?;
        if !finder.may_see(&row.dataset).await? {
            return Err(gone().into());
        }
        loop {
            let mut page = finder.txn.versions_above(row.dataset.id, above, PAGE).await?;
            let is_last = page.len() < PAGE as usize;
            above = page.last().map_or(above, |it| it.number);
            page.retain(|it| it.is_visible_at(head) && self.line().has(it));
            if page.is_empty() && is_last && row.dataset.dropped.is_some_and(|commit| commit <= head) {
                return Err(gone().into());
            }
            if is_last || !page.is_empty() {
                return Ok(page.into_iter().map(|version| DatasetVersion::new(row.clone(), version)).collect());
            }
        }
    }
}
