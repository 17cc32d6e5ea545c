//! `depot stream push`. It closes the windows itself, so a pipe that never ends makes a version for each.

use std::path::PathBuf;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use depot_core::DatasetName;
use depot_core::units::parse_duration;
use depot_datafusion::listings::Columns;
use depot_server::api::{Outcome, Reply, pushed};
use depot_stream::{MOST_PUSHED, Pusher, Quotes};
use futures::StreamExt;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::time::{Instant, timeout_at};

use crate::app::{App, count, object};
use crate::report::{Interrupted, Result};

/// Two of these together are what a service takes in one push.
const LARGEST_PART: u64 = 8_000_000;

pub(super) async fn run(app: &App, name: &DatasetName, file: Option<PathBuf>) -> Result<()> {
    let Reply::Done(shown) = app.ask("show", json!({"name": name})).await? else {
        return Err("no description came".into());
    };
    let stream =
        shown.more.get("stream").filter(|it| !it.is_null()).ok_or_else(|| format!("{name} is not a stream"))?;
    let number = |key: &str| stream[key].as_u64().ok_or_else(|| format!("the description of {name} has no {key}"));
    let (window_messages, window_size) = (number("window_messages")?, number("window_size")?);
    let window_time = parse_duration(stream["window_time"].as_str().unwrap_or_default())?;
    let is_csv = stream["message_format"] == "csv";
    let input: Box<dyn AsyncRead + Unpin> = match file {
        Some(path) => {
            Box::new(tokio::fs::File::open(&path).await.map_err(|it| format!("cannot read {}: {it}", path.display()))?)
        }
        None => Box::new(tokio::io::stdin()),
    };
    let (mut input, mut line, mut is_over, mut totals) = (BufReader::new(input), Vec::new(), false, [0; 2]);
    let (mut stop, most) = (Box::pin(super::stop_signal()?), window_messages.min(MOST_PUSHED as u64 - 1));
    let (mut quotes, mut scanned, mut is_stopped) = (Quotes::default(), 0, false);
    while !is_over {
        let (mut body, mut messages, mut deadline) = (Vec::new(), 0, None::<Instant>);
        while !is_over && messages < most && (body.len() as u64) < window_size.min(LARGEST_PART) {
            let mut rest = (&mut input).take(LARGEST_PART - line.len() as u64);
            let reading = async {
                match deadline {
                    Some(deadline) => timeout_at(deadline, rest.read_until(b'\n', &mut line)).await,
                    None => Ok(rest.read_until(b'\n', &mut line).await),
                }
            };
            // The whole lines that have been read are still sent.
            let read = tokio::select! { biased; () = &mut stop => None, read = reading => Some(read) };
            (is_over, is_stopped) = (read.is_none(), read.is_none());
            let Some(Ok(read)) = read else { break };
            is_over = read? == 0;
            if line.len() as u64 >= LARGEST_PART {
                return Err(format!("a message is larger than 8MB; {} have been added", count(totals[0], "row")).into());
            }
            // A CSV record goes on while a quote is open.
            (quotes, scanned) = (line[scanned..].iter().copied().fold(quotes, Quotes::then), line.len());
            if is_over || !is_csv || quotes != Quotes::Open {
                (quotes, scanned) = (Quotes::default(), 0);
                body.append(&mut line);
                messages += 1;
                deadline.get_or_insert_with(|| Instant::now() + window_time);
            }
        }
        let outcome = send(app, name, body, !is_csv).await?;
        outcome.notes.iter().for_each(|note| app.progress.note(note));
        for (total, column) in totals.iter_mut().zip(["rows", "dead_letters"]) {
            let values =
                outcome.rows.as_ref().and_then(|it| it.column_by_name(column)?.as_primitive_opt::<Int64Type>());
            *total += values.map_or(0, |it| it.value(0).unsigned_abs());
        }
    }
    let rows =
        Columns::of(&[()]).text("dataset", |()| name).int("rows", |()| totals[0]).int("dead_letters", |()| totals[1]);
    let said = format!("{name}: {}, {}", count(totals[0], "row"), count(totals[1], "dead letter"));
    app.outcome(&said, rows.finish()?).await?;
    if is_stopped { Err(Interrupted.into()) } else { Ok(()) }
}

async fn send(app: &App, name: &DatasetName, body: Vec<u8>, by_lines: bool) -> Result<Outcome> {
    if !app.is_remote() {
        let mut push = Pusher::default().to(app.lake().await?, name).await?;
        push.flush = true;
        return pushed(name, &push.send(&body.into(), by_lines).await?);
    }
    let fields = object(json!({"name": name, "flush": true, "lines": by_lines}));
    match app.client()?.call("push", fields, Some(futures::stream::iter([Ok(body.into())]).boxed())).await? {
        Reply::Done(outcome) => Ok(outcome),
        _ => Err("the service did not say what became of the messages".into()),
    }
}
