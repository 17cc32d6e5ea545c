//! Identifiers and time, each a type of its own so that one cannot stand in for another.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

macro_rules! counted_id {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub $inner);

        impl $name {
            /// The value after this one.
            #[doc(hidden)]
            #[must_use]
            pub fn next(self) -> Self {
                Self(self.0.saturating_add(1))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

counted_id!(
    /// The permanent id of a dataset.
    DatasetId(i64)
);
counted_id!(
    /// The place of a commit in the lake-wide order.
    CommitId(i64)
);
counted_id!(
    /// The number of a version within its dataset, from 1.
    VersionNumber(i64)
);
counted_id!(
    /// The id of a data file or a delete file.
    #[doc(hidden)]
    FileId(i64)
);
counted_id!(
    /// The id of an immutable schema.
    SchemaId(i64)
);
counted_id!(
    /// The id of an immutable transformation.
    TransformationId(i64)
);
counted_id!(
    /// The id of a line of versions.
    BranchId(i64)
);
counted_id!(
    /// The id of a field within its dataset. It is never reused.
    FieldId(i32)
);

impl BranchId {
    /// The branch that every lake starts with.
    pub const MAIN: Self = Self(0);
}

impl FieldId {
    /// The reserved column in which a rewritten file keeps its row ids.
    #[doc(hidden)]
    pub const ROW_ID: Self = Self(2_147_483_540);
    /// The first of the columns in which a derived version's files keep the state of its aggregates.
    pub const FIRST_STATE: Self = Self(2_147_000_000);
    /// The only column of a delete file.
    #[doc(hidden)]
    pub const POSITION: Self = Self(2_147_483_545);
}

macro_rules! random_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(into = "String", try_from = "String")]
        pub struct $name(pub i64);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:016x}", self.0)
            }
        }

        impl From<$name> for String {
            fn from(id: $name) -> String {
                id.to_string()
            }
        }

        impl TryFrom<String> for $name {
            type Error = std::num::ParseIntError;

            fn try_from(text: String) -> Result<Self, Self::Error> {
                u64::from_str_radix(&text, 16).map(|bits| Self(bits.cast_signed()))
            }
        }
    };
}

random_id!(
    /// Ties a catalog to its storage.
    #[doc(hidden)]
    LakeId
);
random_id!(
    /// Names the lease of an open handle.
    #[doc(hidden)]
    LeaseId
);
random_id!(
    /// Tells one attempt at a commit from any other with the same commit id.
    #[doc(hidden)]
    Token
);

/// Microseconds since 1970-01-01 00:00 UTC.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Timestamp(pub i64);

impl Timestamp {
    /// This time, `duration` later.
    #[must_use]
    pub fn plus(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(micros(duration)))
    }

    /// This time, `duration` earlier.
    #[must_use]
    pub fn minus(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(micros(duration)))
    }
}

fn micros(duration: Duration) -> i64 {
    i64::try_from(duration.as_micros()).unwrap_or(i64::MAX)
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match chrono::DateTime::from_timestamp_micros(self.0) {
            Some(time) => f.write_str(&time.to_rfc3339_opts(chrono::SecondsFormat::AutoSi, true)),
            None => write!(f, "{} microseconds from 1970", self.0),
        }
    }
}
