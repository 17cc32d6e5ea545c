//! The mapping between Depot's types and Arrow's.
//!
//! Each Depot type has one Arrow type. Several Arrow types share a Depot type when one can hold
//! the others' values.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field as ArrowField, Schema as ArrowSchema, TimeUnit};

use crate::{Field, FieldId, FormatError, Schema, Type};

/// The Arrow metadata key under which Parquet readers and writers pass a field id.
pub const FIELD_ID_KEY: &str = "PARQUET:field_id";

const EXTENSION_KEY: &str = "ARROW:extension:name";
const UUID: &str = "arrow.uuid";
const JSON: &str = "arrow.json";

/// Whether Arrow fields carry their ids. Files need them; query plans compare types with their
/// metadata, and are better off without.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FieldIds {
    /// Each field, nested ones too, has its id in its metadata under `PARQUET:field_id`.
    With,
    /// No field has its id in its metadata.
    Without,
}

impl Schema {
    /// The Arrow schema of the rows.
    pub fn to_arrow(&self, ids: FieldIds) -> Arc<ArrowSchema> {
        Arc::new(ArrowSchema::new(self.fields.iter().map(|field| field.to_arrow(ids)).collect::<Vec<_>>()))
    }

    /// The same schema, with NULL allowed in every column.
    #[must_use]
    #[doc(hidden)]
    pub fn nullable(mut self) -> Self {
        self.fields.iter_mut().for_each(|field| field.nullable = true);
        self
    }

    /// The schema that stores these Arrow columns, with field ids from 1.
    pub fn from_arrow(schema: &ArrowSchema) -> Result<Self, FormatError> {
        let fields = schema.fields().iter().map(|field| Field::from_arrow(field)).collect::<Result<_, _>>()?;
        let mut schema = Schema::new(fields);
        schema.inherit_ids(None, FieldId(0));
        schema.validate()?;
        Ok(schema)
    }
}

impl Field {
    /// The field of a file that Depot wrote, with the ids and the nullability that it has there.
    #[doc(hidden)]
    pub fn from_stored(stored: &ArrowField) -> Result<Self, FormatError> {
        let id = stored.metadata().get(FIELD_ID_KEY).and_then(|id| id.parse().ok());
        let id = FieldId(id.ok_or_else(|| FormatError::Malformed(format!("field {:?} has no id", stored.name())))?);
        let part = |field: &ArrowField| Self::from_stored(field).map(Box::new);
        let kind = match stored.data_type() {
            DataType::Struct(parts) => {
                Type::Struct(parts.iter().map(|it| Self::from_stored(it)).collect::<Result<_, _>>()?)
            }
            DataType::List(element) => Type::List(part(element)?),
            DataType::Map(pair, _)
                if let DataType::Struct(parts) = pair.data_type()
                    && parts.len() == 2 =>
            {
                Type::Map { key: part(&parts[0])?, value: part(&parts[1])? }
            }
            _ => Self::from_arrow(stored)?.kind,
        };
        Ok(Self::new(id, stored.name(), kind, stored.is_nullable()))
    }

    /// The Arrow field of a top-level column. Its text and binary are views, which scan faster.
    pub fn to_arrow(&self, ids: FieldIds) -> ArrowField {
        let field = self.to_nested_arrow(ids);
        match field.data_type() {
            DataType::Utf8 => field.with_data_type(DataType::Utf8View),
            DataType::Binary => field.with_data_type(DataType::BinaryView),
            _ => field,
        }
    }

    fn to_nested_arrow(&self, ids: FieldIds) -> ArrowField {
        let mut metadata = HashMap::new();
        if ids == FieldIds::With {
            metadata.insert(FIELD_ID_KEY.to_owned(), self.id.to_string());
        }
        let extension = match self.kind {
            Type::Uuid => Some(UUID),
            Type::Json => Some(JSON),
            _ => None,
        };
        if let Some(name) = extension {
            metadata.insert(EXTENSION_KEY.to_owned(), name.to_owned());
        }
        if self.kind == Type::Json {
            metadata.insert("ARROW:extension:metadata".to_owned(), String::new());
        }
        ArrowField::new(&self.name, self.kind.to_arrow(ids), self.nullable).with_metadata(metadata)
    }

    /// The field that stores an Arrow field. Its ids are yet to be given.
    pub fn from_arrow(field: &ArrowField) -> Result<Self, FormatError> {
        let kind = match (Type::from_arrow(field.name(), field.data_type())?, field.extension_type_name()) {
            (Type::Binary, Some(UUID)) => Type::Uuid,
            (Type::Text, Some(JSON)) => Type::Json,
            (kind, _) => kind,
        };
        Ok(Field::new(FieldId(0), field.name(), kind, field.is_nullable() || field.data_type().is_null()))
    }
}

