//! `depot migrate`.

use depot_core::Lake;
use depot_datafusion::listings::Columns;

use crate::app::App;
use crate::report::Result;

/// Upgrade the catalog to this release
#[derive(Debug, clap::Args)]
pub struct Args {}

pub async fn run(app: &App, _args: Args) -> Result<()> {
    let (from, to) = Lake::migrate(&app.global.lake, app.options_to_write(None)?).await?;
    let sentence = match from == to {
        true => format!("The catalog is up to date, at migration {to}"),
        false => format!("Upgraded the catalog from migration {from} to {to}"),
    };
    app.outcome(&sentence, Columns::of(&[()]).int("from", |()| from).int("to", |()| to).finish()?).await
}
