//! Validating a transaction against the latest commit, and turning it into changes.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use depot_format::{
    Binding, BranchId, Content, Dataset, DatasetId, DatasetKind, DatasetName, Entry, FileId, Input, Key, Language,
    Namespace, Producer, Record, Schema, Stored, Transformation, TransformationId, Version,
};

use super::{Committed, DatasetChange, Definition, Dependents, Draft, Transaction};
use crate::commit::announce::{Causes, announce};
use crate::commit::{Operation, Staging};
use crate::error::{Cause, Readers, list};
use crate::write::NewFile;
use crate::{Error, Result, SnapshotFile};

#[async_trait]
impl Operation for Transaction {
    type Output = Committed;

    fn has_objects(&self) -> bool {
        self.drafts.values().flat_map(Draft::new_files).any(|file| file.is_object())
    }

    async fn stage(&self, staging: &mut Staging<'_>) -> Result<Committed> {
        if let Some(name) = &self.key {
            let used = staging.txn.producer(name).await?;
            if let Some(used) = used.filter(|used| used.expires.is_none_or(|expires| staging.stamp.time < expires)) {
                return Ok(Committed { commit: Some(used.commit), repeated: true, datasets: Vec::new() });
            }
            let expires = Some(staging.stamp.time.plus(staging.state.settings.key_lifetime()));
            staging.put(Record::Producer(Producer {
                name: name.clone(),
                offset: 0,
                commit: staging.stamp.commit,
                expires,
            }));
        }
        // A transaction that changes nothing is serialized where it read.
        if !self.drops.is_empty() || self.drafts.values().any(Draft::has_changes) {
            self.validate_reads(staging).await?;
        }
        for name in &self.new_namespaces {
            if staging.txn.namespace(name).await?.is_some() {
                return Err(conflict(format!("creates the namespace {name:?}"), "another commit created it".into()));
            }
            staging.put(Record::Namespace(Namespace { name: name.clone(), owner: staging.shared.user.clone() }));
        }
        for (dataset, _) in &self.drops {
            drop_dataset(staging, dataset).await?;
        }
        let (mut causes, mut datasets) = (Causes::default(), Vec::new());
        for (name, draft) in &self.drafts {
            datasets.push(self.stage_draft(staging, name, draft, &mut causes).await?);
        }
        // Dependents are judged as the whole transaction leaves them.
        for (dataset, dependents) in &self.drops {
            protect(staging, dataset, None, *dependents, &mut causes).await?;
        }
        for draft in self.drafts.values().filter(|draft| draft.is_reshaped) {
            if let Some(base) = &draft.base {
                protect(staging, &base.dataset, Some(&draft.schema), draft.dependents, &mut causes).await?;
            }
        }
        for name in &self.dropped_namespaces {
            self.stage_namespace_drop(staging, name).await?;
        }
        announce(staging, causes, self.message.as_deref()).await?;
        Ok(Committed { commit: staging.has_changes().then_some(staging.stamp.commit), repeated: false, datasets })
    }
}

fn conflict(ours: String, theirs: String) -> Error {
    Cause::Conflict { ours, theirs, read: None }.into()
}

fn made(version: &Version) -> String {
    let Version { number, operation, author, created, .. } = version;
    format!("commit {} ({operation} by {author}) has made its version {number}", created.commit)
}

impl Draft {
    fn has_changes(&self) -> bool {
        self.is_cleared || self.is_reshaped || self.new_files().next().is_some()
    }

    fn is_all_updates(&self) -> bool {
        self.files.iter().map(|file| file.stats.rows).sum::<u64>() == self.updated
    }

    fn new_files(&self) -> impl Iterator<Item = &NewFile> {
        self.files.iter().chain(self.deletes.values().flat_map(|deletion| &deletion.files))
    }

    /// The files among `entries` that lose their last row, and their delete files.
    fn emptied(&self, entries: &[Entry]) -> BTreeSet<FileId> {
        let limits: BTreeMap<FileId, u64> = entries.iter().map(|entry| (entry.file, entry.rows)).collect();
        let files = self.emptied_in_view().filter(|file| limits.get(&file.file.id) == Some(&file.rows()));
        files.flat_map(|file| file.deletes().iter().chain([file])).map(|file| file.file.id).collect()
    }

