//! The records of datasets: identity, names, policy, transformations and pins.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::stats::is_default;
use crate::units::{format_duration, millis};
use crate::{
    BranchId, CommitId, DatasetId, DatasetName, Field, FieldId, Schema, SchemaId, Sharing, Stamp, Stream, Timestamp,
    TransformationId, VersionNumber,
};

/// A group of dataset names.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Namespace {
    /// The part of its datasets' names before the dot, in lower case.
    pub name: String,
    /// The user or organization that owns each new dataset in it.
    pub owner: String,
}

impl Namespace {
    #[doc(hidden)]
    pub fn new(name: &str, owner: &str) -> Self {
        Self { name: name.to_owned(), owner: owner.to_owned() }
    }
}

/// Says which dataset a name meant during a run of commits.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[doc(hidden)]
pub struct Binding {
    pub branch: BranchId,
    pub name: DatasetName,
    pub from: CommitId,
    /// The commit that dropped or renamed the dataset.
    pub to: Option<CommitId>,
    pub dataset: DatasetId,
}

/// Where a dataset's content comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DatasetKind {
    /// Rows that are inserted, updated and deleted.
    Table,
    /// Rows that a transformation computes from other datasets.
    Derived,
    /// Files, kept byte for byte.
    Raw,
}

impl fmt::Display for DatasetKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            DatasetKind::Table => "table",
            DatasetKind::Derived => "derived",
            DatasetKind::Raw => "raw",
        })
    }
}

/// Whether a reference holds what it points to, or only keeps it while others hold its sources.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Strength {
    /// It keeps a derived version only as long as something else holds that version's sources.
    #[default]
    Weak,
    /// It holds the version and every version upstream of it, whatever their own retention.
    Strong,
}

impl fmt::Display for Strength {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Strength::Weak => "weak",
            Strength::Strong => "strong",
        })
    }
}

/// Which versions a dataset retains: the union of its limits, or all versions if it has none.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Retention {
    /// It retains this many of the newest versions.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last: Option<u64>,
    /// It retains each version for this many milliseconds after the next one is made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub millis: Option<u64>,
}

impl Retention {
    /// Retains the `last` newest versions, and those that were the newest `within` this long.
    pub fn new(last: Option<u64>, within: Option<Duration>) -> Self {
        Self { last, millis: within.map(millis) }
    }

    /// Whether it retains a version that was `superseded` at that time, and has `newer` versions after it.
    #[doc(hidden)]
    pub fn retains(&self, newer: u64, superseded: Timestamp, now: Timestamp) -> bool {
        *self == Self::default()
            || self.last.is_some_and(|last| newer < last)
            || self.millis.is_some_and(|millis| now < superseded.plus(Duration::from_millis(millis)))
    }
}

impl fmt::Display for Retention {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.last, self.millis.map(|millis| format_duration(Duration::from_millis(millis)))) {
            (None, None) => f.write_str("all"),
            (Some(last), None) => write!(f, "last {last}"),
            (None, Some(within)) => write!(f, "for {within}"),
            (Some(last), Some(within)) => write!(f, "last {last}, and for {within}"),
        }
    }
}

/// What is true of a dataset across its versions.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Dataset {
    /// It stays the same through renames, and on every branch.
    pub id: DatasetId,
    /// Its latest name, kept after a drop so that messages and pins can still use it.
    pub name: DatasetName,
    /// Whether it is a table, derived or raw.
    pub kind: DatasetKind,
    /// The name of the user or organization that owns it now.
    pub owner: String,
    /// The commit that made it.
    pub created: Stamp,
    #[doc(hidden)]
    pub last_version: VersionNumber,
    #[doc(hidden)]
    pub last_field_id: FieldId,
    /// Which of its older versions it retains from garbage collection.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retention: Retention,
    /// What its retention is worth. Always strong for a source dataset.
    pub references: Strength,
    /// The transformation of the versions that it will announce.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transformation: Option<TransformationId>,
    /// Why it announces nothing until it is redefined.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub frozen: Option<String>,
    /// The commit that dropped it, if one has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dropped: Option<CommitId>,
    /// What it is, in the words of its users.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub comment: Option<String>,
    /// How it is compacted, evicted and kept fresh.
    #[serde(default, skip_serializing_if = "is_default")]
    pub upkeep: Upkeep,
    /// The last commit that moved rows of its versions to other files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[doc(hidden)]
    pub rewritten: Option<CommitId>,
    /// The last commit that erased rows from it, or from something that it is computed from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[doc(hidden)]
    pub erased: Option<CommitId>,
    /// What its deliveries have settled about the reading of its files, such as the order of day and month.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[doc(hidden)]
    pub reading: BTreeMap<String, String>,
    /// The pipeline that has a file for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pipeline: Option<String>,
    /// Who may read or write it besides its owner.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sharing: Sharing,
    /// The terms on which it may be used, such as an SPDX identifier.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub licence: Option<String>,
    /// It began as a clone, so another dataset may have had its rows first.
    #[serde(default, skip_serializing_if = "is_default")]
    #[doc(hidden)]
    pub cloned: bool,
    /// It is derived, and its versions are computed for each reader instead of being stored.
    #[serde(default, rename = "virtual", skip_serializing_if = "is_default")]
    pub is_virtual: bool,
    /// How it is fed, if it is a table that gets its rows from messages.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stream: Option<Box<Stream>>,
    /// For each partition of its stream's topic, the offset of the first message that has not been taken.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[doc(hidden)]
    pub offsets: Vec<i64>,
}

