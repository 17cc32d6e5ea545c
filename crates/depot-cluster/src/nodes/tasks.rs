//! Ballista's tasks, with a line in the log for each, errors that a client can show, and an end when their job has one.

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::time::Duration;

use async_trait::async_trait;
use ballista_core::JobId;
use ballista_core::error::BallistaError;
use ballista_core::serde::protobuf::failed_task::FailedReason;
use ballista_core::serde::protobuf::job_status::Status;
use ballista_core::serde::protobuf::scheduler_grpc_client::SchedulerGrpcClient;
use ballista_core::serde::protobuf::{FailedTask, GetJobStatusParams, ShuffleWritePartition};
use ballista_executor::execution_engine::{DefaultExecutionEngine, ExecutionEngine, QueryStageExecutor};
use datafusion::common::exec_err;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::SessionConfig;
use depot_cluster::shared::marked;
use depot_core::describe;
use depot_datafusion::plain_error;
use depot_datafusion::remote::{Task, TaskExec, Wrapper};
use futures::{FutureExt, StreamExt, TryStreamExt};
use tokio_util::sync::CancellationToken;
use tonic::transport::Channel;

/// How often a task asks whether its job still wants it.
const ASKING_PAUSE: Duration = Duration::from_secs(1);

pub struct Tasks {
    inner: DefaultExecutionEngine,
    scheduler: SchedulerGrpcClient<Channel>,
}

#[derive(Debug)]
struct Logged {
    inner: Arc<dyn QueryStageExecutor>,
    title: String,
    job: JobId,
    scheduler: SchedulerGrpcClient<Channel>,
    watch: Arc<Watch>,
}

#[derive(Debug, Default)]
struct Watch {
    /// The first error, of which the writer of a shuffle would keep only the text.
    error: OnceLock<Arc<DataFusionError>>,
    stop: CancellationToken,
}

impl Wrapper for Watch {
    fn wrap(self: Arc<Self>, rows: Result<SendableRecordBatchStream>) -> Result<SendableRecordBatchStream> {
        let stop = self.stop.clone();
        let seen = move |error| DataFusionError::Shared(self.error.get_or_init(|| Arc::new(error)).clone());
        let mut rows = rows.map_err(&seen)?;
        let (schema, mut stopped) = (rows.schema(), Box::pin(stop.cancelled_owned()));
        let next = move |context: &mut Context<'_>| match stopped.poll_unpin(context) {
            Poll::Ready(()) => Poll::Ready(Some(exec_err!("its job has ended"))),
            Poll::Pending => rows.poll_next_unpin(context),
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, futures::stream::poll_fn(next).map_err(seen))))
    }
}

impl Tasks {
    pub fn new(scheduler: Channel) -> Self {
        Self { inner: DefaultExecutionEngine::new(), scheduler: SchedulerGrpcClient::new(scheduler) }
    }
}

impl Logged {
    /// Stops the task once the scheduler says that its job has failed, or does not know the job.
    async fn stop_with_job(&self) -> Infallible {
        loop {
            tokio::time::sleep(ASKING_PAUSE).await;
            let answer =
                self.scheduler.clone().get_job_status(GetJobStatusParams { job_id: self.job.to_string() }).await;
            let status = answer.map(|it| it.into_inner().status.and_then(|it| it.status));
            if matches!(status, Ok(None | Some(Status::Failed(_)))) {
                self.watch.stop.cancel();
            }
        }
    }
}

/// What a task does with the lake's files.
fn deeds(plan: &Arc<dyn ExecutionPlan>) -> Result<String> {
    let mut deeds = std::collections::BTreeSet::new();
    plan.apply(|node| {
        deeds.extend(node.downcast_ref::<TaskExec>().and_then(|step| match *step.task {
            Task::Read(..) => Some(", reading files"),
            Task::Write(..) => Some(", writing files"),
            Task::Copy(_) => Some(", compacting files"),
            _ => None,
        }));
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(deeds.into_iter().collect())
}

impl ExecutionEngine for Tasks {
    fn create_query_stage_exec(
        &self,
        job: JobId,
        stage: usize,
        task: usize,
        partitions: Vec<usize>,
        plan: Arc<dyn ExecutionPlan>,
        folder: &str,
        config: &SessionConfig,
    ) -> Result<Arc<dyn QueryStageExecutor>> {
        let title = format!("task {task} of stage {stage} of job {job}{}", deeds(&plan)?);
        let watch = Arc::new(Watch::default());
        let plan = plan.map_children(|input| TaskExec::wrapped(input, watch.clone()).map(Transformed::yes))?.data;
        let inner = self.inner.create_query_stage_exec(job.clone(), stage, task, partitions, plan, folder, config)?;
        Ok(Arc::new(Logged { inner, title, job, scheduler: self.scheduler.clone(), watch }))
    }
}

#[async_trait]
impl QueryStageExecutor for Logged {
    async fn execute_query_stage(&self, task: usize, context: Arc<TaskContext>) -> Result<Vec<ShuffleWritePartition>> {
        tracing::info!("started {self}");
        let outcome = tokio::select! {
            outcome = self.inner.execute_query_stage(task, context) => outcome,
            never = self.stop_with_job() => match never {},
        };
        let error = match outcome {
            Ok(written) => {
                tracing::info!("finished {self}");
                return Ok(written);
            }
            Err(error) => self.watch.error.get().cloned().unwrap_or_else(|| Arc::new(error)),
        };
        tracing::warn!("failed {self}: {}", describe(plain_error(&error).as_ref()));
        // The scheduler acts on the other kinds, such as rows that a lost executor had.
        match FailedTask::from(BallistaError::from(DataFusionError::Shared(error.clone()))).failed_reason {
            Some(FailedReason::ExecutionError(_)) => Err(DataFusionError::Execution(marked(&error))),
            _ => Err(DataFusionError::Shared(error)),
        }
    }

    /// The scheduler would wait for good if two tasks of a stage had different numbers of steps, as those of a union can.
    fn collect_plan_metrics(&self) -> Vec<MetricsSet> {
        Vec::new()
    }
}

impl std::fmt::Display for Logged {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.title)
    }
}
