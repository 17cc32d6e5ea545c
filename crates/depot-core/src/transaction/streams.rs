//! The settings and offsets of streams. Offsets move only from where the transaction saw them, and in the commit that
//! has the rows of their messages, so no message is taken twice.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use depot_format::{Dataset, DatasetId, DatasetKind, DatasetName, Record, Schema, Stream, Type};

use super::{Draft, Transaction};
use crate::commit::Staging;
use crate::error::Cause;
use crate::owners::Right;
use crate::select::Origin;
use crate::{DataWriter, Listing, Result, View};

fn no_stream(name: &DatasetName) -> Cause {
    Cause::Refused(format!("{name} is not a stream"))
}

/// Refuses columns and rules under which a stream could not go on.
pub(super) fn check_stream(dataset: &Dataset, schema: &Schema) -> Result<()> {
    let (Some(stream), name, time) = (&dataset.stream, &dataset.name, Stream::TIME_COLUMN) else { return Ok(()) };
    let has_time = schema.position(time).is_some_and(|place| schema.fields[place].kind == Type::TimestampTz);
    let problem = if super::keys_of(schema).next().is_some() {
        format!("{name} cannot have a unique key: one repeated key would stop the stream")
    } else if stream.retain_millis.is_some() && !has_time {
        format!("{name} expires its rows, and so needs the column {time} as a TIMESTAMPTZ")
    } else {
        return Ok(());
    };
    Err(Cause::Refused(problem).into())
}

impl Draft {
    pub(super) fn only_appends(&self) -> bool {
        !self.is_cleared && !self.is_reshaped() && self.deletes.is_empty() && self.adopted.is_empty()
    }
}

impl View {
    /// The streams that the user may see, with the settings and offsets that they have now.
    pub async fn streams(&self) -> Result<Vec<Dataset>> {
        let (rights, mut all) = (self.rights().await?, self.connect().await?.streams().await?);
        all.retain(|it| rights.over(it) >= Right::Read && it.created.commit <= self.head().commit);
        all.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(all)
    }

    /// A dataset by its id, as it is now, unless it has been dropped or the user may not see it.
    #[doc(hidden)]
    pub async fn dataset_with_id(&self, id: DatasetId) -> Result<Option<Dataset>> {
        let mut txn = self.connect().await?;
        let mut finder = self.finder(&mut txn);
        let Some(row) = finder.maybe_by_id(id).await?.filter(|row| row.dataset.dropped.is_none()) else {
            return Ok(None);
        };
        Ok(finder.may_see(&row.dataset).await?.then_some(row.dataset))
    }
}

impl Transaction {
    /// Makes a table a stream, changes its settings, or with `None` makes it a plain table again. `dead_letters`
    /// names a table of the user's own, and may be left out to keep the one that the stream has.
    #[doc(hidden)]
    pub async fn set_stream(
        &mut self,
        name: &DatasetName,
        mut stream: Option<Stream>,
        dead_letters: Option<&DatasetName>,
    ) -> Result<()> {
        self.view.line().refuse_unless_main("set up a stream")?;
        let mut draft = self.existing(name).await?;
        let before = draft.dataset.stream.take();
        if let Some(stream) = &mut stream {
            if draft.dataset.kind != DatasetKind::Table {
                return Err(Cause::Refused(format!("{name} is not a table, so it cannot be a stream")).into());
            }
            // The process that runs the stream reaches the brokers, with its own files and variables.
            if stream.topic.is_some() && stream.topic.as_ref() != before.as_ref().and_then(|it| it.topic.as_ref()) {
                self.view.lake().require_operator("bind a Kafka topic")?;
            }
            stream.dead_letters = match dead_letters {
                Some(table) => match self.existing(table).await?.dataset {
                    it if it.kind == DatasetKind::Table && it.stream.is_none() && it.id != draft.id() => it.id,
                    _ => return Err(Cause::Refused(format!("{table} cannot take dead letters")).into()),
                },
                None => before.ok_or_else(|| no_stream(name))?.dead_letters,
            };
        }
        if stream.as_ref().is_none_or(|it| it.topic.is_none()) {
            draft.dataset.offsets.clear();
        }
        draft.dataset.stream = stream.map(Box::new);
        self.keep(draft);
        Ok(())
    }

    /// The record of a stream that the user may write. If its offsets are then moved, the commit conflicts with any
    /// change to them or to its settings since this record.
    #[doc(hidden)]
    pub async fn stream(&mut self, name: &DatasetName) -> Result<Dataset> {
        self.view.line().refuse_unless_main("feed a stream")?;
        let dataset = self.table(name).await?.dataset.clone();
        if dataset.stream.is_some() { Ok(dataset) } else { Err(no_stream(name).into()) }
    }

