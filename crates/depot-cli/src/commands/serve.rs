//! `depot serve`.

use depot_server::{ServeOptions, Server};
use tokio::net::TcpListener;

use crate::app::App;
use crate::report::{Refusal, Result};

/// Serve the lake as a read-only Iceberg REST catalog, under /iceberg
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The address; any but loopback needs a token in DEPOT_TOKEN
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8181")]
    listen: String,
}

pub async fn run(app: &App, args: Args) -> Result<()> {
    super::until_stopped(async {
        let (lake, engine, mut options) = (app.lake().await?, app.session().await?.engine(), ServeOptions::default());
        if lake.is_read_only() {
            return Err(Refusal::new(
                "serving writes Iceberg's metadata to storage, and this handle is read-only",
                None,
            )
            .into());
        }
        options.token = std::env::var("DEPOT_TOKEN").ok();
        let refusal =
            |error: std::io::Error, hint| Refusal::new(format!("cannot listen on {}: {error}", args.listen), hint);
        let listener = TcpListener::bind(&args.listen).await.map_err(|error| refusal(error, None))?;
        let address = listener.local_addr()?;
        let server = Server::new(listener, lake, engine, options)
            .map_err(|error| refusal(error, Some("put one in DEPOT_TOKEN")))?;
        tracing::info!("serving {} at http://{address}/iceberg", lake.location());
        Ok(server.run().await?)
    })
    .await
}
