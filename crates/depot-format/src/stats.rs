//! Per-file column statistics.
//!
//! A bound that is present is true of every value that is neither NULL nor NaN. A bound that is
//! absent says nothing.

use std::collections::BTreeMap;

use arrow::array::{Array, AsArray, RecordBatch, StringViewArray, downcast_integer_array, downcast_temporal_array};
use arrow::compute as kernels;
use arrow::datatypes::{DataType, Decimal128Type, Float32Type, Float64Type};
use serde::{Deserialize, Serialize};

use crate::{FIELD_ID_KEY, FieldId, Scalar};

/// Longer text and binary bounds are shortened, and so no longer exact.
const LONGEST_BOUND: usize = 64;

/// What is known of one column of one file.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ColumnStats {
    /// How many of its values are NULL.
    pub nulls: u64,
    /// How many are NaN. It is 0 unless the column is a float.
    #[serde(default, skip_serializing_if = "is_default")]
    pub nans: u64,
    /// No value is less than this, apart from NULL and NaN. If it is absent, nothing is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min: Option<Scalar>,
    /// No value is greater than this, apart from NULL and NaN. If it is absent, nothing is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max: Option<Scalar>,
    /// The bounds may be values that no row has.
    #[serde(default, skip_serializing_if = "is_default")]
    pub loose: bool,
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The number of rows in a file, and the statistics of its top-level columns.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FileStats {
    /// How many rows the file has, including any that a version has deleted.
    pub rows: u64,
    /// By field id. Nothing is known of a column that is missing here.
    pub columns: BTreeMap<FieldId, ColumnStats>,
}

impl FileStats {
    /// The statistics of a batch whose fields carry their ids.
    #[doc(hidden)]
    pub fn of(batch: &RecordBatch) -> Self {
        let columns = batch.schema_ref().fields().iter().zip(batch.columns()).filter_map(|(field, array)| {
            let id = field.metadata().get(FIELD_ID_KEY)?.parse().ok()?;
            Some((FieldId(id), ColumnStats::of(array)))
        });
        Self { rows: batch.num_rows() as u64, columns: columns.collect() }
    }

    /// Makes these the statistics of both sets of rows.
    #[doc(hidden)]
    pub fn merge(&mut self, other: &FileStats) {
        if self.rows == 0 {
            self.clone_from(other);
        } else if other.rows > 0 {
            self.columns.retain(|id, _| other.columns.contains_key(id));
            for (id, mine) in &mut self.columns {
                mine.merge(self.rows, &other.columns[id], other.rows);
            }
            self.rows += other.rows;
        }
    }
}

/// The least and the greatest text. A view has the first four bytes, which rule nearly all others out.
fn text_bounds(array: &StringViewArray) -> Option<(&str, &str)> {
    let (views, first) = (array.views(), (0..array.len()).find(|row| array.is_valid(*row))?);
    let start = |view: u128| ((view >> 32) as u32).swap_bytes();
    let (mut min, mut max) = ((views[first], array.value(first)), (views[first], array.value(first)));
    for (row, &view) in views.iter().enumerate() {
        let (may_be_less, may_be_more) =
            ((start(view) <= start(min.0)) & (view != min.0), (start(view) >= start(max.0)) & (view != max.0));
        if (may_be_less | may_be_more) && array.is_valid(row) {
            let text = array.value(row);
            if may_be_less && text < min.1 {
                min = (view, text);
            } else if may_be_more && text > max.1 {
                max = (view, text);
            }
        }
    }
    Some((min.1, max.1))
}

impl ColumnStats {
    /// Whether any of the file's `rows` is neither NULL nor NaN.
    #[doc(hidden)]
    pub fn has_values(&self, rows: u64) -> bool {
        self.nulls.saturating_add(self.nans) < rows
    }

    fn merge(&mut self, rows: u64, other: &ColumnStats, other_rows: u64) {
        if !self.has_values(rows) {
            (self.min, self.max, self.loose) = (other.min.clone(), other.max.clone(), other.loose);
        } else if other.has_values(other_rows) {
            self.min = self.min.take().zip(other.min.as_ref()).map(|(a, b)| if *b < a { b.clone() } else { a });
            self.max = self.max.take().zip(other.max.as_ref()).map(|(a, b)| if *b > a { b.clone() } else { a });
            self.loose |= other.loose;
        }
        self.nulls += other.nulls;
        self.nans += other.nans;
    }

