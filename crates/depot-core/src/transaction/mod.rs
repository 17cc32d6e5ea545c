//! Transactions: changes to any number of datasets that commit together or not at all.
//!
//! Files are written first, outside any lock. Each dataset that is changed gets one new version.

mod accounts;
mod adopt;
mod alter;
mod conflicts;
mod datasets;
mod definitions;
mod draft;
mod overlay;
mod raw;
mod rows;
mod stage;
mod stage_rows;
mod streams;
mod upsert;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use depot_format::{
    BlueprintRecord, Branch, CommitId, DatasetId, DatasetName, Input, Language, Schema, SchemaId, SourceFile, Strength,
    Traits, Transformation, TransformationId, VersionNumber, check_word,
};
use parking_lot::Mutex;

pub use self::alter::{Alteration, SortKey};
use self::conflicts::Read;
pub use self::conflicts::RowFilter;
pub(crate) use self::draft::{Draft, is_provisional};
pub(crate) use self::overlay::Overlay;
use self::overlay::Workspace;
pub use self::raw::RawWriter;
pub(crate) use self::rows::keys_of;
pub use self::upsert::Upserter;
use crate::error::Cause;
use crate::select::Origin;
use crate::{DatasetVersion, Result, View};

/// How often a commit follows rows that compaction has moved. From the third time, compaction waits for it.
const MOST_CATCH_UPS: u32 = 32;

/// Changes that nobody else sees until [`Transaction::commit`]. Dropping it undoes them.
///
/// A call that fails leaves it as it was.
#[derive(Debug)]
#[must_use = "a transaction does nothing until it is committed"]
pub struct Transaction {
    view: View,
    work: Workspace,
    /// The newest versions that the changes were computed from.
    reads: BTreeMap<DatasetId, Read>,
    /// The names that it has asked for and not found.
    absent: Mutex<BTreeSet<DatasetName>>,
    last_provisional: i64,
    identity: Arc<()>,
    /// The branch that it merges.
    merged: Option<Branch>,
    message: Option<String>,
    key: Option<String>,
}

/// What a transaction had done at one moment.
#[derive(Debug, Clone)]
pub struct Savepoint {
    identity: Arc<()>,
    work: Workspace,
}

/// What to do when derived datasets use what is being dropped.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dependents {
    /// Fail, and change nothing.
    #[default]
    Refuse,
    /// They keep their versions, and announce no more until they are redefined.
    Freeze,
}

/// What to do when the name of a new dataset is taken.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum IfExists {
    /// Fail with [`ErrorKind::AlreadyExists`](crate::ErrorKind::AlreadyExists).
    #[default]
    Refuse,
    /// Give the existing dataset a new version. Its history, pins and dependents stay.
    Replace(Dependents),
}

/// A transformation that an engine has checked and bound to its inputs.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Definition {
    /// What `source` is written in.
    pub language: Language,
    /// The text as its author wrote it.
    pub source: String,
    /// The datasets that it reads, each bound by id, so that a later rename does not break it.
    pub inputs: Vec<Input>,
    /// It has no columns where they are known only once the transformation has run.
    pub output: Schema,
    /// Two computations from the same inputs are expected to differ.
    pub volatile: bool,
    /// What it depends on and promises, beyond the values in its inputs.
    pub traits: Traits,
    /// For Python, the versions of the interpreter and its packages, by name.
    pub packages: BTreeMap<String, String>,
    #[doc(hidden)]
    pub blueprint: Option<BlueprintRecord>,
    /// Absent means weak for a new dataset, and no change for one that is redefined.
    pub references: Option<Strength>,
}

impl Definition {
    /// A SQL query that is not volatile, and has none of the [`Traits`].
    pub fn sql(source: impl Into<String>, inputs: Vec<Input>, output: Schema) -> Self {
        let (volatile, traits, packages, blueprint, references) = Default::default();
        Self {
            language: Language::Sql,
            source: source.into(),
            inputs,
            output,
            volatile,
            traits,
            packages,
            blueprint,
            references,
        }
    }

