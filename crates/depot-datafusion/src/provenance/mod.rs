//! Where a version comes from, down to its columns, and in OpenLineage's terms.

mod columns;
mod openlineage;

pub use self::columns::{ColumnEdge, Influence, column_edges};
pub use self::openlineage::openlineage;
