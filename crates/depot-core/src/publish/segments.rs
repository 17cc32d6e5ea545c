//! Reading, writing and merging the segments of one scope.
//!
//! A chain is merged by size tiers, so it stays short while a record is rewritten only a logarithmic
//! number of times.

use std::collections::{BTreeMap, BTreeSet};

use depot_format::{Chain, Change, ChangeSet, DataFile, FileId, FormatError, Record, Scope, Segment, SegmentRef};

use crate::Result;
use crate::storage::Storage;

/// This many segments of one tier become one of the next.
const FAN_IN: usize = 8;
/// Larger segments are not merged for their size, which bounds the memory that publishing takes.
const TOP_TIER: u32 = 6;

/// The net effect of some segments.
#[derive(Debug, Default)]
pub(crate) struct Contents {
    pub changes: ChangeSet,
    pub files: BTreeMap<FileId, DataFile>,
}

impl Contents {
    /// Adds the segments that come before what it has.
    pub async fn read_earlier(&mut self, storage: &Storage, scope: Scope, segments: &[SegmentRef]) -> Result<()> {
        for named in segments.iter().rev() {
            let unreadable = |error| storage.unreadable(&named.key, error);
            let segment = Segment::decode(&storage.get(&named.key).await?).map_err(unreadable)?;
            if (segment.scope, count(segment.changes.iter())) != (scope, (named.puts, named.removals)) {
                return Err(unreadable(FormatError::Malformed("it is not the segment that the log names".into())));
            }
            segment.changes.into_iter().for_each(|change| self.changes.push_earlier(change));
            for file in segment.files {
                self.files.entry(file.id).or_insert(file);
            }
        }
        Ok(())
    }

    /// The records that a whole chain comes to, and the files that they name.
    pub async fn of_chain(storage: &Storage, chain: &Chain) -> Result<(Vec<Change>, Vec<DataFile>)> {
        let mut contents = Self::default();
        contents.read_earlier(storage, chain.scope, &chain.segments).await?;
        contents.changes.drop_removals();
        Ok(contents.into_parts())
    }

    pub fn into_parts(mut self) -> (Vec<Change>, Vec<DataFile>) {
        let files = named_files(&self.changes).into_iter().filter_map(|id| self.files.remove(&id)).collect();
        (self.changes.into_vec(), files)
    }
}

pub(super) fn named_files(changes: &ChangeSet) -> BTreeSet<FileId> {
    let named = changes.iter().filter_map(|change| match change {
        Change::Put(Record::Entry(entry)) => Some(entry.file),
        _ => None,
    });
    named.collect()
}

/// The numbers of puts and of removals.
pub(super) fn count<'a>(changes: impl Iterator<Item = &'a Change>) -> (u64, u64) {
    changes.fold((0, 0), |(puts, removals), change| match change {
        Change::Put(_) => (puts + 1, removals),
        Change::Remove(_) => (puts, removals + 1),
    })
}

/// How many segments at the start of a chain stay as they are when one of this size is added.
pub(super) fn kept(chain: &[SegmentRef], (puts, removals): (u64, u64)) -> usize {
    let all_puts = puts + chain.iter().map(|segment| segment.puts).sum::<u64>();
    let all_removals = removals + chain.iter().map(|segment| segment.removals).sum::<u64>();
    if 4 * all_removals > all_puts {
        return 0;
    }
    let size_of = |segment: &SegmentRef| segment.puts + segment.removals;
    let tier = |size: u64| size.max(1).ilog(FAN_IN as u64);
    let (mut kept, mut size) = (chain.len(), puts + removals);
    while tier(size) < TOP_TIER {
        // Counting smaller segments along with their betters keeps one from being stranded.
        let peers = |level| chain[..kept].iter().rev().take_while(|it| tier(size_of(it)) <= level).count();
        let Some(count) = (tier(size)..TOP_TIER)
            .map(|level| (level, peers(level)))
            .find(|(level, count)| {
                let same = chain[kept - count..kept].iter().filter(|it| tier(size_of(it)) == *level).count();
                same + usize::from(tier(size) == *level) >= FAN_IN || *count + 1 >= FAN_IN * (*level as usize + 1)
            })
            .map(|(_, count)| count)
        else {
            break;
        };
        size += chain[kept - count..kept].iter().map(size_of).sum::<u64>();
        kept -= count;
    }
    kept
}

#[cfg(test)]
mod tests {
    use depot_format::ObjectKey;

    use super::*;

    #[test]
    fn chains_stay_short_and_rewrites_logarithmic() {
        let patterns: [fn(u64) -> u64; 4] =
            [|_| 4, |n| 1 + n % 17, |n| if n % 7 == 0 { 90 } else { 1 }, |n| 1 + (n * n) % 5];
        for size in patterns {
            let (mut chain, mut added, mut written) = (Vec::<SegmentRef>::new(), 0, 0);
            for n in 0..20_000 {
                let merged = chain.split_off(kept(&chain, (size(n), 0)));
                let puts = size(n) + merged.iter().map(|segment| segment.puts).sum::<u64>();
                chain.push(SegmentRef { key: ObjectKey::log(1), puts, removals: 0 });
                (added, written) = (added + size(n), written + puts);
                assert!(chain.len() <= 50, "{} segments", chain.len());
            }
            assert!(written <= 8 * added, "{written} records written for {added}");
        }
    }
}
