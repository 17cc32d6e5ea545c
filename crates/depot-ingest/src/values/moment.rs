//! Dates and times as people write them.

use std::str::FromStr;

use chrono::format::{Parsed, StrftimeItems};
use chrono::{Datelike, NaiveDate, Timelike};

pub(crate) const DAY: i64 = 86_400_000_000_000;
/// A spreadsheet's serial numbers of the first of March 1900, before which spreadsheets disagree, and of 1970.
pub(crate) const FIRST_SERIAL: f64 = 61.0;
pub(crate) const EPOCH_SERIAL: i32 = 25_569;
const MONTHS: &str = "january february march april may june july august september october november december";
const WEEKDAYS: &str = "monday tuesday wednesday thursday friday saturday sunday";

/// The order of day, month and year, where they are all numbers.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Order {
    #[default]
    Dmy,
    Mdy,
    Ymd,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct DateFormat {
    pub order: Option<Order>,
    pub pattern: Option<String>,
    /// In a column of dates, a number counts days as a spreadsheet does.
    pub is_serial: bool,
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Moment {
    /// Days since 1970 under each [`Order`]. Absent for a time of day.
    pub days: Option<[Option<i32>; 3]>,
    /// Since midnight.
    pub nanos: Option<i64>,
    /// Seconds ahead of UTC.
    pub offset: Option<i32>,
    pub has_short_year: bool,
    /// Those who write points put the day first.
    pub is_dotted: bool,
}

impl Order {
    pub const ALL: [Self; 3] = [Self::Dmy, Self::Mdy, Self::Ymd];

    pub fn name(self) -> &'static str {
        ["dmy", "mdy", "ymd"][self as usize]
    }
}

impl FromStr for DateFormat {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.eq_ignore_ascii_case("excel") {
            return Ok(Self { is_serial: true, ..Self::default() });
        }
        let is_pattern = text.contains('%');
        let letters = if is_pattern { text.replace("%M", "") } else { text.to_owned() }.to_lowercase();
        let order = match (letters.find(['d', 'e']), letters.find(['m', 'b']), letters.find('y')) {
            (Some(day), Some(month), Some(year)) if year < month && month < day => Some(Order::Ymd),
            (Some(day), Some(month), Some(_)) => Some(if day < month { Order::Dmy } else { Order::Mdy }),
            _ => None,
        };
        let is_compact = text.len() == 8 && letters.bytes().all(|letter| b"dmy".contains(&letter));
        let pattern = match is_compact {
            true => Some(letters.replace("yyyy", "%Y").replace("mm", "%m").replace("dd", "%d")),
            false => is_pattern.then(|| text.to_owned()),
        };
        if pattern.as_ref().map_or(order.is_none(), |it| StrftimeItems::new(it).parse().is_err()) {
            return Err(format!("{text:?} is no date format; write dmy, mdy, ymd, excel, or one such as %d/%m/%Y"));
        }
        Ok(Self { order, pattern, is_serial: false })
    }
}

/// A number, and how many digits it has.
type Digits = (u32, usize);

/// A year of two digits is from 1969 to 2068, as in POSIX.
fn days(year: Digits, month: Digits, day: Digits) -> Option<i32> {
    let year = match year {
        _ if month.1 > 2 || day.1 > 2 => return None,
        (year @ 1.., 4) => year,
        (year, 2) => year + if year < 69 { 2000 } else { 1900 },
        _ => return None,
    };
    NaiveDate::from_ymd_opt(year.cast_signed(), month.0, day.0).map(|date| date.to_epoch_days())
}

#[derive(Clone, Copy)]
struct Cursor<'a>(&'a [u8]);

