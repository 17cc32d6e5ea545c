//! A DuckLake table's columns, and reading rows that were written under other ones.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayData, AsArray, RecordBatch, StructArray, make_array};
use arrow::datatypes::{DataType, Field as ArrowField};
use depot_core::{BoxError, Field, FieldId, Type, evolve};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

use super::catalog::{Catalog, Row};
use super::values;
use crate::{Error, Result};

/// A struct of the columns that a table had at a snapshot.
pub(super) async fn at(catalog: &mut Catalog, table: i64, snapshot: i64) -> Result<Field> {
    let query = format!(
        "SELECT * FROM ducklake_column WHERE table_id = {table} AND begin_snapshot <= {snapshot} \
         AND (end_snapshot IS NULL OR end_snapshot > {snapshot}) ORDER BY column_order"
    );
    Ok(Field::new(FieldId(0), "row", Type::Struct(children(&catalog.rows(&query).await?, None, "")?), true))
}

fn children(rows: &[Row], parent: Option<String>, prefix: &str) -> Result<Vec<Field>> {
    let field = |row: &Row| {
        let (name, kind) = (row.text("column_name").unwrap_or_default(), row.text("column_type").unwrap_or_default());
        let path = format!("{prefix}{name}");
        let unknown = || Error::column("Depot", &path, format!("it has no type like {kind}"));
        // Depot's own limit is lower. This one only ends a cycle.
        let mut inner = if path.matches('.').count() < 200 {
            children(rows, row.text("column_id"), &format!("{path}."))?
        } else {
            Vec::new()
        };
        let mut part = |name: &str, nullable| {
            let mut field = inner.pop().ok_or_else(unknown)?;
            (field.name, field.nullable) = (name.to_owned(), nullable);
            Ok::<_, Error>(Box::new(field))
        };
        let kind = match kind.as_str() {
            "list" => Type::List(part("element", true)?),
            "map" => Type::Map { value: part("value", true)?, key: part("key", false)? },
            "struct" => Type::Struct(inner),
            plain => plain_type(plain).ok_or_else(unknown)?,
        };
        let mut field = Field::new(FieldId(row.int("column_id")? as i32), name, kind, true);
        field.initial_default = values::scalar(&field, row.text("initial_default").as_deref())?;
        Ok(field)
    };
    rows.iter().filter(|row| row.text("parent_column") == parent).map(field).collect()
}

fn plain_type(name: &str) -> Option<Type> {
    Some(match name {
        "boolean" => Type::Boolean,
        "int8" => Type::Int8,
        "int16" => Type::Int16,
        "int32" => Type::Int32,
        "int64" => Type::Int64,
        "uint8" => Type::Uint8,
        "uint16" => Type::Uint16,
        "uint32" => Type::Uint32,
        "uint64" => Type::Uint64,
        "float32" => Type::Float32,
        "float64" => Type::Float64,
        "varchar" => Type::Text,
        "blob" => Type::Binary,
        "json" => Type::Json,
        "uuid" => Type::Uuid,
        "date" => Type::Date,
        "time" => Type::Time,
        "timestamp" | "timestamp_us" | "timestamp_s" | "timestamp_ms" => Type::Timestamp,
        "timestamp_ns" => Type::TimestampNs,
        "timestamptz" => Type::TimestampTz,
        _ => {
            let (precision, scale) = name.strip_prefix("decimal(")?.strip_suffix(')')?.split_once(',')?;
            Type::Decimal { precision: precision.trim().parse().ok()?, scale: scale.trim().parse().ok()? }
        }
    })
}

/// The copied rows have all their values.
pub(super) fn without_defaults(field: &Field) -> Field {
    let mut field = field.clone();
    field.initial_default = None;
    field.kind.children_mut().into_iter().for_each(|child| *child = without_defaults(child));
    field
}

/// How to tell which column a stored field is.
pub(super) enum Names {
    ByFieldId,
    /// The names that the columns have in the file.
    Mapped(HashMap<FieldId, String>),
}

/// Gives stored rows the present names, types and defaults.
pub(super) fn present(rows: StructArray, columns: &Field, names: &Names) -> Result<RecordBatch, BoxError> {
    let has_id = |field: &Arc<ArrowField>| field.metadata().contains_key(PARQUET_FIELD_ID_META_KEY);
    if matches!(names, Names::ByFieldId) && !rows.fields().iter().any(has_id) {
        return Err("it has no field ids, and the catalog has no mapping of its names".into());
    }
    Ok(evolve(&make_array(renamed(rows.into_data(), columns, names)?), columns)?.as_struct().into())
}

/// A dropped field gets a name that no column can have.
fn renamed(data: ArrayData, wanted: &Field, names: &Names) -> Result<ArrayData, BoxError> {
    let parts = wanted.kind.children();
    let retyped = |field: &ArrowField, name: &str, data: &ArrayData| {
        Arc::new(ArrowField::new(name, data.data_type().clone(), field.is_nullable()))
    };
    let mut children = data.child_data().to_vec();
    let kind = match (data.data_type(), &wanted.kind) {
        (DataType::Struct(stored), Type::Struct(_) | Type::Map { .. }) => {
            let mut fields = Vec::new();
            for (place, (field, child)) in stored.iter().zip(&mut children).enumerate() {
                let is_it = |it: &&&Field| match names {
                    Names::ByFieldId => field.metadata().get(PARQUET_FIELD_ID_META_KEY) == Some(&it.id.to_string()),
                    Names::Mapped(sources) => sources.get(&it.id) == Some(field.name()),
                };
                let part =
                    if matches!(wanted.kind, Type::Map { .. }) { parts.get(place) } else { parts.iter().find(is_it) };
                if let Some(part) = part {
                    *child = renamed(child.clone(), part, names)?;
                }
                fields.push(retyped(field, &part.map_or_else(|| format!("\0{place}"), |it| it.name.clone()), child));
            }
            DataType::Struct(fields.into())
        }
        (DataType::List(item) | DataType::LargeList(item), Type::List(element)) => {
            children[0] = renamed(children[0].clone(), element, names)?;
            let item = retyped(item, item.name(), &children[0]);
            if matches!(data.data_type(), DataType::List(_)) { DataType::List(item) } else { DataType::LargeList(item) }
        }
        (DataType::Map(pair, is_sorted), Type::Map { .. }) => {
            children[0] = renamed(children[0].clone(), wanted, names)?;
            DataType::Map(retyped(pair, pair.name(), &children[0]), *is_sorted)
        }
        _ => return Ok(data),
    };
    Ok(data.into_builder().data_type(kind).child_data(children).build()?)
}
