//! Reading a data file. No byte reaches a decoder before its checksum has been verified.
//!
//! Columns are matched by field id in one place: the footer is decoded with the names that the
//! fields have in the version being read, so whatever reads on can match by name.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use depot_format::checksum::Table;
use depot_format::{Field, FieldId, FileStats, Schema, SchemaId, StoredObject};
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::arrow::parquet_to_arrow_schema;
use parquet::errors::ParquetError;
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader};
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::schema::types::{SchemaDescriptor, Type as ParquetType, TypePtr};

use crate::blocks::CHEAP_BYTES;
use crate::error::Cause;
use crate::{Error, Result, SnapshotFile, View};

/// The decoded tail of a file.
#[derive(Debug)]
pub(crate) struct Footer {
    /// Absent for an inlined file, whose chunks were verified when they were loaded.
    checksums: Option<Table>,
    metadata: Arc<ParquetMetaData>,
}

impl Footer {
    pub fn memory_size(&self) -> usize {
        self.metadata.memory_size() + self.checksums.as_ref().map_or(0, Table::memory_size)
    }
}

/// One file of a snapshot, for the `parquet` crate to decode.
///
/// It gives the whole file: the caller applies [`FileReader::selection`].
#[derive(Debug, Clone)]
pub struct FileReader {
    pub(crate) view: View,
    pub(crate) file: SnapshotFile,
    pub(crate) schema: Arc<Schema>,
    /// Absent for a schema that is not committed.
    pub(crate) schema_id: Option<SchemaId>,
    footer: Option<Arc<Footer>>,
}

impl FileReader {
    pub(crate) fn new(view: View, file: SnapshotFile, schema: Arc<Schema>, schema_id: Option<SchemaId>) -> Self {
        Self { view, file, schema, schema_id, footer: None }
    }

    /// The file that it reads.
    pub fn file(&self) -> &SnapshotFile {
        &self.file
    }

    pub(crate) fn damaged(&self, error: ParquetError) -> Error {
        Error::find(&error).cloned().unwrap_or_else(|| {
            let object = self.file.file.object.as_ref();
            let path = object.map_or_else(|| self.file.name(), |object| self.view.shared().storage.locate(&object.key));
            Cause::FileDamaged { path, source: error.into() }.into()
        })
    }

    async fn footer(&mut self) -> Result<Arc<Footer>> {
        if let Some(footer) = &self.footer {
            return Ok(footer.clone());
        }
        let (shared, object) = (self.view.shared(), self.file.file.object.as_ref());
        let key = object.map(|object| object.key.clone()).zip(self.schema_id);
        if let Some(footer) = key.as_ref().and_then(|key| shared.caches.footers.get(key)) {
            return Ok(self.footer.insert(footer).clone());
        }
        let (tail, checksums) = match object {
            None if let Some(scratch) = &self.file.scratch => (scratch.tail.clone(), None),
            None => (self.file.inlined.clone().unwrap_or_default(), None),
            Some(object) => self.tail(object).await.map(|(tail, table)| (tail, Some(table)))?,
        };
        let metadata =
            decode(&tail, self.file.bytes(), &self.schema, self.file.stats()).map_err(|error| self.damaged(error))?;
        let footer = Arc::new(Footer { checksums, metadata: Arc::new(metadata) });
        if let Some(key) = key {
            shared.caches.footers.insert(key, footer.clone());
        }
        Ok(self.footer.insert(footer).clone())
    }

    /// All the fields that a file in storage has, with the names that they had when it was written.
    pub(crate) async fn stored_schema(&self) -> Result<Schema> {
        let Some(object) = &self.file.file.object else { return Err(Cause::NotStored(self.file.name()).into()) };
        let (tail, _) = self.tail(object).await?;
        let stored = footer_of(&tail).and_then(ParquetMetaDataReader::decode_schema);
        let stored = stored.and_then(|it| parquet_to_arrow_schema(&it, None)).map_err(|error| self.damaged(error))?;
        Ok(Schema::new(stored.fields().iter().map(|field| Field::from_stored(field)).collect::<Result<_, _>>()?))
    }

    /// A small file in a bucket is fetched whole, which saves the request for its body.
    async fn tail(&self, object: &StoredObject) -> Result<(Bytes, Table)> {
        let shared = self.view.shared();
        let start = if shared.storage.is_local() || object.tail > CHEAP_BYTES { object.tail } else { 0 };
        let fetching = shared.storage.get_ranges(&object.key, vec![Range { start, end: object.bytes }]);
        let mut body = self.view.explained(fetching).await?.pop().unwrap_or_default();
        let tail = body.split_off(body.len().min((object.tail - start) as usize));
        let table = Table::from_tail(object, &tail).map_err(|error| shared.storage.unreadable(&object.key, error))?;
        if table.verify(&(start..object.tail), &body).is_ok() {
            shared.keep_blocks(object, start, &body);
        }
        Ok((tail, table))
    }

    async fn read(&mut self, ranges: Vec<Range<u64>>) -> Result<Vec<Bytes>> {
        let footer = self.footer().await?;
        let object = self.file.file.object.as_ref();
        let end = object.map_or(self.file.bytes(), |object| object.tail);
        if let Some(range) = ranges.iter().find(|range| range.start > range.end || range.end > end) {
            return Err(self.damaged(ParquetError::General(format!("bytes {range:?} are outside its body"))));
        }
        if let Some(scratch) = &self.file.scratch {
            return scratch.read(&ranges);
        }
        let slice = |bytes: &Bytes, offset: u64, range: &Range<u64>| {
            bytes.slice((range.start - offset) as usize..(range.end - offset) as usize)
        };
        let Some((object, table)) = object.zip(footer.checksums.as_ref()) else {
            let bytes = self.file.inlined.clone().unwrap_or_default();
            return Ok(ranges.iter().map(|range| slice(&bytes, 0, range)).collect());
        };
        let blocks = table.cover_all(&ranges);
        let fetched = self.view.explained(self.view.shared().blocks(object, table, &blocks)).await?;
        let cut = |range: &Range<u64>| match blocks.partition_point(|block| block.end < range.end) {
            index if !range.is_empty() => slice(&fetched[index], blocks[index].start, range),
            _ => Bytes::new(),
        };
        Ok(ranges.iter().map(cut).collect())
    }
}

