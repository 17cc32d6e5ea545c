//! `depot export`.

use depot_core::units::format_size;
use depot_datafusion::listings::Columns;
use depot_ingest::ExportOptions;

use crate::app::{App, count};
use crate::report::Result;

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
    let (view, mut options) = (app.view().await?, ExportOptions::default());
    let version = view.resolve(&args.name.parse()?).await?;
    view.materialize(&version, app.session().await?.engine()).await?;
    options.format = args.output_format;
    if args.path != "-" {
        app.progress.spin("exporting");
    }
    let done = depot_ingest::export(&view.snapshot(&version).await?, &args.path, &options).await?;
    if args.path == "-" {
        return Ok(());
    }
    let what = done.rows.map_or_else(|| count(done.files, "file"), |rows| count(rows, "row"));
    let rows = Columns::of(std::slice::from_ref(&done)).text("dataset", |_| &version.dataset.name);
    let rows = rows.int("version", |_| version.version.number.0).maybe_int("rows", |it| it.rows);
    let rows = rows.int("files", |it| it.files).int("bytes", |it| it.bytes).finish()?;
    app.outcome(&format!("Wrote {what} of {version} to {} ({})", args.path, format_size(done.bytes)), rows).await
}
