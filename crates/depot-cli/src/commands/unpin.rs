//! `depot unpin`.

use depot_core::DatasetName;

use crate::app::App;
use crate::report::Result;

/// Remove one of your pins
#[derive(Debug, clap::Args)]
pub struct Args {
    name: String,
    #[arg(long)]
    label: String,
}

pub async fn run(app: &App, args: Args) -> Result<()> {
    let name: DatasetName = args.name.parse()?;
    let pin = app.lake().await?.unpin(&name, &args.label).await?;
    app.done(&format!("Removed the pin {:?} from {name}@{}", pin.label, pin.version))
}
