//! `depot-cluster scheduler`.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ballista_core::config::TaskSchedulingPolicy;
use ballista_scheduler::cluster::{BallistaCluster, ClusterStateEvent};
use ballista_scheduler::config::SchedulerConfig;
use ballista_scheduler::scheduler_process::{create_scheduler, start_grpc_service_with_listener};
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use depot_cluster::shared::{Codec, MOST_MESSAGE_BYTES};
use depot_core::{BoxError, units};
use futures::StreamExt;
use tokio::net::TcpListener;

use crate::jobs::UnbrokenJobs;

/// Executors ask for tasks when they have room. A scheduler that sends them instead loses count of that room when a
/// job fails, and in the end sends none.
pub const POLICY: TaskSchedulingPolicy = TaskSchedulingPolicy::PullStaged;
/// A busy executor reports every five seconds.
const SHORTEST_TIMEOUT: u64 = 8;
/// A client has this long to start reading a result, and to finish, before executors delete it.
const RESULT_SECONDS: u64 = 24 * 3600;
/// A finished job's plan takes memory for this long.
const PLAN_SECONDS: u64 = 60;

/// Take work from clients, and deal it out to executors. It needs no access to a lake
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The address to listen on
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:50050")]
    listen: SocketAddr,
    /// An executor that is silent for this long is taken for lost
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = units::parse_duration)]
    executor_timeout: Duration,
}

pub async fn run(args: Args) -> Result<(), BoxError> {
    let timeout = args.executor_timeout.as_secs();
    if timeout < SHORTEST_TIMEOUT {
        return Err(format!("--executor-timeout must be at least {SHORTEST_TIMEOUT}s").into());
    }
    let listener =
        TcpListener::bind(args.listen).await.map_err(|it| format!("cannot listen on {}: {it}", args.listen))?;
    let config = SchedulerConfig {
        scheduling_policy: POLICY,
        executor_timeout_seconds: timeout,
        no_executors_grace_period_seconds: timeout,
        expire_dead_executor_interval_seconds: 1,
        // A stage that has to be run again fails the job anyway, so it may as well do so at once.
        stage_max_failures: 1,
        finished_job_data_clean_up_interval_seconds: RESULT_SECONDS,
        finished_job_state_clean_up_interval_seconds: PLAN_SECONDS,
        grpc_server_max_decoding_message_size: MOST_MESSAGE_BYTES,
        grpc_server_max_encoding_message_size: MOST_MESSAGE_BYTES,
        grpc_client_max_message_size: MOST_MESSAGE_BYTES,
        override_physical_codec: Some(Arc::new(Codec::default())),
        ..SchedulerConfig::default()
    };
    let (plain, address) = (BallistaCluster::new_from_config(&config).await?, listener.local_addr()?);
    let (jobs, mut events) =
        (Arc::new(UnbrokenJobs::new(plain.job_state())), plain.cluster_state().cluster_state_events().await?);
    let cluster = BallistaCluster::new(plain.cluster_state(), jobs.clone());
    let scheduler = create_scheduler::<LogicalPlanNode, PhysicalPlanNode>(cluster, Arc::new(config)).await?;
    let canceller = scheduler.clone();
    tokio::spawn(async move {
        while let Some(event) = events.next().await {
            let is_loss = matches!(event, ClusterStateEvent::RemovedExecutor { .. });
            for job in if is_loss { jobs.break_all() } else { Vec::new() } {
                if let Err(error) = canceller.cancel_job(job).await {
                    tracing::warn!("cannot cancel a job: {error}");
                }
            }
        }
    });
    #[cfg(unix)]
    let mut signal = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    #[cfg(unix)]
    let terminated = signal.recv();
    #[cfg(not(unix))]
    let terminated = std::future::pending::<()>();
    tracing::info!("scheduling at http://{address}");
    tokio::select! {
        outcome = start_grpc_service_with_listener(listener, scheduler) => outcome?,
        _ = terminated => {}
        Ok(()) = tokio::signal::ctrl_c() => {}
    }
    tracing::info!("stopping");
    Ok(())
}
