//! `CREATE SCHEMA`, `CREATE TABLE` and `CREATE [MATERIALIZED] VIEW`.

use datafusion::common::{not_impl_err, plan_err};
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::helpers::stmt_create_table::CreateTableBuilder;
use datafusion::sql::sqlparser::ast::{self, CreateTableOptions, SchemaName, Statement};
use depot_core::{Alteration, Dependents, Field, IfExists, Schema, Transaction};

use super::{Environment, Source, Write, insert};
use crate::DeriveOptions;
use crate::error::InLake;
use crate::sql::columns;
use crate::sql::corrections::result_schema;
use crate::sql::parse::{Parsed, tokenize};
use crate::sql::plan::dataset_name;

fn if_exists(or_replace: bool) -> IfExists {
    if or_replace { IfExists::Replace(Dependents::Refuse) } else { IfExists::Refuse }
}

/// The one part of a namespace's name.
pub(super) fn namespace_name(name: &ast::ObjectName) -> Result<String> {
    match name.0.as_slice() {
        [ast::ObjectNamePart::Identifier(name)] => Ok(name.value.clone()),
        _ => plan_err!("{name} is not the name of a schema"),
    }
}

pub(super) fn namespace(statement: &Statement) -> Result<Write<'static>> {
    match statement {
        Statement::CreateSchema {
            schema_name: SchemaName::Simple(name),
            if_not_exists,
            with: None,
            options: None,
            default_collate_spec: None,
            clone: None,
        } => Ok(Write::CreateNamespace { name: namespace_name(name)?, if_not_exists: *if_not_exists }),
        _ => not_impl_err!("options on CREATE SCHEMA"),
    }
}

pub(super) fn view<'a>(view: &ast::CreateView, query: &'a str) -> Result<Write<'a>> {
    if !view.columns.is_empty() {
        return not_impl_err!("a column list on a view; name the columns in its query");
    }
    let is_plain = view.options == CreateTableOptions::None && view.cluster_by.is_empty() && view.comment.is_none();
    if !is_plain || view.temporary || view.secure || view.or_alter || view.to.is_some() || view.params.is_some() {
        return not_impl_err!("options on a view");
    }
    let (name, if_not_exists) = (dataset_name(&view.name)?, view.if_not_exists);
    let options =
        DeriveOptions { replace: view.or_replace, is_virtual: Some(!view.materialized), ..DeriveOptions::default() };
    Ok(Write::Derive { name, source: Source::Sql(query), options, if_not_exists })
}

fn definition(parsed: &Parsed, table: &ast::CreateTable) -> Result<(Vec<Field>, Vec<Alteration>)> {
    let (mut fields, mut rules) = (Vec::new(), Vec::new());
    for definition in &table.columns {
        let (field, constraints) = columns::column(definition)?;
        fields.push(field);
        rules.extend(constraints);
    }
    rules.extend(table.constraints.iter().map(columns::constraint).collect::<Result<Vec<_>>>()?);
    rules.extend_from_slice(&parsed.layout);
    Ok((fields, rules))
}

/// The columns and the constraints in what stands between the parentheses of a `CREATE TABLE`.
pub fn parse_columns(text: &str) -> Result<(Vec<Field>, Vec<Alteration>)> {
    let parsed = Parsed::new(tokenize(&format!("CREATE TABLE t (\n{text}\n)"))?)?;
    match parsed.sql() {
        Some(Statement::CreateTable(table)) if table.query.is_none() => {
            refuse_unknown_clauses(table).and_then(|()| definition(&parsed, table))
        }
        _ => plan_err!("expected columns, such as `id BIGINT, name VARCHAR`"),
    }
}

/// A type as a column of `CREATE TABLE` has it.
pub fn parse_type(text: &str) -> Result<depot_core::Type> {
    match parse_columns(&format!("c {text}")).as_ref().map(|(fields, rules)| (&fields[..], rules.is_empty())) {
        Ok(([field], true)) if field.nullable && field.write_default.is_none() => Ok(field.kind.clone()),
        _ => plan_err!("{text:?} is no type; write one such as VARCHAR or DECIMAL(12, 2)"),
    }
}

pub(super) async fn table(
    environment: &Environment<'_>,
    transaction: &mut Transaction,
    parsed: &Parsed,
    table: &ast::CreateTable,
) -> Result<()> {
    refuse_unknown_clauses(table)?;
    let name = dataset_name(&table.name)?;
    if table.if_not_exists && transaction.exists(&name).await.in_lake()? {
        return Ok(());
    }
    let ((mut fields, rules), mut plan) = (definition(parsed, table)?, None);
    if table.query.is_some() && fields.is_empty() {
        let plan = plan.insert(environment.plan_source(parsed).await?);
        fields = result_schema(plan)?.fields;
    }
    transaction.create_table(&name, Schema::new(fields), if_exists(table.or_replace)).await.in_lake()?;
    if !rules.is_empty() {
        transaction.alter(&name, &rules).await.in_lake()?;
    }
    match (plan, &table.query) {
        (Some(plan), _) => environment.append(transaction, &name, &plan).await,
        (None, Some(query)) => insert::rows(environment, transaction, &name, &[], parsed, query).await,
        (None, None) => Ok(()),
    }
}

/// A clause that was parsed and then ignored would be a promise that nothing keeps.
fn refuse_unknown_clauses(table: &ast::CreateTable) -> Result<()> {
    let known = CreateTableBuilder::new(table.name.clone())
        .or_replace(table.or_replace)
        .if_not_exists(table.if_not_exists)
        .columns(table.columns.clone())
        .constraints(table.constraints.clone())
        .query(table.query.clone())
        .hive_formats(table.hive_formats.clone().filter(|formats| *formats == ast::HiveFormat::default()));
    if known.build() != *table {
        return not_impl_err!(
            "a clause of this CREATE TABLE; it takes columns, PARTITIONED BY, SORTED BY, WITH and AS"
        );
    }
    Ok(())
}
