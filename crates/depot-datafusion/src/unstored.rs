//! Derived versions that a statement reads and may not store.
//!
//! Each is computed once for the statement, into a temporary file, after those that it needs. So a
//! diamond costs no more than when it is stored, a chain needs no deep stack, and a volatile version
//! has the same rows wherever the statement names it.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{BufReader, BufWriter};
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions, new_null_array};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use depot_core::{
    BoxError, Computed, DatasetId, DatasetVersion, Engine, FieldId, FieldIds, Language, Recipe, Schema, Snapshot,
    VersionNumber,
};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tempfile::{NamedTempFile, TempPath};
use tokio::sync::OnceCell;

use crate::error::InLake;
use crate::inline::is_portable;
use crate::scope::Scope;

type Key = (DatasetId, VersionNumber);

/// What one statement has worked out about versions that are only announced.
#[derive(Debug, Default)]
pub(crate) struct Unstored {
    schemas: Mutex<HashMap<Key, Arc<Schema>>>,
    files: Mutex<HashMap<Key, Arc<OnceCell<Arc<TempPath>>>>>,
}

impl Unstored {
    /// Whether the statement has the rows of a version in a file.
    pub fn has(&self, version: &DatasetVersion) -> bool {
        self.files.lock().get(&version.key()).is_some_and(|cell| cell.initialized())
    }
}

/// The recipes of a version and of the versions upstream that are `wanted`, each after its inputs.
async fn upstream_first(
    scope: &Scope,
    version: &DatasetVersion,
    wanted: impl Fn(&DatasetVersion) -> bool,
) -> Result<Vec<Recipe>> {
    let (mut order, mut seen, mut stack) = (Vec::new(), HashSet::new(), vec![(version.clone(), None)]);
    while let Some((version, expanded)) = stack.pop() {
        if let Some(recipe) = expanded {
            order.push(recipe);
        } else if seen.insert(version.key()) {
            let recipe = scope.view.recipe(&version).await.in_lake()?;
            let inputs: Vec<_> =
                recipe.inputs.iter().filter(|input| wanted(input)).map(|it| (it.clone(), None)).collect();
            stack.push((version, Some(recipe)));
            stack.extend(inputs);
        }
    }
    Ok(order)
}

/// The schema to define on, where finding the true one would run Python. `None` if that has never run.
pub(crate) async fn expected_schema(scope: &Arc<Scope>, version: &DatasetVersion) -> Result<Option<Arc<Schema>>> {
    let is_unknown = |it: &DatasetVersion| it.version.schema.is_none();
    let recipes = if is_unknown(version) { upstream_first(scope, version, is_unknown).await? } else { Vec::new() };
    let is_sql = |recipe: &Recipe| recipe.transformation.language == Language::Sql;
    match recipes.last().filter(|_| !recipes.iter().all(is_sql)) {
        None => schema_of(scope, version).await.map(Some),
        Some(own) if let (true, Some(output)) = (is_sql(own), own.transformation.output) => {
            scope.view.schema(output).await.in_lake().map(Some)
        }
        Some(_) => scope.view.known_schema(version).await.in_lake(),
    }
}

/// The schema of a version. Where none is on record, planning its query or running its script gives it.
pub(crate) fn schema_of<'a>(
    scope: &'a Arc<Scope>,
    version: &'a DatasetVersion,
) -> futures::future::BoxFuture<'a, Result<Arc<Schema>>> {
    Box::pin(async move {
        if let Some(id) = version.version.schema {
            return Ok(scope.view.schema(id).await.in_lake()?.shown());
        }
        let known = |version: &DatasetVersion| scope.unstored.schemas.lock().get(&version.key()).cloned();
        loop {
            if let Some(schema) = known(version) {
                return Ok(schema);
            }
            for recipe in
                upstream_first(scope, version, |it| it.version.schema.is_none() && known(it).is_none()).await?
            {
                if recipe.transformation.language != Language::Sql {
                    if scope.may_store(&recipe.version) {
                        let schema = scope.stored(&recipe.version).await?.schema().clone();
                        scope.unstored.schemas.lock().insert(recipe.version.key(), schema);
                    } else {
                        spool(scope, &recipe.version).await?;
                    }
                    continue;
                }
                let schema = match scope.engine.plan(scope, &recipe).await {
                    Ok(planned) => recipe.schema(planned.schema).await.in_lake()?,
                    Err(error) => return Err(recipe.fail(crate::plain_error(&error)).await).in_lake(),
                };
                scope.unstored.schemas.lock().insert(recipe.version.key(), schema);
            }
        }
    })
}

