//! Turning a stream of rows into files, before any commit names them.

pub(crate) mod edit;
pub(crate) mod inline;
pub(crate) mod object;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use depot_format::{DataFile, Digest, FieldIds, FileId, FileStats, Folder, Schema, SchemaId, StoredObject};

use self::object::{ObjectWriter, PendingObject};
use crate::conform::{Purpose, conform};
use crate::error::Cause;
use crate::lease::WriteAttempt;
use crate::{Result, SnapshotFile, View};

/// Rows held back for inlining may keep larger buffers alive, up to this size.
const HELD_MEMORY: usize = 32 << 20;

/// Writes rows of one schema, in bounded memory. If it is dropped, its files are deleted.
pub struct DataWriter {
    view: View,
    schema: Arc<Schema>,
    arrow: SchemaRef,
    attempt: Arc<WriteAttempt>,
    /// The rows so far, while they are few enough to be inlined.
    held: Option<Vec<RecordBatch>>,
    open: Option<(ObjectWriter, FileStats)>,
    files: Vec<NewFile>,
    rows: u64,
    /// A write stopped part of the way, so the files may lack rows that were accepted.
    is_broken: bool,
    pub(crate) digest: Option<Digest>,
}

/// The files that a [`DataWriter`] wrote, ready for a transaction.
#[derive(Debug)]
pub struct Written {
    pub(crate) schema: Arc<Schema>,
    pub(crate) files: Vec<NewFile>,
}

#[derive(Debug, Clone)]
pub(crate) struct NewFile {
    pub stats: FileStats,
    pub body: Body,
    /// For a delete file, the file that it deletes from.
    pub target: Option<FileId>,
}

#[derive(Debug, Clone)]
pub(crate) enum Body {
    Object(StoredObject, Arc<PendingObject>),
    Chunk(Bytes),
}

impl Written {
    pub fn rows(&self) -> u64 {
        self.files.iter().map(|file| file.stats.rows).sum()
    }
}

impl NewFile {
    pub fn is_object(&self) -> bool {
        matches!(self.body, Body::Object(..))
    }

    pub fn record(&self, id: FileId, schema: SchemaId, first_row_id: i64) -> DataFile {
        let object = match &self.body {
            Body::Object(object, _) => Some(object.clone()),
            Body::Chunk(_) => None,
        };
        DataFile {
            id,
            object,
            target: self.target,
            schema,
            first_row_id,
            partition: Vec::new(),
            stats: self.stats.clone(),
        }
    }

    /// The file in a form that can be read before it is committed.
    pub fn readable(&self) -> Result<SnapshotFile> {
        let inlined = match &self.body {
            Body::Object(..) => None,
            Body::Chunk(chunk) => {
                let batch = inline::decode(std::slice::from_ref(chunk), self.stats.rows);
                Some(inline::to_parquet(
                    &batch.ok_or_else(|| Cause::Inconsistent("new rows cannot be decoded".into()))?,
                )?)
            }
        };
        Ok(SnapshotFile::new(self.record(FileId(0), SchemaId(0), 0), self.stats.rows, inlined))
    }
}

impl DataWriter {
    pub(crate) fn new(view: &View, schema: Arc<Schema>) -> Self {
        Self {
            view: view.clone(),
            arrow: schema.to_arrow(FieldIds::With),
            schema,
            attempt: view.hold().attempt(),
            held: Some(Vec::new()),
            open: None,
            files: Vec::new(),
            rows: 0,
            is_broken: false,
            digest: None,
        }
    }

    pub fn schema(&self) -> &Arc<Schema> {
        &self.schema
    }

    /// How many rows it has taken.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// Says whether [`DataWriter::write`] would take these rows, without taking them.
    pub fn check(&self, batch: &RecordBatch) -> Result<()> {
        conform(batch, &self.schema, &self.arrow, Purpose::Write).map(drop)
    }

    /// Takes more rows. Columns are matched by name, and one that is left out is NULL. A value is
    /// converted to its column's type if that loses nothing, and refused otherwise.
    pub async fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let batch = conform(batch, &self.schema, &self.arrow, Purpose::Write)?;
        if batch.num_rows() == 0 {
            return Ok(());
        }
        self.begin_step()?;
        self.rows += batch.num_rows() as u64;
        if let Some(digest) = &mut self.digest {
            digest.add(&batch);
        }
        let mut batches = self.held.take();
        let may_inline = batches.is_some() && self.rows <= self.view.settings().inline_rows();
        let batches = batches.get_or_insert_default();
        batches.push(batch);
        if may_inline && batches.iter().map(RecordBatch::get_array_memory_size).sum::<usize>() <= HELD_MEMORY {
            self.held = Some(std::mem::take(batches));
        }
        for batch in batches {
            self.store(batch).await?;
        }
        self.is_broken = false;
        Ok(())
    }

    fn begin_step(&mut self) -> Result<()> {
        match std::mem::replace(&mut self.is_broken, true) {
            true => {
                Err(Cause::Refused("an earlier write failed or was cancelled, so this writer is spent".into()).into())
            }
            false => Ok(()),
        }
    }

    async fn store(&mut self, batch: &RecordBatch) -> Result<()> {
        let target = self.view.settings().target_file_size();
        // Slices are small beside the target, so that no file passes it by much.
        let step = (target as usize / 1024).clamp(64, 8192);
        for start in (0..batch.num_rows()).step_by(step) {
            let slice = batch.slice(start, step.min(batch.num_rows() - start));
            let (writer, stats) = match &mut self.open {
                Some(open) => open,
                none => {
                    let object = PendingObject::new(self.view.shared(), &self.attempt, Folder::Data);
                    none.insert((ObjectWriter::new(object, self.arrow.clone())?, FileStats::default()))
                }
            };
            stats.merge(&FileStats::of(&slice));
            writer.write(&slice).await?;
            if writer.size() >= target {
                self.roll_over().await?;
            }
        }
        Ok(())
    }

    async fn roll_over(&mut self) -> Result<()> {
        if let Some((writer, stats)) = self.open.take() {
            let (stored, pending) = writer.finish().await?;
            self.files.push(NewFile { stats, body: Body::Object(stored, pending), target: None });
        }
        Ok(())
    }

    /// Makes the files durable.
    pub async fn finish(mut self) -> Result<Written> {
        self.begin_step()?;
        if let Some(held) = self.held.take().filter(|held| !held.is_empty()) {
            let batch = concat_batches(&self.arrow, &held)?;
            match inline::encode(&batch)? {
                chunk if chunk.len() > inline::CHUNK_BYTES => self.store(&batch).await?,
                chunk => {
                    self.files.push(NewFile { stats: FileStats::of(&batch), body: Body::Chunk(chunk), target: None })
                }
            }
        }
        self.roll_over().await?;
        Ok(Written { schema: self.schema, files: self.files })
    }
}

impl std::fmt::Debug for DataWriter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("DataWriter").field("rows", &self.rows).finish_non_exhaustive()
    }
}
