//! The earlier result that a version can start from, and how the inputs have changed since.
//!
//! An error here is no failure: it says why the version is computed in full.

use std::sync::Arc;

use depot_format::{DatasetKind, Field, Input, Schema};
use futures::TryStreamExt;

use super::Recipe;
use super::leaves::Leaves;
use crate::delta::{Delta, Sameness};
use crate::rows::{Rows, count, live, read_placed};
use crate::{BoxError, DatasetVersion, Result, Snapshot, View};

/// This many rows are compared, however small the inputs are.
const FEW_ROWS: u64 = 100_000;

/// An earlier version with the same transformation, which is stored.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Base {
    /// Its stored rows.
    pub snapshot: Snapshot,
    /// The inputs in which something that is read has changed. A virtual input is not among them: its own are.
    pub changes: Vec<InputChange>,
}

/// How an input differs between the base and the version, in the columns that the transformation uses.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct InputChange {
    /// The whole version of the input that the base was computed from.
    pub before: Snapshot,
    /// The whole version of the input that the new version is computed from.
    pub after: Snapshot,
    /// Just the rows that `before` has and `after` lacks.
    pub removed: Snapshot,
    /// Just the rows that `after` has and `before` lacks.
    pub added: Snapshot,
}

pub(super) fn revisions<'a>(inputs: impl IntoIterator<Item = &'a DatasetVersion>) -> u64 {
    inputs.into_iter().map(|input| u64::from(input.version.revision)).sum()
}

impl Base {
    pub(super) async fn find(recipe: &Recipe) -> Result<Self, BoxError> {
        let Recipe { view, version, transformation, .. } = recipe;
        let is_last =
            |it: &depot_format::Version| it.stored().is_some() || it.transformation != Some(transformation.id);
        let earlier = view.look_back(version, is_last).await?.ok_or("no earlier version is stored")?;
        if earlier.version.transformation != Some(transformation.id) {
            return Err("no earlier version with this definition is stored".into());
        }
        if transformation.volatile || transformation.traits.timed {
            return Err(if transformation.volatile { "it is volatile" } else { "it reads the time" }.into());
        }
        let (old, new) = (Leaves::of(&view.recipe(&earlier).await?).await?, Leaves::of(recipe).await?);
        if !old.is_like(&new) {
            return Err("a virtual input has been redefined, or reads two versions of one dataset".into());
        }
        if new.between.values().any(|it| it.traits.timed || it.traits.positional) {
            return Err("a virtual input reads the time, or depends on the order of rows".into());
        }
        let (snapshot, mut pairs) = (view.snapshot(&earlier).await?, Vec::new());
        for ((before, _), (after, _)) in old.inputs.values().zip(new.inputs.values()) {
            let evicted = || format!("{before}, which {earlier} was computed from, is no longer stored");
            pairs.push([view.stored_snapshot(before).await?.ok_or_else(evicted)?, view.snapshot(after).await?]);
        }
        let recorded = snapshot.version().version.stored().map(|stored| stored.input_revisions);
        if recorded != Some(revisions(pairs.iter().map(|[before, _]| before.version()))) {
            return Err(format!("an input of {earlier} has come out different since").into());
        }
        let most = pairs.iter().map(|[_, after]| after.rows() / 2).fold(FEW_ROWS, u64::max);
        let sameness = if transformation.traits.positional { Sameness::IdAndValues } else { Sameness::Values };
        let mut changes = Vec::new();
        for ((_, reads), pair) in new.inputs.values().zip(pairs) {
            changes.extend(change(reads, pair, sameness, most).await?);
        }
        Ok(Self { snapshot, changes })
    }

    /// The changes in a few words.
    pub(super) fn describe(&self) -> String {
        let part = |it: &InputChange| {
            format!("{} +{} -{}", it.after.version().dataset.name, it.added.rows(), it.removed.rows())
        };
        let parts: Vec<String> = self.changes.iter().map(part).collect();
        match parts.is_empty() {
            true => format!("nothing that it reads has changed since {}", self.snapshot.version()),
            false => format!("from {}, with the rows {}", self.snapshot.version(), parts.join(", ")),
        }
    }
}

