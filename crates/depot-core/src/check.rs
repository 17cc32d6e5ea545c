//! Verifying a lake: the catalog against itself, and against storage. Nothing is changed.

use std::collections::{BTreeMap, HashSet};

use depot_catalog::{LakeState, Txn};
use depot_format::checksum::{BLOCK, Table};
use depot_format::{
    BranchId, Change, DataFile, Dataset, DatasetName, Entry, FileId, Record, Scope, StoredObject, Version,
    VersionNumber,
};
use futures::StreamExt;

use crate::branch::Line;
use crate::error::{Cause, describe};
use crate::gc::orphans;
use crate::gc::purge::covers_any;
use crate::publish::log;
use crate::publish::segments::Contents;
use crate::storage::Storage;
use crate::write::inline;
use crate::{DatasetVersion, Error, ErrorKind, Lake, Result, View};

const FILES_AT_ONCE: usize = 8;
const READ_SIZE: u64 = 128 * BLOCK;

const RECOMPUTE: &str = "compute it again with `depot check --deep --repair`";
const RESTORE_DATA: &str = "put the file back from a backup, or RESTORE the table to a version that does not have it";
const RESTORE_METADATA: &str =
    "put the file back from a backup; until then the lake works, but its catalog cannot be recovered";
const REBUILD: &str = "rebuild the catalog from storage with `depot recover`";

/// Something that is wrong with a lake.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Problem {
    /// The dataset that it harms, if it is one dataset's.
    pub dataset: Option<DatasetName>,
    /// What is wrong, with its causes, for people to read.
    pub description: String,
    /// What to do about it.
    pub advice: &'static str,
}

/// What [`Lake::check`] looked at, and found.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct CheckReport {
    /// How many datasets it checked, not counting dropped ones.
    pub datasets: u64,
    /// How many versions it checked, on all branches.
    pub versions: u64,
    /// How many data and delete files it checked, counting a shared one once.
    pub files: u64,
    /// The size in storage of the files that it found sound.
    pub bytes: u64,
    /// Commits that are in the catalog only.
    pub unpublished: u64,
    /// Empty if the lake is sound.
    pub problems: Vec<Problem>,
    /// The stored derived versions with a damaged file that [`Lake::repair`] can compute again.
    pub repairable: Vec<DatasetVersion>,
    /// The paths of objects from writes that never committed. They do no harm, and collection deletes them.
    pub orphans: Vec<String>,
    /// The total size of the `orphans`.
    pub orphan_bytes: u64,
}

