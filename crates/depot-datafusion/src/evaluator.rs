//! Evaluating checks and defaults. They have DataFusion's own functions, whatever context writes to the table.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ExprSchemable, Volatility};
use depot_core::{BoxError, Compiled, EraseOptions, Evaluator, Field, Timestamp};

use crate::plain_error;
use crate::sql::columns::{default_of, named_in, parse_expr, parse_expr_from};
use crate::sql::parse::{lower_case, tokenize};
use crate::sql::plan::Planner;

/// Lets a lake enforce checks and fill in defaults. A [`Session`](crate::Session) and
/// [`register`](crate::register) install it unless the lake has another. Without either, give it to
/// [`depot_core::Lake::set_evaluator`].
#[derive(Debug, Default, Clone, Copy)]
#[non_exhaustive]
pub struct SqlEvaluator;

/// The options that erase the rows which meet a SQL condition, for [`depot_core::Lake::erase`].
pub fn erase_where(condition: &str) -> Result<EraseOptions> {
    let condition = parse_expr_from(lower_case(tokenize(condition)?))?;
    Ok(EraseOptions::new(condition.to_string(), named_in(&condition)))
}

/// Whether an expression calls a function that is at least this changeable.
fn calls(expr: &Expr, least: Volatility) -> Result<bool> {
    expr.exists(|it| Ok(matches!(it, Expr::ScalarFunction(call) if call.func.signature().volatility >= least)))
}

fn compile(expr: Expr, columns: &DFSchema, now: Option<Timestamp>) -> Result<Compiled> {
    let is_foreign = |it: &Expr| {
        use Expr::{AggregateFunction, Exists, InSubquery, Placeholder, ScalarSubquery, WindowFunction};
        Ok(matches!(
            it,
            ScalarSubquery(_) | InSubquery(_) | Exists(_) | AggregateFunction(_) | WindowFunction(_) | Placeholder(_)
        ))
    };
    if expr.exists(is_foreign)? {
        return plan_err!("it can look at only one row, so it can have no subquery, aggregate or parameter");
    }
    let expr = Planner::standard().physical(
        expr,
        columns,
        now.and_then(|now| chrono::DateTime::from_timestamp_micros(now.0)),
    )?;
    Ok(Arc::new(move |batch| {
        expr.evaluate(batch).and_then(|values| values.into_array(batch.num_rows())).map_err(|error| plain_error(&error))
    }))
}

fn check(sql: &str, columns: &SchemaRef) -> Result<Compiled> {
    let columns = DFSchema::try_from(columns.clone())?;
    let expr = Planner::standard().expr(parse_expr(sql)?, &columns)?;
    if calls(&expr, Volatility::Stable)? {
        return plan_err!(
            "a check must give the same answer at any time, so it cannot call now(), random() or the like"
        );
    }
    if expr.get_type(&columns)? != DataType::Boolean {
        return plan_err!("a check must be a condition");
    }
    compile(expr, &columns, None)
}

fn default(column: &Field, now: Timestamp) -> Result<(Compiled, bool)> {
    let expr = Planner::standard().expr(default_of(column)?, &DFSchema::empty())?;
    let is_volatile = calls(&expr, Volatility::Volatile)?;
    Ok((compile(expr, &DFSchema::empty(), Some(now))?, is_volatile))
}

impl Evaluator for SqlEvaluator {
    fn check(&self, sql: &str, columns: &SchemaRef) -> Result<Compiled, BoxError> {
        check(sql, columns).map_err(|error| plain_error(&error))
    }

    fn default(&self, column: &Field, now: Timestamp) -> Result<(Compiled, bool), BoxError> {
        default(column, now).map_err(|error| plain_error(&error))
    }
}
