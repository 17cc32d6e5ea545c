//! A version of a dataset as a DataFusion table. A derived one is computed when it is scanned.

use std::any::Any;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{not_impl_err, plan_err};
use datafusion::datasource::sink::DataSinkExec;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{
    Expr, LogicalPlan, LogicalPlanBuilder, TableProviderFilterPushDown, TableScan, TableType,
};
use datafusion::physical_plan::ExecutionPlan;
use depot_core::{At, DatasetKind, DatasetVersion, FieldIds, Schema, Selector, Snapshot};

use crate::error::InLake;
use crate::inline::{Reach, inline};
use crate::predicate::row_filter;
use crate::scan::{scan, table_schema};
use crate::scope::{Scope, Scopes};
use crate::sink::LakeSink;
use crate::unstored::{self, schema_of};

#[derive(Debug)]
pub(crate) struct LakeTable {
    binding: Binding,
    /// The columns that it shows. They are the version's, by field id.
    pub schema: Arc<Schema>,
    arrow: SchemaRef,
    pub is_raw: bool,
}

#[derive(Debug)]
enum Binding {
    /// One version, for one statement. `is_newest` says that the statement asked for the newest.
    Fixed { scope: Arc<Scope>, version: Box<DatasetVersion>, is_newest: bool },
    /// Whatever version the selector means when a query runs.
    Following { scopes: Arc<Scopes>, selector: Selector },
}

/// The table that a scan reads, if it is of this kind.
pub(crate) fn scanned<T: TableProvider>(scan: &TableScan) -> Option<Arc<T>> {
    (source_as_provider(&scan.source).ok()? as Arc<dyn Any + Send + Sync>).downcast().ok()
}

impl LakeTable {
    pub fn fixed(scope: Arc<Scope>, version: DatasetVersion, schema: Arc<Schema>, is_newest: bool) -> Self {
        let is_raw = version.dataset.kind == DatasetKind::Raw;
        let binding = Binding::Fixed { scope, version: Box::new(version), is_newest };
        Self { binding, arrow: schema.to_arrow(FieldIds::Without), schema, is_raw }
    }

    pub async fn following(
        scopes: Arc<Scopes>,
        scope: &Arc<Scope>,
        selector: Selector,
        version: &DatasetVersion,
    ) -> Result<Self> {
        let schema = schema_of(scope, version).await?;
        let (binding, is_raw) = (Binding::Following { scopes, selector }, version.dataset.kind == DatasetKind::Raw);
        Ok(Self { binding, arrow: schema.to_arrow(FieldIds::Without), schema, is_raw })
    }

    /// The same table, with two more columns that say where each row is.
    pub fn with_places(self) -> Self {
        Self { arrow: table_schema(self.arrow, true).table_schema().clone(), ..self }
    }

    /// The version that it is, unless it follows a selector.
    pub fn version(&self) -> Option<(&Arc<Scope>, &DatasetVersion)> {
        let Binding::Fixed { scope, version, .. } = &self.binding else { return None };
        Some((scope, version))
    }

    pub fn plan(self) -> Result<LogicalPlan> {
        LogicalPlanBuilder::scan("dataset", provider_as_source(Arc::new(self)), None)?.build()
    }

    /// In a context that Depot does not drive, a virtual version becomes a query of its own.
    async fn scan_virtual(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let (Binding::Following { .. }, Some(state)) = (&self.binding, state.as_any().downcast_ref()) else {
            return Ok(None);
        };
        let (scope, version, is_newest) = self.bind(state as &SessionState).await?;
        if !version.is_virtual() {
            return Ok(None);
        }
        let whole = Self::fixed(scope, version, self.schema.clone(), is_newest).plan()?;
        let Some(inlined) = inline(state, &whole, Reach::Unstored).await? else { return Ok(None) };
        let mut plan = LogicalPlanBuilder::from(crate::sort_keys::computed_first(inlined.plan)?);
        for filter in filters {
            plan = plan.filter(unnormalize_col(filter.clone()))?;
        }
        let columns = projection.cloned().unwrap_or_else(|| (0..self.schema.fields.len()).collect());
        SessionState::create_physical_plan(state, &plan.select(columns)?.build()?).await.map(Some)
    }

    /// How many rows it has, if it is one version and that is known to be stored.
    pub fn rows(&self) -> Option<u64> {
        let Binding::Fixed { version, .. } = &self.binding else { return None };
        Some(version.version.stored()?.rows)
    }

