//! Schedules: keeping a stored version of a derived dataset within its staleness.
//!
//! A dataset is due once it has a newer version than its last stored one, and that one was announced as long ago as
//! its staleness allows. Only the newest version is then computed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use depot_catalog::Job;
use depot_format::{CommitId, DatasetId, Timestamp, Upkeep};
use tokio::task::JoinSet;

use super::Engine;
use super::run::default_slots;
use crate::branch::Line;
use crate::error::{Cause, describe};
use crate::maintain::record;
use crate::{DatasetVersion, ErrorKind, Lake, Result, View};

/// It rests this many times as long as a look took, so that a busy lake does not keep it looking.
const RESTS_PER_LOOK: u32 = 9;
/// Nothing is left alone for longer, since its last result may have been evicted, or a failure may have passed.
const LONGEST_REST: Duration = Duration::from_secs(60);

/// Computes the datasets that have a schedule, as they fall due. Any number may work on one lake.
pub struct Scheduler {
    lake: Lake,
    engine: Arc<dyn Engine>,
    /// The datasets that need no look before a time, unless their policy changes.
    resting: HashMap<DatasetId, (Upkeep, Timestamp)>,
    /// How long each dataset that fails has last been left alone.
    backoff: HashMap<DatasetId, Duration>,
    /// Nothing is due while this is the latest commit, until this time.
    quiet: Option<(CommitId, Timestamp)>,
    tasks: JoinSet<Option<Job>>,
    running: HashMap<tokio::task::Id, (DatasetId, Upkeep)>,
}

impl Scheduler {
    /// A scheduler for the main branch, whatever branch the handle is on. It needs the operator's handle.
    pub fn new(lake: &Lake, engine: Arc<dyn Engine>) -> Self {
        let (resting, backoff, tasks, running) = Default::default();
        Self { lake: lake.on(Line::default()), engine, resting, backoff, quiet: None, tasks, running }
    }

    /// Computes what is due now, and gives the jobs. One that fails does not stop the others.
    pub async fn pass(&mut self) -> Result<Vec<Job>> {
        self.lake.require_operator("keep the schedules")?;
        let (view, mut jobs) = (self.lake.view().await?, Vec::new());
        for version in self.due(&view).await? {
            while self.tasks.len() >= default_slots() {
                jobs.extend(self.finish_one().await);
            }
            self.start(&view, version);
        }
        while !self.tasks.is_empty() {
            jobs.extend(self.finish_one().await);
        }
        Ok(jobs)
    }

    /// Keeps the schedules until it is dropped, or the lake is closed. A slow dataset does not hold up the others.
    pub async fn run(mut self) -> Result<()> {
        self.lake.require_operator("keep the schedules")?;
        let mut commits = self.lake.commits()?;
        loop {
            self.lake.shared.check_writable()?;
            let started = tokio::time::Instant::now();
            if let Err(error) = self.start_due().await {
                tracing::error!("cannot look at the schedules: {}", describe(&error));
                tokio::time::sleep(Duration::from_secs(5)).await;
            }
            let rested = tokio::time::Instant::now() + started.elapsed() * RESTS_PER_LOOK;
            let is_working = !self.tasks.is_empty();
            let rest = self.quiet.map_or(0, |(_, until)| until.0.saturating_sub(self.lake.now().0).max(0));
            tokio::select! {
                woken = commits.wait() => woken?,
                _ = self.finish_one(), if is_working => {}
                () = tokio::time::sleep(Duration::from_micros(rest.unsigned_abs())), if rest > 0 => {}
            }
            tokio::time::sleep_until(rested).await;
        }
    }

    async fn start_due(&mut self) -> Result<()> {
        let (view, room) = (self.lake.view().await?, (2 * default_slots()).saturating_sub(self.tasks.len()));
        if room > 0 && self.quiet.is_none_or(|(head, until)| head != view.head().commit || until <= self.lake.now()) {
            self.due(&view).await?.into_iter().take(room).for_each(|version| self.start(&view, version));
        }
        Ok(())
    }

