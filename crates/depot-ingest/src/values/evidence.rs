//! What the values of a column show. Evidence from the parts of a file adds up to that of the whole.

use std::sync::Arc;

use super::moment::{self, Moment};
use super::number::{self, Doubt, Number};
use super::{Cell, Kind, Rules, usual};
use crate::DecimalMark;
use crate::error::shown;

pub(crate) const NUMBER: u8 = 1;
pub(crate) const BOOLEAN: u8 = 2;
pub(crate) const DATE: u8 = 4;
pub(crate) const TIME: u8 = 8;

/// After this many words in one part of a file, the rest of it can tell no more of a column of text.
const ENOUGH_WORDS: u64 = 64;

/// A value, and where it is.
#[derive(Debug, Clone)]
pub(crate) struct Example {
    pub file: Option<Arc<str>>,
    pub line: u64,
    pub text: String,
}

/// What some value was like, as bits.
pub(crate) mod seen {
    pub const UNQUOTED: u32 = 1;
    pub const NOT_TWO_CAPITALS: u32 = 1 << 1;
    pub const TIMED: u32 = 1 << 2;
    pub const ZONED: u32 = 1 << 3;
    pub const UNZONED: u32 = 1 << 4;
    pub const NANOS: u32 = 1 << 5;
    /// Outside the years that nanoseconds can count.
    pub const FAR: u32 = 1 << 6;
    pub const SHORT_YEAR: u32 = 1 << 7;
    pub const UNDOTTED: u32 = 1 << 8;
    pub const LEADING_ZERO: u32 = 1 << 9;
    pub const FRACTION: u32 = 1 << 10;
    /// An exponent, NaN or an infinity.
    pub const SCIENTIFIC: u32 = 1 << 11;
    pub const NEGATIVE: u32 = 1 << 12;
    pub const PLAIN: u32 = 1 << 13;
    pub const CODE: u32 = 1 << 14;
    pub const LABEL: u32 = 1 << 15;
    pub const DOTTED: u32 = 1 << 16;
    pub const PAST_INT: u32 = 1 << 17;
    pub const PAST_FLOAT: u32 = 1 << 18;
    pub const NOT_SERIAL: u32 = 1 << 19;
    /// A word that is not a number in quotes.
    pub const TRUE_WORD: u32 = 1 << 20;
}

/// The numbers of a column, under one decimal mark.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Numbers {
    pub seen: u32,
    pub whole: usize,
    pub scale: usize,
    /// A bit for each sign of a currency.
    pub currencies: u8,
}

/// The masks say what some value has ruled out.
#[derive(Debug, Clone, Default)]
pub(crate) struct Evidence {
    pub no_family: u8,
    /// By [`DecimalMark`], and by [`Order`](moment::Order).
    pub no_mark: u8,
    pub no_order: u8,
    /// The marks that some file would not have by itself. They count where the files have different separators.
    pub no_mark_alone: u8,
    pub seen: u32,
    pub numbers: [Numbers; 2],
    /// A bit for each spelling of a boolean, and for each marker.
    pub booleans: u16,
    pub markers: u64,
    /// How many values were numbers, dates or times, and how many were no such thing and no boolean.
    pub typed: u64,
    pub words: u64,
    pub first_word: Option<Example>,
    /// A value whose meaning depends on the mark, and one that depends on the order.
    pub unclear_number: Option<Example>,
    pub unclear_date: Option<Example>,
    /// It is to have a type, which may be one of words, such as UUID. Each of its markers then counts.
    pub is_wanted_typed: bool,
}

fn when(condition: bool, bit: u32) -> u32 {
    if condition { bit } else { 0 }
}

const LOOKS: usize = (usual::MOST_DIGITS + 1).pow(2) * 8;

/// A number that is the same for usual values only if they are evidence of the same.
#[inline]
fn look(cell: Cell<'_>) -> Option<usize> {
    let text = cell.text.as_bytes();
    let form = match usual::date(text) {
        Some(_) => 0,
        None => {
            // Three digits after the point may be thousands.
            let it = usual::digits(text).filter(|it| it.scale != 3)?;
            let may_be_serial = matches!(text[0], b'2'..=b'5');
            ((it.whole * (usual::MOST_DIGITS + 1) + it.scale) * 2 + usize::from(it.is_negative)) * 2
                + usize::from(may_be_serial)
        }
    };
    matches!(cell.kind, Kind::Bare | Kind::Quoted).then(|| form * 2 + usize::from(cell.kind == Kind::Quoted))
}

