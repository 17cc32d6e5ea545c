//! Importing a Delta table with its history: one version for each of its own that changes rows or columns.
//!
//! The table is built under a provisional name, and renamed when it is whole. Each Delta file becomes files of its
//! own, so a version costs only what it adds.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use delta_kernel::engine::arrow_data::EngineDataArrowExt;
use delta_kernel::engine::arrow_utils::{fixup_parquet_read, parquet_read_plan};
use delta_kernel::scan::Scan;
use delta_kernel::scan::state::{DvInfo, ScanFile, transform_to_logical};
use delta_kernel::{Engine, Snapshot};
use deltalake::logstore::LogStoreRef;
use depot_core::{BoxError, DatasetName, Dependents, IfExists, Lake, RowPlace, Schema, Transaction};
use futures::TryStreamExt;
use object_store::ObjectStoreExt;
use object_store::path::Path;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ArrowReaderOptions;

use super::{log_store, types};
use crate::error::At;
use crate::folder::Place;
use crate::{ImportOptions, Imported, Result, target};

/// One version of the Delta table.
struct State {
    scan: Arc<Scan>,
    schema: Schema,
    partitions: Vec<String>,
    files: Vec<ScanFile>,
}

struct Import {
    lake: Lake,
    name: DatasetName,
    place: Place,
    log: LogStoreRef,
    engine: Arc<dyn Engine>,
    /// The columns and the partitioning of the last version that was imported.
    shape: Option<(Schema, Vec<String>, delta_kernel::schema::SchemaRef)>,
    /// The ids of the files that each of its Delta files has become.
    copies: BTreeMap<String, (DvInfo, Vec<i64>)>,
    done: Imported,
}

/// The Delta kernel blocks, and may panic on a damaged file.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, BoxError> + Send + 'static,
) -> Result<T, BoxError> {
    tokio::task::spawn_blocking(work)
        .await
        .unwrap_or_else(|_| Err("it is damaged in a way that its decoder does not recognize".into()))
}

/// Makes a table of the Delta table in a folder or at a URL.
pub async fn import_delta(
    lake: &Lake,
    location: &str,
    name: &DatasetName,
    options: &ImportOptions,
) -> Result<Imported> {
    let (transaction, place) = (target::begin(lake, name).await?, Place::open(location)?);
    let provisional = format!("_import_{}", lake.now().0);
    let provisional = DatasetName::new(name.namespace(), &provisional).map_err(depot_core::Error::from)?;
    let log = log_store(&place);
    let engine = log.engine(None);
    let (copies, done) = Default::default();
    let mut import = Import { lake: lake.clone(), name: provisional, place, log, engine, shape: None, copies, done };
    drop(transaction);
    let outcome = import.all(name, options).await;
    if outcome.is_err() && import.shape.is_some() {
        let mut transaction = lake.begin().await?;
        transaction.drop_dataset(&import.name, Dependents::Freeze).await?;
        transaction.commit().await?;
    }
    outcome.map(|()| import.done)
}

impl Import {
    async fn all(&mut self, name: &DatasetName, options: &ImportOptions) -> Result<()> {
        let location = self.place.name();
        let listing = self.place.store.list(Some(&self.place.path.clone().join("_delta_log")));
        let number = |path: &Path| path.filename()?.strip_suffix(".json")?.parse::<u64>().ok();
        let numbers: Vec<u64> =
            listing.try_filter_map(async |it| Ok(number(&it.location))).try_collect().await.reading(&location)?;
        let bounds = numbers.iter().min().zip(numbers.iter().max());
        let (first, last) =
            bounds.map(|(first, last)| (*first, *last)).ok_or("it has no Delta log").reading(&location)?;
        for number in if options.newest_only { last } else { first }..=last {
            let state = match self.state(number).await {
                // A log that has been cleaned up can be read only from its first checkpoint on.
                Err(_) if first > 0 && number < last && self.shape.is_none() => None,
                state => Some(state?),
            };
            match state {
                Some(state) if number == last || self.has_files(&state).await? => self.version(number, state).await?,
                _ => self.done.versions_missing += 1,
            }
        }
        self.lake.set_upkeep(&self.name, |it| it.manual_compaction = false).await?;
        let mut transaction = self.lake.begin().await?;
        transaction.rename(&self.name, name).await?;
        transaction.commit().await?;
        Ok(())
    }

