//! Tables of cells: CSV and its relatives, and the sheets of a workbook.

mod cells;
mod csv;
mod footer;
mod header;
mod regular;
mod sniff;
mod title;
mod xlsx;

use arrow::array::ArrayRef;
use depot_core::Type;

use self::cells::{Grid, Row};
use self::csv::Dialect;
use self::header::Header;
use self::regular::Regular;
use self::xlsx::Workbook;
use crate::decode::{Text, last_line_end};
use crate::limits::BATCH_BYTES;
use crate::notes::Notes;
use crate::parallel::{self, Sink};
use crate::reader::{self, Context, Inspected, Piece, Reading, batch_of};
use crate::shape::{Column, Shape};
use crate::source::Source;
use crate::values::Cell;
use crate::values::build::{Builder, Misfit};
use crate::values::evidence::Evidence;
use crate::{BadRow, Format, ReadOptions, Result, json, typed};

#[derive(Debug, Clone)]
pub(crate) struct Layout {
    origin: Origin,
    header: Header,
}

#[derive(Debug, Clone)]
enum Origin {
    Text(Dialect),
    Sheet(String),
}

/// A part of a file. Text is split into cells by whoever takes it.
struct Block {
    lines: Option<(String, u64, Dialect)>,
    cells: Grid,
    is_first: bool,
    is_last: bool,
    is_utf8: bool,
}

impl Block {
    fn split(&mut self) {
        if let Some((text, line, dialect)) = self.lines.take() {
            self.cells = dialect.split(text, line);
        }
    }
}

impl Origin {
    fn blocks(&self, source: &Source, options: &ReadOptions, notes: &mut Notes, sink: Sink<'_, Block>) -> Result<()> {
        let mut is_first = true;
        let mut give = |lines, cells, is_last, is_utf8| {
            sink(Block { lines, cells, is_first: std::mem::take(&mut is_first), is_last, is_utf8 })
        };
        match self {
            Origin::Sheet(name) => {
                Workbook::open(source, options)?.read(name, &mut |(it, is_last)| give(None, it, is_last, true))
            }
            Origin::Text(dialect) => {
                let mut text = Text::open(source, options)?;
                while let Some((block, line)) = text.block(BATCH_BYTES, |it| dialect.last_record_end(it))? {
                    if !give(
                        Some((block, line, *dialect)),
                        Grid::default(),
                        text.is_over && text.buffer.is_empty(),
                        text.is_utf8(),
                    ) {
                        break;
                    }
                }
                text.tell(notes);
                Ok(())
            }
        }
    }
}

impl Layout {
    pub fn separator(&self) -> Option<u8> {
        if let Origin::Text(dialect) = self.origin { dialect.separator } else { None }
    }

    /// The cells of a block and its first line, if it has neither the header nor a footer, and nothing unusual.
    fn regular<'a>(&self, block: &'a Block) -> Option<(Regular<'a>, u64)> {
        let Header { names, written, first_line, .. } = &self.header;
        let (text, line, dialect) = block.lines.as_ref().filter(|it| it.1 >= *first_line && !block.is_last)?;
        Some((Regular::split(dialect, text, names.len(), written.as_deref())?, *line))
    }

    /// The rows of a block that are data, and those that cannot be.
    fn rows<'a>(
        &self,
        block: &'a Block,
        options: &ReadOptions,
        warnings: &mut Vec<String>,
    ) -> (Vec<Row<'a>>, Vec<BadRow>) {
        let (header, mut rows, mut bad) = (&self.header, block.cells.all(), Vec::new());
        rows.retain(|row| row.place.line >= header.first_line);
        if header.names.len() == 1 {
            let above = rows.iter().filter(|row| row.place.is_after_blank).map(|row| row.place.line - 1);
            if let Some(line) = above.chain(block.cells.blank_end).find(|line| *line >= header.first_line) {
                warnings.push(format!("left out blank lines, such as line {line}; a missing value is written \"\""));
            }
        }
        if block.is_last {
            rows.truncate(footer::end(&rows, header, block.is_first, options, warnings));
        }
        rows.retain(|row| {
            let (line, width) = (row.place.line, header.names.len());
            if width > 1 && header.written.as_deref() == Some(row.written().trim_start_matches('\u{feff}')) {
                warnings.push(format!("left out line {line}, which repeats the header"));
                return false;
            }
            let count = if row.len() < header.least { row.len() } else { row.span() };
            let is_misshapen = row.len() != width && (row.len() < header.least || count > width);
            let shape = || {
                format!("has {count} value{}, and the header has {}", if count == 1 { "" } else { "s" }, header.least)
            };
            let problem = row.place.fault.map(str::to_owned).or_else(|| is_misshapen.then(shape));
            problem.map(|problem| bad.push(BadRow::new(line, format!("it {problem}"), row.written()))).is_none()
        });
        (rows, bad)
    }
}

fn tell_dialect(dialect: Dialect, format: Option<Format>, notes: &mut Notes) {
    match dialect.separator {
        Some(b',') | None => {}
        Some(b'\t') if format == Some(Format::Tsv) => {}
        Some(b'\t') => notes.guess("tabs between values"),
        Some(b' ') => notes.guess("spaces between values"),
        Some(other) => notes.guess(format!("{:?} between values", char::from(other))),
    }
    if dialect.has_escapes {
        notes.guess("backslashes before quotes");
    }
}

