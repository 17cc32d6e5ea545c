//! The rows in which two lists of files differ.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use arrow::array::UInt64Array;
use depot_format::{FieldId, Schema, row_hashes};
use futures::TryStreamExt;
use roaring::RoaringTreemap;

use crate::rows::{Placed, Rows, live, read_placed};
use crate::sorter::{Mark, Marks};
use crate::{Result, Snapshot, SnapshotFile, View};

#[derive(Debug, Clone)]
pub(crate) struct Delta {
    pub removed: Rows,
    pub added: Rows,
}

/// When a removed row and an added one are the same row.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sameness {
    IdAndValues,
    Values,
}

impl Sameness {
    /// For each row, a hash that is equal for rows that are the same.
    pub fn hashes(self, rows: &Placed) -> Vec<u128> {
        let mut columns = rows.batch.columns().to_vec();
        if self == Sameness::IdAndValues {
            columns.push(Arc::new(UInt64Array::from(rows.ids.clone())));
        }
        row_hashes(&columns, rows.positions.len())
    }
}

/// The rows that `these` files have and the `others` lack.
pub(crate) async fn difference(view: &View, these: &[SnapshotFile], others: &[SnapshotFile]) -> Result<Rows> {
    let others: HashMap<_, _> = others.iter().map(|file| (file.file.id, file)).collect();
    let members = |file: &SnapshotFile| {
        (file.rows, file.withdrawn.clone(), file.deletes.iter().map(|it| (it.file.id, it.rows)).collect::<Vec<_>>())
    };
    let mut found = Vec::new();
    for file in these {
        let positions = match others.get(&file.file.id) {
            Some(other) if members(other) == members(file) => continue,
            Some(other) => live(view, file).await? - live(view, other).await?,
            None => live(view, file).await?,
        };
        found.extend((!positions.is_empty()).then(|| (file.clone(), positions)));
    }
    Ok(found)
}

/// Calls `visit` with the place in `rows` of each row's file, its position and its id.
pub(crate) async fn visit_ids(view: &View, rows: &Rows, mut visit: impl FnMut(usize, u64, u64)) -> Result<()> {
    for (index, (file, positions)) in rows.iter().enumerate() {
        if !file.stats().columns.contains_key(&FieldId::ROW_ID) {
            let first = file.file.first_row_id.cast_unsigned();
            positions.iter().for_each(|position| visit(index, position, first.saturating_add(position)));
            continue;
        }
        let mut batches = read_placed(view, file, &Schema::default(), positions);
        while let Some(placed) = batches.try_next().await? {
            placed.positions.into_iter().zip(placed.ids).for_each(|(position, id)| visit(index, position, id));
        }
    }
    Ok(())
}

pub(crate) async fn ids(view: &View, rows: &Rows) -> Result<RoaringTreemap> {
    let mut ids = RoaringTreemap::new();
    visit_ids(view, rows, |_, _, id| _ = ids.insert(id)).await?;
    Ok(ids)
}

/// Those of `rows` that have one of these ids.
pub(crate) async fn having_ids(view: &View, rows: &Rows, ids: &RoaringTreemap) -> Result<Rows> {
    let mut found: Rows = rows.iter().map(|(file, _)| (file.clone(), RoaringTreemap::new())).collect();
    if !ids.is_empty() {
        visit_ids(view, rows, |index, position, id| _ = ids.contains(id) && found[index].1.insert(position)).await?;
    }
    found.retain(|(_, positions)| !positions.is_empty());
    Ok(found)
}

/// Where `now` has some rows of `then`. One that has been rewritten since is found by its id.
pub(crate) async fn relocate(rows: &Rows, then: &Snapshot, now: &Snapshot) -> Result<Rows> {
    let (view, mut found, mut moved) = (&now.view, Rows::new(), Rows::new());
    for (file, positions) in rows {
        let still = match now.file(file.file.id) {
            Some(kept) => positions & live(view, kept).await?,
            None => RoaringTreemap::new(),
        };
        moved.extend((still.len() < positions.len()).then(|| (file.clone(), positions - &still)));
        found.extend((!still.is_empty()).then(|| (file.clone(), still)));
    }
    if !moved.is_empty() {
        let elsewhere = difference(view, now.files(), then.files()).await?;
        found.extend(having_ids(view, &elsewhere, &ids(view, &moved).await?).await?);
    }
    Ok(found)
}

