//! `depot token`.

use serde_json::json;

use crate::app::App;
use crate::report::Result;

/// Make, list and revoke the tokens that a service asks for
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Make a token, and print its secret this once
    #[command(alias = "add")]
    Create {
        /// Whose it is; only the operator may name another [default: you]
        user: Option<String>,
        /// What it is for
        #[arg(long, value_name = "TEXT")]
        label: Option<String>,
        /// How long it lasts [default: 90d]
        #[arg(long, value_name = "DURATION")]
        expires: Option<String>,
    },
    /// List your tokens, or for the operator everyone's
    Ls,
    /// End a token at once
    Revoke { id: String },
}

pub async fn run(app: &App, args: Args) -> Result<()> {
    match args.action {
        Action::Create { user, label, expires } => {
            app.call("create_token", json!({"user": user, "label": label, "expires": expires})).await
        }
        Action::Ls => app.call("tokens", json!({})).await,
        Action::Revoke { id } => app.call("revoke_token", json!({"id": id})).await,
    }
}
