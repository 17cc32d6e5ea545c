//! Streams, and pushing messages to them.

use std::collections::BTreeMap;

use depot_core::units::{parse_duration, parse_size};
use depot_core::{Dataset, DatasetName};
use depot_datafusion::listings::{Columns, products};
use depot_stream::{Pushed, StreamSettings};
use futures::TryStreamExt;
use serde::Deserialize;

use super::words::count;
use super::{Call, Failure, Outcome, Reply, Result};
use crate::spool;

/// A push is held in memory, and is all in one window.
const LARGEST_PUSH: u64 = 16_000_000;
/// What is reserved for each message, however short.
const MESSAGE_BYTES: usize = 512;

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum UnknownKeys {
    Reject,
    Ignore,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Given {
    message_format: Option<String>,
    window_messages: Option<u64>,
    window_size: Option<String>,
    window_time: Option<String>,
    expire_after: Option<String>,
    dead_letters: Option<String>,
    unknown_keys: Option<UnknownKeys>,
    paused: Option<bool>,
    brokers: Option<String>,
    topic: Option<String>,
    kafka: BTreeMap<String, String>,
    start: Option<String>,
}

fn settings(call: &Call) -> Result<StreamSettings> {
    let given = call.fields.get("settings").map(Given::deserialize).transpose();
    let given = given.map_err(|error| format!("the settings are not valid: {error}"))?.unwrap_or_default();
    // These would have the service read its own files and variables, and reach another host.
    if call.served.is_some() && (given.brokers.is_some() || given.topic.is_some() || !given.kafka.is_empty()) {
        let refusal = Failure::new("Forbidden", "a service does not bind Kafka topics");
        return Err(refusal.with_hint("the operator does that where the lake's catalog can be opened").into());
    }
    let mut settings = StreamSettings::default();
    (settings.brokers, settings.topic, settings.kafka) = (given.brokers, given.topic, given.kafka);
    (settings.ignore_unknown_keys, settings.paused) =
        (given.unknown_keys.map(|it| it == UnknownKeys::Ignore), given.paused);
    (settings.columns, settings.window_messages) = (call.maybe("columns").map(str::to_owned), given.window_messages);
    settings.start = given.start.as_deref().map(str::parse).transpose()?;
    settings.message_format = given.message_format.as_deref().map(str::parse).transpose()?;
    settings.dead_letters = given.dead_letters.as_deref().map(str::parse).transpose()?;
    settings.window_size = given.window_size.as_deref().map(parse_size).transpose()?;
    settings.window_time = given.window_time.as_deref().map(parse_duration).transpose()?;
    settings.expire_after =
        given.expire_after.map(|it| (it != "none").then(|| parse_duration(&it)).transpose()).transpose()?;
    Ok(settings)
}

async fn said(call: &Call, sentence: String, dataset: Dataset) -> Result<Reply> {
    let view = call.view().await?;
    Reply::said(sentence, Some(products::streams(&view, &[dataset]).await?))
}

pub(super) async fn list(call: Call) -> Result<Reply> {
    let view = call.view().await?;
    Reply::listing(products::streams(&view, &view.streams().await?).await?)
}

pub(super) async fn create(call: Call) -> Result<Reply> {
    let (name, settings) = (call.name()?, settings(&call)?);
    let dataset = depot_stream::create(&call.lake, &name, &settings).await?;
    let sentence = match &settings.topic {
        Some(topic) => {
            format!("Bound {name} to the topic {topic}; `depot stream run` or `depot serve` takes its messages")
        }
        None => format!("Made the stream {name}; `depot stream push` or a service takes its messages"),
    };
    said(&call, sentence, dataset).await
}

pub(super) async fn alter(call: Call) -> Result<Reply> {
    let (name, settings) = (call.name()?, settings(&call)?);
    let dataset = depot_stream::alter(&call.lake, &name, &settings).await?;
    let verb = settings.paused.map_or("Changed", |paused| if paused { "Paused" } else { "Resumed" });
    said(&call, format!("{verb} the stream {name}"), dataset).await
}

pub(super) async fn unbind(call: Call) -> Result<Reply> {
    let name = call.name()?;
    depot_stream::unbind(&call.lake, &name).await?;
    Reply::said(format!("{name} is now a plain table"), None)
}

pub(super) async fn status(call: Call) -> Result<Reply> {
    let name = call.name()?;
    let partitions = depot_stream::lag(&call.lake, &name).await?;
    let rows = Columns::of(&partitions)
        .int("partition", |it| it.partition)
        .int("next_offset", |it| it.next)
        .int("end_offset", |it| it.end)
        .int("lag", |it| it.lag())
        .int("lost", |it| (it.earliest - it.next).max(0));
    let message = if partitions.is_empty() {
        format!("{name} takes pushed messages, so it is never behind")
    } else {
        String::new()
    };
    Reply::said(message, Some(rows.finish()?))
}

pub(super) async fn push(mut call: Call) -> Result<Reply> {
    let (served, name) = (call.served()?, call.name()?);
    let (service, mut body) = (served.service, served.body.into_inner().ok_or("there is no body")?);
    let mut push = service.pusher.to(&call.lake, &name).await?;
    (push.flush, push.idempotency_key) = (call.flag("flush"), call.commit_options().idempotency_key);
    let (limit, mut bytes, mut room) = (service.gate.limits.body.min(LARGEST_PUSH), Vec::new(), Vec::new());
    let mut reserve = |bytes: usize| -> Result<()> {
        let reserved = service.push_room.clone().try_acquire_many_owned(u32::try_from(bytes)?);
        let full = |_| Failure::new("TooMany", "too many messages wait for their windows; send fewer at a time");
        room.push(reserved.map_err(full)?);
        Ok(())
    };
    while let Some(chunk) = body.try_next().await? {
        bytes.extend_from_slice(&chunk);
        if bytes.len() as u64 > limit {
            return Err(spool::too_large(limit).into());
        }
        reserve(chunk.len())?;
    }
    let messages = push.split(&bytes.into(), call.flag("lines"))?;
    reserve(MESSAGE_BYTES * messages.len())?;
    Ok(Reply::Done(pushed(&name, &push.send_all(messages).await?)?))
}

/// What a push did.
pub fn pushed(name: &DatasetName, pushed: &Pushed) -> Result<Outcome> {
    let sentence = match pushed.version {
        _ if pushed.repeated => "Nothing to do: a commit has this idempotency key".to_owned(),
        Some(version) => format!("Made {name}@{version}: {} added", count(pushed.taken.rows, "row")),
        None => format!("{name} is unchanged"),
    };
    let rows = Columns::of(std::slice::from_ref(pushed))
        .maybe_int("version", |it| Some(it.version?.0))
        .int("rows", |it| it.taken.rows)
        .int("dead_letters", |it| it.taken.dead_letters)
        .flag("repeated", |it| it.repeated);
    let warning = |reason| format!("Warning: {}; the first: {reason}", count(pushed.taken.dead_letters, "dead letter"));
    Ok(Outcome { notes: pushed.reason.iter().map(warning).collect(), ..Outcome::new(sentence, Some(rows.finish()?)) })
}
