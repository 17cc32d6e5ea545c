//! `depot apply`.

use std::path::PathBuf;

use depot_datafusion::listings::Columns;
use depot_datafusion::{Action, ApplyOptions, CommitOptions, Pipeline, Step};

use super::CommitArgs;
use crate::app::{App, describe};
use crate::report::Result;

/// Define the datasets of a folder of .sql and .py files, in one commit
#[derive(Debug, clap::Args)]
pub struct Args {
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Only show what would change
    #[arg(long)]
    dry_run: bool,
    /// Drop the datasets whose files are gone
    #[arg(long)]
    prune: bool,
    /// Freeze the other datasets that use what goes
    #[arg(long)]
    cascade: bool,
    /// The name by which the pipeline knows its datasets [default: the folder's]
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    commit: CommitArgs,
}

fn line(step: &Step) -> String {
    let hint = if step.action == Action::Orphan { "; --prune drops it" } else { "" };
    let changes = if step.changes.is_empty() { String::new() } else { format!(": {}{hint}", step.changes.join(", ")) };
    format!("{:<10}{}{changes}", step.action.to_string(), step.dataset)
}

pub async fn run(app: &App, args: Args) -> Result<()> {
    let (pipeline, mut session) = (Pipeline::read(&args.folder, args.name.as_deref())?, app.session().await?);
    session.set_commit_options(CommitOptions::new(args.commit.message, args.commit.idempotency_key));
    let mut options = ApplyOptions::default();
    (options.dry_run, options.prune, options.cascade) = (args.dry_run, args.prune, args.cascade);
    let show = |steps: &[Step]| {
        let changed = steps.iter().filter(|step| step.action != Action::Keep && app.is_for_people());
        changed.for_each(|step| drop(app.line(&line(step))));
    };
    let applied = session.apply(&pipeline, &options, show).await?;
    let is_idle = applied.steps.iter().all(|step| matches!(step.action, Action::Keep | Action::Orphan));
    let sentence = match applied.committed.commit {
        _ if applied.committed.repeated => describe(&applied.committed),
        Some(commit) if !is_idle => format!("Applied in commit {commit}"),
        _ if is_idle => "Nothing to do".to_owned(),
        _ => "Nothing was changed".to_owned(),
    };
    let rows = Columns::of(&applied.steps).text("dataset", |it| &it.dataset).text("action", |it| it.action);
    app.outcome(&sentence, rows.texts("changes", |it| it.changes.clone()).finish()?).await
}
