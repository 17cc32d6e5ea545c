//! From a request to an operation, and from its reply to a response.

use std::collections::VecDeque;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{RawPathParams, Request, State};
use axum::http::{HeaderValue, Method, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, on};
use axum::{Extension, Router};
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value};

use crate::api::{Call, Failure, Gives, Kind, OPERATIONS, Operation, Reply, Result, Takes};
use crate::encode::{self, FORMS, Form, JSON};
use crate::guard::{Caller, text};
use crate::transactions::{Standing, new_id};
use crate::{Service, feed, spool};

pub(crate) const TRANSACTION: &str = "depot-transaction";
pub(crate) const REQUEST: &str = "depot-request";
/// On a response whose body is rows or a file, and so no outcome.
pub(crate) const CONTENT: &str = "depot-content";
/// A body of one line of JSON, and then an Arrow IPC stream.
pub(crate) const WITH_ROWS: &str = "application/vnd.depot.sql+arrow";
const LARGEST_JSON: u64 = 16_000_000;
/// The status waits for this much of a result, so that most failures get one of their own.
const HELD_BACK: usize = 1 << 20;
const LATE_FAILURES: usize = 256;

/// What an operation has only when a service runs it.
pub(crate) struct Served {
    pub service: Arc<Service>,
    /// What follows its fields. The lock is only there so that a call can be shared.
    pub body: Mutex<Option<spool::Body>>,
    pub transaction: Arc<Standing>,
    pub token: Option<String>,
}

/// The latest failures that came after their status had been sent, with their users and requests.
#[derive(Default)]
pub(crate) struct LateFailures(Mutex<VecDeque<(String, String, Failure)>>);

impl LateFailures {
    fn add(&self, user: &str, request: &str, failure: Failure) {
        let mut all = self.0.lock();
        all.truncate(LATE_FAILURES - 1);
        all.push_front((user.to_owned(), request.to_owned(), failure));
    }

    pub fn find(&self, user: &str, request: &str) -> Option<Failure> {
        self.0.lock().iter().find(|it| it.0 == user && it.1 == request).map(|it| it.2.clone())
    }
}

enum Piece {
    Header(&'static str, String),
    Bytes(Bytes),
    /// What follows is not to be held back.
    Live,
}

pub(crate) fn routes() -> Router<Arc<Service>> {
    let add = |routes: Router<Arc<Service>>, operation: &'static Operation| {
        let filter = MethodFilter::try_from(operation.method.clone()).unwrap_or(MethodFilter::GET);
        let handler =
            move |State(service): State<Arc<Service>>,
                  Extension(caller): Extension<Caller>,
                  path: RawPathParams,
                  request: Request| { answer(service, caller, operation, path, request) };
        routes.route(&format!("/api/v1{}", operation.path), on(filter, handler))
    };
    OPERATIONS.iter().fold(Router::new(), add).method_not_allowed_fallback(no_route)
}

pub(crate) async fn no_route(method: Method, uri: Uri) -> Failure {
    Failure::new("NotFound", format!("there is no route {method} {}", uri.path()))
        .with_hint("/api/v1/openapi.json lists the routes")
}

/// The fields in a URL, with the types that the operation gives them. One that does not fit stays text.
fn url_fields(operation: &Operation, path: &RawPathParams, query: &str) -> Map<String, Value> {
    let in_path = path.iter().map(|(name, value)| (name.into(), value.into()));
    let mut fields = Map::new();
    for (name, text) in url::form_urlencoded::parse(query.as_bytes()).chain(in_path) {
        let value = fields.entry(name.as_ref()).or_insert(Value::Null);
        match (operation.fields.iter().find(|it| it.name == name).map(|it| it.kind), value) {
            (Some(Kind::List), Value::Array(items)) => items.push(text.into()),
            (Some(Kind::List), value) => *value = vec![text].into(),
            (Some(Kind::Flag), value) if text.is_empty() => *value = true.into(),
            (Some(Kind::Flag | Kind::Count | Kind::Object), value) => {
                *value = serde_json::from_str(&text).unwrap_or_else(|_| text.into());
            }
            (_, value) => *value = text.into(),
        }
    }
    fields
}

async fn call(
    mut served: Served,
    caller: Caller,
    operation: &Operation,
    mut fields: Map<String, Value>,
    request: Request,
) -> Result<Reply> {
    let limit = served.service.gate.limits.body;
    if text(request.headers(), "content-length").and_then(|it| it.parse::<u64>().ok()).is_some_and(|it| it > limit) {
        return Err(spool::too_large(limit).into());
    }
    let has_rows = operation.takes == Takes::Rows && text(request.headers(), "content-type") == Some(WITH_ROWS);
    let body = request.into_body().into_data_stream().map_err(std::io::Error::other).boxed();
    *served.body.get_mut() = if operation.takes_json() {
        let (json, rest) = spool::start(body, has_rows, limit.min(LARGEST_JSON)).await?;
        if !json.trim_ascii().is_empty() {
            let given: Map<_, _> =
                serde_json::from_slice(&json).map_err(|error| format!("the body is no JSON object: {error}"))?;
            fields = given.into_iter().chain(fields).collect();
        }
        has_rows.then_some(rest)
    } else {
        Some(body)
    };
    let sessions = served.service.sessions.clone();
    let mut call = Call::new(caller.lake, move |lake| sessions.session(lake), fields);
    call.served = Some(served);
    operation.run(call).await
}

