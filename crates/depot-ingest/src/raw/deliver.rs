//! Taking files into a raw dataset. None is ever refused for its content: what cannot be read as a table is bytes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use depot_core::{DatasetKind, DatasetName, Field, Raw, RawFiles, Schema, Transaction, describe};

use crate::format::{canonical, extension, is_tabular};
use crate::load::{metered, survey};
use crate::notes::Notes;
use crate::parallel::blocking;
use crate::reader::FileRows;
use crate::source::Source;
use crate::survey::Target;
use crate::target::new_fields;
use crate::{Format, IngestError, IngestOptions, Ingested, Mode, ReadOptions, Result};

/// Whether files read as just these columns, down to their last row.
async fn fit(sources: &[Source], read: &ReadOptions, columns: &[Field], notes: &mut Notes) -> bool {
    let (schema, mut own) = (Arc::new(Schema::new(columns.to_vec())), notes.clone());
    let target = Target { schema: Some(schema.clone()), ..Target::default() };
    if !survey(sources.to_vec(), read.clone(), target.clone(), &mut own)
        .await
        .is_ok_and(|it| new_fields(&it, &schema).is_empty())
    {
        return false;
    }
    let files = as_stored(sources, read, &own);
    let verify = move || {
        let rows = |(source, stored): (Source, ReadOptions)| {
            FileRows::for_target(source, &stored, target.clone())?.try_for_each(|it| it.map(drop))
        };
        Ok(files.into_iter().try_for_each(rows)?)
    };
    let does_fit = blocking(verify).await.is_ok();
    if does_fit {
        *notes = own;
    }
    does_fit
}

/// New files, each with the options that a scan will have for it.
fn as_stored(sources: &[Source], read: &ReadOptions, notes: &Notes) -> Vec<(Source, ReadOptions)> {
    sources.iter().map(|it| (it.quiet(), ReadOptions::of_raw(&read.for_raw(&it.relative, notes)))).collect()
}

/// The columns that the new files and the kept ones have as a table.
async fn columns(
    sources: &[Source],
    (earlier, kept): (Option<&Raw>, Option<&RawFiles>),
    read: &ReadOptions,
    notes: &mut Notes,
) -> Result<Vec<Field>, IngestError> {
    if let Some(earlier) = earlier.filter(|it| it.is_table && read.types.is_empty())
        && fit(sources, read, &earlier.columns, notes).await
    {
        return Ok(earlier.columns.clone());
    }
    let (mut all, mut scanned) = (Vec::new(), Vec::new());
    for (files, file) in kept.iter().flat_map(|files| files.all().iter().map(move |file| (files, file))) {
        let mut source = super::fetch(files, file).await.map_err(|error| IngestError::file(&file.path, error))?;
        let stored = ReadOptions::of_raw(&file.reading);
        scanned.push((source.clone(), stored.clone()));
        source.options = Some(Arc::new(stored));
        all.push(source);
    }
    all.extend_from_slice(sources);
    let schema = Arc::new(survey(all, read.clone(), Target::default(), notes).await?.schema());
    if schema.fields.is_empty() {
        return Err(IngestError::file("the files", "they have no records to take columns from"));
    }
    // The columns hold only if a scan, which takes each file by itself, can read them.
    let columns = schema.fields.clone();
    scanned.extend(as_stored(sources, read, notes));
    let rows = move |(source, read): (Source, ReadOptions)| {
        FileRows::of(source, &read, Some(schema.clone()))?.try_for_each(|it| it.map(drop))
    };
    blocking(move || Ok(scanned.into_iter().try_for_each(rows)))
        .await
        .map_err(|it| IngestError::file("the files", it))??;
    Ok(columns)
}

pub(crate) async fn deliver(
    transaction: &mut Transaction,
    sources: &[Source],
    name: &DatasetName,
    options: &IngestOptions,
    notes: &mut Notes,
) -> Result<Ingested, IngestError> {
    let (view, mut earlier, mut kept) = (transaction.view().clone(), None, None);
    if let Some(found) = view.find(name).await? {
        if found.dataset.kind != DatasetKind::Raw {
            return Err(IngestError::Load { table: name.clone(), source: "it is no raw dataset".into() });
        }
        let snapshot = view.snapshot(&found.version()?).await?;
        (earlier, notes.remembered) = (snapshot.schema().raw.clone(), found.dataset.reading);
        if options.mode != Mode::Replace {
            let new: BTreeSet<&str> = sources.iter().map(|source| source.relative.as_str()).collect();
            kept = Some(snapshot.raw_files().await?.filtered(|file| !new.contains(file.path.as_str())));
        }
    }
    let old = kept.iter().flat_map(|files| files.all()).map(|file| file.path.as_str());
    let paths: Vec<&str> = old.chain(sources.iter().map(|source| source.relative.as_str())).collect();
    let kinds: BTreeSet<String> = paths.iter().map(|path| canonical(&extension(path).0)).collect();
    let own = match kinds.first().filter(|_| kinds.len() == 1) {
        Some(only) if only.is_empty() => "bytes".to_owned(),
        only => only.map_or("mixed", String::as_str).to_owned(),
    };
    let said = options.raw_format.clone().or(options.read.format.map(|it| it.to_string()));
    said.iter().for_each(|format| notes.remember("raw-format", format));
    let (mut read, said) = (options.read.recalling(&notes.remembered), notes.remembered.get("raw-format").cloned());
    read.format = read.format.or(said.as_deref().and_then(Format::named));
    let is_table = said.as_ref().map_or_else(|| paths.iter().all(|it| is_tabular(it)), |_| read.format.is_some());
    let (format, checked) = (said.unwrap_or(own), metered(sources, "checking types", options));
    let mut trial = notes.clone();
    let found = if is_table {
        Some(columns(&checked, (earlier.as_ref(), kept.as_ref()), &read, &mut trial).await)
    } else {
        None
    };
    let raw = match found {
        Some(Ok(columns)) => {
            *notes = trial;
            Raw::table(format, columns)
        }
        Some(Err(error)) => {
            let hint = error
                .hint()
                .filter(|hint| !hint.contains("--rejects"))
                .map(|hint| format!("; {hint}"))
                .unwrap_or_default();
            notes.warn(format!("SQL sees these files as bytes, and not as a table: {}{hint}", describe(&error)));
            Raw::bytes(format)
        }
        None => Raw::bytes(format),
    };
    let has_rows = raw.is_table;
    let mut writer = transaction.raw_writer(name, raw, options.mode == Mode::Replace).await?;
    for source in metered(sources, "loading", options) {
        let failed = |error: depot_core::BoxError| IngestError::file(&source.name, error);
        let file = tokio::fs::File::open(&source.path).await.map_err(|error| failed(error.into()))?;
        let how = if has_rows { read.for_raw(&source.relative, notes) } else { BTreeMap::new() };
        writer.put(&source.relative, how, file, &*source.on_read).await?;
        source.check_unchanged().map_err(failed)?;
    }
    let schema = Some(writer.schema().shown());
    notes.remembered.extend(options.read.lasting());
    transaction.store_raw(name, writer, notes.remembered.clone()).await?;
    Ok(Ingested { schema, rows: sources.len() as u64, ..Ingested::default() })
}
