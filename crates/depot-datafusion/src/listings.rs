//! What a lake says about itself, as tables. Their columns are the keys of the commands' JSON.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, BooleanArray, Int64Array, ListBuilder, RecordBatch, StringArray, StringBuilder, TimestampMicrosecondArray,
};
use datafusion::error::Result;
use depot_core::{Content, DatasetName, Edge, Settings, Snapshot, Timestamp, View};

use crate::error::InLake;

/// Builds a table from items, one column at a time.
#[derive(Debug)]
pub struct Columns<'a, T> {
    items: &'a [T],
    columns: Vec<(&'static str, ArrayRef, bool)>,
}

impl<'a, T> Columns<'a, T> {
    pub fn of(items: &'a [T]) -> Self {
        Self { items, columns: Vec::new() }
    }

    fn add(mut self, name: &'static str, array: ArrayRef) -> Self {
        self.columns.push((name, array, true));
        self
    }

    #[must_use]
    pub fn text<V: ToString>(self, name: &'static str, value: impl Fn(&'a T) -> V) -> Self {
        self.maybe_text(name, |item| Some(value(item)))
    }

    #[must_use]
    pub fn maybe_text<V: ToString>(self, name: &'static str, value: impl Fn(&'a T) -> Option<V>) -> Self {
        let array: StringArray = self.items.iter().map(|item| value(item).map(|it| it.to_string())).collect();
        self.add(name, Arc::new(array))
    }

    #[must_use]
    pub fn int<V: TryInto<i64>>(self, name: &'static str, value: impl Fn(&'a T) -> V) -> Self {
        self.maybe_int(name, |item| Some(value(item)))
    }

    #[must_use]
    pub fn maybe_int<V: TryInto<i64>>(self, name: &'static str, value: impl Fn(&'a T) -> Option<V>) -> Self {
        let array: Int64Array = self.items.iter().map(|item| value(item)?.try_into().ok()).collect();
        self.add(name, Arc::new(array))
    }

    #[must_use]
    pub fn flag(self, name: &'static str, value: impl Fn(&'a T) -> bool) -> Self {
        let array: BooleanArray = self.items.iter().map(|item| Some(value(item))).collect();
        self.add(name, Arc::new(array))
    }

    #[must_use]
    pub fn time(self, name: &'static str, value: impl Fn(&'a T) -> Timestamp) -> Self {
        let array: TimestampMicrosecondArray = self.items.iter().map(|item| Some(value(item).0)).collect();
        self.add(name, Arc::new(array.with_timezone("UTC")))
    }

    #[must_use]
    pub fn texts(self, name: &'static str, value: impl Fn(&'a T) -> Vec<String>) -> Self {
        let mut lists = ListBuilder::new(StringBuilder::new());
        self.items.iter().for_each(|item| lists.append_value(value(item).into_iter().map(Some)));
        self.add(name, Arc::new(lists.finish()))
    }

    pub fn finish(self) -> Result<RecordBatch> {
        Ok(RecordBatch::try_from_iter_with_nullable(self.columns)?)
    }
}

/// The datasets, with their newest versions.
pub async fn datasets(view: &View) -> Result<RecordBatch> {
    Columns::of(&view.datasets().await.in_lake()?)
        .text("dataset", |it| &it.dataset.name)
        .text("kind", |it| it.dataset.kind)
        .maybe_int("version", |it| Some(it.newest.as_ref()?.number.0))
        .text("state", |it| match it.newest.as_ref().map(|newest| &newest.content) {
            _ if it.dataset.frozen.is_some() => "frozen",
            Some(Content::Stored(_)) => "materialized",
            Some(Content::Announced) => "announced",
            Some(Content::Failed(_)) => "failed",
            None => "collected",
        })
        .maybe_int("rows", |it| Some(it.newest.as_ref()?.stored()?.rows))
        .text("owner", |it| &it.dataset.owner)
        .finish()
}

/// The versions of a dataset that have not been collected, oldest first.
pub async fn versions(view: &View, name: &DatasetName) -> Result<RecordBatch> {
    Columns::of(&view.history(name).await.in_lake()?)
        .int("version", |it| it.version.number.0)
        .text("state", |it| it.state())
        .maybe_int("rows", |it| Some(it.version.stored()?.rows))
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

/// The data files of a version. An inlined one has no path.
pub fn files(snapshot: &Snapshot) -> Result<RecordBatch> {
    Columns::of(snapshot.files())
        .maybe_text("path", |it| snapshot.locate(it))
        .int("rows", |it| it.rows())
        .int("bytes", |it| it.bytes())
        .texts("delete_paths", |it| it.deletes().iter().filter_map(|delete| snapshot.locate(delete)).collect())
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
    let root = view.lake().storage_root();
    let settings = Settings::ALL.iter().map(|info| (info.name, view.settings().text(info), info.about));
    let mut rows: Vec<_> =
        settings.chain([("storage", root.as_str(), "The storage root; set it after moving the storage")]).collect();
    rows.sort();
    Columns::of(&rows).text("key", |it| it.0).text("value", |it| it.1).text("about", |it| it.2).finish()
}
