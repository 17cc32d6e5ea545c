//! The commands, one to a file.

use crate::app::App;
use crate::report::Result;

macro_rules! commands {
    ($($variant:ident => $module:ident),* $(,)?) => {
        #[derive(Debug, clap::Subcommand)]
        pub enum Command {
            $($variant($module::Args)),*
        }

        impl Command {
            pub async fn run(self, app: &App) -> Result<()> {
                match self {
                    $(Command::$variant(args) => Box::pin($module::run(app, args)).await),*
                }
            }
        }
    };
}

mod apply;
mod audit;
mod blueprint;
mod branch;
mod check;
mod compact;
mod completions;
mod config;
mod demo;
mod derive;
mod diff;
mod discover;
mod duckdb_sql;
mod erase;
mod evict;
mod export;
mod files;
mod follow;
mod gc;
mod import;
mod ingest;
mod init;
mod lineage;
mod ls;
mod maintain;
mod materialize;
mod migrate;
mod org;
mod pin;
mod pins;
mod policy;
mod profile;
mod publish;
mod push;
mod quota;
mod reading;
mod recover;
mod reproduce;
mod retain;
mod serve;
mod share;
mod shell;
mod show;
mod sources;
mod sql;
mod stream;
mod token;
mod transfer;
mod unpin;
mod unshare;
mod upload;
mod usage;
mod user;
mod versions;
mod worker;

use self::discover::{kmeans, outliers, pipeline, related, search, suggest};

commands! {
    Init => init, Demo => demo, Config => config, Completions => completions,
    Ingest => ingest, Export => export, Sql => sql,
    DuckdbSql => duckdb_sql, Serve => serve, Import => import, Publish => publish,
    Derive => derive, Apply => apply, Materialize => materialize, Reproduce => reproduce, Evict => evict,
    Worker => worker,
    Stream => stream, Blueprint => blueprint, Follow => follow,
    Ls => ls, Show => show, Versions => versions, Lineage => lineage, Sources => sources, Files => files, Diff => diff,
    Profile => profile, Search => search, Related => related, Suggest => suggest, Outliers => outliers,
    Kmeans => kmeans, Pipeline => pipeline,
    Branch => branch, Pin => pin, Unpin => unpin, Pins => pins, Retain => retain,
    Audit => audit, Org => org, Quota => quota, Share => share, Token => token, Transfer => transfer, Unshare => unshare, Usage => usage, User => user,
    Maintain => maintain, Policy => policy, Compact => compact, Gc => gc, Erase => erase, Check => check, Recover => recover, Migrate => migrate,
}

impl Command {
    /// Whether Ctrl-C is its own to handle: in the shell it ends a statement, and for a service it is no failure.
    pub fn is_interactive(&self) -> bool {
        matches!(self, Command::Sql(args) if args.is_shell())
            || matches!(self, Command::Follow(_))
            || matches!(self, Command::Stream(args) if args.is_push())
            || self.is_service()
    }

    /// What it logs unless `DEPOT_LOG` says.
    pub fn log_filter(&self) -> &'static str {
        if self.is_service() {
            "depot=info,depot_core=info,depot_discover=info,depot_server=info,depot_stream=info"
        } else {
            "off"
        }
    }

    fn is_service(&self) -> bool {
        matches!(self, Command::Maintain(_) | Command::Serve(_) | Command::Worker(_))
            || matches!(self, Command::Stream(args) if args.is_service())
    }
}

/// Listens from now on, and is ready once the process is told to stop.
fn stop_signal() -> Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    let mut signal = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    Ok(async move {
        #[cfg(unix)]
        let terminated = signal.recv();
        #[cfg(not(unix))]
        let terminated = std::future::pending::<()>();
        tokio::select! {
            _ = terminated => {}
            _ = tokio::signal::ctrl_c() => {}
        }
        tracing::info!("stopping");
    })
}

/// Runs a service until it ends, or the process is told to stop. It is dropped wherever it is.
async fn until_stopped(work: impl Future<Output = Result<()>>) -> Result<()> {
    let stop = stop_signal()?;
    tokio::select! {
        outcome = work => outcome,
        () = stop => Ok(()),
    }
}

/// `NAME=VALUE`.
fn parse_pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("expected NAME=VALUE")
}

fn read_text(path: &std::path::Path) -> Result<String> {
    let text = std::fs::read_to_string(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// The strength of a dataset's references.
#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub enum Refs {
    Weak,
    Strong,
}

impl Refs {
    fn word(self) -> &'static str {
        match self {
            Refs::Weak => "weak",
            Refs::Strong => "strong",
        }
    }
}

/// The flags of a command that commits.
#[derive(Debug, clap::Args)]
pub struct CommitArgs {
    /// A note to record on the new versions
    #[arg(long, short, value_name = "TEXT")]
    message: Option<String>,
    /// Do nothing if a commit has been made with this key
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
}
