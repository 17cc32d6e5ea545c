//! What a version changed, and how any two versions differ.

use std::fmt;
use std::sync::Arc;

use arrow::array::{BooleanArray, Int64Array, RecordBatch};
use arrow::compute::filter_record_batch;
use depot_format::{Field, FieldId, Schema};
use futures::stream::BoxStream;
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use roaring::RoaringTreemap;

use crate::delta::{Delta, Sameness, difference};
use crate::error::Cause;
use crate::rows::{Placed, Rows, read_placed};
use crate::{Result, Snapshot, View};

/// What happened to a row.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RowChange {
    /// Only the later version has it.
    Insert,
    /// Only the earlier version has it.
    Delete,
    /// It was updated, and these are its old values.
    UpdateBefore,
    /// It was updated, and these are its new values.
    UpdateAfter,
}

impl fmt::Display for RowChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            RowChange::Insert => "insert",
            RowChange::Delete => "delete",
            RowChange::UpdateBefore => "update_before",
            RowChange::UpdateAfter => "update_after",
        })
    }
}

/// Rows to which the same thing happened. The two sides of an update have the same id.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ChangedRows {
    /// What happened to all of these rows.
    pub change: RowChange,
    /// The id of each row, in the order of `rows`.
    pub row_ids: Int64Array,
    /// Their values: the old ones for a delete or the first side of an update, and else the new ones.
    pub rows: RecordBatch,
}

/// A column that two versions do not have alike. It is absent from one of them, or differs.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ColumnChange {
    /// The column in the earlier version. Absent if it was added.
    pub before: Option<Field>,
    /// The column in the later version. Absent if it was dropped.
    pub after: Option<Field>,
}

/// How two versions differ.
#[derive(Debug, Clone)]
pub struct Diff {
    snapshots: [Snapshot; 2],
    /// The columns that are compared, with the ids that they have on each side.
    schemas: [Arc<Schema>; 2],
    columns: Vec<ColumnChange>,
}

type Changes = BoxStream<'static, Result<ChangedRows>>;

impl Snapshot {
    /// What became of the rows of `earlier`, a version of the same dataset, shown with the columns of this
    /// or a later version. A derived version's rows have no lasting ids, so they are compared by value.
    pub fn changes_since(&self, earlier: Option<&Snapshot>, shown: &Schema) -> Changes {
        let (this, earlier, shown) = (self.clone(), earlier.cloned(), Arc::new(shown.relaxed()));
        let start = async move {
            let before = earlier.as_ref().map_or(&[][..], Snapshot::files);
            let mut delta = Delta::between(&this.view, before, this.files()).await?;
            if earlier.as_ref().is_some_and(|earlier| this.schema().can_read(earlier.schema())) {
                delta.cancel_unchanged(&this.view, &this).await?;
            }
            for (side, rows) in [(earlier.as_ref(), &delta.removed), (Some(&this), &delta.added)] {
                if let Some(side) = side.filter(|side| !rows.is_empty() && !shown.can_read(side.schema())) {
                    let problem =
                        "has a column whose type was changed later, so its rows cannot be shown with the others";
                    return Err(Cause::Refused(format!("{} {problem}; ask for fewer versions", side.version())).into());
                }
            }
            show(&this.view, delta, [shown.clone(), shown]).await
        };
        start.try_flatten_stream().boxed()
    }

    /// Compares `other` with this version, which is taken to be the later one. Columns are paired by id
    /// within one dataset, and else by name.
    pub fn diff_from(&self, other: &Snapshot) -> Diff {
        let is_same_dataset = self.version().dataset.id == other.version().dataset.id;
        let (mut olds, mut columns) = (other.schema().fields.clone(), Vec::new());
        let (mut befores, mut afters, mut unused) = (Vec::new(), Vec::new(), FieldId(0));
        for new in &self.schema().fields {
            let place = match is_same_dataset {
                true => olds.iter().position(|old| old.id == new.id),
                false => Schema::position_among(olds.iter().map(|old| old.name.as_str()), &new.name),
            };
            let (old, mut before) = (place.map(|place| olds.remove(place)), new.clone());
            if !is_same_dataset {
                take_ids(&mut before, old.as_ref(), &mut unused);
            }
            let shape = |field: &Field| (field.name.clone(), field.kind.to_string(), field.nullable);
            if old.as_ref().map(shape) != Some(shape(new)) {
                columns.push(ColumnChange { before: old.clone(), after: Some(new.clone()) });
            }
            let pair = match old {
                Some(old) if !before.can_read(&old) => {
                    let mut after = Field::new(new.id, &new.name, old.kind.clone(), true);
                    take_ids(&mut after, Some(new), &mut unused);
                    let before = Field::new(old.id, &new.name, old.kind, true);
                    (!new.kind.is_nested() && after.can_read(new)).then_some((before, after))
                }
                _ => Some((before, new.clone())),
            };
            befores.extend(pair.iter().map(|pair| pair.0.clone()));
            afters.extend(pair.map(|pair| pair.1));
        }
        columns.extend(olds.into_iter().map(|old| ColumnChange { before: Some(old), after: None }));
        let schemas = [befores, afters].map(|fields| Arc::new(Schema::new(fields).relaxed()));
        Diff { snapshots: [other.clone(), self.clone()], schemas, columns }
    }
}

