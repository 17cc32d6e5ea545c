//! The `depot-cluster` command: Ballista's scheduler and executor, with Depot's steps.

mod executor;
mod folder;
mod jobs;
mod scheduler;
mod tasks;

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::Parser;
use depot_core::{BoxError, Error, describe};
use depot_datafusion::STACK_BYTES;
use tracing_subscriber::EnvFilter;

/// Two of Ballista's modules complain of what is meant here: tasks report no metrics, and take no calls.
const LOG_FILTER: &str = "warn,depot_cluster=info,\
    ballista_scheduler::state::execution_stage=error,ballista_scheduler::state::executor_manager=off";

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The machines behind `depot --cluster URL`. They ask for no password: keep them on a private network
#[derive(Debug, Parser)]
#[command(name = "depot-cluster", version, max_term_width = 100, disable_help_subcommand = true)]
enum Command {
    Scheduler(scheduler::Args),
    Executor(executor::Args),
}

fn run(command: Command) -> Result<(), BoxError> {
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(STACK_BYTES).build()?;
    match command {
        Command::Scheduler(args) => runtime.block_on(scheduler::run(args)),
        Command::Executor(args) => runtime.block_on(executor::run(args)),
    }
}

fn main() -> ExitCode {
    let command = Command::parse();
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_from_env("DEPOT_LOG").unwrap_or_else(|_| EnvFilter::new(LOG_FILTER)))
        .with_target(false)
        .with_ansi(std::io::stderr().is_terminal())
        .with_writer(std::io::stderr)
        .init();
    let Err(error) = run(command) else { return ExitCode::SUCCESS };
    eprintln!("Error: {}", describe(error.as_ref()));
    if let Some(hint) = Error::find(error.as_ref()).and_then(Error::hint) {
        eprintln!("Hint: {hint}");
    }
    ExitCode::FAILURE
}
