//! Single values that are written as text: what they may be, and what they are once that is settled.

pub(crate) mod build;
pub(crate) mod evidence;
pub(crate) mod moment;
pub(crate) mod number;
pub(crate) mod settle;
mod usual;

use self::moment::DateFormat;
use crate::{DecimalMark, ReadOptions, Result};

/// What a file says of a value, besides its text.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Kind {
    #[default]
    Bare,
    Quoted,
    /// A number or a boolean of a format that has those, written as JSON does.
    Literal,
    /// Known to be neither.
    Text,
}

/// The default is NULL.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Cell<'a> {
    pub text: &'a str,
    pub kind: Kind,
}

/// What holds for all values of a delivery.
#[derive(Debug, Clone, Default)]
pub(crate) struct Rules {
    pub dates: DateFormat,
    pub nulls: Vec<String>,
    /// Bad rows are set aside, so a column may have a type however many words it has.
    pub is_tolerant: bool,
}

/// The ways of writing that a value is missing.
#[rustfmt::skip]
pub(crate) const MARKERS: [&str; 30] = [
    "NA", "N/A", "n/a", "na", "n.a.", "N.A.", "<NA>", "NULL", "null", "Null", "(null)", "None", "nil", "\\N", "NaT",
    "-", "--", "–", "—", "?", ".", "#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "0000-00-00",
    "0000-00-00 00:00:00",
];

/// By first byte, a bit for each length that a marker has.
static STARTS_MARKER: [u32; 256] = {
    let (mut lengths, mut place) = ([0; 256], 0);
    while place < MARKERS.len() {
        lengths[MARKERS[place].as_bytes()[0] as usize] |= 1 << MARKERS[place].len();
        place += 1;
    }
    lengths
};

/// Each pair is false and true. The first is no doubt a boolean; of another, a column must have both.
const BOOLEANS: [[&str; 2]; 8] = [
    ["false", "true"],
    ["no", "yes"],
    ["n", "y"],
    ["f", "t"],
    ["off", "on"],
    ["falsch", "wahr"],
    ["faux", "vrai"],
    ["falso", "verdadero"],
];

impl Rules {
    pub fn of(options: &ReadOptions, is_tolerant: bool) -> Result<Self> {
        if options.separator.is_some() && options.separator == options.quote.unwrap_or(Some(b'"')) {
            return Err("the separator cannot be the quote".into());
        }
        let dates = match (&options.date_format, options.recalled("date-format")) {
            (Some(given), _) => given.parse()?,
            (None, earlier) => DateFormat { order: None, ..earlier.and_then(|it| it.parse().ok()).unwrap_or_default() },
        };
        Ok(Self { dates, nulls: options.nulls.clone(), is_tolerant })
    }

    /// Whether nothing has been said that changes what a usual value means.
    fn are_usual(&self) -> bool {
        self.nulls.is_empty() && self.dates.pattern.is_none()
    }

    #[inline]
    pub fn is_null(&self, cell: Cell<'_>) -> bool {
        cell.text.is_empty() || self.nulls.iter().any(|null| null == cell.text)
    }
}

impl Cell<'_> {
    /// The bit of its marker. Those in quotes have their own, since R writes `"NA"` for the text.
    #[inline]
    pub fn marker(self) -> Option<u64> {
        if STARTS_MARKER[usize::from(*self.text.as_bytes().first()?)]
            .checked_shr(self.text.len() as u32)
            .is_none_or(|it| it & 1 == 0)
        {
            return None;
        }
        let place = MARKERS.iter().position(|marker| *marker == self.text)?;
        Some(1 << (place + if self.kind == Kind::Bare { 0 } else { 32 }))
    }

    /// Twice the place of its pair of spellings, and one more if it is true.
    pub fn boolean(self) -> Option<usize> {
        BOOLEANS.as_flattened().iter().position(|word| word.eq_ignore_ascii_case(self.text))
    }

    /// A number, a date or a time, in any style. It tells a column's values from its name.
    pub fn family(self) -> Option<u8> {
        let mut buffer = String::new();
        let mut marks = [DecimalMark::Point, DecimalMark::Comma].into_iter();
        if marks.any(|mark| number::read(self.text, mark, &mut buffer).is_some()) {
            return Some(evidence::NUMBER);
        }
        let moment = moment::read(self.text, &DateFormat::default()).map(|_| evidence::DATE);
        moment.or(self.boolean().filter(|word| *word < 2).map(|_| evidence::BOOLEAN))
    }

    pub fn is_blank(self) -> bool {
        self.text.is_empty() || self.marker().is_some() || number::special(self.text).is_some_and(f64::is_nan)
    }
}
