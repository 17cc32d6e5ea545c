//! What one refresh has to hand: the inputs before and after, and ways to put plans together and run them.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::{CastOptions, cast_with_options, concat_batches};
use datafusion::arrow::datatypes::{Schema as ArrowSchema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, exec_datafusion_err};
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{
    Expr, Filter, LogicalPlan, LogicalPlanBuilder, Projection, TableProviderFilterPushDown, TableScan, TableType, Union,
};
use datafusion::physical_plan::ExecutionPlan;
use depot_core::{Base, Batches, FieldIds, InputChange, Schema, Snapshot};
use futures::{StreamExt, TryStreamExt};

use super::columns;
use crate::error::plain_error;
use crate::scan::scan;
use crate::scope::Scope;
use crate::sql::plan::rename;
use crate::table::{LakeTable, scanned};

/// With no more rows than this, either way costs next to nothing.
pub(super) const SMALL_INPUT: f64 = 10_000.0;
/// An update counts twice, as a removed row and an added one.
pub(super) const LARGEST_SHARE: f64 = 0.5;
/// The most bytes of one intermediate result that are held in memory.
const HELD_BYTES: usize = 128 << 20;

pub(super) struct Work {
    state: SessionState,
    scope: Arc<Scope>,
    changes: Vec<InputChange>,
}

/// Fixed files as a table.
#[derive(Debug)]
struct Files(Arc<Scope>, Snapshot, SchemaRef);

impl TableProvider for Files {
    fn schema(&self) -> SchemaRef {
        self.2.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    forward!(Files: scan);
}

impl Files {
    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        scan(state, self.0.clone(), &self.1, false, projection, filters, None).await
    }
}

impl Work {
    pub fn new(mut state: SessionState, scope: Arc<Scope>, base: &Base) -> Self {
        // Rows that are held in memory may be NULL anywhere, as far as their schema says.
        state.config_mut().options_mut().execution.skip_physical_aggregate_schema_check = true;
        Self { state, scope, changes: base.changes.clone() }
    }

    fn input(&self, scan: &TableScan) -> Option<(Arc<LakeTable>, Option<&InputChange>)> {
        let table = scanned::<LakeTable>(scan)?;
        let key = table.version()?.1.key();
        Some((table, self.changes.iter().find(|change| change.after.version().key() == key)))
    }

    pub fn change_of(&self, scan: &TableScan) -> Option<&InputChange> {
        self.input(scan)?.1
    }

    fn table(&self, snapshot: &Snapshot, columns: Arc<Schema>) -> Arc<dyn TableProvider> {
        let arrow = columns.to_arrow(FieldIds::Without);
        Arc::new(Files(self.scope.clone(), snapshot.clone().with_schema(columns), arrow))
    }

    pub fn scan(&self, snapshot: &Snapshot, columns: &Schema) -> Result<LogicalPlan> {
        LogicalPlanBuilder::scan("base", provider_as_source(self.table(snapshot, Arc::new(columns.clone()))), None)?
            .build()
    }

    /// A plan that reads one side of each input that has changed.
    pub fn over(&self, plan: &LogicalPlan, side: fn(&InputChange) -> &Snapshot) -> Result<LogicalPlan> {
        let swap = |node: LogicalPlan| match node {
            LogicalPlan::TableScan(mut scan) if let Some((table, Some(change))) = self.input(&scan) => {
                scan.source = provider_as_source(self.table(side(change), table.schema.clone()));
                Ok(Transformed::yes(LogicalPlan::TableScan(scan)))
            }
            other => Ok(Transformed::no(other)),
        };
        Ok(plan.clone().transform_up(swap)?.data)
    }

    /// How many rows go into a plan, and what share of its work the changes would repeat.
    pub fn share(&self, plan: &LogicalPlan) -> (f64, f64) {
        if let LogicalPlan::TableScan(scan) = plan {
            return match self.input(scan) {
                Some((_, Some(it))) => {
                    let rows = it.after.rows().max(1) as f64;
                    (rows, (it.added.rows() + it.removed.rows()) as f64 / rows)
                }
                unchanged => (unchanged.and_then(|(table, _)| table.rows()).unwrap_or(1).max(1) as f64, 0.0),
            };
        }
        let parts: Vec<(f64, f64)> = plan.inputs().into_iter().map(|input| self.share(input)).collect();
        let rows = parts.iter().map(|part| part.0).sum::<f64>().max(1.0);
        match plan {
            LogicalPlan::Union(_) => (rows, parts.iter().map(|part| part.0 * part.1).sum::<f64>() / rows),
            _ => (rows, parts.iter().map(|part| part.1).sum()),
        }
    }

