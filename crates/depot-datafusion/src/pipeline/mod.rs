//! A folder of files that define derived datasets, and making a lake agree with it.

mod files;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use datafusion::common::{plan_datafusion_err, plan_err};
use datafusion::error::{DataFusionError, Result};
use depot_core::units::format_duration;
use depot_core::{
    Committed, DatasetKind, DatasetName, Definition, Dependents, Error, IfExists, Input, Language, Listing, Schema,
    Transaction, View,
};

use self::files::{File, Text};
use crate::SqlEngine;
use crate::error::{InLake, plain_error};
use crate::python::Checked;
use crate::scope::Scope;
use crate::sql::parse::Parsed;

/// The definitions in a folder.
#[derive(Debug, Clone)]
pub struct Pipeline {
    name: String,
    files: BTreeMap<DatasetName, File>,
}

/// How [`Session::apply`](crate::Session::apply) goes about it.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct ApplyOptions {
    /// Work out the steps, and commit nothing.
    pub dry_run: bool,
    /// Drop the datasets that the pipeline has had files for, and no longer has.
    pub prune: bool,
    /// Freeze the other datasets that use what goes.
    pub cascade: bool,
}

/// What applying does to a dataset.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// It does not exist yet.
    Create,
    /// Its definition changes, so it gets a version.
    Redefine,
    /// Only its settings change, so it gets no version.
    Configure,
    /// It is as its file says.
    Keep,
    /// Its file is gone, and it stays.
    Orphan,
    /// Its file is gone, and it is pruned.
    Drop,
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// One line of the plan.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Step {
    /// The dataset that a file defines, or once did.
    pub dataset: DatasetName,
    /// What is done to it.
    pub action: Action,
    /// What differs, in a few words each.
    pub changes: Vec<String>,
}

/// The steps, each after those of its inputs, and their commit.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Applied {
    /// What was done to each dataset, or in a dry run would be.
    pub steps: Vec<Step>,
    /// The commit, which is empty after a dry run.
    pub committed: Committed,
}

