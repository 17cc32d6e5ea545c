//! The transactions that clients have open between their requests. Each is its user's alone, and has a time to end by.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use datafusion::physical_plan::streaming::PartitionStream;
use depot_core::Lake;
use depot_datafusion::{CommitOptions, Output, Session, is_rollback};
use parking_lot::Mutex;
use rand::{Rng, SeedableRng};
use tokio::sync::OwnedMutexGuard;
use tokio::time::Instant;

use crate::Service;
use crate::api::{Failure, Result};

const MOST_FOR_A_USER: usize = 64;

struct Open {
    user: String,
    ends: Instant,
    session: Arc<tokio::sync::Mutex<Session>>,
}

#[derive(Default)]
pub(crate) struct Transactions(Mutex<HashMap<String, Open>>);

/// Where a request leaves its client: in the transaction with an id, or in none. Unset, nothing has changed.
pub(crate) type Standing = OnceLock<Option<String>>;

pub(crate) struct Statements<'a> {
    pub text: &'a str,
    pub transaction: Option<&'a str>,
    pub options: CommitOptions,
    pub given: Option<Arc<dyn PartitionStream>>,
}

pub(crate) fn new_id() -> String {
    format!("{:032x}", rand::rngs::StdRng::from_os_rng().random::<u128>())
}

fn ended() -> Failure {
    let failure = Failure::new("LeaseLapsed", "the transaction has ended, or its time ran out and it was rolled back");
    failure.with_hint("start again with BEGIN")
}

impl Transactions {
    /// Waits for any other request that is using it.
    pub async fn resume(&self, lake: &Lake, id: &str) -> Result<OwnedMutexGuard<Session>, Failure> {
        let is_usable = |it: &&Open| it.user == lake.user() && Instant::now() < it.ends;
        let session = self.0.lock().get(id).filter(is_usable).map(|it| it.session.clone());
        Some(session.ok_or_else(ended)?.lock_owned().await).filter(|it| it.in_transaction()).ok_or_else(ended)
    }

    fn park(&self, user: &str, session: Session, time: Duration) -> Result<String, Failure> {
        let (id, mut all) = (new_id(), self.0.lock());
        if all.values().filter(|it| it.user == user).count() >= MOST_FOR_A_USER {
            // Not TooMany, which says that nothing was run.
            return Err(Failure::new("OverQuota", format!("{user} has {MOST_FOR_A_USER} transactions open already")));
        }
        let ends = Instant::now() + time.min(Duration::from_secs(365 * 86_400));
        all.insert(id.clone(), Open { user: user.to_owned(), ends, session: Arc::new(session.into()) });
        Ok(id)
    }

    pub fn count(&self) -> usize {
        self.0.lock().len()
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }

    pub async fn keep_expiring(&self) {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            self.0.lock().retain(|_, it| Instant::now() < it.ends);
        }
    }
}

async fn run(session: &mut Session, statements: Statements<'_>) -> Result<Output> {
    session.set_given(statements.given)?;
    let output = session.execute_all(statements.text).await;
    session.set_given(None)?;
    Ok(output?)
}

impl Service {
    /// Runs statements in a new session, or in the transaction that they name.
    pub async fn execute(&self, lake: &Lake, statements: Statements<'_>, standing: &Standing) -> Result<Output> {
        let Some(id) = statements.transaction else {
            let mut session = self.sessions.session(lake);
            session.set_commit_options(statements.options.clone());
            let output = run(&mut session, statements).await?;
            let time = self.gate.limits.transaction_time;
            let id =
                session.in_transaction().then(|| self.transactions.park(lake.user(), session, time)).transpose()?;
            standing.get_or_init(|| id);
            return Ok(output);
        };
        let mut session = match self.transactions.resume(lake, id).await {
            Err(_) if is_rollback(statements.text) => {
                standing.get_or_init(|| None);
                return Ok(Output::Done);
            }
            session => session?,
        };
        let output = run(&mut session, statements).await;
        if standing.get_or_init(|| session.in_transaction().then(|| id.to_owned())).is_none() {
            self.transactions.0.lock().remove(id);
        }
        output
    }
}
