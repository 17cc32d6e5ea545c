//! The types and encodings of the Depot format, as `format-spec/` defines them. No I/O.
//!
//! This crate is internal: it changes with the format. Depend on `depot-core`, which exports the
//! types that are a promise.

#![warn(missing_docs)]

mod arrow_types;
mod branch;
mod change;
#[doc(hidden)]
pub mod checksum;
mod dataset;
mod digest;
mod error;
mod evolution;
mod features;
mod file;
mod ids;
mod keys;
mod log;
mod name;
mod owner;
mod partition;
mod predicate;
mod raw;
mod rules;
mod scalar;
mod schema;
mod settings;
mod stats;
mod stream;
mod types;
pub mod units;
mod version;

pub use arrow_types::{FIELD_ID_KEY, FieldIds};
pub use branch::{Branch, MAIN_BRANCH, Member, Standing};
pub use change::{Change, ChangeSet, Key, Record, Scope};
pub use dataset::{
    Binding, BlueprintRecord, BoundColumn, Dataset, DatasetKind, Erasure, Input, Language, Namespace, Pin, Producer,
    Retention, SchemaRecord, Strength, Traits, Transformation, Upkeep,
};
pub use digest::{Digest, row_hashes};
pub use error::FormatError;
pub use features::{FORMAT_VERSION, Requirements};
pub use file::{DataFile, Entry, PartitionValue, StoredObject};
pub use ids::{
    BranchId, CommitId, DatasetId, FieldId, FileId, LakeId, LeaseId, SchemaId, Timestamp, Token, TransformationId,
    VersionNumber,
};
pub use keys::{Attempt, Folder, ObjectKey};
pub use log::{Chain, Counters, LogEntry, Segment, SegmentRef};
pub use name::{
    DEFAULT_NAMESPACE, DatasetName, RELATED_FINDING, RESERVED_NAMESPACES, RESERVED_PREFIX, check_label, check_word,
    quote_identifier, quote_literal,
};
pub use owner::{Grant, OPERATOR, Owner, OwnerKind, Quota, Role, Sharing};
pub use partition::{PartitionField, Transform};
pub use predicate::{Comparison, Predicate};
pub use raw::Raw;
pub use rules::{Compression, Constraint, SortField};
pub use scalar::Scalar;
pub use schema::Schema;
pub use settings::{SettingInfo, Settings};
pub use stats::{ColumnStats, FileStats};
pub use stream::{MessageFormat, Stream, Topic, Window};
pub use types::{Field, Type};
pub use version::{Content, SourceFile, Stamp, Stored, Version};
