//! How much a file may ask for. Each limit is far above what real files need.

/// Of a line or a JSON record. Without it, a quote that is never closed would take the rest of a file into memory.
pub(crate) const LONGEST_RECORD: usize = 64 << 20;
pub(crate) const TOO_LONG: &str = "a record is longer than 64 MiB, or a quote or bracket is never closed";
pub(crate) const MOST_COLUMNS: usize = 10_000;
pub(crate) const TOO_WIDE: &str = "it has more than 10,000 columns";
/// JSON that is nested deeper is refused.
pub(crate) const DEEPEST_JSON: usize = 128;
/// Below this depth a value is kept as JSON.
pub(crate) const DEEPEST_COLUMN: usize = 16;
/// An object with more keys than this across a file is a map of data, and is kept as JSON.
pub(crate) const WIDEST_OBJECT: usize = 1000;
/// Past [`FREE_EXPANSION`] bytes, a file may decompress to this many times its size.
pub(crate) const MOST_EXPANSION: u64 = 500;
pub(crate) const FREE_EXPANSION: u64 = 256 << 20;
/// Of the parts of a workbook that are held in memory, such as its table of texts.
pub(crate) const LARGEST_WORKBOOK_PART: u64 = 1 << 30;
/// Of a raw file as a value in SQL.
pub(crate) const LARGEST_VALUE: u64 = 1 << 30;

/// A batch ends at this many rows, or at about this many bytes of input.
pub(crate) const BATCH_ROWS: usize = 8192;
pub(crate) const BATCH_BYTES: usize = 1 << 20;
