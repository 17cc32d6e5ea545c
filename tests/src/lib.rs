//! Tests of Depot's public Rust API, in one binary so that DataFusion is linked once.
#![cfg(test)]

#[macro_use]
mod harness;

mod buckets;
mod collection;
mod commits;
mod compaction;
mod deliveries;
mod derived;
mod discovery;
mod edits;
mod erasure;
mod fuzz;
mod graphs;
mod ingest;
mod joins;
mod maintenance;
mod manual;
mod own_context;
mod owners;
mod products;
mod raw;
mod recovery;
mod refresh;
mod scans;
mod schedules;
mod slt;
mod sql;
mod storage;
mod tables;
mod workers;
