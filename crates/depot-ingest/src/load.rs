//! Loading files into a table, in one commit.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::RecordBatch;
use depot_core::{
    Committed, DataWriter, DatasetChange, DatasetName, Delivery, ErrorKind, IfExists, Lake, Schema, SourceFile,
    Transaction, Upserter,
};

use crate::archive::unzipped;
use crate::error::{listed, unsettled};
use crate::gather::{gather, holds_rows, is_hidden};
use crate::notes::Notes;
use crate::parallel::blocking;
use crate::reader::{Layout, Piece};
use crate::rejects::{Rejects, sift, unwritable};
use crate::source::Source;
use crate::survey::{DOUBT, Plan, Target};
use crate::{Formats, IngestError, ReadOptions, Result, raw, target};

/// With less than this, a glance sees most of what there is, and saves nothing.
const GLANCE_BYTES: u64 = 4 << 20;
/// A row's origin is its file's place, and below that its line.
const LINE_BITS: u32 = 40;

/// What to do with a dataset that exists. One that does not is made.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Refuse it, unless there is a key.
    #[default]
    Create,
    /// Add the rows, or the files of a raw dataset, to those that it has.
    Append,
    /// Put them in place of those that it has.
    Replace,
}

/// How far an ingest has come.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Progress {
    /// `checking types` or `loading`.
    pub phase: &'static str,
    /// The bytes of the files that this phase has read.
    pub bytes: u64,
    /// The size of all the files.
    pub total: u64,
}

/// How to ingest.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct IngestOptions {
    /// What to do if the dataset exists.
    pub mode: Mode,
    /// What is known of the files, in place of guesses.
    pub read: ReadOptions,
    /// The columns by which a row of the files updates one of the table.
    pub key: Vec<String>,
    /// With a key: delete the rows that the files do not have.
    pub delete_missing: bool,
    /// Add the columns that the table lacks. With [`Mode::Replace`], also drop those that the files lack.
    pub evolve: bool,
    /// A CSV file for the rows that cannot be loaded, which are otherwise an error.
    pub rejects: Option<PathBuf>,
    /// Keep the files byte for byte, in a raw dataset.
    pub raw: bool,
    /// For a raw dataset: the name of its format, in place of the files' extension.
    pub raw_format: Option<String>,
    /// The conversions that may lead from a file's format to one that Depot reads.
    pub formats: Formats,
    /// Read and check everything, and store nothing.
    pub dry_run: bool,
    /// Name each file by its path from the folder that they are all under, in what is recorded and in errors.
    #[doc(hidden)]
    pub relative_names: bool,
    /// The commit's message.
    pub message: Option<String>,
    /// If a commit has had this key, the ingest loads nothing and gives that commit.
    pub idempotency_key: Option<String>,
    /// Is called, from any thread, as the files are read.
    pub on_progress: Option<Arc<dyn Fn(Progress) + Send + Sync>>,
}

/// What an ingest did.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Ingested {
    /// The dataset's columns. Absent if the idempotency key had been used.
    pub schema: Option<Arc<Schema>>,
    /// The rows that were taken from the files, or for a raw dataset the files.
    pub rows: u64,
    /// The rows that were set aside in the file of rejects.
    pub rejected: u64,
    /// What was worked out from the files, in a few words each.
    pub guesses: Vec<String>,
    /// What was left out, or may be other than it seems.
    pub warnings: Vec<String>,
    /// The commit, with the version that it made. Empty after a dry run.
    pub committed: Committed,
    /// What a dry run would have done to a dataset that exists.
    pub preview: Option<DatasetChange>,
}

