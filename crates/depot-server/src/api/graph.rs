//! The versions around one, to be drawn.

use std::collections::BTreeMap;

use depot_core::{Content, DatasetKind, DatasetVersion, Pin, Strength};
use serde_json::{Value, json};

use super::{Call, Outcome, Reply, Result};

fn node(found: &DatasetVersion, pins: &[Pin], is_held: bool) -> Value {
    let DatasetVersion { dataset, version, .. } = found;
    let state = match version.content {
        Content::Stored(_) => "materialized",
        Content::Announced => "announced",
        Content::Failed(_) => "failed",
    };
    let own = pins.iter().filter(|pin| (pin.dataset, pin.version) == found.key());
    let pins: Vec<_> =
        own.map(|pin| json!({"label": pin.label, "strength": pin.strength, "holder": pin.holder})).collect();
    json!({
        "id": format!("{}@{}", dataset.id, version.number),
        "dataset": dataset.name,
        "version": version.number,
        "kind": dataset.kind_word(),
        "owner": dataset.owner,
        "state": state,
        "rows": version.stored().filter(|_| dataset.kind != DatasetKind::Raw).map(|stored| stored.rows),
        "dropped": dataset.dropped.is_some(),
        "held": is_held,
        "pins": pins,
    })
}

/// An edge is strong if the version that it leads to is held.
pub(super) async fn run(call: Call) -> Result<Reply> {
    let (view, root) = call.version().await?;
    let edges = [view.upstream(&root).await?, view.downstream(&root).await?].concat();
    let pins: Vec<Pin> = view.pins().await?.into_iter().map(|(_, pin)| pin).collect();
    let versions = edges.iter().flat_map(|edge| [&edge.dataset, &edge.input]).chain([&root]);
    let nodes: BTreeMap<_, _> = versions.map(|it| (it.key(), it)).collect();
    let held = view.held(nodes.keys().map(|(dataset, _)| *dataset).collect()).await?;

    let id = |it: &DatasetVersion| format!("{}@{}", it.dataset.id, it.version.number);
    let edge = |it: &depot_core::Edge| {
        let strength = if held.contains(&it.dataset.key()) { Strength::Strong } else { Strength::Weak };
        json!({"from": id(&it.input), "to": id(&it.dataset), "strength": strength})
    };
    let mut outcome = Outcome::new(format!("The versions around {root}"), None);
    let more = [
        ("root", json!(id(&root))),
        ("nodes", nodes.values().map(|it| node(it, &pins, held.contains(&it.key()))).collect()),
        ("edges", edges.iter().map(edge).collect()),
    ];
    outcome.more.extend(more.map(|(key, value)| (key.to_owned(), value)));
    Ok(Reply::Done(outcome))
}
