//! Lake-wide settings. Only those that an operator changed are stored.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::FormatError;
use crate::units::{parse_duration, parse_size};

/// What a setting is called, what it starts as and what it does.
#[derive(Debug)]
#[non_exhaustive]
pub struct SettingInfo {
    /// What it is set by, such as `grace`.
    pub name: &'static str,
    /// Its value until someone sets it, as a user would write it, such as `1h`.
    pub default: &'static str,
    /// What it does, in one line for people to read.
    pub about: &'static str,
    unit: Unit,
    least: u64,
    most: u64,
    range: &'static str,
}

#[derive(Debug)]
enum Unit {
    Count,
    Bytes,
    Millis,
    /// One of these words, whose place is its number.
    Choice(&'static [&'static str]),
    Text,
}

const INLINE_ROWS: SettingInfo = SettingInfo {
    name: "inline_rows",
    default: "1000",
    about: "A write of at most this many rows goes into the catalog until it is published; 0 is off",
    unit: Unit::Count,
    least: 0,
    most: 50_000,
    range: "from 0 to 50000",
};
const TARGET_FILE_SIZE: SettingInfo = SettingInfo {
    name: "target_file_size",
    default: "256MB",
    about: "A writer starts a new file at this size",
    unit: Unit::Bytes,
    least: 1000,
    most: 50_000_000_000,
    range: "from 1KB to 50GB",
};
const LEASE: SettingInfo = SettingInfo {
    name: "lease",
    default: "30s",
    about: "How long a silent process keeps its claims and its protection from GC",
    unit: Unit::Millis,
    least: 1000,
    most: 86_400_000,
    range: "from 1s to 1d",
};
const GRACE: SettingInfo =
    any_duration("grace", "1h", "How long GC leaves a file that is no longer needed, for outside engines");
const EVICT_AFTER: SettingInfo =
    any_duration("evict_after", "7d", "How long a derived result stays stored after a newer one is");
const KEY_LIFETIME: SettingInfo = any_duration("key_lifetime", "30d", "How long an idempotency key is remembered");

const COMPUTE: SettingInfo = SettingInfo {
    unit: Unit::Choice(&["anywhere", "workers"]),
    range: "anywhere or workers",
    ..any_duration("compute", "anywhere", "Whether readers compute derived versions too, or leave that to workers")
};
const AUDIT: SettingInfo = SettingInfo {
    unit: Unit::Choice(&["off", "on"]),
    range: "on or off",
    ..any_duration("audit", "off", "Whether reads and changes are audited; adding the first user turns it on")
};
const AUDIT_LIFETIME: SettingInfo = any_duration("audit_lifetime", "400d", "How long an audited event is kept");
const CHARGE: SettingInfo = SettingInfo {
    unit: Unit::Choice(&["nearest", "split"]),
    range: "nearest or split",
    ..any_duration(
        "charge",
        "nearest",
        "Whether the nearest holder pays for a file that its owner has let go, or all do",
    )
};
const PYTHON: SettingInfo = SettingInfo {
    unit: Unit::Text,
    least: 1,
    range: "a program's name or absolute path",
    ..any_duration("python", "python3", "The interpreter of Python transformations")
};
const PYTHON_MEMORY: SettingInfo = SettingInfo {
    unit: Unit::Bytes,
    least: 50_000_000,
    range: "at least 50MB",
    ..any_duration("python_memory", "4GB", "The memory that a Python transformation may use")
};
const PYTHON_TIMEOUT: SettingInfo = SettingInfo {
    least: 1000,
    range: "at least 1s",
    ..any_duration("python_timeout", "1h", "How long a Python transformation may run")
};

const fn any_duration(name: &'static str, default: &'static str, about: &'static str) -> SettingInfo {
    SettingInfo { name, default, about, unit: Unit::Millis, least: 0, most: u64::MAX, range: "a duration" }
}

impl SettingInfo {
    fn parse(&self, text: &str) -> Result<u64, FormatError> {
        let out_of_range = || FormatError::invalid("value", text, format!("{} is {}", self.name, self.range));
        let value = match self.unit {
            Unit::Count => text.parse().map_err(|_| out_of_range())?,
            Unit::Bytes => parse_size(text)?,
            Unit::Millis => crate::units::millis(parse_duration(text)?),
            Unit::Choice(words) => words.iter().position(|word| *word == text.trim()).ok_or_else(out_of_range)? as u64,
            Unit::Text if text.contains('/') && !text.starts_with('/') => return Err(out_of_range()),
            Unit::Text => text.trim().len() as u64,
        };
        if (self.least..=self.most).contains(&value) { Ok(value) } else { Err(out_of_range()) }
    }
}

