//! Which files the service may hand to a user's engine. A file of the cache says by its name whom it is for.

use std::ops::Range;

use bytes::Bytes;
use depot_format::{BranchId, CommitId, DatasetId, DatasetKind, ObjectKey, VersionNumber};
use ring::digest::{SHA256, digest};

use crate::error::Cause;
use crate::owners::Right;
use crate::{DatasetVersion, Lake, Result, View};

/// It sorts after the hash of any user, whose files name those that are for everyone.
const EVERYONE: &str = "z";

/// The bytes of one object, for an engine that reaches storage through a service.
#[derive(Debug, Clone)]
pub struct ServedFile {
    view: View,
    key: ObjectKey,
    size: u64,
}

impl ServedFile {
    /// The length of the object in bytes.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The bytes as they are stored, which the reader's engine does not verify.
    pub async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        Ok(self.view.shared().storage.get_ranges(&self.key, vec![range]).await?.pop().unwrap_or_default())
    }
}

impl View {
    /// A file by its path from the storage root, if it is of a version of this dataset that the user may read.
    #[doc(hidden)]
    pub async fn served_file(&self, dataset: DatasetId, path: &str) -> Result<ServedFile> {
        let key = ObjectKey::try_from(path.to_owned()).map_err(|_| Cause::NoFile)?;
        if !self.may_serve(dataset, &key).await? {
            return Err(Cause::NoFile.into());
        }
        match self.shared().storage.size(&key).await {
            Err(error) if matches!(error.cause(), Cause::FileMissing(_)) => Err(Cause::NoFile.into()),
            size => Ok(ServedFile { view: self.clone(), key, size: size? }),
        }
    }

    async fn may_serve(&self, id: DatasetId, key: &ObjectKey) -> Result<bool> {
        let (rights, mut txn) = (self.rights().await?, self.connect().await?);
        let Some(row) = txn.dataset(id).await?.filter(|row| rights.over(&row.dataset) >= Right::Read) else {
            return Ok(false);
        };
        let is_operator = self.lake().is_operator();
        let is_source = row.dataset.kind != DatasetKind::Derived;
        let numbers = match (scope_of(key), txn.file_at(key).await?) {
            (Some(scope), _)
                if scope.dataset == id
                    && scope.erased == row.dataset.erased.unwrap_or_default()
                    && (is_operator || [EVERYONE, &audience(self.lake())].contains(&scope.audience)) =>
            {
                vec![scope.number]
            }
            (None, Some(file)) => match txn.entries_naming(&[file.id]).await? {
                // Compaction has replaced it, and a reader may still be on its way through the old files. One that
                // was replaced by an erasure, or before it, may have the erased rows.
                entries if entries.is_empty() => {
                    let is_clean = txn.released_by(file.id).await? > row.dataset.erased;
                    return Ok(is_source
                        && is_clean
                        && txn.schema(file.schema).await?.is_some_and(|it| it.dataset == id));
                }
                entries => entries
                    .iter()
                    .filter(|it| it.dataset == id && (is_operator || it.branch == BranchId::MAIN))
                    .map(|entry| entry.from)
                    .collect(),
            },
            _ => Vec::new(),
        };
        if is_source {
            return Ok(!numbers.is_empty());
        }
        let versions = txn.versions_numbered(id, &numbers).await?;
        Ok(!self.finder(&mut txn).readable(&row.dataset, versions).await?.is_empty())
    }
}

/// What the name of a file of the cache says.
struct Scope<'a> {
    dataset: DatasetId,
    number: VersionNumber,
    /// The last erasure of the dataset when the file was made.
    erased: CommitId,
    audience: &'a str,
}

fn audience(lake: &Lake) -> String {
    hex::encode(&digest(&SHA256, lake.user().as_bytes()).as_ref()[..8])
}

/// The part of a name that [`scope_of`] reads. What is made on a branch is always personal.
pub(crate) fn scope_text(view: &View, found: &DatasetVersion, is_personal: bool) -> String {
    // Whoever may read one version of a table may read them all.
    let number = found.version.transformation.map_or(VersionNumber(0), |_| found.version.number);
    let audience = if is_personal || view.line().fork().is_some() { audience(view.lake()) } else { EVERYONE.into() };
    format!("s{}-{number}-{}-{audience}-", found.dataset.id, found.dataset.erased.unwrap_or_default())
}

fn scope_of(key: &ObjectKey) -> Option<Scope<'_>> {
    let mut parts = key.as_str().strip_prefix("cache/")?.split('-').skip(2);
    let dataset = DatasetId(parts.next()?.strip_prefix('s')?.parse().ok()?);
    let mut next = || parts.next()?.parse().ok();
    let (number, erased) = (VersionNumber(next()?), CommitId(next()?));
    Some(Scope { dataset, number, erased, audience: parts.next()? })
}
