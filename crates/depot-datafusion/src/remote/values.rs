//! Subqueries that stand for one value, as queries of their own.
//!
//! One process hands such a value to the rest of its plan through memory. For several, DataFusion would make it a join,
//! which multiplies rows where the subquery wrongly has more than one.

use std::collections::HashMap;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{ScalarValue, exec_err};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan, Subquery, lit};
use futures::TryStreamExt;

use super::runner_of;
use crate::execute::execute;
use crate::joins::has_subquery;

fn as_value(expr: &Expr) -> Option<&Subquery> {
    let Expr::ScalarSubquery(subquery) = expr else { return None };
    (subquery.outer_ref_columns.is_empty() && subquery.subquery.all_out_ref_exprs().is_empty()).then_some(subquery)
}

/// The outermost such subqueries. Each takes care of those within it when it runs.
fn outermost(plan: &LogicalPlan) -> Result<Vec<Subquery>> {
    let mut found = Vec::new();
    plan.apply_with_subqueries(|node| {
        if matches!(node, LogicalPlan::Subquery(it) if found.contains(it)) {
            return Ok(TreeNodeRecursion::Jump);
        }
        node.apply_expressions(|expr| {
            expr.apply(|part| {
                found.extend(as_value(part).filter(|it| !found.contains(*it)).cloned());
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })?;
    Ok(found)
}

async fn value(state: &SessionState, plan: &LogicalPlan) -> Result<ScalarValue> {
    let (mut rows, mut value) = (execute(state, plan).await?, None);
    while let Some(batch) = rows.try_next().await? {
        for row in 0..batch.num_rows() {
            if value.replace(ScalarValue::try_from_array(batch.column(0), row)?).is_some() {
                return exec_err!("Scalar subquery returned more than one row");
            }
        }
    }
    value.map_or_else(|| ScalarValue::try_new_null(plan.schema().field(0).data_type()), Ok)
}

/// The plan with the value of each in its place, if it has any and is meant for a cluster.
pub(crate) async fn with_values(state: &SessionState, plan: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    // A subquery there may read the rows of the step before.
    if runner_of(state, plan).is_none() || plan.exists(|node| Ok(matches!(node, LogicalPlan::RecursiveQuery(_))))? {
        return Ok(None);
    }
    let mut values = HashMap::new();
    for subquery in outermost(plan)? {
        let value = value(state, &subquery.subquery).await?;
        values.insert(subquery.subquery, value);
    }
    let put = |expr: Expr| {
        let value = as_value(&expr).and_then(|it| values.get(&it.subquery));
        Ok(value.map_or(Transformed::no(expr), |value| Transformed::yes(lit(value.clone()))))
    };
    let in_node = |node: LogicalPlan| {
        if !node.expressions().iter().any(has_subquery) {
            return Ok(Transformed::no(node));
        }
        let names = NamePreserver::new(&node);
        node.map_expressions(|expr| {
            let name = names.save(&expr);
            Ok(expr.transform_down(put)?.update_data(|expr| name.restore(expr)))
        })
    };
    let replaced = plan.clone().transform_down_with_subqueries(in_node)?;
    Ok(replaced.transformed.then_some(replaced.data))
}