impl Delta {
    /// Cancels the rows that have only moved on their way to `after`. Those of a derived version have no lasting ids.
    pub async fn cancel_unchanged(&mut self, view: &View, after: &Snapshot) -> Result<()> {
        let is_derived = after.version().version.transformation.is_some();
        let sameness = if is_derived { Sameness::Values } else { Sameness::IdAndValues };
        self.cancel(view, [&after.schema().relaxed(); 2], sameness).await
    }

    /// The rows in which two versions of a table differ by more than their place.
    pub async fn net(view: &View, before: &Snapshot, after: &Snapshot) -> Result<Self> {
        let mut delta = Self::between(view, before.files(), after.files()).await?;
        if after.schema().can_read(before.schema()) {
            delta.cancel_unchanged(view, after).await?;
        }
        Ok(delta)
    }

    /// By place alone: a row that has moved is both removed and added.
    pub async fn between(view: &View, before: &[SnapshotFile], after: &[SnapshotFile]) -> Result<Self> {
        Ok(Self { removed: difference(view, before, after).await?, added: difference(view, after, before).await? })
    }

    /// The ids that are both removed and added.
    pub async fn updated_ids(&self, view: &View) -> Result<RoaringTreemap> {
        if self.removed.is_empty() || self.added.is_empty() {
            return Ok(RoaringTreemap::new());
        }
        Ok(ids(view, &self.removed).await? & ids(view, &self.added).await?)
    }

    /// Takes out the pairs of a removed row and an added row that are the same. The two schemas are for the
    /// removed and the added rows, and have the same types.
    pub async fn cancel(&mut self, view: &View, schemas: [&Schema; 2], sameness: Sameness) -> Result<()> {
        let sides = match sameness {
            _ if self.removed.is_empty() || self.added.is_empty() => return Ok(()),
            Sameness::Values => [self.removed.clone(), self.added.clone()],
            Sameness::IdAndValues => {
                let both = self.updated_ids(view).await?;
                [having_ids(view, &self.removed, &both).await?, having_ids(view, &self.added, &both).await?]
            }
        };
        let (mut marks, first_added) = (Marks::new(), sides[0].len());
        let files: Vec<_> = sides.iter().flatten().collect();
        for (index, (file, positions)) in files.iter().enumerate() {
            let mut batches = read_placed(view, file, schemas[usize::from(index >= first_added)], positions);
            while let Some(placed) = batches.try_next().await? {
                let hashes = sameness.hashes(&placed).into_iter().zip(placed.positions);
                marks.push(&hashes.map(|(hash, position)| Mark { hash, file: index, position }).collect::<Vec<_>>())?;
            }
        }
        let mut cancelled = vec![RoaringTreemap::new(); files.len()];
        // The removed rows with the hash at hand that have no partner yet. They all come before the added ones.
        let (mut hash, mut waiting) = (None, VecDeque::<(usize, RoaringTreemap)>::new());
        marks.visit(|mark| {
            if hash.replace(mark.hash) != Some(mark.hash) {
                waiting.clear();
            }
            if mark.file < first_added {
                match waiting.back_mut().filter(|(file, _)| *file == mark.file) {
                    Some((_, positions)) => _ = positions.insert(mark.position),
                    None => waiting.push_back((mark.file, [mark.position].into())),
                }
            } else if let Some((file, positions)) = waiting.front_mut()
                && let Some(position) = positions.max()
            {
                positions.remove(position);
                cancelled[*file].insert(position);
                cancelled[mark.file].insert(mark.position);
                waiting.pop_front_if(|(_, positions)| positions.is_empty());
            }
        })?;
        let mut cancelled = files.iter().map(|(file, _)| file.file.id).zip(cancelled);
        for (rows, count) in [(&mut self.removed, first_added), (&mut self.added, usize::MAX)] {
            let gone: HashMap<_, _> = cancelled.by_ref().take(count).collect();
            rows.retain_mut(|(file, positions)| {
                gone.get(&file.file.id).into_iter().for_each(|gone| *positions -= gone);
                !positions.is_empty()
            });
        }
        Ok(())
    }
}
