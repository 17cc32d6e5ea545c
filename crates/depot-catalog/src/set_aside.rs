//! Making room for a catalog that is rebuilt from storage, without destroying the old one.

use std::io::ErrorKind;
use std::path::Path;

use depot_format::Timestamp;

use crate::sqlite::beside;
use crate::txn::Part;
use crate::value::{Row, sql};
use crate::{Access, Catalog, CatalogError, Location, Result};

fn unless_missing(path: &Path, outcome: std::io::Result<()>) -> Result<()> {
    match outcome {
        Err(error) if error.kind() != ErrorKind::NotFound => {
            Err(CatalogError::Unreachable { location: path.display().to_string(), source: error.into() })
        }
        _ => Ok(()),
    }
}

impl Catalog {
    /// Moves a catalog out of the way, and says where to: another file, or another schema.
    pub async fn set_aside(location: &Location, now: Timestamp) -> Result<String> {
        let Location::Sqlite(path) = location else {
            let schema = format!("depot_old_{}", now.0.unsigned_abs());
            let mut txn = Catalog::new(location, Access::Write)?.begin(Part::Main).await?;
            let tables = sql!(
                "SELECT CAST(CAST(oid AS regclass) AS TEXT) FROM pg_class \
                 WHERE relkind = 'r' AND starts_with(relname, 'depot_') AND pg_table_is_visible(oid)"
            );
            let tables = txn.map(tables, Row::text).await?;
            let moves: String =
                tables.iter().map(|table| format!("ALTER TABLE {table} SET SCHEMA {schema};")).collect();
            txn.script(&format!("CREATE SCHEMA {schema}; {moves}")).await?;
            txn.commit().await?;
            return Ok(format!("the schema {schema}"));
        };
        let old = path.with_extension(format!("{}.old", now.0));
        for suffix in ["", "-wal"] {
            unless_missing(path, std::fs::rename(beside(path, suffix), beside(&old, suffix)))?;
        }
        Ok(old.display().to_string())
    }

    /// Deletes what a lost SQLite catalog left behind. Its log would be replayed into the new one.
    pub fn clear_leftovers(location: &Location) -> Result<()> {
        let Location::Sqlite(path) = location else { return Ok(()) };
        let leases = path.with_extension("leases.sqlite");
        let logs = ["-wal", "-shm"].iter().filter(|_| !path.exists()).map(|suffix| beside(path, suffix));
        for file in logs.chain(["", "-wal", "-shm"].map(|suffix| beside(&leases, suffix))) {
            unless_missing(&file, std::fs::remove_file(&file))?;
        }
        Ok(())
    }
}
