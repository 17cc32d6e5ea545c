//! The closed list of column types.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{FieldId, Scalar};

/// The type of a field.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Type {
    /// True or false: `BOOLEAN`.
    Boolean,
    /// A signed integer of 8 bits: `TINYINT`.
    Int8,
    /// A signed integer of 16 bits: `SMALLINT`.
    Int16,
    /// A signed integer of 32 bits: `INT`.
    Int32,
    /// A signed integer of 64 bits: `BIGINT`.
    Int64,
    /// An unsigned integer of 8 bits: `TINYINT UNSIGNED`.
    Uint8,
    /// An unsigned integer of 16 bits: `SMALLINT UNSIGNED`.
    Uint16,
    /// An unsigned integer of 32 bits: `INT UNSIGNED`.
    Uint32,
    /// An unsigned integer of 64 bits: `BIGINT UNSIGNED`.
    Uint64,
    /// An IEEE 754 float of 32 bits: `REAL`.
    Float32,
    /// An IEEE 754 float of 64 bits: `DOUBLE`.
    Float64,
    /// An exact number with a fixed count of decimal places.
    Decimal {
        /// How many digits it has in all, from 1 to 38.
        precision: u8,
        /// How many of them are after the point, from 0 to `precision`.
        scale: u8,
    },
    /// UTF-8 with no declared length: `VARCHAR`.
    Text,
    /// Bytes with no declared length: `BYTEA`.
    Binary,
    /// Days since 1970-01-01.
    Date,
    /// Microseconds since midnight.
    Time,
    /// Microseconds, with no zone.
    Timestamp,
    /// Microseconds, in UTC.
    TimestampTz,
    /// Nanoseconds since 1970, with no zone.
    TimestampNs,
    /// Nanoseconds since 1970, in UTC.
    TimestampTzNs,
    /// 16 bytes, in the order in which they are spelled.
    Uuid,
    /// The text of one JSON value.
    Json,
    /// Named fields, of which there is at least one.
    Struct(Vec<Field>),
    /// Any number of values of one field, which is named `element`.
    List(Box<Field>),
    /// Pairs in the order in which they were written. The keys need not be sorted or distinct.
    Map {
        /// The field named `key`, which may not be nullable.
        key: Box<Field>,
        /// The field named `value`.
        value: Box<Field>,
    },
}

/// A column, or a part of a nested one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Field {
    /// What files know it by, so that a rename rewrites nothing. It is unique in its schema, nested fields included.
    pub id: FieldId,
    /// It is not empty, and is unique among its siblings. Letter case is kept.
    pub name: String,
    /// The type of its values.
    #[serde(rename = "type")]
    pub kind: Type,
    /// Whether it may be NULL.
    pub nullable: bool,
    /// The value in files that were written without this field. Absent means NULL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub initial_default: Option<Scalar>,
    /// The SQL expression for new rows that give no value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub write_default: Option<String>,
    /// What it means, in the words of its users.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub comment: Option<String>,
}

impl Field {
    /// A field with no default and no comment.
    pub fn new(id: FieldId, name: impl Into<String>, kind: Type, nullable: bool) -> Self {
        Self { id, name: name.into(), kind, nullable, initial_default: None, write_default: None, comment: None }
    }

    /// Calls `visit` on this field and on every field inside it.
    #[doc(hidden)]
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Field)) {
        visit(self);
        for child in self.kind.children() {
            child.walk(visit);
        }
    }
}

impl Type {
    /// The fields directly inside a nested type.
    pub fn children(&self) -> Vec<&Field> {
        match self {
            Type::Struct(fields) => fields.iter().collect(),
            Type::List(element) => vec![element],
            Type::Map { key, value } => vec![key, value],
            _ => Vec::new(),
        }
    }

    /// The fields directly inside a nested type, to change.
    #[doc(hidden)]
    pub fn children_mut(&mut self) -> Vec<&mut Field> {
        match self {
            Type::Struct(fields) => fields.iter_mut().collect(),
            Type::List(element) => vec![element],
            Type::Map { key, value } => vec![key, value],
            _ => Vec::new(),
        }
    }

    /// Whether this is a struct, a list or a map.
    pub fn is_nested(&self) -> bool {
        matches!(self, Type::Struct(_) | Type::List(_) | Type::Map { .. })
    }
}

/// The type by its SQL name. The names of struct fields are not quoted.
impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Type::Boolean => "BOOLEAN",
            Type::Int8 => "TINYINT",
            Type::Int16 => "SMALLINT",
            Type::Int32 => "INT",
            Type::Int64 => "BIGINT",
            Type::Uint8 => "TINYINT UNSIGNED",
            Type::Uint16 => "SMALLINT UNSIGNED",
            Type::Uint32 => "INT UNSIGNED",
            Type::Uint64 => "BIGINT UNSIGNED",
            Type::Float32 => "REAL",
            Type::Float64 => "DOUBLE",
            Type::Text => "VARCHAR",
            Type::Binary => "BYTEA",
            Type::Date => "DATE",
            Type::Time => "TIME",
            Type::Timestamp => "TIMESTAMP",
            Type::TimestampTz => "TIMESTAMPTZ",
            Type::TimestampNs => "TIMESTAMP(9)",
            Type::TimestampTzNs => "TIMESTAMPTZ(9)",
            Type::Uuid => "UUID",
            Type::Json => "JSON",
            Type::Decimal { precision, scale } => return write!(f, "DECIMAL({precision}, {scale})"),
            Type::List(element) => return write!(f, "{}[]", element.kind),
            Type::Map { key, value } => return write!(f, "MAP({}, {})", key.kind, value.kind),
            Type::Struct(fields) => {
                let parts: Vec<String> = fields.iter().map(|field| format!("{} {}", field.name, field.kind)).collect();
                return write!(f, "STRUCT<{}>", parts.join(", "));
            }
        })
    }
}