/// How maintenance treats a dataset.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Upkeep {
    /// It is compacted only when someone asks for that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub manual_compaction: bool,
    /// In place of the lake's `evict_after`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evict_after_millis: Option<u64>,
    /// Its schedule: how far its newest stored version may fall behind.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_staleness_millis: Option<u64>,
    /// While it is virtual, a read stores its version if it has been read this often within the hour.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub store_after_reads: Option<u64>,
}

impl Upkeep {
    /// [`Upkeep::max_staleness_millis`] as a duration. Absent if it has no schedule.
    pub fn max_staleness(&self) -> Option<Duration> {
        self.max_staleness_millis.map(Duration::from_millis)
    }

    /// Sets its schedule, in whole milliseconds, or with `None` removes it.
    pub fn set_max_staleness(&mut self, staleness: Option<Duration>) {
        self.max_staleness_millis = staleness.map(millis);
    }
}

/// The audit of an erasure. It holds neither the values nor the condition, which has them too.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Erasure {
    /// The commit that removed the rows.
    pub stamp: Stamp,
    /// The name of the user who erased them.
    pub author: String,
    /// The table that they were erased from, by the name that it had then.
    pub name: DatasetName,
    /// The columns that the condition named.
    pub columns: Vec<String>,
    /// How many row ids it removed.
    pub rows: u64,
    /// The datasets whose metadata may have held the values.
    pub datasets: Vec<DatasetId>,
    /// The note that was given for the audit, such as the number of a request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// When the last object and catalog page that may have held them was gone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finished: Option<Timestamp>,
}

impl Erasure {
    #[doc(hidden)]
    pub fn new(stamp: Stamp, author: &str, name: DatasetName, rows: u64) -> Self {
        let (columns, datasets, message, finished) = Default::default();
        Self { stamp, author: author.to_owned(), name, columns, rows, datasets, message, finished }
    }
}

impl Dataset {
    /// A dataset with no versions yet and the default policy of its kind.
    #[doc(hidden)]
    pub fn new(id: DatasetId, name: DatasetName, kind: DatasetKind, owner: &str, created: Stamp) -> Self {
        Self {
            id,
            name,
            kind,
            owner: owner.to_owned(),
            created,
            last_version: VersionNumber(0),
            last_field_id: FieldId(0),
            retention: Retention::default(),
            references: if kind == DatasetKind::Derived { Strength::Weak } else { Strength::Strong },
            transformation: None,
            frozen: None,
            dropped: None,
            comment: None,
            upkeep: Upkeep::default(),
            rewritten: None,
            erased: None,
            reading: BTreeMap::new(),
            pipeline: None,
            sharing: Sharing::default(),
            licence: None,
            cloned: false,
            is_virtual: false,
            stream: None,
            offsets: Vec::new(),
        }
    }

    /// What users call it: its kind, or else `virtual` or `stream`.
    pub fn kind_word(&self) -> String {
        match self {
            Self { is_virtual: true, .. } => "virtual".to_owned(),
            Self { stream: Some(_), .. } => "stream".to_owned(),
            Self { kind, .. } => kind.to_string(),
        }
    }
}

/// An immutable schema of one dataset.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[doc(hidden)]
pub struct SchemaRecord {
    pub dataset: DatasetId,
    pub id: SchemaId,
    pub schema: Arc<Schema>,
}

