//! Making the table ready for a delivery: creating it, giving it new columns, or refusing those.

use depot_core::{Alteration, DatasetName, Dependents, Field, IfExists, Schema, Transaction};

use crate::error::{listed, unsettled};
use crate::names::are_alike;
use crate::notes::Notes;
use crate::survey::Plan;
use crate::values::settle::is_number;
use crate::{IngestError, IngestOptions, Mode};

/// The fields that `known` lacks, at any depth, each with the path of its struct.
fn additions(given: &[&Field], known: &[&Field], inside: &[String], found: &mut Vec<(Vec<String>, Field)>) {
    for field in given {
        match known.iter().find(|it| it.name == field.name) {
            Some(same) => {
                let inside = [inside, std::slice::from_ref(&same.name)].concat();
                additions(&field.kind.children(), &same.kind.children(), &inside, found);
            }
            None => found.push((inside.to_vec(), (*field).clone())),
        }
    }
}

pub(crate) fn new_fields(plan: &Plan, table: &Schema) -> Vec<(Vec<String>, Field)> {
    let (given, mut found) = (plan.schema(), Vec::new());
    additions(&given.fields.iter().collect::<Vec<_>>(), &table.fields.iter().collect::<Vec<_>>(), &[], &mut found);
    found
}

/// A column of the files that is probably one of the table's, and that one.
fn renamed<'a>(new: &[&'a Field], missing: &[&'a Field]) -> Option<(&'a str, &'a str)> {
    let pairs = || new.iter().flat_map(|new| missing.iter().map(move |old| (*new, *old)));
    let is_like = |(new, old): &(&Field, &Field)| new.kind == old.kind || is_number(&new.kind) && is_number(&old.kind);
    let only = match pairs().filter(|pair| is_like(pair) || missing.len() == 1).take(2).collect::<Vec<_>>()[..] {
        [pair] => Some(pair),
        _ => None,
    };
    pairs().find(|(new, old)| are_alike(&new.name, &old.name)).or(only).map(|(new, old)| (&*new.name, &*old.name))
}

pub(crate) async fn prepare(
    transaction: &mut Transaction,
    (name, existing): (&DatasetName, Option<&Schema>),
    plan: &Plan,
    options: &IngestOptions,
    notes: &mut Notes,
) -> Result<(), IngestError> {
    let (given, refused) = (plan.schema(), |source| IngestError::Load { table: name.clone(), source });
    let Some(table) = existing else {
        if given.fields.is_empty() {
            return Err(refused("they have no records to take columns from".into()));
        }
        notes.remember("types", "guessed");
        return Ok(transaction.create_table(name, given, IfExists::Refuse).await?);
    };
    let (added, is_given) = (new_fields(plan, table), |name: &str| given.fields.iter().any(|it| it.name == name));
    let missing: Vec<&Field> = table.fields.iter().filter(|field| !is_given(&field.name)).collect();
    let new: Vec<&Field> = added.iter().filter(|(inside, _)| inside.is_empty()).map(|it| &it.1).collect();
    let paths = listed(
        added.iter().map(|(inside, field)| [inside.as_slice(), std::slice::from_ref(&field.name)].concat().join(".")),
    );
    match (renamed(&new, &missing), options.evolve) {
        (Some((new, old)), false) => {
            let message = format!("it has no column {paths}; {new:?} may be its {old:?}, which the files lack");
            return Err(refused(unsettled(
                message,
                "say that it is with --rename THEIRS=OURS, or add new columns with --evolve",
            )));
        }
        (None, false) if !added.is_empty() => {
            return Err(refused(unsettled(format!("it has no column {paths}"), "add new columns with --evolve")));
        }
        (Some((new, old)), true) => {
            notes.warn(format!("{new:?} is a new column, and may be {old:?} under another name"))
        }
        _ => {}
    }
    if !added.is_empty() {
        notes.guess(format!("new in the table: {paths}"));
    }
    if options.mode == Mode::Replace
        && options.evolve
        && !table.has_rules()
        && !missing.is_empty()
        && !given.fields.is_empty()
    {
        notes.warn(format!("the files lack {}, so the table does too", listed(missing.iter().map(|it| &it.name))));
        let known = |field: Field| {
            table.fields.iter().find(|it| it.name == field.name && !it.kind.is_nested()).cloned().unwrap_or(field)
        };
        let schema = Schema::new(given.fields.into_iter().map(known).collect());
        return Ok(transaction.create_table(name, schema, IfExists::Replace(Dependents::Refuse)).await?);
    }
    if !missing.is_empty() && !given.fields.is_empty() {
        let fate = if options.key.is_empty() {
            "their rows have the default or NULL there"
        } else {
            "rows that they update keep those values"
        };
        notes.warn(format!("the files lack {}; {fate}", listed(missing.iter().map(|it| &it.name))));
    }
    if options.mode == Mode::Replace {
        transaction.clear(name).await?;
    }
    let add = |(inside, field)| Alteration::AddColumn { inside, field };
    if !added.is_empty() {
        transaction.alter(name, &added.into_iter().map(add).collect::<Vec<_>>()).await?;
    }
    Ok(())
}
