//! Streams: tables that get their rows from messages, a window at a time.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::DatasetId;
use crate::stats::is_default;
use crate::units::{format_duration, format_size};

/// How a table is fed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stream {
    /// Absent if its messages are pushed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic: Option<Topic>,
    /// How each message becomes a row.
    pub messages: MessageFormat,
    /// How many messages are gathered, and for how long, before they are committed together.
    pub window: Window,
    /// The table of the messages that could not become rows.
    pub dead_letters: DatasetId,
    /// A key of a JSON message that is no column is left out. Otherwise it makes the message a dead letter.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ignores_unknown: bool,
    /// A row is deleted this long after the time of its message.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retain_millis: Option<u64>,
    /// No message is taken, from its topic or by a push, until it is resumed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub paused: bool,
}

impl Stream {
    /// The column with the time of each message, by which rows expire.
    pub const TIME_COLUMN: &str = "_time";

    /// A stream of pushed messages. The lake names the table of its dead letters.
    #[doc(hidden)]
    pub fn new(messages: MessageFormat) -> Self {
        let (topic, window, ignores_unknown, retain_millis, paused) = Default::default();
        Self { topic, messages, window, dead_letters: DatasetId(0), ignores_unknown, retain_millis, paused }
    }
}

/// A Kafka topic, and how to reach it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Topic {
    /// `host:port`, or several with commas between them.
    pub brokers: String,
    /// The topic's name in Kafka.
    pub name: String,
    /// Those of librdkafka. A secret is only ever here as `env:NAME` or `file:PATH`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub settings: BTreeMap<String, String>,
}

impl Topic {
    /// A topic with no settings. `brokers` is `host:port`, or several with commas between them.
    pub fn new(brokers: impl Into<String>, name: impl Into<String>) -> Self {
        Self { brokers: brokers.into(), name: name.into(), settings: BTreeMap::new() }
    }
}

/// What one message is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum MessageFormat {
    /// An object, whose keys name columns.
    #[default]
    Json,
    /// One record, with a field for each column in order.
    Csv,
    /// Bytes, which are kept as they are.
    Raw,
}

impl fmt::Display for MessageFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl FromStr for MessageFormat {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = [Self::Json, Self::Csv, Self::Raw].into_iter().find(|it| it.to_string() == text);
        found.ok_or_else(|| format!("{text:?} is no format of messages; there are json, csv and raw"))
    }
}

/// A window closes at the first of these limits that it reaches.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Window {
    /// How many messages it has gathered.
    pub messages: u64,
    /// The total size of those messages.
    pub bytes: u64,
    /// From the arrival of its first message.
    pub millis: u64,
}

impl Default for Window {
    fn default() -> Self {
        Self { messages: 100_000, bytes: 16_000_000, millis: 1000 }
    }
}

impl Window {
    /// [`Window::millis`] as a duration.
    pub fn time(&self) -> Duration {
        Duration::from_millis(self.millis)
    }
}
impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} messages, {} or {}", self.messages, format_size(self.bytes), format_duration(self.time()))
    }
}
