//! Caches of what never changes under its key, so that none needs invalidating.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use depot_catalog::Txn;
use depot_format::{DatasetId, ObjectKey, Schema, SchemaId, Transformation, TransformationId, VersionNumber};
use moka::sync::Cache;

use crate::Result;
use crate::error::Cause;
use crate::read::Footer;
use crate::snapshot::SnapshotFile;

/// A version, its revision, and the layout of its dataset.
pub(crate) type SnapshotKey = (DatasetId, VersionNumber, u32, i64);

/// A busy table makes versions that are read once, so each takes the place of an earlier one.
const VERSIONS_OF_A_DATASET: i64 = 8;

/// Files that compaction has replaced are never read again, and would else stay until the cache is full.
const IDLE: Duration = Duration::from_secs(600);

type Place = (DatasetId, i64);

fn place(key: &SnapshotKey) -> Place {
    (key.0, key.1.0 % VERSIONS_OF_A_DATASET)
}

pub(crate) struct Caches {
    schemas: Cache<SchemaId, Arc<Schema>>,
    transformations: Cache<TransformationId, Arc<Transformation>>,
    snapshots: Cache<Place, (SnapshotKey, Arc<[SnapshotFile]>)>,
    /// By object, and by the schema whose names the footer has been given.
    pub footers: Cache<(ObjectKey, SchemaId), Arc<Footer>>,
    /// By object, and by where they start.
    pub blocks: Cache<(ObjectKey, u64), Bytes>,
}

fn weight(bytes: usize) -> u32 {
    u32::try_from(bytes).unwrap_or(u32::MAX)
}

impl Caches {
    pub fn new() -> Self {
        // A version too large for the cache counts as half of it, since reading its files again would take seconds.
        let files = |files: &Arc<[SnapshotFile]>| {
            weight((files.iter().map(SnapshotFile::memory_size).sum::<usize>() + 256).min(64 << 20))
        };
        Self {
            schemas: Cache::new(4096),
            transformations: Cache::new(4096),
            snapshots: Cache::builder()
                .max_capacity(128 << 20)
                .time_to_idle(IDLE)
                .weigher(move |_, (_, found)| files(found))
                .build(),
            blocks: Cache::builder().max_capacity(256 << 20).weigher(|_, it: &Bytes| weight(it.len() + 256)).build(),
            footers: Cache::builder()
                .max_capacity(128 << 20)
                .time_to_idle(IDLE)
                .weigher(|_, footer: &Arc<Footer>| weight(footer.memory_size()))
                .build(),
        }
    }

    pub fn snapshot(&self, key: SnapshotKey) -> Option<Arc<[SnapshotFile]>> {
        self.snapshots.get(&place(&key)).filter(|(kept, _)| *kept == key).map(|(_, files)| files)
    }

    pub fn keep_snapshot(&self, key: SnapshotKey, files: Arc<[SnapshotFile]>) {
        self.snapshots.insert(place(&key), (key, files));
    }

    /// Reads a schema. `committed` is the first id that no finished commit has used: a later one may
    /// belong to a commit that will fail, and then be given to something else.
    pub async fn schema(&self, txn: &mut Txn, id: SchemaId, committed: i64) -> Result<Arc<Schema>> {
        if let Some(schema) = self.schemas.get(&id) {
            return Ok(schema);
        }
        let found = txn.schema(id).await?.ok_or_else(|| Cause::Inconsistent(format!("schema {id} is missing")))?;
        if id.0 < committed {
            self.schemas.insert(id, found.schema.clone());
        }
        Ok(found.schema)
    }

    /// Reads a transformation, as [`Caches::schema`] does a schema.
    pub async fn transformation(
        &self,
        txn: &mut Txn,
        id: TransformationId,
        committed: i64,
    ) -> Result<Arc<Transformation>> {
        if let Some(transformation) = self.transformations.get(&id) {
            return Ok(transformation);
        }
        let missing = || Cause::Inconsistent(format!("transformation {id} is missing"));
        let found = Arc::new(txn.transformation(id).await?.ok_or_else(missing)?);
        if id.0 < committed {
            self.transformations.insert(id, found.clone());
        }
        Ok(found)
    }
}
