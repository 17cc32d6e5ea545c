//! `depot erase`.

use std::time::Duration;

use depot_core::units::{format_duration, parse_duration};
use serde_json::json;

use crate::app::App;
use crate::report::Result;

/// Remove rows from all history and from all that derives from it, for good
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The table
    name: String,
    /// The rows to remove: all that have met this SQL condition in any version
    #[arg(long = "where", value_name = "EXPR")]
    condition: String,
    /// Count the rows, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// A note for the audit; do not put the values in it
    #[arg(long, short, value_name = "TEXT")]
    message: Option<String>,
    /// How long to leave the old files, and any others that are not needed, for outside engines; for the operator [default: 0s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    grace: Option<Duration>,
}

pub async fn run(app: &App, args: Args) -> Result<()> {
    let fields = json!({
        "name": args.name, "where": args.condition, "dry_run": args.dry_run, "message": args.message,
        "grace": args.grace.map(format_duration),
    });
    app.call("erase", fields).await
}
