//! `depot derive`.

use std::path::PathBuf;
use std::time::Duration;

use depot_datafusion::listings::Columns;
use depot_datafusion::{CommitOptions, DeriveOptions, Script};

use super::{CommitArgs, Refs};
use crate::app::{App, describe};
use crate::report::{Refusal, Result};

/// Define a dataset by a query or a script; nothing is computed until it is read
#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("source").required(true))]
pub struct Args {
    name: String,
    /// The query
    #[arg(long, allow_hyphen_values = true, group = "source")]
    sql: Option<String>,
    /// A Python file with `def transform(...)`; its text is stored
    #[arg(long, value_name = "FILE", group = "source")]
    python: Option<PathBuf>,
    /// A dataset that the script is given, as NAME or PARAMETER=NAME [default: those that its parameters name]
    #[arg(long, value_name = "NAME", conflicts_with = "sql")]
    input: Vec<String>,
    /// The script may give other rows each time, so keep every result
    #[arg(long, conflicts_with = "sql")]
    volatile: bool,
    /// Have `depot maintain` keep a stored version that is at most this far behind
    #[arg(long, value_name = "DURATION", value_parser = depot_core::units::parse_duration)]
    max_staleness: Option<Duration>,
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
    options.max_staleness = args.max_staleness;
    let outcome = match &args.python {
        Some(path) => {
            let unreadable = |error| Refusal::new(format!("cannot read {}: {error}", path.display()), None);
            let text = std::fs::read_to_string(path).map_err(unreadable)?;
            let mut script = Script::new(text.trim_start_matches('\u{feff}'), args.input);
            script.volatile = args.volatile;
            session.derive_python(&args.name.parse()?, &script, options).await
        }
        None => session.derive(&args.name.parse()?, &args.sql.unwrap_or_default(), options).await,
    };
    let committed = match outcome {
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
        Some(it) if args.max_staleness.is_some() => {
            format!("Announced {}@{}; `depot maintain` keeps it fresh", it.name, it.version)
        }
        Some(it) => format!("Announced {}@{}; it is computed when it is read", it.name, it.version),
        None => describe(&committed),
    };
    let rows = Columns::of(&committed.datasets).text("dataset", |it| &it.name).int("version", |it| it.version.0);
    app.outcome(&sentence, rows.finish()?).await
}
