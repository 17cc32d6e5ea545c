//! Finding the ids of the rows that have met a condition in any version of a table.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::Schema as ArrowSchema;
use depot_format::{Dataset, Field, FieldIds, FileId, Schema, SchemaId, Version, VersionNumber};
use futures::TryStreamExt;
use roaring::RoaringTreemap;

use super::EraseOptions;
use crate::error::{Cause, describe};
use crate::expressions::test_rows;
use crate::gc::purge::covers_any;
use crate::rows::{live, range, read_placed};
use crate::snapshot::load_files;
use crate::{Compiled, DatasetVersion, Error, ErrorKind, Result, SnapshotFile, View};

const CONDITION: &str = "the condition";

/// The condition, with its names bound to the columns that had them in some version.
struct Binding {
    columns: Schema,
    input: Arc<ArrowSchema>,
    compiled: Compiled,
}

fn bind(view: &View, schema: &Schema, options: &EraseOptions) -> Result<Option<Binding>> {
    let column = |name: &String| schema.position(name).map(|place| schema.fields[place].clone().relaxed());
    let Some(fields) = options.columns.iter().map(column).collect::<Option<Vec<Field>>>() else { return Ok(None) };
    let named =
        fields.iter().zip(&options.columns).map(|(field, name)| field.to_arrow(FieldIds::Without).with_name(name));
    let input = Arc::new(ArrowSchema::new(named.collect::<Vec<_>>()));
    let compiled = view.lake().compile(CONDITION, |it| it.check(&options.condition, &input))?;
    Ok(Some(Binding { columns: Schema::new(fields), input, compiled }))
}

fn in_other_types(columns: Vec<&Field>, error: &Error) -> Error {
    let types: Vec<String> = columns.iter().map(|it| format!("{} was {}", it.name, it.kind)).collect();
    let advice = "write it so that it fits every type that they have had, as with CAST(… AS VARCHAR)";
    Cause::Refused(format!(
        "the condition fails on the versions in which {}; {advice}: {}",
        types.join(" and "),
        describe(error)
    ))
    .into()
}

impl Binding {
    /// Whether a version with this schema has the columns, under whatever names.
    fn applies_to(&self, schema: &Schema) -> bool {
        self.columns.fields.iter().all(|field| schema.field(field.id).is_some_and(|it| field.can_read(it)))
    }

    async fn add_matches(
        &self,
        view: &View,
        file: &SnapshotFile,
        at: &RoaringTreemap,
        ids: &mut RoaringTreemap,
    ) -> Result<()> {
        let mut batches = read_placed(view, file, &self.columns, at);
        while let Some(placed) = batches.try_next().await? {
            let rows = RecordBatchOptions::new().with_row_count(Some(placed.ids.len()));
            let input = RecordBatch::try_new_with_options(self.input.clone(), placed.batch.columns().to_vec(), &rows)?;
            let outcome = test_rows(CONDITION, &self.compiled, &input)?;
            ids.extend(
                placed.ids.into_iter().zip(&outcome).filter(|(_, is_so)| *is_so == Some(true)).map(|(id, _)| id),
            );
        }
        Ok(())
    }
}

