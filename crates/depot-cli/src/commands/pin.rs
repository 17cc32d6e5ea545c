//! `depot pin`.

use depot_core::{DatasetVersion, Pin, Strength};
use depot_datafusion::listings::Columns;

use crate::app::App;
use crate::report::Result;

/// Give a version a label that keeps it, and its inputs, from being collected
#[derive(Debug, clap::Args)]
pub struct Args {
    name: String,
    /// Any text but a number
    #[arg(long)]
    label: String,
    /// Keep it only while others hold its sources
    #[arg(long)]
    weak: bool,
}

pub(super) fn sentence(version: &DatasetVersion, pin: &Pin) -> String {
    format!("Pinned {version} as {:?} ({})", pin.label, pin.strength)
}

pub async fn run(app: &App, args: Args) -> Result<()> {
    let view = app.view().await?;
    let version = view.resolve(&args.name.parse()?).await?;
    let pin = view.lake().pin(&version, &args.label, if args.weak { Strength::Weak } else { Strength::Strong }).await?;
    if args.weak && version.version.transformation.is_none() {
        app.progress.note("Note: a weak pin on a table is only a label; it does not keep the version");
    }
    let rows = Columns::of(std::slice::from_ref(&pin))
        .text("dataset", |_| &version.dataset.name)
        .int("version", |it| it.version.0)
        .text("label", |it| &it.label)
        .text("strength", |it| it.strength);
    app.outcome(&sentence(&version, &pin), rows.finish()?).await
}
