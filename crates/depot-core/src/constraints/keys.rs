//! Enforcing primary and unique keys. No index is kept: the keys of new rows are looked for in the files and
//! pages whose bounds allow them, and a later commit of the same key is a conflict.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Float32Type, Float64Type};
use depot_format::{Comparison, Constraint, Field, FileStats, Predicate, Scalar, Schema, Type, row_hashes};
use futures::TryStreamExt;
use roaring::RoaringTreemap;

use super::describe_row;
use crate::error::Cause;
use crate::rows::{Rows, count, live, read_at};
use crate::sorter::{Mark, Marks};
use crate::{Error, Result, RowFilter, Snapshot, SnapshotFile};

/// More new keys than this are sorted on disk, and conflict with any later row within their bounds.
const MOST_IN_MEMORY: u64 = 1 << 20;
/// More new keys than this prune by their bounds, and not one by one.
const MOST_LISTED: u64 = 10_000;
/// A smaller file is read without a look at its pages.
const FEWEST_TO_PRUNE: u64 = 20_000;

/// The hash of each row's key, unless it has a NULL. All zeros are one key, and so are all NaNs.
pub(crate) fn key_hashes(batch: &RecordBatch) -> Vec<Option<u128>> {
    let plain = |column: &ArrayRef| -> ArrayRef {
        match column.data_type() {
            DataType::Float32 => Arc::new(
                column
                    .as_primitive::<Float32Type>()
                    .unary::<_, Float32Type>(|it| if it.is_nan() { f32::NAN } else { it + 0.0 }),
            ),
            DataType::Float64 => Arc::new(
                column
                    .as_primitive::<Float64Type>()
                    .unary::<_, Float64Type>(|it| if it.is_nan() { f64::NAN } else { it + 0.0 }),
            ),
            _ => column.clone(),
        }
    };
    let columns: Vec<ArrayRef> = batch.columns().iter().map(plain).collect();
    let hashes = row_hashes(&columns, batch.num_rows()).into_iter().enumerate();
    hashes.map(|(row, hash)| columns.iter().all(|column| column.is_valid(row)).then_some(hash)).collect()
}

/// That a column of a key is within the bounds that it has in `stats`.
pub(crate) fn within(column: &Field, stats: &FileStats) -> Option<Predicate> {
    let known = stats.columns.get(&column.id).filter(|_| !matches!(column.kind, Type::Float32 | Type::Float64))?;
    let ends = [(Comparison::GtEq, known.min.clone()?), (Comparison::LtEq, known.max.clone()?)];
    Some(Predicate::And(ends.map(|(side, end)| Predicate::Compare(column.id, side, end)).into()))
}

enum Seen {
    Few(HashSet<u128>),
    Many(Marks),
}

struct Search<'a> {
    table: &'a Snapshot,
    constraint: &'a Constraint,
    key: Arc<Schema>,
    seen: Seen,
    /// The files that marks refer to.
    files: Vec<SnapshotFile>,
    /// The values of each column in the new rows, if those are few.
    listed: Option<Vec<Vec<Scalar>>>,
}

