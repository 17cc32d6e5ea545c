//! New objects: their names, their removal if nothing comes to name them, and their Parquet encoding.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, SchemaRef};
use depot_format::checksum::{TableBuilder, crc32};
use depot_format::{Compression, FIELD_ID_KEY, FieldId, Folder, LeaseId, ObjectKey, Schema, StoredObject};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression as Codec, Encoding, GzipLevel, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::schema::types::ColumnPath;

use crate::Result;
use crate::error::Cause;
use crate::lake::Shared;
use crate::lease::WriteAttempt;
use crate::storage::{Storage, Upload};

const ROW_GROUP_ROWS: usize = 512 * 1024;
/// A row group ends early when encoding it takes this much memory.
const ROW_GROUP_MEMORY: usize = 96 << 20;
const BLOOM_FALSE_POSITIVES: f64 = 0.01;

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
        let key = ObjectKey::written(shared.id, folder, attempt.id, attempt.next_index());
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

/// An encoder into memory. The Parquet schema alone describes the file, so Arrow's is left out.
pub(crate) fn encoder(
    schema: SchemaRef,
    compression: Compression,
    bloom_filters: &[FieldId],
) -> Result<ArrowWriter<Vec<u8>>> {
    let codec = match compression {
        Compression::Zstd(level) => Codec::ZSTD(ZstdLevel::try_new(level.into()).map_err(Cause::from)?),
        Compression::Snappy => Codec::SNAPPY,
        Compression::Lz4 => Codec::LZ4_RAW,
        Compression::Gzip => Codec::GZIP(GzipLevel::default()),
        _ => Codec::UNCOMPRESSED,
    };
    let mut properties =
        WriterProperties::builder().set_compression(codec).set_max_row_group_row_count(Some(ROW_GROUP_ROWS));
    let has_id = |field: &Field, id: FieldId| field.metadata().get(FIELD_ID_KEY) == Some(&id.to_string());
    for field in schema.fields() {
        if bloom_filters.iter().any(|id| has_id(field, *id)) {
            properties =
                properties.set_column_bloom_filter_fpp(vec![field.name().clone()].into(), BLOOM_FALSE_POSITIVES);
        }
    }
    for field in
        schema.fields().iter().filter(|field| has_id(field, FieldId::ROW_ID) || has_id(field, FieldId::POSITION))
    {
        // These mostly count up, and never repeat.
        let column = ColumnPath::from(vec![field.name().clone()]);
        properties = properties
            .set_column_dictionary_enabled(column.clone(), false)
            .set_column_encoding(column, Encoding::DELTA_BINARY_PACKED);
    }
    let properties = properties.build();
    let options = ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
    Ok(ArrowWriter::try_new_with_options(Vec::new(), schema, options).map_err(Cause::from)?)
}

/// Streams rows into one Parquet object, with its checksums.
pub(crate) struct ObjectWriter {
    encoder: ArrowWriter<Vec<u8>>,
    checksums: TableBuilder,
    upload: Upload,
    object: Arc<PendingObject>,
}

impl ObjectWriter {
    /// `table` says how to encode the columns `arrow`.
    pub fn new(object: Arc<PendingObject>, arrow: SchemaRef, table: &Schema) -> Result<Self> {
        let encoder = encoder(arrow, table.compression.unwrap_or(Compression::Zstd(1)), &table.bloom_filters)?;
        Ok(Self { encoder, checksums: TableBuilder::default(), upload: object.upload(), object })
    }

    /// About how large the file would be if it ended now.
    pub fn size(&self) -> u64 {
        (self.encoder.bytes_written() + self.encoder.in_progress_size()) as u64
    }

    /// Gives up the memory that encoding takes.
    pub fn end_row_group(&mut self) -> Result<()> {
        Ok(self.encoder.flush().map_err(Cause::from)?)
    }

    pub async fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.encoder.write(batch).map_err(Cause::from)?;
        if self.encoder.memory_size() >= ROW_GROUP_MEMORY {
            self.end_row_group()?;
        }
        let bytes = std::mem::take(self.encoder.inner_mut());
        if bytes.is_empty() {
            return Ok(());
        }
        self.checksums.update(&bytes);
        self.upload.write(bytes).await
    }

    pub async fn finish(self) -> Result<(StoredObject, Arc<PendingObject>)> {
        let Self { mut encoder, mut checksums, upload, object } = self;
        let encode = || -> Result<_, ParquetError> {
            encoder.flush()?;
            encoder.sync()?;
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
