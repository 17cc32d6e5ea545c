//! Why files could not be ingested.

use std::path::{Path, PathBuf};

use depot_core::{BoxError, DatasetName};

/// A failed ingest. It has changed nothing, unless the lake's error says that this is unknown.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum IngestError {
    #[error("cannot read {}", path.display())]
    File { path: PathBuf, source: BoxError },
    #[error("cannot load {} into {table}", path.display())]
    Load { path: PathBuf, table: DatasetName, source: depot_core::Error },
    #[error("cannot tell the format of {} from its name", .0.display())]
    UnknownFormat(PathBuf),
    #[error("{0} exists already")]
    Exists(DatasetName),
    #[error("no file was given")]
    NoFiles,
    #[error("cannot write to the lake")]
    Lake(#[from] depot_core::Error),
}

impl IngestError {
    pub(crate) fn file(path: &Path, source: impl Into<BoxError>) -> Self {
        Self::File { path: path.to_owned(), source: source.into() }
    }

    /// What a person could do next.
    pub fn hint(&self) -> Option<&'static str> {
        match self {
            Self::UnknownFormat(_) => Some("say which it is with --input-format"),
            Self::Exists(_) => Some("add to it with --append, or replace its rows with --replace"),
            Self::Lake(error) | Self::Load { source: error, .. } => error.hint(),
            _ => None,
        }
    }
}
