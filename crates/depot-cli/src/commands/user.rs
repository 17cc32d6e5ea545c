//! `depot user`.

use serde_json::json;

use crate::app::App;
use crate::report::Result;

/// Add or list users
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Add a user, with a namespace of the same name
    #[command(alias = "create")]
    Add { name: String },
    /// List the users
    Ls,
    /// Say who you are
    Me,
}

pub async fn run(app: &App, args: Args) -> Result<()> {
    match args.action {
        Action::Add { name } => app.call("add_user", json!({"user": name})).await,
        Action::Ls => app.call("users", json!({})).await,
        Action::Me => app.call("me", json!({})).await,
    }
}
