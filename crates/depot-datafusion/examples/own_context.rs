//! Reads a lake from your own `SessionContext`.
//!
//! ```sh
//! depot --lake demo-lake demo
//! cargo run --example own_context -- demo-lake "SELECT * FROM lake.atlas.sites"
//! ```

use datafusion::prelude::SessionContext;
use depot_core::Lake;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, location, query] =
        std::env::args().collect::<Vec<_>>().try_into().map_err(|_| "usage: own_context LAKE SQL")?;
    let context = SessionContext::new();

    let lake = Lake::open(&location).await?;
    depot_datafusion::register(&context, "lake", &lake);
    context.sql(&query).await?.show().await?;

    Ok(lake.close().await?)
}
