//! Files, and their membership in versions.

use serde::{Deserialize, Serialize};

use crate::{
    BranchId, DatasetId, FieldId, FileId, FileStats, ObjectKey, PartitionField, Scalar, SchemaId, VersionNumber,
};

/// A Parquet object in storage, with what is needed to verify it.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[doc(hidden)]
pub struct StoredObject {
    pub key: ObjectKey,
    pub bytes: u64,
    /// Where the checksum table starts.
    pub tail: u64,
    pub tail_crc32: u32,
}

/// The partition value that every row of a file has.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PartitionValue {
    /// The level of partitioning that it is the value of.
    #[serde(flatten)]
    pub field: PartitionField,
    /// The result of the transform. Absent where the column is NULL.
    pub value: Option<Scalar>,
}

/// A data file, or a delete file: the positions of deleted rows in one data file.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[doc(hidden)]
pub struct DataFile {
    pub id: FileId,
    /// Absent while the file is inlined: its rows are in the catalog, and more may be appended.
    pub object: Option<StoredObject>,
    /// For a delete file, the data file that it deletes from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<FileId>,
    /// The schema that it was written under, which is also the id of its partition spec.
    pub schema: SchemaId,
    /// A row's id is this plus its position, unless the reserved column holds one.
    pub first_row_id: i64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub partition: Vec<PartitionValue>,
    /// The columns by whose Z-order its rows were arranged.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub zorder: Vec<FieldId>,
    pub stats: FileStats,
}

/// Says that the first `rows` rows of a file belong to a run of versions.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[doc(hidden)]
pub struct Entry {
    pub dataset: DatasetId,
    pub branch: BranchId,
    pub file: FileId,
    /// The first version of the run.
    pub from: VersionNumber,
    /// The first version after the run. Absent while the run includes the newest version.
    pub to: Option<VersionNumber>,
    /// The row limit.
    pub rows: u64,
}

impl Entry {
    /// Whether the run includes this version of the entry's branch.
    pub fn covers(&self, version: VersionNumber) -> bool {
        self.from <= version && self.to.is_none_or(|to| version < to)
    }
}
