//! What users ask of a lake, as operations with named fields.
//!
//! The service routes requests to them, and describes them in OpenAPI. The command calls them directly, or through a
//! service. They call the library with the user's handle, which checks the rights to datasets. Their own checks are of
//! what the library leaves to its caller, such as who may bind a topic or see a dataset's grantees.

mod blueprints;
mod changes;
mod datasets;
mod discover;
mod failure;
mod files;
mod graph;
mod owners;
mod policy;
mod show;
mod sql;
mod streams;
mod table;
pub mod words;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use axum::http::Method;
use bytes::Bytes;
use datafusion::execution::SendableRecordBatchStream;
use depot_core::{BoxError, Committed, DatasetName, DatasetVersion, Lake, Strength, View};
use depot_datafusion::{CommitOptions, Session};
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use serde_json::{Map, Value, json};

pub use self::failure::Failure;
pub use self::files::ingested;
pub use self::streams::pushed;
pub use self::table::OPERATIONS;
pub use crate::feed::Feed;
use crate::http::Served;

pub type Result<T, E = BoxError> = std::result::Result<T, E>;

#[derive(Debug)]
pub struct Operation {
    pub id: &'static str,
    pub method: Method,
    /// Under `/api/v1`. It has some of the fields, in braces.
    pub path: &'static str,
    pub(crate) takes: Takes,
    pub(crate) gives: Gives,
    pub(crate) about: &'static str,
    pub(crate) fields: &'static [Field],
    run: fn(Call) -> BoxFuture<'static, Result<Reply>>,
}

/// What a request has besides its fields.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Takes {
    Fields,
    /// Arrow rows may follow the JSON of its fields.
    Rows,
    /// Its body is the user's data, and its fields are in the URL.
    Bytes,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Gives {
    /// Rows, or an outcome.
    Result,
    /// Rows that are sent as they come.
    Previews,
    File,
    Feed,
}

#[derive(Debug)]
pub(crate) struct Field {
    pub name: &'static str,
    pub kind: Kind,
    pub about: &'static str,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Text that must be given.
    Needed,
    Text,
    Flag,
    Count,
    /// Of texts. In a URL the field is repeated.
    List,
    /// In a URL it is JSON text.
    Object,
}

/// One use of an operation.
pub struct Call {
    lake: Lake,
    sessions: Arc<dyn Fn(&Lake) -> Session + Send + Sync>,
    fields: Map<String, Value>,
    pub(crate) served: Option<Served>,
}

pub enum Reply {
    Rows(SendableRecordBatchStream),
    Done(Outcome),
    /// Bytes, and a name to save them under.
    File(String, BoxStream<'static, Result<Bytes>>),
    Feed(Feed),
}

/// What was done or found: in words for people, and as rows for programs.
#[derive(Debug, Default)]
pub struct Outcome {
    pub message: String,
    pub notes: Vec<String>,
    pub rows: Option<RecordBatch>,
    /// Further keys of its JSON.
    pub more: Map<String, Value>,
}

impl Operation {
    pub fn named(id: &str) -> Result<&'static Self> {
        Ok(OPERATIONS.iter().find(|it| it.id == id).ok_or_else(|| format!("there is no operation {id}"))?)
    }

    /// Whether its fields are a JSON body.
    pub(crate) fn takes_json(&self) -> bool {
        [Method::POST, Method::PUT].contains(&self.method) && self.takes != Takes::Bytes
    }

    pub async fn run(&self, mut call: Call) -> Result<Reply> {
        call.fields.retain(|_, value| !value.is_null());
        for (name, value) in &call.fields {
            let known = || self.fields.iter().map(|it| it.name).collect::<Vec<_>>().join(", ");
            let unknown = || Failure::invalid(format!("there is no field {name:?}; the fields here are: {}", known()));
            let (fits, wanted) = match self.fields.iter().find(|it| it.name == name).ok_or_else(unknown)?.kind {
                Kind::Needed | Kind::Text => (value.is_string(), "text"),
                Kind::Flag => (value.is_boolean(), "true or false"),
                Kind::Count => (value.is_u64(), "a whole number"),
                Kind::List => (value.as_array().is_some_and(|all| all.iter().all(Value::is_string)), "a list of texts"),
                Kind::Object => (value.is_object(), "an object"),
            };
            if !fits {
                return Err(Failure::invalid(format!("the field {name:?} must be {wanted}")).into());
            }
        }
        match self.fields.iter().find(|it| it.kind == Kind::Needed && !call.fields.contains_key(it.name)) {
            Some(missing) => Err(Failure::invalid(format!("the field {:?} is missing", missing.name)).into()),
            None => (self.run)(call).await,
        }
    }
}

