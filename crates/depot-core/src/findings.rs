//! Findings: what has been worked out about a version, kept in the catalog for whoever may read that version.
//!
//! They are a cache. None is published, and an erasure deletes those that could tell of its rows.

use std::collections::BTreeSet;

use bytes::Bytes;
use depot_format::{DatasetId, VersionNumber};
use roaring::RoaringTreemap;

use crate::lake::Shared;
use crate::rows::live;
use crate::{DatasetVersion, Result, Snapshot, View};

/// A sample takes this many rows at a place, since a page is read whole.
const RUN: u64 = 512;

#[doc(hidden)]
impl View {
    pub async fn finding(&self, kind: &str, of: &DatasetVersion) -> Result<Option<Bytes>> {
        Ok(self.connect().await?.finding(kind, &of.version).await?)
    }

    /// All the versions that have a finding of a kind.
    pub async fn found_versions(&self, kind: &str) -> Result<BTreeSet<(DatasetId, VersionNumber)>> {
        Ok(self.connect().await?.found_versions(kind, None).await?.into_iter().collect())
    }

    /// The latest earlier version that has a finding of a kind, among those that remain and that the user may read.
    pub async fn earlier_found(&self, kind: &str, of: &DatasetVersion) -> Result<Option<DatasetVersion>> {
        let mut txn = self.connect().await?;
        let numbers = Vec::from_iter(txn.found_versions(kind, Some(of.dataset.id)).await?.into_iter().map(|it| it.1));
        let mut versions = txn.versions_numbered(of.dataset.id, &numbers).await?;
        versions.retain(|it| {
            it.number < of.version.number && it.is_visible_at(self.head().commit) && it.stored().is_some()
        });
        let readable = self.finder(&mut txn).readable(&of.dataset, versions).await?;
        Ok(readable.into_iter().max_by_key(|it| it.number).map(|version| DatasetVersion { version, ..of.clone() }))
    }

    /// Nothing is kept by a handle that cannot write, or if any rows have been erased since this view was taken.
    pub async fn keep_findings(&self, of: &DatasetVersion, findings: Vec<(&str, Bytes)>) -> Result<()> {
        if self.lake().is_read_only() || of.is_pending() {
            return Ok(());
        }
        self.shared().check_writable()?;
        let (mut txn, _) = self.shared().catalog.lock().await?;
        if txn.erasures().await?.iter().all(|it| it.stamp.commit <= self.head().commit) {
            findings.into_iter().for_each(|(kind, record)| txn.put_finding(kind, &of.version, record));
        }
        Ok(txn.commit().await?)
    }
}

/// Forgets the findings of versions that have been collected.
pub(crate) async fn expire(shared: &Shared) -> Result<()> {
    if shared.catalog.read().await?.stale_findings(false).await? {
        let (mut txn, _) = shared.catalog.lock().await?;
        txn.stale_findings(true).await?;
        txn.commit().await?;
    }
    Ok(())
}

impl Snapshot {
    /// About this many of its rows, in short runs that are spread evenly over it.
    #[doc(hidden)]
    pub async fn sample(&self, rows: u64) -> Result<Snapshot> {
        let (stride, mut passed, mut chosen) = (self.rows() / rows.div_ceil(RUN).max(1), 0, Vec::new());
        if stride <= RUN {
            return Ok(self.clone());
        }
        for file in self.files() {
            let (all, mut wanted) = (live(&self.view, file).await?, RoaringTreemap::new());
            for start in (passed / stride * stride..passed + all.len()).step_by(stride as usize) {
                let place = |rank: u64| all.select(rank.saturating_sub(passed)).unwrap_or(file.rows());
                wanted.insert_range(place(start)..place(start + RUN));
            }
            passed += all.len();
            chosen.extend(Some(all & wanted).filter(|it| !it.is_empty()).map(|positions| (file.clone(), positions)));
        }
        crate::materialize::only(self, chosen).await
    }
}
