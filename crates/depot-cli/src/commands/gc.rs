//! `depot gc`.

use std::time::Duration;

use depot_core::units::{format_size, parse_duration};
use depot_core::{GcOptions, GcReport, VersionName};
use depot_datafusion::listings::Columns;

use crate::app::{App, count};
use crate::report::Result;

/// Collect the versions that nothing keeps, and delete the files that nothing needs
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Show what would go, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// How long to leave unneeded files for outside engines [default: the setting `grace`]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    grace: Option<Duration>,
    /// List each version, and why it stays
    #[arg(long)]
    explain: bool,
}

pub async fn run(app: &App, args: Args) -> Result<()> {
    let options =
        args.grace.into_iter().fold(GcOptions::default().dry_run(args.dry_run).explain(args.explain), GcOptions::grace);
    let report = app.lake().await?.gc(options).await?;
    if args.explain {
        app.listing(explanation(&report)?).await?;
        app.progress.note(&summary(&report, args.dry_run));
        return Ok(());
    }
    let rows = Columns::of(std::slice::from_ref(&report))
        .int("collected", |it| it.collected.len())
        .int("evicted", |it| it.evicted.len())
        .int("files_deleted", |it| it.files_deleted)
        .int("orphans_deleted", |it| it.orphans_deleted)
        .int("bytes_deleted", |it| it.bytes_deleted)
        .int("files_waiting", |it| it.files_waiting)
        .int("bytes_waiting", |it| it.bytes_waiting);
    app.outcome(&summary(&report, args.dry_run), rows.finish()?).await
}

fn explanation(report: &GcReport) -> Result<arrow::array::RecordBatch> {
    let kept = report.kept.iter().map(|it| match report.evicted.binary_search(&it.version) {
        Ok(_) => (&it.version, "evicted", "a newer version has been stored for long enough"),
        Err(_) => (&it.version, if it.held { "held" } else { "kept" }, it.reason.as_str()),
    });
    let mut rows: Vec<_> =
        kept.chain(report.collected.iter().map(|it| (it, "collected", "nothing keeps it"))).collect();
    rows.sort();
    let columns = Columns::of(&rows).text("dataset", |it| &it.0.dataset).int("version", |it| it.0.version.0);
    Ok(columns.text("fate", |it| it.1).text("reason", |it| it.2).finish()?)
}

fn summary(report: &GcReport, dry_run: bool) -> String {
    let [collect, evict, delete] =
        if dry_run { ["Would collect", "Would evict", "Would delete"] } else { ["Collected", "Evicted", "Deleted"] };
    let mut lines = [by_dataset(collect, &report.collected), by_dataset(evict, &report.evicted)].concat();
    let files = report.files_deleted + report.orphans_deleted;
    if files > 0 {
        lines.push(format!("{delete} {} ({})", count(files, "file"), format_size(report.bytes_deleted)));
    }
    if report.files_waiting > 0 {
        let (files, size) = (count(report.files_waiting, "file"), format_size(report.bytes_waiting));
        lines.push(format!("Left {files} ({size}) until the grace period is over and readers have moved on"));
    }
    if lines.is_empty() { "Nothing to collect".to_owned() } else { lines.join("\n") }
}

/// A line for each dataset, such as `Collected main.t@1-4,7`.
fn by_dataset(verb: &str, versions: &[VersionName]) -> Vec<String> {
    let run = |run: &[VersionName]| match run {
        [first, .., last] => format!("{}-{}", first.version, last.version),
        _ => run[0].version.to_string(),
    };
    let line = |same: &[VersionName]| {
        let runs: Vec<String> = same.chunk_by(|a, b| a.version.next() == b.version).map(run).collect();
        format!("{verb} {}@{}", same[0].dataset, runs.join(","))
    };
    versions.chunk_by(|a, b| a.dataset == b.dataset).map(line).collect()
}
