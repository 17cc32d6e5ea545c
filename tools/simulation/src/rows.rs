//! The rows of every simulated dataset, a key and a value, and an engine that needs no SQL.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::compute::kernels::cmp::eq;
use arrow::datatypes::{Int64Type, SchemaRef};
use async_trait::async_trait;
use depot_core::{Compiled, Computed, Engine, Evaluator, Field, FieldId, Recipe, Schema, Snapshot, Timestamp, Type};
use futures::{StreamExt, TryStreamExt};

use crate::Outcome;

/// No key is used twice in a run, so a key also stands for a row id.
pub type Rows = BTreeMap<i64, i64>;

pub fn schema() -> Schema {
    Schema::new(vec![Field::new(FieldId(1), "k", Type::Int64, true), Field::new(FieldId(2), "v", Type::Int64, true)])
}

pub fn column(values: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

pub fn batch(rows: &Rows) -> Outcome<RecordBatch> {
    Ok(RecordBatch::try_from_iter([("k", column(rows.keys().copied())), ("v", column(rows.values().copied()))])?)
}

pub fn pairs(batch: &RecordBatch) -> impl Iterator<Item = (i64, i64)> {
    let [keys, values] = [0, 1].map(|index| batch.column(index).as_primitive::<Int64Type>().values());
    keys.iter().copied().zip(values.iter().copied())
}

pub async fn read(snapshot: &Snapshot) -> Outcome<Rows> {
    let batches: Vec<RecordBatch> = snapshot.batches().try_collect().await?;
    let rows: Rows = batches.iter().flat_map(pairs).collect();
    match batches.iter().map(RecordBatch::num_rows).sum::<usize>() {
        count if count == rows.len() && count as u64 == snapshot.rows() => Ok(rows),
        count => Err(format!(
            "{} gave {count} rows with {} keys, and records {}",
            snapshot.version(),
            rows.len(),
            snapshot.rows()
        )
        .into()),
    }
}

/// The one transformation.
pub fn transform(rows: &Rows) -> Rows {
    rows.iter().filter(|(key, _)| *key % 5 != 0).map(|(key, value)| (*key, value * 2 + 1)).collect()
}

pub struct Toy;

#[async_trait]
impl Engine for Toy {
    fn name(&self) -> String {
        "simulation".into()
    }

    async fn compute(&self, recipe: &Recipe) -> Outcome<Computed> {
        let rows = transform(&read(&recipe.view.snapshot(&recipe.inputs[0]).await?).await?);
        Ok(Computed::new(Arc::new(schema()), futures::stream::iter([batch(&rows)]).boxed()))
    }
}

/// Its only condition is a number, which the first column is to equal.
impl Evaluator for Toy {
    fn check(&self, sql: &str, _columns: &SchemaRef) -> Outcome<Compiled> {
        let key = Int64Array::new_scalar(sql.parse()?);
        Ok(Arc::new(move |batch| Ok(Arc::new(eq(batch.column(0), &key)?))))
    }

    fn default(&self, _column: &Field, _now: Timestamp) -> Outcome<(Compiled, bool)> {
        Err("the simulation has no defaults".into())
    }
}
