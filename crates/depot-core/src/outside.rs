//! What engines that read files by themselves need of a lake.

use std::sync::Arc;
use std::time::Duration;

use depot_format::{FieldIds, Folder, ObjectKey, Schema, Timestamp};
use futures::TryStreamExt;

use crate::error::Cause;
use crate::lake::Shared;
use crate::rows::{range, read_at};
use crate::write::object::{ObjectWriter, PendingObject};
use crate::{DatasetVersion, Engine, Result, Snapshot, SnapshotFile, View, fit_rows};

/// An object of the cache is handed out during one such period, and the next makes its own.
const PERIOD: Duration = Duration::from_secs(6 * 3600);

/// Files in storage that describe versions in another format. Collection deletes them in time.
///
/// A name must follow from the content. Write a file after those that it names, and give it a name that sorts
/// before theirs: then they are there as long as it is.
#[derive(Debug, Clone)]
pub struct Cache {
    /// An erasure is not finished while this may still write what it read before.
    view: View,
    prefix: String,
}

impl View {
    /// The files of a version, all in storage. It is computed if need be.
    #[doc(hidden)]
    pub async fn snapshot_in_storage(&self, version: &DatasetVersion, engine: Arc<dyn Engine>) -> Result<Snapshot> {
        version.refuse_raw()?;
        if version.version.transformation.is_some() && !version.is_virtual() {
            self.materialize(version, engine).await?;
        }
        self.snapshot(version).await?.published().await
    }

    #[doc(hidden)]
    pub fn cache(&self) -> Cache {
        let period = self.lake().now().0.unsigned_abs() / PERIOD.as_micros() as u64;
        Cache { view: self.clone(), prefix: format!("cache/{}-{period}-", self.shared().id) }
    }
}

impl Snapshot {
    /// The view that it was taken in, and reads its files through.
    pub fn view(&self) -> &View {
        &self.view
    }

    /// Whether a file was written with this version's schema, and so has its columns in their order.
    #[doc(hidden)]
    pub fn has_schema_of(&self, file: &SnapshotFile) -> bool {
        self.schema_id == Some(file.file.schema)
    }

    /// The fields of a file in storage, with the names and types that it has for them.
    #[doc(hidden)]
    pub async fn stored_schema(&self, file: &SnapshotFile) -> Result<Schema> {
        let mut schema = self.reader(file).stored_schema().await?;
        schema.fields.retain(|field| field.id != depot_format::FieldId::ROW_ID);
        Ok(schema)
    }
}

impl SnapshotFile {
    /// Text that is the same for two files of a lake only if the same rows of the same file count.
    #[doc(hidden)]
    pub fn fingerprint(&self) -> String {
        self.deletes
            .iter()
            .fold(format!("{} {}", self.name(), self.rows), |text, it| format!("{text} {}", it.fingerprint()))
    }

    /// Whether every row in the file counts.
    #[doc(hidden)]
    pub fn is_whole(&self) -> bool {
        self.live_rows() == self.stats().rows
    }
}

impl Cache {
    /// The part for one version. Where files are served, their names say who may have them.
    #[must_use]
    pub fn of(&self, found: &DatasetVersion) -> Self {
        self.scoped(found, false)
    }

    /// The same for files that show what this user may see besides that version, such as its history.
    #[must_use]
    pub fn personal(&self, found: &DatasetVersion) -> Self {
        self.scoped(found, true)
    }

    fn scoped(&self, found: &DatasetVersion, is_personal: bool) -> Self {
        let mut cache = Self { view: self.view.clone(), prefix: self.prefix.split_inclusive('-').take(2).collect() };
        if self.view.lake().shown_root.is_some() {
            cache.prefix += &crate::served::scope_text(&self.view, found, is_personal);
        }
        cache
    }

    /// A name has lower-case letters, digits, `-`, `_` and `.` only.
    fn key(&self, name: &str) -> Result<ObjectKey> {
        Ok(ObjectKey::try_from(format!("{}{name}", self.prefix))?)
    }

    /// The absolute path or URL of a file.
    pub fn locate(&self, name: &str) -> Result<String> {
        Ok(self.view.lake().locate(&self.key(name)?))
    }

    /// The size of a file, if it is there.
    pub async fn size(&self, name: &str) -> Result<Option<u64>> {
        match self.view.shared().storage.size(&self.key(name)?).await {
            Err(error) if matches!(error.cause(), Cause::FileMissing(_)) => Ok(None),
            size => size.map(Some),
        }
    }

    /// Writes all the rows of a data file with the types of `columns`, unless that is there, and gives its size.
    pub async fn put_copy(&self, name: &str, file: &SnapshotFile, columns: Arc<Schema>) -> Result<u64> {
        // One at a time, since each takes much memory and every core, and many versions may ask for the same.
        static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
        let _turn = match self.size(name).await? {
            Some(size) => return Ok(size),
            None => TURN.lock().await,
        };
        if let Some(size) = self.size(name).await? {
            return Ok(size);
        }
        let (shared, arrow) = (self.view.shared(), columns.to_arrow(FieldIds::With));
        shared.check_writable()?;
        let scratch = PendingObject::new(shared, &self.view.hold().attempt(), Folder::Data);
        let mut writer = ObjectWriter::new(scratch, arrow.clone(), &columns, u64::MAX)?;
        let mut batches = read_at(&self.view, file, columns.clone(), &range(0..file.stats().rows));
        while let Some(batch) = batches.try_next().await? {
            writer.write(&fit_rows(&batch, &columns, &arrow)?).await?;
        }
        let (written, _scratch) = writer.finish().await?;
        // Another process may have named its own copy by now, with that one's size.
        if let Some(size) = self.size(name).await? {
            return Ok(size);
        }
        shared.storage.rename(&written.key, &self.key(name)?).await.map(|()| written.bytes)
    }

    /// Writes a file unless it is there, and gives its size.
    pub async fn put(&self, name: &str, bytes: Vec<u8>) -> Result<u64> {
        let (shared, size) = (self.view.shared(), bytes.len() as u64);
        shared.check_writable()?;
        let scratch = PendingObject::new(shared, &self.view.hold().attempt(), Folder::Meta);
        scratch.keep(true);
        match shared.storage.put_if_absent(&self.key(name)?, &scratch.key, bytes).await? {
            true => Ok(size),
            false => shared.storage.size(&self.key(name)?).await,
        }
    }
}

/// Deletes the cached files of the periods that were over by `deadline`.
pub(crate) async fn expire(shared: &Shared, deadline: Timestamp) -> Result<()> {
    let prefix = format!("cache/{}-", shared.id);
    let is_over = |key: &ObjectKey| {
        let period = key.as_str().strip_prefix(&prefix).and_then(|rest| rest.split('-').next()?.parse::<i64>().ok());
        period
            .is_some_and(|period| Timestamp(period.saturating_mul(PERIOD.as_micros() as i64)).plus(PERIOD) <= deadline)
    };
    let listed = shared.storage.list(Folder::Cache).map_ok(|(key, _)| key);
    let mut keys: Vec<ObjectKey> = listed.try_filter(|key| std::future::ready(is_over(key))).try_collect().await?;
    keys.sort();
    for page in keys.chunks(1000) {
        shared.storage.delete(page).await?;
    }
    Ok(())
}
