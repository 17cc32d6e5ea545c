//! Python transformations: binding one to its inputs, and feeding them to it.

use std::sync::Arc;

use datafusion::common::plan_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::physical_plan::execute_stream;
use depot_core::{BoundColumn, BoxError, Computed, DatasetKind, DatasetName, Definition, Input, Recipe};
use depot_sandbox::{Feed, Interpreter};
use futures::{StreamExt, TryStreamExt};

use crate::engine::bound_table;
use crate::error::{InLake, plain_error};
use crate::scope::Scope;
use crate::unstored::expected_schema;

/// A script is copied into the catalog, and into the metadata in storage.
const LONGEST_SCRIPT: usize = 1 << 20;

/// A Python file with a function `transform`, and the datasets that it is given.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Script {
    /// Its Python text.
    pub source: String,
    /// Each is `dataset`, or `parameter=dataset`. With none, the function's parameters name the datasets.
    pub inputs: Vec<String>,
    /// Two runs on the same inputs are expected to differ, so its results are never evicted or reused.
    pub volatile: bool,
}

impl Script {
    /// A script that is not volatile.
    pub fn new(source: impl Into<String>, inputs: Vec<String>) -> Self {
        Self { source: source.into(), inputs, volatile: false }
    }
}

/// A script that has been checked, with the name under which it takes each dataset.
#[derive(Debug)]
pub(crate) struct Checked<'a> {
    script: &'a Script,
    python: Interpreter,
    pub inputs: Vec<(DatasetName, DatasetName)>,
}

impl<'a> Checked<'a> {
    /// A parameter means the dataset in the namespace of `name` if `exists` says that it has one, and else in `main`.
    pub async fn new(
        scope: &Scope,
        name: &DatasetName,
        script: &'a Script,
        exists: impl Fn(&DatasetName) -> bool,
    ) -> Result<Self> {
        if script.source.len() > LONGEST_SCRIPT {
            return plan_err!("a script can have at most 1 MiB; give it data as an input");
        }
        let python =
            Interpreter::find(scope.view.settings(), &script.source).await.map_err(DataFusionError::External)?;
        let mut inputs: Vec<(DatasetName, DatasetName)> = Vec::new();
        for parameter in python.parameters().iter().filter(|_| script.inputs.is_empty()) {
            let near: DatasetName = format!("{}.{parameter}", name.namespace()).parse().in_lake()?;
            let is_near = near != *name && (exists(&near) || scope.view.find(&near).await.in_lake()?.is_some());
            let dataset = if is_near { near } else { parameter.parse().in_lake()? };
            inputs.push((dataset.clone(), dataset));
        }
        for input in &script.inputs {
            let (parameter, dataset) =
                input.split_once('=').map_or((None, input.as_str()), |(a, b)| (Some(a.trim()), b));
            let dataset: DatasetName = dataset.trim().parse().in_lake()?;
            let seen: DatasetName =
                format!("{}.{}", dataset.namespace(), parameter.unwrap_or(dataset.name())).parse().in_lake()?;
            if let Some((_, other)) = inputs.iter().find(|it| it.0.name() == seen.name() || it.1 == dataset) {
                return match *other == dataset {
                    true => plan_err!("the input {dataset} is given twice"),
                    false => {
                        plan_err!("{other} and {dataset} would both be {}; give one as PARAMETER=DATASET", seen.name())
                    }
                };
            }
            inputs.push((seen, dataset));
        }
        python
            .check_call(&inputs.iter().map(|it| it.0.name()).collect::<Vec<_>>())
            .map_err(DataFusionError::External)?;
        Ok(Self { script, python, inputs })
    }

    pub async fn define(&self, scope: &Arc<Scope>) -> Result<Definition> {
        let (mut inputs, mut is_ordered) = (Vec::new(), true);
        for (name, dataset) in &self.inputs {
            let version = scope.view.resolve(&dataset.clone().into()).await.in_lake()?;
            if let Some(id) = version.version.transformation {
                is_ordered &= scope.view.transformation(id).await.in_lake()?.traits.ordered;
            }
            let schema = expected_schema(scope, &version).await?.filter(|_| version.dataset.kind != DatasetKind::Raw);
            let columns = schema.iter().flat_map(|it| &it.fields).map(|field| BoundColumn::new(field.clone(), true));
            inputs.push(Input::new(name.clone(), version.dataset.id, columns.collect()));
        }
        let mut definition = Definition::python(&self.script.source, inputs, self.python.packages().clone());
        (definition.volatile, definition.traits.ordered) = (self.script.volatile, is_ordered);
        Ok(definition)
    }
}

pub(crate) async fn run(state: &SessionState, scope: &Arc<Scope>, recipe: &Recipe) -> Result<Computed, BoxError> {
    let mut feeds = Vec::new();
    for (input, version) in recipe.transformation.inputs.iter().zip(&recipe.inputs) {
        if version.dataset.kind == DatasetKind::Raw {
            if recipe.version.is_pending() {
                scope.record_read(version, None);
            }
            feeds.push(Feed::Files(scope.view.snapshot(version).await?.raw_files().await?.into()));
            continue;
        }
        let start = async {
            let table = bound_table(scope, recipe, input, version).await?;
            execute_stream(table.scan_in_order(state, None).await?, state.task_ctx())
        };
        let rows = start.await.map_err(|error| plain_error(&error))?;
        feeds.push(Feed::Rows(rows.schema(), rows.map_err(|error| plain_error(&error)).boxed()));
    }
    depot_sandbox::run(recipe, feeds).await
}
