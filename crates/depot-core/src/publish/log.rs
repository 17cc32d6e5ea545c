//! The log in storage, and whether a catalog agrees with it.

use depot_catalog::{LakeState, LogPosition};
use depot_format::{CommitId, Folder, LogEntry, ObjectKey};
use futures::TryStreamExt;

use crate::error::Cause;
use crate::lake::Shared;
use crate::lease::horizon;
use crate::storage::Storage;
use crate::{Error, Result};

pub(crate) async fn read(storage: &Storage, sequence: i64) -> Result<LogEntry> {
    let key = ObjectKey::log(sequence);
    let entry = LogEntry::decode(&storage.get(&key).await?).map_err(|error| storage.unreadable(&key, error))?;
    if entry.sequence != sequence {
        let source = format!("it holds log entry {}", entry.sequence).into();
        return Err(Cause::FileDamaged { path: storage.locate(&key), source }.into());
    }
    Ok(entry)
}

pub(crate) async fn read_if_present(storage: &Storage, sequence: i64) -> Result<Option<LogEntry>> {
    match read(storage, sequence).await {
        Err(error) if matches!(error.cause(), Cause::FileMissing(_)) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// The sequence numbers in storage, in order.
pub(crate) async fn sequences(storage: &Storage) -> Result<Vec<i64>> {
    let found = storage.list(Folder::Log).try_filter_map(async |(key, _)| Ok(key.log_sequence()));
    let mut sequences: Vec<i64> = found.try_collect().await?;
    sequences.sort_unstable();
    Ok(sequences)
}

/// Whether a storage root holds a lake.
pub(crate) async fn exists(storage: &Storage) -> Result<bool> {
    storage.list(Folder::Log).try_any(async |(key, _)| key.log_sequence().is_some()).await
}

pub(crate) fn position(entry: &LogEntry) -> LogPosition {
    LogPosition {
        sequence: entry.sequence,
        commit: entry.head.commit,
        token: entry.token,
        checkpoint: entry.checkpoint,
    }
}

/// Why the last entry that a catalog knows of is not in `storage` as the catalog has it, if it is not.
pub(crate) async fn disagreement(storage: &Storage, state: &LakeState) -> Result<Option<Error>> {
    let (root, sequence) = (storage.root.to_string(), state.published.sequence);
    let entry = match read_if_present(storage, sequence).await? {
        Some(entry) if (entry.lake, entry.epoch, position(&entry)) == (state.id, state.epoch, state.published) => {
            return Ok(None);
        }
        Some(entry) => entry,
        None => match sequences(storage).await?.last() {
            Some(last) => read(storage, *last).await?,
            None => return Ok(Some(Cause::NothingPublished(root).into())),
        },
    };
    Ok(Some(Error::from(match entry {
        _ if entry.lake != state.id => Cause::ForeignStorage(root),
        _ if entry.sequence < sequence => Cause::FileMissing(storage.locate(&ObjectKey::log(sequence))),
        _ => Cause::Behind(root),
    })))
}

/// Makes sure that the catalog belongs to the storage and has every commit that is published there.
/// On the way it finishes the publishing of a process that stopped after writing its log entry.
/// Gives the head that it found.
pub(crate) async fn verify(shared: &Shared) -> Result<CommitId> {
    loop {
        let started = shared.environment.now();
        let state = shared.catalog.read().await?.state().await?;
        let (problem, next) = futures::try_join!(
            disagreement(&shared.storage, &state),
            read_if_present(&shared.storage, state.published.sequence + 1),
        )?;
        match (problem, next) {
            (Some(problem), _) if shared.catalog.read().await?.state().await?.published == state.published => {
                return Err(problem);
            }
            // Others have published meanwhile, and the old entry may be gone.
            (Some(_), _) => {}
            (None, Some(next)) => adopt(shared, &next).await?,
            (None, None) => {
                shared.publisher.verified(state.head.commit, started);
                return Ok(state.head.commit);
            }
        }
    }
}

/// Tells the catalog that `entry` is in storage, unless it knows.
pub(crate) async fn adopt(shared: &Shared, entry: &LogEntry) -> Result<()> {
    let (mut txn, mut state) = shared.catalog.lock().await?;
    if state.published.sequence >= entry.sequence {
        return Ok(());
    }
    let is_next = (entry.lake, entry.epoch, entry.sequence) == (state.id, state.epoch, state.published.sequence + 1);
    if !is_next || txn.token(entry.head.commit).await? != Some(entry.token) {
        shared.publisher.doubt();
        return Err(Cause::Behind(shared.storage.root.to_string()).into());
    }
    let now = shared.environment.now();
    let is_checkpoint = entry.checkpoint == entry.sequence;
    if is_checkpoint {
        // A checkpoint leaves out the scopes that have no records any more.
        let listed: std::collections::HashSet<_> = entry.chains.iter().map(|chain| chain.scope).collect();
        for mut chain in txn.chains().await?.into_iter().filter(|chain| !listed.contains(&chain.scope)) {
            chain.segments.clear();
            txn.set_chain(&chain, now);
        }
    }
    entry.chains.iter().for_each(|chain| txn.set_chain(chain, now));
    for file in &entry.folded {
        txn.fold_file(file)?;
    }
    txn.publish_releases(state.published.commit, entry.head.commit, now);
    state.published = position(entry);
    state.sealed = state.sealed.max(entry.head.commit);
    txn.save_state(&state);
    let forgettable = horizon(&txn.leases().await?, entry.head.commit);
    txn.forget_commits(forgettable);
    Ok(txn.commit().await?)
}
