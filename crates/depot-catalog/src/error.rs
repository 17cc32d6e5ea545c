//! What can go wrong with a catalog, sorted by what the caller can do about it.

use depot_format::FormatError;

pub type Result<T, E = CatalogError> = std::result::Result<T, E>;

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// A failure of the catalog. No message holds a password.
#[derive(Debug, thiserror::Error)]
pub enum CatalogError {
    #[error("the catalog's address is not valid: {0}")]
    Address(String),
    #[error("there is no catalog")]
    Missing,
    #[error("there is a catalog already")]
    Exists,
    #[error("cannot reach the catalog at {location}")]
    Unreachable { location: String, source: Cause },
    #[error("the catalog may not be written")]
    ReadOnly(#[source] Cause),
    #[error("another writer has held the catalog's lock for too long")]
    Busy,
    #[error("the catalog's disk is full")]
    Full(#[source] Cause),
    #[error("the catalog is damaged")]
    Damaged(#[source] Cause),
    #[error("the catalog has {found} of the {known} migrations that this release needs")]
    Outdated { found: i64, known: i64 },
    #[error("the catalog has migration {found}, and this release knows only {known}")]
    TooNew { found: i64, known: i64 },
    #[error("this release cannot open the catalog")]
    Unsupported(#[source] FormatError),
    #[error("a catalog operation failed")]
    Failed(#[source] Cause),
}

impl From<serde_json::Error> for CatalogError {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(error.into())
    }
}

impl From<tokio::task::JoinError> for CatalogError {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::Failed(error.into())
    }
}
