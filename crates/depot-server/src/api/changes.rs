//! Defining, computing, keeping and erasing.

use depot_core::{
    DatasetName, DatasetVersion, Erased, ErrorKind, MaterializeOptions, Materialized, Pin, Retention, Strength,
};
use depot_datafusion::listings::Columns;
use depot_datafusion::{DeriveOptions, Script, Session, erase_where};

use super::words::{count, describe};
use super::{Call, Failure, Outcome, Reply, Result};

pub(super) async fn derive(mut call: Call) -> Result<Reply> {
    if let Some(served) = call.served.take().filter(|_| call.maybe("transaction").is_some()) {
        let mut session = served.service.transactions.resume(&call.lake, call.text("transaction")).await?;
        return define(&call, &mut session).await;
    }
    let mut session = call.session();
    session.set_commit_options(call.commit_options());
    define(&call, &mut session).await
}

async fn define(call: &Call, session: &mut Session) -> Result<Reply> {
    let (name, mut options) = (call.name()?, DeriveOptions::default());
    (options.replace, options.cascade) = (call.flag("replace"), call.flag("cascade"));
    (options.references, options.max_staleness) = (call.strength("refs")?, call.duration("max_staleness")?);
    options.is_virtual = call.maybe_flag("virtual");
    let is_scheduled = options.max_staleness.is_some();
    let outcome = match (call.maybe("sql"), call.maybe("python")) {
        (Some(query), None) => session.derive(&name, query, options).await,
        (None, Some(source)) => {
            let mut script = Script::new(source, call.list("inputs"));
            script.volatile = call.flag("volatile");
            session.derive_python(&name, &script, options).await
        }
        _ => return Err(Failure::invalid("give exactly one of the fields sql and python").into()),
    };
    let committed = outcome.map_err(|error| match depot_core::Error::find(&error).map(depot_core::Error::kind) {
        Some(ErrorKind::AlreadyExists) => Failure::of(&error).with_hint("redefine it with --replace"),
        _ => Failure::of(&error),
    })?;
    let sentence = match committed.datasets.first().filter(|it| it.is_new) {
        Some(it) if is_scheduled => format!("Announced {}@{}; `depot maintain` keeps it fresh", it.name, it.version),
        Some(it) => format!("Announced {}@{}; it is computed when it is read", it.name, it.version),
        None => describe(&committed),
    };
    let rows = Columns::of(&committed.datasets).text("dataset", |it| &it.name).int("version", |it| it.version.0);
    Ok(Reply::Done(Outcome::new(sentence, Some(rows.finish()?)).with_commit(&committed)))
}

pub(super) async fn materialize(call: Call) -> Result<Reply> {
    let ((view, version), strength, is_queued) = (call.version().await?, call.strength("pin")?, call.flag("queue"));
    let label = call.maybe("label").map_or_else(|| format!("v{}", version.version.number), str::to_owned);
    depot_core::check_label(&label)?;
    let (mut options, engine, mut notes) = (MaterializeOptions::default(), call.session().engine(), Vec::new());
    options.full = call.flag("full");
    let computed = if is_queued { Vec::new() } else { view.materialize_with(&version, engine, &options).await? };
    let line = |it: &Materialized| {
        let (mode, rows) = (if it.base.is_some() { " incrementally" } else { "" }, count(it.rows, "row"));
        let reason = if call.flag("explain") { format!("\n  {}: {}", it.mode(), it.reason) } else { String::new() };
        format!("Computed {}@{}{mode}: {rows}{reason}", it.dataset, it.version)
    };
    let mut lines: Vec<String> = computed.iter().map(line).collect();
    if is_queued && view.request(&version).await? {
        lines.push(format!("Queued {version}"));
        if view.workers().await? == 0 {
            notes.push("Warning: no worker is running; `depot worker` starts one".to_owned());
        }
    }
    if lines.is_empty() {
        let state =
            if version.is_virtual() { "is virtual, and all that it reads is stored" } else { "is stored already" };
        lines.push(format!("{version} {state}"));
    }
    if let Some(strength) = strength {
        let pin = view.lake().pin(&version, &label, strength).await?;
        lines.push(pinned(&version, &pin));
    }
    let rows = Columns::of(&computed).text("dataset", |it| &it.dataset).int("version", |it| it.version.0);
    let rows = rows.text("mode", Materialized::mode).int("rows", |it| it.rows).text("reason", |it| &it.reason);
    Ok(Reply::Done(Outcome { notes, ..Outcome::new(lines.join("\n"), Some(rows.finish()?)) }))
}

pub(super) async fn evict(call: Call) -> Result<Reply> {
    let evicted = call.lake.evict(&call.text("name").parse()?).await?;
    let sentence = match &evicted {
        Some(version) => format!("Evicted {version}; `depot gc` deletes its files"),
        None => format!("Nothing to do: {} is not stored", call.text("name")),
    };
    let rows =
        Columns::of(evicted.as_slice()).text("dataset", |it| &it.dataset.name).int("version", |it| it.version.number.0);
    Reply::said(sentence, Some(rows.finish()?))
}

fn pinned(version: &DatasetVersion, pin: &Pin) -> String {
    format!("Pinned {version} as {:?} ({})", pin.label, pin.strength)
}

