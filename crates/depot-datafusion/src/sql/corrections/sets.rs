//! `EXCEPT ALL` and `INTERSECT ALL`, in which a row matches only one of its equals. In DataFusion it matches them all.

use std::sync::Arc;

use datafusion::common::NullEquality;
use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{
    Distinct, Expr, ExprFunctionExt, Join, JoinType, LogicalPlan, LogicalPlanBuilder, Projection, ident,
};

use crate::sql::plan::columns;

const LEFT: &str = "_depot_left_copy";
const RIGHT: &str = "_depot_right_copy";

/// Numbers the copies of each row.
fn numbered(rows: &Arc<LogicalPlan>, name: &str) -> Result<Arc<LogicalPlan>> {
    let number: Expr = row_number().partition_by(columns(rows)).build()?;
    Ok(Arc::new(LogicalPlanBuilder::from(rows.clone()).window([number.alias(name)])?.build()?))
}

/// Before a plan is optimized, only a set operation gives a join in which NULL equals NULL.
pub(super) fn count_copies(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Join(join) = &node else { return Ok(Transformed::no(node)) };
    if join.null_equality != NullEquality::NullEqualsNull
        || !matches!(join.join_type, JoinType::LeftAnti | JoinType::LeftSemi)
        || matches!(*join.left, LogicalPlan::Distinct(Distinct::All(_)))
    {
        return Ok(Transformed::no(node));
    }
    let counted = Join::try_new(
        numbered(&join.left, LEFT)?,
        numbered(&join.right, RIGHT)?,
        join.on.iter().cloned().chain([(ident(LEFT), ident(RIGHT))]).collect(),
        join.filter.clone(),
        join.join_type,
        join.join_constraint,
        join.null_equality,
        join.null_aware,
    )?;
    let rows = Projection::try_new(columns(&node), Arc::new(LogicalPlan::Join(counted)))?;
    Ok(Transformed::yes(LogicalPlan::Projection(rows)))
}
