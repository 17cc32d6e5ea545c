//! What can be wrong with a name, a type, a setting or a stored object.

/// A value that the format does not allow.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FormatError {
    #[error("{text:?} is not a valid {what}: {reason}")]
    Invalid { what: &'static str, text: String, reason: String },
    #[error("column {column:?} has type {found}, which Depot cannot store")]
    UnsupportedType { column: String, found: String },
    #[error("the name {0:?} is given to more than one column")]
    DuplicateColumn(String),
    #[error("a table needs at least one column")]
    NoColumns,
    #[error("unknown setting {name:?}; the settings are {known}")]
    UnknownSetting { name: String, known: String },
    #[error("it has format version {0}, and this release reads version {max}", max = crate::FORMAT_VERSION)]
    UnknownVersion(i64),
    #[error("it requires the feature {0:?}, which this release does not have")]
    UnknownFeature(String),
    #[error("the checksum of bytes {start} to {end} does not match")]
    Checksum { start: u64, end: u64 },
    #[error("{0}")]
    Malformed(String),
    #[error("the JSON is malformed: {0}")]
    Json(#[from] serde_json::Error),
}

impl FormatError {
    pub(crate) fn invalid(what: &'static str, text: &str, reason: impl Into<String>) -> Self {
        Self::Invalid { what, text: text.to_owned(), reason: reason.into() }
    }
}
