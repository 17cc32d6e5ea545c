//! `depot unpin`.

use clap::error::ErrorKind;
use serde_json::json;

use crate::app::App;
use crate::report::Result;

/// Remove one of your pins
#[derive(Debug, clap::Args)]
pub struct Args {
    /// NAME@label, or NAME with --label
    name: String,
    /// The label of the pin
    #[arg(long)]
    label: Option<String>,
}

pub async fn run(app: &App, args: Args) -> Result<()> {
    let given = args.label.as_deref().map(|label| (args.name.as_str(), label));
    let Some((name, label)) = given.or(args.name.split_once('@')) else {
        clap::Error::raw(ErrorKind::MissingRequiredArgument, "name the pin, as NAME@label or with --label\n").exit()
    };
    app.call("unpin", json!({"name": name, "label": label})).await
}
