//! The names of objects in storage.
//!
//! A name holds no user text. It says which write attempt made the object, and ends in a check
//! value bound to the lake, so that a name that this lake did not make is never taken for its own.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::checksum::crc32;
use crate::{FormatError, LakeId, LeaseId};

/// One try at writing something, by the holder of a lease.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[doc(hidden)]
pub struct Attempt {
    pub lease: LeaseId,
    pub number: i64,
}

/// The folders under the storage root.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[doc(hidden)]
pub enum Folder {
    /// Data files and delete files.
    Data,
    /// Segments.
    Meta,
    /// Log entries.
    Log,
    /// What recovery set aside.
    Lost,
    /// What is made for outside engines, and can be made again.
    Cache,
}

impl Folder {
    pub fn name(self) -> &'static str {
        match self {
            Folder::Data => "data",
            Folder::Meta => "meta",
            Folder::Log => "log",
            Folder::Lost => "lost",
            Folder::Cache => "cache",
        }
    }
}

/// The path of an object from the storage root. It cannot name anything outside that root.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
#[doc(hidden)]
pub struct ObjectKey(String);

impl ObjectKey {
    /// The name of the `index`th object of an attempt.
    pub fn written(lake: LakeId, folder: Folder, attempt: Attempt, index: u64) -> Self {
        let stem = format!("{}-{}-{index}", attempt.lease, attempt.number);
        let check = crc32(format!("{lake}/{stem}").as_bytes());
        let extension = if folder == Folder::Data { "parquet" } else { "json" };
        Self(format!("{}/{stem}-{check:08x}.{extension}", folder.name()))
    }

    /// The name of a log entry.
    pub fn log(sequence: i64) -> Self {
        Self(format!("log/{sequence:020}.json"))
    }

    /// Where recovery puts this object if it does not know it.
    #[must_use]
    pub fn set_aside(&self) -> Self {
        Self(format!("lost/{}", self.file_name()))
    }

    /// The attempt that wrote this object, if the name is one that `lake` made.
    pub fn attempt(&self, lake: LakeId) -> Option<Attempt> {
        let mut parts = self.file_name().split('-');
        let lease = LeaseId::try_from(parts.next()?.to_owned()).ok()?;
        let attempt = Attempt { lease, number: parts.next()?.parse().ok()? };
        let index = parts.next()?.parse().ok()?;
        let is_made_in = |folder| Self::written(lake, folder, attempt, index) == *self;
        (is_made_in(Folder::Data) || is_made_in(Folder::Meta)).then_some(attempt)
    }

    /// The sequence number, if this names a log entry.
    pub fn log_sequence(&self) -> Option<i64> {
        self.file_name()
            .strip_suffix(".json")?
            .parse()
            .ok()
            .filter(|sequence| *sequence > 0 && Self::log(*sequence) == *self)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    fn file_name(&self) -> &str {
        self.0.split_once('/').map_or(&self.0, |(_, name)| name)
    }
}

impl TryFrom<String> for ObjectKey {
    type Error = FormatError;

    fn try_from(text: String) -> Result<Self, FormatError> {
        let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-_.".contains(&byte);
        let is_valid = text.split_once('/').is_some_and(|(folder, name)| {
            [Folder::Data, Folder::Meta, Folder::Log, Folder::Lost, Folder::Cache]
                .iter()
                .any(|known| known.name() == folder)
                && name.starts_with(|first: char| first.is_ascii_alphanumeric())
                && name.bytes().all(is_plain)
        });
        if is_valid {
            Ok(Self(text))
        } else {
            Err(FormatError::invalid("object key", &text, "it is not a plain name in one of the lake's folders"))
        }
    }
}

impl From<ObjectKey> for String {
    fn from(key: ObjectKey) -> String {
        key.0
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_lake_that_made_a_name_claims_it() {
        let attempt = Attempt { lease: LeaseId(-5), number: 12 };
        let key = ObjectKey::written(LakeId(1), Folder::Data, attempt, 3);
        assert_eq!(key.attempt(LakeId(1)), Some(attempt));
        assert_eq!(key.attempt(LakeId(2)), None);
        assert_eq!(key.set_aside().attempt(LakeId(1)), None);
        assert_eq!(ObjectKey::try_from(format!("{key}.bak")).unwrap().attempt(LakeId(1)), None);
        assert_eq!(ObjectKey::log(7).log_sequence(), Some(7));
        assert_eq!(ObjectKey::try_from("log/7.json".to_owned()).unwrap().log_sequence(), None);
    }

    #[test]
    fn a_key_cannot_leave_the_root() {
        for text in
            ["../x", "data/../x", "data/..", "/etc/passwd", "data/a/b", "data/", "data/a\\b", "s3://b/k", "data/%2e"]
        {
            assert!(ObjectKey::try_from(text.to_owned()).is_err(), "{text}");
        }
    }
}
