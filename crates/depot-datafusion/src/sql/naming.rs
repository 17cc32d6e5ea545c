//! Names that tell expressions apart.
//!
//! DataFusion finds a computed value by its name, and leaves casts and parentheses out of that name. So it would refuse
//! `avg(x), avg(x::INT)`, and for `SELECT max(x)::TEXT … ORDER BY max(x)` it would sort the text.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;
use std::sync::LazyLock;

use datafusion::functions_aggregate::all_default_aggregate_functions;
use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::{
    CaseWhen, CastKind, Expr, GroupByExpr, Ident, OrderBy, Query, Select, SelectItem, SetExpr, Value, Visit, VisitMut,
    visit_expressions, visit_expressions_mut,
};

fn each(tree: &impl Visit, mut look: impl FnMut(&Expr)) {
    let _ = visit_expressions(tree, |expr| {
        look(expr);
        ControlFlow::<()>::Continue(())
    });
}

/// Inner expressions come first.
fn change_each(tree: &mut impl VisitMut, mut change: impl FnMut(&mut Expr)) {
    let _ = visit_expressions_mut(tree, |expr| {
        change(expr);
        ControlFlow::<()>::Continue(())
    });
}

/// The text of an expression, without casts and parentheses.
fn bare(expr: &Expr) -> String {
    let mut expr = expr.clone();
    change_each(&mut expr, |expr| {
        if let Expr::Cast { expr: inner, .. } | Expr::Nested(inner) = expr {
            *expr = std::mem::replace(inner, Expr::value(Value::Null));
        }
    });
    expr.to_string()
}

/// The same without qualifiers, since `t.x` may be `x`.
fn outline(expr: &Expr) -> String {
    let mut expr = expr.clone();
    change_each(&mut expr, |expr| match expr {
        Expr::CompoundIdentifier(parts) => {
            *expr = Expr::Identifier(Ident::new(parts.pop().map(|it| it.value).unwrap_or_default()))
        }
        Expr::Identifier(name) => name.quote_style = None,
        _ => {}
    });
    bare(&expr)
}

/// What a column is named after, as `text` gives it.
fn namesake(expr: &Expr, text: fn(&Expr) -> String) -> String {
    match expr {
        Expr::Cast { .. } => expr.to_string(),
        Expr::Nested(expr) => namesake(expr, text),
        Expr::Subquery(query) => match query.body.as_select().and_then(|select| select.projection.first()) {
            Some(SelectItem::UnnamedExpr(expr)) => namesake(expr, text),
            Some(SelectItem::ExprWithAlias { alias, .. }) => alias.value.clone(),
            _ => text(expr),
        },
        Expr::Identifier(name) => name.value.clone(),
        _ => text(expr),
    }
}

fn is_cast(expr: &Expr) -> bool {
    matches!(expr, Expr::Cast { .. }) || matches!(expr, Expr::Nested(inner) if is_cast(inner))
}

fn named(expr: &Expr, name: String) -> SelectItem {
    SelectItem::ExprWithAlias { expr: expr.clone(), alias: Ident::with_quote('"', name) }
}

/// Names a cast after its text, and a column whose name is taken, as in `SELECT 0, 0`, after its place too.
pub(super) fn name_columns(select: &mut Select) {
    let mut names = HashSet::new();
    for (item, place) in select.projection.iter_mut().zip(1..) {
        let SelectItem::UnnamedExpr(expr) = item else { continue };
        if !names.insert(namesake(expr, bare)) {
            *item = named(expr, format!("{}:{place}", namesake(expr, Expr::to_string)));
        } else if is_cast(expr) {
            *item = named(expr, namesake(expr, Expr::to_string));
        }
    }
}

/// What a name leaves out at the top of an expression, if anything.
fn unseen(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Cast { kind: CastKind::TryCast | CastKind::SafeCast, data_type, .. } => Some(format!("{data_type}?")),
        Expr::Cast { data_type, .. } => Some(data_type.to_string()),
        Expr::Nested(inner) if matches!(**inner, Expr::BinaryOp { .. }) => Some("()".into()),
        _ => None,
    }
}

