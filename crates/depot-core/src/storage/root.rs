//! From what a user typed to a storage root.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::client::SpawnedReqwestConnector;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, RetryConfig};
use url::Url;

use crate::Result;
use crate::error::Cause;

/// A storage root.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Root {
    /// An absolute path.
    Folder(PathBuf),
    Bucket(Url),
}

pub(crate) fn absolute(path: &str) -> Result<PathBuf> {
    let invalid = |reason: String| Cause::Location(format!("{path:?} is not a usable folder: {reason}"));
    Ok(std::path::absolute(path).map_err(|error| invalid(error.to_string()))?.components().collect())
}

/// The kind of store that a URL's scheme stands for.
pub fn store_of(scheme: &str) -> Option<&'static str> {
    match scheme.to_ascii_lowercase().as_str() {
        "s3" | "s3a" => Some("s3"),
        "gs" => Some("gs"),
        "az" | "azure" | "abfs" | "abfss" => Some("az"),
        _ => None,
    }
}

impl Root {
    pub fn parse(text: &str) -> Result<Self> {
        if !text.contains("://") {
            return Ok(Self::Folder(absolute(text)?));
        }
        // The text is not repeated, because it may hold a secret.
        let invalid = |reason: &str| Cause::Location(format!("the storage URL is not valid: {reason}"));
        let url = Url::parse(text.trim_end_matches('/')).map_err(|error| invalid(&error.to_string()))?;
        // Azure writes the container where a user name would be.
        let has_user = !url.username().is_empty() && !url.scheme().starts_with("abfs");
        if has_user || url.password().is_some() || url.query().is_some() || url.fragment().is_some() {
            return Err(invalid("it is stored in the catalog, so credentials and options go in the environment").into());
        }
        match url.scheme() {
            "file" => Ok(Self::Folder(url.to_file_path().map_err(|()| invalid("write file:///absolute/path"))?)),
            scheme if store_of(scheme).is_some() && url.has_host() => Ok(Self::Bucket(url)),
            _ => Err(invalid("expected a folder, s3://BUCKET/PATH, gs://BUCKET/PATH or az://CONTAINER/PATH").into()),
        }
    }
}

impl std::fmt::Display for Root {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Root::Folder(path) => path.display().fmt(f),
            Root::Bucket(url) => url.fmt(f),
        }
    }
}

/// A store for the objects under `url`, configured by the environment and then by `options`.
pub fn connect(url: &Url, options: &[(String, String)]) -> Result<Arc<dyn ObjectStore>> {
    let failed =
        |source: object_store::Error| Cause::Storage { action: "open", path: url.to_string(), source: source.into() };
    let prefix = Path::from_url_path(url.path()).map_err(|error| failed(error.into()))?;
    let retry = RetryConfig { max_retries: 6, retry_timeout: Duration::from_secs(60), ..RetryConfig::default() };
    // Requests run on the background threads, where a heavy query cannot starve them.
    let connector = SpawnedReqwestConnector::new(depot_catalog::runtime()?.clone());
    macro_rules! build {
        ($builder:ty) => {{
            let mut builder = <$builder>::from_env().with_url(url.as_str()).with_retry(retry);
            for (key, value) in options {
                builder = builder.with_config(key.to_lowercase().parse().map_err(failed)?, value);
            }
            Arc::new(PrefixStore::new(builder.with_http_connector(connector).build().map_err(failed)?, prefix))
        }};
    }
    Ok(match url.scheme() {
        "s3" | "s3a" => build!(AmazonS3Builder),
        "gs" => build!(GoogleCloudStorageBuilder),
        _ => build!(MicrosoftAzureBuilder),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_refused_and_not_repeated() {
        for text in ["s3://key:hunter2@bucket/lake", "az://box/lake?sig=hunter2", "ftp://hunter2@host/x", "s3://"] {
            let message = Root::parse(text).unwrap_err().to_string();
            assert!(!message.contains("hunter2"), "{message}");
        }
        assert_eq!(Root::parse("s3://bucket/a/b/").unwrap().to_string(), "s3://bucket/a/b");
        assert_eq!(Root::parse("file:///a%20b/c").unwrap(), Root::parse("/a b/./c/").unwrap());
    }
}
