//! The memory limit of queries. Sorts, aggregates and joins that pass it spill to temporary files.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use datafusion::common::tree_node::TreeNode;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::{
    FairSpillPool, GreedyMemoryPool, MemoryConsumer, MemoryPool, MemoryReservation,
};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, TryStreamExt};

/// Where the machine's memory cannot be found out.
const ASSUMED_MEMORY: u64 = 8 << 30;

/// Operators that can spill share half of the limit. Given all of it, they would leave nothing for
/// the merge that spilling takes, and fail.
#[derive(Debug)]
struct Pool {
    all: GreedyMemoryPool,
    spilling: FairSpillPool,
}

impl Pool {
    fn share(&self, reservation: &MemoryReservation) -> Option<&FairSpillPool> {
        reservation.consumer().can_spill().then_some(&self.spilling)
    }
}

impl MemoryPool for Pool {
    fn name(&self) -> &str {
        "depot"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.spilling.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.spilling.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.share(reservation).inspect(|share| share.grow(reservation, bytes));
        self.all.grow(reservation, bytes);
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.share(reservation).inspect(|share| share.shrink(reservation, bytes));
        self.all.shrink(reservation, bytes);
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        self.all.try_grow(reservation, bytes)?;
        let shared = self.share(reservation).map_or(Ok(()), |share| share.try_grow(reservation, bytes));
        shared.inspect_err(|_| self.all.shrink(reservation, bytes))
    }

    fn reserved(&self) -> usize {
        self.all.reserved()
    }

    fn memory_limit(&self) -> datafusion::execution::memory_pool::MemoryLimit {
        self.all.memory_limit()
    }
}

impl std::fmt::Display for Pool {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.all.fmt(f)
    }
}

pub(crate) fn runtime(limit: u64) -> Arc<RuntimeEnv> {
    let limit = usize::try_from(limit).unwrap_or(usize::MAX);
    let memory_pool = Arc::new(Pool { all: GreedyMemoryPool::new(limit), spilling: FairSpillPool::new(limit / 2) });
    let runtime = RuntimeEnv { memory_pool, ..RuntimeEnv::default() };
    // Left alone, the first sort to merge its files opens as many as fit, and starves the others.
    runtime.disk_manager.set_max_spill_merge_fan_in((limit / (64 << 20)).clamp(4, 64));
    Arc::new(runtime)
}

/// What all sessions with no limit of their own share: half of the machine's or the container's memory.
pub(crate) fn default_runtime() -> Arc<RuntimeEnv> {
    static SHARED: LazyLock<Arc<RuntimeEnv>> = LazyLock::new(|| {
        let number =
            |path, place| std::fs::read_to_string(path).ok()?.split_whitespace().nth(place)?.parse::<u64>().ok();
        let machine = number("/proc/meminfo", 1).map_or(ASSUMED_MEMORY, |kibibytes| kibibytes << 10);
        let containers = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
        runtime(containers.into_iter().filter_map(|path| number(path, 0)).fold(machine, u64::min) / 2)
    });
    SHARED.clone()
}

/// Runs a plan. A hash join cannot spill, so if memory runs out before the first row, the plan is
/// run again with joins that sort.
pub(crate) async fn execute(state: &SessionState, plan: &LogicalPlan) -> Result<SendableRecordBatchStream> {
    let mut serial = crate::raw::has_line_order(plan)?.then(|| state.clone());
    serial.iter_mut().for_each(|state| state.config_mut().options_mut().execution.target_partitions = 1);
    let state = serial.as_ref().unwrap_or(state);
    let mut rows = execute_stream(state.create_physical_plan(plan).await?, state.task_ctx())?;
    if !has_join(plan)? {
        return Ok(rows);
    }
    let (schema, mut state, plan) = (rows.schema(), state.clone(), plan.clone());
    let start = async move {
        let pool = state.runtime_env().memory_pool.clone();
        let (before, mut first) = (pool.reserved(), rows.next().await);
        if matches!(&first, Some(Err(error)) if matches!(error.find_root(), DataFusionError::ResourcesExhausted(_))) {
            drop(rows);
            // Its tasks give their memory back only as they notice that they were cancelled.
            for _ in (0..200).take_while(|_| pool.reserved() > before) {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            state.config_mut().options_mut().optimizer.prefer_hash_join = false;
            // DataFusion sorts to join only where it has several partitions.
            let partitions = &mut state.config_mut().options_mut().execution.target_partitions;
            *partitions = 2.max(*partitions);
            (rows, first) = (execute_stream(state.create_physical_plan(&plan).await?, state.task_ctx())?, None);
        } else if first.is_none() {
            return Ok(futures::stream::empty().boxed());
        }
        Result::<_>::Ok(futures::stream::iter(first).chain(rows).boxed())
    };
    Ok(Box::pin(RecordBatchStreamAdapter::new(schema, futures::stream::once(start).try_flatten())))
}

/// Whether a plan has a join, or a subquery that may become one.
pub(crate) fn has_join(plan: &LogicalPlan) -> Result<bool> {
    plan.exists(|node| Ok(matches!(node, LogicalPlan::Join(_)) || node.expressions().iter().any(has_subquery)))
}

pub(crate) fn has_subquery(expr: &Expr) -> bool {
    expr.exists(|it| Ok(matches!(it, Expr::Exists(_) | Expr::InSubquery(_) | Expr::ScalarSubquery(_)))).unwrap_or(true)
}