/// Computes a version into a file, unless the statement has.
async fn spool(scope: &Arc<Scope>, version: &DatasetVersion) -> Result<Arc<TempPath>> {
    let cell = |version: &DatasetVersion| scope.unstored.files.lock().entry(version.key()).or_default().clone();
    loop {
        if let Some(file) = cell(version).get() {
            return Ok(file.clone());
        }
        for recipe in upstream_first(scope, version, |it| {
            it.version.stored().is_none() && !scope.may_store(it) && !cell(it).initialized()
        })
        .await?
        {
            // Its readers make it a part of their own queries.
            if recipe.version.is_virtual()
                && is_portable(&recipe.transformation)
                && recipe.version.key() != version.key()
            {
                continue;
            }
            let compute = async || match write(scope, &recipe).await {
                Ok(file) => Ok(Arc::new(file)),
                Err(error) => Err(recipe.fail(error).await).in_lake(),
            };
            cell(&recipe.version).get_or_try_init(compute).await?;
        }
    }
}

async fn write(scope: &Arc<Scope>, recipe: &Recipe) -> Result<TempPath, BoxError> {
    let Computed { schema, mut batches, .. } = scope.engine.run(scope, recipe, false).await?;
    let (schema, file) = (recipe.schema(schema.as_ref().clone()).await?, NamedTempFile::new()?);
    scope.unstored.schemas.lock().insert(recipe.version.key(), schema.clone());
    let arrow = schema.to_arrow(FieldIds::Without);
    let mut writer = StreamWriter::try_new(BufWriter::new(file.reopen()?), &arrow)?;
    while let Some(batch) = batches.try_next().await? {
        writer.write(&depot_core::fit_rows(&batch, &schema, &arrow)?)?;
    }
    writer.finish()?;
    Ok(file.into_temp_path())
}

/// The schema of a version, and a reader of the statement's file of it.
async fn open(scope: &Arc<Scope>, version: &DatasetVersion) -> Result<(Arc<Schema>, StreamReader<BufReader<File>>)> {
    let (path, schema) = (spool(scope, version).await?, schema_of(scope, version).await?);
    Ok((schema, StreamReader::try_new(BufReader::new(File::open(&*path)?), None)?))
}

/// The rows that a scan of a version gives, for a handle that cannot write.
pub(crate) async fn snapshot(scope: &Arc<Scope>, version: &DatasetVersion) -> Result<Snapshot> {
    if let Some(stored) = scope.view.stored_snapshot(version).await.in_lake()? {
        return Ok(stored);
    }
    // Here, since the lake would wrap a failure a second time.
    spool(scope, version).await?;
    scope.view.read(version, Arc::new(Spooled(scope.clone()))).await.in_lake()
}

/// Gives the lake the rows that the statement has computed.
#[derive(Debug)]
struct Spooled(Arc<Scope>);

impl Engine for Spooled {
    fn name(&self) -> String {
        self.0.engine.name()
    }

    forward!(Spooled: compute);
}

impl Spooled {
    async fn compute(&self, recipe: &Recipe) -> Result<Computed, BoxError> {
        let (schema, batches) = open(&self.0, &recipe.version).await?;
        Ok(Computed::new(schema, futures::stream::iter(batches).map_err(BoxError::from).boxed()))
    }
}

/// A plan for some of the columns `shown` of a version. Nothing is computed until it runs.
pub(crate) fn scan(
    scope: Arc<Scope>,
    version: DatasetVersion,
    shown: &Schema,
    projection: Option<&Vec<usize>>,
) -> Result<Arc<dyn ExecutionPlan>> {
    let indexes = projection.cloned().unwrap_or_else(|| (0..shown.fields.len()).collect());
    let arrow = Arc::new(shown.to_arrow(FieldIds::Without).project(&indexes)?);
    let ids = indexes.iter().map(|index| shown.fields[*index].id).collect();
    let rows = Arc::new(Rows { scope, version, ids, arrow: arrow.clone() });
    Ok(Arc::new(StreamingTableExec::try_new(arrow, vec![rows], None, [], false, None)?))
}

#[derive(Debug, Clone)]
struct Rows {
    scope: Arc<Scope>,
    version: DatasetVersion,
    ids: Vec<FieldId>,
    arrow: SchemaRef,
}

impl Rows {
    fn select(&self, batch: &RecordBatch, stored: &Schema) -> Result<RecordBatch> {
        let strict = CastOptions { safe: false, ..CastOptions::default() };
        let columns = self.ids.iter().zip(self.arrow.fields()).map(|(id, field)| {
            match stored.fields.iter().position(|it| it.id == *id) {
                Some(place) => cast_with_options(batch.column(place), field.data_type(), &strict),
                None => Ok(new_null_array(field.data_type(), batch.num_rows())),
            }
        });
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        Ok(RecordBatch::try_new_with_options(self.arrow.clone(), columns.collect::<Result<_, _>>()?, &options)?)
    }
}

impl PartitionStream for Rows {
    fn schema(&self) -> &SchemaRef {
        &self.arrow
    }

    fn execute(&self, _context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let this = self.clone();
        let start = async move {
            let (stored, batches) = open(&this.scope, &this.version).await?;
            Result::<_>::Ok(futures::stream::iter(batches).map(move |batch| this.select(&batch?, &stored)))
        };
        Box::pin(RecordBatchStreamAdapter::new(self.arrow.clone(), futures::stream::once(start).try_flatten()))
    }
}