/// A file's text, parsed far enough to know what it reads.
enum Parse<'a> {
    Sql(&'a str),
    Python(Box<Checked<'a>>),
}

/// Names the file in an error, unless that has a kind which the caller must see.
fn in_file<T>(file: &File, outcome: Result<T>) -> Result<T> {
    use depot_core::ErrorKind::{AlreadyExists, Computation, Invalid, NotFound};
    outcome.map_err(|error| match Error::find(&error).map(Error::kind) {
        None | Some(AlreadyExists | Computation | Invalid | NotFound) => {
            plan_datafusion_err!("{}: {}", file.path.display(), depot_core::describe(plain_error(&error).as_ref()))
        }
        _ => error,
    })
}

impl Pipeline {
    /// Its name, which its datasets record, is that of the folder unless one is given.
    pub fn read(folder: &Path, name: Option<&str>) -> Result<Self> {
        let mut files = BTreeMap::new();
        files::read(folder, None, &mut files).map_err(DataFusionError::External)?;
        if files.is_empty() {
            return plan_err!("{} has no .sql or .py file", folder.display());
        }
        let own = folder.canonicalize()?.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self { name: name.map_or(own, str::to_owned), files })
    }

    /// The files, each after those that it reads.
    async fn in_order(&self, scope: &Scope) -> Result<Vec<(&DatasetName, &File, Parse<'_>)>> {
        let mut waiting = BTreeMap::new();
        for (name, file) in &self.files {
            let (parse, mut reads): (_, BTreeSet<DatasetName>) = match &file.text {
                Text::Sql(query) => {
                    let tables = in_file(file, Parsed::query(query).and_then(|parsed| parsed.tables()))?;
                    (Parse::Sql(query), tables.iter().filter_map(|table| table.name().ok()).collect())
                }
                Text::Python(script) => {
                    let checked =
                        in_file(file, Checked::new(scope, name, script, |it| self.files.contains_key(it)).await)?;
                    let reads = checked.inputs.iter().map(|(_, dataset)| dataset.clone()).collect();
                    (Parse::Python(Box::new(checked)), reads)
                }
            };
            reads.retain(|input| self.files.contains_key(input));
            waiting.insert(name, (file, parse, reads));
        }
        let mut order = Vec::new();
        while !waiting.is_empty() {
            let ready: Vec<_> = waiting.extract_if(.., |_, (_, _, reads)| reads.is_empty()).collect();
            if ready.is_empty() {
                let names: Vec<String> = waiting.keys().take(20).map(ToString::to_string).collect();
                return plan_err!("there is a cycle among the files of {}", names.join(", "));
            }
            for (name, (file, parse, _)) in ready {
                waiting.values_mut().for_each(|(_, _, reads)| _ = reads.remove(name));
                order.push((name, file, parse));
            }
        }
        Ok(order)
    }

    pub(crate) async fn stage(
        &self,
        transaction: &mut Transaction,
        engine: &Arc<SqlEngine>,
        options: &ApplyOptions,
    ) -> Result<Vec<Step>> {
        let (before, mut steps) = (transaction.view().clone(), Vec::new());
        let dependents = if options.cascade { Dependents::Freeze } else { Dependents::Refuse };
        // What is learnt of a version stays true, since nothing upstream of it is defined after it.
        let mut scope = Scope::new(before.clone(), engine.clone());
        scope.stores &= !options.dry_run;
        for (name, file, parse) in self.in_order(&scope).await? {
            let scope = Arc::new(Scope { view: transaction.current(), ..scope.clone() });
            let stage = async {
                let definition = match parse {
                    Parse::Sql(query) => engine.define(&scope, query).await?,
                    Parse::Python(checked) => checked.define(&scope).await?,
                };
                self.stage_file(transaction, name, file, definition, dependents).await.in_lake()
            };
            steps.push(in_file(file, stage.await)?);
        }
        for Listing { dataset, .. } in before.datasets().await.in_lake()? {
            if dataset.pipeline.as_ref() == Some(&self.name) && !self.files.contains_key(&dataset.name) {
                if options.prune {
                    transaction.drop_dataset(&dataset.name, dependents).await.in_lake()?;
                }
                let action = if options.prune { Action::Drop } else { Action::Orphan };
                steps.push(Step { dataset: dataset.name, action, changes: vec!["its file is gone".into()] });
            }
        }
        Ok(steps)
    }

    async fn stage_file(
        &self,
        transaction: &mut Transaction,
        name: &DatasetName,
        file: &File,
        definition: Definition,
        dependents: Dependents,
    ) -> depot_core::Result<Step> {
        let (view, mut changes) = (transaction.view().clone(), Vec::new());
        let found = view.find(name).await?.filter(|it| it.dataset.kind == DatasetKind::Derived);
        if let Some(found) = &found {
            changes = differences(&view, found, &definition).await?;
        } else if !transaction.has_namespace(name.namespace()).await? {
            transaction.create_namespace(name.namespace()).await?;
        }
        let is_defined = found.is_none() || !changes.is_empty();
        if is_defined {
            transaction.derive(name, definition, IfExists::Replace(dependents)).await?;
        }
        let old = found.as_ref().map(|it| &it.dataset);
        if old.map(|it| it.references).unwrap_or_default() != file.references {
            changes.push(format!("refs {}", file.references));
            transaction.set_references(name, file.references).await?;
        }
        if old.and_then(|it| it.upkeep.max_staleness()) != file.max_staleness {
            changes.push(
                file.max_staleness.map_or("no schedule".into(), |it| format!("max-staleness {}", format_duration(it))),
            );
            transaction.set_max_staleness(name, file.max_staleness).await?;
        }
        if old.is_some_and(|it| it.is_virtual) != file.is_virtual {
            changes.push(if file.is_virtual { "virtual" } else { "stored" }.to_owned());
            transaction.set_virtual(name, file.is_virtual).await?;
        }
        // All branches share this, so one does not take a dataset from main.
        let is_on_main = view.lake().branch_name() == depot_core::MAIN_BRANCH;
        if old.is_none_or(|it| is_on_main && it.pipeline.as_ref() != Some(&self.name)) {
            let whose = |other: &String| format!("taken from the pipeline {other}");
            changes.extend(old.map(|it| it.pipeline.as_ref().map_or("taken into the pipeline".into(), whose)));
            transaction.set_pipeline(name, Some(self.name.clone())).await?;
        }
        let action = match (old, is_defined, changes.is_empty()) {
            (None, ..) => Action::Create,
            (_, true, _) => Action::Redefine,
            (_, _, false) => Action::Configure,
            _ => Action::Keep,
        };
        Ok(Step { dataset: name.clone(), action, changes })
    }
}

/// Why a dataset needs a new definition. A column that an input has gained counts only if it would be read.
async fn differences(view: &View, found: &Listing, new: &Definition) -> depot_core::Result<Vec<String>> {
    let Some(id) = found.dataset.transformation else { return Ok(Vec::new()) };
    let (old, mut changes) = (view.transformation(id).await?, Vec::new());
    let bound = |input: &Input| {
        let used = input
            .columns
            .iter()
            .filter(|it| it.used)
            .map(|it| (it.field.id, it.field.name.clone(), it.field.kind.children().len()));
        (input.name.clone(), input.dataset, used.collect::<Vec<_>>())
    };
    let is_same = |(old, new): (&Input, &Input)| match old.columns.is_empty() || new.columns.is_empty() {
        true => (&old.name, old.dataset) == (&new.name, new.dataset),
        false => bound(old) == bound(new),
    };
    if (old.language, &old.source, old.volatile) != (new.language, &new.source, new.volatile) {
        changes.push("its text has changed".to_owned());
    } else if old.inputs.len() != new.inputs.len() || !old.inputs.iter().zip(&new.inputs).all(is_same) {
        changes.push("it reads other columns or datasets".to_owned());
    } else if found.dataset.frozen.is_some() || found.newest.is_none() {
        changes.push("it is frozen".to_owned());
    }
    if new.language == Language::Sql && !changes.is_empty() {
        let shape = view.shape(found).await?;
        let lacking = |these: &Schema, others: &Schema, sign: char| {
            let names = these.fields.iter().filter(|it| others.fields.iter().all(|other| other.name != it.name));
            names.map(|it| format!("{sign}{}", it.name)).collect::<Vec<_>>()
        };
        changes.extend(lacking(&new.output, &shape, '+').into_iter().chain(lacking(&shape, &new.output, '-')));
    }
    Ok(changes)
}
