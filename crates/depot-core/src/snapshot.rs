//! The files of a stored version.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use bytes::Bytes;
use depot_catalog::Txn;
use depot_format::{DataFile, Digest, FileId, FileStats, PartitionValue, Predicate, Schema, SchemaId};
use futures::stream::BoxStream;
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use roaring::RoaringTreemap;
use tokio::sync::OnceCell;

use crate::error::Cause;
use crate::read::FileReader;
use crate::rows::{live, read_placed};
use crate::scratch::Scratch;
use crate::write::inline;
use crate::{DatasetVersion, Result, View};

/// The immutable list of files that holds a version. They stay readable while it lives.
#[derive(Debug, Clone)]
pub struct Snapshot {
    pub(crate) view: View,
    version: DatasetVersion,
    /// Absent once the files are read with other names than the version's.
    pub(crate) schema_id: Option<SchemaId>,
    schema: Arc<Schema>,
    files: Arc<[SnapshotFile]>,
}

/// A data file, as one version has it.
#[derive(Debug, Clone)]
pub struct SnapshotFile {
    pub(crate) file: Arc<DataFile>,
    pub(crate) rows: u64,
    /// An inlined file, encoded as Parquet so that there is one way to read a file.
    pub(crate) inlined: Option<Bytes>,
    /// A file on this machine that is no part of the lake.
    pub(crate) scratch: Option<Arc<Scratch>>,
    pub(crate) deletes: Vec<SnapshotFile>,
    /// The positions that an open transaction has deleted.
    pub(crate) withdrawn: Option<Arc<RoaringTreemap>>,
    /// The positions in all those, once they have been read.
    pub(crate) deleted: Arc<OnceCell<Arc<RoaringTreemap>>>,
}

impl SnapshotFile {
    pub(crate) fn new(file: DataFile, rows: u64, inlined: Option<Bytes>) -> Self {
        Self {
            file: Arc::new(file),
            rows,
            inlined,
            scratch: None,
            deletes: Vec::new(),
            withdrawn: None,
            deleted: Arc::default(),
        }
    }

    /// The same file without some more of its rows.
    pub(crate) fn without(&self, positions: Option<&Arc<RoaringTreemap>>) -> Self {
        let deleted = if positions.is_some() { Arc::default() } else { self.deleted.clone() };
        Self { withdrawn: positions.cloned(), deleted, ..self.clone() }
    }

    /// The partition values that all its rows have.
    pub fn partition(&self) -> &[PartitionValue] {
        &self.file.partition
    }

    /// False only if no row can match. `schema` gives the types of the predicate's columns.
    pub(crate) fn may_match(&self, predicate: &Predicate, schema: &Schema) -> bool {
        predicate.may_match(self.stats()) && predicate.may_match_partition(self.partition(), schema)
    }

    /// Its id in the lake.
    pub fn id(&self) -> i64 {
        self.file.id.0
    }

    /// The files that hold the positions of its deleted rows.
    pub fn deletes(&self) -> &[SnapshotFile] {
        &self.deletes
    }

    pub(crate) fn with_deletes(&self) -> impl Iterator<Item = &SnapshotFile> {
        self.deletes.iter().chain([self])
    }

    /// How many of its rows count and are not deleted.
    pub fn live_rows(&self) -> u64 {
        let withdrawn = self.withdrawn.as_ref().map_or(0, |positions| positions.len());
        self.rows.saturating_sub(withdrawn + self.deletes.iter().map(|delete| delete.rows).sum::<u64>())
    }

    /// How many of the file's first rows count.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// The statistics of the whole file, which may have more rows than count.
    pub fn stats(&self) -> &FileStats {
        &self.file.stats
    }

    /// The size of the Parquet that a [`FileReader`] reads.
    pub fn bytes(&self) -> u64 {
        let inlined = || self.inlined.as_ref().map_or(0, |bytes| bytes.len() as u64);
        let scratch = self.scratch.as_ref().map(|it| it.bytes);
        self.file.object.as_ref().map(|object| object.bytes).or(scratch).unwrap_or_else(inlined)
    }

    /// A name that is unique in the lake: the path from the storage root, unless the file is inlined.
    pub fn name(&self) -> String {
        self.file.object.as_ref().map_or_else(|| format!("inlined/{}", self.file.id), |object| object.key.to_string())
    }

    pub(crate) fn memory_size(&self) -> usize {
        // A map allocates room for eleven entries at a time.
        512 + 160 * self.file.stats.columns.len().next_multiple_of(11)
            + self.inlined.as_ref().map_or(0, Bytes::len)
            + self.deletes.iter().map(|delete| delete.memory_size() + 2 * delete.rows as usize).sum::<usize>()
    }
}

