//! How a lake is opened, and what it takes from its surroundings: time, randomness and a listener.

use std::fmt;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use depot_catalog::Interceptor;
use depot_format::{DatasetName, OPERATOR, Timestamp, VersionNumber};
use object_store::ObjectStore;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

/// Something that a front end may want to show while it happens.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Event {
    /// A derived version is being computed, and has this many rows so far.
    Computing {
        /// The full name of the derived dataset.
        dataset: DatasetName,
        /// The number of the version that is being computed.
        version: VersionNumber,
        /// How many rows so far. It is 0 when the work begins.
        rows: u64,
    },
    /// This handle waits for a version, of which someone else has computed this many rows, or nobody has begun.
    Waiting {
        /// The full name of the derived dataset.
        dataset: DatasetName,
        /// The number of the version that is waited for.
        version: VersionNumber,
        /// How many rows the other has last reported. Absent if nobody has begun.
        rows: Option<u64>,
    },
    /// It waits for workers, and none is running.
    NoWorker,
    /// The computation or the wait has ended, well or not.
    Settled {
        /// The full name of the derived dataset.
        dataset: DatasetName,
        /// The number of the version that an earlier `Computing` or `Waiting` named.
        version: VersionNumber,
    },
    /// A version was computed again, and its rows are not what they were.
    Revised {
        /// The full name of the derived dataset.
        dataset: DatasetName,
        /// The number of the version, which stays the same.
        version: VersionNumber,
        /// Its new revision, which is higher than the last.
        revision: u32,
    },
    /// The newest version of a dataset was asked for, but the dataset no longer follows its inputs.
    Frozen {
        /// The name that was asked for.
        dataset: DatasetName,
        /// Why it is frozen, for people to read.
        reason: String,
    },
    /// Long work has come this far.
    Progress {
        /// What is being done, for people to read, such as `checking files`.
        task: &'static str,
        /// How many of the things that the task works through are done.
        done: u64,
        /// How many there are in all, if that is known.
        total: Option<u64>,
    },
}

type Clock = Arc<dyn Fn() -> Timestamp + Send + Sync>;
type Listener = Arc<dyn Fn(&Event) + Send + Sync>;

/// The choices for opening, making or recovering a lake.
#[derive(Clone, Default)]
pub struct Options {
    pub(crate) user: Option<String>,
    pub(crate) read_only: bool,
    pub(crate) storage: Option<String>,
    pub(crate) storage_options: Vec<(String, String)>,
    pub(crate) store: Option<Arc<dyn ObjectStore>>,
    pub(crate) interceptor: Option<Arc<dyn Interceptor>>,
    clock: Option<Clock>,
    seed: Option<u64>,
    listener: Option<Listener>,
}

impl Options {
    /// The user whose rights and quota the handle has. The default is `operator`, who may do anything.
    #[must_use]
    pub fn user(mut self, name: impl Into<String>) -> Self {
        self.user = Some(name.into());
        self
    }

    /// Writes nothing, not even a lease. A handle whose credentials cannot write does so by itself.
    #[must_use]
    pub fn read_only(mut self, read_only: bool) -> Self {
        self.read_only = read_only;
        self
    }

    /// The storage root of a lake that is being made or recovered: a folder, `s3://`, `gs://` or `az://`.
    #[must_use]
    pub fn storage(mut self, url: impl Into<String>) -> Self {
        self.storage = Some(url.into());
        self
    }

    /// An `object_store` configuration key, such as `aws_endpoint`. It overrides the environment.
    #[must_use]
    pub fn storage_option(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.storage_options.push((key.into(), value.into()));
        self
    }

    /// Reaches the storage root through this store. A write that it reports done must be durable.
    #[must_use]
    pub fn object_store(mut self, store: Arc<dyn ObjectStore>) -> Self {
        self.store = Some(store);
        self
    }

    /// For Depot's own tests, and no promise.
    #[doc(hidden)]
    #[must_use]
    pub fn interceptor(mut self, interceptor: Arc<dyn Interceptor>) -> Self {
        self.interceptor = Some(interceptor);
        self
    }

    /// Takes the time from `clock`, for commits and leases alike.
    #[must_use]
    pub fn clock(mut self, clock: impl Fn() -> Timestamp + Send + Sync + 'static) -> Self {
        self.clock = Some(Arc::new(clock));
        self
    }

    /// Makes random ids repeatable. No two handles on a lake may have the same seed.
    #[must_use]
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = Some(seed);
        self
    }

    /// Calls `listener` with each [`Event`], from any thread.
    #[must_use]
    pub fn on_event(mut self, listener: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        self.listener = Some(Arc::new(listener));
        self
    }

    /// The same options for a second handle, which must not repeat the first one's ids.
    pub(crate) fn reseeded(mut self, seed: i64) -> Self {
        self.seed = self.seed.map(|_| seed.cast_unsigned());
        self
    }

    pub(crate) fn user_name(&self) -> &str {
        self.user.as_deref().unwrap_or(OPERATOR)
    }

    pub(crate) fn require_operator(&self, action: &str) -> crate::Result<()> {
        crate::owners::require_operator(&self.user_name().to_lowercase(), action)
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options").field("user", &self.user).field("read_only", &self.read_only).finish_non_exhaustive()
    }
}

/// The only way in which a handle learns the time or gets a random number.
pub(crate) struct Environment {
    clock: Option<Clock>,
    random: Mutex<StdRng>,
    listener: Option<Listener>,
}

impl Environment {
    pub fn new(options: &Options) -> Self {
        let random = options.seed.map_or_else(StdRng::from_os_rng, StdRng::seed_from_u64);
        Self { clock: options.clock.clone(), random: Mutex::new(random), listener: options.listener.clone() }
    }

    pub fn injected_now(&self) -> Option<Timestamp> {
        self.clock.as_ref().map(|clock| clock())
    }

    #[expect(clippy::disallowed_methods, reason = "this is the default for the injected clock")]
    pub fn now(&self) -> Timestamp {
        self.injected_now()
            .unwrap_or_else(|| Timestamp(0).plus(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()))
    }

    pub fn random(&self) -> i64 {
        self.random.lock().random()
    }

    pub fn tell(&self, event: impl FnOnce() -> Event) {
        if let Some(listener) = &self.listener {
            listener(&event());
        }
    }

    pub fn progress(&self, task: &'static str, done: usize, total: Option<usize>) {
        self.tell(|| Event::Progress { task, done: done as u64, total: total.map(|total| total as u64) });
    }
}
