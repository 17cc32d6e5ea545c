//! Turning a stream of rows into files, before any commit names them.

pub(crate) mod arrange;
pub(crate) mod codec;
mod column;
pub(crate) mod delegate;
mod dictionary;
mod differing;
pub(crate) mod edit;
mod encode;
pub(crate) mod inline;
pub(crate) mod object;

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use depot_format::{
    DataFile, Digest, FieldId, FieldIds, FileId, FileStats, Folder, LeaseId, PartitionValue, Schema, SchemaId,
    StoredObject,
};

use self::arrange::Arranger;
use self::object::{ObjectWriter, PendingObject};
use crate::conform::{Purpose, conform};
use crate::constraints::Check;
use crate::error::Cause;
use crate::expressions::Defaults;
use crate::lease::WriteAttempt;
use crate::rows::Placed;
use crate::{Result, SnapshotFile, View};

/// Rows held back for inlining may keep larger buffers alive, up to this size.
const HELD_MEMORY: usize = 32 << 20;
/// Small files are made durable this many at a time, since each mostly waits.
const CLOSING_FILES: usize = 16;
const SMALL_FILE: u64 = 1 << 20;

/// Writes rows of one schema, in bounded memory. If it is dropped, its files are deleted.
pub struct DataWriter {
    view: View,
    schema: Arc<Schema>,
    arrow: SchemaRef,
    attempt: Arc<WriteAttempt>,
    /// The rows so far, while they are few enough to be inlined.
    held: Option<Vec<RecordBatch>>,
    defaults: Defaults,
    checks: Vec<Check>,
    arranger: Option<Arranger>,
    open: Option<OpenFile>,
    closing: Vec<OpenFile>,
    files: Vec<NewFile>,
    rows: u64,
    target_size: u64,
    inline_rows: u64,
    /// A write stopped part of the way, so the files may lack rows that were accepted.
    is_broken: bool,
    pub(crate) digest: Option<Digest>,
}

struct OpenFile {
    writer: ObjectWriter,
    stats: FileStats,
    partition: Vec<PartitionValue>,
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
    pub zorder: Vec<FieldId>,
    pub partition: Vec<PartitionValue>,
    /// For a delete file, the file that it deletes from.
    pub target: Option<FileId>,
}

#[derive(Debug, Clone)]
pub(crate) enum Body {
    Object(StoredObject, Arc<PendingObject>),
    Chunk(Bytes),
}

impl OpenFile {
    async fn finish(self) -> Result<NewFile> {
        let (Self { writer, stats, partition }, zorder) = (self, Vec::new());
        let (stored, pending) = writer.finish().await?;
        Ok(NewFile { stats, body: Body::Object(stored, pending), partition, zorder, target: None })
    }
}

impl Written {
    /// How many rows all its files have together.
    pub fn rows(&self) -> u64 {
        self.files.iter().map(|file| file.stats.rows).sum()
    }
}

impl NewFile {
    /// An inlined file, unless the rows take too many bytes. It has no partition values.
    fn inlined(batch: &RecordBatch) -> Result<Option<Self>> {
        let chunk = Some(inline::encode(batch)?).filter(|chunk| chunk.len() <= inline::CHUNK_BYTES);
        Ok(chunk.map(|chunk| Self {
            stats: FileStats::of(batch),
            body: Body::Chunk(chunk),
            partition: Vec::new(),
            zorder: Vec::new(),
            target: None,
        }))
    }

    fn inlined_rows(&self) -> Result<Option<RecordBatch>> {
        let Body::Chunk(chunk) = &self.body else { return Ok(None) };
        let batch = inline::decode(std::slice::from_ref(chunk), self.stats.rows);
        Ok(Some(batch.ok_or_else(|| Cause::Inconsistent("new rows cannot be decoded".into()))?))
    }

