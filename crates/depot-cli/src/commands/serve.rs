//! `depot serve`.

use std::path::PathBuf;
use std::time::Duration;

use depot_core::units::{parse_duration, parse_size};
use depot_server::{ServeOptions, Server};
use tokio::net::TcpListener;

use crate::app::App;
use crate::report::{Failure, Result};

/// Serve the lake: web pages, an HTTP API, Flight SQL and Iceberg REST, on one port
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The address; any but loopback needs a lake with a user or a token
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8181")]
    listen: String,
    /// A certificate chain in PEM, to serve TLS
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its key in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The largest upload
    #[arg(long, value_name = "SIZE", default_value = "2GB", value_parser = parse_size)]
    max_body: u64,
    /// How long a request may take, to its last byte
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = parse_duration)]
    max_time: Duration,
    /// How long a transaction may stay open
    #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = parse_duration)]
    max_transaction: Duration,
    /// The requests of one user in a second
    #[arg(long, value_name = "N", default_value = "100", value_parser = clap::value_parser!(u32).range(1..))]
    max_rate: u32,
    /// The pause before each pass of maintenance
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse_duration)]
    maintain_every: Duration,
    /// Leave maintenance, schedules and queued versions to other processes
    #[arg(long, conflicts_with = "maintain_every")]
    no_maintenance: bool,
    /// Leave the topics of streams, and their retention, to `depot stream run`
    #[arg(long)]
    no_streams: bool,
    /// Make no profiles and compare no datasets in the background
    #[arg(long)]
    no_discovery: bool,
    /// How long the requests under way may take once it is told to stop
    #[arg(long, value_name = "DURATION", default_value = "20s", value_parser = parse_duration)]
    drain: Duration,
}

pub async fn run(app: &App, args: Args) -> Result<()> {
    let (stop, lake, mut options) = (super::stop_signal()?, app.lake().await?, ServeOptions::default());
    let limits = &mut options.limits;
    (limits.body, limits.rate, limits.memory) = (args.max_body, args.max_rate, app.global.memory_limit);
    (limits.request_time, limits.transaction_time) = (args.max_time, args.max_transaction);
    (options.tls, options.drain) = (args.tls_cert.zip(args.tls_key), args.drain);
    options.maintenance = (!args.no_maintenance).then_some(args.maintain_every);
    (options.streams, options.discovery) = (!args.no_streams, !args.no_discovery);
    let refusal = |error| Failure::invalid(format!("cannot listen on {}: {error}", args.listen));
    let socket = TcpListener::bind(&args.listen).await.map_err(refusal)?;
    let is_exposed = options.tls.is_none() && !socket.local_addr()?.ip().is_loopback();
    let server = Server::new(socket, lake, options).await?;
    tracing::info!("serving {} at {}", lake.location(), server.url()?);
    if is_exposed {
        tracing::warn!(
            "tokens and data cross the network in the clear; give --tls-cert, or put a proxy with TLS in front"
        );
    } else if !lake.has_accounts().await? {
        tracing::info!("until the lake has a user or a token, whoever is on this machine is the operator");
    }
    server.run(stop).await;
    Ok(())
}
