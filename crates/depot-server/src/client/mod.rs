//! Calling the operations of a service from another machine.

mod follow;

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, Field, Schema};
use arrow::ipc::reader::StreamDecoder;
use arrow::json::ReaderBuilder;
use arrow::json::reader::infer_json_schema_from_iterator;
use bytes::Bytes;
use datafusion::error::DataFusionError;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{HeaderMap, HeaderValue};
use reqwest::{Response, Url};
use serde_json::{Map, Value};

use crate::api::{Failure, Gives, Operation, Outcome, Reply, Result};
use crate::encode::ARROW;
use crate::feed::Feed;
use crate::guard::{ACTING_AS, BRANCH, text};
use crate::http::{CONTENT, REQUEST, TRANSACTION};

/// One user's way to a service. Its SQL goes on in the transaction that its last statement left open.
#[derive(Debug, Clone)]
pub struct Client {
    http: reqwest::Client,
    base: Url,
    transaction: Arc<Mutex<Option<String>>>,
}

/// Whether the location of a lake is that of a service.
pub fn is_service(location: &str) -> bool {
    location
        .split_once("://")
        .is_some_and(|(scheme, _)| ["http", "https"].iter().any(|it| scheme.eq_ignore_ascii_case(it)))
}

fn encoded(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

impl Client {
    pub fn new(location: &str, token: Option<&str>, user: Option<&str>, branch: Option<&str>) -> Result<Self> {
        let base = Url::parse(location).map_err(|error| format!("the URL of the service is not valid: {error}"))?;
        if !base.username().is_empty() || base.password().is_some() || base.query().is_some() {
            return Err(Failure::invalid("the URL of a service has no credentials")
                .with_hint("put a token in DEPOT_TOKEN")
                .into());
        }
        let bearer = token.map(|token| format!("Bearer {}", token.trim()));
        let mut headers = HeaderMap::new();
        for (name, value) in [("authorization", bearer), (ACTING_AS, user.map(encoded)), (BRANCH, branch.map(encoded))]
        {
            let Some(value) = value else { continue };
            let mut value = HeaderValue::from_str(&value).map_err(|_| "the token has a character that no token has")?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        let http = reqwest::Client::builder().default_headers(headers).redirect(reqwest::redirect::Policy::none());
        // The service closes a connection that has been idle for longer.
        let http = http.connect_timeout(Duration::from_secs(30)).pool_idle_timeout(Duration::from_secs(10)).build()?;
        Ok(Self { http, base, transaction: Arc::default() })
    }

    pub fn in_transaction(&self) -> bool {
        self.transaction.lock().is_some()
    }

    fn request(&self, operation: &Operation, mut fields: Map<String, Value>) -> Result<reqwest::RequestBuilder> {
        let mut path = operation.path.to_owned();
        fields.retain(|name, value| {
            let before = path.clone();
            path = path.replace(&format!("{{{name}}}"), &encoded(value.as_str().unwrap_or_default()));
            path == before && !value.is_null()
        });
        let mut url = Url::parse(&format!("{}/api/v1{path}", self.base.as_str().trim_end_matches('/')))?;
        if operation.takes_json() {
            return Ok(self.http.request(operation.method.clone(), url).json(&fields));
        }
        for (name, value) in &fields {
            for item in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
                url.query_pairs_mut().append_pair(name, &item.as_str().map_or_else(|| item.to_string(), str::to_owned));
            }
        }
        Ok(self.http.request(operation.method.clone(), url))
    }

    fn unreachable(&self, error: reqwest::Error) -> Failure {
        let (kind, what) =
            if error.is_connect() { ("Unavailable", "cannot reach") } else { ("UnknownOutcome", "lost the answer of") };
        let own = Failure::of(&error.without_url());
        Failure {
            causes: [vec![own.message], own.causes].concat(),
            ..Failure::new(kind, format!("{what} {}", self.base))
        }
    }

    async fn failure(&self, response: Response) -> Failure {
        let (status, body) = (response.status(), response.json::<Value>().await.unwrap_or_default());
        let foreign =
            |_| Failure::new("Unavailable", format!("{} answered {status}, and not as Depot does", self.base));
        serde_json::from_value(body["error"].clone()).unwrap_or_else(foreign)
    }

    /// `body` is the files of an upload, or the messages of a push.
    pub async fn call(
        &self,
        id: &str,
        mut fields: Map<String, Value>,
        body: Option<BoxStream<'static, std::io::Result<Bytes>>>,
    ) -> Result<Reply> {
        let operation = Operation::named(id)?;
        if operation.gives == Gives::Feed {
            return Ok(Reply::Feed(Feed { following: self.follow(fields).await?, as_arrow: true }));
        }
        if operation.fields.iter().any(|it| it.name == "transaction") {
            fields.insert("transaction".to_owned(), self.transaction.lock().clone().into());
        }
        let mut request = self.request(operation, fields)?.header("accept", ARROW);
        if let Some(body) = body {
            request = request.body(reqwest::Body::wrap_stream(body));
        }
        let response = request.send().await.map_err(|error| self.unreachable(error))?;
        if let Some(id) = text(response.headers(), TRANSACTION) {
            *self.transaction.lock() = (id != "none").then(|| id.to_owned());
        }
        if !response.status().is_success() {
            return Err(self.failure(response).await.into());
        }
        match text(response.headers(), CONTENT).map(str::to_owned).as_deref() {
            Some("rows") => rows(self.bytes(response)).await,
            Some(_) => Ok(Reply::File(String::new(), self.bytes(response))),
            None => outcome(response.json().await.map_err(|error| self.unreachable(error))?),
        }
    }

    /// A body. If it is cut short, the service is asked why.
    fn bytes(&self, response: Response) -> BoxStream<'static, Result<Bytes>> {
        let (this, id) = (self.clone(), text(response.headers(), REQUEST).unwrap_or("none").to_owned());
        let explain = move |error| {
            let (this, fields) = (this.clone(), Map::from_iter([("request".to_owned(), id.clone().into())]));
            async move {
                let request = this.request(Operation::named("failure")?, fields)?;
                let told = match request.send().await {
                    Ok(answer) => Some(this.failure(answer).await).filter(|it| it.kind != "NotFound"),
                    Err(_) => None,
                };
                Result::<Bytes>::Err(told.unwrap_or_else(|| this.unreachable(error)).into())
            }
        };
        response.bytes_stream().or_else(explain).boxed()
    }
}

