//! One step of compaction: writing the new data files, carrying the deletes over, and swapping the entries.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use async_trait::async_trait;
use depot_catalog::Txn;
use depot_format::{BranchId, CommitId, DatasetId, Entry, FileId, Record, Schema, SchemaId, VersionNumber};
use futures::TryStreamExt;
use roaring::RoaringTreemap;

use super::Compacted;
use super::copy::{Copier, Layout};
use super::plan::{Method, Step, Survey};
use super::timeline::{Files, Run, Source, files_of, sources};
use crate::commit::{Operation, Staging};
use crate::delta::{having_ids, ids};
use crate::error::Cause;
use crate::rows::{Rows, count, delete_schema, range, read_positions};
use crate::snapshot::load_file;
use crate::write::NewFile;
use crate::{DataWriter, Result, SnapshotFile, View};

const TRIES: usize = 5;

type Limits = Vec<(VersionNumber, u64)>;
type Deletes = (NewFile, Limits);
/// The positions that each version deletes from one file.
type Deaths = BTreeMap<VersionNumber, RoaringTreemap>;

#[derive(Clone)]
enum Output {
    New(NewFile),
    Kept(FileId),
}

/// The data files that a step comes to.
pub(super) struct Written {
    schema: SchemaId,
    outputs: Vec<(Output, Limits)>,
    /// For a concatenation: where in the output each stretch of each source starts.
    offsets: BTreeMap<(FileId, u64), u64>,
    deletes_applied: u64,
}

async fn open(view: &View, files: &Files, run: &Run) -> Result<SnapshotFile> {
    let mut file = files[&run.file].clone();
    if file.object.is_some() {
        return Ok(SnapshotFile::new(file, run.rows(), None));
    }
    // It may have been published since its record was read.
    let mut txn = view.shared().catalog.snapshot().await?;
    file = txn.files(&[run.file]).await?.pop().unwrap_or(file);
    load_file(&mut txn, file, run.rows()).await
}

async fn deaths(view: &View, files: &Files, source: &Source) -> Result<Deaths> {
    let mut deaths = Deaths::new();
    for run in &source.deletes {
        let (mut batches, mut read) = (read_positions(view, &open(view, files, run).await?), 0);
        let mut gains = run.gains().peekable();
        while let Some(batch) = batches.try_next().await? {
            for position in batch {
                gains.next_if(|(_, gain)| gain.end == read);
                gains.peek().map(|(version, _)| deaths.entry(*version).or_default().insert(position));
                read += 1;
            }
        }
    }
    let all = deaths.values().fold(RoaringTreemap::new(), |all, positions| all | positions);
    if all.len() != source.deleted() || all.max() >= Some(source.data.rows()) {
        return Err(Cause::Inconsistent(format!(
            "the deletes of file {} repeat a row or pass its end",
            source.data.file
        ))
        .into());
    }
    Ok(deaths)
}

async fn rewrite(view: &View, survey: &Survey, sources: &[Source], copier: Option<&dyn Copier>) -> Result<Written> {
    let mut rows = Rows::new();
    for source in sources {
        let deaths = deaths(view, &survey.files, source).await?;
        let live = deaths.values().fold(range(0..source.data.rows()), |live, gone| live - gone);
        rows.push((open(view, &survey.files, &source.data).await?, live));
    }
    let zorder = (!survey.zorder.is_empty()).then(|| (survey.zorder.clone(), survey.target));
    let layout = Layout { schema: Schema::clone(&survey.schema), is_arranged: true, zorder };
    let output = |file: NewFile| {
        let limits = vec![(survey.newest, file.stats.rows)];
        (Output::New(NewFile { zorder: survey.zorder.clone(), ..file }), limits)
    };
    let outputs = layout.write(view, rows, copier).await?.into_iter().map(output).collect();
    Ok(Written {
        schema: survey.schema_id,
        outputs,
        offsets: BTreeMap::new(),
        deletes_applied: sources.iter().map(Source::deleted).sum(),
    })
}

