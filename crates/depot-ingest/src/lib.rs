//! People's files to tables and raw datasets, and back.
//!
//! A type is chosen from the whole file, never from a sample, and only if it holds every value as it was written.
//! What could be read in two ways is refused. Memory does not grow with the size of a file.

#![warn(missing_docs)]

mod archive;
mod decode;
mod error;
mod export;
mod format;
mod gather;
mod grid;
mod json;
mod limits;
mod load;
mod location;
mod names;
mod notes;
mod options;
mod parallel;
mod raw;
mod reader;
mod rejects;
mod shape;
mod source;
mod survey;
mod target;
mod text;
mod translate;
mod typed;
mod values;

pub use error::{BadRow, IngestError};
pub use export::{ExportOptions, Exported, export};
pub use format::Format;
pub use load::{IngestOptions, Ingested, Mode, Progress, ingest};
#[doc(hidden)]
pub use location::Location;
pub use options::{DecimalMark, ReadOptions};
pub use raw::raw_rows;
pub use reader::{FileRows, read_file};
#[doc(hidden)]
pub use text::{TextFormat, TextWriter, cell_texts};
pub use translate::Formats;

type Result<T, E = depot_core::BoxError> = std::result::Result<T, E>;
