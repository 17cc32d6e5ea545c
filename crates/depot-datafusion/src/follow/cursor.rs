//! Where a follower has come to.

use std::fmt;
use std::str::FromStr;

use depot_core::{CommitId, DatasetId, DatasetVersion, VersionNumber};

/// A version that has been delivered whole. Its text is to be kept and given back; a bare version number will do too.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Cursor {
    pub(super) version: VersionNumber,
    /// Which dataset it is of, and the last erasure that the delivered rows reflect.
    pub(super) of: Option<(DatasetId, CommitId)>,
}

pub(super) fn last_erasure(version: &DatasetVersion) -> CommitId {
    version.dataset.erased.unwrap_or_default()
}

impl Cursor {
    /// The last version whose rows have all been delivered.
    pub fn version(&self) -> VersionNumber {
        self.version
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.of {
            Some((dataset, erased)) => write!(f, "{}-{dataset}-{erased}", self.version),
            None => self.version.fmt(f),
        }
    }
}

impl FromStr for Cursor {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().split('-').map(str::parse).collect::<Result<Vec<i64>, _>>().as_deref() {
            Ok(&[version]) => Ok(Self { version: VersionNumber(version), of: None }),
            Ok(&[version, id, erased]) => {
                Ok(Self { version: VersionNumber(version), of: Some((DatasetId(id), CommitId(erased))) })
            }
            _ => Err(format!("{text:?} is neither a cursor nor the number of a version")),
        }
    }
}
