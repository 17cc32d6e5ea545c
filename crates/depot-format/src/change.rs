//! The state of a lake as keyed records, and a commit as changes to them.
//!
//! Committing, publishing and recovering all pass the same changes, so catalog and storage cannot
//! come to mean different things.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry as Slot;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    Binding, Branch, BranchId, CommitId, Dataset, DatasetId, DatasetName, Entry, Erasure, FileId, Member, Namespace,
    Owner, Pin, Producer, SchemaId, SchemaRecord, Settings, Transformation, TransformationId, Version, VersionNumber,
};

/// One fact about a lake.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[doc(hidden)]
pub enum Record {
    Settings(Settings),
    Owner(Owner),
    Namespace(Namespace),
    Binding(Binding),
    Producer(Producer),
    Branch(Branch),
    Member(Member),
    Erasure(Erasure),
    Dataset(Dataset),
    Schema(SchemaRecord),
    Transformation(Arc<Transformation>),
    Version(Version),
    Entry(Entry),
    Pin(Pin),
}

/// What identifies a record.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[doc(hidden)]
pub enum Key {
    Settings,
    Owner { name: String },
    Namespace { name: String },
    Binding { branch: BranchId, name: DatasetName, from: CommitId },
    Producer { name: String },
    Branch { id: BranchId },
    Member { branch: BranchId, dataset: DatasetId },
    Erasure { commit: CommitId },
    Dataset { id: DatasetId },
    Schema { dataset: DatasetId, id: SchemaId },
    Transformation { dataset: DatasetId, id: TransformationId },
    Version { dataset: DatasetId, number: VersionNumber },
    Entry { dataset: DatasetId, branch: BranchId, file: FileId, from: VersionNumber },
    Pin { dataset: DatasetId, holder: String, label: String },
}

/// The records that are published together: those of one dataset, or with id 0, of the lake itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
#[doc(hidden)]
pub struct Scope(pub i64);

impl Record {
    pub fn key(&self) -> Key {
        match self {
            Record::Settings(_) => Key::Settings,
            Record::Owner(it) => Key::Owner { name: it.name.clone() },
            Record::Namespace(it) => Key::Namespace { name: it.name.clone() },
            Record::Binding(it) => Key::Binding { branch: it.branch, name: it.name.clone(), from: it.from },
            Record::Producer(it) => Key::Producer { name: it.name.clone() },
            Record::Branch(it) => Key::Branch { id: it.id },
            Record::Member(it) => Key::Member { branch: it.branch, dataset: it.dataset },
            Record::Erasure(it) => Key::Erasure { commit: it.stamp.commit },
            Record::Dataset(it) => Key::Dataset { id: it.id },
            Record::Schema(it) => Key::Schema { dataset: it.dataset, id: it.id },
            Record::Transformation(it) => Key::Transformation { dataset: it.dataset, id: it.id },
            Record::Version(it) => Key::Version { dataset: it.dataset, number: it.number },
            Record::Entry(it) => Key::Entry { dataset: it.dataset, branch: it.branch, file: it.file, from: it.from },
            Record::Pin(it) => Key::Pin { dataset: it.dataset, holder: it.holder.clone(), label: it.label.clone() },
        }
    }
}

impl Key {
    pub fn scope(&self) -> Scope {
        match self {
            Key::Settings
            | Key::Owner { .. }
            | Key::Namespace { .. }
            | Key::Binding { .. }
            | Key::Producer { .. }
            | Key::Branch { .. }
            | Key::Member { .. }
            | Key::Erasure { .. } => Scope(0),
            Key::Dataset { id: dataset }
            | Key::Schema { dataset, .. }
            | Key::Transformation { dataset, .. }
            | Key::Version { dataset, .. }
            | Key::Entry { dataset, .. }
            | Key::Pin { dataset, .. } => Scope(dataset.0),
        }
    }
}

/// One step of a commit.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(clippy::large_enum_variant, reason = "most changes are puts, so boxing would only add allocations")]
#[doc(hidden)]
pub enum Change {
    /// Adds a record, or replaces the one with its key.
    Put(Record),
    Remove(Key),
}

impl Change {
    pub fn key(&self) -> Key {
        match self {
            Change::Put(record) => record.key(),
            Change::Remove(key) => key.clone(),
        }
    }
}

/// The net effect of a series of changes: the last one for each key.
#[derive(Debug, Default)]
#[doc(hidden)]
pub struct ChangeSet(BTreeMap<Key, Change>);

impl ChangeSet {
    /// Adds a change that comes after all the others.
    pub fn push(&mut self, change: Change) {
        self.0.insert(change.key(), change);
    }

    /// Adds a change that comes before all the others.
    pub fn push_earlier(&mut self, change: Change) {
        if let Slot::Vacant(slot) = self.0.entry(change.key()) {
            slot.insert(change);
        }
    }

    /// Forgets the removals, which mean nothing once no earlier record remains.
    pub fn drop_removals(&mut self) {
        self.0.retain(|_, change| matches!(change, Change::Put(_)));
    }

    pub fn iter(&self) -> impl Iterator<Item = &Change> {
        self.0.values()
    }

    /// The changes in key order.
    pub fn into_vec(self) -> Vec<Change> {
        self.0.into_values().collect()
    }
}
