//! The published metadata: log entries, and the segments that they name.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::checksum::crc32;
use crate::{Change, CommitId, DataFile, FormatError, LakeId, ObjectKey, Requirements, Scope, Stamp, Token};

/// The next ids that a lake will give out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[doc(hidden)]
pub struct Counters {
    /// For datasets, schemas, transformations, files and branches.
    pub next_id: i64,
    pub next_row_id: i64,
}

/// Changes to the records of one scope, with the files that their entries name.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[doc(hidden)]
pub struct Segment {
    pub scope: Scope,
    /// The last commit that it covers.
    pub commit: CommitId,
    pub counters: Counters,
    pub changes: Vec<Change>,
    pub files: Vec<DataFile>,
}

/// Names a segment, and says enough about it to decide on a merge without reading it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[doc(hidden)]
pub struct SegmentRef {
    pub key: ObjectKey,
    pub puts: u64,
    pub removals: u64,
}

/// All the segments of a scope, oldest first. With none, the scope has no records.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[doc(hidden)]
pub struct Chain {
    pub scope: Scope,
    pub segments: Vec<SegmentRef>,
}

/// Publishes a run of whole commits.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[doc(hidden)]
pub struct LogEntry {
    pub lake: LakeId,
    pub epoch: i64,
    pub sequence: i64,
    /// The latest entry, this one included, that lists the chains of all scopes.
    pub checkpoint: i64,
    /// The last commit of the run.
    pub head: Stamp,
    /// The token of that commit.
    pub token: Token,
    pub counters: Counters,
    /// The chains that changed, or in a checkpoint, all of them.
    pub chains: Vec<Chain>,
    /// The inlined files that this run wrote to storage, so that any process can tell the catalog.
    pub folded: Vec<DataFile>,
}

#[derive(Serialize, Deserialize)]
struct Envelope<'a> {
    format: i64,
    #[serde(default)]
    features: Vec<String>,
    crc32: u32,
    #[serde(borrow)]
    body: &'a RawValue,
}

fn encode<T: Serialize>(body: &T, requirements: &Requirements) -> Result<Vec<u8>, FormatError> {
    let body = serde_json::value::to_raw_value(body)?;
    let Requirements { format, features } = requirements.clone();
    Ok(serde_json::to_vec(&Envelope { format, features, crc32: crc32(body.get().as_bytes()), body: &body })?)
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, FormatError> {
    // A later format may have another envelope, and must still be refused by name.
    Requirements::of(bytes)?.check()?;
    let envelope: Envelope<'_> = serde_json::from_slice(bytes)?;
    if crc32(envelope.body.get().as_bytes()) != envelope.crc32 {
        return Err(FormatError::Checksum { start: 0, end: bytes.len() as u64 });
    }
    Ok(serde_json::from_str(envelope.body.get())?)
}

impl LogEntry {
    pub fn encode(&self, requirements: &Requirements) -> Result<Vec<u8>, FormatError> {
        encode(self, requirements)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, FormatError> {
        decode(bytes)
    }
}

impl Segment {
    pub fn encode(&self, requirements: &Requirements) -> Result<Vec<u8>, FormatError> {
        encode(self, requirements)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, FormatError> {
        decode(bytes)
    }
}
