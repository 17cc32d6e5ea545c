//! `depot versions`.

use depot_datafusion::listings;

use crate::app::App;
use crate::report::Result;

/// List the versions of a dataset that have not been collected
#[derive(Debug, clap::Args)]
pub struct Args {
    name: String,
}

pub async fn run(app: &App, args: Args) -> Result<()> {
    app.listing(listings::versions(&app.view().await?, &args.name.parse()?).await?).await
}
