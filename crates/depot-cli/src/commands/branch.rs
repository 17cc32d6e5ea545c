//! `depot branch`.

use depot_datafusion::listings::{self, Columns};

use crate::app::{App, describe};
use crate::report::Result;

/// Try changes on a zero-copy branch of the whole lake, then merge or drop it
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Make a branch of main as it is now; use it with --branch
    #[command(alias = "add")]
    Create { name: String },
    /// Make a branch's changes on main in one commit, and drop the branch
    Merge {
        name: String,
        /// A note to record on the new versions
        #[arg(long, short, value_name = "TEXT")]
        message: Option<String>,
    },
    /// Drop a branch and its changes
    Drop { name: String },
    /// List the branches other than main
    Ls,
}

pub async fn run(app: &App, args: Args) -> Result<()> {
    let lake = app.lake().await?;
    match args.action {
        Action::Create { name } => {
            let branch = lake.create_branch(&name).await?;
            app.done(&format!("Made the branch {name} at commit {}", branch.fork.commit))
        }
        Action::Merge { name, message } => {
            let mut merged = lake.merge_branch(&name, message.as_deref()).await?;
            merged.datasets.retain(|it| it.is_new);
            let versions = if merged.datasets.is_empty() && merged.dropped.is_empty() {
                String::new()
            } else {
                describe(&merged) + "\n"
            };
            let rows = Columns::of(&merged.datasets)
                .text("dataset", |it| &it.name)
                .int("version", |it| it.version.0)
                .int("added", |it| it.added)
                .int("changed", |it| it.changed)
                .int("removed", |it| it.removed);
            app.outcome(&format!("{versions}Merged the branch {name} into main, and dropped it"), rows.finish()?).await
        }
        Action::Drop { name } => {
            lake.drop_branch(&name).await?;
            app.done(&format!("Dropped the branch {name}"))
        }
        Action::Ls => app.listing(listings::branches(&app.view().await?).await?).await,
    }
}
