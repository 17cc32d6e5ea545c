//! The record of one version of a dataset.

use serde::{Deserialize, Serialize};

use crate::stats::is_default;
use crate::{BranchId, CommitId, DatasetId, SchemaId, Timestamp, TransformationId, VersionNumber};

/// A commit and its time. Times rise with commit ids.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub commit: CommitId,
    pub time: Timestamp,
}

/// A dataset's content after a commit.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Version {
    pub dataset: DatasetId,
    pub number: VersionNumber,
    pub branch: BranchId,
    pub parent: Option<VersionNumber>,
    pub created: Stamp,
    /// When the next version of its branch was made. It keeps time travel exact once that is gone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub superseded: Option<Stamp>,
    /// The commit in which GC collected it. Readers of earlier commits still see it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[doc(hidden)]
    pub retired: Option<CommitId>,
    /// Raised whenever the same version comes to hold different rows.
    #[serde(default, skip_serializing_if = "is_default")]
    pub revision: u32,
    /// Absent for a derived version whose schema is not known until it is computed.
    pub schema: Option<SchemaId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transformation: Option<TransformationId>,
    pub content: Content,
    /// The digest of the last computation, kept through eviction to compare with the next.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    pub author: String,
    pub operation: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The files that were delivered to make it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<SourceFile>,
    /// The end of what its last computation printed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log: Option<String>,
    /// It was announced while its owner was over quota, so their retention holds it only weakly.
    #[serde(default, skip_serializing_if = "is_default")]
    #[doc(hidden)]
    pub weak: bool,
}

/// A file from outside the lake, as it was delivered.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SourceFile {
    pub name: String,
    pub bytes: u64,
    /// In lower-case hex.
    pub sha256: String,
}

impl SourceFile {
    pub fn new(name: impl Into<String>, bytes: u64, sha256: impl Into<String>) -> Self {
        Self { name: name.into(), bytes, sha256: sha256.into() }
    }
}

/// Whether a version's rows exist.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    Announced,
    Stored(Stored),
    /// The last computation failed, for this reason.
    Failed(String),
}

/// The rows of a version, once they are in files.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stored {
    pub rows: u64,
    pub time: Timestamp,
    /// For a derived version, who asked for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// For a derived version, what computed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub engine: Option<String>,
    /// For a derived version, how long that took.
    #[serde(default, skip_serializing_if = "is_default")]
    pub millis: u64,
    /// The version that it was computed from, with the changes of the inputs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base: Option<VersionNumber>,
    /// The sum of the revisions that its inputs had.
    #[serde(default, skip_serializing_if = "is_default")]
    #[doc(hidden)]
    pub input_revisions: u64,
    /// The columns that its files have beyond its schema, in words that only its engine needs to understand.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[doc(hidden)]
    pub state: String,
}

impl Stored {
    #[doc(hidden)]
    pub fn new(rows: u64, time: Timestamp) -> Self {
        Self { rows, time, by: None, engine: None, millis: 0, base: None, input_revisions: 0, state: String::new() }
    }
}

impl Version {
    /// An announced version on the main branch, with no parent and no schema.
    #[doc(hidden)]
    pub fn new(dataset: DatasetId, number: VersionNumber, created: Stamp, author: &str, operation: &str) -> Self {
        Self {
            dataset,
            number,
            branch: BranchId::MAIN,
            parent: None,
            created,
            superseded: None,
            retired: None,
            revision: 0,
            schema: None,
            transformation: None,
            content: Content::Announced,
            digest: None,
            author: author.to_owned(),
            operation: operation.to_owned(),
            message: None,
            sources: Vec::new(),
            log: None,
            weak: false,
        }
    }

    /// Its stored rows, if it has any.
    pub fn stored(&self) -> Option<&Stored> {
        match &self.content {
            Content::Stored(stored) => Some(stored),
            _ => None,
        }
    }

    /// Whether a reader of `commit` sees it.
    #[doc(hidden)]
    pub fn is_visible_at(&self, commit: CommitId) -> bool {
        self.created.commit <= commit && self.retired.is_none_or(|retired| commit < retired)
    }

    /// Whether it was the newest of its branch just after `commit`.
    #[doc(hidden)]
    pub fn was_newest_at(&self, commit: CommitId) -> bool {
        self.created.commit <= commit && self.superseded.is_none_or(|next| commit < next.commit)
    }
}
