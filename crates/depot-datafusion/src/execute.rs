//! Running a logical plan. Every query of Depot's own comes through here.

use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use depot_core::DataWriter;
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt};

use crate::inline::{Reach, inline};
use crate::joins;

/// A hash join cannot spill, so if memory runs out before the first row, the plan is run again with joins that sort.
pub(crate) fn execute<'a>(
    state: &'a SessionState,
    plan: &'a LogicalPlan,
) -> BoxFuture<'a, Result<SendableRecordBatchStream>> {
    Box::pin(run(state, plan, None))
}

/// The same, for rows that are to be written. A cluster writes them for `writer`, and then none is left to give.
pub(crate) fn execute_for<'a>(
    state: &'a SessionState,
    plan: &'a LogicalPlan,
    writer: &'a mut DataWriter,
) -> BoxFuture<'a, Result<SendableRecordBatchStream>> {
    Box::pin(run(state, plan, Some(writer)))
}

async fn run(
    state: &SessionState,
    plan: &LogicalPlan,
    writer: Option<&mut DataWriter>,
) -> Result<SendableRecordBatchStream> {
    let inlined = inline(state, plan, Reach::Unstored).await?;
    let plan = inlined.as_ref().map_or(plan, |it| &it.plan);
    if let Some(rows) = crate::lookup::run(state, plan).await? {
        return Ok(rows);
    }
    let plan = &crate::sort_keys::computed_first(crate::guards::guarded(plan)?.unwrap_or_else(|| plan.clone()))?;
    let valued = Box::pin(crate::remote::with_values(state, plan)).await?;
    let plan = valued.as_ref().unwrap_or(plan);
    if let Some(rows) = Box::pin(crate::remote::run(state, plan, writer)).await? {
        return Ok(rows);
    }
    let mut serial = crate::ordered::has_line_order(plan)?.then(|| state.clone());
    serial.iter_mut().for_each(|state| state.config_mut().options_mut().execution.target_partitions = 1);
    let state = serial.as_ref().unwrap_or(state);
    if !joins::has_join(plan)? {
        return execute_stream(state.create_physical_plan(plan).await?, state.task_ctx());
    }
    let (plan, mut tuned, mut state) = (state.optimize(plan)?, state.clone(), state.clone());
    let arranged = joins::arrange(plan.clone(), tuned.config_mut().options_mut()).await?;
    let mut rows = start(&tuned, &arranged).await?;
    let schema = rows.schema();
    let start = async move {
        let pool = state.runtime_env().memory_pool.clone();
        let (before, mut first) = (pool.reserved(), rows.next().await);
        if matches!(&first, Some(Err(error)) if joins::is_out_of_memory(error)) {
            drop(rows);
            // Its tasks give their memory back only as they notice that they were cancelled.
            for _ in (0..200).take_while(|_| pool.reserved() > before) {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            state.config_mut().options_mut().optimizer.prefer_hash_join = false;
            // DataFusion sorts to join only where it has several partitions.
            let partitions = &mut state.config_mut().options_mut().execution.target_partitions;
            *partitions = 2.max(*partitions);
            (rows, first) = (start(&state, &plan).await?, None);
        } else if first.is_none() {
            return Ok(futures::stream::empty().boxed());
        }
        Result::<_>::Ok(futures::stream::iter(first).chain(rows).boxed())
    };
    Ok(Box::pin(RecordBatchStreamAdapter::new(schema, futures::stream::once(start).try_flatten())))
}

async fn start(state: &SessionState, optimized: &LogicalPlan) -> Result<SendableRecordBatchStream> {
    execute_stream(state.query_planner().create_physical_plan(optimized, state).await?, state.task_ctx())
}

/// Rows that are at hand, as the result of a query.
pub fn stream_of(rows: RecordBatch) -> SendableRecordBatchStream {
    Box::pin(RecordBatchStreamAdapter::new(rows.schema(), futures::stream::iter([Ok(rows)])))
}