/// A version, and its files.
pub(crate) type Listed = (DatasetVersion, Arc<[SnapshotFile]>);

impl View {
    /// The files of a version, or `None` if it is derived and not stored.
    #[doc(hidden)]
    pub async fn stored_snapshot(&self, version: &DatasetVersion) -> Result<Option<Snapshot>> {
        if version.is_pending() {
            return Box::pin(self.pending_snapshot(version)).await;
        }
        Box::pin(self.admit_read(version)).await?;
        let kept = {
            let mut seen = self.seen();
            seen.datasets.insert(version.dataset.id);
            seen.files.get(&version.key()).cloned()
        };
        let mut found = if kept.is_some() { kept } else { self.explained(self.stored_files(version)).await? };
        let seen_at = self.line().fork().filter(|_| version.version.branch != self.line().id()).unwrap_or(self.head());
        if version.version.transformation.is_none() && version.version.was_newest_at(seen_at.commit) {
            found = found.map(|found| self.seen().files.entry(version.key()).or_insert(found).clone());
        }
        let Some((stored, files)) = found else { return Ok(None) };
        self.explained(self.snapshot_of(DatasetVersion { dataset: version.dataset.clone(), ..stored }, files))
            .await
            .map(Some)
    }

    async fn stored_files(&self, version: &DatasetVersion) -> Result<Option<Listed>> {
        let caches = &self.shared().caches;
        let key = |it: &DatasetVersion| (it.dataset.id, it.version.number, it.version.revision, it.layout);
        if let Some(files) = version.version.stored().and_then(|_| caches.snapshot(key(version))) {
            return Ok(Some((version.clone(), files)));
        }
        // Eviction, compaction and publishing change the files of a version, so these reads must see one commit.
        let mut txn = self.shared().catalog.snapshot().await?;
        let version = self.refresh(&mut txn, version).await?;
        if version.version.stored().is_none() {
            return Ok(None);
        }
        let files = load_files(&mut txn, &version).await?;
        caches.keep_snapshot(key(&version), files.clone());
        Ok(Some((version, files)))
    }

    /// The files of a version that is stored.
    pub async fn snapshot(&self, version: &DatasetVersion) -> Result<Snapshot> {
        let absent = || {
            if version.is_virtual() {
                Cause::IsVirtual(version.dataset.name.clone())
            } else {
                Cause::NotStored(version.to_string())
            }
        };
        Ok(self.stored_snapshot(version).await?.ok_or_else(absent)?)
    }

    async fn snapshot_of(&self, version: DatasetVersion, files: Arc<[SnapshotFile]>) -> Result<Snapshot> {
        let schema_id =
            version.version.schema.ok_or_else(|| Cause::Inconsistent(format!("{version} has no schema")))?;
        Ok(Snapshot {
            view: self.clone(),
            version,
            schema_id: Some(schema_id),
            schema: self.schema(schema_id).await?,
            files,
        })
    }
}

/// The first `rows` rows of a file, ready to be read.
pub(crate) async fn load_file(txn: &mut Txn, mut file: DataFile, rows: u64) -> Result<SnapshotFile> {
    let mut inlined = None;
    if file.object.is_none() {
        let batch = inline::load(txn, file.id, rows).await?;
        file.stats = FileStats::of(&batch);
        inlined = Some(inline::to_parquet(&batch)?);
    }
    Ok(SnapshotFile::new(file, rows, inlined))
}

pub(crate) async fn load_files(txn: &mut Txn, found: &DatasetVersion) -> Result<Arc<[SnapshotFile]>> {
    let version = &found.version;
    let mut entries = txn.entries_at(version.dataset, version.branch, version.number).await?;
    entries.sort_by_key(|entry| entry.file);
    let records = txn.files(&entries.iter().map(|entry| entry.file).collect::<Vec<_>>()).await?;
    let mut records: HashMap<_, _> = records.into_iter().map(|file| (file.id, file)).collect();
    let mut files = Vec::with_capacity(entries.len());
    for entry in entries {
        let file = records.remove(&entry.file).filter(|file| file.stats.rows >= entry.rows);
        let file = file.ok_or_else(|| Cause::Inconsistent(format!("file {} of {found} is missing", entry.file)))?;
        files.push(load_file(txn, file, entry.rows).await?);
    }
    let (deletes, mut files): (Vec<_>, Vec<_>) = files.into_iter().partition(|file| file.file.target.is_some());
    for delete in deletes {
        let target = files.binary_search_by_key(&delete.file.target, |file| Some(file.file.id));
        let target =
            target.map_err(|_| Cause::Inconsistent(format!("{found} deletes from a file that it does not have")))?;
        files[target].deletes.push(delete);
    }
    let (listed, expected) =
        (files.iter().map(SnapshotFile::live_rows).sum::<u64>(), version.stored().map_or(0, |it| it.rows));
    if listed != expected {
        return Err(Cause::Inconsistent(format!("{found} has {expected} rows, but its files have {listed}")).into());
    }
    Ok(files.into())
}

