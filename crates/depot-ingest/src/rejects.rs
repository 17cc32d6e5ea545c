//! Rows that cannot be loaded: finding them in a batch, and setting them aside.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use depot_core::{ErrorKind, describe};
use tempfile::NamedTempFile;

use crate::export::scratch_beside;
use crate::reader::Piece;
use crate::text::quote_csv;
use crate::{BadRow, IngestError, Result, TextFormat, TextWriter};

/// A CSV file of bad rows. It gets its name only when the delivery has been read to its end.
pub(crate) struct Rejects {
    file: Option<(BufWriter<NamedTempFile>, PathBuf)>,
    pub count: u64,
    pub first: Option<(String, BadRow)>,
}

pub(crate) fn unwritable(path: &Path, source: impl Into<depot_core::BoxError>) -> IngestError {
    IngestError::Write { name: path.display().to_string(), source: source.into() }
}

impl Rejects {
    /// With no path, a bad row is an error.
    pub fn new(path: Option<&Path>) -> Result<Self, IngestError> {
        let create = |path: &Path| {
            let mut file = BufWriter::new(scratch_beside(path).map_err(|error| unwritable(path, error))?);
            writeln!(file, "file,line,column,value,problem,record").map_err(|error| unwritable(path, error))?;
            Ok::<_, IngestError>((file, path.to_owned()))
        };
        Ok(Self { file: path.map(create).transpose()?, count: 0, first: None })
    }

    pub fn is_tolerant(&self) -> bool {
        self.file.is_some()
    }

    pub fn take(&mut self, name: &str, rows: Vec<BadRow>) -> Result<(), IngestError> {
        for row in rows {
            let Some((file, path)) = &mut self.file else { return Err(IngestError::file(name, row)) };
            let BadRow { line, column, value, problem, record, .. } = &row;
            let cells =
                [Some(name), Some(&line.to_string()), column.as_deref(), value.as_deref(), Some(problem), Some(record)]
                    .map(|cell| cell.map(|it| quote_csv(it, ',')).unwrap_or_default());
            writeln!(file, "{}", cells.join(",")).map_err(|error| unwritable(path, error))?;
            self.count += 1;
            self.first.get_or_insert_with(|| (name.to_owned(), row));
        }
        Ok(())
    }

    pub fn finish(self) -> Result<(), IngestError> {
        let Some((file, path)) = self.file else { return Ok(()) };
        let keep = || -> Result<()> {
            let file = file.into_inner()?;
            file.as_file().sync_all()?;
            Ok(file.persist(&path).map(drop)?)
        };
        keep().map_err(|error| unwritable(&path, error))
    }
}

/// Moves the rows that `check` refuses to the bad ones, or only the first of them.
pub(crate) fn sift(
    piece: &mut Piece,
    wants_all: bool,
    check: impl Fn(&RecordBatch) -> depot_core::Result<()>,
) -> Result<()> {
    let (mut kept, mut parts) = (vec![true; piece.lines.len()], vec![(0, piece.lines.len())]);
    while let Some((start, rows)) = parts.pop() {
        let part = piece.batch.slice(start, rows);
        // A slice of a list still has the other rows' items.
        let own =
            || arrow::compute::take_record_batch(&part, &arrow::array::UInt32Array::from_iter_values(0..rows as u32));
        match check(&own()?) {
            Ok(()) => {}
            Err(error) if error.kind() != ErrorKind::Invalid || rows == 0 => return Err(error.into()),
            Err(_) if rows > 1 => parts.extend([(start + rows / 2, rows - rows / 2), (start, rows / 2)]),
            Err(error) => {
                let mut record = Vec::new();
                TextWriter::new(&mut record, TextFormat::JsonLines, &part.schema()).write(&part)?;
                let row =
                    BadRow::new(piece.lines[start], describe(&error), String::from_utf8_lossy(&record).trim_end());
                piece.bad.push(BadRow { has_no_lines: piece.has_no_lines, ..row });
                kept[start] = false;
                parts.retain(|_| wants_all);
            }
        }
    }
    piece.bad.sort_by_key(|row| row.line);
    piece.lines = piece.lines.iter().zip(&kept).filter(|(_, is_kept)| **is_kept).map(|(line, _)| *line).collect();
    piece.batch = filter_record_batch(&piece.batch, &BooleanArray::from(kept))?;
    Ok(())
}
