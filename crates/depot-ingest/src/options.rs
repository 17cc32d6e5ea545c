//! What a person can say about files, in place of a guess.

use std::collections::BTreeMap;

use depot_core::Type;
use serde::{Deserialize, Serialize};

use crate::Format;
use crate::notes::Notes;

/// The flags that hold for later deliveries too.
const LASTING: [&str; 8] = ["encoding", "header-rows", "date-format", "decimal", "null", "sheet", "records", "rename"];
/// The flags that overrule a file if they were given, and otherwise only settle what it leaves open.
const FIRM: [&str; 5] = ["date-format", "decimal", "encoding", "header-rows", "records"];
/// The guesses that hold for one file, and not for those that came with it.
const OF_ONE_FILE: [&str; 3] = ["header-rows", "records", "sheet"];

/// What stands between the whole part of a number and its fraction.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum DecimalMark {
    /// As in `1,234.5`.
    #[default]
    Point,
    /// As in `1.234,5`.
    Comma,
}

/// How to read files. Whatever is absent is worked out from them.
///
/// For serde, `format` is `input_format`, the separator and the quote are text, and `types` is left out.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ReadOptions {
    /// The format of all the files, whatever their names and first bytes say.
    #[serde(rename = "input_format")]
    pub format: Option<Format>,
    /// A label such as `utf-16le` or `shift_jis`.
    pub encoding: Option<String>,
    /// The character between values. A space stands for any run of spaces and tabs.
    #[serde(with = "separator")]
    pub separator: Option<u8>,
    /// The character around values. `Some(None)` says that nothing is quoted.
    #[serde(with = "quote")]
    pub quote: Option<Option<u8>>,
    /// The lines above the header.
    pub skip: Option<u64>,
    /// The rows of the header. With 0, the columns go by their places.
    pub header_rows: Option<usize>,
    /// The rows at the end that are not data.
    pub skip_footer: Option<usize>,
    /// `dmy`, `mdy`, `ymd`, `excel` for serial numbers, or a pattern such as `%d/%m/%Y` or `DD/MM/YYYY`.
    pub date_format: Option<String>,
    /// What starts the fraction of a number.
    pub decimal: Option<DecimalMark>,
    /// The texts that are NULL in any column. With any given, no others are in a text column.
    pub nulls: Vec<String>,
    /// A sheet's name, or its number from 1.
    pub sheet: Option<String>,
    /// The keys above the records of a JSON document, joined by points. `.` is the document itself.
    pub records: Option<String>,
    /// The types of some columns, by their names after `renames`.
    #[serde(skip)]
    pub types: Vec<(String, Type)>,
    /// A name in the files, and the one that it stands for.
    pub renames: Vec<(String, String)>,
    /// How many times its size a large file may decompress to.
    pub max_expansion: Option<u64>,
    /// What earlier deliveries have settled. It counts only where these files leave the question open.
    #[serde(skip)]
    pub(crate) remembered: BTreeMap<String, String>,
}

/// A separator as text of one character.
mod separator {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn byte<E: Error>(text: &str) -> Result<u8, E> {
        match text.as_bytes() {
            [byte] if !matches!(byte, b'\n' | b'\r') => Ok(*byte),
            _ => Err(E::custom(format!("a separator or a quote is one ASCII character, and not {text:?}"))),
        }
    }

    pub fn serialize<S: Serializer>(separator: &Option<u8>, to: S) -> Result<S::Ok, S::Error> {
        separator.map(char::from).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u8>, D::Error> {
        Option::<String>::deserialize(from)?.as_deref().map(byte).transpose()
    }
}

/// A quote as text of one character, or as empty text for none.
mod quote {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(quote: &Option<Option<u8>>, to: S) -> Result<S::Ok, S::Error> {
        quote.map(|it| it.map(char::from).into_iter().collect::<String>()).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Option<u8>>, D::Error> {
        Ok(match Option::<String>::deserialize(from)?.as_deref() {
            None => None,
            Some("") => Some(None),
            Some(text) => Some(Some(super::separator::byte::<D::Error>(text)?)),
        })
    }
}

impl ReadOptions {
    pub(crate) fn recalled(&self, flag: &str) -> Option<&str> {
        self.remembered.get(flag).map(String::as_str)
    }

