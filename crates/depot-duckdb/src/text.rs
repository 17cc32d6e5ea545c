//! Putting text and paths into SQL so that they stay text.

use depot_core::{Snapshot, SnapshotFile, quote_literal};

use crate::{Error, Result};

pub(crate) fn literal(text: &str) -> String {
    let quoted = quote_literal(text);
    // A NUL would end the statement.
    if text.contains('\0') { format!("({})", quoted.replace('\0', "' || chr(0) || '")) } else { quoted }
}

pub(crate) fn list<T>(items: impl IntoIterator<Item = T>, text: impl FnMut(T) -> String) -> String {
    items.into_iter().map(text).collect::<Vec<_>>().join(", ")
}

/// DuckDB takes a path for a pattern, which could match the files of another lake.
fn pattern(path: &str) -> String {
    path.chars().map(|it| if "*?[".contains(it) { format!("[{it}]") } else { it.to_string() }).collect()
}

pub(crate) fn paths(snapshot: &Snapshot, files: &[&SnapshotFile]) -> Result<String> {
    let path = |file: &&SnapshotFile| Some(literal(&pattern(&snapshot.locate(file)?)));
    let paths: Option<Vec<String>> = files.iter().map(path).collect();
    Ok(format!("[{}]", paths.ok_or_else(|| Error::Unpublished(snapshot.version().to_string()))?.join(",\n  ")))
}
