//! Blueprints: products that are written as steps. The steps become one query, or else a stored dataset each.
//!
//! A blueprint is kept in the transformation of its product, so it has that one's versions, lineage and access.

mod file;
mod steps;

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::{plan_datafusion_err, plan_err};
use datafusion::error::{DataFusionError, Result};
use depot_core::{
    BlueprintRecord, DatasetName, DatasetVersion, Definition, Dependents, Error, ErrorKind, IfExists, Input, Selector,
    Transaction, View, describe, quote_identifier,
};

use self::file::{File, Step};
use self::steps::Relation;
use crate::error::{InLake, plain_error};
use crate::scope::Scope;
use crate::sql::parse::Parsed;

/// What a [`BlueprintChange`] starts from.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum BlueprintStart {
    /// Nothing: the product is new.
    #[default]
    New,
    /// The blueprint that the product has.
    Own,
    /// That of another product, which the new one records as its origin.
    Fork(Selector),
}

/// How [`Session::save_blueprint`](crate::Session::save_blueprint) comes to a blueprint. What is absent stays.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct BlueprintChange {
    /// The blueprint that the other fields change.
    pub start: BlueprintStart,
    /// The TOML.
    pub text: Option<String>,
    /// Values for parameters, in the place of their defaults.
    pub arguments: BTreeMap<String, String>,
    /// Make each step a stored dataset, named after the product and the step's sink.
    pub stores_steps: Option<bool>,
    /// Freeze the datasets that use a column which the product loses.
    pub cascade: bool,
}

impl BlueprintChange {
    /// The blueprint that it would give a product, and the version that it starts from.
    #[doc(hidden)]
    pub async fn applied(
        &self,
        view: &View,
        name: Option<&DatasetName>,
    ) -> Result<(BlueprintRecord, Option<DatasetVersion>)> {
        let (mut record, start) = match (&self.start, name) {
            (BlueprintStart::Own, Some(name)) => {
                stored(view, &name.clone().into()).await.map(|(record, it)| (record, Some(it)))?
            }
            (BlueprintStart::New | BlueprintStart::Own, _) => (BlueprintRecord::default(), None),
            (BlueprintStart::Fork(origin), _) => {
                let (mut record, version) = stored(view, origin).await?;
                record.origin = Some(version.to_string());
                (record, Some(version))
            }
        };
        let is_read_again =
            self.start != BlueprintStart::Own || !self.arguments.is_empty() || self.stores_steps.is_some();
        if let Some(start) = start.as_ref().filter(|_| is_read_again && self.text.is_none()) {
            refuse_stale_names(view, start).await?;
        }
        if let Some(text) = &self.text {
            record.text.clone_from(text);
            // An earlier argument goes with its parameter.
            let (mut earlier, parameters) = (std::mem::take(&mut record.arguments), File::read(&record)?.parameters);
            earlier.retain(|name, _| parameters.has(name));
            record.arguments = earlier;
        }
        record.arguments.extend(self.arguments.clone());
        record.stores_steps = self.stores_steps.unwrap_or(record.stores_steps);
        Ok((record, start))
    }

    pub(crate) async fn stage(&self, scope: &Scope, transaction: &mut Transaction, name: &DatasetName) -> Result<()> {
        let (view, is_edit) = (transaction.current(), self.start == BlueprintStart::Own);
        let (record, _) = self.applied(&view, Some(name)).await?;
        let before = if is_edit { Some(stored(&view, &name.clone().into()).await?.0) } else { None };
        let dependents = if self.cascade { Dependents::Freeze } else { Dependents::Refuse };
        let (file, mut old_steps) = (File::read(&record)?, Vec::new());
        let old_file = before.as_ref().map(File::read).transpose()?;
        let mark = Some(format!("blueprint {name}"));
        for step in old_file.iter().flat_map(|it| &it.steps) {
            let Ok(dataset) = step_name(name, step) else { continue };
            old_steps
                .extend(view.find(&dataset).await.in_lake()?.filter(|it| it.dataset.pipeline == mark).map(|_| dataset));
        }
        let mut composer = Composer::new(&file)?;
        for (step, number) in file.steps.iter().zip(1..) {
            let scope = Arc::new(Scope { view: transaction.current(), ..scope.clone() });
            let mut definition = composer.add(&scope, step, number).await?;
            if number == file.steps.len() {
                definition.blueprint = Some(record.clone());
                let mode = if is_edit { IfExists::Replace(dependents) } else { IfExists::Refuse };
                transaction.derive(name, definition, mode).await.in_lake()?;
            } else if record.stores_steps {
                let dataset = step_name(name, step)?;
                let is_own = old_steps.extract_if(.., |old| *old == dataset).count() > 0;
                let mode = if is_own { IfExists::Replace(dependents) } else { IfExists::Refuse };
                transaction.derive(&dataset, definition, mode).await.in_lake()?;
                transaction.set_pipeline(&dataset, mark.clone()).await.in_lake()?;
                composer.stored_as(&dataset);
            }
        }
        for dataset in old_steps {
            transaction.drop_dataset(&dataset, dependents).await.in_lake()?;
        }
        if before.is_none_or(|it| it.stores_steps != record.stores_steps) {
            transaction.set_virtual(name, !record.stores_steps).await.in_lake()?;
        }
        if file.description != old_file.and_then(|it| it.description) {
            transaction.set_comment(name, file.description).await.in_lake()?;
        }
        Ok(())
    }
}

