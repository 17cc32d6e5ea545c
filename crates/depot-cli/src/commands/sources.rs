//! `depot sources`.

use depot_datafusion::listings;

use crate::app::App;
use crate::report::Result;

/// List the files that a version was made from, with their hashes
#[derive(Debug, clap::Args)]
pub struct Args {
    name: String,
}

pub async fn run(app: &App, args: Args) -> Result<()> {
    let view = app.view().await?;
    app.listing(listings::sources(&view.sources(&view.resolve(&args.name.parse()?).await?).await?)?).await
}
