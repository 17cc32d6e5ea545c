//! Loading files into a table, in one commit.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use depot_core::{
    BoxError, Committed, DatasetName, Dependents, ErrorKind, Field, FieldId, IfExists, Lake, Schema, Transaction, Type,
};

use crate::guess::Candidates;
use crate::source::{Format, Source};
use crate::{IngestError, csv, json, parquet};

/// What to do with a table that exists. One that does not is made.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Refuse it.
    #[default]
    Create,
    Append,
    /// Replace its rows. It takes the files' columns if those are others, unless it has constraints, defaults or a layout.
    Replace,
}

/// How far an ingest has come.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Progress {
    /// `checking types` or `loading`.
    pub phase: &'static str,
    pub bytes: u64,
    pub total: u64,
}

/// How to ingest.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct IngestOptions {
    pub mode: Mode,
    /// In place of what the files' extensions say.
    pub format: Option<Format>,
    /// Read and check everything, and store nothing.
    pub dry_run: bool,
    pub message: Option<String>,
    pub idempotency_key: Option<String>,
    pub on_progress: Option<Arc<dyn Fn(Progress) + Send + Sync>>,
}

/// What an ingest did.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Ingested {
    /// The table's columns. Absent if the idempotency key had been used.
    pub schema: Option<Arc<Schema>>,
    /// The rows in the files.
    pub rows: u64,
    pub committed: Committed,
}

/// Loads files into a table: all of them, or none.
pub async fn ingest(
    lake: &Lake,
    files: &[PathBuf],
    table: &DatasetName,
    options: &IngestOptions,
) -> Result<Ingested, IngestError> {
    let sources = files.iter().map(|path| Source::new(path, options.format)).collect::<Result<Vec<_>, _>>()?;
    let first = sources.first().ok_or(IngestError::NoFiles)?;
    if let Some(other) = sources.iter().find(|source| source.format != first.format) {
        return Err(IngestError::file(&other.path, format!("its format is not that of {}", first.path.display())));
    }
    lake.retrying(|| attempt(lake, &sources, table, options)).await
}

async fn attempt(
    lake: &Lake,
    sources: &[Source],
    table: &DatasetName,
    options: &IngestOptions,
) -> Result<Ingested, IngestError> {
    let mut transaction = lake.begin().await?;
    if let Some(message) = &options.message {
        transaction.set_message(message);
    }
    if let Some(key) = &options.idempotency_key
        && transaction.set_idempotency_key(key).await?
    {
        return Ok(Ingested { committed: transaction.commit().await?, ..Ingested::default() });
    }
    prepare(&mut transaction, metered(sources, "checking types", options), table, options.mode).await?;
    let mut writer = transaction.writer(table).await?;
    let (schema, mut rows) = (writer.schema().clone(), 0);
    for source in metered(sources, "loading", options) {
        let (sender, mut batches) = tokio::sync::mpsc::channel(4);
        let (path, schema) = (source.path.clone(), schema.clone());
        let reading = tokio::task::spawn_blocking(move || {
            let sink = &mut |batch| sender.blocking_send(batch).is_ok();
            match source.format {
                Format::Csv | Format::Tsv => csv::read(&source, &schema, sink),
                Format::Json => json::read(&source, &schema, sink),
                Format::Parquet => parquet::read(&source, sink),
            }
        });
        let misfit = |source: depot_core::Error| match source.kind() {
            ErrorKind::Invalid => IngestError::Load { path: path.clone(), table: table.clone(), source },
            _ => source.into(),
        };
        while let Some(batch) = batches.recv().await {
            rows += batch.num_rows() as u64;
            if options.dry_run { writer.check(&batch) } else { writer.write(&batch).await }.map_err(misfit)?;
        }
        flatten(reading.await).map_err(|error| match error.downcast::<depot_core::Error>() {
            Ok(error) => misfit(*error),
            Err(error) => IngestError::file(&path, error),
        })?;
    }
    transaction.append(table, writer.finish().await?).await?;
    let committed = if options.dry_run { Committed::default() } else { transaction.commit().await? };
    Ok(Ingested { schema: Some(schema), rows, committed })
}

/// A decoder may panic on a damaged file, which is then that file's error.
fn flatten<T>(outcome: Result<Result<T, BoxError>, tokio::task::JoinError>) -> Result<T, BoxError> {
    outcome.unwrap_or_else(|_| Err("it is damaged in a way that its decoder does not recognize".into()))
}

