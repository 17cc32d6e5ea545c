//! Subqueries, in the forms that DataFusion turns into joins correctly.
//!
//! Its joins know no NULL for `IN`, skip a correlated `OFFSET`, and give no row for an aggregate of none. It runs
//! `IN` and `EXISTS` only in a filter, and a correlated value only if that is an aggregate.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, ScalarValue, exec_err, not_impl_err};
use datafusion::error::Result;
use datafusion::functions_aggregate::expr_fn::{count, first_value};
use datafusion::logical_expr::expr::InSubquery;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, FetchType, LogicalPlan, LogicalPlanBuilder, Operator, ScalarFunctionArgs,
    ScalarUDF, ScalarUDFImpl, Signature, SkipType, Subquery, Volatility, binary_expr, exists, lit, scalar_subquery,
    when,
};

use crate::joins::has_subquery;

pub(super) fn rewrite(plan: LogicalPlan) -> Result<LogicalPlan> {
    let in_node = |node: LogicalPlan| {
        if !node.expressions().iter().any(has_subquery) {
            return Ok(Transformed::no(node));
        }
        let (context, names) = (
            Context { columns: merge_schema(&node.inputs()), is_filter: matches!(node, LogicalPlan::Filter(_)) },
            NamePreserver::new(&node),
        );
        node.map_expressions(|expr| {
            let name = names.save(&expr);
            Ok(Transformed::yes(name.restore(if context.is_filter {
                context.condition(expr, true)?
            } else {
                context.value(expr)?
            })))
        })
    };
    Ok(plan.transform_up_with_subqueries(in_node)?.data)
}

struct Context {
    columns: DFSchema,
    is_filter: bool,
}

fn is_correlated(plan: &LogicalPlan) -> bool {
    !plan.all_out_ref_exprs().is_empty()
}

fn first_column(plan: &LogicalPlan) -> Expr {
    Expr::Column(plan.schema().qualified_field(0).into())
}

/// A comparison that moves into a subquery must not find its outer column among the subquery's own.
fn set_apart(plan: &Arc<LogicalPlan>, value: &Expr) -> Result<Arc<LogicalPlan>> {
    let outer = value.column_refs();
    if !is_correlated(plan) {
        Ok(Arc::new(LogicalPlanBuilder::from(plan.clone()).alias("_depot_subquery")?.build()?))
    } else if plan.exists(|node| Ok(has_any(node, &outer) && is_correlated(node)))? {
        // DataFusion cannot lift a correlation out of an alias.
        not_impl_err!(
            "comparing {value} with a correlated subquery that has a column of that name; give its table an alias"
        )
    } else {
        Ok(plan.clone())
    }
}

fn has_any(plan: &LogicalPlan, columns: &HashSet<&Column>) -> bool {
    plan.schema().columns().iter().any(|it| columns.contains(it))
}

fn aggregate(plan: &Arc<LogicalPlan>, call: Expr) -> Result<Expr> {
    let plan = LogicalPlanBuilder::from(plan.clone()).aggregate(Vec::<Expr>::new(), [call])?.build()?;
    Ok(scalar_subquery(Arc::new(plan)))
}

fn filtered(plan: &Arc<LogicalPlan>, condition: Expr) -> Result<Arc<LogicalPlan>> {
    Ok(Arc::new(LogicalPlanBuilder::from(plan.clone()).filter(condition)?.build()?))
}

/// Whether a correlated part of a plan gives a row even if it finds none.
fn has_total(plan: &LogicalPlan) -> Result<bool> {
    plan.exists(
        |node| Ok(matches!(node, LogicalPlan::Aggregate(it) if it.group_expr.is_empty()) && is_correlated(node)),
    )
}

/// Whether a plan surely gives a row.
fn is_total(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Projection(it) => is_total(&it.input),
        LogicalPlan::Aggregate(it) => it.group_expr.is_empty(),
        LogicalPlan::EmptyRelation(it) => it.produce_one_row,
        _ => false,
    }
}

fn refuse_unjoinable(plan: &LogicalPlan) -> Result<()> {
    let skips = |node: &LogicalPlan| matches!(node, LogicalPlan::Limit(it) if !matches!(it.get_skip_type(), Ok(SkipType::Literal(0))));
    if has_total(plan)? || plan.exists(|node| Ok(skips(node) && is_correlated(node)))? {
        return not_impl_err!(
            "IN or EXISTS over a correlated subquery with OFFSET, or with an aggregate and no GROUP BY; compare with \
             its value instead, as in (SELECT count(*) FROM …) > 1"
        );
    }
    Ok(())
}

