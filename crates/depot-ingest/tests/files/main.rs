//! Reading and converting files, with no lake.

#![expect(clippy::unwrap_used, reason = "a failure should stop the test")]

mod binary;
mod forms;
mod fuzz;
mod json;
mod options;
mod values;

use std::path::Path;

use depot_core::Schema;
use depot_ingest::{ReadOptions, cell_texts, read_file};

/// The columns with their types, and the rows; or the whole error with its hint.
type Outcome = Result<(String, Vec<Vec<Option<String>>>), String>;

fn read_path(path: &Path, options: &ReadOptions) -> Outcome {
    let explain =
        |error: depot_ingest::IngestError| format!("{} {}", depot_core::describe(&error), error.hint().unwrap_or(""));
    let (batches, mut rows) = (read_file(path, options).map_err(explain)?, Vec::new());
    let schema = batches.schema().clone();
    for batch in batches {
        let batch = batch.map_err(explain)?;
        let columns: Vec<_> =
            schema.fields().iter().zip(batch.columns()).map(|(it, values)| cell_texts(it, values).unwrap()).collect();
        rows.extend((0..batch.num_rows()).map(|row| columns.iter().map(|it| it[row].clone()).collect()));
    }
    let fields = Schema::from_arrow(&schema).unwrap().fields;
    Ok((fields.iter().map(|it| format!("{} {}", it.name, it.kind)).collect::<Vec<_>>().join(", "), rows))
}

fn rows(name: &str, content: impl AsRef<[u8]>, options: &ReadOptions) -> Outcome {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), content).unwrap();
    read_path(&folder.path().join(name), options)
}

/// `a BIGINT, b VARCHAR: 1 x|2 NULL`, or the error.
fn table_with(name: &str, content: impl AsRef<[u8]>, change: impl FnOnce(&mut ReadOptions)) -> String {
    let mut options = ReadOptions::default();
    change(&mut options);
    let row =
        |row: &Vec<Option<String>>| row.iter().map(|it| it.as_deref().unwrap_or("NULL")).collect::<Vec<_>>().join(" ");
    rows(name, content, &options).map_or_else(
        |error| error,
        |(columns, rows)| format!("{columns}: {}", rows.iter().map(row).collect::<Vec<_>>().join("|")),
    )
}

fn table(name: &str, content: impl AsRef<[u8]>) -> String {
    table_with(name, content, |_| {})
}

/// Reports every case that fails, and not just the first.
#[track_caller]
fn all_equal<'a>(cases: impl IntoIterator<Item = (String, &'a str)>) {
    let wrong: Vec<String> = cases
        .into_iter()
        .filter(|(found, wanted)| found != wanted)
        .map(|(found, wanted)| format!(" found {found}\nwanted {wanted}"))
        .collect();
    assert!(wrong.is_empty(), "\n{}", wrong.join("\n\n"));
}

#[track_caller]
fn assert_refused(found: &str, words: &[&str]) {
    assert!(
        found.starts_with("cannot read") && words.iter().all(|word| found.contains(word)),
        "{found:.500} lacks {words:?}"
    );
}
