//! New objects: their names, their removal if nothing comes to name them, and their checksums.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use depot_format::checksum::{TableBuilder, crc32};
use depot_format::{Folder, LeaseId, ObjectKey, Schema, StoredObject};
use parquet::errors::ParquetError;

use super::encode::Encoder;
use crate::Result;
use crate::error::Cause;
use crate::lake::Shared;
use crate::lease::WriteAttempt;
use crate::storage::{Storage, Upload};

/// An object that nothing names yet. Dropping this deletes it, unless it has been kept.
#[derive(Debug)]
pub(crate) struct PendingObject {
    pub key: ObjectKey,
    storage: Arc<Storage>,
    attempt: Arc<WriteAttempt>,
    kept: AtomicBool,
}

impl PendingObject {
    pub fn new(shared: &Shared, attempt: &Arc<WriteAttempt>, folder: Folder) -> Arc<Self> {
        Self::named(shared, attempt, ObjectKey::written(shared.id, folder, attempt.id, attempt.next_index()))
    }

    pub fn named(shared: &Shared, attempt: &Arc<WriteAttempt>, key: ObjectKey) -> Arc<Self> {
        Arc::new(Self { key, storage: shared.storage.clone(), attempt: attempt.clone(), kept: false.into() })
    }

    pub fn lease(&self) -> LeaseId {
        self.attempt.id.lease
    }

    /// Call this before anything is sent that might name the object.
    pub fn keep(&self, kept: bool) {
        self.kept.store(kept, Ordering::SeqCst);
    }

    pub fn upload(&self) -> Upload {
        Upload::new(self.storage.clone(), self.key.clone())
    }
}

impl Drop for PendingObject {
    fn drop(&mut self) {
        if !self.kept.load(Ordering::SeqCst) {
            self.storage.discard(&self.key);
        }
    }
}

/// Streams rows into one Parquet object, with its checksums.
pub(crate) struct ObjectWriter {
    encoder: Encoder,
    checksums: TableBuilder,
    upload: Upload,
    object: Arc<PendingObject>,
}

impl ObjectWriter {
    /// `table` says how to encode the columns `arrow`. `target_size` is what [`ObjectWriter::size`] is compared with.
    pub fn new(object: Arc<PendingObject>, arrow: SchemaRef, table: &Schema, target_size: u64) -> Result<Self> {
        let encoder = Encoder::new(arrow, table, target_size).map_err(Cause::from)?;
        Ok(Self { encoder, checksums: TableBuilder::default(), upload: object.upload(), object })
    }

    /// About how large the file would be if it ended now.
    pub fn size(&self) -> u64 {
        self.encoder.size()
    }

    /// Gives up the memory that encoding takes.
    pub async fn end_row_group(&mut self) -> Result<()> {
        Ok(self.encoder.end_row_group().await.map_err(Cause::from)?)
    }

    pub async fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.encoder.write(batch).await.map_err(Cause::from)?;
        let bytes = std::mem::take(self.encoder.file.inner_mut());
        if bytes.is_empty() {
            return Ok(());
        }
        self.checksums.update(&bytes);
        self.upload.write(bytes).await
    }

    pub async fn finish(mut self) -> Result<(StoredObject, Arc<PendingObject>)> {
        self.end_row_group().await?;
        let Self { encoder: Encoder { file: mut encoder, .. }, mut checksums, upload, object } = self;
        let encode = || -> Result<_, ParquetError> {
            encoder.flush()?;
            let in_body = encoder.inner().len();
            checksums.update(encoder.inner());
            let (tail, table) = checksums.finish();
            encoder.write_all(&table)?;
            let bytes = encoder.into_inner()?;
            let (size, tail_crc32) = (tail + (bytes.len() - in_body) as u64, crc32(&bytes[in_body..]));
            Ok((StoredObject { key: object.key.clone(), bytes: size, tail, tail_crc32 }, bytes))
        };
        let (stored, bytes) = encode().map_err(Cause::from)?;
        upload.finish(bytes).await?;
        Ok((stored, object))
    }
}
