//! The ways to name a version, and the version that they come to.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use depot_catalog::{DatasetRow, Txn};
use depot_format::{
    BranchId, CommitId, Dataset, DatasetId, DatasetName, Pin, Stamp, Timestamp, Version, VersionNumber, check_word,
};

use crate::branch::Line;
use crate::error::{Cause, list};
use crate::owners::Rights;
use crate::{Error, Result};

/// Which version of a dataset is meant.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum At {
    /// The newest one that the view sees on its branch.
    #[default]
    Newest,
    /// The one with this number.
    Version(VersionNumber),
    /// The one that was newest just after this commit.
    Commit(CommitId),
    /// The one that was newest at this time.
    Time(Timestamp),
    /// The one with this label: the caller's own pin, or else the owner's, or else anyone's.
    Pin(String),
    /// The latest stored one that was newest at most this long ago, or else the newest.
    Staleness(Duration),
}

/// A dataset and one of its versions, written `name`, `name@3` or `name@label`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Selector {
    /// The name to look the dataset up by.
    pub name: DatasetName,
    /// Which of its versions.
    pub at: At,
}

impl From<DatasetName> for Selector {
    fn from(name: DatasetName) -> Self {
        Self { name, at: At::Newest }
    }
}

impl FromStr for Selector {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let Some((name, at)) = text.split_once('@') else { return Ok(text.parse::<DatasetName>()?.into()) };
        check_word("version or label", at)?;
        let at = at.parse().map_or_else(|_| At::Pin(at.to_owned()), |number| At::Version(VersionNumber(number)));
        Ok(Self { name: name.parse()?, at })
    }
}

/// A version that exists, with its dataset. It prints as `namespace.name@3`.
#[derive(Debug, Clone)]
pub struct DatasetVersion {
    /// The record of the dataset, which all its versions share.
    pub dataset: Arc<Dataset>,
    /// The record of this version.
    pub version: Version,
    pub(crate) layout: i64,
    pub(crate) origin: Origin,
}

#[derive(Debug, Clone)]
pub(crate) enum Origin {
    Committed,
    /// A transaction will make it, from this committed version if from any.
    Pending(Option<Arc<DatasetVersion>>),
}

impl DatasetVersion {
    pub(crate) fn new(row: DatasetRow, version: Version) -> Self {
        Self { dataset: Arc::new(row.dataset), version, layout: row.layout, origin: Origin::Committed }
    }

    /// Whether it is what an open transaction has made of the dataset. Its number is then only a guess.
    #[doc(hidden)]
    pub fn is_pending(&self) -> bool {
        matches!(self.origin, Origin::Pending(_))
    }

    /// Whether it is computed for each reader, unless it happens to be stored.
    pub fn is_virtual(&self) -> bool {
        self.dataset.is_virtual
    }

    /// What tells it from every other version in the lake.
    pub fn key(&self) -> (DatasetId, VersionNumber) {
        (self.dataset.id, self.version.number)
    }
}

impl fmt::Display for DatasetVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.dataset.name, self.version.number)
    }
}

/// Finds datasets and versions as a reader of the commit `head` sees them. By name, it finds only what `user` may see.
pub(crate) struct Finder<'a> {
    pub txn: &'a mut Txn,
    pub head: Stamp,
    pub line: Line,
    pub user: &'a str,
    /// The user's, once they have been read.
    pub rights: Option<Rights>,
}