/// Verifies that no row of `fresh` has the key of another row of `table`, which includes them. Gives the filter
/// for rows with those keys.
pub(crate) async fn verify(table: &Snapshot, constraint: &Constraint, fresh: &Rows) -> Result<RowFilter> {
    let columns = constraint.fields().into_iter().filter_map(|id| table.schema().field(id).cloned());
    let key = Arc::new(Schema::new(columns.collect()).nullable());
    let mut search = Search {
        table,
        constraint,
        seen: if count(fresh) <= MOST_IN_MEMORY { Seen::Few(HashSet::new()) } else { Seen::Many(Marks::new()) },
        files: Vec::new(),
        listed: (count(fresh) <= MOST_LISTED).then(|| vec![Vec::new(); key.fields.len()]),
        key: key.clone(),
    };
    for (file, positions) in fresh {
        search.take(file, positions, true).await?;
    }
    let bounds = search.bounds(fresh);
    let predicate = Predicate::And(bounds.iter().map(|(_, bound)| bound.clone()).collect());
    for file in table.files_matching(&predicate) {
        let mut positions = live(&table.view, file).await?;
        fresh.iter().filter(|(new, _)| new.file.id == file.file.id).for_each(|(_, new)| positions -= new);
        for (column, bound) in &bounds {
            if positions.len() >= FEWEST_TO_PRUNE {
                positions &= table.reader(file).pages_matching(column, bound).await?;
            }
        }
        if !positions.is_empty() {
            search.take(file, &positions, false).await?;
        }
    }
    match std::mem::replace(&mut search.seen, Seen::Few(HashSet::new())) {
        Seen::Few(keys) => Ok(RowFilter::new(key, predicate, move |batch| {
            key_hashes(batch).into_iter().flatten().any(|hash| keys.contains(&hash))
        })),
        Seen::Many(marks) => {
            let (mut last, mut repeat) = (None, None);
            marks.visit(|mark| repeat = repeat.or((last.replace(mark.hash) == Some(mark.hash)).then_some(mark)))?;
            if let Some(Mark { file, position, .. }) = repeat
                && let Some(row) =
                    read_at(&table.view, &search.files[file], key.clone(), &[position].into()).try_next().await?
            {
                return Err(search.duplicate(&row, 0));
            }
            Ok(RowFilter::new(key, predicate, |_| true))
        }
    }
}

impl Search<'_> {
    fn duplicate(&self, batch: &RecordBatch, row: usize) -> Error {
        let values = describe_row(self.key.fields.iter().zip(batch.columns()), row);
        let (kind, name) = (self.constraint.kind(), self.constraint.name());
        Cause::Violation(format!(
            "more than one row would have ({values}), which breaks the {kind} constraint {name:?}"
        ))
        .into()
    }

    async fn take(&mut self, file: &SnapshotFile, positions: &RoaringTreemap, is_fresh: bool) -> Result<()> {
        let (mut batches, mut positions) =
            (read_at(&self.table.view, file, self.key.clone(), positions), positions.iter());
        self.files.push(file.clone());
        while let Some(batch) = batches.try_next().await? {
            let hashes = key_hashes(&batch);
            let repeat = match &mut self.seen {
                Seen::Few(keys) => {
                    let mut is_repeat = |hash| if is_fresh { !keys.insert(hash) } else { keys.contains(&hash) };
                    hashes.into_iter().position(|hash| hash.is_some_and(&mut is_repeat))
                }
                Seen::Many(marks) => {
                    let (file, places) = (self.files.len() - 1, hashes.into_iter().zip(positions.by_ref()));
                    let new = places.filter_map(|(hash, position)| Some(Mark { hash: hash?, file, position }));
                    marks.push(&new.collect::<Vec<_>>()).map(|()| None)?
                }
            };
            if let Some(row) = repeat {
                return Err(self.duplicate(&batch, row));
            }
            for (values, column) in self.listed.iter_mut().filter(|_| is_fresh).flatten().zip(batch.columns()) {
                values.extend((0..column.len()).filter_map(|row| Scalar::from_array(column, row)));
            }
        }
        Ok(())
    }

    /// For each column of the key that can prune, what the new rows have in it.
    fn bounds(&mut self, fresh: &Rows) -> Vec<(Field, Predicate)> {
        let mut stats = FileStats::default();
        fresh.iter().for_each(|(file, _)| stats.merge(file.stats()));
        let mut listed = self.listed.take().into_iter().flatten();
        let bound = |column: &Field| {
            let bound = match listed.next() {
                _ if matches!(column.kind, Type::Float32 | Type::Float64) => return None,
                Some(values) => Predicate::one_of(column.id, values),
                None => within(column, &stats)?,
            };
            Some((column.clone(), bound))
        };
        self.key.fields.iter().filter_map(bound).collect()
    }
}
