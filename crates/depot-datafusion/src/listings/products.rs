//! The listings of streams and blueprints.

use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use datafusion::error::Result;
use depot_core::units::format_duration;
use depot_core::{BlueprintRecord, Dataset, View};

use super::{Columns, Details};
use crate::error::InLake;

/// Those of `datasets` that are streams. Only the operator is told how a topic is reached.
pub async fn streams(view: &View, datasets: &[Dataset]) -> Result<RecordBatch> {
    let mut all = Vec::new();
    for (dataset, stream) in datasets.iter().filter_map(|it| Some((it, it.stream.as_deref()?))) {
        all.push((dataset, stream, view.dataset_with_id(stream.dead_letters).await.in_lake()?));
    }
    let is_operator = view.lake().is_operator();
    Columns::of(&all)
        .text("dataset", |it| &it.0.name)
        .text("source", |it| if it.1.topic.is_some() { "kafka" } else { "push" })
        .maybe_text("topic", |it| Some(&it.1.topic.as_ref()?.name))
        .maybe_text("brokers", |it| Some(&it.1.topic.as_ref().filter(|_| is_operator)?.brokers))
        .text("message_format", |it| it.1.messages)
        .int("window_messages", |it| it.1.window.messages)
        .int("window_size", |it| it.1.window.bytes)
        .text("window_time", |it| format_duration(it.1.window.time()))
        .maybe_text("expire_after", |it| it.1.retain_millis.map(Duration::from_millis).map(format_duration))
        .text("unknown_keys", |it| if it.1.ignores_unknown { "ignore" } else { "reject" })
        .maybe_text("dead_letters", |it| Some(&it.2.as_ref()?.name))
        .flag("paused", |it| it.1.paused)
        .finish()
}

/// Those of `all` that are defined by a blueprint.
pub fn blueprints(all: &[Details]) -> Result<RecordBatch> {
    let all: Vec<(&Details, &BlueprintRecord)> =
        all.iter().filter_map(|it| Some((it, it.transformation.as_ref()?.blueprint.as_ref()?))).collect();
    Columns::of(&all)
        .text("dataset", |it| &it.0.dataset.name)
        .maybe_int("version", |it| Some(it.0.version.as_ref()?.number.0))
        .flag("store_steps", |it| it.1.stores_steps)
        .texts("arguments", |it| it.1.arguments.iter().map(|(name, value)| format!("{name}={value}")).collect())
        .maybe_text("origin", |it| it.0.origin.as_ref())
        .text("owner", |it| &it.0.dataset.owner)
        .maybe_text("comment", |it| it.0.dataset.comment.as_ref())
        .finish()
}
