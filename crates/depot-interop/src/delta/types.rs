//! Types between Depot and Delta.

use delta_kernel::engine::arrow_conversion::TryIntoArrow;
use delta_kernel::schema::{DataType, StructType};
use depot_core::{Field, Schema, Type};
use serde_json::{Value, json};

use crate::error::At;
use crate::{Error, Result};

fn has_variant(kind: &DataType) -> bool {
    match kind {
        DataType::Variant(_) => true,
        DataType::Struct(fields) => fields.fields().any(|field| has_variant(field.data_type())),
        DataType::Array(list) => has_variant(list.element_type()),
        DataType::Map(map) => has_variant(map.key_type()) || has_variant(map.value_type()),
        DataType::Primitive(_) => false,
    }
}

pub(super) fn from_delta(schema: &StructType) -> Result<Schema> {
    if let Some(field) = schema.fields().find(|field| has_variant(field.data_type())) {
        return Err(Error::column("Depot", field.name(), "it has no VARIANT type"));
    }
    let arrow: arrow::datatypes::Schema = schema.try_into_arrow().reading("the Delta schema")?;
    Ok(Schema::from_arrow(&arrow).map_err(depot_core::Error::from)?.nullable())
}

/// Gives each field a type that Delta has and that holds all its values, and gives Delta's JSON for them.
pub(super) fn to_delta(fields: &mut [Field], prefix: &str) -> Result<Value> {
    let (mut described, mut names) = (Vec::new(), std::collections::HashSet::new());
    for field in fields {
        if !names.insert(field.name.to_lowercase()) {
            return Err(Error::column(
                "Delta",
                format!("{prefix}{}", field.name),
                "another has the same name but for letter case",
            ));
        }
        let metadata = field.comment.as_ref().map_or(json!({}), |comment| json!({"comment": comment}));
        described
            .push(json!({"name": field.name, "type": carry(field, prefix)?, "nullable": true, "metadata": metadata}));
    }
    Ok(json!({"type": "struct", "fields": described}))
}

fn carry(field: &mut Field, prefix: &str) -> Result<Value> {
    let path = format!("{prefix}{}", field.name);
    let inner = format!("{path}.");
    field.kind = match &field.kind {
        Type::Uint8 => Type::Int16,
        Type::Uint16 => Type::Int32,
        Type::Uint32 => Type::Int64,
        Type::Uint64 => Type::Decimal { precision: 20, scale: 0 },
        Type::Uuid | Type::Json => Type::Text,
        same => same.clone(),
    };
    Ok(json!(match &mut field.kind {
        Type::Boolean => "boolean",
        Type::Int8 => "byte",
        Type::Int16 => "short",
        Type::Int32 => "integer",
        Type::Int64 => "long",
        Type::Float32 => "float",
        Type::Float64 => "double",
        Type::Text => "string",
        Type::Binary => "binary",
        Type::Date => "date",
        Type::Timestamp => "timestamp_ntz",
        Type::TimestampTz => "timestamp",
        Type::Decimal { precision, scale } => return Ok(json!(format!("decimal({precision},{scale})"))),
        Type::Struct(fields) => return to_delta(fields, &inner),
        Type::List(element) =>
            return Ok(json!({"type": "array", "elementType": carry(element, &inner)?, "containsNull": true})),
        Type::Map { key, value } => {
            let (key, value) = (carry(key, &inner)?, carry(value, &inner)?);
            return Ok(json!({"type": "map", "keyType": key, "valueType": value, "valueContainsNull": true}));
        }
        other => return Err(Error::column("Delta", path, format!("it has no {other} type"))),
    }))
}
