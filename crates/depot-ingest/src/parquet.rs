//! Parquet files from elsewhere. Their rows are copied, so the lake never depends on them.

use std::fs::File;

use depot_core::{BoxError, Schema};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};

use crate::source::{BATCH_BYTES, BATCH_ROWS, Sink, Source};

fn open(source: &Source) -> Result<ParquetRecordBatchReaderBuilder<File>, BoxError> {
    let file = File::open(&source.path)?;
    let footer = depot_core::int96_as_micros(ArrowReaderMetadata::load(&file, ArrowReaderOptions::new())?, None)?;
    Ok(ParquetRecordBatchReaderBuilder::new_with_metadata(file, footer))
}

pub(crate) fn schema(source: &Source) -> Result<Schema, BoxError> {
    let builder = open(source)?;
    Ok(Schema::from_arrow(builder.schema())?.nullable())
}

pub(crate) fn read(source: &Source, sink: Sink<'_>) -> Result<(), BoxError> {
    let builder = open(source)?;
    let groups = builder.metadata().row_groups();
    let rows = groups.iter().fold(0_u64, |rows, group| rows.saturating_add(group.num_rows().unsigned_abs()));
    let widest = groups.iter().map(|group| group.total_byte_size() / group.num_rows().max(1)).max().unwrap_or(0);
    let batch_rows = (BATCH_BYTES / widest.max(1) as usize).clamp(1, BATCH_ROWS);
    let mut read = 0;
    for batch in builder.with_batch_size(batch_rows).build()? {
        let batch = batch?;
        read += batch.num_rows() as u64;
        (source.on_read)((source.size as f64 * batch.num_rows() as f64 / rows as f64) as u64);
        if !sink(batch) {
            return Ok(());
        }
    }
    if read == rows { Ok(()) } else { Err(format!("its footer promises {rows} rows, and it has {read}").into()) }
}
