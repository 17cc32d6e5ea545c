//! What a schema asks of writers: constraints, and how rows are arranged and encoded.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Field, FieldId, FormatError, Schema, Type, check_word};

/// One key of the order in which writers arrange rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct SortField {
    /// The top-level column to sort by, which is not nested.
    pub source: FieldId,
    /// The greatest value comes first.
    pub descending: bool,
    /// NULL comes before every value, whichever the direction.
    pub nulls_first: bool,
}

/// A rule that every row of a version meets.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Constraint {
    /// No two rows without a NULL in `fields` are equal in them.
    Unique {
        /// No other constraint of the schema has this name.
        name: String,
        /// The columns of the key: at least one, and none of them nested.
        fields: Vec<FieldId>,
        /// It is the table's one primary key, whose columns are all NOT NULL.
        primary: bool,
    },
    /// `sql` is true or NULL. `columns` binds the names in it to fields.
    Check {
        /// No other constraint of the schema has this name.
        name: String,
        /// The condition, with the names that its columns had when it was added.
        sql: String,
        /// The column that each of those names means, whatever it is called now.
        columns: BTreeMap<String, FieldId>,
    },
}

impl Constraint {
    /// Its name, which no other constraint of the schema has.
    pub fn name(&self) -> &str {
        let (Constraint::Unique { name, .. } | Constraint::Check { name, .. }) = self;
        name
    }

    /// The columns that it is about.
    pub fn fields(&self) -> Vec<FieldId> {
        match self {
            Constraint::Unique { fields, .. } => fields.clone(),
            Constraint::Check { columns, .. } => columns.values().copied().collect(),
        }
    }

    /// `PRIMARY KEY`, `UNIQUE` or `CHECK`.
    pub fn kind(&self) -> &'static str {
        match self {
            Constraint::Unique { primary: true, .. } => "PRIMARY KEY",
            Constraint::Unique { .. } => "UNIQUE",
            Constraint::Check { .. } => "CHECK",
        }
    }
}

/// The codec of a table's files.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Compression {
    /// Pages are not compressed.
    None,
    /// Parquet's `SNAPPY`.
    Snappy,
    /// Parquet's `LZ4_RAW`, not its deprecated `LZ4`.
    Lz4,
    /// Parquet's `GZIP`.
    Gzip,
    /// With a level from 1 to 22.
    Zstd(u8),
}

impl FromStr for Compression {
    type Err = FormatError;

    fn from_str(text: &str) -> Result<Self, FormatError> {
        Ok(match text.trim().to_lowercase().as_str() {
            "none" | "uncompressed" => Self::None,
            "snappy" => Self::Snappy,
            "lz4" => Self::Lz4,
            "gzip" => Self::Gzip,
            "zstd" => Self::Zstd(1),
            other => {
                let level = other.strip_prefix("zstd(").and_then(|rest| rest.strip_suffix(')')?.parse().ok());
                let known = "the choices are zstd, zstd(1) to zstd(22), snappy, lz4, gzip and none";
                let level = level.filter(|level| (1..=22).contains(level));
                Self::Zstd(level.ok_or_else(|| FormatError::invalid("compression", text, known))?)
            }
        })
    }
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::None => "none",
            Self::Snappy => "snappy",
            Self::Lz4 => "lz4",
            Self::Gzip => "gzip",
            Self::Zstd(level) => return write!(f, "zstd({level})"),
        })
    }
}

impl Schema {
    /// The names of some columns, with commas between them.
    #[doc(hidden)]
    pub fn names_of(&self, ids: &[FieldId]) -> String {
        ids.iter().filter_map(|id| Some(self.field(*id)?.name.as_str())).collect::<Vec<_>>().join(", ")
    }

    /// The partitioning for people to read, one level each.
    #[doc(hidden)]
    pub fn partitioning_texts(&self) -> Vec<String> {
        self.partitioning.iter().map(|it| it.transform.call(&self.names_of(&[it.source]))).collect()
    }

    /// The sort order for people to read, one key each.
    #[doc(hidden)]
    pub fn sort_texts(&self) -> Vec<String> {
        let text = |key: &SortField| {
            let order = match (key.descending, key.nulls_first) {
                (false, false) => "",
                (false, true) => " NULLS FIRST",
                (true, true) => " DESC",
                (true, false) => " DESC NULLS LAST",
            };
            self.names_of(&[key.source]) + order
        };
        self.sort.iter().map(text).collect()
    }

