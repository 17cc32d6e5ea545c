//! What a user may do with a dataset.
//!
//! Nothing here is remembered from one call to the next, so a right that is taken away is gone for the next read. A
//! derived version is read only by someone who may read every version that it is computed from.

use std::collections::{BTreeMap, BTreeSet};

use depot_catalog::Txn;
use depot_format::{Dataset, DatasetId, DatasetName, Grant, OPERATOR, Role, Version};

use crate::branch::Line;
use crate::commit::Staging;
use crate::error::Cause;
use crate::select::Finder;
use crate::{DatasetVersion, Error, Result, View};

/// How much a user may do with a dataset. Each includes those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Right {
    /// It is neither theirs nor shared with them.
    None,
    /// Read its versions, as far as they may also read what those are computed from.
    Read,
    /// Give it new versions, with other rows or other columns.
    Write,
    /// Also define, rename, drop, share and erase it, and set its policies.
    Own,
}

/// A user, and the organizations that they belong to.
#[derive(Debug, Clone)]
pub struct Rights {
    user: String,
    organizations: BTreeMap<String, Role>,
}

pub(crate) fn require_operator(user: &str, action: &str) -> Result<()> {
    if user == OPERATOR { Ok(()) } else { Err(Cause::Forbidden(format!("only the operator may {action}")).into()) }
}

/// It names no input, since the user may not know of them all.
pub(crate) fn barred(name: &DatasetName) -> Error {
    Cause::Forbidden(format!("cannot read {name}: it, or something that it is computed from, is not shared with you"))
        .into()
}

impl Rights {
    fn alone(user: &str) -> Self {
        Self { user: user.to_owned(), organizations: BTreeMap::new() }
    }

    pub(crate) async fn load(txn: &mut Txn, user: &str) -> Result<Self> {
        let owner = if user == OPERATOR { None } else { txn.owner(user).await? };
        Ok(owner.map_or_else(|| Self::alone(user), Self::of))
    }

    pub(crate) fn of(owner: depot_format::Owner) -> Self {
        Self { user: owner.name, organizations: owner.organizations }
    }

    #[doc(hidden)]
    pub fn is_operator(&self) -> bool {
        self.user == OPERATOR
    }

    /// Whether the user may treat what `owner` has as their own.
    #[doc(hidden)]
    pub fn acts_for(&self, owner: &str) -> bool {
        self.is_operator() || self.user == owner || self.organizations.contains_key(owner)
    }

    pub(crate) fn administers(&self, owner: &str) -> bool {
        self.is_operator() || self.user == owner || self.organizations.get(owner) == Some(&Role::Admin)
    }

    /// The user's right over a dataset itself, whatever its inputs are.
    pub fn over(&self, dataset: &Dataset) -> Right {
        let sharing = &dataset.sharing;
        let granted = || sharing.with.iter().filter(|(who, _)| self.acts_for(who)).map(|(_, grant)| *grant);
        if self.acts_for(&dataset.owner) {
            Right::Own
        } else if granted().any(|grant| grant == Grant::Write) {
            Right::Write
        } else if sharing.public || granted().next().is_some() || sharing.offered_to.iter().any(|it| self.acts_for(it))
        {
            Right::Read
        } else {
            Right::None
        }
    }

    pub(crate) fn require(&self, right: Right, dataset: &Dataset, verb: &str) -> Result<()> {
        let (user, Dataset { name, owner, .. }) = (&self.user, dataset);
        Err(match self.over(dataset) {
            has if has >= right => return Ok(()),
            Right::None => Cause::NoDataset(name.clone()),
            _ if right == Right::Own => {
                Cause::Forbidden(format!("{user} may not {verb} {name}, which belongs to {owner}"))
            }
            _ => Cause::Forbidden(format!("{user} may not {verb} {name}, which {owner} shares for reading only")),
        }
        .into())
    }

    pub(crate) fn require_namespace(&self, namespace: &str, owner: &str) -> Result<()> {
        let user = &self.user;
        let refusal =
            || format!("the namespace {namespace:?} is not {user}'s; name a dataset of your own as {user}.NAME");
        if self.acts_for(owner) { Ok(()) } else { Err(Cause::Forbidden(refusal()).into()) }
    }
}

impl View {
    /// The user's rights as they are now.
    pub async fn rights(&self) -> Result<Rights> {
        match self.lake().user() {
            OPERATOR => Ok(Rights::alone(OPERATOR)),
            user => Rights::load(&mut self.connect().await?, user).await,
        }
    }

