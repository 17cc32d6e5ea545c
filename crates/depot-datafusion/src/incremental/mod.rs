//! Computing a version from an earlier one and the changes of its inputs.
//!
//! The change of a plan is two bags of rows, added and removed, and follows from those of its parts. An error means
//! only that the version is computed in full.

mod aggregates;
mod change;
pub(crate) mod floats;
mod groups;
mod keys;
mod work;

use std::sync::Arc;

use datafusion::common::exec_err;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{JoinType, LogicalPlan};
use datafusion::optimizer::Optimizer;
use datafusion::optimizer::eliminate_cross_join::EliminateCrossJoin;
use datafusion::optimizer::extract_equijoin_predicate::ExtractEquijoinPredicate;
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::replace_distinct_aggregate::ReplaceDistinctWithAggregate;
use datafusion::optimizer::simplify_expressions::SimplifyExpressions;
use depot_core::{Base, Increment, Schema};

use self::aggregates::{Parts, with_exact_averages};
use self::floats::steadied;
use self::groups::Groups;
use self::work::Work;
use crate::engine::Planned;
use crate::inline::{Reach, inline};
use crate::joins::has_subquery;
use crate::scope::Scope;
use crate::sql::plan::columns;

/// A plan whose change can be worked out.
pub(crate) struct Maintainable {
    plan: LogicalPlan,
    /// If it ends in an aggregate, whose state is then stored.
    groups: Option<Groups>,
    columns: Schema,
    is_rewritten: bool,
}

impl Maintainable {
    /// The error says what stands in the way.
    pub async fn of(state: &SessionState, planned: &Planned) -> Result<Self> {
        match inline(state, &planned.plan, Reach::Virtual).await? {
            Some(inlined) => Self::new(state, &Planned { plan: inlined.plan, schema: planned.schema.clone() }),
            None => Self::new(state, planned),
        }
    }

    fn new(state: &SessionState, planned: &Planned) -> Result<Self> {
        if planned.plan.exists(|node| Ok(node.expressions().iter().any(has_subquery)))? {
            return exec_err!("it has a subquery in an expression");
        }
        let optimizer = Optimizer::with_rules(vec![
            Arc::new(SimplifyExpressions::new()),
            Arc::new(ReplaceDistinctWithAggregate::new()),
            Arc::new(ExtractEquijoinPredicate::new()),
            Arc::new(EliminateCrossJoin::new()),
            Arc::new(PushDownFilter::new()),
            Arc::new(OptimizeProjections::new()),
        ]);
        let exact = planned.plan.clone().transform_up(with_exact_averages)?;
        let plan = optimizer.optimize(exact.data, state, |_, _| {})?;
        let steady = match Groups::at_top(&plan, &planned.schema)? {
            Some(_) => steadied_below_top(plan)?,
            None => plan.transform_up(steadied)?,
        };
        let (plan, is_rewritten) = (steady.data, steady.transformed || exact.transformed);
        let groups = Groups::at_top(&plan, &planned.schema)?;
        check(groups.as_ref().map_or(&plan, Groups::input))?;
        Ok(Self { plan, groups, columns: planned.schema.clone(), is_rewritten })
    }

    /// The columns to store and the plan that computes them in full, unless the query's own will do.
    pub fn in_full(&self) -> Result<Option<(Schema, LogicalPlan)>> {
        match &self.groups {
            Some(groups) => Ok(Some((groups.stored().clone(), groups.in_full()?))),
            None => Ok(self.is_rewritten.then(|| (self.columns.clone(), self.plan.clone()))),
        }
    }

    pub async fn refresh(self, state: SessionState, scope: Arc<Scope>, base: &Base) -> Result<Increment> {
        let work = Work::new(state, scope, base);
        let (rows, share) = work.share(&self.plan);
        if rows > work::SMALL_INPUT && share > work::LARGEST_SHARE {
            return exec_err!(
                "the change is too large to pay: it touches about {:.0}% of the rows",
                share.min(1.0) * 100.0
            );
        }
        let (schema, removed, added) = match &self.groups {
            Some(groups) => {
                let (removed, added) = groups.refresh(&work, &base.snapshot).await?;
                (groups.stored().clone(), removed, added)
            }
            None => {
                let change = work.change(&self.plan).await?;
                (self.columns, Vec::from_iter(change.removed), Vec::from_iter(change.added))
            }
        };
        let (removed, added) = (work.stream(removed, &schema)?, work.stream(added, &schema)?);
        Ok(Increment::new(Arc::new(schema), removed, added))
    }
}

/// The aggregate that a plan ends in keeps its state, and is never computed as it was.
fn steadied_below_top(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    match plan {
        LogicalPlan::Aggregate(_) => plan.map_children(|input| input.transform_up(steadied)),
        _ => plan.map_children(steadied_below_top),
    }
}

/// Refuses a plan that may not give the same rows each time, or whose change does not follow from its inputs'.
fn check(plan: &LogicalPlan) -> Result<()> {
    let obstacle = match plan {
        LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => {
            None
        }
        LogicalPlan::TableScan(_) | LogicalPlan::Values(_) | LogicalPlan::EmptyRelation(_) => None,
        LogicalPlan::Join(join) => (join.join_type != JoinType::Inner).then_some("a join that is not an inner one"),
        LogicalPlan::Aggregate(aggregate) => {
            (!Parts::of(aggregate)?.is_exact).then_some("an aggregate of nested values below its last step")
        }
        LogicalPlan::Window(_) => Some("a window function"),
        LogicalPlan::Sort(_) => Some("an ORDER BY"),
        LogicalPlan::Limit(_) => Some("a LIMIT"),
        LogicalPlan::Unnest(_) => Some("an UNNEST"),
        LogicalPlan::RecursiveQuery(_) => Some("a recursive query"),
        _ => Some("a step that cannot be refreshed"),
    };
    match obstacle {
        Some(obstacle) => exec_err!("it has {obstacle}"),
        None => plan.inputs().into_iter().try_for_each(check),
    }
}
