//! Column definitions and constraints, from SQL to the lake's terms, and defaults back to SQL.

use std::ops::ControlFlow;

use datafusion::common::not_impl_err;
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{self, ColumnDef, ColumnOption, Expr, TableConstraint};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use depot_core::{Alteration, Field, FieldId, Type};

use super::normalize::make_decimal;
use super::parse::tokenize;
use super::types::lake_type;

pub(crate) fn parse_expr(sql: &str) -> Result<Expr> {
    parse_expr_from(tokenize(sql)?)
}

pub(crate) fn parse_expr_from(tokens: Vec<TokenWithSpan>) -> Result<Expr> {
    let mut parser = Parser::new(&GenericDialect).with_tokens_with_locations(tokens);
    let expr = parser.parse_expr()?;
    parser.expect_token(&Token::EOF)?;
    Ok(expr)
}

/// The value of a column in a new row that gives none.
pub(crate) fn default_of(column: &Field) -> Result<Expr> {
    Ok(exact(parse_expr(column.write_default.as_deref().unwrap_or("NULL"))?, &column.kind))
}

pub(crate) fn is_default_keyword(expr: &Expr) -> bool {
    matches!(expr, Expr::Identifier(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("default"))
}

pub(super) fn default_text(expr: &Expr) -> Option<String> {
    Some(expr.to_string()).filter(|text| text != "NULL")
}

/// In a value for a decimal column, a number such as `0.1` is a decimal and not a float.
pub(crate) fn exact(mut value: Expr, kind: &Type) -> Expr {
    if matches!(kind, Type::Decimal { .. }) {
        let _ = ast::visit_expressions_mut(&mut value, |expr| {
            make_decimal(expr);
            ControlFlow::<()>::Continue(())
        });
    }
    value
}

/// The columns that an expression names.
pub(crate) fn named_in(condition: &Expr) -> Vec<String> {
    let mut columns = Vec::new();
    let _ = ast::visit_expressions(condition, |expr| {
        let word = match expr {
            Expr::Identifier(word) => Some(word),
            Expr::CompoundIdentifier(words) => words.first(),
            _ => None,
        };
        columns.extend(word.map(|word| word.value.clone()).filter(|word| !columns.contains(word)));
        ControlFlow::<()>::Continue(())
    });
    columns
}

fn check(name: Option<String>, condition: &Expr) -> Alteration {
    Alteration::AddCheck { name, sql: condition.to_string(), columns: named_in(condition) }
}

/// A column, and the constraints that its definition has. Its ids are yet to be given.
pub(crate) fn column(definition: &ColumnDef) -> Result<(Field, Vec<Alteration>)> {
    let mut field = Field::new(FieldId(0), &definition.name.value, lake_type(&definition.data_type)?, true);
    let mut constraints = Vec::new();
    for given in &definition.options {
        let (name, columns) = (given.name.as_ref().map(|name| name.value.clone()), vec![field.name.clone()]);
        match (&given.option, given.option.to_string().as_str()) {
            (ColumnOption::Null, _) => {}
            (ColumnOption::NotNull, _) => field.nullable = false,
            (ColumnOption::Default(value), _) => field.write_default = default_text(value),
            (ColumnOption::Comment(text), _) => field.comment = Some(text.clone()),
            (ColumnOption::Check(it), _) if it.enforced != Some(false) => constraints.push(check(name, &it.expr)),
            (_, text @ ("PRIMARY KEY" | "UNIQUE")) => {
                constraints.push(Alteration::AddKey { name, columns, primary: text != "UNIQUE" });
            }
            _ => return not_impl_err!("{given} on column {}", definition.name),
        }
    }
    Ok((field, constraints))
}

pub(crate) fn constraint(constraint: &TableConstraint) -> Result<Alteration> {
    let text = |name: &Option<ast::Ident>| name.as_ref().map(|name| name.value.clone());
    let (name, keys, kind) = match constraint {
        TableConstraint::Check(it) if it.enforced != Some(false) => return Ok(check(text(&it.name), &it.expr)),
        TableConstraint::PrimaryKey(it) => (&it.name, &it.columns, "PRIMARY KEY"),
        TableConstraint::Unique(it) => (&it.name, &it.columns, "UNIQUE"),
        _ => return not_impl_err!("the constraint {constraint}"),
    };
    let words: Vec<&ast::Ident> = keys
        .iter()
        .filter_map(|key| if let Expr::Identifier(word) = &key.column.expr { Some(word) } else { None })
        .collect();
    // Anything more, such as NULLS NOT DISTINCT, would be a promise that nothing keeps.
    let label = name.as_ref().map(|name| format!("CONSTRAINT {name} ")).unwrap_or_default();
    let list = words.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
    if constraint.to_string() != format!("{label}{kind} ({list})") {
        return not_impl_err!("the constraint {constraint}; a key is a list of columns");
    }
    let columns = words.iter().map(|word| word.value.clone()).collect();
    Ok(Alteration::AddKey { name: text(name), columns, primary: kind != "UNIQUE" })
}
