//! Tests of Depot's public Rust API, in one binary so that DataFusion is linked once.
#![cfg(test)]

#[macro_use]
mod harness;

mod collection;
mod commits;
mod derived;
mod edits;
mod graphs;
mod ingest;
mod own_context;
mod recovery;
mod slt;
mod sql;
mod storage;
mod tables;
