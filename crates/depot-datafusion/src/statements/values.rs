//! `VALUES` straight to Arrow, with no query plan.
//!
//! Each value is converted to its column by itself. A plan would first bring all the values of a
//! column to one type, and lose digits on the way.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, BooleanArray, Float64Array, Int64Array, NullArray, RecordBatch, StringArray, UInt64Array,
};
use datafusion::arrow::compute::{concat, interleave};
use datafusion::arrow::datatypes::Schema;
use datafusion::common::plan_datafusion_err;
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{Expr, Query, SetExpr, UnaryOperator, Value, visit_expressions};
use depot_core::{Field, FieldIds, Type};

use super::Environment;
use crate::error::InLake;
use crate::sql::columns::{default_of, exact, is_default_keyword};
use crate::sql::plan::Planner;

/// The rows of a query that is nothing but `VALUES` with no subquery.
pub(super) fn plain_rows(query: &Query) -> Option<Vec<&[Expr]>> {
    let SetExpr::Values(values) = query.body.as_ref() else { return None };
    let is_subquery = |expr: &Expr| matches!(expr, Expr::Subquery(_) | Expr::InSubquery { .. } | Expr::Exists { .. });
    let found =
        visit_expressions(
            values,
            |expr| if is_subquery(expr) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) },
        );
    let is_plain =
        query.with.is_none() && query.order_by.is_none() && query.limit_clause.is_none() && query.fetch.is_none();
    (is_plain && found.is_continue()).then(|| values.rows.iter().map(|row| row.as_slice()).collect())
}

pub(super) fn batch(environment: &Environment<'_>, rows: &[&[Expr]], columns: &[&Field]) -> Result<RecordBatch> {
    let fields: Vec<_> = columns.iter().map(|field| field.to_arrow(FieldIds::Without).with_nullable(true)).collect();
    let array = |(index, field): (usize, &&Field)| column(environment, rows.iter().map(|row| &row[index]), field);
    let arrays = columns.iter().enumerate().map(array).collect::<Result<_>>()?;
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays)?)
}

/// The values of one column, sorted by their own types.
#[derive(Default)]
struct Groups {
    ints: Vec<i64>,
    floats: Vec<f64>,
    texts: Vec<String>,
    others: Vec<ArrayRef>,
}

const NULLS: usize = 0;
const INTS: usize = 1;
const FLOATS: usize = 2;
const TEXTS: usize = 3;
const OTHERS: usize = 4;

fn push<T>(group: usize, values: &mut Vec<T>, value: T) -> (usize, usize) {
    values.push(value);
    (group, values.len() - 1)
}

impl Groups {
    fn other(&mut self, value: ArrayRef, field: &Field) -> Result<(usize, usize)> {
        Ok(push(OTHERS, &mut self.others, depot_core::convert(&value, field).in_lake()?))
    }

    fn number(&mut self, text: String, field: &Field) -> Result<(usize, usize)> {
        if let Ok(value) = text.parse() {
            return Ok(push(INTS, &mut self.ints, value));
        }
        if matches!(field.kind, Type::Decimal { .. } | Type::Text | Type::Json) {
            return Ok(push(TEXTS, &mut self.texts, text));
        }
        if let Ok(value) = text.parse::<u64>() {
            return self.other(Arc::new(UInt64Array::from(vec![value])), field);
        }
        // A float would round a long number into a whole one that fits.
        if !matches!(field.kind, Type::Float32 | Type::Float64) && text.len() > 15 {
            return Ok(push(TEXTS, &mut self.texts, text));
        }
        let value = text.parse().ok().filter(|value: &f64| value.is_finite());
        Ok(push(
            FLOATS,
            &mut self.floats,
            value.ok_or_else(|| plan_datafusion_err!("the number {text} is out of range"))?,
        ))
    }
}

fn column<'a>(environment: &Environment<'_>, cells: impl Iterator<Item = &'a Expr>, field: &Field) -> Result<ArrayRef> {
    let (mut groups, mut places) = (Groups::default(), Vec::new());
    let default =
        field.write_default.is_some().then(|| default_of(field)).transpose()?.unwrap_or(Expr::value(Value::Null));
    for cell in cells.map(|cell| if is_default_keyword(cell) { &default } else { cell }) {
        let (sign, unsigned) = match cell {
            Expr::UnaryOp { op: UnaryOperator::Minus, expr } => ("-", expr.as_ref()),
            other => ("", other),
        };
        let literal = if let Expr::Value(literal) = unsigned { Some(&literal.value) } else { None };
        places.push(match (literal, cell) {
            (Some(Value::Number(digits, _)), _) => groups.number(format!("{sign}{digits}"), field)?,
            (Some(Value::Null), _) => (NULLS, 0),
            (Some(Value::SingleQuotedString(text)), Expr::Value(_)) => push(TEXTS, &mut groups.texts, text.clone()),
            (Some(Value::Boolean(value)), Expr::Value(_)) => {
                groups.other(Arc::new(BooleanArray::from(vec![*value])), field)?
            }
            _ => groups.other(Planner::new(environment.state()).constant(exact(cell.clone(), &field.kind))?, field)?,
        });
    }
    let others: Vec<&dyn Array> = groups.others.iter().map(AsRef::as_ref).collect();
    let arrays: [ArrayRef; 5] = [
        Arc::new(NullArray::new(1)),
        Arc::new(Int64Array::from(groups.ints)),
        Arc::new(Float64Array::from(groups.floats)),
        Arc::new(StringArray::from(groups.texts)),
        if others.is_empty() { Arc::new(NullArray::new(0)) } else { concat(&others)? },
    ];
    if let Some(only) = arrays[1..].iter().find(|array| array.len() == places.len()) {
        return depot_core::convert(only, field).in_lake();
    }
    let arrays = arrays.iter().map(|array| depot_core::convert(array, field).in_lake()).collect::<Result<Vec<_>>>()?;
    Ok(interleave(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>(), &places)?)
}
