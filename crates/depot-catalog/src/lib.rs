//! Depot's SQL catalog: one set of statements over SQLite and PostgreSQL.
//!
//! It stores and finds records, whose rules are in `depot-core`, and has the small runtime on which a process does
//! its catalog and storage work. This crate is internal: depend on `depot-core`.

mod ahead;
mod apply;
mod audit;
mod bell;
mod branches;
mod demand;
mod error;
mod files;
mod findings;
mod fuse;
mod intercept;
mod jobs;
mod leases;
mod location;
mod migrate;
mod owners;
mod postgres;
mod publishing;
mod records;
mod requests;
mod runtime;
mod scrub;
mod set_aside;
mod sqlite;
mod state;
mod tls;
mod txn;
mod value;

pub use audit::{AuditEvent, AuditSearch};
pub use error::{CatalogError, Result};
pub use files::{OpenFile, ReleasedFile};
pub use intercept::{Interceptor, Moment};
pub use jobs::Job;
pub use leases::Lease;
pub use location::{Location, PostgresUrl};
pub use owners::{Meter, TokenRow};
pub use publishing::CommitRow;
pub use records::DatasetRow;
pub use requests::Request;
pub use runtime::{allow_blocking, may_block, runtime};
pub use state::{LakeState, LogPosition};
pub use txn::{Access, Catalog, Txn};
