//! Having other processes write a writer's files.
//!
//! They name their objects after the writer's own attempt, so its lease keeps them. Only the files on a receipt that
//! the writer adopts are committed: those of a try that was lost or repeated are orphans once the attempt ends.

use std::collections::HashSet;
use std::sync::Arc;

use depot_format::{Attempt, Digest, FileStats, LeaseId, PartitionValue, Schema, StoredObject, Timestamp};
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};

use super::object::PendingObject;
use super::{Body, DataWriter, NewFile, inline};
use crate::error::Cause;
use crate::expressions::Defaults;
use crate::lease::WriteAttempt;
use crate::{ErrorKind, Result, View};

/// No more rows than these are sent back, so that a small result makes one file, and not one for each task.
const RETURNED_ROWS: u64 = 8192;

/// A write attempt, lent to other processes.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Loan(LeaseId, i64);

/// How to write some of a writer's rows.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct WriteOrder {
    loan: Loan,
    schema: Arc<Schema>,
    target_size: u64,
    wants_digest: bool,
    /// The `now()` of defaults.
    time: Timestamp,
}

/// What one delegate has written.
#[derive(Debug, Serialize, Deserialize)]
pub struct Receipt(Work);

#[derive(Debug, Serialize, Deserialize)]
enum Work {
    Rows(#[serde(with = "hex")] Vec<u8>, u64),
    Files(Vec<(StoredObject, FileStats, Vec<PartitionValue>)>, String),
}

impl WriteOrder {
    /// `view` is any view of the same lake. End with [`DataWriter::hand_over`].
    pub fn start(&self, view: &View) -> Result<DataWriter> {
        Ok(DataWriter {
            target_size: self.target_size,
            inline_rows: RETURNED_ROWS,
            digest: self.wants_digest.then(Digest::default),
            defaults: Defaults::at(self.time),
            ..DataWriter::new(view, self.schema.clone())?.borrowing(self.loan)
        })
    }
}

impl DataWriter {
    pub(crate) fn loan(&self) -> Loan {
        Loan(self.attempt.id.lease, self.attempt.id.number)
    }

    pub(crate) fn borrowing(self, Loan(lease, number): Loan) -> Self {
        Self { attempt: WriteAttempt::borrowed(Attempt { lease, number }, &self.view.shared().environment), ..self }
    }

    /// What lets other processes write for this writer, for as long as it lives.
    #[doc(hidden)]
    pub fn order(&self) -> WriteOrder {
        WriteOrder {
            loan: self.loan(),
            schema: self.schema.clone(),
            target_size: self.target_size,
            wants_digest: self.digest.is_some(),
            time: self.view.lake().now(),
        }
    }

    /// Makes the files durable, and leaves them to the writer that gave the order.
    #[doc(hidden)]
    pub async fn hand_over(self) -> Result<Receipt> {
        let (digest, mut files) = (self.digest.unwrap_or_default(), Vec::new());
        for NewFile { body, stats, partition, .. } in self.finish().await?.files {
            match body {
                // Such a file has all the rows.
                Body::Chunk(chunk) => return Ok(Receipt(Work::Rows(chunk.to_vec(), stats.rows))),
                Body::Object(object, pending) => {
                    pending.keep(true);
                    files.push((object, stats, partition));
                }
            }
        }
        Ok(Receipt(Work::Files(files, digest.to_string())))
    }

    /// Takes what a delegate wrote as its own, once it has seen the files in its own storage.
    #[doc(hidden)]
    pub async fn adopt(&mut self, Receipt(work): Receipt) -> Result<()> {
        let wrong = |what: &str| Cause::Inconsistent(format!("an executor's receipt {what}"));
        let (files, digest) = match work {
            Work::Files(files, digest) => (files, Digest::parse(&digest).ok_or_else(|| wrong("has no digest"))?),
            Work::Rows(chunk, rows) => {
                return self.write(&inline::decode(&[chunk.into()], rows).ok_or_else(|| wrong("is damaged"))?).await;
            }
        };
        self.begin_step()?;
        let shared = self.view.shared().clone();
        let mut keys: HashSet<_> = self.files.iter().filter_map(NewFile::object).map(|it| it.key.clone()).collect();
        if files
            .iter()
            .any(|(it, ..)| it.key.attempt(shared.id) != Some(self.attempt.id) || !keys.insert(it.key.clone()))
        {
            return Err(wrong("repeats a file, or names one of another write").into());
        }
        let looks: Vec<_> = files.iter().map(|(object, ..)| is_there(&self.view, object)).collect();
        futures::stream::iter(looks).buffer_unordered(16).try_collect::<()>().await?;
        for (object, stats, partition) in files {
            self.rows += stats.rows;
            let pending = PendingObject::named(&shared, &self.attempt, object.key.clone());
            let body = Body::Object(object, pending);
            self.files.push(NewFile { stats, body, partition, zorder: Vec::new(), target: None });
        }
        self.digest.iter_mut().for_each(|own| own.merge(digest));
        self.is_broken = false;
        Ok(())
    }
}

/// An executor may have opened a copy of the lake, whose files a commit here must not name.
async fn is_there(view: &View, object: &StoredObject) -> Result<()> {
    let storage = &view.shared().storage;
    match view.explained(storage.size(&object.key)).await {
        Ok(bytes) if bytes == object.bytes => Ok(()),
        Err(error) if error.kind() != ErrorKind::Damaged => Err(error),
        _ => Err(Cause::Refused(format!("the executors do not write to this lake's storage, {}", storage.root)).into()),
    }
}
