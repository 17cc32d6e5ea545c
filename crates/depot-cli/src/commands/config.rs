//! `depot config`.

use arrow::array::AsArray;
use depot_core::{Lake, Settings};
use depot_datafusion::listings;

use crate::app::App;
use crate::report::Result;

/// Show or change the lake's settings
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The setting; without one, all are listed
    key: Option<String>,
    /// Its new value
    #[arg(allow_negative_numbers = true)]
    value: Option<String>,
}

pub async fn run(app: &App, args: Args) -> Result<()> {
    let Some(key) = args.key else { return app.listing(listings::settings(&app.view().await?)?).await };
    match &args.value {
        Some(url) if key == "storage" => Lake::relocate(&app.global.lake, url, app.options_to_write(None)?).await?,
        Some(value) => app.lake().await?.configure(&key, value).await?,
        None => {}
    }
    let all = listings::settings(&app.view().await?)?;
    let Some(row) = all.column(0).as_string::<i32>().iter().position(|found| found == Some(&key)) else {
        return Ok(Settings::info(&key).map(drop)?);
    };
    let value = all.column(1).as_string::<i32>().value(row);
    let sentence = if args.value.is_some() { format!("Set {key} to {value}") } else { value.to_owned() };
    app.outcome(&sentence, all.slice(row, 1)).await
}
