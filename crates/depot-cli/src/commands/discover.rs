//! The commands of discovery, which differ only in their arguments.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::datatypes::Float64Type;
use datafusion::execution::SendableRecordBatchStream;
use depot_server::api::Reply;
use futures::TryStreamExt;
use serde_json::{Value, json};

use crate::app::App;
use crate::report::Result;

/// How long to work.
#[derive(Debug, clap::Args)]
pub struct Budget {
    /// Spend at most this share of what the exact result would cost, such as 20%
    #[arg(long, value_name = "PCT")]
    tolerance: Option<String>,
    /// Or this long
    #[arg(long, value_name = "DURATION", conflicts_with = "tolerance")]
    within: Option<String>,
    /// Print each preview as it comes, or only the best that fits [default: best-fit]
    #[arg(long, value_parser = ["greedy", "best-fit"])]
    strategy: Option<String>,
}

impl Budget {
    pub(super) async fn ask(
        &self,
        app: &App,
        primitive: &str,
        mut arguments: Value,
    ) -> Result<SendableRecordBatchStream> {
        for (name, value) in [("tolerance", &self.tolerance), ("within", &self.within), ("strategy", &self.strategy)] {
            arguments[name] = json!(value);
        }
        match app.ask("discover", json!({"primitive": primitive, "arguments": arguments})).await? {
            Reply::Rows(rows) => Ok(rows),
            _ => Err("no rows came".into()),
        }
    }

    /// For people each preview is a table of its own, as `shown` makes it.
    pub(super) async fn print(
        &self,
        app: &App,
        (primitive, arguments): (&str, Value),
        shown: fn(RecordBatch) -> Result<RecordBatch>,
    ) -> Result<()> {
        let mut previews = self.ask(app, primitive, arguments).await?;
        if !app.is_for_people() {
            return app.show(Reply::Rows(previews)).await;
        }
        let mut is_first = true;
        while let Some(rows) = previews.try_next().await? {
            let Some((confidence, step)) = standing(&rows) else { continue };
            if !std::mem::take(&mut is_first) {
                app.line("")?;
            }
            app.listing(shown(rows.project(&Vec::from_iter(0..rows.num_columns() - 2))?)?).await?;
            if confidence < 1.0 {
                app.line(&format!("A preview from the step \"{step}\", with confidence {confidence}"))?;
            }
        }
        match is_first {
            true if self.tolerance.is_some() || self.within.is_some() => app.line("Nothing was found in this budget"),
            true => app.line("Nothing was found"),
            false => Ok(()),
        }
    }
}

/// The last two columns of a preview, if it has rows.
fn standing(rows: &RecordBatch) -> Option<(f64, String)> {
    let [.., confidence, step] = rows.columns() else { return None };
    let confidence = *confidence.as_primitive_opt::<Float64Type>()?.values().first()?;
    Some((confidence, step.as_string_opt::<i32>()?.value(0).to_owned()))
}

pub mod search {
    use super::{App, Budget, Result, json};

    /// Find datasets by their names, descriptions, columns and frequent values
    #[derive(Debug, clap::Args)]
    pub struct Args {
        #[arg(required = true)]
        words: Vec<String>,
        /// Show at most this many
        #[arg(long, value_name = "N")]
        limit: Option<u64>,
        #[command(flatten)]
        budget: Budget,
    }

    pub async fn run(app: &App, args: Args) -> Result<()> {
        args.budget.print(app, ("search", json!({"words": args.words.join(" "), "limit": args.limit})), Ok).await
    }
}

pub mod related {
    use super::{App, Budget, Result, json};

    /// Find the columns of other datasets that join with those of one, best first
    #[derive(Debug, clap::Args)]
    pub struct Args {
        /// Without it, the graph of the whole lake, as far as it has been measured
        name: Option<String>,
        /// Show a pair with at least this joinability [default: 0.05]
        #[arg(long, value_name = "SHARE")]
        min_joinability: Option<f64>,
        /// Or with at least this affinity [default: 0.8]
        #[arg(long, value_name = "SHARE")]
        min_affinity: Option<f64>,
        /// A table of `term` and `concept` [default: the table vocabulary, if there is one]
        #[arg(long, value_name = "TABLE")]
        vocabulary: Option<String>,
        /// A row for each pair of datasets, and not of columns
        #[arg(long)]
        datasets: bool,
        /// Show at most this many
        #[arg(long, value_name = "N")]
        limit: Option<u64>,
        #[command(flatten)]
        budget: Budget,
    }

