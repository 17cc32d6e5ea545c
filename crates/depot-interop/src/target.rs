//! The table that an import makes.

use depot_core::{Alteration, DatasetName, IfExists, Lake, Schema, Transaction, Transform};

use crate::{Error, Result};

/// How to import.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct ImportOptions {
    /// For Delta: take the newest version only.
    pub newest_only: bool,
    /// For DuckLake: the table there, as `name` or `schema.name`. By default it has the name of the new one.
    pub table: Option<String>,
    /// For DuckLake: where its files are, in place of what its catalog says.
    pub data_path: Option<String>,
}

/// What an import did.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Imported {
    /// The versions that it made.
    pub versions: u64,
    /// The rows of the last.
    pub rows: u64,
    /// Old versions of the source whose files are gone.
    pub versions_missing: u64,
}

pub(crate) async fn begin(lake: &Lake, name: &DatasetName) -> Result<Transaction> {
    let transaction = lake.begin().await?;
    if transaction.exists(name).await? { Err(Error::Exists(name.clone())) } else { Ok(transaction) }
}

/// Makes a table that is partitioned by the values of some columns.
pub(crate) async fn create(
    transaction: &mut Transaction,
    name: &DatasetName,
    schema: Schema,
    partitions: &[String],
    if_exists: IfExists,
) -> Result<()> {
    transaction.create_table(name, schema.nullable(), if_exists).await?;
    if !partitions.is_empty() {
        let levels = partitions.iter().map(|column| (column.clone(), Transform::Identity)).collect();
        transaction.alter(name, &[Alteration::SetPartitioning(levels)]).await?;
    }
    Ok(())
}
