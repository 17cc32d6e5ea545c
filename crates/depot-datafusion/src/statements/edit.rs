//! Running `UPDATE`, `DELETE` and `MERGE`.
//!
//! One query finds the places of the rows, the action for each and its new values, reading only the
//! columns that the statement names. The lake reads the others, for just the rows that are updated.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, Int64Array, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::compute::kernels::cmp::eq;
use datafusion::arrow::datatypes::Int64Type;
use datafusion::common::{TableReference, exec_err, plan_datafusion_err};
use datafusion::error::Result;
use datafusion::logical_expr::Volatility;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;
use depot_core::{RowEditor, RowPlace, Transaction};
use futures::TryStreamExt;

use super::Environment;
use super::rewrite::{Action, Edit, TARGET};
use crate::error::InLake;
use crate::sql::parse::Parsed;
use crate::table::LakeTable;

pub(super) async fn run(
    environment: &Environment<'_>,
    transaction: &mut Transaction,
    parsed: &Parsed,
    statement: &ast::Statement,
) -> Result<()> {
    let edit = Edit::of(statement.clone())?;
    let name = edit.table()?;
    if edit.deletes_all() {
        return transaction.clear(&name).await.in_lake();
    }
    let functions = environment.state().scalar_functions();
    edit.refuse_volatile_conditions(|name| {
        functions.get(name).is_some_and(|it| it.signature().volatility == Volatility::Volatile)
    })?;
    let mut editor = transaction.editor(&name).await.in_lake()?;
    let (version, schema) = (editor.snapshot().version().clone(), editor.snapshot().schema().clone());
    let mut planner = environment.planner(parsed).await?;
    let target = LakeTable::fixed(environment.scope.clone(), version, schema.clone(), true).with_places();
    planner.add(TableReference::bare(TARGET), Ok(Arc::new(target)));
    let plan = planner.plan_part(parsed, |statement| match statement {
        Statement::Statement(statement) => Ok(Statement::Statement(Box::new(Edit::of(*statement)?.query(&schema)?.0))),
        _ => Err(plan_datafusion_err!("expected UPDATE, DELETE or MERGE")),
    })?;
    let plan = super::narrow::narrow(environment, plan).await?;
    let (is_strict, actions) = (edit.is_strict(), edit.query(&schema)?.1);

    let (mut batches, mut previous) = (environment.stream(&plan).await?, None);
    while let Some(batch) = batches.try_next().await? {
        for place in places(&batch).into_iter().filter(|_| is_strict) {
            if previous.replace(place) == Some(place) {
                return exec_err!("a row of {name} is matched by more than one source row");
            }
        }
        for (number, action) in (0..).zip(&actions) {
            let rows = filter_record_batch(&batch, &eq(batch.column(2), &Int64Array::new_scalar(number))?)?;
            if rows.num_rows() > 0 {
                apply(&mut editor, action, &rows).await?;
            }
        }
    }
    transaction.apply(&name, editor.finish().await.in_lake()?).await.in_lake()
}

/// The places of the rows that have one.
fn places(batch: &RecordBatch) -> Vec<RowPlace> {
    let [files, positions] = [0, 1].map(|index| batch.column(index).as_primitive::<Int64Type>());
    files.iter().zip(positions).filter_map(|(file, position)| Some((file?, position?.cast_unsigned()))).collect()
}

async fn apply(editor: &mut RowEditor, action: &Action, rows: &RecordBatch) -> Result<()> {
    let values = |columns: &[(String, usize)]| {
        RecordBatch::try_from_iter(columns.iter().map(|(name, index)| (name, rows.column(*index).clone())))
    };
    match action {
        Action::Delete => editor.delete(&places(rows)).await,
        Action::Update(columns) => editor.update(&places(rows), &values(columns)?).await,
        Action::Insert(columns) => editor.insert(&values(columns)?).await,
    }
    .in_lake()
}
