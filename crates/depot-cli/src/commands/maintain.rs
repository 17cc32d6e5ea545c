//! `depot maintain`.

use std::time::Duration;

use depot_core::units::{format_duration, parse_duration};
use depot_core::{Maintainer, Scheduler};
use depot_datafusion::listings;
use depot_discover::Refiner;

use crate::app::{App, count};
use crate::report::{Failure, Result};

/// How long a single pass may profile datasets, and how long compare them.
const REFINING: Duration = Duration::from_secs(30);

/// Keep schedules, and publish, collect, evict, compact and profile, again and again
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Make one pass and exit, with 1 if a job failed
    #[arg(long)]
    once: bool,
    /// The pause between two passes; schedules are kept all the while
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse_duration, conflicts_with = "once")]
    every: Duration,
    /// Make no profiles and compare no datasets
    #[arg(long)]
    no_discovery: bool,
}

pub async fn run(app: &App, args: Args) -> Result<()> {
    // Any job can be dropped where it is: a commit that it has begun is finished, and its other files are deleted.
    super::until_stopped(work(app, &args)).await
}

async fn work(app: &App, args: &Args) -> Result<()> {
    let lake = app.lake().await?;
    let (mut maintainer, mut scheduler) = (Maintainer::new(lake), Scheduler::new(lake, app.session().await?.engine()));
    if args.once {
        let jobs = [scheduler.pass().await?, maintainer.pass().await?].concat();
        if !args.no_discovery
            && let [profiled, compared] = Refiner::new(lake).pass(REFINING).await?
            && profiled + compared > 0
        {
            tracing::info!(task = "discover", "datasets profiled: {profiled}, compared: {compared}");
        }
        if !app.is_for_people() {
            app.listing(listings::jobs(&jobs)?).await?;
        }
        return match jobs.iter().filter(|job| job.failed).count() {
            0 => Ok(()),
            failed => Err(Failure::invalid(format!("{} failed", count(failed as u64, "job")))
                .with_hint("system.jobs says why")
                .into()),
        };
    }
    tracing::info!("maintaining {}, with {} between passes", lake.location(), format_duration(args.every));
    // In a task of its own, so that no pass holds up a schedule.
    let mut schedules = tokio::task::JoinSet::new();
    schedules.spawn(scheduler.run());
    let mut refiner = tokio::task::JoinSet::new();
    if !args.no_discovery {
        refiner.spawn(Refiner::new(lake).run(args.every));
    }
    tokio::select! {
        outcome = maintainer.run(args.every) => Ok(outcome?),
        Some(ended) = schedules.join_next() => Ok(ended??),
    }
}
