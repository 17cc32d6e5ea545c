//! From text to a logical plan: DataFusion's SQL, with time travel and names in any letter case.

mod depth;
pub(crate) mod parse;
pub(crate) mod plan;
mod spelling;
pub(crate) mod split;
mod travel;
mod types;
