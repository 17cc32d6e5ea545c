//! Depot with other table formats: describing a version as an Iceberg table, publishing it as a Delta table, and
//! importing Delta tables, DuckLake tables and folders of Parquet.
//!
//! What a format cannot carry is an error that names the column. An import copies the rows, and makes its table
//! whole or not at all.

mod delta;
mod ducklake;
mod error;
mod folder;
mod hive;
pub mod iceberg;
mod target;

pub use delta::{Published, import_delta, publish_delta};
pub use ducklake::import_ducklake;
pub use error::{Error, Result};
pub use hive::import_parquet;
pub use target::{ImportOptions, Imported};