    /// Another commit may have appended to one of these since.
    fn emptied_in_view(&self) -> impl Iterator<Item = &SnapshotFile> {
        let files = self.edited.iter().flat_map(|snapshot| snapshot.files());
        files.filter(|file| self.deletes.get(&file.file.id).is_some_and(|it| it.positions.len() == file.live_rows()))
    }
}

impl Transaction {
    async fn validate_reads(&self, staging: &mut Staging<'_>) -> Result<()> {
        if staging.state.head == self.view.head() {
            return Ok(());
        }
        for (id, read) in &self.reads {
            let (name, number) = (&read.version.dataset.name, read.version.version.number);
            let ours = format!("read version {number} of {name}");
            current(staging, *id, &ours).await?;
            if let Some(newest) = staging.newest(*id).await?.filter(|newest| newest.number != number)
                && read.is_outdated_by(&newest, self.drafts.get(name), &self.view, staging).await?
            {
                return Err(Cause::Conflict { ours, theirs: made(&newest), read: Some(*id) }.into());
            }
        }
        Ok(())
    }

    async fn stage_draft(
        &self,
        staging: &mut Staging<'_>,
        name: &DatasetName,
        draft: &Draft,
        causes: &mut Causes,
    ) -> Result<DatasetChange> {
        let ours = format!("writes {name}");
        let (dataset, parent) = match &draft.base {
            None => (self.new_dataset(staging, name, draft).await?, None),
            Some(base) => {
                let (dataset, newest) =
                    (current(staging, base.dataset.id, &ours).await?, staging.newest(base.dataset.id).await?);
                let shape = |dataset: &Dataset, newest: Option<&Version>| {
                    let schema = newest.filter(|_| dataset.kind == DatasetKind::Table).map(|newest| newest.schema);
                    (schema, dataset.transformation, draft.is_reshaped.then_some(dataset.last_field_id))
                };
                if shape(&dataset, newest.as_ref()) != shape(&base.dataset, base.newest.as_ref()) {
                    return Err(conflict(ours, "another commit has changed its schema or its definition".into()));
                }
                (dataset, newest)
            }
        };
        let unchanged = DatasetChange {
            name: name.clone(),
            version: dataset.last_version,
            is_new: false,
            added: 0,
            changed: 0,
            removed: 0,
        };
        let new = DatasetChange { version: dataset.last_version.next(), is_new: true, ..unchanged.clone() };
        if let Some(definition) = &draft.definition {
            return Ok(if define(staging, dataset, draft, definition, causes).await? { new } else { unchanged });
        }
        let before = parent.as_ref().and_then(Version::stored).map_or(0, |stored| stored.rows);
        let deleted = draft.deletes.values().map(|deletion| deletion.positions.len()).sum();
        let (added, removed): (u64, u64) =
            (draft.files.iter().map(|file| file.stats.rows).sum(), if draft.is_cleared { before } else { deleted });
        if !draft.is_reshaped && (added, removed) == (0, 0) {
            return Ok(unchanged);
        }
        causes.changed.insert(dataset.id, draft.is_reshaped);
        self.write_table(staging, dataset, parent, draft, before - removed + added).await?;
        Ok(DatasetChange {
            added: added - draft.updated,
            changed: draft.updated,
            removed: removed - draft.updated,
            ..new
        })
    }

    async fn new_dataset(&self, staging: &mut Staging<'_>, name: &DatasetName, draft: &Draft) -> Result<Dataset> {
        let (ours, namespace) = (format!("creates {name}"), name.namespace().to_owned());
        if !self.new_namespaces.contains(&namespace) && staging.txn.namespace(&namespace).await?.is_none() {
            return Err(conflict(ours, "its namespace has been dropped".into()));
        }
        let taken = staging.txn.binding(BranchId::MAIN, name, staging.state.head.commit).await?;
        if let Some(taken) = taken.filter(|taken| self.drops.iter().all(|(dropped, _)| dropped.id != taken.dataset)) {
            return Err(conflict(ours, format!("commit {} has taken that name", taken.from)));
        }
        let kind = if draft.definition.is_some() { DatasetKind::Derived } else { DatasetKind::Table };
        let dataset =
            Dataset::new(DatasetId(staging.next_id()), name.clone(), kind, &staging.shared.user, staging.stamp);
        let from = staging.stamp.commit;
        staging.put(Record::Binding(Binding {
            branch: BranchId::MAIN,
            name: name.clone(),
            from,
            to: None,
            dataset: dataset.id,
        }));
        Ok(dataset)
    }

