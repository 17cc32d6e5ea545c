//! Whether later commits have changed a row that a transaction read or changes.
//!
//! Only the net difference between the version that it saw and the newest one counts: if that has no
//! such row, the transaction would have done the same had it started now.

use std::sync::Arc;

use arrow::array::RecordBatch;
use depot_format::{Dataset, DatasetId, Predicate, Schema, Version};
use futures::TryStreamExt;

use super::{Draft, Transaction};
use crate::commit::Staging;
use crate::delta::{Delta, relocate};
use crate::error::Cause;
use crate::rows::{Rows, count, read_at};
use crate::snapshot::load_files;
use crate::{DatasetVersion, Error, Result, View};

/// More rows than this are looked at only without the commit lock.
const MOST_ROWS: u64 = 1 << 17;
const OTHER_COLUMNS: &str = ", with other columns";

type Test = Arc<dyn Fn(&RecordBatch) -> bool + Send + Sync>;

/// The rows of a table that something has read, whether or not there were any.
#[derive(Clone)]
pub struct RowFilter {
    schema: Arc<Schema>,
    predicate: Predicate,
    matches_any: Test,
    /// Finishes the sentence "a row …", for a conflict.
    meaning: String,
}

impl RowFilter {
    /// `matches_any` says whether a batch of `schema` has such a row. `predicate` may match more.
    pub fn new(
        schema: Arc<Schema>,
        predicate: Predicate,
        matches_any: impl Fn(&RecordBatch) -> bool + Send + Sync + 'static,
    ) -> Self {
        // Others need not have met a NOT NULL that this transaction adds.
        let schema = Arc::new(schema.as_ref().clone().nullable());
        Self { schema, predicate, matches_any: Arc::new(matches_any), meaning: "that matches what was read".into() }
    }

    pub(crate) fn meaning(self, meaning: String) -> Self {
        Self { meaning, ..self }
    }
}

impl std::fmt::Debug for RowFilter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("RowFilter").field(&self.predicate).finish()
    }
}

/// What a transaction relies on in one dataset.
#[derive(Debug)]
pub(super) struct Read {
    pub version: DatasetVersion,
    /// The view in which `version` is the newest, and whose files for it the transaction's deletes refer to.
    pub view: View,
    /// Absent if it read every row. For a derived dataset, none means that it relies only on the definition.
    pub filters: Option<Vec<RowFilter>>,
}

/// If a change makes a read wrong, the end of a sentence that says why.
pub(super) type Verdict = Option<String>;

impl Read {
    /// Whether it can be judged only by row ids, because rows have been moved to other files.
    pub fn has_moved(&self, now: &Dataset, newest: &Version, draft: Option<&Draft>) -> bool {
        let needs_places = match &self.filters {
            _ if newest.number == self.version.version.number => draft.is_some_and(|draft| !draft.deletes.is_empty()),
            filters => filters.is_some(),
        };
        needs_places && now.rewritten > Some(self.view.head().commit)
    }

    /// `draft` is what the transaction does to the same dataset.
    pub async fn outdated_by(
        &self,
        newest: &Version,
        draft: Option<&Draft>,
        staging: &mut Staging<'_>,
    ) -> Result<Verdict> {
        let seen = &self.version.version;
        if self.filters.is_none() {
            return Ok(Some(String::new()));
        }
        if seen.transformation.is_some() {
            return Ok((newest.transformation != seen.transformation).then(|| ", with another definition".into()));
        }
        if let Some((seen, now)) = seen.schema.zip(newest.schema).filter(|(seen, now)| seen != now)
            && !staging.schema(now).await?.keeps_columns_of(staging.schema(seen).await?.as_ref())
        {
            return Ok(Some(OTHER_COLUMNS.into()));
        }
        let before = self.view.explained(load_files(staging.txn, &self.version)).await?;
        let after =
            load_files(staging.txn, &DatasetVersion { version: newest.clone(), ..self.version.clone() }).await?;
        self.judge(&Delta::between(&self.view, &before, &after).await?, draft, MOST_ROWS).await
    }

