//! `depot derive`.

use depot_datafusion::listings::Columns;
use depot_datafusion::{CommitOptions, DeriveOptions};

use super::{CommitArgs, Refs};
use crate::app::{App, describe};
use crate::report::{Refusal, Result};

/// Define a dataset by a query; nothing is computed until it is read
#[derive(Debug, clap::Args)]
pub struct Args {
    name: String,
    /// The query
    #[arg(long, allow_hyphen_values = true)]
    sql: String,
    /// Whether the versions that it retains hold their inputs [default: weak]
    #[arg(long)]
    refs: Option<Refs>,
    /// Redefine it if it exists; its old versions keep their definition
    #[arg(long)]
    replace: bool,
    /// Freeze the datasets that use a column which the new definition lacks
    #[arg(long, requires = "replace")]
    cascade: bool,
    #[command(flatten)]
    commit: CommitArgs,
}

pub async fn run(app: &App, args: Args) -> Result<()> {
    let mut session = app.session().await?;
    session.set_commit_options(CommitOptions::new(args.commit.message, args.commit.idempotency_key));
    let mut options = DeriveOptions::default();
    (options.replace, options.cascade, options.references) = (args.replace, args.cascade, args.refs.map(Into::into));
    let committed = match session.derive(&args.name.parse()?, &args.sql, options).await {
        Ok(committed) => committed,
        Err(error) => {
            return Err(
                match depot_core::Error::find(&error).filter(|it| it.kind() == depot_core::ErrorKind::AlreadyExists) {
                    Some(taken) => Refusal::new(taken.to_string(), Some("redefine it with --replace")).into(),
                    None => error.into(),
                },
            );
        }
    };
    let sentence = match committed.datasets.first().filter(|it| it.is_new) {
        Some(it) => format!("Announced {}@{}; it is computed when it is read", it.name, it.version),
        None => describe(&committed),
    };
    let rows = Columns::of(&committed.datasets).text("dataset", |it| &it.name).int("version", |it| it.version.0);
    app.outcome(&sentence, rows.finish()?).await
}
