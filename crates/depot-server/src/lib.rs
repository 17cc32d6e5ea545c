//! Depot's HTTP service. Under `/iceberg` it is a read-only Iceberg REST catalog.

mod access;
mod failure;
mod iceberg;

use std::io;
use std::sync::Arc;

use axum::Router;
use depot_core::{Engine, Lake};
use tokio::net::TcpListener;

/// How to serve.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct ServeOptions {
    /// What every request must have as its bearer token. With none, only loopback can be served.
    pub token: Option<String>,
}

#[derive(Clone)]
struct Service {
    lake: Lake,
    engine: Arc<dyn Engine>,
}

/// A service that is ready to run.
#[derive(Debug)]
pub struct Server {
    listener: TcpListener,
    routes: Router,
}

impl Server {
    /// `engine` computes the derived versions that clients ask for.
    pub fn new(listener: TcpListener, lake: &Lake, engine: Arc<dyn Engine>, options: ServeOptions) -> io::Result<Self> {
        let token = options.token.filter(|token| !token.is_empty());
        if token.is_none() && !listener.local_addr()?.ip().is_loopback() {
            return Err(io::Error::new(
                io::ErrorKind::PermissionDenied,
                "an address that is not loopback needs a token",
            ));
        }
        let routes = Router::new().nest("/iceberg/v1", iceberg::routes()).fallback(failure::no_route);
        let routes = routes.with_state(Service { lake: lake.clone(), engine });
        Ok(Self { listener, routes: routes.layer(axum::middleware::from_fn_with_state(token, access::guard)) })
    }

    /// Answers requests until this future is dropped.
    pub async fn run(self) -> io::Result<()> {
        axum::serve(self.listener, self.routes).await
    }
}

impl std::fmt::Debug for ServeOptions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ServeOptions").finish_non_exhaustive()
    }
}
