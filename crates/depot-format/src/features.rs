//! The format version and required features that catalog and storage both carry.

use serde::{Deserialize, Serialize};

use crate::FormatError;

/// The format version that this release reads and writes.
pub const FORMAT_VERSION: i64 = 1;

/// The required features that this release has. Format 1 defines none yet.
const KNOWN_FEATURES: &[&str] = &[];

/// What a program must understand before it may touch a lake.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[doc(hidden)]
pub struct Requirements {
    pub format: i64,
    #[serde(default)]
    pub features: Vec<String>,
}

impl Default for Requirements {
    fn default() -> Self {
        Self { format: FORMAT_VERSION, features: Vec::new() }
    }
}

impl Requirements {
    /// Those in the envelope of a metadata object.
    pub fn of(object: &[u8]) -> Result<Self, FormatError> {
        Ok(serde_json::from_slice(object)?)
    }

    /// Refuses, by name, a version or a feature that this release does not have.
    pub fn check(&self) -> Result<(), FormatError> {
        if self.format != FORMAT_VERSION {
            return Err(FormatError::UnknownVersion(self.format));
        }
        match self.features.iter().find(|feature| !KNOWN_FEATURES.contains(&feature.as_str())) {
            Some(feature) => Err(FormatError::UnknownFeature(feature.clone())),
            None => Ok(()),
        }
    }
}
