//! Computing one version whose inputs are stored: from its base if that can be done, and else in full.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use depot_format::{Attempt, Digest, FieldIds, Stored};
use futures::TryStreamExt;

use super::base::{Base, revisions};
use super::leaves::Leaves;
use super::store::{Output, Store, payer};
use super::{Computed, Engine, Materialized, Recipe, patch};
use crate::conform::{Purpose, conform};
use crate::error::{Cause, describe};
use crate::owners::Stopwatch;
use crate::{BoxError, DatasetVersion, Error, ErrorKind, Event, Result, View};

/// How often those who wait in other processes learn of progress, in microseconds.
const REPORT_PAUSE: i64 = 500_000;

/// Tells how far the work on a version is, and that it is over, however it ends.
pub(super) struct Teller<'a> {
    recipe: &'a Recipe,
    pub claim: Option<Attempt>,
    reported: AtomicI64,
}

impl<'a> Teller<'a> {
    pub fn new(recipe: &'a Recipe) -> Self {
        Self { recipe, claim: None, reported: recipe.view.lake().now().0.into() }
    }

    async fn rows(&self, rows: u64) {
        let (shared, DatasetVersion { dataset, version, .. }) = (self.recipe.view.shared(), &self.recipe.version);
        shared.environment.tell(|| Event::Computing { dataset: dataset.name.clone(), version: version.number, rows });
        let now = shared.environment.now().0;
        if let Some(claim) =
            self.claim.filter(|_| rows > 0 && now - self.reported.load(Ordering::Relaxed) >= REPORT_PAUSE)
        {
            self.reported.store(now, Ordering::Relaxed);
            drop(shared.catalog.report_progress(claim, rows).await);
        }
    }
}

impl Drop for Teller<'_> {
    fn drop(&mut self) {
        let (shared, DatasetVersion { dataset, version, .. }) = (self.recipe.view.shared(), &self.recipe.version);
        shared.environment.tell(|| Event::Settled { dataset: dataset.name.clone(), version: version.number });
    }
}

/// Computes and stores a version, at the expense of the view's user. Gives nothing if another result came first.
pub(super) async fn produce(teller: &Teller<'_>, engine: &dyn Engine, full: bool) -> Result<Option<Materialized>> {
    let (recipe, view, asker) = (teller.recipe, &teller.recipe.view, teller.recipe.view.lake().user());
    let (mut watch, mut inputs) = (Stopwatch::start(view.lake(), asker).await?, Vec::new());
    for (input, _) in Leaves::of(recipe).await?.inputs.values() {
        inputs.push(view.refresh(&mut view.connect().await?, input).await?);
    }
    teller.rows(0).await;
    let (mut output, reason) = watch.limit(Box::pin(compute(teller, engine, full))).await?;
    let (stored, remarks, micros) = (&mut output.stored, recipe.remarks.lock().clone(), watch.micros());
    stored.engine = remarks.engine.or(stored.engine.take());
    (stored.by, stored.input_revisions, stored.millis) = (Some(asker.to_owned()), revisions(&inputs), micros / 1000);
    let done = Materialized::new(&recipe.version, stored, reason);
    view.lake().make_room(payer(&recipe.version.dataset, &recipe.version.version, asker), output.bytes()).await?;
    let store = Store { view: view.clone(), version: recipe.version.clone(), output, micros, log: remarks.log };
    let stored = view.shared().commit(store).await?;
    watch.is_charged = stored.is_some();
    if let Some(revision) = stored.filter(|revision| *revision > recipe.version.version.revision) {
        view.shared().environment.tell(|| Event::Revised {
            dataset: done.dataset.clone(),
            version: done.version,
            revision,
        });
    }
    Ok(stored.map(|_| done))
}

/// Gives the rows, and what they were computed from or why in full.
async fn compute(teller: &Teller<'_>, engine: &dyn Engine, full: bool) -> Result<(Output, String)> {
    let tried = if full { Err("that was asked for".into()) } else { Box::pin(incrementally(teller, engine)).await };
    let failure = match tried {
        Ok(done) => return Ok(done),
        Err(why) if Error::find(why.as_ref()).is_some_and(|it| it.kind() == ErrorKind::LeaseLapsed) => why,
        Err(why) => match in_full(teller, engine).await {
            Ok(output) => return Ok((output, describe(why.as_ref()))),
            Err(source) => source,
        },
    };
    Err(teller.recipe.fail(failure).await)
}

