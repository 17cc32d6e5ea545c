//! What a lake says about itself, as tables. Their columns are the keys of the commands' JSON.

mod builder;
mod definitions;
pub mod owners;
pub mod products;
pub(crate) mod standard;
mod statement;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::error::Result;
use depot_core::{
    Content, DatasetKind, DatasetName, Edge, FieldIds, HistoryEntry, Job, PartitionValue, Scalar, Schema, Settings,
    Snapshot, Source, SourceFile, Transform, Type, View,
};

pub use self::builder::Columns;
pub use self::definitions::{Details, column_changes, details, visible_origin};
pub(crate) use self::definitions::{columns, constraints, describe};
use crate::error::InLake;
use crate::provenance::ColumnEdge;

/// The datasets, with their newest versions.
pub async fn datasets(view: &View) -> Result<RecordBatch> {
    Columns::of(&view.datasets().await.in_lake()?)
        .text("dataset", |it| &it.dataset.name)
        .text("kind", |it| it.dataset.kind_word())
        .maybe_int("version", |it| Some(it.newest.as_ref()?.number.0))
        .text("state", |it| match it.newest.as_ref().map(|newest| &newest.content) {
            _ if it.is_barred => "unreadable",
            _ if it.dataset.frozen.is_some() => "frozen",
            Some(Content::Stored(_)) => "materialized",
            Some(Content::Announced) => "announced",
            Some(Content::Failed(_)) => "failed",
            None => "collected",
        })
        .maybe_int("rows", |it| {
            Some(it.newest.as_ref()?.stored().filter(|_| it.dataset.kind != DatasetKind::Raw)?.rows)
        })
        .text("owner", |it| &it.dataset.owner)
        .maybe_text("comment", |it| it.dataset.comment.as_ref())
        .finish()
}

/// The versions of a dataset that have not been collected, oldest first.
pub async fn versions(view: &View, name: &DatasetName) -> Result<RecordBatch> {
    history(&view.history(name).await.in_lake()?, view.dataset(name).await.in_lake()?.dataset.kind == DatasetKind::Raw)
}

/// The files that a version was made from.
pub fn sources(files: &[SourceFile]) -> Result<RecordBatch> {
    Columns::of(files).text("file", |it| &it.name).int("bytes", |it| it.bytes).text("sha256", |it| &it.sha256).finish()
}

pub(crate) fn history(entries: &[HistoryEntry], is_raw: bool) -> Result<RecordBatch> {
    Columns::of(entries)
        .int("version", |it| it.version.number.0)
        .text("state", |it| it.state())
        .maybe_int("rows", |it| Some(it.version.stored().filter(|_| !is_raw)?.rows))
        .int("commit", |it| it.version.created.commit.0)
        .time("time", |it| it.version.created.time)
        .text("author", |it| &it.version.author)
        .text("operation", |it| &it.version.operation)
        .maybe_text("message", |it| it.version.message.as_ref())
        .finish()
}

pub fn lineage(edges: &[Edge]) -> Result<RecordBatch> {
    Columns::of(edges)
        .text("dataset", |it| &it.dataset.dataset.name)
        .int("version", |it| it.dataset.version.number.0)
        .text("input", |it| &it.input.dataset.name)
        .int("input_version", |it| it.input.version.number.0)
        .finish()
}

/// Lineage column by column.
pub fn column_lineage(edges: &[ColumnEdge]) -> Result<RecordBatch> {
    Columns::of(edges)
        .text("dataset", |it| &it.dataset.dataset.name)
        .int("version", |it| it.dataset.version.number.0)
        .maybe_text("column", |it| it.column.as_ref())
        .text("input", |it| &it.input.dataset.name)
        .int("input_version", |it| it.input.version.number.0)
        .maybe_text("input_column", |it| it.input_column.as_ref())
        .text("influence", |it| it.influence)
        .finish()
}

/// The delivered files upstream of a version.
pub fn origins(sources: &[Source]) -> Result<RecordBatch> {
    Columns::of(sources)
        .text("dataset", |it| &it.version.dataset.name)
        .int("version", |it| it.version.version.number.0)
        .text("file", |it| &it.file.name)
        .int("bytes", |it| it.file.bytes)
        .text("sha256", |it| &it.file.sha256)
        .finish()
}

/// The data files of a version. An inlined one has no path.
pub fn files(snapshot: &Snapshot) -> Result<RecordBatch> {
    file_rows(Some(snapshot))
}

