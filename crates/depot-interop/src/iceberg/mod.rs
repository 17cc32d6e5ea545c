//! A version as an Iceberg table of format 2, over Depot's own data files.
//!
//! Its manifests and position deletes hold absolute paths, so they go in the lake's [`Cache`]. A snapshot's id and
//! sequence number are the number of its version.

mod avro;
mod copies;
mod deletes;
mod manifests;
mod partitions;
mod types;

use std::sync::Arc;

use depot_core::{At, Cache, DatasetVersion, Engine, Selector, Snapshot, View};
use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_128;

use self::partitions::Spec;
use crate::{Error, Result};

/// How many of the latest stored versions a table shows, besides the pinned ones. Each costs a manifest.
const HISTORY: usize = 32;
const AT_ONCE: usize = 8;

/// What a catalog gives for a table.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Table {
    pub metadata_location: String,
    pub metadata: Value,
}

fn hash(text: &str) -> String {
    format!("{:032x}", xxh3_128(text.as_bytes()))
}

fn millis(version: &DatasetVersion) -> i64 {
    version.version.created.time.0.div_euclid(1000)
}

/// Describes a version, which is computed if need be, with the stored ones before it as its history.
pub async fn table(view: &View, selector: &Selector, engine: Arc<dyn Engine>) -> Result<Table> {
    let version = view.resolve(selector).await?;
    let cache = view.cache().personal(&version);
    if let Some(id) = version.version.schema {
        types::schema(view.schema(id).await?.as_ref())?;
    }
    let current = view.snapshot_in_storage(&version, engine).await?;
    let (spec, mut schemas) = (Spec::of(current.schema()), vec![types::schema(current.schema())?]);
    let mut pins = view.pins().await?;
    pins.retain(|(dataset, pin)| dataset.id == version.dataset.id && pin.version <= version.version.number);
    let pinned: Vec<_> = pins.iter().map(|(_, pin)| pin.version).collect();

    let mut shown = Vec::new();
    for snapshot in history(view, selector, &version, &pinned).await?.into_iter().chain([current.clone()]) {
        let schema = match types::schema(snapshot.schema()) {
            Err(Error::Column { .. }) => continue,
            schema => schema?,
        };
        let id = schemas.iter().position(|known| *known == schema).unwrap_or_else(|| {
            schemas.push(schema);
            schemas.len() - 1
        });
        shown.push((snapshot, id));
    }
    let writing: Vec<_> =
        shown.iter().map(|(snapshot, id)| describe(&cache, snapshot, &spec, &schemas[*id], *id)).collect();
    let mut snapshots: Vec<Value> = futures::stream::iter(writing).buffered(AT_ONCE).try_collect().await?;
    for place in 1..snapshots.len() {
        snapshots[place]["parent-snapshot-id"] = snapshots[place - 1]["snapshot-id"].clone();
    }
    let number = version.version.number.0;
    let mut refs = json!({"main": {"type": "branch", "snapshot-id": number}});
    for (_, pin) in &pins {
        // A label means what it does in Depot, where several users may have it.
        let meant = view.resolve(&Selector { name: selector.name.clone(), at: At::Pin(pin.label.clone()) }).await;
        let is_meant = meant.is_ok_and(|it| it.key() == (pin.dataset, pin.version));
        if is_meant && pin.label != "main" && snapshots.iter().any(|it| it["snapshot-id"] == pin.version.0) {
            refs[&pin.label] = json!({"type": "tag", "snapshot-id": pin.version.0});
        }
    }
    let log: Vec<Value> = snapshots
        .iter()
        .map(|it| json!({"snapshot-id": it["snapshot-id"], "timestamp-ms": it["timestamp-ms"]}))
        .collect();
    schemas.iter_mut().enumerate().for_each(|(id, schema)| schema["schema-id"] = json!(id));
    let uuid = xxh3_128(format!("{} {} {:?}", view.lake().id(), version.dataset.id, selector.at).as_bytes());
    let mut properties = json!({"depot.version": number.to_string(), "gc.enabled": "false"});
    version.dataset.comment.iter().for_each(|comment| properties["comment"] = json!(comment));
    let metadata = json!({
        "format-version": 2,
        "table-uuid": depot_core::uuid_text(&uuid.to_be_bytes()),
        "location": cache.locate("table")?,
        "last-sequence-number": number,
        // DuckDB refuses a table that is stamped after its transaction began, as a computed one would be.
        "last-updated-ms": millis(&version),
        "last-column-id": version.dataset.last_field_id.max(current.schema().last_field_id()).0,
        "current-schema-id": 0,
        "schemas": schemas,
        "default-spec-id": spec.id(),
        "partition-specs": spec.with_unpartitioned(),
        "last-partition-id": spec.last_field_id(),
        "default-sort-order-id": 0,
        "sort-orders": [{"order-id": 0, "fields": []}],
        "properties": properties,
        "current-snapshot-id": number,
        "snapshots": snapshots,
        "snapshot-log": log,
        "metadata-log": [],
        "refs": refs,
    });
    let text = metadata.to_string();
    let name = format!("a-{}.metadata.json", hash(&text));
    if cache.size(&name).await?.is_none() {
        cache.put(&name, text.into_bytes()).await?;
    }
    Ok(Table { metadata_location: cache.locate(&name)?, metadata })
}

/// The stored versions before one that are to be shown, oldest first. A table that names a version has none.
async fn history(
    view: &View,
    selector: &Selector,
    version: &DatasetVersion,
    pinned: &[depot_core::VersionNumber],
) -> Result<Vec<Snapshot>> {
    let mut earlier = if selector.at == At::Newest { view.history(&selector.name).await? } else { Vec::new() };
    earlier.retain(|it| it.version.stored().is_some() && it.version.number < version.version.number);
    let (first, mut snapshots) = (earlier.len().saturating_sub(HISTORY - 1), Vec::new());
    for (place, number) in earlier.iter().map(|it| it.version.number).enumerate() {
        if place >= first || pinned.contains(&number) {
            let found = view.resolve(&Selector { name: selector.name.clone(), at: At::Version(number) }).await?;
            if let Some(snapshot) = view.stored_snapshot(&found).await? {
                snapshots.push(snapshot.published().await?);
            }
        }
    }
    Ok(snapshots)
}

async fn describe(cache: &Cache, snapshot: &Snapshot, spec: &Spec, schema: &Value, schema_id: usize) -> Result<Value> {
    let (files, number) = (snapshot.files(), snapshot.version().version.number.0);
    let stored: u64 = files.iter().map(|file| file.stats().rows).sum();
    let totals = [
        ("total-records", stored),
        ("total-data-files", files.len() as u64),
        ("total-files-size", files.iter().map(|file| file.bytes()).sum()),
        ("total-delete-files", files.iter().filter(|file| !file.is_whole()).count() as u64),
        ("total-position-deletes", stored - snapshot.rows()),
        ("total-equality-deletes", 0),
    ];
    let mut summary = json!({"operation": "overwrite"});
    totals.into_iter().for_each(|(key, total)| summary[key] = json!(total.to_string()));
    Ok(json!({
        "snapshot-id": number,
        "sequence-number": number,
        "timestamp-ms": millis(snapshot.version()),
        "manifest-list": manifests::list(&cache.of(snapshot.version()), snapshot, spec, schema).await?,
        "summary": summary,
        "schema-id": schema_id,
    }))
}
