//! The order of joins, and the side of each that becomes a hash table.
//!
//! DataFusion joins tables in the order in which a query names them. Here that order is chosen by estimated rows.
//! A plan that has a table of unknown size is left to DataFusion.

mod estimate;
mod graph;
mod reduce;

use std::sync::Arc;

use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Projection, TableScan};

use self::estimate::{Estimate, Values, divisor, join_rows};
use self::graph::Graph;
use crate::scan::column_statistics;
use crate::table::{LakeTable, scanned};

/// A hash table of this many rows is made so soon that no core waits long for it.
const FEW_ROWS: f64 = 100_000.0;

#[derive(Clone)]
struct Arranged {
    plan: LogicalPlan,
    estimate: Estimate,
}

#[derive(Default)]
struct Arranger {
    scans: Vec<(TableScan, Estimate)>,
    /// The rows that go into hash tables, and those that are looked up in them.
    built: f64,
    probed: f64,
    reductions: usize,
}

/// Whether a plan has a join, or a subquery that may become one.
pub(crate) fn has_join(plan: &LogicalPlan) -> Result<bool> {
    plan.exists(|node| Ok(matches!(node, LogicalPlan::Join(_)) || node.expressions().iter().any(has_subquery)))
}

pub(crate) fn is_out_of_memory(error: &DataFusionError) -> bool {
    matches!(error.find_root(), DataFusionError::ResourcesExhausted(_))
}

pub(crate) fn has_subquery(expr: &Expr) -> bool {
    expr.exists(|it| {
        Ok(matches!(it, Expr::Exists(_) | Expr::InSubquery(_) | Expr::SetComparison(_) | Expr::ScalarSubquery(_)))
    })
    .unwrap_or(true)
}

/// Rearranges an optimized plan, and sets the options under which DataFusion will keep to that.
pub(crate) async fn arrange(plan: LogicalPlan, options: &mut ConfigOptions) -> Result<LogicalPlan> {
    if !options.optimizer.join_reordering || !options.optimizer.prefer_hash_join {
        return Ok(plan);
    }
    let (mut scans, mut arranger) = (Vec::new(), Arranger::default());
    plan.apply_with_subqueries(|node| {
        scans.extend(if let LogicalPlan::TableScan(scan) = node { Some(scan.clone()) } else { None });
        Ok(TreeNodeRecursion::Continue)
    })?;
    for scan in scans {
        let Some(estimate) = of_scan(&scan).await? else { return Ok(plan) };
        arranger.scans.push((scan, estimate));
    }
    let Some(arranged) = arranger.arrange(&plan) else { return Ok(plan) };
    options.optimizer.join_reordering = false;
    // One core builds a table that all share. That beats dealing out the rows of both sides, unless the others idle.
    let Arranger { built, probed, .. } = arranger;
    options.optimizer.repartition_joins &=
        built > FEW_ROWS && built * options.execution.target_partitions as f64 > 2.0 * probed;
    Ok(arranged.plan)
}

async fn of_scan(scan: &TableScan) -> Result<Option<Estimate>> {
    let Some(table) = scanned::<LakeTable>(scan) else { return Ok(None) };
    let Some(snapshot) = table.stored().await? else { return Ok(None) };
    let files: Vec<_> = snapshot.files().iter().collect();
    let rows = files.iter().map(|file| file.live_rows() as f64).sum::<f64>().max(1.0);
    let values = |(column, arrow): (Column, &Arc<datafusion::arrow::datatypes::Field>)| {
        let field = table.schema.fields.iter().find(|field| field.name == column.name)?;
        Some((column, Values::of(rows, &column_statistics(&files, field, arrow.data_type())?)))
    };
    let columns = scan.projected_schema.columns().into_iter().zip(scan.projected_schema.fields());
    Ok(Some(Estimate { rows, columns: columns.filter_map(values).collect() }))
}

/// A plan with just these of its columns, in this order.
fn keeping(plan: LogicalPlan, columns: Vec<Column>) -> Option<LogicalPlan> {
    if plan.schema().columns() == columns {
        return Some(plan);
    }
    let projection = Projection::try_new(columns.into_iter().map(Expr::Column).collect(), Arc::new(plan));
    projection.ok().map(LogicalPlan::Projection)
}

impl Arranger {
    /// Gives a plan with the same columns and rows.
    fn arrange(&mut self, plan: &LogicalPlan) -> Option<Arranged> {
        if let LogicalPlan::TableScan(scan) = plan {
            let is_same = |it: &TableScan| Arc::ptr_eq(&it.source, &scan.source) && it == scan;
            let (_, estimate) = self.scans.iter().find(|(it, _)| is_same(it))?;
            return Some(Arranged { plan: plan.clone(), estimate: estimate.clone() });
        }
        if let Some(graph) = Graph::of(plan, self)? {
            return graph.best(self);
        }
        let mut inputs = Vec::new();
        let mut below = |input: LogicalPlan| {
            let Arranged { plan, estimate } = self.arrange(&input).ok_or(DataFusionError::Internal(String::new()))?;
            inputs.push(estimate);
            Ok(Transformed::yes(plan))
        };
        let plan = plan.clone().map_subqueries(&mut below).ok()?.data.map_children(&mut below).ok()?.data;
        let inputs = inputs.split_off(inputs.len().checked_sub(plan.inputs().len())?);
        let (LogicalPlan::Join(join), [left, right]) = (&plan, inputs.as_slice()) else {
            return Some(Arranged { estimate: Estimate::above(&plan, inputs), plan });
        };
        let (sides, columns) = ([left.rows, right.rows], plan.schema().columns());
        let pairs =
            left.rows * right.rows / divisor(join.on.iter().map(|it| (left.values(&it.0), right.values(&it.1))));
        let mut estimate = Estimate::together(inputs);
        let matches = pairs * join.filter.as_ref().map_or(1.0, |filter| estimate.share(filter));
        estimate.rows = join_rows(join.join_type, sides[0], sides[1], matches);
        Some(Arranged { plan: keeping(self.smaller_first(join.clone(), sides)?, columns)?, estimate })
    }

    /// DataFusion holds the left side in memory. The order of the join's columns may change.
    fn smaller_first(&mut self, join: Join, [left, right]: [f64; 2]) -> Option<LogicalPlan> {
        let swaps = right < left && join.join_type.supports_swap() && !join.null_aware;
        let (built, probed) = if swaps { (right, left) } else { (left, right) };
        (self.built, self.probed) = (self.built + built, self.probed + probed);
        if !swaps {
            return Some(LogicalPlan::Join(join));
        }
        let Join { left, right, on, filter, join_type, join_constraint, null_equality, .. } = join;
        let on = on.into_iter().map(|(left, right)| (right, left)).collect();
        let swapped = Join::try_new(right, left, on, filter, join_type.swap(), join_constraint, null_equality, false);
        swapped.ok().map(LogicalPlan::Join)
    }
}
