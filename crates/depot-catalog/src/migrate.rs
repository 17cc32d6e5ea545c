//! Making, opening and upgrading the catalog's tables.

use crate::txn::Part;
use crate::value::sql;
use crate::{Catalog, CatalogError, LakeState, Result, Txn};

/// The scripts of one part, in order. A released script never changes.
type Scripts<'a> = &'a [&'a str];

const MAIN: Scripts<'_> = &[include_str!("../migrations/0001_catalog.sql")];
const LEASES: Scripts<'_> = &[include_str!("../migrations/leases/0001_leases.sql")];

const LEDGER: &str =
    "CREATE TABLE depot_migrations (part TEXT NOT NULL, number BIGINT NOT NULL, PRIMARY KEY (part, number))";

impl Part {
    fn name(self) -> &'static str {
        match self {
            Part::Main => "catalog",
            Part::Leases => "leases",
        }
    }
}

impl Catalog {
    /// Checks that this release can use the catalog, and reads the state of the lake.
    pub async fn open(&self) -> Result<LakeState> {
        let mut txn = self.read().await?;
        let (found, known) = (txn.migrations(Part::Main).await?.unwrap_or(0), MAIN.len() as i64);
        match found {
            0 => Err(CatalogError::Missing),
            _ if found < known => Err(CatalogError::Outdated { found, known }),
            _ if found > known => Err(CatalogError::TooNew { found, known }),
            _ => txn.state().await,
        }
    }

    /// Makes the tables. Nobody sees them until the transaction, which holds the commit lock, commits.
    pub async fn create(&self, state: &LakeState) -> Result<Txn> {
        let mut txn = self.begin_migrating(Part::Main).await?;
        if txn.migrations(Part::Main).await?.is_some_and(|found| found > 0) {
            return Err(CatalogError::Exists);
        }
        txn.upgrade(Part::Main, MAIN).await?;
        if !txn.is_sqlite() {
            txn.upgrade(Part::Leases, LEASES).await?;
        }
        txn.insert_state(state)?;
        Ok(txn)
    }

    /// Applies the migrations that the catalog lacks, all or none. Gives their count before and after.
    pub async fn migrate(&self) -> Result<(i64, i64)> {
        let counts = self.migrate_to(MAIN).await?;
        self.prepare_leases().await?;
        Ok(counts)
    }

    async fn migrate_to(&self, scripts: Scripts<'_>) -> Result<(i64, i64)> {
        let mut txn = self.begin_migrating(Part::Main).await?;
        let found = txn.migrations(Part::Main).await?.filter(|found| *found > 0).ok_or(CatalogError::Missing)?;
        if !txn.is_sqlite() {
            txn.write(sql!("SELECT one FROM depot_lake FOR UPDATE"));
        }
        txn.upgrade(Part::Main, scripts).await?;
        txn.state().await?;
        txn.commit().await?;
        Ok((found, scripts.len() as i64))
    }

    /// Makes or upgrades the tables of leases, if they need it.
    pub async fn prepare_leases(&self) -> Result<()> {
        if self.connect(Part::Leases).await?.migrations(Part::Leases).await? == Some(LEASES.len() as i64) {
            return Ok(());
        }
        let mut txn = self.begin_migrating(Part::Leases).await?;
        txn.upgrade(Part::Leases, LEASES).await?;
        txn.commit().await
    }

    async fn begin_migrating(&self, part: Part) -> Result<Txn> {
        let mut txn = self.begin(part).await?;
        if !txn.is_sqlite() {
            // There may be no row to lock yet. The key is "depot" in ASCII.
            txn.write(sql!("SELECT pg_advisory_xact_lock(431198793588)"));
        }
        Ok(txn)
    }
}

impl Txn {
    /// How many migrations of a part have run, or `None` if there is no table to say so.
    async fn migrations(&mut self, part: Part) -> Result<Option<i64>> {
        let ledgers = match self.is_sqlite() {
            true => sql!("SELECT count(*) FROM sqlite_schema WHERE name = 'depot_migrations'"),
            false => {
                sql!("SELECT count(*) FROM pg_class WHERE relname = 'depot_migrations' AND pg_table_is_visible(oid)")
            }
        };
        if self.row(ledgers).await?.int()? == 0 {
            return Ok(None);
        }
        let last = sql!("SELECT coalesce(max(number), 0) FROM depot_migrations WHERE part = $1", part.name());
        Ok(Some(self.row(last).await?.int()?))
    }

    async fn upgrade(&mut self, part: Part, scripts: Scripts<'_>) -> Result<()> {
        let found = self.migrations(part).await?;
        if found.is_none() {
            self.script(LEDGER).await?;
        }
        let (found, known) = (found.unwrap_or(0), scripts.len() as i64);
        if found > known {
            return Err(CatalogError::TooNew { found, known });
        }
        for (number, script) in (1_i64..).zip(scripts).filter(|(number, _)| *number > found) {
            self.script(script).await?;
            self.write(sql!("INSERT INTO depot_migrations (part, number) VALUES ($1, $2)", part.name(), number));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use depot_format::LakeId;

    use super::*;
    use crate::{Access, Location, PostgresUrl};

    async fn upgrades_whole_or_not_at_all(location: Location) {
        let catalog = Catalog::new(&location, Access::Create).unwrap();
        catalog.create(&LakeState::new(LakeId(1), None)).await.unwrap().commit().await.unwrap();
        let known = MAIN.len() as i64;
        let add = "ALTER TABLE depot_pins ADD COLUMN note TEXT";

        assert!(catalog.migrate_to(&[MAIN, &[add, "NOT SQL"]].concat()).await.is_err());
        assert_eq!(catalog.migrate().await.unwrap(), (known, known));

        assert_eq!(catalog.migrate_to(&[MAIN, &[add]].concat()).await.unwrap(), (known, known + 1));
        assert!(matches!(catalog.open().await, Err(CatalogError::TooNew { .. })));
        assert!(matches!(catalog.migrate().await, Err(CatalogError::TooNew { .. })));
    }

    #[tokio::test]
    async fn sqlite_upgrades_whole_or_not_at_all() {
        let folder = tempfile::tempdir().unwrap();
        upgrades_whole_or_not_at_all(Location::Sqlite(folder.path().join("catalog.sqlite"))).await;
    }

    #[tokio::test]
    async fn postgres_upgrades_whole_or_not_at_all() {
        let Some(server) = depot_testkit::Postgres::shared() else { return };
        upgrades_whole_or_not_at_all(Location::Postgres(Box::new(PostgresUrl::parse(&server.database()).unwrap())))
            .await;
    }
}
