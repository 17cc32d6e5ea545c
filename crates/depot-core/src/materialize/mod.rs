//! Computing and storing announced versions: what an engine is given, and what it gives.

mod base;
mod evict;
mod leaves;
mod patch;
mod produce;
mod run;
mod schedule;
mod store;
mod worker;

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use depot_format::{Digest, FieldId, Language, Schema, Transformation, Version};
use futures::stream::BoxStream;
use parking_lot::Mutex;

pub(crate) use self::base::only;
pub use self::base::{Base, InputChange};
pub(crate) use self::evict::evict;
pub use self::produce::Reproduced;
pub use self::run::{MaterializeOptions, Materialized};
pub use self::schedule::Scheduler;
use self::store::Fail;
pub use self::worker::Worker;
use crate::branch::Line;
use crate::error::{Cause, describe};
use crate::select::Finder;
use crate::{BoxError, DataWriter, DatasetVersion, Error, ErrorKind, Result, View};

/// What runs transformations.
#[async_trait]
pub trait Engine: Send + Sync {
    /// Its name and version, which are recorded with each result.
    fn name(&self) -> String;

    /// Computes the rows of a version from its inputs, and from nothing else.
    async fn compute(&self, recipe: &Recipe) -> Result<Computed, BoxError>;

    /// The same, for a version that is to be stored. The writer, from [`Recipe::writer`], has the other rows.
    #[doc(hidden)]
    async fn compute_to_store(&self, recipe: &Recipe) -> Result<(Computed, Option<DataWriter>), BoxError> {
        Ok((self.compute(recipe).await?, None))
    }

    /// Computes how a version differs from an earlier one that this engine computed. After an error, which says why
    /// that cannot be done, the version is computed in full.
    async fn refresh(&self, _recipe: &Recipe, _base: &Base) -> Result<Increment, BoxError> {
        Err("its engine computes only in full".into())
    }
}

/// Rows, as they are produced.
pub type Batches = BoxStream<'static, Result<RecordBatch, BoxError>>;

/// The result of a transformation.
#[non_exhaustive]
pub struct Computed {
    /// Its columns. After them may come some with ids from [`FieldId::FIRST_STATE`] and names that start with
    /// `_depot_`, which are stored for the engine's own use.
    pub schema: Arc<Schema>,
    /// Its rows. An error among them fails the computation.
    pub batches: Batches,
}

impl Computed {
    /// Rows that have these columns.
    pub fn new(schema: Arc<Schema>, batches: Batches) -> Self {
        Self { schema, batches }
    }
}

/// What turns the rows of a [`Base`] into those of a later version. A row may be both added and removed.
#[non_exhaustive]
pub struct Increment {
    /// As in [`Computed`].
    pub schema: Arc<Schema>,
    /// The rows to take away, each as many times as it is to go.
    pub removed: Batches,
    /// The rows to add, each as many times as it is to come.
    pub added: Batches,
}

impl Increment {
    /// The rows to take away and to add, which both have these columns.
    pub fn new(schema: Arc<Schema>, removed: Batches, added: Batches) -> Self {
        Self { schema, removed, added }
    }
}

/// All that it takes to compute a derived version.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Recipe {
    /// The view through which to read the inputs.
    pub view: View,
    /// The version to compute.
    pub version: DatasetVersion,
    /// The definition that this version was announced with, which need not be its dataset's latest.
    pub transformation: Arc<Transformation>,
    /// The exact version of each of the transformation's inputs, in the same order.
    pub inputs: Vec<DatasetVersion>,
    remarks: Arc<Mutex<Remarks>>,
}

/// What an engine has had to say of one computation.
#[derive(Debug, Clone, Default)]
struct Remarks {
    log: Option<String>,
    engine: Option<String>,
}