    /// An input with no columns bound is given all that it has.
    #[doc(hidden)]
    pub fn python(source: impl Into<String>, inputs: Vec<Input>, packages: BTreeMap<String, String>) -> Self {
        let mut definition =
            Self { language: Language::Python, packages, ..Self::sql(source, inputs, Schema::default()) };
        (definition.traits.positional, definition.traits.ordered) = (true, true);
        definition
    }

    pub(crate) fn of(transformation: &Transformation, output: Schema) -> Self {
        let Transformation { language, source, inputs, volatile, traits, packages, blueprint, .. } =
            transformation.clone();
        Self { language, source, inputs, output, volatile, traits, packages, blueprint, references: None }
    }

    pub(crate) fn record(self, dataset: DatasetId, id: TransformationId, output: Option<SchemaId>) -> Transformation {
        let Self { language, source, inputs, volatile, traits, packages, blueprint, .. } = self;
        let mut record = Transformation::new(dataset, id, language, &source, inputs);
        (record.output, record.volatile, record.traits) = (output, volatile, traits);
        (record.packages, record.blueprint) = (packages, blueprint);
        record
    }
}

/// Where the rows of a new version are from.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Delivery {
    /// The files from outside the lake that were loaded, which the version records for its lineage.
    pub sources: Vec<SourceFile>,
    /// Becomes the dataset's [`reading`](depot_format::Dataset::reading).
    #[doc(hidden)]
    pub reading: BTreeMap<String, String>,
}

impl Delivery {
    /// A delivery of these files. `reading` is what it settled about how to read them, and may be empty.
    pub fn new(sources: Vec<SourceFile>, reading: BTreeMap<String, String>) -> Self {
        Self { sources, reading }
    }
}

/// What a commit did.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Committed {
    /// Absent if nothing changed.
    pub commit: Option<CommitId>,
    /// The idempotency key had been used, so nothing was done.
    pub repeated: bool,
    /// The datasets that the transaction made or wrote.
    pub datasets: Vec<DatasetChange>,
    /// The names of the datasets that it dropped.
    pub dropped: Vec<DatasetName>,
}

/// What a commit did to one dataset.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct DatasetChange {
    /// Its full name after the commit.
    pub name: DatasetName,
    /// Its newest version afterwards.
    pub version: VersionNumber,
    /// False if the write changed neither rows nor schema, and so made no version.
    pub is_new: bool,
    /// How many rows it gained, not counting updated ones. For a raw dataset, this and the next two count files.
    pub added: u64,
    /// How many of its rows were updated.
    pub changed: u64,
    /// How many rows it lost, not counting updated ones.
    pub removed: u64,
}

impl Transaction {
    pub(crate) fn new(view: View) -> Self {
        let (work, reads, last_provisional) = (Workspace::default(), BTreeMap::new(), draft::FIRST_PROVISIONAL);
        Self {
            view,
            work,
            reads,
            last_provisional,
            absent: Mutex::default(),
            identity: Arc::default(),
            merged: None,
            message: None,
            key: None,
        }
    }

    /// The commit that it started from.
    pub fn view(&self) -> &View {
        &self.view
    }

    /// That commit with the changes so far. The versions that they make are pending, their numbers only guesses.
    /// Tell the transaction what is read there with [`Transaction::record_read`].
    pub fn current(&self) -> View {
        let mut view = self.view.clone();
        view.1 = self.has_changes().then(|| Arc::new(Overlay::new(self.work.clone())));
        view
    }

    /// Whether it has anything to commit.
    pub fn has_changes(&self) -> bool {
        self.work.has_changes()
    }

    /// Marks the changes so far, so that [`Transaction::rollback_to`] can undo those that follow.
    pub fn savepoint(&self) -> Savepoint {
        Savepoint { identity: self.identity.clone(), work: self.work.clone() }
    }

    /// Undoes the changes since a savepoint of this transaction. What was read since still counts.
    pub fn rollback_to(&mut self, savepoint: &Savepoint) -> Result<()> {
        if !Arc::ptr_eq(&savepoint.identity, &self.identity) {
            return Err(Cause::Refused("this savepoint belongs to another transaction".into()).into());
        }
        self.work = savepoint.work.clone();
        Ok(())
    }

