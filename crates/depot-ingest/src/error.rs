//! Why files could not be read or written.

use std::fmt;

use depot_core::{BoxError, DatasetName};

/// A failed ingest or export. It has changed nothing, unless the lake's error says that this is unknown.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum IngestError {
    /// A file could not be found or read.
    #[error("cannot read {name}")]
    File {
        /// Its path or URL, or `the files` if no single one is at fault.
        name: String,
        /// Why, which may be a [`BadRow`].
        source: BoxError,
    },
    /// The files or the options do not suit the dataset.
    #[error("cannot load the files into {table}")]
    Load {
        /// The dataset that was to take them.
        table: DatasetName,
        /// What does not suit it.
        source: BoxError,
    },
    /// An export, a conversion or the file of rejects could not be written.
    #[error("cannot write {name}")]
    Write {
        /// The destination.
        name: String,
        /// What went wrong in making it or in storing it.
        source: BoxError,
    },
    /// The dataset exists, and neither a mode nor a key says what to do with it.
    #[error("{0} exists already")]
    Exists(DatasetName),
    /// The list of inputs is empty.
    #[error("no file was given")]
    NoFiles,
    /// The lake has failed, or has refused the change.
    #[error("the lake has refused")]
    Lake(#[from] depot_core::Error),
}

/// A row that cannot be loaded.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct BadRow {
    /// Where it starts, from 1. In a format without lines, its number.
    pub line: u64,
    /// The column at fault, if it is one value that does not fit.
    pub column: Option<String>,
    /// That value, as it is written.
    pub value: Option<String>,
    /// What is wrong, in words for a person.
    pub problem: String,
    /// The row as the file has it, or else as JSON.
    pub record: String,
    pub(crate) has_no_lines: bool,
}

/// A refusal that a flag can settle.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Unsettled {
    message: String,
    hint: &'static str,
}

pub(crate) fn unsettled(message: impl Into<String>, hint: &'static str) -> BoxError {
    Box::new(Unsettled { message: message.into(), hint })
}

/// The start of a value, in quotes.
pub(crate) fn shown(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}

pub(crate) fn listed<T: AsRef<str>>(names: impl IntoIterator<Item = T>) -> String {
    let mut names = names.into_iter();
    let first = names.by_ref().take(8).map(|name| shown(name.as_ref())).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}

impl BadRow {
    pub(crate) fn new(line: u64, problem: impl Into<String>, record: &str) -> Self {
        Self { line, problem: problem.into(), record: record.to_owned(), ..Self::default() }
    }
}

impl fmt::Display for BadRow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}: ", if self.has_no_lines { "row" } else { "line" }, self.line)?;
        if let (Some(column), Some(value)) = (&self.column, &self.value) {
            write!(f, "{} in column {column:?} ", shown(value))?;
        }
        f.write_str(&self.problem)
    }
}

impl std::error::Error for BadRow {}

impl IngestError {
    pub(crate) fn file(name: &str, source: impl Into<BoxError>) -> Self {
        Self::File { name: name.to_owned(), source: source.into() }
    }

    /// What a person could do next.
    pub fn hint(&self) -> Option<&'static str> {
        match self {
            Self::Exists(_) => Some("say what to do with it: --append, --replace, or --key COLUMN to update its rows"),
            Self::Lake(error) => error.hint(),
            Self::File { source, .. } | Self::Load { source, .. } | Self::Write { source, .. } => {
                let inner = source.downcast_ref::<std::io::Error>().and_then(std::io::Error::get_ref);
                let source = inner.unwrap_or(source.as_ref());
                match source.downcast_ref::<Unsettled>() {
                    Some(unsettled) => Some(unsettled.hint),
                    None if source.is::<BadRow>() => Some("correct it, or set such rows aside with --rejects FILE"),
                    None => depot_core::Error::find(source).and_then(depot_core::Error::hint),
                }
            }
            Self::NoFiles => None,
        }
    }
}