/// With no `format`, a text that is no table is read as lines.
pub(crate) fn inspect(
    source: &Source,
    format: Option<Format>,
    context: &Context<'_>,
    notes: &mut Notes,
) -> Result<Inspected> {
    let (options, mut skipped) = (context.options, 0);
    let origin = if format == Some(Format::Xlsx) {
        xlsx::check_size(source, options)?;
        Origin::Sheet(Workbook::open(source, options)?.choose(options, notes)?)
    } else {
        let start = Text::open(&source.quiet(), options)?.block(BATCH_BYTES / 4, last_line_end)?.unwrap_or_default().0;
        let Some(dialect) = sniff::dialect(&start, format, options) else {
            notes.guess("plain lines");
            return typed::inspect(source, Format::Lines, options);
        };
        tell_dialect(dialect, format, notes);
        skipped = usize::from(sniff::declared(&start).is_some());
        Origin::Text(dialect)
    };
    let mut first = None;
    origin.blocks(&source.quiet(), options, &mut Notes::default(), &mut |block| first.replace(block).is_some())?;
    let mut first = first.ok_or("it has no rows")?;
    first.split();
    let layout =
        Layout { header: header::find(first.cells.all().get(skipped..).unwrap_or_default(), context, notes)?, origin };

    if let Origin::Sheet(sheet) = &layout.origin
        && let Some(line) = Workbook::open(source, options)?.merged_down(sheet, layout.header.first_line)
    {
        notes.warn(format!("cells are merged over several rows, as on line {line}; only the first row has the value"));
    }

    let is_typed = |name: &String| {
        let name = options.renames.iter().find(|it| it.0.eq_ignore_ascii_case(name)).map_or(name, |it| &it.1);
        let declared = options.types.iter().find(|it| it.0.eq_ignore_ascii_case(name)).map(|it| &it.1);
        declared.or(context.target.kind(name)).is_some_and(|kind| *kind != Type::Text)
    };
    let none: Vec<Evidence> = layout
        .header
        .names
        .iter()
        .map(|name| Evidence { is_wanted_typed: is_typed(name), ..Evidence::default() })
        .collect();
    let see = |mut block: Block| {
        let (mut columns, mut warnings) = (none.clone(), Vec::new());
        if let Some((cells, line)) = layout.regular(&block) {
            columns.iter_mut().enumerate().for_each(|(at, it)| it.see_all(cells.column(at).zip(line..), context.rules));
            return Ok((columns, warnings));
        }
        block.split();
        let (rows, bad) = layout.rows(&block, options, &mut warnings);
        if let Some(row) = bad.into_iter().next().filter(|_| !context.target.is_tolerant) {
            return Err(row.into());
        }
        for (at, column) in columns.iter_mut().enumerate() {
            column.see_all(rows.iter().map(|row| (row.cell(at), row.place.line)), context.rules);
        }
        Ok((columns, warnings))
    };
    let (mut all, mut warnings) = (none.clone(), Vec::new());
    let mut take = |(columns, more): (Vec<Evidence>, Vec<String>)| {
        all.iter_mut().zip(columns).for_each(|(all, later)| all.merge(later));
        warnings.truncate(3);
        warnings.extend(more);
        Ok(true)
    };
    if context.target.is_glance {
        take(see(first)?)?;
    } else {
        parallel::map(|sink| layout.origin.blocks(source, options, notes, sink), see, &mut take)?;
    }
    warnings.into_iter().for_each(|warning| notes.warn(warning));
    let columns = layout.header.names.iter().cloned().zip(all.into_iter().map(|it| Shape::Scalar(it.into()))).collect();
    Ok(Inspected { layout: reader::Layout::Grid(layout), columns })
}

/// The arrays of the columns that are wanted. `cells` gives those at a place in the file.
fn arrays<'a, 'c, Cells: Iterator<Item = Cell<'c>> + Clone>(
    reading: &Reading<'a>,
    cells: impl Fn(usize) -> Cells,
    misfits: &mut Vec<Misfit>,
) -> Result<Vec<(&'a str, ArrayRef)>> {
    let (&Reading { rules, markers, is_glance, .. }, mut columns) = (reading, Vec::new());
    for (at, column) in reading.columns.iter().enumerate().filter_map(|(at, it)| Some((at, (*it)?))) {
        let Column { name, kind, style, .. } = column;
        let mut builder = Builder { name, kind, style: *style, rules, markers, misfits };
        let array = match kind.is_nested() {
            _ if is_glance => builder.undoubted(cells(at)).ok_or(crate::survey::DOUBT)?,
            true => json::parse_cells(cells(at), column, rules, misfits)?,
            false => builder.build(cells(at)),
        };
        columns.push((name.as_str(), array));
    }
    Ok(columns)
}

pub(crate) fn read(source: &Source, layout: &Layout, reading: &Reading<'_>, sink: Sink<'_, Piece>) -> Result<()> {
    let convert = |mut block: Block| {
        let mut misfits = Vec::new();
        if let Some((cells, line)) = layout.regular(&block) {
            let columns = arrays(reading, |at| cells.column(at), &mut misfits)?;
            if std::mem::take(&mut misfits).is_empty() {
                let (batch, lines) = (batch_of(columns, cells.rows())?, (line..line + cells.rows() as u64).collect());
                return Ok(Piece { batch, lines, has_no_lines: false, bad: Vec::new(), is_remarkable: !block.is_utf8 });
            }
        }
        block.split();
        let mut warnings = Vec::new();
        let (rows, bad) = layout.rows(&block, reading.options, &mut warnings);
        let columns = arrays(reading, |at| rows.iter().map(move |row| row.cell(at)), &mut misfits)?;
        let places: Vec<_> = rows.iter().map(|row| (row.place.line, row.written())).collect();
        Ok(Piece {
            is_remarkable: !warnings.is_empty() || !block.is_utf8,
            ..Piece::new(columns, &places, misfits, bad)?
        })
    };
    let produce = |sink: Sink<'_, Block>| layout.origin.blocks(source, reading.options, &mut Notes::default(), sink);
    parallel::map(produce, convert, |piece| Ok(sink(piece)))
}