/// The columns of a version, and those of its files.
struct Layout {
    shown: Arc<Schema>,
    stored: Arc<Schema>,
    /// Tells the columns that only the files have.
    state: String,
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
        match self.transformation.language {
            Language::Sql => computed.inherit_ids(output.as_deref(), self.version.dataset.last_field_id),
            _ => computed.name_ids(output.as_deref()),
        }
        computed.validate()?;
        Ok(Arc::new(computed))
    }

    /// The columns that a reader of `computed` is shown, and those that it has.
    pub(crate) async fn columns(&self, computed: &Schema) -> Result<[Arc<Schema>; 2]> {
        self.layout(computed).await.map(|layout| [layout.shown, layout.stored])
    }

    /// The writer of a result with these columns.
    #[doc(hidden)]
    pub async fn writer(&self, computed: &Schema) -> Result<DataWriter> {
        let mut writer = DataWriter::new(&self.view, self.layout(computed).await?.stored)?;
        writer.digest = Some(Digest::default());
        Ok(writer)
    }

    async fn layout(&self, computed: &Schema) -> Result<Layout> {
        let (state, columns): (Vec<_>, _) =
            computed.fields.iter().cloned().partition(|it| it.id >= FieldId::FIRST_STATE);
        let words: Vec<String> = state.iter().map(|field| format!("{} {}", field.name, field.kind)).collect();
        let shown = self.schema(Schema::new(columns)).await?;
        let mut stored = shown.as_ref().clone();
        stored.fields.extend(state);
        Ok(Layout { shown, stored: Arc::new(stored), state: words.join(", ") })
    }

    /// Sets what is kept with the version as its log, whether the computation succeeds or fails.
    pub fn set_log(&self, log: String) {
        self.remarks.lock().log = Some(log).filter(|log| !log.is_empty());
    }

    /// Says what computed the version, where [`Engine::name`] does not.
    pub fn set_engine(&self, name: String) {
        self.remarks.lock().engine = Some(name);
    }

    /// Records that the version could not be computed, if the handle can write, and gives the error
    /// for its reader.
    pub async fn fail(&self, source: BoxError) -> Error {
        // These say nothing of the version, only of who asked.
        let is_askers = |error: &&Error| matches!(error.kind(), ErrorKind::LeaseLapsed | ErrorKind::Forbidden);
        if let Some(own) = Error::find(source.as_ref()).filter(is_askers) {
            return own.clone();
        }
        let (reason, log) = (describe(source.as_ref()), self.remarks.lock().log.clone());
        let failure = Fail { view: self.view.clone(), version: self.version.clone(), reason, log };
        if !self.view.lake().is_read_only()
            && !self.version.is_pending()
            && !self.version.is_virtual()
            && let Err(error) = self.view.shared().commit(failure).await
        {
            tracing::warn!("cannot record the failure of {}: {}", self.version, describe(&error));
        }
        Cause::Computation { version: self.version.to_string(), source }.into()
    }
}

impl View {
    /// The transformation and the inputs of a derived version.
    #[doc(hidden)]
    pub async fn recipe(&self, version: &DatasetVersion) -> Result<Recipe> {
        let id = version.version.transformation.ok_or_else(|| Cause::NotDerived(version.dataset.name.clone()))?;
        self.explained(async {
            let transformation = self.transformation(id).await?;
            let inputs = match version.is_pending() {
                true => self.pending_inputs(&transformation).await?,
                false => self.inputs(&transformation, &version.version).await?,
            };
            Ok(Recipe { view: self.clone(), version: version.clone(), transformation, inputs, remarks: Arc::default() })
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

    /// The latest of a version and its forebears that is `wanted`, among those that have not been collected.
    pub(crate) async fn look_back(
        &self,
        from: &DatasetVersion,
        wanted: impl Fn(&Version) -> bool,
    ) -> Result<Option<DatasetVersion>> {
        let mut txn = self.connect().await?;
        let (line, mut below, mut limit) =
            (Line::of(&mut txn, from.version.branch).await?, from.version.number.next(), 4);
        loop {
            let page = txn.versions_below(from.dataset.id, below, limit).await?;
            let Some(last) = page.last() else { return Ok(None) };
            (below, limit) = (last.number, (limit * 4).min(1024));
            let is_found = |it: &Version| line.has(it) && it.is_visible_at(self.head().commit) && wanted(it);
            if let Some(version) = page.into_iter().find(is_found) {
                return self.refresh(&mut txn, &DatasetVersion { version, ..from.clone() }).await.map(Some);
            }
        }
    }

    /// The columns of a version, or else of the latest earlier one of its transformation whose columns are known.
    #[doc(hidden)]
    pub async fn known_schema(&self, version: &DatasetVersion) -> Result<Option<Arc<Schema>>> {
        let (mut id, transformation) = (version.version.schema, version.version.transformation);
        if id.is_none() && !version.is_pending() {
            let found =
                self.look_back(version, |it| it.schema.is_some() || it.transformation != transformation).await?;
            id = found.filter(|it| it.version.transformation == transformation).and_then(|it| it.version.schema);
        }
        match id {
            Some(id) => self.schema(id).await.map(Some),
            None => Ok(None),
        }
    }
}
