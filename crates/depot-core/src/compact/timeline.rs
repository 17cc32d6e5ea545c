//! The life of a file across versions, where it only ever gains rows and deletes.

use std::collections::{BTreeMap, BTreeSet};

use depot_catalog::Txn;
use depot_format::{DataFile, Entry, FileId, VersionNumber};

use crate::Result;

pub(super) type Files = BTreeMap<FileId, DataFile>;

pub(crate) async fn files_of(txn: &mut Txn, entries: &[Entry]) -> Result<Files> {
    let ids: Vec<FileId> = entries.iter().map(|entry| entry.file).collect::<BTreeSet<_>>().into_iter().collect();
    let mut files = Files::new();
    for page in ids.chunks(1000) {
        files.extend(txn.files(page).await?.into_iter().map(|file| (file.id, file)));
    }
    Ok(files)
}

/// A file in an unbroken run of versions.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Run {
    pub file: FileId,
    /// Its row limit, from each version at which that rises. Never empty.
    pub limits: Vec<(VersionNumber, u64)>,
    pub end: Option<VersionNumber>,
}

/// A data file, and the delete files that last as long as it does.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Source {
    pub data: Run,
    pub deletes: Vec<Run>,
}

impl Run {
    pub fn start(&self) -> VersionNumber {
        self.limits[0].0
    }

    pub fn rows(&self) -> u64 {
        self.limits.last().map_or(0, |(_, rows)| *rows)
    }

    pub fn limit_at(&self, version: VersionNumber) -> u64 {
        self.limits[..self.limits.partition_point(|(from, _)| *from <= version)].last().map_or(0, |(_, rows)| *rows)
    }

    /// Each version at which it grows, and the positions that it gains.
    pub fn gains(&self) -> impl Iterator<Item = (VersionNumber, std::ops::Range<u64>)> {
        self.limits.iter().scan(0, |before, (version, rows)| Some((*version, std::mem::replace(before, *rows)..*rows)))
    }
}

impl Source {
    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        self.deletes.iter().chain([&self.data])
    }

    pub fn deleted(&self) -> u64 {
        self.deletes.iter().map(Run::rows).sum()
    }
}

/// The data files that the versions `numbers` have, as far as each makes a [`Source`]. One that a restore has
/// brought back or cut short does not.
pub(super) fn sources(entries: &[Entry], files: &Files, numbers: &[VersionNumber]) -> BTreeMap<FileId, Source> {
    // A version that is gone is no gap, so each bound moves up to the next one that remains.
    let next = |number: VersionNumber| numbers.get(numbers.partition_point(|it| *it < number)).copied();
    let mut sorted: Vec<&Entry> = entries.iter().collect();
    sorted.sort_by_key(|entry| (entry.file, entry.from));
    let (mut runs, mut broken) = (BTreeMap::<FileId, Run>::new(), BTreeSet::new());
    for entry in sorted {
        let end = entry.to.map(|to| next(to).unwrap_or(to));
        let Some(from) = next(entry.from).filter(|from| end.is_none_or(|end| *from < end)) else { continue };
        let run = runs.entry(entry.file).or_insert(Run { file: entry.file, limits: Vec::new(), end: Some(from) });
        if run.end != Some(from) || entry.rows < run.rows() || entry.rows == 0 {
            broken.insert(entry.file);
        } else if entry.rows > run.rows() {
            run.limits.push((from, entry.rows));
        }
        run.end = end;
    }
    let target = |run: &Run| files.get(&run.file).and_then(|file| file.target);
    let (deletes, data): (Vec<_>, Vec<_>) = runs.into_values().partition(|run| target(run).is_some());
    let data = data.into_iter().filter(|run| files.contains_key(&run.file) && !broken.contains(&run.file));
    let mut sources: BTreeMap<_, _> = data.map(|data| (data.file, Source { data, deletes: Vec::new() })).collect();
    for (target, run) in deletes.into_iter().filter_map(|run| Some((target(&run)?, run))) {
        match sources.get_mut(&target).filter(|source| source.data.end == run.end && !broken.contains(&run.file)) {
            Some(source) => source.deletes.push(run),
            None => drop(sources.remove(&target)),
        }
    }
    sources
}