impl std::fmt::Display for Example {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} on line {}", shown(&self.text), self.line)?;
        self.file.iter().try_for_each(|file| write!(f, " of {file}"))
    }
}

impl Numbers {
    fn see(&mut self, number: &Number<'_>, kind: Kind) {
        (self.whole, self.scale) = (self.whole.max(number.whole), self.scale.max(number.scale));
        self.currencies |= number.currency.map_or(0, |place| 1 << place);
        let doubt = match number.doubt.filter(|_| kind != Kind::Literal) {
            None => seen::PLAIN,
            Some(Doubt::Code) => seen::CODE,
            Some(Doubt::Label) => seen::LABEL,
            Some(Doubt::Dotted) => seen::DOTTED,
        };
        self.seen |= doubt
            | when(number.has_leading_zero(), seen::LEADING_ZERO)
            | when(number.scale > 0, seen::FRACTION)
            | when(number.has_exponent, seen::SCIENTIFIC)
            | when(number.is_negative() && doubt == seen::PLAIN, seen::NEGATIVE)
            | when(number.whole > 18 && number.integer().is_none(), seen::PAST_INT)
            | when(self.seen & seen::PAST_FLOAT == 0 && !number.fits_float(), seen::PAST_FLOAT)
            | when(number.whole != 5 || !matches!(number.text.as_bytes()[0], b'2'..=b'5'), seen::NOT_SERIAL);
    }
}

impl Evidence {
    pub fn has_values(&self) -> bool {
        self.no_family != 0
    }

    /// Whether it is surely text, or else fails the load.
    fn has_seen_enough(&self, rules: &Rules) -> bool {
        let signs = seen::NOT_TWO_CAPITALS | seen::TRUE_WORD;
        self.words >= ENOUGH_WORDS && !rules.is_tolerant && !self.is_wanted_typed && self.seen & signs == signs
    }

