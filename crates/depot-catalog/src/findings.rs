//! What discovery has found out about versions.

use bytes::Bytes;
use depot_format::{DatasetId, Version, VersionNumber};

use crate::value::{Row, Value, sql};
use crate::{Result, Txn};

/// A dataset keeps the findings of one kind for the version that was just looked at, and for this many of its latest.
const LATEST: i64 = 4;

impl Txn {
    pub async fn finding(&mut self, kind: &str, of: &Version) -> Result<Option<Bytes>> {
        let query =
            "SELECT record FROM depot_findings WHERE kind = $1 AND dataset = $2 AND version = $3 AND revision = $4";
        Ok(self.map(sql!(query, kind, of.dataset, of.number, i64::from(of.revision)), Row::blob).await?.pop())
    }

    /// The versions that have a finding of a kind, in order. With a dataset, only its own.
    pub async fn found_versions(
        &mut self,
        kind: &str,
        of: Option<DatasetId>,
    ) -> Result<Vec<(DatasetId, VersionNumber)>> {
        let query =
            "SELECT dataset, version FROM depot_findings WHERE kind = $1 AND dataset BETWEEN $2 AND $3 ORDER BY 1, 2";
        let (first, last) = of.map_or((0, i64::MAX), |it| (it.0, it.0));
        self.map(sql!(query, kind, first, last), |row| Ok((DatasetId(row.int()?), VersionNumber(row.int()?)))).await
    }

    pub fn put_finding(&mut self, kind: &str, of: &Version, record: Bytes) {
        let older = "DELETE FROM depot_findings WHERE kind = $1 AND dataset = $2 AND version < (SELECT version \
             FROM depot_findings WHERE kind = $1 AND dataset = $2 ORDER BY version DESC LIMIT 1 OFFSET $3)";
        self.write(sql!(older, kind, of.dataset, LATEST - 1));
        let query = "INSERT INTO depot_findings (kind, dataset, version, revision, record) VALUES ($1, $2, $3, $4, $5) \
             ON CONFLICT (kind, dataset, version) DO UPDATE SET revision = excluded.revision, record = excluded.record";
        self.write(sql!(query, kind, of.dataset, of.number, i64::from(of.revision), Value::Blob(record)));
    }

    /// Forgets all about some datasets, and all that compares one dataset with others.
    pub(crate) fn erase_findings(&mut self, datasets: &[DatasetId]) {
        let ids = Value::Ints(datasets.iter().map(|id| id.0).collect());
        self.write(sql!(
            "DELETE FROM depot_findings WHERE kind = $1 OR dataset = ANY($2)",
            depot_format::RELATED_FINDING,
            ids
        ));
    }

    /// Whether a finding is of a version that is gone. With `forget`, those are deleted instead.
    pub async fn stale_findings(&mut self, forget: bool) -> Result<bool> {
        macro_rules! stale {
            ($start:literal) => {
                sql!(concat!(
                    $start,
                    " FROM depot_findings WHERE NOT EXISTS (SELECT 1 FROM depot_versions v ",
                    "WHERE v.dataset = depot_findings.dataset AND v.number = depot_findings.version)"
                ))
            };
        }
        Ok(!self.rows(if forget { stale!("DELETE") } else { stale!("SELECT dataset") }).await?.is_empty())
    }
}