/// Loads files into a dataset: all of them, or none. Each input is a path, a folder, a pattern such as `2024/*.csv`,
/// `-` for standard input, or any of the first three in a bucket.
pub async fn ingest(
    lake: &Lake,
    inputs: &[PathBuf],
    table: &DatasetName,
    options: &IngestOptions,
) -> Result<Ingested, IngestError> {
    let refused = |reason: &str| Err(IngestError::Load { table: table.clone(), source: reason.into() });
    match (options.key.is_empty(), options.mode) {
        (true, _) if options.delete_missing => return refused("only a key tells which rows are missing"),
        (false, Mode::Replace) => return refused("a key updates rows, and so does not go with replacing them"),
        (is_unkeyed, _) if options.raw && (!is_unkeyed || options.rejects.is_some()) => {
            return refused("raw files are kept whole, so neither a key nor rejects go with them");
        }
        _ => {}
    }
    if let Some(path) = &options.rejects {
        lake.refuse_inside(path).map_err(|error| unwritable(path, error))?;
    }
    let is_wanted = |name: &str| {
        options.raw
            || holds_rows(name.strip_suffix(".zip").unwrap_or(name))
            || !is_hidden(name) && (options.read.format.is_some() || options.formats.leads_in(name))
    };
    let mut notes = Notes::default();
    let mut sources = gather(inputs, &is_wanted, &mut notes).await?;
    sources.iter_mut().filter(|_| options.relative_names).for_each(|it| it.name.clone_from(&it.relative));
    let rejects = options.rejects.as_ref().and_then(|path| path.canonicalize().ok());
    if rejects.is_some() && sources.iter().any(|source| source.path.canonicalize().ok() == rejects) {
        return refused("the file for rejects is one of them");
    }
    // Where the table gives the types, one pass mostly does. Whatever goes wrong in it is left to the usual two.
    let is_large = sources.iter().map(|source| source.size).sum::<u64>() >= GLANCE_BYTES;
    if is_large && !(options.raw || options.dry_run || options.evolve || options.rejects.is_some()) {
        match Box::pin(attempt(lake, &sources, table, options, notes.clone(), true)).await {
            Err(IngestError::Lake(error)) if !matches!(error.kind(), ErrorKind::Conflict | ErrorKind::Invalid) => {
                return Err(error.into());
            }
            Err(_) => {}
            done => return done,
        }
    }
    lake.retrying(|| Box::pin(attempt(lake, &sources, table, options, notes.clone(), false))).await
}

async fn attempt(
    lake: &Lake,
    sources: &[Source],
    table: &DatasetName,
    options: &IngestOptions,
    mut notes: Notes,
    is_glance: bool,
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
    if transaction.exists(table).await? && options.mode == Mode::Create && options.key.is_empty() {
        return Err(IngestError::Exists(table.clone()));
    }
    if !transaction.has_namespace(table.namespace()).await? {
        // The lake refuses this in its own words, before any file has been read.
        transaction.create_table(table, Schema::default(), IfExists::Refuse).await?;
    }
    let mut done = match options.raw {
        true => raw::deliver(&mut transaction, sources, table, options, &mut notes).await?,
        false => deliver(&mut transaction, sources, table, options, &mut notes, is_glance).await?,
    };
    if options.dry_run {
        done.preview = transaction.preview(table).await?;
    } else {
        done.committed = transaction.commit().await?;
    }
    Ok(Ingested { guesses: notes.guesses, warnings: notes.warnings, ..done })
}

pub(crate) fn metered(sources: &[Source], phase: &'static str, options: &IngestOptions) -> Vec<Source> {
    let Some(listener) = options.on_progress.clone() else { return sources.to_vec() };
    let (done, total) = (AtomicU64::new(0), sources.iter().map(|source| source.size).sum());
    let on_read = Arc::new(move |bytes| {
        listener(Progress { phase, bytes: (done.fetch_add(bytes, Ordering::Relaxed) + bytes).min(total), total });
    });
    let with_meter = |mut source: Source| {
        source.on_read = on_read.clone();
        source
    };
    sources.iter().cloned().map(with_meter).collect()
}

