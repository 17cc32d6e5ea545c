//! Deleting and updating rows by their places. No file is rewritten: an update deletes a row and
//! writes it again, with its id.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, make_comparator};
use arrow::compute::{SortOptions, filter_record_batch};
use arrow::datatypes::Int64Type;
use depot_format::{FieldId, FileId};
use futures::TryStreamExt;
use roaring::RoaringTreemap;

use super::NewFile;
use crate::error::Cause;
use crate::rows::{delete_schema, deleted, read_at, with_row_ids};
use crate::transaction::{Draft, is_provisional};
use crate::{DataWriter, Result, Snapshot, SnapshotFile, View, convert};

/// Where a row is: [`SnapshotFile::id`] of its file, and its position there from 0.
pub type RowPlace = (i64, u64);

/// Changes the rows of one table. If it is dropped, its files are deleted.
#[derive(Debug)]
pub struct RowEditor {
    snapshot: Snapshot,
    draft: Arc<Draft>,
    /// The columns in which an update has changed a value.
    changed: BTreeSet<FieldId>,
    removed: BTreeMap<FileId, RoaringTreemap>,
    updates: DataWriter,
    inserts: DataWriter,
    is_broken: bool,
}

/// What a [`RowEditor`] did, ready for its transaction.
#[derive(Debug)]
pub struct Edited {
    /// What the transaction had made of the table when the editor began.
    pub(crate) draft: Arc<Draft>,
    pub(crate) removed: BTreeMap<FileId, RoaringTreemap>,
    pub(crate) changed: BTreeSet<FieldId>,
    pub(crate) updates: Vec<NewFile>,
    pub(crate) inserts: Vec<NewFile>,
}

fn refused(reason: &str) -> crate::Error {
    Cause::Refused(reason.to_owned()).into()
}

impl RowEditor {
    pub(crate) fn new(snapshot: Snapshot, draft: Arc<Draft>) -> Result<Self> {
        let (view, schema) = (&snapshot.view, snapshot.schema());
        let (updates, inserts) = (DataWriter::new(view, with_row_ids(schema))?, DataWriter::new(view, schema.clone())?);
        Ok(Self {
            snapshot,
            draft,
            changed: BTreeSet::new(),
            removed: BTreeMap::new(),
            updates,
            inserts,
            is_broken: false,
        })
    }

    /// The rows that it changes.
    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    /// The file and the positions of places that share a file, if the table has those rows.
    async fn locate(snapshot: &Snapshot, places: &[RowPlace]) -> Result<(SnapshotFile, RoaringTreemap)> {
        let file = snapshot.file(FileId(places[0].0)).ok_or_else(|| refused("no such file is in the table"))?;
        let positions: RoaringTreemap = places.iter().map(|it| it.1).collect();
        if positions.max() >= Some(file.rows) || !positions.is_disjoint(&*deleted(&snapshot.view, file).await?) {
            return Err(refused("no such row is in the table"));
        }
        Ok((file.clone(), positions))
    }

    fn begin_step(&mut self) -> Result<()> {
        match std::mem::replace(&mut self.is_broken, true) {
            true => Err(refused("an earlier change failed or was cancelled, so this editor is spent")),
            false => Ok(()),
        }
    }

    /// Deletes rows. A place may repeat.
    pub async fn delete(&mut self, places: &[RowPlace]) -> Result<()> {
        self.begin_step()?;
        for same in places.chunk_by(|a, b| a.0 == b.0) {
            let (file, positions) = Self::locate(&self.snapshot, same).await?;
            *self.removed.entry(file.file.id).or_default() |= positions;
        }
        self.is_broken = false;
        Ok(())
    }