fn pieces(
    reply: Reply,
    (media, form): (&str, Form),
    service: Arc<Service>,
    token: Option<String>,
    gives: Gives,
) -> Result<BoxStream<'static, Result<Piece>>> {
    let live = matches!(gives, Gives::Previews | Gives::Feed).then_some(Ok(Piece::Live));
    let (media, more, bytes) = match reply {
        Reply::Feed(it) => {
            (feed::MEDIA, vec![("x-accel-buffering", "no".to_owned())], feed::events(it, service, token))
        }
        Reply::Rows(rows) => (media, vec![(CONTENT, "rows".to_owned())], encode::rows(rows, form)?),
        Reply::Done(outcome) => (JSON, Vec::new(), futures::stream::iter([encode::outcome(outcome)]).boxed()),
        Reply::File(name, bytes) => {
            let saving = format!("attachment; filename*=UTF-8''{}", utf8_percent_encode(&name, NON_ALPHANUMERIC));
            ("application/octet-stream", vec![(CONTENT, "file".to_owned()), ("content-disposition", saving)], bytes)
        }
    };
    let headers = more
        .into_iter()
        .chain([("content-type", media.to_owned())])
        .map(|(name, value)| Ok(Piece::Header(name, value)));
    Ok(futures::stream::iter(headers.chain(live)).chain(bytes.map_ok(Piece::Bytes)).boxed())
}

async fn answer(
    service: Arc<Service>,
    caller: Caller,
    operation: &'static Operation,
    path: RawPathParams,
    request: Request,
) -> Response {
    let mut fields = url_fields(operation, &path, request.uri().query().unwrap_or_default());
    let is_feed = operation.gives == Gives::Feed;
    fields
        .extend(text(request.headers(), "last-event-id").filter(|_| is_feed).map(|id| ("after".to_owned(), id.into())));
    let accepted = text(request.headers(), "accept").unwrap_or_default().split([',', ';']).map(str::trim);
    let form = accepted.into_iter().find_map(|media| FORMS.into_iter().find(|it| it.0 == media)).unwrap_or(FORMS[0]);
    let (user, transaction) = (caller.lake.user().to_owned(), Arc::<Standing>::default());
    let served = Served {
        service: service.clone(),
        body: Mutex::new(None),
        transaction: transaction.clone(),
        token: caller.token.clone(),
    };
    let (own, token) = (service.clone(), caller.token.clone());
    let work = async move {
        let reply = call(served, caller, operation, fields, request).await?;
        pieces(reply, form, own, token, operation.gives)
    };
    let work = futures::stream::once(work).try_flatten();
    let pieces = if is_feed { service.gate.follow(&user, work) } else { service.gate.run(&user, work) };
    let mut response = match respond(service.clone(), user, pieces).await {
        Ok(response) => response,
        Err(error) => service.explain(error.as_ref()).into_response(),
    };
    let standing = transaction.get().and_then(|id| HeaderValue::from_str(id.as_deref().unwrap_or("none")).ok());
    response.headers_mut().extend(standing.map(|value| (header::HeaderName::from_static(TRANSACTION), value)));
    response
}

/// A failure after the start breaks the connection, so that no client can take part of a result for all of it.
async fn respond(
    service: Arc<Service>,
    user: String,
    mut pieces: BoxStream<'static, Result<Piece>>,
) -> Result<Response> {
    let (mut response, mut start) = (Response::builder().header(header::CACHE_CONTROL, "no-store"), Vec::new());
    while start.len() < HELD_BACK {
        let Some(piece) = pieces.try_next().await? else { return Ok(response.body(Body::from(start))?) };
        match piece {
            Piece::Header(name, value) => response = response.header(name, value),
            Piece::Bytes(bytes) => start.extend_from_slice(&bytes),
            Piece::Live => break,
        }
    }
    let id = new_id();
    let response = response.header(REQUEST, &id);
    let rest = pieces.map(move |piece| match piece {
        Ok(Piece::Bytes(bytes)) => Ok(bytes),
        Ok(Piece::Header(..) | Piece::Live) => Ok(Bytes::new()),
        Err(error) => {
            let failure = service.explain(error.as_ref());
            service.late_failures.add(&user, &id, failure.clone());
            Err(failure)
        }
    });
    Ok(response.body(Body::from_stream(futures::stream::iter([Ok(Bytes::from(start))]).chain(rest)))?)
}
