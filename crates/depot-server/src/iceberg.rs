//! The Iceberg REST catalog. Listing computes nothing, and loading a table materializes it.

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use depot_core::{DatasetName, Selector, View};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Service;
use crate::failure::{Failure, no_route};

type Answer = Result<Json<Value>, Failure>;

pub(crate) fn routes() -> Router<Service> {
    Router::new()
        .route("/config", get(config))
        .route("/namespaces", get(namespaces))
        .route("/namespaces/{namespace}", get(namespace).head(has_namespace))
        .route("/namespaces/{namespace}/tables", get(tables))
        .route("/namespaces/{namespace}/tables/{table}", get(table).head(has_table))
        .route("/namespaces/{namespace}/tables/{table}/metrics", post(async || StatusCode::NO_CONTENT))
        .method_not_allowed_fallback(no_route)
}

async fn config() -> Json<Value> {
    let paths = ["", "/{namespace}", "/{namespace}/tables", "/{namespace}/tables/{table}"];
    let reads = paths.iter().map(|path| format!("GET /v1/{{prefix}}/namespaces{path}"));
    let checks = [paths[1], paths[3]].map(|path| format!("HEAD /v1/{{prefix}}/namespaces{path}"));
    Json(json!({"defaults": {}, "overrides": {}, "endpoints": reads.chain(checks).collect::<Vec<_>>()}))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    /// The last name of the page before, so that none is skipped or repeated when others come and go.
    page_token: Option<String>,
    page_size: Option<usize>,
    parent: Option<String>,
}

impl Page {
    /// A client that says nothing of pages gets everything.
    fn of(&self, mut names: Vec<String>, key: &str, item: impl Fn(&String) -> Value) -> Json<Value> {
        names.retain(|name| Some(name) > self.page_token.as_ref());
        let size = self.page_size.map_or(if self.page_token.is_some() { 1000 } else { usize::MAX }, |size| size.max(1));
        let next = names.get(size - 1).filter(|_| names.len() > size);
        Json(json!({key: names.iter().take(size).map(item).collect::<Vec<_>>(), "next-page-token": next}))
    }
}

/// The name of a namespace as it is stored.
async fn known(view: &View, name: &str) -> Result<String, Failure> {
    let (all, literal) = (view.namespaces().await?, name.to_lowercase());
    let found =
        [literal.clone(), literal.replace('+', " ")].into_iter().find(|name| all.iter().any(|it| it.name == *name));
    found.ok_or_else(|| {
        Failure::new(StatusCode::NOT_FOUND, "NoSuchNamespaceException", format!("there is no namespace {name}"))
    })
}

async fn namespaces(State(service): State<Service>, Query(page): Query<Page>) -> Answer {
    let view = service.lake.view().await?;
    let names = match page.parent.as_deref().filter(|parent| !parent.is_empty()) {
        Some(parent) => known(&view, parent).await.map(|_| Vec::new())?,
        None => view.namespaces().await?.into_iter().map(|it| it.name).collect(),
    };
    Ok(page.of(names, "namespaces", |name| json!([name])))
}

async fn namespace(State(service): State<Service>, Path(name): Path<String>) -> Answer {
    Ok(Json(json!({"namespace": [known(&service.lake.view().await?, &name).await?], "properties": {}})))
}

async fn has_namespace(service: State<Service>, name: Path<String>) -> Result<StatusCode, Failure> {
    namespace(service, name).await.map(|_| StatusCode::NO_CONTENT)
}

async fn tables(State(service): State<Service>, Path(namespace): Path<String>, Query(page): Query<Page>) -> Answer {
    let view = service.lake.view().await?;
    let (namespace, names) = (known(&view, &namespace).await?, view.names().await?);
    let names = names.iter().filter(|name| name.namespace() == namespace).map(|name| name.name().to_owned());
    Ok(page.of(names.collect(), "identifiers", |name| json!({"namespace": [namespace], "name": name})))
}

fn selector(namespace: &str, table: &str) -> Result<Selector, Failure> {
    let parsed = DatasetName::namespace_part(namespace).ok().and_then(|it| format!("{it}.{table}").parse().ok());
    parsed.ok_or_else(|| {
        Failure::new(StatusCode::NOT_FOUND, "NoSuchTableException", format!("there is no dataset {namespace}.{table}"))
    })
}

/// Java's client writes a space in a path as `+`, so that is tried if no dataset has the name as it is.
async fn spelled(view: &View, namespace: &str, table: &str) -> Result<Selector, Failure> {
    let (literal, spaced) =
        (selector(namespace, table)?, selector(&namespace.replace('+', " "), &table.replace('+', " ")));
    match spaced {
        Ok(spaced) if spaced.name != literal.name && view.find(&literal.name).await?.is_none() => Ok(spaced),
        _ => Ok(literal),
    }
}

async fn has_table(
    State(service): State<Service>,
    Path((namespace, table)): Path<(String, String)>,
) -> Result<StatusCode, Failure> {
    let view = service.lake.view().await?;
    view.resolve(&spelled(&view, &namespace, &table).await?).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn table(State(service): State<Service>, Path((namespace, table)): Path<(String, String)>) -> Answer {
    let view = service.lake.view().await?;
    let selector = spelled(&view, &namespace, &table).await?;
    // A client that gives up and asks again finds the computation still under way.
    let loading = tokio::spawn(async move { depot_interop::iceberg::table(&view, &selector, service.engine).await });
    let stopped = |error: tokio::task::JoinError| {
        Failure::new(StatusCode::INTERNAL_SERVER_ERROR, "InternalServerError", error.to_string())
    };
    let table = loading.await.map_err(stopped)??;
    Ok(Json(json!({"metadata-location": table.metadata_location, "metadata": table.metadata, "config": {}})))
}
