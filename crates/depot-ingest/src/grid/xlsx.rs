//! The sheets of a workbook as cells. A formula is the value that was saved with it.

use std::fmt::Write as _;
use std::fs::File;
use std::io::BufReader;

use calamine::{DataRef, ExcelDateTime, Reader, SheetType, SheetVisible, Xlsx};

use super::cells::{Grid, Place, Span};
use crate::error::{listed, unsettled};
use crate::limits::{BATCH_BYTES, LARGEST_WORKBOOK_PART, MOST_COLUMNS, TOO_WIDE};
use crate::notes::Notes;
use crate::parallel::Sink;
use crate::source::Source;
use crate::values::{Kind, number};
use crate::{ReadOptions, Result};

pub(super) struct Workbook(Xlsx<BufReader<File>>);

/// Refuses a workbook that unpacks to too much. What it says of its own sizes is not trusted.
pub(super) fn check_size(source: &Source, options: &ReadOptions) -> Result<()> {
    let mut archive = zip::ZipArchive::new(BufReader::new(source.seekable(options)?))?;
    let (mut allowance, mut has_workbook) = (source.limited(std::io::empty(), options), false);
    for place in 0..archive.len() {
        let part = archive.by_index(place)?;
        let name = String::from_utf8_lossy(part.name_raw()).to_lowercase();
        let mut bytes = allowance.then(part);
        let size = std::io::copy(&mut bytes, &mut std::io::sink())?;
        (allowance.left, has_workbook) = (bytes.left, has_workbook || name.ends_with("workbook.xml"));
        if size > LARGEST_WORKBOOK_PART && !name.contains("worksheets/") {
            return Err(format!("its part {name} is larger than 1 GiB").into());
        }
    }
    let hint = "unpack it, save it as .xlsx, or keep it as it is with --raw";
    if has_workbook { Ok(()) } else { Err(unsettled("it is a zip archive, and no .xlsx workbook", hint)) }
}

/// Writes a date, a time, or both, as ISO 8601 does. A duration goes on past 24 hours.
fn write_moment(text: &mut String, moment: &ExcelDateTime, format: &str) -> std::fmt::Result {
    let millis = (moment.as_f64() * 86_400_000.0).round() as i64;
    let has_day = format.contains(['d', 'y', 'D', 'Y']) || millis >= 86_400_000;
    let clock = match moment.as_datetime().filter(|_| moment.is_datetime() && has_day && millis >= 0) {
        Some(day) => {
            write!(text, "{}", day.date())?;
            if millis % 86_400_000 == 0 && !format.contains(['h', 'H']) {
                return Ok(());
            }
            text.push(' ');
            millis % 86_400_000
        }
        None => millis,
    };
    let (sign, clock) = (if clock < 0 { "-" } else { "" }, clock.unsigned_abs());
    write!(text, "{sign}{:02}:{:02}:{:02}", clock / 3_600_000, clock / 60_000 % 60, clock / 1000 % 60)?;
    if clock % 1000 == 0 { Ok(()) } else { write!(text, ".{:03}", clock % 1000) }
}

/// A whole number under a format such as `00000-0000`.
fn as_code(number: f64, format: &str) -> Option<String> {
    if !format.starts_with('0') || !format.contains('-') || number.fract() != 0.0 || number < 0.0 {
        return None;
    }
    let pattern = Some(format.replace(['\\', '"'], "")).filter(|it| it.bytes().all(|it| matches!(it, b'0' | b'-')))?;
    let width = pattern.matches('0').count().min(40);
    let digits = Some(format!("{number:0width$}")).filter(|digits| digits.len() == width)?;
    let mut digits = digits.chars();
    pattern.chars().map(|it| if it == '0' { digits.next() } else { Some(it) }).collect()
}

