//! The rows of a version in the order of their ids, which is the order in which they were stored. Updates and
//! compaction move rows, and keep their ids.

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt64Array};
use arrow::compute::SortOptions;
use depot_format::{FieldId, Scalar};
use futures::stream::BoxStream;
use futures::{StreamExt, TryFutureExt, TryStreamExt};

use crate::delta::{difference, visit_ids};
use crate::rows::{ROW_ID, read_placed};
use crate::sorter::Sorter;
use crate::transaction::is_provisional;
use crate::{Result, Snapshot, SnapshotFile};

type Batches = BoxStream<'static, Result<RecordBatch>>;

fn has_ids(file: &SnapshotFile) -> bool {
    file.stats().columns.contains_key(&FieldId::ROW_ID)
}

fn first_id(file: &SnapshotFile) -> i128 {
    match file.stats().columns.get(&FieldId::ROW_ID).and_then(|ids| ids.min.as_ref()) {
        Some(Scalar::Int(id)) => *id,
        _ => file.file.first_row_id.into(),
    }
}

impl Snapshot {
    /// All the rows, in the order in which they were first stored. Where updates have moved some, this sorts.
    pub fn batches_in_order(&self) -> BoxStream<'static, Result<RecordBatch>> {
        // Rows that an open transaction has inserted have no ids yet, and come last.
        let (new, mut files): (Vec<_>, Vec<_>) =
            self.files().iter().cloned().partition(|file| is_provisional(file.id()) && !has_ids(file));
        files.sort_by_key(first_id);
        self.clone().sorted(files).try_flatten_stream().chain(self.one_by_one(new)).boxed()
    }

    fn one_by_one(&self, files: Vec<SnapshotFile>) -> Batches {
        let this = self.clone();
        futures::stream::iter(files).flat_map(move |file| this.reader(&file).batches()).boxed()
    }

    async fn sorted(self, files: Vec<SnapshotFile>) -> Result<Batches> {
        if !files.iter().any(has_ids) {
            return Ok(self.one_by_one(files));
        }
        let (rows, mut last, mut is_sorted) = (difference(&self.view, &files, &[]).await?, None, true);
        visit_ids(&self.view, &rows, |_, _, id| is_sorted &= last.replace(id) < Some(id)).await?;
        if is_sorted {
            return Ok(self.one_by_one(files));
        }
        let width = self.schema().fields.len();
        let mut sorter = Sorter::new(vec![(width, SortOptions::default())]);
        for (file, positions) in &rows {
            let mut batches = read_placed(&self.view, file, self.schema(), positions);
            while let Some(placed) = batches.try_next().await? {
                let fields = placed.batch.schema_ref().fields().iter().zip(placed.batch.columns());
                let columns = fields.map(|(field, column)| (field.name().as_str(), column.clone(), true));
                let ids = (ROW_ID, Arc::new(UInt64Array::from(placed.ids)) as _, false);
                sorter.push(&RecordBatch::try_from_iter_with_nullable(columns.chain([ids]))?)?;
            }
        }
        let columns: Vec<usize> = (0..width).collect();
        Ok(futures::stream::iter(sorter.finish()?).map(move |batch| Ok(batch?.project(&columns)?)).boxed())
    }
}