/// Puts what a name would leave out into a `CASE`, which names show and the optimizer removes.
fn reveal(tree: &mut (impl Clone + VisitMut), is_wanted: impl Fn(&Expr) -> bool) {
    // An expression is judged before its parts change, by a copy that is visited in the same order.
    let mut labels = Vec::new();
    change_each(&mut tree.clone(), |expr| labels.push(unseen(expr).filter(|_| is_wanted(expr))));
    let mut labels = labels.into_iter();
    change_each(tree, |expr| {
        let Some(label) = labels.next().flatten() else { return };
        let condition = Expr::IsNotNull(Box::new(Expr::value(Value::SingleQuotedString(label))));
        *expr = Expr::Case {
            case_token: AttachedToken::empty(),
            end_token: AttachedToken::empty(),
            operand: None,
            conditions: vec![CaseWhen { condition, result: std::mem::replace(expr, Expr::value(Value::Null)) }],
            else_result: None,
        };
    });
}

fn is_aggregate_or_window(expr: &Expr) -> bool {
    static AGGREGATES: LazyLock<HashSet<String>> = LazyLock::new(|| {
        let all = all_default_aggregate_functions();
        all.iter().flat_map(|it| it.aliases().iter().cloned().chain([it.name().to_owned()])).collect()
    });
    matches!(expr, Expr::Function(it) if it.over.is_some() || AGGREGATES.contains(&it.name.to_string().to_lowercase()))
}

/// With the items of the select list for their places and aliases. Those of `GROUP BY ALL` include the aggregates.
fn grouping_keys(select: &Select) -> Vec<&Expr> {
    let items = select.projection.iter().zip(1_usize..).filter_map(|(item, place)| match item {
        SelectItem::UnnamedExpr(expr) => Some((expr, place, None)),
        SelectItem::ExprWithAlias { expr, alias } => Some((expr, place, Some(&alias.value))),
        _ => None,
    });
    let meant = |key: &Expr| {
        items.clone().find(|(_, place, alias)| match key {
            Expr::Identifier(name) => *alias == Some(&name.value),
            Expr::Value(number) => number.to_string() == place.to_string(),
            _ => false,
        })
    };
    match &select.group_by {
        GroupByExpr::Expressions(keys, _) => keys.iter().map(|key| meant(key).map_or(key, |it| it.0)).collect(),
        GroupByExpr::All(_) => items.clone().map(|it| it.0).collect(),
    }
}

/// The outlines of the casts and parentheses by which alone two aggregates, windows or grouping keys differ.
fn clashes(select: &Select, order: &Option<OrderBy>) -> HashSet<String> {
    let mut values = Vec::new();
    let mut gather = |expr: &Expr| values.extend(is_aggregate_or_window(expr).then(|| expr.clone()));
    each(&select.projection, &mut gather);
    each(&select.having, &mut gather);
    each(&select.qualify, &mut gather);
    each(order, &mut gather);
    values.extend(grouping_keys(select).into_iter().cloned());
    let mut namesakes = HashMap::<String, Vec<Vec<(String, String)>>>::new();
    for value in &values {
        let mut hidden = Vec::new();
        each(value, |part| hidden.extend(unseen(part).map(|label| (outline(part), label))));
        namesakes.entry(outline(value)).or_default().push(hidden);
    }
    let differing = namesakes.into_values().filter(|all| all.iter().any(|it| *it != all[0]));
    differing.flatten().flatten().map(|(outline, _)| outline).collect()
}

fn tell_apart_in(body: &mut SetExpr, order: &mut Option<OrderBy>) {
    let select = match body {
        SetExpr::Select(select) => select,
        SetExpr::SetOperation { left, right, .. } => {
            return [left, right].into_iter().for_each(|side| tell_apart_in(side, &mut None));
        }
        _ => return,
    };
    let wanted = clashes(select, order);
    if wanted.is_empty() {
        return;
    }
    let is_wanted = |expr: &Expr| wanted.contains(&outline(expr));
    for item in &mut select.projection {
        let before = item.clone();
        reveal(item, is_wanted);
        if let (SelectItem::UnnamedExpr(before), SelectItem::UnnamedExpr(after)) = (&before, &*item)
            && before != after
        {
            *item = named(after, before.to_string());
        }
    }
    reveal(&mut select.distinct, is_wanted);
    reveal(&mut select.group_by, is_wanted);
    reveal(&mut select.having, is_wanted);
    reveal(&mut select.qualify, is_wanted);
    reveal(order, is_wanted);
}

/// Gives different names to a query's aggregates, windows and grouping keys that would have the same.
pub(super) fn tell_apart(query: &mut Query) {
    tell_apart_in(&mut query.body, &mut query.order_by);
}
