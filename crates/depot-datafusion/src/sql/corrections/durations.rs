//! Lengths of time. DataFusion extracts from them in 32 bits, holds a day longer than any number of hours, and drops the
//! hours that are added to a date.

use datafusion::arrow::compute::kernels::cast_utils::IntervalUnit;
use datafusion::arrow::datatypes::IntervalUnit::MonthDayNano;
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, cast, lit};
use datafusion::sql::sqlparser::ast::BinaryOperator;

use super::numbers::{Operation, call, checked};
use super::uuid::compared;

const SECOND: i64 = 1_000_000_000;

fn nanoseconds_in_tick(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => SECOND,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    }
}

/// `None` for a part that DataFusion gets right or refuses.
fn nanoseconds_in_part(part: &str) -> Option<i64> {
    Some(match part.parse().ok()? {
        IntervalUnit::Hour => 3600 * SECOND,
        IntervalUnit::Minute => 60 * SECOND,
        IntervalUnit::Second => SECOND,
        IntervalUnit::Millisecond => 1_000_000,
        IntervalUnit::Microsecond => 1_000,
        IntervalUnit::Nanosecond => 1,
        _ => return None,
    })
}

fn extracted(expr: &Expr, schema: &DFSchema) -> Option<Expr> {
    let Expr::ScalarFunction(call) = expr else { return None };
    let ("date_part", [part, duration]) = (call.name(), call.args.as_slice()) else { return None };
    let Ok(DataType::Duration(unit)) = duration.get_type(schema) else { return None };
    let part = part.as_literal()?.try_as_str()??.trim_matches(['\'', '"']);
    let (ticks, tick) = (cast(duration.clone(), DataType::Int64), nanoseconds_in_tick(unit));
    if part.eq_ignore_ascii_case("epoch") {
        return Some(cast(ticks, DataType::Float64) / lit((SECOND / tick) as f64));
    }
    let part = nanoseconds_in_part(part)?;
    let whole = if part < tick {
        checked(ticks, Operator::Multiply, lit(tick / part), DataType::Int64)
    } else {
        ticks / lit(part / tick)
    };
    Some(cast(whole, expr.get_type(schema).ok()?))
}

#[derive(Debug)]
pub(crate) struct Durations;

/// Whether it is an interval that may have hours or less.
fn has_time(expr: &Expr, schema: &DFSchema) -> bool {
    match expr {
        Expr::Literal(ScalarValue::IntervalMonthDayNano(it), _) => it.is_some_and(|it| it.nanoseconds != 0),
        _ => matches!(expr.get_type(schema), Ok(DataType::Interval(_) | DataType::Duration(_))),
    }
}

impl ExprPlanner for Durations {
    fn plan_binary_op(&self, mut expr: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        if matches!(expr.op, BinaryOperator::Plus | BinaryOperator::Minus)
            && (has_time(&expr.left, schema) || has_time(&expr.right, schema))
        {
            for side in [&mut expr.left, &mut expr.right] {
                if matches!(side.get_type(schema), Ok(DataType::Date32)) {
                    *side = cast(side.clone(), DataType::Timestamp(TimeUnit::Microsecond, None));
                }
            }
        }
        Ok(PlannerResult::Original(expr))
    }
}

impl FunctionRewrite for Durations {
    fn name(&self) -> &str {
        "durations"
    }

    fn rewrite(&self, mut expr: Expr, schema: &DFSchema, _options: &ConfigOptions) -> Result<Transformed<Expr>> {
        let (sides, interval) = (compared(&mut expr), DataType::Interval(MonthDayNano));
        if !sides.is_empty() && sides.iter().all(|it| it.get_type(schema).is_ok_and(|it| it == interval)) {
            sides
                .into_iter()
                .for_each(|it| *it = call(Operation::Length, DataType::Decimal128(38, 0), vec![it.clone()]));
            return Ok(Transformed::yes(expr));
        }
        Ok(extracted(&expr, schema).map_or(Transformed::no(expr), Transformed::yes))
    }
}
