//! Position deletes: one file for each data file, with its deleted rows and those past its row limit.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema};
use depot_core::{BoxError, Cache, Snapshot, SnapshotFile};
use parquet::arrow::arrow_reader::RowSelection;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowWriter, PARQUET_FIELD_ID_META_KEY};
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::properties::WriterProperties;

use crate::Result;
use crate::error::At;

pub(super) const PATH_ID: i32 = 2_147_483_546;
const POSITION_ID: i32 = 2_147_483_545;

/// Gives the location and the size of the file for a data file at `path`.
pub(super) async fn write(
    cache: &Cache,
    snapshot: &Snapshot,
    file: &SnapshotFile,
    path: &str,
) -> Result<(String, u64)> {
    let name = format!("d-{}.parquet", super::hash(&format!("{path} {}", file.fingerprint())));
    let size = match cache.size(&name).await? {
        Some(size) => size,
        None => cache.put(&name, encode(path, &snapshot.reader(file).selection().await?).writing(&name)?).await?,
    };
    Ok((cache.locate(&name)?, size))
}

fn encode(path: &str, selection: &RowSelection) -> Result<Vec<u8>, BoxError> {
    let field = |name, kind, id: i32| {
        Field::new(name, kind, false)
            .with_metadata(HashMap::from([(PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string())]))
    };
    let schema = Arc::new(Schema::new(vec![
        field("file_path", DataType::Utf8, PATH_ID),
        field("pos", DataType::Int64, POSITION_ID),
    ]));
    // Readers match a delete file to its data file by whole bounds.
    let properties = WriterProperties::builder().set_compression(Compression::ZSTD(ZstdLevel::default()));
    let properties =
        properties.set_statistics_truncate_length(None).set_column_dictionary_enabled("pos".into(), false).build();
    let options = ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
    let mut writer = ArrowWriter::try_new_with_options(Vec::new(), schema.clone(), options)?;
    let runs = selection
        .iter()
        .scan(0, |start, run| Some((run.skip, std::mem::replace(start, *start + run.row_count as i64)..*start)));
    let mut positions = runs.filter(|(is_skipped, _)| *is_skipped).flat_map(|(_, run)| run).peekable();
    while positions.peek().is_some() {
        let some = Int64Array::from_iter_values(positions.by_ref().take(8192).collect::<Vec<_>>());
        let columns: Vec<ArrayRef> = vec![Arc::new(StringArray::from(vec![path; some.len()])), Arc::new(some)];
        writer.write(&RecordBatch::try_new(schema.clone(), columns)?)?;
    }
    Ok(writer.into_inner()?)
}
