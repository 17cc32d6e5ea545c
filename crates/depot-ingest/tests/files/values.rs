//! Which type a column gets, and what its values become.

use depot_core::Type;
use depot_ingest::DecimalMark;

use crate::{all_equal, assert_refused, table, table_with};

/// The type and the values of a column beside another, between tabs.
fn column(values: &str) -> String {
    let lines: String = values.split('|').map(|value| format!("x\t{value}\n")).collect();
    table_with("a.tsv", format!("k\tv\n{lines}"), |it| it.header_rows = Some(1))
        .replace("k VARCHAR, v ", "")
        .replace(": x ", ": ")
        .replace("|x ", "|")
}

#[test]
fn a_type_is_chosen_only_if_it_holds_every_value() {
    let cases = [
        ("1|-20|0", "BIGINT: 1|-20|0"),
        ("1|2.5|-.5|1e-3|NaN|-inf", "DOUBLE: 1.0|2.5|-0.5|0.001|NaN|-inf"),
        ("9223372036854775807", "BIGINT: 9223372036854775807"),
        ("9007199254740993|0.5", "DECIMAL(38, 1): 9007199254740993.0|0.5"),
        ("123456789012345678.91", "DECIMAL(38, 2): 123456789012345678.91"),
        ("0.30000000000000004|1.000000000000000056e-01", "DOUBLE: 0.30000000000000004|0.1"),
        ("(12.5)|3-|−4|+1", "DOUBLE: -12.5|-3.0|-4.0|1.0"),
        ("1,23,456|1,234,567", "BIGINT: 123456|1234567"),
        ("1.234,5|1.200", "DOUBLE: 1234.5|1200.0"),
        ("-$5|($1,000.50)|$2", "DOUBLE: -5.0|-1000.5|2.0"),
        ("1|NA|#DIV/0!|-||NULL", "BIGINT: 1|NULL|NULL|NULL|NULL|NULL"),
        ("true|FALSE|n/a", "BOOLEAN: true|false|NULL"),
        ("Yes|no", "BOOLEAN: true|false"),
        ("2024-02-29|NaT|0000-00-00", "DATE: 2024-02-29|NULL|NULL"),
        ("01/02/2024|13/02/2024", "DATE: 2024-02-01|2024-02-13"),
        ("01/02/2024|2/13/2024", "DATE: 2024-01-02|2024-02-13"),
        ("01.02.2024|01.01.2024", "DATE: 2024-02-01|2024-01-01"),
        ("03JAN2012|Sept. 9, 1999|2012-Apr-16", "DATE: 2012-01-03|1999-09-09|2012-04-16"),
        (
            "2024-01-01|1/13/2024 12:05 AM|2024-01-01T10:00:00.5",
            "TIMESTAMP: 2024-01-01T00:00:00|2024-01-13T00:05:00|2024-01-01T10:00:00.500",
        ),
        ("2024-01-01T10:00:00.123456789+02:00", "TIMESTAMPTZ(9): 2024-01-01T08:00:00.123456789Z"),
        (
            "Tue, 03 Jan 2012 10:00:00 GMT|10/Oct/2000:13:55:36 -0700",
            "TIMESTAMPTZ: 2012-01-03T10:00:00Z|2000-10-10T20:55:36Z",
        ),
        ("23:59:01|9:30 pm", "TIME: 23:59:01|21:30:00"),
    ];
    all_equal(cases.map(|(values, wanted)| (column(values), wanted)));
}

#[test]
fn what_would_be_mangled_stays_text() {
    let cases = [
        "10|00501",
        "9223372036854775808",
        "1e999",
        "1e-999",
        "+15551234|5551234",
        "555 123 456",
        "12E3|14",
        "(1)|(2)",
        "1.|2.",
        "192.168.100.200",
        "1.2.10|1.3.11",
        "1.5|2,5",
        "$5|€5",
        "12%",
        "F|F",
        "NO|NO",
        "true|1",
        "NA|US",
        "NA|None|word",
        "2023-02-29",
        "13/01/2024|01/13/2024",
        "2024-01-01T10:00:00Z|2024-01-01 10:00:00",
        "25:00",
        "May|June",
        "0.1234567890123456789012345678901234567890",
    ];
    let wanted = cases.map(|values| format!("VARCHAR: {values}"));
    all_equal(cases.iter().zip(&wanted).map(|(values, wanted)| (column(values), wanted.as_str())));
}

