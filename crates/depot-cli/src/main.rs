//! The `depot` command. It parses, calls the library and prints.

mod app;
mod cli;
mod commands;
mod grid;
mod progress;
mod report;
mod statements;

use depot_datafusion::STACK_BYTES;
use std::io::IsTerminal;
use std::process::ExitCode;

use tracing_subscriber::EnvFilter;

use crate::report::{Failure, Interrupted, Result};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let cli = cli::parse();
    report::catch_panics();
    let filter = EnvFilter::try_from_env("DEPOT_LOG").unwrap_or_else(|_| EnvFilter::new(cli.command.log_filter()));
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false)
        .with_ansi(std::io::stderr().is_terminal())
        .with_writer(std::io::stderr)
        .init();

    let work = move || -> Result<()> {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(STACK_BYTES).build()?;
        let outcome = runtime.block_on(run(cli));
        // A thread may still be waiting for standard input.
        runtime.shutdown_background();
        outcome
    };
    match std::thread::Builder::new().stack_size(STACK_BYTES).spawn(work).map(std::thread::JoinHandle::join) {
        Ok(Ok(Ok(()))) => ExitCode::SUCCESS,
        Ok(Ok(Err(error))) => report::exit(error.as_ref()),
        Ok(Err(_)) => report::exit(&Failure::new("Internal", "the command stopped on an internal error")),
        Err(error) => report::exit(&error),
    }
}

async fn run(cli: cli::Cli) -> Result<()> {
    // With a handler, a write past the file size limit fails instead of ending the process.
    #[cfg(target_os = "linux")]
    let _too_large = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::from_raw(25));
    let app = app::App::new(cli.global);
    let handles_interrupts = cli.command.is_interactive();
    let outcome = tokio::select! {
        outcome = cli.command.run(&app) => outcome,
        Ok(()) = tokio::signal::ctrl_c(), if !handles_interrupts => Err(Interrupted.into()),
    };
    let closed = app.close().await;
    outcome.and(closed)
}
