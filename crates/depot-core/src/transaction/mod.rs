//! Transactions: changes to any number of datasets that commit together or not at all.
//!
//! Files are written first, outside any lock. Each dataset that is changed gets one new version.

mod conflicts;
mod retry;
mod stage;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use depot_format::{
    CommitId, DEFAULT_NAMESPACE, Dataset, DatasetId, DatasetKind, DatasetName, FileId, Input, Schema, Strength,
    VersionNumber, check_word,
};
use futures::{Stream, StreamExt};

use self::conflicts::Read;
pub use self::conflicts::RowFilter;
use crate::error::Cause;
use crate::read::FileReader;
use crate::snapshot::digest;
use crate::write::NewFile;
use crate::write::edit::Deletion;
use crate::{DataWriter, DatasetVersion, Edited, Listing, Result, RowEditor, Snapshot, View, Written};

/// Changes that nobody sees until [`Transaction::commit`]. Dropping it undoes them.
#[derive(Debug)]
#[must_use = "a transaction does nothing until it is committed"]
pub struct Transaction {
    view: View,
    new_namespaces: Vec<String>,
    dropped_namespaces: Vec<String>,
    drops: Vec<(Dataset, Dependents)>,
    drafts: BTreeMap<DatasetName, Draft>,
    /// The newest versions that the changes were computed from.
    reads: BTreeMap<DatasetId, Read>,
    message: Option<String>,
    key: Option<String>,
}

/// What to do when derived datasets use what is being dropped.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Dependents {
    #[default]
    Refuse,
    /// They keep their versions, and announce no more until they are redefined.
    Freeze,
}

/// What to do when the name of a new dataset is taken.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum IfExists {
    #[default]
    Refuse,
    /// Give the existing dataset a new version. Its history, pins and dependents stay.
    Replace(Dependents),
}

/// A SQL transformation that an engine has checked and bound to its inputs.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Definition {
    pub source: String,
    pub inputs: Vec<Input>,
    pub output: Schema,
    pub volatile: bool,
    /// Absent means weak for a new dataset, and no change for one that is redefined.
    pub references: Option<Strength>,
}

impl Definition {
    pub fn sql(source: impl Into<String>, inputs: Vec<Input>, output: Schema) -> Self {
        Self { source: source.into(), inputs, output, volatile: false, references: None }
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
}

/// What a commit did to one dataset.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct DatasetChange {
    pub name: DatasetName,
    /// Its newest version afterwards.
    pub version: VersionNumber,
    /// False if the write changed neither rows nor schema, and so made no version.
    pub is_new: bool,
    pub added: u64,
    pub changed: u64,
    pub removed: u64,
}

#[derive(Debug)]
struct Draft {
    /// The dataset as the view has it. Absent for a new one.
    base: Option<Listing>,
    schema: Arc<Schema>,
    is_reshaped: bool,
    dependents: Dependents,
    is_cleared: bool,
    files: Vec<NewFile>,
    /// The rows that an editor has worked on.
    edited: Option<Snapshot>,
    deletes: BTreeMap<FileId, Deletion>,
    /// How many of the deleted rows are in `files` again.
    updated: u64,
    definition: Option<Definition>,
}

impl Draft {
    /// A draft that changes nothing yet. Its schema is a copy of its own, by which it knows its writers.
    fn new(base: Option<Listing>, schema: Schema) -> Self {
        Self {
            base,
            schema: Arc::new(schema),
            is_reshaped: false,
            dependents: Dependents::Refuse,
            is_cleared: false,
            files: Vec::new(),
            edited: None,
            deletes: BTreeMap::new(),
            updated: 0,
            definition: None,
        }
    }
}

impl Transaction {
    pub(crate) fn new(view: View) -> Self {
        Self {
            view,
            new_namespaces: Vec::new(),
            dropped_namespaces: Vec::new(),
            drops: Vec::new(),
            drafts: BTreeMap::new(),
            reads: BTreeMap::new(),
            message: None,
            key: None,
        }
    }

