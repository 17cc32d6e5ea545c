//! `depot ingest`.

use std::path::PathBuf;
use std::sync::Arc;

use depot_core::DatasetName;
use depot_datafusion::listings::Columns;
use depot_ingest::{Format, IngestOptions, Mode};

use super::CommitArgs;
use crate::app::{App, count, describe};
use crate::report::Result;

/// Load CSV, JSON or Parquet files into a table
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The files, all of one format
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The table; it is made if it does not exist
    #[arg(long, value_name = "NAME")]
    into: String,
    /// Add the rows to an existing table
    #[arg(long, conflicts_with = "replace")]
    append: bool,
    /// Replace the rows of an existing table
    #[arg(long)]
    replace: bool,
    /// Read and check the files, show the columns, and store nothing
    #[arg(long)]
    dry_run: bool,
    /// The files' format, if their names do not say
    #[arg(long, value_name = "FORMAT", value_parser = ["csv", "tsv", "json", "parquet"])]
    input_format: Option<String>,
    #[command(flatten)]
    commit: CommitArgs,
}

pub async fn run(app: &App, args: Args) -> Result<()> {
    let (name, progress): (DatasetName, _) = (args.into.parse()?, app.progress.clone());
    let mut options = IngestOptions::default();
    options.mode = match (args.append, args.replace) {
        (true, _) => Mode::Append,
        (_, true) => Mode::Replace,
        _ => Mode::Create,
    };
    (options.dry_run, options.format) = (args.dry_run, args.input_format.as_deref().and_then(Format::named));
    (options.message, options.idempotency_key) = (args.commit.message, args.commit.idempotency_key);
    options.on_progress = Some(Arc::new(move |it| progress.bytes(it.phase, it.bytes, it.total)));
    let done = depot_ingest::ingest(app.lake().await?, &args.files, &name, &options).await?;

    if let Some(schema) = done.schema.filter(|_| args.dry_run) {
        app.listing(Columns::of(&schema.fields).text("column", |it| &it.name).text("type", |it| &it.kind).finish()?)
            .await?;
        app.progress.note(&format!("{} would be loaded into {name}; nothing was stored", count(done.rows, "row")));
        return Ok(());
    }
    let change = done.committed.datasets.first();
    let version = match change {
        Some(change) => Some(change.version),
        None => app.view().await?.find(&name).await?.and_then(|found| Some(found.newest?.number)),
    };
    let rows = Columns::of(&[change])
        .maybe_int("version", |_| Some(version?.0))
        .int("added", |it| it.map_or(0, |it| it.added))
        .int("changed", |it| it.map_or(0, |it| it.changed))
        .int("removed", |it| it.map_or(0, |it| it.removed))
        .finish()?;
    app.outcome(&describe(&done.committed), rows).await
}
