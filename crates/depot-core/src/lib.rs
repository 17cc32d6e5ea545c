//! A Depot lake without a query engine: transactions, snapshots, derived versions, references,
//! garbage collection, checking and recovery.
//!
//! ```
//! # use std::sync::Arc;
//! # use arrow::array::{ArrayRef, Int64Array, RecordBatch};
//! use depot_core::{IfExists, Lake, Schema};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().to_str().unwrap();
//! let lake = Lake::create(path).await?;
//! let batch = RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from(vec![1, 2, 3])) as ArrayRef)])?;
//! let name = "numbers".parse()?;
//!
//! let mut transaction = lake.begin().await?;
//! transaction.create_table(&name, Schema::from_arrow(&batch.schema())?, IfExists::Refuse).await?;
//! transaction.insert(&name, &batch).await?;
//! transaction.commit().await?;
//!
//! let view = lake.view().await?;
//! let version = view.resolve(&"numbers@1".parse()?).await?;
//! assert_eq!(view.snapshot(&version).await?.rows(), 3);
//! lake.close().await?;
//! # Ok(()) }
//! ```

#![warn(missing_docs)]

mod ahead;
mod bell;
mod blocks;
mod branch;
mod cache;
mod changes;
mod check;
mod claims;
mod commit;
mod compact;
mod conform;
mod constraints;
mod delta;
mod erase;
mod error;
mod expressions;
mod findings;
mod gc;
mod int96;
mod lake;
mod lease;
mod lineage;
mod maintain;
mod materialize;
mod options;
mod order;
mod outside;
mod owners;
mod place;
mod publish;
mod raw;
mod read;
mod recover;
mod references;
mod rows;
mod scratch;
mod select;
mod served;
mod snapshot;
mod sorter;
mod storage;
mod ticket;
mod transaction;
mod unite;
mod view;
mod write;

pub use bell::Commits;
pub use changes::{ChangedRows, ColumnChange, Diff, RowChange};
pub use check::{CheckReport, Problem};
pub use compact::{CompactOptions, Compacted};
#[doc(hidden)]
pub use conform::{convert, evolve, fit_rows, float_digits, uuid_text};
pub use depot_catalog::allow_blocking;
pub use depot_catalog::{AuditEvent, Job};
#[doc(hidden)]
pub use depot_catalog::{CatalogError, Interceptor, Moment};
pub use depot_format::{
    BlueprintRecord, BoundColumn, Branch, BranchId, ColumnStats, CommitId, Comparison, Compression, Constraint,
    Content, Dataset, DatasetId, DatasetKind, DatasetName, Erasure, Field, FieldId, FieldIds, FileStats, FormatError,
    Grant, Input, Language, MAIN_BRANCH, MessageFormat, Namespace, OPERATOR, Owner, OwnerKind, PartitionField,
    PartitionValue, Pin, Predicate, Quota, Raw, Retention, Role, Scalar, Schema, SchemaId, SettingInfo, Settings,
    Sharing, SortField, SourceFile, Stamp, Stored, Stream, Strength, Timestamp, Topic, Traits, Transform,
    Transformation, TransformationId, Type, Upkeep, Version, VersionNumber, Window, units,
};
#[doc(hidden)]
pub use depot_format::{
    RELATED_FINDING, RESERVED_NAMESPACES, RESERVED_PREFIX, check_label, quote_identifier, quote_literal,
};
pub use erase::{EraseOptions, Erased};
pub use error::{BoxError, Error, ErrorKind, Result, describe};
pub use expressions::{Compiled, Evaluator};
pub use gc::{GcOptions, GcReport, KeptVersion, VersionName};
#[doc(hidden)]
pub use int96::int96_as_micros;
pub use lake::Lake;
pub use lineage::{Edge, Source};
pub use maintain::Maintainer;
pub use materialize::{
    Base, Batches, Computed, Engine, Increment, InputChange, MaterializeOptions, Materialized, Recipe, Reproduced,
    Scheduler, Worker,
};
pub use options::{Event, Options};
#[doc(hidden)]
pub use outside::Cache;
pub use owners::{AccessToken, AuditFilter, Charge, Right, Rights, Transfer, Usage};
#[doc(hidden)]
pub use place::real_path;
pub use raw::{RawFile, RawFiles};
pub use read::FileReader;
pub use recover::Recovery;
pub use select::{At, DatasetVersion, Selector};
#[doc(hidden)]
pub use served::ServedFile;
pub use snapshot::{Snapshot, SnapshotFile};
#[doc(hidden)]
pub use storage::{connect as connect_bucket, store_of};
pub use transaction::{
    Alteration, Committed, DatasetChange, Definition, Delivery, Dependents, IfExists, RawWriter, RowFilter, Savepoint,
    SortKey, Transaction, Upserter,
};
#[doc(hidden)]
pub use unite::{is_untyped, unite, widen};
pub use view::{HistoryEntry, Listing, View};
pub use write::edit::{Edited, RowEditor, RowPlace};
pub use write::{DataWriter, Written};

/// For `depot-cluster`, and no promise: work as plain data, for other machines to do.
#[doc(hidden)]
pub mod elsewhere {
    pub use crate::compact::copy::{Copier, CopyOrder};
    pub use crate::ticket::FileTicket;
    pub use crate::write::delegate::{Receipt, WriteOrder};
}