impl Finder<'_> {
    pub async fn find(&mut self, name: &DatasetName) -> Result<Option<DatasetRow>> {
        let Some(binding) = self.txn.binding_to_read(self.line.id(), name, self.head.commit).await? else {
            return Ok(None);
        };
        let mut row = self.by_id(binding.dataset).await?;
        row.dataset.name = binding.name;
        Ok(self.may_see(&row.dataset).await?.then_some(row))
    }

    pub async fn dataset(&mut self, name: &DatasetName) -> Result<DatasetRow> {
        Ok(self.find(name).await?.ok_or_else(|| Cause::NoDataset(name.clone()))?)
    }

    /// A dataset with the name and definition that it has on this line.
    pub async fn maybe_by_id(&mut self, id: DatasetId) -> Result<Option<DatasetRow>> {
        let Some(mut row) = self.txn.dataset(id).await? else { return Ok(None) };
        if self.line.fork().is_some()
            && let Some(member) = self.txn.member(self.line.id(), id).await?
        {
            row.dataset = row.dataset.with_standing(member.standing);
        }
        Ok(Some(row))
    }

    pub async fn by_id(&mut self, id: DatasetId) -> Result<DatasetRow> {
        Ok(self.maybe_by_id(id).await?.ok_or_else(|| Cause::Inconsistent(format!("dataset {id} is missing")))?)
    }

    /// The datasets that have or have had a name, the latest first. A pinned one counts even if it had
    /// the name only on a branch that is gone.
    async fn bearers(&mut self, name: &DatasetName, label: &str) -> Result<Vec<DatasetId>> {
        let mut ids: Vec<_> =
            self.txn.bindings_named(self.line.id(), name).await?.iter().map(|it| it.dataset).collect();
        for pin in self.txn.pins().await?.into_iter().filter(|pin| pin.label == label) {
            if !ids.contains(&pin.dataset)
                && self.maybe_by_id(pin.dataset).await?.is_some_and(|it| it.dataset.name == *name)
            {
                ids.push(pin.dataset);
            }
        }
        Ok(ids)
    }

    /// The pin with a label on a dataset that has, or once had, a name.
    pub async fn pin(&mut self, name: &DatasetName, label: &str) -> Result<Pin> {
        let (mut is_known, mut labelled) = (false, Vec::new());
        for id in self.bearers(name, label).await? {
            let mut pins = self.txn.pins_of(id).await?;
            pins.retain(|pin| pin.label == label);
            if let Some(own) = pins.iter().position(|pin| pin.holder == self.user) {
                return Ok(pins.swap_remove(own));
            }
            labelled.push((id, pins));
        }
        for (id, mut pins) in labelled {
            let Some(DatasetRow { dataset, .. }) = self.maybe_by_id(id).await? else { continue };
            if !self.may_see(&dataset).await? {
                continue;
            }
            is_known = true;
            // No stranger's label takes the place of the owner's.
            let mut owners = Vec::new();
            for pin in pins.iter().filter(|_| pins.len() > 1) {
                owners.extend(Rights::load(self.txn, &pin.holder).await?.acts_for(&dataset.owner).then(|| pin.clone()));
            }
            if !owners.is_empty() {
                pins = owners;
            }
            if pins.iter().any(|pin| pin.version != pins[0].version) {
                let holders = list(&pins.iter().map(|pin| &pin.holder).collect::<Vec<_>>());
                return Err(Cause::LabelAmbiguous { name: name.clone(), label: label.to_owned(), holders }.into());
            }
            if let Some(pin) = pins.pop() {
                return Ok(pin);
            }
        }
        Err(match is_known {
            false => Cause::NoDataset(name.clone()),
            true => Cause::NoPin { name: name.clone(), label: label.to_owned() },
        }
        .into())
    }

    pub async fn resolve(&mut self, selector: &Selector, now: Timestamp) -> Result<DatasetVersion> {
        if let At::Pin(label) = &selector.at {
            let pin = self.pin(&selector.name, label).await?;
            let row = self.by_id(pin.dataset).await?;
            let found = self.numbered(row, pin.version).await?;
            return self.require_readable(&found).await.map(|()| found);
        }
        let row = self.dataset(&selector.name).await?;
        self.travel(row, &selector.at, now).await
    }

    /// A version of a dataset. A pin is not looked for.
    pub async fn travel(&mut self, row: DatasetRow, at: &At, now: Timestamp) -> Result<DatasetVersion> {
        let found = self.version_at(row, at, now).await?;
        self.require_readable(&found).await.map(|()| found)
    }

    async fn version_at(&mut self, row: DatasetRow, at: &At, now: Timestamp) -> Result<DatasetVersion> {
        let (id, name) = (row.dataset.id, row.dataset.name.clone());
        match *at {
            At::Version(number) => self.numbered(row, number).await,
            At::Commit(commit) if commit > self.head.commit => {
                let wanted = format!("version at commit {commit}: the latest commit is {}", self.head.commit);
                Err(Cause::NoVersion { name, wanted }.into())
            }
            At::Commit(commit) => {
                let found = self.line.newest(self.txn, id, commit).await?;
                let existed = row.dataset.created.commit <= commit;
                self.visible(row, found, existed, format!("version at commit {commit}"))
            }
            At::Time(asked) => {
                let mut time = asked.min(self.head.time);
                let mut found = self.txn.version_by_time(id, self.line.id(), time).await?;
                if let (None, Some(fork)) = (&found, self.line.fork()) {
                    time = time.min(fork.time);
                    found = self.txn.version_by_time(id, BranchId::MAIN, time).await?;
                }
                let found = found.filter(|version| version.superseded.is_none_or(|next| time < next.time));
                let existed = row.dataset.created.time <= time;
                self.visible(row, found, existed, format!("version at {asked}"))
            }
            At::Staleness(staleness) => {
                let newest = self.newest_at(row.clone(), self.head.commit).await?;
                let mut candidate = Some(newest.version.clone());
                while let Some(version) = candidate.take() {
                    if version.stored().is_some() && version.is_visible_at(self.head.commit) {
                        return Ok(DatasetVersion::new(row, version));
                    }
                    if version.created.time > now.minus(staleness) {
                        let earlier =
                            self.txn.version_by(id, version.branch, CommitId(version.created.commit.0 - 1)).await?;
                        candidate =
                            earlier.filter(|it| it.superseded.is_some_and(|next| next.time > now.minus(staleness)));
                    }
                }
                Ok(newest)
            }
            At::Newest | At::Pin(_) => self.newest_at(row, self.head.commit).await,
        }
    }

    /// The version that was newest just after `commit`.
    pub async fn newest_at(&mut self, row: DatasetRow, commit: CommitId) -> Result<DatasetVersion> {
        let found = self.line.newest(self.txn, row.dataset.id, commit).await?;
        let wanted =
            if commit == self.head.commit { "newest version".into() } else { format!("version at commit {commit}") };
        self.visible(row, found, true, wanted)
    }

    pub async fn numbered(&mut self, row: DatasetRow, number: VersionNumber) -> Result<DatasetVersion> {
        let found = self.txn.version(row.dataset.id, number).await?;
        let is_later = found.as_ref().is_some_and(|version| version.created.commit > self.head.commit);
        let existed = !is_later && (1..=row.dataset.last_version.0).contains(&number.0);
        if existed && found.as_ref().is_none_or(|version| !version.is_visible_at(self.head.commit)) {
            return Err(Cause::Collected(format!("{}@{number}", row.dataset.name)).into());
        }
        self.visible(row, found, false, format!("version {number}"))
    }

    fn visible(
        &self,
        row: DatasetRow,
        found: Option<Version>,
        existed: bool,
        wanted: String,
    ) -> Result<DatasetVersion> {
        match found.filter(|version| version.is_visible_at(self.head.commit)) {
            Some(version) => Ok(DatasetVersion::new(row, version)),
            None if existed => Err(Cause::Collected(format!("the {wanted} of {}", row.dataset.name)).into()),
            None => Err(Cause::NoVersion { name: row.dataset.name, wanted }.into()),
        }
    }
}