fn write_value(text: &mut String, value: &DataRef<'_>, format: &str) -> Result<Kind, std::fmt::Error> {
    let mut words = |it: &str| match format {
        "@" => text.write_str(it).map(|()| Kind::Text),
        // As a number, `1.10` would be the same as `1.1`.
        _ if number::plain(it).is_some_and(|number| number.has_exponent || number.scale > 0 && it.ends_with('0')) => {
            text.write_str(it).map(|()| Kind::Text)
        }
        _ => text.write_str(it.trim_matches(' ')).map(|()| Kind::Bare),
    };
    match value {
        DataRef::String(it) => words(it),
        DataRef::SharedString(it) => words(it),
        // A postal code, say, whose zeros only its format shows.
        DataRef::Float(it) if format.len() > 1 && format.bytes().all(|it| it == b'0') && it.fract() == 0.0 => {
            write!(text, "{it:0width$}", width = format.len().min(40)).map(|()| Kind::Literal)
        }
        DataRef::Float(it) if let Some(code) = as_code(*it, format) => text.write_str(&code).map(|()| Kind::Text),
        DataRef::Float(it) if *it == 0.0 || (1e-5..1e15).contains(&it.abs()) => {
            write!(text, "{it}").map(|()| Kind::Literal)
        }
        DataRef::Float(it) if it.fract() == 0.0 && it.abs() < 9e18 => write!(text, "{it}").map(|()| Kind::Literal),
        DataRef::Float(it) => write!(text, "{it:e}").map(|()| Kind::Literal),
        DataRef::Int(it) => write!(text, "{it}").map(|()| Kind::Literal),
        DataRef::Bool(it) => write!(text, "{it}").map(|()| Kind::Literal),
        DataRef::DateTime(it) => write_moment(text, it, format).map(|()| Kind::Bare),
        DataRef::DateTimeIso(it) | DataRef::DurationIso(it) => text.write_str(it).map(|()| Kind::Bare),
        DataRef::Error(it) => write!(text, "{it}").map(|()| Kind::Bare),
        DataRef::Empty => Ok(Kind::Bare),
    }
}

impl Workbook {
    pub fn open(source: &Source, options: &ReadOptions) -> Result<Self> {
        Ok(Self(Xlsx::new(BufReader::new(source.seekable(options)?))?))
    }

    /// Gives the rows in parts, each with whether it is the last. That one is never a scrap.
    pub fn read(&mut self, sheet: &str, sink: Sink<'_, (Grid, bool)>) -> Result<()> {
        let mut cells = self.0.worksheet_cells_reader(sheet)?;
        let format = |style: &calamine::Style| style.number_format.as_ref().map(|it| it.format_code.clone());
        let formats: Vec<String> = cells.styles().iter().map(|it| format(it).unwrap_or_default()).collect();
        let (mut grid, mut held, mut value) = (Grid::default(), None::<Grid>, String::new());
        let (mut row, mut width) = (None::<Place>, 0);
        loop {
            let next = cells.next_cell_with_style_id()?;
            value.clear();
            let written = next.as_ref().map(|(cell, style)| {
                write_value(&mut value, cell.get_value(), formats.get(*style).map_or("", String::as_str))
            });
            let (kind, position) = (written.transpose()?, next.map(|(cell, _)| cell.get_position()));
            if position.is_some() && value.is_empty() {
                continue;
            }
            let line = position.map(|it| u64::from(it.0) + 1);
            let last = row.as_ref().map_or(0, |it| it.line);
            if let Some(mut place) = row.take_if(|it| Some(it.line) != line) {
                (place.text.end, width) = (grid.text.len(), width.max(grid.cells.len() - place.cells.start));
                grid.end_row(place.cells.start, place, false);
                let size = grid.text.len() + 2 * width * grid.rows.len();
                if size > BATCH_BYTES / 8 && held.take().is_some_and(|it| !sink((it, false))) {
                    return Ok(());
                }
                if size > BATCH_BYTES {
                    held = Some(padded(std::mem::take(&mut grid), width));
                }
            }
            let (Some(kind), Some(line), Some((_, column))) = (kind, line, position) else { break };
            let (first, start) = (grid.cells.len(), grid.text.len());
            let is_after_blank = last > 0 && line > last + 1;
            let place =
                row.get_or_insert(Place { line, cells: first..first, text: start..start, is_after_blank, fault: None });
            let place = place.cells.start + column as usize;
            if line < last || place < first {
                return Err(format!("the cells of row {line} are out of order").into());
            } else if column as usize >= MOST_COLUMNS {
                return Err(TOO_WIDE.into());
            }
            // So that the row's text reads as a line of values.
            let start = row.as_ref().map_or(0, |it| it.cells.start);
            grid.text.push_str(&",".repeat(place - first + usize::from(first > start)));
            grid.cells.resize(place, Span::default());
            grid.cells.push(Span {
                start: grid.text.len() as u32,
                end: u32::try_from(grid.text.len() + value.len())?,
                kind,
            });
            grid.text.push_str(&value);
        }
        sink((joined(held.unwrap_or_default(), padded(grid, width)), true));
        Ok(())
    }

