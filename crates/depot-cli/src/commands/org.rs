//! `depot org`.

use serde_json::json;

use crate::app::App;
use crate::report::Result;

/// Add organizations, and choose their members
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Add an organization, with a namespace of the same name
    #[command(alias = "create")]
    Add { name: String },
    /// Put a user in an organization, or change their role
    AddMember {
        name: String,
        user: String,
        /// Let them choose members, and give datasets away
        #[arg(long)]
        admin: bool,
    },
    /// Take a user out of an organization
    RemoveMember { name: String, user: String },
    /// List the organizations, and the members of yours
    Ls,
}

pub async fn run(app: &App, args: Args) -> Result<()> {
    match args.action {
        Action::Add { name } => app.call("add_organization", json!({"organization": name})).await,
        Action::AddMember { name, user, admin } => {
            app.call("set_member", json!({"organization": name, "user": user, "admin": admin})).await
        }
        Action::RemoveMember { name, user } => {
            app.call("remove_member", json!({"organization": name, "user": user})).await
        }
        Action::Ls => app.call("organizations", json!({})).await,
    }
}
