//! SQL with which DuckDB reads a version through its own Parquet scan, so that filters push down.
//!
//! The SQL names files, so it reads that one version, for as long as they exist. It needs no extension for a folder.

mod text;
mod values;

use depot_core::{At, Field, Selector, Snapshot, SnapshotFile, Type, quote_identifier};
use futures::{StreamExt, TryStreamExt};

use self::text::{list, paths};
use self::values::{default_text, projection, type_name};

const FOOTERS_AT_ONCE: usize = 16;

/// Why there is no SQL for a version.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("DuckDB cannot read column {column:?}: {problem}")]
    Column { column: String, problem: &'static str },
    #[error("{0} is not in storage yet")]
    Unpublished(String),
    #[error("{0}")]
    Lake(#[from] depot_core::Error),
}

type Result<T> = std::result::Result<T, Error>;

/// Statements that make a snapshot a view with the selector's name: `t` for the newest version, `"t@3"` for another.
pub async fn view(selector: &Selector, snapshot: &Snapshot) -> Result<String> {
    let name = match &selector.at {
        At::Newest => selector.name.name().to_owned(),
        At::Pin(label) => format!("{}@{label}", selector.name.name()),
        _ => format!("{}@{}", selector.name.name(), snapshot.version().version.number),
    };
    let (schema, name, query) =
        (quote_identifier(selector.name.namespace()), quote_identifier(&name), query(snapshot).await?);
    Ok(format!("CREATE SCHEMA IF NOT EXISTS {schema};\nCREATE OR REPLACE VIEW {schema}.{name} AS\n{query};"))
}

/// A query for the rows of a snapshot whose files are all in storage.
pub async fn query(snapshot: &Snapshot) -> Result<String> {
    snapshot.version().refuse_raw()?;
    let columns = &snapshot.schema().fields;
    values::check(&columns.iter().collect::<Vec<_>>(), "")?;
    let layouts: Vec<_> = snapshot.files().iter().map(|file| layout(snapshot, file)).collect();
    let layouts: Vec<Layout> = futures::stream::iter(layouts).buffered(FOOTERS_AT_ONCE).try_collect().await?;
    // Only the files that lose rows pay for that.
    let mut groups = Vec::<((Layout, bool, bool), Vec<&SnapshotFile>)>::new();
    for (file, layout) in snapshot.files().iter().zip(layouts) {
        let key = (layout, file.rows() < file.stats().rows, !file.deletes().is_empty());
        match groups.iter_mut().find(|(known, _)| *known == key) {
            Some((_, files)) => files.push(file),
            None => groups.push((key, vec![file])),
        }
    }
    if groups.is_empty() {
        let null = |it: &Field| format!("CAST(NULL AS {}) AS {}", type_name(&it.kind), quote_identifier(&it.name));
        return Ok(format!("SELECT {} WHERE false", list(columns, null)));
    }
    let scans = groups.iter().map(|((layout, ..), files)| scan(snapshot, layout, files));
    Ok(scans.collect::<Result<Vec<_>>>()?.join("\nUNION ALL\n"))
}

/// How the columns of a file are found.
#[derive(PartialEq)]
enum Layout {
    /// By their places, among so many. Only then does DuckDB know the number of rows, which decides the order of joins.
    Present(usize),
    /// By their ids. The fields of a struct go by name, so those are read as the file has them. So are narrow
    /// floats, or DuckDB 1.5 would round the constants that they are compared with.
    Earlier(Vec<Field>),
}

async fn layout(snapshot: &Snapshot, file: &SnapshotFile) -> Result<Layout> {
    let columns = &snapshot.schema().fields;
    if snapshot.has_schema_of(file) {
        return Ok(Layout::Present(file.stats().columns.len()));
    }
    if !snapshot.schema().all_fields().iter().any(|field| matches!(field.kind, Type::Struct(_) | Type::Float64)) {
        return Ok(Layout::Earlier(columns.clone()));
    }
    let stored = snapshot.stored_schema(file).await?;
    let pick = |column: &Field| match stored
        .field(column.id)
        .filter(|it| (it.kind.is_nested() || it.kind == Type::Float32) && !it.is_stored_as(column))
    {
        Some(stored) => values::check(&[stored], "").map(|()| stored.clone()),
        None => Ok(column.clone()),
    };
    columns.iter().map(pick).collect::<Result<_>>().map(Layout::Earlier)
}

/// The columns get names of ours, so that none can clash with `file_row_number` or `file_index`.
fn scan(snapshot: &Snapshot, layout: &Layout, files: &[&SnapshotFile]) -> Result<String> {
    let (layout, is_present) = match layout {
        Layout::Present(_) => (&snapshot.schema().fields, true),
        Layout::Earlier(stored) => (stored, false),
    };
    let columns = snapshot.schema().fields.iter().zip(layout);
    let select = list(columns, |(it, stored)| {
        format!("{} AS {}", projection(&format!("c{}", it.id), stored, it), quote_identifier(&it.name))
    });
    let schema = list(layout, |it| {
        let (id, kind) = (it.id, text::literal(&type_name(&it.kind)));
        format!("{id}: {{name: 'c{id}', type: {kind}, default_value: {}}}", default_text(it))
    });
    // Parquet's bounds leave NaN out, and it sorts last.
    let is_float = |field: &&Field| matches!(field.kind, Type::Float32 | Type::Float64);
    let has_nan = |field: &Field| {
        let is_unknown = snapshot.schema().field(field.id).is_none();
        is_unknown || files.iter().any(|file| file.stats().columns.get(&field.id).is_some_and(|it| it.nans > 0))
    };
    let nan = snapshot.schema().all_fields().into_iter().filter(is_float).any(has_nan);
    let (data, names) = (paths(snapshot, files)?, list(layout, |it| format!("c{}", it.id)));
    let schema = if is_present { String::new() } else { format!("schema = MAP {{{schema}}},\n  ") };
    let mut sql = format!(
        "SELECT {select}\nFROM read_parquet({data},\n  {schema}hive_partitioning = false, can_have_nan = {nan}) AS data({names})"
    );
    let (targets, deletes): (Vec<usize>, Vec<&SnapshotFile>) =
        files.iter().enumerate().flat_map(|(index, file)| file.deletes().iter().map(move |it| (index, it))).unzip();
    if !deletes.is_empty() {
        sql += &format!(
            "\nANTI JOIN (SELECT {} AS target, place\n  FROM read_parquet({}, \
             hive_partitioning = false) AS deletes(place){})\n  ON CAST(file_index AS BIGINT) = target AND file_row_number = place",
            for_each_file(&targets),
            paths(snapshot, &deletes)?,
            limits(&deletes),
        );
    }
    Ok(sql + &limits(files))
}

/// An expression that is one of these numbers, by the file that a row is from.
fn for_each_file(numbers: &[impl ToString]) -> String {
    match numbers {
        [only] => only.to_string(),
        _ => format!("[{}][CAST(file_index AS BIGINT) + 1]", list(numbers, ToString::to_string)),
    }
}

fn limits(files: &[&SnapshotFile]) -> String {
    if files.iter().all(|file| file.rows() == file.stats().rows) {
        return String::new();
    }
    format!("\n  WHERE file_row_number < {}", for_each_file(&files.iter().map(|file| file.rows()).collect::<Vec<_>>()))
}
