//! Deleting segments that have been merged, and log entries from before a checkpoint.

use depot_format::{ObjectKey, Timestamp};

use crate::Result;
use crate::lake::Shared;
use crate::publish::log;

/// Deletes the metadata that has been out of date since `deadline`. `sequences` are the log's, in order.
pub(super) async fn delete(shared: &Shared, sequences: &[i64], deadline: Timestamp) -> Result<()> {
    let segments = shared.catalog.read().await?.released_segments(deadline).await?;
    for keys in segments.chunks(1000) {
        shared.storage.delete(keys).await?;
        let (mut txn, _) = shared.catalog.lock().await?;
        txn.forget_segments(keys);
        txn.commit().await?;
    }

    // An outside reader that started before a checkpoint was written needs the entries before it.
    let mut checkpoint = shared.catalog.read().await?.state().await?.published.checkpoint;
    while sequences.first().is_some_and(|first| *first < checkpoint) {
        let read = |sequence| log::read_if_present(&shared.storage, sequence);
        if read(checkpoint).await?.is_some_and(|entry| entry.head.time <= deadline) {
            // Oldest first, so that what remains has no gap.
            for page in sequences[..sequences.partition_point(|sequence| *sequence < checkpoint)].chunks(1000) {
                shared
                    .storage
                    .delete(&page.iter().map(|sequence| ObjectKey::log(*sequence)).collect::<Vec<_>>())
                    .await?;
            }
            break;
        }
        checkpoint = read(checkpoint - 1).await?.map_or(0, |entry| entry.checkpoint.min(checkpoint - 1));
    }
    Ok(())
}
