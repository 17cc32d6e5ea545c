//! A lake as of one commit.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use depot_catalog::{DatasetRow, LakeState, Txn};
use depot_format::{
    DEFAULT_NAMESPACE, Dataset, DatasetId, DatasetName, Language, Namespace, Pin, Schema, SchemaId, Settings, Stamp,
    Transformation, TransformationId, Version, VersionNumber,
};

use parking_lot::{Mutex, MutexGuard};

use crate::branch::Line;
use crate::commit::Staging;
use crate::error::Cause;
use crate::lake::Shared;
use crate::lease::Hold;
use crate::select::{Finder, Origin};
use crate::snapshot::Listed;
use crate::transaction::Overlay;
use crate::{At, DatasetVersion, Error, ErrorKind, Event, Lake, Result, Selector, Transaction};

/// A lake as of one commit. It waits for no writer, and garbage collection spares what it can see.
///
/// Names, versions and rows are those of that commit. Whether a derived version is stored, and pins
/// and policies, are as they are now.
#[derive(Debug, Clone)]
pub struct View(Arc<Inner>, pub(crate) Option<Arc<Overlay>>);

#[derive(Debug)]
struct Inner {
    lake: Lake,
    hold: Hold,
    state: LakeState,
    seen: Mutex<Seen>,
}

/// What has been read through a view.
#[derive(Debug, Default)]
pub(crate) struct Seen {
    pub datasets: BTreeSet<DatasetId>,
    /// The versions whose reading is in the audit trail.
    pub audited: BTreeSet<(DatasetId, VersionNumber)>,
    /// The files of the newest versions of tables. A transaction names rows by their places in these, so they must
    /// stay the same whatever is compacted meanwhile.
    pub files: HashMap<(DatasetId, VersionNumber), Listed>,
}

/// A dataset and its newest version.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Listing {
    /// The record of the dataset, as the view's branch has it.
    pub dataset: Dataset,
    /// Absent if it has been collected, as the newest version of a frozen dataset can be, or if it is barred.
    pub newest: Option<Version>,
    /// The user owns it, but may not read one of its inputs.
    pub is_barred: bool,
    pub(crate) layout: i64,
    pub(crate) origin: Origin,
}

impl Listing {
    /// The newest version, to read.
    pub fn version(&self) -> Result<DatasetVersion> {
        let Self { dataset, newest, is_barred, layout, origin } = self.clone();
        match newest {
            _ if is_barred => Err(crate::owners::barred(&dataset.name)),
            Some(version) => Ok(DatasetVersion { dataset: Arc::new(dataset), version, layout, origin }),
            None => Err(Cause::Collected(format!("the newest version of {}", dataset.name)).into()),
        }
    }
}

/// A version in the history of a dataset.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct HistoryEntry {
    /// The record of the version.
    pub version: Version,
    /// A live process is computing it.
    pub materializing: bool,
}

impl HistoryEntry {
    /// `announced`, `materializing`, `materialized` or `failed`.
    pub fn state(&self) -> &'static str {
        match self.version.content {
            depot_format::Content::Stored(_) => "materialized",
            _ if self.materializing => "materializing",
            depot_format::Content::Announced => "announced",
            depot_format::Content::Failed(_) => "failed",
        }
    }
}

impl View {
    pub(crate) fn new(lake: Lake, hold: Hold, state: LakeState) -> Self {
        Self(Arc::new(Inner { lake, hold, state, seen: Mutex::default() }), None)
    }

    /// The handle that it was taken from, with the same user and branch.
    pub fn lake(&self) -> &Lake {
        &self.0.lake
    }

    /// The commit that this view sees.
    pub fn head(&self) -> Stamp {
        self.0.state.head
    }

    /// The lake's settings as of the commit that this view sees.
    pub fn settings(&self) -> &Settings {
        &self.0.state.settings
    }

    /// Starts a transaction on this commit. On a read-only handle it can only read.
    pub fn begin(&self) -> Result<Transaction> {
        self.shared().check_open()?;
        if self.1.is_some() {
            return Err(Cause::Refused("a transaction cannot start inside another".into()).into());
        }
        Ok(Transaction::new(self.clone()))
    }

    /// The same commit, without the changes of any open transaction.
    #[must_use]
    #[doc(hidden)]
    pub fn committed(&self) -> View {
        Self(self.0.clone(), None)
    }

