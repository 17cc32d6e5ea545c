//! Computing and storing announced versions, and evicting them.
//!
//! A version is claimed only once its inputs are stored, so claims cannot deadlock. A claim saves
//! work and no more: the first result to commit is the version, and any other is thrown away.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use depot_format::{
    Content, DatasetId, DatasetName, Digest, Key, Record, Schema, Stored, Transformation, Version, VersionNumber,
};
use futures::TryStreamExt;
use futures::stream::BoxStream;
use tokio::task::JoinSet;

use crate::branch::Line;
use crate::commit::{Operation, Staging};
use crate::error::{Cause, describe};
use crate::lease::WriteAttempt;
use crate::select::Finder;
use crate::write::NewFile;
use crate::{BoxError, DataWriter, DatasetVersion, Error, ErrorKind, Event, Lake, Result, Selector, View, Written};

/// What runs transformations.
#[async_trait]
pub trait Engine: Send + Sync {
    /// Its name and version, which are recorded with each result.
    fn name(&self) -> String;

    /// Computes the rows of a version from its inputs, and from nothing else.
    async fn compute(&self, recipe: &Recipe) -> Result<Computed, BoxError>;
}

/// The result of a transformation, as it is produced.
pub struct Computed {
    pub schema: Arc<Schema>,
    pub batches: BoxStream<'static, Result<RecordBatch, BoxError>>,
}

/// All that it takes to compute a derived version.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Recipe {
    pub view: View,
    pub version: DatasetVersion,
    pub transformation: Arc<Transformation>,
    /// The exact version of each of the transformation's inputs, in the same order.
    pub inputs: Vec<DatasetVersion>,
}

/// A version that a call has computed and stored.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Materialized {
    pub dataset: DatasetName,
    pub version: VersionNumber,
    pub rows: u64,
}

impl Recipe {
    /// The schema of the version: the one on record, or else `computed` with the dataset's field ids.
    pub async fn schema(&self, mut computed: Schema) -> Result<Arc<Schema>> {
        if let Some(id) = self.version.version.schema {
            return self.view.schema(id).await;
        }
        let output = match self.transformation.output {
            Some(id) => Some(self.view.schema(id).await?),
            None => None,
        };
        computed.inherit_ids(output.as_deref(), self.version.dataset.last_field_id);
        Ok(Arc::new(computed))
    }

    /// Records that the version could not be computed, if the handle can write, and gives the error
    /// for its reader.
    pub async fn fail(&self, source: BoxError) -> Error {
        if let Some(lapsed) = Error::find(source.as_ref()).filter(|error| error.kind() == ErrorKind::LeaseLapsed) {
            return lapsed.clone();
        }
        let failure =
            Fail { view: self.view.clone(), version: self.version.clone(), reason: describe(source.as_ref()) };
        if !self.view.lake().is_read_only()
            && !self.version.is_pending()
            && let Err(error) = self.view.shared().commit(failure).await
        {
            tracing::warn!("cannot record the failure of {}: {}", self.version, describe(&error));
        }
        Cause::Computation { version: self.version.to_string(), source }.into()
    }
}

impl View {
    /// The transformation and the inputs of a derived version.
    pub async fn recipe(&self, version: &DatasetVersion) -> Result<Recipe> {
        let id = version.version.transformation.ok_or_else(|| Cause::NotDerived(version.dataset.name.clone()))?;
        self.explained(async {
            let transformation = self.transformation(id).await?;
            let inputs = match version.is_pending() {
                true => self.pending_inputs(&transformation).await?,
                false => self.inputs(&transformation, &version.version).await?,
            };
            Ok(Recipe { view: self.clone(), version: version.clone(), transformation, inputs })
        })
        .await
    }

    async fn inputs(&self, transformation: &Transformation, version: &Version) -> Result<Vec<DatasetVersion>> {
        let (mut txn, mut inputs) = (self.connect().await?, Vec::new());
        let line = Line::of(&mut txn, version.branch).await?;
        for input in &transformation.inputs {
            let row = self.finder(&mut txn).by_id(input.dataset).await?;
            let mut finder = Finder { line: line.clone(), ..self.finder(&mut txn) };
            inputs.push(finder.newest_at(row, version.created.commit).await?);
        }
        Ok(inputs)
    }