async fn incrementally(teller: &Teller<'_>, engine: &dyn Engine) -> Result<(Output, String), BoxError> {
    let (recipe, base) = (teller.recipe, Base::find(teller.recipe).await?);
    let mut output = patch::reuse(&base.snapshot)?;
    if !base.changes.is_empty() {
        if recipe.transformation.traits.positional {
            return Err("it depends on the order of its inputs' rows".into());
        }
        if output.stored.engine != Some(engine.name()) {
            return Err(format!("{} was computed by another engine or release", base.snapshot.version()).into());
        }
        let increment = engine.refresh(recipe, &base).await?;
        output = patch::apply(recipe, &base.snapshot, increment, |rows| teller.rows(rows)).await?;
    } else if recipe.schema(output.schema.as_ref().clone()).await? != output.schema {
        return Err(format!("its columns are not those of {}", base.snapshot.version()).into());
    }
    output.stored.base = Some(base.snapshot.version().version.number);
    Ok((output, base.describe()))
}

async fn in_full(teller: &Teller<'_>, engine: &dyn Engine) -> Result<Output, BoxError> {
    let recipe = teller.recipe;
    let (Computed { schema, mut batches }, started) = engine.compute_to_store(recipe).await?;
    let layout = recipe.layout(&schema).await?;
    let mut writer = match started {
        Some(writer) => writer,
        None => recipe.writer(&schema).await?,
    };
    while let Some(batch) = batches.try_next().await? {
        writer.write(&batch).await?;
        teller.rows(writer.rows()).await;
    }
    let (digest, mut stored) =
        (writer.digest.unwrap_or_default(), Stored::new(writer.rows(), recipe.view.lake().now()));
    (stored.engine, stored.state) = (Some(engine.name()), layout.state);
    Ok(Output { schema: layout.shown, written: writer.finish().await?.files, shared: Vec::new(), digest, stored })
}

/// A version's digest on record, and that of a new computation.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Reproduced {
    /// The version that was computed again.
    pub version: DatasetVersion,
    /// The digest of its last computation, as the lake has it.
    pub recorded: String,
    /// The digest of the new computation. It does not depend on the order of the rows.
    pub digest: String,
    /// How many rows the new computation gave.
    pub rows: u64,
    /// What made the new computation.
    pub engine: String,
}

impl Reproduced {
    /// Whether the two digests are equal, which means the same rows in any order.
    pub fn is_same(&self) -> bool {
        self.recorded == self.digest
    }
}

impl View {
    /// Computes a version again, in full, to compare the result with the last. The version stays as it is.
    pub async fn reproduce(&self, version: &DatasetVersion, engine: Arc<dyn Engine>) -> Result<Reproduced> {
        let version = self.refresh(&mut self.connect().await?, version).await?;
        let recipe = self.recipe(&version).await?;
        let never = || Cause::Refused(format!("{version} has no digest to compare with: it has not been computed"));
        let (recorded, teller) = (version.version.digest.clone().ok_or_else(never)?, Teller::new(&recipe));
        for input in recipe.inputs.iter().filter(|_| !self.lake().is_read_only()) {
            self.materialize(input, engine.clone()).await?;
        }
        let compute = async {
            let Computed { schema, mut batches } = engine.compute(&recipe).await?;
            let (stored, mut digest, mut rows) = (recipe.layout(&schema).await?.stored, Digest::default(), 0);
            let arrow = stored.to_arrow(FieldIds::Without);
            while let Some(batch) = batches.try_next().await? {
                digest.add(&conform(&batch, &stored, &arrow, Purpose::Write)?);
                rows += batch.num_rows() as u64;
                teller.rows(rows).await;
            }
            Ok::<_, BoxError>((digest.to_string(), rows))
        };
        let failed = |source| Error::from(Cause::Computation { version: version.to_string(), source });
        let watch = Stopwatch::start(self.lake(), self.lake().user()).await?;
        let (digest, rows) = watch.limit(async { compute.await.map_err(failed) }).await?;
        let engine = recipe.remarks.lock().engine.clone().unwrap_or_else(|| engine.name());
        Ok(Reproduced { version, recorded, digest, rows, engine })
    }
}