    async fn write_table(
        &self,
        staging: &mut Staging<'_>,
        mut dataset: Dataset,
        parent: Option<Version>,
        draft: &Draft,
        rows: u64,
    ) -> Result<()> {
        staging.check_leases(draft.new_files().collect::<Vec<_>>()).await?;
        let operation = match &parent {
            None => "create",
            Some(_) if draft.is_cleared => "replace",
            Some(_) if draft.deletes.is_empty() => "insert",
            Some(_) if draft.files.is_empty() => "delete",
            Some(parent) if parent.stored().is_some_and(|it| it.rows == rows) && draft.is_all_updates() => "update",
            Some(_) => "merge",
        };
        let mut version = staging.next_version(&dataset, operation);
        let schema = match parent.as_ref().and_then(|parent| parent.schema).filter(|_| !draft.is_reshaped) {
            Some(schema) => schema,
            None => staging.add_schema(&mut dataset, draft.schema.clone()),
        };
        version.schema = Some(schema);
        version.message.clone_from(&self.message);
        version.content = Content::Stored(Stored { rows, time: staging.stamp.time, by: None, engine: None });
        let mut closed = BTreeSet::new();
        if let Some(parent) = parent.as_ref().filter(|_| draft.is_cleared || draft.emptied_in_view().count() > 0) {
            let entries = staging.txn.entries_at(parent.dataset, parent.branch, parent.number).await?;
            closed = draft.emptied(&entries);
            for entry in entries.into_iter().filter(|entry| draft.is_cleared || closed.contains(&entry.file)) {
                staging.put(Record::Entry(Entry { to: Some(version.number), ..entry }));
            }
        }
        let may_extend = !draft.is_cleared && closed.is_empty();
        for (index, file) in draft.new_files().enumerate().collect::<Vec<_>>() {
            let is_moot = file.target.is_some_and(|target| closed.contains(&target));
            // Each try is a query, and a large commit gains nothing by them.
            if !(is_moot || may_extend && index < 4 && staging.extend_file(&version, schema, file).await?) {
                staging.add_file(&version, schema, file, false);
            }
        }
        staging.add_version(dataset, parent, version);
        Ok(())
    }

    async fn stage_namespace_drop(&self, staging: &mut Staging<'_>, namespace: &str) -> Result<()> {
        let mut bindings = staging.txn.bindings_at(BranchId::MAIN, staging.state.head.commit).await?;
        bindings.retain(|binding| self.drops.iter().all(|(dropped, _)| dropped.id != binding.dataset));
        let names = bindings.iter().map(|binding| &binding.name).chain(self.drafts.keys());
        let mut inside: Vec<&DatasetName> = names.filter(|name| name.namespace() == namespace).collect();
        if !inside.is_empty() {
            inside.sort();
            inside.dedup();
            return Err(Cause::NamespaceInUse { namespace: namespace.to_owned(), datasets: list(&inside) }.into());
        }
        staging.remove(Key::Namespace { name: namespace.to_owned() });
        Ok(())
    }
}

/// A dataset that the transaction relies on, as it is now.
async fn current(staging: &mut Staging<'_>, id: DatasetId, ours: &str) -> Result<Dataset> {
    match staging.dataset(id).await? {
        Some(dataset) if dataset.dropped.is_none() => Ok(dataset),
        Some(Dataset { dropped: Some(commit), .. }) => {
            Err(conflict(ours.to_owned(), format!("commit {commit} dropped it")))
        }
        _ => Err(conflict(ours.to_owned(), "it has been dropped".into())),
    }
}

async fn drop_dataset(staging: &mut Staging<'_>, seen: &Dataset) -> Result<()> {
    let mut dataset = current(staging, seen.id, &format!("drops {}", seen.name)).await?;
    for binding in staging.txn.bindings_of(dataset.id).await?.into_iter().filter(|binding| binding.to.is_none()) {
        staging.put(Record::Binding(Binding { to: Some(staging.stamp.commit), ..binding }));
    }
    dataset.dropped = Some(staging.stamp.commit);
    staging.put(Record::Dataset(dataset));
    Ok(())
}