pub(super) async fn matching_ids(
    view: &View,
    table: &Dataset,
    options: &EraseOptions,
    first_unseen: FileId,
) -> Result<RoaringTreemap> {
    let mut txn = view.shared().catalog.snapshot().await?;
    let (row, versions) =
        (view.finder(&mut txn).by_id(table.id).await?, txn.versions(table.id, VersionNumber(0)).await?);
    let schemas: BTreeMap<SchemaId, _> =
        txn.schemas_of(table.id).await?.into_iter().map(|it| (it.id, it.schema)).collect();
    let mut entries = txn.entries_of(table.id).await?;
    entries.retain(|entry| entry.file < first_unseen);
    let (mut bindings, mut misfits) = (Vec::<Binding>::new(), Vec::new());
    for schema in schemas.values().rev() {
        match bind(view, schema, options) {
            Ok(new) => {
                bindings.extend(new.filter(|new| bindings.iter().all(|it| !it.columns.has_columns_of(&new.columns))))
            }
            Err(error) => misfits.push((schema, error)),
        }
    }
    // A struct need not have had the fields all along: its column is read as it was when it had them.
    for (schema, error) in misfits {
        let column = |name: &String| schema.position(name).map(|place| &schema.fields[place]);
        let columns: Vec<&Field> = options.columns.iter().filter_map(column).collect();
        if !bindings.iter().any(|it| it.columns.fields.iter().zip(&columns).all(|(a, b)| a.id == b.id && a.can_read(b)))
        {
            return Err(if bindings.is_empty() { error } else { in_other_types(columns, &error) });
        }
    }
    if bindings.is_empty() {
        let is_unknown = |name: &&String| schemas.values().all(|schema| schema.position(name).is_none());
        return Err(match options.columns.iter().find(is_unknown) {
            Some(column) => {
                Cause::Column { column: column.clone(), problem: format!("is in no version of {}", table.name) }
            }
            None => Cause::Refused(format!("no one version of {} has all those columns", table.name)),
        }
        .into());
    }
    // For each binding and file, the rows to look at.
    let mut work = Vec::new();
    for binding in &bindings {
        let applies = |version: &&Version| {
            version.schema.and_then(|id| schemas.get(&id)).is_some_and(|it| binding.applies_to(it))
        };
        let versions: Vec<&Version> = versions.iter().filter(applies).collect();
        let places: Vec<_> = versions.iter().map(|it| (it.number, it.branch)).collect();
        let mut seen = BTreeSet::new();
        let ids: Vec<FileId> =
            entries.iter().filter(|it| covers_any(it, &places) && seen.insert(it.file)).map(|it| it.file).collect();
        let mut loaded = BTreeMap::new();
        for file in txn.files(&ids).await?.into_iter().filter(|file| file.target.is_none()) {
            if binding.columns.fields.iter().all(|field| file.stats.columns.contains_key(&field.id)) {
                // Past its own limit are the rows of other tables, and past theirs, those of collected versions.
                let (naming, rows) = (txn.entries_naming(&[file.id]).await?, file.stats.rows);
                let own = naming.iter().filter(|it| it.dataset == table.id).map(|it| it.rows).max().unwrap_or(0);
                let any = naming.iter().map(|it| it.rows).max().unwrap_or(0);
                work.push((binding, SnapshotFile::new(file, rows, None), Some(range(0..own) | range(any..rows))));
                continue;
            }
            // A column that was added later has its default only in the rows that were live by then.
            let mut own = entries.iter().filter(|entry| entry.file == file.id);
            let first =
                own.find_map(|entry| versions.iter().find(|it| it.branch == entry.branch && entry.covers(it.number)));
            let Some(first) = first else { continue };
            if let std::collections::btree_map::Entry::Vacant(slot) = loaded.entry(first.number) {
                slot.insert(load_files(&mut txn, &DatasetVersion::new(row.clone(), (*first).clone())).await?);
            }
            work.extend(
                loaded[&first.number].iter().find(|it| it.file.id == file.id).map(|it| (binding, it.clone(), None)),
            );
        }
    }
    drop(txn);
    let mut ids = RoaringTreemap::new();
    for (done, (binding, file, positions)) in work.iter().enumerate() {
        view.shared().environment.progress("finding rows", done, Some(work.len()));
        let positions = match positions {
            Some(positions) => positions.clone(),
            None => live(view, file).await?,
        };
        binding.add_matches(view, file, &positions, &mut ids).await.map_err(|error| match error.kind() {
            ErrorKind::Invalid if bindings.len() > 1 => in_other_types(binding.columns.fields.iter().collect(), &error),
            _ => error,
        })?;
    }
    Ok(ids)
}
