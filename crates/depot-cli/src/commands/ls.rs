//! `depot ls`.

use depot_datafusion::listings;

use crate::app::App;
use crate::report::Result;

/// List the datasets
#[derive(Debug, clap::Args)]
pub struct Args {}

pub async fn run(app: &App, _args: Args) -> Result<()> {
    app.listing(listings::datasets(&app.view().await?).await?).await
}
