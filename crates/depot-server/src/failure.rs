//! Errors, in the form that Iceberg's clients expect.

use axum::Json;
use axum::http::{Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use depot_core::{ErrorKind, describe};
use serde_json::json;

#[derive(Debug)]
pub(crate) struct Failure {
    status: StatusCode,
    kind: &'static str,
    message: String,
}

impl Failure {
    pub fn new(status: StatusCode, kind: &'static str, message: String) -> Self {
        Self { status, kind, message }
    }
}

pub(crate) async fn no_route(method: Method, uri: Uri) -> Failure {
    match method {
        Method::GET | Method::HEAD => {
            Failure::new(StatusCode::NOT_FOUND, "NotFoundException", format!("there is nothing at {}", uri.path()))
        }
        _ => Failure::new(
            StatusCode::FORBIDDEN,
            "ForbiddenException",
            "this catalog is read-only; write through Depot".into(),
        ),
    }
}

impl From<depot_core::Error> for Failure {
    fn from(error: depot_core::Error) -> Self {
        depot_interop::Error::from(error).into()
    }
}

/// Clients repeat a request that ends in 5xx, so what would fail again is a 400.
impl From<depot_interop::Error> for Failure {
    fn from(error: depot_interop::Error) -> Self {
        let (status, kind) = match depot_core::Error::find(&error).map(depot_core::Error::kind) {
            Some(ErrorKind::NotFound | ErrorKind::Collected) => (StatusCode::NOT_FOUND, "NoSuchTableException"),
            Some(ErrorKind::Invalid | ErrorKind::Computation) | None => {
                (StatusCode::BAD_REQUEST, "BadRequestException")
            }
            Some(_) => (StatusCode::INTERNAL_SERVER_ERROR, "InternalServerError"),
        };
        Self::new(status, kind, describe(&error))
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        if self.status.is_server_error() {
            tracing::error!("{}", self.message);
        }
        let error = json!({"message": self.message, "type": self.kind, "code": self.status.as_u16()});
        (self.status, Json(json!({"error": error}))).into_response()
    }
}
