//! `depot ingest` on a service.

use std::path::{Path, PathBuf};

use depot_core::DatasetName;
use depot_ingest::{IngestOptions, Mode};
use futures::{StreamExt, TryStreamExt};
use serde_json::json;
use tokio_util::io::ReaderStream;

use crate::app::App;
use crate::report::{Failure, Result};

const CHUNK: usize = 256 << 10;

pub(super) async fn run(
    app: &App,
    name: &DatasetName,
    files: &[PathBuf],
    options: IngestOptions,
    types: &[(String, String)],
) -> Result<()> {
    if options.rejects.is_some() {
        return Err(Failure::invalid("a service does not set bad rows aside")
            .with_hint("correct them, and leave out --rejects")
            .into());
    }
    let (mut paths, mut sizes) = (Vec::new(), Vec::new());
    for file in files {
        let refusal = |why: String| {
            Failure::invalid(format!("cannot send {}: {why}", file.display()))
                .with_hint("name each file, as a shell's * does")
        };
        let found = file.metadata().map_err(|error| refusal(error.to_string()))?;
        sizes.push(
            Some(found.len()).filter(|_| found.is_file()).ok_or_else(|| refusal("it is no regular file".into()))?,
        );
        paths.push(std::path::absolute(file)?);
    }
    // Each is named from the folder that they are all under, as on a lake of one's own.
    let folders = paths.first().into_iter().flat_map(|first| first.ancestors().skip(1));
    let base = folders.into_iter().find(|base| paths.iter().all(|it| it.starts_with(base))).unwrap_or(Path::new(""));
    let names: Vec<_> = paths.iter().map(|it| it.strip_prefix(base).unwrap_or(it).to_string_lossy()).collect();
    let mode = match options.mode {
        Mode::Append => "append",
        Mode::Replace => "replace",
        _ => "create",
    };
    let mut read = json!(options.read);
    read["types"] = json!(types);
    let fields = json!({
        "name": name, "file": names, "size": sizes.iter().map(u64::to_string).collect::<Vec<_>>(), "mode": mode,
        "key": options.key, "delete_missing": options.delete_missing, "evolve": options.evolve, "raw": options.raw,
        "raw_format": options.raw_format, "dry_run": options.dry_run, "read": read, "message": options.message,
        "idempotency_key": options.idempotency_key,
    });
    let (progress, total, mut sent) = (app.progress.clone(), sizes.iter().sum(), 0);
    let body = futures::stream::iter(paths)
        .then(tokio::fs::File::open)
        .map_ok(|file| ReaderStream::with_capacity(file, CHUNK));
    let body = body.try_flatten().inspect_ok(move |chunk| {
        sent += chunk.len() as u64;
        progress.bytes("sending", sent, total);
    });
    app.show(app.client()?.call("upload", crate::app::object(fields), Some(body.boxed())).await?).await
}
