//! `depot ingest`.

use std::path::PathBuf;
use std::sync::Arc;

use depot_core::DatasetName;
use depot_ingest::{IngestOptions, Mode};
use depot_server::api::{self, Reply};

use super::CommitArgs;
use super::reading::ReadingArgs;
use crate::app::App;
use crate::report::{Failure, Result};

/// Load files into a table, or keep them byte for byte
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Files, folders, patterns such as '2024/*.csv', URLs in a bucket, or - for standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The dataset; it is made if it does not exist
    #[arg(long, value_name = "NAME")]
    into: String,
    /// Add to an existing dataset
    #[arg(long, conflicts_with = "replace")]
    append: bool,
    /// Replace what an existing dataset has
    #[arg(long)]
    replace: bool,
    /// Update the rows that have the same values in these columns, and add the others
    #[arg(long, value_name = "COL,...", value_delimiter = ',', conflicts_with = "replace")]
    key: Vec<String>,
    /// Also delete the rows whose key is not in the files
    #[arg(long, requires = "key")]
    delete_missing: bool,
    /// Add the columns that the table lacks; with --replace, also drop those that the files lack
    #[arg(long)]
    evolve: bool,
    /// Write bad rows to this CSV file, and load the others
    #[arg(long, value_name = "FILE")]
    rejects: Option<PathBuf>,
    /// Keep the files byte for byte, whatever they are
    #[arg(long, conflicts_with_all = ["key", "rejects", "evolve"])]
    raw: bool,
    /// Read and check the files, show the guesses and the columns, and store nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    commit: CommitArgs,
    #[command(flatten)]
    reading: ReadingArgs,
}

pub async fn run(app: &App, args: Args) -> Result<()> {
    let (name, progress): (DatasetName, _) = (args.into.parse()?, app.progress.clone());
    let mut options = IngestOptions::default();
    options.mode = match (args.append, args.replace) {
        (true, _) => Mode::Append,
        (_, true) => Mode::Replace,
        _ => Mode::Create,
    };
    options.raw_format = args.reading.input_format.clone();
    let types = args.reading.types.clone();
    options.read = args.reading.options()?;
    if let Some(unknown) = options.raw_format.as_ref().filter(|_| options.read.format.is_none() && !args.raw) {
        let hint = "the formats are csv, tsv, json, jsonl, parquet, arrow, avro, xlsx and lines";
        return Err(Failure::invalid(format!("{unknown:?} is no format of rows")).with_hint(hint).into());
    }
    (options.key, options.delete_missing, options.evolve) = (args.key, args.delete_missing, args.evolve);
    (options.dry_run, options.raw, options.rejects) = (args.dry_run, args.raw, args.rejects);
    (options.message, options.idempotency_key) = (args.commit.message, args.commit.idempotency_key);
    options.on_progress = Some(Arc::new(move |it| progress.bytes(it.phase, it.bytes, it.total)));
    if app.is_remote() {
        return super::upload::run(app, &name, &args.files, options, &types).await;
    }
    let done = depot_ingest::ingest(app.lake().await?, &args.files, &name, &options).await?;
    app.show(Reply::Done(api::ingested(app.lake().await?, &name, &options, done).await?)).await
}
