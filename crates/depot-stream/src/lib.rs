//! Streams: tables that are fed by a Kafka topic or by pushed messages, and changes that are sent to Kafka.
//!
//! Messages are gathered into a window, and a window is one commit: its rows, its dead letters and the offsets after it.
//! So each message is taken exactly once, however consumers crash or overlap.

#![warn(missing_docs)]

mod decode;
mod define;
mod kafka;
mod message;
mod push;
mod runner;
mod window;

pub use define::{StreamSettings, alter, create, unbind};
pub use kafka::{KafkaSink, PartitionLag, Position, lag, seek};
pub use message::{MOST_PUSHED, Quotes};
pub use push::{Push, Pushed, Pusher};
pub use runner::StreamRunner;
pub use window::Taken;

type Result<T, E = depot_core::BoxError> = std::result::Result<T, E>;
