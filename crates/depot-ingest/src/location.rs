//! The paths and URLs that a person gives for files outside the lake.

use std::path::{Path, PathBuf};

use depot_core::Lake;
use depot_core::store_of;
use url::Url;

use crate::Result;

/// Where files are.
#[doc(hidden)]
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Location {
    /// A path, which may have been written as a `file://` URL.
    Local(PathBuf),
    /// The URL of an object or a prefix.
    Bucket(Url),
}

/// Whether what follows a `?` starts as `name=value`, and so is hardly the rest of a pattern.
fn is_options(query: &str) -> bool {
    let is_name = |name: &str| name.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it));
    query.split_once('=').is_some_and(|(name, _)| !name.is_empty() && is_name(name))
}

impl Location {
    /// With `takes_patterns`, a `?` in a bucket may be a wildcard. No error repeats the text, which may hold a secret.
    pub fn parse(text: &Path, takes_patterns: bool) -> Result<Self> {
        let Some(url) = text.to_str().filter(|it| it.contains("://")).map(Url::parse).transpose()? else {
            return Ok(Self::Local(text.to_owned()));
        };
        let is_bucket = store_of(url.scheme()).is_some() && url.has_host();
        // Azure writes the container where a user name would be.
        let has_user = !url.username().is_empty() && !url.scheme().starts_with("abfs");
        let has_options = url.query().is_some_and(|query| !(takes_patterns && is_bucket) || is_options(query));
        if has_user || url.password().is_some() || has_options {
            return Err("credentials and options go in the environment".into());
        }
        match url.scheme() {
            _ if is_bucket => Ok(Self::Bucket(url)),
            "file" if url.fragment().is_some() => Err("write # as %23".into()),
            "file" => Ok(Self::Local(url.to_file_path().map_err(|()| "write file:///absolute/path")?)),
            _ => Err("expected a path, s3://, gs:// or az://".into()),
        }
    }

    /// Refuses to write at a path, or at a URL in a bucket, that belongs to the lake.
    pub fn refuse_inside(lake: &Lake, place: &str) -> Result<()> {
        if !place.contains("://") {
            return Ok(lake.refuse_inside(Path::new(place))?);
        }
        if is_under(place, &lake.storage_root()) { Err("it is inside the lake's storage".into()) } else { Ok(()) }
    }
}

fn is_under(url: &str, root: &str) -> bool {
    url.split_once("://")
        .zip(root.split_once("://"))
        .is_some_and(|(url, root)| store_of(url.0) == store_of(root.0) && Path::new(url.1).starts_with(root.1))
}

#[cfg(test)]
mod tests {
    use super::{Location, Path, is_under};

    #[test]
    fn secrets_are_refused_and_not_repeated() {
        for text in ["s3://key:hunter2@b/a", "s3://hunter2@b/a", "az://b/a?sig=hunter2", "https://b/a?hunter2", "s3://"]
        {
            for takes_patterns in [false, true] {
                let message = Location::parse(Path::new(text), takes_patterns).unwrap_err().to_string();
                assert!(!message.contains("hunter2"), "{message}");
            }
        }
    }

    #[test]
    fn a_question_mark_is_a_wildcard_only_where_patterns_are_taken() {
        let pattern = Path::new("s3://b/year=202?/month=1/*.csv");
        assert!(matches!(Location::parse(pattern, true), Ok(Location::Bucket(_))));
        assert!(Location::parse(pattern, false).is_err());
        assert_eq!(Location::parse(Path::new("file:///a%20b"), false).unwrap(), Location::Local("/a b".into()));
    }

    #[test]
    fn a_url_is_under_a_root_by_whole_parts() {
        assert!(is_under("s3a://b/lake/log/1", "s3://b/lake") && is_under("s3://b/lake", "s3://b/lake"));
        assert!(!is_under("s3://b/lakes/1", "s3://b/lake") && !is_under("gs://b/lake/1", "s3://b/lake"));
        assert!(!is_under("s3://b/lake/1", "/b/lake"));
    }
}