    /// Stores a version, and first the unstored ones that it needs, those that are independent in
    /// parallel. Gives the ones that this call computed; it waits for any that others are computing.
    pub async fn materialize(&self, version: &DatasetVersion, engine: Arc<dyn Engine>) -> Result<Vec<Materialized>> {
        if version.is_pending() {
            return Err(Cause::Refused(format!(
                "{} cannot be stored before its transaction commits",
                version.dataset.name
            ))
            .into());
        }
        let mut waiting = BTreeMap::new();
        let mut unseen = vec![self.refresh(&mut self.connect().await?, version).await?];
        while let Some(next) = unseen.pop() {
            if next.version.stored().is_none() && !waiting.contains_key(&next.key()) {
                self.shared().check_writable()?;
                let recipe = self.recipe(&next).await?;
                unseen.extend(recipe.inputs.iter().cloned());
                waiting.insert(next.key(), recipe);
            }
        }
        let most = std::thread::available_parallelism().map_or(2, |cores| cores.get().max(2));
        let mut unfinished: BTreeSet<(DatasetId, VersionNumber)> = waiting.keys().copied().collect();
        let (mut running, mut computed) = (JoinSet::new(), Vec::new());
        loop {
            let is_ready =
                |_: &_, recipe: &mut Recipe| recipe.inputs.iter().all(|input| !unfinished.contains(&input.key()));
            for (key, recipe) in waiting.extract_if(.., is_ready).take(most - running.len()) {
                let engine = engine.clone();
                running.spawn(async move { produce(recipe, engine.as_ref()).await.map(|result| (key, result)) });
            }
            let Some(finished) = running.join_next().await else { return Ok(computed) };
            let (key, result) = finished??;
            unfinished.remove(&key);
            computed.extend(result);
        }
    }
}

/// The right to compute a version. Dropping it lets the next process have it.
pub(crate) struct Claim {
    view: View,
    attempt: Arc<WriteAttempt>,
}

impl Claim {
    pub async fn try_take(view: &View, dataset: DatasetId, version: VersionNumber) -> Result<Option<Self>> {
        let (shared, attempt) = (view.shared(), view.hold().attempt());
        let is_ours = shared.catalog.claim(dataset, version, attempt.id, shared.lease.now().await?).await?;
        Ok(is_ours.then(|| Claim { view: view.clone(), attempt }))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let (catalog, attempt) = (self.view.shared().catalog.clone(), self.attempt.id);
        // If this fails, the next heartbeat shows that the attempt has ended.
        self.view.shared().storage.chore(async move { drop(catalog.release_claim(attempt).await) });
    }
}

/// Tells the listener that the work on a version is over, however it ends.
struct Settles<'a>(&'a Recipe);

impl Drop for Settles<'_> {
    fn drop(&mut self) {
        let DatasetVersion { dataset, version, .. } = &self.0.version;
        self.0
            .view
            .shared()
            .environment
            .tell(|| Event::Settled { dataset: dataset.name.clone(), version: version.number });
    }
}

async fn produce(recipe: Recipe, engine: &dyn Engine) -> Result<Option<Materialized>> {
    let (view, shared, _settles) = (&recipe.view, recipe.view.shared(), Settles(&recipe));
    let (name, (dataset, number)) = (&recipe.version.dataset.name, recipe.version.key());
    let mut pause = Duration::from_millis(5);
    let _claim = loop {
        let claim = Claim::try_take(view, dataset, number).await?;
        if view.refresh(&mut view.connect().await?, &recipe.version).await?.version.stored().is_some() {
            return Ok(None);
        }
        if let Some(claim) = claim {
            break claim;
        }
        shared.environment.tell(|| Event::Waiting { dataset: name.clone(), version: number });
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(200));
    };
    let (written, digest) = match compute(&recipe, engine).await {
        Ok(result) => result,
        Err(source) => return Err(recipe.fail(source).await),
    };
    let rows = written.rows();
    let stored = shared
        .commit(Store { view: view.clone(), version: recipe.version.clone(), written, digest, engine: engine.name() })
        .await?;
    if let Some(revision) = stored.filter(|revision| *revision > recipe.version.version.revision) {
        shared.environment.tell(|| Event::Revised { dataset: name.clone(), version: number, revision });
    }
    Ok(stored.map(|_| Materialized { dataset: name.clone(), version: number, rows }))
}

async fn compute(recipe: &Recipe, engine: &dyn Engine) -> Result<(Written, Digest), BoxError> {
    let DatasetVersion { dataset, version, .. } = &recipe.version;
    let tell = |rows| {
        let event = || Event::Computing { dataset: dataset.name.clone(), version: version.number, rows };
        recipe.view.shared().environment.tell(event);
    };
    tell(0);
    let Computed { schema, mut batches } = engine.compute(recipe).await?;
    let mut writer = DataWriter::new(&recipe.view, recipe.schema(schema.as_ref().clone()).await?)?;
    writer.digest = Some(Digest::default());
    while let Some(batch) = batches.try_next().await? {
        writer.write(&batch).await?;
        tell(writer.rows());
    }
    let digest = writer.digest.unwrap_or_default();
    Ok((writer.finish().await?, digest))
}

/// The record of a version as it is now. A lease keeps it, even once it is retired.
async fn reread(staging: &mut Staging<'_>, found: &DatasetVersion) -> Result<Version> {
    Ok(staging.txn.version(found.dataset.id, found.version.number).await?.ok_or(Cause::LeaseLapsed)?)
}

