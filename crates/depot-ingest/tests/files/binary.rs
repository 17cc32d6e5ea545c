//! Workbooks, Avro, and conversions between formats.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use depot_ingest::{Formats, ReadOptions};
use rust_xlsxwriter::{Format, Workbook};

use crate::{assert_refused, read_path, table, table_with};

#[test]
fn a_workbook_is_read_as_it_looks() {
    let mut workbook = Workbook::new();
    workbook.add_worksheet().set_name("Notes").unwrap().write(0, 0, "Read me").unwrap();
    let sheet = workbook.add_worksheet().set_name("Data").unwrap();
    sheet.write(0, 1, "A title").unwrap().write_row(2, 1, ["zip", "day", "at", "clock", "n", "sum", "ok"]).unwrap();
    let cells = [(501.0, "00000"), (40911.0, "d/m/yy"), (40911.0, "yyyy-mm-dd hh:mm"), (0.75, "h:mm"), (1.2, "0.000")];
    for ((value, format), column) in cells.into_iter().zip(1..) {
        sheet.write_number_with_format(3, column, value, &Format::new().set_num_format(format)).unwrap();
    }
    sheet
        .write_formula(3, 6, rust_xlsxwriter::Formula::new("=1+2").set_result("3"))
        .unwrap()
        .write(3, 7, true)
        .unwrap();
    sheet.write_row(5, 1, [" 90210 ", "16 Apr 2012"]).unwrap().write(5, 5, "#N/A").unwrap();
    let bytes = workbook.save_to_buffer().unwrap();
    let columns = "zip VARCHAR, day DATE, at TIMESTAMP, clock TIME, n DOUBLE, sum BIGINT, ok BOOLEAN";
    let rows = "00501 2012-01-03 2012-01-03T00:00:00 18:00:00 1.2 3 true|90210 2012-04-16 NULL NULL NULL NULL NULL";
    assert_eq!(table("a.xlsx", &bytes), format!("{columns}: {rows}"));
    assert_eq!(table_with("a.xlsx", &bytes, |it| it.sheet = Some("1".into())), "Read me VARCHAR: ");
    assert_refused(&table_with("a.xlsx", &bytes, |it| it.sheet = Some("x".into())), &["Notes", "Data"]);
    assert_refused(&table("a.xlsx", &bytes[..bytes.len() / 2]), &["a.xlsx"]);
}

#[test]
fn a_workbook_keeps_the_digits_that_a_number_would_lose() {
    let mut workbook = Workbook::new();
    let sheet = workbook.add_worksheet().write_row(0, 0, ["release", "n", "zip"]).unwrap();
    sheet.write_row(1, 0, ["1.10", "12"]).unwrap().write_row(2, 0, ["1.1", "2.5"]).unwrap();
    sheet.write_number_with_format(1, 2, 5_011_234, &Format::new().set_num_format("00000\\-0000")).unwrap();
    let wanted = "release VARCHAR, n DOUBLE, zip VARCHAR: 1.10 12.0 00501-1234|1.1 2.5 NULL";
    assert_eq!(table("a.xlsx", workbook.save_to_buffer().unwrap()), wanted);
}

#[test]
fn avro_is_read_whole_or_not_at_all() {
    let batch = RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from(vec![1, 2])) as ArrayRef)]).unwrap();
    let mut writer = arrow_avro::writer::AvroWriter::new(Vec::new(), batch.schema().as_ref().clone()).unwrap();
    writer.write_batches(&[&batch, &batch]).and_then(|()| writer.finish()).unwrap();
    let bytes = writer.into_inner();
    assert_eq!(table("a.avro", &bytes), "n BIGINT: 1|2|1|2");
    assert_refused(&table("a.avro", &bytes[..bytes.len() - 17]), &["cut short"]);
}

#[test]
fn a_table_survives_each_format() {
    let (folder, formats) = (tempfile::tempdir().unwrap(), Formats::default());
    let (first, lines) =
        (folder.path().join("a.csv"), "\"=1+1 \",00501,1.5,2012-01-03,2012-01-03 10:00:00.25,true\n\"a\nb\",1,,,,\n");
    std::fs::write(&first, format!("text,code,n,day,at,ok\n{}", lines.repeat(12_000))).unwrap();
    let wanted = read_path(&first, &ReadOptions::default()).unwrap();
    for name in ["b.tsv", "b.json", "b.jsonl.gz", "b.csv.zst", "b.parquet", "b.arrow", "b.xlsx"] {
        formats.convert(&first, &folder.path().join(name)).unwrap();
        assert!(read_path(&folder.path().join(name), &ReadOptions::default()).unwrap() == wanted, "{name}");
    }
}

#[test]
fn a_registered_conversion_joins_the_paths() {
    let (folder, mut formats) = (tempfile::tempdir().unwrap(), Formats::default());
    let at = |name: &str| folder.path().join(name);
    std::fs::write(at("a.vsc"), "1\nn").unwrap();
    let refusal = depot_core::describe(&formats.convert(&at("a.vsc"), &at("b.loud")).unwrap_err());
    assert!(refusal.contains("no conversion leads from vsc") && !at("b.loud").exists(), "{refusal}");
    formats.register("vsc", "csv", |from, to| {
        Ok(std::fs::write(to, std::fs::read_to_string(from)?.chars().rev().collect::<String>())?)
    });
    formats
        .register("ndjson", "loud", |from, to| Ok(std::fs::write(to, std::fs::read_to_string(from)?.to_uppercase())?));
    formats.convert(&at("a.vsc"), &at("b.loud")).unwrap();
    assert_eq!(std::fs::read_to_string(at("b.loud")).unwrap(), "{\"N\":1}\n");
}
