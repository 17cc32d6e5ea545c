//! An open lake, and the background work that lasts as long as it does.

use std::sync::Arc;
use std::time::Duration;

use depot_catalog::{Access, Catalog, CatalogError};
use depot_format::{DatasetName, LakeId, OPERATOR, ObjectKey, Timestamp};
use tokio::sync::watch;

use crate::branch::Line;
use crate::cache::Caches;
use crate::commit::Committer;
use crate::error::{Cause, describe};
use crate::lease::LeaseKeeper;
use crate::options::Environment;
use crate::place::Place;
use crate::publish::{self, Publisher};
use crate::storage::Storage;
use crate::{Evaluator, Options, Result, Transaction, View};

/// A handle on a lake. Clones are cheap, and share one lease.
///
/// Call [`Lake::close`] before the process ends. Dropping the last clone does the same work in the
/// background, where an exit can cut it short; the next writer then finishes it.
#[derive(Clone)]
pub struct Lake {
    pub(crate) shared: Arc<Shared>,
    pub(crate) line: Line,
    pub(crate) user: Arc<str>,
    /// What stands before the key of a file, in place of the storage root.
    pub(crate) shown_root: Option<Arc<str>>,
    _last_handle: Arc<CloseOnDrop>,
}

/// What the handles and the background tasks of one open lake share.
pub(crate) struct Shared {
    pub id: LakeId,
    pub place: Place,
    pub read_only: bool,
    pub catalog: Catalog,
    pub storage: Arc<Storage>,
    pub environment: Arc<Environment>,
    pub lease: LeaseKeeper,
    pub caches: Caches,
    pub committer: Committer,
    pub publisher: Publisher,
    pub evaluator: parking_lot::Mutex<Option<Arc<dyn Evaluator>>>,
    closed: watch::Sender<bool>,
}

struct CloseOnDrop(Arc<Shared>);

impl Lake {
    /// Opens the lake in a folder, or at a `postgres://` URL.
    pub async fn open(location: &str) -> Result<Self> {
        Self::open_with(location, Options::default()).await
    }

    /// Opens a lake with other than the default options.
    pub async fn open_with(location: &str, options: Options) -> Result<Self> {
        if !options.read_only {
            match Self::open_for(location, &options, Access::Write).await {
                Err(error) if matches!(error.cause(), Cause::Catalog(CatalogError::ReadOnly(_))) => {}
                outcome => return outcome,
            }
        }
        Self::open_for(location, &options, Access::Read).await
    }

    async fn open_for(location: &str, options: &Options, access: Access) -> Result<Self> {
        let user = DatasetName::user_part(options.user_name())?;
        let place = Place::parse(location)?;
        let (catalog, state) = place.open(access, options).await?;
        if user != OPERATOR {
            crate::owners::user_named(&mut catalog.read().await?, &user).await?;
        }
        let environment = Arc::new(Environment::new(options));
        let shared = Arc::new(Shared {
            id: state.id,
            read_only: access == Access::Read,
            storage: place.storage(state.storage.as_deref(), options)?,
            place,
            lease: LeaseKeeper::new(catalog.clone(), environment.clone()),
            catalog,
            environment,
            caches: Caches::new(),
            committer: Committer::default(),
            publisher: Publisher::default(),
            evaluator: None.into(),
            closed: watch::Sender::new(false),
        });
        if !shared.read_only {
            shared.lease.start(state.head.commit, &state.settings).await?;
            let runtime = depot_catalog::runtime()?;
            runtime.spawn(heartbeat(shared.clone(), (state.settings.lease() / 3).min(Duration::from_secs(5))));
            runtime.spawn(publish::keep_publishing(shared.clone()));
        }
        let _last_handle = Arc::new(CloseOnDrop(shared.clone()));
        Ok(Self { shared, line: Line::default(), user: user.into(), shown_root: None, _last_handle })
    }

    /// Upgrades the catalog to this release. Gives the number of its migrations before and after.
    pub async fn migrate(location: &str, options: Options) -> Result<(i64, i64)> {
        options.require_operator("migrate a lake")?;
        let place = Place::parse(location)?;
        match Catalog::new(&place.catalog, Access::Write)?.migrate().await {
            Ok(counts) => Ok(counts),
            Err(error) => Err(place.explain(error, &options).await),
        }
    }