impl Type {
    fn to_arrow(&self, ids: FieldIds) -> DataType {
        let utc = || Some(Arc::from("UTC"));
        match self {
            Type::Boolean => DataType::Boolean,
            Type::Int8 => DataType::Int8,
            Type::Int16 => DataType::Int16,
            Type::Int32 => DataType::Int32,
            Type::Int64 => DataType::Int64,
            Type::Uint8 => DataType::UInt8,
            Type::Uint16 => DataType::UInt16,
            Type::Uint32 => DataType::UInt32,
            Type::Uint64 => DataType::UInt64,
            Type::Float32 => DataType::Float32,
            Type::Float64 => DataType::Float64,
            Type::Decimal { precision, scale } => DataType::Decimal128(*precision, scale.cast_signed()),
            Type::Text | Type::Json => DataType::Utf8,
            Type::Binary => DataType::Binary,
            Type::Date => DataType::Date32,
            Type::Time => DataType::Time64(TimeUnit::Microsecond),
            Type::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
            Type::TimestampTz => DataType::Timestamp(TimeUnit::Microsecond, utc()),
            Type::TimestampNs => DataType::Timestamp(TimeUnit::Nanosecond, None),
            Type::TimestampTzNs => DataType::Timestamp(TimeUnit::Nanosecond, utc()),
            Type::Uuid => DataType::FixedSizeBinary(16),
            Type::Struct(fields) => DataType::Struct(fields.iter().map(|field| field.to_nested_arrow(ids)).collect()),
            Type::List(element) => DataType::List(Arc::new(element.to_nested_arrow(ids))),
            Type::Map { key, value } => {
                let pair = DataType::Struct(vec![key.to_nested_arrow(ids), value.to_nested_arrow(ids)].into());
                DataType::Map(Arc::new(ArrowField::new("key_value", pair, false)), false)
            }
        }
    }

    fn from_arrow(column: &str, found: &DataType) -> Result<Self, FormatError> {
        let unsupported = || FormatError::UnsupportedType { column: column.to_owned(), found: found.to_string() };
        let child = |field: &ArrowField, name: &str, nullable: bool| {
            let field = Field::from_arrow(&field.clone().with_name(column))?;
            Ok::<_, FormatError>(Box::new(Field::new(FieldId(0), name, field.kind, nullable)))
        };
        Ok(match found {
            DataType::Boolean => Type::Boolean,
            DataType::Int8 => Type::Int8,
            DataType::Int16 => Type::Int16,
            DataType::Int32 => Type::Int32,
            DataType::Int64 => Type::Int64,
            DataType::UInt8 => Type::Uint8,
            DataType::UInt16 => Type::Uint16,
            DataType::UInt32 => Type::Uint32,
            DataType::UInt64 => Type::Uint64,
            DataType::Float16 | DataType::Float32 => Type::Float32,
            DataType::Float64 => Type::Float64,
            DataType::Decimal32(precision, scale)
            | DataType::Decimal64(precision, scale)
            | DataType::Decimal128(precision, scale)
            | DataType::Decimal256(precision @ ..=38, scale) => {
                let whole_digits = if *scale < 0 { scale.unsigned_abs() } else { 0 };
                Type::Decimal {
                    precision: precision.saturating_add(whole_digits),
                    scale: (*scale).max(0).unsigned_abs(),
                }
            }
            // A column of nothing but NULL says nothing about its type; text refuses no later value.
            DataType::Null | DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => Type::Text,
            DataType::Binary | DataType::LargeBinary | DataType::BinaryView | DataType::FixedSizeBinary(_) => {
                Type::Binary
            }
            DataType::Date32 | DataType::Date64 => Type::Date,
            DataType::Time32(_) | DataType::Time64(_) => Type::Time,
            DataType::Timestamp(TimeUnit::Nanosecond, None) => Type::TimestampNs,
            DataType::Timestamp(TimeUnit::Nanosecond, Some(_)) => Type::TimestampTzNs,
            DataType::Timestamp(_, None) => Type::Timestamp,
            DataType::Timestamp(_, Some(_)) => Type::TimestampTz,
            DataType::Dictionary(_, values) => Type::from_arrow(column, values)?,
            DataType::RunEndEncoded(_, values) => Type::from_arrow(column, values.data_type())?,
            DataType::Struct(fields) => {
                let nullable = |field: &ArrowField| Field::from_arrow(&field.clone().with_nullable(true));
                Type::Struct(fields.iter().map(|field| nullable(field)).collect::<Result<_, _>>()?)
            }
            DataType::List(element)
            | DataType::LargeList(element)
            | DataType::ListView(element)
            | DataType::LargeListView(element)
            | DataType::FixedSizeList(element, _) => Type::List(child(element, "element", true)?),
            DataType::Map(pair, _) => match pair.data_type() {
                DataType::Struct(parts) if parts.len() == 2 => {
                    Type::Map { key: child(&parts[0], "key", false)?, value: child(&parts[1], "value", true)? }
                }
                _ => return Err(unsupported()),
            },
            _ => return Err(unsupported()),
        })
    }
}
