//! Giving a table files that another version has: restoring, cloning and merging. No data is copied.

use std::sync::Arc;

use depot_format::{Branch, Constraint, Dataset, DatasetId, DatasetKind, DatasetName, Schema, Standing};
use futures::TryStreamExt;

use super::draft::Tally;
use super::rows::keys_of;
use super::{Committed, Definition, Dependents, Draft, IfExists, Transaction};
use crate::constraints::{describe_row, verify_stricter};
use crate::delta::{Delta, difference, having_ids, ids, relocate};
use crate::error::Cause;
use crate::gc::charges::Held;
use crate::rows::{Rows, count, live, read_placed, with_row_ids};
use crate::{DataWriter, DatasetVersion, Listing, Result, Snapshot, View};

async fn tally(view: &View, delta: &Delta) -> Result<Tally> {
    let changed = delta.updated_ids(view).await?.len();
    Ok(Tally { added: count(&delta.added) - changed, changed, removed: count(&delta.removed) - changed })
}

impl Transaction {
    /// The files of a committed version, read in this transaction's view so that its lease keeps them.
    async fn files_of(&self, version: &DatasetVersion) -> Result<Snapshot> {
        if version.is_pending() {
            let name = &version.dataset.name;
            return Err(Cause::Refused(format!("this transaction has changed {name}; commit it first")).into());
        }
        self.view.snapshot(&self.view.refresh(&mut self.view.connect().await?, version).await?).await
    }

    /// Gives a table a new version with the rows and the schema of one of its earlier ones.
    pub async fn restore(&mut self, name: &DatasetName, version: &DatasetVersion) -> Result<()> {
        let id = self.source(name).await?.id();
        if id != version.dataset.id {
            return Err(Cause::Refused(format!("{version} is a version of another dataset than {name}")).into());
        }
        self.take_rows(id, self.files_of(version).await?, "restore").await
    }

    /// Makes a table with the rows and the schema of a stored version. From then on the two change apart.
    pub async fn clone_table(&mut self, name: &DatasetName, version: &DatasetVersion) -> Result<()> {
        let kind = if version.dataset.kind == DatasetKind::Raw { DatasetKind::Raw } else { DatasetKind::Table };
        let (mut draft, rows) = (self.create(name, kind, IfExists::Refuse).await?, self.files_of(version).await?);
        // The files may have fields that were dropped, whose ids must not come to mean something else.
        draft.dataset.last_field_id = self.view.listing(version.dataset.id).await?.dataset.last_field_id;
        draft.dataset.comment.clone_from(&version.dataset.comment);
        (draft.dataset.cloned, draft.clone_of) =
            (true, Some(Held::Version(version.dataset.id, version.version.number)));
        self.adopt(draft, rows, "clone").await
    }

    /// Makes the rows and the schema of a table those of `rows`.
    pub(crate) async fn take_rows(&mut self, id: DatasetId, rows: Snapshot, operation: &'static str) -> Result<()> {
        self.adopt(self.draft_by_id(id).await?, rows, operation).await
    }

    async fn draft_by_id(&self, id: DatasetId) -> Result<Draft> {
        match self.work.drafts.get(&id) {
            Some(draft) => Ok(draft.as_ref().clone()),
            None => self.draft_of(self.view.listing(id).await?).await,
        }
    }

    async fn adopt(&mut self, mut draft: Draft, rows: Snapshot, operation: &'static str) -> Result<()> {
        draft.clear();
        draft.set_schema(rows.schema().as_ref().clone());
        draft.adopted = rows.files().to_vec();
        let mut counts = Tally { added: rows.rows(), ..Tally::default() };
        if let Some(base) = draft.base.as_ref().map(|base| base.listing.version()).transpose()? {
            counts =
                tally(&self.view, &Delta::net(&self.view, &self.view.snapshot(&base).await?, &rows).await?).await?;
            self.record_read(&base);
            if counts == Tally::default() && !draft.is_reshaped() {
                draft.keep_base_rows();
            }
        }
        // The rows of a raw dataset mean nothing to its users.
        let counts = if draft.schema.raw.is_some() { Tally::default() } else { counts };
        self.keep(Draft { summary: Some((operation, counts)), ..draft });
        Ok(())
    }

    pub(crate) fn merge_drop(&mut self, dataset: Listing) {
        if let Ok(newest) = dataset.version() {
            self.read_of(&newest);
            if dataset.dataset.kind != DatasetKind::Derived {
                self.record_read(&newest);
            }
        }
        self.work.drops.push((dataset.dataset, Dependents::Refuse));
    }

    /// Brings to main a dataset that was made on a branch.
    pub(crate) fn merge_new(&mut self, mut dataset: Dataset, schema: Schema, definition: Option<Definition>) {
        dataset.transformation = None;
        self.keep(Draft { definition, ..Draft::new(dataset, None, schema) });
    }

    pub(crate) async fn merge_standing(
        &mut self,
        main: Listing,
        standing: Standing,
        definition: Option<Definition>,
    ) -> Result<()> {
        let mut draft = self.draft_of(main).await?;
        let transformation = draft.dataset.transformation;
        draft.dataset = draft.dataset.with_standing(Standing { transformation, ..standing });
        definition.iter().for_each(|definition| draft.set_schema(definition.output.clone()));
        self.keep(Draft { definition, ..draft });
        Ok(())
    }

