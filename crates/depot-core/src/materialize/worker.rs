//! Workers: processes that compute what others ask for.
//!
//! A request names only the version that is wanted. Each worker goes through what that needs as a reader would, so
//! claims share out the work, and that of a dead worker is taken over when its lease ends.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use depot_catalog::Request;
use depot_format::{DatasetId, LeaseId, VersionNumber};
use tokio::sync::Semaphore;
use tokio::task::{AbortHandle, JoinSet};

use super::Engine;
use super::run::{Run, default_slots};
use crate::branch::Line;
use crate::error::{Cause, describe};
use crate::owners::Stopwatch;
use crate::{DatasetVersion, ErrorKind, Lake, Result, View};

const POLL: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_secs(1);
/// The requests that a worker has in hand. It computes only as many versions as it has slots.
const MOST_REQUESTS: u64 = 256;

/// A reader's request. Dropping it withdraws the request, and the workers then stop.
pub(super) struct Asking {
    view: View,
    id: i64,
}

impl View {
    async fn post(&self, version: &DatasetVersion, id: i64, lease: Option<LeaseId>) -> Result<()> {
        let (shared, (dataset, version)) = (self.shared(), version.key());
        let request = Request { id, dataset, version, asker: self.lake().user().to_owned() };
        Ok(shared.catalog.add_request(&request, lease, shared.lease.now().await?).await?)
    }

    /// Asks workers to store a version, and does not wait. False if it is stored already.
    pub async fn request(&self, version: &DatasetVersion) -> Result<bool> {
        if self.needed(version).await?.is_empty() {
            return Ok(false);
        }
        Stopwatch::allowance(self.lake(), self.lake().user()).await?;
        self.post(version, self.shared().environment.random(), None).await.map(|()| true)
    }

    /// How many workers are alive.
    #[doc(hidden)]
    pub async fn workers(&self) -> Result<u64> {
        Ok(self.shared().catalog.workers(self.shared().lease.now().await?).await?)
    }
}

impl Asking {
    pub async fn start(view: &View, version: &DatasetVersion) -> Result<Self> {
        let asking = Self { view: view.clone(), id: view.shared().environment.random() };
        view.post(version, asking.id, Some(view.hold().lease())).await.map(|()| asking)
    }

    /// False once a worker has finished with it, well or not.
    pub async fn is_open(&self) -> Result<bool> {
        // Workers pass over the request of a lease that is gone.
        if self.view.hold().has_lapsed() {
            return Err(Cause::LeaseLapsed.into());
        }
        Ok(self.view.shared().catalog.has_request(self.id).await?)
    }
}

impl Drop for Asking {
    fn drop(&mut self) {
        let (catalog, id) = (self.view.shared().catalog.clone(), self.id);
        self.view.shared().storage.chore(async move { drop(catalog.remove_request(id).await) });
    }
}

/// Computes the versions that readers ask for.
pub struct Worker {
    lake: Lake,
    engine: Arc<dyn Engine>,
    slots: Arc<Semaphore>,
    /// The lease under which readers know of it.
    listed: Option<LeaseId>,
}

impl Worker {
    /// By default it computes as many versions at a time as there are cores.
    pub fn new(lake: &Lake, engine: Arc<dyn Engine>, jobs: Option<usize>) -> Self {
        let slots = Arc::new(Semaphore::new(jobs.unwrap_or_else(default_slots).clamp(1, 4096)));
        Self { lake: lake.on(Line::default()), engine, slots, listed: None }
    }

    /// Works until it is dropped, or the lake is closed. What it has not finished then is left to others.
    pub async fn run(mut self) -> Result<()> {
        self.lake.require_operator("run a worker")?;
        let (mut tasks, mut running) = (JoinSet::new(), HashMap::<(DatasetId, VersionNumber), AbortHandle>::new());
        loop {
            self.lake.shared.check_writable()?;
            while tasks.try_join_next().is_some() {}
            let requests = match self.requests().await {
                Ok(requests) => requests,
                Err(error) => {
                    tracing::warn!("cannot look for work: {}", describe(&error));
                    tokio::time::sleep(RETRY).await;
                    continue;
                }
            };
            running.retain(|key, task| {
                if !requests.iter().any(|request| (request.dataset, request.version) == *key) {
                    task.abort();
                }
                !task.is_finished()
            });
            for request in requests {
                running.entry((request.dataset, request.version)).or_insert_with(|| {
                    let (engine, slots) = (self.engine.clone(), Some(self.slots.clone()));
                    let run = Run { engine, slots, full: false, request: None };
                    tasks.spawn(serve(self.lake.acting_as(&request.asker), request, run))
                });
            }
            tokio::time::sleep(POLL).await;
        }
    }

    async fn requests(&mut self) -> Result<Vec<Request>> {
        let shared = &self.lake.shared;
        let lease = shared.lease.hold().await?.lease();
        if self.listed != Some(lease) {
            shared.catalog.add_worker(lease).await?;
            self.listed = Some(lease);
        }
        Ok(shared.catalog.requests(shared.lease.now().await?, MOST_REQUESTS).await?)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if let (Some(lease), catalog) = (self.listed, self.lake.shared.catalog.clone()) {
            self.lake.shared.storage.chore(async move { drop(catalog.remove_worker(lease).await) });
        }
    }
}

impl std::fmt::Debug for Worker {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Worker").field(&self.lake).finish()
    }
}

async fn serve(lake: Lake, request: Request, run: Run) {
    let work = async {
        let mut txn = lake.shared.catalog.read().await?;
        let gone = || Cause::Refused("a version was collected before it could be computed".into());
        let branch = txn.version(request.dataset, request.version).await?.ok_or_else(gone)?.branch;
        let line = Line::of(&mut txn, branch).await?;
        drop(txn);
        let view = lake.on(line).view().await?;
        let mut txn = view.connect().await?;
        let row = view.finder(&mut txn).by_id(request.dataset).await?;
        let version = view.finder(&mut txn).numbered(row, request.version).await?;
        drop(txn);
        view.run(&version, view.needed(&version).await?, run).await
    };
    let outcome = work.await;
    for done in outcome.iter().flatten() {
        tracing::info!(
            mode = done.mode(),
            rows = done.rows,
            "computed {}@{}: {}",
            done.dataset,
            done.version,
            done.reason
        );
    }
    if let Err(error) = outcome {
        tracing::error!("{}", describe(&error));
        use ErrorKind::{Conflict, LeaseLapsed, Unavailable, UnknownOutcome};
        if matches!(error.kind(), Conflict | LeaseLapsed | Unavailable | UnknownOutcome) {
            return tokio::time::sleep(RETRY).await;
        }
    }
    drop(lake.shared.catalog.remove_request(request.id).await);
}
