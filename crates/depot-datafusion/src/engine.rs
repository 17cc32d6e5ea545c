//! Running transformations.
//!
//! A query is planned in a state of its own, which no `SET` and no function of a user's
//! context can reach. Its text sees each input with the names and columns of the day it was defined.

use std::sync::{Arc, OnceLock};

use datafusion::error::Result;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use depot_core::{
    Base, BoxError, Computed, DataWriter, DatasetVersion, Engine, Field, Increment, Input, Language, Recipe, Schema,
    Timestamp,
};
use futures::{StreamExt, TryStreamExt};

use crate::error::{InLake, plain_error};
use crate::execute::{execute, execute_for};
use crate::incremental::Maintainable;
use crate::inline::is_portable;
use crate::memory;
use crate::remote::{Attached, Runner};
use crate::scope::Scope;
use crate::sql::corrections::result_schema;
use crate::sql::parse::Parsed;
use crate::sql::plan::Planner;
use crate::table::LakeTable;
use crate::unstored::schema_of;

/// Computes derived versions: SQL with DataFusion, and Python in a sandbox. Give it to
/// [`depot_core::View::materialize`].
#[derive(Debug, Default, Clone)]
pub struct SqlEngine {
    runtime: Option<Arc<RuntimeEnv>>,
    state: Arc<OnceLock<SessionState>>,
    runner: Option<Arc<dyn Runner>>,
}

pub(crate) struct Planned {
    pub plan: LogicalPlan,
    pub schema: Schema,
}

impl SqlEngine {
    /// An engine that takes its memory and disk from `runtime`.
    pub(crate) fn with_runtime(runtime: Arc<RuntimeEnv>) -> Self {
        Self { runtime: Some(runtime), ..Self::default() }
    }

    pub(crate) fn with_runner(&self, runner: Arc<dyn Runner>) -> Self {
        Self { runner: Some(runner), ..self.clone() }
    }

    /// Starts computing a version that is to be stored, on a cluster if its query can run there.
    async fn delegate(&self, recipe: &Recipe, runner: Arc<dyn Runner>) -> Result<(Computed, Option<DataWriter>)> {
        let mut state = self.state_at(recipe.version.version.created.time);
        let mut planned = self.plan(&self.scope(recipe), recipe).await?;
        if let Some(kept) = with_state(&state, &planned, recipe).await
            && state.create_physical_plan(&kept.plan).await.is_ok()
        {
            planned = kept;
        }
        state.config_mut().set_extension(Arc::new(Attached(runner)));
        let mut writer = recipe.writer(&planned.schema).await.in_lake()?;
        let rest = execute_for(&state, &planned.plan, &mut writer).await?;
        Ok((computed(planned.schema, rest), Some(writer)))
    }

    pub(crate) fn state(&self) -> &SessionState {
        self.state.get_or_init(|| {
            let builder = SessionStateBuilder::new().with_default_features();
            builder.with_runtime_env(self.runtime.clone().unwrap_or_else(memory::default_runtime)).build()
        })
    }

    /// The state in which `now()` is `time`. For a version, that is the time of its announcement.
    pub(crate) fn state_at(&self, time: Timestamp) -> SessionState {
        let mut state = self.state().clone();
        state.mark_start_execution();
        state.execution_props_mut().query_execution_start_time = chrono::DateTime::from_timestamp_micros(time.0);
        state
    }

    pub(crate) fn plan_over(&self, recipe: &Recipe, tables: &[Arc<LakeTable>]) -> Result<Planned> {
        let (parsed, state) =
            (Parsed::query(&recipe.transformation.source)?, self.state_at(recipe.version.version.created.time));
        let mut planner = Planner::new(&state);
        for wanted in parsed.tables()? {
            let place =
                wanted.name().ok().and_then(|name| recipe.transformation.inputs.iter().position(|it| it.name == name));
            if let Some(place) = place {
                planner.add(wanted.reference, Ok(tables[place].clone()));
            }
        }
        let plan = planner.plan(&parsed)?;
        Ok(Planned { schema: result_schema(&plan)?, plan })
    }

    /// Plans the query of a version over its exact inputs.
    pub(crate) async fn plan(&self, scope: &Arc<Scope>, recipe: &Recipe) -> Result<Planned> {
        let mut tables = Vec::new();
        for (input, version) in recipe.transformation.inputs.iter().zip(&recipe.inputs) {
            tables.push(Arc::new(bound_table(scope, recipe, input, version).await?));
        }
        self.plan_over(recipe, &tables)
    }

