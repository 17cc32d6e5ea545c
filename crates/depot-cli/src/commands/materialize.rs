//! `depot materialize`.

use depot_core::{MaterializeOptions, Materialized, Strength};
use depot_datafusion::listings::Columns;

use crate::app::{App, count};
use crate::report::Result;

/// Compute a version now, with the versions that it needs
#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("pin"))]
pub struct Args {
    name: String,
    /// Also pin it, holding it and all its inputs
    #[arg(long, group = "pin")]
    strong: bool,
    /// Also pin it, keeping it while others hold its sources
    #[arg(long, group = "pin")]
    weak: bool,
    /// The pin's label [default: v3 for version 3]
    #[arg(long, requires = "pin")]
    label: Option<String>,
    /// Say what each version was computed from, or why it was computed in full
    #[arg(long)]
    explain: bool,
    /// Start from no earlier version
    #[arg(long)]
    full: bool,
    /// Leave it to the workers, and do not wait
    #[arg(long, conflicts_with_all = ["explain", "full"])]
    queue: bool,
}

pub async fn run(app: &App, args: Args) -> Result<()> {
    let (view, engine) = (app.view().await?, app.session().await?.engine());
    let version = view.resolve(&args.name.parse()?).await?;
    let label = args.label.unwrap_or_else(|| format!("v{}", version.version.number));
    depot_core::check_label(&label)?;
    let mut options = MaterializeOptions::default();
    options.full = args.full;
    let computed = if args.queue { Vec::new() } else { view.materialize_with(&version, engine, &options).await? };
    let line = |it: &Materialized| {
        let (mode, rows) = (if it.base.is_some() { " incrementally" } else { "" }, count(it.rows, "row"));
        let reason = if args.explain { format!("\n  {}: {}", it.mode(), it.reason) } else { String::new() };
        format!("Computed {}@{}{mode}: {rows}{reason}", it.dataset, it.version)
    };
    let mut lines: Vec<String> = computed.iter().map(line).collect();
    if args.queue && view.request(&version).await? {
        lines.push(format!("Queued {version}"));
        if view.workers().await? == 0 {
            app.progress.event(&depot_core::Event::NoWorker);
        }
    }
    if lines.is_empty() {
        lines.push(format!("{version} is stored already"));
    }
    if args.strong || args.weak {
        let pin =
            view.lake().pin(&version, &label, if args.strong { Strength::Strong } else { Strength::Weak }).await?;
        lines.push(super::pin::sentence(&version, &pin));
    }
    let rows = Columns::of(&computed).text("dataset", |it| &it.dataset).int("version", |it| it.version.0);
    let rows = rows.text("mode", Materialized::mode).int("rows", |it| it.rows).text("reason", |it| &it.reason);
    app.outcome(&lines.join("\n"), rows.finish()?).await
}