    /// The rows of a plan in the types that it promises, unless they take too much memory.
    pub async fn try_hold(&self, plan: &LogicalPlan) -> Result<Option<RecordBatch>> {
        let fields = plan.schema().fields().iter().enumerate();
        let fields = fields.map(|(place, it)| it.as_ref().clone().with_name(format!("c{place}")).with_nullable(true));
        let (schema, strict) = (
            Arc::new(ArrowSchema::new(fields.collect::<Vec<_>>())),
            CastOptions { safe: false, ..CastOptions::default() },
        );
        let (mut stream, mut batches, mut bytes) = (crate::execute::execute(&self.state, plan).await?, Vec::new(), 0);
        while let Some(batch) = stream.try_next().await? {
            bytes += batch.get_array_memory_size();
            if bytes > HELD_BYTES {
                return Ok(None);
            }
            let columns = batch.columns().iter().zip(schema.fields());
            let columns = columns
                .map(|(it, field)| cast_with_options(it, field.data_type(), &strict))
                .collect::<Result<_, _>>()?;
            let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
            batches.push(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?);
        }
        Ok(Some(concat_batches(&schema, &batches)?))
    }

    pub async fn hold(&self, plan: &LogicalPlan) -> Result<RecordBatch> {
        self.try_hold(plan).await?.ok_or_else(|| exec_datafusion_err!("too many of its groups have changed"))
    }

    /// The rows of plans, one after another, with the names of `columns`.
    pub fn stream(&self, plans: Vec<LogicalPlan>, columns: &Schema) -> Result<Batches> {
        let named = plans.into_iter().map(|plan| rename(plan, |place, _| columns.fields[place].name.clone()));
        let (plans, state) = (named.collect::<Result<Vec<_>>>()?, Arc::new(self.state.clone()));
        let run = move |plan: LogicalPlan| {
            let state = state.clone();
            async move { crate::execute::execute(&state, &plan).await }
        };
        Ok(futures::stream::iter(plans).then(run).try_flatten().map_err(|error| plain_error(&error)).boxed())
    }
}

/// Rows in memory, as a plan.
pub(super) fn held(rows: RecordBatch) -> Result<LogicalPlan> {
    let table = MemTable::try_new(rows.schema(), vec![vec![rows]])?;
    LogicalPlanBuilder::scan("held", provider_as_source(Arc::new(table)), None)?.build()
}

pub(super) fn project(plan: LogicalPlan, exprs: Vec<Expr>) -> Result<LogicalPlan> {
    Ok(LogicalPlan::Projection(Projection::try_new(exprs, Arc::new(plan))?))
}

pub(super) fn filter(plan: LogicalPlan, condition: Option<Expr>) -> Result<LogicalPlan> {
    let Some(condition) = condition else { return Ok(plan) };
    Ok(LogicalPlan::Filter(Filter::try_new(condition, Arc::new(plan))?))
}

/// Gives values the names of the columns of `schema`.
pub(super) fn named(values: Vec<Expr>, schema: &DFSchema) -> Vec<Expr> {
    let name = |(value, (table, field)): (
        Expr,
        (Option<&datafusion::common::TableReference>, &Arc<datafusion::arrow::datatypes::Field>),
    )| { value.alias_qualified(table.cloned(), field.name()) };
    values.into_iter().zip(schema.iter()).map(name).collect()
}

/// The rows of all these plans, fit to stand where one with `schema` does.
pub(super) fn all_of(plans: Vec<LogicalPlan>, schema: &DFSchema) -> Result<Option<LogicalPlan>> {
    let plain = plans.into_iter().map(|plan| rename(plan, |place, _| format!("c{place}")).map(Arc::new));
    let mut plans = plain.collect::<Result<Vec<_>>>()?;
    let whole = match plans.len() {
        0 => return Ok(None),
        1 => Arc::unwrap_or_clone(plans.remove(0)),
        _ => LogicalPlan::Union(Union::try_new_with_loose_types(plans)?),
    };
    let values = named(columns(&whole), schema);
    project(whole, values).map(Some)
}

/// The same step, on other inputs.
pub(super) fn on(node: &LogicalPlan, inputs: impl IntoIterator<Item = LogicalPlan>) -> Result<LogicalPlan> {
    let mut inputs = inputs.into_iter();
    node.clone().map_children(|old| Ok(Transformed::yes(inputs.next().unwrap_or(old))))?.data.recompute_schema()
}