    async fn state(&self, number: u64) -> Result<State> {
        let (engine, root) = (self.engine.clone(), self.log.root_url().clone());
        let read = blocking(move || {
            let snapshot = Snapshot::builder_for(root).at_version(number).build(engine.as_ref())?;
            let partitions = snapshot.table_configuration().metadata().partition_columns().to_vec();
            let (scan, mut files) = (snapshot.scan_builder().build()?, Vec::new());
            for metadata in scan.scan_metadata(engine.as_ref())? {
                files = metadata?.visit_scan_files(files, Vec::push)?;
            }
            Ok((scan, partitions, files))
        });
        let (scan, partitions, mut files) =
            read.await.reading(&format!("version {number} of {}", self.place.name()))?;
        files.sort_by(|a, b| (a.modification_time, &a.path).cmp(&(b.modification_time, &b.path)));
        Ok(State { schema: types::from_delta(scan.logical_schema())?, scan: Arc::new(scan), partitions, files })
    }

    fn is_copied(&self, state: &State, file: &ScanFile) -> bool {
        self.keeps_shape(state) && self.copies.get(&file.path).is_some_and(|(deletes, _)| *deletes == file.dv_info)
    }

    fn keeps_shape(&self, state: &State) -> bool {
        self.shape.as_ref().is_some_and(|(schema, partitions, stored)| {
            (schema, partitions, stored) == (&state.schema, &state.partitions, state.scan.physical_schema())
        })
    }

