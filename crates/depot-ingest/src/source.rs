//! A file to be read, and what the readers of all formats share.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::RecordBatch;

use crate::IngestError;

/// A batch ends at this many rows, or at this many bytes of input.
pub(crate) const BATCH_ROWS: usize = 8192;
pub(crate) const BATCH_BYTES: usize = 8 << 20;
/// Without a limit, a quote that is never closed would take the rest of a file into memory.
const LONGEST_RECORD: u64 = 128 << 20;

/// Takes a batch, and says whether it wants more.
pub(crate) type Sink<'a> = &'a mut dyn FnMut(RecordBatch) -> bool;

/// The format of a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Values between commas, under a header line, in UTF-8.
    Csv,
    /// The same with tabs.
    Tsv,
    /// An array of objects, or one object after another.
    Json,
    Parquet,
}

impl Format {
    /// The format that an extension, or the name of a format, stands for.
    pub fn named(name: &str) -> Option<Self> {
        Some(match name.to_lowercase().as_str() {
            "csv" => Self::Csv,
            "tsv" | "tab" => Self::Tsv,
            "json" | "jsonl" | "ndjson" => Self::Json,
            "parquet" | "pq" | "parq" => Self::Parquet,
            _ => return None,
        })
    }
}

#[derive(Clone)]
pub(crate) struct Source {
    pub path: PathBuf,
    pub format: Format,
    pub size: u64,
    /// Is told of each run of bytes that is read.
    pub on_read: Arc<dyn Fn(u64) + Send + Sync>,
}

impl Source {
    pub fn new(path: &Path, format: Option<Format>) -> Result<Self, IngestError> {
        let metadata = path.metadata().map_err(|error| IngestError::file(path, error))?;
        if !metadata.is_file() {
            return Err(IngestError::file(path, "it is not a regular file"));
        }
        let format = format.or_else(|| Format::named(path.extension()?.to_str()?));
        let format = format.ok_or_else(|| IngestError::UnknownFormat(path.to_owned()))?;
        Ok(Self { path: path.to_owned(), format, size: metadata.len(), on_read: Arc::new(|_| {}) })
    }

    /// The bytes of a text file, after any byte order mark. The caller resets the counter at each record.
    pub fn open_text(&self) -> std::io::Result<(impl Read + use<>, RecordLength)> {
        let (mut file, mut start) = (File::open(&self.path)?, Vec::new());
        (&mut file).take(3).read_to_end(&mut start)?;
        if start == b"\xef\xbb\xbf" {
            start.clear();
        }
        let length = RecordLength::default();
        Ok((
            std::io::Cursor::new(start).chain(Metered { file, length: length.clone(), on_read: self.on_read.clone() }),
            length,
        ))
    }
}

/// How many bytes have been read since a record last ended.
#[derive(Clone, Default)]
pub(crate) struct RecordLength(Arc<AtomicU64>);

impl RecordLength {
    pub fn reset(&self) {
        self.0.store(0, Ordering::Relaxed);
    }
}

struct Metered {
    file: File,
    length: RecordLength,
    on_read: Arc<dyn Fn(u64) + Send + Sync>,
}

impl Read for Metered {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let count = self.file.read(buffer)?;
        (self.on_read)(count as u64);
        if self.length.0.fetch_add(count as u64, Ordering::Relaxed) > LONGEST_RECORD {
            return Err(std::io::Error::other(
                "a record is longer than 128 MiB, or a quote or bracket is never closed",
            ));
        }
        Ok(count)
    }
}