    /// The commit that it started from.
    pub fn view(&self) -> &View {
        &self.view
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
    pub async fn set_idempotency_step(&mut self, key: &str, step: u64) -> Result<bool> {
        check_word("idempotency key", key)?;
        let name = self.key.insert(format!("key/{step}/{}@{key}", self.view.lake().user()));
        let used = self.view.connect().await?.producer(name).await?;
        Ok(used.is_some_and(|used| used.expires.is_none_or(|expires| self.view.lake().now() < expires)))
    }

    /// Makes the commit conflict if this version, newest in the view, is no longer the newest.
    pub fn record_read(&mut self, read: &DatasetVersion) {
        self.reads.insert(read.dataset.id, Read { version: read.clone(), filters: None });
    }

    /// Makes the commit conflict if a row that matches has been added, changed or removed since this
    /// version, which is the newest in the view.
    pub fn record_filtered_read(&mut self, read: &DatasetVersion, filter: RowFilter) {
        self.filters(read).into_iter().for_each(|filters| filters.push(filter.clone()));
    }

    fn filters(&mut self, read: &DatasetVersion) -> Option<&mut Vec<RowFilter>> {
        let new = || Read { version: read.clone(), filters: Some(Vec::new()) };
        self.reads.entry(read.dataset.id).or_insert_with(new).filters.as_mut()
    }

    pub async fn has_namespace(&self, name: &str) -> Result<bool> {
        let name = DatasetName::namespace_part(name)?;
        let is_stored = self.view.connect().await?.namespace(&name).await?.is_some();
        Ok(self.new_namespaces.contains(&name) || is_stored && !self.dropped_namespaces.contains(&name))
    }

    pub async fn create_namespace(&mut self, name: &str) -> Result<()> {
        let name = DatasetName::namespace_part(name)?;
        if ["information_schema", "system"].contains(&name.as_str()) {
            return Err(Cause::NamespaceReserved(name).into());
        }
        if self.has_namespace(&name).await? {
            return Err(Cause::NamespaceExists(name).into());
        }
        if self.dropped_namespaces.extract_if(.., |dropped| *dropped == name).count() == 0 {
            self.new_namespaces.push(name);
        }
        Ok(())
    }

    /// Drops a namespace, which must be empty by the time of the commit.
    pub async fn drop_namespace(&mut self, name: &str) -> Result<()> {
        let name = DatasetName::namespace_part(name)?;
        if name == DEFAULT_NAMESPACE {
            return Err(Cause::NamespaceReserved(name).into());
        }
        if !self.has_namespace(&name).await? {
            return Err(Cause::NoNamespace(name).into());
        }
        if self.new_namespaces.extract_if(.., |new| *new == name).count() == 0 {
            self.dropped_namespaces.push(name);
        }
        Ok(())
    }

    /// The committed dataset with this name, unless the transaction has dropped it.
    async fn committed(&self, name: &DatasetName) -> Result<Option<Listing>> {
        let found = self.view.find(name).await?;
        Ok(found.filter(|found| self.drops.iter().all(|(dropped, _)| dropped.id != found.dataset.id)))
    }

    /// Whether a dataset has this name, counting what the transaction has done.
    pub async fn exists(&self, name: &DatasetName) -> Result<bool> {
        Ok(self.drafts.contains_key(name) || self.committed(name).await?.is_some())
    }

    /// The columns that a dataset has for those who define on it or write to it.
    async fn shape(&self, base: &Listing) -> Result<Arc<Schema>> {
        let id = match base.dataset.transformation {
            Some(id) => self.view.transformation(id).await?.output,
            None => base.newest.as_ref().and_then(|newest| newest.schema),
        };
        self.view.schema(id.ok_or_else(|| Cause::Inconsistent(format!("{} has no schema", base.dataset.name)))?).await
    }

    async fn create(
        &mut self,
        name: &DatasetName,
        mut schema: Schema,
        kind: DatasetKind,
        mode: IfExists,
    ) -> Result<&mut Draft> {
        if !self.has_namespace(name.namespace()).await? {
            return Err(Cause::NoNamespace(name.namespace().to_owned()).into());
        }
        let base = self.committed(name).await?;
        let dependents = match mode {
            IfExists::Refuse if base.is_some() || self.drafts.contains_key(name) => {
                return Err(Cause::DatasetExists(name.clone()).into());
            }
            IfExists::Refuse => Dependents::Refuse,
            IfExists::Replace(dependents) => dependents,
        };
        let before = match &base {
            Some(base) if base.dataset.kind == kind => Some(self.shape(base).await?),
            Some(_) if kind == DatasetKind::Table => return Err(Cause::IsDerived(name.clone()).into()),
            Some(_) => return Err(Cause::NotDerived(name.clone()).into()),
            None => None,
        };
        schema.inherit_ids(before.as_deref(), base.as_ref().map(|base| base.dataset.last_field_id).unwrap_or_default());
        schema.validate()?;
        let is_reshaped = before.as_deref() != Some(&schema);
        let draft = Draft { is_reshaped, dependents, is_cleared: true, ..Draft::new(base, schema) };
        Ok(self.drafts.entry(name.clone()).insert_entry(draft).into_mut())
    }

    /// Makes an empty table. The lake chooses the field ids: a replaced table's go by name.
    pub async fn create_table(&mut self, name: &DatasetName, schema: Schema, if_exists: IfExists) -> Result<()> {
        self.create(name, schema, DatasetKind::Table, if_exists).await.map(drop)
    }

    /// Defines a derived dataset, and announces a version of it. Nothing is computed.
    pub async fn derive(&mut self, name: &DatasetName, definition: Definition, if_exists: IfExists) -> Result<()> {
        let draft = self.create(name, definition.output.clone(), DatasetKind::Derived, if_exists).await?;
        draft.definition = Some(definition);
        Ok(())
    }

    /// Drops a dataset. Its name is free at once; versions that others hold stay readable through them.
    pub async fn drop_dataset(&mut self, name: &DatasetName, dependents: Dependents) -> Result<()> {
        let (base, draft) = (self.committed(name).await?, self.drafts.remove(name));
        match base {
            Some(base) => self.drops.push((base.dataset, dependents)),
            None if draft.is_none() => return Err(Cause::NoDataset(name.clone()).into()),
            None => {}
        }
        Ok(())
    }

    async fn table(&mut self, name: &DatasetName) -> Result<&mut Draft> {
        if !self.drafts.contains_key(name) {
            let base = self.committed(name).await?.ok_or_else(|| Cause::NoDataset(name.clone()))?;
            if base.dataset.kind != DatasetKind::Table {
                return Err(Cause::IsDerived(name.clone()).into());
            }
            let schema = self.shape(&base).await?.as_ref().clone();
            self.drafts.insert(name.clone(), Draft::new(Some(base), schema));
        }
        let draft = self.drafts.get_mut(name).filter(|draft| draft.definition.is_none());
        Ok(draft.ok_or_else(|| Cause::IsDerived(name.clone()))?)
    }

    /// The schema that writes to a table must fit.
    pub async fn table_schema(&mut self, name: &DatasetName) -> Result<Arc<Schema>> {
        Ok(self.table(name).await?.schema.clone())
    }

    /// A writer of rows for a table. Several can run at once; give what each wrote to [`Transaction::append`].
    pub async fn writer(&mut self, name: &DatasetName) -> Result<DataWriter> {
        let schema = self.table_schema(name).await?;
        Ok(DataWriter::new(&self.view, schema))
    }

    pub async fn append(&mut self, name: &DatasetName, written: Written) -> Result<()> {
        let draft = self.table(name).await?;
        // Only the very writer will do: files from another transaction may belong to another lake.
        if !Arc::ptr_eq(&draft.schema, &written.schema) {
            return Err(
                Cause::Refused(format!("these rows were not written for {name} as this transaction has it")).into()
            );
        }
        draft.files.extend(written.files);
        Ok(())
    }

    /// Appends a stream of batches, and gives the number of rows.
    pub async fn insert_all<E: From<crate::Error>>(
        &mut self,
        name: &DatasetName,
        batches: impl Stream<Item = Result<RecordBatch, E>>,
    ) -> Result<u64, E> {
        let (mut writer, mut batches) = (self.writer(name).await?, std::pin::pin!(batches));
        while let Some(batch) = batches.next().await {
            writer.write(&batch?).await?;
        }
        let rows = writer.rows();
        self.append(name, writer.finish().await?).await?;
        Ok(rows)
    }

    /// Appends one batch.
    pub async fn insert(&mut self, name: &DatasetName, batch: &RecordBatch) -> Result<()> {
        let mut writer = self.writer(name).await?;
        writer.write(batch).await?;
        self.append(name, writer.finish().await?).await
    }

    async fn unedited(&mut self, name: &DatasetName) -> Result<&mut Draft> {
        let draft = self.table(name).await?;
        if draft.is_cleared || draft.edited.is_some() {
            return Err(
                Cause::Refused(format!("this transaction has already replaced or edited the rows of {name}")).into()
            );
        }
        Ok(draft)
    }

    /// An editor of the rows that a table has in the view. Give what it did to [`Transaction::apply`],
    /// once for each table.
    pub async fn editor(&mut self, name: &DatasetName) -> Result<RowEditor> {
        self.unedited(name).await?;
        Ok(RowEditor::new(self.view.snapshot(&self.view.resolve(&name.clone().into()).await?).await?))
    }

    /// Takes the changes of an editor. The commit conflicts if another has changed one of the same rows.
    pub async fn apply(&mut self, name: &DatasetName, edited: Edited) -> Result<()> {
        let Edited { snapshot, files, deletes, updated } = edited;
        if !std::ptr::eq(snapshot.view.state(), self.view.state()) || snapshot.version().dataset.name != *name {
            return Err(
                Cause::Refused(format!("these changes were not made to {name} as this transaction has it")).into()
            );
        }
        self.filters(snapshot.version());
        let draft = self.unedited(name).await?;
        draft.files.extend(files);
        (draft.edited, draft.deletes, draft.updated) = (Some(snapshot), deletes, updated);
        Ok(())
    }

    /// Removes all the rows of a table, those appended so far included.
    pub async fn clear(&mut self, name: &DatasetName) -> Result<()> {
        let draft = self.table(name).await?;
        (draft.is_cleared, draft.files, draft.deletes, draft.updated) = (true, Vec::new(), BTreeMap::new(), 0);
        Ok(())
    }

    /// Commits. If this future is dropped before it ends, the commit may still happen.
    pub async fn commit(mut self) -> Result<Committed> {
        let names: Vec<DatasetName> = self.drafts.keys().cloned().collect();
        for name in names {
            self.skip_if_identical(name).await?;
        }
        let written: Vec<DatasetId> =
            self.drafts.values().filter_map(|draft| Some(draft.base.as_ref()?.dataset.id)).collect();
        // A plain append is never held back, and so never pays for asking.
        if !self.reads.is_empty() {
            for dataset in written {
                self.view.lake().give_way(dataset).await?;
            }
        }
        self.view.shared().clone().commit(self).await
    }

    /// Turns a replacement by the very same rows into a read of them.
    async fn skip_if_identical(&mut self, name: DatasetName) -> Result<()> {
        let Some(draft) = self.drafts.get_mut(&name).filter(|draft| draft.is_cleared && !draft.is_reshaped) else {
            return Ok(());
        };
        let rows: u64 = draft.files.iter().map(|file| file.stats.rows).sum();
        let before = draft.base.as_ref().and_then(|base| base.newest.as_ref()?.stored());
        if rows == 0 || before.is_none_or(|before| before.rows != rows) {
            return Ok(());
        }
        let current = self.view.resolve(&name.into()).await?;
        let old = self.view.snapshot(&current).await?;
        let new = draft.files.iter().map(NewFile::readable).collect::<Result<Vec<_>>>()?;
        let new =
            new.into_iter().map(|file| FileReader::new(self.view.clone(), file, draft.schema.clone(), None).batches());
        let new = futures::stream::iter(new.collect::<Vec<_>>()).flatten().boxed();
        // Rows that cannot be read are worth replacing, so an error here only means "different".
        if let Ok((old, new)) = futures::try_join!(digest(old.batches()), digest(new))
            && old == new
        {
            (draft.is_cleared, draft.files) = (false, Vec::new());
            self.record_read(&current);
        }
        Ok(())
    }
}
