//! What can be wrong with a name, a type, a setting or a stored object.

/// A value that the format does not allow.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FormatError {
    /// Text that is not a valid name, label, size, duration or other such value.
    #[error("{text:?} is not a valid {what}: {reason}")]
    Invalid {
        /// What it was meant to be, such as `dataset name` or `duration`.
        what: &'static str,
        /// The text that was refused.
        text: String,
        /// What is wrong with it, or how to write it.
        reason: String,
    },
    /// A column has a type that the format lacks, or one beyond its limits.
    #[error("column {column:?} has type {found}, which Depot cannot store")]
    UnsupportedType {
        /// The name of the column, or of the field inside one.
        column: String,
        /// The type, for people to read.
        found: String,
    },
    /// Two columns, or two fields of one struct, have this name.
    #[error("the name {0:?} is given to more than one column")]
    DuplicateColumn(String),
    /// A schema has no columns.
    #[error("a table needs at least one column")]
    NoColumns,
    /// No setting has that name.
    #[error("unknown setting {name:?}; the settings are {known}")]
    UnknownSetting {
        /// The name that was given.
        name: String,
        /// The names of all the settings, with commas between them.
        known: String,
    },
    /// Something stored has this format version, which this release cannot read.
    #[error("it has format version {0}, and this release reads version {max}", max = crate::FORMAT_VERSION)]
    UnknownVersion(i64),
    /// Something stored requires this feature, which this release lacks.
    #[error("it requires the feature {0:?}, which this release does not have")]
    UnknownFeature(String),
    /// Stored bytes are not those that were written.
    #[error("the checksum of bytes {start} to {end} does not match")]
    Checksum {
        /// The offset in the object of the first byte of the range that failed.
        start: u64,
        /// The offset just past its last byte.
        end: u64,
    },
    /// A schema or something stored breaks a rule of the format, as this text says.
    #[error("{0}")]
    Malformed(String),
    /// JSON could not be read or written as the format defines it.
    #[error("the JSON is malformed: {0}")]
    Json(#[from] serde_json::Error),
}

impl FormatError {
    pub(crate) fn invalid(what: &'static str, text: &str, reason: impl Into<String>) -> Self {
        Self::Invalid { what, text: text.to_owned(), reason: reason.into() }
    }
}
