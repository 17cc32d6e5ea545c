//! `depot evict`.

use depot_datafusion::listings::Columns;

use crate::app::App;
use crate::report::Result;

/// Return a stored derived version to announced
#[derive(Debug, clap::Args)]
pub struct Args {
    name: String,
}

pub async fn run(app: &App, args: Args) -> Result<()> {
    let evicted = app.lake().await?.evict(&args.name.parse()?).await?;
    let sentence = match &evicted {
        Some(version) => format!("Evicted {version}; `depot gc` deletes its files"),
        None => format!("Nothing to do: {} is not stored", args.name),
    };
    let rows =
        Columns::of(evicted.as_slice()).text("dataset", |it| &it.dataset.name).int("version", |it| it.version.number.0);
    app.outcome(&sentence, rows.finish()?).await
}
