//! The Avro schemas of manifests and manifest lists, with the field ids that Iceberg's specification gives them.

use apache_avro::types::Value as Avro;
use apache_avro::{Codec, DeflateSettings, Schema, Writer};
use depot_core::BoxError;
use serde_json::{Value, json};

fn required(name: &str, id: usize, kind: impl Into<Value>) -> Value {
    json!({"name": name, "field-id": id, "type": kind.into()})
}

pub(super) fn optional(name: &str, id: usize, kind: impl Into<Value>) -> Value {
    json!({"name": name, "field-id": id, "type": ["null", kind.into()], "default": null})
}

fn structure(name: &str, fields: Vec<Value>) -> Value {
    json!({"type": "record", "name": name, "fields": fields})
}

/// A map from field ids.
fn by_field(name: &str, id: usize, key: usize, kind: &str) -> Value {
    let pair =
        structure(&format!("k{key}_v{}", key + 1), vec![required("key", key, "int"), required("value", key + 1, kind)]);
    optional(name, id, json!({"type": "array", "logicalType": "map", "items": pair}))
}

pub(super) fn entry_schema(partition: Vec<Value>) -> Value {
    let file = vec![
        required("content", 134, "int"),
        required("file_path", 100, "string"),
        required("file_format", 101, "string"),
        required("partition", 102, structure("r102", partition)),
        required("record_count", 103, "long"),
        required("file_size_in_bytes", 104, "long"),
        by_field("value_counts", 109, 119, "long"),
        by_field("null_value_counts", 110, 121, "long"),
        by_field("nan_value_counts", 137, 138, "long"),
        by_field("lower_bounds", 125, 126, "bytes"),
        by_field("upper_bounds", 128, 129, "bytes"),
    ];
    let entry = vec![
        required("status", 0, "int"),
        optional("snapshot_id", 1, "long"),
        optional("sequence_number", 3, "long"),
        optional("file_sequence_number", 4, "long"),
        required("data_file", 2, structure("r2", file)),
    ];
    structure("manifest_entry", entry)
}

pub(super) fn list_schema() -> Value {
    let fields = [
        ("manifest_path", 500, "string"),
        ("manifest_length", 501, "long"),
        ("partition_spec_id", 502, "int"),
        ("content", 517, "int"),
        ("sequence_number", 515, "long"),
        ("min_sequence_number", 516, "long"),
        ("added_snapshot_id", 503, "long"),
        ("added_files_count", 504, "int"),
        ("existing_files_count", 505, "int"),
        ("deleted_files_count", 506, "int"),
        ("added_rows_count", 512, "long"),
        ("existing_rows_count", 513, "long"),
        ("deleted_rows_count", 514, "long"),
    ];
    structure("manifest_file", fields.map(|(name, id, kind)| required(name, id, kind)).into())
}

pub(super) fn some(value: Option<Avro>) -> Avro {
    Avro::Union(u32::from(value.is_some()), Box::new(value.unwrap_or(Avro::Null)))
}

pub(super) fn record<const N: usize>(fields: [(&str, Avro); N]) -> Avro {
    Avro::Record(fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
}

pub(super) fn encode(schema: &Value, metadata: &[(&str, String)], records: &[Avro]) -> Result<Vec<u8>, BoxError> {
    let schema = Schema::parse_str(&schema.to_string())?;
    let mut writer = Writer::with_codec(&schema, Vec::new(), Codec::Deflate(DeflateSettings::default()))?;
    for (key, value) in metadata.iter().chain(&[("format-version", "2".to_owned())]) {
        writer.add_user_metadata((*key).to_owned(), value)?;
    }
    for record in records {
        writer.append_value_ref(record)?;
    }
    Ok(writer.into_inner()?)
}
