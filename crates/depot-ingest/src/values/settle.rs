//! From the evidence of a column, and the clues of the others, to its type and the style of its values.
//!
//! A flag comes first, then the column's own values, then the other columns, then the last delivery, then custom.

use depot_core::Type;

use super::Rules;
use super::evidence::{BOOLEAN, DATE, Evidence, NUMBER, TIME, seen};
use super::moment::{DateFormat, Order};
use super::number::CURRENCIES;
use crate::error::unsettled;
use crate::notes::Notes;
use crate::{DecimalMark, ReadOptions, Result};

const MARKS: [DecimalMark; 2] = [DecimalMark::Point, DecimalMark::Comma];
/// The key under which the separator that went with a decimal mark is remembered.
const SEPARATOR: &str = "decimal:separator";

/// How the values of one column are read.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Style {
    pub mark: DecimalMark,
    pub order: Order,
    /// `""` is empty text, since other values go without quotes.
    pub keeps_empty: bool,
    /// `NA` is among codes of two capitals.
    pub keeps_na: bool,
    /// Someone has chosen the type, so leading zeros and digits past a float's may go.
    pub is_declared: bool,
}

/// What a delivery as a whole says about style.
pub(crate) struct Clues<'a> {
    pub options: &'a ReadOptions,
    pub rules: &'a Rules,
    /// That of the first file that has one.
    pub separator: Option<u8>,
    /// A bit for each mark and each order that some column proves.
    pub marks: u8,
    pub orders: u8,
}

fn only<T: Copy>(all: &[T], mask: u8) -> Option<T> {
    (mask.count_ones() == 1).then(|| all.get(mask.trailing_zeros() as usize).copied())?
}

impl Evidence {
    fn fits(&self, family: u8) -> bool {
        self.has_values() && self.no_family & family == 0
    }

    /// The marks that its numbers allow.
    fn marks(&self) -> u8 {
        !self.no_mark & 3
    }

    fn orders(&self) -> u8 {
        match !self.no_order & 7 {
            orders if orders & 1 == 1 && orders != 7 && self.seen & seen::UNDOTTED == 0 => 1,
            orders => orders,
        }
    }

    fn number_type(&self, mark: DecimalMark, has_commas: bool) -> Option<Type> {
        let numbers = self.numbers[mark as usize];
        let has = |bits: u32| numbers.seen & bits != 0;
        let is_doubtful = has(seen::CODE) && !has(seen::FRACTION | seen::NEGATIVE)
            || has(seen::LABEL) && !has(seen::FRACTION | seen::PLAIN)
            || has(seen::DOTTED) && !has(seen::FRACTION) && !has_commas;
        match (has(seen::FRACTION | seen::SCIENTIFIC), has(seen::PAST_FLOAT)) {
            _ if numbers.currencies.count_ones() > 1 => None,
            _ if is_doubtful || has(seen::LEADING_ZERO) || self.no_mark & 1 << mark as u8 != 0 => None,
            (false, _) => (!has(seen::PAST_INT)).then_some(Type::Int64),
            (true, false) => Some(Type::Float64),
            (true, true) => (!has(seen::SCIENTIFIC) && numbers.whole + numbers.scale <= 38)
                .then_some(Type::Decimal { precision: 38, scale: numbers.scale as u8 }),
        }
    }

    fn date_type(&self) -> Option<Type> {
        let has = |bits: u32| self.seen & bits != 0;
        Some(match (has(seen::ZONED), has(seen::NANOS)) {
            _ if has(seen::ZONED) && has(seen::UNZONED) || has(seen::NANOS) && has(seen::FAR) => return None,
            _ if !has(seen::TIMED) => Type::Date,
            (false, false) => Type::Timestamp,
            (false, true) => Type::TimestampNs,
            (true, false) => Type::TimestampTz,
            (true, true) => Type::TimestampTzNs,
        })
    }

    fn is_boolean(&self) -> bool {
        let has_a_pair = self.booleans & (self.booleans >> 1) & 0x5555 != 0;
        self.fits(BOOLEAN) && (has_a_pair || self.booleans < 4)
    }
}

pub(crate) fn is_number(kind: &Type) -> bool {
    use Type::{Decimal, Float32, Float64, Int8, Int16, Int32, Int64, Uint8, Uint16, Uint32, Uint64};
    matches!(kind, Int8 | Int16 | Int32 | Int64 | Uint8 | Uint16 | Uint32 | Uint64 | Float32 | Float64 | Decimal { .. })
}

fn is_dated(kind: &Type) -> bool {
    matches!(kind, Type::Date | Type::Timestamp | Type::TimestampTz | Type::TimestampNs | Type::TimestampTzNs)
}

