//! A lake as a DataFusion catalog: each namespace is a schema, and each dataset a table.

use std::sync::Arc;

use datafusion::catalog::{CatalogProvider, SchemaProvider, TableProvider};
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::prelude::SessionContext;
use depot_core::{DatasetName, ErrorKind, Lake, Selector, View};

use crate::error::InLake;
use crate::scope::Scopes;
use crate::sql::plan::{CATALOG, Wanted};
use crate::table::LakeTable;

/// Makes the datasets of a lake the tables `NAME.namespace.dataset` of a context.
///
/// They can be read and inserted into. Each query sees one commit, the latest when it runs. The
/// quoted names `"dataset@3"` and `"dataset@label"` are a version and a pinned version.
pub fn register(context: &SessionContext, name: &str, lake: &Lake) {
    context.register_catalog(name, Arc::new(LakeCatalog::new(lake)));
}

/// The catalog that [`register`] registers.
#[derive(Debug)]
pub struct LakeCatalog(pub(crate) Arc<Scopes>);

impl LakeCatalog {
    /// The datasets that the handle's user may see, on its branch.
    pub fn new(lake: &Lake) -> Self {
        lake.set_default_evaluator(Arc::new(crate::SqlEvaluator));
        Self(Arc::new(Scopes::new(lake.clone())))
    }
}

/// Answers one of DataFusion's synchronous questions, which have no way to fail. It waits on a
/// thread of its own, so it is safe inside any runtime.
fn ask<T: Default + Send>(lake: &Lake, question: impl AsyncFnOnce(View) -> depot_core::Result<T> + Send) -> T {
    let answer = || -> Result<T, depot_core::BoxError> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(runtime.block_on(async { question(lake.view().await?).await })?)
    };
    match std::thread::scope(|threads| threads.spawn(answer).join()) {
        Ok(Ok(answer)) => return answer,
        Ok(Err(error)) => tracing::warn!("cannot list the lake: {error}"),
        Err(_) => tracing::warn!("cannot list the lake"),
    }
    T::default()
}

impl CatalogProvider for LakeCatalog {
    fn schema_names(&self) -> Vec<String> {
        ask(&self.0.lake, async |view| Ok(view.namespaces().await?.into_iter().map(|it| it.name).collect()))
    }

    fn schema(&self, name: &str) -> Option<Arc<dyn SchemaProvider>> {
        let name = DatasetName::namespace_part(name).ok()?;
        Some(Arc::new(Namespace { scopes: self.0.clone(), name }))
    }
}

#[derive(Debug)]
struct Namespace {
    scopes: Arc<Scopes>,
    name: String,
}

impl SchemaProvider for Namespace {
    fn table_names(&self) -> Vec<String> {
        let names = ask(&self.scopes.lake, async |view| view.names().await);
        names.iter().filter(|name| name.namespace() == self.name).map(|name| name.name().to_owned()).collect()
    }

    fn table_exist(&self, name: &str) -> bool {
        let Ok(name) = DatasetName::new(&self.name, name) else { return false };
        ask(&self.scopes.lake, async |view| Ok(view.find(&name).await?.is_some()))
    }

    fn register_table(&self, name: String, _table: Arc<dyn TableProvider>) -> Result<Option<Arc<dyn TableProvider>>> {
        plan_err!(
            "cannot register {name} in a lake: make a table with CREATE TABLE in a Depot session, or ingest a file"
        )
    }

    fn deregister_table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        plan_err!("cannot deregister {name} from a lake: use DROP TABLE in a Depot session")
    }

    forward!(Namespace: table);
}

impl Namespace {
    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let Ok(selector) = format!("{}.{name}", self.name).parse::<Selector>() else { return Ok(None) };
        let scope = Arc::new(self.scopes.latest().await?);
        let version = match scope.view.resolve(&selector).await {
            Err(error) if error.kind() == ErrorKind::NotFound && !name.contains('@') => return Ok(None),
            outcome => outcome.in_lake()?,
        };
        Ok(Some(Arc::new(LakeTable::following(self.scopes.clone(), &scope, selector, &version).await?)))
    }
}

/// Whether `schema` is a namespace of the catalog that a session's own lake is.
pub(crate) fn is_of(schema: &dyn SchemaProvider, wanted: &Wanted) -> bool {
    (schema as &dyn std::any::Any).is::<Namespace>() && wanted.reference.catalog().is_none_or(|name| name == CATALOG)
}