async fn concatenate(view: &View, survey: &Survey, sources: &[Source], copier: Option<&dyn Copier>) -> Result<Written> {
    let first = survey.file(&sources[0]);
    let mut schema = survey.schemas[&first.schema].as_ref().clone();
    (schema.compression, schema.bloom_filters) = (survey.schema.compression, survey.schema.bloom_filters.clone());
    let gains =
        sources.iter().flat_map(|source| source.data.gains().map(move |(version, gain)| (version, &source.data, gain)));
    let mut gains: Vec<(VersionNumber, &Run, Range<u64>)> = gains.collect();
    gains.sort_by_key(|(version, run, _)| (*version, run.file));
    let layout = Layout { schema, is_arranged: false, zorder: None };
    let (mut limits, mut offsets, mut total, mut rows) = (BTreeMap::new(), BTreeMap::new(), 0, Rows::new());
    for stretch in gains.chunk_by(|a, b| a.1.file == b.1.file) {
        let (run, positions) = (stretch[0].1, stretch[0].2.start..stretch[stretch.len() - 1].2.end);
        offsets.insert((run.file, positions.start), total);
        rows.push((open(view, &survey.files, run).await?, range(positions)));
        for (version, _, gain) in stretch {
            total += gain.end - gain.start;
            limits.insert(*version, total);
        }
    }
    let mut partition = first.partition.clone();
    partition.retain(|value| sources.iter().all(|source| survey.file(source).partition.contains(value)));
    let output = |file| (Output::New(NewFile { partition: partition.clone(), ..file }), Vec::from_iter(limits.clone()));
    let outputs = layout.write(view, rows, copier).await?.into_iter().map(output).collect();
    Ok(Written { schema: first.schema, outputs, offsets, deletes_applied: 0 })
}

impl Written {
    /// Where the outputs have these rows of a source.
    async fn find(
        &self,
        view: &View,
        method: Method,
        file: SnapshotFile,
        positions: RoaringTreemap,
    ) -> Result<Vec<(usize, RoaringTreemap)>> {
        match method {
            Method::JoinDeletes => Ok(vec![(0, positions)]),
            Method::Concatenate => {
                let moved = |position| {
                    let ((_, start), offset) = self.offsets.range(..=(file.file.id, position)).next_back()?;
                    Some(offset + position - start)
                };
                Ok(vec![(0, positions.iter().filter_map(moved).collect())])
            }
            Method::Rewrite => {
                let mut outputs = Rows::new();
                for (index, (output, _)) in (0..).zip(&self.outputs) {
                    let Output::New(new) = output else { continue };
                    outputs.push((new.readable(FileId(index))?, range(0..new.stats.rows)));
                }
                let wanted = ids(view, &vec![(file, positions)]).await?;
                let found = having_ids(view, &outputs, &wanted).await?;
                if count(&found) != wanted.len() {
                    return Err(Cause::Inconsistent("two rows of a version have the same id".into()).into());
                }
                Ok(found.into_iter().map(|(file, positions)| (file.id() as usize, positions)).collect())
            }
        }
    }
}

/// The entries that have to do with some data files: theirs, and those of their delete files.
#[derive(Clone)]
struct Watch {
    dataset: DatasetId,
    branch: BranchId,
    data: BTreeSet<FileId>,
    /// All such files that versions up to `newest` have.
    known: Vec<FileId>,
    newest: VersionNumber,
    /// The last rewrite of the dataset that is known to have left these files alone.
    rewritten: Option<CommitId>,
    /// The schema of `newest`, if the new files have its columns only.
    schema: Option<SchemaId>,
}

impl Watch {
    /// Another compaction or an erasure may have given the files delete files that `entries` would miss, and a
    /// restore may have brought back a column that the new files lack.
    async fn is_disturbed(&self, txn: &mut Txn) -> Result<bool> {
        let later = if self.schema.is_some() { txn.versions(self.dataset, self.newest).await? } else { Vec::new() };
        Ok(later.iter().any(|version| version.branch == self.branch && version.schema != self.schema)
            || txn.dataset(self.dataset).await?.is_none_or(|row| row.dataset.rewritten != self.rewritten))
    }

    async fn entries(&self, txn: &mut Txn) -> Result<Vec<Entry>> {
        let later = txn.entries_after(self.dataset, self.branch, self.newest).await?;
        let later = files_of(txn, &later)
            .await?
            .into_values()
            .filter(|file| file.target.is_some_and(|it| self.data.contains(&it)));
        let ids: Vec<FileId> = self.known.iter().copied().chain(later.map(|file| file.id)).collect();
        let mut entries = txn.entries_naming(&ids).await?;
        entries.retain(|entry| (entry.dataset, entry.branch) == (self.dataset, self.branch));
        entries.sort_by_key(|entry| (entry.file, entry.from));
        Ok(entries)
    }
}

