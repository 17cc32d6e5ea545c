//! Delta tables, in and out.

mod import;
mod publish;
mod types;

use std::sync::Arc;

use deltalake::logstore::{LogStoreRef, StorageConfig, default_logstore};
use object_store::prefix::PrefixStore;

pub use self::import::import_delta;
pub use self::publish::{Published, publish_delta};
use crate::folder::Place;

fn log_store(place: &Place) -> LogStoreRef {
    let table = Arc::new(PrefixStore::new(place.store.clone(), place.path.clone()));
    let url = deltalake::table::normalize_table_url(&place.url);
    default_logstore(table, place.store.clone(), &url, &StorageConfig::default())
}
