//! Putting rows in the order of a table's partitions and sort keys, so that one file is open at a time
//! however many partitions there are.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, Decimal128Array, RecordBatch, StringArray};
use arrow::compute::{SortOptions, partition};
use arrow::datatypes::{Field as ArrowField, Schema as ArrowSchema};
use depot_format::{PartitionField, PartitionValue, Scalar, Schema, Transform, Type};

use crate::Result;
use crate::error::Cause;
use crate::sorter::Sorter;

/// Rows that share their partition values.
pub(super) type Part = (Vec<PartitionValue>, RecordBatch);

/// Gives each row what it is sorted by, in place of the sort order of the table.
pub(crate) type ComputedKey = Box<dyn Fn(&RecordBatch) -> Result<ArrayRef> + Send + Sync>;

/// It sorts batches that have one more column for each level of partitioning, and one for a computed key.
pub(crate) struct Arranger {
    /// Each level, and the place and type of its source.
    levels: Vec<(PartitionField, usize, Type)>,
    width: usize,
    computed: Option<ComputedKey>,
    sorter: Sorter,
}

fn transformed(transform: Transform, column: &ArrayRef, kind: &Type) -> ArrayRef {
    let values = (0..column.len()).map(|row| transform.apply(&Scalar::from_array(column, row)?, kind));
    match (transform, kind) {
        (Transform::Identity, _) => column.clone(),
        (Transform::Truncate(_), Type::Text) => Arc::new(
            values.map(|it| if let Scalar::Text(text) = it? { Some(text) } else { None }).collect::<StringArray>(),
        ),
        (Transform::Truncate(_), Type::Binary) => Arc::new(
            values.map(|it| if let Scalar::Bytes(bytes) = it? { Some(bytes) } else { None }).collect::<BinaryArray>(),
        ),
        _ => Arc::new(
            values
                .map(|it| if let Scalar::Int(number) = it? { Some(number) } else { None })
                .collect::<Decimal128Array>(),
        ),
    }
}

impl Arranger {
    /// `None` if the schema leaves rows in the order in which they come.
    pub fn of(schema: &Schema, computed: Option<ComputedKey>) -> Result<Option<Self>> {
        let place = |id| {
            let place = schema.fields.iter().position(|field| field.id == id);
            place.ok_or_else(|| Cause::Inconsistent(format!("a table is arranged by field {id}, which it lacks")))
        };
        let (width, mut levels, mut keys) = (schema.fields.len(), Vec::new(), Vec::new());
        for level in &schema.partitioning {
            keys.push((width + levels.len(), SortOptions::default()));
            levels.push((*level, place(level.source)?, schema.fields[place(level.source)?].kind.clone()));
        }
        keys.extend(computed.is_some().then_some((width + levels.len(), SortOptions::default())));
        for key in &schema.sort {
            keys.push((place(key.source)?, SortOptions::new(key.descending, key.nulls_first)));
        }
        Ok((!keys.is_empty()).then(|| Self { levels, width, computed, sorter: Sorter::new(keys) }))
    }

    pub(super) fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        let (mut fields, mut columns) = (batch.schema_ref().fields().to_vec(), batch.columns().to_vec());
        let levels =
            self.levels.iter().map(|(level, place, kind)| transformed(level.transform, batch.column(*place), kind));
        for values in levels.chain(self.computed.as_ref().map(|key| key(batch)).transpose()?) {
            fields.push(Arc::new(ArrowField::new("", values.data_type().clone(), true)));
            columns.push(values);
        }
        self.sorter.push(&RecordBatch::try_new(Arc::new(ArrowSchema::new(fields)), columns)?)
    }

    /// All the rows in order, a batch at a time, cut where the partition changes.
    pub(super) fn finish(self) -> Result<impl Iterator<Item = Result<Vec<Part>>> + Send> {
        let Self { levels, width, sorter, .. } = self;
        Ok(sorter.finish()?.map(move |batch| {
            let batch = batch?;
            let (rows, values) =
                (batch.project(&(0..width).collect::<Vec<_>>())?, &batch.columns()[width..width + levels.len()]);
            if values.is_empty() {
                return Ok(vec![(Vec::new(), rows)]);
            }
            let part = |range: std::ops::Range<usize>| {
                let value = |((field, ..), column): (&(_, _, _), &ArrayRef)| PartitionValue {
                    field: *field,
                    value: Scalar::from_array(column, range.start),
                };
                (levels.iter().zip(values).map(value).collect(), rows.slice(range.start, range.len()))
            };
            Ok(partition(values)?.ranges().into_iter().map(part).collect())
        }))
    }
}