pub(super) async fn pin(call: Call) -> Result<Reply> {
    let ((view, version), is_weak) = (call.version().await?, call.flag("weak"));
    let pin =
        view.lake().pin(&version, call.text("label"), if is_weak { Strength::Weak } else { Strength::Strong }).await?;
    let rows = Columns::of(std::slice::from_ref(&pin))
        .text("dataset", |_| &version.dataset.name)
        .int("version", |it| it.version.0)
        .text("label", |it| &it.label)
        .text("strength", |it| it.strength);
    let mut outcome = Outcome::new(pinned(&version, &pin), Some(rows.finish()?));
    if is_weak && version.version.transformation.is_none() {
        outcome.notes.push("Note: a weak pin on a table is only a label; it does not keep the version".to_owned());
    }
    Ok(Reply::Done(outcome))
}

pub(super) async fn unpin(call: Call) -> Result<Reply> {
    let name = call.name()?;
    let pin = call.lake.unpin(&name, call.text("label")).await?;
    Reply::said(format!("Removed the pin {:?} from {name}@{}", pin.label, pin.version), None)
}

pub(super) async fn retain(call: Call) -> Result<Reply> {
    let (name, last, within, refs) = (call.name()?, call.count("last"), call.duration("for")?, call.strength("refs")?);
    let is_limited = last.is_some() || within.is_some();
    if last == Some(0) || call.flag("all") && is_limited {
        return Err(Failure::invalid("last is at least 1, and all goes with neither last nor for").into());
    }
    if let Some(refs) = refs {
        call.lake.set_references(&name, refs).await?;
    }
    if call.flag("all") || is_limited {
        call.lake.retain(&name, Retention::new(last, within)).await?;
    }
    let view = call.view().await?;
    let dataset = view.dataset(&name).await?.dataset;
    let references = dataset.transformation.map(|_| format!(", with {} references", dataset.references));
    let sentence = format!("The retention of {name} is: {}{}", dataset.retention, references.unwrap_or_default());
    let rows =
        Columns::of(std::slice::from_ref(&dataset)).text("dataset", |it| &it.name).text("retention", |it| it.retention);
    Reply::said(sentence, Some(rows.text("refs", |it| it.references).finish()?))
}

fn pins(erased: &Erased) -> Vec<String> {
    erased
        .pins
        .iter()
        .map(|(name, pin)| format!("{name}@{} ({:?}, held by {})", pin.version, pin.label, pin.holder))
        .collect()
}

fn out_of_reach(erased: &Erased) -> Vec<String> {
    let clones =
        erased.clones_of_results.iter().map(|name| format!("{name}, a clone of a derived dataset: erase there too"));
    let set_aside = erased.set_aside.iter().map(|path| format!("{path}, which a recovery set aside"));
    let others = [
        "tables that were filled by a query of these rows, and exports",
        "backups, snapshots and versioned objects of the storage",
        "backups, replicas, write-ahead logs and set-aside copies of the catalog",
    ];
    clones.chain(set_aside).chain(others.map(str::to_owned)).collect()
}

pub(super) async fn erase(call: Call) -> Result<Reply> {
    let (name, mut options, is_dry) = (call.name()?, erase_where(call.text("where"))?, call.flag("dry_run"));
    (options.dry_run, options.message) = (is_dry, call.maybe("message").map(str::to_owned));
    if call.maybe("grace").is_some() && !call.lake.is_operator() {
        let refusal = Failure::new("Forbidden", "only the operator may set the grace of an erasure");
        return Err(refusal.with_hint("leave it out; collection deletes the old files").into());
    }
    options.grace = call.duration("grace")?.unwrap_or_default();
    let erased = call.lake.erase(&name, &options).await?;
    let mut lines = vec![format!("{} {}", if is_dry { "Would erase" } else { "Erased" }, count(erased.rows, "row"))];
    lines.extend(
        erased.tables.iter().map(|(name, versions)| format!("Rewrote {} of {name}", count(*versions, "version"))),
    );
    let evicted = erased.evicted.iter().filter(|(_, versions)| *versions > 0);
    lines.extend(evicted.map(|(name, versions)| format!("Evicted {} of {name}", count(*versions, "version"))));
    lines.extend(pins(&erased).iter().map(|pin| format!("Affected the pin on {pin}")));
    if !is_dry {
        lines.push(format!("Out of Depot's reach:\n  {}", out_of_reach(&erased).join("\n  ")));
    }
    let names = |list: &[(DatasetName, u64)]| list.iter().map(|(name, _)| name.to_string()).collect();
    let rows = Columns::of(std::slice::from_ref(&erased))
        .int("rows", |it| it.rows)
        .int("files_rewritten", |it| it.files_rewritten)
        .texts("tables", |it| names(&it.tables))
        .texts("evicted", |it| names(&it.evicted))
        .texts("pins", pins)
        .texts("out_of_reach", out_of_reach)
        .flag("finished", |it| it.is_finished);
    let mut outcome = Outcome::new(lines.join("\n"), Some(rows.finish()?));
    let waiting = match call.lake.is_operator() {
        true => [
            "Note: no new read sees these rows, but their old files wait for a running reader or the grace period",
            "Hint: `depot gc --grace 0s` deletes them; system.erasures says when that is finished",
        ],
        false => [
            "Note: no new read sees these rows, but their old files wait for garbage collection",
            "Hint: system.erasures says when that is finished",
        ],
    };
    outcome.notes.extend(waiting.into_iter().filter(|_| !is_dry && !erased.is_finished).map(str::to_owned));
    Ok(Reply::Done(outcome))
}