/// The columns that a transformation uses. One that has bound none sees them all.
fn used(reads: &[Input], schema: &Schema) -> Vec<Field> {
    let uses = |input: &Input, field: &Field| {
        input.columns.is_empty() || input.columns.iter().any(|it| it.used && it.field.id == field.id)
    };
    let is_used = |field: &&Field| reads.iter().any(|input| uses(input, field));
    schema.fields.iter().filter(is_used).cloned().collect()
}

async fn change(
    reads: &[Input],
    [before, after]: [Snapshot; 2],
    sameness: Sameness,
    most: u64,
) -> Result<Option<InputChange>, BoxError> {
    let (view, name) = (&after.view, &after.version().dataset.name);
    if before.version().key() == after.version().key() {
        return Ok(None);
    }
    if after.version().dataset.kind == DatasetKind::Raw {
        return Err(format!("the files of {name} have changed").into());
    }
    let [old, new] = [&before, &after].map(|side| used(reads, side.schema()));
    let is_same = |(old, new): (&Field, &Field)| {
        (old.id, &old.kind, old.nullable, &old.initial_default)
            == (new.id, &new.kind, new.nullable, &new.initial_default)
            && (old.name == new.name || reads.iter().all(|input| !input.columns.is_empty()))
    };
    if old.len() != new.len() || !old.iter().zip(&new).all(is_same) {
        return Err(format!("the columns of {name} have changed").into());
    }
    let (columns, mut delta) = (Schema::new(new), Delta::between(view, before.files(), after.files()).await?);
    let (removed, added) = (count(&delta.removed), count(&delta.added));
    if removed.min(added) > most {
        let sum = |rows| fingerprint(view, rows, &columns, sameness);
        return match removed == added && sum(&delta.removed).await? == sum(&delta.added).await? {
            true => Ok(None),
            false => Err(format!("too much of {name} has changed").into()),
        };
    }
    delta.cancel(view, [&columns; 2], sameness).await?;
    if delta.removed.is_empty() && delta.added.is_empty() {
        return Ok(None);
    }
    let (removed, added) = (only(&before, delta.removed).await?, only(&after, delta.added).await?);
    Ok(Some(InputChange { before, after, removed, added }))
}

impl InputChange {
    /// How two versions of a dataset differ in any column. The later one must be able to show the earlier's rows.
    #[doc(hidden)]
    pub async fn between(before: Snapshot, after: Snapshot) -> Result<Self> {
        let mut delta = Delta::between(&after.view, before.files(), after.files()).await?;
        delta.cancel_unchanged(&after.view, &after).await?;
        let (removed, added) = (only(&before, delta.removed).await?, only(&after, delta.added).await?);
        Ok(Self { before, after, removed, added })
    }
}

/// A hash of some rows, in whatever order.
async fn fingerprint(view: &View, rows: &Rows, columns: &Schema, sameness: Sameness) -> Result<u128> {
    let mut sum = 0;
    for (file, positions) in rows {
        let mut batches = read_placed(view, file, columns, positions);
        while let Some(placed) = batches.try_next().await? {
            sum = sameness.hashes(&placed).into_iter().fold(sum, u128::wrapping_add);
        }
    }
    Ok(sum)
}

/// A snapshot with just some of its rows.
pub(crate) async fn only(snapshot: &Snapshot, rows: Rows) -> Result<Snapshot> {
    let (mut version, mut files) = (snapshot.version().clone(), Vec::new());
    if let depot_format::Content::Stored(stored) = &mut version.version.content {
        stored.rows = count(&rows);
    }
    for (file, positions) in rows {
        files.push(file.without(Some(&Arc::new(live(&snapshot.view, &file).await? - positions))));
    }
    Ok(Snapshot::pending(snapshot.view.clone(), version, snapshot.schema().clone(), snapshot.schema_id, files))
}
