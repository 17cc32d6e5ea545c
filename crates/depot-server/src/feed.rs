//! What a follower is given, as server-sent events, and back.
//!
//! A feed lives no longer than any request. It ends between two versions, and its client goes on from the last id.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use depot_datafusion::{Followed, Following};
use depot_ingest::{TextFormat, TextWriter};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use serde_json::json;
use tokio::time::{Instant, sleep_until};

use crate::Service;
use crate::api::{Failure, Result};

pub(crate) const MEDIA: &str = "text/event-stream";
/// How often a feed shows that it is alive, and has its token checked.
const BEAT: Duration = Duration::from_secs(5);

/// A follower's rows, and how a service is to send them.
pub struct Feed {
    /// The rows, and the cursors between them.
    pub following: Following,
    pub(crate) as_arrow: bool,
}

/// An event, as a client has it.
pub(crate) enum Heard {
    Followed(Followed),
    /// This request is over, and the next goes on.
    Again,
    End,
}

fn event(name: &str, data: &str) -> Bytes {
    format!("event: {name}\ndata: {data}\n\n").into()
}

fn rows(batch: &RecordBatch, as_arrow: bool) -> Result<Bytes> {
    if as_arrow {
        let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
        writer.write(batch)?;
        return Ok(event("arrow", &BASE64_STANDARD.encode(writer.into_inner()?)));
    }
    let mut writer = TextWriter::new(Vec::new(), TextFormat::Json, batch.schema_ref());
    writer.write(batch)?;
    Ok(event("rows", &String::from_utf8(writer.into_inner()?)?.replace('\n', "")))
}

struct Sending {
    feed: Feed,
    service: Arc<Service>,
    token: Option<String>,
    beat: Instant,
    end: Instant,
    is_between_versions: bool,
}

impl Sending {
    /// The next event, and whether it is the last.
    async fn next(&mut self) -> Result<(Bytes, bool)> {
        let stopping = self.service.stopping.clone();
        let followed = tokio::select! {
            biased;
            _ = stopping.run_until_cancelled(sleep_until(self.end)), if self.is_between_versions => {
                return Ok((event("again", "{}"), true));
            }
            () = sleep_until(self.beat) => {
                if let Some(token) = &self.token {
                    self.service.lake.authenticate(token).await?;
                }
                self.beat = Instant::now() + BEAT;
                return Ok((Bytes::from_static(b": alive\n\n"), false));
            }
            followed = self.feed.following.try_next() => followed?,
        };
        self.is_between_versions = matches!(followed, Some(Followed::Reached(_)));
        Ok(match followed {
            Some(Followed::Rows(batch)) => (rows(&batch, self.feed.as_arrow)?, false),
            Some(Followed::Reached(cursor)) => {
                let data = json!({"version": cursor.version(), "cursor": cursor.to_string()});
                (format!("id: {cursor}\nevent: reached\ndata: {data}\n\n").into(), false)
            }
            Some(_) => (Bytes::new(), false),
            None => (event("end", "{}"), true),
        })
    }
}

pub(crate) fn events(feed: Feed, service: Arc<Service>, token: Option<String>) -> BoxStream<'static, Result<Bytes>> {
    let (beat, end) = (Instant::now() + BEAT, Instant::now() + service.gate.limits.request_time / 2);
    let step = |state: Option<Sending>| async move {
        let mut sending = state?;
        let (bytes, is_last) = match sending.next().await {
            Ok(sent) => sent,
            Err(error) => (event("failure", &json!(sending.service.explain(error.as_ref())).to_string()), true),
        };
        Some((Ok(bytes), (!is_last).then_some(sending)))
    };
    futures::stream::unfold(Some(Sending { feed, service, token, beat, end, is_between_versions: false }), step).boxed()
}

/// Finds the events in the bytes of a feed.
#[derive(Default)]
pub(crate) struct Hearing {
    bytes: Vec<u8>,
    /// No event ends before this place.
    searched: usize,
}

impl Hearing {
    pub fn push(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    pub fn next(&mut self) -> Result<Option<Heard>> {
        while let Some(place) = self.bytes[self.searched..].windows(2).position(|pair| pair == b"\n\n") {
            let end = std::mem::take(&mut self.searched) + place + 2;
            let text = String::from_utf8(self.bytes.drain(..end).collect())?;
            let field = |name| text.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
            return Ok(Some(match field("event: ") {
                "arrow" => {
                    let bytes = BASE64_STANDARD.decode(field("data: "))?;
                    let batch = StreamReader::try_new(bytes.as_slice(), None)?.next();
                    Heard::Followed(Followed::Rows(batch.ok_or("the service sent an event with no rows")??))
                }
                "reached" => Heard::Followed(Followed::Reached(field("id: ").parse()?)),
                "failure" => return Err(serde_json::from_str::<Failure>(field("data: "))?.into()),
                "again" => Heard::Again,
                "end" => Heard::End,
                _ => continue,
            }));
        }
        self.searched = self.bytes.len().saturating_sub(1);
        Ok(None)
    }
}