    /// One inlined file with the rows of this one and then of `next`, if both are inlined and it is small.
    pub fn followed_by(&self, next: &NewFile) -> Result<Option<Self>> {
        let is_small =
            |file: &NewFile| matches!(&file.body, Body::Chunk(chunk) if chunk.len() < inline::CHUNK_BYTES / 4);
        if !is_small(self) || !is_small(next) {
            return Ok(None);
        }
        match (self.inlined_rows()?, next.inlined_rows()?) {
            (Some(first), Some(second)) if first.schema() == second.schema() => {
                Self::inlined(&concat_batches(&first.schema(), [&first, &second])?)
            }
            _ => Ok(None),
        }
    }

    /// Its size wherever it is.
    pub fn charged_bytes(&self) -> u64 {
        if let Body::Chunk(chunk) = &self.body { chunk.len() as u64 } else { self.bytes() }
    }

    fn object(&self) -> Option<&StoredObject> {
        if let Body::Object(object, _) = &self.body { Some(object) } else { None }
    }

    /// Its size in storage.
    pub fn bytes(&self) -> u64 {
        self.object().map_or(0, |object| object.bytes)
    }

    /// The lease that keeps its object from being taken for an orphan.
    pub fn lease(&self) -> Option<LeaseId> {
        if let Body::Object(_, object) = &self.body { Some(object.lease()) } else { None }
    }

    pub fn is_object(&self) -> bool {
        matches!(self.body, Body::Object(..))
    }

    pub fn record(&self, id: FileId, schema: SchemaId, first_row_id: i64) -> DataFile {
        DataFile {
            id,
            object: self.object().cloned(),
            target: self.target,
            schema,
            first_row_id,
            partition: self.partition.clone(),
            zorder: self.zorder.clone(),
            stats: self.stats.clone(),
        }
    }

    /// The file in a form that can be read before it is committed.
    pub fn readable(&self, id: FileId) -> Result<SnapshotFile> {
        let inlined = self.inlined_rows()?.map(|batch| inline::to_parquet(&batch)).transpose()?;
        Ok(SnapshotFile::new(self.record(id, SchemaId(0), 0), self.stats.rows, inlined))
    }
}

impl DataWriter {
    pub(crate) fn new(view: &View, schema: Arc<Schema>) -> Result<Self> {
        Ok(Self {
            view: view.committed(),
            arrow: schema.to_arrow(FieldIds::With),
            attempt: view.hold().attempt(),
            held: Some(Vec::new()),
            defaults: Defaults::default(),
            checks: Check::all(view.lake(), &schema)?,
            arranger: Arranger::of(&schema, None)?,
            schema,
            open: None,
            closing: Vec::new(),
            files: Vec::new(),
            rows: 0,
            target_size: view.settings().target_file_size(),
            inline_rows: view.settings().inline_rows(),
            is_broken: false,
            digest: None,
        })
    }

    /// A writer of rows that have been committed before, so that none is checked or inlined. They stay in their order
    /// and in one file, unless `arranger` and `target_size` say otherwise.
    pub(crate) fn rewriting(
        view: &View,
        mut schema: Schema,
        arranger: Option<Arranger>,
        target_size: Option<u64>,
    ) -> Result<Self> {
        (schema.constraints, schema.partitioning, schema.sort) = Default::default();
        Ok(Self {
            held: None,
            arranger,
            target_size: target_size.unwrap_or(u64::MAX),
            ..Self::new(view, Arc::new(schema))?
        })
    }

