//! Finding where a table ends: before remarks and a row of totals. Whatever is left out is named in a warning.

use super::cells::Row;
use super::header::{Header, family_of};
use crate::error::shown;
use crate::values::evidence::NUMBER;
use crate::values::{Cell, number};
use crate::{DecimalMark, ReadOptions};

const LONGEST: usize = 10;
const LABELS: [&str; 10] =
    ["all", "total", "totals", "grand total", "sum", "summe", "gesamt", "totale", "totaal", "total général"];

fn is_evident_remark(text: &str) -> bool {
    let is_count = text.starts_with('(') && text.ends_with(')') && text.contains(" row");
    is_count || ["```", "# ", "©", "Source:", "Note:", "Notes:"].iter().any(|start| text.starts_with(start))
}

/// Where the lines of remarks start.
fn remarks(rows: &[Row<'_>], header: &Header) -> usize {
    let is_lone = |row: &Row<'_>| row.span() == 1 && row.cell(0).family().is_none() && row.place.fault.is_none();
    let lone = rows.iter().rev().take(LONGEST).take_while(|row| is_lone(row)).count();
    let starts = |place: &usize| {
        let row = rows[*place];
        let is_no_data = || row.len() < header.least || family_of(&rows[..*place], 0).is_some();
        header.least > 1 && (is_evident_remark(row.written()) || row.place.is_after_blank && is_no_data())
            || row.written() == "```"
    };
    (rows.len() - lone..rows.len()).find(starts).unwrap_or(rows.len())
}

/// Whether some number of a row is the sum of those above it.
fn has_a_sum(row: Row<'_>, above: &[Row<'_>], tolerance: f64) -> bool {
    let adds_up = |column: usize, mark| {
        let value = |cell: Cell<'_>| number::read(cell.text, mark, &mut String::new())?.text.parse::<f64>().ok();
        let parts: Vec<f64> = above.iter().filter_map(|it| value(it.cell(column))).collect();
        let is_sum =
            |total: f64| total != 0.0 && (parts.iter().sum::<f64>() - total).abs() <= total.abs() * tolerance + 0.005;
        parts.len() > 1 && value(row.cell(column)).is_some_and(is_sum)
    };
    row.filled().any(|(column, _)| adds_up(column, DecimalMark::Point) || adds_up(column, DecimalMark::Comma))
}

/// How many of the last rows of a file are data. `is_whole` says that they are all its rows.
pub(super) fn end(
    rows: &[Row<'_>],
    header: &Header,
    is_whole: bool,
    options: &ReadOptions,
    warnings: &mut Vec<String>,
) -> usize {
    if let Some(count) = options.skip_footer {
        return rows.len().saturating_sub(count);
    }
    let end = remarks(rows, header);
    if let Some(first) = rows.get(end) {
        let (line, text) = (first.place.line, shown(first.written()));
        warnings.push(format!("left out the remarks from line {line} on: {text}; --skip-footer 0 keeps them"));
    }
    let Some((last, above)) = rows[..end].split_last().filter(|(_, above)| !above.is_empty()) else { return end };
    let is_label = |cell: Cell<'_>| {
        let text = cell.text.trim_end_matches(':').to_lowercase();
        LABELS.contains(&text.as_str()) || text.starts_with("total ")
    };
    let (label, line, text) = (last.filled().find(|it| is_label(it.1)), last.place.line, shown(last.written()));
    let has_gap = (0..header.least)
        .any(|column| last.cell(column).text.is_empty() && above.iter().all(|row| !row.cell(column).text.is_empty()));
    let has_numbers = last.filled().any(|(_, cell)| cell.family() == Some(NUMBER));
    // In some tables each group ends with its total, and those are data.
    let is_alone = |column: usize| above.iter().all(|row| !is_label(row.cell(column)));
    let is_sum = || is_whole && has_a_sum(*last, above, 1e-9);
    // The parts may have been rounded.
    let has_parts =
        |(column, _): (usize, Cell<'_>)| above.iter().filter(|it| it.cell(column).family() == Some(NUMBER)).count() > 1;
    let may_be_sum = || !is_whole || !last.filled().any(has_parts) || has_a_sum(*last, above, 0.02);
    match label.map(|it| it.0).filter(|column| has_numbers && is_alone(*column)) {
        Some(column) if has_gap && may_be_sum() || family_of(above, column).is_some() || is_sum() => {
            warnings.push(format!("left out line {line} as a row of totals: {text}; --skip-footer 0 keeps it"));
            return end - 1;
        }
        None if !(has_numbers && (label.is_some() || has_gap && is_sum())) => {}
        _ => warnings.push(format!("line {line} may be a row of totals: {text}; --skip-footer 1 leaves it out")),
    }
    end
}
