//! Discovery as table functions. Each preview is a batch.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::{ScalarValue, exec_datafusion_err, plan_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use depot_discover::{Discovery, Request};
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use parking_lot::Mutex;

use crate::changes::Lazy;
use crate::scope::Scope;
use crate::sql::plan::Planner;
use crate::sql::travel::Call;

/// Each function, and the arguments that need no name.
pub(crate) const FUNCTIONS: [(&str, &str); 9] = [
    ("profile", "dataset"),
    ("summary", "dataset"),
    ("search", "words"),
    ("related", "dataset"),
    ("related_graph", ""),
    ("suggest", "dataset"),
    ("outliers", "dataset"),
    ("kmeans", "dataset, k"),
    ("pipeline", "text"),
];

/// The previews of a request as the rows of a query. It ends when the first is there, which tells the columns.
pub async fn previews(discovery: &Discovery, request: Request) -> Result<SendableRecordBatchStream> {
    let mut all = discovery.run(request).map_err(DataFusionError::External)?.map_err(DataFusionError::External);
    let first = all.try_next().await?.ok_or_else(|| exec_datafusion_err!("it gave no result"))?;
    Ok(Box::pin(RecordBatchStreamAdapter::new(first.schema(), futures::stream::iter([Ok(first)]).chain(all))))
}

/// `None` if the call is of some other function.
pub(crate) async fn table(state: &SessionState, scope: &Scope, call: &Call) -> Result<Option<Arc<dyn TableProvider>>> {
    let Some((function, unnamed)) = FUNCTIONS.iter().find(|(name, _)| *name == call.function) else { return Ok(None) };
    let names: Vec<&str> = unnamed.split_terminator(", ").collect();
    if call.arguments.len() > names.len() {
        return plan_err!("call it as {function}({unnamed}), and give any other argument as name => value");
    }
    let mut request = Request::new(function);
    for (name, value) in
        names.into_iter().zip(&call.arguments).chain(call.named.iter().map(|it| (it.0.as_str(), &it.1)))
    {
        let value = ScalarValue::try_from_array(&Planner::new(state).constant(value.clone())?, 0)?;
        if request.text(name).is_some() {
            return plan_err!("{function} is given its argument {name} twice");
        }
        request = if value.is_null() { request } else { request.with(name, value) };
    }
    let discovery = Discovery::new(scope.view.lake()).with_engine(scope.engine.clone());
    let started = previews(&discovery, request.clone()).await?;
    let (schema, started) = (started.schema(), Mutex::new(Some(started)));
    // A second scan runs it again.
    let rows = move || match (started.lock().take(), discovery.clone(), request.clone()) {
        (Some(rows), ..) => rows.boxed(),
        (None, discovery, request) => async move { previews(&discovery, request).await }.try_flatten_stream().boxed(),
    };
    Lazy(schema, Box::new(rows)).into_table().map(Some)
}
