//! Files from a client into a dataset, and back. Each goes through a temporary folder, so memory stays small.

use std::path::{Component, Path};

use depot_core::{DatasetName, Lake};
use depot_datafusion::listings::Columns;
use depot_ingest::{ExportOptions, IngestOptions, Ingested, Mode, ReadOptions};
use futures::{StreamExt, TryStreamExt};
use serde_json::Value;
use tokio::sync::oneshot;
use tokio_util::io::ReaderStream;

use super::words::{count, describe_as};
use super::{Call, Failure, Outcome, Reply, Result};
use crate::spool;

const CHUNK: usize = 256 << 10;

/// Refuses a name that could lead out of the folder.
fn check_name(name: &str) -> Result<()> {
    let is_plain = Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
    match is_plain && !name.is_empty() && !name.ends_with('/') && !name.contains(['\\', '\0']) {
        true => Ok(()),
        false => Err(Failure::invalid(format!("{name:?} cannot be the name of a file")).into()),
    }
}

fn without_folder(error: &(dyn std::error::Error + 'static), folder: &Path) -> Failure {
    Failure::of(error).hiding(&format!("{}/", folder.display()), "")
}

fn read_options(mut given: Value) -> Result<ReadOptions> {
    let types = given.as_object_mut().and_then(|it| it.remove("types")).map(serde_json::from_value).transpose()?;
    let mut options: ReadOptions = serde_json::from_value(given)?;
    for (column, kind) in types.unwrap_or(Vec::<(String, String)>::new()) {
        options.types.push((column, depot_datafusion::parse_type(&kind)?));
    }
    Ok(options)
}

pub(super) async fn upload(mut call: Call) -> Result<Reply> {
    let (served, name, files, mut options) =
        (call.served()?, call.name()?, call.list("file"), IngestOptions::default());
    let sizes: Vec<u64> = call.list("size").iter().map(|it| it.parse()).collect::<Result<_, _>>()?;
    if files.is_empty() || sizes.len() != files.len() && (files.len(), sizes.len()) != (1, 0) {
        return Err(Failure::invalid("name the file in the field file; several files each need a size too").into());
    }
    files.iter().try_for_each(|file| check_name(file))?;
    if std::collections::HashSet::<&String>::from_iter(&files).len() < files.len() {
        return Err(Failure::invalid("a file is given twice").into());
    }
    let modes = [("create", Mode::Create), ("append", Mode::Append), ("replace", Mode::Replace)];
    (options.mode, options.key) = (call.choice("mode", &modes)?.unwrap_or_default(), call.list("key"));
    (options.delete_missing, options.evolve) = (call.flag("delete_missing"), call.flag("evolve"));
    (options.raw, options.dry_run, options.relative_names) = (call.flag("raw"), call.flag("dry_run"), true);
    options.raw_format = call.maybe("raw_format").map(str::to_owned);
    options.read = call.fields.remove("read").map(read_options).transpose()?.unwrap_or_default();
    if options.read.max_expansion.is_some() && !call.lake.is_operator() {
        return Err(Failure::new("Forbidden", "only the operator may let a file decompress further").into());
    }
    let commit = call.commit_options();
    (options.message, options.idempotency_key) = (commit.message, commit.idempotency_key);

    let folder = tempfile::tempdir()?;
    let paths: Vec<_> = files.iter().map(|file| folder.path().join(file)).collect();
    spool::files(served.body.into_inner().ok_or("there is no body")?, &paths, &sizes, served.service.gate.limits.body)
        .await?;
    // An ingest cannot move between threads, so it gets one of its own, and stops when this future is dropped.
    let ((_wanted, unwanted), runtime) = (oneshot::channel::<()>(), tokio::runtime::Handle::current());
    let (lake, into, how) = (call.lake.clone(), name.clone(), options.clone());
    let loading = tokio::task::spawn_blocking(move || {
        runtime.block_on(async {
            tokio::select! {
                done = depot_ingest::ingest(&lake, &paths, &into, &how) => done.map_err(|it| without_folder(&it, folder.path())),
                _ = unwanted => Err(Failure::invalid("the upload was given up")),
            }
        })
    });
    let done = loading.await??;
    Ok(Reply::Done(ingested(&call.lake, &name, &options, done).await?))
}

/// What an ingest did, or in a dry run what it found.
pub async fn ingested(lake: &Lake, name: &DatasetName, options: &IngestOptions, done: Ingested) -> Result<Outcome> {
    let noun = if options.raw { "file" } else { "row" };
    let mut notes =
        Vec::from_iter((!done.guesses.is_empty()).then(|| format!("Read with {}", done.guesses.join(", "))));
    notes.extend(done.warnings.iter().map(|warning| format!("Warning: {warning}")));
    if let Some(path) = options.rejects.as_ref().filter(|_| done.rejected > 0) {
        notes.push(format!("Warning: set {} aside, in {}", count(done.rejected, "row"), path.display()));
    }
    if let Some(schema) = done.schema.filter(|_| options.dry_run) {
        let rows = Columns::of(&schema.fields).text("column", |it| &it.name).text("type", |it| &it.kind).finish()?;
        let effect = done.preview.map_or_else(String::new, |it| {
            let [added, changed, removed] = [it.added, it.changed, it.removed].map(|number| count(number, noun));
            format!(": {added} added, {changed} changed, {removed} removed")
        });
        notes.push(format!("{} would be loaded into {name}{effect}; nothing was stored", count(done.rows, noun)));
        return Ok(Outcome { notes, ..Outcome::new("", Some(rows)) });
    }
    let change = done.committed.datasets.first();
    let version = match change {
        Some(change) => Some(change.version),
        None => lake.view().await?.find(name).await?.and_then(|found| Some(found.newest?.number)),
    };
    let rows = Columns::of(&[change])
        .maybe_int("version", |_| Some(version?.0))
        .int("added", |it| it.map_or(0, |it| it.added))
        .int("changed", |it| it.map_or(0, |it| it.changed))
        .int("removed", |it| it.map_or(0, |it| it.removed))
        .int("rejected", |_| done.rejected)
        .text("dataset", |_| name)
        .finish()?;
    Ok(Outcome { notes, ..Outcome::new(describe_as(&done.committed, noun), Some(rows)) }.with_commit(&done.committed))
}

pub(super) async fn download(call: Call) -> Result<Reply> {
    let ((view, version), engine) = (call.version().await?, call.session().engine());
    let snapshot = view.read(&version, engine).await?;
    if snapshot.schema().raw.is_some() && call.maybe("as").is_none() {
        let files = snapshot.raw_files().await?;
        let file = match (call.maybe("file"), files.all()) {
            (None, [only]) => only,
            (None, _) => {
                return Err(Failure::invalid(format!("{version} has several files; name one in the field file")).into());
            }
            (Some(path), all) => {
                let missing = || Failure::new("NotFound", format!("{version} has no file {path:?}"));
                all.iter().find(|file| file.path == path).ok_or_else(missing)?
            }
        };
        let name = file.path.rsplit('/').next().unwrap_or_default().to_owned();
        return Ok(Reply::File(name, files.read(std::slice::from_ref(file)).err_into().boxed()));
    }
    let extension = call.maybe("as").unwrap_or("csv");
    if call.maybe("file").is_some() || !extension.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'.') {
        return Err(
            Failure::invalid("give an extension such as csv, or one file of a raw dataset, and not both").into()
        );
    }
    let folder = tempfile::tempdir()?;
    let path = folder.path().join(format!("download.{extension}"));
    let done = depot_ingest::export(&snapshot, &path.to_string_lossy(), &ExportOptions::default()).await;
    done.map_err(|error| without_folder(&error, folder.path()))?;
    if !path.is_file() {
        return Err(Failure::invalid(format!("the files of {version} cannot be made into one {extension} file")).into());
    }
    // An open file outlasts its folder.
    let bytes = ReaderStream::with_capacity(tokio::fs::File::open(path).await?, CHUNK);
    Ok(Reply::File(
        format!("{}-v{}.{extension}", version.dataset.name.name(), version.version.number),
        bytes.err_into().boxed(),
    ))
}
