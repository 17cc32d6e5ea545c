//! Expressions and windows that the parser or DataFusion would take to mean something else, in forms that they get right.

use std::collections::HashMap;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Distinct, Expr, Function, NamedWindowDefinition, NamedWindowExpr, OrderBy, OrderByKind, Query,
    SelectItem, SetExpr, UnaryOperator, Value, VisitMut, VisitorMut, WindowSpec, WindowType,
};

fn take(expr: &mut Expr) -> Expr {
    std::mem::replace(expr, Expr::value(Value::Null))
}

fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp { left: Box::new(left), op, right: Box::new(right) }
}

/// The parser gives `IS DISTINCT FROM` all that follows it. This lifts each `AND` and `OR` back to its place.
fn reassociate(expr: &mut Expr) {
    use BinaryOperator::{And, Or};
    let (last, looser): (_, &[BinaryOperator]) = match expr {
        Expr::IsDistinctFrom(_, last)
        | Expr::IsNotDistinctFrom(_, last)
        | Expr::UnaryOp { op: UnaryOperator::Not, expr: last } => (last, &[And, Or]),
        Expr::BinaryOp { op: And, right, .. } => (right, &[Or]),
        _ => return,
    };
    let Expr::BinaryOp { left, op, right } = last.as_mut() else { return };
    if looser.contains(op) {
        let (left, op, right) = (take(left), op.clone(), take(right));
        **last = left;
        reassociate(expr);
        *expr = binary(take(expr), op, right);
    }
}

/// Compares rows item by item, since a struct's NULL fields would count as values.
fn compare_rows(left: &[Expr], op: &BinaryOperator, right: &[Expr]) -> Option<Expr> {
    use BinaryOperator::{And, Eq, Gt, GtEq, Lt, LtEq, NotEq, Or};
    let ([first, left @ ..], [other, right @ ..]) = (left, right) else { return None };
    let compare = |op| binary(Expr::Nested(first.clone().into()), op, Expr::Nested(other.clone().into()));
    if left.is_empty() && right.is_empty() {
        return Some(compare(op.clone()));
    }
    let rest = compare_rows(left, op, right)?;
    Some(Expr::Nested(Box::new(match op {
        Eq => binary(compare(Eq), And, rest),
        NotEq => binary(compare(NotEq), Or, rest),
        Lt | LtEq => binary(compare(Lt), Or, binary(compare(Eq), And, rest)),
        Gt | GtEq => binary(compare(Gt), Or, binary(compare(Eq), And, rest)),
        _ => return None,
    })))
}

/// For an expression whose parts have been through here.
pub(super) fn restate(expr: &mut Expr) -> ControlFlow<&'static str> {
    reassociate(expr);
    let restated = match &*expr {
        Expr::SimilarTo { .. } => return ControlFlow::Break("SIMILAR TO; use LIKE, or ~ with a regular expression"),
        Expr::BinaryOp { left, op, right } => match (left.as_ref(), right.as_ref()) {
            (Expr::Tuple(left), Expr::Tuple(right)) => compare_rows(left, op, right),
            _ => None,
        },
        Expr::AnyOp { left, compare_op: op @ BinaryOperator::Eq, right, .. }
        | Expr::AllOp { left, compare_op: op @ BinaryOperator::NotEq, right } => match right.as_ref() {
            Expr::Subquery(it) => {
                Some(Expr::InSubquery { expr: left.clone(), subquery: it.clone(), negated: *op != BinaryOperator::Eq })
            }
            _ => None,
        },
        _ => None,
    };
    restated.into_iter().for_each(|it| *expr = it);
    ControlFlow::Continue(())
}

/// A select's named windows, by their names in lower case.
#[derive(Default)]
struct Windows(HashMap<String, WindowSpec>);

impl Windows {
    /// DataFusion ignores the name in `OVER (w ORDER BY …)`.
    fn fill_in(&self, window: &mut WindowSpec) -> ControlFlow<&'static str> {
        let Some(name) = window.window_name.take() else { return ControlFlow::Continue(()) };
        let Some(base) = self.0.get(&name.value.to_lowercase()).cloned() else {
            return ControlFlow::Break("a window that extends one that WINDOW has not defined before it");
        };
        if !window.partition_by.is_empty() || !window.order_by.is_empty() && !base.order_by.is_empty() {
            return ControlFlow::Break(
                "a window that replaces the PARTITION BY or ORDER BY of the one that it extends",
            );
        }
        window.partition_by = base.partition_by;
        window.order_by.extend(base.order_by);
        window.window_frame = window.window_frame.take().or(base.window_frame);
        ControlFlow::Continue(())
    }
}

impl VisitorMut for Windows {
    type Break = &'static str;

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<&'static str> {
        match expr {
            Expr::Function(Function { over: Some(WindowType::WindowSpec(window)), .. }) => self.fill_in(window),
            _ => ControlFlow::Continue(()),
        }
    }
}

/// A sort key that repeats an item of the select list becomes its place. DataFusion would look for the key's columns
/// among the results, and so refuse `SELECT sum(v) AS v … ORDER BY sum(v)`.
fn order_by_places(items: &[SelectItem], order: &mut OrderBy) {
    let OrderByKind::Expressions(keys) = &mut order.kind else { return };
    let listed = items.iter().map_while(|item| match item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
        _ => None,
    });
    // A struct is unnested into several columns.
    let listed =
        listed.take_while(|it| !matches!(it, Expr::Function(it) if it.name.to_string().eq_ignore_ascii_case("unnest")));
    for key in keys.iter_mut().filter(|key| !matches!(key.expr, Expr::Identifier(_) | Expr::Value(_))) {
        if let Some(place) = listed.clone().position(|it| *it == key.expr) {
            key.expr = Expr::value(Value::Number((place + 1).to_string(), false));
        }
    }
}

fn restate_in(body: &mut SetExpr, order: &mut Option<OrderBy>) -> ControlFlow<&'static str> {
    let select = match body {
        SetExpr::Select(select) => select,
        SetExpr::SetOperation { left, right, .. } => {
            return [left, right].into_iter().try_for_each(|side| restate_in(side, &mut None));
        }
        _ => return ControlFlow::Continue(()),
    };
    let mut windows = Windows::default();
    for NamedWindowDefinition(name, definition) in &mut select.named_window {
        if let NamedWindowExpr::WindowSpec(window) = definition {
            windows.fill_in(window)?;
            windows.0.insert(name.value.to_lowercase(), window.clone());
        }
    }
    select.projection.visit(&mut windows)?;
    select.qualify.visit(&mut windows)?;
    order.visit(&mut windows)?;
    if let Some(order) = order.as_mut().filter(|_| !matches!(select.distinct, Some(Distinct::On(_)))) {
        order_by_places(&select.projection, order);
    }
    ControlFlow::Continue(())
}

/// For a query whose subqueries have been through here.
pub(super) fn restate_query(query: &mut Query) -> ControlFlow<&'static str> {
    restate_in(&mut query.body, &mut query.order_by)
}
