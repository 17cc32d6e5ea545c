//! `depot retain`.

use std::time::Duration;

use depot_core::units::{format_duration, parse_duration};
use serde_json::json;

use super::Refs;
use crate::app::App;
use crate::report::Result;

/// Show or set which versions a dataset retains; `depot gc` collects the others
#[derive(Debug, clap::Args)]
pub struct Args {
    name: String,
    /// The newest N versions
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    last: Option<u64>,
    /// Every version that was the newest within this long, such as 30d; with --last, those that meet either
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_duration)]
    within: Option<Duration>,
    /// All versions, which is the default
    #[arg(long, conflicts_with_all = ["last", "within"])]
    all: bool,
    /// For a derived dataset, whether the versions that it retains hold their inputs
    #[arg(long)]
    refs: Option<Refs>,
}

pub async fn run(app: &App, args: Args) -> Result<()> {
    let (within, refs) = (args.within.map(format_duration), args.refs.map(Refs::word));
    app.call("retain", json!({"name": args.name, "last": args.last, "for": within, "all": args.all, "refs": refs}))
        .await
}
