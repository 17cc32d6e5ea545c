//! `depot reproduce`.

use std::collections::BTreeSet;

use depot_core::Reproduced;
use depot_datafusion::listings::Columns;

use crate::app::{App, count};
use crate::report::{Failure, Result};

/// Compute a version again and compare the digests; exit 1 if they differ
#[derive(Debug, clap::Args)]
pub struct Args {
    name: String,
    /// Also each derived version that it is made from
    #[arg(long)]
    upstream: bool,
}

fn line(it: &Reproduced) -> String {
    let rows = count(it.rows, "row");
    if it.is_same() {
        return format!("{} came out the same: {rows}, {}", it.version, it.digest);
    }
    let stored = it.version.version.stored();
    let then =
        stored.map(|stored| format!(", {}, by {}", count(stored.rows, "row"), stored.engine.as_deref().unwrap_or("?")));
    let (recorded, then) = (&it.recorded, then.unwrap_or_default());
    format!(
        "{} came out different\n  then: {recorded}{then}\n  now:  {}, {rows}, by {}",
        it.version, it.digest, it.engine
    )
}

pub async fn run(app: &App, args: Args) -> Result<()> {
    let (view, engine) = (app.view().await?, app.session().await?.engine());
    let root = view.resolve(&args.name.parse()?).await?;
    let edges = if args.upstream { view.upstream(&root).await? } else { Vec::new() };
    let inputs = edges.into_iter().rev().map(|edge| edge.input).filter(|it| it.version.transformation.is_some());
    let (mut seen, mut results) = (BTreeSet::new(), Vec::new());
    for version in inputs.chain([root]).filter(|it| seen.insert(it.key())) {
        results.push(view.reproduce(&version, engine.clone()).await?);
    }
    let rows = Columns::of(&results)
        .text("dataset", |it| &it.version.dataset.name)
        .int("version", |it| it.version.version.number.0)
        .flag("same", Reproduced::is_same)
        .int("rows", |it| it.rows)
        .text("recorded", |it| &it.recorded)
        .text("digest", |it| &it.digest);
    app.outcome(&results.iter().map(line).collect::<Vec<_>>().join("\n"), rows.finish()?).await?;
    match results.iter().filter(|it| !it.is_same()).count() {
        0 => Ok(()),
        differing => {
            let hint =
                "sums of floats, chance, the clock and an upgrade can each do that; the stored rows are unchanged";
            Err(Failure::invalid(format!("{} came out different", count(differing as u64, "version")))
                .with_hint(hint)
                .into())
        }
    }
}
