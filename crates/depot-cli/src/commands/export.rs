//! `depot export`.

use std::io::Write;
use std::path::Path;

use depot_core::units::format_size;
use depot_datafusion::listings::Columns;
use depot_ingest::ExportOptions;
use depot_server::api::Reply;
use futures::TryStreamExt;
use serde_json::json;

use crate::app::{App, count};
use crate::report::{Failure, Result};

/// Write a version as CSV, JSON, Parquet, Arrow or xlsx, or raw files as they came
#[derive(Debug, clap::Args)]
pub struct Args {
    name: String,
    /// A file, a folder for raw files, either in a bucket, or - for standard output
    path: String,
    /// In place of the extension: csv, tsv, json, jsonl, parquet, arrow, xlsx or lines
    #[arg(long, value_name = "FORMAT")]
    output_format: Option<String>,
}

pub async fn run(app: &App, args: Args) -> Result<()> {
    if app.is_remote() {
        return download(app, args).await;
    }
    let (view, mut options) = (app.view().await?, ExportOptions::default());
    let version = view.resolve(&args.name.parse()?).await?;
    let snapshot = view.read(&version, app.session().await?.engine()).await?;
    options.format = args.output_format;
    if args.path != "-" {
        app.progress.spin("exporting");
    }
    let done = depot_ingest::export(&snapshot, &args.path, &options).await?;
    if args.path == "-" {
        return Ok(());
    }
    let what = done.rows.map_or_else(|| count(done.files, "file"), |rows| count(rows, "row"));
    let rows = Columns::of(std::slice::from_ref(&done)).text("dataset", |_| &version.dataset.name);
    let rows = rows.int("version", |_| version.version.number.0).maybe_int("rows", |it| it.rows);
    let rows = rows.int("files", |it| it.files).int("bytes", |it| it.bytes).finish()?;
    app.outcome(&format!("Wrote {what} of {version} to {} ({})", args.path, format_size(done.bytes)), rows).await
}

/// From a service. The file gets its name only when it is whole.
async fn download(app: &App, args: Args) -> Result<()> {
    let path = Path::new(&args.path);
    if path.is_dir() || args.path.ends_with('/') || args.path.contains("://") {
        return Err(Failure::invalid("from a service, a version goes to one file on this machine").into());
    }
    let parts: Vec<&str> = path.file_name().and_then(|it| it.to_str()).unwrap_or_default().split('.').skip(1).collect();
    let kept = if matches!(parts.last(), Some(&("gz" | "zst"))) { 2 } else { 1 };
    let extension = Some(parts[parts.len().saturating_sub(kept)..].join(".")).filter(|it| !it.is_empty());
    let reply = app.ask("download", json!({"name": args.name, "as": args.output_format.or(extension)})).await?;
    let Reply::File(_, mut bytes) = reply else { return Err("the service sent no file".into()) };
    if args.path == "-" {
        while let Some(chunk) = bytes.try_next().await? {
            std::io::stdout().write_all(&chunk)?;
        }
        return Ok(std::io::stdout().flush()?);
    }
    let unwritable = |error| Failure::invalid(format!("cannot write {}: {error}", args.path));
    let folder =
        tempfile::tempdir_in(Path::new(".").join(path.parent().unwrap_or(Path::new("")))).map_err(unwritable)?;
    let (scratch, mut size) = (folder.path().join("part"), 0);
    let mut file = std::fs::File::create(&scratch).map_err(unwritable)?;
    while let Some(chunk) = bytes.try_next().await? {
        size += file.write_all(&chunk).map(|()| chunk.len() as u64).map_err(unwritable)?;
    }
    file.sync_all().and_then(|()| std::fs::rename(scratch, path)).map_err(unwritable)?;
    let rows =
        Columns::of(&[()]).text("dataset", |()| &args.name).int("files", |()| 1).int("bytes", |()| size).finish()?;
    app.outcome(&format!("Wrote {} to {} ({})", args.name, args.path, format_size(size)), rows).await
}
