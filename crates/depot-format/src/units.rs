//! Durations and sizes as people write them: `10m`, `7d`, `5MB`.

use std::time::Duration;

use crate::FormatError;

const TIME: [(&str, u64); 6] =
    [("w", 604_800_000), ("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];
const SIZE: [(&str, u64); 9] = [
    ("TB", 1_000_000_000_000),
    ("GB", 1_000_000_000),
    ("MB", 1_000_000),
    ("KB", 1000),
    ("B", 1),
    ("KiB", 1 << 10),
    ("MiB", 1 << 20),
    ("GiB", 1 << 30),
    ("TiB", 1 << 40),
];

fn split(text: &str) -> (&str, &str) {
    let text = text.trim();
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    (number, unit.trim_start())
}

fn scaled(number: &str, factor: u64) -> Option<u64> {
    let value = number.parse::<f64>().ok()? * factor as f64;
    (value < 9e15).then_some(value.round() as u64)
}

/// Reads a number followed by `ms`, `s`, `m`, `h`, `d` or `w`.
pub fn parse_duration(text: &str) -> Result<Duration, FormatError> {
    let (number, unit) = split(text);
    TIME.iter()
        .find(|(name, _)| *name == unit)
        .and_then(|(_, factor)| scaled(number, *factor))
        .map(Duration::from_millis)
        .ok_or_else(|| FormatError::invalid("duration", text, "write a number and a unit, as in 0s, 10m or 7d"))
}

/// The whole milliseconds of a duration, or as many as fit.
pub fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}

/// Writes a duration in the largest unit, up to days, that keeps it whole.
pub fn format_duration(duration: Duration) -> String {
    let millis = millis(duration);
    match TIME[1..].iter().find(|(_, factor)| millis >= *factor && millis.is_multiple_of(*factor)) {
        Some((unit, factor)) => format!("{}{unit}", millis / factor),
        None => "0s".to_owned(),
    }
}

/// Reads a number of bytes. `KB` is 1000 and `KiB` is 1024.
pub fn parse_size(text: &str) -> Result<u64, FormatError> {
    let (number, unit) = split(text);
    let unit = if unit.is_empty() { "B" } else { unit };
    SIZE.iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(unit))
        .and_then(|(_, factor)| scaled(number, *factor))
        .ok_or_else(|| FormatError::invalid("size", text, "write a number and a unit, as in 64KB or 5MB"))
}

/// Writes a size rounded for people to read.
pub fn format_size(bytes: u64) -> String {
    match SIZE[..4].iter().find(|(_, factor)| bytes >= *factor) {
        Some((unit, factor)) => format!("{:.1} {unit}", bytes as f64 / *factor as f64),
        None => format!("{bytes} B"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_round_trip() {
        for text in ["0s", "250ms", "90s", "10m", "36h", "7d"] {
            assert_eq!(format_duration(parse_duration(text).unwrap()), text);
        }
        assert_eq!(parse_duration("1.5h").unwrap(), Duration::from_secs(5400));
        for text in ["", "5", "-1s", "1y", "1M", "s", "1e30d", "99999999999999999999d"] {
            assert!(parse_duration(text).is_err(), "{text:?}");
        }
    }

    #[test]
    fn sizes_tell_decimal_from_binary() {
        assert_eq!(parse_size("5MB").unwrap(), 5_000_000);
        assert_eq!(parse_size("2 kib").unwrap(), 2048);
        assert_eq!(parse_size("17").unwrap(), 17);
        assert!(parse_size("5 parsecs").is_err());
        assert_eq!(format_size(1_250_000_000), "1.2 GB");
    }
}
