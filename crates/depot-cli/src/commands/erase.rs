//! `depot erase`.

use std::time::Duration;

use depot_core::units::parse_duration;
use depot_core::{DatasetName, Erased};
use depot_datafusion::erase_where;
use depot_datafusion::listings::Columns;

use crate::app::{App, count};
use crate::report::Result;

/// Remove rows from all history and from all that derives from it, for good
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The table
    name: String,
    /// The rows to remove: all that have met this SQL condition in any version
    #[arg(long = "where", value_name = "EXPR")]
    condition: String,
    /// Count the rows, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// A note for the audit; do not put the values in it
    #[arg(long, short, value_name = "TEXT")]
    message: Option<String>,
    /// How long to leave the old files, and any others that are not needed, for outside engines
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = parse_duration)]
    grace: Duration,
}

fn pins(erased: &Erased) -> Vec<String> {
    erased
        .pins
        .iter()
        .map(|(name, pin)| format!("{name}@{} ({:?}, held by {})", pin.version, pin.label, pin.holder))
        .collect()
}

fn out_of_reach(erased: &Erased) -> Vec<String> {
    let clones =
        erased.clones_of_results.iter().map(|name| format!("{name}, a clone of a derived dataset: erase there too"));
    let set_aside = erased.set_aside.iter().map(|path| format!("{path}, which a recovery set aside"));
    let others = [
        "tables that were filled by a query of these rows, and exports",
        "backups, snapshots and versioned objects of the storage",
        "backups, replicas, write-ahead logs and set-aside copies of the catalog",
    ];
    clones.chain(set_aside).chain(others.map(str::to_owned)).collect()
}

pub async fn run(app: &App, args: Args) -> Result<()> {
    let (name, mut options): (DatasetName, _) = (args.name.parse()?, erase_where(&args.condition)?);
    (options.dry_run, options.message, options.grace) = (args.dry_run, args.message, args.grace);
    let erased = app.lake().await?.erase(&name, &options).await?;
    let mut lines =
        vec![format!("{} {}", if args.dry_run { "Would erase" } else { "Erased" }, count(erased.rows, "row"))];
    lines.extend(
        erased.tables.iter().map(|(name, versions)| format!("Rewrote {} of {name}", count(*versions, "version"))),
    );
    let evicted = erased.evicted.iter().filter(|(_, versions)| *versions > 0);
    lines.extend(evicted.map(|(name, versions)| format!("Evicted {} of {name}", count(*versions, "version"))));
    lines.extend(pins(&erased).iter().map(|pin| format!("Affected the pin on {pin}")));
    if !args.dry_run {
        lines.push(format!("Out of Depot's reach:\n  {}", out_of_reach(&erased).join("\n  ")));
    }
    let names = |list: &[(DatasetName, u64)]| list.iter().map(|(name, _)| name.to_string()).collect();
    let rows = Columns::of(std::slice::from_ref(&erased))
        .int("rows", |it| it.rows)
        .int("files_rewritten", |it| it.files_rewritten)
        .texts("tables", |it| names(&it.tables))
        .texts("evicted", |it| names(&it.evicted))
        .texts("pins", pins)
        .texts("out_of_reach", out_of_reach)
        .flag("finished", |it| it.is_finished);
    app.outcome(&lines.join("\n"), rows.finish()?).await?;
    if !args.dry_run && !erased.is_finished {
        app.progress.note(
            "Note: no new read sees these rows, but their old files wait for a running reader or the grace period",
        );
        app.progress.note("Hint: `depot gc --grace 0s` deletes them; system.erasures says when that is finished");
    }
    Ok(())
}