/// Runs the first pass on a thread that may block.
pub(crate) async fn survey(
    sources: Vec<Source>,
    read: ReadOptions,
    target: Target,
    notes: &mut Notes,
) -> Result<Plan, IngestError> {
    let mut own = notes.clone();
    let surveying = blocking(move || Ok((Plan::survey(sources, &read, &target, &mut own), own)));
    let (plan, own) = surveying.await.map_err(|error| IngestError::file("the files", error))?;
    *notes = own;
    plan
}

async fn fingerprints(sources: &[Source]) -> Result<Vec<SourceFile>, IngestError> {
    let sources = sources.to_vec();
    let each = |source: &Source| source.fingerprint().map_err(|error| IngestError::file(&source.name, error));
    blocking(move || Ok(sources.iter().map(each).collect()))
        .await
        .map_err(|error| IngestError::file("the files", error))?
}

async fn deliver(
    transaction: &mut Transaction,
    given: &[Source],
    table: &DatasetName,
    options: &IngestOptions,
    notes: &mut Notes,
    is_glance: bool,
) -> Result<Ingested, IngestError> {
    let earlier = transaction.view().find(table).await?.map(|it| it.dataset.reading);
    let existing = if earlier.is_some() { Some(transaction.table_schema(table).await?) } else { None };
    if is_glance && existing.is_none() {
        return Err(IngestError::Load { table: table.clone(), source: DOUBT.into() });
    }
    let (earlier, mut rejects) = (earlier.unwrap_or_default(), Rejects::new(options.rejects.as_deref())?);
    let target = Target {
        schema: existing.clone(),
        is_declared: !earlier.contains_key("types"),
        is_tolerant: rejects.is_tolerant(),
        is_glance,
    };
    let unpacked = unzipped(given, options, notes).await?;
    let (sources, read) = (options.formats.readable(&unpacked).await?, options.read.recalling(&earlier));
    notes.remembered = earlier;
    let mut hashing = std::pin::pin!(futures::future::maybe_done(fingerprints(given)));
    let _ = futures::poll!(hashing.as_mut());
    let mut plan = survey(metered(&sources, "checking types", options), read, target, notes).await?;
    plan.files.iter_mut().zip(metered(&sources, "loading", options)).for_each(|(file, source)| file.source = source);
    let is_partitioned = |name: &str| name.rsplit_once('/').is_some_and(|(folders, _)| folders.contains('='));
    if given.iter().any(|source| is_partitioned(&source.relative)) {
        notes.warn("folders named column=value give no columns here; `depot import parquet` reads those");
    }
    target::prepare(transaction, (table, existing.as_deref()), &plan, options, notes).await?;

    let (plan, schema) = (Arc::new(plan), transaction.table_schema(table).await?);
    let mut sink = RowSink::new(transaction, table, &plan, options).await?;
    let rows = sink.take_all(&plan, &mut rejects).await?;
    hashing.as_mut().await;
    let hashes = hashing.take_output().transpose()?.unwrap_or_default();
    let refused = |source| IngestError::Load { table: table.clone(), source };
    match rejects.first.take() {
        Some((name, row)) if rows == 0 => {
            return Err(IngestError::file(&name, format!("no row can be loaded; the first is {row}")));
        }
        Some((name, row)) if options.delete_missing => {
            let message = format!("a row that is set aside would be deleted as missing: {name}, {row}");
            return Err(refused(unsettled(message, "correct it, or leave out --delete-missing")));
        }
        _ => {}
    }
    let outcome = match sink {
        RowSink::Append(writer) => transaction.append(table, writer.finish().await?).await,
        RowSink::Upsert(upserter) => {
            let describe = |origin: u64| {
                let file = &plan.files[(origin >> LINE_BITS) as usize];
                let unit = if matches!(file.layout, Layout::Typed(_)) { "row" } else { "line" };
                format!("{unit} {} of {}", origin & ((1 << LINE_BITS) - 1), file.source.name)
            };
            transaction.upsert(table, *upserter, options.delete_missing, &describe).await
        }
    };
    outcome.map_err(|error| if error.kind() == ErrorKind::Invalid { refused(error.into()) } else { error.into() })?;
    notes.remembered.extend(options.read.lasting());
    transaction.set_delivery(table, Delivery::new(hashes, notes.remembered.clone())).await?;
    let rejected = rejects.count;
    rejects.finish()?;
    Ok(Ingested { schema: Some(schema), rows, rejected, ..Ingested::default() })
}

