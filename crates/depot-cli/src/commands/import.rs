//! `depot import`.

use depot_core::DatasetName;
use depot_datafusion::listings::Columns;
use depot_interop::{ImportOptions, import_delta, import_ducklake, import_parquet};

use crate::app::{App, count};
use crate::report::Result;

/// Copy a Delta table, a DuckLake table or a folder of Parquet into a new table
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    source: Source,
}

#[derive(Debug, clap::Subcommand)]
enum Source {
    /// A Delta table, with its history
    Delta {
        #[command(flatten)]
        common: Common,
        /// Take its newest version only
        #[arg(long)]
        no_history: bool,
    },
    /// A DuckLake table as it is now; LOCATION is its SQLite catalog or postgres:// URL
    Ducklake {
        #[command(flatten)]
        common: Common,
        /// The table there [default: the name of the new one, in the schema main]
        #[arg(long, value_name = "[SCHEMA.]TABLE")]
        table: Option<String>,
        /// Where its files are, in place of what its catalog says
        #[arg(long, value_name = "LOCATION")]
        data_path: Option<String>,
    },
    /// The Parquet files under a folder, with columns from subfolders named column=value
    Parquet(Common),
}

#[derive(Debug, clap::Args)]
struct Common {
    /// A path or a URL
    location: String,
    /// The new table
    #[arg(long, value_name = "NAME")]
    into: String,
}

pub async fn run(app: &App, args: Args) -> Result<()> {
    let (Source::Delta { common, .. } | Source::Ducklake { common, .. } | Source::Parquet(common)) = &args.source;
    let (name, lake, mut options): (DatasetName, _, _) =
        (common.into.parse()?, app.lake().await?, ImportOptions::default());
    app.progress.spin("importing");
    let done = match &args.source {
        Source::Delta { no_history, .. } => {
            options.newest_only = *no_history;
            import_delta(lake, &common.location, &name, &options).await?
        }
        Source::Ducklake { table, data_path, .. } => {
            (options.table, options.data_path) = (table.clone(), data_path.clone());
            import_ducklake(lake, &common.location, &name, &options).await?
        }
        Source::Parquet(_) => import_parquet(lake, &common.location, &name).await?,
    };
    if done.versions_missing > 0 {
        app.progress
            .note(&format!("Note: left out {} whose files are gone", count(done.versions_missing, "old version")));
    }
    let rows = Columns::of(std::slice::from_ref(&done)).text("dataset", |_| &name).int("versions", |it| it.versions);
    let rows = rows.int("rows", |it| it.rows).int("versions_missing", |it| it.versions_missing).finish()?;
    app.outcome(&format!("Made {name}: {}, and {} now", count(done.versions, "version"), count(done.rows, "row")), rows)
        .await
}
