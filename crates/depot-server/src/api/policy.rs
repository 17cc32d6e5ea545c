//! How a dataset is stored and maintained.

use std::time::Duration;

use depot_core::units::{format_duration, millis, parse_duration};
use depot_core::{Dataset, DatasetKind, DatasetName, Lake, Upkeep};
use depot_datafusion::listings::Columns;

use super::words::count;
use super::{Call, Failure, Reply, Result};

/// What is `None` stays as it is.
#[derive(Clone, Copy, Default, PartialEq)]
struct Change {
    manual_compaction: Option<bool>,
    evict_after: Option<Option<Duration>>,
    max_staleness: Option<Option<Duration>>,
    store_after_reads: Option<u64>,
}

/// A field that is a duration, or the word for having none.
fn duration_or(call: &Call, field: &str, word: &str) -> Result<Option<Option<Duration>>> {
    let Some(text) = call.maybe(field) else { return Ok(None) };
    Ok(Some((text != word).then(|| parse_duration(text)).transpose()?))
}

impl Change {
    fn of(call: &Call) -> Result<Self> {
        Ok(Self {
            manual_compaction: call.choice("compaction", &[("auto", false), ("manual", true)])?,
            evict_after: duration_or(call, "evict_after", "default")?,
            max_staleness: duration_or(call, "max_staleness", "none")?,
            store_after_reads: call.count("store_after_reads"),
        })
    }

    fn check(self, dataset: &Dataset) -> Result<()> {
        let is_for_derived =
            self.evict_after.is_some() || self.max_staleness.is_some() || self.store_after_reads.is_some();
        let what = match dataset.kind == DatasetKind::Derived {
            true if self.manual_compaction.is_some() => "derived, and so never compacted",
            false if is_for_derived => "a table, which is never evicted or computed",
            _ => return Ok(()),
        };
        Err(Failure::invalid(format!("{} is {what}", dataset.name)).into())
    }

    fn apply(self, upkeep: &mut Upkeep) {
        upkeep.manual_compaction = self.manual_compaction.unwrap_or(upkeep.manual_compaction);
        if let Some(duration) = self.evict_after {
            upkeep.evict_after_millis = duration.map(millis);
        }
        if let Some(duration) = self.max_staleness {
            upkeep.set_max_staleness(duration);
        }
        if let Some(reads) = self.store_after_reads {
            upkeep.store_after_reads = (reads > 0).then_some(reads);
        }
    }
}

/// Only a stored dataset can have a schedule, so the two change in one commit.
async fn switch(lake: &Lake, name: &DatasetName, is_virtual: bool, change: Change) -> depot_core::Result<()> {
    let mut transaction = lake.begin().await?;
    if let Some(staleness) = change.max_staleness {
        transaction.set_max_staleness(name, staleness).await?;
    }
    transaction.set_virtual(name, is_virtual).await?;
    transaction.commit().await.map(drop)
}

pub(super) async fn run(call: Call) -> Result<Reply> {
    let (name, change, is_virtual) = (call.name()?, Change::of(&call)?, call.maybe_flag("virtual"));
    let (lake, has_upkeep) = (&call.lake, change != Change::default());
    change.check(&call.view().await?.dataset(&name).await?.dataset)?;
    if let Some(is_virtual) = is_virtual {
        if has_upkeep {
            // This changes nothing, but is refused wherever the change after the switch would be, as on a branch.
            lake.set_upkeep(&name, |_: &mut Upkeep| {}).await?;
        }
        lake.retrying(|| switch(lake, &name, is_virtual, change)).await?;
    }
    if has_upkeep {
        lake.set_upkeep(&name, move |upkeep: &mut Upkeep| change.apply(upkeep)).await?;
    }

    let dataset = call.view().await?.dataset(&name).await?.dataset;
    let (upkeep, is_derived) = (dataset.upkeep, dataset.kind == DatasetKind::Derived);
    let has_other_upkeep = Change { store_after_reads: None, ..change } != Change::default();
    // With no sentence, the command prints the row.
    let sentence = match (dataset.is_virtual, upkeep.store_after_reads) {
        _ if has_other_upkeep || is_virtual.is_none() && !has_upkeep => String::new(),
        (false, _) => format!("{name} is stored when it is read"),
        (true, None) => format!("{name} is virtual"),
        (true, Some(reads)) => format!("{name} is virtual, and stored once it has {} in an hour", count(reads, "read")),
    };
    let compaction = if upkeep.manual_compaction { "manual" } else { "auto" };
    let evict_after =
        upkeep.evict_after_millis.map_or("default".to_owned(), |it| format_duration(Duration::from_millis(it)));
    let rows = Columns::of(&[()])
        .text("dataset", |()| &name)
        .text("retention", |()| dataset.retention)
        .maybe_text("compaction", |()| (!is_derived).then_some(compaction))
        .maybe_text("evict_after", |()| is_derived.then_some(&evict_after))
        .maybe_text("max_staleness", |()| upkeep.max_staleness().map(format_duration))
        .flag("virtual", |()| dataset.is_virtual)
        .maybe_int("store_after_reads", |()| upkeep.store_after_reads);
    Reply::said(sentence, Some(rows.finish()?))
}
