//! A digest of rows that does not depend on their order or on how they are split into batches.
//!
//! It tells an accidental difference between two computations; it does not resist forgery.

use std::fmt;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::DataType;
use xxhash_rust::xxh3::xxh3_64_with_seed as hash;

/// The sum of the hashes of the rows seen so far.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[doc(hidden)]
pub struct Digest(u64);

impl Digest {
    /// Adds the rows of a batch that has the Arrow types of a Depot schema. Reserved columns do not count.
    pub fn add(&mut self, batch: &RecordBatch) {
        self.0 = self.0.wrapping_add(sum(batch));
    }

    /// Adds the rows that another has seen.
    pub fn merge(&mut self, other: Self) {
        self.0 = self.0.wrapping_add(other.0);
    }

    /// Takes out rows that were added.
    pub fn remove(&mut self, batch: &RecordBatch) {
        self.0 = self.0.wrapping_sub(sum(batch));
    }

    /// Reads what [`Display`](fmt::Display) wrote.
    pub fn parse(text: &str) -> Option<Self> {
        u64::from_str_radix(text.strip_prefix("xxh3-sum:")?, 16).ok().map(Self)
    }
}

fn sum(batch: &RecordBatch) -> u64 {
    let (mut rows, columns) = (vec![0; batch.num_rows()], batch.schema_ref().fields().iter().zip(batch.columns()));
    columns
        .filter(|(field, _)| !field.name().starts_with(crate::RESERVED_PREFIX))
        .for_each(|(_, column)| mix(column, &mut rows));
    rows.into_iter().fold(0, u64::wrapping_add)
}

/// A hash of each row of columns that have Depot's Arrow types, wide enough to stand for the row.
pub fn row_hashes(columns: &[ArrayRef], rows: usize) -> Vec<u128> {
    let [high, low] = [0, 0x9e37_79b9_7f4a_7c15].map(|seed| {
        let mut hashes = vec![seed; rows];
        columns.iter().for_each(|column| mix(column, &mut hashes));
        hashes
    });
    high.into_iter().zip(low).map(|(high, low)| u128::from(high) << 64 | u128::from(low)).collect()
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "xxh3-sum:{:016x}", self.0)
    }
}

fn mix(array: &dyn Array, rows: &mut [u64]) {
    fn each(array: &dyn Array, rows: &mut [u64], value: impl Fn(usize, u64) -> u64) {
        let nulls = array.nulls();
        for (row, seed) in rows.iter_mut().enumerate() {
            *seed = if nulls.is_some_and(|it| it.is_null(row)) { hash(&[], !*seed) } else { value(row, *seed) };
        }
    }
    fn runs(array: &dyn Array, rows: &mut [u64], offsets: &[i32], items: &dyn Array) {
        let mut hashes = vec![0; items.len()];
        mix(items, &mut hashes);
        each(array, rows, |row, seed| {
            let run = &hashes[offsets[row] as usize..offsets[row + 1] as usize];
            run.iter().fold(hash(&[], seed), |seed, item| hash(&item.to_le_bytes(), seed))
        });
    }
    macro_rules! bytes {
        ($typed:expr) => {{
            let typed = $typed;
            each(array, rows, |row, seed| hash(typed.value(row).as_ref(), seed))
        }};
    }
    match array.data_type() {
        DataType::Boolean => each(array, rows, |row, seed| hash(&[array.as_boolean().value(row).into()], seed)),
        DataType::Utf8 => bytes!(array.as_string::<i32>()),
        DataType::Utf8View => bytes!(array.as_string_view()),
        DataType::Binary => bytes!(array.as_binary::<i32>()),
        DataType::BinaryView => bytes!(array.as_binary_view()),
        DataType::FixedSizeBinary(_) => bytes!(array.as_fixed_size_binary()),
        DataType::List(_) => runs(array, rows, array.as_list::<i32>().offsets(), array.as_list::<i32>().values()),
        DataType::Map(..) => runs(array, rows, array.as_map().offsets(), array.as_map().entries()),
        DataType::Struct(_) => {
            // Without a mark of its own, a struct of one NULL would hash as a NULL does.
            let mut inner: Vec<u64> = rows.iter().map(|seed| hash(&[], *seed)).collect();
            for child in array.as_struct().columns() {
                mix(child, &mut inner);
            }
            each(array, rows, |row, _| inner[row]);
        }
        fixed => {
            let (data, width) = (array.to_data(), fixed.primitive_width().unwrap_or(0));
            let values = data.buffers().first().map_or(&[][..], |buffer| &buffer[data.offset() * width..]);
            each(array, rows, |row, seed| hash(&values[row * width..][..width], seed));
        }
    }
}
