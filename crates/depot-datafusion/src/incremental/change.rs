//! The change of a plan, from those of its inputs.

use datafusion::arrow::compute::concat_batches;
use datafusion::error::Result;
use datafusion::logical_expr::{Aggregate, Expr, Join, LogicalPlan};
use depot_core::{InputChange, Snapshot};
use futures::future::BoxFuture;

use super::keys::Keys;
use super::work::{Work, all_of, filter, held, named, on, project};

/// The rows afterwards are those before and `added`, less `removed`. An absent plan has no rows.
#[derive(Default)]
pub(super) struct Change {
    pub added: Option<LogicalPlan>,
    pub removed: Option<LogicalPlan>,
}

impl Change {
    pub fn sides(self) -> [Option<LogicalPlan>; 2] {
        [self.added, self.removed]
    }

    fn of([added, removed]: [Vec<LogicalPlan>; 2], node: &LogicalPlan) -> Result<Self> {
        Ok(Self { added: all_of(added, node.schema())?, removed: all_of(removed, node.schema())? })
    }
}

/// Expressions under names that cannot clash.
pub(super) fn numbered(exprs: impl IntoIterator<Item = Expr>) -> Vec<Expr> {
    exprs.into_iter().enumerate().map(|(place, expr)| expr.unalias().alias(format!("c{place}"))).collect()
}

impl Work {
    pub fn change<'a>(&'a self, node: &'a LogicalPlan) -> BoxFuture<'a, Result<Change>> {
        Box::pin(async move {
            let mut sides = [Vec::new(), Vec::new()];
            match node {
                LogicalPlan::TableScan(scan) => {
                    let Some(change) = self.change_of(scan) else { return Ok(Change::default()) };
                    let rows = |side: fn(&InputChange) -> &Snapshot| {
                        (side(change).rows() > 0).then(|| self.over(node, side)).transpose()
                    };
                    return Ok(Change { added: rows(|it| &it.added)?, removed: rows(|it| &it.removed)? });
                }
                LogicalPlan::Join(join) => sides = self.of_join(node, join).await?,
                LogicalPlan::Aggregate(aggregate) => return self.of_aggregate(node, aggregate).await,
                LogicalPlan::Union(union) => {
                    for input in &union.inputs {
                        sides
                            .iter_mut()
                            .zip(self.change(input).await?.sides())
                            .for_each(|(all, more)| all.extend(more));
                    }
                }
                // A step that takes each row by itself, or constant rows.
                _ => {
                    let Some(input) = node.inputs().pop() else { return Ok(Change::default()) };
                    let [added, removed] =
                        self.change(input).await?.sides().map(|side| side.map(|it| on(node, [it])).transpose());
                    return Ok(Change { added: added?, removed: removed? });
                }
            }
            Change::of(sides, node)
        })
    }

    /// The change of the left side joins the right side as it is now, and that of the right the left as it was.
    async fn of_join(&self, node: &LogicalPlan, join: &Join) -> Result<[Vec<LogicalPlan>; 2]> {
        let (left_keys, right_keys): (Vec<Expr>, Vec<Expr>) = join.on.iter().cloned().unzip();
        let (keys, inputs) = ([left_keys, right_keys], [&join.left, &join.right]);
        let others = [self.over(&join.right, |it| &it.after)?, self.over(&join.left, |it| &it.before)?];
        let mut sides = [Vec::new(), Vec::new()];
        for (own, other) in others.into_iter().enumerate() {
            for (all, rows) in sides.iter_mut().zip(self.change(inputs[own]).await?.sides()) {
                let Some(mut rows) = rows else { continue };
                let (width, mut other) = (rows.schema().fields().len(), other.clone());
                let with_keys = numbered(super::columns(&rows).into_iter().chain(keys[own].iter().cloned()));
                if let Some(batch) = self.try_hold(&project(rows.clone(), with_keys)?).await? {
                    if batch.num_rows() == 0 {
                        continue;
                    }
                    other = filter(other, Keys::of(&batch.columns()[width..])?.bounds(&keys[1 - own]))?;
                    rows = held(batch)?;
                    let values = named(super::columns(&rows), inputs[own].schema());
                    rows = project(rows, values)?;
                }
                all.push(on(node, if own == 0 { [rows, other] } else { [other, rows] })?);
            }
        }
        Ok(sides)
    }

    /// Nothing is stored of an aggregate in the middle of a plan, so the groups that are touched are computed twice:
    /// as they were, and as they are.
    async fn of_aggregate(&self, node: &LogicalPlan, aggregate: &Aggregate) -> Result<Change> {
        let (keys, mut touched) = (&aggregate.group_expr, Vec::new());
        for rows in self.change(&aggregate.input).await?.sides().into_iter().flatten() {
            touched.push(self.hold(&project(rows, numbered(keys.iter().cloned()))?).await?);
        }
        let Some(schema) = touched.iter().find(|it| it.num_rows() > 0).map(|it| it.schema()) else {
            return Ok(Change::default());
        };
        let condition = Keys::of(concat_batches(&schema, &touched)?.columns())?.condition(keys);
        let groups = |side| on(node, [filter(self.over(&aggregate.input, side)?, condition.clone())?]);
        Ok(Change { added: Some(groups(|it| &it.after)?), removed: Some(groups(|it| &it.before)?) })
    }
}
