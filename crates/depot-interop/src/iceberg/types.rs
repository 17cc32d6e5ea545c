//! Depot's types and values as Iceberg writes them.

use arrow::util::display::array_value_to_string;
use depot_core::{Field, FieldIds, Scalar, Schema, Type, uuid_text};
use serde_json::{Value, json};

use crate::{Error, Result};

pub(super) fn schema(schema: &Schema) -> Result<Value> {
    structure(&schema.fields, "")
}

fn structure(fields: &[Field], prefix: &str) -> Result<Value> {
    let describe = |field: &Field| {
        let mut described =
            json!({"id": field.id.0, "name": field.name, "required": false, "type": kind(field, prefix)?});
        field.comment.iter().for_each(|comment| described["doc"] = json!(comment));
        if let Some(value) = &field.initial_default {
            let problem =
                || Error::column("Iceberg", format!("{prefix}{}", field.name), "it cannot write that default");
            described["initial-default"] = default(value, field).ok_or_else(problem)?;
        }
        Ok(described)
    };
    Ok(json!({"type": "struct", "fields": fields.iter().map(describe).collect::<Result<Vec<_>>>()?}))
}

/// Every field is optional, since a file from before a `NOT NULL` has it so.
fn kind(field: &Field, prefix: &str) -> Result<Value> {
    let path = format!("{prefix}{}", field.name);
    let inner = format!("{path}.");
    Ok(match &field.kind {
        Type::Struct(fields) => structure(fields, &inner)?,
        Type::List(element) => {
            json!({"type": "list", "element-id": element.id.0, "element": kind(element, &inner)?, "element-required": false})
        }
        Type::Map { key, value } => json!({
            "type": "map",
            "key-id": key.id.0,
            "key": kind(key, &inner)?,
            "value-id": value.id.0,
            "value": kind(value, &inner)?,
            "value-required": false,
        }),
        plain => json!(name(plain).ok_or_else(|| Error::column(
            "Iceberg",
            path,
            format!("its format 2 has no {plain} type")
        ))?),
    })
}

pub(super) fn name(kind: &Type) -> Option<String> {
    Some(String::from(match kind {
        Type::Boolean => "boolean",
        Type::Int8 | Type::Int16 | Type::Int32 | Type::Uint8 | Type::Uint16 => "int",
        Type::Int64 => "long",
        Type::Float32 => "float",
        Type::Float64 => "double",
        Type::Text | Type::Json => "string",
        Type::Binary => "binary",
        Type::Date => "date",
        Type::Time => "time",
        Type::Timestamp => "timestamp",
        Type::TimestampTz => "timestamptz",
        Type::Uuid => "uuid",
        Type::Decimal { precision, scale } => return Some(format!("decimal({precision}, {scale})")),
        _ => return None,
    }))
}

/// The JSON of a single value.
fn default(value: &Scalar, field: &Field) -> Option<Value> {
    let printed = || array_value_to_string(&value.to_array(field.to_arrow(FieldIds::Without).data_type())?, 0).ok();
    let moment = |micros: i128| Some(chrono::DateTime::from_timestamp_micros(micros.try_into().ok()?)?.naive_utc());
    Some(match (value, &field.kind) {
        (Scalar::Bool(flag), _) => json!(flag),
        (Scalar::Text(text), _) => json!(text),
        (Scalar::Bytes(bytes), Type::Uuid) => json!(uuid_text(bytes)),
        (Scalar::Bytes(bytes), _) => json!(hex::encode_upper(bytes)),
        (Scalar::Float(number), _) => serde_json::Number::from_f64(*number)?.into(),
        (Scalar::Int(_), Type::Decimal { .. } | Type::Date) => json!(printed()?),
        (Scalar::Int(micros), Type::Time) => json!(moment(*micros)?.format("%T%.6f").to_string()),
        (Scalar::Int(micros), Type::Timestamp) => json!(moment(*micros)?.format("%FT%T%.6f").to_string()),
        (Scalar::Int(micros), Type::TimestampTz) => json!(moment(*micros)?.format("%FT%T%.6f+00:00").to_string()),
        (Scalar::Int(number), _) => json!(i64::try_from(*number).ok()?),
        _ => return None,
    })
}

/// The binary form of a single value, for a bound.
pub(super) fn bytes(value: &Scalar, kind: &Type) -> Option<Vec<u8>> {
    Some(match (value, kind) {
        (Scalar::Bool(flag), _) => vec![u8::from(*flag)],
        (Scalar::Text(text), _) => text.clone().into_bytes(),
        (Scalar::Bytes(bytes), _) => bytes.clone(),
        (Scalar::Float(number), Type::Float32) => (*number as f32).to_le_bytes().into(),
        (Scalar::Float(number), _) => number.to_le_bytes().into(),
        (Scalar::Int(number), Type::Decimal { .. }) => {
            let repeats_of_sign = if *number < 0 { number.leading_ones() } else { number.leading_zeros() } - 1;
            number.to_be_bytes()[repeats_of_sign as usize / 8..].into()
        }
        (Scalar::Int(number), _) if matches!(name(kind)?.as_str(), "int" | "date") => {
            i32::try_from(*number).ok()?.to_le_bytes().into()
        }
        (Scalar::Int(number), _) => i64::try_from(*number).ok()?.to_le_bytes().into(),
        _ => return None,
    })
}
