//! Partitioning as Iceberg sees it: the table's present one, and none for the files that were written otherwise.

use apache_avro::types::Value as Avro;
use depot_core::{PartitionField, Scalar, Schema, SnapshotFile, Transform, Type};
use serde_json::{Value, json};

use super::avro::{optional, some};

const FIRST_ID: usize = 1000;

#[derive(Debug, Clone, Default)]
pub(super) struct Spec(Vec<Level>);

#[derive(Debug, Clone)]
struct Level {
    field: PartitionField,
    source: Type,
    name: String,
    transform: String,
    /// The Avro type of its values.
    result: Value,
}

impl Spec {
    /// It leaves out the levels whose values the readers do not agree on. Their files are still pruned by bounds.
    pub fn of(schema: &Schema) -> Self {
        let level = |(place, field): (usize, &PartitionField)| {
            let column = schema.field(field.source)?;
            let own = || match super::types::name(&column.kind)?.as_str() {
                "date" => Some(json!({"type": "int", "logicalType": "date"})),
                plain @ ("int" | "long" | "string") => Some(json!(plain)),
                _ => None,
            };
            let (transform, result) = match field.transform {
                Transform::Identity => ("identity".to_owned(), own()?),
                Transform::Truncate(width) => (format!("truncate[{width}]"), own()?),
                Transform::Bucket(_) if column.kind == Type::Uuid => return None,
                Transform::Bucket(count) => (format!("bucket[{count}]"), json!("int")),
                Transform::Day => ("day".to_owned(), json!({"type": "int", "logicalType": "date"})),
                Transform::Year | Transform::Month | Transform::Hour => {
                    (format!("{:?}", field.transform).to_lowercase(), json!("int"))
                }
                _ => return None,
            };
            Some(Level {
                field: *field,
                source: column.kind.clone(),
                name: format!("_depot_p{place}"),
                transform,
                result,
            })
        };
        Self(schema.partitioning.iter().enumerate().filter_map(level).collect())
    }

    pub fn id(&self) -> i32 {
        i32::from(!self.0.is_empty())
    }

    pub fn last_field_id(&self) -> usize {
        FIRST_ID + self.0.len() - 1
    }

    pub fn fields(&self) -> Value {
        let describe = |(level, id): (&Level, usize)| json!({"source-id": level.field.source.0, "field-id": id, "name": level.name, "transform": level.transform});
        self.0.iter().zip(FIRST_ID..).map(describe).collect()
    }

    pub fn with_unpartitioned(&self) -> Value {
        let own = (self.id() != 0).then(|| json!({"spec-id": self.id(), "fields": self.fields()}));
        [json!({"spec-id": 0, "fields": []})].into_iter().chain(own).collect()
    }

    /// The Avro fields of a file's partition.
    pub fn avro_fields(&self) -> Vec<Value> {
        self.0.iter().zip(FIRST_ID..).map(|(level, id)| optional(&level.name, id, level.result.clone())).collect()
    }

    /// The partition of a file in a version with `schema`, unless it has none under this spec.
    pub fn partition(&self, file: &SnapshotFile, schema: &Schema) -> Option<Avro> {
        let value = |level: &Level| {
            schema.field(level.field.source).filter(|column| column.kind == level.source)?;
            let value = match &file.partition().iter().find(|it| it.field == level.field)?.value {
                None => None,
                // DuckDB rounds the times before 1970 the other way.
                Some(Scalar::Int(..0)) if matches!(level.field.transform, Transform::Day | Transform::Month) => {
                    return None;
                }
                Some(Scalar::Text(text)) => Some(Avro::String(text.clone())),
                Some(Scalar::Int(number)) if level.result == "long" => Some(Avro::Long((*number).try_into().ok()?)),
                Some(Scalar::Int(number)) if level.result == "int" => Some(Avro::Int((*number).try_into().ok()?)),
                Some(Scalar::Int(days)) => Some(Avro::Date((*days).try_into().ok()?)),
                Some(_) => return None,
            };
            Some((level.name.clone(), some(value)))
        };
        self.0.iter().map(value).collect::<Option<_>>().map(Avro::Record)
    }
}
