//! What each owner pays for, and why.

use std::time::Duration;

use depot_format::{DatasetName, OPERATOR, Quota};

use super::Right;
use super::quota::compute_used;
use crate::gc::charges::{Ledger, Line};
use crate::{Result, View};

/// One owner's account.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Usage {
    /// The name of the user or organization, or `operator`.
    pub owner: String,
    /// The storage that it pays for, by dataset and reason.
    pub charges: Vec<Charge>,
    /// In the last thirty days.
    pub compute: Duration,
    /// Its limits. The operator has none.
    pub quota: Quota,
}

/// Some data and delete files of one dataset, which are charged for one reason.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Charge {
    /// Absent if no dataset has them any more, or the user may no longer see it.
    pub dataset: Option<DatasetName>,
    /// Why this owner pays, for people to read, such as `its retention`.
    pub reason: String,
    /// Nothing keeps them, so they count against no quota.
    pub is_waiting: bool,
    /// How many files. One whose charge is split counts for each payer.
    pub files: u64,
    /// Their total size, or this owner's share of it where a charge is split.
    pub bytes: u64,
}

impl Usage {
    /// The bytes of all its charges, including those that wait for garbage collection.
    pub fn storage_bytes(&self) -> u64 {
        self.charges.iter().map(|charge| charge.bytes).sum()
    }

    /// The part of [`Usage::storage_bytes`] that waits for garbage collection.
    pub fn waiting_bytes(&self) -> u64 {
        self.charges.iter().filter(|charge| charge.is_waiting).map(|charge| charge.bytes).sum()
    }
}

impl View {
    /// The accounts of the user and their organizations, by name. The operator sees all, which add up to the lake.
    pub async fn usage(&self) -> Result<Vec<Usage>> {
        let (rights, now) = (self.rights().await?, self.lake().now());
        let mut txn = self.shared().catalog.snapshot().await?;
        let state = txn.state().await?;
        let ledger = Ledger::take(&mut txn, &state, now).await?;
        let owners = txn.owners().await?.into_iter().map(|it| (it.name, it.quota));
        let (lines, mut all) = (ledger.lines(), Vec::new());
        for (owner, quota) in owners.chain([(OPERATOR.to_owned(), Quota::default())]) {
            if !rights.acts_for(&owner) {
                continue;
            }
            let charge = |line: &Line<'_>| {
                let dataset = line.dataset.filter(|it| rights.over(it) >= Right::Read).map(|it| it.name.clone());
                let Line { is_waiting, files, bytes, .. } = *line;
                Charge { dataset, reason: line.reason.clone(), is_waiting, files, bytes }
            };
            let charges = lines.iter().filter(|line| line.payer == owner).map(charge).collect();
            all.push(Usage { compute: compute_used(&mut txn, &owner, now).await?, owner, charges, quota });
        }
        all.sort_by(|a, b| a.owner.cmp(&b.owner));
        Ok(all)
    }
}
