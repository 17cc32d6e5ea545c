//! `table_changes` and `diff` as tables. Nothing is read until they are scanned.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{DataType, Field, Schema as ArrowSchema, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use depot_core::{
    At, ChangedRows, DatasetName, DatasetVersion, Diff, FieldIds, Schema, Selector, Snapshot, Version, VersionNumber,
};
use futures::stream::BoxStream;
use futures::{StreamExt, TryFutureExt, TryStreamExt};

use crate::error::InLake;
use crate::scope::Scope;
use crate::unstored::schema_of;

pub(crate) struct Lazy(pub SchemaRef, pub Box<dyn Fn() -> BoxStream<'static, Result<RecordBatch>> + Send + Sync>);

impl Lazy {
    pub fn into_table(self) -> Result<Arc<dyn TableProvider>> {
        Ok(Arc::new(StreamingTable::try_new(self.0.clone(), vec![Arc::new(self)])?))
    }
}

impl fmt::Debug for Lazy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("changes")
    }
}

impl PartitionStream for Lazy {
    fn schema(&self) -> &SchemaRef {
        &self.0
    }

    fn execute(&self, _context: Arc<TaskContext>) -> SendableRecordBatchStream {
        Box::pin(RecordBatchStreamAdapter::new(self.0.clone(), self.1()))
    }
}

/// The columns, and then those of `_change`, `_version` and `_row_id` that are named.
pub(crate) fn labelled(shown: &Schema, labels: &[&str]) -> Result<SchemaRef> {
    let mut fields = shown.to_arrow(FieldIds::Without).fields().to_vec();
    for &name in labels {
        if fields.iter().any(|field| field.name() == name) {
            return plan_err!("changes come with a column {name}, and the dataset has one of its own; rename that");
        }
        let kind = if name == "_change" { DataType::Utf8 } else { DataType::Int64 };
        fields.push(Arc::new(Field::new(name, kind, false)));
    }
    Ok(Arc::new(ArrowSchema::new(fields)))
}

fn batch(columns: &SchemaRef, changed: ChangedRows, version: Option<VersionNumber>) -> Result<RecordBatch> {
    let (rows, mut arrays) = (changed.rows.num_rows(), changed.rows.columns().to_vec());
    arrays.push(Arc::new(StringArray::new_repeated(changed.change.to_string(), rows)));
    arrays.extend(version.map(|number| Arc::new(Int64Array::from_value(number.0, rows)) as ArrayRef));
    arrays.push(Arc::new(changed.row_ids));
    Ok(RecordBatch::try_new(columns.clone(), arrays)?)
}

/// The rows of a difference: the columns that are compared, `_change` and `_row_id`.
pub fn diff_rows(diff: &Diff) -> Result<SendableRecordBatchStream> {
    Ok(lazy_diff(diff.clone())?.execute(Arc::default()))
}

pub(crate) fn lazy_diff(diff: Diff) -> Result<Lazy> {
    let columns = labelled(diff.schema(), &["_change", "_row_id"])?;
    let rows = {
        let columns = columns.clone();
        move || {
            let columns = columns.clone();
            diff.rows().map(move |changed| batch(&columns, changed.in_lake()?, None)).boxed()
        }
    };
    Ok(Lazy(columns, Box::new(rows)))
}

async fn numbered(scope: &Scope, name: &DatasetName, number: VersionNumber) -> Result<DatasetVersion> {
    scope.view.resolve(&Selector { name: name.clone(), at: At::Version(number) }).await.in_lake()
}

async fn changes_of(
    scope: Arc<Scope>,
    name: DatasetName,
    version: Version,
    shown: Arc<Schema>,
) -> Result<BoxStream<'static, depot_core::Result<ChangedRows>>> {
    let mut before: Option<Snapshot> = None;
    if let Some(parent) = version.parent {
        before = Some(scope.rows(&numbered(&scope, &name, parent).await?).await?);
    }
    Ok(scope.rows(&numbered(&scope, &name, version.number).await?).await?.changes_since(before.as_ref(), &shown))
}

/// What the versions from `first` to `last`, or to the newest, changed.
pub(crate) async fn table_changes(
    scope: &Arc<Scope>,
    name: DatasetName,
    first: i64,
    last: Option<i64>,
) -> Result<Arc<dyn TableProvider>> {
    let history: Vec<Version> = scope.view.history(&name).await.in_lake()?.into_iter().map(|it| it.version).collect();
    let newest = history.last().map_or(0, |newest| newest.number.0);
    let range = first..=last.unwrap_or(newest);
    if first < 1 || *range.end() > newest || first - 1 > *range.end() {
        return plan_err!("{name} has no versions {first} to {}: they run from 1 to {newest}", range.end());
    }
    // A version that is gone shows as the parent of one that remains. Its absence must not read as no change.
    for (place, version) in history.iter().enumerate() {
        let missing = version.parent.filter(|parent| place == 0 || history[place - 1].number != *parent);
        let after = if place == 0 { 0 } else { history[place - 1].number.0 };
        if let Some(parent) = missing.filter(|_| first <= version.number.0 && after < *range.end()) {
            numbered(scope, &name, parent).await?;
        }
    }
    let shape = history.iter().rfind(|version| version.number.0 <= *range.end()).or(history.first());
    let shape = numbered(scope, &name, shape.map(|version| version.number).unwrap_or_default()).await?;
    shape.refuse_raw().in_lake()?;
    if last.is_none() {
        scope.record_read(&shape, None);
    }
    let shown = Arc::new(schema_of(scope, &shape).await?.relaxed());
    let versions: Vec<Version> = history.into_iter().filter(|version| range.contains(&version.number.0)).collect();
    let (columns, scope) = (labelled(&shown, &["_change", "_version", "_row_id"])?, scope.clone());
    let context = (scope, name, shown, columns.clone());
    let rows = move || {
        let context = context.clone();
        let each = move |version: Version| {
            let ((scope, name, shown, columns), number) = (context.clone(), Some(version.number));
            let batches = move |changes: BoxStream<'static, depot_core::Result<_>>| {
                changes.map(move |it| batch(&columns, it.in_lake()?, number))
            };
            changes_of(scope, name, version, shown).map_ok(batches).try_flatten_stream()
        };
        futures::stream::iter(versions.clone()).flat_map(each).into_stream().boxed()
    };
    Lazy(columns, Box::new(rows)).into_table()
}
