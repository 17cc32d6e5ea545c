//! `depot pins`.

use depot_datafusion::listings;

use crate::app::App;
use crate::report::Result;

/// List the pins
#[derive(Debug, clap::Args)]
pub struct Args {}

pub async fn run(app: &App, _args: Args) -> Result<()> {
    app.listing(listings::pins(&app.view().await?).await?).await
}
