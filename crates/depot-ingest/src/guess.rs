//! Which types can hold a value that is written as text.

use arrow::compute::kernels::cast_utils::{Parser, string_to_datetime};
use arrow::datatypes::{Date32Type, Time64MicrosecondType};
use depot_core::Type;

/// The types that hold every value seen so far. Text holds any.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Candidates(u16);

const BOOLEAN: u16 = 1;
const INT: u16 = 1 << 1;
const FLOAT: u16 = 1 << 2;
const DATE: u16 = 1 << 3;
const TIME: u16 = 1 << 4;
const MICROS: u16 = 1 << 5;
const NANOS: u16 = 1 << 6;
const ZONED_MICROS: u16 = 1 << 7;
const ZONED_NANOS: u16 = 1 << 8;
const TEMPORAL: u16 = DATE | TIME | MICROS | NANOS | ZONED_MICROS | ZONED_NANOS;

impl Candidates {
    /// Before any value.
    pub const ALL: Self = Self(u16::MAX);
    pub const TEXT: Self = Self(0);

    /// Takes a value that has no type of its own, as in CSV.
    pub fn see(&mut self, text: &str) {
        if self.0 & (INT | FLOAT) != 0
            && let types @ 1.. = number(text)
        {
            self.0 &= types;
        } else if self.0 & BOOLEAN != 0 && (text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false")) {
            self.0 = BOOLEAN;
        } else {
            self.see_string(text);
        }
    }

    /// Takes a value that is known to be no number and no boolean.
    pub fn see_string(&mut self, text: &str) {
        self.0 &= if self.0 & TEMPORAL != 0 { temporal(text) } else { 0 };
    }

    pub fn best(self) -> Type {
        let order = [
            (BOOLEAN, Type::Boolean),
            (INT, Type::Int64),
            (FLOAT, Type::Float64),
            (DATE, Type::Date),
            (TIME, Type::Time),
            (MICROS, Type::Timestamp),
            (NANOS, Type::TimestampNs),
            (ZONED_MICROS, Type::TimestampTz),
            (ZONED_NANOS, Type::TimestampTzNs),
        ];
        order.into_iter().find(|(bit, _)| self != Self::ALL && self.0 & bit != 0).map_or(Type::Text, |(_, kind)| kind)
    }
}

fn number(text: &str) -> u16 {
    let unsigned = text.strip_prefix('-').unwrap_or(text).as_bytes();
    let whole = unsigned.iter().take_while(|byte| byte.is_ascii_digit()).count();
    // A leading zero belongs to a code, such as a postal one.
    if whole > 1 && unsigned[0] == b'0' {
        return 0;
    }
    if whole == unsigned.len() {
        return match whole {
            0 => 0,
            1..=15 => INT | FLOAT,
            _ if text.parse::<i64>().is_ok() => INT,
            _ => 0,
        };
    }
    if matches!(unsigned, b"NaN" | b"inf" | b"Inf" | b"Infinity") {
        return FLOAT;
    }
    let digits = unsigned.iter().take_while(|byte| !matches!(byte, b'e' | b'E')).filter(|byte| byte.is_ascii_digit());
    let is_zero = digits.clone().all(|digit| *digit == b'0');
    match text.parse::<f64>() {
        // Programs print a float with up to 19 digits, such as NumPy's default does.
        Ok(value) if (whole > 0 || unsigned[0] == b'.') && value.is_finite() && (value != 0.0 || is_zero) => {
            let significant =
                digits.skip_while(|digit| **digit == b'0').enumerate().filter(|(_, digit)| **digit != b'0');
            if significant.last().is_none_or(|(index, _)| index < 19) && (whole <= 15 || unsigned[whole..].len() > 1) {
                FLOAT
            } else {
                0
            }
        }
        _ => 0,
    }
}

fn temporal(text: &str) -> u16 {
    let bytes = text.as_bytes();
    let fraction = text.split_once('.').map_or(0, |(_, rest)| rest.bytes().take_while(u8::is_ascii_digit).count());
    if bytes.len() >= 8 && bytes[2] == b':' {
        let is_plain = bytes.iter().all(|byte| byte.is_ascii_digit() || b":.".contains(byte)) && fraction <= 6;
        let is_time = Time64MicrosecondType::parse(text).is_some_and(|micros| micros < 86_400_000_000);
        return if is_plain && is_time { TIME } else { 0 };
    }
    if bytes.len() < 10 || bytes[4] != b'-' || bytes[7] != b'-' {
        return 0;
    }
    let Ok(time) = string_to_datetime(&chrono::Utc, text) else { return 0 };
    let nanos = if fraction <= 9 && time.timestamp_nanos_opt().is_some() { NANOS } else { 0 };
    let plain = nanos | if fraction <= 6 { MICROS } else { 0 };
    match &bytes[10..] {
        [] if Date32Type::parse(text).is_some() => DATE | plain,
        [] => 0,
        [_, rest @ ..] if rest.iter().all(|byte| byte.is_ascii_digit() || b":.".contains(byte)) => plain,
        _ => plain << 2,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_type_is_chosen_only_if_it_holds_every_value() {
        let cases: [(&[&str], Type); 20] = [
            (&[], Type::Text),
            (&["1", "-20", "0"], Type::Int64),
            (&["1", "2.5", "-.5", "1e-3", "NaN"], Type::Float64),
            (&["9223372036854775807"], Type::Int64),
            (&["9223372036854775808"], Type::Text),
            (&["9007199254740993", "0.5"], Type::Text),
            (&["0.12345678901234567890123"], Type::Text),
            (&["1e999"], Type::Text),
            (&["1e-999"], Type::Text),
            (&["10", "00501"], Type::Text),
            (&["+15551234"], Type::Text),
            (&["-"], Type::Text),
            (&["true", "FALSE"], Type::Boolean),
            (&["true", "1"], Type::Text),
            (&["2024-02-29"], Type::Date),
            (&["2023-02-29"], Type::Text),
            (&["2024-01-01", "2024-01-01 10:00:00.5"], Type::Timestamp),
            (&["2024-01-01T10:00:00.123456789+02:00"], Type::TimestampTzNs),
            (&["2024-01-01T10:00:00Z", "2024-01-01 10:00:00"], Type::Text),
            (&["23:59:01"], Type::Time),
        ];
        for (values, expected) in cases {
            let mut candidates = Candidates::ALL;
            values.iter().for_each(|value| candidates.see(value));
            assert_eq!(candidates.best(), expected, "{values:?}");
        }
    }
}
