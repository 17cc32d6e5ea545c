//! Running SQL against a lake. Each statement sees one commit, and makes at most one.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::prelude::{SessionConfig, SessionContext};
use depot_core::{Committed, DatasetName, Dependents, IfExists, Lake, Materialized, Selector, Strength, Transaction};
use futures::TryStreamExt;

use crate::error::InLake;
use crate::scope::Scope;
use crate::sql::parse::Parsed;
use crate::sql::plan::CATALOG;
use crate::statements::{Environment, Write};
use crate::{Splitter, SqlEngine, memory, register};

/// Depot's SQL on one lake.
pub struct Session {
    lake: Lake,
    context: SessionContext,
    engine: Arc<SqlEngine>,
    options: CommitOptions,
    /// How many statements have committed under the present idempotency key.
    keyed: u64,
}

/// What to record with each commit of a session.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct CommitOptions {
    pub message: Option<String>,
    /// Running the same statements again under the same key repeats none that has committed.
    pub idempotency_key: Option<String>,
}

impl CommitOptions {
    pub fn new(message: Option<String>, idempotency_key: Option<String>) -> Self {
        Self { message, idempotency_key }
    }
}

/// How [`Session::derive`] defines a dataset.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct DeriveOptions {
    /// Redefine the dataset if it exists.
    pub replace: bool,
    /// Freeze the dependents that use a column which the new definition lacks.
    pub cascade: bool,
    pub references: Option<Strength>,
}

/// The result of a statement.
#[non_exhaustive]
pub enum Output {
    Rows(SendableRecordBatchStream),
    /// It wrote to the lake, or would have if that had changed anything.
    Committed(Committed),
    /// It changed only the session.
    Done,
}

impl Session {
    /// A session with DataFusion's default functions and settings. All such sessions together keep
    /// their queries within half of the machine's memory.
    pub fn new(lake: &Lake) -> Self {
        Self::with_runtime(lake, memory::default_runtime())
    }

    /// A session whose sorts, aggregates and joins spill to disk beyond this many bytes.
    pub fn with_memory_limit(lake: &Lake, bytes: u64) -> Self {
        Self::with_runtime(lake, memory::runtime(bytes))
    }

    fn with_runtime(lake: &Lake, runtime: Arc<RuntimeEnv>) -> Self {
        let config = SessionConfig::new()
            .with_information_schema(true)
            .with_default_catalog_and_schema(CATALOG, "main")
            .with_create_default_catalog_and_schema(false);
        Self::with_context(lake, SessionContext::new_with_config_rt(config, runtime))
    }

    /// A session with the functions, tables and memory of `context`, where the lake becomes the
    /// catalog `depot`. A name means the lake's dataset if there is one, and else the context's table.
    pub fn with_context(lake: &Lake, context: SessionContext) -> Self {
        register(&context, CATALOG, lake);
        let engine = Arc::new(SqlEngine::with_runtime(context.runtime_env()));
        Self { lake: lake.clone(), context, engine, options: CommitOptions::default(), keyed: 0 }
    }

    pub fn context(&self) -> &SessionContext {
        &self.context
    }

    pub fn set_commit_options(&mut self, options: CommitOptions) {
        (self.options, self.keyed) = (options, 0);
    }

    /// Runs statements until one fails, and gives the rows of the last.
    pub async fn sql(&mut self, text: &str) -> Result<Vec<RecordBatch>> {
        let mut rows = Vec::new();
        for statement in Splitter::split(text) {
            rows = match self.execute(&statement).await? {
                Output::Rows(stream) => stream.try_collect().await?,
                _ => Vec::new(),
            };
        }
        Ok(rows)
    }

    /// Runs one statement. A query's rows are computed as they are taken from the stream.
    pub async fn execute(&mut self, text: &str) -> Result<Output> {
        let parsed = Parsed::new(text)?;
        match Write::of(&parsed, text)? {
            Some(write) => Ok(Output::Committed(self.commit(&write).await?)),
            None => self.environment(!is_explain(&parsed)).await?.query(&parsed).await,
        }
    }

    /// Defines a derived dataset by a query. Nothing is computed.
    pub async fn derive(&mut self, name: &DatasetName, query: &str, options: DeriveOptions) -> Result<Committed> {
        let dependents = if options.cascade { Dependents::Freeze } else { Dependents::Refuse };
        let if_exists = if options.replace { IfExists::Replace(dependents) } else { IfExists::Refuse };
        let references = options.references;
        self.commit(&Write::Derive { name: name.clone(), query, if_exists, if_not_exists: false, references }).await
    }

    /// Computes and stores a version and those that it needs. Gives the ones that were not stored.
    pub async fn materialize(&self, selector: &Selector) -> Result<Vec<Materialized>> {
        let view = self.lake.view().await.in_lake()?;
        view.materialize(&view.resolve(selector).await.in_lake()?, self.engine()).await.in_lake()
    }

    /// The engine that computes this session's derived versions.
    pub fn engine(&self) -> Arc<SqlEngine> {
        self.engine.clone()
    }

    async fn environment(&self, stores: bool) -> Result<Environment<'_>> {
        let mut scope = Scope::new(self.lake.view().await.in_lake()?, self.engine.clone());
        scope.stores &= stores;
        Ok(Environment::new(&self.context, Arc::new(scope)))
    }

    /// Runs a write in a transaction of its own, and again if another commit conflicts with it.
    async fn commit(&mut self, write: &Write<'_>) -> Result<Committed> {
        let this = &*self;
        let attempt = || async move {
            let environment = this.environment(true).await?;
            let mut transaction = environment.scope.view.begin().in_lake()?;
            if !this.prepare(&mut transaction).await? {
                write.run(&environment, &mut transaction).await?;
                environment.scope.pass_reads(&mut transaction);
            }
            transaction.commit().await.in_lake()
        };
        let committed = self.lake.retrying(attempt).await?;
        self.keyed += 1;
        Ok(committed)
    }

    /// Applies the commit options, and says whether the statement has committed before.
    async fn prepare(&self, transaction: &mut Transaction) -> Result<bool> {
        if let Some(message) = &self.options.message {
            transaction.set_message(message);
        }
        match &self.options.idempotency_key {
            Some(key) => transaction.set_idempotency_step(key, self.keyed).await.in_lake(),
            None => Ok(false),
        }
    }
}

/// Whether the statement only shows a plan, and so should compute nothing.
fn is_explain(parsed: &Parsed) -> bool {
    matches!(&parsed.statement, datafusion::sql::parser::Statement::Explain(explain) if !explain.options.analyze)
}

impl std::fmt::Debug for Session {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Session").field(&self.lake).finish()
    }
}

impl std::fmt::Debug for Output {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Output::Rows(stream) => f.debug_tuple("Rows").field(&stream.schema()).finish(),
            Output::Committed(committed) => committed.fmt(f),
            Output::Done => f.write_str("Done"),
        }
    }
}
