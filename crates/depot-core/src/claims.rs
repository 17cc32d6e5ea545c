//! Claims, by which processes keep out of each other's way, and running work again after a conflict.
//!
//! Work that keeps losing takes the **turn** on the dataset that it lost on: a claim on its version 0.
//! Other transactions that read before they write then hold back their commits to that dataset.
//! Whoever has a turn waits for no other, so turns cannot deadlock.

use std::sync::Arc;
use std::time::Duration;

use depot_format::{DatasetId, VersionNumber};

use crate::error::Cause;
use crate::lake::Shared;
use crate::lease::WriteAttempt;
use crate::{Error, Lake, Result, View};

const TRIES: u32 = 24;
const TRIES_WITHOUT_TURN: u32 = 2;
const TURN: VersionNumber = VersionNumber(0);

tokio::task_local! {
    static HAS_TURN: bool;
}

/// The right to compute a version, or to compact or commit to a dataset. Dropping it lets the next process have it.
pub(crate) struct Claim {
    view: View,
    pub attempt: Arc<WriteAttempt>,
}

impl Claim {
    pub async fn try_take(view: &View, dataset: DatasetId, version: VersionNumber) -> Result<Option<Self>> {
        let (shared, attempt) = (view.shared(), view.hold().attempt());
        let is_ours = shared.catalog.claim(dataset, version, attempt.id, shared.lease.now().await?).await?;
        Ok(is_ours.then(|| Claim { view: view.clone(), attempt }))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let (catalog, attempt) = (self.view.shared().catalog.clone(), self.attempt.id);
        // If this fails, the next heartbeat shows that the attempt has ended.
        self.view.shared().storage.chore(async move { drop(catalog.release_claim(attempt).await) });
    }
}

impl Lake {
    /// Runs `work`, and again after a conflict, a bounded number of times. It should begin a new
    /// transaction each time.
    pub async fn retrying<T, E, F>(&self, mut work: impl FnMut() -> F) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
        E: std::error::Error + 'static,
    {
        let (mut tries, mut turn) = (1, None::<(DatasetId, Claim)>);
        loop {
            let contested = match HAS_TURN.scope(turn.is_some(), work()).await {
                Err(error) if tries < TRIES => match Error::find(&error).map(Error::cause) {
                    Some(Cause::Conflict { read, .. }) => *read,
                    _ => return Err(error),
                },
                outcome => return outcome,
            };
            match contested.filter(|_| tries >= TRIES_WITHOUT_TURN) {
                Some(dataset) if turn.as_ref().is_none_or(|(held, _)| *held != dataset) => {
                    drop(turn.take());
                    // If the catalog has failed, the next try says so.
                    turn = self.take_turn(dataset).await.ok().map(|claim| (dataset, claim));
                }
                _ => self.pause().await,
            }
            tries += 1;
        }
    }

    pub(crate) async fn pause(&self) {
        self.shared.pause().await;
    }

    pub(crate) async fn try_turn(&self, dataset: DatasetId) -> Result<Option<Claim>> {
        Claim::try_take(&self.view().await?, dataset, TURN).await
    }

    pub(crate) async fn take_turn(&self, dataset: DatasetId) -> Result<Claim> {
        loop {
            if let Some(claim) = self.try_turn(dataset).await? {
                return Ok(claim);
            }
            self.pause().await;
        }
    }

    /// Waits while someone else has the turn on a dataset, unless this task has a turn of its own.
    pub(crate) async fn give_way(&self, dataset: DatasetId) -> Result<()> {
        if HAS_TURN.try_with(|has_turn| *has_turn).unwrap_or(false) {
            Ok(())
        } else {
            self.shared.give_way(dataset).await
        }
    }
}

impl Shared {
    async fn pause(&self) {
        tokio::time::sleep(Duration::from_micros(1000 + self.environment.random().unsigned_abs() % 9000)).await;
    }

    pub async fn is_turn_taken(&self, dataset: DatasetId) -> Result<bool> {
        Ok(self.catalog.claimed(dataset, self.lease.now().await?).await?.contains(&TURN))
    }

    pub async fn give_way(&self, dataset: DatasetId) -> Result<()> {
        while self.is_turn_taken(dataset).await? {
            self.pause().await;
        }
        Ok(())
    }
}
