//! Leases, and the claims of those who are computing a version. Neither waits for the commit lock.

use depot_format::{Attempt, CommitId, DatasetId, LeaseId, Timestamp, VersionNumber};

use crate::txn::Part;
use crate::value::{Row, Statement, sql};
use crate::{Catalog, Result, Txn};

/// What an open handle still uses. It counts until it is deleted, expired or not.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Lease {
    pub id: LeaseId,
    pub expires: Timestamp,
    pub oldest_commit: CommitId,
    /// Its write attempts with lower numbers have ended.
    pub oldest_attempt: i64,
}

fn all_leases() -> Statement {
    sql!("SELECT id, expires, oldest_commit, oldest_attempt FROM depot_leases")
}

fn lease(row: &mut Row) -> Result<Lease> {
    let (id, expires) = (LeaseId(row.int()?), Timestamp(row.int()?));
    Ok(Lease { id, expires, oldest_commit: CommitId(row.int()?), oldest_attempt: row.int()? })
}

impl Catalog {
    /// Runs statements in one unsynced transaction, and says whether the last returned a row.
    pub(crate) async fn change_leases<const N: usize>(&self, statements: [Statement; N]) -> Result<bool> {
        let (mut txn, mut returned) = (self.begin(Part::Leases).await?, false);
        for statement in statements {
            returned = !txn.rows(statement).await?.is_empty();
        }
        txn.commit().await?;
        Ok(returned)
    }

    pub async fn take_lease(&self, lease: Lease) -> Result<()> {
        let query = "INSERT INTO depot_leases (id, expires, oldest_commit, oldest_attempt) VALUES ($1, $2, $3, $4)";
        self.change_leases([sql!(query, lease.id, lease.expires, lease.oldest_commit, lease.oldest_attempt)]).await?;
        Ok(())
    }

    /// False if the lease is gone, in which case it stays gone.
    pub async fn renew_lease(&self, lease: Lease) -> Result<bool> {
        let query = "UPDATE depot_leases SET expires = $2, oldest_commit = $3, oldest_attempt = $4 \
             WHERE id = $1 RETURNING id";
        self.change_leases([sql!(query, lease.id, lease.expires, lease.oldest_commit, lease.oldest_attempt)]).await
    }

    pub async fn end_lease(&self, id: LeaseId) -> Result<()> {
        let claims = sql!("DELETE FROM depot_claims WHERE lease = $1", id);
        self.change_leases([claims, sql!("DELETE FROM depot_leases WHERE id = $1", id)]).await.map(drop)
    }

    pub async fn leases(&self) -> Result<Vec<Lease>> {
        self.connect(Part::Leases).await?.map(all_leases(), lease).await
    }

    /// Claims a version for an attempt, unless another attempt that is still alive has it.
    pub async fn claim(&self, dataset: DatasetId, version: VersionNumber, by: Attempt, now: Timestamp) -> Result<bool> {
        let abandoned = sql!(
            "DELETE FROM depot_claims WHERE dataset = $1 AND version = $2 AND NOT EXISTS (SELECT 1 FROM depot_leases l \
             WHERE l.id = depot_claims.lease AND l.expires > $3 AND l.oldest_attempt <= depot_claims.attempt)",
            dataset,
            version,
            now,
        );
        let insert = sql!(
            "INSERT INTO depot_claims (dataset, version, lease, attempt) VALUES ($1, $2, $3, $4) \
             ON CONFLICT DO NOTHING RETURNING dataset",
            dataset,
            version,
            by.lease,
            by.number,
        );
        self.change_leases([abandoned, insert]).await
    }

    pub async fn release_claim(&self, by: Attempt) -> Result<()> {
        let query = sql!("DELETE FROM depot_claims WHERE lease = $1 AND attempt = $2", by.lease, by.number);
        self.change_leases([query]).await.map(drop)
    }

    /// Tells those who wait how many rows the holder of a claim has computed.
    pub async fn report_progress(&self, by: Attempt, rows: u64) -> Result<()> {
        let query =
            sql!("UPDATE depot_claims SET done = $3 WHERE lease = $1 AND attempt = $2", by.lease, by.number, rows);
        self.change_leases([query]).await.map(drop)
    }

    /// How many rows of a version have been computed, if a live process is at it.
    pub async fn progress(&self, dataset: DatasetId, version: VersionNumber, now: Timestamp) -> Result<Option<u64>> {
        let query = "SELECT c.done FROM depot_claims c JOIN depot_leases l ON l.id = c.lease \
             WHERE c.dataset = $1 AND c.version = $2 AND l.expires > $3 AND l.oldest_attempt <= c.attempt";
        Ok(self.connect(Part::Leases).await?.map(sql!(query, dataset, version, now), Row::count).await?.pop())
    }

    /// The versions of a dataset that a live process is computing.
    pub async fn claimed(&self, dataset: DatasetId, now: Timestamp) -> Result<Vec<VersionNumber>> {
        let query = "SELECT c.version FROM depot_claims c JOIN depot_leases l ON l.id = c.lease \
             WHERE c.dataset = $1 AND l.expires > $2 AND l.oldest_attempt <= c.attempt";
        self.connect(Part::Leases).await?.map(sql!(query, dataset, now), |row| row.int().map(VersionNumber)).await
    }
}

impl Txn {
    /// The leases, for the holder of the commit lock, without which none is expired.
    pub async fn leases(&mut self) -> Result<Vec<Lease>> {
        if self.is_sqlite() { self.catalog.leases().await } else { self.map(all_leases(), lease).await }
    }

    /// Deletes the leases that have run out, and their claims. The caller holds the commit lock.
    pub async fn expire_leases(&mut self, now: Timestamp) -> Result<()> {
        let statements = [
            sql!("DELETE FROM depot_leases WHERE expires <= $1", now),
            sql!("DELETE FROM depot_claims WHERE lease NOT IN (SELECT id FROM depot_leases)"),
            sql!("DELETE FROM depot_workers WHERE lease NOT IN (SELECT id FROM depot_leases)"),
            sql!("DELETE FROM depot_requests WHERE lease IS NOT NULL AND lease NOT IN (SELECT id FROM depot_leases)"),
        ];
        if self.is_sqlite() {
            self.catalog.change_leases(statements).await?;
        } else {
            statements.into_iter().for_each(|statement| self.write(statement));
        }
        Ok(())
    }
}
