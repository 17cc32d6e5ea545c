//! `IN` lists, in a form that DataFusion simplifies correctly.
//!
//! It intersects and subtracts two lists on one value by how their items are written. That is wrong for an item
//! that is NULL or not a constant, and makes a NULL value true or false where the result is empty.

use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, binary_expr, lit};

#[derive(Debug)]
pub(super) struct Lists;

fn is_plain(item: &Expr) -> bool {
    match item {
        Expr::Literal(value, _) => !value.is_null(),
        Expr::Cast(cast) => is_plain(&cast.expr),
        Expr::Negative(inner) => is_plain(inner),
        _ => false,
    }
}

/// Joins in pairs, so that a long list makes a shallow tree.
pub(crate) fn join(mut parts: Vec<Expr>, operator: Operator) -> Option<Expr> {
    if parts.len() < 2 {
        return parts.pop();
    }
    let right = parts.split_off(parts.len() / 2);
    Some(binary_expr(join(parts, operator)?, operator, join(right, operator)?))
}

fn without_odd_items(InList { expr, list, negated }: InList) -> Expr {
    let (plain, odd): (Vec<Expr>, Vec<Expr>) = list.into_iter().partition(is_plain);
    let (comparison, operator) = if negated { (Operator::NotEq, Operator::And) } else { (Operator::Eq, Operator::Or) };
    let rest = (!plain.is_empty()).then(|| expr.as_ref().clone().in_list(plain, negated));
    let odd = odd.into_iter().map(|item| binary_expr(expr.as_ref().clone(), comparison, item));
    join(rest.into_iter().chain(odd).collect(), operator).unwrap_or(lit(negated))
}

/// The value that a condition looks for, if the condition is a list or may be simplified into one.
fn subject(condition: &Expr) -> Option<&Expr> {
    fn compared(part: &Expr) -> Option<&Expr> {
        match part {
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => {
                Some(if is_plain(left) { right } else { left })
            }
            _ => subject(part),
        }
    }
    match condition {
        Expr::InList(list) => Some(&list.expr),
        Expr::Not(inner) => subject(inner),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            compared(right).filter(|value| compared(left) == Some(value))
        }
        _ => None,
    }
}

impl FunctionRewrite for Lists {
    fn name(&self) -> &str {
        "lists"
    }

    fn rewrite(&self, expr: Expr, _schema: &DFSchema, _options: &ConfigOptions) -> Result<Transformed<Expr>> {
        let unknown = || lit(ScalarValue::Boolean(None));
        let is_negated = |side: &Expr| matches!(side, Expr::Not(_) | Expr::InList(InList { negated: true, .. }));
        Ok(Transformed::yes(match expr {
            Expr::InList(list) if !list.list.iter().all(is_plain) && !list.expr.is_volatile() => {
                without_odd_items(list)
            }
            Expr::BinaryExpr(BinaryExpr { ref left, op, ref right })
                if (op == Operator::And || op == Operator::Or && is_negated(right))
                    && let Some(value) =
                        subject(right).filter(|value| subject(left) == Some(value) && !value.is_volatile()) =>
            {
                // Both sides are NULL for a NULL value, so this changes nothing but a wrong simplification.
                let value = value.clone();
                match op {
                    Operator::And => expr.or(value.is_null().and(unknown())),
                    _ => expr.and(value.is_not_null().or(unknown())),
                }
            }
            _ => return Ok(Transformed::no(expr)),
        }))
    }
}
