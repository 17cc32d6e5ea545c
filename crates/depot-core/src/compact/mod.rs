//! Compaction: giving versions fewer and better files, with the same rows under the same ids.
//!
//! Each step writes its files with no lock, and commits only if its sources have just the entries that it knows
//! of. Deletes that arrive meanwhile are carried over to the new files, so no row comes back.

pub(crate) mod copy;
mod plan;
mod step;
mod timeline;
mod zorder;

use std::collections::BTreeMap;
use std::sync::Arc;

use depot_format::{DatasetId, DatasetKind, DatasetName, FieldId, Schema, VersionNumber};

use self::copy::Copier;
use self::plan::Survey;
pub(crate) use self::timeline::files_of;
use crate::claims::Claim;
use crate::error::Cause;
use crate::owners::Right;
use crate::{Lake, Result, View};

/// Whoever has the claim on this version of a dataset is compacting it.
const COMPACTING: VersionNumber = VersionNumber(-1);
/// A plan is made again after this many steps, so that no view holds back collection for long.
const STEPS_OF_A_PLAN: usize = 256;
/// New files may come as fast as they are merged, so a run stops after this many plans that were finished.
const MOST_ROUNDS: usize = 6;

/// How to compact.
#[derive(Debug, Clone, Default)]
pub struct CompactOptions {
    zorder: Vec<String>,
    is_routine: bool,
    copier: Option<Arc<dyn Copier>>,
}

impl CompactOptions {
    #[doc(hidden)]
    #[must_use]
    pub fn copier(self, copier: Arc<dyn Copier>) -> Self {
        Self { copier: Some(copier), ..self }
    }

    /// Arranges the rows of each partition so that a filter on any of these columns can skip most of them.
    #[must_use]
    pub fn zorder(mut self, columns: Vec<String>) -> Self {
        self.zorder = columns;
        self
    }

    /// Does only what is worth its cost, and nothing if another process is at it, as maintenance does.
    #[must_use]
    pub fn routine(mut self, is_routine: bool) -> Self {
        self.is_routine = is_routine;
        self
    }
}

/// What a compaction did. Delete files count as files.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Compacted {
    /// The number of its commits.
    pub steps: u64,
    /// How many files it replaced.
    pub files_read: u64,
    /// The total size of the files that it replaced.
    pub bytes_read: u64,
    /// How many files took their place.
    pub files_written: u64,
    /// The total size of the new files.
    pub bytes_written: u64,
    /// Deleted rows that the newest version no longer has to skip.
    pub deletes_applied: u64,
}

impl std::ops::AddAssign for Compacted {
    fn add_assign(&mut self, other: Self) {
        self.steps += other.steps;
        self.files_read += other.files_read;
        self.bytes_read += other.bytes_read;
        self.files_written += other.files_written;
        self.bytes_written += other.bytes_written;
        self.deletes_applied += other.deletes_applied;
    }
}

fn zorder_fields(name: &DatasetName, schema: &Schema, columns: &[String]) -> Result<Vec<FieldId>> {
    if !columns.is_empty() && !schema.sort.is_empty() {
        return Err(
            Cause::Refused(format!("{name} has a sort order, which a Z-order would undo; reset that first")).into()
        );
    }
    let mut ids = Vec::new();
    for column in columns {
        let problem = match schema.position(column).map(|place| &schema.fields[place]) {
            None => format!("is not in {name}"),
            Some(field) if field.kind.is_nested() => "is nested, so it has no order".to_owned(),
            Some(field) if ids.contains(&field.id) => "is given twice".to_owned(),
            Some(field) => {
                ids.push(field.id);
                continue;
            }
        };
        return Err(Cause::Column { column: column.clone(), problem }.into());
    }
    Ok(ids)
}

impl Lake {
    /// Merges the small files of a table and applies its deletes. It makes no version, and fails no other commit.
    pub async fn compact(&self, name: &DatasetName, options: &CompactOptions) -> Result<Compacted> {
        self.shared.check_writable()?;
        let (mut done, mut rounds) = (Compacted::default(), 0);
        let (id, zorder) = {
            let view = self.view().await?;
            let table = view.dataset(name).await?;
            view.rights().await?.require(Right::Write, &table.dataset, "compact")?;
            if table.dataset.kind == DatasetKind::Derived {
                return Err(Cause::IsDerived(name.clone()).into());
            }
            (table.dataset.id, zorder_fields(name, view.shape(&table).await?.as_ref(), &options.zorder)?)
        };
        while rounds < MOST_ROUNDS {
            let view = self.view().await?;
            let Some(_claim) = Claim::try_take(&view, id, COMPACTING).await? else {
                if options.is_routine {
                    break;
                }
                self.pause().await;
                continue;
            };
            self.publish().await?;
            let Some(survey) = survey(&view, id, &zorder, options.is_routine).await? else { break };
            let (steps, before, mut rewritten) = (survey.steps(), done.steps, survey.rewritten);
            let is_whole = steps.len() <= STEPS_OF_A_PLAN;
            let copier = options.copier.as_deref();
            for some in steps[..steps.len().min(STEPS_OF_A_PLAN)].chunks(copier.map_or(1, |it| it.width().max(1))) {
                let writing: Vec<_> = some.iter().map(|it| Box::pin(step::write(&view, &survey, it, copier))).collect();
                for (step, written) in some.iter().zip(view.explained(futures::future::try_join_all(writing)).await?) {
                    done +=
                        view.explained(Box::pin(step::commit(&view, &survey, step, written, &mut rewritten))).await?;
                    self.shared.environment.progress("compacting files", done.files_read as usize, None);
                }
            }
            rounds += if done.steps == before { MOST_ROUNDS } else { usize::from(is_whole) };
        }
        if done.steps > 0 {
            self.publish().await?;
        }
        Ok(done)
    }
}

/// `None` if the table has been dropped, or has no version of its own on this branch.
async fn survey(view: &View, dataset: DatasetId, zorder: &[FieldId], is_routine: bool) -> Result<Option<Survey>> {
    let (mut txn, branch) = (view.shared().catalog.snapshot().await?, view.line().id());
    let numbers = txn.version_numbers(dataset, branch, VersionNumber(0)).await?;
    let Some(newest) = numbers.last().copied() else { return Ok(None) };
    let schema = txn.version(dataset, newest).await?.filter(|it| it.retired.is_none()).and_then(|it| it.schema);
    let Some(schema_id) = schema else { return Ok(None) };
    let mut entries = txn.entries_of(dataset).await?;
    entries.retain(|entry| entry.branch == branch);
    let files = timeline::files_of(&mut txn, &entries).await?;
    let schemas: BTreeMap<_, _> = txn.schemas_of(dataset).await?.into_iter().map(|it| (it.id, it.schema)).collect();
    let Some(schema) = schemas.get(&schema_id).cloned() else { return Ok(None) };
    let (target, zorder) =
        (view.settings().target_file_size(), zorder.iter().copied().filter(|id| schema.field(*id).is_some()).collect());
    let rewritten = txn.dataset(dataset).await?.and_then(|row| row.dataset.rewritten);
    Ok(Some(Survey {
        dataset,
        rewritten,
        numbers,
        newest,
        entries,
        files,
        schema_id,
        schema,
        schemas,
        target,
        zorder,
        is_routine,
    }))
}
