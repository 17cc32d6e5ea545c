//! Why another format could not be read or written.

use depot_core::{BoxError, DatasetName};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("{format} cannot carry column {column:?}: {problem}")]
    Column { format: &'static str, column: String, problem: String },
    #[error("cannot {action} {location}")]
    Outside { action: &'static str, location: String, source: BoxError },
    #[error("{0} exists already, and an import makes a new table")]
    Exists(DatasetName),
    #[error("{0}")]
    Lake(#[from] depot_core::Error),
}

impl Error {
    pub(crate) fn column(format: &'static str, column: impl Into<String>, problem: impl Into<String>) -> Self {
        Self::Column { format, column: column.into(), problem: problem.into() }
    }
}

/// Says which location another library's error is about.
pub(crate) trait At<T>: Sized {
    fn failing_to(self, action: &'static str, location: &str) -> Result<T>;

    fn reading(self, location: &str) -> Result<T> {
        self.failing_to("read", location)
    }

    fn writing(self, location: &str) -> Result<T> {
        self.failing_to("write", location)
    }
}

impl<T, E: Into<BoxError>> At<T> for Result<T, E> {
    fn failing_to(self, action: &'static str, location: &str) -> Result<T> {
        self.map_err(|source| Error::Outside { action, location: location.to_owned(), source: source.into() })
    }
}
