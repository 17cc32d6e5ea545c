//! A way for tests and benchmarks to delay, fail and time what a handle asks of its catalog.

use std::any::Any;
use std::fmt::Debug;
use std::pin::Pin;

use crate::Result;

/// A point in the use of a catalog.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    Connect,
    /// An error here rolls the transaction back.
    BeforeCommit,
    /// An error here is an answer that was lost.
    AfterCommit,
}

pub trait Interceptor: Debug + Send + Sync {
    fn at(&self, moment: Moment) -> Pin<Box<dyn Future<Output = Result<()>> + Send + '_>>;

    /// Gives something that is dropped when a write transaction ends. `is_main` is false for one on the leases.
    fn writing(&self, is_main: bool) -> Box<dyn Any + Send + Sync>;
}
