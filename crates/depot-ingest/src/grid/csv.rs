//! Splitting text into cells.
//!
//! A quote opens a value only at its start, and only if the closing one is at its end. Any other is a character like
//! the rest, so nothing is lost of `5" nail` or `"Hi," she said`.

use memchr::{memchr, memchr2};

use super::cells::{Grid, Place, Span};
use crate::decode::{last_line_end, line_ends};
use crate::limits::MOST_COLUMNS;
use crate::values::Kind;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Dialect {
    /// Absent for a single column. A space stands for any run of spaces and tabs.
    pub separator: Option<u8>,
    pub quote: Option<u8>,
    /// In quotes, a backslash takes the next character as it is.
    pub has_escapes: bool,
}

enum Closing {
    /// The place of the closing quote, that of what ends the value, and whether there is anything to unescape.
    At(usize, usize, bool),
    /// The quote at the start was a plain character.
    Elsewhere,
    Never,
}

impl Dialect {
    fn is_padding(&self, byte: u8) -> bool {
        byte == b' ' || byte == b'\t' && self.separator != Some(b'\t')
    }

    fn ends_value(&self, byte: u8) -> bool {
        matches!(byte, b'\n' | b'\r') || Some(byte) == self.separator || byte == b'\t' && self.separator == Some(b' ')
    }

    fn skip_padding(&self, text: &[u8], at: usize) -> usize {
        at + text[at..].iter().take_while(|byte| self.is_padding(**byte)).count()
    }

    fn closing(&self, text: &[u8], open: usize) -> Closing {
        let (quote, mut at, mut is_escaped) = (text[open], open + 1, false);
        loop {
            let rest = text.get(at..).unwrap_or_default();
            let Some(found) = (if self.has_escapes { memchr2(quote, b'\\', rest) } else { memchr(quote, rest) }) else {
                return Closing::Never;
            };
            at += found;
            if text[at] == quote && text.get(at + 1) != Some(&quote) {
                let end = if self.separator == Some(b' ') { at + 1 } else { self.skip_padding(text, at + 1) };
                let is_end = text.get(end).is_none_or(|byte| self.ends_value(*byte));
                return if is_end { Closing::At(at, end, is_escaped) } else { Closing::Elsewhere };
            }
            (at, is_escaped) = (at + 2, true);
        }
    }

    /// Where the last record that surely is whole ends.
    pub fn last_record_end(&self, text: &[u8]) -> Option<usize> {
        let (mut at, mut unquoted) = (0, Vec::new());
        loop {
            let open = self.quote.and_then(|quote| memchr(quote, &text[at..])).map(|found| at + found);
            unquoted.push(at..open.map_or(text.len(), |open| open + 1));
            let Some(open) = open else { break };
            let before = text[..open].iter().rev().find(|byte| self.ends_value(**byte) || !self.is_padding(**byte));
            at = match before.is_none_or(|byte| self.ends_value(*byte)).then(|| self.closing(text, open)) {
                Some(Closing::At(_, end, _)) if end < text.len() => end,
                Some(Closing::At(..) | Closing::Never) => break,
                Some(Closing::Elsewhere) | None => open + 1,
            };
        }
        unquoted.into_iter().rev().find_map(|part| Some(part.start + last_line_end(&text[part])?))
    }

    fn unescape(&self, inside: &str, into: &mut String) {
        let mut characters = inside.chars();
        while let Some(character) = characters.next() {
            let is_quote = self.quote.map(char::from) == Some(character);
            match (is_quote || self.has_escapes && character == '\\').then(|| characters.next()).flatten() {
                Some(next) if is_quote || next == '\\' || self.quote.map(char::from) == Some(next) => into.push(next),
                next => into.extend([character].into_iter().chain(next)),
            }
        }
    }

    /// `line` is the number of the text's first line.
    pub fn split(&self, text: String, mut line: u64) -> Grid {
        let mut grid = Grid { cells: Vec::with_capacity(text.len() / 8), ..Grid::default() };
        let (bytes, mut unescaped, mut at, mut is_after_blank) = (text.as_bytes(), String::new(), 0, false);
        let ends: [bool; 256] = std::array::from_fn(|byte| self.ends_value(byte as u8));
        let span = |start: usize, end: usize, kind| Span { start: start as u32, end: end as u32, kind };
        while at < bytes.len() {
            let (first, mut place) =
                (grid.cells.len(), Place { line, cells: 0..0, text: at..at, is_after_blank, fault: None });
            loop {
                at = self.skip_padding(bytes, at);
                let (start, is_quoted) = (at, self.quote.is_some() && bytes.get(at).copied() == self.quote);
                let closing = if is_quoted { self.closing(bytes, at) } else { Closing::Elsewhere };
                let cell = if let Closing::At(close, end, is_escaped) = closing {
                    let (inside, from) = (&text[start + 1..close], bytes.len() + unescaped.len());
                    at = end;
                    line += if memchr2(b'\n', b'\r', inside.as_bytes()).is_some() {
                        line_ends(inside.as_bytes())
                    } else {
                        0
                    };
                    if is_escaped {
                        self.unescape(inside, &mut unescaped);
                        span(from, bytes.len() + unescaped.len(), Kind::Quoted)
                    } else {
                        span(start + 1, close, Kind::Quoted)
                    }
                } else {
                    place.fault =
                        place.fault.or(matches!(closing, Closing::Never).then_some("has a quote that is never closed"));
                    at += bytes[at..].iter().position(|byte| ends[usize::from(*byte)]).unwrap_or(bytes.len() - at);
                    let end = at - bytes[start..at].iter().rev().take_while(|byte| self.is_padding(**byte)).count();
                    match &bytes[start..end] {
                        // So a spreadsheet is told to keep the zeros of ="00501".
                        [b'=', b'"', inside @ .., b'"'] if !inside.contains(&b'"') => {
                            span(start + 2, end - 1, Kind::Text)
                        }
                        // The end of a file under DOS.
                        [0x1a] => span(start, start, Kind::Bare),
                        _ => span(start, end, Kind::Bare),
                    }
                };
                if grid.cells.len() - first <= MOST_COLUMNS {
                    grid.cells.push(cell);
                } else {
                    place.fault = Some("has more than 10,000 columns");
                }
                if self.separator == Some(b' ') {
                    at = self.skip_padding(bytes, at);
                }
                match bytes.get(at) {
                    None | Some(b'\n' | b'\r') => break,
                    Some(_) => at += usize::from(self.separator != Some(b' ')),
                }
            }
            place.text.end = at;
            // With one column, that is how a row with no value is told from a blank line.
            let is_value = self.separator.is_none() && grid.cells.last().is_some_and(|it| it.kind == Kind::Quoted);
            is_after_blank = !grid.end_row(first, place, is_value);
            (at, line) = (at + 1 + usize::from(bytes[at..].starts_with(b"\r\n")), line + 1);
        }
        grid.blank_end = is_after_blank.then(|| line - 1);
        grid.text = text + &unescaped;
        grid
    }
}
