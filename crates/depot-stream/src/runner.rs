//! Running the streams of a lake: a consumer for each topic, and the expiry of old rows.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use depot_core::{Dataset, DatasetId, DatasetName, Lake, describe};
use depot_datafusion::{Session, SqlEvaluator, plain_error};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep};

use crate::Result;
use crate::define::find;
use crate::kafka::{Ended, consume};
use crate::window::Taken;

/// How often it looks for streams that are new, or no longer paused.
const LOOK: Duration = Duration::from_millis(500);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(30);
/// A pass that is to end gives up on a stream after this many failures in a row that took no message.
const TRIES: u32 = 3;

/// Runs streams. Any number may run the same ones, and any may be stopped at any time.
#[derive(Debug)]
pub struct StreamRunner {
    lake: Lake,
    /// With none, all that there are or will be.
    only: Vec<DatasetId>,
}

impl StreamRunner {
    /// `lake` is the operator's handle. With no names, it runs every stream.
    pub async fn new(lake: &Lake, names: &[DatasetName]) -> Result<Self> {
        lake.require_operator("run streams")?;
        if lake.is_read_only() || lake.branch_name() != depot_core::MAIN_BRANCH {
            return Err("streams run on main, with a handle that can write".into());
        }
        lake.set_default_evaluator(Arc::new(SqlEvaluator::default()));
        let mut only = Vec::new();
        for name in names {
            only.push(find(lake, name).await?.0.id);
        }
        Ok(Self { lake: lake.clone(), only })
    }

    async fn streams(&self) -> Result<Vec<Dataset>> {
        let mut all = self.lake.view().await?.streams().await?;
        all.retain(|it| self.only.is_empty() || self.only.contains(&it.id));
        Ok(all)
    }

    /// Takes what each topic has, deletes what has expired, and says how each stream went.
    pub async fn catch_up(&self) -> Result<Vec<(DatasetName, Result<Taken>)>> {
        let each = self.streams().await?.into_iter().map(async |dataset| {
            let taken = keep_consuming(self.lake.clone(), dataset.clone(), true).await;
            let expired = expire(&self.lake, &dataset).await;
            (dataset.name, taken.and_then(|taken| expired.map(|()| taken)))
        });
        Ok(futures::future::join_all(each).await)
    }

    /// Runs until it is dropped, or the lake is closed. A stream that fails is tried again, and holds up no other.
    pub async fn run(self) -> Result<()> {
        let (mut tasks, mut running) = (JoinSet::new(), HashMap::<(DatasetId, bool), AbortHandle>::new());
        loop {
            while tasks.try_join_next().is_some() {}
            running.retain(|_, task| !task.is_finished());
            let streams = match self.streams().await {
                Err(error)
                    if depot_core::Error::find(error.as_ref())
                        .is_some_and(|it| it.kind() == depot_core::ErrorKind::Invalid) =>
                {
                    return Err(error);
                }
                found => {
                    found.inspect_err(|error| tracing::error!("cannot look for streams: {}", describe(error.as_ref())))
                }
            };
            for dataset in streams.unwrap_or_default() {
                let Some(stream) = &dataset.stream else { continue };
                if stream.topic.is_some() && !stream.paused {
                    let consuming = keep_consuming(self.lake.clone(), dataset.clone(), false);
                    running.entry((dataset.id, true)).or_insert_with(|| tasks.spawn(async { drop(consuming.await) }));
                }
                if let Some(millis) = stream.retain_millis {
                    let (lake, dataset) = (self.lake.clone(), dataset.clone());
                    running
                        .entry((dataset.id, false))
                        .or_insert_with(|| tasks.spawn(expire_and_rest(lake, dataset, millis)));
                }
            }
            sleep(LOOK).await;
        }
    }
}

async fn keep_consuming(lake: Lake, dataset: Dataset, once: bool) -> Result<Taken> {
    let (mut total, mut failures) = (Taken::default(), 0);
    tracing::debug!(stream = %dataset.name, "consuming");
    loop {
        let (before, started) = (total, Instant::now());
        match consume(&lake, dataset.id, once, &mut total).await {
            Ok(Ended::Done) => return Ok(total),
            Ok(Ended::Outdated) => {}
            Err(error) => {
                failures =
                    if total == before && (once || started.elapsed() < 2 * LAST_RETRY) { failures + 1 } else { 1 };
                if once && failures >= TRIES {
                    return Err(error);
                }
                tracing::error!(stream = %dataset.name, "{}", describe(error.as_ref()));
                sleep((FIRST_RETRY * (1 << failures.min(10))).min(LAST_RETRY)).await;
            }
        }
    }
}

/// A row outlives its time by a tenth of the retention at most, and by no more than ten minutes.
async fn expire_and_rest(lake: Lake, dataset: Dataset, millis: u64) {
    if let Err(error) = expire(&lake, &dataset).await {
        tracing::error!(stream = %dataset.name, "cannot delete its old rows: {}", describe(error.as_ref()));
    }
    sleep(Duration::from_millis((millis / 10).min(600_000))).await;
}

async fn expire(lake: &Lake, dataset: &Dataset) -> Result<()> {
    let Some((stream, millis)) = dataset.stream.as_ref().and_then(|it| Some((it, it.retain_millis?))) else {
        return Ok(());
    };
    let limit = lake.now().minus(Duration::from_millis(millis)).0;
    let dead_letters = lake.view().await?.dataset_with_id(stream.dead_letters).await?;
    let mut session = Session::new(lake);
    session.set_commit_options(depot_datafusion::CommitOptions::new(Some("past the stream's retention".into()), None));
    // The stream is first, so that its rows expire even if the other table has lost its time.
    let tables = [dataset].into_iter().chain(dead_letters.iter().filter(|it| it.owner == dataset.owner));
    for table in tables.filter(|_| limit > 0) {
        let time = format!("arrow_cast({limit}, 'Timestamp(Microsecond, Some(\"UTC\"))')");
        let statement =
            format!("DELETE FROM {} WHERE {} < {time}", table.name.quoted(), depot_core::Stream::TIME_COLUMN);
        session.sql(&statement).await.map_err(|error| plain_error(&error))?;
    }
    Ok(())
}
