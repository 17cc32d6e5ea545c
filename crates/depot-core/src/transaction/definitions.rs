//! Staging the definitions of derived datasets, and protecting those that read what is dropped.

use std::collections::BTreeMap;

use depot_format::{
    Dataset, DatasetId, DatasetName, Input, Language, Record, Schema, Transformation, TransformationId,
};

use super::stage::{conflict, current};
use super::{Definition, Dependents, Draft, Transaction, is_provisional};
use crate::Result;
use crate::commit::Staging;
use crate::commit::announce::Causes;
use crate::error::{Cause, Readers};

/// Refuses or freezes the dependents of a dataset that is dropped, or that now has the columns `kept`.
pub(super) async fn protect(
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
            self.check_input(staging, &dataset.name, input).await?;
            input.dataset = ids.get(&input.dataset).copied().unwrap_or(input.dataset);
        }
        let before = match dataset.transformation {
            Some(id) => Some(staging.transformation(id).await?),
            None => None,
        };
        let is_live =
            dataset.frozen.is_none() && staging.newest(dataset.id).await?.is_some_and(|it| it.retired.is_none());
        let is_same = before.as_ref().is_some_and(|it| it.source == definition.source && it.inputs == inputs);
        if is_live && is_same && !draft.is_reshaped() {
            return Ok(false);
        }
        let output = match before.and_then(|before| before.output).filter(|_| !draft.is_reshaped()) {
            Some(output) => output,
            None => staging.add_schema(&mut dataset, draft.schema.clone()),
        };
        let id = TransformationId(staging.next_id());
        staging.add_transformation(Transformation {
            dataset: dataset.id,
            id,
            language: Language::Sql,
            source: definition.source.clone(),
            inputs,
            output: Some(output),
            volatile: definition.volatile,
        });
        (dataset.transformation, dataset.frozen) = (Some(id), None);
        staging.put(Record::Dataset(dataset.clone()));
        causes.defined.insert(dataset.id, (dataset, staging.transformation(id).await?));
        Ok(true)
    }

    async fn check_input(&self, staging: &mut Staging<'_>, reader: &DatasetName, input: &Input) -> Result<()> {
        let in_use = |what: String| Err(Cause::InUse { what, source: Readers(vec![reader.clone()]) }.into());
        match self.work.drafts.get(&input.dataset) {
            Some(draft) if draft.is_reshaped() || draft.definition.is_some() => {
                let lost = missing_column(input, &draft.schema);
                return lost.map_or(Ok(()), |column| in_use(format!("column {column:?} of {}", draft.dataset.name)));
            }
            None if is_provisional(input.dataset.0) || self.work.has_touched(input.dataset) => {
                return in_use(input.name.to_string());
            }
            _ => {}
        }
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
}
