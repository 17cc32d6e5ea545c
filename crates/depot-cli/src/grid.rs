//! Rows as a table for people. Widths come from the first rows, so that memory stays bounded.

use std::io::{self, Write};

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use depot_ingest::cell_texts;
use unicode_width::UnicodeWidthStr;

const MEASURED_ROWS: usize = 1000;

pub struct Grid<W> {
    out: W,
    /// For each column its width, and whether it is aligned to the right.
    columns: Vec<(usize, bool)>,
    /// The rows that wait to be printed, at first with the header.
    held: Vec<Vec<String>>,
    has_begun: bool,
    null: &'static str,
}

/// Control characters would break the grid, and could command the terminal.
fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
}

impl<W: Write> Grid<W> {
    pub fn new(out: W, schema: &Schema, null: &'static str) -> Self {
        let columns = schema.fields().iter().map(|field| (0, field.data_type().is_numeric())).collect();
        let header = schema.fields().iter().map(|field| printable(field.name())).collect();
        Self { out, columns, held: vec![header], has_begun: false, null }
    }

    pub fn write(&mut self, batch: &RecordBatch) -> io::Result<()> {
        let columns =
            batch.schema_ref().fields().iter().zip(batch.columns()).map(|(field, array)| cell_texts(field, array));
        let columns = columns.collect::<Result<Vec<_>, _>>().map_err(io::Error::other)?;
        let row =
            |row: usize| columns.iter().map(|column| printable(column[row].as_deref().unwrap_or(self.null))).collect();
        let rows: Vec<Vec<String>> = (0..batch.num_rows()).map(row).collect();
        self.held.extend(rows);
        if self.held.len() > MEASURED_ROWS { self.print() } else { Ok(()) }
    }

    fn print(&mut self) -> io::Result<()> {
        for row in &self.held {
            row.iter().zip(&mut self.columns).for_each(|(cell, (width, _))| *width = cell.width().max(*width));
        }
        let mut text = String::new();
        for row in std::mem::take(&mut self.held) {
            let pad = |(cell, (width, is_right)): (&String, &(usize, bool))| {
                let space = " ".repeat(width - cell.width());
                if *is_right { space + cell } else { format!("{cell}{space}") }
            };
            text += row.iter().zip(&self.columns).map(pad).collect::<Vec<_>>().join("  ").trim_end();
            text.push('\n');
            if !std::mem::replace(&mut self.has_begun, true) {
                text +=
                    &self.columns.iter().map(|(width, _)| "─".repeat(*width.min(&100))).collect::<Vec<_>>().join("  ");
                text.push('\n');
            }
        }
        self.out.write_all(text.as_bytes())
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.print()?;
        self.out.flush()
    }
}