#[test]
fn a_marker_is_null_in_text_only_where_the_file_uses_it_so() {
    let cases = [
        ("n,sex\n1,NA\nNA,male\n", "n BIGINT, sex VARCHAR: 1 NULL|NULL male"),
        ("n,sex\n1,NA\nnull,male\n", "n BIGINT, sex VARCHAR: 1 NA|NULL male"),
        ("n,land\n1,NA\nNA,US\n", "n BIGINT, land VARCHAR: 1 NA|NULL US"),
        ("n,land\n1,\"NA\"\nNA,NA\n2,\"US\"\n", "n BIGINT, land VARCHAR: 1 NA|NULL NULL|2 US"),
    ];
    all_equal(cases.map(|(content, wanted)| (table("a.csv", content), wanted)));
    assert_eq!(
        table_with("a.csv", "n,w\n-999,-999\nNA,NA\n1,x\n", |it| it.nulls = vec!["-999".into()]),
        "n BIGINT, w VARCHAR: NULL NULL|NULL NA|1 x"
    );
}

#[test]
fn what_is_ambiguous_needs_a_clue_or_a_flag() {
    assert_refused(&table("a.csv", "d\n01/01/2012\n03/04/2012\n"), &["\"03/04/2012\" on line 3", "--date-format"]);
    assert_refused(&table("a.csv", "d\n24-01-15\n"), &["24-01-15", "--date-format"]);
    assert_refused(&table("a.csv", "k;n\nx;1.200\n"), &["\"1.200\" on line 2", "--decimal"]);
    assert_refused(&column("1,200"), &["1,200", "--decimal"]);
    let dated = |text: &str, format: &str| {
        table_with("a.csv", format!("d\n{text}\n"), |it| it.date_format = Some(format.into()))
    };
    all_equal([
        (table("a.csv", "a,b\n03/04/2012,04/30/2012\n"), "a DATE, b DATE: 2012-03-04 2012-04-30"),
        (table("a.csv", "a,b\n\"1,2\",1.5\n"), "a VARCHAR, b DOUBLE: 1,2 1.5"),
        (
            table_with("a.csv", "k;n\nx;1.200\n", |it| it.decimal = Some(DecimalMark::Comma)),
            "k VARCHAR, n BIGINT: x 1200",
        ),
        (dated("03/04/2012", "dmy"), "d DATE: 2012-04-03"),
        (dated("03/04/2012", "MM/DD/YYYY"), "d DATE: 2012-03-04"),
        (dated("03/04/2012 10:30", "%d/%m/%Y"), "d TIMESTAMP: 2012-04-03T10:30:00"),
        (dated("20120304", "YYYYMMDD"), "d DATE: 2012-03-04"),
    ]);
    let serial = table_with("a.csv", "d\n40911\n", |it| {
        (it.date_format, it.types) = (Some("excel".into()), vec![("D".into(), Type::Date)])
    });
    assert_eq!(serial, "d DATE: 2012-01-03");
    assert_refused(&dated("03/04/2012", "soon"), &["no date format"]);
}

#[test]
fn a_late_value_counts() {
    let content = format!("zip,q,day\n{}00501,2.5,04/30/2012\n", "90210,1,03/04/2012\n".repeat(150_000));
    let found = table("a.csv", content);
    assert!(found.starts_with("zip VARCHAR, q DOUBLE, day DATE: 90210 1.0 2012-03-04|"), "{found:.100}");
    assert!(found.ends_with("|00501 2.5 2012-04-30") && found.matches('|').count() == 150_000);
}