/// Writes the data files of a step.
pub(super) async fn write(view: &View, survey: &Survey, step: &Step, copier: Option<&dyn Copier>) -> Result<Written> {
    match step.method {
        Method::Rewrite => rewrite(view, survey, &step.sources, copier).await,
        Method::Concatenate => concatenate(view, survey, &step.sources, copier).await,
        Method::JoinDeletes => {
            let outputs = step.sources.iter().map(|source| (Output::Kept(source.data.file), Vec::new())).collect();
            let schema = survey.file(&step.sources[0]).schema;
            Ok(Written { schema, outputs, offsets: BTreeMap::new(), deletes_applied: 0 })
        }
    }
}

/// `rewritten` is the last rewrite that the survey knows of, or the last step of its plan.
pub(super) async fn commit(
    view: &View,
    survey: &Survey,
    step: &Step,
    written: Written,
    rewritten: &mut Option<CommitId>,
) -> Result<Compacted> {
    let (method, planned) = (step.method, &step.sources);
    let known: Vec<FileId> = planned.iter().flat_map(Source::runs).map(|run| run.file).collect();
    let bytes = |file: &FileId| survey.files[file].object.as_ref().map_or(0, |object| object.bytes);
    let read: Vec<&FileId> =
        known.iter().filter(|file| method != Method::JoinDeletes || **file != planned[0].data.file).collect();
    let mut done = Compacted { steps: 1, deletes_applied: written.deletes_applied, ..Compacted::default() };
    (done.files_read, done.bytes_read) = (read.len() as u64, read.into_iter().map(bytes).sum());
    let data = planned.iter().map(|source| source.data.file).collect();
    let watch = Watch {
        dataset: survey.dataset,
        branch: view.line().id(),
        data,
        known,
        newest: survey.newest,
        rewritten: *rewritten,
        schema: (method == Method::Rewrite).then_some(survey.schema_id),
    };
    let (lake, mut turn) = (view.lake(), None);
    lake.give_way(survey.dataset).await?;
    for _ in 0..TRIES {
        let Some(swap) = prepare(view, method, planned, &written, &watch).await? else { break };
        (done.files_written, done.bytes_written) =
            swap.files().fold((0, 0), |(files, bytes), it| (files + 1, bytes + it.bytes()));
        if let Some(commit) = lake.commit(swap).await? {
            *rewritten = Some(commit);
            return Ok(done);
        }
        // Those who delete wait for the next try.
        if turn.is_none() {
            turn = Some(lake.take_turn(survey.dataset).await?);
        }
    }
    Ok(Compacted::default())
}

