//! Unattended upkeep: publishing, collection and compaction, each by its policy, with a history of the jobs.
//!
//! Each job is safe beside any other, so any number of processes may do this, and any may be stopped at any time.

use std::collections::HashMap;
use std::time::Duration;

use depot_catalog::Job;
use depot_format::units::format_size;
use depot_format::{BranchId, DatasetId, DatasetKind, DatasetName, Timestamp, VersionNumber};

use crate::branch::Line;
use crate::error::describe;
use crate::{CompactOptions, ErrorKind, GcOptions, Lake, Result, View};

/// A table with no new version is looked at again after this long, since a setting may have changed, or another
/// process may have given up on it.
const SETTLED_FOR: Duration = Duration::from_secs(1800);

/// Keeps a lake in shape, one pass at a time.
#[derive(Debug)]
pub struct Maintainer {
    lake: Lake,
    /// The version at which each table last needed nothing, and when.
    settled: HashMap<(BranchId, DatasetId), (VersionNumber, Timestamp)>,
}

impl Maintainer {
    /// A maintainer of the whole lake, whatever branch the handle is on. It needs the operator's handle.
    pub fn new(lake: &Lake) -> Self {
        Self { lake: lake.on(Line::default()), settled: HashMap::new() }
    }

    /// Does all that is due, on every branch, and gives the jobs. One that fails does not stop the others.
    pub async fn pass(&mut self) -> Result<Vec<Job>> {
        let (lake, mut jobs) = (self.lake.clone(), Vec::new());
        lake.require_operator("maintain the lake")?;
        lake.shared.check_writable()?;
        let publish = async {
            let unpublished = lake.view().await.map(|view| view.head().commit.0 - view.state().published.commit.0)?;
            lake.publish().await?;
            Ok((unpublished > 0).then(|| format!("commits published: {unpublished}")))
        };
        jobs.extend(record(&lake, self.job("publish"), publish).await);
        // Before compaction, so that no version is compacted only to be collected.
        jobs.extend(record(&lake, self.job("gc"), collect(&lake)).await);
        let branches = lake.view().await?.branches().await?.into_iter().map(Line::from);
        let mut settled = HashMap::new();
        for lake in [Line::default()].into_iter().chain(branches).map(|line| lake.on(line)) {
            let tables = match async { lake.view().await?.datasets().await }.await {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                tables => tables?,
            };
            for table in tables
                .into_iter()
                .filter(|it| it.dataset.kind != DatasetKind::Derived && !it.dataset.upkeep.manual_compaction)
            {
                let Some(newest) = table.newest.filter(|newest| newest.branch == lake.line.id()) else { continue };
                let (key, mut job) = ((newest.branch, newest.dataset), self.job("compact"));
                (job.dataset, job.branch) = (Some(table.dataset.name.clone()), Some(lake.branch_name().to_owned()));
                let is_fresh =
                    |it: &(VersionNumber, Timestamp)| it.0 == newest.number && lake.now() < it.1.plus(SETTLED_FOR);
                let known = self.settled.get(&key).copied().filter(is_fresh);
                match if known.is_none() { record(&lake, job, compact(&lake, &table.dataset.name)).await } else { None }
                {
                    Some(job) => jobs.push(job),
                    None => drop(settled.insert(key, known.unwrap_or((newest.number, lake.now())))),
                }
            }
        }
        self.settled = settled;
        Ok(jobs)
    }

    /// Makes a pass, and another after each pause, until one fails in a way that cannot pass.
    pub async fn run(mut self, pause: Duration) -> Result<()> {
        loop {
            match self.pass().await {
                Err(error)
                    if matches!(error.kind(), ErrorKind::Invalid | ErrorKind::Unsupported | ErrorKind::Forbidden) =>
                {
                    return Err(error);
                }
                Err(error) => tracing::error!("{}", describe(&error)),
                Ok(_) => {}
            }
            tokio::time::sleep(pause.max(Duration::from_millis(100))).await;
        }
    }

    fn job(&self, task: &str) -> Job {
        Job::new(task, self.lake.user(), self.lake.now())
    }
}

/// Logs and records a job, unless it had nothing to do.
pub(crate) async fn record(
    lake: &Lake,
    mut job: Job,
    work: impl Future<Output = Result<Option<String>>>,
) -> Option<Job> {
    let outcome = work.await.transpose()?;
    (job.finished, job.failed) = (lake.now(), outcome.is_err());
    job.detail = outcome.unwrap_or_else(|error| describe(&error));
    let (task, dataset) = (job.task.as_str(), job.dataset.as_ref().map(tracing::field::display));
    let branch = job.branch.as_deref().filter(|branch| *branch != depot_format::MAIN_BRANCH);
    match job.failed {
        true => tracing::error!(task, dataset, branch, "{}", job.detail),
        false => tracing::info!(task, dataset, branch, "{}", job.detail),
    }
    let shared = &lake.shared;
    if let Err(error) = shared.catalog.add_job(shared.environment.random(), &job).await {
        tracing::warn!("cannot record the job: {}", describe(&error));
    }
    Some(job)
}

/// This always has something to say, so that the history shows that maintenance is alive.
async fn collect(lake: &Lake) -> Result<Option<String>> {
    let report = lake.gc(GcOptions::default()).await?;
    let (collected, evicted, files) =
        (report.collected.len(), report.evicted.len(), report.files_deleted + report.orphans_deleted);
    Ok(Some(format!(
        "versions collected: {collected}, evicted: {evicted}; files deleted: {files} ({})",
        format_size(report.bytes_deleted)
    )))
}

async fn compact(lake: &Lake, name: &DatasetName) -> Result<Option<String>> {
    let done = match lake.compact(name, &CompactOptions::default().routine(true)).await {
        // It has been dropped or renamed since it was listed.
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        done => done?,
    };
    let (read, written) = (format_size(done.bytes_read), format_size(done.bytes_written));
    Ok((done.steps > 0)
        .then(|| format!("files read: {} ({read}), written: {} ({written})", done.files_read, done.files_written)))
}

impl View {
    /// The latest jobs of maintenance, oldest first.
    pub async fn jobs(&self) -> Result<Vec<Job>> {
        self.lake().require_operator("see the jobs of maintenance")?;
        Ok(self.shared().catalog.jobs().await?)
    }
}
