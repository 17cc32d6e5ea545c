//! `depot retain`.

use std::time::Duration;

use depot_core::units::parse_duration;
use depot_core::{DatasetName, Retention};
use depot_datafusion::listings::Columns;

use super::Refs;
use crate::app::App;
use crate::report::Result;

/// Set which versions a dataset retains; `depot gc` collects the others
#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("policy").required(true).multiple(true))]
pub struct Args {
    name: String,
    /// The newest N versions
    #[arg(long, value_name = "N", group = "policy", value_parser = clap::value_parser!(u64).range(1..))]
    last: Option<u64>,
    /// Every version that was the newest within this long, such as 30d; with --last, both
    #[arg(long = "for", value_name = "DURATION", group = "policy", value_parser = parse_duration)]
    within: Option<Duration>,
    /// All versions, which is the default
    #[arg(long, group = "policy", conflicts_with_all = ["last", "within"])]
    all: bool,
    /// For a derived dataset, whether the versions that it retains hold their inputs
    #[arg(long, group = "policy")]
    refs: Option<Refs>,
}

pub async fn run(app: &App, args: Args) -> Result<()> {
    let (lake, name): (_, DatasetName) = (app.lake().await?, args.name.parse()?);
    if let Some(refs) = args.refs {
        lake.set_references(&name, refs.into()).await?;
    }
    if args.all || args.last.is_some() || args.within.is_some() {
        lake.retain(&name, Retention::new(args.last, args.within)).await?;
    }
    let dataset = app.view().await?.dataset(&name).await?.dataset;
    let references = dataset.transformation.map(|_| format!(", with {} references", dataset.references));
    let sentence = format!("The retention of {name} is: {}{}", dataset.retention, references.unwrap_or_default());
    let rows =
        Columns::of(std::slice::from_ref(&dataset)).text("dataset", |it| &it.name).text("retention", |it| it.retention);
    app.outcome(&sentence, rows.text("references", |it| it.references).finish()?).await
}