    /// The first row, from `line` on, whose cell is merged with those below it.
    pub fn merged_down(&mut self, sheet: &str, line: u64) -> Option<u64> {
        let tall = self.0.merge_cells_by_sheet_name(sheet).ok()?.into_iter().filter(|it| it.start.0 < it.end.0);
        tall.map(|it| u64::from(it.start.0) + 1).filter(|start| *start >= line).min()
    }

    /// The sheet that is asked for, or else the first that is a table of some size.
    pub fn choose(&mut self, options: &ReadOptions, notes: &mut Notes) -> Result<String> {
        let sheets: Vec<_> =
            self.0.sheets_metadata().iter().filter(|it| it.typ == SheetType::WorkSheet).cloned().collect();
        let named = |wanted: &str| {
            let by_name = sheets.iter().find(|it| it.name.to_lowercase() == wanted.to_lowercase());
            Some(by_name.or_else(|| sheets.get(wanted.parse::<usize>().ok()?.checked_sub(1)?))?.name.clone())
        };
        if let Some(wanted) = &options.sheet {
            let names = listed(sheets.iter().map(|it| &it.name));
            return Ok(named(wanted).ok_or_else(|| format!("it has no sheet {wanted:?}, only {names}"))?);
        }
        let mut sizes = Vec::new();
        for sheet in sheets.iter().filter(|it| it.visible == SheetVisible::Visible) {
            self.read(&sheet.name, &mut |(grid, _)| {
                let cells = grid.all().iter().map(|row| row.filled().count()).collect::<Vec<_>>();
                sizes.push((sheet.name.as_str(), cells.iter().filter(|it| **it > 1).sum::<usize>(), cells.len()));
                false
            })?;
        }
        let (most, longest) = sizes.iter().fold((0, 0), |(a, b), it| (it.1.max(a), it.2.max(b)));
        sizes.retain(|it| it.2 > 0 && (it.1 > 0 || most == 0));
        let is_large = |it: &&(&str, usize, usize)| if most > 0 { it.1 * 2 > most } else { it.2 == longest };
        let earlier = options.recalled("sheet").and_then(named);
        let chosen = earlier.or_else(|| Some(sizes.iter().find(is_large)?.0.to_owned())).ok_or("it has no rows")?;
        sizes.retain(|it| it.0 != chosen);
        if sheets.len() > 1 {
            notes.guess(format!("the sheet {chosen:?}"));
            notes.remember("sheet", &chosen);
        }
        if !sizes.is_empty() && options.recalled("sheet").is_none() {
            notes.warn(format!("did not read {}; --sheet chooses another", listed(sizes.iter().map(|it| it.0))));
        }
        Ok(chosen)
    }
}

/// A sheet does not store the empty cells at the end of a row.
fn padded(grid: Grid, width: usize) -> Grid {
    let Grid { text, cells: own, mut rows, blank_end } = grid;
    let mut cells = Vec::with_capacity(own.len());
    for row in &mut rows {
        let first = cells.len();
        cells.extend_from_slice(&own[row.cells.clone()]);
        cells.resize(first + width, Span::default());
        row.cells = first..cells.len();
    }
    Grid { text, cells, rows, blank_end }
}

fn joined(mut first: Grid, second: Grid) -> Grid {
    let (text, cells) = (first.text.len(), first.cells.len());
    first.text += &second.text;
    first.cells.extend(second.cells.iter().map(|it| Span {
        start: it.start + text as u32,
        end: it.end + text as u32,
        ..*it
    }));
    first.rows.extend(second.rows.into_iter().map(|it| Place {
        cells: it.cells.start + cells..it.cells.end + cells,
        text: it.text.start + text..it.text.end + text,
        ..it
    }));
    first
}
