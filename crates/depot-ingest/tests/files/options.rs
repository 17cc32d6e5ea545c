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
fn what_is_not_understood_is_named() {
    for (form, named) in [
        (json!({"format": "csv"}), "`format`"),
        (json!({"separator": ";;"}), "\";;\""),
        (json!({"quote": "é"}), "\"é\""),
    ] {
        let refusal = options(form).unwrap_err();
        assert!(refusal.contains(named), "{refusal}");
    }
}
