//! Binding SQL transformations to their inputs, and running them.
//!
//! A transformation is planned in a state of its own, which no `SET` and no function of a user's
//! context can reach. Its text sees each input with the names and columns of the day it was defined.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{ScalarValue, plan_datafusion_err, plan_err};
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Volatility, cast, lit};
use datafusion::optimizer::decorrelate_predicate_subquery::DecorrelatePredicateSubquery;
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::scalar_subquery_to_join::ScalarSubqueryToJoin;
use datafusion::optimizer::{Optimizer, OptimizerContext};
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use depot_core::{
    At, BoundColumn, BoxError, Computed, DatasetName, DatasetVersion, Definition, Engine, Field, FieldIds, Input,
    Recipe, Schema,
};
use futures::{StreamExt, TryStreamExt};

use crate::error::{InLake, plain_error};
use crate::scope::Scope;
use crate::sql::parse::Parsed;
use crate::sql::plan::{Planner, Wanted};
use crate::table::{LakeTable, schema_of};

/// Computes derived versions with DataFusion. Give it to [`depot_core::View::materialize`].
#[derive(Debug, Default, Clone)]
pub struct SqlEngine {
    runtime: Option<Arc<RuntimeEnv>>,
    state: Arc<OnceLock<SessionState>>,
}

pub(crate) struct Planned {
    pub plan: LogicalPlan,
    pub schema: Schema,
}

impl SqlEngine {
    /// An engine that takes its memory and disk from `runtime`.
    pub fn with_runtime(runtime: Arc<RuntimeEnv>) -> Self {
        Self { runtime: Some(runtime), state: Arc::default() }
    }

    fn state(&self) -> &SessionState {
        self.state.get_or_init(|| {
            let builder = SessionStateBuilder::new().with_default_features();
            builder.with_runtime_env(self.runtime.clone().unwrap_or_default()).build()
        })
    }

    /// The state for computing a version, in which `now()` is the time of its announcement.
    fn state_for(&self, version: &DatasetVersion) -> SessionState {
        let mut state = self.state().clone();
        state.mark_start_execution();
        let announced = chrono::DateTime::from_timestamp_micros(version.version.created.time.0);
        state.execution_props_mut().query_execution_start_time = announced;
        state
    }

    fn plan_over(&self, parsed: &Parsed, tables: &BTreeMap<DatasetName, Arc<LakeTable>>) -> Result<Planned> {
        let mut planner = Planner::new(self.state());
        for wanted in parsed.tables()? {
            if let Some(table) = wanted.name().ok().and_then(|name| tables.get(&name)) {
                planner.add(wanted.reference, Ok(table.clone()));
            }
        }
        self.finish(planner.plan(parsed)?)
    }