pub(crate) fn file_rows(snapshot: Option<&Snapshot>) -> Result<RecordBatch> {
    let files: Vec<_> = snapshot.into_iter().flat_map(|it| it.files().iter().map(move |file| (it, file))).collect();
    Columns::of(&files)
        .maybe_text("path", |(snapshot, file)| snapshot.locate(file))
        .int("rows", |(_, file)| file.rows())
        .int("bytes", |(_, file)| file.bytes())
        .texts("delete_paths", |(snapshot, file)| file.deletes().iter().filter_map(|it| snapshot.locate(it)).collect())
        .int("deleted", |(_, file)| file.rows() - file.live_rows())
        .texts("partition", |(snapshot, file)| {
            file.partition().iter().filter_map(|it| partition_text(it, snapshot.schema())).collect()
        })
        .finish()
}

/// `day(ts)=2030-01-01`, unless the column has been dropped.
fn partition_text(level: &PartitionValue, schema: &Schema) -> Option<String> {
    let column = schema.field(level.field.source)?;
    let typed = |value: &Scalar, kind: &DataType| array_value_to_string(&value.to_array(kind)?, 0).ok();
    let day = |days: i128| typed(&Scalar::Int(days), &DataType::Date32);
    let value = match (level.field.transform, &level.value) {
        (_, None) => Some("NULL".to_owned()),
        (Transform::Year, Some(Scalar::Int(years))) => Some((1970 + years).to_string()),
        (Transform::Month, Some(Scalar::Int(months))) => {
            Some(format!("{}-{:02}", 1970 + months.div_euclid(12), months.rem_euclid(12) + 1))
        }
        (Transform::Day, Some(Scalar::Int(days))) => day(*days),
        (Transform::Hour, Some(Scalar::Int(hours))) => {
            day(hours.div_euclid(24)).map(|day| format!("{day}T{:02}", hours.rem_euclid(24)))
        }
        (Transform::Bucket(_), Some(Scalar::Int(bucket))) => Some(bucket.to_string()),
        (_, Some(Scalar::Bytes(bytes))) if column.kind == Type::Uuid => Some(depot_core::uuid_text(bytes)),
        (_, Some(value)) => typed(value, column.to_arrow(FieldIds::Without).data_type()),
    };
    Some(format!("{}={}", level.field.transform.call(&column.name), value.as_deref().unwrap_or("out of range")))
}

/// The branches other than main, oldest first.
pub async fn branches(view: &View) -> Result<RecordBatch> {
    Columns::of(&view.branches().await.in_lake()?)
        .text("branch", |it| &it.name)
        .text("owner", |it| &it.owner)
        .int("fork_commit", |it| it.fork.commit.0)
        .time("fork_time", |it| it.fork.time)
        .int("last_commit", |it| it.head.commit.0)
        .time("last_time", |it| it.head.time)
        .finish()
}

pub fn jobs(jobs: &[Job]) -> Result<RecordBatch> {
    Columns::of(jobs)
        .time("started", |it| it.started)
        .time("finished", |it| it.finished)
        .text("task", |it| &it.task)
        .maybe_text("dataset", |it| it.dataset.as_ref())
        .maybe_text("branch", |it| it.branch.as_ref())
        .text("outcome", |it| if it.failed { "failed" } else { "done" })
        .text("detail", |it| &it.detail)
        .text("author", |it| &it.user)
        .finish()
}

pub async fn erasures(view: &View) -> Result<RecordBatch> {
    Columns::of(&view.erasures().await.in_lake()?)
        .int("commit", |it| it.stamp.commit.0)
        .time("time", |it| it.stamp.time)
        .text("author", |it| &it.author)
        .text("dataset", |it| &it.name)
        .texts("columns", |it| it.columns.clone())
        .int("rows", |it| it.rows)
        .maybe_text("message", |it| it.message.as_ref())
        .flag("finished", |it| it.finished.is_some())
        .finish()
}

pub async fn pins(view: &View) -> Result<RecordBatch> {
    Columns::of(&view.pins().await.in_lake()?)
        .text("dataset", |(dataset, _)| &dataset.name)
        .int("version", |(_, pin)| pin.version.0)
        .text("label", |(_, pin)| &pin.label)
        .text("strength", |(_, pin)| pin.strength)
        .text("holder", |(_, pin)| &pin.holder)
        .time("time", |(_, pin)| pin.created.time)
        .flag("dropped", |(dataset, _)| dataset.dropped.is_some())
        .finish()
}

/// The settings, and the storage root.
pub fn settings(view: &View) -> Result<RecordBatch> {
    let root = if view.lake().is_operator() { view.lake().storage_root() } else { "hidden".to_owned() };
    let settings = Settings::ALL.iter().map(|info| (info.name, view.settings().text(info), info.about));
    let mut rows: Vec<_> =
        settings.chain([("storage", root.as_str(), "The storage root; set it after moving the storage")]).collect();
    rows.sort();
    Columns::of(&rows).text("key", |it| it.0).text("value", |it| it.1).text("about", |it| it.2).finish()
}