impl Cursor<'_> {
    fn number(&mut self) -> Option<Digits> {
        let count = self.0.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let (digits, rest) = self.0.split_at(count);
        self.0 = rest;
        (1..=9).contains(&count).then(|| (digits.iter().fold(0, |sum, it| sum * 10 + u32::from(it - b'0')), count))
    }

    fn pair(&mut self, below: u32) -> Option<u32> {
        self.number().filter(|it| it.1 == 2 && it.0 < below).map(|it| it.0)
    }

    fn takes(&mut self, text: &str) -> bool {
        let found = self.0.split_at_checked(text.len()).filter(|it| it.0.eq_ignore_ascii_case(text.as_bytes()));
        found.inspect(|it| self.0 = it.1).is_some()
    }

    fn takes_any(&mut self, texts: &[&str]) -> bool {
        texts.iter().any(|text| self.takes(text))
    }

    fn gap(&mut self) {
        self.0 = &self.0[self.0.iter().take(3).take_while(|byte| b" ,.-/".contains(byte)).count()..];
    }

    /// The place, from 1, of the name that the next word is, or is short for.
    fn name(&mut self, names: &str) -> Option<Digits> {
        let (word, rest) = self.0.split_at(self.0.iter().take_while(|byte| byte.is_ascii_alphabetic()).count());
        let is_meant = |name: &str| {
            (word.len() == name.len() || (3..=4).contains(&word.len()))
                && name.as_bytes().get(..word.len()).is_some_and(|it| it.eq_ignore_ascii_case(word))
        };
        let place = (word.len() >= 3).then(|| names.split(' ').position(is_meant))??;
        self.0 = rest;
        self.gap();
        Some((place as u32 + 1, 2))
    }

    fn day(&mut self) -> Option<Digits> {
        let day = self.number()?;
        self.takes_any(&["st", "nd", "rd", "th"]);
        self.gap();
        Some(day)
    }

    fn numeric_date(&mut self) -> Option<Moment> {
        let (first, (&gap, rest)) = (self.number()?, self.0.split_first().filter(|it| b"-/.".contains(it.0))?);
        self.0 = rest;
        let second = self.number()?;
        self.0 = self.0.strip_prefix(&[gap])?;
        let third = self.number()?;
        let has_short_year = first.1 < 4 && third.1 < 4;
        let days = match first.1 {
            // The number of a release, such as 1.2.10 or 2024.1.5, is no date.
            _ if gap != b'/' && first.1.min(second.1).min(third.1) < 2 && has_short_year => return None,
            4 if gap == b'.' && second.1.min(third.1) < 2 => return None,
            4 => [days(first, second, third); 3],
            _ => {
                let year_first = days(first, second, third);
                let others = [days(third, second, first), days(third, first, second)];
                [others[0], others[1], year_first.filter(|_| gap == b'-' || others == [None; 2])]
            }
        };
        Some(Moment { days: Some(days), has_short_year, is_dotted: gap == b'.', ..Moment::default() })
    }

    fn worded_date(&mut self) -> Option<Moment> {
        self.name(WEEKDAYS);
        let (month, day) = match self.name(MONTHS) {
            Some(month) => (month, self.day()?),
            None => self.day().and_then(|day| Some((self.name(MONTHS)?, day)))?,
        };
        let last = self.number()?;
        let (year, day) = if day.1 == 4 { (day, last) } else { (last, day) };
        Some(Moment { days: Some([days(year, month, day); 3]), has_short_year: year.1 == 2, ..Moment::default() })
    }

    fn clock(&mut self) -> Option<i64> {
        let (mut hour, _) = self.number().filter(|it| it.1 <= 2 && it.0 < 24 && self.takes(":"))?;
        let (minute, mut second, mut nanos) = (self.pair(60)?, 0, 0);
        if self.takes(":") {
            second = self.pair(60)?;
            if self.takes_any(&[".", ","]) {
                nanos = self.number().map(|(digits, count)| digits * 10_u32.pow(9 - count as u32))?;
            }
        }
        let mut after = *self;
        after.takes_any(&[" ", "\u{202f}"]);
        let is_late = after.takes_any(&["pm", "p.m."]);
        if is_late || after.takes_any(&["am", "a.m."]) {
            (hour, *self) = (Some(hour).filter(|hour| *hour <= 12)? % 12 + if is_late { 12 } else { 0 }, after);
        }
        Some(i64::from(hour * 3600 + minute * 60 + second) * 1_000_000_000 + i64::from(nanos))
    }

    fn zone(&mut self) -> Option<i32> {
        self.takes(" ");
        if self.takes_any(&["Z", "UTC", "GMT"]) && self.0.is_empty() {
            return Some(0);
        }
        let sign = if self.takes("-") { -1 } else { self.takes("+").then_some(1)? };
        let (hours, minutes) = match self.number()? {
            (both, 4) => (both / 100, both % 100),
            (hours, 2) => (hours, if self.takes(":") { self.pair(60)? } else { 0 }),
            _ => return None,
        };
        (hours <= 14 && minutes < 60).then(|| sign * (hours * 3600 + minutes * 60).cast_signed())
    }
}

fn by_pattern(text: &str, pattern: &str) -> Option<Moment> {
    let mut parsed = Parsed::new();
    chrono::format::parse(&mut parsed, text, StrftimeItems::new(pattern)).ok()?;
    let date = parsed.to_naive_date().ok().filter(|date| date.year() >= 1000)?;
    let nanos = match parsed.to_naive_time() {
        Ok(time) => Some(i64::from(time.num_seconds_from_midnight()) * 1_000_000_000 + i64::from(time.nanosecond())),
        Err(_) if parsed.hour_mod_12().is_some() => return None,
        Err(_) => None,
    };
    Some(Moment { days: Some([Some(date.to_epoch_days()); 3]), nanos, offset: parsed.offset(), ..Moment::default() })
}

/// Days since the end of 1899, to the millisecond.
pub(crate) fn serial(days: f64) -> Option<Moment> {
    let millis = (FIRST_SERIAL..2_958_466.0).contains(&days).then(|| (days * 86_400_000.0).round() as i64)?;
    let (days, nanos) = ((millis / 86_400_000) as i32 - EPOCH_SERIAL, millis % 86_400_000 * 1_000_000);
    Some(Moment { days: Some([Some(days); 3]), nanos: Some(nanos), ..Moment::default() })
}

pub(crate) fn read(text: &str, format: &DateFormat) -> Option<Moment> {
    if let Some(moment) = format.pattern.as_ref().and_then(|pattern| by_pattern(text, pattern)) {
        return Some(moment);
    }
    let start = Cursor(Some(text.as_bytes()).filter(|text| (4..=64).contains(&text.len()))?);
    let mut cursor = start;
    let Some(mut moment) = cursor.numeric_date().or_else(|| {
        cursor = start;
        cursor.worded_date()
    }) else {
        cursor = start;
        return cursor
            .clock()
            .filter(|_| cursor.0.is_empty())
            .map(|it| Moment { nanos: Some(it), ..Moment::default() });
    };
    if cursor.takes_any(&["T", ", ", " at ", "  ", " ", ":"]) {
        moment.nanos = Some(cursor.clock()?);
        moment.offset = if cursor.0.is_empty() { None } else { Some(cursor.zone()?) };
    }
    (cursor.0.is_empty() && moment.days != Some([None; 3])).then_some(moment)
}

impl Moment {
    /// Nanoseconds since 1970, in UTC if it has a zone.
    pub fn instant(&self, order: Order) -> Option<i128> {
        let since_midnight = self.nanos.unwrap_or(0) - i64::from(self.offset.unwrap_or(0)) * 1_000_000_000;
        Some(i128::from(self.days?[order as usize]?) * i128::from(DAY) + i128::from(since_midnight))
    }
}