    /// Makes the changes from `base` to `ours` in a table that has changed too. A violation is a conflict.
    pub(crate) async fn merge_rows(&mut self, base: Snapshot, ours: Snapshot) -> Result<()> {
        let (view, mut draft) = (self.view.clone(), self.draft_by_id(base.version().dataset.id).await?);
        if draft.schema.raw.is_some() {
            return Err(Cause::Violation("both have delivered files".into()).into());
        }
        let theirs = draft.snapshot(&view).await?;
        let schema = merged_schema(&base, ours.schema(), theirs.schema())?;
        let (our_changes, their_changes) =
            (Delta::net(&view, &base, &ours).await?, Delta::net(&view, &base, &theirs).await?);
        let touched =
            async |it: &Delta| Ok::<_, crate::Error>(ids(&view, &it.removed).await? | ids(&view, &it.added).await?);
        let both = touched(&our_changes).await? & touched(&their_changes).await?;
        if let Some(id) = both.min() {
            let row = name_row(&view, base.schema(), &our_changes.removed, id).await?;
            let rows = if both.len() == 1 { "row".to_owned() } else { format!("{} rows, such as", both.len()) };
            return Err(Cause::Violation(format!("both have changed the same {rows} ({row})")).into());
        }
        draft.set_schema(schema.as_ref().clone());

        let mut gone = relocate(&our_changes.removed, &base, &theirs).await?;
        let mut copies = Rows::new();
        for (file, positions) in &our_changes.added {
            if theirs.file(file.file.id).is_some() {
                copies.push((file.clone(), positions.clone()));
            } else {
                draft.adopted.push(file.clone());
                gone.push((file.clone(), live(&view, file).await? - positions));
            }
        }
        for (file, positions) in gone.into_iter().filter(|(_, positions)| !positions.is_empty()) {
            *Arc::make_mut(draft.deletes.entry(file.file.id).or_default()) |= positions;
        }
        self.copy(&mut draft, &copies).await?;

        let table = draft.snapshot(&view).await?;
        self.read_of(theirs.version());
        let brought = difference(&view, table.files(), theirs.files()).await?;
        verify_stricter(&view, &schema, ours.schema(), &brought).await?;
        for key in keys_of(&schema) {
            self.verify_key(&table, key, &brought).await?;
        }
        self.verify_tightened(&table, theirs.schema()).await?;
        draft.forget_emptied(&table);
        self.keep(Draft { summary: Some(("merge branch", tally(&view, &our_changes).await?)), ..draft });
        Ok(())
    }

    /// Writes rows again, with their ids. These are rows that a restore has brought back into a file that the
    /// table has anyway.
    async fn copy(&mut self, draft: &mut Draft, rows: &Rows) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let mut writer = DataWriter::new(&self.view, with_row_ids(&draft.schema))?;
        for (file, positions) in rows {
            let mut batches = read_placed(&self.view, file, &draft.schema.relaxed(), positions);
            while let Some(placed) = batches.try_next().await? {
                writer.write_placed(placed).await?;
            }
        }
        self.add(draft, writer.finish().await?.files).map(drop)
    }

    /// Commits, and drops the branch, unless that has moved on.
    pub(crate) async fn commit_merge(mut self, branch: Branch) -> Result<Committed> {
        self.merged = Some(branch);
        self.commit().await
    }
}

/// The row with this id: by its key if it has one and is among `rows`, or else by the id.
async fn name_row(view: &View, schema: &Schema, rows: &Rows, id: u64) -> Result<String> {
    let key = keys_of(schema).max_by_key(|key| matches!(key, Constraint::Unique { primary: true, .. }));
    let fields = key.map(Constraint::fields).unwrap_or_default();
    let key = Schema::new(fields.into_iter().filter_map(|field| schema.field(field).cloned()).collect()).nullable();
    if !key.fields.is_empty() {
        for (file, positions) in having_ids(view, rows, &[id].into()).await? {
            let found = read_placed(view, &file, &key, &positions).try_next().await?;
            if let Some(row) = found.filter(|row| row.batch.columns().iter().all(|it| it.null_count() == 0)) {
                return Ok(describe_row(key.fields.iter().zip(row.batch.columns()), 0));
            }
        }
    }
    Ok(format!("_row_id = {id}"))
}

fn merged_schema(at_fork: &Snapshot, ours: &Arc<Schema>, theirs: &Arc<Schema>) -> Result<Arc<Schema>> {
    let base = at_fork.schema();
    let merged = match (ours == base, theirs == base || theirs == ours) {
        (true, _) => theirs,
        (_, true) => ours,
        _ => return Err(Cause::Violation("both have changed the schema".into()).into()),
    };
    let is_related = base.fields.iter().any(|field| merged.field(field.id).is_some());
    if !(is_related && merged.can_read(base)) {
        return Err(Cause::Violation("one has replaced the columns, and the other has changed the rows".into()).into());
    }
    // The other side has rewritten its rows without that column.
    let is_stored = |id| at_fork.files().iter().any(|file| file.stats().columns.contains_key(&id));
    if let Some(field) =
        merged.fields.iter().find(|it| ours != theirs && base.field(it.id).is_none() && is_stored(it.id))
    {
        return Err(Cause::Violation(format!(
            "one has restored column {:?}, and the other has changed the rows",
            field.name
        ))
        .into());
    }
    Ok(merged.clone())
}