/// Brings a step up to the latest commit. `None` if its sources have done more than lose rows.
async fn prepare(
    view: &View,
    method: Method,
    planned: &[Source],
    written: &Written,
    watch: &Watch,
) -> Result<Option<Swap>> {
    let since = planned.iter().map(|source| source.data.start()).min().unwrap_or_default();
    let mut txn = view.shared().catalog.snapshot().await?;
    let entries = watch.entries(&mut txn).await?;
    let files = files_of(&mut txn, &entries).await?;
    let numbers = txn.version_numbers(watch.dataset, watch.branch, since).await?;
    if watch.is_disturbed(&mut txn).await? {
        return Ok(None);
    }
    drop(txn);
    let (mut found, mut now) = (sources(&entries, &files, &numbers), Vec::new());
    for then in planned {
        let first = numbers.get(numbers.partition_point(|number| *number < then.data.start()));
        let is_same = |it: &Source| {
            first == Some(&it.data.start())
                && it.data.rows() == then.data.rows()
                && it.data.limits.iter().all(|(version, rows)| then.data.limit_at(*version) == *rows)
                && then
                    .deletes
                    .iter()
                    .all(|old| it.deletes.iter().any(|new| new.file == old.file && new.rows() >= old.rows()))
        };
        let Some(source) = found.remove(&then.data.file).filter(is_same) else { return Ok(None) };
        now.push(source);
    }
    let end =
        now.iter().map(|source| source.data.end).collect::<Option<Vec<_>>>().and_then(|ends| ends.into_iter().max());
    let mut carried = vec![Deaths::new(); written.outputs.len()];
    for source in &now {
        let mut deaths = deaths(view, &files, source).await?;
        if let Some(early) = source.data.end.filter(|_| source.data.end != end) {
            let rest = deaths.values().fold(range(0..source.data.rows()), |rest, gone| rest - gone);
            deaths.insert(early, rest);
        }
        // A rewrite has left out the rows that were deleted by its version.
        deaths.retain(|version, positions| !positions.is_empty() && (method != Method::Rewrite || *version > since));
        for (version, positions) in deaths {
            for (output, positions) in
                written.find(view, method, open(view, &files, &source.data).await?, positions).await?
            {
                *carried[output].entry(version).or_default() |= positions;
            }
        }
    }
    let mut outputs = Vec::new();
    for ((output, limits), deaths) in written.outputs.iter().zip(carried) {
        let (mut writer, mut delete_limits) =
            (DataWriter::rewriting(view, delete_schema().as_ref().clone(), None, None)?, Vec::new());
        for (version, positions) in deaths {
            writer.write_positions(positions).await?;
            delete_limits.push((version, writer.rows()));
        }
        outputs.push((
            output.clone(),
            limits.clone(),
            writer.finish().await?.files.pop().map(|file| (file, delete_limits)),
        ));
    }
    let since = if method == Method::Rewrite { since } else { VersionNumber(0) };
    Ok(Some(Swap { watch: watch.clone(), entries, since, end, schema: written.schema, outputs }))
}

struct Swap {
    watch: Watch,
    /// What it expects to replace.
    entries: Vec<Entry>,
    /// Earlier versions keep their files.
    since: VersionNumber,
    end: Option<VersionNumber>,
    schema: SchemaId,
    outputs: Vec<(Output, Limits, Option<Deletes>)>,
}

impl Swap {
    fn files(&self) -> impl Iterator<Item = &NewFile> {
        self.outputs.iter().flat_map(|(output, _, deletes)| {
            let data = if let Output::New(file) = output { Some(file) } else { None };
            data.into_iter().chain(deletes.iter().map(|(file, _)| file))
        })
    }

    fn add(&self, staging: &mut Staging<'_>, new: &NewFile, limits: &Limits) -> FileId {
        let (file, Watch { dataset, branch, .. }) = (staging.register(self.schema, new), &self.watch);
        for (place, (from, rows)) in limits.iter().copied().enumerate() {
            let to = limits.get(place + 1).map(|(next, _)| *next).or(self.end);
            staging.put(Record::Entry(Entry { dataset: *dataset, branch: *branch, file, from, to, rows }));
        }
        file
    }
}

#[async_trait]
impl Operation for Swap {
    /// Its commit, unless the entries are no longer those that it expects.
    type Output = Option<CommitId>;

    fn has_objects(&self) -> bool {
        true
    }

    async fn stage(&self, staging: &mut Staging<'_>) -> Result<Option<CommitId>> {
        let Some(mut dataset) = staging.dataset(self.watch.dataset).await? else { return Ok(None) };
        if self.watch.is_disturbed(staging.txn).await? || self.watch.entries(staging.txn).await? != self.entries {
            return Ok(None);
        }
        staging.check_leases(self.files().filter_map(NewFile::lease).collect()).await?;
        let is_kept =
            |entry: &Entry| self.outputs.iter().any(|it| matches!(it.0, Output::Kept(file) if file == entry.file));
        for entry in self.entries.iter().filter(|entry| !is_kept(entry) && entry.to.is_none_or(|to| to > self.since)) {
            match entry.from < self.since {
                true => staging.put(Record::Entry(Entry { to: Some(self.since), ..*entry })),
                false => staging.remove(Record::Entry(*entry).key()),
            }
        }
        for (output, limits, deletes) in &self.outputs {
            let target = Some(match output {
                Output::New(file) => self.add(staging, file, limits),
                Output::Kept(file) => *file,
            });
            if let Some((file, limits)) = deletes {
                self.add(staging, &NewFile { target, ..file.clone() }, limits);
            }
        }
        dataset.rewritten = Some(staging.stamp.commit);
        staging.put(Record::Dataset(dataset));
        Ok(Some(staging.stamp.commit))
    }
}
