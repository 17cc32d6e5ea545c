//! Where a catalog is. A location prints without its password.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use tokio_postgres::config::{Config, Host, SslMode};

use crate::tls::{TlsOptions, Verify};
use crate::{CatalogError, Result};

/// The address of a catalog.
#[derive(Debug, Clone)]
pub enum Location {
    /// The path of the database file.
    Sqlite(PathBuf),
    Postgres(Box<PostgresUrl>),
}

/// A parsed `postgres://` URL.
#[derive(Clone)]
pub struct PostgresUrl {
    pub(crate) config: Config,
    pub(crate) tls: TlsOptions,
}

impl PostgresUrl {
    /// Reads a URL as libpq does. `PGPASSWORD` and the `PGSSL…` variables fill in what it omits.
    pub fn parse(url: &str) -> Result<Self> {
        let invalid = |reason: &str| CatalogError::Address(reason.to_owned());
        // Past a stray "@", part of a password would be taken for the host, and then be printed.
        let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
        if rest.rsplit_once('@').is_some_and(|(credentials, _)| credentials.contains(['@', '/', '?'])) {
            return Err(invalid("write \"@\", \"/\" and \"?\" in a user name or password as %40, %2F and %3F"));
        }
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        let is_tls =
            |pair: &&str| ["sslmode=", "sslrootcert=", "sslcert=", "sslkey="].iter().any(|key| pair.starts_with(key));
        let (tls_pairs, others): (Vec<&str>, Vec<&str>) =
            query.split('&').filter(|pair| !pair.is_empty()).partition(is_tls);
        let option = |key: &str| {
            let mut pairs = tls_pairs.iter().flat_map(|pair| url::form_urlencoded::parse(pair.as_bytes()));
            let given = pairs.find(|(name, _)| name == key).map(|(_, value)| value.into_owned());
            given.or_else(|| std::env::var(format!("PG{}", key.to_uppercase())).ok())
        };
        let mut config: Config = format!("{base}?{}", others.join("&"))
            .parse()
            .map_err(|_| invalid("expected postgres://USER[:PASSWORD]@HOST[:PORT]/DATABASE[?OPTION=VALUE]"))?;
        let roots = option("sslrootcert");
        let (mode, verify) = match option("sslmode").as_deref().unwrap_or("prefer") {
            "disable" => (SslMode::Disable, Verify::Nothing),
            "allow" | "prefer" => (SslMode::Prefer, Verify::Nothing),
            "require" if roots.is_none() => (SslMode::Require, Verify::Nothing),
            "require" | "verify-ca" => (SslMode::Require, Verify::Issuer),
            "verify-full" => (SslMode::Require, Verify::IssuerAndName),
            _ => return Err(invalid("sslmode is one of disable, prefer, require, verify-ca and verify-full")),
        };
        config.ssl_mode(mode);
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(Duration::from_secs(10));
        }
        if config.get_application_name().is_none() {
            config.application_name("depot");
        }
        let roots = roots.filter(|path| path != "system").map(PathBuf::from);
        let identity = option("sslcert").zip(option("sslkey")).map(|(cert, key)| (cert.into(), key.into()));
        Ok(Self { config, tls: TlsOptions { verify, roots, identity } })
    }
}

impl fmt::Display for PostgresUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("postgres://")?;
        if let Some(user) = self.config.get_user() {
            write!(f, "{user}@")?;
        }
        match self.config.get_hosts().first() {
            Some(Host::Tcp(host)) => f.write_str(host)?,
            #[cfg(unix)]
            Some(Host::Unix(path)) => write!(f, "{}", path.display())?,
            None => {}
        }
        if let Some(port) = self.config.get_ports().first() {
            write!(f, ":{port}")?;
        }
        write!(f, "/{}", self.config.get_dbname().unwrap_or_default())
    }
}

impl fmt::Debug for PostgresUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Location::Sqlite(path) => path.display().fmt(f),
            Location::Postgres(url) => url.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_of_a_password_is_printed() {
        for url in [
            "postgres://ana:hunter2@db:5433/lake",
            "postgres://ana@db/lake?password=hunter2&sslmode=verify-full",
            "postgres://ana:x@hunter2@db/lake",
            "postgres://ana:x/hunter2@db/lake",
            "postgres://db/lake?password=hunter2@x",
            "postgres://ana:hunter2/lake",
            "postgres://ana:hunter2@db/lake?colour=red",
        ] {
            let shown = format!("{:?}", PostgresUrl::parse(url));
            assert!(!shown.contains("hunter2"), "{shown}");
        }
        let url = PostgresUrl::parse("postgres://ana:hunter2@db:5433/lake?sslmode=require").unwrap();
        assert_eq!(url.to_string(), "postgres://ana@db:5433/lake");
    }
}
