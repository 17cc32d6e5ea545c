//! Files, their entries and their inlined content.

use bytes::Bytes;
use depot_format::{
    BranchId, CommitId, DataFile, DatasetId, Entry, FileId, ObjectKey, Stamp, Timestamp, VersionNumber,
};

use crate::value::{OPEN, Row, Statement, Value, json, sql};
use crate::{Result, Txn};

/// A file that the newest version has gained lately.
#[derive(Debug)]
pub struct OpenFile {
    pub entry: Entry,
    pub file: DataFile,
    pub inline_bytes: u64,
    /// It is inlined, and rows may be appended to it.
    pub is_open: bool,
}

/// A file that no entry names.
#[derive(Debug)]
pub struct ReleasedFile {
    pub file: DataFile,
    pub commit: CommitId,
    pub time: Timestamp,
    /// An earlier collection began to delete it.
    pub deleting: bool,
}

fn entry(row: &mut Row) -> Result<Entry> {
    Ok(Entry {
        file: FileId(row.int()?),
        dataset: DatasetId(row.int()?),
        branch: BranchId(row.int()?),
        from: VersionNumber(row.int()?),
        to: Some(row.int()?).filter(|to| *to != OPEN).map(VersionNumber),
        rows: row.count()?,
    })
}

macro_rules! select_entries {
    ($rest:literal) => {
        concat!("SELECT e.file, e.dataset, e.branch, e.from_version, e.to_version, e.row_limit", $rest)
    };
}

fn ids(files: &[FileId]) -> Value {
    Value::Ints(files.iter().map(|id| id.0).collect())
}

pub(crate) fn open_files_query(dataset: DatasetId, branch: BranchId) -> Statement {
    let query = select_entries!(
        ", f.record, f.inline_bytes, f.created_commit FROM (SELECT * FROM depot_entries \
         WHERE dataset = $1 AND branch = $2 AND to_version = $3 ORDER BY from_version DESC LIMIT 8) e \
         JOIN depot_files f ON f.id = e.file ORDER BY e.from_version DESC, e.file DESC"
    );
    sql!(query, dataset, branch, OPEN)
}

impl Txn {
    /// The entries of one version, in no order.
    pub async fn entries_at(
        &mut self,
        dataset: DatasetId,
        branch: BranchId,
        version: VersionNumber,
    ) -> Result<Vec<Entry>> {
        let query = select_entries!(
            " FROM depot_entries e WHERE dataset = $1 AND branch = $2 AND to_version > $3 AND from_version <= $3"
        );
        self.map(sql!(query, dataset, branch, version), entry).await
    }

    /// The entries of all the versions of a dataset.
    pub async fn entries_of(&mut self, dataset: DatasetId) -> Result<Vec<Entry>> {
        self.map(sql!(select_entries!(" FROM depot_entries e WHERE dataset = $1"), dataset), entry).await
    }

    /// The entries that name these files, in any dataset.
    pub async fn entries_naming(&mut self, files: &[FileId]) -> Result<Vec<Entry>> {
        self.map(sql!(select_entries!(" FROM depot_entries e WHERE file = ANY($1)"), ids(files)), entry).await
    }

    /// The entries that begin after `version`.
    pub async fn entries_after(
        &mut self,
        dataset: DatasetId,
        branch: BranchId,
        version: VersionNumber,
    ) -> Result<Vec<Entry>> {
        let query = select_entries!(
            " FROM depot_entries e WHERE dataset = $1 AND branch = $2 AND to_version > $3 AND from_version > $3"
        );
        self.map(sql!(query, dataset, branch, version), entry).await
    }

    /// A page of all files, in the order of their ids, each with whether some entry names it.
    pub async fn all_files(&mut self, after: FileId, limit: u64) -> Result<Vec<(DataFile, bool)>> {
        let query = "SELECT record, CAST(CASE WHEN EXISTS (SELECT 1 FROM depot_entries e WHERE e.file = f.id) \
                     THEN 1 ELSE 0 END AS BIGINT) FROM depot_files f WHERE id > $1 ORDER BY id LIMIT $2";
        self.map(sql!(query, after, limit), |row| Ok((row.json()?, row.int()? == 1))).await
    }

    /// A page of all files, in the order of their ids, with their sizes in storage or in the catalog.
    pub async fn file_sizes(&mut self, after: FileId, limit: u64) -> Result<Vec<(FileId, u64)>> {
        let query = "SELECT record, inline_bytes FROM depot_files WHERE id > $1 ORDER BY id LIMIT $2";
        self.map(sql!(query, after, limit), |row| {
            let (file, inlined): (DataFile, _) = (row.json()?, row.count()?);
            Ok((file.id, file.object.map_or(inlined, |object| object.bytes)))
        })
        .await
    }

    pub async fn file_at(&mut self, key: &ObjectKey) -> Result<Option<DataFile>> {
        self.record(sql!("SELECT record FROM depot_files WHERE object_key = $1", key.as_str())).await
    }

    /// The commit that left a file with no entry, if one has.
    pub async fn released_by(&mut self, file: FileId) -> Result<Option<CommitId>> {
        let query = "SELECT released_commit FROM depot_files WHERE id = $1 AND released_commit IS NOT NULL";
        Ok(self.map(sql!(query, file), |row| row.int().map(CommitId)).await?.pop())
    }

