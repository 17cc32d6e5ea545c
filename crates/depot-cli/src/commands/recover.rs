//! `depot recover`.

use depot_core::Lake;
use depot_datafusion::listings::Columns;

use crate::app::{App, count};
use crate::report::Result;

/// Rebuild a lost, damaged or outdated catalog from storage
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The storage root [default: storage/ in the lake's folder]
    #[arg(long, value_name = "URL")]
    storage: Option<String>,
}

pub async fn run(app: &App, args: Args) -> Result<()> {
    let found = Lake::recover(&app.global.lake, app.options_to_write(args.storage.as_deref())?).await?;
    let (datasets, head) = (count(found.datasets as u64, "dataset"), found.head);
    let rows = Columns::of(std::slice::from_ref(&found))
        .int("commit", |it| it.head.commit.0)
        .time("time", |it| it.head.time)
        .int("epoch", |it| it.epoch)
        .int("datasets", |it| it.datasets)
        .texts("set_aside", |it| it.set_aside.clone());
    app.outcome(
        &format!("Recovered {datasets} as they were at {}, after commit {}", head.time, head.commit),
        rows.finish()?,
    )
    .await?;
    app.progress.note(
        "Note: commits after this one, if there were any, had not been published, and were lost with the catalog",
    );
    if !found.set_aside.is_empty() {
        app.progress.note(&format!(
            "Note: moved {} that no published commit names to lost/",
            count(found.set_aside.len() as u64, "file")
        ));
    }
    if let Some(place) = found.old_catalog {
        app.progress.note(&format!("Note: the old catalog is now in {place}"));
    }
    Ok(())
}
