//! Loopback servers for Depot's tests.
//!
//! A test that lacks a program is skipped, and says so: on standard error, and in the file that
//! `DEPOT_TEST_SKIPS` names. With `DEPOT_TEST_NO_SKIPS` set, it fails.

#![expect(clippy::unwrap_used, reason = "this code runs only inside tests, where a failure should stop the test")]

mod bucket;
mod postgres;

use std::io::Write;

pub use bucket::Bucket;
pub use postgres::Postgres;

/// Reports that the running test is skipped.
pub fn skip(reason: &str) {
    let line = format!("{}: {reason}\n", std::thread::current().name().unwrap_or("a test"));
    assert!(std::env::var_os("DEPOT_TEST_NO_SKIPS").is_none(), "a test may not be skipped: {line}");
    // The test harness captures `eprintln!`, and shows nothing for a test that passes.
    std::io::stderr().write_all(format!("skipped {line}").as_bytes()).unwrap();
    if let Some(path) = std::env::var_os("DEPOT_TEST_SKIPS") {
        std::fs::File::options().create(true).append(true).open(path).unwrap().write_all(line.as_bytes()).unwrap();
    }
}
