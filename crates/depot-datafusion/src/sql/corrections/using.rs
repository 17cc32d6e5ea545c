//! Joins by `USING` and `NATURAL`, with one column for each key, as standard SQL has.
//!
//! DataFusion takes the key of one side for it, which is NULL in an outer join's unmatched rows: for a bare name the
//! left side's, and for `*` that of the table whose name sorts first. So a third column is added that wins both ways.

use std::collections::HashSet;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, not_impl_err};
use datafusion::error::Result;
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::logical_expr::planner::{PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion::logical_expr::utils::expand_wildcard;
use datafusion::logical_expr::{self as logical, Expr, JoinType, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{Join, JoinConstraint, JoinOperator, TableFactor, TableWithJoins};

/// The qualifier of the added columns. It sorts before any table's name.
pub(super) const SHARED: &str = "(using)";

pub(super) fn by_name(join: &Join) -> Option<(JoinType, &JoinConstraint)> {
    let (kind, constraint) = match &join.join_operator {
        JoinOperator::Join(it) | JoinOperator::Inner(it) => (JoinType::Inner, it),
        JoinOperator::Left(it) | JoinOperator::LeftOuter(it) => (JoinType::Left, it),
        JoinOperator::Right(it) | JoinOperator::RightOuter(it) => (JoinType::Right, it),
        JoinOperator::FullOuter(it) => (JoinType::Full, it),
        _ => return None,
    };
    matches!(constraint, JoinConstraint::Using(_) | JoinConstraint::Natural).then_some((kind, constraint))
}

pub(super) fn nested(relation: TableFactor, joins: Vec<Join>) -> TableFactor {
    TableFactor::NestedJoin { table_with_joins: Box::new(TableWithJoins { relation, joins }), alias: None }
}

fn keys(constraint: &JoinConstraint, left: &LogicalPlan, right: &LogicalPlan) -> Result<Vec<String>> {
    let mut names = Vec::new();
    if let JoinConstraint::Using(listed) = constraint {
        for name in listed {
            let Some(word) = name.0.first().filter(|_| name.0.len() == 1).and_then(|it| it.as_ident()) else {
                return not_impl_err!("the qualified name {name} in USING");
            };
            names.push(word.value.clone());
        }
    } else {
        names.extend(left.schema().fields().iter().map(|field| field.name().clone()));
        names.retain(|name| right.schema().has_column_with_unqualified_name(name));
    }
    let mut seen = HashSet::new();
    names.retain(|name| seen.insert(name.clone()));
    Ok(names)
}

fn joined(left: LogicalPlan, right: LogicalPlan, kind: JoinType, keys: &[String]) -> Result<LogicalPlan> {
    let left = LogicalPlanBuilder::from(left);
    if keys.is_empty() {
        return left.join_on(right, kind, [logical::lit(true)])?.build();
    }
    let is_shared = |column: &Column| keys.contains(&column.name) && *column == shared(&column.name);
    let mut join = match left.join_using(right, kind, keys.iter().map(Column::from_name).collect())?.build()? {
        LogicalPlan::Join(join) if join.on.len() == keys.len() => join,
        _ => return not_impl_err!("USING or NATURAL with a column of this type; join with ON instead"),
    };
    let value = |(left, right): (Expr, Expr)| match kind {
        JoinType::Right => right,
        JoinType::Full => coalesce(vec![left, right]),
        _ => left,
    };
    let mut all: Vec<Expr> =
        keys.iter().zip(join.on.clone()).map(|(key, sides)| value(sides).alias_qualified(Some(SHARED), key)).collect();
    let others: Vec<Column> = join.schema.columns().into_iter().filter(|it| !is_shared(it)).collect();
    // DataFusion treats all the columns in a join's pairs as one for each name. These pairs are for that alone.
    let namesakes = others.iter().filter(|it| keys.contains(&it.name)).cloned().chain(keys.iter().map(|it| shared(it)));
    join.on.extend(namesakes.map(|it| (Expr::Column(it.clone()), Expr::Column(it))));
    all.extend(others.into_iter().map(Expr::Column));
    Ok(LogicalPlan::Projection(logical::Projection::try_new(all, LogicalPlan::Join(join).into())?))
}

fn shared(key: &str) -> Column {
    Column::new(Some(SHARED), key)
}

/// Takes the pairs that served to resolve names out of a join.
pub(super) fn settle(mut node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Join(join) = &mut node else { return Ok(Transformed::no(node)) };
    if join.join_constraint != logical::JoinConstraint::Using {
        return Ok(Transformed::no(node));
    }
    join.on.retain(|(left, right)| left != right);
    Ok(Transformed::yes(node))
}

#[derive(Debug)]
pub(crate) struct Using;

impl RelationPlanner for Using {
    fn plan_relation(&self, factor: TableFactor, context: &mut dyn RelationPlannerContext) -> Result<RelationPlanning> {
        let TableFactor::NestedJoin { table_with_joins, alias } = &factor else {
            return Ok(RelationPlanning::Original(Box::new(factor)));
        };
        let TableWithJoins { relation, joins } = table_with_joins.as_ref();
        let Some((place, (kind, constraint))) =
            joins.iter().enumerate().rev().find_map(|(place, join)| Some((place, by_name(join)?)))
        else {
            return Ok(RelationPlanning::Original(Box::new(factor)));
        };
        let first = |count: usize| nested(relation.clone(), joins[..count].to_vec());
        let mut plan = if place + 1 < joins.len() {
            context.plan(nested(first(place + 1), joins[place + 1..].to_vec()))?
        } else {
            let (left, right) = (context.plan(first(place))?, context.plan(joins[place].relation.clone())?);
            let keys = keys(constraint, &left, &right)?;
            joined(left, right, kind, &keys)?
        };
        // An alias hides the sides, and their own keys with them.
        if alias.is_some() {
            let columns = expand_wildcard(plan.schema(), &plan, None)?;
            plan = LogicalPlanBuilder::from(plan).project(columns)?.build()?;
        }
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, alias.clone()))))
    }
}
