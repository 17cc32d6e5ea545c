//! Following a dataset: its rows, and then what each commit changes, in the order of the commits.
//!
//! Each version is worked out from its own definition, so a redefinition takes effect at its commit and no other. A
//! follower holds the last version that it delivered, and garbage collection spares that.

mod changes;
mod cursor;
mod flat;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::plan_err;
use datafusion::error::Result;
use depot_core::{At, CommitId, Commits, DatasetName, DatasetVersion, ErrorKind, Lake, Selector, Timestamp};
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};

use self::changes::{Batches, Stop};
pub use self::cursor::Cursor;
use self::cursor::last_erasure;
use crate::SqlEngine;
use crate::error::InLake;
use crate::scope::Scope;

/// While only other datasets change, a follower holds back garbage collection for at most this long.
const LONGEST_HOLD: Duration = Duration::from_secs(10);

/// Where [`Session::follow`](crate::Session::follow) starts and ends.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct FollowOptions {
    /// Leave out what has been delivered up to here.
    pub after: Option<Cursor>,
    /// Without a cursor, leave out the rows that the dataset has at the start.
    pub changes_only: bool,
    /// End on reaching the newest version.
    pub once: bool,
    /// Give all rows again after any redefinition, and not only after that of an aggregate.
    pub restate: bool,
}

/// What a follower is given.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Followed {
    /// The columns of one version, then `_change` and `_version`. The first batch has no rows.
    ///
    /// `_change` is `insert`, `delete`, `update_before`, `update_after`, or `reset`: all earlier rows are void.
    Rows(RecordBatch),
    /// All the rows up to here have been given.
    Reached(Cursor),
}

/// What [`Session::follow`](crate::Session::follow) delivers. Dropping it ends the following.
pub type Following = BoxStream<'static, Result<Followed>>;

struct Follower {
    lake: Lake,
    engine: Arc<SqlEngine>,
    options: FollowOptions,
    commits: Commits,
    last: Stop,
    /// When the view of `last` was taken.
    held: Timestamp,
    erased: CommitId,
    /// The versions after it that a look has found.
    next: VecDeque<Stop>,
}

pub(crate) fn start(
    lake: Lake,
    engine: Arc<SqlEngine>,
    name: DatasetName,
    options: FollowOptions,
) -> BoxFuture<'static, Result<Following>> {
    Box::pin(async move {
        let (commits, view) = (lake.commits().in_lake()?, lake.view().await.in_lake()?);
        let at = options.after.map_or(At::Newest, |cursor| At::Version(cursor.version));
        let of = options.after.and_then(|cursor| cursor.of);
        if let Some((id, _)) = of
            && id != view.dataset(&name).await.in_lake()?.dataset.id
        {
            return plan_err!("this cursor is of another dataset than the one that is now named {name}");
        }
        let (version, is_lost) = match view.resolve(&Selector { name: name.clone(), at }).await {
            Err(error) if error.kind() == ErrorKind::Collected && options.after.is_some() => {
                (view.resolve(&name.into()).await.in_lake()?, true)
            }
            found => (found.in_lake()?, false),
        };
        version.refuse_raw().in_lake()?;
        let erased = of.filter(|_| !is_lost).map_or(last_erasure(&version), |(_, erased)| erased);
        let last = Stop::new(Arc::new(Scope::new(view, engine.clone())), version);
        let first = match is_lost || options.after.is_none() && !options.changes_only {
            true => last.columns().await?.chain(last.whole(is_lost).await?.try_filter(has_rows)).boxed(),
            false => last.columns().await?,
        };
        let follower =
            Follower { held: lake.now(), lake, engine, options, commits, last, erased, next: VecDeque::new() };
        let first = follower.deliver(first);
        // Nothing comes after an error, least of all a cursor.
        let all = futures::stream::try_unfold((follower, first), |(mut follower, mut current)| async move {
            loop {
                let rows = match current.try_next().await {
                    Ok(Some(item)) => return Ok(Some((item, (follower, current)))),
                    Ok(None) => match follower.advance().await? {
                        Some(rows) => rows,
                        None => return Ok(None),
                    },
                    Err(error) => follower.pass_over().await.ok().flatten().ok_or(error)?,
                };
                current = follower.deliver(rows.try_filter(has_rows).boxed());
            }
        });
        Ok(all.boxed())
    })
}