    /// Takes rows with their ids, for a schema that has the column for those.
    pub(crate) async fn write_placed(&mut self, placed: Placed) -> Result<()> {
        let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(placed.ids.into_iter().map(u64::cast_signed)));
        let columns = placed.batch.columns().iter().cloned().chain([ids]);
        self.write(&RecordBatch::try_from_iter(self.schema.fields.iter().map(|it| &it.name).zip(columns))?).await
    }

    /// Takes the rows of a delete file.
    pub(crate) async fn write_positions(&mut self, positions: impl IntoIterator<Item = u64>) -> Result<()> {
        let mut rest = positions.into_iter().map(u64::cast_signed).peekable();
        while rest.peek().is_some() {
            let column: ArrayRef = Arc::new(Int64Array::from(rest.by_ref().take(8192).collect::<Vec<_>>()));
            self.write(&RecordBatch::try_from_iter([("position", column)])?).await?;
        }
        Ok(())
    }

    /// Has even a few rows written to a file of their own. Call it before the first write.
    #[doc(hidden)]
    pub fn never_inline(&mut self) {
        self.held.take_if(|held| held.is_empty());
    }

    /// The columns and rules of the rows that it writes.
    pub fn schema(&self) -> &Arc<Schema> {
        &self.schema
    }

    /// How many rows it has taken.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// Says whether [`DataWriter::write`] would take these rows, without taking them.
    #[doc(hidden)]
    pub fn check(&self, batch: &RecordBatch) -> Result<()> {
        self.prepare(batch).map(drop)
    }

    fn prepare(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let batch = self.defaults.fill(self.view.lake(), &self.schema, batch)?;
        let batch = conform(&batch, &self.schema, &self.arrow, Purpose::Write)?;
        self.checks.iter().try_for_each(|check| check.verify(&batch))?;
        Ok(batch)
    }

    /// Takes more rows. Columns are matched by name, and one that is left out takes its default, or NULL.
    /// A value is converted to its column's type if that loses nothing, and refused otherwise.
    pub async fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let batch = self.prepare(batch)?;
        if batch.num_rows() == 0 {
            return Ok(());
        }
        self.begin_step()?;
        self.rows += batch.num_rows() as u64;
        if let Some(digest) = &mut self.digest {
            digest.add(&batch);
        }
        let mut batches = self.held.take();
        let may_inline = batches.is_some() && self.rows <= self.inline_rows;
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
        match &mut self.arranger {
            Some(arranger) => arranger.push(batch),
            None => self.store_in(&[], batch).await,
        }
    }

    async fn store_in(&mut self, partition: &[PartitionValue], batch: &RecordBatch) -> Result<()> {
        if self.open.as_ref().is_some_and(|open| open.partition != partition) {
            self.roll_over().await?;
        }
        let target = self.target_size;
        // Slices are small beside the target, so that no file passes it by much.
        let step = (target as usize / 1024).clamp(64, 8192);
        for start in (0..batch.num_rows()).step_by(step) {
            let slice = batch.slice(start, step.min(batch.num_rows() - start));
            let OpenFile { writer, stats, .. } = match &mut self.open {
                Some(open) => open,
                none => {
                    let object = PendingObject::new(self.view.shared(), &self.attempt, Folder::Data);
                    let writer = ObjectWriter::new(object, self.arrow.clone(), &self.schema, target)?;
                    none.insert(OpenFile { writer, stats: FileStats::default(), partition: partition.to_vec() })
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
        let Some(mut open) = self.open.take() else { return Ok(()) };
        open.writer.end_row_group().await?;
        let is_large = open.writer.size() > SMALL_FILE;
        self.closing.push(open);
        if is_large || self.closing.len() >= CLOSING_FILES { self.close().await } else { Ok(()) }
    }

    async fn close(&mut self) -> Result<()> {
        // All are awaited, so that none is still being written when a failure deletes it.
        for file in futures::future::join_all(std::mem::take(&mut self.closing).into_iter().map(OpenFile::finish)).await
        {
            self.files.push(file?);
        }
        Ok(())
    }

    /// Makes the files durable.
    pub async fn finish(mut self) -> Result<Written> {
        self.begin_step()?;
        if let Some(held) = self.held.take().filter(|held| !held.is_empty()) {
            let batch = concat_batches(&self.arrow, &held)?;
            match NewFile::inlined(&batch)? {
                Some(file) => self.files.push(file),
                None => self.store(&batch).await?,
            }
        }
        if let Some(arranger) = self.arranger.take() {
            for parts in arranger.finish()? {
                for (partition, batch) in parts? {
                    self.store_in(&partition, &batch).await?;
                }
            }
        }
        self.roll_over().await?;
        self.close().await?;
        Ok(Written { schema: self.schema, files: self.files })
    }
}

impl std::fmt::Debug for DataWriter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("DataWriter").field("rows", &self.rows).finish_non_exhaustive()
    }
}
