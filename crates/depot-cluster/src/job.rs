//! One plan on a scheduler: submitting it, running it again if the cluster fails it, and fetching its rows.

use std::time::Duration;

use ballista_core::client::BallistaClient;
use ballista_core::error::BallistaError;
use ballista_core::serde::protobuf::execute_query_params::Query;
use ballista_core::serde::protobuf::job_status::Status;
use ballista_core::serde::protobuf::scheduler_grpc_client::SchedulerGrpcClient;
use ballista_core::serde::protobuf::{
    CancelJobParams, CleanJobDataParams, ExecuteQueryParams, KeyValuePair, PartitionLocation,
};
use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use depot_core::describe;
use futures::stream::BoxStream;
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use tonic::transport::{Channel, Endpoint};

use crate::codec::MOST_MESSAGE_BYTES;
use crate::{Cluster, failure};

/// One loss can cost two runs: one that misses the executor's rows, and one under way when the scheduler notices.
const RUNS: usize = 5;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A scheduler that does not answer a ping for this long is taken for lost.
const SILENCE: Duration = Duration::from_secs(30);

type Scheduler = SchedulerGrpcClient<Channel>;
type Rows = BoxStream<'static, Result<RecordBatch>>;

pub(crate) struct Job {
    cluster: Cluster,
    request: ExecuteQueryParams,
}

enum Outcome {
    Rows(Rows),
    /// The cluster is to blame, and not the query.
    Lost(String),
}

/// A job that has been accepted. Dropping this cancels it, or else has its result deleted from the executors' disks.
struct Accepted {
    address: String,
    job_id: String,
    is_over: bool,
}

async fn connect(address: &str) -> Result<Scheduler, tonic::transport::Error> {
    let endpoint = Endpoint::from_shared(address.to_owned())?.connect_timeout(CONNECT_TIMEOUT).tcp_nodelay(true);
    let channel = endpoint.http2_keep_alive_interval(SILENCE).keep_alive_timeout(SILENCE).connect().await?;
    let most = MOST_MESSAGE_BYTES as usize;
    Ok(Scheduler::new(channel).max_encoding_message_size(most).max_decoding_message_size(most))
}

impl Drop for Accepted {
    fn drop(&mut self) {
        let (address, job_id, is_over) = (self.address.clone(), self.job_id.clone(), self.is_over);
        let tell = async move {
            let mut scheduler = connect(&address).await.ok()?;
            match is_over {
                true => {
                    scheduler.clean_job_data(CleanJobDataParams { job_id, ..Default::default() }).await.ok().map(drop)
                }
                false => scheduler.cancel_job(CancelJobParams { job_id }).await.ok().map(drop),
            }
        };
        // The process may be about to end, so this waits, on a runtime that nothing else can hold up.
        let wait = move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().ok()?;
            runtime.block_on(async { tokio::time::timeout(Duration::from_secs(1), tell).await.ok()? })
        };
        drop(std::thread::Builder::new().spawn(wait).map(std::thread::JoinHandle::join));
    }
}

async fn fetch(location: PartitionLocation) -> Result<SendableRecordBatchStream> {
    let layout = location.layout();
    let (Some(executor), Some(partition)) = (location.executor_meta, location.partition_id) else {
        return exec_err!("the scheduler does not say where a result is");
    };
    let (port, most) = (executor.port as u16, MOST_MESSAGE_BYTES as usize);
    let fetching = async {
        let mut client = BallistaClient::try_new(&executor.host, port, most, false, None, 1, 200, 0, 0).await?;
        client.fetch_partition(&executor.id, &partition.into(), location.file_id, layout, true).await
    };
    fetching.await.map_err(BallistaError::into_datafusion)
}

impl Job {
    pub fn new(cluster: Cluster, plan: Vec<u8>, settings: Vec<KeyValuePair>) -> Self {
        let (query, session_id) = (Some(Query::PhysicalPlan(plan)), ballista_core::ids::new_instance_id());
        Self { cluster, request: ExecuteQueryParams { query, settings, operation_id: session_id.clone(), session_id } }
    }

