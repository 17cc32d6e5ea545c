//! Staging the definitions of derived datasets, and protecting those that read what is dropped.

use std::collections::BTreeMap;
use std::sync::Arc;

use depot_format::{
    BoundColumn, Dataset, DatasetId, DatasetName, Field, Input, Language, Record, Schema, TransformationId,
};

use super::{Definition, Dependents, Draft, Transaction, is_provisional};
use crate::commit::Staging;
use crate::commit::announce::Causes;
use crate::error::{Cause, Readers};
use crate::{Error, Result};

/// Refuses or freezes the dependents of a dataset that is dropped, or whose schema goes from one to another.
pub(super) async fn protect(
    staging: &mut Staging<'_>,
    dataset: &Dataset,
    schemas: Option<[&Schema; 2]>,
    policy: Dependents,
    causes: &mut Causes,
) -> Result<()> {
    let loss = |input: &Input| match schemas {
        _ if input.dataset != dataset.id => None,
        None => Some(dataset.name.to_string()),
        Some([before, after]) => missing_column(input, after).map(|bound| {
            let column = before.all_fields().into_iter().find(|field| field.id == bound.id).unwrap_or(bound);
            format!("column {:?} of {}", column.name, dataset.name)
        }),
    };
    let dependents = staging.dependents(&[dataset.id]).await?.into_iter();
    let broken: Vec<(Dataset, String)> =
        dependents.filter_map(|(reader, it)| Some((reader, it.inputs.iter().find_map(loss)?))).collect();
    if let (Some((_, what)), Dependents::Refuse) = (broken.first(), policy) {
        let mut source = Readers { named: Vec::new(), hidden: 0 };
        for (reader, _) in broken.iter().filter(|(_, lost)| lost == what) {
            match staging.finder().may_see(reader).await? {
                true => source.named.push(reader.name.clone()),
                false => source.hidden += 1,
            }
        }
        return Err(Cause::InUse { what: what.clone(), source }.into());
    }
    for (mut reader, what) in broken {
        if causes.defined.contains_key(&reader.id) {
            return Err(Cause::InUse { what, source: Readers::one(reader.name) }.into());
        }
        reader.frozen = Some(format!("{what} was dropped"));
        staging.put(Record::Dataset(reader));
    }
    Ok(())
}

/// A field that a transformation uses, or a part of one, which `schema` does not have.
fn missing_column<'a>(input: &'a Input, schema: &Schema) -> Option<&'a Field> {
    let (present, mut missing) = (schema.all_fields(), None);
    for column in input.columns.iter().filter(|column| column.used) {
        column.field.walk(&mut |field| {
            if present.iter().all(|it| it.id != field.id) {
                missing.get_or_insert(field);
            }
        });
    }
    missing
}

/// Refuses a virtual dataset whose rows could differ from one read to the next, or that is to be kept stored.
pub(super) async fn check_virtual(staging: &mut Staging<'_>, dataset: &Dataset, draft: &Draft) -> Result<()> {
    if !dataset.is_virtual || draft.definition.is_none() && !draft.changes_policy() {
        return Ok(());
    }
    let (all, new) = (staging.txn.transformations_of(dataset.id).await?, draft.definition.as_ref());
    let stored = all.iter().find(|it| Some(it.id) == dataset.transformation).map(|it| it.language);
    let obstacle = if new.map(|it| it.language).or(stored) != Some(Language::Sql) {
        "only a query can be computed as a part of another"
    } else if new.is_some_and(|it| it.volatile) || all.iter().any(|it| it.volatile) {
        "a definition of it is volatile, so each read would give other rows"
    } else {
        return crate::references::refuse_scheduled_virtual(dataset);
    };
    Err(Cause::Refused(format!("{} cannot be virtual: {obstacle}", dataset.name)).into())
}

