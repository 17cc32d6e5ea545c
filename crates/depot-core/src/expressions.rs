//! The SQL in a schema: checks and defaults. The lake enforces them, and an engine evaluates them.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Schema as ArrowSchema, SchemaRef};
use depot_format::{Field, FieldIds, Schema, Timestamp};

use crate::error::Cause;
use crate::{BoxError, Lake, Result, convert};

/// Gives one value for each row of a batch.
pub type Compiled = Arc<dyn Fn(&RecordBatch) -> Result<ArrayRef, BoxError> + Send + Sync>;

/// What evaluates SQL expressions for a lake.
pub trait Evaluator: Send + Sync {
    /// A check over these columns, which gives booleans. It must refuse one that can change its mind.
    fn check(&self, sql: &str, columns: &SchemaRef) -> Result<Compiled, BoxError>;

    /// The write default of a column, over a batch with no columns, and whether it can differ from row to row.
    fn default(&self, column: &Field, now: Timestamp) -> Result<(Compiled, bool), BoxError>;
}

impl Lake {
    /// Lets this handle and its clones write to tables that have checks or defaults. A SQL session does this.
    pub fn set_evaluator(&self, evaluator: Arc<dyn Evaluator>) {
        *self.shared.evaluator.lock() = Some(evaluator);
    }

    #[doc(hidden)]
    pub fn set_default_evaluator(&self, evaluator: Arc<dyn Evaluator>) {
        self.shared.evaluator.lock().get_or_insert(evaluator);
    }

    pub(crate) fn compile<T>(
        &self,
        sql: &str,
        compile: impl FnOnce(&dyn Evaluator) -> Result<T, BoxError>,
    ) -> Result<T> {
        let evaluator = self.shared.evaluator.lock().clone();
        let evaluator = evaluator.ok_or_else(|| "this handle has no SQL engine; give it one with set_evaluator".into());
        evaluated(sql, evaluator.and_then(|evaluator| compile(evaluator.as_ref())))
    }
}

fn evaluated<T>(sql: &str, outcome: Result<T, BoxError>) -> Result<T> {
    Ok(outcome.map_err(|source| Cause::Expression { sql: sql.to_owned(), source })?)
}

/// The outcome of a condition for each row.
pub(crate) fn test_rows(sql: &str, condition: &Compiled, rows: &RecordBatch) -> Result<BooleanArray> {
    let outcome = evaluated(sql, condition(rows))?;
    evaluated(sql, outcome.as_boolean_opt().cloned().ok_or_else(|| "it is not a condition".into()))
}

/// The default of one column.
pub(crate) struct ColumnDefault {
    column: Field,
    sql: String,
    compiled: Compiled,
    pub is_volatile: bool,
}

impl ColumnDefault {
    pub fn of(lake: &Lake, column: &Field) -> Result<Option<Self>> {
        Self::at(lake, column, lake.now())
    }

    fn at(lake: &Lake, column: &Field, time: Timestamp) -> Result<Option<Self>> {
        let Some(sql) = column.write_default.clone() else { return Ok(None) };
        let (compiled, is_volatile) = lake.compile(&sql, |it| it.default(column, time))?;
        Ok(Some(Self { column: column.clone(), sql, compiled, is_volatile }))
    }

    pub fn values(&self, rows: usize) -> Result<ArrayRef> {
        let count = RecordBatchOptions::new().with_row_count(Some(rows));
        let empty = RecordBatch::try_new_with_options(Arc::new(ArrowSchema::empty()), Vec::new(), &count)?;
        convert(&evaluated(&self.sql, (self.compiled)(&empty))?, &self.column)
    }
}

/// Fills in the columns that rows leave out. Each default is compiled once, so `now()` is one time.
#[derive(Default)]
pub(crate) struct Defaults(parking_lot::Mutex<Vec<ColumnDefault>>, Option<Timestamp>);

impl Defaults {
    /// Those for which `now()` is this time.
    pub fn at(time: Timestamp) -> Self {
        Self(Default::default(), Some(time))
    }

    pub fn fill(&self, lake: &Lake, schema: &Schema, batch: &RecordBatch) -> Result<RecordBatch> {
        let given = batch.schema_ref().fields();
        let is_given = |place: usize| given.iter().any(|field| schema.position(field.name()) == Some(place));
        let mut missing = schema
            .fields
            .iter()
            .enumerate()
            .filter(|(place, it)| it.write_default.is_some() && !is_given(*place))
            .peekable();
        if missing.peek().is_none() {
            return Ok(batch.clone());
        }
        let (mut fields, mut columns, mut known) = (given.to_vec(), batch.columns().to_vec(), self.0.lock());
        for (_, field) in missing {
            if known.iter().all(|default| default.column.id != field.id) {
                known.extend(ColumnDefault::at(lake, field, self.1.unwrap_or_else(|| lake.now()))?);
            }
            for default in known.iter().filter(|default| default.column.id == field.id) {
                fields.push(Arc::new(field.to_arrow(FieldIds::Without).with_nullable(true)));
                columns.push(default.values(batch.num_rows())?);
            }
        }
        Ok(RecordBatch::try_new(Arc::new(ArrowSchema::new(fields)), columns)?)
    }
}