fn metered(sources: &[Source], phase: &'static str, options: &IngestOptions) -> Vec<Source> {
    let Some(listener) = options.on_progress.clone() else { return sources.to_vec() };
    let (done, total) = (AtomicU64::new(0), sources.iter().map(|source| source.size).sum());
    let on_read = Arc::new(move |bytes| {
        listener(Progress { phase, bytes: (done.fetch_add(bytes, Ordering::Relaxed) + bytes).min(total), total });
    });
    sources.iter().map(|source| Source { on_read: on_read.clone(), ..source.clone() }).collect()
}

/// Leaves the table ready to be appended to.
async fn prepare(
    transaction: &mut Transaction,
    sources: Vec<Source>,
    table: &DatasetName,
    mode: Mode,
) -> Result<(), IngestError> {
    let existing = match (transaction.exists(table).await?, mode) {
        (false, _) => None,
        (true, Mode::Create) => return Err(IngestError::Exists(table.clone())),
        (true, Mode::Append) => return Ok(()),
        (true, Mode::Replace) => Some(transaction.table_schema(table).await?),
    };
    if !transaction.has_namespace(table.namespace()).await? {
        // The lake refuses this in its own words, before any file has been read.
        transaction.create_table(table, Schema::default(), IfExists::Refuse).await?;
    }
    let (mut columns, first) = (Guess::default(), sources[0].path.clone());
    for source in sources {
        let path = source.path.clone();
        let inspect = tokio::task::spawn_blocking(move || columns.inspect(&source).map(|()| columns));
        columns = flatten(inspect.await).map_err(|error| IngestError::file(&path, error))?;
    }
    let schema = columns.into_schema();
    let has_same_columns = |existing: &Schema| {
        existing.fields.len() == schema.fields.len()
            && schema.fields.iter().all(|it| existing.position(&it.name).is_some())
    };
    match existing {
        Some(existing) if has_same_columns(&existing) || existing.has_rules() || schema.fields.is_empty() => {
            Ok(transaction.clear(table).await?)
        }
        None if schema.fields.is_empty() => Err(IngestError::file(&first, "it has no records to take columns from")),
        _ => Ok(transaction.create_table(table, schema, IfExists::Replace(Dependents::Refuse)).await?),
    }
}

/// The columns of the files so far, which all have one format.
#[derive(Default)]
struct Guess {
    texts: Vec<(String, Candidates)>,
    shapes: Vec<(String, json::Shape)>,
    typed: Vec<Field>,
}

impl Guess {
    fn inspect(&mut self, source: &Source) -> Result<(), BoxError> {
        match source.format {
            Format::Json => json::inspect(source, &mut self.shapes)?,
            Format::Parquet => {
                let known = Schema::new(self.typed.clone());
                self.typed.extend(
                    parquet::schema(source)?.fields.into_iter().filter(|it| known.position(&it.name).is_none()),
                );
            }
            Format::Csv | Format::Tsv => {
                let (names, earlier) = (csv::header(source)?, self.texts.len());
                let mut place = |name: String| {
                    Schema::position_among(self.texts[..earlier].iter().map(|it| it.0.as_str()), &name).unwrap_or_else(
                        || {
                            self.texts.push((name, Candidates::ALL));
                            self.texts.len() - 1
                        },
                    )
                };
                let places: Vec<usize> = names.into_iter().map(&mut place).collect();
                let mut columns: Vec<Candidates> = places.iter().map(|place| self.texts[*place].1).collect();
                csv::inspect(source, &mut columns)?;
                places.into_iter().zip(columns).for_each(|(place, candidates)| self.texts[place].1 = candidates);
            }
        }
        Ok(())
    }

    fn into_schema(self) -> Schema {
        let field = |name: String, kind: Type| Field::new(FieldId(0), name, kind, true);
        let texts = self.texts.into_iter().map(|(name, candidates)| field(name, candidates.best()));
        let shapes = self.shapes.into_iter().map(|(name, shape)| field(name, shape.kind()));
        Schema::new(texts.chain(shapes).chain(self.typed).collect())
    }
}

impl std::fmt::Debug for IngestOptions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("IngestOptions").field("mode", &self.mode).field("format", &self.format).finish_non_exhaustive()
    }
}
