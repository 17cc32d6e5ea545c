//! The memory limit of queries. Sorts, aggregates and joins that pass it spill to temporary files.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use datafusion::error::Result;
use datafusion::execution::memory_pool::{
    FairSpillPool, GreedyMemoryPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};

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

    fn memory_limit(&self) -> MemoryLimit {
        self.all.memory_limit()
    }
}

impl std::fmt::Display for Pool {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.all.fmt(f)
    }
}

pub(crate) fn runtime(limit: u64) -> Arc<RuntimeEnv> {
    limited(RuntimeEnv::default(), limit)
}

/// The runtime of a process that spills into `folder`. With no limit, it has the usual one.
pub fn runtime_in(folder: &Path, limit: Option<u64>) -> Result<Arc<RuntimeEnv>> {
    Ok(limited(RuntimeEnvBuilder::new().with_temp_file_path(folder).build()?, limit.unwrap_or_else(default_limit)))
}

fn limited(runtime: RuntimeEnv, limit: u64) -> Arc<RuntimeEnv> {
    let limit = usize::try_from(limit).unwrap_or(usize::MAX);
    let memory_pool = Arc::new(Pool { all: GreedyMemoryPool::new(limit), spilling: FairSpillPool::new(limit / 2) });
    let runtime = RuntimeEnv { memory_pool, ..runtime };
    // Left alone, the first sort to merge its files opens as many as fit, and starves the others.
    runtime.disk_manager.set_max_spill_merge_fan_in((limit / (64 << 20)).clamp(4, 64));
    Arc::new(runtime)
}

/// Half of the machine's or the container's memory.
fn default_limit() -> u64 {
    let number = |path, place| std::fs::read_to_string(path).ok()?.split_whitespace().nth(place)?.parse::<u64>().ok();
    let machine = number("/proc/meminfo", 1).map_or(ASSUMED_MEMORY, |kibibytes| kibibytes << 10);
    let containers = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
    containers.into_iter().filter_map(|path| number(path, 0)).fold(machine, u64::min) / 2
}

/// What all sessions with no limit of their own share.
pub(crate) fn default_runtime() -> Arc<RuntimeEnv> {
    static SHARED: LazyLock<Arc<RuntimeEnv>> = LazyLock::new(|| runtime(default_limit()));
    SHARED.clone()
}

/// The bytes that one call of a function may add to a batch of rows.
pub(crate) fn most_for_a_call(runtime: &RuntimeEnv) -> u64 {
    let limit = |runtime: &RuntimeEnv| match runtime.memory_pool.memory_limit() {
        MemoryLimit::Finite(bytes) => Some(bytes as u64),
        _ => None,
    };
    (limit(runtime).or_else(|| limit(&default_runtime())).unwrap_or(0) / 32).max(64 << 20)
}
