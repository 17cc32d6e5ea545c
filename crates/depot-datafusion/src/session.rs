//! Running SQL against a lake. Each statement or transaction sees one commit, and makes at most one.

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::catalog::{CatalogProvider, MemoryCatalogProvider, MemorySchemaProvider, SchemaProvider};
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::prelude::{SessionConfig, SessionContext};
use depot_core::{BlueprintRecord, Committed, DatasetName, Lake, Materialized, Selector, Strength, Transaction};
use futures::TryStreamExt;
use futures::future::BoxFuture;

use crate::error::InLake;
use crate::explicit::{Control, Open};
use crate::remote::{Attached, Runner};
use crate::scope::Scope;
use crate::sql::own::Own;
use crate::sql::parse::{Parsed, tokenize};
use crate::sql::plan::CATALOG;
use crate::statements::{Environment, Source, Write};
use crate::{
    Applied, ApplyOptions, BlueprintChange, FollowOptions, Following, Pipeline, Script, Splitter, SqlEngine, Step,
    memory, register,
};

pub(crate) const GIVEN_CATALOG: &str = "caller";

/// Depot's SQL on one lake.
pub struct Session {
    lake: Lake,
    context: SessionContext,
    engine: Arc<SqlEngine>,
    options: CommitOptions,
    /// How many statements and transactions have committed under the present idempotency key.
    keyed: u64,
    open: Option<Open>,
}

/// What to record with each commit of a session.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct CommitOptions {
    /// The message of each version that is made.
    pub message: Option<String>,
    /// Running the same statements again under the same key repeats none that has committed.
    pub idempotency_key: Option<String>,
    /// How many commits earlier sessions have made of the statements under that key.
    #[doc(hidden)]
    pub first_step: u64,
}

impl CommitOptions {
    /// Options with this message and this key.
    pub fn new(message: Option<String>, idempotency_key: Option<String>) -> Self {
        Self { message, idempotency_key, first_step: 0 }
    }

    /// Says whether this step of the session has committed before.
    pub(crate) async fn apply(&self, transaction: &mut Transaction, step: u64) -> Result<bool> {
        if let Some(message) = &self.message {
            transaction.set_message(message);
        }
        match &self.idempotency_key {
            Some(key) => transaction.set_idempotency_step(key, step).await.in_lake(),
            None => Ok(false),
        }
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
    /// Whether the versions that it retains hold their inputs.
    pub references: Option<Strength>,
    /// Gives it a schedule. Absent, a dataset that is redefined keeps the one that it has.
    pub max_staleness: Option<Duration>,
    /// Absent, a new dataset is stored, and one that is redefined stays as it is.
    pub is_virtual: Option<bool>,
}

/// The result of a statement.
#[non_exhaustive]
pub enum Output {
    /// The rows of a query, which are computed as they are taken.
    Rows(SendableRecordBatchStream),
    /// It wrote to the lake, or would have if that had changed anything.
    Committed(Committed),
    /// It changed only the session, or its open transaction.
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
        Self::with_context(lake, SessionContext::new_with_config_rt(Self::config(), runtime))
    }

    pub(crate) fn config() -> SessionConfig {
        SessionConfig::new()
            .with_information_schema(true)
            .with_default_catalog_and_schema(CATALOG, "main")
            .with_create_default_catalog_and_schema(false)
    }

    /// A session with the functions, tables and memory of `context`, where the lake becomes the
    /// catalog `depot`. A name means the lake's dataset if there is one, and else the context's table.
    pub fn with_context(lake: &Lake, context: SessionContext) -> Self {
        let engine = Arc::new(SqlEngine::with_runtime(context.runtime_env()));
        Self::with_engine(lake, context, engine)
    }

    pub(crate) fn with_engine(lake: &Lake, context: SessionContext, engine: Arc<SqlEngine>) -> Self {
        register(&context, CATALOG, lake);
        Self { lake: lake.clone(), context, engine, options: CommitOptions::default(), keyed: 0, open: None }
    }

    #[doc(hidden)]
    #[must_use]
    pub fn with_runner(self, runner: Arc<dyn Runner>) -> Self {
        self.context.state_ref().write().config_mut().set_extension(Arc::new(Attached(runner.clone())));
        Self { engine: Arc::new(self.engine.with_runner(runner)), ..self }
    }

    /// The context that has its functions, settings and other tables.
    pub fn context(&self) -> &SessionContext {
        &self.context
    }

