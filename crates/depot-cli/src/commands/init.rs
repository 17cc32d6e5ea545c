//! `depot init`.

use depot_core::Lake;
use depot_datafusion::listings::Columns;

use crate::app::App;
use crate::report::Result;

/// Make a lake
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Where its files go: a folder, s3://, gs:// or az:// [default: storage/ in the lake's folder]
    #[arg(long, value_name = "URL")]
    storage: Option<String>,
}

pub async fn run(app: &App, args: Args) -> Result<()> {
    let lake = Lake::create_with(&app.global.lake, app.options_to_write(args.storage.as_deref())?).await?;
    lake.close().await?;
    let sentence = match args.storage {
        Some(_) => format!("Made a lake at {}, with its storage at {}", lake.location(), lake.storage_root()),
        None => format!("Made a lake at {}", app.global.lake),
    };
    app.outcome(
        &sentence,
        Columns::of(&[lake]).text("lake", Lake::location).text("storage", Lake::storage_root).finish()?,
    )
    .await
}
