//! Changes to the text and the tree of a statement, for SQL that DataFusion would misread or refuse.

use std::ops::ControlFlow;

use datafusion::error::Result;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{
    self, CastKind, DataType, ExactNumberInfo, Expr, Query, Select, SelectFlavor, SelectItem, SetExpr, TableFactor,
    UpdateTableFromKind, Value, VisitMut, VisitorMut,
};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::corrections::using_names::{InSubquery, nest};
use super::travel::keyword;
use super::{misread, naming};

/// The column that stands for `*` in `UPDATE SET *` and `INSERT *`. No user can type it.
pub(crate) const ALL_COLUMNS: &str = "\0*";

/// Spells the stars of a `MERGE` in a way that the parser takes.
pub(super) fn merge_stars(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let mut out = Vec::<TokenWithSpan>::with_capacity(tokens.len());
    for token in tokens {
        let before = [2, 1].map(|back| keyword(out.len().checked_sub(back).and_then(|index| out.get(index))));
        let (all, null) = (Token::make_word(ALL_COLUMNS, Some('"')), Token::make_keyword("NULL"));
        let spelled = match (before, &token.token) {
            ([Keyword::UPDATE, Keyword::SET], Token::Mul) => vec![all, Token::Eq, null],
            ([Keyword::THEN, Keyword::INSERT], Token::Mul) => {
                vec![
                    Token::LParen,
                    all,
                    Token::RParen,
                    Token::make_keyword("VALUES"),
                    Token::LParen,
                    null,
                    Token::RParen,
                ]
            }
            _ => {
                out.push(token);
                continue;
            }
        };
        out.extend(spelled.into_iter().map(|it| TokenWithSpan::new(it, token.span)));
    }
    out
}

/// The statement inside `WITH … INSERT`, `UPDATE`, `DELETE` or `MERGE`, or else the statement itself.
pub(crate) fn without_ctes(statement: &ast::Statement) -> &ast::Statement {
    let ast::Statement::Query(query) = statement else { return statement };
    match query.body.as_ref() {
        SetExpr::Insert(it) | SetExpr::Update(it) | SetExpr::Delete(it) | SetExpr::Merge(it) => it,
        _ => statement,
    }
}

/// Applies `part` to the statement inside a `WITH`, and gives the `WITH` to the query that comes of it.
pub(super) fn with_ctes(statement: Statement, part: &impl Fn(Statement) -> Result<Statement>) -> Result<Statement> {
    let Statement::Statement(outer) = &statement else { return part(statement) };
    let (ast::Statement::Query(query), inner) = (outer.as_ref(), without_ctes(outer)) else { return part(statement) };
    if std::ptr::eq(inner, outer.as_ref()) {
        return part(statement);
    }
    let mut made = part(Statement::Statement(Box::new(inner.clone())))?;
    if let Statement::Statement(made) = &mut made
        && let ast::Statement::Query(made) = made.as_mut()
        && let Some(mut with) = query.with.clone()
    {
        if let Some(own) = made.with.take() {
            with.recursive |= own.recursive;
            with.cte_tables.extend(own.cte_tables);
        }
        made.with = Some(with);
    }
    Ok(made)
}

fn digits(expr: &Expr) -> Option<&str> {
    let Expr::Value(literal) = expr else { return None };
    let Value::Number(digits, _) = &literal.value else { return None };
    Some(digits.as_str()).filter(|it| it.parse::<i64>().is_err() && !it.contains(['e', 'E']))
}

/// Makes a number such as `0.1` a decimal, where it would be a float.
pub(crate) fn make_decimal(expr: &mut Expr) {
    let Some(digits) = digits(expr) else { return };
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let precision = (whole.trim_start_matches('0').len() + fraction.len()).max(1);
    if precision <= 38 {
        let data_type = DataType::Decimal(ExactNumberInfo::PrecisionAndScale(precision as u64, fraction.len() as i64));
        let text = Box::new(Expr::value(Value::SingleQuotedString(digits.to_owned())));
        *expr = Expr::Cast { kind: CastKind::Cast, expr: text, data_type, array: false, format: None };
    }
}

