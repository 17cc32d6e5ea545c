//! The statements and clauses that are Depot's own: `ALTER`, `RESTORE`, `CLONE`, and the layout of a table.

use datafusion::common::{plan_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::ast::ObjectName;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use depot_core::{Alteration, DatasetName, Dependents, SortKey, Transform};

use super::columns::{column, constraint, default_text};
use super::parse::{Parsed, lower_case, tokenize};
use super::plan::{Wanted, dataset_name};
use super::travel::{Clause, keyword};
use super::types::lake_type;
use crate::error::InLake;

#[derive(Debug)]
pub(crate) enum Own {
    Alter { table: DatasetName, if_exists: bool, actions: Vec<Action> },
    Restore(Wanted),
    Clone { table: DatasetName, if_not_exists: bool, source: Wanted },
}

#[derive(Debug)]
pub(crate) enum Action {
    Rename(DatasetName),
    /// `is_optional` says that the statement has `IF EXISTS` or `IF NOT EXISTS` for the first alteration.
    Alter {
        alterations: Vec<Alteration>,
        is_optional: bool,
    },
}

/// A parser over tokens in lower case. It knows words that are not keywords.
struct Words(Parser<'static>);

impl Words {
    fn new(tokens: &[TokenWithSpan]) -> Self {
        Self(Parser::new(&GenericDialect).with_tokens_with_locations(lower_case(tokens.to_vec())))
    }

    /// Takes these words, if they are next.
    fn take(&mut self, words: &str) -> bool {
        let is_next = |(ahead, word): (usize, &str)| matches!(&self.0.peek_nth_token_ref(ahead).token, Token::Word(it) if it.quote_style.is_none() && it.value == word);
        let is_there = words.split(' ').enumerate().all(is_next);
        words.split(' ').filter(|_| is_there).for_each(|_| self.0.advance_token());
        is_there
    }

    fn expected<T>(&self, what: &str) -> Result<T> {
        Ok(self.0.expected(what, self.0.peek_token())?)
    }

    fn require(&mut self, words: &str) -> Result<()> {
        if self.take(words) { Ok(()) } else { self.expected(&words.to_uppercase()) }
    }

    fn end(&mut self) -> Result<()> {
        while self.0.consume_token(&Token::SemiColon) {}
        if self.0.peek_token_ref().token == Token::EOF { Ok(()) } else { self.expected("the end of the statement") }
    }

    fn word(&mut self) -> Result<String> {
        Ok(self.0.parse_identifier()?.value)
    }

    fn name(&mut self) -> Result<ObjectName> {
        Ok(self.0.parse_object_name(false)?)
    }

    /// The words of a path, but for the last.
    fn parents(&mut self) -> Result<Vec<String>> {
        let mut path = Vec::new();
        while self.0.peek_nth_token_ref(1).token == Token::Period {
            path.push(self.word()?);
            self.0.advance_token();
        }
        Ok(path)
    }

    fn path(&mut self) -> Result<Vec<String>> {
        Ok([self.parents()?, vec![self.word()?]].concat())
    }

    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.0.expect_token(&Token::LParen)?;
        let mut items = Vec::new();
        while !self.0.consume_token(&Token::RParen) {
            if !items.is_empty() {
                self.0.expect_token(&Token::Comma)?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn partition_level(&mut self) -> Result<(String, Transform)> {
        let word = self.word()?;
        if self.0.peek_token_ref().token != Token::LParen {
            return Ok((word, Transform::Identity));
        }
        let (mut numbers, mut columns) = (Vec::new(), Vec::new());
        self.list(|words| match words.0.peek_token_ref().token {
            Token::Number(..) => Ok(words.0.parse_literal_uint().map(|number| numbers.push(number))?),
            _ => words.word().map(|column| columns.push(column)),
        })?;
        let number = |number: u64| {
            let fits = i32::try_from(number).ok().filter(|number| *number > 0).map(i32::unsigned_abs);
            fits.ok_or_else(|| plan_datafusion_err!("{word} takes a number from 1 to {}, not {number}", i32::MAX))
        };
        let transform = match (word.trim_end_matches('s'), numbers.as_slice(), columns.len()) {
            ("identity", [], 1) => Transform::Identity,
            ("year", [], 1) => Transform::Year,
            ("month", [], 1) => Transform::Month,
            ("day", [], 1) => Transform::Day,
            ("hour", [], 1) => Transform::Hour,
            ("bucket", [count], 1) => Transform::Bucket(number(*count)?),
            ("truncate", [width], 1) => Transform::Truncate(number(*width)?),
            _ => {
                return plan_err!(
                    "cannot partition by this call of {word}; the choices are a column c, year(c), month(c), day(c), \
                     hour(c), bucket(N, c) and truncate(N, c)"
                );
            }
        };
        Ok((columns.remove(0), transform))
    }

    fn sort_key(&mut self) -> Result<SortKey> {
        let (column, descending) = (self.word()?, !self.take("asc") && self.take("desc"));
        Ok(SortKey {
            column,
            descending,
            nulls_first: self.take("nulls first") || !self.take("nulls last") && descending,
        })
    }

    /// `name = 'value'`, or just the name, to go back to the default.
    fn option(&mut self, has_value: bool) -> Result<Alteration> {
        let name = self.word()?;
        let value = has_value
            .then(|| self.0.expect_token(&Token::Eq).and_then(|_| self.0.parse_literal_string()))
            .transpose()?;
        match name.as_str() {
            "compression" => Ok(Alteration::SetCompression(
                value.map(|it| it.parse::<depot_core::Compression>()).transpose().in_lake()?,
            )),
            "bloom_filter" | "bloom_filters" => {
                let columns = value.iter().flat_map(|list| list.split(',')).map(str::trim).filter(|it| !it.is_empty());
                Ok(Alteration::SetBloomFilters(columns.map(str::to_owned).collect()))
            }
            _ => plan_err!("there is no table option {name}; the options are compression and bloom_filters"),
        }
    }

    /// `PARTITIONED BY (…)` or `SORTED BY (…)`, if one is next.
    fn arrangement(&mut self) -> Result<Option<Alteration>> {
        if self.take("partitioned by") {
            return Ok(Some(Alteration::SetPartitioning(self.list(Self::partition_level)?)));
        }
        self.take("sorted by").then(|| self.list(Self::sort_key).map(Alteration::SetSort)).transpose()
    }

    fn add(&mut self) -> Result<Action> {
        if !self.take("column")
            && let Some(found) = self.0.parse_optional_table_constraint()?
        {
            return Ok(one(constraint(&found)?, false));
        }
        let (is_optional, inside) = (self.take("if not exists"), self.parents()?);
        let (field, constraints) = column(&self.0.parse_column_def()?)?;
        if !inside.is_empty() && !constraints.is_empty() {
            return plan_err!("only a column can have a constraint of its own; add a CHECK to the table");
        }
        Ok(Action::Alter {
            alterations: [vec![Alteration::AddColumn { inside, field }], constraints].concat(),
            is_optional,
        })
    }

    fn drop(&mut self) -> Result<Action> {
        let is_constraint = !self.take("column") && self.take("constraint");
        let (is_optional, path) = (self.take("if exists"), self.path()?);
        let dependents =
            if !self.take("restrict") && self.take("cascade") { Dependents::Freeze } else { Dependents::Refuse };
        let alteration = if is_constraint {
            Alteration::DropConstraint(path.join("."))
        } else {
            Alteration::DropColumn { path, dependents }
        };
        Ok(one(alteration, is_optional))
    }

    fn alter_column(&mut self) -> Result<Alteration> {
        self.take("column");
        let path = self.path()?;
        let default = |sql| match path.as_slice() {
            [column] => Ok(Alteration::SetDefault { column: column.clone(), sql }),
            _ => plan_err!("only a column can have a default, and {} is inside one", path.join(".")),
        };
        if self.take("type") || self.take("set data type") || self.take("set type") {
            Ok(Alteration::SetType { path, kind: lake_type(&self.0.parse_data_type()?)? })
        } else if self.take("set not null") {
            Ok(Alteration::SetNullable { path, nullable: false })
        } else if self.take("drop not null") {
            Ok(Alteration::SetNullable { path, nullable: true })
        } else if self.take("set default") {
            default(default_text(&self.0.parse_expr()?))
        } else if self.take("drop default") {
            default(None)
        } else {
            self.expected("TYPE, SET NOT NULL, DROP NOT NULL, SET DEFAULT or DROP DEFAULT")
        }
    }

    fn action(&mut self, table: &DatasetName) -> Result<Action> {
        let alterations = if self.take("add") {
            return self.add();
        } else if self.take("drop") {
            return self.drop();
        } else if self.take("rename to") {
            return Ok(Action::Rename(match self.path()?.as_slice() {
                [name] => DatasetName::new(table.namespace(), name).in_lake()?,
                path => path.join(".").parse::<DatasetName>().in_lake()?,
            }));
        } else if self.take("rename") {
            self.take("column");
            vec![Alteration::RenameColumn { path: self.path()?, to: self.require("to").and_then(|()| self.word())? }]
        } else if self.take("alter") {
            vec![self.alter_column()?]
        } else if self.take("set") {
            match self.arrangement()? {
                Some(arrangement) => vec![arrangement],
                None => self.list(|words| words.option(true))?,
            }
        } else if self.take("reset partitioned by") {
            vec![Alteration::SetPartitioning(Vec::new())]
        } else if self.take("reset sorted by") {
            vec![Alteration::SetSort(Vec::new())]
        } else if self.take("reset") {
            self.list(|words| words.option(false))?
        } else {
            return self.expected("ADD, DROP, RENAME, ALTER, SET or RESET");
        };
        Ok(Action::Alter { alterations, is_optional: false })
    }

    fn alter(&mut self) -> Result<Own> {
        let (if_exists, table) = (self.take("if exists"), dataset_name(&self.name()?)?);
        let mut actions = vec![self.action(&table)?];
        while self.0.consume_token(&Token::Comma) {
            actions.push(self.action(&table)?);
        }
        self.end().map(|()| Own::Alter { table, if_exists, actions })
    }

    fn restore(&mut self) -> Result<Own> {
        self.take("table");
        let reference = object_name_to_table_reference(self.name()?, false)?;
        self.take("to");
        let Some(kind) = ["version", "timestamp", "commit", "pin"].into_iter().find(|kind| self.take(kind)) else {
            return self.expected("TO VERSION, TO TIMESTAMP, TO COMMIT or TO PIN");
        };
        self.take("as of");
        let clause =
            Clause { table: reference.table().to_owned(), kind: kind.to_uppercase(), value: self.0.parse_expr()? };
        self.end().map(|()| Own::Restore(Wanted { reference, clause: Some(clause), call: None }))
    }

    /// What follows `CREATE TABLE`, if it is a clone.
    fn clone(&mut self, tokens: &[TokenWithSpan], or_replace: bool) -> Result<Option<Own>> {
        let (if_not_exists, table) = (self.take("if not exists"), self.name()?);
        if !(self.take("clone") || self.take("shallow clone")) {
            return Ok(None);
        }
        if or_replace {
            return plan_err!(
                "a clone cannot replace {table} and keep its history; drop it first, in one transaction if you like"
            );
        }
        let (start, mut query) = (self.0.index(), tokenize("SELECT * FROM")?);
        self.name()?;
        let has_clause =
            matches!(keyword(Some(self.0.peek_token_ref())), Keyword::AT | Keyword::VERSION | Keyword::TIMESTAMP);
        query.extend_from_slice(&tokens[start..]);
        let parsed = Parsed::new(query)?;
        let mut sources = parsed.tables()?;
        let source = sources.pop().filter(|source| sources.is_empty() && source.clause.is_some() == has_clause);
        match source.filter(|_| parsed.is_bare_select() && (has_clause || self.end().is_ok())) {
            Some(source) => Ok(Some(Own::Clone { table: dataset_name(&table)?, if_not_exists, source })),
            None => plan_err!("CLONE takes one table, and at most an AT clause"),
        }
    }
}

fn one(alteration: Alteration, is_optional: bool) -> Action {
    Action::Alter { alterations: vec![alteration], is_optional }
}

impl Own {
    /// `None` for any other statement.
    pub fn parse(tokens: &[TokenWithSpan]) -> Result<Option<Self>> {
        let first = tokens.first().map(|first| first.token.to_string().to_lowercase()).unwrap_or_default();
        if !["alter", "restore", "create"].contains(&first.as_str()) {
            return Ok(None);
        }
        let mut words = Words::new(tokens);
        if words.take("alter table") || words.take("alter view") || words.take("alter materialized view") {
            words.alter().map(Some)
        } else if words.take("restore") {
            words.restore().map(Some)
        } else if words.take("create table") {
            words.clone(tokens, false)
        } else if words.take("create or replace table") {
            words.clone(tokens, true)
        } else {
            Ok(None)
        }
    }
}

/// Takes `PARTITIONED BY (…)`, `SORTED BY (…)` and `WITH (…)` out of a `CREATE TABLE`.
pub(super) fn take_layout(tokens: &mut Vec<TokenWithSpan>) -> Result<Vec<Alteration>> {
    let mut words = Words::new(&tokens[..tokens.len().min(4)]);
    if !(words.take("create table") || words.take("create or replace table")) {
        return Ok(Vec::new());
    }
    let (mut words, mut layout, mut taken, mut depth) = (Words::new(tokens), Vec::new(), Vec::new(), 0);
    while let Some(token) = tokens.get(words.0.index()).filter(|token| depth > 0 || keyword(Some(token)) != Keyword::AS)
    {
        let (start, before) = (words.0.index(), layout.len());
        if depth == 0 && words.take("with") {
            layout.extend(words.list(|words| words.option(true))?);
        } else if depth == 0 {
            layout.extend(words.arrangement()?);
        }
        if words.0.index() == start {
            depth += i32::from(token.token == Token::LParen) - i32::from(token.token == Token::RParen);
            words.0.advance_token();
            continue;
        }
        let is_repeat =
            |at: usize| layout[..at].iter().any(|it| std::mem::discriminant(it) == std::mem::discriminant(&layout[at]));
        if (before..layout.len()).any(is_repeat) {
            return plan_err!("a clause or an option of this CREATE TABLE is given twice");
        }
        taken.push(start..words.0.index());
    }
    taken.into_iter().rev().for_each(|range| drop(tokens.drain(range)));
    Ok(layout)
}
