//! The checksums of a Parquet object.
//!
//! An object is a body and a tail. The tail starts with one CRC-32 for each block of the body and
//! goes on with Parquet's page indexes and footer; the file's record holds the CRC-32 of the tail.
//! So one request gives a reader verified metadata and the means to verify any range.

use std::ops::Range;

use crate::{FormatError, StoredObject};

/// The size of a block of the body. The last block may be shorter.
pub const BLOCK: u64 = 64 * 1024;

/// The CRC-32 that gzip and Parquet use.
pub fn crc32(bytes: &[u8]) -> u32 {
    crc32fast::hash(bytes)
}

/// Makes the checksum table of a body that arrives in pieces.
#[derive(Debug, Default)]
pub struct TableBuilder {
    table: Vec<u8>,
    block: crc32fast::Hasher,
    length: u64,
}

impl TableBuilder {
    /// Takes the next bytes of the body.
    pub fn update(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let room = (BLOCK - self.length % BLOCK) as usize;
            let (now, later) = bytes.split_at(room.min(bytes.len()));
            self.block.update(now);
            self.length += now.len() as u64;
            if now.len() == room {
                self.table.extend(std::mem::take(&mut self.block).finalize().to_le_bytes());
            }
            bytes = later;
        }
    }

    /// The length of the body, and the table.
    pub fn finish(mut self) -> (u64, Vec<u8>) {
        if !self.length.is_multiple_of(BLOCK) {
            self.table.extend(self.block.finalize().to_le_bytes());
        }
        (self.length, self.table)
    }
}

/// The verified checksum table of one object.
#[derive(Debug)]
pub struct Table {
    sums: Vec<u32>,
    body: u64,
}

impl Table {
    /// Verifies the tail of `object` and reads the table at its start.
    pub fn from_tail(object: &StoredObject, tail: &[u8]) -> Result<Self, FormatError> {
        if Some(tail.len() as u64) != object.bytes.checked_sub(object.tail) || crc32(tail) != object.tail_crc32 {
            return Err(FormatError::Checksum { start: object.tail, end: object.bytes });
        }
        let blocks = usize::try_from(object.tail.div_ceil(BLOCK)).unwrap_or(usize::MAX);
        let words = tail.as_chunks::<4>().0.get(..blocks);
        let words = words.ok_or_else(|| FormatError::Malformed("its checksum table is too short".to_owned()))?;
        Ok(Self { sums: words.iter().copied().map(u32::from_le_bytes).collect(), body: object.tail })
    }

    /// The runs of whole blocks around ranges of the body, in order and apart from each other.
    pub fn cover_all(&self, ranges: &[Range<u64>]) -> Vec<Range<u64>> {
        let cover = |range: &Range<u64>| {
            range.start / BLOCK * BLOCK..range.end.div_ceil(BLOCK).saturating_mul(BLOCK).min(self.body)
        };
        let mut runs: Vec<Range<u64>> = ranges.iter().filter(|range| !range.is_empty()).map(cover).collect();
        runs.sort_by_key(|run| run.start);
        runs.dedup_by(|next, run| {
            let touches = next.start <= run.end;
            if touches {
                run.end = run.end.max(next.end);
            }
            touches
        });
        runs
    }

    pub fn memory_size(&self) -> usize {
        size_of_val(self.sums.as_slice())
    }

    /// Verifies the bytes that were read for a range given by [`Table::cover_all`].
    pub fn verify(&self, range: &Range<u64>, bytes: &[u8]) -> Result<(), FormatError> {
        if bytes.len() as u64 != range.end - range.start {
            return Err(FormatError::Checksum { start: range.start, end: range.end });
        }
        for (block, index) in bytes.chunks(BLOCK as usize).zip(range.start / BLOCK..) {
            if self.sums.get(index as usize) != Some(&crc32(block)) {
                return Err(FormatError::Checksum { start: index * BLOCK, end: index * BLOCK + block.len() as u64 });
            }
        }
        Ok(())
    }
}
