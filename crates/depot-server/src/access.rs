//! Who may ask.

use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;

use crate::failure::Failure;

/// The time that it takes says nothing of where two texts differ.
fn is_same(given: &str, token: &str) -> bool {
    given.len() == token.len() && given.bytes().zip(token.bytes()).fold(0, |found, (a, b)| found | (a ^ b)) == 0
}

/// A web page can point its own name at loopback, and its requests then have that name as their host.
fn is_loopback(host: &str) -> bool {
    let Ok(host) = host.parse::<axum::http::uri::Authority>() else { return false };
    let name = host.host().trim_matches(['[', ']']);
    name.eq_ignore_ascii_case("localhost")
        || name.parse::<std::net::IpAddr>().is_ok_and(|address| address.is_loopback())
}

fn text(request: &Request, name: header::HeaderName) -> &str {
    request.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

pub(crate) async fn guard(
    State(token): State<Option<String>>,
    request: Request,
    next: Next,
) -> Result<Response, Failure> {
    let (is_allowed, need) = match &token {
        Some(token) => (
            text(&request, header::AUTHORIZATION).strip_prefix("Bearer ").is_some_and(|it| is_same(it, token)),
            "its bearer token",
        ),
        None => (is_loopback(text(&request, header::HOST)), "a token, to be reached by any name but loopback's"),
    };
    if !is_allowed {
        return Err(Failure::new(
            StatusCode::UNAUTHORIZED,
            "NotAuthorizedException",
            format!("this service needs {need}"),
        ));
    }
    Ok(next.run(request).await)
}