    /// Its files, if it is one version of a table or of a derived dataset, and that is stored. No read is recorded.
    pub async fn stored(&self) -> Result<Option<Snapshot>> {
        match &self.binding {
            Binding::Fixed { scope, version, .. } if !self.is_raw => {
                scope.view.stored_snapshot(version).await.in_lake()
            }
            _ => Ok(None),
        }
    }

    /// Whether its rows would have the same order if it were computed again.
    pub async fn has_order(&self) -> Result<bool> {
        let Binding::Fixed { scope, version, .. } = &self.binding else { return Ok(false) };
        let Some(id) = version.version.transformation else { return Ok(true) };
        Ok(scope.view.transformation(id).await.in_lake()?.traits.ordered)
    }

    /// A scan of one partition, with the rows in the order in which they were stored.
    pub async fn scan_in_order(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        match self.open(state, projection, &[]).await? {
            (_, _, Some(snapshot)) => crate::ordered::scan(snapshot, &self.schema, projection, None),
            (scope, version, None) => unstored::scan(scope, version, &self.schema, projection),
        }
    }

    /// Gives the version that is read, unless it lacks one of these columns.
    pub async fn record_read(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
    ) -> Result<(Arc<Scope>, DatasetVersion)> {
        let (scope, version, is_newest) = self.bind(state).await?;
        if is_newest {
            scope.record_read(&version, row_filter(filters, &self.schema).filter(|_| !self.is_raw));
        }
        // A transformation is shown the dropped columns that it did not use, and must not read them.
        let present = schema_of(&scope, &version).await?;
        let read =
            self.schema.fields.iter().enumerate().filter(|(index, _)| projection.is_none_or(|it| it.contains(index)));
        if let Some((_, gone)) = read.clone().find(|(_, field)| present.field(field.id).is_none()) {
            return plan_err!("column {:?} has been dropped from {version}", gone.name);
        }
        Ok((scope, version))
    }

    /// Records a read, and gives the version's files, unless it is derived and this statement may not store it.
    async fn open(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
    ) -> Result<(Arc<Scope>, DatasetVersion, Option<Snapshot>)> {
        let (scope, version) = self.record_read(state, projection, filters).await?;
        loop {
            match scope.view.stored_snapshot(&version).await.in_lake()? {
                // Someone may evict it again before it is read.
                None if scope.may_store(&version) => {
                    drop(scope.view.materialize(&version, scope.engine.clone()).await.in_lake()?)
                }
                snapshot => return Ok((scope, version, snapshot)),
            }
        }
    }

    async fn bind(&self, state: &dyn Session) -> Result<(Arc<Scope>, DatasetVersion, bool)> {
        let (scopes, selector) = match &self.binding {
            Binding::Fixed { scope, version, is_newest } => {
                return Ok((scope.clone(), (**version).clone(), *is_newest));
            }
            Binding::Following { scopes, selector } => (scopes, selector),
        };
        let scope = scopes.of_query(state).await?;
        let version = scope.view.resolve(selector).await.in_lake()?;
        if schema_of(&scope, &version).await?.fields != self.schema.fields {
            return plan_err!(
                "the columns of {} have changed since this query was planned; plan it again",
                selector.name
            );
        }
        Ok((scope, version, selector.at == At::Newest))
    }
}

impl TableProvider for LakeTable {
    fn schema(&self) -> SchemaRef {
        self.arrow.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    forward!(LakeTable: scan, insert_into);
}

impl LakeTable {
    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if let Some(plan) = self.scan_virtual(state, projection, filters).await? {
            return Ok(plan);
        }
        let (scope, snapshot) = match self.open(state, projection, filters).await? {
            (scope, _, Some(snapshot)) => (scope, snapshot),
            (scope, version, None) => return unstored::scan(scope, version, &self.schema, projection),
        };
        if self.is_raw {
            return crate::ordered::scan(snapshot, &self.schema, projection, limit.filter(|_| filters.is_empty()));
        }
        let snapshot = snapshot.with_schema(self.schema.clone());
        let with_places = self.arrow.fields().len() > self.schema.fields.len();
        scan(state, scope, &snapshot, with_places, projection, filters, limit).await
    }

    async fn insert_into(
        &self,
        state: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        operation: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (scope, version, is_newest) = self.bind(state).await?;
        if !is_newest {
            return plan_err!("cannot insert into {version}: a version never changes");
        }
        if operation == InsertOp::Replace {
            return not_impl_err!("REPLACE INTO");
        }
        let (name, schema) = (version.dataset.name.clone(), self.arrow.clone());
        let sink = LakeSink { scope, name, schema, overwrite: operation == InsertOp::Overwrite };
        Ok(Arc::new(DataSinkExec::new(input, Arc::new(sink), None)))
    }
}