    /// Gives each row new values in the columns that `values` has. The places must be in ascending
    /// order. A row whose values stay the same is left alone.
    pub async fn update(&mut self, places: &[RowPlace], values: &RecordBatch) -> Result<()> {
        self.begin_step()?;
        if places.len() != values.num_rows() || !places.is_sorted_by(|a, b| a < b) {
            return Err(refused("an update takes one row of values for each place, in ascending order"));
        }
        let mut assigned = BTreeMap::new();
        for (field, column) in values.schema_ref().fields().iter().zip(values.columns()) {
            let problem = |problem: &str| Cause::Column { column: field.name().clone(), problem: problem.to_owned() };
            let index = self.snapshot.schema().position(field.name()).ok_or_else(|| problem("is not in the table"))?;
            if assigned.insert(index, convert(column, &self.snapshot.schema().fields[index])?).is_some() {
                return Err(problem("is given twice").into());
            }
        }
        let mut done = 0;
        for same in places.chunk_by(|a, b| a.0 == b.0) {
            let (file, positions) = Self::locate(&self.snapshot, same).await?;
            if self.removed.get(&file.file.id).is_some_and(|removed| !removed.is_disjoint(&positions)) {
                return Err(refused("a row can be changed only once"));
            }
            let mut batches = read_at(&self.snapshot.view, &file, self.updates.schema().clone(), &positions);
            while let Some(old) = batches.try_next().await? {
                let new = assigned.iter().map(|(index, column)| (*index, column.slice(done, old.num_rows())));
                self.rewrite(&file, &places[done..done + old.num_rows()], &old, new.collect()).await?;
                done += old.num_rows();
            }
        }
        self.is_broken = false;
        Ok(())
    }

    async fn rewrite(
        &mut self,
        file: &SnapshotFile,
        places: &[RowPlace],
        old: &RecordBatch,
        new: Vec<(usize, ArrayRef)>,
    ) -> Result<()> {
        let (mut columns, mut differs) = (old.columns().to_vec(), vec![false; places.len()]);
        for (index, column) in new {
            let compare = make_comparator(&columns[index], &column, SortOptions::default())?;
            let mut is_changed = false;
            for row in (0..places.len()).filter(|row| compare(*row, *row).is_ne()) {
                (differs[row], is_changed) = (true, true);
            }
            self.changed.extend(is_changed.then_some(self.snapshot.schema().fields[index].id));
            columns[index] = column;
        }
        // A row that this transaction has inserted has no id to keep.
        let is_new = is_provisional(file.id()) && !file.stats().columns.contains_key(&FieldId::ROW_ID);
        if is_new {
            columns.pop();
        } else if let Some(ids) = columns.last_mut() {
            let id = |(kept, place): (Option<i64>, &RowPlace)| {
                kept.unwrap_or(file.file.first_row_id.saturating_add_unsigned(place.1))
            };
            *ids = Arc::new(ids.as_primitive::<Int64Type>().iter().zip(places).map(id).collect::<Int64Array>());
        }
        let changed = places.iter().zip(&differs).filter(|(_, differs)| **differs).map(|(place, _)| place.1);
        self.removed.entry(file.file.id).or_default().extend(changed);
        let rows = RecordBatch::try_from_iter(old.schema_ref().fields().iter().map(|field| field.name()).zip(columns))?;
        let writer = if is_new { &mut self.inserts } else { &mut self.updates };
        writer.write(&filter_record_batch(&rows, &BooleanArray::from(differs))?).await
    }

    /// Adds rows, as [`DataWriter::write`] does.
    pub async fn insert(&mut self, batch: &RecordBatch) -> Result<()> {
        self.inserts.write(batch).await
    }

    /// Makes the files durable.
    pub async fn finish(mut self) -> Result<Edited> {
        self.begin_step()?;
        let (updates, inserts) = (self.updates.finish().await?.files, self.inserts.finish().await?.files);
        self.removed.retain(|_, positions| !positions.is_empty());
        Ok(Edited { draft: self.draft, removed: self.removed, changed: self.changed, updates, inserts })
    }
}

/// Writes the delete files for some positions of a file.
pub(crate) async fn write_deletes(view: &View, target: FileId, positions: &RoaringTreemap) -> Result<Vec<NewFile>> {
    let mut writer = DataWriter::new(view, delete_schema())?;
    writer.write_positions(positions).await?;
    let mut files = writer.finish().await?.files;
    files.iter_mut().for_each(|file| file.target = Some(target));
    Ok(files)
}
