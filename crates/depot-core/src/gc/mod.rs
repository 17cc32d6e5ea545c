//! Garbage collection, with one file for each kind of thing that it removes.
//!
//! A version is first retired, which hides it from later readers. Its records go once no lease is
//! older than that, and its files once no lease is older than their going, that is published, and
//! the grace period is over. Every step can be killed and run again.

pub(crate) mod charges;
mod erasures;
mod files;
mod metadata;
pub(crate) mod orphans;
mod plan;
pub(crate) mod purge;
mod retire;
mod settled;

use std::fmt;
use std::time::Duration;

use depot_catalog::{LakeState, Lease, Txn};
use depot_format::{CommitId, DatasetId, DatasetName, Timestamp, Version, VersionNumber};

use self::retire::Detail;
use crate::error::Cause;
use crate::lease::horizon;
use crate::publish::{log, publish_through};
use crate::{Lake, Result};

/// How to collect.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct GcOptions {
    /// Change nothing, and report what would go, sooner or later.
    pub dry_run: bool,
    /// In place of the lake's setting `grace`.
    pub grace: Option<Duration>,
    /// Report why each remaining version stays.
    pub explain: bool,
}

impl GcOptions {
    /// Sets whether to change nothing, and only report what would go.
    #[must_use]
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }

    /// Sets how long files that are no longer needed are left, in place of the lake's setting `grace`.
    #[must_use]
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace: Some(grace), ..self }
    }

    /// Sets whether to fill in [`GcReport::kept`].
    #[must_use]
    pub fn explain(self, explain: bool) -> Self {
        Self { explain, ..self }
    }
}

/// A version, by name. It prints as `namespace.name@3`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct VersionName {
    /// The full name of its dataset.
    pub dataset: DatasetName,
    /// Its number within that dataset.
    pub version: VersionNumber,
}

impl fmt::Display for VersionName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.dataset, self.version)
    }
}

/// A version that stays, and one reason why.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct KeptVersion {
    /// The version that stays.
    pub version: VersionName,
    /// A strong reference holds it. Otherwise it stays only while others hold its sources.
    pub held: bool,
    /// Why, for people to read, such as `it is the newest`.
    pub reason: String,
}

/// What a collection did.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct GcReport {
    /// The versions that nothing kept, and that are gone for good, by name and number.
    pub collected: Vec<VersionName>,
    /// The derived versions that lost their stored rows and can be computed again, by name and number.
    pub evicted: Vec<VersionName>,
    /// Empty unless [`GcOptions::explain`] is set.
    pub kept: Vec<KeptVersion>,
    /// How many data and delete files it deleted from storage, not counting orphans.
    pub files_deleted: u64,
    /// The size of the deleted files and orphans.
    pub bytes_deleted: u64,
    /// Objects from writes that never committed.
    pub orphans_deleted: u64,
    /// Files that are not needed, but wait for the grace period or for a lease.
    pub files_waiting: u64,
    /// The total size of the files that wait.
    pub bytes_waiting: u64,
}

/// Gives each version of a dataset to `take`, newest first, with few of them in memory at a time.
async fn each_version(txn: &mut Txn, dataset: DatasetId, mut take: impl FnMut(Version) + Send) -> Result<()> {
    const PAGE: u64 = 256;
    let mut below = Some(VersionNumber(i64::MAX));
    while let Some(number) = below {
        let page = txn.versions_below(dataset, number, PAGE).await?;
        below = page.get(PAGE as usize - 1).map(|last| last.number);
        page.into_iter().for_each(&mut take);
    }
    Ok(())
}

/// What a collection saw before it changed anything.
struct Start {
    suspects: orphans::Objects,
    sequences: Vec<i64>,
    state: LakeState,
}

impl Lake {
    /// Collects the versions that nothing keeps, and deletes the files that nothing needs.
    pub async fn gc(&self, options: GcOptions) -> Result<GcReport> {
        self.require_operator("collect garbage")?;
        let mut report = GcReport::default();
        let detail = if options.explain { Detail::Everything } else { Detail::WhatMayGo };
        let survey = match options.dry_run {
            true => self.pretend_gc(&mut report, detail).await?,
            false => {
                let start = self.start_gc().await?;
                let (survey, kept_for) =
                    (retire::retire(self, &mut report, detail).await?, start.state.settings.audit_lifetime());
                Box::pin(self.sweep(start, options.grace, &mut report)).await?;
                self.shared.catalog.expire_events(self.now().minus(kept_for)).await?;
                crate::findings::expire(&self.shared).await?;
                Box::pin(self.measure()).await?;
                survey
            }
        };
        if options.explain {
            report.kept = survey.explain();
        }
        report.collected.sort();
        report.evicted.sort();
        report.kept.sort_by(|a, b| a.version.cmp(&b.version));
        Ok(report)
    }