    /// A constraint for people to read. A check keeps the names that its columns had when it was added.
    #[doc(hidden)]
    pub fn constraint_text(&self, constraint: &Constraint) -> String {
        match constraint {
            Constraint::Unique { fields, .. } => format!("{} ({})", constraint.kind(), self.names_of(fields)),
            Constraint::Check { sql, columns, .. } => {
                let renamed = columns.iter().filter_map(|(then, id)| {
                    let now = &self.field(*id)?.name;
                    (now.to_lowercase() != then.to_lowercase()).then(|| format!(", where {then} is now {now}"))
                });
                format!("CHECK ({sql}){}", renamed.collect::<String>())
            }
        }
    }

    pub(crate) fn named_by_rules(&mut self) -> impl Iterator<Item = &mut FieldId> {
        let constrained = self.constraints.iter_mut().flat_map(|constraint| match constraint {
            Constraint::Unique { fields, .. } => fields.iter_mut().collect::<Vec<_>>(),
            Constraint::Check { columns, .. } => columns.values_mut().collect(),
        });
        (self.partitioning.iter_mut().map(|it| &mut it.source))
            .chain(self.sort.iter_mut().map(|it| &mut it.source))
            .chain(&mut self.bloom_filters)
            .chain(constrained)
    }

    /// Columns that are not nested, and each there once.
    fn plain_columns(&self, ids: &[FieldId], role: &str) -> Result<Vec<&Field>, FormatError> {
        let mut seen = HashSet::new();
        let column = |id: &FieldId| match self.field(*id) {
            None => refuse(format!("field {id}, which is in {role}, is not a column")),
            Some(it) if it.kind.is_nested() => {
                refuse(format!("column {:?} is nested, so it cannot be in {role}", it.name))
            }
            Some(it) if !seen.insert(*id) => refuse(format!("column {:?} is in {role} twice", it.name)),
            Some(it) => Ok(it),
        };
        ids.iter().map(column).collect()
    }

    pub(crate) fn validate_rules(&self) -> Result<(), FormatError> {
        for (place, level) in self.partitioning.iter().enumerate() {
            for field in self.plain_columns(&[level.source], "the partitioning")? {
                let call = level.transform.call(&field.name);
                if !level.transform.accepts(&field.kind) {
                    return refuse(format!("cannot partition by {call}, where {} is {}", field.name, field.kind));
                }
                if self.partitioning[..place].contains(level) {
                    return refuse(format!("{call} is in the partitioning twice"));
                }
            }
        }
        self.plain_columns(&self.sort.iter().map(|key| key.source).collect::<Vec<_>>(), "the sort order")?;
        let filtered = self.plain_columns(&self.bloom_filters, "the Bloom filters")?;
        // A filter tells 0.0 from -0.0, which are equal.
        if let Some(flag) =
            filtered.iter().find(|field| matches!(field.kind, Type::Boolean | Type::Float32 | Type::Float64))
        {
            return refuse(format!("column {:?} is {}, so it cannot have a Bloom filter", flag.name, flag.kind));
        }
        if let Some(compression) = self.compression {
            compression.to_string().parse::<Compression>()?;
        }
        let (mut names, mut has_primary) = (HashSet::new(), false);
        for constraint in &self.constraints {
            check_word("constraint name", constraint.name())?;
            if !names.insert(constraint.name()) {
                return refuse(format!("there is a constraint {:?} already", constraint.name()));
            }
            let ids = constraint.fields();
            let Constraint::Unique { primary, .. } = constraint else {
                if ids.iter().any(|id| self.field(*id).is_none()) {
                    return refuse(format!("the check {:?} names a field that is not a column", constraint.name()));
                }
                continue;
            };
            let columns = self.plain_columns(&ids, "a key")?;
            if columns.is_empty() {
                return refuse("a key needs at least one column".into());
            }
            if *primary && std::mem::replace(&mut has_primary, true) {
                return refuse("a table can have only one primary key".into());
            }
            if let Some(field) = columns.iter().find(|field| *primary && field.nullable) {
                return refuse(format!("column {:?} is in the primary key, so it must be NOT NULL", field.name));
            }
        }
        Ok(())
    }
}

fn refuse<T>(reason: String) -> Result<T, FormatError> {
    Err(FormatError::Malformed(reason))
}
