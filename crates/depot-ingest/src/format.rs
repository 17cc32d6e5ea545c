//! The formats of files, and how one is recognized.

use std::fmt;

/// The format of a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Format {
    /// Values between separators, which are commas when it is written.
    Csv,
    /// Values between tabs.
    Tsv,
    /// An array of objects, a sequence of them, or an array under a key.
    Json,
    /// One object on each line.
    #[serde(rename = "jsonl")]
    JsonLines,
    /// Apache Parquet, which brings its own types.
    Parquet,
    /// Arrow IPC, as a file or as a stream.
    Arrow,
    /// An Avro container. It is read, and not written.
    Avro,
    /// One sheet of a workbook.
    Xlsx,
    /// Each line of text is a row.
    Lines,
}

/// What a file is packed with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Packing {
    Gzip,
    Zstd,
}

const NAMES: [(Format, &[&str]); 9] = [
    (Format::Csv, &["csv", "psv"]),
    (Format::Tsv, &["tsv", "tab"]),
    (Format::Json, &["json", "geojson"]),
    (Format::JsonLines, &["jsonl", "ndjson", "geojsonl"]),
    (Format::Parquet, &["parquet", "pq", "parq"]),
    (Format::Arrow, &["arrow", "arrows", "feather", "ipc"]),
    (Format::Avro, &["avro"]),
    (Format::Xlsx, &["xlsx", "xlsm"]),
    (Format::Lines, &["lines", "log"]),
];

/// The extensions of text whose content tells its format.
pub(crate) const BY_CONTENT: [&str; 3] = ["txt", "dat", "data"];

impl Format {
    /// The format that an extension, or the name of a format, stands for.
    pub fn named(name: &str) -> Option<Self> {
        NAMES.iter().find(|(_, names)| names.iter().any(|it| it.eq_ignore_ascii_case(name))).map(|it| it.0)
    }

    pub(crate) fn all() -> impl Iterator<Item = Self> {
        NAMES.iter().map(|it| it.0)
    }

    /// The binary format that starts so.
    pub(crate) fn starting(start: &[u8]) -> Option<Self> {
        Some(match start {
            // The first page's header, or an empty file's footer, starts with a 32-bit field.
            [b'P', b'A', b'R', b'1', 0x15, ..] => Self::Parquet,
            [b'A', b'R', b'R', b'O', b'W', b'1', 0, ..] | [0xff, 0xff, 0xff, 0xff, ..] => Self::Arrow,
            [b'O', b'b', b'j', 1, ..] => Self::Avro,
            [b'P', b'K', 3, 4, ..] => Self::Xlsx,
            _ => return None,
        })
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(NAMES.iter().find(|it| it.0 == *self).map_or("", |it| it.1[0]))
    }
}

impl Packing {
    pub fn starting(start: &[u8]) -> Option<Self> {
        match start {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            _ => None,
        }
    }
}

/// The extension of a name, in lower case, and the packing that a further one stands for.
pub(crate) fn extension(name: &str) -> (String, Option<Packing>) {
    let name = name.rsplit(['/', '\\']).next().unwrap_or(name).to_lowercase();
    let (stem, packing) = match name.rsplit_once('.') {
        Some((stem, "gz" | "gzip")) => (stem, Some(Packing::Gzip)),
        Some((stem, "zst" | "zstd")) => (stem, Some(Packing::Zstd)),
        _ => (name.as_str(), None),
    };
    (stem.rsplit_once('.').map_or("", |it| it.1).to_owned(), packing)
}

/// The name of the format that an extension stands for, whether Depot knows it or not.
pub(crate) fn canonical(extension: &str) -> String {
    Format::named(extension).map_or_else(|| extension.to_lowercase(), |format| format.to_string())
}

/// Whether a file with this name is meant to hold rows.
pub(crate) fn is_tabular(name: &str) -> bool {
    let (extension, _) = extension(name);
    Format::named(&extension).is_some() || BY_CONTENT.contains(&extension.as_str())
}
