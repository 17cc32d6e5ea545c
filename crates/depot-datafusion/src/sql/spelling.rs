//! Unquoted names in any letter case.
//!
//! DataFusion compares names exactly. So each unquoted word is given the spelling of the column
//! that it can only mean, or else lower case, before the statement is planned.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;

use datafusion::arrow::datatypes::{DataType, Field, SchemaRef};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Column, SchemaError};
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Word};
use depot_core::Schema;

use super::travel::keyword;

/// The spellings that a statement can mean, by their lower case.
#[derive(Debug, Default)]
pub(super) struct Spellings(HashMap<String, HashSet<String>>);

fn unquoted(token: &mut TokenWithSpan) -> Option<&mut String> {
    match &mut token.token {
        Token::Word(Word { value, quote_style: None, .. }) => Some(value),
        _ => None,
    }
}

impl Spellings {
    fn add(&mut self, name: &str) {
        self.0.entry(name.to_lowercase()).or_default().insert(name.to_owned());
    }

    pub fn add_field(&mut self, field: &Field) {
        self.add(field.name());
        match field.data_type() {
            DataType::Struct(parts) => parts.iter().for_each(|part| self.add_field(part)),
            DataType::List(part) | DataType::LargeList(part) | DataType::Map(part, _) => self.add_field(part),
            _ => {}
        }
    }

    /// Adds the names that the statement itself gives with `AS "Name"`.
    pub fn add_aliases(&mut self, tokens: &[TokenWithSpan]) {
        for pair in tokens.windows(2).filter(|pair| keyword(pair.first()) == Keyword::AS) {
            if let Token::Word(Word { value, quote_style: Some(_), .. }) = &pair[1].token {
                self.add(value);
            }
        }
    }

    /// Whether [`Spellings::apply`] would give every word its lower case.
    pub fn is_plain(&self) -> bool {
        self.0.iter().all(|(lower, spellings)| spellings.iter().all(|spelling| spelling == lower))
    }

    /// Respells the unquoted words. Gives the aliases that took a column's spelling on the way, with
    /// the names that they should have in the result.
    pub fn apply(&self, tokens: &mut [TokenWithSpan]) -> HashMap<String, String> {
        let (mut aliases, mut follows_as, mut depth) = (HashMap::new(), false, 0);
        for token in tokens {
            let is_alias = std::mem::replace(&mut follows_as, keyword(Some(token)) == Keyword::AS);
            depth += i32::from(token.token == Token::LParen) - i32::from(token.token == Token::RParen);
            let Some(word) = unquoted(token) else { continue };
            let lower = word.to_lowercase();
            match self.0.get(&lower) {
                Some(spellings) if spellings.contains(word) => {}
                Some(spellings) if spellings.len() == 1 => {
                    *word = spellings.iter().next().cloned().unwrap_or_default();
                    if is_alias && depth == 0 {
                        aliases.insert(word.clone(), lower);
                    }
                }
                _ => *word = lower,
            }
        }
        aliases
    }
}

