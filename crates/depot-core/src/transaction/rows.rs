//! Adding, changing and removing the rows of tables.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use depot_format::{Constraint, DatasetName, FileId, Schema};
use futures::{Stream, StreamExt};
use roaring::RoaringTreemap;

use super::draft::{Added, Tally};
use super::{DatasetChange, Draft, Transaction};
use crate::constraints::keys;
use crate::error::Cause;
use crate::rows::Rows;
use crate::snapshot::digest;
use crate::write::NewFile;
use crate::write::edit::write_deletes;
use crate::{DataWriter, Edited, Result, RowEditor, Snapshot, View, Written};

/// Rows that have just been added to a draft: a file, and the positions from one to another.
type Fresh = Vec<(FileId, u64, u64)>;

fn located(table: &Snapshot, fresh: &Fresh) -> Rows {
    let mut rows = Rows::new();
    for (file, start, end) in fresh.iter().filter_map(|(id, start, end)| Some((table.file(*id)?, start, end))) {
        if rows.last().is_none_or(|(last, _)| last.id() != file.id()) {
            rows.push((file.clone(), RoaringTreemap::new()));
        }
        rows.last_mut().map(|(_, positions)| positions.insert_range(start..end));
    }
    rows
}

pub(crate) fn keys_of(schema: &Schema) -> impl Iterator<Item = &Constraint> {
    schema.constraints.iter().filter(|constraint| matches!(constraint, Constraint::Unique { .. }))
}

impl Transaction {
    /// The schema that writes to a table must fit.
    pub async fn table_schema(&mut self, name: &DatasetName) -> Result<Arc<Schema>> {
        Ok(self.table(name).await?.schema.clone())
    }

    /// A writer of rows for a table. Several can run at once; give what each wrote to [`Transaction::append`].
    pub async fn writer(&mut self, name: &DatasetName) -> Result<DataWriter> {
        let schema = self.table_schema(name).await?;
        DataWriter::new(&self.view, schema)
    }