struct Store {
    view: View,
    version: DatasetVersion,
    written: Written,
    digest: Digest,
    engine: String,
}

#[async_trait]
impl Operation for Store {
    /// The revision, unless another result came first.
    type Output = Option<u32>;

    fn has_objects(&self) -> bool {
        self.written.files.iter().any(|file| file.is_object())
    }

    async fn stage(&self, staging: &mut Staging<'_>) -> Result<Option<u32>> {
        let mut version = reread(staging, &self.version).await?;
        if version.stored().is_some() {
            return Ok(None);
        }
        self.view.refuse_erased(staging).await?;
        staging.check_leases(self.written.files.iter().filter_map(NewFile::lease).collect()).await?;
        let output = match version.transformation {
            Some(id) => staging.transformation(id).await?.output,
            None => None,
        };
        let schema = match version.schema.or(output) {
            Some(id) if staging.schema(id).await? == self.written.schema => id,
            _ => {
                let mut dataset = staging.dataset(version.dataset).await?.ok_or(Cause::LeaseLapsed)?;
                let id = staging.add_schema(&mut dataset, self.written.schema.clone());
                staging.put(Record::Dataset(dataset));
                id
            }
        };
        let digest = self.digest.to_string();
        version.revision += u32::from(version.digest.as_ref().is_some_and(|before| *before != digest));
        (version.schema, version.digest) = (Some(schema), Some(digest));
        let (by, engine) = (Some(staging.shared.user.clone()), Some(self.engine.clone()));
        version.content = Content::Stored(Stored { rows: self.written.rows(), time: staging.stamp.time, by, engine });
        for file in &self.written.files {
            staging.add_file(&version, schema, file, true);
        }
        let revision = version.revision;
        staging.put(Record::Version(version));
        Ok(Some(revision))
    }
}

struct Fail {
    view: View,
    version: DatasetVersion,
    reason: String,
}

#[async_trait]
impl Operation for Fail {
    type Output = ();

    async fn stage(&self, staging: &mut Staging<'_>) -> Result<()> {
        let (mut version, failed) = (reread(staging, &self.version).await?, Content::Failed(self.reason.clone()));
        // The reason may quote a value.
        self.view.refuse_erased(staging).await?;
        if version.stored().is_none() && version.content != failed {
            version.content = failed;
            staging.put(Record::Version(version));
        }
        Ok(())
    }
}

enum Evict {
    Named(Selector),
    Found(Box<DatasetVersion>),
}

#[async_trait]
impl Operation for Evict {
    type Output = Option<DatasetVersion>;

    async fn stage(&self, staging: &mut Staging<'_>) -> Result<Self::Output> {
        let now = staging.stamp.time;
        let found = match self {
            Evict::Named(selector) => staging.finder().resolve(selector, now).await?,
            Evict::Found(found) => DatasetVersion { version: reread(staging, found).await?, ..found.as_ref().clone() },
        };
        let id = found.version.transformation.ok_or_else(|| Cause::NotDerived(found.dataset.name.clone()))?;
        if found.version.stored().is_none() {
            return Ok(None);
        }
        if staging.transformation(id).await?.volatile {
            return Err(Cause::Volatile(found.to_string()).into());
        }
        evict(staging, found.version.clone()).await?;
        Ok(Some(found))
    }
}

/// Returns a stored derived version to announced. Its digest stays, to compare with the next result.
pub(crate) async fn evict(staging: &mut Staging<'_>, mut version: Version) -> Result<()> {
    for entry in staging.txn.entries_at(version.dataset, version.branch, version.number).await? {
        staging.remove(Key::Entry { dataset: entry.dataset, branch: entry.branch, file: entry.file, from: entry.from });
    }
    version.content = Content::Announced;
    staging.put(Record::Version(version));
    Ok(())
}

impl Lake {
    /// Returns a stored derived version to announced, pinned or not. Garbage collection then deletes
    /// its files. Gives the version, unless it was not stored.
    pub async fn evict(&self, selector: &Selector) -> Result<Option<DatasetVersion>> {
        self.commit(Evict::Named(selector.clone())).await
    }

    /// Computes stored derived versions again, in place of files that are damaged, and says how each went. All
    /// are evicted first, since one may be the input of another.
    pub async fn repair(
        &self,
        versions: &[DatasetVersion],
        engine: Arc<dyn Engine>,
    ) -> Result<Vec<(DatasetVersion, Result<()>)>> {
        for version in versions {
            self.commit(Evict::Found(Box::new(version.clone()))).await?;
        }
        let (view, mut outcomes) = (self.view().await?, Vec::new());
        for version in versions {
            outcomes.push((version.clone(), view.materialize(version, engine.clone()).await.map(drop)));
        }
        Ok(outcomes)
    }
}