    pub fn rows(self, schema: SchemaRef) -> SendableRecordBatchStream {
        let own = schema.clone();
        let named = move |rows: Result<RecordBatch>| {
            let (_, columns, count) = rows?.into_parts();
            // Arrow Flight unpacks dictionaries.
            let columns = columns.iter().zip(own.fields()).map(|(column, field)| cast(column, field.data_type()));
            let columns = columns.collect::<Result<_, _>>()?;
            Ok(RecordBatch::try_new_with_options(
                own.clone(),
                columns,
                &RecordBatchOptions::new().with_row_count(Some(count)),
            )?)
        };
        Box::pin(RecordBatchStreamAdapter::new(schema, self.finish().try_flatten_stream().map(named)))
    }

    /// A job is run again only before its first row is given, so no row is given twice.
    async fn finish(self) -> Result<Rows> {
        let mut runs = 1;
        loop {
            match self.run().await? {
                Outcome::Rows(rows) => return Ok(rows),
                Outcome::Lost(why) if runs == RUNS => return exec_err!("the cluster failed {RUNS} times: {why}"),
                Outcome::Lost(why) => self.cluster.note(&format!("the cluster starts this work again: {why}")),
            }
            runs += 1;
        }
    }

    fn unreachable(&self, error: &(dyn std::error::Error + 'static)) -> DataFusionError {
        let cause = std::iter::successors(Some(error), |it| it.source()).last().map(describe).unwrap_or_default();
        exec_datafusion_err!("cannot reach the scheduler at {}: {cause}", self.cluster.address())
    }

    /// A scheduler with no executor would keep a job waiting for good.
    async fn require_executors(&self) -> Result<()> {
        let (address, client) =
            (self.cluster.address(), reqwest::Client::builder().no_proxy().timeout(SILENCE).build());
        let asking = async { client?.get(format!("{address}/readyz")).send().await };
        match asking.await.map_err(|error| self.unreachable(&error))?.status() {
            reqwest::StatusCode::OK => Ok(()),
            reqwest::StatusCode::SERVICE_UNAVAILABLE => {
                exec_err!("the cluster at {address} has no executor; start one with `depot-cluster executor`")
            }
            _ => exec_err!("{address} is not the scheduler of a cluster"),
        }
    }

    async fn run(&self) -> Result<Outcome> {
        self.require_executors().await?;
        let address = self.cluster.address();
        let mut scheduler = connect(&address).await.map_err(|error| self.unreachable(&error))?;
        let mut request = tonic::Request::new(self.request.clone());
        ballista_core::version::insert_version_header(request.metadata_mut());
        let refused = |it: tonic::Status| exec_datafusion_err!("the scheduler at {address} failed: {}", it.message());
        let mut news = scheduler.execute_query_push(request).await.map_err(refused)?.into_inner();
        let mut accepted = None;
        while let Some(update) = news.message().await.map_err(refused)? {
            let Some(update) = update.status else { continue };
            let new = || Accepted { address: address.clone(), job_id: update.job_id, is_over: false };
            accepted.get_or_insert_with(new).is_over =
                matches!(update.status, Some(Status::Failed(_) | Status::Successful(_)));
            match update.status {
                Some(Status::Successful(done)) => return Ok(result(done.partition_location, accepted).await),
                Some(Status::Failed(failed)) => {
                    return failure::carried(&failed.error)
                        .map_or_else(|| Ok(Outcome::Lost(brief(&failed.error))), Err);
                }
                _ => {}
            }
        }
        exec_err!("the scheduler at {address} stopped before the work was done")
    }
}

fn brief(text: &str) -> String {
    text.lines().next().unwrap_or_default().chars().take(300).collect()
}

async fn result(mut locations: Vec<PartitionLocation>, accepted: Option<Accepted>) -> Outcome {
    locations.sort_by_key(|it| it.partition_id.as_ref().map(|id| id.partition_id));
    let lost = move |error: DataFusionError| {
        let _until_the_rows_end = &accepted;
        exec_datafusion_err!("an executor was lost before it had sent its rows: {}", brief(&error.message()))
    };
    let mut rows = futures::stream::iter(locations).then(fetch).try_flatten().map_err(lost).boxed().fuse();
    match rows.try_next().await {
        Ok(first) => Outcome::Rows(futures::stream::iter(first.map(Ok)).chain(rows).boxed()),
        Err(error) => Outcome::Lost(error.message().into_owned()),
    }
}