fn external(error: Error) -> ParquetError {
    ParquetError::External(error.into())
}

impl AsyncFileReader for FileReader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes, ParquetError>> {
        self.get_byte_ranges(vec![range]).map_ok(|mut found| found.pop().unwrap_or_default()).boxed()
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, Result<Vec<Bytes>, ParquetError>> {
        self.read(ranges).map_err(external).boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _options: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>, ParquetError>> {
        self.footer().map_ok(|footer| footer.metadata.clone()).map_err(external).boxed()
    }
}

fn footer_of(tail: &[u8]) -> Result<&[u8], ParquetError> {
    let footer = tail.split_last_chunk::<8>().and_then(|(rest, [a, b, c, d, ..])| {
        rest.get(rest.len().checked_sub(u32::from_le_bytes([*a, *b, *c, *d]) as usize)?..)
    });
    footer.ok_or_else(|| ParquetError::General("its footer is cut short".into()))
}

fn decode(tail: &Bytes, size: u64, schema: &Schema, stats: &FileStats) -> Result<ParquetMetaData, ParquetError> {
    let written = ParquetMetaDataReader::decode_schema(footer_of(tail)?)?;
    let named = rename(&written.root_schema_ptr(), &schema.all_fields())?;
    let options = ParquetMetaDataOptions::new().with_schema(Arc::new(SchemaDescriptor::new(named)));
    let mut reader = ParquetMetaDataReader::new().with_page_index_policy(PageIndexPolicy::Optional);
    reader = reader.with_metadata_options(Some(options));
    reader.try_parse_sized(tail, size)?;
    without_nan_bounds(reader.finish()?, &written, stats)
}

/// Gives each field the name that its id has in `fields`, and no id. A dropped one gets a name that
/// no column can have.
fn rename(node: &TypePtr, fields: &[&Field]) -> Result<TypePtr, ParquetError> {
    let info = node.get_basic_info();
    let name = match info.has_id().then(|| fields.iter().find(|field| field.id.0 == info.id())) {
        Some(Some(field)) => field.name.clone(),
        Some(None) if info.id() == FieldId::ROW_ID.0 => crate::rows::ROW_ID.to_owned(),
        Some(None) => format!("\0{}", info.id()),
        None => info.name().to_owned(),
    };
    Ok(Arc::new(match node.as_ref() {
        ParquetType::PrimitiveType { physical_type, type_length, scale, precision, .. } => {
            ParquetType::primitive_type_builder(&name, *physical_type)
                .with_repetition(info.repetition())
                .with_logical_type(info.logical_type_ref().cloned())
                .with_converted_type(info.converted_type())
                .with_length(*type_length)
                .with_precision(*precision)
                .with_scale(*scale)
                .build()?
        }
        ParquetType::GroupType { fields: children, .. } => {
            let group = ParquetType::group_type_builder(&name)
                .with_logical_type(info.logical_type_ref().cloned())
                .with_converted_type(info.converted_type())
                .with_fields(children.iter().map(|child| rename(child, fields)).collect::<Result<_, _>>()?);
            if info.has_repetition() { group.with_repetition(info.repetition()) } else { group }.build()?
        }
    }))
}

/// Parquet's bounds leave out NaN, and an engine that prunes by them would lose those rows. So a
/// float column keeps its bounds only if it is known to have no NaN.
fn without_nan_bounds(
    metadata: ParquetMetaData,
    written: &SchemaDescriptor,
    stats: &FileStats,
) -> Result<ParquetMetaData, ParquetError> {
    use parquet::basic::Type::{DOUBLE, FLOAT};
    let may_have_nan = |index: &usize| {
        let column = written.column(*index);
        let info = column.self_type().get_basic_info();
        let known = info.has_id().then(|| stats.columns.get(&FieldId(info.id()))).flatten();
        matches!(column.physical_type(), FLOAT | DOUBLE) && known.is_none_or(|known| known.nans > 0)
    };
    let columns: Vec<usize> = (0..written.num_columns()).filter(may_have_nan).collect();
    if columns.is_empty() && metadata.column_index().is_some() {
        return Ok(metadata);
    }
    let mut builder = metadata.into_builder();
    let mut groups = builder.take_row_groups();
    for group in &mut groups {
        for (_, chunk) in group.columns_mut().iter_mut().enumerate().filter(|(index, _)| columns.contains(index)) {
            *chunk = chunk.clone().into_builder().clear_statistics().build()?;
        }
    }
    // With no index at all, an engine would go and look for one.
    let none = || vec![vec![ColumnIndexMetaData::NONE; written.num_columns()]; groups.len()];
    let mut pages = builder.take_column_index().unwrap_or_else(none);
    for group in &mut pages {
        for (_, index) in group.iter_mut().enumerate().filter(|(index, _)| columns.contains(index)) {
            *index = ColumnIndexMetaData::NONE;
        }
    }
    Ok(builder.set_row_groups(groups).set_column_index(Some(pages)).build())
}