    /// The versions to compute, the most overdue first.
    async fn due(&mut self, view: &View) -> Result<Vec<DatasetVersion>> {
        view.shared().check_writable()?;
        let (now, mut due) = (self.lake.now(), Vec::new());
        self.resting.retain(|_, (_, until)| now < *until);
        let datasets = view.connect().await?.scheduled_datasets().await?;
        for dataset in datasets.iter().filter(|it| it.created.commit <= view.head().commit) {
            let is_resting = self.resting.get(&dataset.id).is_some_and(|(upkeep, _)| *upkeep == dataset.upkeep);
            if is_resting || self.running.values().any(|(id, _)| *id == dataset.id) {
                continue;
            }
            let newest = view.listing(dataset.id).await?.version().ok();
            let Some(newest) = newest.filter(|it| it.version.stored().is_none()) else { continue };
            let last = view.look_back(&newest, |it| it.stored().is_some()).await?;
            // It starts as much earlier as the last computation took.
            let time = last.map_or(Timestamp(0), |DatasetVersion { version, .. }| {
                let took = Duration::from_millis(version.stored().map_or(0, |stored| stored.millis));
                version.created.time.plus(dataset.upkeep.max_staleness().unwrap_or_default().saturating_sub(took))
            });
            match time <= now || dataset.upkeep.max_staleness_millis == Some(0) {
                true => due.push((time, newest)),
                false => drop(self.resting.insert(dataset.id, (dataset.upkeep, time.min(now.plus(LONGEST_REST))))),
            }
        }
        self.backoff.retain(|id, _| datasets.iter().any(|dataset| dataset.id == *id));
        let until = self.resting.values().map(|(_, until)| *until).fold(now.plus(LONGEST_REST), Timestamp::min);
        self.quiet = Some((view.head().commit, until));
        due.sort_by_key(|(time, _)| *time);
        Ok(due.into_iter().map(|(_, version)| version).collect())
    }

    fn start(&mut self, view: &View, version: DatasetVersion) {
        let (view, engine, key) = (view.clone(), self.engine.clone(), (version.dataset.id, version.dataset.upkeep));
        let task = self.tasks.spawn(async move {
            let mut job = Job::new("materialize", view.lake().user(), view.lake().now());
            job.dataset = Some(version.dataset.name.clone());
            let work = async {
                if view.settings().leaves_to_workers() && view.workers().await? == 0 {
                    return Err(Cause::Refused(
                        "the setting compute leaves this to workers, and none is running".into(),
                    )
                    .into());
                }
                // The owner pays for a schedule, and it reads with their rights.
                let own = view.lake().acting_as(&version.dataset.owner).view().await?;
                let done = own.materialize(&version, engine).await.map_err(|error| match error.kind() {
                    // The cause may quote a value, and an erasure does not reach the history of jobs.
                    ErrorKind::Computation => Cause::Refused(format!("{error}; `depot show` says why")).into(),
                    _ => error,
                })?;
                let parts: Vec<_> =
                    done.iter().map(|it| format!("{}@{} ({})", it.dataset, it.version, it.mode())).collect();
                Ok((!parts.is_empty()).then(|| format!("computed {}", parts.join(", "))))
            };
            record(view.lake(), job, work).await
        });
        self.running.insert(task.id(), key);
    }

    async fn finish_one(&mut self) -> Option<Job> {
        let (task, job, has_failed) = match self.tasks.join_next_with_id().await? {
            Ok((task, job)) => (task, job.clone(), job.is_some_and(|job| job.failed)),
            Err(error) => (error.id(), None, true),
        };
        let (dataset, upkeep) = self.running.remove(&task)?;
        let rest =
            self.backoff.remove(&dataset).map_or(Duration::from_secs(1), |rest| (rest * 2).min(LONGEST_REST * 10));
        if has_failed {
            self.backoff.insert(dataset, rest);
            self.resting.insert(dataset, (upkeep, self.lake.now().plus(rest)));
        }
        self.quiet = None;
        job
    }
}

impl std::fmt::Debug for Scheduler {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Scheduler").field(&self.lake).finish()
    }
}