struct Decoding {
    bytes: BoxStream<'static, Result<Bytes>>,
    decoder: StreamDecoder,
    pending: Buffer,
}

impl Decoding {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            if let Some(batch) = self.decoder.decode(&mut self.pending)? {
                return Ok(Some(batch));
            }
            let Some(bytes) = self.bytes.try_next().await? else { return Ok(self.decoder.finish().map(|()| None)?) };
            self.pending = bytes.into();
        }
    }
}

async fn rows(bytes: BoxStream<'static, Result<Bytes>>) -> Result<Reply> {
    let mut decoding = Decoding { bytes, decoder: StreamDecoder::new(), pending: Buffer::default() };
    let first = decoding.next().await?;
    let schema = decoding.decoder.schema().ok_or("the service sent rows with no columns")?;
    let rest = futures::stream::try_unfold(first.is_some().then_some(decoding), |state| async move {
        let Some(mut decoding) = state else { return Ok::<_, DataFusionError>(None) };
        Ok(decoding.next().await.map_err(DataFusionError::External)?.map(|batch| (batch, Some(decoding))))
    });
    Ok(Reply::Rows(Box::pin(RecordBatchStreamAdapter::new(schema, futures::stream::iter(first.map(Ok)).chain(rest)))))
}

fn outcome(mut more: Map<String, Value>) -> Result<Reply> {
    let mut take = |key| more.remove(key).unwrap_or_default();
    let (message, notes) = (serde_json::from_value(take("message"))?, serde_json::from_value(take("notes"))?);
    let items: Vec<Value> = serde_json::from_value(take("rows")).unwrap_or_default();
    if let Some(columns) = serde_json::from_value::<Vec<String>>(take("columns")).ok().filter(|_| items.is_empty()) {
        let fields: Vec<_> = columns.into_iter().map(|name| Field::new(name, DataType::Utf8, true)).collect();
        let rows = Some(RecordBatch::new_empty(Arc::new(Schema::new(fields))));
        return Ok(Reply::Done(Outcome { message, notes, rows, more }));
    }
    let schema = infer_json_schema_from_iterator(items.iter().map(Ok))?;
    let mut decoder = ReaderBuilder::new(Arc::new(schema)).with_batch_size(items.len().max(1)).build_decoder()?;
    decoder.serialize(&items)?;
    Ok(Reply::Done(Outcome { message, notes, rows: decoder.flush()?, more }))
}
