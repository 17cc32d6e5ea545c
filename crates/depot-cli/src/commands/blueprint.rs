//! `depot blueprint`.

use std::io::IsTerminal;
use std::path::PathBuf;

use depot_server::api::Reply;
use serde_json::{Value, json};

use super::{CommitArgs, parse_pair, read_text};
use crate::app::App;
use crate::report::{Failure, Result};

/// Define a product as steps in a TOML file; fork it, change it and run it
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Define a product by a blueprint; nothing is computed
    #[command(alias = "create")]
    Add {
        name: String,
        file: PathBuf,
        #[command(flatten)]
        how: How,
    },
    /// List the products that have blueprints
    Ls,
    /// Print a blueprint
    Show { name: String },
    /// Define a product by a copy of another's blueprint, and record its origin
    Fork {
        origin: String,
        name: String,
        #[command(flatten)]
        how: How,
    },
    /// Change a blueprint, in your editor if nothing else is given; its followers go on
    Edit {
        name: String,
        /// Its new text
        file: Option<PathBuf>,
        /// Freeze the datasets that use a column which the product loses
        #[arg(long)]
        cascade: bool,
        #[command(flatten)]
        how: How,
    },
    /// Print the rows of a blueprint, and define nothing
    Run {
        #[arg(required_unless_present = "file")]
        name: Option<String>,
        /// A blueprint in a file, in place of a product's
        #[arg(long, short, conflicts_with = "name")]
        file: Option<PathBuf>,
        /// A value for a parameter
        #[arg(long, value_name = "NAME=VALUE", value_parser = parse_pair)]
        set: Vec<(String, String)>,
    },
}

#[derive(Debug, clap::Args)]
struct How {
    /// A value for a parameter
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_pair)]
    set: Vec<(String, String)>,
    /// Make each step a stored dataset, named NAME_SINK
    #[arg(long, conflicts_with = "compose")]
    store_steps: bool,
    /// Make the steps one query, and store nothing [default]
    #[arg(long)]
    compose: bool,
    #[command(flatten)]
    commit: CommitArgs,
}

impl How {
    fn fields(self, mut fields: Value) -> Value {
        fields["set"] = Value::from_iter(self.set);
        fields["store_steps"] = (self.store_steps || self.compose).then_some(self.store_steps).into();
        (fields["message"], fields["idempotency_key"]) =
            (self.commit.message.into(), self.commit.idempotency_key.into());
        fields
    }
}

pub async fn run(app: &App, args: Args) -> Result<()> {
    let (operation, fields) = match args.action {
        Action::Ls => ("blueprints", json!({})),
        Action::Show { name } => ("blueprint", json!({"name": name})),
        Action::Add { name, file, how } => {
            ("add_blueprint", how.fields(json!({"name": name, "text": read_text(&file)?})))
        }
        Action::Fork { origin, name, how } => ("add_blueprint", how.fields(json!({"name": name, "fork": origin}))),
        Action::Run { name, file, set } => {
            let text = file.as_deref().map(read_text).transpose()?;
            ("run_blueprint", json!({"name": name, "text": text, "set": Value::from_iter(set)}))
        }
        Action::Edit { name, file: None, cascade, how } if how.set.is_empty() && !how.store_steps && !how.compose => {
            return edit(app, &name, how.fields(json!({"name": name, "cascade": cascade}))).await;
        }
        Action::Edit { name, file, cascade, how } => {
            let text = file.as_deref().map(read_text).transpose()?;
            ("edit_blueprint", how.fields(json!({"name": name, "text": text, "cascade": cascade})))
        }
    };
    app.call(operation, fields).await
}

/// A text that is refused stays in its file, so that the work is not lost.
async fn edit(app: &App, name: &str, mut fields: Value) -> Result<()> {
    let chosen =
        ["VISUAL", "EDITOR"].into_iter().find_map(|it| std::env::var(it).ok().filter(|it| !it.trim().is_empty()));
    let Some(editor) = chosen.or_else(|| std::io::stdin().is_terminal().then(|| "vi".to_owned())) else {
        return Err(Failure::invalid("nothing says what to change")
            .with_hint("give a file or --set, or set EDITOR")
            .into());
    };
    let Reply::Done(shown) = app.ask("blueprint", json!({"name": name})).await? else {
        return Err("no blueprint came".into());
    };
    let path = tempfile::Builder::new().prefix("blueprint-").suffix(".toml").tempfile()?.into_temp_path();
    std::fs::write(&path, shown.more.get("text").and_then(Value::as_str).unwrap_or_default())?;
    let mut command = tokio::process::Command::new("sh");
    if !command.args(["-c", &format!("{editor} \"$1\""), "sh"]).arg(&path).status().await?.success() {
        return Err("the editor failed, and nothing was changed".into());
    }
    fields["text"] = read_text(&path)?.into();
    let outcome = app.call("edit_blueprint", fields).await;
    if outcome.is_err() {
        app.progress.note(&format!("Note: your text is in {}", path.keep()?.display()));
    }
    outcome
}