    /// [`Evidence::see`] for many cells and their lines. Of usual values that are alike, it looks into the first only.
    pub fn see_all<'a>(&mut self, cells: impl Iterator<Item = (Cell<'a>, u64)>, rules: &Rules) {
        let (mut known, are_usual) = ([false; LOOKS], rules.are_usual());
        for (cell, line) in cells {
            if self.has_seen_enough(rules) && self.seen & seen::UNQUOTED != 0 {
                return;
            }
            match look(cell).filter(|_| are_usual && !self.has_seen_enough(rules)) {
                Some(look) if std::mem::replace(&mut known[look], true) => self.typed += 1,
                _ => self.see(cell, line, rules),
            }
        }
    }

    pub fn see(&mut self, cell: Cell<'_>, line: u64, rules: &Rules) {
        self.seen |= when(cell.kind == Kind::Bare, seen::UNQUOTED);
        if self.has_seen_enough(rules) || rules.is_null(cell) {
            return;
        }
        let example = || Example { file: None, line, text: cell.text.chars().take(80).collect() };
        let number = self.see_number(cell, &example);
        let mut families = if cell.kind == Kind::Text { 0 } else { number };
        if cell.kind != Kind::Literal && families == 0 || rules.dates.pattern.is_some() {
            families |= moment::read(cell.text, &rules.dates).map_or(0, |it| self.see_moment(&it, &example));
        }
        if families != 0 {
            self.typed += 1;
        } else if let Some(marker) = cell.marker() {
            self.markers |= marker;
            return;
        } else if let Some(value) = number::special(cell.text) {
            self.numbers.iter_mut().for_each(|numbers| numbers.seen |= seen::SCIENTIFIC | seen::NOT_SERIAL);
            // pandas writes NaN for whatever is missing.
            if value.is_nan() && cell.kind != Kind::Literal {
                return;
            }
            families = NUMBER;
        } else if let Some(word) = cell.boolean().filter(|_| cell.kind != Kind::Text) {
            (self.booleans, families) = (self.booleans | 1 << word, BOOLEAN);
        } else {
            self.words += 1;
            self.seen |= when(number == 0, seen::TRUE_WORD);
            self.first_word.get_or_insert_with(example);
        }
        let is_two_capitals = matches!(cell.text.as_bytes(), [b'A'..=b'Z', b'A'..=b'Z']) && cell.kind == Kind::Bare;
        self.seen |= when(!is_two_capitals, seen::NOT_TWO_CAPITALS);
        self.no_family |= !families;
    }

    fn see_number(&mut self, cell: Cell<'_>, example: &impl Fn() -> Example) -> u8 {
        if let Some(number) = number::plain(cell.text) {
            let is_same_for_both = cell.kind == Kind::Literal || number.is_integer();
            if is_same_for_both || number.scale != 3 && !number.has_exponent {
                self.numbers[0].see(&number, cell.kind);
                if is_same_for_both {
                    self.numbers[1].see(&number, cell.kind)
                } else {
                    self.no_mark |= 2
                }
                return NUMBER;
            }
        } else if cell.text.len() > 64 || cell.text.as_bytes()[0].is_ascii_alphabetic() {
            return 0;
        }
        let mut buffers = (String::new(), String::new());
        let point = number::read(cell.text, DecimalMark::Point, &mut buffers.0);
        let comma = number::read(cell.text, DecimalMark::Comma, &mut buffers.1);
        match (point, comma) {
            (None, None) => return 0,
            (Some(point), Some(comma)) if point.text != comma.text => {
                self.unclear_number.get_or_insert_with(example);
            }
            _ => {}
        }
        for (place, number) in [point, comma].iter().enumerate() {
            number.iter().for_each(|number| self.numbers[place].see(number, cell.kind));
            self.no_mark |= u8::from(number.is_none()) << place;
        }
        NUMBER
    }

    fn see_moment(&mut self, moment: &Moment, example: &impl Fn() -> Example) -> u8 {
        self.seen |= when(moment.nanos.is_some_and(|nanos| nanos % 1000 != 0), seen::NANOS);
        let Some(days) = moment.days else { return TIME };
        self.seen |= when(moment.nanos.is_some(), seen::TIMED)
            | when(moment.has_short_year, seen::SHORT_YEAR)
            | when(days.iter().flatten().any(|days| days.abs() > 106_750), seen::FAR)
            | if moment.offset.is_some() { seen::ZONED } else { seen::UNZONED };
        if days != [days[0]; 3] {
            self.seen |= when(!moment.is_dotted, seen::UNDOTTED);
            days.iter().enumerate().for_each(|(place, days)| self.no_order |= u8::from(days.is_none()) << place);
            if days.iter().flatten().min() != days.iter().flatten().max() {
                self.unclear_date.get_or_insert_with(example);
            }
        }
        DATE
    }

    /// Adds the evidence of later values.
    pub fn merge(&mut self, later: Self) {
        self.no_family |= later.no_family;
        self.no_mark |= later.no_mark;
        self.no_order |= later.no_order;
        self.no_mark_alone |= later.no_mark_alone;
        self.seen |= later.seen;
        self.booleans |= later.booleans;
        self.markers |= later.markers;
        (self.typed, self.words) = (self.typed + later.typed, self.words + later.words);
        for (own, later) in self.numbers.iter_mut().zip(later.numbers) {
            let (whole, scale) = (own.whole.max(later.whole), own.scale.max(later.scale));
            *own = Numbers { seen: own.seen | later.seen, whole, scale, currencies: own.currencies | later.currencies };
        }
        self.first_word = self.first_word.take().or(later.first_word);
        self.unclear_number = self.unclear_number.take().or(later.unclear_number);
        self.unclear_date = self.unclear_date.take().or(later.unclear_date);
    }

    pub fn name_file(&mut self, file: &Arc<str>) {
        let examples = [&mut self.first_word, &mut self.unclear_number, &mut self.unclear_date];
        examples.into_iter().flatten().for_each(|example| example.file = Some(file.clone()));
    }
}

#[cfg(test)]
mod tests {
    use super::{Cell, Evidence, Kind, Rules};

    #[test]
    fn the_shortcut_sees_what_the_long_way_does() {
        let texts = "0 7 -7 -0 007 12345 54321 64321 -23456 1.5 -1.50 0.25 1.000 12.345 1. .5 1.2.3 - x 999999999999999 \
            9999999999999999 1000000000000000 2012-01-03 2012-02-30 1600-01-01 2012-1-3 1700-01-01 2199-12-31";
        let cells: Vec<_> =
            texts.split(' ').flat_map(|text| [Kind::Bare, Kind::Quoted].map(|kind| Cell { text, kind })).collect();
        for pair in cells.iter().flat_map(|first| cells.iter().map(|second| [(*first, 1), (*second, 2)])) {
            let (mut quick, mut slow, rules) = (Evidence::default(), Evidence::default(), Rules::default());
            quick.see_all(pair.into_iter(), &rules);
            pair.into_iter().for_each(|(cell, line)| slow.see(cell, line, &rules));
            assert_eq!(format!("{quick:?}"), format!("{slow:?}"), "{pair:?}");
        }
    }
}