/// Gives a field and its parts the ids and old-row defaults of those with their names in `other`.
fn take_ids(field: &mut Field, other: Option<&Field>, unused: &mut FieldId) {
    unused.0 -= 1;
    field.id = other.map_or(*unused, |other| other.id);
    field.initial_default = other.map_or(&field.initial_default, |other| &other.initial_default).clone();
    let parts = other.map(|other| other.kind.children()).unwrap_or_default();
    for child in field.kind.children_mut() {
        let same = parts.iter().find(|part| part.name == child.name).copied();
        take_ids(child, same, unused);
    }
}

impl Diff {
    /// The columns that were added or dropped, or that differ in name, type or whether they allow NULL.
    pub fn columns(&self) -> &[ColumnChange] {
        &self.columns
    }

    /// The columns of [`Diff::rows`]: those of the later version, but for any whose two types cannot be compared.
    pub fn schema(&self) -> &Arc<Schema> {
        &self.schemas[1]
    }

    /// The rows that one version has more often than the other.
    pub fn rows(&self) -> Changes {
        let Self { snapshots: [before, after], schemas, .. } = self.clone();
        let start = async move {
            let view = &after.view;
            // A file that both have can be skipped only if both read it alike.
            let mut delta = match schemas[0] == schemas[1] {
                true => Delta::between(view, before.files(), after.files()).await?,
                false => Delta {
                    removed: difference(view, before.files(), &[]).await?,
                    added: difference(view, after.files(), &[]).await?,
                },
            };
            for sameness in [Sameness::IdAndValues, Sameness::Values] {
                delta.cancel(view, [&schemas[0], &schemas[1]], sameness).await?;
            }
            show(view, delta, schemas).await
        };
        start.try_flatten_stream().boxed()
    }
}

async fn show(view: &View, delta: Delta, [old, new]: [Arc<Schema>; 2]) -> Result<Changes> {
    let updated = Arc::new(delta.updated_ids(view).await?);
    let side = |rows: Rows, schema: Arc<Schema>, changes: [RowChange; 2]| {
        let (view, updated) = (view.clone(), updated.clone());
        let batches = futures::stream::iter(rows).flat_map(move |(file, at)| read_placed(&view, &file, &schema, &at));
        batches.map_ok(move |placed| futures::stream::iter(split(&placed, &updated, changes))).try_flatten()
    };
    let removed = side(delta.removed, old, [RowChange::Delete, RowChange::UpdateBefore]);
    Ok(removed.chain(side(delta.added, new, [RowChange::Insert, RowChange::UpdateAfter])).boxed())
}

/// The rows that are not updated, and those that are.
fn split(placed: &Placed, updated: &RoaringTreemap, changes: [RowChange; 2]) -> Vec<Result<ChangedRows>> {
    let part = |(change, is_update): (RowChange, bool)| {
        let is_wanted = |id: &u64| updated.contains(*id) == is_update;
        let row_ids: Vec<i64> = placed.ids.iter().copied().filter(is_wanted).map(u64::cast_signed).collect();
        (!row_ids.is_empty()).then(|| {
            let wanted = BooleanArray::from(placed.ids.iter().map(is_wanted).collect::<Vec<_>>());
            Ok(ChangedRows { change, row_ids: row_ids.into(), rows: filter_record_batch(&placed.batch, &wanted)? })
        })
    };
    changes.into_iter().zip([false, true]).filter_map(part).collect()
}
