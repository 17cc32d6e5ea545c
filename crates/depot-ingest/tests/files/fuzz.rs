//! The parsers against other implementations, and against noise. `DEPOT_TEST_SEEDS` multiplies the cases.

use depot_core::Type;
use depot_ingest::ReadOptions;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::rows;

fn config(cases: u32) -> ProptestConfig {
    let number = |name| std::env::var(name).ok().and_then(|it| it.parse::<u32>().ok()).unwrap_or(1);
    let rng_seed = RngSeed::Fixed(number("DEPOT_TEST_SEED").into());
    ProptestConfig {
        cases: cases * number("DEPOT_TEST_SEEDS"),
        rng_seed,
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

fn any_json() -> impl Strategy<Value = Value> {
    let text = || "[a-c\"\\\\/{}\\[\\],:\n é😀]{0,6}";
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        text().prop_map(Value::from)
    ];
    leaf.prop_recursive(3, 12, 3, move |inner| {
        prop_oneof![
            vec(inner.clone(), 0..3).prop_map(Value::from),
            vec((text(), inner), 0..3).prop_map(Value::from_iter)
        ]
    })
}

const PIECES: [&str; 44] = [
    ",",
    ",",
    ";",
    "\t",
    "\n",
    "\n",
    "\r",
    "\"",
    "\"",
    "'",
    "\\",
    " ",
    "{",
    "}",
    "[",
    "]",
    ":",
    "\"a\":",
    "//",
    "/*",
    "```",
    "#",
    "sep=",
    "a",
    "é",
    "\0",
    "1",
    "0",
    "2012",
    "12",
    "-",
    "−",
    ".",
    "/",
    "e",
    "+",
    "(",
    ")",
    "$",
    "Jan",
    "pm",
    "NA",
    "Total",
    "99999999999999999999",
];

fn noise() -> impl Strategy<Value = String> {
    vec(select(&PIECES[..]), 0..40).prop_map(|pieces| pieces.concat())
}

fn assert_no_panic(name: &str, content: &str, options: &ReadOptions) {
    let error = rows(name, content, options).err().unwrap_or_default();
    assert!(!error.contains("decoder does not recognize") && !error.contains("reader stopped"), "{content:?}: {error}");
}

proptest! {
    #![proptest_config(config(6))]

    /// The rows are repeated, so that blocks end at many places in them.
    #[test]
    fn csv_is_read_as_the_csv_crate_wrote_it(cells in vec(vec("x[a,;\"\r\né\\\\ ]{0,40}x", 3), 1..9), separator in select(&b",;\t"[..]), is_crlf: bool) {
        let end = if is_crlf { csv::Terminator::CRLF } else { csv::Terminator::Any(b'\n') };
        let mut writer = csv::WriterBuilder::new().delimiter(separator).terminator(end).from_writer(Vec::new());
        let all = || cells.iter().cycle().take(40_000);
        writer.write_record(["a", "b", "c"]).unwrap();
        all().for_each(|row| writer.write_record(row).unwrap());
        let (_, found) = rows("a.csv", writer.into_inner().unwrap(), &ReadOptions::default()).unwrap();
        prop_assert!(found.iter().flatten().map(Option::as_ref).eq(all().flatten().map(Some)));
    }

    #[test]
    fn json_is_read_as_serde_wrote_it(values in vec(any_json(), 1..9), form in 0..3) {
        let all = || values.iter().cycle().take(15_000);
        let records: Vec<Value> = all().map(|value| json!({"v": value, "padding": "x".repeat(60)})).collect();
        let content = match form {
            0 => records.iter().map(|it| format!("{it}\r\n")).collect(),
            1 => format!("{:#}", json!(records)),
            _ => json!({"before": values[0].to_string(), "data": records, "after": [1]}).to_string(),
        };
        let mut options = ReadOptions::default();
        options.types = vec![("v".into(), Type::Json)];
        let (_, found) = rows("a.json", content, &options).unwrap();
        let parsed = found.iter().map(|row| serde_json::from_str::<Value>(row[0].as_deref().unwrap_or("null")).unwrap());
        prop_assert!(parsed.eq(all().cloned()));
    }
}

proptest! {
    #![proptest_config(config(600))]

    #[test]
    fn noise_is_read_or_refused(content in noise(), name in select(&["a.csv", "a.txt", "a.json", "a.jsonl"][..])) {
        assert_no_panic(name, &content, &ReadOptions::default());
        assert_no_panic(name, &format!("[{{\"a\": {content}"), &ReadOptions::default());
    }

    #[test]
    fn any_value_fits_a_type_or_is_refused(pieces in vec(select(&PIECES[26..]), 1..8), kind in 0..5_usize) {
        let (content, mut options) = (format!("v,w\n\"{}\",1\n", pieces.concat()), ReadOptions::default());
        assert_no_panic("a.csv", &content, &options);
        let kinds = [Type::Int32, Type::Float64, Type::Decimal { precision: 9, scale: 2 }, Type::Date, Type::TimestampNs];
        options.types = vec![("v".into(), kinds[kind].clone())];
        assert_no_panic("a.csv", &content, &options);
    }

    #[test]
    fn a_float_comes_back_to_the_bit(value in proptest::num::f64::NORMAL | proptest::num::f64::SUBNORMAL, form in 0..3) {
        let text = match form { 0 => format!("{value:?}"), 1 => format!("{value:.18e}"), _ => format!("{value:.16e}").replace('.', ",") };
        let (columns, found) = rows("a.csv", format!("k;v\nx;{text}\nx;{}\n", if form == 2 { "0,5" } else { "0.5" }), &ReadOptions::default()).unwrap();
        prop_assert_eq!((columns.as_str(), found[0][1].as_ref().unwrap().parse::<f64>().unwrap()), ("k VARCHAR, v DOUBLE", value));
    }
}
