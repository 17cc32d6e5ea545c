//! Filters in a form that needs no engine.
//!
//! A predicate may match more rows than the filter it was made from, never fewer. It has no
//! negation, so that [`Predicate::Any`] can stand for whatever an engine cannot translate.

use std::cmp::Ordering;

use crate::{ColumnStats, FieldId, FileStats, PartitionValue, Scalar, Schema, Transform};

/// How a column compares with a value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Comparison {
    /// `column = value`.
    Eq,
    /// `column <> value`.
    NotEq,
    /// `column < value`.
    Lt,
    /// `column <= value`.
    LtEq,
    /// `column > value`.
    Gt,
    /// `column >= value`.
    GtEq,
}

impl Comparison {
    /// Whether a value that orders so against the operand passes.
    #[doc(hidden)]
    pub fn accepts(self, order: Ordering) -> bool {
        match self {
            Comparison::Eq => order.is_eq(),
            Comparison::NotEq => order.is_ne(),
            Comparison::Lt => order.is_lt(),
            Comparison::LtEq => order.is_le(),
            Comparison::Gt => order.is_gt(),
            Comparison::GtEq => order.is_ge(),
        }
    }
}

/// A condition on the top-level columns of a row.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Predicate {
    /// Matches every row.
    Any,
    /// Every part matches. With no parts, this matches every row.
    And(Vec<Predicate>),
    /// With no parts, this matches nothing.
    Or(Vec<Predicate>),
    /// The column, on the left, compares so with the value. NULL never does.
    Compare(FieldId, Comparison, Scalar),
    /// The column is one of these values. Make it with [`Predicate::one_of`], which puts them in order.
    #[non_exhaustive]
    In(FieldId, Vec<Scalar>),
    /// The column is NULL.
    IsNull(FieldId),
    /// The column has a value, which may be NaN.
    IsNotNull(FieldId),
}

impl Predicate {
    /// Matches the rows in which a column is one of these values.
    pub fn one_of(column: FieldId, mut values: Vec<Scalar>) -> Self {
        let class = values.first().map(std::mem::discriminant);
        // Floats have no order that all engines share.
        if values.iter().any(|it| matches!(it, Scalar::Float(_)) || Some(std::mem::discriminant(it)) != class) {
            return Self::Or(values.into_iter().map(|value| Self::Compare(column, Comparison::Eq, value)).collect());
        }
        values.sort_by(|a, b| a.partial_cmp(b).unwrap_or(Ordering::Equal));
        values.dedup();
        Self::In(column, values)
    }

    /// False only if no row with these partition values can match. Bounds tell as much as the values of
    /// the transforms that keep order, so this adds buckets, and text that is too long for a bound.
    #[doc(hidden)]
    pub fn may_match_partition(&self, partition: &[PartitionValue], schema: &Schema) -> bool {
        let may_equal = |id: &FieldId, value: &Scalar| {
            partition.iter().filter(|level| level.field.source == *id).all(|level| {
                let is_inexact = level.field.transform == Transform::Identity && matches!(value, Scalar::Float(_));
                let expected = schema.field(*id).and_then(|field| level.field.transform.apply(value, &field.kind));
                is_inexact || expected.is_none() || expected == level.value
            })
        };
        match self {
            _ if partition.is_empty() => true,
            Predicate::And(parts) => parts.iter().all(|part| part.may_match_partition(partition, schema)),
            Predicate::Or(parts) => parts.iter().any(|part| part.may_match_partition(partition, schema)),
            Predicate::Compare(id, Comparison::Eq, value) => may_equal(id, value),
            Predicate::In(id, values) => values.iter().any(|value| may_equal(id, value)),
            _ => true,
        }
    }

    /// False only if no row of a file with these statistics can match.
    #[doc(hidden)]
    pub fn may_match(&self, file: &FileStats) -> bool {
        let column = |id, test: &dyn Fn(&ColumnStats) -> bool| file.columns.get(id).is_none_or(test);
        match self {
            Predicate::Any => true,
            Predicate::And(parts) => parts.iter().all(|part| part.may_match(file)),
            Predicate::Or(parts) => parts.iter().any(|part| part.may_match(file)),
            Predicate::In(id, values) => column(id, &|stats| {
                let first = values.partition_point(|value| stats.min.as_ref().is_some_and(|min| value < min));
                stats.has_values(file.rows)
                    && values.get(first).is_some_and(|it| within_bounds(stats, Comparison::Eq, it))
            }),
            Predicate::IsNull(id) => column(id, &|stats| stats.nulls > 0),
            Predicate::IsNotNull(id) => column(id, &|stats| stats.nulls < file.rows),
            Predicate::Compare(id, comparison, value) => column(id, &|stats| {
                // Engines disagree on where NaN sorts, so a file that has one is always read.
                stats.nans > 0 || stats.has_values(file.rows) && within_bounds(stats, *comparison, value)
            }),
        }
    }
}

fn within_bounds(stats: &ColumnStats, comparison: Comparison, value: &Scalar) -> bool {
    let may =
        |bound: &Option<Scalar>, test: Comparison| bound.as_ref().is_none_or(|bound| may_hold(bound, test, value));
    match comparison {
        Comparison::Eq => may(&stats.min, Comparison::LtEq) && may(&stats.max, Comparison::GtEq),
        Comparison::NotEq => may(&stats.min, comparison) || may(&stats.max, comparison),
        Comparison::Lt | Comparison::LtEq => may(&stats.min, comparison),
        Comparison::Gt | Comparison::GtEq => may(&stats.max, comparison),
    }
}

/// Whether any engine could find `left comparison right` true. They differ on NaN and on -0.0.
pub(crate) fn may_hold(left: &Scalar, comparison: Comparison, right: &Scalar) -> bool {
    let by_total_order = left.partial_cmp(right).is_none_or(|order| comparison.accepts(order));
    by_total_order
        || matches!((left, right), (Scalar::Float(a), Scalar::Float(b))
            if a.partial_cmp(b).is_none_or(|order| comparison.accepts(order)))
}
