//! Making a catalog from what storage holds. A new lake is one whose storage holds next to nothing.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use depot_catalog::{Access, Catalog, CatalogError, LakeState, Txn};
use depot_format::{
    Attempt, Chain, Change, CommitId, DEFAULT_NAMESPACE, DataFile, Dataset, DatasetId, FileId, Folder, FormatError,
    LakeId, LeaseId, LogEntry, Namespace, ObjectKey, Record, Requirements, Scope, Segment, SegmentRef, Stamp, Token,
};
use futures::TryStreamExt;

use crate::error::Cause;
use crate::options::Environment;
use crate::place::Place;
use crate::publish::log;
use crate::publish::segments::Contents;
use crate::storage::{Storage, Upload};
use crate::{Error, ErrorKind, Lake, Options, Result};

/// What [`Lake::recover`] found.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Recovery {
    /// The last published commit. Any later one was lost with the catalog.
    pub head: Stamp,
    /// The epoch that the new catalog begins. Each recovery raises it by one, which shuts out earlier catalogs.
    pub epoch: i64,
    /// How many datasets it recovered, not counting dropped ones.
    pub datasets: usize,
    /// Data files that no published commit names, at their new paths under `lost/`.
    pub set_aside: Vec<String>,
    /// Where the catalog that was behind or damaged is now, if there was one.
    pub old_catalog: Option<String>,
}

impl Lake {
    /// Makes a lake in a folder, or in the empty database at a `postgres://` URL, and opens it.
    pub async fn create(location: &str) -> Result<Self> {
        Self::create_with(location, Options::default()).await
    }

    /// Makes a lake with other than the default options. On PostgreSQL they must name its storage.
    pub async fn create_with(location: &str, options: Options) -> Result<Self> {
        let (place, environment) = (Place::parse(location)?, Environment::new(&options));
        options.require_operator("make a lake")?;
        let storage = place.storage(options.storage.as_deref(), &options)?;
        let exists = || Error::from(Cause::LakeExists(place.to_string()));
        let occupied = || Error::from(Cause::CatalogLost(storage.root.to_string()));
        match Catalog::new(&place.catalog, Access::Read)?.open().await {
            Err(CatalogError::Missing) => {}
            Err(error) => return Err(error.into()),
            Ok(_) => return Err(exists()),
        }
        if log::exists(&storage).await? {
            return Err(occupied());
        }
        storage.prepare()?;
        let mut state = LakeState::new(LakeId(environment.random()), place.recorded(&storage.root));
        state.head.time = environment.now();
        let catalog = place.new_catalog()?;
        let mut txn = catalog
            .create(&state)
            .await
            .map_err(|it| if matches!(it, CatalogError::Exists) { exists() } else { it.into() })?;

        let change = Change::Put(Record::Namespace(Namespace::new(DEFAULT_NAMESPACE, depot_format::OPERATOR)));
        let segment = write_segment(&storage, &state, &environment, Scope(0), change.clone()).await?;
        let chain = Chain { scope: Scope(0), segments: vec![segment] };
        txn.apply(&[change], state.head)?;
        if !begin_epoch(&mut txn, &mut state, vec![chain], &storage, &environment).await? {
            return Err(occupied());
        }
        txn.commit().await?;
        // The handle is opened before this one closes, so that SQLite keeps its log instead of folding it.
        Self::open_with(location, options.reseeded(environment.random())).await
    }

