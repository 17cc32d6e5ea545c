//! Branches: lines of versions that start from main, and what each dataset is on one.

use serde::{Deserialize, Serialize};

use crate::{BranchId, CommitId, Dataset, DatasetId, DatasetName, Stamp, Strength, TransformationId};

/// The name of the branch that every lake starts with, which has no record.
pub const MAIN_BRANCH: &str = "main";

/// The lake as of one commit of main, and the changes made to it since under another name.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Branch {
    /// What its versions name it by. A later branch of the same name has another.
    pub id: BranchId,
    /// What a handle chooses it by.
    pub name: String,
    /// The name of the user who made it.
    pub owner: String,
    /// The commit that made it. It sees the versions of main up to then.
    pub fork: Stamp,
    /// The last commit that changed one of its datasets, or else the fork.
    pub head: Stamp,
    /// The commit that dropped or merged it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dropped: Option<CommitId>,
}

impl Branch {
    #[doc(hidden)]
    pub fn new(id: BranchId, name: &str, owner: &str, fork: Stamp) -> Self {
        Self { id, name: name.to_owned(), owner: owner.to_owned(), fork, head: fork, dropped: None }
    }
}

/// The parts of a [`Dataset`] that each branch has its own of. The dataset's record holds main's.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[doc(hidden)]
pub struct Standing {
    pub name: DatasetName,
    pub references: Strength,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transformation: Option<TransformationId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub frozen: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dropped: Option<CommitId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub comment: Option<String>,
    #[serde(default, rename = "virtual", skip_serializing_if = "crate::stats::is_default")]
    pub is_virtual: bool,
}

/// A dataset on a branch other than main.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[doc(hidden)]
pub struct Member {
    pub branch: BranchId,
    pub dataset: DatasetId,
    pub standing: Standing,
    /// Absent if it was made on the branch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at_fork: Option<Standing>,
}

impl Dataset {
    #[doc(hidden)]
    pub fn standing(&self) -> Standing {
        let Self { name, references, transformation, frozen, dropped, comment, is_virtual, .. } = self.clone();
        Standing { name, references, transformation, frozen, dropped, comment, is_virtual }
    }

    /// The same dataset, as another branch has it.
    #[must_use]
    #[doc(hidden)]
    pub fn with_standing(self, standing: Standing) -> Self {
        let Standing { name, references, transformation, frozen, dropped, comment, is_virtual } = standing;
        Self { name, references, transformation, frozen, dropped, comment, is_virtual, ..self }
    }
}