impl Context {
    /// Rewrites a part of a filter in which NULL counts as false. `is_conjunct` says that no `OR` is above it.
    fn condition(&self, expr: Expr, is_conjunct: bool) -> Result<Expr> {
        match expr {
            Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) => {
                let is_conjunct = is_conjunct && op == Operator::And;
                Ok(binary_expr(self.condition(*left, is_conjunct)?, op, self.condition(*right, is_conjunct)?))
            }
            // Only a join on a key knows of NULL, and a constant gives none.
            Expr::InSubquery(ref it)
                if !it.negated || is_conjunct && !is_correlated(&it.subquery.subquery) && it.expr.any_column_refs() =>
            {
                refuse_unjoinable(&it.subquery.subquery).map(|()| expr)
            }
            _ => self.value(expr),
        }
    }

    fn value(&self, expr: Expr) -> Result<Expr> {
        let negate = |expr: Expr, negated: bool| if negated { !expr } else { expr };
        let rewrite = |expr: Expr| {
            Ok(Transformed::yes(match expr {
                Expr::Exists(it) => negate(self.exists(&it.subquery.subquery)?, it.negated),
                Expr::InSubquery(it) => negate(self.is_in(*it.expr, it.subquery)?, it.negated),
                Expr::SetComparison(mut it) => {
                    it.subquery.subquery = set_apart(&it.subquery.subquery, &it.expr)?;
                    Expr::SetComparison(it)
                }
                Expr::ScalarSubquery(ref it) if is_correlated(&it.subquery) && !has_total(&it.subquery)? => {
                    only_value(&it.subquery)?
                }
                // With no row it is NULL, though its column never is. The result of a function may be.
                Expr::ScalarSubquery(ref it)
                    if !it.subquery.schema().field(0).is_nullable()
                        && !is_total(&it.subquery)
                        && !is_correlated(&it.subquery) =>
                {
                    ScalarUDF::from(OnlyValue::new()).call(vec![expr, lit(1_i64)])
                }
                _ => return Ok(Transformed::no(expr)),
            }))
        };
        Ok(expr.transform_up(rewrite)?.data)
    }

    fn exists(&self, plan: &Arc<LogicalPlan>) -> Result<Expr> {
        let (rows, skipped) = match plan.as_ref() {
            LogicalPlan::Limit(it)
                if is_correlated(plan)
                    && let (SkipType::Literal(skip), FetchType::Literal(None | Some(1..))) =
                        (it.get_skip_type()?, it.get_fetch_type()?) =>
            {
                (&it.input, skip)
            }
            _ => (plan, 0),
        };
        refuse_unjoinable(rows)?;
        Ok(if self.is_filter && skipped == 0 {
            exists(rows.clone())
        } else {
            aggregate(rows, count(lit(1)))?.gt(lit(skipped as u64))
        })
    }

    /// `IN`, with all three of its values.
    fn is_in(&self, value: Expr, subquery: Subquery) -> Result<Expr> {
        let plan = set_apart(&subquery.subquery, &value)?;
        let item = first_column(&plan);
        refuse_unjoinable(&plan)?;
        let is_found = if self.is_filter || plan.schema().fields().len() != 1 {
            Expr::InSubquery(InSubquery::new(Box::new(value.clone()), subquery, false))
        } else {
            let outer = value.clone().transform_up(|expr| match expr {
                Expr::Column(it) => Ok(Transformed::yes(Expr::OuterReferenceColumn(
                    self.columns.qualified_field_from_column(&it)?.1.clone(),
                    it,
                ))),
                other => Ok(Transformed::no(other)),
            });
            self.exists(&filtered(&plan, item.clone().eq(outer?.data))?)?
        };
        let is_unknown = self.exists(&filtered(&plan, item.is_null())?)?.or(value.is_null().and(self.exists(&plan)?));
        when(is_found, lit(true)).when(is_unknown, lit(ScalarValue::Boolean(None))).otherwise(lit(false))
    }
}

/// The value of a correlated subquery that is not an aggregate.
fn only_value(plan: &Arc<LogicalPlan>) -> Result<Expr> {
    let limited = match plan.as_ref() {
        _ if plan.schema().fields().len() != 1 => return Ok(scalar_subquery(plan.clone())),
        LogicalPlan::Limit(it)
            if matches!(
                (it.get_skip_type()?, it.get_fetch_type()?),
                (SkipType::Literal(0), FetchType::Literal(Some(1)))
            ) =>
        {
            &it.input
        }
        _ => {
            let arguments =
                vec![aggregate(plan, first_value(first_column(plan), Vec::new()))?, aggregate(plan, count(lit(1)))?];
            return Ok(ScalarUDF::from(OnlyValue::new()).call(arguments));
        }
    };
    let (value, rows) = match limited.as_ref() {
        LogicalPlan::Projection(it) if matches!(it.input.as_ref(), LogicalPlan::Sort(_)) => {
            (it.expr[0].clone().unalias(), &it.input)
        }
        other => (first_column(other), limited),
    };
    match rows.as_ref() {
        LogicalPlan::Sort(sort) => aggregate(&sort.input, first_value(value, sort.expr.clone())),
        _ => aggregate(rows, first_value(value, Vec::new())),
    }
}

/// Its first argument, unless the second says that there were several.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct OnlyValue(Signature);

impl OnlyValue {
    pub fn new() -> Self {
        Self(Signature::any(2, Volatility::Immutable))
    }
}

impl ScalarUDFImpl for OnlyValue {
    fn name(&self) -> &str {
        "only_value"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[0].clone())
    }

    fn invoke_with_args(&self, mut arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        if arguments.args[1]
            .to_array(arguments.number_rows)?
            .as_primitive::<Int64Type>()
            .iter()
            .any(|rows| rows > Some(1))
        {
            return exec_err!("a subquery that is used as a value gives more than one row");
        }
        Ok(arguments.args.swap_remove(0))
    }
}
