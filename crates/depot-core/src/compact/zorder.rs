//! Z-order keys. Each column's value becomes its rank in a sample, so that types and skew do not matter, and the
//! bits of the ranks take turns.

use std::sync::Arc;

use arrow::array::{BinaryBuilder, RecordBatch};
use arrow::row::{OwnedRow, RowConverter, SortField};
use depot_format::{FieldId, FieldIds, Schema};
use futures::TryStreamExt;

use crate::rows::{Rows, count, read_at};
use crate::write::arrange::ComputedKey;
use crate::{Result, View};

const SAMPLE: u64 = 4096;
const BITS: usize = 12;

/// The key for batches of `schema` that have these rows.
pub(super) async fn key(view: &View, schema: &Schema, columns: &[FieldId], rows: &Rows) -> Result<ComputedKey> {
    let (stride, mut axes) = (count(rows).div_ceil(SAMPLE).max(1) as usize, Vec::new());
    for (place, field) in schema.fields.iter().enumerate().filter(|(_, field)| columns.contains(&field.id)) {
        let converter = RowConverter::new(vec![SortField::new(field.to_arrow(FieldIds::Without).data_type().clone())])?;
        let (column, mut sample) = (Arc::new(Schema::new(vec![field.clone()])), Vec::<OwnedRow>::new());
        for (file, positions) in rows {
            let mut batches = read_at(view, file, column.clone(), &positions.iter().step_by(stride).collect());
            while let Some(batch) = batches.try_next().await? {
                sample.extend(converter.convert_columns(batch.columns())?.iter().map(|row| row.owned()));
            }
        }
        sample.sort();
        axes.push((place, converter, sample));
    }
    Ok(Box::new(move |batch: &RecordBatch| {
        let mut ranks = Vec::new();
        for (place, converter, sample) in &axes {
            let values = converter.convert_columns(std::slice::from_ref(batch.column(*place)))?;
            let rank = |value| (sample.partition_point(|it| it.row() < value) << BITS) / (sample.len() + 1);
            ranks.push(values.iter().map(rank).collect::<Vec<usize>>());
        }
        let (mut keys, mut key) = (BinaryBuilder::new(), vec![0_u8; (ranks.len() * BITS).div_ceil(8)]);
        for row in 0..batch.num_rows() {
            key.fill(0);
            let bits = (0..BITS).rev().flat_map(|bit| ranks.iter().map(move |axis| axis[row] >> bit & 1));
            bits.enumerate().for_each(|(at, bit)| key[at / 8] |= (bit as u8) << (7 - at % 8));
            keys.append_value(&key);
        }
        Ok(Arc::new(keys.finish()))
    }))
}