    /// Lets statements read rows of the caller's own as `caller.given.rows`, or no longer.
    #[doc(hidden)]
    pub fn set_given(&self, rows: Option<Arc<dyn PartitionStream>>) -> Result<()> {
        let (catalog, tables) = (MemoryCatalogProvider::new(), MemorySchemaProvider::new());
        if let Some(rows) = rows {
            tables
                .register_table("rows".into(), Arc::new(StreamingTable::try_new(rows.schema().clone(), vec![rows])?))?;
        }
        catalog.register_schema("given", Arc::new(tables))?;
        self.context.register_catalog(GIVEN_CATALOG, Arc::new(catalog));
        Ok(())
    }

    /// Runs statements, and gives the outcome of the last. A failure rolls back a transaction that began in `text`.
    #[doc(hidden)]
    pub async fn execute_all(&mut self, text: &str) -> Result<Output> {
        Ok(self.execute_each(text).await?.0)
    }

    /// Also says whether a transaction that is open now began in `text`.
    async fn execute_each(&mut self, text: &str) -> Result<(Output, bool)> {
        let (mut output, mut owns_transaction) = (Output::Done, false);
        for statement in Splitter::split(text) {
            owns_transaction |= self.open.is_none();
            let next = async {
                if let Output::Rows(rows) = output {
                    rows.try_for_each(async |_| Ok(())).await?;
                }
                self.execute(&statement).await
            };
            output = next.await.inspect_err(|_| drop(self.open.take_if(|_| owns_transaction)))?;
        }
        Ok((output, owns_transaction))
    }

    /// Sets what is recorded with the commits from now on.
    pub fn set_commit_options(&mut self, options: CommitOptions) {
        (self.keyed, self.options) = (options.first_step, options);
    }

    /// Whether a `BEGIN` waits for its `COMMIT`. Dropping the session then rolls it back.
    pub fn in_transaction(&self) -> bool {
        self.open.is_some()
    }

    /// What the next statement would see, with the changes of an open transaction.
    pub async fn view(&mut self) -> Result<depot_core::View> {
        match &mut self.open {
            Some(open) => open.view(),
            None => self.lake.view().await.in_lake(),
        }
    }

    /// Runs statements until one fails, and gives the rows of the last. A failure rolls back a transaction
    /// that began in `text`.
    pub async fn sql(&mut self, text: &str) -> Result<Vec<RecordBatch>> {
        let (Output::Rows(rows), owns_transaction) = self.execute_each(text).await? else { return Ok(Vec::new()) };
        rows.try_collect().await.inspect_err(|_| drop(self.open.take_if(|_| owns_transaction)))
    }

    /// Runs one statement. A query's rows are computed as they are taken from the stream. Inside a
    /// transaction, a statement that fails changes nothing, and the transaction stays open.
    pub async fn execute(&mut self, text: &str) -> Result<Output> {
        self.boxed_execute(text).await
    }

    /// The box spares each caller's compiler the proof, which takes it long, that this future is `Send`.
    fn boxed_execute<'a>(&'a mut self, text: &'a str) -> BoxFuture<'a, Result<Output>> {
        Box::pin(self.statement(text))
    }

    async fn statement(&mut self, text: &str) -> Result<Output> {
        let tokens = tokenize(text)?;
        if let Some(own) = Own::parse(&tokens)? {
            return self.write(&Write::Own(&own)).await;
        }
        let parsed = Parsed::new(tokens)?;
        if let Some(control) = Control::of(&parsed)? {
            return self.control(control).await;
        }
        if let Some(write) = Write::of(&parsed, text)? {
            return self.write(&write).await;
        }
        let mut scope = match &mut self.open {
            Some(open) => open.scope(&self.engine)?,
            None => Scope::new(self.lake.view().await.in_lake()?, self.engine.clone()),
        };
        scope.stores &= !is_explain(&parsed);
        Environment::new(&self.context, Arc::new(scope)).query(&parsed).await
    }

    async fn control(&mut self, control: Control) -> Result<Output> {
        let Some(mut open) = self.open.take() else {
            let Control::Begin { is_read_only } = control else {
                return plan_err!("no transaction is open; start one with BEGIN");
            };
            self.open = Some(Open::new(self.lake.begin().await.in_lake()?, is_read_only));
            return Ok(Output::Done);
        };
        let outcome = match control {
            Control::Commit => {
                let (committed, has_written) = open.commit().await?;
                self.keyed = self.keyed.saturating_add(has_written.into());
                return Ok(if has_written { Output::Committed(committed) } else { Output::Done });
            }
            Control::Rollback => return Ok(Output::Done),
            Control::Begin { .. } => plan_err!("a transaction is open already; end it with COMMIT or ROLLBACK"),
            Control::Savepoint(name) => open.save(name),
            Control::RollbackTo(name) => open.roll_back_to(&name),
            Control::Release(name) => open.release(&name),
        };
        self.open = Some(open);
        outcome.map(|()| Output::Done)
    }

