//! `depot worker`.

use depot_core::Worker;

use crate::app::App;
use crate::report::Result;

/// Compute the derived versions that others ask for
#[derive(Debug, clap::Args)]
pub struct Args {
    /// How many versions to compute at a time [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    jobs: Option<u16>,
}

pub async fn run(app: &App, args: Args) -> Result<()> {
    super::until_stopped(async {
        let (lake, engine) = (app.lake().await?, app.session().await?.engine());
        tracing::info!("working on {}", lake.location());
        Ok(Worker::new(lake, engine, args.jobs.map(usize::from)).run().await?)
    })
    .await
}