    /// The lake as of its latest commit. What the view can see is kept for as long as it lives.
    pub async fn view(&self) -> Result<View> {
        self.shared.check_open()?;
        let hold = self.shared.lease.hold().await?;
        let mut txn = self.shared.catalog.read().await?;
        let state = txn.state().await?;
        self.line.record(&mut txn).await?;
        Ok(View::new(self.clone(), hold.raised_to(state.head.commit), state))
    }

    /// Starts a transaction on the latest commit.
    pub async fn begin(&self) -> Result<Transaction> {
        self.view().await?.begin()
    }

    /// Writes every commit so far to storage, whoever made it.
    pub async fn publish(&self) -> Result<()> {
        self.shared.check_writable()?;
        let head = self.shared.catalog.read().await?.state().await?.head.commit;
        Box::pin(publish::publish_through(&self.shared, head)).await
    }

    /// Publishes this handle's commits and gives up its lease, for all its clones.
    ///
    /// An error means that commits are in the catalog but not yet in storage. They are not undone.
    pub async fn close(&self) -> Result<()> {
        self.shared.close().await
    }

    /// The same handle, on another line of versions.
    pub(crate) fn on(&self, line: Line) -> Self {
        Self { line, ..self.clone() }
    }

    /// What tells this lake from others. A copy has the same.
    pub fn id(&self) -> String {
        self.shared.id.to_string()
    }

    /// Where the catalog is, without any password.
    pub fn location(&self) -> String {
        self.shared.place.to_string()
    }

    /// The absolute path or URL of the storage root.
    pub fn storage_root(&self) -> String {
        self.shared.storage.root.to_string()
    }

    /// The same handle, which says that a file is at `prefix` and its path from the storage root.
    #[must_use]
    #[doc(hidden)]
    pub fn with_root_shown_as(&self, prefix: &str) -> Self {
        Self { shown_root: Some(prefix.into()), ..self.clone() }
    }

    pub(crate) fn locate(&self, key: &ObjectKey) -> String {
        self.shown_root.as_ref().map_or_else(|| self.shared.storage.locate(key), |prefix| format!("{prefix}{key}"))
    }

    /// Who this handle acts as.
    pub fn user(&self) -> &str {
        &self.user
    }

    /// Whether it refuses every change: it was opened so, or with credentials that cannot write.
    pub fn is_read_only(&self) -> bool {
        self.shared.read_only
    }

    /// The time by this handle's clock.
    pub fn now(&self) -> Timestamp {
        self.shared.environment.now()
    }
}

impl Shared {
    pub fn check_open(&self) -> Result<()> {
        if *self.closed.borrow() { Err(Cause::Closed.into()) } else { Ok(()) }
    }

    pub fn check_writable(&self) -> Result<()> {
        if self.read_only { Err(Cause::ReadOnly.into()) } else { self.check_open() }
    }

    /// Runs `work` unless the lake is closed first.
    pub async fn unless_closed<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut closed = self.closed.subscribe();
        tokio::select! {
            biased;
            _ = closed.wait_for(|closed| *closed) => None,
            outcome = work => Some(outcome),
        }
    }

    async fn close(self: &Arc<Self>) -> Result<()> {
        // The heartbeat goes on until publishing, which writes under the lease, is done.
        let published = Box::pin(publish::publish_own(self)).await;
        self.closed.send_replace(true);
        self.storage.finish_chores().await;
        if let Err(error) = self.lease.end().await {
            tracing::debug!("the lease is left to expire: {}", describe(&error));
        }
        self.catalog.close();
        published
    }
}

async fn heartbeat(shared: Arc<Shared>, mut pause: Duration) {
    while shared.unless_closed(tokio::time::sleep(pause)).await.is_some() {
        pause = shared.lease.renew().await.unwrap_or_else(|error| {
            tracing::debug!("cannot renew the lease: {}", describe(&error));
            Duration::from_millis(300)
        });
    }
}

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        let shared = self.0.clone();
        if let (Ok(()), Ok(runtime)) = (shared.check_open(), depot_catalog::runtime()) {
            runtime.spawn(async move {
                if let Err(error) = shared.close().await {
                    tracing::warn!("commits are not yet published: {}", describe(&error));
                }
            });
        }
    }
}

impl std::fmt::Debug for Lake {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Lake").field(&self.location()).finish()
    }
}