    async fn pretend_gc(&self, report: &mut GcReport, detail: Detail) -> Result<retire::Survey> {
        let shared = &self.shared;
        let survey = retire::survey(self, detail).await?;
        files::pretend(shared, &survey.pretend(report), report).await?;
        report.count_orphans(&orphans::find(shared).await?);
        Ok(survey)
    }

    /// Deletes what is no longer needed, and collects no version.
    pub(crate) async fn sweep_after_erasure(&self, grace: Duration) -> Result<()> {
        Box::pin(self.sweep(self.start_gc().await?, Some(grace), &mut GcReport::default())).await
    }

    async fn start_gc(&self) -> Result<Start> {
        let shared = &self.shared;
        shared.check_writable()?;
        let mut sequences = log::sequences(&shared.storage).await?;
        log::verify(shared).await?;
        let mut state = shared.catalog.read().await?.state().await?;
        // This finds an old catalog even where the log has lost the entry after its own.
        if sequences.last().is_some_and(|last| *last > state.published.sequence) {
            return Err(Cause::Behind(shared.storage.root.to_string()).into());
        }
        // An erasure can be finished only by a collection that starts after it is published.
        if state.published.commit < state.head.commit {
            Box::pin(publish_through(shared, state.head.commit)).await?;
            (sequences, state) = (log::sequences(&shared.storage).await?, shared.catalog.read().await?.state().await?);
        }
        Ok(Start { suspects: orphans::suspects(shared).await?, sequences, state })
    }

    async fn sweep(
        &self,
        Start { suspects, sequences, state }: Start,
        grace: Option<Duration>,
        report: &mut GcReport,
    ) -> Result<()> {
        let shared = &self.shared;
        purge::purge(self, self.settle().await?.1).await?;

        let (leases, horizon) = self.settle().await?;
        let deadline = match grace.unwrap_or(state.settings.grace()) {
            Duration::ZERO => Timestamp(i64::MAX),
            grace => self.now().minus(grace),
        };
        files::delete(shared, horizon, deadline, report).await?;
        let orphans = orphans::confirm(shared, suspects, &leases).await?;
        // Any orphan may hold erased rows, however late it was written.
        let due = erasures::due(shared, state.published.commit.min(horizon), deadline).await?;
        let (deleted, waiting) =
            orphans::delete(shared, orphans, if due.is_empty() { deadline } else { Timestamp(i64::MAX) }).await?;
        report.count_orphans(&deleted);
        report.files_waiting += waiting.len() as u64;
        report.bytes_waiting += waiting.iter().map(|(_, listed)| listed.bytes).sum::<u64>();
        metadata::delete(shared, &sequences, deadline).await?;
        crate::outside::expire(shared, deadline).await?;
        erasures::finish(shared, due, state.published.commit.min(horizon)).await
    }

    /// Expires dead leases, then publishes. Gives the live leases, and the latest commit that is
    /// published and that none of them is older than.
    async fn settle(&self) -> Result<(Vec<Lease>, CommitId)> {
        let shared = &self.shared;
        shared.lease.renew().await?;
        let now = shared.lease.now().await?;
        let (mut txn, state) = shared.catalog.lock().await?;
        txn.expire_leases(now).await?;
        let leases = txn.leases().await?;
        txn.commit().await?;
        publish_through(shared, state.head.commit).await?;
        let horizon = horizon(&leases, state.head.commit);
        Ok((leases, horizon))
    }
}

impl GcReport {
    fn count_orphans(&mut self, orphans: &[(depot_format::ObjectKey, crate::storage::Listed)]) {
        self.orphans_deleted += orphans.len() as u64;
        self.bytes_deleted += orphans.iter().map(|(_, listed)| listed.bytes).sum::<u64>();
    }
}
