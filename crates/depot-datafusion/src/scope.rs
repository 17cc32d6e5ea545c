//! What one statement sees: a single commit, whichever tables it names.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use chrono::{DateTime, Utc};
use datafusion::catalog::Session;
use datafusion::error::Result;
use depot_core::{DatasetVersion, Lake, RowFilter, Snapshot, Transaction, View};
use parking_lot::Mutex;

use crate::SqlEngine;
use crate::error::InLake;
use crate::unstored::Unstored;

#[derive(Debug, Clone)]
pub(crate) struct Scope {
    pub view: View,
    pub engine: Arc<SqlEngine>,
    /// Whether reading a derived version stores it. Otherwise it is computed for this statement alone.
    pub stores: bool,
    pub unstored: Arc<Unstored>,
    pub reads: Arc<Reads>,
}

/// The newest versions that statements have read: all their rows, or those that match.
#[derive(Debug, Default)]
pub(crate) struct Reads(Mutex<Vec<(DatasetVersion, Option<RowFilter>)>>);

impl Reads {
    /// Makes a transaction conflict with any change to what has been read.
    pub fn pass_to(&self, transaction: &mut Transaction) {
        for (version, filter) in self.0.lock().drain(..) {
            match filter {
                Some(filter) => transaction.record_filtered_read(&version, filter),
                None => transaction.record_read(&version),
            }
        }
    }
}

impl Scope {
    pub fn new(view: View, engine: Arc<SqlEngine>) -> Self {
        Self { stores: !view.lake().is_read_only(), view, engine, unstored: Arc::default(), reads: Arc::default() }
    }

    /// The same statement, without what its transaction has written.
    pub fn committed(&self) -> Self {
        // A handle that cannot write has written nothing, and nothing but the statement keeps what it computes.
        let unstored = if self.view.lake().is_read_only() { self.unstored.clone() } else { Arc::default() };
        Self { unstored, reads: self.reads.clone(), ..Self::new(self.view.committed(), self.engine.clone()) }
    }

    pub fn record_read(&self, version: &DatasetVersion, filter: Option<RowFilter>) {
        self.reads.0.lock().push((version.clone(), filter));
    }

    /// The files of a version, which is computed first if need be.
    pub async fn stored(&self, version: &DatasetVersion) -> Result<Snapshot> {
        if version.version.stored().is_none() && !version.is_virtual() {
            self.view.materialize(version, self.engine.clone()).await.in_lake()?;
        }
        self.view.snapshot(version).await.in_lake()
    }

    /// The rows of a version, which are in a temporary file if it is not to be stored.
    pub async fn rows(self: &Arc<Self>, version: &DatasetVersion) -> Result<Snapshot> {
        if self.view.lake().is_read_only() {
            return Box::pin(crate::unstored::snapshot(self, version)).await;
        }
        self.view.read(version, self.engine.clone()).await.in_lake()
    }

    pub fn may_store(&self, version: &DatasetVersion) -> bool {
        self.stores && !version.is_pending() && !version.is_virtual()
    }
}

type QueryKey = (String, DateTime<Utc>);

/// The scopes of the queries in a context that Depot does not drive.
///
/// DataFusion looks tables up one by one, and may keep them in a view or a data frame for long. So
/// a table takes its commit only when it is scanned, and shares it with the rest of that query.
#[derive(Debug)]
pub(crate) struct Scopes {
    pub lake: Lake,
    pub engine: Arc<SqlEngine>,
    running: tokio::sync::Mutex<HashMap<QueryKey, Weak<Scope>>>,
}

impl Scopes {
    pub fn new(lake: Lake) -> Self {
        Self { lake, engine: Arc::default(), running: tokio::sync::Mutex::default() }
    }

    pub async fn latest(&self) -> Result<Scope> {
        Ok(Scope::new(self.lake.view().await.in_lake()?, self.engine.clone()))
    }

    /// The scope of the query that `state` is planning. It lasts as long as that query's plan.
    pub async fn of_query(&self, state: &dyn Session) -> Result<Arc<Scope>> {
        let Some(started) = state.execution_props().query_execution_start_time else {
            return Ok(Arc::new(self.latest().await?));
        };
        let (key, mut running) = ((state.session_id().to_owned(), started), self.running.lock().await);
        if let Some(scope) = running.get(&key).and_then(Weak::upgrade) {
            return Ok(scope);
        }
        running.retain(|_, scope| scope.strong_count() > 0);
        let scope = Arc::new(self.latest().await?);
        running.insert(key, Arc::downgrade(&scope));
        Ok(scope)
    }
}
