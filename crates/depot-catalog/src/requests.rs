//! Workers, and the versions that they are asked for. A row that has a lease counts only while that lives.

use depot_format::{DatasetId, LeaseId, Timestamp, VersionNumber};

use crate::txn::Part;
use crate::value::{Row, sql};
use crate::{Catalog, Result};

/// A wish that a version be stored.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Request {
    pub id: i64,
    pub dataset: DatasetId,
    pub version: VersionNumber,
    pub asker: String,
}

impl Catalog {
    pub async fn add_worker(&self, lease: LeaseId) -> Result<()> {
        let query = sql!("INSERT INTO depot_workers (lease) VALUES ($1) ON CONFLICT DO NOTHING", lease);
        self.change_leases([query]).await.map(drop)
    }

    pub async fn remove_worker(&self, lease: LeaseId) -> Result<()> {
        self.change_leases([sql!("DELETE FROM depot_workers WHERE lease = $1", lease)]).await.map(drop)
    }

    /// How many are alive.
    pub async fn workers(&self, now: Timestamp) -> Result<u64> {
        let query = "SELECT count(*) FROM depot_workers w JOIN depot_leases l ON l.id = w.lease WHERE l.expires > $1";
        self.connect(Part::Leases).await?.row(sql!(query, now)).await?.count()
    }

    /// With no lease, it stays until a worker has dealt with it.
    pub async fn add_request(&self, request: &Request, lease: Option<LeaseId>, now: Timestamp) -> Result<()> {
        let query = "INSERT INTO depot_requests (id, lease, dataset, version, asked, asker) \
             VALUES ($1, $2, $3, $4, $5, $6)";
        let Request { id, dataset, version, asker } = request;
        self.change_leases([sql!(query, *id, lease, *dataset, *version, now, asker.as_str())]).await.map(drop)
    }

    pub async fn remove_request(&self, id: i64) -> Result<()> {
        self.change_leases([sql!("DELETE FROM depot_requests WHERE id = $1", id)]).await.map(drop)
    }

    pub async fn has_request(&self, id: i64) -> Result<bool> {
        let query = sql!("SELECT count(*) FROM depot_requests WHERE id = $1", id);
        Ok(self.connect(Part::Leases).await?.row(query).await?.int()? > 0)
    }

    /// The oldest of those that someone still wants, in order.
    pub async fn requests(&self, now: Timestamp, limit: u64) -> Result<Vec<Request>> {
        let query = "SELECT r.id, r.dataset, r.version, r.asker FROM depot_requests r \
             LEFT JOIN depot_leases l ON l.id = r.lease WHERE r.lease IS NULL OR l.expires > $1 \
             ORDER BY r.asked, r.id LIMIT $2";
        let read = |row: &mut Row| {
            let (id, dataset, version) = (row.int()?, DatasetId(row.int()?), VersionNumber(row.int()?));
            Ok(Request { id, dataset, version, asker: row.text()? })
        };
        self.connect(Part::Leases).await?.map(sql!(query, now, limit), read).await
    }
}
