//! Ballista's record of jobs, with one more rule: a job that loses an executor fails, and its client starts it afresh.
//!
//! Ballista would run the lost tasks again. A second run need not give the same rows, as with a `LIMIT`, ties in a window
//! or `random()`, so later stages could have a row twice or not at all.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use ballista_core::error::Result;
use ballista_core::serde::protobuf::JobStatus;
use ballista_core::serde::protobuf::job_status::Status;
use ballista_core::{JobId, JobStatusSubscriber};
use ballista_scheduler::cluster::{JobState, JobStateEventStream};
use ballista_scheduler::state::execution_graph::ExecutionGraphBox;
use ballista_scheduler::state::execution_stage::ExecutionStage;
use datafusion::prelude::{SessionConfig, SessionContext};
use parking_lot::Mutex;

const LOST: &str = "an executor was lost";

pub struct UnbrokenJobs {
    inner: Arc<dyn JobState>,
    /// The jobs that have not ended, and whether each has lost an executor.
    running: Mutex<HashMap<JobId, bool>>,
}

impl UnbrokenJobs {
    pub fn new(inner: Arc<dyn JobState>) -> Self {
        Self { inner, running: Mutex::default() }
    }

    /// Notes the loss of an executor, and gives the jobs that are to be cancelled for it.
    pub fn break_all(&self) -> Vec<JobId> {
        let mut running = self.running.lock();
        running.values_mut().for_each(|is_broken| *is_broken = true);
        running.keys().cloned().collect()
    }
}

/// A job may mend itself before it is cancelled.
fn is_patched(graph: &ExecutionGraphBox) -> bool {
    let was_repeated =
        |stage: &ExecutionStage| matches!(stage, ExecutionStage::Successful(it) if it.stage_attempt_num > 0);
    graph.stages().values().any(was_repeated)
}

#[async_trait]
impl JobState for UnbrokenJobs {
    async fn save_job(&self, id: &JobId, graph: &ExecutionGraphBox) -> Result<()> {
        let is_lost = match graph.status().status {
            Some(Status::Successful(_)) => {
                self.running.lock().remove(id);
                is_patched(graph)
            }
            Some(Status::Failed(_)) => self.running.lock().remove(id) == Some(true),
            _ => false,
        };
        if !is_lost {
            return self.inner.save_job(id, graph).await;
        }
        let mut failed = graph.cloned();
        failed.fail_job(LOST.to_owned());
        self.inner.save_job(id, &failed).await
    }

    fn accept_job(&self, id: &JobId, name: &str, queued_at: u64) -> Result<()> {
        self.inner.accept_job(id, name, queued_at)
    }

    fn pending_job_number(&self) -> usize {
        self.inner.pending_job_number()
    }

    async fn submit_job(&self, id: JobId, graph: &ExecutionGraphBox, told: Option<JobStatusSubscriber>) -> Result<()> {
        self.running.lock().insert(id.clone(), false);
        self.inner.submit_job(id, graph, told).await
    }

    async fn get_jobs(&self) -> Result<HashSet<JobId>> {
        self.inner.get_jobs().await
    }

    async fn get_all_jobs(&self) -> Result<HashSet<JobId>> {
        self.inner.get_all_jobs().await
    }

    async fn get_job_status(&self, id: &JobId) -> Result<Option<JobStatus>> {
        self.inner.get_job_status(id).await
    }

    async fn get_execution_graph(&self, id: &JobId) -> Result<Option<ExecutionGraphBox>> {
        self.inner.get_execution_graph(id).await
    }

    async fn fail_unscheduled_job(&self, id: &JobId, reason: String) -> Result<()> {
        self.inner.fail_unscheduled_job(id, reason).await
    }

    async fn remove_job(&self, id: &JobId) -> Result<()> {
        self.inner.remove_job(id).await
    }

    async fn try_acquire_job(&self, id: &JobId) -> Result<Option<ExecutionGraphBox>> {
        self.inner.try_acquire_job(id).await
    }

    async fn job_state_events(&self) -> Result<JobStateEventStream> {
        self.inner.job_state_events().await
    }

    async fn create_or_update_session(&self, id: &str, config: &SessionConfig) -> Result<Arc<SessionContext>> {
        self.inner.create_or_update_session(id, config).await
    }

    async fn remove_session(&self, id: &str) -> Result<()> {
        self.inner.remove_session(id).await
    }

    fn produce_config(&self) -> SessionConfig {
        self.inner.produce_config()
    }
}
