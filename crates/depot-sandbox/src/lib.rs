//! Python transformations, each in a process of its own under bubblewrap.
//!
//! The process has no network, and sees only its interpreter's files and its inputs. Nothing that it sends is trusted.
//! This crate is internal: use it through `depot-datafusion`.

mod confine;
mod frames;
mod interpreter;
mod run;
mod watch;

pub use interpreter::Interpreter;
pub use run::{Feed, run};

type Result<T, E = depot_core::BoxError> = std::result::Result<T, E>;

/// The Python side.
const RUNNER: &str = include_str!("runner.py");
