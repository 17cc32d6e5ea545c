//! What a follower is given to get from one version to the next.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray, new_null_array};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use depot_core::{DatasetKind, DatasetVersion, FieldIds, InputChange, RowChange, Schema, Snapshot, fit_rows};
use futures::stream::BoxStream;
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use tokio::sync::OnceCell;

use super::flat::{self, Flat, Rows};
use crate::changes::labelled;
use crate::error::InLake;
use crate::execute::execute;
use crate::joins::has_join;
use crate::scope::Scope;
use crate::unstored::schema_of;

pub(super) type Batches = BoxStream<'static, Result<RecordBatch>>;

/// A version, in a view that keeps it readable.
#[derive(Debug)]
pub(super) struct Stop {
    pub scope: Arc<Scope>,
    pub version: DatasetVersion,
    flat: OnceCell<Flat>,
    rows: OnceCell<Snapshot>,
}

/// Gives rows the columns `_change` and `_version`.
#[derive(Clone)]
struct Labels {
    shown: Arc<Schema>,
    plain: SchemaRef,
    labelled: SchemaRef,
    version: i64,
}

impl Labels {
    async fn of(stop: &Stop) -> Result<Self> {
        let shown = Arc::new(schema_of(&stop.scope, &stop.version).await?.relaxed());
        let (plain, labelled) = (shown.to_arrow(FieldIds::Without), labelled(&shown, &["_change", "_version"])?);
        Ok(Self { shown, plain, labelled, version: stop.version.version.number.0 })
    }

    fn put(&self, mut columns: Vec<ArrayRef>, rows: usize, change: &str) -> Result<RecordBatch> {
        columns.push(Arc::new(StringArray::new_repeated(change, rows)));
        columns.push(Arc::new(Int64Array::from_value(self.version, rows)));
        Ok(RecordBatch::try_new(self.labelled.clone(), columns)?)
    }

    fn on(&self, rows: &RecordBatch, change: RowChange) -> Result<RecordBatch> {
        let rows = fit_rows(rows, &self.shown, &self.plain).in_lake()?;
        self.put(rows.columns().to_vec(), rows.num_rows(), &change.to_string())
    }

    fn on_all(&self, batches: Batches, change: RowChange) -> Batches {
        let this = self.clone();
        batches
            .try_filter(|rows| std::future::ready(rows.num_rows() > 0))
            .map(move |rows| this.on(&rows?, change))
            .boxed()
    }

    /// As many rows that say `reset`.
    fn resets(&self, rows: usize) -> Batches {
        let nulls = self.plain.fields().iter().map(|field| new_null_array(field.data_type(), rows)).collect();
        futures::stream::iter([self.put(nulls, rows, "reset")]).boxed()
    }
}

impl Stop {
    pub fn new(scope: Arc<Scope>, version: DatasetVersion) -> Self {
        Self { scope, version, flat: OnceCell::new(), rows: OnceCell::new() }
    }

    async fn flat(&self) -> Result<&Flat> {
        self.flat.get_or_try_init(|| Flat::of(&self.scope, &self.version)).await
    }

    async fn rows(&self) -> Result<&Snapshot> {
        self.rows.get_or_try_init(|| self.scope.rows(&self.version)).await
    }

    /// One partition keeps the order of the rows.
    fn run(&self, plan: LogicalPlan) -> Batches {
        let mut state = self.scope.engine.state_at(self.version.version.created.time);
        state.config_mut().options_mut().execution.target_partitions = 1;
        async move { execute(&state, &plan).await }.try_flatten_stream().boxed()
    }

    /// Whether another query makes its rows than makes those of `other`.
    pub async fn is_redefined_from(&self, other: &Stop) -> bool {
        match (self.flat().await, other.flat().await) {
            (Ok(one), Ok(other)) => one.definitions != other.definitions,
            (own, _) => own.is_ok(),
        }
    }