/// Refuses or freezes the dependents of a dataset that is dropped, or that now has the columns `kept`.
async fn protect(
    staging: &mut Staging<'_>,
    dataset: &Dataset,
    kept: Option<&Schema>,
    policy: Dependents,
    causes: &mut Causes,
) -> Result<()> {
    let loss = |input: &Input| match kept {
        _ if input.dataset != dataset.id => None,
        None => Some(dataset.name.to_string()),
        Some(kept) => missing_column(input, kept).map(|column| format!("column {column:?} of {}", dataset.name)),
    };
    let dependents = staging.dependents(&[dataset.id]).await?.into_iter();
    let broken: Vec<(Dataset, String)> =
        dependents.filter_map(|(reader, it)| Some((reader, it.inputs.iter().find_map(loss)?))).collect();
    if let (Some((_, what)), Dependents::Refuse) = (broken.first(), policy) {
        let readers = broken.iter().filter(|(_, lost)| lost == what).map(|(reader, _)| reader.name.clone());
        return Err(Cause::InUse { what: what.clone(), source: Readers(readers.collect()) }.into());
    }
    for (mut reader, what) in broken {
        if causes.defined.contains_key(&reader.id) {
            return Err(Cause::InUse { what, source: Readers(vec![reader.name]) }.into());
        }
        reader.frozen = Some(format!("{what} was dropped"));
        staging.put(Record::Dataset(reader));
    }
    Ok(())
}

/// A field that a transformation uses, or a part of one, which `schema` does not have.
fn missing_column<'a>(input: &'a Input, schema: &Schema) -> Option<&'a str> {
    let (present, mut missing) = (schema.all_fields(), None);
    for column in input.columns.iter().filter(|column| column.used) {
        column.field.walk(&mut |field| {
            if present.iter().all(|it| it.id != field.id) {
                missing.get_or_insert(field.name.as_str());
            }
        });
    }
    missing
}

/// Gives a dataset a new transformation. False if it has this very one already.
async fn define(
    staging: &mut Staging<'_>,
    mut dataset: Dataset,
    draft: &Draft,
    definition: &Definition,
    causes: &mut Causes,
) -> Result<bool> {
    for input in &definition.inputs {
        check_input(staging, &dataset.name, input).await?;
    }
    if let Some(references) = definition.references.filter(|references| *references != dataset.references) {
        dataset.references = references;
        staging.adds_reference();
        staging.put(Record::Dataset(dataset.clone()));
    }
    let before = match dataset.transformation {
        Some(id) => Some(staging.transformation(id).await?),
        None => None,
    };
    let is_live = dataset.frozen.is_none() && staging.newest(dataset.id).await?.is_some_and(|it| it.retired.is_none());
    let is_same = before.as_ref().is_some_and(|it| it.source == definition.source && it.inputs == definition.inputs);
    if is_live && is_same && !draft.is_reshaped {
        return Ok(false);
    }
    let output = match before.and_then(|before| before.output).filter(|_| !draft.is_reshaped) {
        Some(output) => output,
        None => staging.add_schema(&mut dataset, draft.schema.clone()),
    };
    let id = TransformationId(staging.next_id());
    staging.add_transformation(Transformation {
        dataset: dataset.id,
        id,
        language: Language::Sql,
        source: definition.source.clone(),
        inputs: definition.inputs.clone(),
        output: Some(output),
        volatile: definition.volatile,
    });
    (dataset.transformation, dataset.frozen) = (Some(id), None);
    staging.put(Record::Dataset(dataset.clone()));
    causes.defined.insert(dataset.id, (dataset, staging.transformation(id).await?));
    Ok(true)
}

async fn check_input(staging: &mut Staging<'_>, reader: &DatasetName, input: &Input) -> Result<()> {
    let ours = format!("defines {reader} on {}", input.name);
    let dataset = current(staging, input.dataset, &ours).await?;
    let newest = staging.newest(dataset.id).await?.filter(|newest| newest.retired.is_none());
    let newest =
        newest.ok_or_else(|| Cause::Collected { name: dataset.name.clone(), wanted: "newest version".into() })?;
    let schema = match dataset.transformation {
        Some(id) => staging.transformation(id).await?.output,
        None => newest.schema,
    };
    if let Some(schema) = schema
        && let Some(column) = missing_column(input, staging.schema(schema).await?.as_ref())
    {
        return Err(conflict(ours, format!("its column {column:?} has been dropped")));
    }
    Ok(())
}
