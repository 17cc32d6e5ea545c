//! Depot's service. On one port it has the HTTP API, Flight SQL, an Iceberg REST catalog and the web pages.
//!
//! It is the boundary for those who cannot open the catalog: each request runs with its user's rights, within
//! [`Limits`]. The modules [`api`] and [`client`] are for the `depot` command, and no promise.

#![warn(missing_docs)]

#[doc(hidden)]
pub mod api;
#[doc(hidden)]
pub mod client;
mod encode;
mod feed;
mod flight;
mod guard;
mod http;
mod iceberg;
mod limits;
mod listener;
mod metrics;
mod openapi;
mod pages;
mod spool;
mod transactions;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use axum::Router;
use axum::middleware::from_fn_with_state;
use axum::routing::get;
use depot_core::{BoxError, Lake, Maintainer, Scheduler, Worker, describe};
use depot_datafusion::{Confinement, SqlEvaluator};
use depot_discover::Refiner;
use depot_stream::{Pusher, StreamRunner};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

pub use self::limits::Limits;

const PUSHED_BYTES: usize = 256_000_000;

/// How to serve.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ServeOptions {
    /// What a request, and a user, may take.
    pub limits: Limits,
    /// The PEM files of a certificate chain and of its key.
    pub tls: Option<(PathBuf, PathBuf)>,
    /// The pause before each pass of maintenance. With none there are no passes, schedules or worker either.
    pub maintenance: Option<Duration>,
    /// How long the requests under way may take once it is told to stop.
    pub drain: Duration,
    /// Whether it consumes the topics of the lake's streams, and deletes their expired rows.
    pub streams: bool,
    /// Whether its maintenance keeps profiles and joinabilities up to date.
    pub discovery: bool,
}

impl Default for ServeOptions {
    fn default() -> Self {
        let (maintenance, drain) = (Some(Duration::from_secs(300)), Duration::from_secs(20));
        Self { limits: Limits::default(), tls: None, maintenance, drain, streams: true, discovery: true }
    }
}

/// What all requests share.
struct Service {
    /// The operator's handle.
    lake: Lake,
    sessions: Confinement,
    /// On loopback, with no account seen so far. Revoking the last token does not open it again.
    is_open: AtomicBool,
    is_secure: bool,
    gate: limits::Gate,
    transactions: transactions::Transactions,
    late_failures: http::LateFailures,
    metrics: metrics::Metrics,
    pusher: Pusher,
    /// Room for the bytes of the pushes that wait for their windows.
    push_room: Arc<Semaphore>,
    stopping: CancellationToken,
}

/// A service that is ready to run.
pub struct Server {
    listener: listener::Listener,
    service: Arc<Service>,
    options: ServeOptions,
}

impl Server {
    /// Makes a service of `lake` on `socket`. The lake gets SQL's evaluator of checks and defaults, if it has none.
    ///
    /// `lake` is the operator's handle. An address beyond loopback is refused unless the lake has a user or a token.
    pub async fn new(socket: TcpListener, lake: &Lake, options: ServeOptions) -> Result<Self, BoxError> {
        let is_loopback = socket.local_addr()?.ip().is_loopback();
        if lake.is_read_only() || !lake.is_operator() {
            return Err("serving takes the operator's rights, and a handle that can write".into());
        }
        let is_open = !lake.has_accounts().await?;
        if is_open && !is_loopback {
            let refusal = api::Failure::invalid(
                "an address that is not loopback needs authentication, and this lake has no token",
            );
            return Err(refusal.with_hint("make one with `depot token create`").into());
        }
        lake.set_default_evaluator(Arc::new(SqlEvaluator::default()));
        let service = Service {
            lake: lake.clone(),
            sessions: Confinement::new(options.limits.memory)?,
            is_open: is_open.into(),
            is_secure: options.tls.is_some(),
            gate: limits::Gate::new(options.limits.clone()),
            transactions: transactions::Transactions::default(),
            late_failures: http::LateFailures::default(),
            metrics: metrics::Metrics::default(),
            pusher: Pusher::default(),
            push_room: Arc::new(Semaphore::new(PUSHED_BYTES)),
            stopping: CancellationToken::new(),
        };
        Ok(Self { listener: listener::Listener::new(socket, options.tls.as_ref())?, service: service.into(), options })
    }

    /// Where it listens, such as `http://127.0.0.1:8181`.
    pub fn url(&self) -> io::Result<String> {
        Ok(format!("{}://{}", self.service.scheme(), self.listener.address()?))
    }

    /// Answers requests until `stop` is ready, and then lets those under way finish.
    pub async fn run(self, stop: impl Future<Output = ()>) {
        let (Self { listener, service, options }, mut chores) = (self, JoinSet::new());
        let (lake, engine) = (service.lake.clone(), service.sessions.engine());
        if let Some(pause) = options.maintenance {
            chores.spawn(logged("the worker", Worker::new(&lake, engine.clone(), None).run()));
            chores.spawn(logged("the scheduler", Scheduler::new(&lake, engine).run()));
            if options.discovery {
                chores.spawn(Refiner::new(&lake).run(pause));
            }
            chores.spawn(logged("maintenance", async move {
                tokio::time::sleep(pause).await;
                Maintainer::new(&lake).run(pause).await
            }));
        }
        if options.streams {
            let lake = service.lake.clone();
            chores.spawn(logged("the streams", async move { StreamRunner::new(&lake, &[]).await?.run().await }));
        }
        let stop = async {
            stop.await;
            service.pusher.drain();
            service.stopping.cancel();
        };
        let reaper = service.clone();
        chores.spawn(async move { reaper.transactions.keep_expiring().await });
        listener.serve(routes(service.clone()), stop, options.drain).await;
        chores.shutdown().await;
        service.transactions.clear();
    }
}

async fn logged<E: Into<BoxError>>(what: &'static str, chore: impl Future<Output = Result<(), E>>) {
    if let Err(error) = chore.await {
        tracing::error!("{what} stopped: {}", describe(error.into().as_ref()));
    }
}

fn routes(service: Arc<Service>) -> Router {
    let guarded = Router::new()
        .merge(http::routes())
        .route("/metrics", get(metrics::expose))
        .nest("/iceberg/v1", iceberg::routes())
        .route_service("/arrow.flight.protocol.FlightService/{method}", flight::service(service.clone()))
        .layer(from_fn_with_state(service.clone(), guard::authenticate));
    let open = Router::new()
        .route("/health", get(metrics::health))
        .route("/api/v1/openapi.json", get(openapi::describe))
        .merge(iceberg::files::routes())
        .merge(pages::routes());
    let all = guarded.merge(open).fallback(http::no_route);
    all.layer(from_fn_with_state(service.clone(), metrics::observe)).with_state(service)
}

impl Service {
    fn scheme(&self) -> &'static str {
        if self.is_secure { "https" } else { "http" }
    }

    /// A failure as a client may know it, without the places of the lake.
    fn explain(&self, error: &(dyn std::error::Error + 'static)) -> api::Failure {
        let failure = api::Failure::of(error);
        if failure.status().is_server_error() {
            tracing::error!("{}", failure.text());
        }
        failure.hiding(&self.lake.storage_root(), "<storage>").hiding(&self.lake.location(), "<lake>")
    }
}

impl std::fmt::Debug for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Server").field(&self.service.lake).finish()
    }
}
