//! `UPDATE`, `DELETE` and `MERGE` as one form, and that form as a query.
//!
//! The query's columns are a row's file and position, the number of its action, and then the values
//! of every action. Each value has a column of its own, so that none is cast to another's type.

use std::ops::ControlFlow;

use datafusion::common::{internal_err, not_impl_err, plan_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{
    self, Assignment, AssignmentTarget, Expr, FromTable, Ident, MergeAction, MergeClauseKind, MergeInsertKind,
    ObjectName, SetExpr, Statement, TableAlias, TableFactor, TableWithJoins, UpdateTableFromKind, Value, VisitMut,
    VisitorMut,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use depot_core::{DatasetName, Schema};

use crate::scan::{FILE, POSITION};
use crate::sql::columns::{default_of, exact, is_default_keyword};
use crate::sql::normalize::ALL_COLUMNS;
use crate::sql::plan::dataset_name;

/// The name of the table that is changed, in the form that shows where its rows are.
pub(super) const TARGET: &str = "\0target";
const SOURCE: &str = "\0source";

/// What happens to a row. A column comes with the place of its value in the query's result.
pub(super) enum Action {
    Delete,
    Update(Vec<(String, usize)>),
    Insert(Vec<(String, usize)>),
}

enum Change {
    Delete,
    Update(Vec<Assignment>),
    Insert(Vec<ObjectName>, Vec<Expr>),
}

enum Others {
    /// The tables after `FROM` or `USING`, and the `WHERE`.
    Filtered(Vec<TableWithJoins>, Option<Expr>),
    /// The source of a `MERGE`, and its `ON`.
    Joined(Box<TableFactor>, Expr),
}

pub(super) struct Edit {
    target: TableFactor,
    others: Others,
    clauses: Vec<(MergeClauseKind, Option<Expr>, Change)>,
}

fn merge_change(action: MergeAction) -> Result<Change> {
    match action {
        MergeAction::Delete { .. } => Ok(Change::Delete),
        MergeAction::Update(it) if it.update_predicate.is_none() && it.delete_predicate.is_none() => {
            Ok(Change::Update(it.assignments))
        }
        MergeAction::Insert(ast::MergeInsertExpr {
            columns,
            kind: MergeInsertKind::Values(values),
            insert_predicate: None,
            ..
        }) if values.rows.len() == 1 => Ok(Change::Insert(columns, values.rows[0].to_vec())),
        other => not_impl_err!("the MERGE action {other}"),
    }
}

impl Edit {
    pub fn of(statement: Statement) -> Result<Self> {
        let only = |change| vec![(MergeClauseKind::Matched, None, change)];
        match statement {
            Statement::Update(ast::Update {
                table,
                assignments,
                from,
                selection,
                returning: None,
                output: None,
                or: None,
                order_by,
                limit: None,
                ..
            }) if table.joins.is_empty() && order_by.is_empty() => {
                let from =
                    from.map(|(UpdateTableFromKind::BeforeSet(from) | UpdateTableFromKind::AfterSet(from))| from);
                let others = Others::Filtered(from.unwrap_or_default(), selection);
                Ok(Self { target: table.relation, others, clauses: only(Change::Update(assignments)) })
            }
            Statement::Delete(ast::Delete {
                tables,
                from,
                using,
                selection,
                returning: None,
                output: None,
                order_by,
                limit: None,
                ..
            }) if tables.is_empty() && order_by.is_empty() => {
                let (FromTable::WithFromKeyword(mut from) | FromTable::WithoutKeyword(mut from)) = from;
                let Some(table) = from.pop().filter(|table| from.is_empty() && table.joins.is_empty()) else {
                    return plan_err!("DELETE takes one table; name others after USING");
                };
                let others = Others::Filtered(using.unwrap_or_default(), selection);
                Ok(Self { target: table.relation, others, clauses: only(Change::Delete) })
            }
            Statement::Merge(ast::Merge { table, source, on, clauses, output: None, .. }) if !clauses.is_empty() => {
                let clauses =
                    clauses.into_iter().map(|it| Ok((it.clause_kind, it.predicate, merge_change(it.action)?)));
                Ok(Self {
                    target: table,
                    others: Others::Joined(Box::new(source), *on),
                    clauses: clauses.collect::<Result<_>>()?,
                })
            }
            _ => not_impl_err!("a clause of this statement, such as RETURNING, LIMIT or a join on its table"),
        }
    }

    pub fn table(&self) -> Result<DatasetName> {
        match &self.target {
            TableFactor::Table { alias: Some(alias), .. } if !alias.columns.is_empty() => {
                not_impl_err!("new names for the columns of the table that is changed")
            }
            TableFactor::Table { name, args: None, .. }
                if !name.to_string().contains(" AT (") && !name.to_string().contains('@') =>
            {
                dataset_name(name)
            }
            _ => plan_err!("only the newest version of a table changes, so name a table, with no version"),
        }
    }

    /// The query repeats each `WHEN` condition, so one that can change its mind would mix up actions.
    pub fn refuse_volatile_conditions(&self, is_volatile: impl Fn(&str) -> bool) -> Result<()> {
        let find = |expr: &Expr| match expr {
            Expr::Function(call)
                if call.name.0.last().and_then(|it| it.as_ident()).is_some_and(|it| is_volatile(&it.value)) =>
            {
                ControlFlow::Break(call.name.to_string())
            }
            _ => ControlFlow::Continue(()),
        };
        match self.clauses.iter().find_map(|(_, condition, _)| ast::visit_expressions(condition, find).break_value()) {
            Some(name) => plan_err!("a WHEN condition cannot call {name}, which is volatile; call it in the source"),
            None => Ok(()),
        }
    }

    pub fn deletes_all(&self) -> bool {
        matches!((&self.others, &self.clauses[..]), (Others::Filtered(from, None), [(_, _, Change::Delete)]) if from.is_empty())
    }

    /// Whether a row that is found twice is an error. The query then gives the rows in order of place.
    pub fn is_strict(&self) -> bool {
        !matches!((&self.others, &self.clauses[..]), (Others::Filtered(..), [(_, _, Change::Delete)]))
    }

    /// Expands the stars of a `MERGE`, and gives each clause that has only one side just that side's columns.
    fn resolve_names(&mut self, schema: &Schema) -> Result<()> {
        let Others::Joined(source, _) = &self.others else { return Ok(()) };
        let (source, target) = (alias_of(source)?, alias_of(&self.target)?);
        let is_all = |name: &ObjectName| name.to_string().contains(ALL_COLUMNS);
        let names = || schema.fields.iter().map(|field| Ident::with_quote('"', &field.name));
        let from_source = |name: Ident| Expr::CompoundIdentifier(vec![source.clone(), name]);
        for (kind, condition, change) in &mut self.clauses {
            let values: Vec<&mut Expr> = match change {
                Change::Delete => Vec::new(),
                Change::Update(all) => {
                    if matches!(all.as_slice(), [Assignment { target: AssignmentTarget::ColumnName(name), .. }] if is_all(name))
                    {
                        let assign = |name: Ident| Assignment {
                            target: AssignmentTarget::ColumnName(vec![name.clone()].into()),
                            value: from_source(name),
                        };
                        *all = names().map(assign).collect();
                    }
                    all.iter_mut().map(|it| &mut it.value).collect()
                }
                Change::Insert(columns, values) => {
                    if columns.iter().any(is_all) {
                        (*columns, *values) = (Vec::new(), names().map(from_source).collect());
                    }
                    values.iter_mut().collect()
                }
            };
            let (present, absent) = match kind {
                MergeClauseKind::Matched => continue,
                MergeClauseKind::NotMatchedBySource => (&target, &source),
                _ => (&source, &target),
            };
            for expr in values.into_iter().chain(condition) {
                if let ControlFlow::Break(name) = expr.visit(&mut OneSide { schema, present, absent, depth: 0 }) {
                    return plan_err!("WHEN {kind} has no row of {}, so it cannot read {name}", absent.value);
                }
            }
        }
        Ok(())
    }

    pub fn query(mut self, schema: &Schema) -> Result<(Statement, Vec<Action>)> {
        self.resolve_names(schema)?;
        let (mut parts, is_strict) = (Parts::default(), self.is_strict());
        let has = |kinds: &[MergeClauseKind]| self.clauses.iter().any(|clause| kinds.contains(&clause.0));
        let (matched, unsourced) = (has(&[MergeClauseKind::Matched]), has(&[MergeClauseKind::NotMatchedBySource]));
        let unmatched = has(&[MergeClauseKind::NotMatched, MergeClauseKind::NotMatchedByTarget]);
        let is_matched = format!("{FILE} IS NOT NULL{}", if unsourced { " AND _depot_source" } else { "" });
        let is_merge = matches!(self.others, Others::Joined(..));

        let mut choice = String::from("CASE");
        for (number, (kind, condition, _)) in self.clauses.iter().enumerate() {
            let side = match kind {
                MergeClauseKind::Matched => is_matched.clone(),
                MergeClauseKind::NotMatchedBySource => "_depot_source IS NULL".to_owned(),
                _ => format!("{FILE} IS NULL"),
            };
            let condition = condition.clone().map_or("true".to_owned(), |it| parts.add(it));
            choice += &format!(" WHEN {side} AND {condition} THEN {number}");
        }
        let choice = if is_merge { choice + " END" } else { "0".to_owned() };

        let (mut columns, mut actions) =
            (vec![FILE.to_owned(), POSITION.to_owned(), format!("{choice} AS _depot_action")], Vec::new());
        for (number, (_, _, change)) in self.clauses.into_iter().enumerate() {
            let is_insert = matches!(change, Change::Insert(..));
            let mut assigned = Vec::new();
            for (index, value) in assignments(change, schema)? {
                let field = &schema.fields[index];
                let value =
                    parts.add(if is_default_keyword(&value) { default_of(field)? } else { exact(value, &field.kind) });
                // A value is computed only for the rows that take it, since it may fail for others.
                let value = if is_merge { format!("CASE WHEN {choice} = {number} THEN {value} END") } else { value };
                assigned.push((schema.fields[index].name.clone(), columns.len()));
                columns.push(format!("{value} AS _depot_{}", columns.len()));
            }
            actions.push(match is_insert {
                true => Action::Insert(assigned),
                false if assigned.is_empty() => Action::Delete,
                false => Action::Update(assigned),
            });
        }

        let target = format!("\"{TARGET}\" AS {}", alias_of(&self.target)?);
        let (rest, more) = match self.others {
            Others::Filtered(from, filter) => {
                (format!("{target} WHERE {}", filter.map_or("true".to_owned(), |it| parts.add(it))), from)
            }
            Others::Joined(source, on) => {
                let join = ["INNER", "LEFT", "RIGHT", "FULL"][usize::from(unmatched) + 2 * usize::from(unsourced)];
                let marked = format!("(SELECT *, true AS _depot_source FROM \"{SOURCE}\") AS {}", alias_of(&source)?);
                // A match with no action is kept too, to be counted.
                let wanted = format!("{choice} IS NOT NULL OR {matched} AND {is_matched}");
                parts.source = Some(*source);
                (format!("{marked} {join} JOIN {target} ON {} WHERE {wanted}", parts.add(on)), Vec::new())
            }
        };
        let text =
            format!("SELECT {} FROM {rest}{}", columns.join(", "), if is_strict { " ORDER BY 1, 2" } else { "" });
        let mut statement = Parser::new(&GenericDialect).try_with_sql(&text)?.parse_statement()?;
        let _ = statement.visit(&mut parts);
        let Statement::Query(query) = &mut statement else { return internal_err!("{text} is no query") };
        if let SetExpr::Select(select) = query.body.as_mut() {
            select.from.extend(more);
        }
        Ok((statement, actions))
    }
}

/// Qualifies the names that both sides of a `MERGE` may have, outside subqueries, and stops at the absent side's.
struct OneSide<'a> {
    schema: &'a Schema,
    present: &'a Ident,
    absent: &'a Ident,
    depth: usize,
}

impl VisitorMut for OneSide<'_> {
    type Break = String;

    fn pre_visit_query(&mut self, _query: &mut ast::Query) -> ControlFlow<String> {
        self.depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _query: &mut ast::Query) -> ControlFlow<String> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<String> {
        match expr {
            _ if self.depth > 0 => {}
            Expr::Identifier(name) if self.schema.position(&name.value).is_some() => {
                *expr = Expr::CompoundIdentifier(vec![self.present.clone(), name.clone()]);
            }
            Expr::CompoundIdentifier(path) if path[0].value == self.absent.value => {
                return ControlFlow::Break(expr.to_string());
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}

/// The name by which a statement refers to a table.
fn alias_of(table: &TableFactor) -> Result<Ident> {
    let found = match table {
        TableFactor::Table { alias: Some(TableAlias { name, .. }), .. }
        | TableFactor::Derived { alias: Some(TableAlias { name, .. }), .. } => Some(name),
        TableFactor::Table { name, .. } => name.0.last().and_then(|part| part.as_ident()),
        TableFactor::Derived { .. } => return Ok(Ident::new("source")),
        _ => None,
    };
    found
        .map(|name| Ident::with_quote('"', &name.value))
        .ok_or_else(|| plan_datafusion_err!("write {table} as a subquery with an alias"))
}

/// The values that a change gives, by the places of their columns.
fn assignments(change: Change, schema: &Schema) -> Result<Vec<(usize, Expr)>> {
    let column = |name: &ObjectName| {
        let place =
            name.0.first().filter(|_| name.0.len() == 1).and_then(|part| schema.position(&part.as_ident()?.value));
        place.ok_or_else(|| match name.0.len() {
            _ if name.to_string().contains(ALL_COLUMNS) => plan_datafusion_err!("only a MERGE can SET *"),
            1 => plan_datafusion_err!("the table has no column {name}"),
            _ => plan_datafusion_err!("the table has no column {name}; name a whole column, with no table before it"),
        })
    };
    match change {
        Change::Delete => Ok(Vec::new()),
        Change::Update(all) => {
            let mut assigned = Vec::new();
            for Assignment { target, value } in all {
                match (target, value) {
                    (AssignmentTarget::ColumnName(name), value) => assigned.push((column(&name)?, value)),
                    (AssignmentTarget::Tuple(names), Expr::Tuple(values)) => {
                        assigned.extend(assignments(Change::Insert(names, values), schema)?)
                    }
                    _ => return not_impl_err!("setting a list of columns to anything but a list of values"),
                }
            }
            Ok(assigned)
        }
        Change::Insert(names, values) => {
            let places: Vec<usize> = if names.is_empty() {
                (0..schema.fields.len()).collect()
            } else {
                names.iter().map(column).collect::<Result<_>>()?
            };
            if places.len() != values.len() {
                return plan_err!("there are {} columns to fill, and {} values", places.len(), values.len());
            }
            Ok(places.into_iter().zip(values).collect())
        }
    }
}

/// The user's own expressions and source, which go into the query as trees and never as text.
#[derive(Default)]
struct Parts {
    exprs: Vec<Expr>,
    source: Option<TableFactor>,
}

impl Parts {
    fn add(&mut self, expr: Expr) -> String {
        self.exprs.push(expr);
        format!("(${})", self.exprs.len() - 1)
    }
}

impl VisitorMut for Parts {
    type Break = ();

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if let Expr::Value(ast::ValueWithSpan { value: Value::Placeholder(text), .. }) = expr
            && let Some(part) = text[1..].parse().ok().and_then(|index: usize| self.exprs.get(index))
        {
            *expr = part.clone();
        }
        ControlFlow::Continue(())
    }

    fn post_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<()> {
        if matches!(factor, TableFactor::Table { name, .. } if name.to_string().contains(SOURCE))
            && let Some(source) = self.source.take()
        {
            *factor = source;
        }
        ControlFlow::Continue(())
    }
}
