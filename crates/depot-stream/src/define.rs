//! Making streams, and changing their settings.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use depot_core::units::millis;
use depot_core::{Alteration, Dataset, DatasetName, IfExists, Lake, MessageFormat, Schema, Stream, Topic, Transaction};
use depot_datafusion::{SqlEvaluator, parse_columns};

use crate::Result;
use crate::kafka::{self, Position};
use crate::message::Envelope;
use crate::window::dead_letter_columns;

/// A window is held in memory.
const LARGEST_WINDOW: u64 = 1_000_000_000;
const LONGEST_WINDOW: Duration = Duration::from_secs(24 * 3600);

/// What to set of a stream. What is absent stays as it is, or takes its default.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct StreamSettings {
    /// For a new table, what stands between the parentheses of a `CREATE TABLE`.
    pub columns: Option<String>,
    /// The Kafka brokers, as `HOST:PORT` with commas between them.
    pub brokers: Option<String>,
    /// It cannot be changed, since the offsets are its own.
    pub topic: Option<String>,
    /// Settings of librdkafka. An empty value removes one.
    pub kafka: BTreeMap<String, String>,
    /// Where a new stream starts in its topic. The default is the earliest message.
    pub start: Option<Position>,
    /// How a message is read. The default is JSON.
    pub message_format: Option<MessageFormat>,
    /// A window closes at this many messages.
    pub window_messages: Option<u64>,
    /// A window closes at this many bytes, which are at most 1GB.
    pub window_size: Option<u64>,
    /// A window closes this long after its first message, which is at most a day.
    pub window_time: Option<Duration>,
    /// How long a row stays after the time of its message. `Some(None)` is for ever.
    pub expire_after: Option<Option<Duration>>,
    /// It is made if it does not exist. The default is the stream's name and `_dead_letters`.
    pub dead_letters: Option<DatasetName>,
    /// Pass over a key that is no column, and make no dead letter of its message.
    pub ignore_unknown_keys: Option<bool>,
    /// Consume nothing, and refuse pushes.
    pub paused: Option<bool>,
}

impl StreamSettings {
    fn apply(&self, stream: &mut Stream) -> Result<()> {
        let window = &mut stream.window;
        window.messages = self.window_messages.unwrap_or(window.messages);
        window.bytes = self.window_size.unwrap_or(window.bytes);
        window.millis = self.window_time.map_or(window.millis, millis);
        if window.messages == 0 || !(1..=LARGEST_WINDOW).contains(&window.bytes) || window.time() > LONGEST_WINDOW {
            return Err("a window takes at least one message and one byte, and at most 1GB and one day".into());
        }
        stream.messages = self.message_format.unwrap_or(stream.messages);
        stream.retain_millis = self.expire_after.map_or(stream.retain_millis, |it| it.map(millis));
        if stream.retain_millis == Some(0) {
            return Err("rows cannot expire after 0s; give a longer time, or none".into());
        }
        stream.ignores_unknown = self.ignore_unknown_keys.unwrap_or(stream.ignores_unknown);
        stream.paused = self.paused.unwrap_or(stream.paused);
        let Some(topic) = &mut stream.topic else {
            let is_plain =
                self.brokers.is_none() && self.topic.is_none() && self.kafka.is_empty() && self.start.is_none();
            return if is_plain {
                Ok(())
            } else {
                Err("a stream is bound to Kafka when it is made, by brokers and a topic".into())
            };
        };
        if self.topic.as_ref().is_some_and(|name| *name != topic.name) {
            return Err("the topic of a stream cannot change; unbind the stream and make it again".into());
        }
        topic.brokers = self.brokers.clone().unwrap_or(topic.brokers.clone());
        topic.settings.extend(self.kafka.clone());
        topic.settings.retain(|_, value| !value.is_empty());
        kafka::check_storable(topic)
    }
}

/// The record of a stream.
pub(crate) async fn find(lake: &Lake, name: &DatasetName) -> Result<(Dataset, Stream)> {
    let dataset = lake.view().await?.dataset(name).await?.dataset;
    let stream = dataset.stream.as_deref().cloned().ok_or_else(|| format!("{name} is not a stream"))?;
    Ok((dataset, stream))
}

/// Makes a stream of a new table, or of one that exists. It gets the columns that tell of its messages.
pub async fn create(lake: &Lake, name: &DatasetName, settings: &StreamSettings) -> Result<Dataset> {
    lake.set_default_evaluator(Arc::new(SqlEvaluator::default()));
    let mut stream = Stream::new(MessageFormat::default());
    if let Some((brokers, name)) = settings.brokers.clone().zip(settings.topic.clone()) {
        lake.require_operator("bind a Kafka topic")?;
        stream.topic = Some(Topic::new(brokers, name));
    }
    settings.apply(&mut stream)?;
    let offsets = match &stream.topic {
        Some(topic) => Some(kafka::offsets_at(topic, settings.start.unwrap_or(Position::Earliest)).await?),
        None => None,
    };
    let mut transaction = lake.begin().await?;
    prepare_table(&mut transaction, name, &stream, settings.columns.as_deref()).await?;
    let dead_letters = match &settings.dead_letters {
        Some(table) => table.clone(),
        None => DatasetName::new(name.namespace(), &format!("{}_dead_letters", name.name()))?,
    };
    prepare_dead_letters(&mut transaction, name, &dead_letters).await?;
    transaction.set_stream(name, Some(stream), Some(&dead_letters)).await?;
    if let Some(offsets) = offsets {
        transaction.set_offsets(name, offsets).await?;
    }
    finish(transaction, name, settings, None).await
}

