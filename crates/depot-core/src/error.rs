//! Errors: many private causes, and a few public kinds that say what the caller can do.

use std::fmt;
use std::sync::Arc;

use depot_catalog::CatalogError;
use depot_format::{DatasetId, DatasetName, FormatError, VersionNumber};

/// The outcome of an operation on a lake, which fails with an [`Error`] unless another type is given.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error from outside Depot, such as an engine's.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why an operation failed. Unless its kind is [`ErrorKind::UnknownOutcome`], it changed nothing.
#[derive(Clone)]
pub struct Error(pub(crate) Arc<Cause>);

/// What the caller can do about an [`Error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The lake, dataset, version or pin does not exist.
    NotFound,
    /// The version existed, and has been collected.
    Collected,
    /// There is already a lake in that place, or an owner, branch, namespace, dataset or pin of that name.
    AlreadyExists,
    /// The request is wrong, or the lake's rules forbid it. Repeating it will not help.
    Invalid,
    /// Another commit came first. Run the transaction again.
    Conflict,
    /// The handle was silent for longer than its lease. Start the work again.
    LeaseLapsed,
    /// The catalog or the storage failed, or is full. Try again later.
    Unavailable,
    /// The commit may have happened. Repeat it with the same idempotency key, or look.
    UnknownOutcome,
    /// Stored bytes are wrong or missing, or catalog and storage disagree.
    Damaged,
    /// The lake needs another release of Depot, or a migration.
    Unsupported,
    /// A transformation failed.
    Computation,
    /// The token is missing, wrong, expired or revoked.
    Unauthenticated,
    /// The user lacks the right. What they may not know of is not found instead.
    Forbidden,
    /// The owner who would pay has no room for it.
    OverQuota,
}

