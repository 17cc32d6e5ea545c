//! People's files to tables, and rows back to text.
//!
//! A type is chosen from the whole file, never from a sample, and only if it holds every value as
//! it was written. Memory does not grow with the size of a file.

mod csv;
mod error;
mod guess;
mod json;
mod load;
mod parquet;
mod source;
mod text;

pub use error::IngestError;
pub use load::{IngestOptions, Ingested, Mode, Progress, ingest};
pub use source::Format;
pub use text::{TextFormat, TextWriter, cell_texts};
