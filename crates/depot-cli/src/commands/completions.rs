//! `depot completions`.

use std::io::Write;

use clap::CommandFactory;
use clap_complete::Shell;

use crate::app::App;
use crate::cli::Cli;
use crate::report::Result;

/// Print a script with which a shell completes commands and flags
#[derive(Debug, clap::Args)]
pub struct Args {
    shell: Shell,
}

pub async fn run(_: &App, args: Args) -> Result<()> {
    // The generator panics if it cannot write, as to a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "depot", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}