    pub(crate) fn seen(&self) -> MutexGuard<'_, Seen> {
        self.0.seen.lock()
    }

    /// Refuses a write that may carry rows which were read here, and have been erased since.
    pub(crate) async fn refuse_erased(&self, staging: &mut Staging<'_>) -> Result<()> {
        let read = if staging.state.head == self.head() { BTreeSet::new() } else { self.seen().datasets.clone() };
        for id in read {
            if let Some(dataset) = staging.dataset(id).await?
                && let Some(commit) = dataset.erased.filter(|commit| *commit > self.head().commit)
            {
                let (ours, theirs) =
                    (format!("read {}", dataset.name), format!("commit {commit} has erased rows of it"));
                return Err(Cause::Conflict { ours, theirs, read: None }.into());
            }
        }
        Ok(())
    }

    pub(crate) fn line(&self) -> &Line {
        &self.0.lake.line
    }

    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.0.lake.shared
    }

    pub(crate) fn hold(&self) -> &Hold {
        &self.0.hold
    }

    pub(crate) fn state(&self) -> &LakeState {
        &self.0.state
    }

    pub(crate) async fn connect(&self) -> Result<Txn> {
        Ok(self.shared().catalog.read().await?)
    }

    pub(crate) fn finder<'a>(&'a self, txn: &'a mut Txn) -> Finder<'a> {
        Finder { txn, head: self.head(), line: self.line().clone(), user: self.lake().user(), rights: None }
    }

    /// Blames a lapsed lease, if there is one, for something that should be there and is not.
    pub(crate) async fn explain(&self, error: Error) -> Error {
        let is_absence = matches!(error.kind(), ErrorKind::Damaged | ErrorKind::Collected | ErrorKind::NotFound);
        if is_absence { self.check_lease().await.err().unwrap_or(error) } else { error }
    }

    /// Fails if the lease that kept this view's files has lapsed.
    #[doc(hidden)]
    pub async fn check_lease(&self) -> Result<()> {
        let has_lapsed = self.shared().lease.renew().await.is_ok() && self.hold().has_lapsed();
        if has_lapsed { Err(Cause::LeaseLapsed.into()) } else { Ok(()) }
    }

    pub(crate) async fn explained<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        match work.await {
            Ok(value) => Ok(value),
            Err(error) => Err(self.explain(error).await),
        }
    }

    /// The namespaces that the user owns or sees a dataset in, and the default one, by name.
    pub async fn namespaces(&self) -> Result<Vec<Namespace>> {
        let (mut namespaces, rights) = (self.connect().await?.namespaces().await?, self.rights().await?);
        if !rights.is_operator() {
            let names = self.names().await?;
            let in_use: BTreeSet<&str> = names.iter().map(DatasetName::namespace).chain([DEFAULT_NAMESPACE]).collect();
            namespaces.retain(|it| rights.acts_for(&it.owner) || in_use.contains(it.name.as_str()));
        }
        self.1.iter().for_each(|overlay| overlay.edit_namespaces(&mut namespaces, self.lake().user()));
        namespaces.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(namespaces)
    }

    /// The names of all the datasets that the user may see, in order.
    pub async fn names(&self) -> Result<Vec<DatasetName>> {
        let (mut txn, mut bindings) = (self.connect().await?, Vec::new());
        let mut finder = self.finder(&mut txn);
        for binding in finder.txn.bindings_at(self.line().id(), self.head().commit).await? {
            if finder.may_see_id(binding.dataset).await? {
                bindings.push(binding);
            }
        }
        bindings.retain(|binding| self.1.as_ref().is_none_or(|overlay| !overlay.work.has_touched(binding.dataset)));
        let drafted = self.1.iter().flat_map(|overlay| overlay.work.names());
        let mut names: Vec<DatasetName> = bindings.into_iter().map(|binding| binding.name).chain(drafted).collect();
        names.sort();
        Ok(names)
    }

    async fn with_newest(&self, txn: &mut Txn, row: DatasetRow) -> Result<Listing> {
        let commit = self.head().commit;
        let newest = self.line().newest(txn, row.dataset.id, commit).await?.filter(|it| it.is_visible_at(commit));
        let is_barred = match &newest {
            Some(newest) => !self.finder(txn).may_read(&row.dataset, newest).await?,
            None => false,
        };
        let newest = newest.filter(|_| !is_barred);
        Ok(Listing { dataset: row.dataset, newest, is_barred, layout: row.layout, origin: Origin::Committed })
    }

    /// A committed dataset, dropped or not.
    pub(crate) async fn listing(&self, id: DatasetId) -> Result<Listing> {
        let mut txn = self.connect().await?;
        let row = self.finder(&mut txn).by_id(id).await?;
        self.with_newest(&mut txn, row).await
    }

    pub(crate) async fn find_committed(&self, name: &DatasetName) -> Result<Option<Listing>> {
        let mut txn = self.connect().await?;
        let Some(row) = self.finder(&mut txn).find(name).await? else { return Ok(None) };
        self.with_newest(&mut txn, row).await.map(Some)
    }

    /// The dataset with this name, if there is one.
    pub async fn find(&self, name: &DatasetName) -> Result<Option<Listing>> {
        match &self.1 {
            Some(overlay) => overlay.find(self, name).await,
            None => self.find_committed(name).await,
        }
    }

    /// The schema that a dataset has for those who define on it or write to it. That of a Python transformation is
    /// the last that is known, and may have no columns.
    #[doc(hidden)]
    pub async fn shape(&self, listing: &Listing) -> Result<Arc<Schema>> {
        let id = match listing.dataset.transformation {
            Some(id) => {
                let Transformation { language, output, .. } = *self.transformation(id).await?;
                if language != Language::Sql {
                    if let Ok(newest) = listing.version()
                        && let Some(known) = self.known_schema(&newest).await?
                    {
                        return Ok(known);
                    }
                    if output.is_none() {
                        return Ok(Arc::default());
                    }
                }
                output
            }
            None => listing.newest.as_ref().and_then(|newest| newest.schema),
        };
        let missing = || Cause::Inconsistent(format!("{} has no schema", listing.dataset.name));
        self.explained(async { self.schema(id.ok_or_else(missing)?).await }).await
    }

    /// The dataset with this name.
    pub async fn dataset(&self, name: &DatasetName) -> Result<Listing> {
        Ok(self.find(name).await?.ok_or_else(|| Cause::NoDataset(name.clone()))?)
    }

    /// All datasets, by name.
    pub async fn datasets(&self) -> Result<Vec<Listing>> {
        let mut all = Vec::new();
        for name in self.names().await? {
            all.push(self.dataset(&name).await?);
        }
        Ok(all)
    }

    /// Finds a version. Nothing is computed.
    pub async fn resolve(&self, selector: &Selector) -> Result<DatasetVersion> {
        let finding = async {
            if self.1.is_none() || matches!(selector.at, At::Pin(_)) {
                return self.finder(&mut self.connect().await?).resolve(selector, self.lake().now()).await;
            }
            let found = self.dataset(&selector.name).await?;
            if matches!((&selector.at, &found.origin), (At::Newest, _) | (At::Staleness(_), Origin::Pending(_))) {
                return found.version();
            }
            let row = DatasetRow { dataset: found.dataset, layout: found.layout };
            self.finder(&mut self.connect().await?).travel(row, &selector.at, self.lake().now()).await
        };
        let found = self.explained(finding).await?;
        if let (At::Newest, Some(reason)) = (&selector.at, &found.dataset.frozen) {
            self.shared().environment.tell(|| Event::Frozen { dataset: selector.name.clone(), reason: reason.clone() });
        }
        Ok(found)
    }

    /// The same version, as the catalog has it now.
    pub(crate) async fn refresh(&self, txn: &mut Txn, found: &DatasetVersion) -> Result<DatasetVersion> {
        let mut finder = self.finder(txn);
        let mut row = finder.by_id(found.dataset.id).await?;
        row.dataset.name = found.dataset.name.clone();
        finder.numbered(row, found.version.number).await
    }

    /// The versions of a dataset that have not been collected, and that the user may read, oldest first.
    pub async fn history(&self, name: &DatasetName) -> Result<Vec<HistoryEntry>> {
        let (shared, dataset) = (self.shared(), self.dataset(name).await?.dataset);
        let claimed = match shared.catalog.claimed(dataset.id, shared.lease.now().await?).await {
            Err(_) if shared.read_only => Vec::new(),
            claimed => claimed?,
        };
        let mut txn = self.connect().await?;
        let mut versions = txn.versions(dataset.id, VersionNumber(0)).await?;
        versions.retain(|it| it.is_visible_at(self.head().commit) && self.line().has(it));
        let visible = self.finder(&mut txn).readable(&dataset, versions).await?.into_iter();
        Ok(visible.map(|version| HistoryEntry { materializing: claimed.contains(&version.number), version }).collect())
    }

    /// The user's pins and those on what they may see, by dataset, holder and label.
    pub async fn pins(&self) -> Result<Vec<(Dataset, Pin)>> {
        let (mut txn, mut all) = (self.shared().catalog.snapshot().await?, Vec::new());
        let mut finder = self.finder(&mut txn);
        for pin in finder.txn.pins().await? {
            let mut dataset = finder.by_id(pin.dataset).await?.dataset;
            if finder.may_see(&dataset).await? {
                all.push((dataset, pin));
            } else if pin.holder == finder.user {
                // They know it by the name that it had when they pinned it.
                let mut names = finder.txn.bindings_of(dataset.id).await?;
                names.retain(|it| it.branch == self.line().id() && it.from <= pin.created.commit);
                dataset.name = names.into_iter().max_by_key(|it| it.from).map_or(dataset.name, |it| it.name);
                all.push((dataset, pin));
            }
        }
        all.sort_by(|(a, x), (b, y)| (&a.name, &x.holder, &x.label).cmp(&(&b.name, &y.holder, &y.label)));
        Ok(all)
    }

    /// The schema that a version or a transformation names by its id.
    pub async fn schema(&self, id: SchemaId) -> Result<Arc<Schema>> {
        if let Some(schema) = self.1.as_ref().and_then(|overlay| overlay.schema(id)) {
            return Ok(schema);
        }
        self.shared().caches.schema(&mut self.connect().await?, id, i64::MAX).await
    }

    /// The definition that a derived dataset or one of its versions names by its id.
    pub async fn transformation(&self, id: TransformationId) -> Result<Arc<Transformation>> {
        if let Some(transformation) = self.1.as_ref().and_then(|overlay| overlay.transformation(id)) {
            return Ok(transformation);
        }
        self.shared().caches.transformation(&mut self.connect().await?, id, i64::MAX).await
    }
}
