//! The objects under a storage root. A write that has returned is durable, and an error names the object.

mod folder;
mod root;
mod upload;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use depot_format::{Folder, FormatError, ObjectKey, Timestamp};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use parking_lot::Mutex;
use tokio::task::JoinHandle;

pub(crate) use folder::make_folder;
pub(crate) use root::{Root, absolute};
pub use root::{connect, store_of};
pub(crate) use upload::Upload;

use crate::error::Cause;
use crate::{BoxError, Error, Options, Result};

/// Reading this much of a local file is quicker than handing it to another thread.
const SMALL_READ: u64 = 256 << 10;

#[derive(Debug)]
pub(crate) struct Storage {
    pub root: Root,
    backend: Backend,
    /// Clean-ups that were started where nothing could wait for them.
    chores: Mutex<Vec<JoinHandle<()>>>,
}

/// What a listing says of an object.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Listed {
    pub bytes: u64,
    pub written: Timestamp,
}

#[derive(Debug)]
enum Backend {
    Folder(PathBuf),
    Store(Arc<dyn ObjectStore>),
}

fn path(key: &ObjectKey) -> Path {
    Path::from(key.as_str())
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> std::io::Result<T> + Send + 'static,
) -> Result<T, BoxError> {
    Ok(depot_catalog::runtime()?.spawn_blocking(work).await??)
}

fn is_missing(error: &BoxError) -> bool {
    matches!(error.downcast_ref(), Some(object_store::Error::NotFound { .. }))
        || error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == std::io::ErrorKind::NotFound)
}

impl Storage {
    pub fn open(root: Root, options: &Options) -> Result<Arc<Self>> {
        let backend = match (&options.store, &root) {
            (Some(store), _) => Backend::Store(store.clone()),
            (None, Root::Folder(path)) => Backend::Folder(path.clone()),
            (None, Root::Bucket(url)) => Backend::Store(root::connect(url, &options.storage_options)?),
        };
        Ok(Arc::new(Self { root, backend, chores: Mutex::default() }))
    }

    pub fn is_local(&self) -> bool {
        matches!(self.root, Root::Folder(_))
    }

    /// Makes the root, where that takes anything.
    pub fn prepare(&self) -> Result<()> {
        let Backend::Folder(root) = &self.backend else { return Ok(()) };
        let failed = |error: std::io::Error| Cause::Storage {
            action: "make",
            path: self.root.to_string(),
            source: error.into(),
        };
        Ok(make_folder(root).map_err(failed)?)
    }

    /// The absolute path or URL of an object.
    pub fn locate(&self, key: &ObjectKey) -> String {
        match &self.root {
            Root::Folder(_) => format!("{}/{key}", self.root),
            // Engines and the stores' own tools take what follows the bucket as it stands.
            Root::Bucket(url) => {
                format!("{}/{key}", percent_encoding::percent_decode_str(url.as_str()).decode_utf8_lossy())
            }
        }
    }

    fn failed(&self, action: &'static str, key: &ObjectKey, source: BoxError) -> Error {
        let path = self.locate(key);
        match action == "read" && is_missing(&source) {
            true => Cause::FileMissing(path).into(),
            false => Cause::Storage { action, path, source }.into(),
        }
    }

    /// The error for an object whose bytes could not be understood.
    pub fn unreadable(&self, key: &ObjectKey, source: FormatError) -> Error {
        let path = self.locate(key);
        match source {
            FormatError::UnknownVersion(_) | FormatError::UnknownFeature(_) => Cause::FileUnsupported { path, source },
            _ => Cause::FileDamaged { path, source: source.into() },
        }
        .into()
    }

    pub async fn get(&self, key: &ObjectKey) -> Result<Bytes> {
        match &self.backend {
            Backend::Folder(root) => {
                let path = root.join(key.as_str());
                blocking(move || std::fs::read(path).map(Bytes::from)).await
            }
            Backend::Store(store) => async { Ok(store.get(&path(key)).await?.bytes().await?) }.await,
        }
        .map_err(|source| self.failed("read", key, source))
    }

    pub async fn get_ranges(&self, key: &ObjectKey, ranges: Vec<Range<u64>>) -> Result<Vec<Bytes>> {
        match &self.backend {
            Backend::Folder(root) => {
                let path = root.join(key.as_str());
                match ranges.iter().map(|range| range.end.saturating_sub(range.start)).sum::<u64>() {
                    ..=SMALL_READ => folder::read_ranges(&path, &ranges).map_err(Into::into),
                    _ => blocking(move || folder::read_ranges(&path, &ranges)).await,
                }
            }
            Backend::Store(store) => store.get_ranges(&path(key), &ranges).await.map_err(Into::into),
        }
        .map_err(|source| self.failed("read", key, source))
    }

    pub async fn size(&self, key: &ObjectKey) -> Result<u64> {
        match &self.backend {
            Backend::Folder(root) => root.join(key.as_str()).metadata().map(|found| found.len()).map_err(Into::into),
            Backend::Store(store) => store.head(&path(key)).await.map(|found| found.size).map_err(Into::into),
        }
        .map_err(|source| self.failed("read", key, source))
    }