    /// The present name and settings of a stream that messages were pushed to, if it still takes them.
    #[doc(hidden)]
    pub async fn pushable(&mut self, id: DatasetId) -> Result<(DatasetName, Stream)> {
        let gone = || Cause::Refused("the stream was dropped while these messages waited".into());
        let name = self.view.dataset_with_id(id).await?.ok_or_else(gone)?.name;
        match self.stream(&name).await? {
            Dataset { id: found, stream: Some(it), .. } if found == id && !it.paused && it.topic.is_none() => {
                Ok((name, *it))
            }
            _ => Err(Cause::Refused(format!("{name} was paused or bound anew while these messages waited")).into()),
        }
    }

    /// Says where the next window of a stream starts in each partition.
    #[doc(hidden)]
    pub async fn set_offsets(&mut self, name: &DatasetName, offsets: Vec<i64>) -> Result<()> {
        self.view.lake().require_operator("move the offsets of a stream")?;
        self.stream(name).await?;
        let mut draft = Arc::unwrap_or_clone(self.table(name).await?);
        draft.dataset.offsets = offsets;
        self.keep(draft);
        Ok(())
    }

    /// Appends to the dead letters of a stream, as anyone may who may write the stream.
    #[doc(hidden)]
    pub async fn add_dead_letters(&mut self, name: &DatasetName, rows: &RecordBatch) -> Result<()> {
        let stream = self.stream(name).await?;
        let id = stream.stream.as_ref().map_or(stream.id, |it| it.dead_letters);
        let found = self.view.connect().await?.dataset(id).await?;
        let unusable = |problem: &str| {
            let hint = format!("give it another with `depot stream alter {name} --dead-letters TABLE`");
            Cause::Refused(format!("{name} has a bad message, and its table of dead letters {problem}; {hint}"))
        };
        let Some(row) = found.filter(|row| row.dataset.dropped.is_none() && row.dataset.owner == stream.owner) else {
            return Err(unusable("has been dropped, or has another owner").into());
        };
        let mut draft = match self.work.drafts.get(&id) {
            Some(draft) => Draft::clone(draft),
            // The user need not be able to see it.
            None => {
                let newest =
                    self.view.line().newest(&mut self.view.connect().await?, id, self.view.head().commit).await?;
                let listing = Listing {
                    dataset: row.dataset,
                    newest,
                    is_barred: false,
                    layout: row.layout,
                    origin: Origin::Committed,
                };
                Draft { serves: Some(stream.id), ..self.draft_of(listing).await? }
            }
        };
        if super::keys_of(&draft.schema).next().is_some() {
            return Err(unusable("has a unique key").into());
        }
        if let Some(lost) = rows.schema_ref().fields().iter().find(|it| draft.schema.position(it.name()).is_none()) {
            return Err(unusable(&format!("has lost its column {}", lost.name())).into());
        }
        let mut writer = DataWriter::new(&self.view, draft.schema.clone())?;
        writer.write(rows).await?;
        self.add(&mut draft, writer.finish().await?.files)?;
        self.keep(draft);
        Ok(())
    }
}

/// Gives a dataset the settings and offsets of its draft. `ids` has the real id of each draft.
pub(super) async fn stage_stream(
    staging: &mut Staging<'_>,
    draft: &Draft,
    mut dataset: Dataset,
    ids: &BTreeMap<DatasetId, DatasetId>,
) -> Result<Dataset> {
    let (wanted, seen) = (&draft.dataset, draft.base.as_ref().map(|base| &base.listing.dataset));
    let (is_set, has_moved) = match seen {
        Some(seen) => (seen.stream != wanted.stream, draft.moves_offsets()),
        None => (wanted.stream.is_some(), false),
    };
    if !is_set && draft.is_reshaped() {
        check_stream(&dataset, &draft.schema)?;
    }
    if !is_set && !has_moved {
        return Ok(dataset);
    }
    if seen.is_some_and(|seen| seen.stream != dataset.stream || has_moved && seen.offsets != dataset.offsets) {
        let theirs = "another commit has moved its offsets or changed its settings".to_owned();
        return Err(Cause::Conflict { ours: format!("changes the stream {}", dataset.name), theirs, read: None }.into());
    }
    if has_moved || seen.is_none() {
        dataset.offsets.clone_from(&wanted.offsets);
    }
    dataset.stream.clone_from(&wanted.stream);
    dataset.stream.iter_mut().for_each(|it| it.dead_letters = *ids.get(&it.dead_letters).unwrap_or(&it.dead_letters));
    if is_set {
        // Another commit may have changed the columns since the draft was made.
        let newest = if draft.makes_version() { None } else { staging.newest(dataset.id).await? };
        let stored = match newest.and_then(|it| it.schema) {
            Some(id) => staging.txn.schema(id).await?,
            None => None,
        };
        check_stream(&dataset, stored.as_ref().map_or(&draft.schema, |it| &it.schema))?;
        staging.audit("change", Some((&dataset, None)), || "its stream".to_owned());
    }
    staging.put(Record::Dataset(dataset.clone()));
    Ok(dataset)
}
