//! What the readers of all formats share, and the choice among them.

use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, new_null_array};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Field, SchemaRef};
use depot_core::{FieldIds, Schema};

use crate::error::unsettled;
use crate::format::extension;
use crate::notes::Notes;
use crate::parallel::{Sink, guarded};
use crate::shape::{Column, Shape};
use crate::source::Source;
use crate::survey::{Plan, Target};
use crate::values::Rules;
use crate::values::build::Misfit;
use crate::{BadRow, Format, IngestError, ReadOptions, Result, decode, grid, json, typed};

/// What the first pass over a file is given.
pub(crate) struct Context<'a> {
    pub options: &'a ReadOptions,
    pub rules: &'a Rules,
    pub target: &'a Target,
}

/// What the second pass needs to know of a file.
#[derive(Debug, Clone)]
pub(crate) enum Layout {
    Grid(grid::Layout),
    Json(json::Layout),
    Typed(Format),
}

impl Layout {
    pub fn separator(&self) -> Option<u8> {
        if let Layout::Grid(grid) = self { grid.separator() } else { None }
    }
}

/// What the first pass has found. A column with no name in a grid has an empty one.
pub(crate) struct Inspected {
    pub layout: Layout,
    pub columns: Vec<(String, Shape)>,
}

/// What the second pass is given.
pub(crate) struct Reading<'a> {
    pub options: &'a ReadOptions,
    pub rules: &'a Rules,
    /// For each column of the file, unless it is left out.
    pub columns: Vec<Option<&'a Column>>,
    /// The markers that are NULL in this file's text.
    pub markers: u64,
    /// As [`Target::is_glance`].
    pub is_glance: bool,
}

/// Some rows of a file.
pub(crate) struct Piece {
    pub batch: RecordBatch,
    /// Where each is.
    pub lines: Vec<u64>,
    pub has_no_lines: bool,
    /// A first pass over these rows would have had something to tell.
    pub is_remarkable: bool,
    /// Those that are not in the batch, in order.
    pub bad: Vec<BadRow>,
}

pub(crate) fn batch_of(columns: Vec<(&str, ArrayRef)>, rows: usize) -> Result<RecordBatch> {
    let fields: Vec<Field> = columns.iter().map(|(name, it)| Field::new(*name, it.data_type().clone(), true)).collect();
    let (arrays, options) = (columns.into_iter().map(|it| it.1).collect(), RecordBatchOptions::new());
    let schema = Arc::new(arrow::datatypes::Schema::new(fields));
    Ok(RecordBatch::try_new_with_options(schema, arrays, &options.with_row_count(Some(rows)))?)
}

impl Piece {
    /// `rows` has the line and the text of each row. Those with a misfit join the bad ones.
    pub fn new(
        columns: Vec<(&str, ArrayRef)>,
        rows: &[(u64, &str)],
        misfits: Vec<Misfit>,
        mut bad: Vec<BadRow>,
    ) -> Result<Self> {
        let (mut batch, mut kept) = (batch_of(columns, rows.len())?, vec![true; rows.len()]);
        for Misfit { place, column, value, problem } in misfits {
            if std::mem::take(&mut kept[place]) {
                let (line, record) = rows[place];
                bad.push(BadRow { column: Some(column), value: Some(value), ..BadRow::new(line, problem, record) });
            }
        }
        bad.sort_by_key(|row| row.line);
        let lines: Vec<u64> = rows.iter().zip(&kept).filter(|(_, is_kept)| **is_kept).map(|(row, _)| row.0).collect();
        if lines.len() < rows.len() {
            batch = filter_record_batch(&batch, &BooleanArray::from(kept))?;
        }
        Ok(Self { batch, lines, has_no_lines: false, bad, is_remarkable: false })
    }
}

/// The format of a file, by its first bytes and then by its name. `None` is text that may or may not be a table.
pub(crate) fn format_of(source: &Source, options: &ReadOptions) -> Result<Option<Format>> {
    let (start, named) = (source.start(options)?, Format::named(&extension(&source.name).0));
    if start.is_empty() {
        return Err("it is empty".into());
    }
    if let Some(format) = options.format.or(Format::starting(&start)) {
        return Ok(Some(format));
    }
    if start.starts_with(b"\xd0\xcf\x11\xe0") {
        return Err("it is an old or an encrypted Office file; save it as .xlsx, with no password".into());
    }
    let controls = start.iter().filter(|byte| matches!(byte, 0..=8 | 14..=26 | 28..=29)).count();
    if controls > 2 + start.len() / 32 && decode::evident(&start).is_none() && options.encoding.is_none() {
        return match named {
            Some(Format::Parquet | Format::Arrow | Format::Avro | Format::Xlsx) => Ok(named),
            _ => Err(unsettled("it is in no format of rows that Depot knows", "keep it as it is with --raw")),
        };
    }
    let mut signs = start.iter().filter(|byte| byte.is_ascii_graphic());
    let is_json = matches!((signs.next(), signs.next()), (Some(b'{'), Some(b'"')) | (Some(b'['), Some(b'{' | b'[')));
    Ok(named.or(is_json.then_some(Format::Json)))
}

