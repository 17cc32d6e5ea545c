//! Writing files again without some rows, and their delete files with the positions that the other rows then have.

use std::collections::BTreeMap;
use std::sync::Arc;

use depot_format::{DataFile, FieldId, FileId, Scalar, Schema};
use futures::TryStreamExt;
use roaring::RoaringTreemap;

use crate::delta::having_ids;
use crate::read::FileReader;
use crate::rows::{delete_schema, range, read_placed, read_positions, with_row_ids};
use crate::write::NewFile;
use crate::{DataWriter, Result, SnapshotFile, View};

const PAGE: u64 = 1000;

/// What takes the place of a file.
pub(super) struct Replacement {
    pub old: DataFile,
    /// The places in the old file of the rows that the new one lacks.
    pub removed: RoaringTreemap,
    /// Absent if no row is left.
    pub new: Option<NewFile>,
}

/// How many of a set are below a number.
pub(super) fn below(set: &RoaringTreemap, number: u64) -> u64 {
    number.checked_sub(1).map_or(0, |last| set.rank(last))
}

/// False only if a data file has none of these ids.
pub(super) fn may_have(file: &DataFile, ids: &RoaringTreemap) -> bool {
    let has_any = |first: u64, end: u64| below(ids, first) < below(ids, end);
    let first = file.first_row_id.cast_unsigned();
    let kept = file.stats.columns.get(&FieldId::ROW_ID).is_some_and(|stats| match (&stats.min, &stats.max) {
        (Some(Scalar::Int(min)), Some(Scalar::Int(max))) => has_any(*min as u64, (*max as u64).saturating_add(1)),
        _ => true,
    });
    file.target.is_none() && (kept || has_any(first, first.saturating_add(file.stats.rows)))
}

#[derive(Default)]
pub(super) struct Rewritten {
    /// By the ids of the old files.
    pub replacements: BTreeMap<FileId, Replacement>,
    /// The files that were passed over because no entry named them. A clone or a restore may yet do so.
    pub released: Vec<FileId>,
}

/// A delete file's id is above that of its target, so one pass finds both.
pub(super) async fn without(view: &View, ids: &RoaringTreemap, first_unseen: FileId) -> Result<Rewritten> {
    let (Rewritten { mut replacements, mut released }, mut after) = (Rewritten::default(), FileId(0));
    while !ids.is_empty() && after < first_unseen {
        let page = view.connect().await?.all_files(after, PAGE).await?;
        after = page.last().map_or(first_unseen, |(last, _)| last.id);
        for (old, is_named) in page.into_iter().filter(|(file, _)| file.id < first_unseen) {
            let file = SnapshotFile::new(old.clone(), old.stats.rows, None);
            let found = match old.target.and_then(|target| replacements.get(&target)) {
                None if !may_have(&old, ids) => None,
                _ if !is_named => {
                    released.push(old.id);
                    None
                }
                Some(target) => Some(shift_deletes(view, &file, &target.removed).await?),
                None => remove_rows(view, file, ids).await?,
            };
            replacements.extend(found.map(|(removed, new)| (old.id, Replacement { old, removed, new })));
            view.shared().environment.progress("rewriting files", replacements.len(), None);
        }
    }
    Ok(Rewritten { replacements, released })
}

async fn remove_rows(
    view: &View,
    file: SnapshotFile,
    ids: &RoaringTreemap,
) -> Result<Option<(RoaringTreemap, Option<NewFile>)>> {
    let all = range(0..file.rows());
    let Some((file, removed)) = having_ids(view, &vec![(file, all.clone())], ids).await?.pop() else { return Ok(None) };
    // Its own columns, dropped ones too, since older versions read those.
    let mut schema = FileReader::new(view.clone(), file.clone(), Arc::default(), None).stored_schema().await?;
    schema.fields.retain(|field| field.id != FieldId::ROW_ID);
    let table = view.connect().await?.schema(file.file.schema).await?.map(|it| it.schema).unwrap_or_default();
    (schema.compression, schema.bloom_filters) = (table.compression, table.bloom_filters.clone());
    let mut writer = DataWriter::rewriting(view, Schema::clone(&with_row_ids(&schema)), None, None)?;
    let mut batches = read_placed(view, &file, &schema, &(all - &removed));
    while let Some(placed) = batches.try_next().await? {
        writer.write_placed(placed).await?;
    }
    let (partition, zorder) = (file.file.partition.clone(), file.file.zorder.clone());
    Ok(Some((removed, writer.finish().await?.files.pop().map(|new| NewFile { partition, zorder, ..new }))))
}

async fn shift_deletes(
    view: &View,
    file: &SnapshotFile,
    erased: &RoaringTreemap,
) -> Result<(RoaringTreemap, Option<NewFile>)> {
    let mut writer = DataWriter::rewriting(view, Schema::clone(&delete_schema()), None, None)?;
    let (mut batches, mut removed, mut places) = (read_positions(view, file), RoaringTreemap::new(), 0..);
    while let Some(batch) = batches.try_next().await? {
        let mut kept = Vec::with_capacity(batch.len());
        for (position, place) in batch.into_iter().zip(&mut places) {
            match erased.contains(position) {
                true => _ = removed.insert(place),
                false => kept.push(position - below(erased, position)),
            }
        }
        writer.write_positions(kept).await?;
    }
    Ok((removed, writer.finish().await?.files.pop()))
}
