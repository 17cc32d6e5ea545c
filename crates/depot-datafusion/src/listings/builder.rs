//! Building a listing from items.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, BooleanArray, Float64Array, Int64Array, ListBuilder, RecordBatch, StringArray, StringBuilder,
    TimestampMicrosecondArray,
};
use datafusion::error::Result;
use depot_core::Timestamp;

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
    pub fn maybe_float(self, name: &'static str, value: impl Fn(&'a T) -> Option<f64>) -> Self {
        let array: Float64Array = self.items.iter().map(value).collect();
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