/// The settings of a lake.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Settings(BTreeMap<String, String>);

impl Settings {
    /// Every setting.
    pub const ALL: &[SettingInfo] = &[
        AUDIT,
        AUDIT_LIFETIME,
        CHARGE,
        COMPUTE,
        EVICT_AFTER,
        GRACE,
        INLINE_ROWS,
        KEY_LIFETIME,
        LEASE,
        PYTHON,
        PYTHON_MEMORY,
        PYTHON_TIMEOUT,
        TARGET_FILE_SIZE,
    ];

    /// Finds a setting by name.
    pub fn info(name: &str) -> Result<&'static SettingInfo, FormatError> {
        Self::ALL.iter().find(|info| info.name == name).ok_or_else(|| FormatError::UnknownSetting {
            name: name.to_owned(),
            known: Self::ALL.iter().map(|info| info.name).collect::<Vec<_>>().join(", "),
        })
    }

    /// The value as it was written, or the default.
    pub fn text(&self, info: &SettingInfo) -> &str {
        self.0.get(info.name).map_or(info.default, String::as_str)
    }

    /// Checks and stores a value.
    #[doc(hidden)]
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), FormatError> {
        Self::info(name)?.parse(value)?;
        self.0.insert(name.to_owned(), value.trim().to_owned());
        Ok(())
    }

    fn number(&self, info: &SettingInfo) -> u64 {
        info.parse(self.text(info)).or_else(|_| info.parse(info.default)).unwrap_or(info.least)
    }

    #[doc(hidden)]
    pub fn inline_rows(&self) -> u64 {
        self.number(&INLINE_ROWS)
    }

    #[doc(hidden)]
    pub fn target_file_size(&self) -> u64 {
        self.number(&TARGET_FILE_SIZE)
    }

    #[doc(hidden)]
    pub fn lease(&self) -> Duration {
        Duration::from_millis(self.number(&LEASE))
    }

    #[doc(hidden)]
    pub fn grace(&self) -> Duration {
        Duration::from_millis(self.number(&GRACE))
    }

    #[doc(hidden)]
    pub fn evict_after(&self) -> Duration {
        Duration::from_millis(self.number(&EVICT_AFTER))
    }

    /// Whether only workers compute derived versions.
    #[doc(hidden)]
    pub fn leaves_to_workers(&self) -> bool {
        self.number(&COMPUTE) == 1
    }

    #[doc(hidden)]
    pub fn audits(&self) -> bool {
        self.number(&AUDIT) == 1
    }

    #[doc(hidden)]
    pub fn audit_lifetime(&self) -> Duration {
        Duration::from_millis(self.number(&AUDIT_LIFETIME))
    }

    /// Whether all the strong holders of a file share its charge.
    #[doc(hidden)]
    pub fn splits_charges(&self) -> bool {
        self.number(&CHARGE) == 1
    }

    #[doc(hidden)]
    pub fn python(&self) -> &str {
        self.text(&PYTHON)
    }

    #[doc(hidden)]
    pub fn python_memory(&self) -> u64 {
        self.number(&PYTHON_MEMORY)
    }

    #[doc(hidden)]
    pub fn python_timeout(&self) -> Duration {
        Duration::from_millis(self.number(&PYTHON_TIMEOUT))
    }

    #[doc(hidden)]
    pub fn key_lifetime(&self) -> Duration {
        Duration::from_millis(self.number(&KEY_LIFETIME))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_default_is_valid_and_bad_values_change_nothing() {
        let mut settings = Settings::default();
        for info in Settings::ALL {
            info.parse(info.default).unwrap();
        }
        for (name, value) in [("lease", "0s"), ("inline_rows", "-1"), ("grace", "soon"), ("colour", "red")] {
            assert!(settings.set(name, value).is_err(), "{name} = {value}");
        }
        assert_eq!(settings, Settings::default());
        settings.set("lease", "3s").unwrap();
        assert_eq!(settings.lease(), Duration::from_secs(3));
    }
}
