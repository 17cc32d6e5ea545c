//! Rows of cells, from some lines of text or from a sheet.

use std::ops::Range;

use crate::values::{Cell, Kind};

/// Blank rows are not in it.
#[derive(Debug, Clone, Default)]
pub(crate) struct Grid {
    pub text: String,
    pub cells: Vec<Span>,
    pub rows: Vec<Place>,
    /// The last line of a text, if it is blank.
    pub blank_end: Option<u64>,
}

/// A cell, as a part of the text.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Span {
    pub start: u32,
    pub end: u32,
    pub kind: Kind,
}

#[derive(Debug, Clone)]
pub(crate) struct Place {
    pub line: u64,
    pub cells: Range<usize>,
    /// The row as it is written.
    pub text: Range<usize>,
    pub is_after_blank: bool,
    pub fault: Option<&'static str>,
}

#[derive(Clone, Copy)]
pub(crate) struct Row<'a> {
    text: &'a str,
    cells: &'a [Span],
    pub place: &'a Place,
}

impl Grid {
    pub fn all(&self) -> Vec<Row<'_>> {
        self.rows.iter().map(|place| Row { text: &self.text, cells: &self.cells[place.cells.clone()], place }).collect()
    }

    /// Makes a row of the cells from `first` on, unless it is blank. Says whether it did.
    pub fn end_row(&mut self, first: usize, place: Place, is_value: bool) -> bool {
        let is_kept = is_value || place.fault.is_some() || self.cells[first..].iter().any(|cell| cell.start < cell.end);
        if is_kept {
            self.rows.push(Place { cells: first..self.cells.len(), ..place })
        } else {
            self.cells.truncate(first)
        }
        is_kept
    }
}

impl<'a> Row<'a> {
    pub fn len(&self) -> usize {
        self.cells.len()
    }

    /// Past its end, a row has empty cells.
    pub fn cell(&self, column: usize) -> Cell<'a> {
        let cell = |it: &Span| Cell { text: &self.text[it.start as usize..it.end as usize], kind: it.kind };
        self.cells.get(column).map(cell).unwrap_or_default()
    }

    pub fn cells(self) -> impl Iterator<Item = Cell<'a>> + Clone {
        (0..self.len()).map(move |column| self.cell(column))
    }

    /// The cells that are not empty, with their columns.
    pub fn filled(self) -> impl Iterator<Item = (usize, Cell<'a>)> + Clone {
        self.cells().enumerate().filter(|(_, cell)| !cell.text.is_empty())
    }

    /// How many columns it takes to reach its last value.
    pub fn span(&self) -> usize {
        self.cells.iter().rposition(|cell| cell.start < cell.end).map_or(0, |last| last + 1)
    }

    pub fn written(&self) -> &'a str {
        &self.text[self.place.text.clone()]
    }
}