    fn of(array: &dyn Array) -> Self {
        let mut stats = Self { nulls: array.null_count() as u64, ..Self::default() };
        macro_rules! ints {
            ($array:expr) => {
                stats.set(kernels::min($array), kernels::max($array), |value| Scalar::Int(value.into()))
            };
        }
        match array.data_type() {
            DataType::Boolean => {
                let array = array.as_boolean();
                stats.set(kernels::min_boolean(array), kernels::max_boolean(array), Scalar::Bool);
            }
            DataType::Float32 => stats.set_floats(array.as_primitive::<Float32Type>().iter().flatten().map(f64::from)),
            DataType::Float64 => stats.set_floats(array.as_primitive::<Float64Type>().iter().flatten()),
            DataType::Decimal128(..) => {
                let array = array.as_primitive::<Decimal128Type>();
                stats.set(kernels::min(array), kernels::max(array), Scalar::Int);
            }
            DataType::Utf8View => {
                stats.set_text(text_bounds(array.as_string_view()));
            }
            DataType::BinaryView => {
                let array = array.as_binary_view();
                stats.set_bytes(kernels::min_binary_view(array).zip(kernels::max_binary_view(array)));
            }
            DataType::FixedSizeBinary(_) => {
                let array = array.as_fixed_size_binary();
                stats.set_bytes(kernels::min_fixed_size_binary(array).zip(kernels::max_fixed_size_binary(array)));
            }
            kind if kind.is_integer() => downcast_integer_array!(array => ints!(array), _ => {}),
            _ => downcast_temporal_array!(array => ints!(array), _ => {}),
        }
        stats
    }

    fn set<T>(&mut self, min: Option<T>, max: Option<T>, wrap: impl Fn(T) -> Scalar) {
        (self.min, self.max) = (min.map(&wrap), max.map(&wrap));
    }

    fn set_floats(&mut self, values: impl Iterator<Item = f64>) {
        let mut bounds: Option<(f64, f64)> = None;
        for value in values {
            if value.is_nan() {
                self.nans += 1;
                continue;
            }
            let (min, max) = bounds.get_or_insert((value, value));
            *min = std::cmp::min_by(*min, value, f64::total_cmp);
            *max = std::cmp::max_by(*max, value, f64::total_cmp);
        }
        self.set(bounds.map(|(min, _)| min), bounds.map(|(_, max)| max), Scalar::Float);
    }

    fn set_text(&mut self, bounds: Option<(&str, &str)>) {
        let Some((min, max)) = bounds else { return };
        self.loose = min.len().max(max.len()) > LONGEST_BOUND;
        self.min = Some(Scalar::Text(min[..min.floor_char_boundary(LONGEST_BOUND)].to_owned()));
        self.max = if max.len() <= LONGEST_BOUND {
            Some(Scalar::Text(max.to_owned()))
        } else {
            let prefix = &max[..max.floor_char_boundary(LONGEST_BOUND)];
            prefix.char_indices().rev().find_map(|(at, last)| {
                char::from_u32(u32::from(last) + 1).map(|raised| Scalar::Text(format!("{}{raised}", &prefix[..at])))
            })
        };
    }

    fn set_bytes(&mut self, bounds: Option<(&[u8], &[u8])>) {
        let Some((min, max)) = bounds else { return };
        self.loose = min.len().max(max.len()) > LONGEST_BOUND;
        self.min = Some(Scalar::Bytes(min[..min.len().min(LONGEST_BOUND)].to_vec()));
        self.max = if max.len() <= LONGEST_BOUND {
            Some(Scalar::Bytes(max.to_vec()))
        } else {
            let raisable = max[..LONGEST_BOUND].iter().rposition(|byte| *byte < u8::MAX);
            raisable.map(|at| Scalar::Bytes([&max[..at], &[max[at] + 1]].concat()))
        };
    }
}

#[cfg(test)]
mod tests {
    use super::{StringViewArray, kernels, text_bounds};

    #[test]
    fn the_bounds_of_text_are_those_that_arrow_finds() {
        let long = ["abcd is too long to be inline", "abcd is too long to be inlined"];
        let texts = [None].into_iter().chain(["", "a", "a\0", "abcd", "abcde", "é"].into_iter().chain(long).map(Some));
        let texts: Vec<_> = texts.collect();
        for number in 0..texts.len().pow(4) {
            let array: StringViewArray = (0..4).map(|row| texts[number / texts.len().pow(row) % texts.len()]).collect();
            assert_eq!(text_bounds(&array), kernels::min_string_view(&array).zip(kernels::max_string_view(&array)));
        }
    }
}
