//! A scan as tickets for files, dealt out among partitions, below a step that reads them.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::catalog::Session;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, not_impl_datafusion_err, project_schema};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::physical_expr::utils::conjunction_opt;
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use depot_core::elsewhere::FileTicket;
use depot_core::{FileReader, View};

use super::task::{Task, TaskExec, from_rows, leaf};
use crate::scan::{Reading, partitions};
use crate::scope::Scope;

pub(crate) fn scan(
    state: &dyn Session,
    scope: Arc<Scope>,
    reading: Reading,
    files: Vec<FileReader>,
    filters: &[Expr],
) -> Result<Arc<dyn ExecutionPlan>> {
    let all = reading.columns().table_schema().clone();
    if files.is_empty() {
        return Ok(Arc::new(EmptyExec::new(project_schema(&all, reading.projection())?)));
    }
    let (count, fields) =
        (partitions(&files, state.config().target_partitions()), Vec::from_iter(reading.fields().map(|it| it.1.id)));
    let (total, mut before) = (files.iter().map(|it| u128::from(it.file().bytes())).sum::<u128>() + 1, 0);
    let mut groups = vec![Vec::new(); count];
    for file in &files {
        let ticket = file.ticket(&fields).ok_or_else(|| not_impl_datafusion_err!("it reads a temporary file"))?;
        groups[(before * count as u128 / total) as usize].push(ticket);
        before += u128::from(file.file().bytes());
    }
    groups.retain(|group| !group.is_empty());

    let columns = DFSchema::try_from(all.clone())?;
    let is_simple = |it: &&Expr| it.exists(|it| Ok(matches!(it, Expr::ScalarFunction(_)))).is_ok_and(|found| !found);
    let physical = |it: &Expr| {
        create_physical_expr(&unnormalize_col(it.clone()), &columns, state.execution_props(), &Default::default()).ok()
    };
    let pruning = conjunction_opt(filters.iter().filter(is_simple).filter_map(physical));
    let mut statistics = reading.statistics(&files, &all, state.config_options()).project(reading.projection());
    if pruning.is_some() || reading.limit.is_some() {
        statistics = statistics.to_inexact();
    }
    let step = TaskExec::new(Task::Read(scope.view.lake().id(), reading), leaf(&groups)?, pruning)?;
    Ok(Arc::new(step.planned(scope, statistics)))
}

/// The rows of the files on one batch of tickets.
pub(super) async fn rows(
    reading: Reading,
    pruning: Option<Arc<dyn PhysicalExpr>>,
    tickets: RecordBatch,
    view: View,
    context: Arc<TaskContext>,
) -> Result<SendableRecordBatchStream> {
    let open = |ticket: FileTicket| ticket.open(&view, reading.schema.clone());
    let files = from_rows(&tickets)?.into_iter().map(open).collect();
    let mut options = context.session_config().options().as_ref().clone();
    // A task has one core for each of its partitions.
    options.execution.target_partitions = 1;
    execute_stream(reading.plan(&options, None, files, pruning).await?, context)
}
