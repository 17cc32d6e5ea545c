//! Reading the files of a raw version.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, AsArray, BinaryViewArray};
use arrow::datatypes::Int64Type;
use bytes::Bytes;
use depot_format::{DatasetKind, FileId, Schema, SourceFile};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use roaring::RoaringTreemap;

use crate::error::Cause;
use crate::rows::read_at;
use crate::{DatasetVersion, Error, Result, RowPlace, Snapshot, View};

pub(crate) type Hash = [u8; 32];

/// A file of a raw version.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct RawFile {
    /// Folders and a name, between slashes.
    pub path: String,
    /// Its length in bytes, as it was delivered.
    pub size: u64,
    /// The SHA-256 hash of all its bytes.
    pub sha256: [u8; 32],
    /// How it is read as a table, by the names of the flags of `depot ingest`.
    #[doc(hidden)]
    pub reading: BTreeMap<String, String>,
    pub(crate) chunks: Vec<Hash>,
    pub(crate) place: RowPlace,
}

/// The files of a raw version, by path.
#[derive(Debug, Clone)]
pub struct RawFiles {
    snapshot: Snapshot,
    pub(crate) files: Vec<RawFile>,
    pub(crate) chunks: HashMap<Hash, RowPlace>,
}

/// The one value of an array, which saves a copy of it.
struct Chunk(BinaryViewArray);

impl AsRef<[u8]> for Chunk {
    fn as_ref(&self) -> &[u8] {
        self.0.value(0)
    }
}

fn malformed(version: &DatasetVersion) -> Error {
    Cause::Inconsistent(format!("the rows of {version} are not those of whole files")).into()
}

impl DatasetVersion {
    /// For what works on stored rows, which those of a raw version are not.
    #[doc(hidden)]
    pub fn refuse_raw(&self) -> Result<()> {
        if self.dataset.kind == DatasetKind::Raw { Err(Cause::IsRaw(self.dataset.name.clone()).into()) } else { Ok(()) }
    }
}

impl View {
    /// The files that were delivered to make a version. For a raw one, all that it has.
    pub async fn sources(&self, version: &DatasetVersion) -> Result<Vec<SourceFile>> {
        if version.dataset.kind != DatasetKind::Raw {
            return Ok(version.version.sources.clone());
        }
        let files = self.snapshot(version).await?.raw_files().await?.files.into_iter();
        Ok(files.map(|file| SourceFile::new(file.path, file.size, hex::encode(file.sha256))).collect())
    }
}

impl Snapshot {
    /// Lists the files of a raw version, without reading their content. Any other kind of dataset is refused.
    pub async fn raw_files(&self) -> Result<RawFiles> {
        let (version, mut files, mut chunks) = (self.version(), Vec::new(), HashMap::new());
        let Some(raw) = &self.schema().raw else {
            return Err(Cause::Refused(format!("{} is no raw dataset", version.dataset.name)).into());
        };
        let mut fields = Schema::of_raw(raw.clone(), self.schema(), Default::default()).fields;
        fields.pop();
        let index = self.clone().with_schema(Arc::new(Schema::new(fields)));
        for file in self.files() {
            let mut batches = index.rows_of(file);
            while let Some((positions, batch)) = batches.try_next().await? {
                let [paths, readings] = [0, 3].map(|column| batch.column(column).as_string_view());
                let [hashes, lists] = [2, 4].map(|column| batch.column(column).as_binary_view());
                for ((row, position), path) in positions.into_iter().enumerate().zip(paths) {
                    let (place, sha256) =
                        ((file.id(), position), hashes.value(row).try_into().map_err(|_| malformed(version))?);
                    let Some(path) = path.map(str::to_owned) else {
                        chunks.insert(sha256, place);
                        continue;
                    };
                    let size = batch.column(1).as_primitive::<Int64Type>().value(row).unsigned_abs();
                    let reading = serde_json::from_str(readings.value(row)).map_err(|_| malformed(version))?;
                    files.push(RawFile {
                        path,
                        size,
                        sha256,
                        reading,
                        chunks: lists.value(row).as_chunks().0.to_vec(),
                        place,
                    });
                }
            }
        }
        files.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(RawFiles { snapshot: self.clone(), files, chunks })
    }
}

impl RawFiles {
    /// The files, in the order of their paths.
    pub fn all(&self) -> &[RawFile] {
        &self.files
    }

    #[must_use]
    #[doc(hidden)]
    pub fn filtered(mut self, keeps: impl FnMut(&RawFile) -> bool) -> Self {
        self.files.retain(keeps);
        self
    }

    /// The bytes of some of the files, one after another. No item has bytes of two.
    pub fn read(&self, files: &[RawFile]) -> BoxStream<'static, Result<Bytes>> {
        self.read_chunks(files.iter().flat_map(|file| &file.chunks))
    }

    /// Some of the items that [`RawFiles::read`] gives for a file.
    #[doc(hidden)]
    pub fn read_part(&self, file: &RawFile, items: Range<usize>) -> BoxStream<'static, Result<Bytes>> {
        self.read_chunks(file.chunks.iter().take(items.end).skip(items.start))
    }

    fn read_chunks<'a>(&self, hashes: impl Iterator<Item = &'a Hash>) -> BoxStream<'static, Result<Bytes>> {
        let (snapshot, mut runs) = (self.snapshot.clone(), Vec::<(FileId, RoaringTreemap)>::new());
        for hash in hashes {
            let Some(&(file, position)) = self.chunks.get(hash) else {
                return futures::stream::iter([Err(malformed(snapshot.version()))]).boxed();
            };
            match runs.last_mut().filter(|(last, positions)| last.0 == file && positions.max() < Some(position)) {
                Some((_, positions)) => drop(positions.insert(position)),
                None => runs.push((FileId(file), [position].into())),
            }
        }
        let content = Arc::new(Schema::new(snapshot.schema().fields.last().cloned().into_iter().collect()));
        let run = move |(file, positions)| {
            let file = snapshot.file(file).ok_or_else(|| malformed(snapshot.version()))?;
            Ok::<_, Error>(read_at(&snapshot.view, file, content.clone(), &positions))
        };
        let chunks = |batch: arrow::array::RecordBatch| {
            let values = batch.column(0).as_binary_view_opt().cloned();
            let chunk = |values: BinaryViewArray| (0..values.len()).map(move |row| Chunk(values.slice(row, 1)));
            futures::stream::iter(values.into_iter().flat_map(chunk).map(|chunk| Ok(Bytes::from_owner(chunk))))
        };
        futures::stream::iter(runs).map(run).try_flatten().map_ok(chunks).try_flatten().boxed()
    }
}
