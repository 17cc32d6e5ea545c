//! `depot compact`.

use depot_core::units::format_size;
use depot_core::{CompactOptions, Compacted, DatasetKind, DatasetName};
use depot_datafusion::listings::Columns;

use crate::app::{App, count};
use crate::report::Result;

/// Merge small files and apply deletes; no version changes
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The table [default: all tables]
    name: Option<String>,
    /// Arrange the rows so that a filter on any of these columns can skip most of them
    #[arg(long, value_name = "COL,...", value_delimiter = ',', requires = "name")]
    zorder: Vec<String>,
}

pub async fn run(app: &App, args: Args) -> Result<()> {
    let names: Vec<DatasetName> = match args.name {
        Some(name) => vec![name.parse()?],
        None => {
            let all = app.view().await?.datasets().await?.into_iter().map(|it| it.dataset);
            all.filter(|it| it.kind != DatasetKind::Derived).map(|it| it.name).collect()
        }
    };
    let (options, mut done) = (CompactOptions::default().zorder(args.zorder), Vec::new());
    let options = app.cluster()?.iter().fold(options, |options, cluster| cluster.compaction(options));
    for name in names {
        let compacted = app.lake().await?.compact(&name, &options).await?;
        done.push((name, compacted));
    }
    let line = |(name, it): &(DatasetName, Compacted)| {
        let (read, written) = (count(it.files_read, "file"), count(it.files_written, "file"));
        let deletes =
            (it.deletes_applied > 0).then(|| format!(", without {}", count(it.deletes_applied, "deleted row")));
        let (before, after) = (format_size(it.bytes_read), format_size(it.bytes_written));
        format!("Compacted {name}: read {read} ({before}), wrote {written} ({after}){}", deletes.unwrap_or_default())
    };
    let lines: Vec<String> = done.iter().filter(|(_, it)| it.steps > 0).map(line).collect();
    let rows = Columns::of(&done)
        .text("dataset", |it| &it.0)
        .int("files_read", |it| it.1.files_read)
        .int("bytes_read", |it| it.1.bytes_read)
        .int("files_written", |it| it.1.files_written)
        .int("bytes_written", |it| it.1.bytes_written)
        .int("deletes_applied", |it| it.1.deletes_applied);
    app.outcome(&if lines.is_empty() { "Nothing to compact".to_owned() } else { lines.join("\n") }, rows.finish()?)
        .await
}
