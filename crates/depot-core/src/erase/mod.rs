//! Erasure, the one exception to immutability: removing rows from every version that has them.
//!
//! Each file that has such a row is written again without it, and takes the old one's place in all its entries,
//! in any dataset and on any branch. One commit swaps them all and evicts what was computed from them.

mod commit;
mod find;
mod rewrite;

use std::time::Duration;

use depot_format::{CommitId, DatasetKind, DatasetName, Erasure, FileId, Folder, Pin};
use futures::TryStreamExt;

use self::commit::Erase;
use crate::error::Cause;
use crate::owners::Right;
use crate::publish::publish_through;
use crate::{Lake, Result, View};

const TRIES: usize = 8;

/// Which rows to erase, and how.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct EraseOptions {
    /// A SQL condition. It is not stored.
    pub condition: String,
    /// The columns that it names, as it spells them.
    pub columns: Vec<String>,
    /// A note for the audit, such as the number of a request.
    pub message: Option<String>,
    /// Only count the rows.
    pub dry_run: bool,
    /// How long the old files, and any others that are no longer needed, are left for outside engines.
    pub grace: Duration,
}

impl EraseOptions {
    /// Erases the rows that meet `condition`, which names `columns`, with no message and no grace period.
    pub fn new(condition: impl Into<String>, columns: Vec<String>) -> Self {
        Self { condition: condition.into(), columns, message: None, dry_run: false, grace: Duration::ZERO }
    }
}

/// What an erasure did.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Erased {
    /// The commit that removed the rows. Absent for a dry run.
    pub commit: Option<CommitId>,
    /// How many rows, counting each once however many versions had it.
    pub rows: u64,
    /// How many data files had such rows, and so were replaced or removed. Delete files do not count.
    pub files_rewritten: u64,
    /// The tables that lost rows, and from how many versions.
    pub tables: Vec<(DatasetName, u64)>,
    /// The derived datasets that are to be computed again, and how many of their versions were stored.
    pub evicted: Vec<(DatasetName, u64)>,
    /// The pins on versions that may now have other rows.
    pub pins: Vec<(DatasetName, Pin)>,
    /// Tables that are clones of an evicted result. Their rows have other ids, so they need their own erasure.
    pub clones_of_results: Vec<DatasetName>,
    /// The objects that a recovery has set aside, which Depot neither reads nor deletes.
    pub set_aside: Vec<String>,
    /// Whether the old files, metadata and catalog pages are gone. If not, a later collection removes them.
    pub is_finished: bool,
}

impl Lake {
    /// Removes every row that ever met a condition from all versions of a table, its clones and its branches.
    pub async fn erase(&self, name: &DatasetName, options: &EraseOptions) -> Result<Erased> {
        self.shared.check_writable()?;
        let mut erased = Box::pin(self.erase_rows(name, options)).await?;
        // To finish it takes a collection, which is the operator's.
        if !self.is_operator() {
            return Ok(erased);
        }
        let storage = &self.shared.storage;
        erased.set_aside = storage.list(Folder::Lost).map_ok(|(key, _)| storage.locate(&key)).try_collect().await?;
        if let Some(commit) = erased.commit {
            // The rows are erased whatever happens now, and the next collection finishes the work.
            if let Err(error) = self.sweep_after_erasure(options.grace).await {
                tracing::warn!("the old files are not yet deleted: {}", crate::error::describe(&error));
                return Ok(erased);
            }
            let erasures = self.shared.catalog.read().await?.erasures().await?;
            erased.is_finished = erasures.iter().any(|it| it.stamp.commit == commit && it.finished.is_some());
        }
        Ok(erased)
    }

    async fn erase_rows(&self, name: &DatasetName, options: &EraseOptions) -> Result<Erased> {
        let mut turn = None;
        for _ in 0..TRIES {
            let view = self.view().await?;
            let table = view.dataset(name).await?.dataset;
            view.rights().await?.require(Right::Own, &table, "erase from")?;
            if table.kind == DatasetKind::Raw {
                let advice = "deliver its files without those rows, and have its earlier versions collected";
                return Err(Cause::Refused(format!("{name} is a raw dataset, kept byte for byte; {advice}")).into());
            } else if table.kind != DatasetKind::Table {
                let advice = "erase the rows from the tables that it is computed from";
                return Err(Cause::Refused(format!("{name} is a derived dataset; {advice}")).into());
            }
            // Then every file that the view can see is in storage, and never changes again.
            publish_through(&self.shared, view.head().commit).await?;
            let first_unseen = FileId(view.state().counters.next_id);
            let ids = view.explained(find::matching_ids(&view, &table, options, first_unseen)).await?;
            if options.dry_run {
                return Ok(Erased { rows: ids.len(), ..Erased::default() });
            }
            let rewritten = view.explained(rewrite::without(&view, &ids, first_unseen)).await?;
            let (id, options) = (table.id, options.clone());
            if let Some(erased) =
                self.commit_on_main(Erase { view, table, options, ids, first_unseen, rewritten }).await?
            {
                return Ok(erased);
            }
            if turn.is_none() {
                turn = Some(self.take_turn(id).await?);
            }
        }
        let (ours, theirs) = (format!("erases rows of {name}"), "other commits keep changing their files".into());
        Err(Cause::Conflict { ours, theirs, read: None }.into())
    }
}

impl View {
    /// The audit of the user's erasures, or for the operator of all, oldest first.
    pub async fn erasures(&self) -> Result<Vec<Erasure>> {
        let mut erasures = self.connect().await?.erasures().await?;
        erasures.retain(|it| self.lake().is_operator() || it.author == self.lake().user());
        Ok(erasures)
    }
}