impl Clues<'_> {
    pub fn learn(&mut self, evidence: &Evidence) {
        if let Some(mark) = only(&MARKS, evidence.marks()).filter(|_| evidence.fits(NUMBER)) {
            self.marks |= evidence.number_type(mark, false).map_or(0, |_| evidence.marks());
        }
        if evidence.fits(DATE) && evidence.orders().count_ones() == 1 {
            self.orders |= evidence.orders();
        }
    }

    /// Notes how the one file that these clues are from reads a column.
    pub fn judge_alone(&self, evidence: &mut Evidence) {
        if let (Some(_), Ok(mark)) = (&evidence.unclear_number, self.mark("", evidence)) {
            evidence.no_mark_alone = 3 & !(1 << mark as u8);
        }
    }

    fn separator_text(&self) -> String {
        self.separator.map(char::from).into_iter().collect()
    }

    /// A file with another separator was saved with other customs.
    fn earlier_mark(&self) -> Option<DecimalMark> {
        let is_alike = self.options.recalled(SEPARATOR).is_none_or(|earlier| earlier == self.separator_text());
        self.options.recalled("decimal").filter(|_| is_alike).map(|it| MARKS[usize::from(it == ",")])
    }

    fn mark(&self, name: &str, evidence: &Evidence) -> Result<DecimalMark> {
        let known = self.options.decimal.or(only(&MARKS, evidence.marks()));
        let known = known.or(only(&MARKS, self.marks).or(self.earlier_mark()).filter(|_| evidence.marks() != 0));
        let (None, Some(example)) = (known, &evidence.unclear_number) else { return Ok(known.unwrap_or_default()) };
        match (self.separator, example.text.contains(',')) {
            (Some(b';'), true) if evidence.marks() != 0 => Ok(DecimalMark::Comma),
            (Some(b','), _) | (None | Some(b'\t' | b'|' | b' '), false) if evidence.marks() != 0 => {
                Ok(DecimalMark::Point)
            }
            _ => Err(unsettled(
                format!("{example}, in column {name:?}, may have a fraction or be in the thousands"),
                "say which mark starts a fraction, with --decimal point or --decimal comma",
            )),
        }
    }

    fn order(&self, name: &str, evidence: &Evidence) -> Result<Order> {
        let (own, earlier) = (evidence.orders(), self.options.recalled("date-format"));
        let earlier = earlier.and_then(|it| it.parse::<DateFormat>().ok()?.order);
        let known = only(&Order::ALL, self.orders).or(earlier).filter(|order| own & 1 << *order as u8 != 0);
        // What a person has said of the last delivery goes before the custom of points.
        let said = earlier.filter(|it| self.orders & !1 == 0 && own == 1 && evidence.no_order & 1 << *it as u8 == 0);
        match (self.rules.dates.order.or(said).or(only(&Order::ALL, own)).or(known), &evidence.unclear_date) {
            (Some(order), _) => Ok(order),
            (None, None) => Ok(Order::ALL.into_iter().find(|it| own & 1 << *it as u8 != 0).unwrap_or_default()),
            (None, Some(example)) => Err(unsettled(
                format!("{example}, in column {name:?}, may be one of two dates"),
                "give the order of day, month and year, as in --date-format dmy or --date-format mdy",
            )),
        }
    }

    /// The type that holds all the values.
    fn guess(&self, name: &str, evidence: &Evidence) -> Result<Option<Type>> {
        if evidence.fits(DATE) && (evidence.orders() != 0 || self.rules.dates.order.is_some()) {
            return Ok(evidence.date_type());
        }
        let is_either = |mark: &DecimalMark| evidence.number_type(*mark, true).is_some();
        if evidence.fits(NUMBER) && MARKS.iter().any(is_either) {
            let mark = self.mark(name, evidence)?;
            let is_told = self.options.decimal.or(self.earlier_mark()) == Some(DecimalMark::Comma);
            // Beside numbers with points, and between commas, `1,2` is a list.
            if mark == DecimalMark::Comma && !is_told && self.separator == Some(b',') && self.marks & 1 != 0 {
                return Ok(None);
            }
            return Ok(evidence.number_type(mark, is_told || self.marks & 2 != 0 || self.separator == Some(b';')));
        }
        let is_time = evidence.fits(TIME) && evidence.seen & seen::NANOS == 0;
        Ok(is_time.then_some(Type::Time).or(evidence.is_boolean().then_some(Type::Boolean)))
    }

    /// `wanted` is the type that the column has to have.
    pub fn settle(
        &self,
        name: &str,
        evidence: &Evidence,
        wanted: Option<&Type>,
        notes: &mut Notes,
    ) -> Result<(Type, Style)> {
        let kind = match wanted {
            Some(kind) => kind.clone(),
            None => self.guess(name, evidence)?.unwrap_or(Type::Text),
        };
        let mut style = Style {
            keeps_empty: evidence.seen & seen::UNQUOTED != 0,
            keeps_na: evidence.words > 0 && evidence.seen & seen::NOT_TWO_CAPITALS == 0,
            ..Style::default()
        };
        if is_number(&kind) {
            style.mark = self.mark(name, evidence)?;
            match evidence.numbers[style.mark as usize].currencies {
                0 => {}
                bits => {
                    let sign =
                        only(&CURRENCIES, bits).ok_or_else(|| format!("column {name:?} has several currencies"))?;
                    notes.guess(format!("{name:?} without its {sign}"));
                    let (key, sign) = (format!("currency:{name}"), sign.to_string());
                    if let Some(before) = self.options.recalled(&key).filter(|before| *before != sign) {
                        notes.warn(format!("{name:?} is in {sign}, and was in {before}; nothing is converted"));
                    }
                    notes.remember(&key, sign);
                }
            }
            if evidence.no_mark != 0 || evidence.unclear_number.is_some() {
                self.tell_mark(evidence, style.mark, notes);
            }
        } else if is_dated(&kind) {
            style.order = self.order(name, evidence)?;
            self.tell_order(name, evidence, style.order, notes);
            let has = |bits: u32| evidence.seen & bits == bits;
            match kind {
                Type::Timestamp | Type::TimestampNs if has(seen::ZONED) => {
                    notes.warn(format!("{name:?} has no zone, so its values with one are stored as UTC"));
                }
                Type::TimestampTz | Type::TimestampTzNs if has(seen::UNZONED) => {
                    notes.warn(format!("the values of {name:?} that have no zone are taken to be in UTC"));
                }
                _ => {}
            }
        }
        if wanted.is_none() {
            warn_of_near_miss(name, evidence, &kind, notes);
        }
        Ok((kind, style))
    }

    fn tell_mark(&self, evidence: &Evidence, mark: DecimalMark, notes: &mut Notes) {
        match (mark, &evidence.unclear_number) {
            (DecimalMark::Comma, _) => notes.guess("decimal commas"),
            (_, Some(example)) if example.text.contains(',') => notes.guess("commas between thousands"),
            _ => {}
        }
        notes.remember("decimal", if mark == DecimalMark::Comma { "," } else { "." });
        notes.remember(SEPARATOR, self.separator_text());
    }

    fn tell_order(&self, name: &str, evidence: &Evidence, order: Order, notes: &mut Notes) {
        if evidence.no_order != 0 {
            notes.guess(
                ["dates with the day first", "dates with the month first", "dates with the year first"][order as usize],
            );
            let earlier = self.options.recalled("date-format").and_then(|it| it.parse::<DateFormat>().ok());
            match earlier.and_then(|it| it.order) {
                _ if self.rules.dates.order.is_some() => {}
                Some(earlier) if earlier == order => {}
                earlier => {
                    earlier.inspect(|it| {
                        notes.warn(format!(
                            "the dates in {name:?} are {}, and were {} last time",
                            order.name(),
                            it.name()
                        ))
                    });
                    notes.remember("date-format", order.name());
                }
            }
        }
        if evidence.seen & seen::SHORT_YEAR != 0 {
            notes.warn(format!("the years in {name:?} have two digits, and are taken to be from 1969 to 2068"));
        }
    }
}