    /// Writes an object whole, unless it exists. A folder stages it under `scratch`.
    ///
    /// False may also mean that a retry met this call's own earlier write.
    pub async fn put_if_absent(&self, key: &ObjectKey, scratch: &ObjectKey, bytes: Vec<u8>) -> Result<bool> {
        match &self.backend {
            Backend::Folder(root) => {
                let (path, scratch) = (root.join(key.as_str()), root.join(scratch.as_str()));
                blocking(move || folder::put_if_absent(&path, &scratch, &bytes)).await
            }
            Backend::Store(store) => match store.put_opts(&path(key), bytes.into(), PutMode::Create.into()).await {
                Ok(_) => Ok(true),
                Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
                Err(error) => Err(error.into()),
            },
        }
        .map_err(|source| self.failed("write", key, source))
    }

    /// Deletes objects, in order on a folder. One that is missing is no error.
    pub async fn delete(&self, keys: &[ObjectKey]) -> Result<()> {
        let outcome = match &self.backend {
            Backend::Folder(root) => {
                let paths: Vec<PathBuf> = keys.iter().map(|key| root.join(key.as_str())).collect();
                blocking(move || paths.iter().try_for_each(|path| folder::remove(path))).await
            }
            Backend::Store(store) => {
                let paths: Vec<_> = keys.iter().map(|key| Ok(path(key))).collect();
                let outcomes: Vec<_> = store.delete_stream(futures::stream::iter(paths).boxed()).collect().await;
                let mut errors = outcomes.into_iter().filter_map(Result::err).map(BoxError::from);
                errors.find(|error| !is_missing(error)).map_or(Ok(()), Err)
            }
        };
        Ok(outcome.map_err(|source| Cause::Storage { action: "delete from", path: self.root.to_string(), source })?)
    }

    /// Deletes an object that nothing names. If that fails, garbage collection finds it.
    pub fn discard(&self, key: &ObjectKey) {
        match &self.backend {
            Backend::Folder(root) => drop(folder::remove(&root.join(key.as_str()))),
            Backend::Store(store) => {
                let (store, path) = (store.clone(), path(key));
                self.chore(async move { drop(store.delete(&path).await) });
            }
        }
    }

    pub fn chore(&self, work: impl Future<Output = ()> + Send + 'static) {
        let mut chores = self.chores.lock();
        chores.retain(|chore| !chore.is_finished());
        chores.extend(depot_catalog::runtime().map(|runtime| runtime.spawn(work)));
    }

    pub async fn finish_chores(&self) {
        let chores = std::mem::take(&mut *self.chores.lock());
        futures::future::join_all(chores).await;
    }

    pub async fn rename(&self, from: &ObjectKey, to: &ObjectKey) -> Result<()> {
        match &self.backend {
            Backend::Folder(root) => {
                let (from, to) = (root.join(from.as_str()), root.join(to.as_str()));
                blocking(move || folder::rename(&from, &to)).await
            }
            Backend::Store(store) => store.rename(&path(from), &path(to)).await.map_err(Into::into),
        }
        .map_err(|source| self.failed("move", from, source))
    }

    /// The objects in one folder, in no order. Names that could not be keys are left out.
    pub fn list(&self, folder: Folder) -> BoxStream<'static, Result<(ObjectKey, Listed)>> {
        let found: BoxStream<'static, Result<(String, Listed), BoxError>> = match &self.backend {
            Backend::Folder(root) => {
                let (path, (sender, mut receiver)) = (root.join(folder.name()), tokio::sync::mpsc::channel(1024));
                let send = move |name: &str, metadata: &std::fs::Metadata| {
                    let age = metadata.modified().ok().and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
                    let listed = Listed { bytes: metadata.len(), written: Timestamp(0).plus(age.unwrap_or_default()) };
                    sender.blocking_send((format!("{}/{name}", folder.name()), listed)).is_ok()
                };
                let names = futures::stream::poll_fn(move |context| receiver.poll_recv(context)).map(Ok);
                let listing = blocking(move || folder::list(&path, send));
                let failure = futures::stream::once(listing).filter_map(async |done| done.err().map(Err));
                futures::stream::select(names, failure).boxed()
            }
            Backend::Store(store) => {
                let describe = |object: object_store::ObjectMeta| {
                    let written = Timestamp(object.last_modified.timestamp_micros());
                    (object.location.to_string(), Listed { bytes: object.size, written })
                };
                store.list(Some(&Path::from(folder.name()))).map_ok(describe).err_into().boxed()
            }
        };
        let path = format!("{}/{}", self.root, folder.name());
        found
            .map_err(move |source| Cause::Storage { action: "list", path: path.clone(), source }.into())
            .try_filter_map(async |(name, listed)| Ok(ObjectKey::try_from(name).ok().map(|key| (key, listed))))
            .boxed()
    }
}
