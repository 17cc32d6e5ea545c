//! `depot sql`.

use std::io::{IsTerminal, Seek, Write, stdin, stdout};
use std::path::PathBuf;

use depot_datafusion::{CommitOptions, Splitter};
use depot_server::api::Reply;
use futures::TryStreamExt;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, BufReader};

use super::{CommitArgs, shell};
use crate::app::App;
use crate::cli::Format;
use crate::report::{Failure, Result};
use crate::statements::Statements;

/// Run SQL: from an argument, a file or a pipe, or in a shell
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Statements, with semicolons between them
    #[arg(conflicts_with = "file")]
    sql: Option<String>,
    /// Read the statements from a file
    #[arg(short, long)]
    file: Option<PathBuf>,
    #[command(flatten)]
    commit: CommitArgs,
}

impl Args {
    pub fn is_shell(&self) -> bool {
        self.sql.is_none() && self.file.is_none() && stdin().is_terminal()
    }
}

pub async fn run(app: &App, args: Args) -> Result<()> {
    let (is_shell, options) = (args.is_shell(), CommitOptions::new(args.commit.message, args.commit.idempotency_key));
    let mut session = Statements::new(app, options).await?;
    let outcome = match (args.sql, args.file) {
        _ if is_shell => return shell::run(app, session).await,
        (Some(text), _) => run_text(app, &mut session, &text).await,
        (_, Some(path)) => {
            let unreadable = |error| Failure::invalid(format!("cannot read {}: {error}", path.display()));
            run_stream(app, &mut session, BufReader::new(tokio::fs::File::open(&path).await.map_err(unreadable)?)).await
        }
        _ => run_stream(app, &mut session, BufReader::new(tokio::io::stdin())).await,
    };
    if session.close().await && outcome.is_ok() {
        return Err(Failure::invalid("the input ended inside a transaction, which was rolled back")
            .with_hint("end it with COMMIT")
            .into());
    }
    outcome
}

/// Runs one statement, and prints its result to `out`.
pub(super) async fn statement(app: &App, session: &mut Statements, text: &str, mut out: impl Write) -> Result<()> {
    app.progress.spin("running");
    let output = session.execute(text).await?;
    if let Reply::Rows(rows) = output {
        return app.rows(out, &rows.schema(), rows, "NULL").await;
    }
    app.progress.clear();
    match (app.global.format, output) {
        (Format::Table, Reply::Done(done)) if !done.message.is_empty() => writeln!(out, "{}", done.message)?,
        (Format::Json, _) => writeln!(out, "[]")?,
        _ => {}
    }
    Ok(out.flush()?)
}

async fn run_text(app: &App, session: &mut Statements, text: &str) -> Result<()> {
    let statements = Splitter::split(text);
    for (index, text) in statements.iter().enumerate() {
        if app.global.format != Format::Json || index + 1 == statements.len() {
            statement(app, session, text, stdout()).await?;
        } else if let Reply::Rows(rows) = session.execute(text).await? {
            rows.try_for_each(async |_| Ok(())).await?;
        }
    }
    if statements.is_empty() { app.done("Nothing to do") } else { Ok(()) }
}

/// Runs each statement as it arrives. JSON is the last one's rows only, so those wait in a file.
async fn run_stream(app: &App, session: &mut Statements, mut input: impl AsyncBufRead + Unpin) -> Result<()> {
    let mut spool = (app.global.format == Format::Json).then(tempfile::tempfile).transpose()?;
    let (mut splitter, mut line, mut is_first) = (Splitter::default(), String::new(), true);
    loop {
        line.clear();
        let unreadable = |error| Failure::invalid(format!("cannot read the SQL: {error}"));
        let is_end = input.read_line(&mut line).await.map_err(unreadable)? == 0;
        splitter.push(if std::mem::take(&mut is_first) { line.trim_start_matches('\u{feff}') } else { &line });
        while let Some(text) = splitter.next_statement().or_else(|| is_end.then(|| splitter.finish()).flatten()) {
            match &mut spool {
                Some(file) => {
                    file.set_len(0).and_then(|()| file.rewind())?;
                    statement(app, session, &text, file).await?;
                }
                None => statement(app, session, &text, stdout()).await?,
            }
        }
        if is_end {
            break;
        }
    }
    let Some(mut file) = spool else { return Ok(()) };
    file.rewind()?;
    if std::io::copy(&mut file, &mut stdout())? == 0 { app.done("") } else { Ok(()) }
}
