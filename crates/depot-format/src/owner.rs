//! Users and organizations, and whom a dataset is shared with.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Stamp;
use crate::stats::is_default;

/// Whoever can open the catalog and the storage. It has every right, no quota and no record.
pub const OPERATOR: &str = "operator";

macro_rules! words {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $variant:ident => $word:literal),* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$about])* #[serde(rename = $word)] $variant),*
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self { $(Self::$variant => $word),* })
            }
        }
    };
}

words!(
    /// Whether an owner acts for itself, or through its members.
    OwnerKind {
        /// Someone whom a handle or a token can act as.
        User => "user",
        /// A group of users, who treat its datasets as their own.
        Organization => "organization"
    }
);
words!(
    /// What a user is in an organization.
    Role {
        /// Treats its datasets as their own, but cannot give them away.
        Member => "member",
        /// Also transfers its datasets, and chooses its members.
        Admin => "admin"
    }
);
words!(
    /// What a dataset is shared for.
    Grant {
        /// Reading its versions.
        Read => "read",
        /// Also giving it new versions, with other rows or other columns.
        Write => "write"
    }
);

/// The most that an owner may be charged. An absent limit is none.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Quota {
    /// The bytes of stored files, not counting those that only wait for garbage collection.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub storage_bytes: Option<u64>,
    /// In any thirty days.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compute_millis: Option<u64>,
}

impl Quota {
    /// [`Quota::compute_millis`] as a duration: the time for computing derived versions in any thirty days.
    pub fn compute(&self) -> Option<Duration> {
        self.compute_millis.map(Duration::from_millis)
    }

    /// Sets the limit on computing, in whole milliseconds, or with `None` removes it.
    pub fn set_compute(&mut self, most: Option<Duration>) {
        self.compute_millis = most.map(crate::units::millis);
    }
}

/// A user or an organization. A name is never given to another.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Owner {
    /// It is in lower case, and is also the name of the owner's own namespace.
    pub name: String,
    /// Whether it is a user or an organization.
    pub kind: OwnerKind,
    /// The commit that added it.
    pub created: Stamp,
    /// Those that a user belongs to.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub organizations: BTreeMap<String, Role>,
    /// Its limits on storage and computing. By default it has none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub quota: Quota,
}

impl Owner {
    #[doc(hidden)]
    pub fn new(name: &str, kind: OwnerKind, created: Stamp) -> Self {
        Self { name: name.to_owned(), kind, created, organizations: BTreeMap::new(), quota: Quota::default() }
    }
}

/// Who has a dataset besides its owner.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Sharing {
    /// Every user may read it, for good.
    #[serde(skip_serializing_if = "is_default")]
    pub public: bool,
    /// What each user or organization has been granted, by name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub with: BTreeMap<String, Grant>,
    /// Who may take it over, and until then read it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offered_to: Option<String>,
}

impl Sharing {
    /// `private`, `shared` or `public`.
    #[doc(hidden)]
    pub fn word(&self) -> &'static str {
        match self {
            Self { public: true, .. } => "public",
            _ if *self == Self::default() => "private",
            _ => "shared",
        }
    }
}
