//! Reading chosen rows of a file, with their ids, and finding which rows two snapshots differ in.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use depot_format::{Field, FieldId, FieldIds, Schema, Type};
use futures::stream::BoxStream;
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use parquet::arrow::ParquetRecordBatchStreamBuilder;
use parquet::arrow::arrow_reader::RowSelection;
use roaring::RoaringTreemap;

use crate::conform::{Purpose, conform};
use crate::error::Cause;
use crate::{FileReader, Result, SnapshotFile, View};

pub(crate) const ROW_ID: &str = "_depot_row_id";

/// A schema and the reserved column for row ids.
pub(crate) fn with_row_ids(schema: &Schema) -> Arc<Schema> {
    let mut schema = schema.clone();
    schema.fields.push(Field::new(FieldId::ROW_ID, ROW_ID, Type::Int64, true));
    Arc::new(schema)
}

pub(crate) fn delete_schema() -> Arc<Schema> {
    Arc::new(Schema::new(vec![Field::new(FieldId::POSITION, "position", Type::Int64, false)]))
}

/// The rows of a file at `positions`, in order, with the columns of `schema`.
pub(crate) fn read_at(
    view: &View,
    file: &SnapshotFile,
    schema: Arc<Schema>,
    positions: &RoaringTreemap,
) -> BoxStream<'static, Result<RecordBatch>> {
    let mut runs: Vec<Range<usize>> = Vec::new();
    for position in positions.iter().map(|position| position as usize) {
        match runs.last_mut().filter(|run| run.end == position) {
            Some(run) => run.end += 1,
            None => runs.push(position..position + 1),
        }
    }
    let selection = RowSelection::from_consecutive_ranges(runs.into_iter(), file.stats().rows as usize);
    FileReader::new(view.clone(), file.clone(), schema, None).select(selection)
}

impl FileReader {
    pub(crate) fn select(self, selection: RowSelection) -> BoxStream<'static, Result<RecordBatch>> {
        let (this, schema, arrow) = (self.clone(), self.schema.clone(), self.schema.to_arrow(FieldIds::Without));
        let opened = async move {
            ParquetRecordBatchStreamBuilder::new(self)
                .await?
                .with_batch_size(8192)
                .with_row_selection(selection)
                .build()
        };
        let batches = opened.try_flatten_stream().map_err(move |error| this.damaged(error));
        batches.map(move |batch| conform(&batch?, &schema, &arrow, Purpose::Read)).boxed()
    }

    /// The rows of the file that belong to the version: within its limit, and not deleted.
    pub async fn selection(&self) -> Result<RowSelection> {
        let (deleted, mut start) = (deleted(&self.view, &self.file).await?, 0);
        let gaps = deleted.iter().chain([self.file.rows]);
        let runs = gaps.map(|gap| std::mem::replace(&mut start, gap as usize + 1)..gap as usize);
        Ok(RowSelection::from_consecutive_ranges(runs, self.file.stats().rows as usize))
    }

    /// The rows that belong to the version, in its schema.
    pub(crate) fn batches(self) -> BoxStream<'static, Result<RecordBatch>> {
        async move { self.selection().await.map(|selection| self.select(selection)) }.try_flatten_stream().boxed()
    }
}

/// The positions that a file's delete files hold.
pub(crate) async fn deleted(view: &View, file: &SnapshotFile) -> Result<Arc<RoaringTreemap>> {
    let load = async || {
        let mut positions = RoaringTreemap::new();
        for delete in &file.deletes {
            let prefix = RowSelection::from_consecutive_ranges(
                std::iter::once(0..delete.rows as usize),
                delete.stats().rows as usize,
            );
            let mut batches = FileReader::new(view.clone(), delete.clone(), delete_schema(), None).select(prefix);
            while let Some(batch) = batches.try_next().await? {
                positions
                    .extend(batch.column(0).as_primitive::<Int64Type>().values().iter().map(|it| it.cast_unsigned()));
            }
        }
        if positions.len() != file.rows - file.live_rows() || positions.max().is_some_and(|last| last >= file.rows) {
            return Err(
                Cause::Inconsistent(format!("the deletes of {} repeat a row or pass its end", file.name())).into()
            );
        }
        Ok::<_, crate::Error>(Arc::new(positions))
    };
    file.deleted.get_or_try_init(load).await.cloned()
}

pub(crate) async fn live(view: &View, file: &SnapshotFile) -> Result<RoaringTreemap> {
    let mut all = RoaringTreemap::new();
    all.insert_range(0..file.rows);
    Ok(all - &*deleted(view, file).await?)
}

/// The rows that `these` files have and the `others` lack, by file.
pub(crate) async fn difference<'a>(
    view: &View,
    these: &'a [SnapshotFile],
    others: &[SnapshotFile],
) -> Result<Vec<(&'a SnapshotFile, RoaringTreemap)>> {
    let others: HashMap<_, _> = others.iter().map(|file| (file.file.id, file)).collect();
    let members =
        |file: &SnapshotFile| (file.rows, file.deletes.iter().map(|it| (it.file.id, it.rows)).collect::<Vec<_>>());
    let mut found = Vec::new();
    for file in these {
        let positions = match others.get(&file.file.id) {
            Some(other) if members(other) == members(file) => continue,
            Some(other) => live(view, file).await? - live(view, other).await?,
            None => live(view, file).await?,
        };
        found.extend((!positions.is_empty()).then_some((file, positions)));
    }
    Ok(found)
}