    /// Starts computing a version. One that is to be stored gets the state that a later refresh needs.
    pub(crate) async fn run(&self, scope: &Arc<Scope>, recipe: &Recipe, is_stored: bool) -> Result<Computed, BoxError> {
        let state = self.state_at(recipe.version.version.created.time);
        if recipe.transformation.language != Language::Sql {
            return Box::pin(crate::python::run(&state, scope, recipe)).await;
        }
        let start = async {
            let planned = self.plan(scope, recipe).await?;
            if is_stored
                && let Some(kept) = with_state(&state, &planned, recipe).await
                && let Ok(batches) = execute(&state, &kept.plan).await
            {
                return Ok(computed(kept.schema, batches));
            }
            Ok(computed(planned.schema, execute(&state, &planned.plan).await?))
        };
        start.await.map_err(|error| plain_error(&error))
    }

    fn scope(&self, recipe: &Recipe) -> Arc<Scope> {
        Arc::new(Scope::new(recipe.view.clone(), Arc::new(self.clone())))
    }
}

/// The plan that also gives what a later refresh needs, unless the query's own will do.
async fn with_state(state: &SessionState, planned: &Planned, recipe: &Recipe) -> Option<Planned> {
    if !is_portable(&recipe.transformation) {
        return None;
    }
    let (schema, plan) = Maintainable::of(state, planned).await.ok()?.in_full().ok()??;
    Some(Planned { plan, schema })
}

fn computed(schema: Schema, batches: SendableRecordBatchStream) -> Computed {
    Computed::new(Arc::new(schema), batches.map_err(|error| plain_error(&error)).boxed())
}

impl Engine for SqlEngine {
    fn name(&self) -> String {
        format!("depot {} on datafusion {}", env!("CARGO_PKG_VERSION"), datafusion::DATAFUSION_VERSION)
    }

    forward!(SqlEngine: compute, compute_to_store, refresh);
}

impl SqlEngine {
    async fn compute(&self, recipe: &Recipe) -> Result<Computed, BoxError> {
        self.run(&self.scope(recipe), recipe, true).await
    }

    async fn compute_to_store(&self, recipe: &Recipe) -> Result<(Computed, Option<DataWriter>), BoxError> {
        match self.runner.clone().filter(|_| recipe.transformation.language == Language::Sql) {
            Some(runner) => Box::pin(self.delegate(recipe, runner)).await.map_err(|error| plain_error(&error)),
            None => Ok((self.compute(recipe).await?, None)),
        }
    }

    async fn refresh(&self, recipe: &Recipe, base: &Base) -> Result<Increment, BoxError> {
        let (scope, state) = (self.scope(recipe), self.state_at(recipe.version.version.created.time));
        let refresh = async {
            let planned = self.plan(&scope, recipe).await?;
            Maintainable::of(&state, &planned).await?.refresh(state, scope.clone(), base).await
        };
        refresh.await.map_err(|error| plain_error(&error))
    }
}

/// An input as its transformation sees it. One with no columns bound shows all that it has.
pub(crate) async fn bound_table(
    scope: &Arc<Scope>,
    recipe: &Recipe,
    input: &Input,
    version: &DatasetVersion,
) -> Result<LakeTable> {
    let mut schema = schema_of(scope, version).await?;
    if !input.columns.is_empty() {
        let columns = input.columns.iter().map(|column| as_bound(&column.field, schema.field(column.field.id)));
        schema = Arc::new(Schema::new(columns.collect()));
    }
    // A transaction that computes its own version reads the newest inputs.
    Ok(LakeTable::fixed(scope.clone(), version.clone(), schema, recipe.version.is_pending()))
}

/// A field with the name and the parts that it had when it was bound, and the type that it has now.
/// One that has been dropped was not used, and only has to be there for the text to be planned.
fn as_bound(bound: &Field, current: Option<&Field>) -> Field {
    let mut field = current.unwrap_or(bound).clone();
    field.name.clone_from(&bound.name);
    field.nullable |= current.is_none();
    if let Some(current) = current.filter(|it| it.kind.is_nested())
        && std::mem::discriminant(&current.kind) == std::mem::discriminant(&bound.kind)
    {
        field.kind = bound.kind.clone();
        for part in field.kind.children_mut() {
            *part = as_bound(part, current.kind.children().into_iter().find(|it| it.id == part.id));
        }
    }
    field
}
