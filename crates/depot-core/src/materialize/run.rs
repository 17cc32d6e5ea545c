//! Getting a version stored, and first those that it needs, by this process or by any other.
//!
//! A version is claimed only once its inputs are stored, so claims cannot deadlock. A claim saves
//! work and no more: the first result to commit is the version, and any other is thrown away.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use depot_format::{Content, DatasetId, DatasetName, Stored, VersionNumber};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::produce::{Teller, produce};
use super::worker::Asking;
use super::{Engine, Recipe};
use crate::claims::Claim;
use crate::error::Cause;
use crate::owners::Stopwatch;
use crate::{DatasetVersion, Error, ErrorKind, Event, Result, View};

/// How [`View::materialize_with`] goes about it.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct MaterializeOptions {
    /// Compute each version from its inputs alone, and in this process.
    pub full: bool,
}

/// A version that has been computed and stored for a call.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Materialized {
    /// The full name of its dataset, which may be upstream of the one that was asked for.
    pub dataset: DatasetName,
    /// Its number within that dataset.
    pub version: VersionNumber,
    /// How many rows it has in all, even if only some were computed.
    pub rows: u64,
    /// The earlier version that it started from, if it was not computed in full.
    pub base: Option<VersionNumber>,
    /// What had changed since the base, or why there was none.
    pub reason: String,
}

impl Materialized {
    pub(super) fn new(version: &DatasetVersion, stored: &Stored, reason: String) -> Self {
        let (dataset, version) = (version.dataset.name.clone(), version.version.number);
        Self { dataset, version, rows: stored.rows, base: stored.base, reason }
    }

    /// `full` or `incremental`.
    pub fn mode(&self) -> &'static str {
        if self.base.is_some() { "incremental" } else { "full" }
    }
}

/// This process's part in one request.
pub(super) struct Run {
    pub engine: Arc<dyn Engine>,
    /// One is taken for each computation, and none for a wait. With none at all, the work is left to workers.
    pub slots: Option<Arc<Semaphore>>,
    pub full: bool,
    pub request: Option<Asking>,
}

pub(super) fn default_slots() -> usize {
    std::thread::available_parallelism().map_or(2, |cores| cores.get().max(2))
}

type Needed = BTreeMap<(DatasetId, VersionNumber), Recipe>;

impl View {
    /// Stores a version, and first the unstored ones that it needs, those that are independent in parallel. Workers
    /// help. A virtual one is passed over. Gives the ones that this call computed, or that workers computed in its place.
    pub async fn materialize(&self, version: &DatasetVersion, engine: Arc<dyn Engine>) -> Result<Vec<Materialized>> {
        self.materialize_with(version, engine, &MaterializeOptions::default()).await
    }

    /// [`View::materialize`], with options.
    pub async fn materialize_with(
        &self,
        version: &DatasetVersion,
        engine: Arc<dyn Engine>,
        options: &MaterializeOptions,
    ) -> Result<Vec<Materialized>> {
        let (needed, shared) = (self.needed(version).await?, self.shared());
        if needed.is_empty() {
            return Ok(Vec::new());
        }
        Stopwatch::allowance(self.lake(), self.lake().user()).await?;
        let only_waits = self.settings().leaves_to_workers() && !options.full;
        let is_helped = needed.values().filter(|it| !it.version.is_virtual()).count() > 1
            && !options.full
            && shared.catalog.workers(shared.lease.now().await?).await? > 0;
        let request = if only_waits || is_helped { Some(Asking::start(self, version).await?) } else { None };
        let slots = (!only_waits).then(|| Arc::new(Semaphore::new(default_slots())));
        let run = Run { engine, slots, full: options.full, request };
        self.run(version, needed, run).await
    }

    /// The version and those upstream of it that have to be computed.
    pub(super) async fn needed(&self, version: &DatasetVersion) -> Result<Needed> {
        if version.is_pending() {
            let name = &version.dataset.name;
            return Err(Cause::Refused(format!("{name} cannot be stored before its transaction commits")).into());
        }
        let mut top = self.refresh(&mut self.connect().await?, version).await?;
        // Its caller goes on to read it as it found it, even if it has been switched since.
        Arc::make_mut(&mut top.dataset).is_virtual = version.is_virtual();
        let (mut needed, mut unseen) = (Needed::new(), vec![top]);
        while let Some(next) = unseen.pop() {
            if next.version.stored().is_none() && !needed.contains_key(&next.key()) {
                if !next.is_virtual() {
                    self.shared().check_writable()?;
                }
                let recipe = self.recipe(&next).await?;
                unseen.extend(recipe.inputs.iter().cloned());
                needed.insert(next.key(), recipe);
            }
        }
        Ok(if needed.values().all(|it| it.version.is_virtual()) { Needed::new() } else { needed })
    }

