//! Binding SQL transformations to their inputs, and running them.
//!
//! A transformation is planned in a state of its own, which no `SET` and no function of a user's
//! context can reach. Its text sees each input with the names and columns of the day it was defined.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{plan_datafusion_err, plan_err};
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::{Expr, LogicalPlan, Volatility};
use datafusion::optimizer::decorrelate_lateral_join::DecorrelateLateralJoin;
use datafusion::optimizer::decorrelate_predicate_subquery::DecorrelatePredicateSubquery;
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::scalar_subquery_to_join::ScalarSubqueryToJoin;
use datafusion::optimizer::{Optimizer, OptimizerContext};
use datafusion::physical_plan::SendableRecordBatchStream;
use depot_core::{
    At, BoundColumn, BoxError, Computed, DatasetName, DatasetVersion, Definition, Engine, Field, Input, Recipe, Schema,
    Timestamp,
};
use futures::{StreamExt, TryStreamExt};

use crate::error::{InLake, plain_error};
use crate::memory;
use crate::scope::Scope;
use crate::sql::corrections::result_schema;
use crate::sql::parse::Parsed;
use crate::sql::plan::{Planner, Wanted};
use crate::table::LakeTable;
use crate::unstored::schema_of;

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
            builder.with_runtime_env(self.runtime.clone().unwrap_or_else(memory::default_runtime)).build()
        })
    }

    /// The state in which `now()` is `time`. For a version, that is the time of its announcement.
    fn state_at(&self, time: Timestamp) -> SessionState {
        let mut state = self.state().clone();
        state.mark_start_execution();
        state.execution_props_mut().query_execution_start_time = chrono::DateTime::from_timestamp_micros(time.0);
        state
    }

    fn plan_over(
        &self,
        parsed: &Parsed,
        tables: &BTreeMap<DatasetName, Arc<LakeTable>>,
        now: Timestamp,
    ) -> Result<Planned> {
        let state = self.state_at(now);
        let mut planner = Planner::new(&state);
        for wanted in parsed.tables()? {
            if let Some(table) = wanted.name().ok().and_then(|name| tables.get(&name)) {
                planner.add(wanted.reference, Ok(table.clone()));
            }
        }
        Self::finish(planner.plan(parsed)?)
    }

    fn finish(plan: LogicalPlan) -> Result<Planned> {
        Ok(Planned { schema: result_schema(&plan)?, plan })
    }

    /// Checks a query against the newest versions, and records what it reads.
    pub(crate) async fn define(&self, scope: &Arc<Scope>, source: &str) -> Result<Definition> {
        let (parsed, state) = (Parsed::query(source)?, self.state_at(scope.view.lake().now()));
        let (mut planner, mut found) = (Planner::new(&state), BTreeMap::new());
        for wanted in parsed.tables()? {
            let table = self.input(scope, &wanted, &mut found).await;
            planner.add(wanted.reference, table.map(|table| table as Arc<dyn TableProvider>));
        }
        let Planned { plan, schema } = Self::finish(planner.plan(&parsed)?)?;
        refuse_unrunnable(&state.optimize(&plan)?)?;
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
            // A transaction that computes its own version reads the newest inputs.
            let table = LakeTable::fixed(scope.clone(), version.clone(), schema, recipe.version.is_pending());
            tables.insert(input.name.clone(), Arc::new(table));
        }
        self.plan_over(&Parsed::query(&recipe.transformation.source)?, &tables, recipe.version.version.created.time)
    }

    /// Starts computing a version, and gives the schema that its plan has.
    pub(crate) async fn run(&self, scope: &Arc<Scope>, recipe: &Recipe) -> Result<(Schema, SendableRecordBatchStream)> {
        let Planned { plan, schema } = self.plan(scope, recipe).await?;
        let state = self.state_at(recipe.version.version.created.time);
        Ok((schema, memory::execute(&state, &plan).await?))
    }
}

#[async_trait]
impl Engine for SqlEngine {
    fn name(&self) -> String {
        format!("depot {} on datafusion {}", env!("CARGO_PKG_VERSION"), datafusion::DATAFUSION_VERSION)
    }

    async fn compute(&self, recipe: &Recipe) -> Result<Computed, BoxError> {
        let scope = Arc::new(Scope::new(recipe.view.clone(), Arc::new(self.clone())));
        let (schema, batches) = self.run(&scope, recipe).await.map_err(|error| plain_error(&error))?;
        Ok(Computed { schema: Arc::new(schema), batches: batches.map_err(|error| plain_error(&error)).boxed() })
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
        Arc::new(DecorrelateLateralJoin::new()),
        Arc::new(OptimizeProjections::new()),
    ]);
    let context = OptimizerContext::new().without_query_execution_start_time();
    // Pruning overlooks a column that only a subquery which is still correlated refers to.
    let is_trusted = |pruned: &LogicalPlan| {
        any_expr(pruned, |it| matches!(it, Expr::OuterReferenceColumn(..))).is_ok_and(|found| !found)
    };
    optimizer.optimize(plan.clone(), &context, |_, _| {}).ok().filter(is_trusted).unwrap_or_else(|| plan.clone())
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
    any_expr(
        plan,
        |it| matches!(it, Expr::ScalarFunction(call) if call.func.signature().volatility == Volatility::Volatile),
    )
}

/// Refuses an optimized plan that would fail whenever it was read.
fn refuse_unrunnable(plan: &LogicalPlan) -> Result<()> {
    if any_expr(plan, |it| matches!(it, Expr::Placeholder(_)))? {
        return plan_err!("a derived dataset cannot have parameters");
    }
    if any_expr(plan, |it| matches!(it, Expr::Exists(_) | Expr::InSubquery(_) | Expr::OuterReferenceColumn(..)))? {
        return plan_err!("DataFusion cannot run a subquery in this place; write it as a join");
    }
    Ok(())
}

fn any_expr(plan: &LogicalPlan, test: impl Fn(&Expr) -> bool) -> Result<bool> {
    let mut found = false;
    plan.apply_with_subqueries(|node| {
        node.apply_expressions(|expr| {
            found |= expr.exists(|it| Ok(test(it)))?;
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    Ok(found)
}
