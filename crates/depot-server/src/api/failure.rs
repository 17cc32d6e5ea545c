//! An error as words: what the command prints, and what the service sends.

use std::error::Error;
use std::fmt;

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use datafusion::error::DataFusionError;
use depot_ingest::IngestError;
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Failure {
    /// The name of a [`depot_core::ErrorKind`], or `TooLarge`, `TooMany`, `TimedOut` or `Internal`.
    pub kind: String,
    pub message: String,
    pub causes: Vec<String>,
    pub hint: Option<String>,
}

impl Failure {
    pub fn new(kind: &str, message: impl Into<String>) -> Self {
        Self { kind: kind.to_owned(), message: message.into(), causes: Vec::new(), hint: None }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new("Invalid", message)
    }

    #[must_use]
    pub fn with_hint(self, hint: &str) -> Self {
        Self { hint: Some(hint.to_owned()), ..self }
    }

    pub fn of(error: &(dyn Error + 'static)) -> Self {
        let chain = |error| std::iter::successors(Some(error), |error: &&(dyn Error + 'static)| (*error).source());
        if let Some(known) = chain(error).find_map(|it| it.downcast_ref::<Self>()) {
            return known.clone();
        }
        let plain = error.downcast_ref::<DataFusionError>().map(depot_datafusion::plain_error);
        let error: &(dyn Error + 'static) = match (error.downcast_ref(), &plain) {
            (Some(IngestError::Lake(own)), _) => own,
            (_, Some(plain)) => plain.as_ref(),
            _ => error,
        };
        let mut messages: Vec<String> = Vec::new();
        for message in std::iter::successors(Some(error), |error| (*error).source()).map(ToString::to_string) {
            if messages.last().is_none_or(|last| !last.contains(&message)) {
                messages.push(message);
            }
        }
        let (own, ingest) = (depot_core::Error::find(error), error.downcast_ref::<IngestError>());
        let kind = match (own, ingest) {
            (Some(own), _) => own.kind().name().to_owned(),
            (_, Some(IngestError::Exists(_))) => "AlreadyExists".to_owned(),
            _ if error.is::<tokio::task::JoinError>() => "Internal".to_owned(),
            _ => "Invalid".to_owned(),
        };
        let hint = ingest.map_or_else(|| own.and_then(depot_core::Error::hint), IngestError::hint).map(str::to_owned);
        Self { kind, message: messages.remove(0), causes: messages, hint }
    }

    /// The message and its causes on one line.
    pub fn text(&self) -> String {
        self.causes.iter().fold(self.message.clone(), |text, cause| format!("{text}: {cause}"))
    }

    /// The same, with a path or a URL left out.
    pub(crate) fn hiding(mut self, place: &str, instead: &str) -> Self {
        for text in self.causes.iter_mut().chain([&mut self.message]).filter(|_| place.contains('/') && place.len() > 2)
        {
            *text = text.replace(place, instead);
        }
        self
    }

    pub(crate) fn status(&self) -> StatusCode {
        match self.kind.as_str() {
            "Invalid" => StatusCode::BAD_REQUEST,
            "Unauthenticated" => StatusCode::UNAUTHORIZED,
            "Forbidden" | "OverQuota" => StatusCode::FORBIDDEN,
            "NotFound" => StatusCode::NOT_FOUND,
            "TimedOut" => StatusCode::GATEWAY_TIMEOUT,
            "AlreadyExists" | "Conflict" => StatusCode::CONFLICT,
            "Collected" => StatusCode::GONE,
            "TooLarge" => StatusCode::PAYLOAD_TOO_LARGE,
            "Computation" => StatusCode::UNPROCESSABLE_ENTITY,
            "TooMany" => StatusCode::TOO_MANY_REQUESTS,
            "Unavailable" | "LeaseLapsed" => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let status = self.status();
        let more = match status {
            StatusCode::UNAUTHORIZED => Some([(header::WWW_AUTHENTICATE, "Bearer")]),
            StatusCode::TOO_MANY_REQUESTS => Some([(header::RETRY_AFTER, "1")]),
            _ => None,
        };
        (status, more, Json(json!({"error": self}))).into_response()
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Error for Failure {}