enum RowSink {
    Append(Box<DataWriter>),
    Upsert(Box<Upserter>),
}

impl RowSink {
    async fn new(
        transaction: &mut Transaction,
        table: &DatasetName,
        plan: &Plan,
        options: &IngestOptions,
    ) -> Result<Self, IngestError> {
        if options.key.is_empty() {
            return Ok(Self::Append(transaction.writer(table).await?.into()));
        }
        // A column that one file lacks would be emptied in the rows that it updates.
        for file in plan.files.iter().filter(|file| !matches!(file.layout, Layout::Json(_))) {
            if let lacking @ [_, ..] = plan.lacking(file).as_slice() {
                let problem = format!("it lacks {}, which another file has; load it by itself", listed(lacking));
                return Err(IngestError::file(&file.source.name, problem));
            }
        }
        let columns: Vec<String> = plan.columns.iter().map(|column| column.name.clone()).collect();
        let columns = if columns.is_empty() { &options.key } else { &columns };
        Ok(Self::Upsert(transaction.upserter(table, columns, &options.key).await?.into()))
    }

    fn check(&self, batch: &RecordBatch) -> depot_core::Result<()> {
        match self {
            Self::Append(writer) => writer.check(batch),
            Self::Upsert(upserter) => upserter.check(batch),
        }
    }

    async fn write(&mut self, file: usize, piece: &Piece) -> depot_core::Result<()> {
        match self {
            Self::Append(writer) => writer.write(&piece.batch).await,
            Self::Upsert(it) => it.push(&piece.batch, piece.lines.iter().map(|line| (file as u64) << LINE_BITS | line)),
        }
    }

    async fn take_all(&mut self, plan: &Arc<Plan>, rejects: &mut Rejects) -> Result<u64, IngestError> {
        let ((sender, mut pieces), own, mut rows) = (tokio::sync::mpsc::channel(2), plan.clone(), 0);
        let reading = blocking(move || {
            let read = |file: usize| own.read(file, &mut |piece| sender.blocking_send((file, piece)).is_ok());
            let mut files = (0..own.files.len()).take_while(|_| !sender.is_closed());
            Ok(files.try_for_each(|file| {
                read(file).map_err(|error| IngestError::file(&own.files[file].source.name, error))
            }))
        });
        let writing = async move {
            while let Some((file, mut piece)) = pieces.recv().await {
                let name = &plan.files[file].source.name;
                if plan.is_glance && piece.is_remarkable {
                    return Err(IngestError::file(name, DOUBT));
                }
                // Rows that a writer refuses leave it as it was.
                let is_doomed = !piece.bad.is_empty() && !rejects.is_tolerant();
                match if is_doomed { self.check(&piece.batch) } else { self.write(file, &piece).await } {
                    Err(error) if error.kind() == ErrorKind::Invalid => {
                        sift(&mut piece, rejects.is_tolerant(), |it| self.check(it))
                            .map_err(|it| IngestError::file(name, it))?;
                        rejects.take(name, std::mem::take(&mut piece.bad))?;
                        self.write(file, &piece).await?;
                    }
                    outcome => outcome?,
                }
                rows += piece.lines.len() as u64;
                rejects.take(name, piece.bad)?;
            }
            Ok::<_, IngestError>(rows)
        };
        let (read, written) = futures::join!(reading, writing);
        let rows = written?;
        read.map_err(|error| IngestError::file("the files", error))?.map(|()| rows)
    }
}

impl std::fmt::Debug for IngestOptions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("IngestOptions").field("mode", &self.mode).field("read", &self.read).finish_non_exhaustive()
    }
}