async fn stored(view: &View, selector: &Selector) -> Result<(BlueprintRecord, DatasetVersion)> {
    let version = view.resolve(selector).await.in_lake()?;
    match version.version.transformation {
        Some(id) if let Some(record) = &view.transformation(id).await.in_lake()?.blueprint => {
            Ok((record.clone(), version))
        }
        _ => plan_err!("{version} is not defined by a blueprint"),
    }
}

/// A product follows a source through a rename, and its text does not.
async fn refuse_stale_names(view: &View, product: &DatasetVersion) -> Result<()> {
    let Some(id) = product.version.transformation else { return Ok(()) };
    for Input { name, dataset, .. } in &view.transformation(id).await.in_lake()?.inputs {
        if let Some(now) = view.dataset_with_id(*dataset).await.in_lake()?.filter(|it| it.name != *name) {
            return plan_err!("the blueprint of {product} reads {name}, which is now {}; give it a new text", now.name);
        }
    }
    Ok(())
}

fn step_name(product: &DatasetName, step: &Step) -> Result<DatasetName> {
    DatasetName::new(product.namespace(), &format!("{}_{}", product.name(), step.sink)).in_lake()
}

/// All the steps of a blueprint as one query.
pub(crate) async fn query(scope: &Arc<Scope>, record: &BlueprintRecord) -> Result<String> {
    let (file, mut query) = (File::read(record)?, String::new());
    let mut composer = Composer::new(&file)?;
    for (step, number) in file.steps.iter().zip(1..) {
        query = composer.add(scope, step, number).await?.source;
    }
    Ok(query)
}

/// Checks each step with those before it, so that an error names its step.
struct Composer<'a> {
    file: &'a File,
    sinks: Vec<Relation>,
    /// The steps that are no datasets, as they follow `WITH`.
    named: Vec<String>,
    /// The others, by their sinks, as they would follow it.
    stored: BTreeMap<String, String>,
}

impl<'a> Composer<'a> {
    fn new(file: &'a File) -> Result<Self> {
        let is_read =
            |place: usize| file.steps[place + 1..].iter().flat_map(Step::reads).any(|it| *it == file.steps[place].sink);
        match (0..file.steps.len() - 1).find(|place| !is_read(*place)) {
            Some(place) => plan_err!(
                "step {} of the blueprint: no later step reads its sink {}",
                place + 1,
                file.steps[place].sink
            ),
            None => Ok(Self { file, sinks: Vec::new(), named: Vec::new(), stored: BTreeMap::new() }),
        }
    }

    async fn relation(&self, scope: &Arc<Scope>, name: &str) -> Result<Relation> {
        if let Some(sink) = self.sinks.iter().find(|sink| sink.name == name) {
            return Ok(sink.clone());
        }
        let dataset: DatasetName = name.parse().in_lake()?;
        let sql = from(&dataset, dataset.name());
        let columns = columns(&scope.engine.define(scope, &format!("SELECT * FROM {sql}")).await?);
        Ok(Relation { sql, name: dataset.name().to_owned(), columns })
    }

    /// Gives the definition of the step's sink.
    async fn add(&mut self, scope: &Arc<Scope>, step: &Step, number: usize) -> Result<Definition> {
        let check = async {
            let mut inputs = Vec::new();
            for name in step.reads() {
                inputs.push(self.relation(scope, name).await?);
            }
            let query = step.operator.query(&inputs, &self.file.parameters)?;
            // A subquery may name a sink too.
            let tables = if self.stored.is_empty() { Vec::new() } else { Parsed::query(&query)?.tables()? };
            let is_named = |sink: &str| {
                tables
                    .iter()
                    .any(|it| it.reference.schema().is_none() && it.reference.table().eq_ignore_ascii_case(sink))
            };
            let mut named = Vec::from_iter(self.stored.iter().filter(|it| is_named(it.0)).map(|it| it.1.clone()));
            named.extend(self.named.iter().cloned());
            let with = if named.is_empty() { String::new() } else { format!("WITH {}\n", named.join(",\n  ")) };
            Ok((scope.engine.define(scope, &(with + &query)).await?, query))
        };
        let (definition, query) =
            check.await.map_err(|error: DataFusionError| match Error::find(&error).map(Error::kind) {
                None | Some(ErrorKind::Invalid | ErrorKind::NotFound) => {
                    plan_datafusion_err!("step {number} of the blueprint: {}", describe(plain_error(&error).as_ref()))
                }
                _ => error,
            })?;
        self.named.push(format!("{} AS ({query})", quote_identifier(&step.sink)));
        self.sinks.push(Relation {
            sql: quote_identifier(&step.sink),
            name: step.sink.clone(),
            columns: columns(&definition),
        });
        Ok(definition)
    }

    /// Has later steps read the last one from a dataset.
    fn stored_as(&mut self, dataset: &DatasetName) {
        self.named.pop();
        if let Some(sink) = self.sinks.last_mut() {
            sink.sql = from(dataset, &sink.name);
            self.stored
                .insert(sink.name.clone(), format!("{} AS (SELECT * FROM {})", quote_identifier(&sink.name), sink.sql));
        }
    }
}

fn from(dataset: &DatasetName, alias: &str) -> String {
    format!("{} AS {}", dataset.quoted(), quote_identifier(alias))
}

fn columns(definition: &Definition) -> Vec<String> {
    definition.output.fields.iter().map(|field| field.name.clone()).collect()
}