    /// Boxed as [`Session::boxed_execute`] is.
    fn write<'a>(&'a mut self, write: &'a Write<'a>) -> BoxFuture<'a, Result<Output>> {
        Box::pin(self.unboxed_write(write))
    }

    async fn unboxed_write(&mut self, write: &Write<'_>) -> Result<Output> {
        let Some(open) = &mut self.open else { return self.commit(write).await.map(Output::Committed) };
        let environment = Environment::new(&self.context, Arc::new(open.scope(&self.engine)?));
        open.write(write, &environment, &self.options, self.keyed).await.map(|()| Output::Done)
    }

    /// Appends rows to a table as an `INSERT` of their columns would, with no query to plan.
    pub async fn append(&mut self, name: &DatasetName, batches: &[RecordBatch]) -> Result<Output> {
        self.write(&Write::Append(name, batches)).await
    }

    /// Defines a derived dataset by a query. Nothing is computed. In an open transaction, the result is empty.
    pub async fn derive(&mut self, name: &DatasetName, query: &str, options: DeriveOptions) -> Result<Committed> {
        self.define(name, Source::Sql(query), options).await
    }

    /// Defines a derived dataset by a Python script, which is checked and not run.
    pub async fn derive_python(
        &mut self,
        name: &DatasetName,
        script: &Script,
        options: DeriveOptions,
    ) -> Result<Committed> {
        self.define(name, Source::Python(script), options).await
    }

    /// Makes the lake's derived datasets those of a pipeline, in one commit. `show` is given the steps before that.
    pub async fn apply(
        &mut self,
        pipeline: &Pipeline,
        options: &ApplyOptions,
        show: impl Fn(&[Step]) + Sync,
    ) -> Result<Applied> {
        if self.in_transaction() {
            return plan_err!("a pipeline is applied in a transaction of its own");
        }
        let (this, show) = (&*self, &show);
        let attempt = || async move {
            let (mut transaction, mut steps) = (this.lake.begin().await.in_lake()?, Vec::new());
            if !this.options.apply(&mut transaction, this.keyed).await? {
                steps = pipeline.stage(&mut transaction, &this.engine, options).await?;
                show(&steps);
            }
            let committed =
                if options.dry_run { Committed::default() } else { transaction.commit().await.in_lake()? };
            Result::<_>::Ok(Applied { steps, committed })
        };
        let applied = self.lake.retrying(attempt).await?;
        self.keyed += u64::from(!options.dry_run);
        Ok(applied)
    }

    async fn define(&mut self, name: &DatasetName, source: Source<'_>, options: DeriveOptions) -> Result<Committed> {
        let write = Write::Derive { name: name.clone(), source, options, if_not_exists: false };
        Ok(if let Output::Committed(committed) = self.write(&write).await? { committed } else { Committed::default() })
    }

    /// Defines a product by a blueprint, or by a change to one. Nothing is computed.
    pub async fn save_blueprint(&mut self, name: &DatasetName, change: &BlueprintChange) -> Result<Committed> {
        let output = self.write(&Write::Blueprint(name, change)).await?;
        Ok(if let Output::Committed(committed) = output { committed } else { Committed::default() })
    }

    /// The rows of a blueprint, from the newest versions of its sources. Nothing is defined.
    pub async fn run_blueprint(&mut self, blueprint: &BlueprintRecord) -> Result<SendableRecordBatchStream> {
        let scope = Arc::new(Scope::new(self.view().await?, self.engine.clone()));
        match self.execute(&crate::blueprint::query(&scope, blueprint).await?).await? {
            Output::Rows(rows) => Ok(rows),
            _ => plan_err!("a blueprint gives rows"),
        }
    }

    /// The rows of a dataset, and then the changes of each commit to it, for as long as they are taken.
    pub async fn follow(&self, name: &DatasetName, options: FollowOptions) -> Result<Following> {
        crate::follow::start(self.lake.clone(), self.engine(), name.clone(), options).await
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

    /// Runs a write in a transaction of its own, and again if another commit conflicts with it.
    async fn commit(&mut self, write: &Write<'_>) -> Result<Committed> {
        let this = &*self;
        let attempt = || async move {
            let mut transaction = this.lake.begin().await.in_lake()?;
            let scope = Arc::new(Scope::new(transaction.view().clone(), this.engine.clone()));
            if !this.options.apply(&mut transaction, this.keyed).await? {
                write.run(&Environment::new(&this.context, scope.clone()), &mut transaction).await?;
                scope.reads.pass_to(&mut transaction);
            }
            transaction.commit().await.in_lake()
        };
        let committed = self.lake.retrying(attempt).await?;
        self.keyed = self.keyed.saturating_add(1);
        Ok(committed)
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
