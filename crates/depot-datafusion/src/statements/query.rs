//! Statements that DataFusion runs, over the lake's tables.

use std::any::Any;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::catalog::TableProvider;
use datafusion::common::{not_impl_err, plan_datafusion_err};
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::{Analyze, DdlStatement, Explain, LogicalPlan};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, ShowCreateObject};
use depot_core::{At, DatasetName, Error, ErrorKind, Transaction};
use futures::TryStreamExt;

use super::Environment;
use crate::confined::{Confined, refuse_outside};
use crate::error::InLake;
use crate::session::GIVEN_CATALOG;
use crate::sql::parse::Parsed;
use crate::sql::plan::{Planner, Wanted, dataset_name};
use crate::table::LakeTable;
use crate::unstored::schema_of;
use crate::{Output, listings, system};

impl Environment<'_> {
    fn is_confined(&self) -> bool {
        self.state().config().get_extension::<Confined>().is_some()
    }

    async fn lake_table(&self, wanted: &Wanted) -> Result<Arc<dyn TableProvider>> {
        let selector = wanted.selector(self.state())?;
        let version = self.scope.view.resolve(&selector).await.in_lake()?;
        let schema = schema_of(&self.scope, &version).await?;
        // A stale version is what its reader asked for, whatever comes after it.
        let is_newest = selector.at == At::Newest || version.version.transformation.is_none();
        Ok(Arc::new(LakeTable::fixed(
            self.scope.clone(),
            version,
            schema,
            matches!(selector.at, At::Newest | At::Staleness(_)) && is_newest,
        )))
    }

    /// The lake's dataset with this name, or else the context's table.
    async fn table(&self, wanted: &Wanted) -> Result<Arc<dyn TableProvider>> {
        if let Some(table) = system::table(self.state(), &self.scope, wanted).await? {
            return Ok(table);
        }
        let missing = match self.lake_table(wanted).await {
            Err(error)
                if Error::find(&error)
                    .is_none_or(|it| matches!(it.kind(), ErrorKind::NotFound | ErrorKind::Invalid)) =>
            {
                error
            }
            outcome => return outcome,
        };
        let is_open = wanted.reference.catalog() == Some(GIVEN_CATALOG)
            || wanted.reference.schema() == Some("information_schema");
        if self.is_confined() && (!is_open || wanted.reference.table().eq_ignore_ascii_case("df_settings")) {
            return Err(missing);
        }
        let schema = self.state().schema_for_ref(wanted.reference.clone()).ok();
        // The lake's own catalog would answer from a later commit.
        match schema.filter(|schema| wanted.clause.is_none() && !crate::catalog::is_of(schema.as_ref(), wanted)) {
            Some(schema) => schema.table(wanted.reference.table()).await?.ok_or(missing),
            None => Err(missing),
        }
    }

    pub(super) async fn planner(&self, parsed: &Parsed) -> Result<Planner<'_>> {
        let mut planner = Planner::new(self.state());
        for wanted in parsed.tables()? {
            let table = self.table(&wanted).await;
            planner.add(wanted.reference, table);
        }
        Ok(planner)
    }

    /// Plans the query inside a `CREATE TABLE AS` or an `INSERT`, with its final types.
    pub(super) async fn plan_source(&self, parsed: &Parsed) -> Result<LogicalPlan> {
        self.planner(parsed).await?.plan_part(parsed, |statement| {
            let query = match statement {
                Statement::Statement(statement) => match *statement {
                    ast::Statement::CreateTable(table) => table.query,
                    ast::Statement::Insert(insert) => insert.source,
                    _ => None,
                },
                _ => None,
            };
            let query = query.ok_or_else(|| plan_datafusion_err!("expected a query"))?;
            Ok(Statement::Statement(Box::new(ast::Statement::Query(query))))
        })
    }

    pub(super) async fn stream(&self, plan: &LogicalPlan) -> Result<SendableRecordBatchStream> {
        crate::execute::execute(self.state(), plan).await
    }

    /// Appends the rows of a plan to a table.
    pub(super) async fn append(
        &self,
        transaction: &mut Transaction,
        name: &DatasetName,
        plan: &LogicalPlan,
    ) -> Result<()> {
        let mut writer = transaction.writer(name).await.in_lake()?;
        let mut rows = crate::execute::execute_for(self.state(), plan, &mut writer).await?;
        while let Some(batch) = rows.try_next().await? {
            writer.write(&batch).await.in_lake()?;
        }
        transaction.append(name, writer.finish().await.in_lake()?).await.in_lake()
    }

    /// The answer to `DESCRIBE` or `SHOW CREATE` for a dataset, of which DataFusion knows only the Arrow types.
    async fn description(&self, parsed: &Parsed) -> Result<Option<RecordBatch>> {
        match parsed.sql() {
            Some(ast::Statement::ShowCreate {
                obj_type: ShowCreateObject::Table | ShowCreateObject::View,
                obj_name,
            }) => {
                let details = listings::Details::of(&self.scope.view, &dataset_name(obj_name)?.into()).await;
                details.in_lake()?.statement().map(Some)
            }
            Some(ast::Statement::ExplainTable { .. }) if let [wanted] = parsed.tables()?.as_slice() => {
                let table = self.table(wanted).await?;
                (table.as_ref() as &dyn Any)
                    .downcast_ref::<LakeTable>()
                    .map(|it| listings::describe(&it.schema))
                    .transpose()
            }
            _ => Ok(None),
        }
    }

    pub async fn query(&self, parsed: &Parsed) -> Result<Output> {
        use datafusion::logical_expr::Statement::{ResetVariable, SetVariable};
        if let Some(rows) = self.description(parsed).await? {
            return Ok(Output::Rows(crate::stream_of(rows)));
        }
        let plan = self.planner(parsed).await?.plan(parsed)?;
        if self.is_confined() {
            refuse_outside(&plan)?;
        }
        match &plan {
            LogicalPlan::Statement(SetVariable(_) | ResetVariable(_))
            | LogicalPlan::Ddl(DdlStatement::CreateExternalTable(_)) => {
                self.context.execute_logical_plan(plan).await.map(|_| Output::Done)
            }
            LogicalPlan::Statement(_) | LogicalPlan::Ddl(_) | LogicalPlan::Dml(_) => {
                let text = parsed.statement.to_string();
                not_impl_err!("the statement {}", text.split(' ').take(3).collect::<Vec<_>>().join(" "))
            }
            LogicalPlan::Explain(Explain { plan, .. }) | LogicalPlan::Analyze(Analyze { input: plan, .. })
                if matches!(plan.as_ref(), LogicalPlan::Dml(_)) =>
            {
                not_impl_err!("EXPLAIN of a statement that writes; explain its query")
            }
            _ => Ok(Output::Rows(self.stream(&plan).await?)),
        }
    }
}