/// What a transformation is written in.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Language {
    /// One query.
    Sql,
    /// A file with a function `transform`. The columns of its result are known only once it has run.
    Python,
}

impl fmt::Display for Language {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Language::Sql => "sql",
            Language::Python => "python",
        })
    }
}

/// What a transformation depends on and promises, beyond the values in its inputs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Traits {
    /// It reads the time of its version.
    #[serde(skip_serializing_if = "is_default")]
    pub timed: bool,
    /// It depends on the order of its inputs' rows.
    #[serde(skip_serializing_if = "is_default")]
    pub positional: bool,
    /// It gives its rows in an order of its own.
    #[serde(skip_serializing_if = "is_default")]
    pub ordered: bool,
}

/// The immutable definition of derived versions.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Transformation {
    /// The derived dataset that it defines.
    pub dataset: DatasetId,
    /// What versions name it by. Each new definition of a dataset has another.
    pub id: TransformationId,
    /// What `source` is written in.
    pub language: Language,
    /// The text as its author wrote it.
    pub source: String,
    /// The datasets that it reads directly.
    pub inputs: Vec<Input>,
    /// The output when it was defined. It gives the names and field ids of every result.
    pub output: Option<SchemaId>,
    /// Two computations from the same inputs are expected to differ.
    pub volatile: bool,
    /// What it depends on and promises, beyond the values in its inputs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub traits: Traits,
    /// For Python, the versions of the interpreter and its packages when it was defined.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub packages: BTreeMap<String, String>,
    /// What the source was composed from, if not written as it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blueprint: Option<BlueprintRecord>,
}

impl Transformation {
    #[doc(hidden)]
    pub fn new(dataset: DatasetId, id: TransformationId, language: Language, source: &str, inputs: Vec<Input>) -> Self {
        let (output, volatile, traits, packages, blueprint) = Default::default();
        Self { dataset, id, language, source: source.to_owned(), inputs, output, volatile, traits, packages, blueprint }
    }
}

/// A product as its author described it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct BlueprintRecord {
    /// Its TOML.
    pub text: String,
    /// The values that take the place of its parameters' defaults.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub arguments: BTreeMap<String, String>,
    /// What it was forked from, as `namespace.name@version`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<String>,
    /// Each step is a stored dataset.
    #[serde(skip_serializing_if = "is_default")]
    pub stores_steps: bool,
}

/// A dataset that a transformation reads, as it looked when the transformation was defined.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Input {
    /// The name that the source text uses.
    pub name: DatasetName,
    /// The dataset that the name meant then, whatever it is called now.
    pub dataset: DatasetId,
    /// The columns that the source text can see, which is what `*` means.
    pub columns: Vec<BoundColumn>,
}

impl Input {
    /// The dataset that the source text calls `name`, with the columns that it has now.
    pub fn new(name: DatasetName, dataset: DatasetId, columns: Vec<BoundColumn>) -> Self {
        Self { name, dataset, columns }
    }
}

/// A column of an input.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BoundColumn {
    /// The column, with the id, name and type that it had when the transformation was defined.
    pub field: Field,
    /// The result depends on it, so it may not be dropped.
    pub used: bool,
}

impl BoundColumn {
    /// A column, and whether the result depends on it.
    pub fn new(field: Field, used: bool) -> Self {
        Self { field, used }
    }
}

/// A named reference to a version.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Pin {
    /// The dataset whose version is pinned.
    pub dataset: DatasetId,
    /// The name of the user who made it.
    pub holder: String,
    /// Its name, as in `sales@label`. A holder has each label at most once on a dataset.
    pub label: String,
    /// The number of the pinned version.
    pub version: VersionNumber,
    /// Whether it holds the version, or only keeps it while others hold its sources.
    pub strength: Strength,
    /// The commit that made it, or that last changed its strength.
    pub created: Stamp,
}

impl Pin {
    #[doc(hidden)]
    pub fn new(
        of: (DatasetId, VersionNumber),
        holder: String,
        label: String,
        strength: Strength,
        created: Stamp,
    ) -> Self {
        Self { dataset: of.0, holder, label, version: of.1, strength, created }
    }
}

/// An idempotency key that a commit has used.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[doc(hidden)]
pub struct Producer {
    pub name: String,
    pub commit: CommitId,
    pub expires: Option<Timestamp>,
}

impl Producer {
    /// Whether a repeat at this time is still a no-op.
    pub fn counts_at(&self, now: Timestamp) -> bool {
        self.expires.is_none_or(|expires| now < expires)
    }
}
