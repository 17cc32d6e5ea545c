//! Depot for DataFusion: tables, SQL, and the engine that computes derived datasets.
//!
//! [`register`] puts a lake into a `SessionContext` of your own, for DataFusion's SQL and data
//! frames. A [`Session`] adds Depot's statements and time travel.
//!
//! ```
//! use depot_core::Lake;
//! use depot_datafusion::Session;
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().to_str().unwrap();
//! let lake = Lake::create(path).await?;
//! let mut session = Session::new(&lake);
//! session.sql("CREATE TABLE sales AS VALUES (3), (4)").await?;
//! session.sql("CREATE MATERIALIZED VIEW total AS SELECT sum(column1) AS n FROM sales").await?;
//! session.sql("INSERT INTO sales VALUES (5)").await?;
//!
//! let then = session.sql("SELECT n FROM total AT (VERSION => 1)").await?;
//! datafusion::assert_batches_eq!(["+---+", "| n |", "+---+", "| 7 |", "+---+"], &then);
//! lake.close().await?;
//! # Ok(()) }
//! ```
//!
//! Errors are DataFusion's. [`depot_core::Error::find`] gives the lake's own error inside one.

#![warn(missing_docs)]

#[macro_use]
mod forward;

mod adapter;
mod blueprint;
mod catalog;
mod changes;
mod confined;
mod conversion;
mod define;
mod deletes;
mod discover;
mod engine;
mod error;
mod evaluator;
mod execute;
mod explicit;
mod follow;
mod guards;
mod incremental;
mod inline;
mod joins;
mod key_set;
#[doc(hidden)]
pub mod listings;
mod lookup;
mod memory;
mod ordered;
mod pipeline;
mod predicate;
pub mod provenance;
mod python;
#[doc(hidden)]
pub mod remote;
mod scan;
mod scope;
mod session;
mod sink;
mod sort_keys;
mod sql;
mod statements;
mod system;
mod table;
mod unstored;
mod zip;

pub use blueprint::{BlueprintChange, BlueprintStart};
pub use catalog::{LakeCatalog, register};
#[doc(hidden)]
pub use changes::diff_rows;
pub use confined::Confinement;
#[doc(hidden)]
pub use discover::previews;
pub use engine::SqlEngine;
#[doc(hidden)]
pub use error::plain_error;
pub use evaluator::{SqlEvaluator, erase_where};
#[doc(hidden)]
pub use execute::stream_of;
#[doc(hidden)]
pub use explicit::is_rollback;
pub use follow::{Cursor, FollowOptions, Followed, Following};
pub use pipeline::{Action, Applied, ApplyOptions, Pipeline, Step};
pub use python::Script;
pub use session::{CommitOptions, DeriveOptions, Output, Session};
pub use sql::depth::STACK_BYTES;
#[doc(hidden)]
pub use sql::split::Splitter;
#[doc(hidden)]
pub use statements::{parse_columns, parse_type};
