//! `SHOW CREATE TABLE`.

use std::ops::ControlFlow;

use datafusion::arrow::array::RecordBatch;
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{Expr, Ident, visit_expressions_mut};
use datafusion::sql::sqlparser::keywords::{Keyword, RESERVED_FOR_COLUMN_ALIAS, RESERVED_FOR_IDENTIFIER};
use datafusion::sql::sqlparser::tokenizer::Token;
use depot_core::{Constraint, Field, Schema, quote_identifier, quote_literal};

use super::definitions::column_text;
use super::{Columns, Details};
use crate::sql::columns::parse_expr;

/// A name, in quotes if it would otherwise be read as something else.
fn quoted(name: &str) -> String {
    const STARTS_A_CLAUSE: &[Keyword] = &[
        Keyword::CHECK,
        Keyword::CONSTRAINT,
        Keyword::FOREIGN,
        Keyword::INDEX,
        Keyword::KEY,
        Keyword::PRIMARY,
        Keyword::UNIQUE,
    ];
    let is_reserved = matches!(Token::make_word(name, None), Token::Word(word)
        if [RESERVED_FOR_COLUMN_ALIAS, RESERVED_FOR_IDENTIFIER, STARTS_A_CLAUSE].concat().contains(&word.keyword));
    let is_word =
        matches!(parse_expr(name), Ok(Expr::Identifier(word)) if word.value == name && word.quote_style.is_none());
    if is_word && !is_reserved && name == name.to_lowercase() { name.to_owned() } else { quote_identifier(name) }
}

fn quote_names(field: &mut Field) {
    field.name = quoted(&field.name);
    field.kind.children_mut().into_iter().for_each(quote_names);
}

impl Details {
    /// The statement that would define it as it is.
    pub(crate) fn statement(&self) -> Result<RecordBatch> {
        let name = [self.dataset.name.namespace(), self.dataset.name.name()].map(quoted).join(".");
        let mut schema = self.schema.as_ref().clone();
        let bloom_filters = self.bloom_filters().join(", ");
        schema.fields.iter_mut().for_each(quote_names);
        let constraints = schema
            .constraints
            .iter()
            .map(|it| format!("CONSTRAINT {} {}", quoted(it.name()), Self::constraint_sql(it, &schema)));
        let parts: Vec<String> = schema.fields.iter().map(column_text).chain(constraints).collect();
        let options =
            [("compression", schema.compression.map(|it| it.to_string())), ("bloom_filters", Some(bloom_filters))];
        let options = options
            .into_iter()
            .filter_map(|(key, value)| Some(format!("{key} = {}", quote_literal(&value.filter(|it| !it.is_empty())?))));
        let clauses = [
            ("PARTITIONED BY", schema.partitioning_texts()),
            ("SORTED BY", schema.sort_texts()),
            ("WITH", options.collect()),
        ];
        let clauses = clauses
            .iter()
            .filter(|it| !it.1.is_empty())
            .map(|(words, items)| format!("\n{words} ({})", items.join(", ")));
        let text = match &self.transformation {
            Some(it) if it.language != depot_core::Language::Sql => {
                return datafusion::common::plan_err!(
                    "{} is defined in Python; details('{0}') has its script",
                    self.dataset.name
                );
            }
            Some(it) if self.dataset.is_virtual => format!("CREATE VIEW {name} AS {}", it.source),
            Some(it) => format!("CREATE MATERIALIZED VIEW {name} AS {}", it.source),
            None => format!("CREATE TABLE {name} (\n  {}\n){}", parts.join(",\n  "), clauses.collect::<String>()),
        };
        Columns::of(&[text]).text("dataset", |_| &self.dataset.name).text("definition", |text| text).finish()
    }

    /// A constraint with the names that its columns have now. `quoted` is the schema with those in quotes.
    fn constraint_sql(constraint: &Constraint, quoted: &Schema) -> String {
        let Constraint::Check { sql, columns, .. } = constraint else { return quoted.constraint_text(constraint) };
        let Ok(mut condition) = parse_expr(sql) else { return quoted.constraint_text(constraint) };
        let _ = visit_expressions_mut(&mut condition, |expr| {
            let word = match expr {
                Expr::Identifier(word) => Some(word),
                Expr::CompoundIdentifier(words) => words.first_mut(),
                _ => None,
            };
            if let Some(word) = word
                && let Some(field) = columns.get(&word.value).and_then(|id| quoted.field(*id))
            {
                *word = Ident::new(&field.name);
            }
            ControlFlow::<()>::Continue(())
        });
        format!("CHECK ({condition})")
    }
}