fn has_rows(batch: &RecordBatch) -> std::future::Ready<bool> {
    std::future::ready(batch.num_rows() > 0)
}

impl Follower {
    fn deliver(&self, rows: Batches) -> Following {
        let DatasetVersion { dataset, version, .. } = &self.last.version;
        let cursor = Cursor { version: version.number, of: Some((dataset.id, self.erased)) };
        rows.map_ok(Followed::Rows).chain(futures::stream::iter([Ok(Followed::Reached(cursor))])).boxed()
    }

    /// Waits for the next version, and gives what leads to it.
    fn advance(&mut self) -> BoxFuture<'_, Result<Option<Batches>>> {
        Box::pin(async move {
            loop {
                if let Some(next) = self.next.pop_front() {
                    let rows = next.since(&self.last, self.options.restate).await;
                    self.last = next;
                    return Ok(Some(rows.unwrap_or_else(|error| futures::stream::iter([Err(error)]).boxed())));
                }
                if let Some(restated) = self.look().await? {
                    return Ok(Some(restated));
                }
                match self.next.is_empty() {
                    true if self.options.once => return Ok(None),
                    true => self.commits.wait().await.in_lake()?,
                    false => {}
                }
            }
        })
    }

    /// After a version has failed: all the rows of the newest one, if the definition has been changed since.
    fn pass_over(&mut self) -> BoxFuture<'_, Result<Option<Batches>>> {
        Box::pin(async move {
            let (view, failed) = (self.lake.view().await.in_lake()?, self.last.version.dataset.id);
            let Some(dataset) = view.dataset_with_id(failed).await.in_lake()? else { return Ok(None) };
            let version = view.resolve(&dataset.name.into()).await.in_lake()?;
            let newest = Stop::new(Arc::new(Scope::new(view, self.engine.clone())), version);
            if newest.version.dataset.id != failed
                || newest.version.key() == self.last.version.key()
                || !newest.is_redefined_from(&self.last).await
            {
                return Ok(None);
            }
            (self.erased, self.held, self.next) = (last_erasure(&newest.version), self.lake.now(), VecDeque::new());
            self.last = newest;
            self.last.whole(true).await.map(Some)
        })
    }

    /// Finds the next versions. After an erasure it gives all the rows that remain instead.
    async fn look(&mut self) -> Result<Option<Batches>> {
        let (view, now) = (self.lake.view().await.in_lake()?, self.lake.now());
        let versions = view.versions_after(&self.last.version).await.in_lake()?;
        let dataset = match versions.first() {
            Some(next) => Some(next.dataset.as_ref().clone()),
            None => view.dataset_with_id(self.last.version.dataset.id).await.in_lake()?,
        };
        let erased =
            dataset.as_ref().and_then(|it| it.erased).filter(|it| *it > self.erased && *it <= view.head().commit);
        // Each has a scope of its own, since that keeps what is computed in it.
        let stop = |version| Stop::new(Arc::new(Scope::new(view.clone(), self.engine.clone())), version);
        let is_stale = now > self.held.plus(LONGEST_HOLD) && view.head() != self.last.scope.view.head();
        if let Some(dataset) = dataset.filter(|_| erased.is_some() || is_stale && versions.is_empty())
            && let Some(newest) = view.find(&dataset.name).await.in_lake()?.and_then(|it| it.version().ok())
            && newest.dataset.id == dataset.id
        {
            (self.last, self.held) = (stop(newest), now);
            let Some(erased) = erased else { return Ok(None) };
            self.erased = erased;
            return self.last.whole(true).await.map(Some);
        }
        self.held = if versions.is_empty() { self.held } else { now };
        self.next = versions.into_iter().map(stop).collect();
        Ok(None)
    }
}