    /// Rebuilds the catalog from storage, as of the last published commit.
    ///
    /// A catalog that is there, but behind its storage or damaged, is set aside first. One that is
    /// sound is refused. No other process may have the lake open.
    pub async fn recover(location: &str, options: Options) -> Result<Recovery> {
        options.require_operator("recover a lake")?;
        let (place, environment) = (Place::parse(location)?, Environment::new(&options));
        let old = Catalog::new(&place.catalog, Access::Read)?.open().await;
        if let Err(error @ CatalogError::Unreachable { .. }) = old {
            return Err(error.into());
        }
        let recorded = old.as_ref().ok().and_then(|old| old.storage.as_deref());
        let storage = place.storage(options.storage.as_deref().or(recorded), &options)?;
        let (last, chains) = replay(&storage).await?;
        let is_in_the_way = match old {
            Err(CatalogError::Missing) => false,
            Err(CatalogError::Damaged(_)) => true,
            Err(error) => return Err(error.into()),
            Ok(old) if old.id != last.lake => return Err(Cause::ForeignStorage(storage.root.to_string()).into()),
            Ok(old) if is_sound(&place, &storage, &old, &last).await? => {
                return Err(Cause::CatalogSound(place.to_string()).into());
            }
            Ok(_) => true,
        };
        // Everything is read once before anything is changed, so that damage stops recovery here.
        let mut survey = Survey::take(&storage, &last, &chains, &environment).await?;
        let old_catalog = match is_in_the_way {
            true => Some(Catalog::set_aside(&place.catalog, environment.now()).await?),
            false => None,
        };

        let mut state = LakeState::new(last.lake, place.recorded(&storage.root));
        (state.epoch, state.published.sequence) = (last.epoch + 1, last.sequence);
        state.head = Stamp { commit: survey.last_commit, time: environment.now().max(last.head.time) };
        state.counters = survey.counters;
        state.requirements = Requirements::of(&storage.get(&ObjectKey::log(last.sequence)).await?)?;
        Catalog::clear_leftovers(&place.catalog)?;
        let catalog = place.new_catalog()?;
        let mut txn = catalog.create(&state).await?;
        let (mut chains, mut datasets) = (chains, 0);
        let total = chains.len();
        for (done, chain) in chains.iter_mut().enumerate() {
            environment.progress("rebuilding the catalog", done, Some(total));
            let (mut changes, files) = Contents::of_chain(&storage, chain).await?;
            for change in &mut changes {
                let Change::Put(Record::Dataset(dataset)) = change else { continue };
                datasets += usize::from(dataset.dropped.is_none());
                if survey.skip_ids(dataset) {
                    chain
                        .segments
                        .push(write_segment(&storage, &state, &environment, chain.scope, change.clone()).await?);
                }
            }
            for file in &files {
                survey.published_files.remove(&file.id);
                txn.put_file(file, CommitId(0), 0)?;
            }
            txn.apply(&changes, state.head)?;
            txn.flush().await?;
        }
        // No version needs these, but an outside engine may still be reading them.
        for file in survey.published_files.values() {
            txn.put_file(file, CommitId(0), 0)?;
            txn.release_file(file.id, state.head);
        }
        if !begin_epoch(&mut txn, &mut state, chains, &storage, &environment).await? {
            return Err(
                Cause::Refused("another process is still publishing to this storage; stop it first".into()).into()
            );
        }
        let mut set_aside = Vec::new();
        for key in survey.unknown_files {
            storage.rename(&key, &key.set_aside()).await?;
            set_aside.push(storage.locate(&key.set_aside()));
            // PostgreSQL ends a transaction that is silent for long.
            txn.state().await?;
        }
        // Only now, because with a catalog in place, collection would delete those files as orphans.
        txn.commit().await?;
        Ok(Recovery { head: last.head, epoch: state.epoch, datasets, set_aside, old_catalog })
    }

    /// Points the catalog at a moved or copied storage root. Handles that are open keep the old one.
    pub async fn relocate(location: &str, storage: &str, options: Options) -> Result<()> {
        options.require_operator("move the storage")?;
        let place = Place::parse(location)?;
        let (catalog, _) = place.open(Access::Write, &options).await?;
        let storage = place.storage(Some(storage), &options)?;
        let (mut txn, state) = catalog.lock().await?;
        if let Some(problem) = log::disagreement(&storage, &state).await? {
            return Err(problem);
        }
        txn.set_storage(place.recorded(&storage.root).as_deref());
        Ok(txn.commit().await?)
    }
}

/// A name for an object that is written while there is no catalog to hold a lease.
fn unleased_key(state: &LakeState, environment: &Environment) -> ObjectKey {
    ObjectKey::written(state.id, Folder::Meta, Attempt { lease: LeaseId(environment.random()), number: 0 }, 0)
}

async fn write_segment(
    storage: &Arc<Storage>,
    state: &LakeState,
    environment: &Environment,
    scope: Scope,
    change: Change,
) -> Result<SegmentRef> {
    let segment = Segment {
        scope,
        commit: state.head.commit,
        counters: state.counters,
        changes: vec![change],
        files: Vec::new(),
    };
    let key = unleased_key(state, environment);
    Upload::new(storage.clone(), key.clone()).finish(segment.encode(&state.requirements)?).await?;
    Ok(SegmentRef { key, puts: 1, removals: 0 })
}

/// Writes the checkpoint that starts an epoch, which shuts out any earlier catalog.
/// False if someone else wrote that log entry.
async fn begin_epoch(
    txn: &mut Txn,
    state: &mut LakeState,
    chains: Vec<Chain>,
    storage: &Storage,
    environment: &Environment,
) -> Result<bool> {
    let sequence = state.published.sequence + 1;
    let entry = LogEntry {
        lake: state.id,
        epoch: state.epoch,
        sequence,
        checkpoint: sequence,
        head: state.head,
        token: Token(environment.random()),
        counters: state.counters,
        chains,
        folded: Vec::new(),
    };
    entry.chains.iter().for_each(|chain| txn.set_chain(chain, state.head.time));
    (state.published, state.sealed) = (log::position(&entry), state.head.commit);
    txn.save_state(state);
    txn.flush().await?;
    let (key, bytes) = (ObjectKey::log(sequence), entry.encode(&state.requirements)?);
    if !storage.put_if_absent(&key, &unleased_key(state, environment), bytes).await?
        && log::read(storage, sequence).await? != entry
    {
        return Ok(false);
    }
    Ok(true)
}

