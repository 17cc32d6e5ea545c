//! A cluster, as sessions and compactions use it.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::{exec_datafusion_err, plan_datafusion_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionConfig;
use depot_core::elsewhere::{Copier, CopyOrder, Receipt};
use depot_core::{BoxError, CompactOptions, View};
use depot_datafusion::remote::{Runner, TaskExec, receipts, watched};
use depot_datafusion::{Session, plain_error};
use futures::TryStreamExt;
use url::Url;

use crate::job::Job;
use crate::{codec, stages};

const DEFAULT_PORT: u16 = 50050;
const DEFAULT_PARTITIONS: usize = 16;

type Listener = Arc<dyn Fn(&str) + Send + Sync>;

/// The address of a scheduler, and how to use it. Nothing is contacted until there is work.
#[derive(Clone)]
pub struct Cluster {
    host: String,
    port: u16,
    partitions: usize,
    listener: Option<Listener>,
}

impl Cluster {
    /// The cluster whose scheduler is at `http://HOST[:PORT]`.
    pub fn new(url: &str) -> Result<Self> {
        let is_bare = |it: &Url| it.as_str().strip_suffix('/') == Some(&it.origin().ascii_serialization());
        let parsed = Url::parse(url).ok().filter(|it| it.scheme() == "http" && is_bare(it));
        // The text is not repeated, because it may hold a secret.
        let wrong = || plan_datafusion_err!("a cluster is given as http://HOST:PORT, the address of its scheduler");
        let parsed = parsed.ok_or_else(wrong)?;
        let port = parsed.port().or(url.trim_end_matches('/').ends_with(":80").then_some(80)).unwrap_or(DEFAULT_PORT);
        let host = parsed.host_str().ok_or_else(wrong)?.to_owned();
        Ok(Self { host, port, partitions: DEFAULT_PARTITIONS, listener: None })
    }

    /// Splits each stage of a query into this many tasks at most, and at least two. The default is 16.
    #[must_use]
    pub fn partitions(self, count: usize) -> Self {
        Self { partitions: count.max(2), ..self }
    }

    /// Calls `listener` with a sentence when a query cannot be sent and runs here, or is started again.
    #[must_use]
    pub fn on_note(self, listener: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { listener: Some(Arc::new(listener)), ..self }
    }

    /// The same session, whose queries, inserts and materializations run on the cluster.
    pub fn session(&self, session: Session) -> Session {
        session.with_runner(Arc::new(self.clone()))
    }

    /// The same options, with which the cluster writes the new files.
    pub fn compaction(&self, options: CompactOptions) -> CompactOptions {
        options.copier(Arc::new(self.clone()))
    }

    /// The host and the port of the scheduler.
    #[doc(hidden)]
    pub fn scheduler(&self) -> (&str, u16) {
        (&self.host, self.port)
    }

    pub(crate) fn address(&self) -> String {
        format!("http://{}:{}", self.host, self.port)
    }

    pub(crate) fn note(&self, sentence: &str) {
        self.listener.iter().for_each(|listener| listener(sentence));
    }
}

impl Runner for Cluster {
    fn prepare(&self, state: &SessionState) -> SessionState {
        stages::planning_state(state, self.partitions)
    }

    fn start(&self, plan: Arc<dyn ExecutionPlan>, config: &SessionConfig) -> Result<SendableRecordBatchStream> {
        let plan = stages::fit(plan)?;
        Ok(Job::new(self.clone(), codec::pack(plan.clone())?, stages::settings(config)).rows(plan.schema()))
    }

    fn declined(&self, reason: &DataFusionError) {
        self.note(&format!("this query runs here, and not on the cluster: {}", reason.find_root().message()));
    }
}

#[async_trait]
impl Copier for Cluster {
    fn width(&self) -> usize {
        self.partitions
    }

    async fn copy(&self, view: &View, order: CopyOrder) -> Result<Receipt, BoxError> {
        let run = async {
            let rows = self.start(TaskExec::copying(view, order)?, &SessionConfig::new())?;
            let batches: Vec<_> = watched(rows, view.clone()).try_collect().await?;
            let receipt = batches.first().map(receipts).transpose()?.and_then(|mut all| all.pop());
            receipt.ok_or_else(|| exec_datafusion_err!("an executor gave no receipt"))
        };
        run.await.map_err(|error| plain_error(&error))
    }
}

impl std::fmt::Debug for Cluster {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Cluster").field(&self.address()).finish()
    }
}
