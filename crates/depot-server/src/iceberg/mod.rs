//! The Iceberg REST catalog. Listing computes nothing, and loading a table materializes it.

mod failure;
pub(crate) mod files;

use std::sync::Arc;

use axum::extract::{FromRequestParts, Path, Query};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::routing::{any, get, post};
use axum::{Json, Router};
use depot_core::{DatasetName, Selector, View};
use futures::FutureExt;
use serde::Deserialize;
use serde_json::{Value, json};

pub(crate) use self::failure::Refusal;
use self::failure::no_route;
use crate::Service;
use crate::api::Failure;
use crate::guard::Caller;

type Answer = Result<Json<Value>, Refusal>;

/// The lake as the user of a request sees it.
struct Asked {
    service: Arc<Service>,
    caller: Caller,
    view: View,
}

impl FromRequestParts<Arc<Service>> for Asked {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, service: &Arc<Service>) -> Result<Self, Refusal> {
        let caller =
            parts.extensions.remove::<Caller>().ok_or_else(|| Failure::new("Internal", "the request has no user"))?;
        let view = caller.lake.view().await.map_err(|error| service.explain(&error))?;
        Ok(Self { service: service.clone(), caller, view })
    }
}

pub(crate) fn routes() -> Router<Arc<Service>> {
    Router::new()
        .route("/config", get(config))
        .route(
            "/namespaces",
            get(|asked: Asked, Query(page): Query<Page>| asked.limited(move |it| namespaces(it, page))),
        )
        .route("/namespaces/{namespace}", get(namespace).head(has_namespace))
        .route(
            "/namespaces/{namespace}/tables",
            get(|asked: Asked, Path(name): Path<String>, Query(page): Query<Page>| {
                asked.limited(move |it| tables(it, name, page))
            }),
        )
        .route("/namespaces/{namespace}/tables/{table}", get(table).head(has_table))
        .route("/namespaces/{namespace}/tables/{table}/metrics", post(async || StatusCode::NO_CONTENT))
        .route("/{*other}", any(no_route))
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

impl Asked {
    fn plain<T>(&self, outcome: depot_core::Result<T>) -> Result<T, Refusal> {
        outcome.map_err(|error| self.service.explain(&error).into())
    }

    /// Lists under the service's limits.
    async fn limited<F: Future<Output = Answer> + Send + 'static>(self, list: impl FnOnce(Self) -> F) -> Answer {
        let (service, user) = (self.service.clone(), self.caller.lake.user().to_owned());
        let listing = service.gate.finish(&user, list(self).map(Ok));
        listing.await.unwrap_or_else(|error| Err(service.explain(error.as_ref()).into()))
    }

    /// The name of a namespace as it is stored.
    async fn known(&self, name: &str) -> Result<String, Refusal> {
        let (all, literal) = (self.plain(self.view.namespaces().await)?, name.to_lowercase());
        let found =
            [literal.clone(), literal.replace('+', " ")].into_iter().find(|name| all.iter().any(|it| it.name == *name));
        found.ok_or_else(|| Refusal::not_found("NoSuchNamespaceException", format!("there is no namespace {name}")))
    }

    /// Java's client writes a space in a path as `+`, so that is tried if no dataset has the name as it is.
    async fn spelled(&self, namespace: &str, table: &str) -> Result<Selector, Refusal> {
        let (literal, spaced) =
            (selector(namespace, table)?, selector(&namespace.replace('+', " "), &table.replace('+', " ")));
        match spaced {
            Ok(spaced) if spaced.name != literal.name && self.plain(self.view.find(&literal.name).await)?.is_none() => {
                Ok(spaced)
            }
            _ => Ok(literal),
        }
    }
}

async fn namespaces(asked: Asked, page: Page) -> Answer {
    let names = match page.parent.as_deref().filter(|parent| !parent.is_empty()) {
        Some(parent) => asked.known(parent).await.map(|_| Vec::new())?,
        None => asked.plain(asked.view.namespaces().await)?.into_iter().map(|it| it.name).collect(),
    };
    Ok(page.of(names, "namespaces", |name| json!([name])))
}

async fn namespace(asked: Asked, Path(name): Path<String>) -> Answer {
    Ok(Json(json!({"namespace": [asked.known(&name).await?], "properties": {}})))
}

async fn has_namespace(asked: Asked, Path(name): Path<String>) -> Result<StatusCode, Refusal> {
    asked.known(&name).await.map(|_| StatusCode::NO_CONTENT)
}

async fn tables(asked: Asked, namespace: String, page: Page) -> Answer {
    let (namespace, names) = (asked.known(&namespace).await?, asked.plain(asked.view.names().await)?);
    let mut loadable = Vec::new();
    for name in names {
        // A virtual dataset has no files.
        if name.namespace() == namespace && !asked.plain(asked.view.dataset(&name).await)?.dataset.is_virtual {
            loadable.push(name.name().to_owned());
        }
    }
    Ok(page.of(loadable, "identifiers", |name| json!({"namespace": [namespace], "name": name})))
}

fn selector(namespace: &str, table: &str) -> Result<Selector, Refusal> {
    let parsed = DatasetName::namespace_part(namespace).ok().and_then(|it| format!("{it}.{table}").parse().ok());
    parsed.ok_or_else(|| Refusal::not_found("NoSuchTableException", format!("there is no dataset {namespace}.{table}")))
}

async fn has_table(asked: Asked, Path((namespace, table)): Path<(String, String)>) -> Result<StatusCode, Refusal> {
    let selector = asked.spelled(&namespace, &table).await?;
    asked.plain(asked.view.resolve(&selector).await).map(|_| StatusCode::NO_CONTENT)
}

async fn table(asked: Asked, Path((namespace, table)): Path<(String, String)>) -> Answer {
    let selector = asked.spelled(&namespace, &table).await?;
    let Asked { service, caller, view } = asked;
    let (engine, scheme, user) = (service.sessions.engine(), service.scheme(), caller.lake.user().to_owned());
    let loading = async move {
        let (mut view, mut answer, mut location) = (view, json!({"config": {}}), None);
        // A client with a token may be anywhere, so it gets the files from this service.
        if let Some(token) = &caller.token {
            let id = view.resolve(&selector).await?.dataset.id;
            let (prefix, key) = (files::prefix(id), caller.lake.file_key(token, id).await?);
            let config = files::config(&format!("{scheme}://{}", caller.host), &key);
            answer = json!({"config": config, "storage-credentials": [{"prefix": prefix, "config": config}]});
            (view, location) = (caller.lake.with_root_shown_as(&prefix).view().await?, Some(prefix));
        }
        let table = depot_interop::iceberg::table(&view, &selector, engine).await?;
        (answer["metadata-location"], answer["metadata"]) = (table.metadata_location.into(), table.metadata);
        // DuckDB uses a key only for the files under the table's location.
        location.into_iter().for_each(|prefix| answer["metadata"]["location"] = prefix.into());
        Ok(answer)
    };
    // A client that gives up and asks again finds the computation still under way.
    let outcome = tokio::spawn(service.gate.finish(&user, loading)).await.unwrap_or_else(|stopped| Err(stopped.into()));
    outcome.map(Json).map_err(|error| service.explain(error.as_ref()).into())
}