    fn provisional_id(&mut self) -> i64 {
        self.last_provisional += 1;
        self.last_provisional
    }

    /// Records `message` on the versions that it makes.
    pub fn set_message(&mut self, message: impl Into<String>) {
        self.message = Some(message.into());
    }

    /// Makes the commit do nothing if this user has committed with `key` before. Says whether that
    /// is so already, so that the caller can skip the work.
    pub async fn set_idempotency_key(&mut self, key: &str) -> Result<bool> {
        self.set_idempotency_step(key, 0).await
    }

    /// [`Transaction::set_idempotency_key`] for one of several commits under the same key, from 0.
    #[doc(hidden)]
    pub async fn set_idempotency_step(&mut self, key: &str, step: u64) -> Result<bool> {
        check_word("idempotency key", key)?;
        let branch = self.view.line().fork().map(|_| format!("-{}", self.view.line().id())).unwrap_or_default();
        let name = self.key.insert(format!("key{branch}/{step}/{}@{key}", self.view.lake().user()));
        let used = self.view.connect().await?.producer(name).await?;
        Ok(used.is_some_and(|used| used.counts_at(self.view.lake().now())))
    }

    /// Makes the commit conflict if this version, newest in the view, is no longer the newest. For a pending
    /// derived version that covers only its definition: record the inputs as they are read.
    pub fn record_read(&mut self, read: &DatasetVersion) {
        let is_recomputed = read.is_pending() && read.version.transformation.is_some();
        if let Some(read) = self.read_of(read).filter(|_| !is_recomputed) {
            read.filters = None;
        }
    }

    /// Makes the commit conflict if a row that matches has been added, changed or removed since this
    /// version, which is the newest in the view.
    pub fn record_filtered_read(&mut self, read: &DatasetVersion, filter: RowFilter) {
        if read.version.transformation.is_some() {
            self.record_read(read);
        } else if let Some(filters) = self.read_of(read).and_then(|read| read.filters.as_mut()) {
            filters.push(filter);
        }
    }

    /// What it relies on in the committed version that `read` is or comes from.
    fn read_of(&mut self, read: &DatasetVersion) -> Option<&mut Read> {
        let version = match &read.origin {
            Origin::Committed => read,
            Origin::Pending(base) => base.as_ref()?,
        };
        let new = || Read { version: version.clone(), view: self.view.clone(), filters: Some(Vec::new()) };
        Some(self.reads.entry(version.dataset.id).or_insert_with(new))
    }

    /// Commits. If this future is dropped before it ends, the commit may still happen.
    pub async fn commit(mut self) -> Result<Committed> {
        if self.work.drafts.is_empty() && !self.has_changes() && self.key.is_none() && self.merged.is_none() {
            return Ok(Committed::default());
        }
        self.finish_rows().await?;
        self.make_room().await?;
        // A plain append is never held back, and so never pays for asking.
        if !self.reads.is_empty() {
            let written: Vec<DatasetId> = self.work.drafts.keys().copied().filter(|id| !is_provisional(id.0)).collect();
            for dataset in written {
                self.view.lake().give_way(dataset).await?;
            }
        }
        let (lake, mut tries, mut turn) = (self.view.lake().clone(), 0, None);
        loop {
            let shared = Arc::new(self);
            let error = match lake.commit(shared.clone()).await {
                Err(error) if tries < MOST_CATCH_UPS => error,
                outcome => return outcome,
            };
            let (Cause::Moved(datasets), Some(this)) = (error.cause(), Arc::into_inner(shared)) else {
                return Err(error);
            };
            (self, tries) = (this, tries + 1);
            if tries >= 3 && turn.is_none() {
                turn = lake.try_turn(datasets[0]).await?;
            }
            for dataset in datasets {
                self.view.clone().explained(Box::pin(self.catch_up(*dataset))).await?;
            }
        }
    }
}
