//! Files outside the lake: in a folder, or in a bucket that the environment has the credentials for.

use std::ops::Range;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use depot_ingest::Location;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryFutureExt};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use url::Url;

use crate::error::{At, Result};

const BATCH_BYTES: i64 = 16 << 20;
const UNDECODABLE: &str = "it is damaged in a way that its decoder does not recognize";

/// A file, or the files under a path.
#[derive(Debug, Clone)]
pub(crate) struct Place {
    /// The whole file system or bucket.
    pub store: Arc<dyn ObjectStore>,
    pub path: Path,
    pub url: Url,
}

impl Place {
    pub fn open(text: &str) -> Result<Self> {
        // The text is not repeated, because it may hold a secret.
        let location = Location::parse(std::path::Path::new(text), false).reading("that URL")?;
        let (store, url): (Arc<dyn ObjectStore>, Url) = match location {
            Location::Local(path) => {
                let url = Url::from_file_path(depot_core::real_path(&path));
                (Arc::new(LocalFileSystem::new()), url.map_err(|()| "it is no usable path").reading(text)?)
            }
            Location::Bucket(url) => (depot_core::connect_bucket(&url.join("/").reading(text)?, &[])?, url),
        };
        Ok(Self { store, path: Path::from_url_path(url.path()).reading(text)?, url })
    }

    /// Another path in the same store.
    pub fn at(&self, path: Path) -> Self {
        Self { path, ..self.clone() }
    }

    pub fn is_local(&self) -> bool {
        self.url.scheme() == "file"
    }

    /// Its path or URL, for people.
    pub fn name(&self) -> String {
        let root = if self.is_local() { "" } else { &self.url[..url::Position::BeforePath] };
        format!("{root}/{}", self.path)
    }

    pub async fn parquet(&self, size: Option<u64>) -> Result<(SchemaRef, BoxStream<'static, Result<RecordBatch>>)> {
        let name = self.name();
        let size = match size {
            Some(size) => size,
            None => self.store.head(&self.path).await.reading(&name)?.size,
        };
        let footer = self.footer(size, ArrowReaderOptions::new(), None).await?;
        self.batches(size, footer, ProjectionMask::all())
    }

    /// `zone` is that of INT96 timestamps.
    pub async fn footer(
        &self,
        size: u64,
        options: ArrowReaderOptions,
        zone: Option<&str>,
    ) -> Result<ArrowReaderMetadata> {
        let (name, mut reader) = (self.name(), Reader(self.clone(), size));
        let opening = AssertUnwindSafe(ArrowReaderMetadata::load_async(&mut reader, options)).catch_unwind();
        let footer = opening.await.map_err(|_| UNDECODABLE).reading(&name)?;
        footer.and_then(|it| depot_core::int96_as_micros(it, zone)).reading(&name)
    }

    pub fn batches(
        &self,
        size: u64,
        footer: ArrowReaderMetadata,
        columns: ProjectionMask,
    ) -> Result<(SchemaRef, BoxStream<'static, Result<RecordBatch>>)> {
        let (name, reader) = (self.name(), Reader(self.clone(), size));
        let builder = ParquetRecordBatchStreamBuilder::new_with_metadata(reader, footer).with_projection(columns);
        let groups = builder.metadata().row_groups();
        let widest = groups.iter().map(|group| group.total_byte_size() / group.num_rows().max(1)).max().unwrap_or(0);
        let mut left = groups.iter().fold(0_i64, |rows, group| rows.saturating_add(group.num_rows()));
        let batches =
            builder.with_batch_size((BATCH_BYTES / widest.max(1)).clamp(1, 8192) as usize).build().reading(&name)?;
        let schema = batches.schema().clone();
        let batches = AssertUnwindSafe(batches).catch_unwind().map(Some).chain(futures::stream::iter([None]));
        let counted = batches.filter_map(move |batch| {
            std::future::ready(match batch {
                Some(Ok(batch)) => Some(batch.inspect(|it| left -= it.num_rows() as i64).reading(&name)),
                Some(Err(_)) => Some(Err(UNDECODABLE).reading(&name)),
                None => (left != 0).then(|| Err("it has other rows than its footer says").reading(&name)),
            })
        });
        Ok((schema, counted.boxed()))
    }
}

/// A file and its size.
struct Reader(Place, u64);

fn external(error: object_store::Error) -> ParquetError {
    ParquetError::External(error.into())
}

impl AsyncFileReader for Reader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes, ParquetError>> {
        self.0.store.get_range(&self.0.path, range).map_err(external).boxed()
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, Result<Vec<Bytes>, ParquetError>> {
        async move { self.0.store.get_ranges(&self.0.path, &ranges).await.map_err(external) }.boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>, ParquetError>> {
        let size = self.1;
        ParquetMetaDataReader::new()
            .with_prefetch_hint(Some(1 << 16))
            .load_and_finish(self, size)
            .map_ok(Arc::new)
            .boxed()
    }
}