impl CheckReport {
    /// Records damage. Any other error means that the check could not be made.
    fn note<T>(&mut self, dataset: Option<&Dataset>, outcome: Result<T>) -> Result<Option<T>> {
        match outcome {
            Err(error) if matches!(error.kind(), ErrorKind::Damaged | ErrorKind::Collected | ErrorKind::NotFound) => {
                let advice = match error.cause() {
                    Cause::FileMissing(path) | Cause::FileDamaged { path, .. } if path.ends_with(".parquet") => {
                        RESTORE_DATA
                    }
                    Cause::FileMissing(_) | Cause::FileDamaged { .. } => RESTORE_METADATA,
                    Cause::Inconsistent(_) | Cause::Collected(_) => REBUILD,
                    _ => error.hint().unwrap_or(REBUILD),
                };
                self.problems.push(Problem {
                    dataset: dataset.map(|it| it.name.clone()),
                    description: describe(&error),
                    advice,
                });
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }
}

fn inconsistent<T>(text: String) -> Result<T> {
    Err(Cause::Inconsistent(text).into())
}

impl Lake {
    /// Verifies that every version has its inputs and its files, and that the catalog could be
    /// recovered. With `deep`, it also reads every byte against its checksum.
    pub async fn check(&self, deep: bool) -> Result<CheckReport> {
        self.require_operator("check the lake")?;
        let (view, mut report) = (self.on(Line::default()).view().await?, CheckReport::default());
        report.unpublished = (view.head().commit.0 - view.state().published.commit.0).unsigned_abs();
        for line in view.connect().await?.integrity_problems().await? {
            report.note::<()>(None, inconsistent(line))?;
        }
        report.note(None, self.steadily(|state| check_log(self, state)).await)?;
        report.note(None, self.steadily(|_| check_scope(self, Scope(0))).await)?;
        let (datasets, mut sound, mut damaged) =
            (view.connect().await?.datasets().await?, HashSet::new(), HashSet::new());
        for dataset in &datasets {
            report.datasets += u64::from(dataset.dropped.is_none());
            report.note(Some(dataset), self.steadily(|_| check_scope(self, Scope(dataset.id.0))).await)?;
            let files = check_records(&view, dataset, &mut report).await;
            let mut files = report.note(Some(dataset), files)?.unwrap_or_default();
            // A damaged file harms each dataset that shares it.
            files.retain(|file| !sound.contains(&file.id));
            let checks: Vec<_> = files.iter().map(|file| check_file(&view, file, deep)).collect();
            let mut checks = futures::stream::iter(checks).buffered(FILES_AT_ONCE);
            for file in &files {
                let Some(outcome) = checks.next().await else { break };
                if let Some(bytes) = report.note(Some(dataset), outcome)? {
                    sound.insert(file.id);
                    report.bytes += bytes;
                } else {
                    damaged.insert(file.id);
                    note_repairable(&view, dataset, file, &mut report).await?;
                }
                report.files = (sound.len() + damaged.len()) as u64;
                self.shared.environment.progress("checking files", report.files as usize, None);
            }
        }
        report.repairable.sort_by_key(|it| (it.version.created.commit, it.dataset.id));
        report.repairable.dedup_by_key(|it| it.key());
        for problem in broken_references(&mut self.shared.catalog.snapshot().await?).await? {
            report.note::<()>(None, inconsistent(problem))?;
        }
        for (key, listed) in orphans::find(&self.shared).await? {
            report.orphans.push(self.shared.storage.locate(&key));
            report.orphan_bytes += listed.bytes;
        }
        Ok(report)
    }

    /// Runs a check of published metadata, and again if it fails while others are replacing that.
    async fn steadily<F: Future<Output = Result<()>>>(&self, check: impl Fn(LakeState) -> F) -> Result<()> {
        let state = || async { Ok::<_, Error>(self.shared.catalog.read().await?.state().await?) };
        let mut tries = 0;
        loop {
            let before = state().await?;
            match check(before.clone()).await {
                Err(_) if tries < 10 && state().await?.published != before.published => tries += 1,
                outcome => return outcome,
            }
        }
    }
}

/// Notes the derived version that has a damaged file, if it would come out the same again.
async fn note_repairable(view: &View, dataset: &Dataset, file: &DataFile, report: &mut CheckReport) -> Result<()> {
    let mut txn = view.connect().await?;
    for entry in txn.entries_naming(&[file.id]).await?.into_iter().filter(|entry| entry.dataset == dataset.id) {
        if let (Some(row), Some(version)) = (txn.dataset(dataset.id).await?, txn.version(dataset.id, entry.from).await?)
            && let Some(id) = version.transformation
            && txn.transformation(id).await?.is_some_and(|transformation| !transformation.volatile)
        {
            report.repairable.push(DatasetVersion::new(row, version));
            report.problems.last_mut().into_iter().for_each(|problem| problem.advice = RECOMPUTE);
        }
    }
    Ok(())
}

/// The names, branches and pins that point to nothing.
async fn broken_references(txn: &mut Txn) -> Result<Vec<String>> {
    let datasets: HashSet<_> = txn.datasets().await?.iter().map(|dataset| dataset.id).collect();
    let (head, mut broken) = (txn.state().await?.head.commit, Vec::new());
    let live = txn.branches().await?.into_iter().filter(|branch| branch.dropped.is_none()).map(|branch| branch.id);
    for branch in [BranchId::MAIN].into_iter().chain(live) {
        let lost =
            txn.bindings_at(branch, head).await?.into_iter().filter(|binding| !datasets.contains(&binding.dataset));
        broken.extend(lost.map(|binding| format!("the name {} means a dataset that is missing", binding.name)));
    }
    for pin in txn.pins().await? {
        if txn.version(pin.dataset, pin.version).await?.is_none_or(|version| version.retired.is_some()) {
            broken.push(format!("the pin {:?} of {} is on a version that is missing", pin.label, pin.holder));
        }
    }
    Ok(broken)
}

async fn check_log(lake: &Lake, state: LakeState) -> Result<()> {
    let storage = &lake.shared.storage;
    if let Some(problem) = log::disagreement(storage, &state).await? {
        return Err(problem);
    }
    let (last, chains) = crate::recover::replay(storage).await?;
    let mut txn = lake.shared.catalog.snapshot().await?;
    let now = txn.state().await?;
    if now.published == log::position(&last) {
        if chains != txn.chains().await? {
            return inconsistent("its list of segments is not the log's".into());
        }
    } else if now.published.sequence <= last.sequence && txn.token(last.head.commit).await? != Some(last.token) {
        return Err(Cause::Behind(storage.root.to_string()).into());
    }
    Ok(())
}

/// Reads a scope's segments. If they are a dataset's, and nothing waits to be published, it compares them with the
/// catalog.
async fn check_scope(lake: &Lake, scope: Scope) -> Result<()> {
    let mut txn = lake.shared.catalog.snapshot().await?;
    let (state, chain) = (txn.state().await?, txn.chain(scope).await?);
    let is_comparable = scope.0 != 0 && state.published.commit == state.head.commit;
    let stored = if is_comparable { Some(records(&mut txn, scope).await?) } else { None };
    drop(txn);
    let (published, _) = Contents::of_chain(&lake.shared.storage, &chain).await?;
    match stored {
        Some(stored) if stored != published => inconsistent("its records are not those in storage".into()),
        _ => Ok(()),
    }
}

/// All the records of a dataset, in the order of their keys.
async fn records(txn: &mut Txn, scope: Scope) -> Result<Vec<Change>> {
    let id = depot_format::DatasetId(scope.0);
    let mut records: Vec<Record> = txn.dataset(id).await?.map(|row| Record::Dataset(row.dataset)).into_iter().collect();
    records.extend(txn.schemas_of(id).await?.into_iter().map(Record::Schema));
    records.extend(txn.transformations_of(id).await?.into_iter().map(|it| Record::Transformation(it.into())));
    records.extend(txn.versions(id, VersionNumber(0)).await?.into_iter().map(Record::Version));
    records.extend(txn.entries_of(id).await?.into_iter().map(Record::Entry));
    records.extend(txn.pins_of(id).await?.into_iter().map(Record::Pin));
    records.sort_by_cached_key(Record::key);
    Ok(records.into_iter().map(Change::Put).collect())
}

/// Checks the versions of a dataset, and gives the files that they need.
async fn check_records(view: &View, dataset: &Dataset, report: &mut CheckReport) -> Result<Vec<DataFile>> {
    let mut txn = view.shared().catalog.snapshot().await?;
    let Some(row) = txn.dataset(dataset.id).await? else { return Ok(Vec::new()) };
    let versions = txn.versions(dataset.id, VersionNumber(0)).await?;
    let visible: Vec<&Version> = versions.iter().filter(|version| version.is_visible_at(view.head().commit)).collect();
    let places: Vec<_> = visible.iter().map(|it| (it.number, it.branch)).collect();
    let mut entries = txn.entries_of(dataset.id).await?;
    entries.retain(|entry| covers_any(entry, &places));
    let files = crate::compact::files_of(&mut txn, &entries).await?;
    drop(txn);

    for entry in entries.iter().filter(|entry| files.get(&entry.file).is_none_or(|file| file.stats.rows < entry.rows)) {
        report.note::<()>(
            Some(dataset),
            inconsistent(format!("file {} of version {} is missing", entry.file, entry.from)),
        )?;
    }
    let mut by_branch = visible.clone();
    by_branch.sort_by_key(|version| version.branch);
    let lines = by_branch.chunk_by(|a, b| a.branch == b.branch);
    let listed: Vec<i128> = lines.flat_map(|versions| rows_listed(&entries, &files, versions)).collect();
    for (version, listed) in by_branch.iter().zip(listed) {
        report.versions += 1;
        let found = DatasetVersion::new(row.clone(), (*version).clone());
        let rows = version.stored().map_or(0, |stored| stored.rows);
        if listed != i128::from(rows) {
            report.note::<()>(
                Some(dataset),
                inconsistent(format!("{found} has {rows} rows, but its files have {listed}")),
            )?;
        }
        if let Some(schema) = version.schema {
            report.note(Some(dataset), view.schema(schema).await)?;
        }
        if version.transformation.is_some() {
            report.note(Some(dataset), view.recipe(&found).await)?;
        }
    }
    Ok(files.into_values().collect())
}

/// For versions of one branch, the sum of the row limits of each one's data files, less those of its delete files.
fn rows_listed(entries: &[Entry], files: &BTreeMap<FileId, DataFile>, versions: &[&Version]) -> Vec<i128> {
    let place = |number: VersionNumber| versions.partition_point(|version| version.number < number);
    let mut steps = vec![0; versions.len() + 1];
    for entry in entries.iter().filter(|entry| entry.branch == versions[0].branch) {
        let is_delete = files.get(&entry.file).is_some_and(|file| file.target.is_some());
        let rows = if is_delete { -i128::from(entry.rows) } else { i128::from(entry.rows) };
        steps[place(entry.from)] += rows;
        steps[entry.to.map_or(versions.len(), place)] -= rows;
    }
    let mut sum = 0;
    steps.iter_mut().for_each(|step| (sum, *step) = (sum + *step, sum + *step));
    steps.pop();
    steps
}

/// Checks one file, and gives its size.
async fn check_file(view: &View, file: &DataFile, deep: bool) -> Result<u64> {
    let Some(object) = &file.object else {
        let mut txn = view.shared().catalog.snapshot().await?;
        // It may have been published since it was listed.
        if txn.files(&[file.id]).await?.iter().any(|file| file.object.is_none()) {
            inline::load(&mut txn, file.id, file.stats.rows).await?;
        }
        return Ok(0);
    };
    view.explained(check_object(&view.shared().storage, object, deep)).await.map(|()| object.bytes)
}

async fn check_object(storage: &Storage, object: &StoredObject, deep: bool) -> Result<()> {
    let size = storage.size(&object.key).await?;
    if size != object.bytes {
        let source = format!("it has {size} bytes, and should have {}", object.bytes).into();
        return Err(Cause::FileDamaged { path: storage.locate(&object.key), source }.into());
    }
    if deep {
        let read =
            async |range| Ok::<_, Error>(storage.get_ranges(&object.key, vec![range]).await?.pop().unwrap_or_default());
        let damaged = |error| storage.unreadable(&object.key, error);
        let table = Table::from_tail(object, &read(object.tail..object.bytes).await?).map_err(damaged)?;
        for start in (0..object.tail).step_by(READ_SIZE as usize) {
            let range = start..object.tail.min(start + READ_SIZE);
            table.verify(&range, &read(range.clone()).await?).map_err(damaged)?;
        }
    }
    Ok(())
}
