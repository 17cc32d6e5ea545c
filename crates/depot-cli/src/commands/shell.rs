//! The SQL shell that `depot sql` is on a terminal.

use std::io::stdout;
use std::time::Instant;

use depot_datafusion::{Session, Splitter};
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;

use super::sql::statement;
use crate::app::App;
use crate::report::{self, Interrupted, Result};

const HELP: &str = "End a statement with a semicolon. \\timing shows how long each takes; \\q or Ctrl-D leaves.";

pub(super) async fn run(app: &App, session: &mut Session) -> Result<()> {
    let (mut editor, mut splitter, mut is_timed) = (DefaultEditor::new()?, Splitter::default(), false);
    app.progress.note(&format!("Depot {} on {}\n{HELP}", env!("CARGO_PKG_VERSION"), app.lake().await?.location()));
    loop {
        let prompt = if splitter.is_pending() { "   ... " } else { "depot> " };
        let line = match tokio::task::block_in_place(|| editor.readline(prompt)) {
            Ok(line) => line,
            Err(ReadlineError::Interrupted) => {
                splitter = Splitter::default();
                continue;
            }
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(error.into()),
        };
        match line.trim().trim_end_matches(';') {
            _ if splitter.is_pending() => splitter.push(&(line + "\n")),
            "\\q" | "quit" | "exit" => return Ok(()),
            "\\timing" => {
                is_timed = !is_timed;
                app.progress.note(if is_timed { "Timing is on" } else { "Timing is off" });
            }
            other if other == "help" || other.starts_with('\\') => app.progress.note(HELP),
            _ => splitter.push(&(line + "\n")),
        }
        while let Some(text) = splitter.next_statement() {
            editor.add_history_entry(format!("{text};"))?;
            let started = Instant::now();
            let outcome = tokio::select! {
                outcome = statement(app, session, &text, stdout()) => outcome,
                Ok(()) = tokio::signal::ctrl_c() => Err(Interrupted.into()),
            };
            app.progress.clear();
            if let Err(error) = outcome {
                report::print(error.as_ref());
                // What was pasted after it may rely on it.
                splitter = Splitter::default();
            } else if is_timed {
                app.progress.note(&format!("{:.1} ms", started.elapsed().as_secs_f64() * 1000.0));
            }
        }
    }
}