    /// Adds files to a draft. Inlined rows join earlier ones, so that many small statements make one file.
    pub(super) fn add(&mut self, draft: &mut Draft, files: Vec<NewFile>) -> Result<Fresh> {
        let mut fresh = Fresh::new();
        'files: for file in files {
            for (id, earlier) in
                draft.added.iter_mut().rev().take(4).filter(|(_, it)| Arc::ptr_eq(&it.schema, &draft.schema))
            {
                if let Some(joined) = earlier.file.followed_by(&file)? {
                    fresh.push((*id, earlier.file.stats.rows, joined.stats.rows));
                    earlier.file = joined;
                    continue 'files;
                }
            }
            let id = FileId(self.provisional_id());
            fresh.push((id, 0, file.stats.rows));
            draft.added.insert(id, Added { file, schema: draft.schema.clone() });
        }
        Ok(fresh)
    }

    /// Verifies one key for some rows of a table, and makes the commit conflict if another adds the same.
    pub(super) async fn verify_key(&mut self, table: &Snapshot, key: &Constraint, rows: &Rows) -> Result<()> {
        if !rows.is_empty() {
            let meaning = format!("that may have one of its keys in {:?}", key.name());
            self.record_filtered_read(table.version(), keys::verify(table, key, rows).await?.meaning(meaning));
        }
        Ok(())
    }

    /// Adds what a writer wrote, unless that breaks a key.
    pub async fn append(&mut self, name: &DatasetName, written: Written) -> Result<()> {
        let mut draft = Arc::unwrap_or_clone(self.table(name).await?);
        // Only the very writer will do: files from another transaction may belong to another lake.
        if !Arc::ptr_eq(&draft.schema, &written.schema) {
            return Err(
                Cause::Refused(format!("these rows were not written for {name} as this transaction has it")).into()
            );
        }
        let fresh = self.add(&mut draft, written.files)?;
        if keys_of(&draft.schema).next().is_some() {
            let table = draft.snapshot(&self.view).await?;
            for key in keys_of(&written.schema) {
                self.verify_key(&table, key, &located(&table, &fresh)).await?;
            }
        }
        self.keep(Draft { summary: None, ..draft });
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

    /// An editor of the rows that a table has now, this transaction's included. Give what it did to
    /// [`Transaction::apply`] before any other change to the table.
    pub async fn editor(&mut self, name: &DatasetName) -> Result<RowEditor> {
        let draft = self.table(name).await?;
        RowEditor::new(draft.snapshot(&self.view).await?, draft)
    }

    /// Takes the changes of an editor, unless they break a key. The commit conflicts if another has changed
    /// one of the same rows.
    pub async fn apply(&mut self, name: &DatasetName, edited: Edited) -> Result<()> {
        let Edited { draft, removed, changed, updates, inserts } = edited;
        if !Arc::ptr_eq(&draft, &self.source(name).await?) {
            return Err(
                Cause::Refused(format!("these changes were not made to {name} as this transaction has it")).into()
            );
        }
        let mut draft = Draft { summary: None, ..Arc::unwrap_or_clone(draft) };
        for (file, positions) in removed {
            *Arc::make_mut(draft.deletes.entry(file).or_default()) |= positions;
        }
        let (updated, inserted) = (self.add(&mut draft, updates)?, self.add(&mut draft, inserts)?);
        let table = draft.snapshot(&self.view).await?;
        self.read_of(table.version());
        for key in keys_of(table.schema()) {
            let is_changed = key.fields().iter().any(|field| changed.contains(field));
            let mut fresh: Fresh = updated.iter().filter(|_| is_changed).chain(&inserted).copied().collect();
            fresh.sort();
            self.verify_key(&table, key, &located(&table, &fresh)).await?;
        }
        draft.forget_emptied(&table);
        self.keep(draft);
        Ok(())
    }

    /// Removes all the rows of a table, those appended so far included.
    pub async fn clear(&mut self, name: &DatasetName) -> Result<()> {
        let mut draft = Arc::unwrap_or_clone(self.table(name).await?);
        draft.clear();
        self.keep(draft);
        Ok(())
    }

    /// What the commit would do to a table or a raw dataset, if no other came first. Absent if it would make it.
    #[doc(hidden)]
    pub async fn preview(&mut self, name: &DatasetName) -> Result<Option<DatasetChange>> {
        let mut draft = Arc::unwrap_or_clone(self.source(name).await?);
        let Some(newest) = draft.base.as_ref().and_then(|base| Some(base.listing.newest.as_ref()?.number)) else {
            return Ok(None);
        };
        self.skip_if_identical(&mut draft).await?;
        let tally = draft.tally(draft.rows_in_base());
        let is_new = draft.is_reshaped() || tally != Tally::default();
        let Tally { added, changed, removed } = draft.summary.filter(|_| is_new).map_or(tally, |(_, tally)| tally);
        let version = if is_new { draft.dataset.last_version.next() } else { newest };
        Ok(Some(DatasetChange { name: name.clone(), version, is_new, added, changed, removed }))
    }

    /// Does the reading and writing that the commit needs and that can be done without its lock.
    pub(super) async fn finish_rows(&mut self) -> Result<()> {
        for (_, draft) in std::mem::take(&mut self.work.drafts) {
            let mut draft = Arc::unwrap_or_clone(draft);
            self.skip_if_identical(&mut draft).await?;
            draft.write_deletes(&self.view).await?;
            self.keep(draft);
        }
        Ok(())
    }

    /// Turns a replacement by the very same rows into a read of them.
    async fn skip_if_identical(&mut self, draft: &mut Draft) -> Result<()> {
        let before = draft.rows_in_base();
        let is_candidate = draft.is_cleared && !draft.is_reshaped() && draft.adopted.is_empty();
        let base = draft.base.as_ref().filter(|_| is_candidate && before > 0 && draft.rows_after(before) == before);
        let Some(current) =
            base.filter(|_| draft.definition.is_none()).map(|base| base.listing.version()).transpose()?
        else {
            return Ok(());
        };
        let (old, new) = (self.view.snapshot(&current).await?, draft.snapshot(&self.view).await?);
        // Rows that cannot be read are worth replacing, so an error here only means "different".
        if let Ok((old, new)) = futures::try_join!(digest(old.batches()), digest(new.batches()))
            && old == new
        {
            draft.keep_base_rows();
            self.record_read(&current);
        }
        Ok(())
    }
}

impl Draft {
    pub(super) async fn write_deletes(&mut self, view: &View) -> Result<()> {
        self.delete_files.clear();
        for (target, positions) in &self.deletes {
            self.delete_files.extend(write_deletes(view, *target, positions).await?);
        }
        Ok(())
    }

    /// Lets go of the files of its own that have no row left in `table`, and notes whether the base has such.
    pub(super) fn forget_emptied(&mut self, table: &Snapshot) {
        let emptied =
            table.files().iter().filter(|file| file.live_rows() == 0 && self.deletes.contains_key(&file.file.id));
        let mut emptied: BTreeSet<FileId> = emptied.map(|file| file.file.id).collect();
        let adopted = self.adopted.extract_if(.., |file| emptied.contains(&file.file.id)).map(|file| file.file.id);
        let own: Vec<_> =
            adopted.chain(self.added.extract_if(.., |id, _| emptied.contains(id)).map(|(id, _)| id)).collect();
        for id in own {
            self.deletes.remove(&id);
            emptied.remove(&id);
        }
        self.may_empty_a_file |= !emptied.is_empty();
    }
}
