//! Enforcing checks and NOT NULL, on new rows and on rows that a table has already.

pub(crate) mod keys;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Schema as ArrowSchema, SchemaRef};
use arrow::util::display::array_value_to_string;
use depot_format::{Constraint, Field, FieldIds, Predicate, Scalar, Schema, Type};
use futures::TryStreamExt;

use crate::conform::{Purpose, conform};
use crate::error::{Cause, describe};
use crate::expressions::test_rows;
use crate::rows::{Rows, read_at};
use crate::{Compiled, Error, Lake, Result, RowFilter, View, evolve};

/// `a = 1, b = 'x'`.
pub(crate) fn describe_row<'a>(columns: impl Iterator<Item = (&'a Field, &'a ArrayRef)>, row: usize) -> String {
    let value = |(field, array): (&Field, &ArrayRef)| {
        let text: String = array_value_to_string(array, row).unwrap_or_default().chars().take(80).collect();
        match Scalar::from_array(array, row) {
            _ if array.is_null(row) => format!("{} = NULL", field.name),
            Some(Scalar::Text(_)) => format!("{} = '{text}'", field.name),
            Some(Scalar::Bytes(bytes)) if field.kind == Type::Uuid => {
                format!("{} = '{}'", field.name, crate::uuid_text(&bytes))
            }
            _ => format!("{} = {text}", field.name),
        }
    };
    columns.map(value).collect::<Vec<_>>().join(", ")
}

/// A check, ready for batches of one schema.
pub(crate) struct Check {
    name: String,
    sql: String,
    /// The columns that it reads, and their places.
    columns: Vec<(Field, usize)>,
    input: SchemaRef,
    compiled: Compiled,
}

impl Check {
    pub fn all(lake: &Lake, schema: &Schema) -> Result<Vec<Self>> {
        let mut checks = Vec::new();
        for constraint in &schema.constraints {
            let Constraint::Check { name, sql, columns } = constraint else { continue };
            let (mut found, mut input) = (Vec::new(), Vec::new());
            for (then, id) in columns {
                let place = schema.fields.iter().position(|field| field.id == *id);
                let place =
                    place.ok_or_else(|| Cause::Inconsistent(format!("the check {name:?} has lost a column")))?;
                input.push(schema.fields[place].clone().relaxed().to_arrow(FieldIds::Without).with_name(then));
                found.push((schema.fields[place].clone().relaxed(), place));
            }
            let input = Arc::new(ArrowSchema::new(input));
            let compiled = lake.compile(&format!("the check {name:?} ({sql})"), |it| it.check(sql, &input))?;
            checks.push(Self { name: name.clone(), sql: sql.clone(), columns: found, input, compiled });
        }
        Ok(checks)
    }

    pub fn verify(&self, batch: &RecordBatch) -> Result<()> {
        let columns = self.columns.iter().map(|(field, place)| evolve(batch.column(*place), field));
        let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        let input = RecordBatch::try_new_with_options(self.input.clone(), columns.collect::<Result<_>>()?, &rows)?;
        let outcome = test_rows(&self.sql, &self.compiled, &input)?;
        match (outcome.false_count() > 0).then(|| outcome.iter().position(|it| it == Some(false))).flatten() {
            None => Ok(()),
            Some(row) => {
                let values = describe_row(self.columns.iter().map(|it| &it.0).zip(input.columns()), row);
                let (name, sql) = (&self.name, &self.sql);
                Err(Cause::Violation(format!("the row ({values}) breaks the check {name:?}: {sql}")).into())
            }
        }
    }
}

/// Verifies rows that were right under `earlier` against the checks and NOT NULLs that `schema` adds. Gives
/// the filter for rows that would fail, or `None` if it adds none.
pub(crate) async fn verify_stricter(
    view: &View,
    schema: &Schema,
    earlier: &Schema,
    rows: &Rows,
) -> Result<Option<RowFilter>> {
    let mut added = Schema::default();
    let is_added = |it: &&Constraint| matches!(it, Constraint::Check { .. }) && !schema.inherits(it, earlier);
    added.constraints = schema.constraints.iter().filter(is_added).cloned().collect();
    let is_needed = |field: &&Field| {
        !Schema::new(vec![(*field).clone()]).accepts_rows_of(earlier)
            || added.constraints.iter().any(|it| it.fields().contains(&field.id))
    };
    added.fields = schema.fields.iter().filter(is_needed).cloned().collect();
    if added == Schema::default() {
        return Ok(None);
    }
    let (checks, relaxed, arrow) =
        (Check::all(view.lake(), &added)?, Arc::new(added.relaxed()), added.to_arrow(FieldIds::Without));
    let verify = move |batch: &RecordBatch| {
        let violation = |error: Error| Cause::Violation(describe(&error));
        conform(batch, &added, &arrow, Purpose::Read).map_err(violation)?;
        checks.iter().try_for_each(|check| check.verify(batch))
    };
    for (file, positions) in rows {
        let mut batches = read_at(view, file, relaxed.clone(), positions);
        while let Some(batch) = batches.try_next().await? {
            verify(&batch)?;
        }
    }
    Ok(Some(RowFilter::new(relaxed, Predicate::Any, move |batch| verify(batch).is_err())))
}
