//! Messages, and the columns that tell of them.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, Int32Array, Int64Array, StringArray, TimestampMicrosecondArray};
use bytes::Bytes;
use depot_core::{Field, FieldId, MessageFormat, Timestamp, Type};
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

/// What keeping a message costs beside its bytes.
const OVERHEAD: usize = 128;

#[derive(Debug, Clone)]
pub(crate) struct Message {
    /// Its partition and offset, if it is from a topic.
    pub place: Option<(i32, i64)>,
    pub time: Timestamp,
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
}

impl Message {
    pub fn bytes(&self) -> u64 {
        (OVERHEAD + [&self.key, &self.value].into_iter().flatten().map(Bytes::len).sum::<usize>()) as u64
    }
}

/// A column that a stream fills from a message's envelope, if its table has it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Envelope {
    Topic,
    Partition,
    Offset,
    Time,
    Key,
    Value,
}

impl Envelope {
    pub const ALL: [Self; 6] = [Self::Topic, Self::Partition, Self::Offset, Self::Time, Self::Key, Self::Value];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.field().name.eq_ignore_ascii_case(name))
    }

    pub fn field(self) -> Field {
        let (name, kind) = match self {
            Self::Topic => ("_topic", Type::Text),
            Self::Partition => ("_partition", Type::Int32),
            Self::Offset => ("_offset", Type::Int64),
            Self::Time => (depot_core::Stream::TIME_COLUMN, Type::TimestampTz),
            Self::Key => ("_key", Type::Binary),
            Self::Value => ("_value", Type::Binary),
        };
        Field::new(FieldId(0), name, kind, true)
    }

    pub fn values<'a>(self, topic: Option<&str>, messages: impl Iterator<Item = &'a Message>) -> ArrayRef {
        match self {
            Self::Topic => Arc::new(messages.map(|_| topic).collect::<StringArray>()),
            Self::Partition => Arc::new(messages.map(|it| Some(it.place?.0)).collect::<Int32Array>()),
            Self::Offset => Arc::new(messages.map(|it| Some(it.place?.1)).collect::<Int64Array>()),
            Self::Time => {
                Arc::new(TimestampMicrosecondArray::from_iter_values(messages.map(|it| it.time.0)).with_timezone("UTC"))
            }
            Self::Key => Arc::new(messages.map(|it| it.key.as_deref()).collect::<BinaryArray>()),
            Self::Value => Arc::new(messages.map(|it| it.value.as_deref()).collect::<BinaryArray>()),
        }
    }
}

/// Where CSV text stands. A quote counts only where a field starts, so that a stray one spoils no later record.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
#[doc(hidden)]
pub enum Quotes {
    #[default]
    MayOpen,
    Open,
    Closed,
    InPlainField,
    /// Text has followed a closing quote.
    Broken,
}

impl Quotes {
    /// Where it stands after one more byte.
    #[must_use]
    pub fn then(self, byte: u8) -> Self {
        match (self, byte) {
            (Self::Open, b'"') | (Self::Closed, b'\r') => Self::Closed,
            (Self::Open, _) | (Self::MayOpen | Self::Closed, b'"') => Self::Open,
            (_, b',' | b'\n') => Self::MayOpen,
            (Self::Closed, _) => Self::Broken,
            _ => Self::InPlainField,
        }
    }
}

/// The most messages in one push, since each costs memory however short it is.
#[doc(hidden)]
pub const MOST_PUSHED: usize = 250_000;

/// The messages in a body: a line each, or a CSV record each. A body that is one JSON value is one message, or one for
/// each item of an array. A raw body is one message. With `by_lines`, neither of those is so.
pub(crate) fn split(body: &Bytes, format: MessageFormat, by_lines: bool) -> Result<Vec<Bytes>, String> {
    if format == MessageFormat::Raw && !by_lines {
        return Ok(vec![body.clone()]);
    }
    let too_many = || format!("a push has at most {MOST_PUSHED} messages");
    let text = body.strip_prefix("\u{feff}".as_bytes()).filter(|_| format != MessageFormat::Raw).unwrap_or(body);
    if format == MessageFormat::Json && !by_lines {
        if serde_json::from_slice::<Vec<IgnoredAny>>(text).is_ok_and(|items| items.len() > MOST_PUSHED) {
            return Err(too_many());
        }
        let whole =
            serde_json::from_slice::<Vec<&RawValue>>(text).or_else(|_| serde_json::from_slice(text).map(|it| vec![it]));
        if let Ok(values) = whole {
            return Ok(values.iter().map(|value| body.slice_ref(value.get().as_bytes())).collect());
        }
    }
    let (mut quotes, has_quotes) = (Quotes::default(), format == MessageFormat::Csv && !by_lines);
    let ends = |byte: &u8| {
        quotes = quotes.then(*byte);
        *byte == b'\n' && !(has_quotes && quotes == Quotes::Open)
    };
    let lines = text.split(ends).map(|line| line.strip_suffix(b"\r").unwrap_or(line)).filter(|line| !line.is_empty());
    let all: Vec<_> = lines.take(MOST_PUSHED + 1).map(|line| body.slice_ref(line)).collect();
    if all.len() > MOST_PUSHED { Err(too_many()) } else { Ok(all) }
}
