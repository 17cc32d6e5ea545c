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
    Visitor, visit_expressions, visit_expressions_mut,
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

/// The text of an expression, without casts and parentheses, and with its functions in lower case.
fn bare(expr: &Expr) -> String {
    let mut expr = expr.clone();
    change_each(&mut expr, |expr| match expr {
        Expr::Cast { expr: inner, .. } | Expr::Nested(inner) => {
            *expr = std::mem::replace(inner, Expr::value(Value::Null));
        }
        Expr::Function(function) => function.name = Ident::new(function.name.to_string().to_lowercase()).into(),
        _ => {}
    });
    expr.to_string()
}

/// The same without qualifiers and letter case, since `t.X` may be `x`.
fn outline(expr: &Expr) -> String {
    let mut expr = expr.clone();
    change_each(&mut expr, |expr| match expr {
        Expr::CompoundIdentifier(parts) => {
            *expr = Expr::Identifier(Ident::new(parts.pop().map(|it| it.value).unwrap_or_default()))
        }
        Expr::Identifier(name) => name.quote_style = None,
        _ => {}
    });
    bare(&expr).to_lowercase()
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

/// All that a name leaves out: each part's outline, and what is unseen at its top.
fn hidden(expr: &Expr) -> Vec<(String, String)> {
    if let Expr::Nested(inner) = expr {
        return hidden(inner);
    }
    let mut hidden = Vec::new();
    each(expr, |part| hidden.extend(unseen(part).map(|label| (outline(part), label))));
    hidden
}

/// Names a column of a subquery without an alias after its text, if `ORDER BY` could take it for another expression.
pub(super) fn name_unqualified(body: &mut SetExpr) {
    match body {
        SetExpr::Select(select) => {
            for item in &mut select.projection {
                if let SelectItem::UnnamedExpr(expr) = item
                    && !hidden(expr).is_empty()
                {
                    *item = named(expr, namesake(expr, Expr::to_string));
                }
            }
        }
        SetExpr::Query(query) => name_unqualified(&mut query.body),
        SetExpr::SetOperation { left, .. } => name_unqualified(left),
        _ => {}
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

/// By outline, what is hidden in each expression that has it.
type Namesakes = HashMap<String, Vec<Vec<(String, String)>>>;

/// Finds the parts of `ORDER BY` that are not computed already. DataFusion looks each up by its name.
struct Sought<'a> {
    computed: &'a Namesakes,
    /// How far the visit is inside a computed value.
    depth: usize,
    parts: Vec<Expr>,
}

impl Visitor for Sought<'_> {
    type Break = ();

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        if self.depth > 0 || self.computed.get(&outline(expr)).is_some_and(|all| all.contains(&hidden(expr))) {
            self.depth += 1;
        } else if !matches!(expr, Expr::Nested(_) | Expr::Identifier(_) | Expr::CompoundIdentifier(_) | Expr::Value(_))
        {
            self.parts.push(expr.clone());
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, _: &Expr) -> ControlFlow<()> {
        self.depth = self.depth.saturating_sub(1);
        ControlFlow::Continue(())
    }
}

/// The outlines of the casts and parentheses by which alone two aggregates, windows, grouping or sort keys differ.
fn clashes(select: &Select, order: &Option<OrderBy>) -> HashSet<String> {
    let mut namesakes = Namesakes::new();
    let mut add = |value: &Expr| namesakes.entry(outline(value)).or_default().push(hidden(value));
    grouping_keys(select).into_iter().for_each(&mut add);
    let mut gather = |expr: &Expr| {
        if is_aggregate_or_window(expr) {
            add(expr);
        }
    };
    each(&select.projection, &mut gather);
    each(&select.having, &mut gather);
    each(&select.qualify, &mut gather);
    each(order, &mut gather);

    let mut sought = Sought { computed: &namesakes, depth: 0, parts: Vec::new() };
    let _ = Visit::visit(order, &mut sought);
    let mut wanted = HashSet::new();
    for part in sought.parts {
        let (name, unseen) = (outline(&part), hidden(&part));
        if let Expr::Cast { expr, .. } = &part {
            // The value that is found is cast again, but only once.
            wanted.extend(is_cast(expr).then_some(name));
        } else if let Some(others) = namesakes.get_mut(&name) {
            others.push(unseen);
        } else if !unseen.is_empty() && computes(&select.from, &name) {
            wanted.extend(unseen.into_iter().map(|(outline, _)| outline));
        }
    }
    let differing = namesakes.into_values().filter(|all| all.iter().any(|it| *it != all[0]));
    wanted.extend(differing.flatten().flatten().map(|(outline, _)| outline));
    wanted
}

fn computes(tree: &impl Visit, name: &str) -> bool {
    visit_expressions(tree, |it| if outline(it) == name { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        .is_break()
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

/// Gives different names to a query's aggregates, windows, grouping keys and sort keys that would have the same.
pub(super) fn tell_apart(query: &mut Query) {
    tell_apart_in(&mut query.body, &mut query.order_by);
}