    /// The last few files that the newest version gained, latest first. Those inlined after `sealed` are open.
    pub async fn open_files(
        &mut self,
        dataset: DatasetId,
        branch: BranchId,
        sealed: CommitId,
    ) -> Result<Vec<OpenFile>> {
        let read = |row: &mut Row| {
            let (entry, file, inline_bytes): (_, DataFile, _) = (entry(row)?, row.json()?, row.count()?);
            Ok(OpenFile { is_open: file.object.is_none() && row.int()? > sealed.0, entry, file, inline_bytes })
        };
        self.map(open_files_query(dataset, branch), read).await
    }

    /// Those of these files that the catalog has, in no order.
    pub async fn files(&mut self, files: &[FileId]) -> Result<Vec<DataFile>> {
        self.records(sql!("SELECT record FROM depot_files WHERE id = ANY($1)", ids(files))).await
    }

    /// The chunks that start within the first `rows` rows of an inlined file, in order.
    pub async fn chunks(&mut self, file: FileId, rows: u64) -> Result<Vec<Bytes>> {
        let query = "SELECT content FROM depot_chunks WHERE file = $1 AND first_row < $2 ORDER BY first_row";
        self.map(sql!(query, file, rows), Row::blob).await
    }

    /// Adds a file, or records that an inlined one has grown.
    pub fn put_file(&mut self, file: &DataFile, commit: CommitId, inline_bytes: u64) -> Result<()> {
        self.write(
            sql!(
                "INSERT INTO depot_files (id, object_key, created_commit, inline_bytes, deleting, record) \
             VALUES ($1, $2, $3, $4, 0, $5) \
             ON CONFLICT (id) DO UPDATE SET inline_bytes = excluded.inline_bytes, record = excluded.record",
                file.id,
                file.object.as_ref().map(|object| object.key.as_str()),
                commit,
                inline_bytes,
                json(file)?,
            )
            .of_one_row(1),
        );
        Ok(())
    }

    pub fn put_chunk(&mut self, file: FileId, first_row: u64, content: Bytes) {
        let query = "INSERT INTO depot_chunks (file, first_row, content) VALUES ($1, $2, $3)";
        self.write(sql!(query, file, first_row, Value::Blob(content)).of_one_row(2));
    }

    /// Records that an inlined file is now in storage.
    pub fn fold_file(&mut self, file: &DataFile) -> Result<()> {
        self.write(sql!(
            "UPDATE depot_files SET object_key = $2, inline_bytes = 0, record = $3 WHERE id = $1",
            file.id,
            file.object.as_ref().map(|object| object.key.as_str()),
            json(file)?,
        ));
        self.write(sql!("DELETE FROM depot_chunks WHERE file = $1", file.id));
        self.write(sql!(
            "UPDATE depot_datasets SET layout = layout + 1 WHERE id IN (SELECT dataset FROM depot_entries WHERE file = $1)",
            file.id,
        ));
        Ok(())
    }

    /// Notes that a file has been unneeded since `stamp`, unless an entry names it.
    pub fn release_file(&mut self, file: FileId, stamp: Stamp) {
        self.write(sql!(
            "UPDATE depot_files SET released_commit = $2, released_time = $3 \
             WHERE id = $1 AND NOT EXISTS (SELECT 1 FROM depot_entries WHERE file = $1)",
            file,
            stamp.commit,
            stamp.time,
        ));
    }

    /// Starts the grace period of the files that these commits released, now that storage says so too.
    pub fn publish_releases(&mut self, after: CommitId, through: CommitId, now: Timestamp) {
        let query = "UPDATE depot_files SET released_time = $3 WHERE released_commit > $1 AND released_commit <= $2";
        self.write(sql!(query, after, through, now));
    }

    /// A page of the files that no entry names, in the order of their ids.
    pub async fn released_files(&mut self, after: FileId, limit: u64) -> Result<Vec<ReleasedFile>> {
        let query = "SELECT record, released_commit, released_time, deleting FROM depot_files f \
             WHERE released_commit IS NOT NULL AND id > $1 \
             AND NOT EXISTS (SELECT 1 FROM depot_entries e WHERE e.file = f.id) ORDER BY id LIMIT $2";
        self.map(sql!(query, after, limit), |row| {
            let (file, commit, time) = (row.json()?, CommitId(row.int()?), Timestamp(row.int()?));
            Ok(ReleasedFile { file, commit, time, deleting: row.int()? != 0 })
        })
        .await
    }

    pub fn mark_deleting(&mut self, files: &[FileId]) {
        self.write(sql!("UPDATE depot_files SET deleting = 1 WHERE id = ANY($1)", ids(files)));
    }

    /// Forgets files whose objects have been deleted.
    pub fn forget_files(&mut self, files: &[FileId]) {
        self.write(sql!("DELETE FROM depot_chunks WHERE file = ANY($1)", ids(files)));
        self.write(sql!("DELETE FROM depot_files WHERE id = ANY($1)", ids(files)));
    }

    /// Those of these keys that belong to a file or a segment, released or not.
    pub async fn known_keys(&mut self, keys: &[ObjectKey]) -> Result<Vec<ObjectKey>> {
        let keys = Value::Texts(keys.iter().map(ToString::to_string).collect());
        let files = sql!("SELECT object_key FROM depot_files WHERE object_key = ANY($1)", keys.clone());
        let segments = sql!("SELECT object_key FROM depot_segments WHERE object_key = ANY($1)", keys);
        Ok([self.map(files, Row::key).await?, self.map(segments, Row::key).await?].concat())
    }
}
