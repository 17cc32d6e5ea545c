//! Writing the files of a raw dataset. A chunk that the dataset has already is not stored again.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, BinaryViewArray, Int64Array, RecordBatch, StringArray};
use depot_format::{DatasetKind, DatasetName, Raw, Schema};
use ring::digest::{Context, Digest, SHA256, digest};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::draft::Tally;
use super::{Delivery, Draft, IfExists, Transaction};
use crate::error::Cause;
use crate::raw::Hash;
use crate::{RawFile, RawFiles, Result, RowEditor, RowPlace};

const CHUNK: usize = 1 << 20;
const BATCH_ROWS: usize = 4096;

fn hash_of(digest: Digest) -> Hash {
    std::array::from_fn(|place| digest.as_ref()[place])
}

/// Takes the files of one delivery. If it is dropped, nothing of them stays.
#[derive(Debug)]
pub struct RawWriter {
    editor: RowEditor,
    before: RawFiles,
    replaces_all: bool,
    files: BTreeMap<String, RawFile>,
    written: HashSet<Hash>,
    waiting: Vec<(Hash, Vec<u8>)>,
    waiting_bytes: usize,
}

impl RawWriter {
    /// The schema of the version that it writes. Its `raw` says what the files are.
    pub fn schema(&self) -> &Arc<Schema> {
        self.editor.snapshot().schema()
    }

    /// Takes a file, in place of any with its path. `on_read` is told of each run of bytes.
    pub async fn put(
        &mut self,
        path: &str,
        reading: BTreeMap<String, String>,
        mut bytes: impl AsyncRead + Unpin,
        on_read: &(dyn Fn(u64) + Send + Sync),
    ) -> Result<()> {
        if path.split('/').any(|part| matches!(part, "" | "." | "..") || part.contains('\0')) {
            return Err(Cause::Refused(format!("{path:?} is no path inside a folder")).into());
        }
        let (mut whole, mut chunks, mut size) = (Context::new(&SHA256), Vec::new(), 0);
        loop {
            let mut chunk = Vec::with_capacity(CHUNK);
            let count = (&mut bytes).take(CHUNK as u64).read_to_end(&mut chunk).await;
            let count @ 1.. = count.map_err(|error| Cause::Refused(format!("cannot read {path}: {error}")))? else {
                break;
            };
            let hash = hash_of(digest(&SHA256, &chunk));
            whole.update(&chunk);
            chunks.push(hash);
            size += count as u64;
            on_read(count as u64);
            if !self.before.chunks.contains_key(&hash) && self.written.insert(hash) {
                chunk.shrink_to_fit();
                self.waiting.push((hash, chunk));
                self.waiting_bytes += count;
            }
            if self.waiting_bytes >= 4 * CHUNK || self.waiting.len() >= BATCH_ROWS {
                self.write_chunks().await?;
            }
        }
        let file =
            RawFile { path: path.to_owned(), size, sha256: hash_of(whole.finish()), reading, chunks, place: (0, 0) };
        self.files.insert(path.to_owned(), file);
        Ok(())
    }

    async fn write_chunks(&mut self) -> Result<()> {
        let (chunks, _) = (std::mem::take(&mut self.waiting), std::mem::take(&mut self.waiting_bytes));
        let columns: [(_, ArrayRef); 2] = [
            ("sha256", Arc::new(BinaryArray::from_iter_values(chunks.iter().map(|it| it.0)))),
            ("content", Arc::new(BinaryViewArray::from_iter_values(chunks.iter().map(|it| &it.1)))),
        ];
        self.editor.insert(&RecordBatch::try_from_iter(columns)?).await
    }

    /// Writes the rows of the files that are new, and deletes those of what is gone. Counts files, not rows.
    async fn settle(&mut self) -> Result<Tally> {
        self.write_chunks().await?;
        let (mut tally, mut gone) = (Tally::default(), Vec::<RowPlace>::new());
        let mut needed: HashSet<Hash> = self.files.values().flat_map(|file| &file.chunks).copied().collect();
        for old in &self.before.files {
            match self.files.get(&old.path) {
                Some(new) if (new.sha256, &new.reading) == (old.sha256, &old.reading) => {
                    drop(self.files.remove(&old.path))
                }
                None if !self.replaces_all => needed.extend(&old.chunks),
                new => {
                    *(if new.is_some() { &mut tally.changed } else { &mut tally.removed }) += 1;
                    gone.push(old.place);
                }
            }
        }
        gone.extend(self.before.chunks.iter().filter(|(hash, _)| !needed.contains(*hash)).map(|(_, place)| place));
        gone.sort_unstable();
        self.editor.delete(&gone).await?;
        for files in self.files.values().collect::<Vec<_>>().chunks(BATCH_ROWS) {
            let reading = |file: &&RawFile| serde_json::json!(file.reading).to_string();
            let columns: [(_, ArrayRef); 5] = [
                ("path", Arc::new(StringArray::from_iter_values(files.iter().map(|it| &it.path)))),
                ("size", Arc::new(Int64Array::from_iter_values(files.iter().map(|it| it.size.cast_signed())))),
                ("sha256", Arc::new(BinaryArray::from_iter_values(files.iter().map(|it| it.sha256)))),
                ("reading", Arc::new(StringArray::from_iter_values(files.iter().map(reading)))),
                ("chunks", Arc::new(BinaryArray::from_iter_values(files.iter().map(|it| it.chunks.as_flattened())))),
            ];
            self.editor.insert(&RecordBatch::try_from_iter(columns)?).await?;
        }
        Ok(Tally { added: self.files.len() as u64 - tally.changed, ..tally })
    }
}

impl Transaction {
    /// Begins a delivery to a raw dataset, which is made if need be. `raw` describes all the files that it will have.
    /// Give the writer to [`Transaction::store_raw`] before any other change to the dataset.
    pub async fn raw_writer(&mut self, name: &DatasetName, raw: Raw, replaces_all: bool) -> Result<RawWriter> {
        let mut draft = match self.exists(name).await? {
            true => Arc::unwrap_or_clone(self.source(name).await?),
            false => self.create(name, DatasetKind::Raw, IfExists::Refuse).await?,
        };
        if draft.dataset.kind != DatasetKind::Raw {
            return Err(Cause::Refused(format!("{name} is a table, and no raw dataset")).into());
        }
        let schema = Schema::of_raw(raw, &draft.schema, draft.dataset.last_field_id);
        schema.validate()?;
        draft.set_schema(schema);
        let snapshot = draft.snapshot(&self.view).await?;
        // Its files share chunks, so no two deliveries are independent.
        self.record_read(snapshot.version());
        let before = snapshot.raw_files().await?;
        self.keep(draft);
        let editor = RowEditor::new(snapshot, self.source(name).await?)?;
        Ok(RawWriter {
            editor,
            before,
            replaces_all,
            files: BTreeMap::new(),
            written: HashSet::new(),
            waiting: Vec::new(),
            waiting_bytes: 0,
        })
    }

    /// Ends a delivery. `reading` is what to remember for the next. The commit's counts are of files.
    pub async fn store_raw(
        &mut self,
        name: &DatasetName,
        mut writer: RawWriter,
        reading: BTreeMap<String, String>,
    ) -> Result<()> {
        let tally = writer.settle().await?;
        self.apply(name, writer.editor.finish().await?).await?;
        let draft = Arc::unwrap_or_clone(self.source(name).await?);
        let delivery = Some(Arc::new(Delivery::new(Vec::new(), reading)));
        self.keep(Draft { summary: Some(("deliver", tally)), delivery, ..draft });
        Ok(())
    }
}
