//! Unquoted names in any letter case.
//!
//! DataFusion compares names exactly. So each unquoted word is given the spelling of the column
//! that it can only mean, or else lower case, before the statement is planned.

use std::collections::{HashMap, HashSet};

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::{Column, SchemaError};
use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Word};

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
