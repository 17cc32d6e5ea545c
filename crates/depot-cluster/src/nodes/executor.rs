//! `depot-cluster executor`.

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;

use ballista_core::extension::SessionConfigExt;
use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use datafusion::prelude::{SessionConfig, SessionContext};
use depot_cluster::Cluster;
use depot_cluster::shared::{Codec, MOST_MESSAGE_BYTES};
use depot_core::{BoxError, Lake, Options, units};
use depot_datafusion::remote::{Host, runtime_in};
use depot_datafusion::{SqlEvaluator, plain_error};
use tonic::transport::Endpoint;

use crate::folder::WorkFolder;
use crate::scheduler::POLICY;
use crate::tasks::Tasks;

/// What a client or a scheduler that has died leaves on the disk is deleted after this long.
const LEFTOVER_SECONDS: u64 = 2 * 24 * 3600;

/// Run tasks for a scheduler, on the files of one lake
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The lake: a postgres:// URL, or a folder that every machine shares. Its catalog is only read
    #[arg(long, env = "DEPOT_LAKE", hide_env_values = true, value_name = "LOCATION")]
    lake: String,
    /// The scheduler
    #[arg(long, value_name = "URL", default_value = "http://127.0.0.1:50050")]
    scheduler: String,
    /// The address at which it gives rows to clients and to other executors
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:50051")]
    listen: SocketAddr,
    /// The name or IP address at which the others reach it [default: that of --listen]
    #[arg(long, value_name = "HOST")]
    advertise: Option<String>,
    /// How many tasks to run at a time [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    jobs: Option<u16>,
    /// The memory that its tasks may use before they spill to disk [default: half of the machine's]
    #[arg(long, value_name = "SIZE", value_parser = units::parse_size)]
    memory_limit: Option<u64>,
    /// Where it keeps shuffled and spilled rows [default: the folder for temporary files]
    #[arg(long, value_name = "FOLDER")]
    work_dir: Option<PathBuf>,
}

/// As it stands before a port, so in brackets if it has colons.
fn host_of(address: SocketAddr) -> String {
    if address.is_ipv6() { format!("[{}]", address.ip()) } else { address.ip().to_string() }
}

/// The host by which others know a node that listens on `address`.
fn advertised(given: Option<String>, address: SocketAddr) -> Result<String, BoxError> {
    let own = || (!address.ip().is_unspecified()).then(|| host_of(address));
    Ok(given.or_else(own).ok_or_else(|| format!("{address} is no address for others to use; give --advertise HOST"))?)
}

pub async fn run(args: Args) -> Result<(), BoxError> {
    let cluster = Cluster::new(&args.scheduler).map_err(|error| plain_error(&error))?;
    let ((scheduler_host, scheduler_port), host) = (cluster.scheduler(), advertised(args.advertise, args.listen)?);
    let lake = Lake::open_with(&args.lake, Options::default().read_only(true)).await?;
    lake.set_evaluator(Arc::new(SqlEvaluator::default()));
    let served = Arc::new(Host(lake.view().await?));

    let parent = args.work_dir.unwrap_or_else(std::env::temp_dir);
    let folder = WorkFolder::new(&parent).map_err(|error| format!("cannot work in {}: {error}", parent.display()))?;
    let (shuffled, runtime) = (folder.path().join("shuffled"), runtime_in(folder.path(), args.memory_limit)?);
    std::fs::create_dir(&shuffled)?;
    // For a port of 0, the system chooses.
    let free = TcpListener::bind(args.listen).and_then(|it| it.local_addr());
    let port = free.map_err(|error| format!("cannot listen on {}: {error}", args.listen))?.port();
    let scheduler = Endpoint::from_shared(format!("http://{scheduler_host}:{scheduler_port}"))?.connect_lazy();
    tracing::info!("executing at {host}:{port} for {}", lake.location());
    let config = ExecutorProcessConfig {
        bind_host: host_of(args.listen),
        external_host: Some(host),
        port,
        grpc_port: port,
        task_scheduling_policy: POLICY,
        scheduler_host: scheduler_host.to_owned(),
        scheduler_port,
        // With any time but 0, it waits for as long as it takes.
        scheduler_connect_timeout_seconds: u16::MAX,
        vcores: args.jobs.map_or(0, usize::from),
        // With a size of 0, Ballista leaves the runtime's own limit in place.
        memory_pool_size: Some(0),
        override_runtime_producer: Some(Arc::new(move |_| Ok(runtime.clone()))),
        work_dir: Some(shuffled.to_str().ok_or("the path of --work-dir is not UTF-8")?.to_owned()),
        job_data_ttl_seconds: LEFTOVER_SECONDS,
        job_data_clean_up_interval_seconds: 3600,
        grpc_max_decoding_message_size: MOST_MESSAGE_BYTES,
        grpc_max_encoding_message_size: MOST_MESSAGE_BYTES,
        override_function_registry: Some(Arc::new((&SessionContext::new().state()).into())),
        override_physical_codec: Some(Arc::new(Codec::default())),
        override_execution_engine: Some(Arc::new(Tasks::new(scheduler))),
        override_config_producer: Some(Arc::new(move || {
            SessionConfig::new_with_ballista().with_extension(served.clone())
        })),
        ..ExecutorProcessConfig::default()
    };
    Ok(start_executor_process(Arc::new(config)).await?)
}
