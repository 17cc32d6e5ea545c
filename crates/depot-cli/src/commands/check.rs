//! `depot check`.

use depot_core::units::format_size;
use depot_datafusion::listings::Columns;

use crate::app::{App, count};
use crate::report::{Failure, Result};

/// Verify the catalog against storage; exit with 1 if anything is damaged
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Also read every byte against its checksum
    #[arg(long)]
    deep: bool,
    /// Compute again the derived versions whose files are damaged
    #[arg(long)]
    repair: bool,
}

pub async fn run(app: &App, args: Args) -> Result<()> {
    let lake = app.lake().await?;
    let mut report = lake.check(args.deep).await?;
    if args.repair && !report.repairable.is_empty() {
        for (version, outcome) in lake.repair(&report.repairable, app.session().await?.engine()).await? {
            app.progress.note(&match outcome {
                Ok(()) => format!("Computed {version} again"),
                Err(error) => format!("Warning: {}", depot_core::describe(&error)),
            });
        }
        lake.publish().await?;
        report = lake.check(args.deep).await?;
    }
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
        .text("problem", |it| &it.description)
        .text("advice", |it| it.advice);
    app.outcome(&sentence, rows.finish()?).await?;
    if report.unpublished > 0 {
        app.progress.note(&format!("Note: not yet published to storage: {}", count(report.unpublished, "commit")));
    }
    if let Some(first) = report.orphans.first() {
        let (files, size) = (count(report.orphans.len() as u64, "orphaned file"), format_size(report.orphan_bytes));
        app.progress.note(&format!("Note: {files} ({size}), such as {first}; `depot gc` deletes them"));
    }
    if report.problems.is_empty() {
        return Ok(());
    }
    let line = |it: &depot_core::Problem| {
        let name = it.dataset.as_ref().map(|name| format!("{name}: ")).unwrap_or_default();
        format!("\n  {name}{}\n    {}", it.description, it.advice)
    };
    Err(Failure::new(
        "Damaged",
        format!("the lake is damaged:{}", report.problems.iter().map(line).collect::<String>()),
    )
    .into())
}