    /// The options that were given, by the names of their flags.
    fn given(&self) -> BTreeMap<String, String> {
        let character = |byte: u8| char::from(byte).to_string();
        let renames = (!self.renames.is_empty()).then(|| serde_json::json!(self.renames).to_string());
        let all = [
            ("input-format", self.format.map(|it| it.to_string())),
            ("encoding", self.encoding.clone()),
            ("separator", self.separator.map(character)),
            ("quote", self.quote.map(|it| it.map(character).unwrap_or_default())),
            ("skip", self.skip.map(|it| it.to_string())),
            ("header-rows", self.header_rows.map(|it| it.to_string())),
            ("skip-footer", self.skip_footer.map(|it| it.to_string())),
            ("date-format", self.date_format.clone()),
            ("decimal", self.decimal.map(|it| if it == DecimalMark::Comma { "," } else { "." }.to_owned())),
            ("null", (!self.nulls.is_empty()).then(|| serde_json::json!(self.nulls).to_string())),
            ("sheet", self.sheet.clone()),
            ("records", self.records.clone()),
            ("rename", renames),
            ("max-expansion", self.max_expansion.map(|it| it.to_string())),
        ];
        all.into_iter().filter_map(|(flag, value)| Some((flag.to_owned(), value?))).collect()
    }

    /// Those of them that a dataset remembers.
    pub(crate) fn lasting(&self) -> impl Iterator<Item = (String, String)> {
        self.given().into_iter().filter(|(flag, _)| LASTING.contains(&flag.as_str()))
    }

    /// The options for a later delivery. One that cuts rows off is never carried over, since it could lose data.
    pub(crate) fn recalling(&self, remembered: &BTreeMap<String, String>) -> Self {
        let mut options = Self { remembered: remembered.clone(), ..self.clone() };
        let list = |flag: &str| remembered.get(flag).map_or("[]", String::as_str);
        if options.nulls.is_empty() {
            options.nulls = serde_json::from_str(list("null")).unwrap_or_default();
        }
        if options.renames.is_empty() {
            options.renames = serde_json::from_str(list("rename")).unwrap_or_default();
        }
        options
    }

    /// What is stored with the raw file at `path`, so that it reads alone as it did among the others.
    pub(crate) fn for_raw(&self, path: &str, notes: &Notes) -> BTreeMap<String, String> {
        let (mut stored, given) = (notes.remembered.clone(), self.given());
        stored.retain(|key, _| !key.contains(':') && key != "raw-format" && !OF_ONE_FILE.contains(&key.as_str()));
        stored.extend(notes.layouts.get(path).cloned().unwrap_or_default());
        let firm: Vec<&str> = FIRM.into_iter().filter(|flag| given.contains_key(*flag)).collect();
        stored.extend((!firm.is_empty()).then(|| ("given".to_owned(), firm.join(" "))));
        stored.extend(given);
        stored
    }

    /// The options with which a raw file was taken. The rest is guessed at each read, so a change to a guess must not
    /// reach the files that are stored already.
    pub(crate) fn of_raw(stored: &BTreeMap<String, String>) -> Self {
        let text = |flag: &str| stored.get(flag).cloned();
        let firm = |flag: &str| text(flag).filter(|_| stored.get("given").is_some_and(|flags| flags.contains(flag)));
        let given = Self {
            date_format: firm("date-format"),
            decimal: firm("decimal").map(|it| if it == "," { DecimalMark::Comma } else { DecimalMark::Point }),
            format: stored.get("input-format").and_then(|name| Format::named(name)),
            encoding: firm("encoding"),
            separator: text("separator").and_then(|it| it.bytes().next()),
            quote: text("quote").map(|it| it.bytes().next()),
            skip: text("skip").and_then(|it| it.parse().ok()),
            header_rows: firm("header-rows").and_then(|it| it.parse().ok()),
            skip_footer: text("skip-footer").and_then(|it| it.parse().ok()),
            records: firm("records"),
            max_expansion: text("max-expansion").and_then(|it| it.parse().ok()),
            ..Self::default()
        };
        given.recalling(stored)
    }
}