    fn finish(&self, plan: LogicalPlan) -> Result<Planned> {
        let state = self.state();
        let plan = state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {})?;
        Ok(Planned { schema: Schema::from_arrow(plan.schema().as_arrow()).in_lake()?.nullable(), plan })
    }

    /// Checks a query against the newest versions, and records what it reads.
    pub(crate) async fn define(&self, scope: &Arc<Scope>, source: &str) -> Result<Definition> {
        let parsed = Parsed::query(source)?;
        let (mut planner, mut found) = (Planner::new(self.state()), BTreeMap::new());
        for wanted in parsed.tables()? {
            let table = self.input(scope, &wanted, &mut found).await;
            planner.add(wanted.reference, table.map(|table| table as Arc<dyn TableProvider>));
        }
        let Planned { plan, schema } = self.finish(planner.plan(&parsed)?)?;
        // A name that was looked up may turn out to be a CTE's or a function's.
        let (read, used) = (columns_read(&plan)?, columns_read(&without_unused_columns(&plan))?);
        let inputs = found.into_iter().filter_map(|(name, (version, table))| {
            let key = Arc::as_ptr(&table) as usize;
            let is_used = |index| used.get(&key).is_some_and(|used| used.contains(&index));
            let columns = table.schema.fields.iter().enumerate();
            let columns = columns.map(|(index, field)| BoundColumn { field: field.clone(), used: is_used(index) });
            read.contains_key(&key).then(|| Input { name, dataset: version.dataset.id, columns: columns.collect() })
        });
        let mut definition = Definition::sql(source.trim(), inputs.collect(), schema);
        definition.volatile = is_volatile(&plan)?;
        Ok(definition)
    }

    async fn input(
        &self,
        scope: &Arc<Scope>,
        wanted: &Wanted,
        found: &mut BTreeMap<DatasetName, (DatasetVersion, Arc<LakeTable>)>,
    ) -> Result<Arc<LakeTable>> {
        let selector = wanted.selector(self.state())?;
        if selector.at != At::Newest {
            return plan_err!(
                "a derived dataset follows the newest version of {}, so it cannot name another",
                selector.name
            );
        }
        if let Some((_, table)) = found.get(&selector.name) {
            return Ok(table.clone());
        }
        let version = scope.view.resolve(&selector).await.in_lake()?;
        let table =
            Arc::new(LakeTable::fixed(scope.clone(), version.clone(), schema_of(scope, &version).await?, false));
        found.insert(selector.name, (version, table.clone()));
        Ok(table)
    }

    /// Plans the transformation of a version over its exact inputs.
    pub(crate) async fn plan(&self, scope: &Arc<Scope>, recipe: &Recipe) -> Result<Planned> {
        let mut tables = BTreeMap::new();
        for (input, version) in recipe.transformation.inputs.iter().zip(&recipe.inputs) {
            let current = schema_of(scope, version).await?;
            let columns = input.columns.iter().map(|column| as_bound(&column.field, current.field(column.field.id)));
            let schema = Arc::new(Schema::new(columns.collect()));
            tables
                .insert(input.name.clone(), Arc::new(LakeTable::fixed(scope.clone(), version.clone(), schema, false)));
        }
        self.plan_over(&Parsed::query(&recipe.transformation.source)?, &tables)
    }

    /// A plan that computes the columns `shown` of a version without storing it.
    pub(crate) async fn unstored(
        &self,
        scope: &Arc<Scope>,
        version: &DatasetVersion,
        shown: &Schema,
        projection: Option<&Vec<usize>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let recipe = scope.view.recipe(version).await.in_lake()?;
        let Planned { plan, schema } = self.plan(scope, &recipe).await?;
        let (schema, computed) = (recipe.schema(schema).await.in_lake()?, plan.schema().columns());
        let column = |index: usize| -> Result<Expr> {
            let field = shown.fields[index].to_arrow(FieldIds::Without);
            let place = schema.fields.iter().position(|it| it.id == shown.fields[index].id);
            let value = match place.and_then(|place| computed.get(place)) {
                Some(column) => cast(Expr::Column(column.clone()), field.data_type().clone()),
                None => lit(ScalarValue::try_from(field.data_type())?),
            };
            Ok(value.alias(field.name()))
        };
        let indexes = projection.cloned().unwrap_or_else(|| (0..shown.fields.len()).collect());
        let columns = indexes.into_iter().map(column).collect::<Result<Vec<_>>>()?;
        self.state_for(version).create_physical_plan(&LogicalPlanBuilder::from(plan).project(columns)?.build()?).await
    }

    async fn run(&self, recipe: &Recipe) -> Result<Computed> {
        let scope = Arc::new(Scope::new(recipe.view.clone(), Arc::new(self.clone())));
        let Planned { plan, schema } = self.plan(&scope, recipe).await?;
        let state = self.state_for(&recipe.version);
        let batches = execute_stream(state.create_physical_plan(&plan).await?, state.task_ctx())?;
        Ok(Computed { schema: Arc::new(schema), batches: batches.map_err(|error| plain_error(&error)).boxed() })
    }
}

#[async_trait]
impl Engine for SqlEngine {
    fn name(&self) -> String {
        format!("depot {} on datafusion {}", env!("CARGO_PKG_VERSION"), datafusion::DATAFUSION_VERSION)
    }

    async fn compute(&self, recipe: &Recipe) -> Result<Computed, BoxError> {
        self.run(recipe).await.map_err(|error| plain_error(&error))
    }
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

/// Only rules that go by the shape of the plan: folding `now()` would hide a column that matters later.
fn without_unused_columns(plan: &LogicalPlan) -> LogicalPlan {
    let optimizer = Optimizer::with_rules(vec![
        Arc::new(DecorrelatePredicateSubquery::new()),
        Arc::new(ScalarSubqueryToJoin::new()),
        Arc::new(OptimizeProjections::new()),
    ]);
    let context = OptimizerContext::new().without_query_execution_start_time();
    optimizer.optimize(plan.clone(), &context, |_, _| {}).unwrap_or_else(|_| plan.clone())
}

/// The columns that a plan scans, by the address of their table.
fn columns_read(plan: &LogicalPlan) -> Result<BTreeMap<usize, HashSet<usize>>> {
    let mut read = BTreeMap::<usize, HashSet<usize>>::new();
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            let table = source_as_provider(&scan.source)
                .map_err(|_| plan_datafusion_err!("cannot read {}", scan.table_name))?;
            let columns = scan.projection.clone().unwrap_or_else(|| (0..table.schema().fields().len()).collect());
            read.entry(Arc::as_ptr(&table).cast::<()>() as usize).or_default().extend(columns);
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(read)
}

fn is_volatile(plan: &LogicalPlan) -> Result<bool> {
    let mut found = false;
    plan.apply_with_subqueries(|node| {
        node.apply_expressions(|expr| {
            found |= expr.exists(|it| {
                Ok(matches!(it, Expr::ScalarFunction(call) if call.func.signature().volatility == Volatility::Volatile))
            })?;
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    Ok(found)
}
