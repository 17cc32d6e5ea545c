//! `depot materialize`.

use depot_core::Strength;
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
}

pub async fn run(app: &App, args: Args) -> Result<()> {
    let (view, engine) = (app.view().await?, app.session().await?.engine());
    let version = view.resolve(&args.name.parse()?).await?;
    let label = args.label.unwrap_or_else(|| format!("v{}", version.version.number));
    depot_core::check_label(&label)?;
    let computed = view.materialize(&version, engine).await?;
    let mut lines: Vec<String> = computed
        .iter()
        .map(|it| format!("Computed {}@{}: {}", it.dataset, it.version, count(it.rows, "row")))
        .collect();
    if lines.is_empty() {
        lines.push(format!("{version} is stored already"));
    }
    if args.strong || args.weak {
        let pin =
            view.lake().pin(&version, &label, if args.strong { Strength::Strong } else { Strength::Weak }).await?;
        lines.push(super::pin::sentence(&version, &pin));
    }
    let rows = Columns::of(&computed).text("dataset", |it| &it.dataset).int("version", |it| it.version.0);
    app.outcome(&lines.join("\n"), rows.text("mode", |_| "full").int("rows", |it| it.rows).finish()?).await
}
