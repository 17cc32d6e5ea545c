//! Computes sort keys before the step that sorts by them.
//!
//! DataFusion works out the range of a key's values to see whether rows are sorted by it. That fails for such keys as
//! `ln(x)` and `abs(a - b)`, and it then refuses its own plan. It never fails for a column.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Aggregate, Distinct, Expr, LogicalPlan, Projection, Sort, SortExpr, Window, ident};

use crate::sql::plan::columns;

/// The expressions that a step's input has to add as columns.
#[derive(Default)]
struct Keys(Vec<Expr>);

fn name(place: usize) -> String {
    format!("_depot_sort_key_{place}")
}

/// An aggregate that is ordered twice by one key panics, and `DISTINCT ON` becomes one.
fn drop_repeats(order: &mut Vec<SortExpr>) {
    let mut seen = HashSet::new();
    order.retain(|key| seen.insert(key.expr.clone()));
}

impl Keys {
    fn replace(&mut self, key: &mut Expr) {
        if matches!(key, Expr::Column(_) | Expr::Literal(..)) || key.contains_outer() {
            return;
        }
        let place = self.0.iter().position(|it| it == key).unwrap_or(self.0.len());
        let key = std::mem::replace(key, ident(name(place)));
        if place == self.0.len() {
            self.0.push(key);
        }
    }

    /// Replaces the keys of aggregate or window functions, whose results keep their names.
    fn replace_in(&mut self, calls: &[Expr]) -> Result<Vec<Expr>> {
        let mut replace = |mut expr: Expr| {
            let (partitions, order) = match &mut expr {
                Expr::WindowFunction(it) => (&mut it.params.partition_by[..], &mut it.params.order_by),
                Expr::AggregateFunction(it) => {
                    drop_repeats(&mut it.params.order_by);
                    // With DISTINCT, the keys have to be the arguments themselves.
                    if it.params.distinct {
                        return Ok(Transformed::yes(expr));
                    }
                    (&mut [][..], &mut it.params.order_by)
                }
                _ => return Ok(Transformed::no(expr)),
            };
            partitions.iter_mut().chain(order.iter_mut().map(|it| &mut it.expr)).for_each(|key| self.replace(key));
            Ok(Transformed::yes(expr))
        };
        let names = NamePreserver::new_for_projection();
        calls.iter().map(|call| Ok(names.save(call).restore(call.clone().transform_down(&mut replace)?.data))).collect()
    }

    /// `None` if there are no keys to add.
    fn added_to(self, input: &Arc<LogicalPlan>) -> Result<Option<Arc<LogicalPlan>>> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let keys = self.0.into_iter().enumerate().map(|(place, key)| key.alias(name(place)));
        let all = columns(input).into_iter().chain(keys).collect();
        Ok(Some(Arc::new(LogicalPlan::Projection(Projection::try_new(all, input.clone())?))))
    }
}

/// The step with columns for its keys, which its result may have too. `None` if it needs no change.
fn with_columns(step: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    let mut keys = Keys::default();
    Ok(match step {
        LogicalPlan::Sort(sort) => {
            let mut expr = sort.expr.clone();
            expr.iter_mut().for_each(|it| keys.replace(&mut it.expr));
            keys.added_to(&sort.input)?.map(|input| LogicalPlan::Sort(Sort { expr, input, fetch: sort.fetch }))
        }
        LogicalPlan::Window(window) => {
            let calls = keys.replace_in(&window.window_expr)?;
            let Some(input) = keys.added_to(&window.input)? else { return Ok(None) };
            Some(LogicalPlan::Window(Window::try_new(calls, input)?))
        }
        LogicalPlan::Aggregate(aggregate) => {
            let calls = keys.replace_in(&aggregate.aggr_expr)?;
            if calls == aggregate.aggr_expr {
                return Ok(None);
            }
            let input = keys.added_to(&aggregate.input)?.unwrap_or_else(|| aggregate.input.clone());
            Some(LogicalPlan::Aggregate(Aggregate::try_new(input, aggregate.group_expr.clone(), calls)?))
        }
        LogicalPlan::Distinct(Distinct::On(distinct)) => {
            let mut distinct = distinct.clone();
            distinct.sort_expr.iter_mut().for_each(drop_repeats);
            Some(LogicalPlan::Distinct(Distinct::On(distinct))).filter(|it| it != step)
        }
        _ => None,
    })
}

pub(crate) fn computed_first(plan: LogicalPlan) -> Result<LogicalPlan> {
    let changed = plan.transform_up_with_subqueries(|step| {
        let Some(changed) = with_columns(&step)? else { return Ok(Transformed::no(step)) };
        Ok(Transformed::yes(LogicalPlan::Projection(Projection::try_new(columns(&step), Arc::new(changed))?)))
    })?;
    Ok(changed.data)
}
