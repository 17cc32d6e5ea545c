//! Types, defaults, and the expressions that give a stored value its present form.

use std::collections::HashSet;

use arrow::util::display::{ArrayFormatter, FormatOptions};
use depot_core::{Field, FieldIds, Scalar, Type, quote_identifier, uuid_text};

use crate::text::{list, literal};
use crate::{Error, Result};

/// Refuses what DuckDB would change without a word.
pub(crate) fn check(fields: &[&Field], prefix: &str) -> Result<()> {
    let mut names = HashSet::new();
    for field in fields {
        let column = format!("{prefix}{}", field.name);
        let problem = match field.kind {
            Type::TimestampTzNs => "it would drop the nanoseconds of a TIMESTAMPTZ(9)",
            _ if !names.insert(field.name.to_ascii_lowercase()) => "another has the same name but for letter case",
            _ if field.initial_default.is_some() && value_text(field).is_none() => "its default is out of range",
            _ => {
                check(&field.kind.children(), &format!("{column}."))?;
                continue;
            }
        };
        return Err(Error::Column { column, problem });
    }
    Ok(())
}

pub(crate) fn type_name(kind: &Type) -> String {
    match kind {
        Type::Uint8 => "UTINYINT".into(),
        Type::Uint16 => "USMALLINT".into(),
        Type::Uint32 => "UINTEGER".into(),
        Type::Uint64 => "UBIGINT".into(),
        Type::TimestampNs => "TIMESTAMP_NS".into(),
        Type::Struct(fields) => {
            format!("STRUCT({})", list(fields, |it| format!("{} {}", quote_identifier(&it.name), type_name(&it.kind))))
        }
        Type::List(element) => format!("{}[]", type_name(&element.kind)),
        Type::Map { key, value } => format!("MAP({}, {})", type_name(&key.kind), type_name(&value.kind)),
        same => same.to_string(),
    }
}

/// The text from which DuckDB casts the value that a field has in files without it.
fn value_text(field: &Field) -> Option<String> {
    Some(match field.initial_default.as_ref()? {
        Scalar::Bytes(bytes) if field.kind == Type::Uuid => uuid_text(bytes),
        Scalar::Bytes(bytes) => bytes.iter().map(|byte| format!("\\x{byte:02X}")).collect(),
        Scalar::Float(number) => format!("{number:?}"),
        value => {
            let array = value.to_array(field.to_arrow(FieldIds::Without).data_type())?;
            let text =
                ArrayFormatter::try_new(&array, &FormatOptions::default()).ok()?.value(0).try_to_string().ok()?;
            // A year past 9999 has a sign, which DuckDB does not take.
            if matches!(value, Scalar::Int(_)) { text.trim_start_matches('+').to_owned() } else { text }
        }
    })
}

pub(crate) fn default_text(field: &Field) -> String {
    value_text(field).map_or_else(|| "NULL".to_owned(), |text| literal(&text))
}

/// An expression that turns `value`, which is laid out as `stored`, into one of `wanted`.
pub(crate) fn projection(value: &str, stored: &Field, wanted: &Field) -> String {
    let item = format!("e{}", wanted.id);
    match (&stored.kind, &wanted.kind) {
        (old, new) if type_name(old) == type_name(new) && (!new.is_nested() || stored.is_stored_as(wanted)) => {
            value.to_owned()
        }
        (Type::Struct(old), Type::Struct(new)) => {
            let part = |field: &Field| match old.iter().find(|it| it.id == field.id) {
                Some(old) => projection(&format!("struct_extract({value}, {})", literal(&old.name)), old, field),
                None => format!("CAST({} AS {})", default_text(field), type_name(&field.kind)),
            };
            let parts = list(new, |field| format!("{}: {}", quote_identifier(&field.name), part(field)));
            format!("CASE WHEN {value} IS NOT NULL THEN {{{parts}}} END")
        }
        (Type::List(old), Type::List(new)) => {
            format!("list_transform({value}, lambda {item}: {})", projection(&item, old, new))
        }
        (Type::Map { key: old_key, value: old }, Type::Map { key, value: new }) => format!(
            "map_from_entries(list_transform(map_entries({value}), lambda {item}: {{key: {}, value: {}}}))",
            projection(&format!("struct_extract({item}, 'key')"), old_key, key),
            projection(&format!("struct_extract({item}, 'value')"), old, new),
        ),
        (_, new) => format!("CAST({value} AS {})", type_name(new)),
    }
}
