//! Depot's queries, materializations and compactions on Apache DataFusion Ballista.
//!
//! The client plans and commits, under its own lease. The executors of the `depot-cluster` program read and write the
//! files, with their own credentials.
//!
//! ```no_run
//! use depot_cluster::Cluster;
//! use depot_core::{CompactOptions, Lake};
//! use depot_datafusion::Session;
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let lake = Lake::open("postgres://depot@db/lake").await?;
//! let cluster = Cluster::new("http://scheduler:50050")?.partitions(64);
//!
//! let mut session = cluster.session(Session::new(&lake));
//! session.sql("CREATE TABLE totals AS SELECT region, sum(amount) FROM orders GROUP BY region").await?;
//! lake.compact(&"orders".parse()?, &cluster.compaction(CompactOptions::default())).await?;
//! # Ok(()) }
//! ```

#![warn(missing_docs)]

mod client;
mod codec;
mod failure;
mod job;
mod stages;

pub use client::Cluster;

/// For the `depot-cluster` program, and no promise.
#[doc(hidden)]
pub mod shared {
    pub use crate::codec::{Codec, MOST_MESSAGE_BYTES};
    pub use crate::failure::marked;
}
