//! Single values, as bounds, defaults and predicates hold them.
//!
//! A scalar has one of five classes, and a widened type keeps its class, so that bounds written
//! before a column was widened stay true.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Decimal128Array, FixedSizeBinaryArray, Float64Array,
    Int32Array, Int64Array, StringArray, UInt64Array, downcast_integer_array, downcast_temporal_array,
};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Decimal128Type, Float32Type, Float64Type};
use serde::{Deserialize, Serialize};

/// A value that is not NULL.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Scalar {
    /// A boolean. `false` orders first.
    Bool(bool),
    /// An integer, the unscaled digits of a decimal, or a date or time in its type's unit.
    Int(#[serde(with = "as_text")] i128),
    /// A float of either width. A 32-bit one is converted exactly.
    Float(#[serde(with = "as_text")] f64),
    /// Text or JSON. It orders by its UTF-8 bytes.
    Text(String),
    /// Binary data or a UUID. It orders by unsigned bytes.
    Bytes(#[serde(with = "hex")] Vec<u8>),
}

/// Numbers are JSON strings, because many JSON readers round past 53 bits and none reads NaN.
mod as_text {
    use std::fmt::{Debug, Display};
    use std::str::FromStr;

    use serde::{Deserialize, Deserializer, Serializer, de};

    pub fn serialize<T: Debug, S: Serializer>(value: &T, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{value:?}"))
    }

    pub fn deserialize<'de, T: FromStr<Err: Display>, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

impl PartialEq for Scalar {
    fn eq(&self, other: &Self) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}

/// Values of different classes do not compare. Floats are in IEEE 754's total order.
impl PartialOrd for Scalar {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Scalar::Bool(a), Scalar::Bool(b)) => Some(a.cmp(b)),
            (Scalar::Int(a), Scalar::Int(b)) => Some(a.cmp(b)),
            (Scalar::Float(a), Scalar::Float(b)) => Some(a.total_cmp(b)),
            (Scalar::Text(a), Scalar::Text(b)) => Some(a.cmp(b)),
            (Scalar::Bytes(a), Scalar::Bytes(b)) => Some(a.cmp(b)),
            _ => None,
        }
    }
}

impl Scalar {
    /// The value at `row`, or `None` for NULL and for nested types.
    pub fn from_array(array: &dyn Array, row: usize) -> Option<Self> {
        if array.is_null(row) {
            return None;
        }
        Some(match array.data_type() {
            DataType::Boolean => Scalar::Bool(array.as_boolean().value(row)),
            DataType::Float32 => Scalar::Float(array.as_primitive::<Float32Type>().value(row).into()),
            DataType::Float64 => Scalar::Float(array.as_primitive::<Float64Type>().value(row)),
            DataType::Decimal128(..) => Scalar::Int(array.as_primitive::<Decimal128Type>().value(row)),
            DataType::Utf8 => Scalar::Text(array.as_string::<i32>().value(row).to_owned()),
            DataType::Utf8View => Scalar::Text(array.as_string_view().value(row).to_owned()),
            DataType::Binary => Scalar::Bytes(array.as_binary::<i32>().value(row).to_vec()),
            DataType::BinaryView => Scalar::Bytes(array.as_binary_view().value(row).to_vec()),
            DataType::FixedSizeBinary(_) => Scalar::Bytes(array.as_fixed_size_binary().value(row).to_vec()),
            kind if kind.is_integer() => {
                downcast_integer_array!(array => Scalar::Int(array.value(row).into()), _ => return None)
            }
            _ => downcast_temporal_array!(array => Scalar::Int(array.value(row).into()), _ => return None),
        })
    }

    /// An array of this one value, or `None` if it is no value of that type.
    pub fn to_array(&self, kind: &DataType) -> Option<ArrayRef> {
        let plain: ArrayRef = match (self, kind) {
            (Scalar::Bool(value), DataType::Boolean) => Arc::new(BooleanArray::from(vec![*value])),
            (Scalar::Int(value), DataType::Decimal128(precision, scale)) => {
                Arc::new(Decimal128Array::from(vec![*value]).with_precision_and_scale(*precision, *scale).ok()?)
            }
            (Scalar::Int(value), DataType::UInt64) => Arc::new(UInt64Array::from(vec![u64::try_from(*value).ok()?])),
            (Scalar::Int(value), DataType::Date32) => Arc::new(Int32Array::from(vec![i32::try_from(*value).ok()?])),
            (Scalar::Int(value), _) if kind.is_integer() || kind.is_temporal() => {
                Arc::new(Int64Array::from(vec![i64::try_from(*value).ok()?]))
            }
            (Scalar::Float(value), _) if kind.is_floating() => Arc::new(Float64Array::from(vec![*value])),
            (Scalar::Text(value), DataType::Utf8 | DataType::Utf8View) => {
                Arc::new(StringArray::from(vec![value.as_str()]))
            }
            (Scalar::Bytes(value), DataType::Binary | DataType::BinaryView) => {
                Arc::new(BinaryArray::from(vec![value.as_slice()]))
            }
            (Scalar::Bytes(value), DataType::FixedSizeBinary(_)) => {
                Arc::new(FixedSizeBinaryArray::try_from_iter([value].into_iter()).ok()?)
            }
            _ => return None,
        };
        cast_with_options(&plain, kind, &CastOptions { safe: false, ..CastOptions::default() }).ok()
    }
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::TimeUnit;

    use super::*;

    #[test]
    fn extreme_values_survive_json_and_arrow() {
        let cases = [
            (Scalar::Int(10_i128.pow(38) - 1), DataType::Decimal128(38, 2)),
            (Scalar::Int(u64::MAX.into()), DataType::UInt64),
            (Scalar::Int(-1), DataType::Timestamp(TimeUnit::Nanosecond, Some("UTC".into()))),
            (Scalar::Int(-719_162), DataType::Date32),
            (Scalar::Float(f64::NEG_INFINITY), DataType::Float64),
            (Scalar::Float(-0.0), DataType::Float64),
            (Scalar::Float(5e-324), DataType::Float64),
            (Scalar::Float(0.3_f32.into()), DataType::Float32),
            (Scalar::Text("\0é\"".into()), DataType::Utf8View),
            (Scalar::Bytes(vec![0xff; 16]), DataType::FixedSizeBinary(16)),
        ];
        for (value, kind) in cases {
            let back: Scalar = serde_json::from_str(&serde_json::to_string(&value).unwrap()).unwrap();
            assert_eq!(Scalar::from_array(&back.to_array(&kind).unwrap(), 0), Some(value));
        }
        assert!(Scalar::Int(300).to_array(&DataType::Int8).is_none());
    }
}
