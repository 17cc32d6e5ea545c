//! Finding out what is in a lake: profiles, search, related datasets, suggestions, outliers and clusters.
//!
//! Each of those is a [`Primitive`]. Its [`Task`] is a series of steps, each with a cost and a more confident
//! [`Preview`] than the last, so that a [`Request`] can trade accuracy for time. A task sees only what its user may read,
//! and computes no derived version.

#![warn(missing_docs)]

mod kmeans;
mod members;
mod outliers;
mod pipeline;
mod profile;
mod refine;
mod related;
mod request;
mod schedule;
mod search;
mod sketch;
mod suggest;
mod table;
mod task;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use depot_core::{Engine, Lake};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};

pub use self::refine::Refiner;
pub use self::request::Request;
pub use self::schedule::Event;
pub use self::task::{Preview, Primitive, Step, Task};

/// Any error. [`depot_core::Error::find`] gives the lake's own inside one.
pub type Result<T, E = depot_core::BoxError> = std::result::Result<T, E>;

/// The primitives that can be run on one lake.
#[derive(Clone)]
pub struct Discovery {
    lake: Lake,
    primitives: BTreeMap<String, Arc<dyn Primitive>>,
}

impl Discovery {
    /// It has Depot's own primitives, and runs them with the rights of the handle's user.
    pub fn new(lake: &Lake) -> Self {
        Self { lake: lake.clone(), primitives: BTreeMap::new() }
            .with("profile", profile::Profiling)
            .with("summary", profile::Summarizing)
            .with("search", search::Searching)
            .with("related", related::Relating)
            .with("related_graph", related::Graphing)
            .with("suggest", suggest::Suggesting)
            .with("outliers", outliers::Outliers)
            .with("kmeans", kmeans::Kmeans)
    }

    /// Adds a primitive, or replaces the one with its name.
    #[must_use]
    pub fn with(mut self, name: &str, primitive: impl Primitive + 'static) -> Self {
        self.primitives.insert(name.to_owned(), Arc::new(primitive));
        self
    }

    /// Adds `materialize`, by which a pipeline asks for a derived version to be computed.
    #[must_use]
    pub fn with_engine(self, engine: Arc<dyn Engine>) -> Self {
        self.with("materialize", pipeline::Materializing(engine))
    }

    fn primitive(&self, name: &str) -> Result<Arc<dyn Primitive>> {
        let known = || Vec::from_iter(self.primitives.keys().cloned()).join(", ");
        Ok(self
            .primitives
            .get(name)
            .ok_or_else(|| format!("there is no primitive {name:?}; there are {}", known()))?
            .clone())
    }

    /// The previews of one request, a batch for each, with the further columns `confidence` and `step`.
    ///
    /// The primitive `pipeline` runs the TOML in its argument `text`, and gives a row for each of its events.
    pub fn run(&self, request: Request) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        if request.primitive() == "pipeline" {
            return Ok(self.run_pipeline(&request)?.map(|event| pipeline::row(&event?)).boxed());
        }
        let entry = schedule::Entry {
            name: request.primitive().to_owned(),
            request,
            after: Vec::new(),
            is_sync: true,
            is_watched: true,
        };
        Ok(schedule::run(self, vec![entry])?.and_then(async |event| event.rows()).boxed())
    }

    /// The events of the pipeline in the argument `text`. The request's budget is that of each primitive without one.
    pub fn run_pipeline(&self, request: &Request) -> Result<BoxStream<'static, Result<Event>>> {
        request.check(&["text"])?;
        schedule::run(self, pipeline::read(request)?)
    }
}

impl std::fmt::Debug for Discovery {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Discovery").field(&self.lake).finish()
    }
}
