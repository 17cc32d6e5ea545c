//! From a lake's location to its catalog and its storage.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use depot_catalog::{Access, Catalog, CatalogError, LakeState, Location, PostgresUrl};

use crate::error::Cause;
use crate::publish::log;
use crate::storage::{Root, Storage, absolute, make_folder};
use crate::{Error, Lake, Options, Result};

impl Lake {
    /// Refuses a place for output that is in the lake's storage, or is a file of its catalog, through links too.
    #[doc(hidden)]
    pub fn refuse_inside(&self, path: &Path) -> Result<()> {
        let path = real_path(path);
        if matches!(&self.shared.storage.root, Root::Folder(root) if path.starts_with(real_path(root))) {
            return Err(Cause::Refused("it is inside the lake's storage".into()).into());
        }
        let is_beside = self.shared.place.folder.as_deref().is_some_and(|it| path.parent() == Some(&real_path(it)));
        if is_beside && path.file_name().is_some_and(|name| is_of_catalog(&name.to_string_lossy())) {
            return Err(Cause::Refused("it is a file of the lake's catalog".into()).into());
        }
        Ok(())
    }
}

/// The catalog, its leases, one that recovery has set aside, or a file that SQLite keeps beside those.
fn is_of_catalog(name: &str) -> bool {
    let kind = name.strip_prefix("catalog.").and_then(|it| it.split('-').next()?.rsplit('.').next());
    matches!(kind, Some("sqlite" | "old"))
}

/// Where a path leads, though its last parts may not exist yet.
pub fn real_path(path: &Path) -> PathBuf {
    let mut real = PathBuf::new();
    for part in std::path::absolute(path).as_deref().unwrap_or(path).components() {
        match part {
            Component::ParentDir => drop(real.pop()),
            part => real.push(part),
        }
        real = real.canonicalize().unwrap_or(real);
    }
    real
}

/// Where a lake is.
#[derive(Debug)]
pub(crate) struct Place {
    pub catalog: Location,
    /// The folder of an SQLite lake.
    pub folder: Option<PathBuf>,
}

impl Place {
    pub fn parse(location: &str) -> Result<Self> {
        match location.split_once("://") {
            Some(("postgres" | "postgresql", _)) => {
                Ok(Self { catalog: Location::Postgres(Box::new(PostgresUrl::parse(location)?)), folder: None })
            }
            Some((scheme, _)) => Err(Cause::Location(format!(
                "a lake is a folder or a postgres:// URL, not a {scheme}:// URL; a bucket can be its storage"
            ))
            .into()),
            None => {
                let folder = absolute(location)?;
                Ok(Self { catalog: Location::Sqlite(folder.join("catalog.sqlite")), folder: Some(folder) })
            }
        }
    }

    /// The root that `given` names, or else the one beside the catalog.
    pub fn root(&self, given: Option<&str>) -> Result<Root> {
        match (given, &self.folder) {
            (Some(given), _) => Root::parse(given),
            (None, Some(folder)) => Ok(Root::Folder(folder.join("storage"))),
            (None, None) => {
                Err(Cause::Location("a PostgreSQL lake needs a storage root: give one with --storage".into()).into())
            }
        }
    }

    /// How the catalog records a root. The one beside it goes unrecorded, so that the two can move.
    pub fn recorded(&self, root: &Root) -> Option<String> {
        (self.root(None).ok().as_ref() != Some(root)).then(|| root.to_string())
    }

    pub fn storage(&self, given: Option<&str>, options: &Options) -> Result<Arc<Storage>> {
        Storage::open(self.root(given)?, options)
    }

    /// A catalog that may not exist yet.
    pub fn new_catalog(&self) -> Result<Catalog> {
        if let Some(folder) = &self.folder {
            let failed =
                |error: std::io::Error| Cause::Storage { action: "make", path: self.to_string(), source: error.into() };
            make_folder(folder).map_err(failed)?;
        }
        Ok(Catalog::new(&self.catalog, Access::Create)?)
    }

    pub async fn open(&self, access: Access, options: &Options) -> Result<(Catalog, LakeState)> {
        let catalog = Catalog::new(&self.catalog, access)?.intercepted(options.interceptor.clone());
        match catalog.open().await {
            Ok(state) => Ok((catalog, state)),
            Err(error) => Err(self.explain(error, options).await),
        }
    }

    /// Tells a lost catalog from a lake that never was.
    pub async fn explain(&self, error: CatalogError, options: &Options) -> Error {
        if !matches!(error, CatalogError::Missing) {
            return error.into();
        }
        match self.storage(None, options) {
            Ok(storage) if matches!(log::exists(&storage).await, Ok(true)) => {
                Cause::CatalogLost(storage.root.to_string())
            }
            // Its storage may be elsewhere, and only the catalog knew where.
            Ok(_) if self.folder.as_ref().is_some_and(|folder| folder.join("catalog.sqlite-lock").exists()) => {
                Cause::NoCatalog(self.to_string())
            }
            Ok(_) => Cause::NoLake(self.to_string()),
            Err(_) => Cause::NoCatalog(self.to_string()),
        }
        .into()
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.folder {
            Some(folder) => folder.display().fmt(f),
            None => self.catalog.fmt(f),
        }
    }
}