/// Whether it is a number that a float would change.
fn is_too_long(expr: &Expr) -> bool {
    let significant = |text: &str| text.replace('.', "").trim_matches('0').to_owned();
    let is_changed =
        |digits: &str| digits.parse::<f64>().is_ok_and(|float| significant(&float.to_string()) != significant(digits));
    digits(expr).is_some_and(|digits| digits.len() > 15 && digits.parse::<u64>().is_err() && is_changed(digits))
}

pub(super) fn keep_digits(expr: &mut Expr) {
    if is_too_long(expr) {
        make_decimal(expr);
    }
}

/// Values that must have one type are all decimals, if one of them has to be.
fn keep_digits_together(mut values: Vec<&mut Expr>) {
    values =
        values.into_iter().map(|it| if let Expr::UnaryOp { expr, .. } = it { expr.as_mut() } else { it }).collect();
    if values.iter().any(|value| is_too_long(value)) {
        values.into_iter().for_each(make_decimal);
    }
}

pub(super) struct Normalize;

impl VisitorMut for Normalize {
    /// A clause that DataFusion would parse and then ignore.
    type Break = &'static str;

    fn pre_visit_statement(&mut self, statement: &mut ast::Statement) -> ControlFlow<&'static str> {
        match statement {
            ast::Statement::Update(ast::Update {
                from: Some(UpdateTableFromKind::BeforeSet(others) | UpdateTableFromKind::AfterSet(others)),
                ..
            })
            | ast::Statement::Delete(ast::Delete { using: Some(others), .. }) => {
                others.iter_mut().for_each(|table| nest(table, false, None))
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<&'static str> {
        if let SetExpr::Values(values) = query.body.as_mut() {
            for column in 0..values.rows.first().map_or(0, |row| row.len()) {
                keep_digits_together(values.rows.iter_mut().filter_map(|row| row.get_mut(column)).collect());
            }
        }
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<&'static str> {
        misread::restate_query(query)?;
        naming::tell_apart(query);
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<&'static str> {
        match expr {
            Expr::Array(array) => keep_digits_together(array.elem.iter_mut().collect()),
            Expr::Subquery(subquery) | Expr::InSubquery { subquery, .. } | Expr::Exists { subquery, .. } => {
                subquery.visit(&mut InSubquery)?;
            }
            _ => keep_digits(expr),
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<&'static str> {
        misread::restate(expr)
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<&'static str> {
        // `FROM t` alone means all its columns, where DataFusion would give none.
        if select.flavor == SelectFlavor::FromFirstNoSelect {
            (select.flavor, select.projection) =
                (SelectFlavor::Standard, vec![SelectItem::Wildcard(Default::default())]);
        }
        naming::name_columns(select);
        let has_star = select.projection.iter().any(|it| matches!(it, SelectItem::Wildcard(_)));
        match &mut select.from[..] {
            [table] => nest(table, has_star, select.selection.as_mut()),
            tables => tables.iter_mut().for_each(|table| nest(table, has_star, None)),
        }
        ControlFlow::Continue(())
    }

    fn post_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<&'static str> {
        if let TableFactor::Derived { alias: None, subquery, .. } = factor {
            naming::name_unqualified(&mut subquery.body);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<&'static str> {
        if let TableFactor::Derived { lateral: true, subquery, .. } = factor {
            subquery.visit(&mut InSubquery)?;
        }
        ControlFlow::Break(match factor {
            TableFactor::Table { sample: Some(_), .. } | TableFactor::Derived { sample: Some(_), .. } => {
                "TABLESAMPLE; filter by random() instead"
            }
            TableFactor::Table { partitions, .. } if !partitions.is_empty() => {
                "PARTITION after a table; filter with WHERE instead"
            }
            TableFactor::Table { with_hints, index_hints, .. }
                if !(with_hints.is_empty() && index_hints.is_empty()) =>
            {
                "hints on a table"
            }
            TableFactor::Table { with_ordinality: true, .. } => {
                "WITH ORDINALITY after a table; use row_number() instead"
            }
            _ => return ControlFlow::Continue(()),
        })
    }
}
