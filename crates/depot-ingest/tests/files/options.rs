//! The serde form of the options, which an upload sends.

use depot_ingest::{Format, ReadOptions};
use serde_json::{Value, json};

fn options(form: Value) -> Result<ReadOptions, String> {
    serde_json::from_value(form).map_err(|error| error.to_string())
}

#[test]
fn characters_are_text_and_come_back() {
    for (quote, wanted) in [(json!("'"), Some(Some(b'\''))), (json!(""), Some(None)), (Value::Null, None)] {
        let read = options(json!({"input_format": "jsonl", "separator": "\t", "quote": quote})).unwrap();
        for read in [options(json!(read)).unwrap(), read] {
            assert_eq!((read.format, read.separator, read.quote), (Some(Format::JsonLines), Some(b'\t'), wanted));
        }
    }
}

#[test]
fn types_go_by_their_names_in_sql() {
    for (written, wanted) in [
        ("text", "VARCHAR"),
        ("Numeric(12,2)", "DECIMAL(12, 2)"),
        ("int  unsigned", "INT UNSIGNED"),
        ("timestamp(9) with time zone", "TIMESTAMPTZ(9)"),
        ("MAP(TEXT, DECIMAL(5, 1)[])", "MAP(VARCHAR, DECIMAL(5, 1)[])"),
        (r#"STRUCT<A INT, "B, ""c" DATE>[]"#, r#"STRUCT<"a" INT, "B, ""c" DATE>[]"#),
    ] {
        let read = options(json!({"types": [["c", written]]})).unwrap();
        assert_eq!(json!(read)["types"], json!([["c", wanted]]));
        assert_eq!(options(json!(read)).unwrap().types, read.types);
    }
}

#[test]
fn what_is_not_understood_is_named() {
    for (form, named) in [
        (json!({"format": "csv"}), "`format`"),
        (json!({"separator": ";;"}), "\";;\""),
        (json!({"quote": "é"}), "\"é\""),
        (json!({"types": [["c", "DECIMAL(2, 5)"]]}), "DECIMAL(2, 5)"),
        (json!({"types": [["c", format!("INT{}", "[]".repeat(100_000))]]}), "is no type"),
    ] {
        let refusal = options(form).unwrap_err();
        assert!(refusal.contains(named), "{refusal}");
    }
}