impl Call {
    pub fn new(
        lake: Lake,
        sessions: impl Fn(&Lake) -> Session + Send + Sync + 'static,
        fields: Map<String, Value>,
    ) -> Self {
        Self { lake, sessions: Arc::new(sessions), fields, served: None }
    }

    fn session(&self) -> Session {
        (self.sessions)(&self.lake)
    }

    fn maybe(&self, field: &str) -> Option<&str> {
        self.fields.get(field)?.as_str()
    }

    fn text(&self, field: &str) -> &str {
        self.maybe(field).unwrap_or_default()
    }

    fn flag(&self, field: &str) -> bool {
        self.maybe_flag(field).unwrap_or(false)
    }

    fn maybe_flag(&self, field: &str) -> Option<bool> {
        self.fields.get(field)?.as_bool()
    }

    /// The members of an object, each as text.
    fn texts(&self, field: &str) -> BTreeMap<String, String> {
        let members = self.fields.get(field).and_then(Value::as_object).into_iter().flatten();
        members
            .filter(|(_, value)| !value.is_null())
            .map(|(key, value)| (key.clone(), value.as_str().map_or_else(|| value.to_string(), str::to_owned)))
            .collect()
    }

    fn count(&self, field: &str) -> Option<u64> {
        self.fields.get(field)?.as_u64()
    }

    fn list(&self, field: &str) -> Vec<String> {
        let items = self.fields.get(field).and_then(Value::as_array).into_iter().flatten();
        items.filter_map(Value::as_str).map(str::to_owned).collect()
    }

    fn duration(&self, field: &str) -> Result<Option<Duration>> {
        Ok(self.maybe(field).map(depot_core::units::parse_duration).transpose()?)
    }

    /// The value that a field's word stands for.
    fn choice<T: Copy>(&self, field: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let Some(word) = self.maybe(field) else { return Ok(None) };
        let words = || choices.iter().map(|it| it.0).collect::<Vec<_>>().join(", ");
        let wrong = || Failure::invalid(format!("the field {field:?} must be one of: {}", words()));
        Ok(Some(choices.iter().find(|it| it.0 == word).ok_or_else(wrong)?.1))
    }

    fn strength(&self, field: &str) -> Result<Option<Strength>> {
        self.choice(field, &[("weak", Strength::Weak), ("strong", Strength::Strong)])
    }

    fn commit_options(&self) -> CommitOptions {
        CommitOptions::new(self.maybe("message").map(str::to_owned), self.maybe("idempotency_key").map(str::to_owned))
    }

    fn name(&self) -> Result<DatasetName> {
        Ok(self.text("name").parse()?)
    }

    fn view(&self) -> impl Future<Output = Result<View>> + Send + use<> {
        let lake = self.lake.clone();
        async move { Ok(lake.view().await?) }
    }

    /// The version that the field `name` means.
    async fn version(&self) -> Result<(View, DatasetVersion)> {
        let view = self.view().await?;
        let version = view.resolve(&self.text("name").parse()?).await?;
        Ok((view, version))
    }

    fn served(&mut self) -> Result<Served> {
        Ok(self.served.take().ok_or("this operation is for a service's clients")?)
    }
}

impl Reply {
    fn listing(rows: RecordBatch) -> Result<Self> {
        Ok(Self::Rows(depot_datafusion::stream_of(rows)))
    }

    fn said(message: impl Into<String>, rows: Option<RecordBatch>) -> Result<Self> {
        Ok(Self::Done(Outcome::new(message, rows)))
    }
}

impl Outcome {
    pub fn new(message: impl Into<String>, rows: Option<RecordBatch>) -> Self {
        Self { message: message.into(), rows, ..Self::default() }
    }

    #[must_use]
    pub fn with_commit(mut self, committed: &Committed) -> Self {
        let datasets = committed.datasets.iter().map(|it| {
            json!({"dataset": it.name, "version": it.version, "added": it.added, "changed": it.changed, "removed": it.removed})
        });
        let (id, datasets) = (committed.commit, datasets.collect::<Vec<_>>());
        let commit =
            json!({"id": id, "repeated": committed.repeated, "datasets": datasets, "dropped": committed.dropped});
        self.more.insert("commit".to_owned(), commit);
        self
    }
}