    /// Counts a read of a virtual version, and stores it if its dataset is read as often as its policy asks. Says
    /// whether it is now stored.
    #[doc(hidden)]
    pub async fn store_on_demand(&self, version: &DatasetVersion, engine: Arc<dyn Engine>) -> Result<bool> {
        let Some(enough) = version.dataset.upkeep.store_after_reads else { return Ok(false) };
        let hour = self.lake().now().0 / 3_600_000_000;
        if self.shared().catalog.count_demand(version.dataset.id, hour).await? < enough {
            return Ok(false);
        }
        self.materialize(version, engine.clone()).await?;
        let run = Run { engine, slots: Some(Arc::new(Semaphore::new(1))), full: false, request: None };
        match obtain(&self.recipe(version).await?, &run).await {
            // The reader asked for rows, and can have them without any room.
            Err(error) if error.kind() == ErrorKind::OverQuota => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    pub(super) async fn run(
        &self,
        version: &DatasetVersion,
        mut waiting: Needed,
        run: Run,
    ) -> Result<Vec<Materialized>> {
        let mut unfinished: BTreeSet<_> = waiting.keys().copied().collect();
        let (run, mut running, mut computed) = (Arc::new(run), JoinSet::new(), Vec::new());
        loop {
            let is_ready =
                |_: &_, recipe: &mut Recipe| recipe.inputs.iter().all(|input| !unfinished.contains(&input.key()));
            for (key, recipe) in waiting.extract_if(.., is_ready) {
                let run = run.clone();
                running.spawn(async move {
                    match recipe.version.is_virtual() {
                        true => Ok((key, Outcome::Stored(None))),
                        false => obtain(&recipe, &run).await.map(|outcome| (key, outcome)),
                    }
                });
            }
            let Some(finished) = running.join_next().await else { return Ok(computed) };
            let (key, Outcome::Stored(result)) = finished?? else { return Err(self.given_up(version).await?) };
            unfinished.remove(&key);
            computed.extend(result);
        }
    }

    /// Why the workers have not stored a version.
    async fn given_up(&self, version: &DatasetVersion) -> Result<Error> {
        let failure = |recipe: Recipe| match &recipe.version.version.content {
            Content::Failed(reason) => Some((recipe.version.to_string(), reason.clone())),
            _ => None,
        };
        let unknown = || (version.to_string(), "a worker has given it up; its log says why".to_owned());
        let (version, reason) = self.needed(version).await?.into_values().find_map(failure).unwrap_or_else(unknown);
        Ok(Cause::Computation { version, source: reason.into() }.into())
    }
}

enum Outcome {
    Stored(Option<Materialized>),
    GivenUp,
}

/// Computes a version whose inputs are stored, or waits until someone else has.
async fn obtain(recipe: &Recipe, run: &Run) -> Result<Outcome> {
    let (view, shared, mut teller) = (&recipe.view, recipe.view.shared(), Teller::new(recipe));
    let ((dataset, version), started) = (recipe.version.key(), tokio::time::Instant::now());
    let mut is_taken = false;
    loop {
        let (slot, claim, is_over) = match (&run.slots, &run.request) {
            // Trying for a claim is a write, which those who wait would otherwise queue for.
            (Some(_), _) if is_taken => (None, None, false),
            (Some(slots), _) => (slots.acquire().await.ok(), Claim::try_take(view, dataset, version).await?, false),
            (None, Some(request)) => (None, None, !request.is_open().await?),
            (None, None) => (None, None, true),
        };
        if let Some(stored) = view.refresh(&mut view.connect().await?, &recipe.version).await?.version.stored() {
            let by_worker =
                || Materialized::new(&recipe.version, stored, "a worker computed it, and has logged how".into());
            return Ok(Outcome::Stored(run.slots.is_none().then(by_worker)));
        }
        if let Some(claim) = &claim {
            teller.claim = Some(claim.attempt.id);
            return produce(&teller, run.engine.as_ref(), run.full).await.map(Outcome::Stored);
        }
        if is_over {
            return Ok(Outcome::GivenUp);
        }
        drop(slot);
        // So waiting adds an eighth at most to the time of the computation.
        tokio::time::sleep((started.elapsed() / 8).clamp(Duration::from_micros(500), Duration::from_millis(200))).await;
        let now = shared.lease.now().await?;
        let rows = shared.catalog.progress(dataset, version, now).await?;
        is_taken = rows.is_some();
        let name = recipe.version.dataset.name.clone();
        if rows.is_none() && run.slots.is_none() && shared.catalog.workers(now).await? == 0 {
            shared.environment.tell(|| Event::NoWorker);
        }
        shared.environment.tell(|| Event::Waiting { dataset: name, version, rows });
    }
}