    /// No rows, with the columns that they would have.
    pub async fn columns(&self) -> Result<Batches> {
        Ok(Labels::of(self).await?.resets(0))
    }

    /// All its rows, after one that says `reset` if the follower has others.
    pub async fn whole(&self, is_restated: bool) -> Result<Batches> {
        let (labels, flat) = (Labels::of(self).await?, self.flat().await?);
        let rows = if flat.passes_rows_on()? {
            let mut leaves = Rows::new();
            for (id, leaf) in flat.leaves.iter().filter(|_| !has_join(&flat.plan).unwrap_or(true)) {
                leaves.insert(*id, self.scope.rows(leaf).await?);
            }
            self.run(flat::in_order(flat.plan.clone(), &leaves)?)
        } else {
            self.rows().await?.batches_in_order().map(InLake::in_lake).boxed()
        };
        Ok(labels.resets(is_restated.into()).chain(labels.on_all(rows, RowChange::Insert)).boxed())
    }

    /// What has changed since `before`. With `restates`, any new definition gives all the rows again.
    pub async fn since(&self, before: &Stop, restates: bool) -> Result<Batches> {
        let (labels, old, new) = (Labels::of(self).await?, before.flat().await?, self.flat().await?);
        let is_redefined = old.definitions != new.definitions;
        if is_redefined {
            let sources = flat::drivers(&new.plan);
            let has_same_sources = !sources.is_empty() && sources == flat::drivers(&old.plan);
            if restates || !(has_same_sources && old.passes_rows_on()? && new.passes_rows_on()?) {
                return self.whole(true).await;
            }
        }
        if let Some([removed, added]) = self.through_leaves(before).await? {
            let side = |rows: Rows, change| match rows.is_empty() {
                true => Result::<_>::Ok(futures::stream::empty().boxed()),
                false => Ok(labels.on_all(self.run(flat::of_rows(&new.plan, &rows)?), change)),
            };
            return Ok(side(removed, RowChange::Delete)?.chain(side(added, RowChange::Insert)?).boxed());
        }
        if is_redefined || !labels.shown.can_read(schema_of(&before.scope, &before.version).await?.as_ref()) {
            return self.whole(true).await;
        }
        let changes = self.rows().await?.changes_since(Some(before.rows().await?), &labels.shown);
        Ok(changes.map(move |changed| changed.in_lake().and_then(|it| labels.on(&it.rows, it.change))).boxed())
    }

    /// The rows that its leaves have lost and gained, if its own changes follow from those alone.
    async fn through_leaves(&self, before: &Stop) -> Result<Option<[Rows; 2]>> {
        let (old, new) = (before.flat().await?, self.flat().await?);
        let pairs = new.leaves.iter().filter_map(|(id, leaf)| Some((old.leaves.get(id)?, leaf)));
        let pairs: Vec<_> = pairs.filter(|(earlier, leaf)| earlier.key() != leaf.key()).collect();
        let changed: BTreeSet<_> = pairs.iter().map(|(_, leaf)| leaf.dataset.id).collect();
        let is_raw = pairs.iter().any(|(_, leaf)| leaf.dataset.kind == DatasetKind::Raw);
        if !old.is_open || !new.is_open || is_raw || !flat::is_linear(&new.plan, &changed)? {
            return Ok(None);
        }
        let mut sides = [Rows::new(), Rows::new()];
        for (earlier, leaf) in pairs {
            let (earlier, later) = (before.scope.rows(earlier).await?, self.scope.rows(leaf).await?);
            if !later.schema().relaxed().can_read(earlier.schema()) {
                return Ok(None);
            }
            let change = InputChange::between(earlier, later).await.in_lake()?;
            for (side, rows) in sides.iter_mut().zip([change.removed, change.added]) {
                side.extend((rows.rows() > 0).then_some((leaf.dataset.id, rows)));
            }
        }
        Ok(Some(sides))
    }
}