impl ErrorKind {
    /// The word for it in the answers of the service.
    pub fn name(self) -> &'static str {
        match self {
            Self::NotFound => "NotFound",
            Self::Collected => "Collected",
            Self::AlreadyExists => "AlreadyExists",
            Self::Invalid => "Invalid",
            Self::Conflict => "Conflict",
            Self::LeaseLapsed => "LeaseLapsed",
            Self::Unavailable => "Unavailable",
            Self::UnknownOutcome => "UnknownOutcome",
            Self::Damaged => "Damaged",
            Self::Unsupported => "Unsupported",
            Self::Computation => "Computation",
            Self::Unauthenticated => "Unauthenticated",
            Self::Forbidden => "Forbidden",
            Self::OverQuota => "OverQuota",
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Cause {
    #[error(transparent)]
    Catalog(#[from] CatalogError),
    #[error(transparent)]
    Format(#[from] FormatError),
    #[error(transparent)]
    Arrow(#[from] arrow::error::ArrowError),
    #[error(transparent)]
    Parquet(#[from] parquet::errors::ParquetError),
    #[error("the cluster could not do its part")]
    Cluster(#[source] BoxError),
    #[error("a background task stopped")]
    Task(#[from] tokio::task::JoinError),
    #[error("cannot {action} {path}")]
    Storage { action: &'static str, path: String, source: BoxError },
    #[error("{0}")]
    Location(String),
    #[error("the file {0} is missing")]
    FileMissing(String),
    #[error("the file {path} is damaged")]
    FileDamaged { path: String, source: BoxError },
    #[error("this release cannot read {path}")]
    FileUnsupported { path: String, source: FormatError },
    #[error("the catalog is inconsistent: {0}")]
    Inconsistent(String),

    #[error("there is no lake at {0}")]
    NoLake(String),
    #[error("there is no catalog at {0}")]
    NoCatalog(String),
    #[error("the storage at {0} holds a lake, but its catalog is missing")]
    CatalogLost(String),
    #[error("there is a lake at {0} already")]
    LakeExists(String),
    #[error("the catalog at {0} is sound and has every published commit, so there is nothing to recover")]
    CatalogSound(String),
    #[error("the storage at {0} holds no published lake")]
    NothingPublished(String),
    #[error("the catalog is behind its storage at {0}, as an old backup would be")]
    Behind(String),
    #[error("the storage at {0} belongs to another lake")]
    ForeignStorage(String),
    #[error("the lake is open read-only")]
    ReadOnly,
    #[error("this handle is closed")]
    Closed,
    #[error("the lease of this handle lapsed, so garbage collection may have removed what it was using")]
    LeaseLapsed,
    #[error("it is not known whether the commit happened")]
    UnknownOutcome(#[source] CatalogError),

    #[error("there is no {what} {name:?}")]
    NoOwner { what: &'static str, name: String },
    #[error("the name {0:?} is taken")]
    OwnerExists(String),
    #[error("there is no token {0:?}")]
    NoToken(String),
    #[error("the token is not valid: it is wrong, has expired or has been revoked")]
    BadToken,
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    OverQuota(String),
    #[error("there is no such file")]
    NoFile,

    #[error("there is no namespace {0:?}")]
    NoNamespace(String),
    #[error("the namespace {0:?} exists already")]
    NamespaceExists(String),
    #[error("the namespace {namespace:?} is not empty: it has {datasets}")]
    NamespaceInUse { namespace: String, datasets: String },
    #[error("the namespace {0:?} is reserved")]
    NamespaceReserved(String),
    #[error("there is no branch {0:?}")]
    NoBranch(String),
    #[error("the branch {0:?} exists already")]
    BranchExists(String),
    #[error("the branch {branch:?} conflicts with main: {reason}")]
    MergeConflict { branch: String, reason: String },
    #[error("{0}")]
    Violation(String),
    #[error("{0}")]
    RepeatedKey(String),
    #[error("cannot evaluate {sql}")]
    Expression { sql: String, source: BoxError },
    #[error("cannot use a temporary file")]
    Temporary(#[source] std::io::Error),
    #[error("there is no dataset {0}")]
    NoDataset(DatasetName),
    #[error("{0} exists already")]
    DatasetExists(DatasetName),
    #[error("{name} has no {wanted}")]
    NoVersion { name: DatasetName, wanted: String },
    #[error("{0} has been collected")]
    Collected(String),
    #[error("{name} has no pin {label:?}")]
    NoPin { name: DatasetName, label: String },
    #[error("the label {label:?} already pins {name}@{version}")]
    LabelTaken { name: DatasetName, label: String, version: VersionNumber },
    #[error("the label {label:?} means different versions of {name} to {holders}")]
    LabelAmbiguous { name: DatasetName, label: String, holders: String },
    #[error("{0} is a derived dataset, so its rows come only from its transformation")]
    IsDerived(DatasetName),
    #[error("{0} is a raw dataset, which holds files and not rows")]
    IsRaw(DatasetName),
    #[error("{0} is a table, not a derived dataset")]
    NotDerived(DatasetName),
    #[error("{0} is virtual, so it has no files")]
    IsVirtual(DatasetName),
    #[error("cannot evict {0}: its transformation is volatile, so the same rows could not be computed again")]
    Volatile(String),
    #[error("{0} has not been computed")]
    NotStored(String),
    #[error("the definition would make a cycle: {0}")]
    Cycle(String),
    #[error("cannot drop {what}")]
    InUse { what: String, source: Readers },
    #[error("{0}")]
    Refused(String),
    #[error("column {column:?} {problem}")]
    Column { column: String, problem: String },
    #[error("this transaction {ours}, but {theirs}")]
    Conflict { ours: String, theirs: String, read: Option<DatasetId> },
    #[error("compaction keeps moving the rows that this transaction relies on")]
    Moved(Vec<DatasetId>),
    #[error("cannot compute {version}")]
    Computation { version: String, source: BoxError },
}

/// The derived datasets that stand in the way of a drop.
#[derive(Debug)]
pub(crate) struct Readers {
    pub named: Vec<DatasetName>,
    /// How many more there are, which the user may not see.
    pub hidden: usize,
}

impl Readers {
    pub fn one(name: DatasetName) -> Self {
        Self { named: vec![name], hidden: 0 }
    }
}

impl fmt::Display for Readers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hidden = match self.hidden {
            0 => None,
            1 => Some("1 dataset that you may not see".to_owned()),
            count => Some(format!("{count} datasets that you may not see")),
        };
        write!(
            f,
            "it is read by {}",
            list(&self.named.iter().map(ToString::to_string).chain(hidden).collect::<Vec<_>>())
        )
    }
}

impl std::error::Error for Readers {}

/// `a`, `a and b`, `a, b and c`.
pub(crate) fn list(items: &[impl ToString]) -> String {
    let mut words: Vec<String> = items.iter().map(ToString::to_string).collect();
    match words.pop() {
        Some(last) if !words.is_empty() => format!("{} and {last}", words.join(", ")),
        last => last.unwrap_or_default(),
    }
}

/// An error and its causes on one line.
pub fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |error| error.source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

impl Error {
    /// Which kind of failure it is. Match on this, and not on the message.
    pub fn kind(&self) -> ErrorKind {
        use Cause as C;
        match &*self.0 {
            C::Catalog(CatalogError::Missing) => ErrorKind::NotFound,
            C::Catalog(CatalogError::Exists) => ErrorKind::AlreadyExists,
            C::Catalog(CatalogError::Address(_) | CatalogError::ReadOnly(_)) => ErrorKind::Invalid,
            C::Catalog(CatalogError::Damaged(_)) => ErrorKind::Damaged,
            C::Catalog(CatalogError::Outdated { .. } | CatalogError::TooNew { .. } | CatalogError::Unsupported(_))
            | C::FileUnsupported { .. } => ErrorKind::Unsupported,
            C::Catalog(_) | C::Storage { .. } | C::Temporary(_) | C::Task(_) | C::Cluster(_) => ErrorKind::Unavailable,
            C::FileMissing(_) | C::FileDamaged { .. } | C::Inconsistent(_) => ErrorKind::Damaged,
            C::CatalogLost(_) | C::Behind(_) | C::ForeignStorage(_) => ErrorKind::Damaged,
            C::NoLake(_) | C::NoCatalog(_) | C::NothingPublished(_) | C::NoNamespace(_) => ErrorKind::NotFound,
            C::NoBranch(_) | C::NoDataset(_) | C::NoVersion { .. } | C::NoPin { .. } => ErrorKind::NotFound,
            C::NoOwner { .. } | C::NoToken(_) | C::NoFile => ErrorKind::NotFound,
            C::BadToken => ErrorKind::Unauthenticated,
            C::Forbidden(_) => ErrorKind::Forbidden,
            C::OverQuota(_) => ErrorKind::OverQuota,
            C::Collected(_) => ErrorKind::Collected,
            C::LakeExists(_)
            | C::OwnerExists(_)
            | C::BranchExists(_)
            | C::NamespaceExists(_)
            | C::DatasetExists(_)
            | C::LabelTaken { .. } => ErrorKind::AlreadyExists,
            C::LeaseLapsed => ErrorKind::LeaseLapsed,
            C::UnknownOutcome(_) => ErrorKind::UnknownOutcome,
            C::Moved(_) | C::Conflict { .. } | C::MergeConflict { .. } => ErrorKind::Conflict,
            C::Computation { .. } => ErrorKind::Computation,
            C::Parquet(parquet::errors::ParquetError::External(source))
                if source.is::<tokio::task::JoinError>() || source.is::<CatalogError>() =>
            {
                ErrorKind::Unavailable
            }
            C::Format(_) | C::Arrow(_) | C::Parquet(_) | C::Location(_) | C::CatalogSound(_) => ErrorKind::Invalid,
            C::ReadOnly | C::Closed | C::NamespaceInUse { .. } | C::NamespaceReserved(_) => ErrorKind::Invalid,
            C::Violation(_) | C::RepeatedKey(_) | C::Expression { .. } | C::Column { .. } => ErrorKind::Invalid,
            C::IsDerived(_) | C::IsRaw(_) | C::NotDerived(_) | C::IsVirtual(_) | C::Volatile(_) => ErrorKind::Invalid,
            C::LabelAmbiguous { .. } | C::NotStored(_) | C::Cycle(_) | C::InUse { .. } => ErrorKind::Invalid,
            C::Refused(_) => ErrorKind::Invalid,
        }
    }

    /// What a person could do next.
    pub fn hint(&self) -> Option<&'static str> {
        use Cause as C;
        Some(match &*self.0 {
            C::Catalog(CatalogError::Outdated { .. }) => "upgrade it with `depot migrate`",
            C::Catalog(CatalogError::TooNew { .. } | CatalogError::Unsupported(_)) | C::FileUnsupported { .. } => {
                "use a later release of Depot"
            }
            C::Catalog(CatalogError::Damaged(_) | CatalogError::Missing) | C::CatalogLost(_) | C::Behind(_) => {
                "rebuild the catalog from storage with `depot recover`"
            }
            C::LakeExists(_) => "name another place with --lake",
            C::NoLake(_) => "make one with `depot init`, or name another with --lake",
            C::NoCatalog(_) => {
                "make a lake with `depot init --storage URL`, or rebuild a lost catalog with `depot recover --storage URL`"
            }
            C::ForeignStorage(_) => "point the catalog at its own storage with `depot config storage URL`",
            C::FileMissing(_) => {
                "`depot check` lists all damage; if the storage has moved, use `depot config storage URL`"
            }
            C::FileDamaged { .. } | C::Inconsistent(_) => "`depot check --deep` lists all damage",
            C::LeaseLapsed => "run it again; if processes pause for long, raise the setting `lease`",
            C::UnknownOutcome(_) => "look with `depot versions`, or repeat it under the same idempotency key",
            C::NoOwner { .. } => {
                "`depot user ls` and `depot org ls` list them; the operator adds a user with `depot user add`"
            }
            C::NoToken(_) => "`depot token ls` lists the tokens",
            C::OverQuota(_) => "`depot usage --explain` shows the charges; the operator sets limits with `depot quota`",
            C::NoNamespace(_) => "make it with `depot sql 'CREATE SCHEMA NAME'`",
            C::RepeatedKey(_) => "give a key with enough columns to tell the rows apart, or remove the repeats",
            C::NoDataset(_) => "`depot ls` lists the datasets",
            C::NoVersion { .. } => "`depot versions` lists the versions of a dataset",
            C::Collected(_) => "`depot versions` lists what remains; `depot pin` and `depot retain` keep versions",
            C::NoPin { .. } | C::LabelAmbiguous { .. } => "`depot pins` lists the pins",
            C::LabelTaken { .. } => "choose another label, or `depot unpin` it first",
            C::IsDerived(_) => "write to its inputs, or redefine it with `depot derive --replace`",
            C::IsRaw(_) => "deliver files with `depot ingest --raw`, read it in SQL, or derive a dataset from it",
            C::IsVirtual(_) => "read it in SQL or export it, or have it stored with `depot policy NAME --stored`",
            C::NotStored(_) => "compute it with `depot materialize`",
            C::InUse { .. } => {
                "redefine or drop them first; DROP … CASCADE freezes them instead, and then only a strong reference keeps their rows"
            }
            C::NoBranch(_) => "`depot branch ls` lists the branches",
            C::MergeConflict { .. } => "undo the change on one side, or make it again on a new branch",
            C::Temporary(_) => "TMPDIR says where temporary files go",
            C::Conflict { .. } => "run the transaction again",
            _ => return None,
        })
    }

    /// The error of this type that is `error` or one of its causes.
    pub fn find<'a>(error: &'a (dyn std::error::Error + 'static)) -> Option<&'a Error> {
        // The source of an I/O error is that of the error inside it.
        let next = |error: &&'a (dyn std::error::Error + 'static)| match error.downcast_ref::<std::io::Error>() {
            Some(error) => error.get_ref().map(|inner| inner as _),
            None => error.source(),
        };
        std::iter::successors(Some(error), next).find_map(|error| error.downcast_ref())
    }

    pub(crate) fn cause(&self) -> &Cause {
        &self.0
    }
}

macro_rules! from_cause {
    ($($cause:ty),*) => {$(
        impl From<$cause> for Error {
            fn from(cause: $cause) -> Self {
                Self(Arc::new(cause.into()))
            }
        }
    )*};
}
from_cause!(Cause, CatalogError, FormatError, arrow::error::ArrowError, tokio::task::JoinError);

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.kind(), describe(self))
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source()
    }
}