impl Snapshot {
    /// Files that no commit lists together. `schema_id` is the committed id of `schema`, if it has one.
    pub(crate) fn pending(
        view: View,
        version: DatasetVersion,
        schema: Arc<Schema>,
        schema_id: Option<SchemaId>,
        files: Vec<SnapshotFile>,
    ) -> Self {
        Self { view, version, schema_id, schema, files: files.into() }
    }

    pub(crate) fn file(&self, id: FileId) -> Option<&SnapshotFile> {
        self.files.binary_search_by_key(&id, |file| file.file.id).ok().map(|index| &self.files[index])
    }

    /// The version whose rows these are.
    pub fn version(&self) -> &DatasetVersion {
        &self.version
    }

    /// The columns and rules of the version. Every file is read with these, whatever it was written with.
    pub fn schema(&self) -> &Arc<Schema> {
        &self.schema
    }

    /// The same files, read with the names and types that `schema` gives to their field ids.
    #[must_use]
    #[doc(hidden)]
    pub fn with_schema(self, schema: Arc<Schema>) -> Self {
        if schema.fields == self.schema.fields { self } else { Self { schema, schema_id: None, ..self } }
    }

    /// How many rows it has, not counting deleted ones. No file is read to tell.
    pub fn rows(&self) -> u64 {
        self.version.version.stored().map_or(0, |stored| stored.rows)
    }

    /// The files, in the order in which they were added.
    pub fn files(&self) -> &[SnapshotFile] {
        &self.files
    }

    /// The files that may have a row that matches.
    pub fn files_matching<'a>(&'a self, predicate: &'a Predicate) -> impl Iterator<Item = &'a SnapshotFile> {
        self.files.iter().filter(|file| file.may_match(predicate, &self.schema))
    }

    /// The absolute path or URL of a file, unless it is inlined.
    pub fn locate(&self, file: &SnapshotFile) -> Option<String> {
        file.file.object.as_ref().map(|object| self.view.lake().locate(&object.key))
    }

    /// Verified access to the bytes of one of the files.
    pub fn reader(&self, file: &SnapshotFile) -> FileReader {
        FileReader::new(self.view.clone(), file.clone(), self.schema.clone(), self.schema_id)
    }

    /// The rows of one file and their positions, by which a [`RowEditor`](crate::RowEditor) knows them.
    pub fn rows_of(&self, file: &SnapshotFile) -> BoxStream<'static, Result<(Vec<u64>, RecordBatch)>> {
        let (view, file, schema) = (self.view.clone(), file.clone(), self.schema.clone());
        let start =
            async move { live(&view, &file).await.map(|positions| read_placed(&view, &file, &schema, &positions)) };
        start.try_flatten_stream().map_ok(|placed| (placed.positions, placed.batch)).boxed()
    }

    /// All the rows, without an engine.
    pub fn batches(&self) -> BoxStream<'static, Result<RecordBatch>> {
        let snapshot = self.clone();
        let each_file = (0..self.files.len()).map(move |index| snapshot.reader(&snapshot.files[index]).batches());
        futures::stream::iter(each_file).flatten().boxed()
    }

    /// The same version with every file in storage, for an engine that reads files by itself.
    #[doc(hidden)]
    pub async fn published(self) -> Result<Snapshot> {
        if self.files.iter().flat_map(SnapshotFile::with_deletes).all(|file| file.inlined.is_none()) {
            return Ok(self);
        }
        if self.version.is_pending() {
            return Err(
                Cause::Refused("the files of a transaction cannot be published before it commits".into()).into()
            );
        }
        self.view.lake().publish().await?;
        let version = self.view.refresh(&mut self.view.connect().await?, &self.version).await?;
        let found = self.view.explained(self.view.stored_files(&version)).await?;
        let (version, files) = found.ok_or_else(|| Cause::NotStored(version.to_string()))?;
        self.view.snapshot_of(version, files).await
    }
}

pub(crate) async fn digest(batches: BoxStream<'_, Result<RecordBatch>>) -> Result<Digest> {
    let add = async |mut digest: Digest, batch| {
        digest.add(&batch);
        Ok(digest)
    };
    batches.try_fold(Digest::default(), add).await
}
