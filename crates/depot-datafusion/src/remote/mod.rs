//! For `depot-cluster`, and no promise: plans whose steps can be sent to other machines.
//!
//! A plan is made here, at the statement's commit and under its lease. Executors need nothing from the catalog.

mod functions;
mod read;
mod task;
mod values;

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::SessionConfig;
use depot_core::{DataWriter, Error, View};
use futures::{StreamExt, TryFutureExt, TryStreamExt};

pub use self::functions::{Function, aggregate_named, name_of_aggregate};
pub(crate) use self::read::scan;
pub use self::task::{Host, Task, TaskExec, Wrapper, receipts};
pub(crate) use self::values::with_values;
use crate::error::InLake;
use crate::joins;
pub use crate::memory::runtime_in;

/// What runs plans elsewhere.
pub trait Runner: std::fmt::Debug + Send + Sync {
    /// The state that makes plans which it can run.
    fn prepare(&self, state: &SessionState) -> SessionState;

    /// Nothing runs until rows are taken. An error says why the plan cannot be sent.
    fn start(&self, plan: Arc<dyn ExecutionPlan>, config: &SessionConfig) -> Result<SendableRecordBatchStream>;

    /// Tells the user that a plan runs here instead.
    fn declined(&self, reason: &DataFusionError);
}

/// In the settings of a state, it has that state's queries sent to a runner.
pub(crate) struct Attached(pub Arc<dyn Runner>);

/// In the settings of a state, it makes scans out of tickets.
struct Planning;

pub(crate) fn is_planning(state: &dyn Session) -> bool {
    state.config().get_extension::<Planning>().is_some()
}

/// The runner that a plan is meant for, if any.
fn runner_of(state: &SessionState, plan: &LogicalPlan) -> Option<Arc<dyn Runner>> {
    let explains = matches!(plan, LogicalPlan::Explain(_) | LogicalPlan::Analyze(_));
    state.config().get_extension::<Attached>().filter(|_| !explains).map(|attached| attached.0.clone())
}

async fn physical(state: &SessionState, plan: &LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
    let (mut tuned, plan) = (state.clone(), state.optimize(plan)?);
    let plan = joins::arrange(plan, tuned.config_mut().options_mut()).await?;
    // Whether one table can be shared by all depends here on the network, and not on the cores.
    tuned.config_mut().options_mut().optimizer.repartition_joins = true;
    tuned.query_planner().create_physical_plan(&plan, &tuned).await
}

/// The view whose files a plan reads, if it reads any.
fn view_of(plan: &Arc<dyn ExecutionPlan>) -> Result<Option<View>> {
    let mut view = None;
    plan.apply(|node| {
        view = node.downcast_ref::<TaskExec>().and_then(TaskExec::view).cloned();
        Ok(if view.is_some() { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    })?;
    Ok(view)
}

/// Keeps the view until the rows end, and blames its lease where that has lapsed.
pub fn watched(rows: SendableRecordBatchStream, view: View) -> SendableRecordBatchStream {
    let schema = rows.schema();
    let explain = move |error| {
        let view = view.clone();
        async move { view.check_lease().await.in_lake().and(Err(error)) }
    };
    Box::pin(RecordBatchStreamAdapter::new(schema, rows.or_else(explain)))
}

/// Runs a plan elsewhere, unless it has to run here. With a writer, the rows go to that, and none is left to give.
pub(crate) async fn run(
    local: &SessionState,
    plan: &LogicalPlan,
    writer: Option<&mut DataWriter>,
) -> Result<Option<SendableRecordBatchStream>> {
    let Some(runner) = runner_of(local, plan) else { return Ok(None) };
    let mut state = runner.prepare(local);
    state.config_mut().set_extension(Arc::new(Planning));
    let (first, rest) = loop {
        let mut steps = match physical(&state, plan).await {
            Ok(steps) => steps,
            Err(error) if Error::find(&error).is_some() => return Err(error),
            Err(reason) => return local.create_physical_plan(plan).map_ok(|_| decline(&runner, &reason)).await,
        };
        let Some(view) = view_of(&steps)? else { return Ok(None) };
        if let Some(writer) = &writer {
            steps = TaskExec::above(Task::Write(view.lake().id(), writer.order()), steps)?;
        }
        let mut rows = match runner.start(steps, state.config()) {
            Ok(rows) => watched(rows, view),
            Err(reason) => return Ok(decline(&runner, &reason)),
        };
        let hashes = &mut state.config_mut().options_mut().optimizer.prefer_hash_join;
        match rows.try_next().await {
            // A hash join cannot spill, and one that sorts can.
            Err(error) if joins::is_out_of_memory(&error) && *hashes && joins::has_join(plan)? => *hashes = false,
            first => break (first?, rows),
        }
    };
    let (schema, rows) = (rest.schema(), futures::stream::iter(first.map(Ok)).chain(rest.fuse()));
    let Some(writer) = writer else { return Ok(Some(Box::pin(RecordBatchStreamAdapter::new(schema, rows)))) };
    let mut rows = rows.boxed();
    while let Some(batch) = rows.try_next().await? {
        for receipt in receipts(&batch)? {
            writer.adopt(receipt).await.in_lake()?;
        }
    }
    Ok(Some(Box::pin(RecordBatchStreamAdapter::new(plan.schema().inner().clone(), futures::stream::empty()))))
}

fn decline(runner: &Arc<dyn Runner>, reason: &DataFusionError) -> Option<SendableRecordBatchStream> {
    runner.declined(reason);
    None
}
