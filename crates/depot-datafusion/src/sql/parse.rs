//! Parsing one statement.

use datafusion::common::{TableReference, plan_datafusion_err, plan_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::sql::parser::{CopyToSource, DFParserBuilder, Statement};
use datafusion::sql::resolve::resolve_table_references;
use datafusion::sql::sqlparser::ast::{self, VisitMut};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};
use depot_core::Alteration;

use super::normalize::{Normalize, merge_stars, without_ctes};
use super::plan::Wanted;
use super::spelling::Spellings;
use super::travel::{self, Extract, keyword};

/// A statement, with its unquoted words in lower case.
#[derive(Debug)]
pub(crate) struct Parsed {
    pub statement: Statement,
    /// The tokens as they were typed, to be spelled again once the tables are known.
    pub(super) tokens: Vec<TokenWithSpan>,
    extract: Extract,
    /// The clauses of a `CREATE TABLE` that DataFusion does not parse.
    pub layout: Vec<Alteration>,
}

/// The tokens of a statement, without white space.
pub(crate) fn tokenize(text: &str) -> Result<Vec<TokenWithSpan>> {
    let tokens = Tokenizer::new(&GenericDialect, text).tokenize_with_location();
    let mut tokens = tokens.map_err(|error| DataFusionError::from(ParserError::from(error)))?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    super::depth::check(&tokens)?;
    Ok(tokens)
}

/// The byte of `text` at a place that its tokens give.
pub(crate) fn offset(text: &str, Location { line, column }: Location) -> usize {
    let start: usize = text.split_inclusive('\n').take(line as usize - 1).map(str::len).sum();
    start + text[start..].chars().take(column as usize - 1).map(char::len_utf8).sum::<usize>()
}

pub(crate) fn lower_case(mut tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    Spellings::default().apply(&mut tokens);
    tokens
}

impl Parsed {
    pub fn new(mut tokens: Vec<TokenWithSpan>) -> Result<Self> {
        let layout = super::own::take_layout(&mut tokens)?;
        let tokens = travel::rewrite(crate::zip::rewrite(merge_stars(tokens)));
        let (statement, extract) = parse(lower_case(tokens.clone()))?;
        Ok(Self { statement, tokens, extract, layout })
    }

    /// Parses text that must be a query.
    pub fn query(text: &str) -> Result<Self> {
        let parsed = Self::new(tokenize(text)?)?;
        match parsed.sql() {
            Some(ast::Statement::Query(query)) if !selects_into(query) => Ok(parsed),
            _ => plan_err!("a derived dataset is defined by one query, such as SELECT"),
        }
    }

    /// The statement, unless it is one of DataFusion's own. That of a write is given without its `WITH`.
    pub fn sql(&self) -> Option<&ast::Statement> {
        match &self.statement {
            Statement::Statement(statement) => Some(without_ctes(statement)),
            _ => None,
        }
    }

    /// The tables that it may read.
    pub fn tables(&self) -> Result<Vec<Wanted>> {
        let (references, _) = resolve_table_references(&self.statement, false)?;
        let wanted = |reference: TableReference| Wanted {
            clause: self.extract.clauses.get(reference.table()).cloned(),
            call: self.extract.calls.get(reference.table()).cloned(),
            reference,
        };
        Ok(references.into_iter().map(wanted).collect())
    }

    /// Whether it is `SELECT * FROM` one table, and no more.
    pub(super) fn is_bare_select(&self) -> bool {
        let Some(ast::Statement::Query(query)) = self.sql() else { return false };
        let table = query.body.as_select().and_then(|select| select.from.first());
        let table = table.filter(|it| !matches!(it.relation, ast::TableFactor::NestedJoin { .. }));
        table.is_some_and(|table| query.to_string() == format!("SELECT * FROM {}", table.relation))
    }

    /// What follows the first `AS` outside parentheses, as it was typed in `text`.
    pub fn text_after_as<'a>(&self, text: &'a str) -> Result<&'a str> {
        let mut depth = 0;
        let found = self.tokens.iter().find(|token| {
            depth += i32::from(token.token == Token::LParen) - i32::from(token.token == Token::RParen);
            depth == 0 && keyword(Some(token)) == Keyword::AS
        });
        let end = found.ok_or_else(|| plan_datafusion_err!("expected AS and a query"))?.span.end;
        Ok(text[offset(text, end)..].trim().trim_end_matches(';'))
    }
}

fn selects_into(query: &ast::Query) -> bool {
    query.body.as_select().is_some_and(|select| select.into.is_some())
}

fn visit(tree: &mut impl VisitMut, extract: &mut Extract) -> std::ops::ControlFlow<&'static str> {
    tree.visit(&mut Normalize)?;
    tree.visit(extract)
}

pub(super) fn parse(tokens: Vec<TokenWithSpan>) -> Result<(Statement, Extract)> {
    let mut statements = DFParserBuilder::new(tokens).build()?.parse_statements()?;
    let Some(mut statement) = statements.pop_front().filter(|_| statements.is_empty()) else {
        return plan_err!("expected one statement");
    };
    let mut extract = Extract::default();
    let mut inner = &mut statement;
    while let Statement::Explain(explain) = inner {
        inner = &mut explain.statement;
    }
    let visited = match inner {
        Statement::Statement(statement) => visit(statement, &mut extract),
        Statement::CopyTo(copy) => match &mut copy.source {
            CopyToSource::Query(query) => visit(query, &mut extract),
            CopyToSource::Relation(_) => std::ops::ControlFlow::Continue(()),
        },
        _ => std::ops::ControlFlow::Continue(()),
    };
    if let std::ops::ControlFlow::Break(clause) = visited {
        return datafusion::common::not_impl_err!("{clause}");
    }
    Ok((statement, extract))
}
