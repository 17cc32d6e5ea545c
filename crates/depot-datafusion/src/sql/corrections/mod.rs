//! Rewrites of a plan where DataFusion would give a wrong answer, or none, for SQL that Depot's users write.

mod durations;
mod lists;
pub(crate) mod numbers;
mod sets;
pub(crate) mod subqueries;
pub(crate) mod sums;
pub(super) mod using;
pub(super) mod using_names;
mod uuid;

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNode;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::function_rewrite::ApplyFunctionRewrites;

pub(super) use self::durations::Durations;
pub(crate) use self::lists::join;
pub(crate) use self::uuid::{Uuids, result_schema};

pub(super) type Rewrites = Vec<Arc<dyn FunctionRewrite + Send + Sync>>;

/// Those that must see an expression before its operands have been cast to one type.
pub(super) fn before_coercion() -> Rewrites {
    vec![Arc::new(Uuids), Arc::new(numbers::FarTimes), Arc::new(numbers::Places), Arc::new(lists::Lists)]
}

pub(super) fn after_coercion() -> Rewrites {
    vec![Arc::new(Durations), Arc::new(numbers::Numbers), Arc::new(sums::Sums)]
}

pub(super) fn in_expr(expr: Expr, rewrites: &Rewrites, columns: &DFSchema, options: &ConfigOptions) -> Result<Expr> {
    rewrites.iter().try_fold(expr, |expr, it| Ok(expr.transform_up(|expr| it.rewrite(expr, columns, options))?.data))
}

/// Also gives the plan its final types.
pub(super) fn in_plan(plan: LogicalPlan, state: &SessionState) -> Result<LogicalPlan> {
    if matches!(plan, LogicalPlan::Statement(_) | LogicalPlan::Ddl(_) | LogicalPlan::Dml(_)) {
        return Ok(plan);
    }
    let options = state.config_options();
    let plan = plan.transform_up_with_subqueries(|node| using::settle(node)?.transform_data(sets::count_copies))?.data;
    let plan = ApplyFunctionRewrites::new(before_coercion())
        .analyze(subqueries::rewrite(crate::zip::plan(plan)?)?, options)?;
    let plan = state.analyzer().execute_and_check(plan, options, |_, _| {})?;
    ApplyFunctionRewrites::new(after_coercion()).analyze(plan, options)
}