    pub async fn run(app: &App, args: Args) -> Result<()> {
        let Args { name, min_joinability, min_affinity, vocabulary, datasets, limit, budget } = args;
        let arguments = json!({
            "dataset": name, "min_joinability": min_joinability, "min_affinity": min_affinity, "vocabulary": vocabulary,
            "datasets": datasets, "limit": limit,
        });
        budget.print(app, (if name.is_some() { "related" } else { "related_graph" }, arguments), Ok).await
    }
}

pub mod suggest {
    use super::{App, Budget, Result, json};

    /// Propose queries on a dataset and those that are related to it
    #[derive(Debug, clap::Args)]
    pub struct Args {
        name: String,
        #[command(flatten)]
        budget: Budget,
    }

    pub async fn run(app: &App, args: Args) -> Result<()> {
        args.budget.print(app, ("suggest", json!({"dataset": args.name})), Ok).await
    }
}

pub mod outliers {
    use super::{App, Budget, Result, json};

    /// Find the rows with numbers that are far from the rest of their column
    #[derive(Debug, clap::Args)]
    pub struct Args {
        name: String,
        /// [default: all columns of numbers]
        #[arg(long, value_name = "COLUMN,...")]
        columns: Option<String>,
        /// How many interquartile ranges past a quartile an outlier is [default: 3]
        #[arg(long, value_name = "N")]
        fence: Option<f64>,
        /// Show at most this many [default: 20]
        #[arg(long, value_name = "N")]
        limit: Option<u64>,
        #[command(flatten)]
        budget: Budget,
    }

    pub async fn run(app: &App, args: Args) -> Result<()> {
        let arguments =
            json!({"dataset": args.name, "columns": args.columns, "fence": args.fence, "limit": args.limit});
        args.budget.print(app, ("outliers", arguments), Ok).await
    }
}

pub mod kmeans {
    use super::{App, Budget, Result, json};

    /// Group the rows of a dataset around k centres
    #[derive(Debug, clap::Args)]
    pub struct Args {
        name: String,
        /// The number of clusters [default: 3]
        #[arg(short, long, value_name = "N")]
        k: Option<u64>,
        /// [default: all columns of quantities]
        #[arg(long, value_name = "COLUMN,...")]
        columns: Option<String>,
        /// For the choice of the first centres
        #[arg(long, value_name = "N")]
        seed: Option<u64>,
        #[command(flatten)]
        budget: Budget,
    }

    pub async fn run(app: &App, args: Args) -> Result<()> {
        let arguments = json!({"dataset": args.name, "k": args.k, "columns": args.columns, "seed": args.seed});
        args.budget.print(app, ("kmeans", arguments), Ok).await
    }
}

pub mod pipeline {
    use arrow::array::AsArray;
    use arrow::util::display::array_value_to_string;
    use futures::TryStreamExt;

    use super::{App, Budget, Reply, Result, json};

    /// Run a graph of discovery's primitives, from a TOML file
    #[derive(Debug, clap::Args)]
    pub struct Args {
        file: std::path::PathBuf,
        #[command(flatten)]
        budget: Budget,
    }

    pub async fn run(app: &App, args: Args) -> Result<()> {
        let text = crate::commands::read_text(&args.file)?;
        let mut events = args.budget.ask(app, "pipeline", json!({"text": text})).await?;
        if !app.is_for_people() {
            return app.show(Reply::Rows(events)).await;
        }
        while let Some(batch) = events.try_next().await? {
            let [name, step, confidence, seconds, _, result] = batch.columns() else { continue };
            for (row, result) in result.as_string_opt::<i32>().into_iter().flatten().enumerate() {
                let [name, step, confidence, seconds] =
                    [name, step, confidence, seconds].map(|it| array_value_to_string(it, row));
                app.line(&format!("{} s  {}: {}, with confidence {}", seconds?, name?, step?, confidence?))?;
                if let Some(rows) = result.map(super::table_of).transpose()?.flatten() {
                    app.listing(rows).await?;
                    app.line("")?;
                }
            }
        }
        Ok(())
    }
}

/// A JSON array of rows, with each value as text.
fn table_of(json: &str) -> Result<Option<RecordBatch>> {
    let rows: Vec<serde_json::Map<String, Value>> = serde_json::from_str(json)?;
    let text =
        |value: &Value| (!value.is_null()).then(|| value.as_str().map_or_else(|| value.to_string(), str::to_owned));
    let values =
        |name: &str| Arc::new(rows.iter().map(|row| text(row.get(name)?)).collect::<StringArray>()) as ArrayRef;
    Ok(rows
        .first()
        .map(|first| RecordBatch::try_from_iter(first.keys().map(|name| (name, values(name)))))
        .transpose()?)
}
