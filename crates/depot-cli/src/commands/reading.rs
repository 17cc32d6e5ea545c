//! The flags of `depot ingest` that say how files are read.

use depot_ingest::{DecimalMark, ReadOptions};

use crate::report::Result;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "In place of a guess")]
pub struct ReadingArgs {
    /// csv, tsv, json, jsonl, parquet, arrow, avro, xlsx or lines; with --raw, any name
    #[arg(long, value_name = "FORMAT")]
    pub input_format: Option<String>,
    /// Such as utf-16le, windows-1251 or shift_jis
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
    /// One character, or tab, or space for any run of spaces
    #[arg(long, visible_alias = "delimiter", value_name = "CHAR", value_parser = character)]
    separator: Option<u8>,
    /// One character, or none
    #[arg(long, value_name = "CHAR", value_parser = character)]
    quote: Option<u8>,
    /// The lines above the header
    #[arg(long, value_name = "LINES")]
    skip: Option<u64>,
    /// 0 if there is no header; several are joined
    #[arg(long, value_name = "ROWS")]
    header_rows: Option<usize>,
    /// The rows at the end that are not data
    #[arg(long, value_name = "ROWS")]
    skip_footer: Option<usize>,
    /// dmy, mdy, ymd, excel for serial numbers, or a pattern such as %d/%m/%Y
    #[arg(long, value_name = "FORMAT")]
    date_format: Option<String>,
    /// What starts a fraction: point or comma
    #[arg(long, value_name = "MARK", value_parser = mark)]
    decimal: Option<DecimalMark>,
    /// A text that is NULL in any column; may be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    null: Vec<String>,
    /// A sheet's name, or its number from 1
    #[arg(long, value_name = "SHEET")]
    sheet: Option<String>,
    /// Where a JSON document has its records, such as data.items; . for the whole
    #[arg(long, value_name = "KEY")]
    records: Option<String>,
    /// The SQL type of a column; may be repeated
    #[arg(long = "type", value_name = "COLUMN=TYPE", value_parser = pair)]
    pub types: Vec<(String, String)>,
    /// The table's name for a column of the files; may be repeated
    #[arg(long, value_name = "THEIRS=OURS", value_parser = pair)]
    rename: Vec<(String, String)>,
    /// How many times its size a large file may decompress to [default: 500]
    #[arg(long, value_name = "TIMES")]
    max_expansion: Option<u64>,
}

fn character(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        b"space" => Ok(b' '),
        b"none" | b"" => Ok(0),
        [byte] if !matches!(byte, b'\n' | b'\r') => Ok(*byte),
        _ => Err("expected one ASCII character"),
    }
}

fn mark(text: &str) -> Result<DecimalMark, &'static str> {
    match text {
        "point" | "." => Ok(DecimalMark::Point),
        "comma" | "," => Ok(DecimalMark::Comma),
        _ => Err("expected point or comma"),
    }
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.rsplit_once('=').filter(|(left, right)| !left.is_empty() && !right.is_empty());
    parts.map(|(left, right)| (left.to_owned(), right.to_owned())).ok_or("expected = between two parts")
}

impl ReadingArgs {
    pub fn options(self) -> Result<ReadOptions> {
        let mut options = ReadOptions::default();
        for (column, kind) in self.types {
            options.types.push((column, depot_datafusion::parse_type(&kind)?));
        }
        options.format = self.input_format.as_deref().and_then(depot_ingest::Format::named);
        (options.encoding, options.separator) = (self.encoding, self.separator);
        options.quote = self.quote.map(|quote| Some(quote).filter(|it| *it != 0));
        (options.skip, options.header_rows, options.skip_footer) = (self.skip, self.header_rows, self.skip_footer);
        (options.date_format, options.decimal, options.nulls) = (self.date_format, self.decimal, self.null);
        (options.sheet, options.records, options.renames) = (self.sheet, self.records, self.rename);
        options.max_expansion = self.max_expansion;
        Ok(options)
    }
}
