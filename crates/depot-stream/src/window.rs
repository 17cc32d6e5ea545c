//! A window of messages, and writing it: each message becomes a row or a dead letter.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use depot_core::{DatasetName, ErrorKind, Field, FieldId, Stream, Transaction, Type, Window, describe};

use crate::decode::{Decoder, Reason};
use crate::message::{Envelope, Message};

const BATCH_ROWS: usize = 8192;
const LONGEST_REASON: usize = 500;

#[derive(Debug, Default)]
pub(crate) struct Gathered {
    pub messages: Vec<Message>,
    bytes: u64,
}

impl Gathered {
    pub fn push(&mut self, message: Message) {
        self.bytes += message.bytes();
        self.messages.push(message);
    }

    pub fn is_full(&self, window: &Window) -> bool {
        self.messages.len() as u64 >= window.messages || self.bytes >= window.bytes
    }
}

/// What has become of some messages.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Taken {
    /// The messages that became rows.
    pub rows: u64,
    /// Those that went to the table of dead letters.
    pub dead_letters: u64,
}

impl std::ops::AddAssign for Taken {
    fn add_assign(&mut self, more: Self) {
        self.rows += more.rows;
        self.dead_letters += more.dead_letters;
    }
}

impl Taken {
    pub(crate) fn of(messages: usize, dead_letters: usize) -> Self {
        Self { rows: (messages - dead_letters) as u64, dead_letters: dead_letters as u64 }
    }
}

pub(crate) fn dead_letter_columns() -> Vec<Field> {
    let reason = Field::new(FieldId(0), "reason", Type::Text, true);
    Envelope::ALL.into_iter().map(Envelope::field).chain([reason]).collect()
}

/// Gives the places of the dead letters among the messages, in order, and their reasons.
pub(crate) async fn write(
    transaction: &mut Transaction,
    name: &DatasetName,
    stream: &Stream,
    messages: &[&Message],
) -> depot_core::Result<Vec<(usize, Reason)>> {
    let (mut writer, mut dead) = (transaction.writer(name).await?, Vec::new());
    let schema = writer.schema().clone();
    let decoder = Decoder::new(stream, &schema);
    for (chunk, first) in messages.chunks(BATCH_ROWS).zip((0..).step_by(BATCH_ROWS)) {
        let (mut rows, mut places) = (Vec::new(), Vec::new());
        for (message, place) in chunk.iter().zip(first..) {
            match decoder.parse(message) {
                Ok(row) => {
                    rows.push(row);
                    places.push(place);
                }
                Err(reason) => dead.push((place, reason)),
            }
        }
        // A batch that is refused is halved, until the messages that are to blame stand alone.
        let (mut end, mut parts) = (rows.len(), Vec::new());
        for run in rows.chunk_by(|a, b| decoder.are_alike(a, b)).rev() {
            parts.push(end - run.len()..end);
            end -= run.len();
        }
        while let Some(part) = parts.pop() {
            let reason = match decoder.batch(&rows[part.clone()]) {
                Ok(batch) => match writer.write(&batch).await {
                    Ok(()) => continue,
                    Err(error) if error.kind() == ErrorKind::Invalid && writer.check(&batch).is_err() => {
                        describe(&error)
                    }
                    Err(error) => return Err(error),
                },
                Err(reason) => reason,
            };
            match part.start + part.len() / 2 {
                middle if middle > part.start => parts.extend([middle..part.end, part.start..middle]),
                _ => dead.push((places[part.start], reason)),
            }
        }
        tokio::task::yield_now().await;
    }
    transaction.append(name, writer.finish().await?).await?;
    dead.sort();
    dead.iter_mut().for_each(|(_, reason)| reason.truncate(reason.floor_char_boundary(LONGEST_REASON)));
    if !dead.is_empty() {
        let topic = stream.topic.as_ref().map(|it| it.name.as_str());
        let told = Envelope::ALL.map(|it| it.values(topic, dead.iter().map(|(place, _)| messages[*place])));
        let reasons: ArrayRef = Arc::new(StringArray::from_iter_values(dead.iter().map(|(_, reason)| reason)));
        let names = dead_letter_columns().into_iter().map(|field| field.name);
        transaction
            .add_dead_letters(name, &RecordBatch::try_from_iter(names.zip(told.into_iter().chain([reasons])))?)
            .await?;
    }
    Ok(dead)
}
