//! Queries that filter a few rows of one table, for which DataFusion's optimizers would take longer than the work.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, LogicalPlan, Volatility};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::create_physical_expr;
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::filter::batch_filter;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::TryStreamExt;

use crate::predicate::translate;
use crate::scan::Reading;
use crate::table::{LakeTable, scanned};

/// The result is one batch, made on one core.
const MOST_FILES: usize = 8;
const MOST_BYTES: u64 = 256 << 10;

/// Whether an expression can be computed from a row as it stands.
fn is_plain(expr: &Expr) -> bool {
    let is_other = |it: &Expr| match it {
        Expr::ScalarFunction(call) => {
            call.func.as_async().is_some() || call.func.signature().volatility == Volatility::Volatile
        }
        _ => false,
    };
    !crate::joins::has_subquery(expr) && expr.exists(|it| Ok(is_other(it))).is_ok_and(|found| !found)
}

/// `None` unless the plan is `SELECT columns FROM table WHERE condition`, and few rows are in the files that can match.
pub(crate) async fn run(state: &SessionState, plan: &LogicalPlan) -> Result<Option<SendableRecordBatchStream>> {
    let LogicalPlan::Projection(projection) = plan else { return Ok(None) };
    let LogicalPlan::Filter(filter) = projection.input.as_ref() else { return Ok(None) };
    let below = if let LogicalPlan::SubqueryAlias(it) = filter.input.as_ref() { &it.input } else { &filter.input };
    let LogicalPlan::TableScan(scan) = below.as_ref() else { return Ok(None) };
    let (all, options) = (filter.input.schema(), state.config_options());
    let place = |expr: &Expr| all.maybe_index_of_column(expr.try_as_col()?);
    let shown = projection.expr.iter().map(|it| place(if let Expr::Alias(alias) = it { &alias.expr } else { it }));
    let (Some(table), Some(shown)) = (scanned::<LakeTable>(scan), shown.collect::<Option<Vec<usize>>>()) else {
        return Ok(None);
    };
    let is_whole = scan.projection.is_none() && scan.filters.is_empty() && scan.fetch.is_none();
    if !is_whole || shown.is_empty() || all.fields().len() != table.schema.fields.len() || !is_plain(&filter.predicate)
    {
        return Ok(None);
    }
    let Some(snapshot) = table.stored().await?.filter(|_| options.execution.parquet.pruning) else { return Ok(None) };

    let context = SimplifyContext::builder().with_schema(all.clone()).with_config_options(options.clone());
    let context = context.with_query_execution_start_time(state.execution_props().query_execution_start_time);
    let condition = unnormalize_col(ExprSimplifier::new(context.build()).simplify(filter.predicate.clone())?);
    let (snapshot, predicate) = (snapshot.with_schema(table.schema.clone()), translate(&condition, &table.schema));
    let files: Vec<_> = snapshot.files_matching(&predicate).take(MOST_FILES + 1).collect();
    let (rows, bytes) = files.iter().fold((0, 0), |(rows, bytes), it| (rows + it.rows(), bytes + it.bytes()));
    if files.len() > MOST_FILES || rows > state.config().batch_size() as u64 || bytes > MOST_BYTES {
        return Ok(None);
    }

    let tested = filter.predicate.column_refs().into_iter().filter_map(|column| all.maybe_index_of_column(column));
    let read = Vec::from_iter(tested.chain(shown.iter().copied()).collect::<BTreeSet<_>>());
    let (scope, _) = table.record_read(state, Some(&read), std::slice::from_ref(&condition)).await?;
    let files = files.into_iter().map(|file| snapshot.reader(file)).collect();
    let source = Reading::new(&snapshot, Some(&read)).plan(options, Some(scope), files, None).await?;
    let columns = DFSchema::try_from(source.schema())?;
    let condition = create_physical_expr(&condition, &columns, state.execution_props(), &Default::default())?;
    let (id, config, runtime) = (state.session_id().to_owned(), state.config().clone(), state.runtime_env().clone());
    // A scan calls no function by name, and to copy them all takes long.
    let task =
        TaskContext::new(None, id, config, HashMap::new(), HashMap::new(), HashMap::new(), HashMap::new(), runtime);
    let (batches, schema) = (execute_stream(source, Arc::new(task))?, plan.schema().inner().clone());
    let own = schema.clone();
    let rows = async move {
        let batches: Vec<RecordBatch> = batches.try_collect().await?;
        let rows = batch_filter(&concat_batches(columns.inner(), &batches)?, &condition)?;
        let shown = shown.iter().map(|place| rows.column(read.partition_point(|it| it < place)).clone());
        Ok(RecordBatch::try_new(own, shown.collect())?)
    };
    let rows = futures::stream::once(rows).try_filter(|rows: &RecordBatch| std::future::ready(rows.num_rows() > 0));
    Ok(Some(Box::pin(RecordBatchStreamAdapter::new(schema, rows))))
}
