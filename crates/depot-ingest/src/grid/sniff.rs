//! Finding the separator and the quote of a text.

use super::cells::Row;
use super::csv::Dialect;
use super::header::{family_of, lacks_first_name, usual_width};
use crate::decode::lines;
use crate::{Format, ReadOptions};

const SAMPLE_BYTES: usize = 64 << 10;
const SAMPLE_ROWS: usize = 200;
/// Of two that fit equally well, the earlier is the less likely to be inside values.
const SEPARATORS: [u8; 8] = [0x1f, 0x01, b'\t', b';', b'|', b',', b'^', b' '];

/// The separator that a first line such as `sep=;` names.
pub(super) fn declared(text: &str) -> Option<u8> {
    match lines(text).next()?.trim_matches('"').as_bytes() {
        [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', separator, rest @ ..]
            if rest.iter().all(|it| it == separator) =>
        {
            separator.is_ascii().then_some(*separator)
        }
        _ => None,
    }
}

/// How many rows have the usual number of cells, if the text is a table with this dialect.
fn score(rows: &[Row<'_>], separator: u8, is_named: bool) -> Option<usize> {
    if rows.split_first().is_some_and(|(header, below)| header.len() > 1 && lacks_first_name(*header, below)) {
        return Some(rows.len());
    }
    // A log writes its milliseconds after a comma.
    let is_logged = |row: &Row<'_>| {
        row.cell(0).text.contains(':')
            && matches!(row.cell(1).text.as_bytes(), [b'0'..=b'9', b'0'..=b'9', b'0'..=b'9', b' ', ..])
    };
    if separator == b',' && !is_named && rows.first().is_some_and(is_logged) {
        return None;
    }
    let split: Vec<Row<'_>> = rows.iter().filter(|row| row.len() > 1).copied().collect();
    let width = usual_width(&split)?;
    let first = rows.iter().position(|row| row.len() > 1)?;
    let (fitting, below) = (split.iter().filter(|row| row.len() == width).count(), &rows[first + 1..]);
    let has_types = || (0..width).any(|column| family_of(below, column).is_some());
    // One column of names such as `Doe, Jane`, or of numbers such as `1,5`, is no table under a title.
    let is_under_title = || {
        let is_wordy = rows[first].filled().all(|(_, cell)| cell.family().is_none());
        fitting * 2 > rows.len() - first
            && (rows[first].place.is_after_blank
                || is_wordy && (width > 2 || has_types())
                || rows[0].written().starts_with('#'))
    };
    let is_regular = fitting > 1 && fitting * 10 >= (rows.len() - first) * 9;
    let is_table = match separator {
        b' ' => {
            is_regular
                && has_types()
                && split[0].len() == width
                && !split[0].cell(1).text.contains(':')
                && rows.iter().any(|it| it.cells().all(|it| it.text.len() < 40))
        }
        b'^' | 0x01 | 0x1f => is_regular,
        _ => is_named || is_regular,
    };
    (is_table && (first == 0 || is_under_title())).then_some(fitting)
}

/// `None` if the text, whose name says nothing, is no table.
pub(super) fn dialect(text: &str, format: Option<Format>, options: &ReadOptions) -> Option<Dialect> {
    let skipped = options.skip.unwrap_or(u64::from(declared(text).is_some()));
    let start =
        lines(text).nth(skipped as usize).map_or(text.len(), |line| line.as_ptr().addr() - text.as_ptr().addr());
    let body = &text[start..];
    let cut = crate::decode::last_line_end(&body.as_bytes()[..body.len().min(SAMPLE_BYTES)]);
    let sample = cut.filter(|_| body.len() > SAMPLE_BYTES).map_or(body, |end| &body[..end]);
    let is_in_apostrophes =
        lines(sample).next().is_some_and(|it| it.len() > 2 && it.starts_with('\'') && it.trim_end().ends_with('\''));
    let quote = options.quote.unwrap_or(Some(if is_in_apostrophes { b'\'' } else { b'"' }));
    let with = |separator| {
        let plain = Dialect { separator, quote, has_escapes: false };
        let stray = |dialect: Dialect| {
            let grid = dialect.split(sample.to_owned(), 1);
            let is_stray =
                |it: &crate::values::Cell<'_>| it.kind == crate::values::Kind::Bare && it.text.bytes().next() == quote;
            grid.all().into_iter().flat_map(Row::cells).filter(is_stray).count()
        };
        let escaped = Dialect { has_escapes: true, ..plain };
        let has_pair = quote.is_some_and(|quote| sample.as_bytes().windows(2).any(|it| it == [b'\\', quote]));
        if has_pair && stray(escaped) < stray(plain) { escaped } else { plain }
    };
    if let Some(separator) = options.separator.or(declared(text)) {
        return Some(with(Some(separator)));
    }
    let (single, mut best) = (with(None).split(sample.to_owned(), 1), None);
    let single = single.all();
    let is_one_typed_column = single.len() > 1 && family_of(&single[1..], 0).is_some();
    for separator in SEPARATORS.into_iter().filter(|it| sample.as_bytes().contains(it)) {
        // Commas and spaces are also inside numbers and dates.
        let is_inside = separator == b' ' && (best.is_some() || is_one_typed_column || format == Some(Format::Tsv));
        let dialect = with(Some(separator));
        let grid = dialect.split(sample.to_owned(), 1);
        let rows = grid.all();
        let found = score(&rows[..rows.len().min(SAMPLE_ROWS)], separator, format.is_some());
        let is_named_otherwise =
            format == Some(Format::Tsv) && best.is_some_and(|(_, it): (_, Dialect)| it.separator == Some(b'\t'));
        if let Some(found) =
            found.filter(|found| !is_inside && !is_named_otherwise && best.is_none_or(|(most, _)| *found > most))
        {
            best = Some((found, dialect));
        }
    }
    let is_one_column = format.is_some() || is_one_typed_column || options.header_rows.is_some();
    best.map(|it| it.1).or(is_one_column.then(|| with(None)))
}