pub(crate) fn inspect(source: &Source, context: &Context<'_>, notes: &mut Notes) -> Result<Inspected> {
    match format_of(source, context.options)? {
        Some(format @ (Format::Json | Format::JsonLines)) => json::inspect(source, format, context, notes),
        format @ (Some(Format::Csv | Format::Tsv | Format::Xlsx) | None) => {
            grid::inspect(source, format, context, notes)
        }
        Some(format) => typed::inspect(source, format, context.options),
    }
}

pub(crate) fn read(source: &Source, layout: &Layout, reading: &Reading<'_>, sink: Sink<'_, Piece>) -> Result<()> {
    guarded(|| match layout {
        Layout::Grid(layout) => grid::read(source, layout, reading, sink),
        Layout::Json(layout) => json::read(source, layout, reading, sink),
        Layout::Typed(format) => typed::read(source, *format, reading, sink),
    })?;
    source.check_unchanged()
}

/// The rows of a file, as they are read.
#[derive(Debug)]
pub struct FileRows {
    schema: SchemaRef,
    batches: Receiver<Result<RecordBatch, IngestError>>,
}

/// Reads a file as a new table would have it. This blocks, and passes over the file once to find the types.
pub fn read_file(path: &Path, options: &ReadOptions) -> Result<FileRows, IngestError> {
    let name = path.to_string_lossy();
    FileRows::of(Source::new(&name, path).map_err(|error| IngestError::file(&name, error))?, options, None)
}

/// A batch with just these columns and their types.
pub(crate) fn fitted(batch: &RecordBatch, schema: &Schema, arrow: &SchemaRef) -> Result<RecordBatch> {
    let column = |(field, wanted): (&depot_core::Field, &Arc<Field>)| match batch.column_by_name(&field.name) {
        Some(values) => depot_core::convert(values, field),
        None => Ok(new_null_array(wanted.data_type(), batch.num_rows())),
    };
    let columns = schema.fields.iter().zip(arrow.fields()).map(column).collect::<Result<_, _>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(arrow.clone(), columns, &options)?)
}

impl FileRows {
    /// With `columns`, the rows have those, whatever the file has. The types being known, most files then need no
    /// first pass.
    pub(crate) fn of(source: Source, options: &ReadOptions, columns: Option<Arc<Schema>>) -> Result<Self, IngestError> {
        let is_glance = columns.is_some();
        Self::for_target(source, options, Target { schema: columns, is_declared: true, is_glance, is_tolerant: false })
    }

    pub(crate) fn for_target(source: Source, options: &ReadOptions, target: Target) -> Result<Self, IngestError> {
        let (columns, is_glance, options) = (target.schema.clone(), target.is_glance, options.clone());
        let survey = move |is_glance| {
            let target = Target { is_glance, ..target.clone() };
            Plan::survey(vec![source.clone()], &options, &target, &mut Notes::default())
        };
        let plan = survey(is_glance).or_else(|error| if is_glance { survey(false) } else { Err(error) })?;
        let schema = columns.unwrap_or_else(|| Arc::new(plan.schema()));
        if schema.fields.is_empty() {
            return Err(IngestError::file(&plan.files[0].source.name, "it has no records to take columns from"));
        }
        let ((sender, batches), arrow) = (sync_channel(2), schema.to_arrow(FieldIds::Without));
        let rows = Self { schema: arrow.clone(), batches };
        std::thread::spawn(move || {
            let mut sent = 0;
            // A file is cut into the same pieces each time, so a second reading goes on where the first stopped.
            let mut send = |plan: &Plan| {
                let (mut place, mut failure) = (0, None);
                let read = plan.read(0, &mut |piece| {
                    place += 1;
                    let batch = match piece.bad.into_iter().next() {
                        _ if place <= sent => return true,
                        Some(row) => Err(row.into()),
                        None => fitted(&piece.batch, &schema, &arrow),
                    };
                    sent += usize::from(batch.is_ok());
                    batch.map_err(|error| failure = Some(error)).is_ok_and(|batch| sender.send(Ok(batch)).is_ok())
                });
                failure.map_or(read, Err).map_err(|error| IngestError::file(&plan.files[0].source.name, error))
            };
            let outcome = send(&plan).or_else(|error| if plan.is_glance { send(&survey(false)?) } else { Err(error) });
            outcome.err().map(|error| sender.send(Err(error)));
        });
        Ok(rows)
    }

    /// The columns that every batch has.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }
}

impl Iterator for FileRows {
    type Item = Result<RecordBatch, IngestError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.batches.recv().ok()
    }
}