    pub async fn judge(&self, changes: &Delta, draft: Option<&Draft>, most_rows: u64) -> Result<Verdict> {
        for (file, positions) in &changes.removed {
            let ours = draft.and_then(|draft| draft.deletes.get(&file.file.id));
            if ours.is_some_and(|ours| !ours.is_disjoint(positions)) {
                return Ok(Some(", and changed a row that this one changes".into()));
            }
        }
        let mut examined = 0;
        for (file, positions) in changes.removed.iter().chain(&changes.added) {
            for filter in
                self.filters.iter().flatten().filter(|filter| file.may_match(&filter.predicate, &filter.schema))
            {
                examined += positions.len();
                if examined > most_rows {
                    return Err(Cause::Moved(vec![self.version.dataset.id]).into());
                }
                let rows = read_at(&self.view, file, filter.schema.clone(), positions);
                if rows.try_any(|batch| std::future::ready((filter.matches_any)(&batch))).await? {
                    return Ok(Some(format!(", and added, changed or removed a row {}", filter.meaning)));
                }
            }
        }
        Ok(None)
    }

    pub fn conflict(&self, newest: &Version, why: &str) -> Error {
        let DatasetVersion { dataset, version, .. } = &self.version;
        let ours = format!("read version {} of {}", version.number, dataset.name);
        Cause::Conflict { ours, theirs: made(newest) + why, read: Some(dataset.id) }.into()
    }
}

pub(super) fn made(version: &Version) -> String {
    let Version { number, operation, author, created, .. } = version;
    format!("commit {} ({operation} by {author}) has made its version {number}", created.commit)
}

impl Transaction {
    /// Judges a read against the latest commit without the lock, and moves it and the deletes on to that commit.
    pub(super) async fn catch_up(&mut self, id: DatasetId) -> Result<()> {
        let (view, Some(read)) = (self.view.lake().view().await?, self.reads.get(&id)) else { return Ok(()) };
        // The commit says what has become of one that is gone.
        let Ok(newest) = view.listing(id).await?.version() else { return Ok(()) };
        let (before, after) = (read.view.snapshot(&read.version).await?, view.snapshot(&newest).await?);
        let draft = self.work.drafts.get(&id).map(AsRef::as_ref);
        let verdict = match &read.filters {
            _ if newest.version.number == read.version.version.number => None,
            None => Some(String::new()),
            Some(_) if !after.schema().keeps_columns_of(before.schema()) => Some(OTHER_COLUMNS.into()),
            Some(_) => read.judge(&Delta::net(&read.view, &before, &after).await?, draft, u64::MAX).await?,
        };
        if let Some(why) = verdict {
            return Err(read.conflict(&newest.version, &why));
        }
        if let Some(mut draft) = draft.filter(|draft| !draft.is_cleared).cloned() {
            let in_base = draft.deletes.extract_if(.., |file, _| before.file(*file).is_some());
            let gone: Rows =
                in_base.filter_map(|(id, at)| Some((before.file(id)?.clone(), Arc::unwrap_or_clone(at)))).collect();
            let found = relocate(&gone, &before, &after).await?;
            if count(&found) != count(&gone) {
                return Err(read.conflict(&newest.version, ", and changed a row that this one changes"));
            }
            for (file, positions) in found {
                *Arc::make_mut(draft.deletes.entry(file.file.id).or_default()) |= positions;
            }
            // Only a merge adopts files, and main may have taken the same ones meanwhile.
            if draft.adopted.iter().any(|file| after.file(file.file.id).is_some()) {
                return Err(read.conflict(&newest.version, ""));
            }
            draft.may_empty_a_file = after.files().iter().any(|file| file.live_rows() == draft.deleted(file.file.id));
            draft.write_deletes(&self.view).await?;
            self.keep(draft);
        }
        if let Some(read) = self.reads.get_mut(&id) {
            (read.version, read.view) = (DatasetVersion { dataset: read.version.dataset.clone(), ..newest }, view);
        }
        Ok(())
    }
}
