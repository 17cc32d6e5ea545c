//! One dataset, in full.

use depot_core::units::format_duration;
use depot_core::{Content, Field, Language};
use depot_datafusion::listings::{self, Details};
use serde_json::json;

use super::words::count;
use super::{Call, Outcome, Reply, Result};

pub(super) async fn run(call: Call) -> Result<Reply> {
    let view = call.view().await?;
    let details = Details::of(&view, &call.text("name").parse()?).await?;
    let (dataset, schema) = (&details.dataset, &details.schema);
    let (version, transformation) = (details.version.as_ref(), details.transformation.as_deref());
    let stored = version.and_then(|it| it.stored());
    let is_volatile = transformation.is_some_and(|it| it.volatile);
    let joined = |items: Vec<String>, separator: &str| (!items.is_empty()).then(|| items.join(separator));

    let is_barred = version.is_none() && view.dataset(&dataset.name).await?.is_barred;
    let absence = if is_barred { "unreadable, since an input is not shared with you" } else { "collected" };
    let state = version.map_or(absence.to_owned(), |it| match &it.content {
        Content::Stored(_) if details.format.is_some() => it.number.to_string(),
        Content::Stored(stored) => format!("{}, {}", it.number, count(stored.rows, "row")),
        Content::Announced => format!("{}, announced", it.number),
        Content::Failed(reason) => format!("{}, failed: {reason}", it.number),
    });
    let origin = details.origin.clone();
    let lines = [
        ("Dataset", Some(format!("{} ({})", dataset.name, dataset.kind_word()))),
        ("Comment", dataset.comment.clone()),
        ("Owner", Some(dataset.owner.clone())),
        ("Access", Some(dataset.sharing.word().to_owned()).filter(|word| word != "private")),
        ("Licence", dataset.licence.clone()),
        ("Version", Some(state)),
        ("Format", details.format.clone()),
        ("Revision", version.filter(|it| it.revision > 0).map(|it| it.revision.to_string())),
        ("Frozen", dataset.frozen.clone()),
        ("Retention", Some(dataset.retention.to_string())),
        ("References", transformation.map(|_| dataset.references.to_string())),
        ("Compaction", dataset.upkeep.manual_compaction.then(|| "manual".to_owned())),
        ("Evict after", details.evict_after()),
        ("Staleness", details.max_staleness().map(|it| format!("at most {it}"))),
        ("Stored", dataset.upkeep.store_after_reads.map(|it| format!("after {} in an hour", count(it, "read")))),
        ("Topic", dataset.stream.as_ref().and_then(|it| Some(it.topic.as_ref()?.name.clone()))),
        (
            "Messages",
            dataset.stream.as_ref().map(|it| format!("{}{}", it.messages, if it.paused { ", paused" } else { "" })),
        ),
        ("Window", dataset.stream.as_ref().map(|it| it.window.to_string())),
        ("Columns", joined(details.columns(), "\n")),
        ("Constraints", joined(details.constraints(), "\n")),
        ("Partitioned", joined(schema.partitioning_texts(), ", ")),
        ("Sorted", joined(schema.sort_texts(), ", ")),
        ("Compression", schema.compression.map(|it| it.to_string())),
        ("Bloom", joined(details.bloom_filters(), ", ")),
        ("Sources", joined(details.sources(), "\n")),
        ("Reading", joined(details.reading(), " ")),
        ("Inputs", joined(details.inputs(), "\n")),
        ("Query", details.source(Language::Sql).cloned()),
        ("Script", details.source(Language::Python).map(|it| it.trim_end().to_owned())),
        ("Packages", joined(details.packages().chunks(4).map(|line| line.join(" ")).collect(), "\n")),
        ("Forked from", origin),
        ("Pipeline", dataset.pipeline.clone()),
        ("Volatile", is_volatile.then(|| "yes, so it is never evicted".to_owned())),
        ("Engine", stored.and_then(|it| it.engine.clone())),
        ("Digest", version.and_then(|it| it.digest.clone())),
        ("Base", stored.and_then(|it| it.base).map(|base| format!("version {base}"))),
        ("Log", version.and_then(|it| Some(it.log.as_ref()?.trim_end().to_owned()))),
    ];
    let line = |(label, value): (&str, Option<String>)| {
        Some(format!("{label:<12}{}", value?.replace('\n', &format!("\n{:12}", ""))))
    };
    let rows = listings::details(std::slice::from_ref(&details))?;
    let mut outcome = Outcome::new(lines.into_iter().filter_map(line).collect::<Vec<_>>().join("\n"), Some(rows));
    let column = |it: &Field| json!({"name": it.name, "type": it.kind.to_string(), "nullable": it.nullable, "comment": it.comment});
    let right = format!("{:?}", view.rights().await?.over(dataset)).to_lowercase();
    let stream = dataset.stream.as_ref().map(|it| {
        json!({
            "message_format": it.messages,
            "window_messages": it.window.messages,
            "window_size": it.window.bytes,
            "window_time": format_duration(it.window.time()),
        })
    });
    let more = [
        ("fields", schema.fields.iter().map(column).collect()),
        ("stream", json!(stream)),
        ("right", json!(right)),
        ("readable", json!(!is_barred)),
    ];
    outcome.more.extend(more.map(|(key, value)| (key.to_owned(), value)));
    Ok(Reply::Done(outcome))
}
