//! The audit trail. Rows are added, and removed only for their age.

use depot_format::{CommitId, DatasetId, DatasetName, Timestamp, VersionNumber};
use serde::{Deserialize, Serialize};

use crate::txn::Part;
use crate::value::{Statement, Value, json, sql};
use crate::{Catalog, Result, Txn};

/// One thing that someone did.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct AuditEvent {
    /// When it happened. For a change, that is the time of its commit.
    pub time: Timestamp,
    /// The name of the user who did it.
    pub actor: String,
    /// A verb, such as `create`, `share` or `read`.
    pub action: String,
    /// With the name that it had then.
    pub dataset: Option<(DatasetId, DatasetName)>,
    /// The version of that dataset, for an action on one, such as a read, a write or a pin.
    pub version: Option<VersionNumber>,
    /// The commit that did it. Absent for a read, and for making or revoking a token.
    pub commit: Option<CommitId>,
    /// More about it, for people to read. It may be empty.
    pub detail: String,
}

impl AuditEvent {
    #[doc(hidden)]
    pub fn new(time: Timestamp, actor: &str, action: &str, detail: String) -> Self {
        let (actor, action) = (actor.to_owned(), action.to_owned());
        Self { time, actor, action, dataset: None, version: None, commit: None, detail }
    }

    fn insert(&self, query: &'static str, place: i64) -> Result<Statement> {
        let dataset = self.dataset.as_ref().map_or(DatasetId(0), |it| it.0);
        Ok(sql!(query, self.time, place, self.actor.as_str(), dataset, json(self)?))
    }
}

/// Which events to find.
#[derive(Debug, Clone)]
pub struct AuditSearch {
    pub since: Timestamp,
    pub before: Timestamp,
    pub actor: Option<String>,
    pub dataset: Option<DatasetId>,
    /// If given, only what this user did and what was done to these datasets.
    pub within: Option<(String, Vec<DatasetId>)>,
    pub limit: u64,
}

macro_rules! search {
    ($table:literal) => {
        concat!(
            "SELECT record FROM ",
            $table,
            " WHERE event_time >= $1 AND event_time < $2 AND ($3 = '' OR actor = $3) \
             AND (CAST($4 AS BIGINT) = 0 OR dataset = $4) AND ($5 = '' OR actor = $5 OR dataset = ANY($6)) \
             ORDER BY event_time DESC, place DESC LIMIT $7"
        )
    };
}

impl Txn {
    /// `place` orders the events of one moment, and must differ between them.
    pub fn add_event(&mut self, event: &AuditEvent, place: i64) -> Result<()> {
        self.write(event.insert("INSERT INTO depot_audit VALUES ($1, $2, $3, $4, $5)", place)?);
        Ok(())
    }
}

impl Catalog {
    /// [`Txn::add_event`] for a read. It waits for no writer and no sync.
    pub async fn add_read(&self, event: &AuditEvent, place: i64) -> Result<()> {
        self.change_leases([event.insert("INSERT INTO depot_reads VALUES ($1, $2, $3, $4, $5)", place)?])
            .await
            .map(drop)
    }

    /// The latest events that match, oldest first.
    pub async fn events(&self, search: &AuditSearch) -> Result<Vec<AuditEvent>> {
        let (user, ids) = search.within.clone().unwrap_or_default();
        let (actor, ids) = (search.actor.as_deref().unwrap_or(""), Value::Ints(ids.iter().map(|id| id.0).collect()));
        let (dataset, mut events) = (search.dataset.unwrap_or_default(), Vec::<AuditEvent>::new());
        for (part, query) in [(Part::Leases, search!("depot_reads")), (Part::Main, search!("depot_audit"))] {
            let query =
                sql!(query, search.since, search.before, actor, dataset, user.as_str(), ids.clone(), search.limit);
            events.extend(self.connect(part).await?.records(query).await?);
        }
        events.reverse();
        events.sort_by_key(|event| event.time);
        let limit = usize::try_from(search.limit).unwrap_or(usize::MAX);
        Ok(events.split_off(events.len().saturating_sub(limit)))
    }

    pub async fn expire_events(&self, before: Timestamp) -> Result<()> {
        let parts = [
            (
                Part::Main,
                "SELECT place FROM depot_audit WHERE event_time < $1 LIMIT 1",
                "DELETE FROM depot_audit WHERE event_time < $1",
            ),
            (
                Part::Leases,
                "SELECT place FROM depot_reads WHERE event_time < $1 LIMIT 1",
                "DELETE FROM depot_reads WHERE event_time < $1",
            ),
        ];
        for (part, any, delete) in parts {
            if !self.connect(part).await?.rows(sql!(any, before)).await?.is_empty() {
                let mut txn = self.begin(part).await?;
                txn.write(sql!(delete, before));
                txn.commit().await?;
            }
        }
        Ok(())
    }
}
