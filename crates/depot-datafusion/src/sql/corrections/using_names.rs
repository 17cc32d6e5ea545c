//! Leads the bare name of a `USING` key to the column that [`super::using`] adds.
//!
//! DataFusion calls such a name ambiguous in a condition. In a subquery it takes it for a column of the outer query.

use std::ops::ControlFlow;

use datafusion::logical_expr::JoinType;
use datafusion::sql::sqlparser::ast::{
    Expr, Ident, JoinConstraint, OrderBy, Query, SelectItem, SetExpr, TableFactor, TableWithJoins, VisitMut, VisitorMut,
};

use super::using::{SHARED, by_name, nested};

/// Qualifies the bare names of keys.
#[derive(Default)]
struct Qualify {
    keys: Vec<Ident>,
    /// In a subquery, the name may be another table's column.
    depth: usize,
    has_found: bool,
}

impl Qualify {
    fn add(&mut self, constraint: &JoinConstraint) {
        if let JoinConstraint::Using(names) = constraint {
            self.keys.extend(names.iter().filter_map(|name| name.0.last()?.as_ident().cloned()));
        }
    }

    /// Adds the keys of all the joins whose columns a select can name.
    fn add_all(&mut self, table: &TableWithJoins) -> ControlFlow<&'static str> {
        for (_, constraint) in table.joins.iter().filter_map(by_name) {
            if *constraint == JoinConstraint::Natural {
                return ControlFlow::Break("NATURAL JOIN in a subquery that can see outer columns; use USING instead");
            }
            self.add(constraint);
        }
        table.joins.iter().map(|join| &join.relation).chain([&table.relation]).try_for_each(|factor| match factor {
            TableFactor::NestedJoin { table_with_joins, alias: None } => self.add_all(table_with_joins),
            _ => ControlFlow::Continue(()),
        })
    }

    fn apply(&mut self, tree: &mut impl VisitMut) {
        let _ = tree.visit(self);
    }
}

impl VisitorMut for Qualify {
    type Break = ();

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if let (0, Expr::Identifier(name)) = (self.depth, &*expr)
            && self.keys.iter().any(|key| key.value == name.value)
        {
            *expr = Expr::CompoundIdentifier(vec![Ident::with_span(name.span, SHARED), name.clone()]);
            self.has_found = true;
        }
        ControlFlow::Continue(())
    }
}

/// Puts joins that need the added columns into parentheses, since only there does their planner get to see them.
/// One inner or left join needs none, unless `is_needed` or the condition names a key.
pub(crate) fn nest(table: &mut TableWithJoins, is_needed: bool, condition: Option<&mut Expr>) {
    let (mut kinds, mut qualify) = (Vec::new(), Qualify::default());
    for join in &mut table.joins {
        let Some((kind, constraint)) = by_name(join) else {
            qualify.apply(&mut join.join_operator);
            continue;
        };
        kinds.push(kind);
        qualify.add(constraint);
    }
    if kinds.is_empty() {
        return;
    }
    condition.into_iter().for_each(|it| qualify.apply(it));
    if is_needed || qualify.has_found || !matches!(kinds[..], [JoinType::Inner | JoinType::Left]) {
        table.relation = nested(table.relation.clone(), std::mem::take(&mut table.joins));
    }
}

fn qualify_in(body: &mut SetExpr, order: &mut Option<OrderBy>) -> ControlFlow<&'static str> {
    let select = match body {
        SetExpr::Select(select) => select,
        SetExpr::SetOperation { left, right, .. } => {
            return [left, right].into_iter().try_for_each(|side| qualify_in(side, &mut None));
        }
        _ => return ControlFlow::Continue(()),
    };
    let mut qualify = Qualify::default();
    select.from.iter().try_for_each(|table| qualify.add_all(table))?;
    qualify.apply(&mut select.projection);
    qualify.apply(&mut select.selection);
    qualify.apply(&mut select.named_window);
    // The other clauses see the aliases of the select list too.
    for item in &select.projection {
        if let SelectItem::ExprWithAlias { alias, .. } = item {
            qualify.keys.retain(|key| key.value != alias.value);
        }
    }
    qualify.apply(&mut select.distinct);
    qualify.apply(&mut select.group_by);
    qualify.apply(&mut select.having);
    qualify.apply(&mut select.qualify);
    qualify.apply(order);
    select.from.iter_mut().for_each(|table| nest(table, qualify.has_found, None));
    ControlFlow::Continue(())
}

/// For a query that can see the columns of an outer one.
pub(crate) struct InSubquery;

impl VisitorMut for InSubquery {
    /// What is not supported.
    type Break = &'static str;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<&'static str> {
        qualify_in(&mut query.body, &mut query.order_by)
    }
}
