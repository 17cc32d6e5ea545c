//! Whether later commits have changed a row that a transaction read or changes.
//!
//! Only the net difference between the version that it saw and the newest one counts: if that has no
//! such row, the transaction would have done the same had it started now.

use std::sync::Arc;

use arrow::array::RecordBatch;
use depot_format::{Predicate, Schema, Version};
use futures::TryStreamExt;

use super::Draft;
use crate::commit::Staging;
use crate::delta::difference;
use crate::rows::read_at;
use crate::snapshot::load_files;
use crate::{DatasetVersion, Result, View};

/// More rows than this are not looked at under the commit lock, and count as a conflict.
const MOST_ROWS: u64 = 1 << 20;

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
    /// Absent if it read every row. For a derived dataset, none means that it relies only on the definition.
    pub filters: Option<Vec<RowFilter>>,
}

impl Read {
    /// If `newest` makes the read wrong, the end of a sentence that says why. `draft` is what the transaction
    /// does to the same dataset.
    pub async fn outdated_by(
        &self,
        newest: &Version,
        draft: Option<&Draft>,
        view: &View,
        staging: &mut Staging<'_>,
    ) -> Result<Option<String>> {
        let (Some(filters), seen) = (&self.filters, &self.version.version) else { return Ok(Some(String::new())) };
        if seen.transformation.is_some() {
            return Ok((newest.transformation != seen.transformation).then(|| ", with another definition".into()));
        }
        if let Some((seen, now)) = seen.schema.zip(newest.schema).filter(|(seen, now)| seen != now)
            && !staging.schema(now).await?.keeps_columns_of(staging.schema(seen).await?.as_ref())
        {
            return Ok(Some(", with other columns".into()));
        }
        let before = view.explained(load_files(staging.txn, &self.version)).await?;
        let after =
            load_files(staging.txn, &DatasetVersion { version: newest.clone(), ..self.version.clone() }).await?;
        let removed = difference(view, &before, &after).await?;
        for (file, positions) in &removed {
            let ours = draft.and_then(|draft| draft.deletes.get(&file.file.id));
            if ours.is_some_and(|ours| !ours.is_disjoint(positions)) {
                return Ok(Some(", and changed a row that this one changes".into()));
            }
        }
        let mut examined = 0;
        for (file, positions) in removed.iter().chain(&difference(view, &after, &before).await?) {
            for filter in filters.iter().filter(|filter| file.may_match(&filter.predicate, &filter.schema)) {
                examined += positions.len();
                let rows = || read_at(view, file, filter.schema.clone(), positions);
                if examined > MOST_ROWS {
                    return Ok(Some(", and changed too many rows to compare".into()));
                }
                if rows().try_any(|batch| std::future::ready((filter.matches_any)(&batch))).await? {
                    return Ok(Some(format!(", and added, changed or removed a row {}", filter.meaning)));
                }
            }
        }
        Ok(None)
    }
}
