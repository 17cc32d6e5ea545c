//! `depot publish`.

use depot_datafusion::listings::Columns;

use crate::app::{App, count};
use crate::report::Result;

/// Write a version as a Delta table; run again, it adds only what changed
#[derive(Debug, clap::Args)]
pub struct Args {
    #[arg(value_name = "FORMAT", value_parser = ["delta"])]
    table_format: String,
    name: String,
    /// A folder or a URL: empty, or published from this dataset before
    location: String,
}

pub async fn run(app: &App, args: Args) -> Result<()> {
    let view = app.view().await?;
    let version = view.resolve(&args.name.parse()?).await?;
    let snapshot = view.snapshot_in_storage(&version, app.session().await?.engine()).await?;
    app.progress.spin("publishing");
    let done = depot_interop::publish_delta(&snapshot, &args.location).await?;
    let (added, removed) = (count(done.files_added, "file"), done.files_removed);
    let sentence = match done.is_changed {
        true => {
            format!("Published {version} as Delta version {}: {added} added, {removed} removed", done.delta_version)
        }
        false => format!("Delta version {} has the rows of {version} already", done.delta_version),
    };
    let rows = Columns::of(std::slice::from_ref(&done))
        .int("version", |_| version.version.number.0)
        .int("delta_version", |it| it.delta_version)
        .int("files_added", |it| it.files_added)
        .int("files_linked", |it| it.files_linked)
        .int("files_removed", |it| it.files_removed)
        .text("dataset", |_| &version.dataset.name);
    app.outcome(&sentence, rows.finish()?).await
}