/// Changes the settings of a stream. Its consumers take them up by themselves.
pub async fn alter(lake: &Lake, name: &DatasetName, settings: &StreamSettings) -> Result<Dataset> {
    if settings.columns.is_some() || settings.start.is_some() {
        return Err("the columns of a stream are changed by ALTER TABLE, and its place by a seek".into());
    }
    let mut transaction = lake.begin().await?;
    let mut stream = *transaction.stream(name).await?.stream.ok_or("it is not a stream")?;
    let before = stream.retain_millis;
    settings.apply(&mut stream)?;
    if settings.message_format.is_some() || settings.expire_after.is_some() {
        add_envelope(&mut transaction, name, &stream).await?;
    }
    if let Some(table) = &settings.dead_letters {
        prepare_dead_letters(&mut transaction, name, table).await?;
    }
    transaction.set_stream(name, Some(stream), settings.dead_letters.as_ref()).await?;
    finish(transaction, name, settings, before).await
}

/// Makes a stream a plain table. Its rows and its dead letters stay, and its offsets are forgotten.
pub async fn unbind(lake: &Lake, name: &DatasetName) -> Result<()> {
    let attempt = || async {
        let mut transaction = lake.begin().await?;
        transaction.stream(name).await?;
        transaction.set_stream(name, None, None).await?;
        transaction.commit().await
    };
    Ok(lake.retrying(attempt).await.map(drop)?)
}

/// Rows that have expired go only with the versions that have them, so those are retained as long. `before` is the
/// expiry that the stream had: when that ends, so does the retention that came with it, and no other.
async fn finish(
    transaction: Transaction,
    name: &DatasetName,
    settings: &StreamSettings,
    before: Option<u64>,
) -> Result<Dataset> {
    let lake = transaction.view().lake().clone();
    transaction.commit().await?;
    let (dataset, stream) = find(&lake, name).await?;
    if settings.expire_after.is_some() || settings.dead_letters.is_some() {
        let dead_letters = lake.view().await?.dataset_with_id(stream.dead_letters).await?;
        for table in dead_letters.iter().chain(settings.expire_after.is_some().then_some(&dataset)) {
            let mut retention = table.retention;
            retention.millis = stream.retain_millis.or(retention.millis.filter(|it| Some(*it) != before));
            if retention != table.retention {
                lake.retain(&table.name, retention).await?;
            }
        }
    }
    Ok(dataset)
}

fn envelope(stream: &Stream) -> impl Iterator<Item = Envelope> {
    Envelope::ALL.into_iter().filter(|it| match it {
        Envelope::Time => true,
        Envelope::Value => stream.messages == MessageFormat::Raw,
        _ => stream.topic.is_some(),
    })
}

async fn add_envelope(transaction: &mut Transaction, name: &DatasetName, stream: &Stream) -> Result<()> {
    let schema = transaction.table_schema(name).await?;
    let missing = envelope(stream).map(Envelope::field).filter(|field| schema.position(&field.name).is_none());
    let additions: Vec<_> = missing.map(|field| Alteration::AddColumn { inside: Vec::new(), field }).collect();
    if !additions.is_empty() {
        transaction.alter(name, &additions).await?;
    }
    Ok(())
}

async fn prepare_table(
    transaction: &mut Transaction,
    name: &DatasetName,
    stream: &Stream,
    columns: Option<&str>,
) -> Result<()> {
    match (transaction.view().find(name).await?, columns) {
        (Some(found), _) if found.dataset.stream.is_some() => return Err(format!("{name} is a stream already").into()),
        (Some(_), None) => add_envelope(transaction, name, stream).await?,
        (None, None) if stream.messages != MessageFormat::Raw => {
            return Err(format!(
                "there is no table {name}, so a stream of {} messages needs its columns",
                stream.messages
            )
            .into());
        }
        (_, columns) => {
            let (mut fields, rules) = columns.map(parse_columns).transpose()?.unwrap_or_default();
            let given: Vec<_> = fields.iter().filter_map(|field| Envelope::named(&field.name)).collect();
            fields.extend(envelope(stream).filter(|it| !given.contains(it)).map(Envelope::field));
            transaction.create_table(name, Schema::new(fields), IfExists::Refuse).await?;
            if !rules.is_empty() {
                transaction.alter(name, &rules).await?;
            }
        }
    }
    Ok(())
}

async fn prepare_dead_letters(transaction: &mut Transaction, stream: &DatasetName, table: &DatasetName) -> Result<()> {
    let columns = dead_letter_columns();
    if !transaction.exists(table).await? {
        transaction.create_table(table, Schema::new(columns.clone()), IfExists::Refuse).await?;
    }
    let (schema, view) = (transaction.table_schema(table).await?, transaction.current());
    let has = |column: &depot_core::Field| {
        schema.fields.iter().any(|it| (&it.name, &it.kind) == (&column.name, &column.kind))
    };
    if !columns.iter().all(has) || schema.has_rules() {
        return Err(format!("{table} is no table of dead letters; name another, which is then made").into());
    }
    let dataset = view.dataset(table).await?.dataset;
    let is_taken =
        |it: &&Dataset| it.name != *stream && it.stream.as_ref().is_some_and(|it| it.dead_letters == dataset.id);
    if let Some(other) = transaction.view().streams().await?.iter().find(is_taken) {
        return Err(format!("{table} has the dead letters of {}; each stream needs its own", other.name).into());
    }
    if dataset.owner != view.dataset(stream).await?.dataset.owner {
        return Err(format!("the dead letters of {stream} must have the same owner as it has").into());
    }
    Ok(())
}
