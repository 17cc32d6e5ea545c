//! `INSERT [OVERWRITE]`. Values reach the writer uncast, so that it can refuse one that would change.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::Schema;
use datafusion::common::{not_impl_err, plan_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{self, ObjectName, TableObject};
use depot_core::{DatasetName, Field, Transaction};

use super::{Environment, values};
use crate::error::InLake;
use crate::sql::parse::Parsed;
use crate::sql::plan::{dataset_name, rename};

pub(super) async fn run(
    environment: &Environment<'_>,
    transaction: &mut Transaction,
    parsed: &Parsed,
    insert: &ast::Insert,
) -> Result<()> {
    let unknown = [
        (insert.or.is_some() || insert.replace_into || insert.ignore || insert.on.is_some(), "a conflict clause"),
        (insert.returning.is_some() || insert.output.is_some(), "RETURNING"),
        (insert.partitioned.is_some() || !insert.after_columns.is_empty(), "PARTITION"),
        (insert.settings.is_some() || insert.format_clause.is_some(), "SETTINGS or FORMAT"),
    ];
    if let Some((_, clause)) = unknown.iter().find(|(is_there, _)| *is_there) {
        return not_impl_err!("INSERT with {clause}");
    }
    let (TableObject::TableName(name), []) = (&insert.table, insert.assignments.as_slice()) else {
        return not_impl_err!("this form of INSERT; it takes a table, and VALUES or a query");
    };
    let name = dataset_name(name)?;
    if insert.overwrite {
        transaction.clear(&name).await.in_lake()?;
    }
    let Some(source) = &insert.source else {
        let one_row = RecordBatchOptions::new().with_row_count(Some(1));
        let defaults = RecordBatch::try_new_with_options(Arc::new(Schema::empty()), Vec::new(), &one_row)?;
        return transaction.insert(&name, &defaults).await.in_lake();
    };
    rows(environment, transaction, &name, &insert.columns, parsed, source).await
}

/// Appends the rows of `source` to the columns that are listed, or else to all of them.
pub(super) async fn rows(
    environment: &Environment<'_>,
    transaction: &mut Transaction,
    name: &DatasetName,
    listed: &[ObjectName],
    parsed: &Parsed,
    source: &ast::Query,
) -> Result<()> {
    let schema = transaction.table_schema(name).await.in_lake()?;
    let column = |listed: &ObjectName| {
        let place = match listed.0.as_slice() {
            [ast::ObjectNamePart::Identifier(column)] => schema.position(&column.value),
            _ => None,
        };
        place.map(|place| &schema.fields[place]).ok_or_else(|| plan_datafusion_err!("{name} has no column {listed}"))
    };
    let columns: Vec<&Field> = match listed {
        [] => schema.fields.iter().collect(),
        listed => listed.iter().map(column).collect::<Result<_>>()?,
    };
    let check_width = |given: usize| match columns.len() {
        expected if expected == given => Ok(()),
        expected => plan_err!("the insert into {name} has {expected} columns to fill, and gives {given} values"),
    };
    if let Some(rows) = values::plain_rows(source) {
        rows.iter().try_for_each(|row| check_width(row.len()))?;
        return transaction.insert(name, &values::batch(environment, &rows, &columns)?).await.in_lake();
    }
    let plan = environment.plan_source(parsed).await?;
    check_width(plan.schema().fields().len())?;
    let plan = rename(plan, |index, _| columns[index].name.clone())?;
    environment.append(transaction, name, &plan).await
}
