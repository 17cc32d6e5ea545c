//! Partition transforms. They are Iceberg's, so that its readers can prune by the same values.

use serde::{Deserialize, Serialize};

use crate::{FieldId, Scalar, Type};

/// One level of partitioning.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PartitionField {
    /// The top-level column whose values are transformed.
    pub source: FieldId,
    /// How they become partition values.
    pub transform: Transform,
}

/// How a column's value becomes a partition value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Transform {
    /// The value itself, of any type that is not nested.
    Identity,
    /// Whole years since 1970, of a date or a timestamp.
    Year,
    /// Whole months since January 1970, of a date or a timestamp.
    Month,
    /// Whole days since 1970-01-01, of a date or a timestamp.
    Day,
    /// Whole hours since 1970-01-01 00:00, of a timestamp.
    Hour,
    /// The value's 32-bit Murmur3 hash without its sign bit, modulo this number of buckets.
    Bucket(u32),
    /// An integer or unscaled decimal rounded down to a multiple of this, or this many first characters or bytes.
    Truncate(u32),
}

/// How many of a timestamp's units make a microsecond.
fn per_microsecond(kind: &Type) -> Option<i128> {
    match kind {
        Type::Timestamp | Type::TimestampTz => Some(1),
        Type::TimestampNs | Type::TimestampTzNs => Some(1000),
        _ => None,
    }
}

impl Transform {
    /// The transform of a column, as SQL writes it.
    #[doc(hidden)]
    pub fn call(self, column: &str) -> String {
        match self {
            Transform::Identity => column.to_owned(),
            Transform::Year => format!("year({column})"),
            Transform::Month => format!("month({column})"),
            Transform::Day => format!("day({column})"),
            Transform::Hour => format!("hour({column})"),
            Transform::Bucket(count) => format!("bucket({count}, {column})"),
            Transform::Truncate(width) => format!("truncate({width}, {column})"),
        }
    }

    /// Whether it is defined for a type.
    #[doc(hidden)]
    pub fn accepts(self, kind: &Type) -> bool {
        let is_timestamp = per_microsecond(kind).is_some();
        let has_width =
            kind.integer_range().is_some() || matches!(kind, Type::Decimal { .. } | Type::Text | Type::Binary);
        match self {
            Transform::Identity => !kind.is_nested(),
            Transform::Year | Transform::Month | Transform::Day => is_timestamp || *kind == Type::Date,
            Transform::Hour => is_timestamp,
            Transform::Bucket(count) => {
                count > 0 && (has_width || is_timestamp || matches!(kind, Type::Date | Type::Time | Type::Uuid))
            }
            Transform::Truncate(width) => width > 0 && has_width,
        }
    }

    /// The partition value of a value of a type, or `None` where the transform is not defined.
    #[doc(hidden)]
    pub fn apply(self, value: &Scalar, kind: &Type) -> Option<Scalar> {
        const HOUR: i128 = 3_600_000_000;
        let days = |value: i128| per_microsecond(kind).map_or(value, |unit| value.div_euclid(unit * 24 * HOUR));
        Some(match (self, value) {
            _ if !self.accepts(kind) => return None,
            (Transform::Identity, _) => value.clone(),
            (Transform::Year, Scalar::Int(value)) => Scalar::Int(months(days(*value)).div_euclid(12)),
            (Transform::Month, Scalar::Int(value)) => Scalar::Int(months(days(*value))),
            (Transform::Day, Scalar::Int(value)) => Scalar::Int(days(*value)),
            (Transform::Hour, Scalar::Int(value)) => Scalar::Int(value.div_euclid(per_microsecond(kind)? * HOUR)),
            (Transform::Bucket(count), _) => Scalar::Int(((hash(value, kind)? & 0x7fff_ffff) % count).into()),
            (Transform::Truncate(width), Scalar::Int(value)) => {
                Scalar::Int(value.saturating_sub(value.rem_euclid(width.into())))
            }
            (Transform::Truncate(width), Scalar::Text(text)) => {
                Scalar::Text(text.chars().take(width as usize).collect())
            }
            (Transform::Truncate(width), Scalar::Bytes(bytes)) => {
                Scalar::Bytes(bytes[..bytes.len().min(width as usize)].to_vec())
            }
            _ => return None,
        })
    }
}

/// Whole months since January 1970. The calendar repeats every 400 years, which brings any day into range.
fn months(days: i128) -> i128 {
    use chrono::Datelike;
    const CYCLE: i128 = 146_097;
    let date = chrono::NaiveDate::from_epoch_days(days.rem_euclid(CYCLE) as i32).unwrap_or_default();
    days.div_euclid(CYCLE) * 4800 + i128::from(date.year() - 1970) * 12 + i128::from(date.month0())
}

fn hash(value: &Scalar, kind: &Type) -> Option<u32> {
    let murmur = |mut bytes: &[u8]| murmur3::murmur3_32(&mut bytes, 0).ok();
    match (value, kind) {
        (Scalar::Int(value), Type::Decimal { .. }) => {
            let repeats_of_sign = if *value < 0 { value.leading_ones() } else { value.leading_zeros() } - 1;
            murmur(&value.to_be_bytes()[repeats_of_sign as usize / 8..])
        }
        (Scalar::Int(value), _) => murmur(&value.div_euclid(per_microsecond(kind).unwrap_or(1)).to_le_bytes()[..8]),
        (Scalar::Text(text), _) => murmur(text.as_bytes()),
        (Scalar::Bytes(bytes), _) => murmur(bytes),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hashes_are_those_of_icebergs_specification() {
        let decimal = Type::Decimal { precision: 9, scale: 2 };
        for (value, kind, expected) in [
            (Scalar::Int(34), Type::Int32, 2_017_239_379),
            (Scalar::Int(34), Type::Int64, 2_017_239_379),
            (Scalar::Int(1420), decimal, -500_754_589),
            (Scalar::Int(17_486), Type::Date, -653_330_422),
            (Scalar::Int(1_510_871_468_000_000), Type::Timestamp, -2_047_944_441),
            (Scalar::Int(1_510_871_468_000_001_001), Type::TimestampNs, -1_207_196_810),
            (Scalar::Text("iceberg".into()), Type::Text, 1_210_000_089),
            (Scalar::Bytes(vec![0, 1, 2, 3]), Type::Binary, -188_683_207),
        ] {
            assert_eq!(hash(&value, &kind).map(u32::cast_signed), Some(expected), "{value:?}");
        }
    }

    #[test]
    fn times_and_numbers_round_down() {
        let apply = |transform: Transform, value, kind| transform.apply(&Scalar::Int(value), &kind);
        for transform in [Transform::Year, Transform::Month, Transform::Day, Transform::Hour] {
            assert_eq!(apply(transform, -1, Type::TimestampNs), Some(Scalar::Int(-1)));
            assert_eq!(apply(transform, 0, Type::Timestamp), Some(Scalar::Int(0)));
        }
        assert_eq!(apply(Transform::Month, 17_486, Type::Date), Some(Scalar::Int(47 * 12 + 10)));
        assert_eq!(apply(Transform::Year, i32::MAX.into(), Type::Date), Some(Scalar::Int(5_881_580 - 1970)));
        assert_eq!(apply(Transform::Truncate(10), -1, Type::Int8), Some(Scalar::Int(-10)));
        assert_eq!(apply(Transform::Hour, 0, Type::Date), None);
    }
}
