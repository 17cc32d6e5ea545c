//! Sessions for people who are not trusted with the machine: their SQL reaches the lake, and nothing else.

use std::sync::Arc;

use datafusion::common::plan_err;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SessionContext;
use depot_core::Lake;
use object_store::memory::InMemory;

use crate::{Session, SqlEngine, memory};

/// Marks the settings of a confined session.
#[derive(Debug)]
pub(crate) struct Confined;

/// Makes sessions that share one limit on memory, and refuse files, URLs and settings.
#[derive(Debug, Clone)]
pub struct Confinement {
    runtime: Arc<RuntimeEnv>,
    engine: Arc<SqlEngine>,
}

impl Confinement {
    /// With no limit, it has the one that [`Session::new`] has.
    pub fn new(memory_limit: Option<u64>) -> Result<Self> {
        let usual = memory_limit.map_or_else(memory::default_runtime, memory::runtime);
        let runtime = RuntimeEnvBuilder::new().with_memory_pool(usual.memory_pool.clone()).build()?;
        let runtime = RuntimeEnv { disk_manager: usual.disk_manager.clone(), ..runtime };
        // A lake's files are read through the lake. Should any plan ask for the machine's, it finds none.
        runtime.register_object_store(ObjectStoreUrl::local_filesystem().as_ref(), Arc::new(InMemory::new()));
        let runtime = Arc::new(runtime);
        Ok(Self { engine: Arc::new(SqlEngine::with_runtime(runtime.clone())), runtime })
    }

    /// A session with the rights of the handle's user.
    pub fn session(&self, lake: &Lake) -> Session {
        let config = Session::config().with_extension(Arc::new(Confined));
        Session::with_engine(lake, SessionContext::new_with_config_rt(config, self.runtime.clone()), self.engine())
    }

    /// The engine of its sessions, which computes derived versions within the same limit.
    pub fn engine(&self) -> Arc<SqlEngine> {
        self.engine.clone()
    }

    /// The bytes that the queries of all its sessions have reserved.
    #[doc(hidden)]
    pub fn reserved(&self) -> usize {
        self.runtime.memory_pool.reserved()
    }
}

pub(crate) fn refuse_outside(plan: &LogicalPlan) -> Result<()> {
    use LogicalPlan::{Copy, Ddl, Statement};
    match plan.exists(|node| Ok(matches!(node, Copy(_) | Ddl(_) | Statement(_))))? {
        true => plan_err!("this statement is not allowed here: a server's files and settings are out of reach"),
        false => Ok(()),
    }
}
