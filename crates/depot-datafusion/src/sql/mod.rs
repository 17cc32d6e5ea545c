//! From text to a logical plan: DataFusion's SQL, with time travel and names in any letter case.

pub(crate) mod columns;
pub(crate) mod corrections;
pub(crate) mod depth;
pub(crate) mod growth;
mod misread;
mod naming;
pub(crate) mod normalize;
pub(crate) mod own;
pub(crate) mod parse;
pub(crate) mod plan;
pub(crate) mod privacy;
mod spelling;
pub(crate) mod split;
pub(crate) mod travel;
pub(crate) mod types;
