//! The record of one version of a dataset.

use serde::{Deserialize, Serialize};

use crate::stats::is_default;
use crate::{BranchId, CommitId, DatasetId, SchemaId, Timestamp, TransformationId, VersionNumber};

/// A commit and its time. Times rise with commit ids.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    /// Its place in the lake-wide order of commits.
    pub commit: CommitId,
    /// When it was made.
    pub time: Timestamp,
}

/// A dataset's content after a commit.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Version {
    /// The dataset that it is a version of.
    pub dataset: DatasetId,
    /// It counts from 1, and all branches of the dataset draw on the same numbers.
    pub number: VersionNumber,
    /// The branch that it was made on.
    pub branch: BranchId,
    /// The version that it follows, which need not be one less and may have been collected. Absent for a first one.
    pub parent: Option<VersionNumber>,
    /// The commit that made it. For a derived version, that is the one that announced it.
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
    /// The definition that it is computed by. Absent unless it is derived.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transformation: Option<TransformationId>,
    /// Whether its rows are stored. Those of a table or a raw dataset always are.
    pub content: Content,
    /// The digest of the last computation, kept through eviction to compare with the next.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// The name of the user whose commit made it.
    pub author: String,
    /// What made it, for display, such as `create`, `insert`, `restore` or `announce`. The list is open.
    pub operation: String,
    /// The note that its commit was given, if any.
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
    /// Its name, or its path within the folder that was delivered.
    pub name: String,
    /// Its size, before any decompression.
    pub bytes: u64,
    /// In lower-case hex.
    pub sha256: String,
}

impl SourceFile {
    /// A file of this name and size, with its SHA-256 hash in lower-case hex.
    pub fn new(name: impl Into<String>, bytes: u64, sha256: impl Into<String>) -> Self {
        Self { name: name.into(), bytes, sha256: sha256.into() }
    }
}

/// Whether a version's rows exist.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    /// It is derived and can be computed, but that has not been done, or the result has been evicted.
    Announced,
    /// Its rows are in files, ready to read.
    Stored(Stored),
    /// The last computation failed, for this reason.
    Failed(String),
}

/// The rows of a version, once they are in files.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stored {
    /// How many rows the version has, not counting deleted ones.
    pub rows: u64,
    /// The time of the commit that stored them.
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