/// The last log entry, and the chain of each scope as of it.
pub(crate) async fn replay(storage: &Storage) -> Result<(LogEntry, Vec<Chain>)> {
    let sequence =
        log::sequences(storage).await?.pop().ok_or_else(|| Cause::NothingPublished(storage.root.to_string()))?;
    let last = log::read(storage, sequence).await?;
    let mut chains = BTreeMap::new();
    for sequence in last.checkpoint..=last.sequence {
        let entry = log::read(storage, sequence).await?;
        if (entry.lake, entry.epoch, entry.checkpoint) != (last.lake, last.epoch, last.checkpoint) {
            let source = "it belongs to another lake, or to another epoch".into();
            return Err(Cause::FileDamaged { path: storage.locate(&ObjectKey::log(sequence)), source }.into());
        }
        chains.extend(entry.chains.into_iter().map(|chain| (chain.scope, chain)));
    }
    Ok((last, chains.into_values().filter(|chain| !chain.segments.is_empty()).collect()))
}

/// Whether an existing catalog is whole and has every published commit.
async fn is_sound(place: &Place, storage: &Storage, old: &LakeState, last: &LogEntry) -> Result<bool> {
    let inspect = async {
        let mut txn = Catalog::new(&place.catalog, Access::Read)?.read().await?;
        let has_last = old.published == log::position(last) || txn.token(last.head.commit).await? == Some(last.token);
        Ok::<_, Error>((has_last, txn.integrity_problems().await?.is_empty()))
    };
    match inspect.await {
        Err(error) if error.kind() == ErrorKind::Damaged => Ok(false),
        Err(error) => Err(error),
        // The storage is the old one of the two, and rebuilding from it would lose commits.
        Ok((_, true)) if (old.epoch, old.published.sequence) > (last.epoch, last.sequence) => {
            Err(Cause::FileMissing(storage.locate(&ObjectKey::log(old.published.sequence))).into())
        }
        Ok((has_last, is_whole)) => Ok(has_last && is_whole && old.epoch == last.epoch),
    }
}

/// What storage holds beyond the published state: traces of commits that were lost.
struct Survey {
    last_commit: CommitId,
    counters: depot_format::Counters,
    /// Datasets as segments that were never named in the log have them.
    unpublished: BTreeMap<DatasetId, Vec<Dataset>>,
    unknown_files: Vec<ObjectKey>,
    /// The files in storage that some published commit has named.
    published_files: BTreeMap<FileId, DataFile>,
}

impl Survey {
    async fn take(storage: &Storage, last: &LogEntry, chains: &[Chain], environment: &Environment) -> Result<Self> {
        let named: HashSet<&ObjectKey> = chains.iter().flat_map(|chain| &chain.segments).map(|it| &it.key).collect();
        let ours = async |folder| {
            let keys = storage.list(folder).try_filter_map(async |(key, _)| Ok(key.attempt(last.lake).map(|_| key)));
            keys.try_collect::<HashSet<ObjectKey>>().await
        };
        let (mut segments, mut unknown) = (ours(Folder::Meta).await?, ours(Folder::Data).await?);
        segments.extend(named.iter().map(|key| (*key).clone()));
        let (mut last_commit, mut counters, mut unpublished) =
            (last.head.commit, last.counters, BTreeMap::<_, Vec<_>>::new());
        let mut published_files = BTreeMap::new();
        for (done, key) in segments.iter().enumerate() {
            environment.progress("reading metadata", done, Some(segments.len()));
            let segment = match Segment::decode(&storage.get(key).await?) {
                Ok(segment) => segment,
                Err(error @ (FormatError::UnknownVersion(_) | FormatError::UnknownFeature(_))) => {
                    return Err(storage.unreadable(key, error));
                }
                Err(error) if named.contains(key) => return Err(storage.unreadable(key, error)),
                // A write that was cut short.
                Err(_) => continue,
            };
            if segment.commit <= last.head.commit {
                for file in segment.files {
                    if file.object.as_ref().is_some_and(|object| unknown.remove(&object.key)) {
                        published_files.insert(file.id, file);
                    }
                }
                continue;
            }
            last_commit = last_commit.max(segment.commit);
            counters.next_id = counters.next_id.max(segment.counters.next_id);
            counters.next_row_id = counters.next_row_id.max(segment.counters.next_row_id);
            for change in segment.changes {
                if let Change::Put(Record::Dataset(dataset)) = change {
                    unpublished.entry(dataset.id).or_default().push(dataset);
                }
            }
        }
        let mut unknown_files: Vec<ObjectKey> = unknown.into_iter().collect();
        unknown_files.sort();
        Ok(Self { last_commit, counters, unpublished, unknown_files, published_files })
    }

    /// Moves a dataset's counters past those of its lost versions, and says whether it had any.
    fn skip_ids(&self, dataset: &mut Dataset) -> bool {
        let lost = self.unpublished.get(&dataset.id);
        for lost in lost.into_iter().flatten() {
            dataset.last_version = dataset.last_version.max(lost.last_version);
            dataset.last_field_id = dataset.last_field_id.max(lost.last_field_id);
        }
        lost.is_some()
    }
}