/// Where tables spell one name differently, the first guess can be wrong. This respells the word
/// that planning could not find, if just one column in its reach matches. False if it cannot help.
pub(super) fn repair(tokens: &mut [TokenWithSpan], error: &DataFusionError) -> bool {
    let DataFusionError::SchemaError(error, _) = error.find_root() else { return false };
    let SchemaError::FieldNotFound { field, valid_fields } = error.as_ref() else { return false };
    if let Some((typed, Ok(index))) = field.name.split_once('\0').map(|(typed, index)| (typed, index.parse::<usize>()))
    {
        let nearest = Schema::position_among(valid_fields.iter().map(|column| column.name.as_str()), typed);
        let spelling = nearest.map_or(typed, |place| &valid_fields[place].name);
        return tokens.get_mut(index).and_then(unquoted).map(|word| spelling.clone_into(word)).is_some();
    }
    let qualifier = |column: &Column| column.relation.as_ref().map(|table| table.table().to_lowercase());
    let is_match = |column: &&Column| {
        column.name.to_lowercase() == field.name.to_lowercase()
            && (field.relation.is_none() || qualifier(column) == qualifier(field))
    };
    let matches: HashSet<&String> = valid_fields.iter().filter(is_match).map(|column| &column.name).collect();
    let Some(spelling) = matches.iter().next().filter(|it| matches.len() == 1 && ***it != field.name) else {
        return false;
    };
    let mut is_changed = false;
    for index in 0..tokens.len() {
        let written =
            (index >= 2 && tokens[index - 1].token == Token::Period).then(|| match &tokens[index - 2].token {
                Token::Word(word) => word.value.to_lowercase(),
                other => other.to_string(),
            });
        let end = tokens[index].span.end;
        let is_there =
            field.spans().first().is_none_or(|span| (span.end.line, span.end.column) == (end.line, end.column));
        let word = unquoted(&mut tokens[index]).filter(|word| **word == field.name);
        if let Some(word) = word.filter(|_| is_there && written == qualifier(field)) {
            word.clone_from(spelling);
            is_changed = true;
        }
    }
    is_changed
}

/// A subquery's word may have bound to an outer column that is spelled just so, past a nearer column
/// in another case. This makes each such word unknown, so that [`repair`] gets to see what is nearest.
pub(super) fn doubt_outer_references(
    tokens: &mut [TokenWithSpan],
    spellings: &Spellings,
    statement: &ast::Statement,
    plan: &LogicalPlan,
) -> Result<bool> {
    let (mut names, mut spans) = (HashSet::new(), HashSet::new());
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::Subquery(subquery) = node {
            for outer in &subquery.outer_ref_columns {
                if let Expr::OuterReferenceColumn(_, column) = outer {
                    names.insert(column.name.clone());
                }
            }
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    names.retain(|name| spellings.0.get(&name.to_lowercase()).is_some_and(|spellings| spellings.len() > 1));
    let _ = ast::visit_expressions(statement, |expr| {
        if let ast::Expr::Identifier(word) = expr {
            spans.extend((word.quote_style.is_none() && names.contains(&word.value)).then_some(word.span));
        }
        ControlFlow::<()>::Continue(())
    });
    for (index, token) in tokens.iter_mut().enumerate().filter(|(_, token)| spans.contains(&token.span)) {
        unquoted(token).into_iter().for_each(|word| *word = format!("{word}\0{index}"));
    }
    Ok(!spans.is_empty())
}

/// Whether the statement pairs the columns of two tables by their names.
pub(super) fn matches_by_name(tokens: &[TokenWithSpan]) -> bool {
    let is_pairing = |pair: &[TokenWithSpan]| {
        matches!([keyword(pair.first()), keyword(pair.last())], [Keyword::NATURAL, _] | [Keyword::BY, Keyword::NAME])
    };
    // The USING of MERGE or DELETE comes before any JOIN, and pairs nothing.
    let mut joined = tokens.iter().map(|token| keyword(Some(token))).skip_while(|word| *word != Keyword::JOIN);
    tokens.windows(2).any(is_pairing) || joined.any(|word| word == Keyword::USING)
}

/// For each name that no one table has twice, the last of its spellings in byte order, which is the
/// lower-case one if there is such.
pub(super) fn common_spellings(tables: &[SchemaRef]) -> HashMap<String, String> {
    let (mut common, mut repeated) = (HashMap::<String, String>::new(), Vec::new());
    for table in tables {
        let mut own = HashSet::new();
        for name in table.fields().iter().map(|field| field.name()) {
            repeated.extend((!own.insert(name.to_lowercase())).then(|| name.to_lowercase()));
            let chosen = common.entry(name.to_lowercase()).or_default();
            *chosen = std::mem::take(chosen).max(name.clone());
        }
    }
    common.retain(|lower, _| !repeated.contains(lower));
    common
}
