//! What each statement does. One that Depot does not know is refused, so that nothing which looks
//! like a change to the lake is kept only in memory.

mod alter;
mod create;
mod drop;
mod edit;
mod insert;
mod narrow;
mod query;
mod rewrite;
mod values;

use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::RecordBatch;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::prelude::SessionContext;
use datafusion::sql::sqlparser::ast::{self, Statement};
use depot_core::{DatasetName, Dependents, IfExists, Transaction};
use futures::StreamExt;

pub use self::create::{parse_columns, parse_type};
use crate::error::InLake;
use crate::python::Checked;
use crate::scope::Scope;
use crate::sql::own::Own;
use crate::sql::parse::Parsed;
use crate::{BlueprintChange, DeriveOptions, Script};

/// What one statement runs in.
pub(crate) struct Environment<'a> {
    context: &'a SessionContext,
    pub scope: Arc<Scope>,
    state: OnceLock<SessionState>,
}

impl<'a> Environment<'a> {
    pub fn new(context: &'a SessionContext, scope: Arc<Scope>) -> Self {
        Self { context, scope, state: OnceLock::new() }
    }

    /// Copying the state takes longer than a small insert, which does without it.
    fn state(&self) -> &SessionState {
        self.state.get_or_init(|| {
            // In whole microseconds, so that a TIMESTAMP column can hold now().
            let (mut state, now) = (self.context.state(), self.scope.view.lake().now());
            let started = &mut state.execution_props_mut().query_execution_start_time;
            *started = chrono::DateTime::from_timestamp_micros(now.0).or(*started);
            state
        })
    }
}

/// The text of a transformation.
#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    Sql(&'a str),
    Python(&'a Script),
}

/// A statement that changes the lake.
pub(crate) enum Write<'a> {
    CreateNamespace {
        name: String,
        if_not_exists: bool,
    },
    CreateTable(&'a Parsed, &'a ast::CreateTable),
    Derive {
        name: DatasetName,
        source: Source<'a>,
        options: DeriveOptions,
        if_not_exists: bool,
    },
    Blueprint(&'a DatasetName, &'a BlueprintChange),
    Insert(&'a Parsed, &'a ast::Insert),
    Append(&'a DatasetName, &'a [RecordBatch]),
    /// `UPDATE`, `DELETE` or `MERGE`.
    Edit(&'a Parsed, &'a Statement),
    Own(&'a Own),
    Comment {
        on: ast::CommentObject,
        name: &'a ast::ObjectName,
        text: Option<&'a String>,
    },
    Truncate(&'a [ast::TruncateTableTarget]),
    Drop {
        kind: ast::ObjectType,
        names: &'a [ast::ObjectName],
        if_exists: bool,
        cascade: bool,
    },
}

impl<'a> Write<'a> {
    pub fn of(parsed: &'a Parsed, text: &'a str) -> Result<Option<Self>> {
        let Some(statement) = parsed.sql() else { return Ok(None) };
        Ok(Some(match statement {
            Statement::CreateSchema { .. } => create::namespace(statement)?,
            Statement::CreateTable(table) => Write::CreateTable(parsed, table),
            Statement::CreateView(view) => create::view(view, parsed.text_after_as(text)?)?,
            Statement::Comment { object_type, object_name, comment, if_exists: false } => {
                Write::Comment { on: *object_type, name: object_name, text: comment.as_ref() }
            }
            Statement::Insert(insert) => Write::Insert(parsed, insert),
            Statement::Update(_) | Statement::Delete(_) | Statement::Merge(_) => Write::Edit(parsed, statement),
            Statement::Truncate(ast::Truncate {
                table_names,
                partitions: None,
                if_exists: false,
                cascade: None,
                on_cluster: None,
                ..
            }) => Write::Truncate(table_names),
            Statement::Drop { object_type, names, if_exists, cascade, purge: false, temporary: false, .. } => {
                Write::Drop { kind: *object_type, names, if_exists: *if_exists, cascade: *cascade }
            }
            _ => return Ok(None),
        }))
    }

    pub async fn run(&self, environment: &Environment<'_>, transaction: &mut Transaction) -> Result<()> {
        match self {
            Write::CreateNamespace { name, if_not_exists } => {
                if *if_not_exists && transaction.has_namespace(name).await.in_lake()? {
                    return Ok(());
                }
                transaction.create_namespace(name).await.in_lake()
            }
            Write::CreateTable(parsed, table) => create::table(environment, transaction, parsed, table).await,
            Write::Derive { name, source, options, if_not_exists } => {
                if *if_not_exists && transaction.exists(name).await.in_lake()? {
                    return Ok(());
                }
                let scope = &environment.scope;
                let mut definition = match source {
                    Source::Sql(query) => scope.engine.define(scope, query).await?,
                    Source::Python(script) => Checked::new(scope, name, script, |_| false).await?.define(scope).await?,
                };
                definition.references = options.references;
                let dependents = if options.cascade { Dependents::Freeze } else { Dependents::Refuse };
                let if_exists = if options.replace { IfExists::Replace(dependents) } else { IfExists::Refuse };
                transaction.derive(name, definition, if_exists).await.in_lake()?;
                if let Some(is_virtual) = options.is_virtual {
                    transaction.set_virtual(name, is_virtual).await.in_lake()?;
                }
                match options.max_staleness {
                    Some(staleness) => transaction.set_max_staleness(name, Some(staleness)).await.in_lake(),
                    None => Ok(()),
                }
            }
            Write::Blueprint(name, change) => Box::pin(change.stage(&environment.scope, transaction, name)).await,
            Write::Own(statement) => alter::run(environment, transaction, statement).await,
            Write::Comment { on, name, text } => alter::comment(transaction, *on, name, *text).await,
            Write::Edit(parsed, statement) => edit::run(environment, transaction, parsed, statement).await,
            Write::Truncate(tables) => {
                for table in *tables {
                    transaction.clear(&crate::sql::plan::dataset_name(&table.name)?).await.in_lake()?;
                }
                Ok(())
            }
            Write::Append(name, batches) => {
                let batches = futures::stream::iter(batches.to_vec()).map(Ok::<_, depot_core::Error>);
                transaction.insert_all(name, batches).await.map(drop).in_lake()
            }
            Write::Insert(parsed, insert) => insert::run(environment, transaction, parsed, insert).await,
            Write::Drop { kind, names, if_exists, cascade } => {
                drop::run(transaction, *kind, names, *if_exists, *cascade).await
            }
        }
    }
}