    /// Every read of a committed version's files comes through here.
    pub(crate) async fn admit_read(&self, version: &DatasetVersion) -> Result<()> {
        if !self.lake().is_operator() {
            let mut txn = self.connect().await?;
            let mut finder = self.finder(&mut txn);
            // The record that the version came with may be from before a right was taken away.
            let now = finder.maybe_by_id(version.dataset.id).await?.ok_or(Cause::LeaseLapsed)?;
            if !finder.may_read(&now.dataset, &version.version).await? {
                return Err(barred(&version.dataset.name));
            }
        }
        self.audit_read(version).await
    }
}

impl Staging<'_> {
    pub async fn rights(&mut self) -> Result<Rights> {
        Rights::load(self.txn, &self.user).await
    }
}

impl Finder<'_> {
    async fn right_over(&mut self, dataset: &Dataset) -> Result<Right> {
        let rights = match self.rights.take() {
            Some(known) => known,
            None => Rights::load(self.txn, self.user).await?,
        };
        Ok(self.rights.insert(rights).over(dataset))
    }

    async fn has_right_to_read(&mut self, id: DatasetId) -> Result<bool> {
        let Some(row) = self.txn.dataset(id).await? else { return Ok(false) };
        Ok(self.right_over(&row.dataset).await? >= Right::Read)
    }

    /// Whether the user may know of a dataset: they own it, or may read its latest version.
    pub async fn may_see(&mut self, dataset: &Dataset) -> Result<bool> {
        if self.user == OPERATOR {
            return Ok(true);
        }
        match self.right_over(dataset).await? {
            Right::None => Ok(false),
            right if right == Right::Own || dataset.transformation.is_none() => Ok(true),
            _ => match self.line.newest(self.txn, dataset.id, self.head.commit).await? {
                Some(newest) => self.may_read(dataset, &newest).await,
                None => self.may_read_every_version(dataset).await,
            },
        }
    }

    pub async fn may_see_id(&mut self, id: DatasetId) -> Result<bool> {
        if self.user == OPERATOR {
            return Ok(true);
        }
        let Some(row) = self.maybe_by_id(id).await? else { return Ok(false) };
        self.may_see(&row.dataset).await
    }

    pub async fn may_read(&mut self, dataset: &Dataset, version: &Version) -> Result<bool> {
        if self.user == OPERATOR {
            return Ok(true);
        }
        if self.right_over(dataset).await? < Right::Read {
            return Ok(false);
        }
        let (mut unseen, mut seen) = (vec![version.clone()], BTreeSet::new());
        while let Some(version) = unseen.pop() {
            let Some(id) = version.transformation else { continue };
            let Some(transformation) = self.txn.transformation(id).await? else { return Ok(false) };
            let line = Line::of(self.txn, version.branch).await?;
            for input in transformation.inputs.iter().map(|it| it.dataset) {
                match line.newest(self.txn, input, version.created.commit).await? {
                    Some(bound) if !seen.insert((input, bound.number)) => {}
                    Some(bound) if self.has_right_to_read(input).await? => unseen.push(bound),
                    _ => return Ok(false),
                }
            }
        }
        Ok(true)
    }

    pub async fn require_readable(&mut self, found: &DatasetVersion) -> Result<()> {
        if self.may_read(&found.dataset, &found.version).await? { Ok(()) } else { Err(barred(&found.dataset.name)) }
    }

    /// Whether the user may read a dataset and all that any of its definitions has gone back to.
    async fn may_read_every_version(&mut self, dataset: &Dataset) -> Result<bool> {
        let (mut unseen, mut seen) = (vec![dataset.id], BTreeSet::from([dataset.id]));
        while let Some(id) = unseen.pop() {
            if !self.has_right_to_read(id).await? {
                return Ok(false);
            }
            let inputs = self.txn.transformations_of(id).await?.into_iter().flat_map(|it| it.inputs);
            unseen.extend(inputs.map(|input| input.dataset).filter(|input| seen.insert(*input)));
        }
        Ok(true)
    }

    /// Those of some versions of a dataset that the user may read.
    pub async fn readable(&mut self, dataset: &Dataset, versions: Vec<Version>) -> Result<Vec<Version>> {
        if self.user == OPERATOR || self.may_read_every_version(dataset).await? {
            return Ok(versions);
        }
        let mut readable = Vec::new();
        for version in versions {
            if self.may_read(dataset, &version).await? {
                readable.push(version);
            }
        }
        Ok(readable)
    }
}