impl Transaction {
    /// Gives a dataset a new transformation. False if it has this very one already. `ids` has the real id of
    /// each draft.
    pub(super) async fn define(
        &self,
        staging: &mut Staging<'_>,
        mut dataset: Dataset,
        (draft, definition): (&Draft, &Definition),
        ids: &BTreeMap<DatasetId, DatasetId>,
        causes: &mut Causes,
    ) -> Result<bool> {
        let mut inputs = definition.inputs.clone();
        for input in &mut inputs {
            let schema = self.check_input(staging, &dataset.name, input).await?;
            let is_as_bound = |it: &BoundColumn| {
                schema.as_ref().and_then(|now| now.field(it.field.id)).is_some_and(|now| it.field.can_read(now))
            };
            if !input.columns.iter().filter(|column| column.used).all(is_as_bound) {
                causes.outdated.insert(dataset.id);
            }
            input.dataset = ids.get(&input.dataset).copied().unwrap_or(input.dataset);
        }
        if dataset.sharing.public {
            crate::owners::require_public(staging, &dataset.name, &inputs).await?;
        }
        let before = match dataset.transformation {
            Some(id) => Some(staging.transformation(id).await?),
            None => None,
        };
        let is_live =
            dataset.frozen.is_none() && staging.newest(dataset.id).await?.is_some_and(|it| it.retired.is_none());
        let is_same = before.as_ref().is_some_and(|it| {
            (it.language, &it.source, &it.inputs, it.volatile, &it.packages)
                == (definition.language, &definition.source, &inputs, definition.volatile, &definition.packages)
                && it.blueprint == definition.blueprint
        });
        if is_live && is_same && !draft.is_reshaped() {
            return Ok(false);
        }
        // The columns of Python's results may have moved on from those that it was defined with.
        let kept = before.filter(|it| it.language == Language::Sql && !draft.is_reshaped()).and_then(|it| it.output);
        let output = match kept {
            None if !draft.schema.fields.is_empty() => Some(staging.add_schema(&mut dataset, draft.schema.clone())),
            kept => kept,
        };
        let id = TransformationId(staging.next_id());
        staging.add_transformation(Definition { inputs, ..definition.clone() }.record(dataset.id, id, output));
        (dataset.transformation, dataset.frozen) = (Some(id), None);
        staging.put(Record::Dataset(dataset.clone()));
        causes.defined.insert(dataset.id, (dataset, staging.transformation(id).await?));
        Ok(true)
    }

    /// Refuses an input that has lost a column which is used. Gives the schema of its newest version, if that is known.
    async fn check_input(
        &self,
        staging: &mut Staging<'_>,
        reader: &DatasetName,
        input: &Input,
    ) -> Result<Option<Arc<Schema>>> {
        let in_use = |what: String| Err(Cause::InUse { what, source: Readers::one(reader.clone()) }.into());
        match self.work.drafts.get(&input.dataset) {
            Some(draft) if draft.definition.as_ref().is_some_and(|it| it.language != Language::Sql) => return Ok(None),
            Some(draft) if draft.is_reshaped() || draft.definition.is_some() => {
                return match missing_column(input, &draft.schema.shown()) {
                    Some(column) if self.merged.is_none() => {
                        in_use(format!("column {:?} of {}", column.name, draft.dataset.name))
                    }
                    Some(column) => Err(self.lost(reader, input, format!("its column {:?}", column.name))),
                    None => Ok(Some(draft.schema.shown())),
                };
            }
            None if is_provisional(input.dataset.0) || self.work.has_touched(input.dataset) => {
                return in_use(input.name.to_string());
            }
            _ => {}
        }
        let dataset = staging.dataset(input.dataset).await?.filter(|dataset| dataset.dropped.is_none());
        let dataset = dataset.ok_or_else(|| self.lost(reader, input, "that".into()))?;
        let newest = staging.newest(dataset.id).await?.filter(|newest| newest.retired.is_none());
        let newest = newest.ok_or_else(|| Cause::Collected(format!("the newest version of {}", dataset.name)))?;
        let shape = match dataset.transformation {
            Some(id) => {
                staging.transformation(id).await.map(|it| it.output.filter(|_| it.language == Language::Sql))?
            }
            None => newest.schema,
        };
        if let Some(shape) = shape
            && let Some(column) = missing_column(input, &staging.schema(shape).await?.shown())
        {
            return Err(self.lost(reader, input, format!("its column {:?}", column.name)));
        }
        let Some(schema) = newest.schema else { return Ok(None) };
        Ok(Some(staging.schema(schema).await?.shown()))
    }

    fn lost(&self, reader: &DatasetName, input: &Input, what: String) -> Error {
        self.lasting_conflict(format!("defines {reader} on {}", input.name), format!("{what} has been dropped"))
    }
}