fn warn_of_near_miss(name: &str, evidence: &Evidence, kind: &Type, notes: &mut Notes) {
    let is_named_as_date = ["date", "day", "datum", "time", "_at"].iter().any(|it| name.to_lowercase().contains(it));
    match (kind, &evidence.first_word) {
        (Type::Text, Some(word)) if evidence.typed > evidence.words => {
            notes.warn(format!("{name:?} is text, because of {word}; to choose, use --null or --type"));
        }
        (Type::Text, Some(_))
            if evidence.seen & seen::TRUE_WORD == 0 && evidence.number_type(DecimalMark::Point, false).is_some() =>
        {
            notes.warn(format!("{name:?} has numbers that are stored as text, and stays so; --type converts them"));
        }
        (Type::Text, None) if evidence.fits(NUMBER) && evidence.marks() == 0 => {
            notes.warn(format!("{name:?} is text, because it has both decimal points and decimal commas"));
        }
        (Type::Text, None) if evidence.fits(DATE) => {
            notes.warn(format!("{name:?} is text, because its dates differ in their order, or in having a zone"));
        }
        (Type::Int64 | Type::Float64, _) if is_named_as_date && evidence.numbers[0].seen & seen::NOT_SERIAL == 0 => {
            notes.warn(format!("if {name:?} has a spreadsheet's dates, use --type {name}=DATE --date-format excel"));
        }
        _ => {}
    }
}
