//! `depot check`.

use depot_core::units::format_size;
use depot_datafusion::listings::Columns;

use crate::app::{App, count};
use crate::report::{Refusal, Result};

/// Verify the catalog against storage; exit with 1 if anything is damaged
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Also read every byte against its checksum
    #[arg(long)]
    deep: bool,
}

pub async fn run(app: &App, args: Args) -> Result<()> {
    let report = app.lake().await?.check(args.deep).await?;
    let (datasets, versions, files) =
        (count(report.datasets, "dataset"), count(report.versions, "version"), count(report.files, "file"));
    let verdict = if report.problems.is_empty() {
        "no damage".to_owned()
    } else {
        count(report.problems.len() as u64, "problem")
    };
    let sentence = format!("Checked {datasets}, {versions} and {files} ({}): {verdict}", format_size(report.bytes));
    let rows = Columns::of(&report.problems)
        .maybe_text("dataset", |it| it.dataset.as_ref())
        .text("problem", |it| &it.description);
    app.outcome(&sentence, rows.finish()?).await?;
    if report.unpublished > 0 {
        app.progress.note(&format!("Note: not yet published to storage: {}", count(report.unpublished, "commit")));
    }
    if report.problems.is_empty() {
        return Ok(());
    }
    let line = |it: &depot_core::Problem| {
        format!("\n  {}{}", it.dataset.as_ref().map(|name| format!("{name}: ")).unwrap_or_default(), it.description)
    };
    let hint = "restore damaged files from a backup; a derived version can be evicted and computed again";
    Err(Refusal::new(
        format!("the lake is damaged:{}", report.problems.iter().map(line).collect::<String>()),
        Some(hint),
    )
    .into())
}
