//! The history of maintenance. Like the leases beside it, it waits for no writer and is not published.

use depot_format::{DatasetName, Timestamp};
use serde::{Deserialize, Serialize};

use crate::txn::Part;
use crate::value::{json, sql};
use crate::{Catalog, Result};

const MOST_JOBS: i64 = 10_000;

/// One piece of work that maintenance did or tried.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Job {
    /// `publish`, `gc`, `compact` or `materialize`.
    pub task: String,
    /// The dataset that it compacted or computed. Absent for work on the whole lake.
    pub dataset: Option<DatasetName>,
    /// The name of the branch on which it compacted. Absent for the other tasks.
    pub branch: Option<String>,
    /// The user whose handle ran it.
    pub user: String,
    /// When it began, by the clock of that handle.
    pub started: Timestamp,
    /// When it ended, well or not.
    pub finished: Timestamp,
    /// It ended with an error, which `detail` gives.
    pub failed: bool,
    /// What it did, or why it failed.
    pub detail: String,
}

impl Job {
    #[doc(hidden)]
    pub fn new(task: &str, user: &str, started: Timestamp) -> Self {
        let (task, user) = (task.to_owned(), user.to_owned());
        Self {
            task,
            dataset: None,
            branch: None,
            user,
            started,
            finished: started,
            failed: false,
            detail: String::new(),
        }
    }
}

impl Catalog {
    /// Adds a job under a random `id`, and forgets the oldest beyond the most that are kept.
    pub async fn add_job(&self, id: i64, job: &Job) -> Result<()> {
        let mut txn = self.begin(Part::Leases).await?;
        txn.write(sql!(
            "INSERT INTO depot_jobs (id, started, record) VALUES ($1, $2, $3)",
            id,
            job.started,
            json(job)?
        ));
        txn.write(sql!(
            "DELETE FROM depot_jobs WHERE started < (SELECT started FROM depot_jobs ORDER BY started DESC LIMIT 1 OFFSET $1)",
            MOST_JOBS - 1,
        ));
        txn.commit().await
    }

    /// Oldest first.
    pub async fn jobs(&self) -> Result<Vec<Job>> {
        self.connect(Part::Leases).await?.records(sql!("SELECT record FROM depot_jobs ORDER BY started")).await
    }
}