    /// False if a vacuum has deleted a file that this version needs.
    async fn has_files(&self, state: &State) -> Result<bool> {
        for file in state.files.iter().filter(|file| !self.is_copied(state, file)) {
            let url = self.log.root_url().join(&file.path).reading(&file.path)?;
            match self.place.store.head(&Path::from_url_path(url.path()).reading(&file.path)?).await {
                Err(object_store::Error::NotFound { .. }) => return Ok(false),
                found => found.reading(url.as_str())?,
            };
            let (engine, root, deletes) = (self.engine.clone(), self.log.root_url().clone(), file.dv_info.clone());
            let is_gone = move || {
                Ok(matches!(deletes.get_row_indexes(engine.as_ref(), &root), Err(delta_kernel::Error::FileNotFound(_))))
            };
            if file.dv_info.has_vector() && blocking(is_gone).await.reading(url.as_str())? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn version(&mut self, number: u64, state: State) -> Result<()> {
        let mut transaction = self.lake.begin().await?;
        transaction.set_message(self.describe(number).await?);
        let (kept, added): (Vec<_>, Vec<_>) = state.files.iter().partition(|file| self.is_copied(&state, file));
        let kept: BTreeMap<_, _> = kept.iter().filter_map(|file| self.copies.remove_entry(&file.path)).collect();
        let removed: Vec<i64> =
            std::mem::replace(&mut self.copies, kept).into_values().flat_map(|(_, ids)| ids).collect();
        if !self.keeps_shape(&state) {
            let if_exists = IfExists::Replace(Dependents::Refuse);
            target::create(&mut transaction, &self.name, state.schema.clone(), &state.partitions, if_exists).await?;
        } else if !removed.is_empty() {
            self.remove(&mut transaction, &removed).await?;
        }
        let mut counts = Vec::new();
        for file in &added {
            counts.push(self.copy(&mut transaction, &state, file).await?);
        }
        let committed = transaction.commit().await?;
        self.done.versions += committed.datasets.iter().filter(|change| change.is_new).count() as u64;
        if self
            .shape
            .replace((state.schema.clone(), state.partitions.clone(), state.scan.physical_schema().clone()))
            .is_none()
        {
            self.lake.set_upkeep(&self.name, |it| it.manual_compaction = true).await?;
        }
        self.learn_copies(&added, &counts).await
    }

    async fn describe(&self, number: u64) -> Result<String> {
        let entry = self.log.read_commit_entry(number).await.reading(&self.place.name())?.unwrap_or_default();
        let actions = entry
            .split(|byte| *byte == b'\n')
            .filter_map(|line| serde_json::from_slice::<serde_json::Value>(line).ok());
        let info = actions
            .into_iter()
            .find_map(|mut action| action.get_mut("commitInfo").map(serde_json::Value::take))
            .unwrap_or_default();
        let time = info["timestamp"]
            .as_i64()
            .map(|millis| format!(" at {}", depot_core::Timestamp(millis.saturating_mul(1000))));
        let operation = info["operation"].as_str().map(|operation| format!(": {operation}"));
        Ok(format!("Delta version {number}{}{}", operation.unwrap_or_default(), time.unwrap_or_default()))
    }

    async fn remove(&self, transaction: &mut Transaction, ids: &[i64]) -> Result<()> {
        let mut editor = transaction.editor(&self.name).await?;
        let snapshot = editor.snapshot().clone();
        for id in ids {
            let file = snapshot
                .files()
                .iter()
                .find(|file| file.id() == *id)
                .ok_or(DISTURBED)
                .writing(&self.name.to_string())?;
            for start in (0..file.rows()).step_by(1 << 16) {
                let places: Vec<RowPlace> = (start..file.rows().min(start + (1 << 16))).map(|at| (*id, at)).collect();
                editor.delete(&places).await?;
            }
        }
        Ok(transaction.apply(&self.name, editor.finish().await?).await?)
    }

    /// Appends the live rows of a Delta file, and gives their number.
    async fn copy(&self, transaction: &mut Transaction, state: &State, file: &ScanFile) -> Result<u64> {
        let (mut writer, (sender, mut batches)) =
            (transaction.writer(&self.name).await?, tokio::sync::mpsc::channel(2));
        writer.never_inline();
        let (engine, place, scan, source) = (self.engine.clone(), self.place.clone(), state.scan.clone(), file.clone());
        let reading = blocking(move || {
            read(engine.as_ref(), &place, &scan, &source, |batch| sender.blocking_send(batch).is_ok())
        });
        let writing = async move {
            while let Some(batch) = batches.recv().await {
                writer.write(&batch).await?;
            }
            writer.finish().await
        };
        let (read, written) = futures::join!(reading, writing);
        read.reading(&format!("{}/{}", self.place.name(), file.path))?;
        let written = written?;
        let rows = written.rows();
        transaction.append(&self.name, written).await?;
        Ok(rows)
    }

    /// The new files of the table are in the order in which they were appended.
    async fn learn_copies(&mut self, added: &[&ScanFile], counts: &[u64]) -> Result<()> {
        let view = self.lake.view().await?;
        let snapshot = view.snapshot(&view.resolve(&self.name.clone().into()).await?).await?;
        let known: std::collections::HashSet<i64> = self.copies.values().flat_map(|(_, ids)| ids).copied().collect();
        let mut new = snapshot.files().iter().filter(|file| file.live_rows() > 0 && !known.contains(&file.id()));
        for (file, count) in added.iter().zip(counts) {
            let (mut ids, mut left) = (Vec::new(), *count);
            while left > 0 {
                let copy =
                    new.next().filter(|copy| copy.rows() <= left).ok_or(DISTURBED).writing(&self.name.to_string())?;
                left -= copy.rows();
                ids.push(copy.id());
            }
            self.copies.insert(file.path.clone(), (file.dv_info.clone(), ids));
        }
        self.done.rows = snapshot.rows();
        new.next().map_or(Ok(()), |_| Err(DISTURBED)).writing(&self.name.to_string())
    }
}

const DISTURBED: &str = "another process has changed its files during the import";

/// Gives `sink` the rows of a file, with their partition values and their present names, until it returns false.
fn read(
    engine: &dyn Engine,
    place: &Place,
    scan: &Scan,
    file: &ScanFile,
    mut sink: impl FnMut(RecordBatch) -> bool,
) -> Result<(), BoxError> {
    let root = scan.table_root();
    let (location, mut count) = (root.join(&file.path)?, 0);
    let live = file.dv_info.get_selection_vector(engine, root)?;
    // The kernel's own reader takes INT96 timestamps as nanoseconds.
    let (stored, size) = (place.at(Path::from_url_path(location.path())?), u64::try_from(file.size)?);
    let (runtime, options) =
        (tokio::runtime::Handle::current(), ArrowReaderOptions::new().with_skip_arrow_metadata(true));
    let footer = runtime.block_on(stored.footer(size, options, Some("UTC")))?;
    let (order, columns) = parquet_read_plan(scan.physical_schema(), &footer)?;
    let mut batches = stored.batches(size, footer, columns.unwrap_or_else(ProjectionMask::all))?.1;
    while let Some(batch) = runtime.block_on(batches.try_next())? {
        let data = Box::new(fixup_parquet_read(batch, &order, None, None, Some(scan.physical_schema()))?);
        let data =
            transform_to_logical(engine, data, scan.physical_schema(), scan.logical_schema(), file.transform.clone())?;
        let mut batch = data.try_into_record_batch()?;
        let positions = count..count + batch.num_rows();
        count = positions.end;
        if let Some(live) = &live {
            let mask: BooleanArray = positions.map(|at| Some(live.get(at).copied().unwrap_or(true))).collect();
            batch = filter_record_batch(&batch, &mask)?;
        }
        if !sink(batch) {
            return Ok(());
        }
    }
    match file.stats.as_ref().filter(|stats| stats.num_records != count as u64) {
        Some(stats) => Err(format!("it has {count} rows, and the log says {}", stats.num_records).into()),
        None => Ok(()),
    }
}
