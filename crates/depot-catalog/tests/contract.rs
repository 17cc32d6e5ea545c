//! What every catalog must do. Each case runs on SQLite and on PostgreSQL.
#![cfg(test)]

use std::sync::Arc;
use std::time::Duration;

use depot_catalog::*;
use depot_format::*;
use depot_testkit::Postgres;

const MAIN: BranchId = BranchId::MAIN;

macro_rules! contract {
    ($($case:ident),* $(,)?) => {$(
        mod $case {
            use super::*;

            #[tokio::test]
            async fn sqlite() {
                let folder = tempfile::tempdir().unwrap();
                $case(Location::Sqlite(folder.path().join("catalog.sqlite"))).await;
            }

            #[tokio::test]
            async fn postgres() {
                let Some(server) = Postgres::shared() else { return };
                $case(url(&server.database())).await;
            }
        }
    )*};
}

contract!(
    a_catalog_is_made_once_and_whole,
    an_unknown_format_or_feature_is_refused_by_name,
    writers_take_turns_and_readers_do_not_wait,
    a_dropped_transaction_changes_nothing,
    names_and_versions_are_found_as_of_a_commit,
    dependents_follow_the_current_transformation,
    a_file_is_released_with_its_last_entry,
    inlined_files_grow_and_fold,
    chains_release_the_segments_that_leave_them,
    leases_expire_and_claims_are_taken_over,
);

fn url(text: &str) -> Location {
    Location::Postgres(Box::new(PostgresUrl::parse(text).unwrap()))
}

async fn create(location: &Location) -> Catalog {
    let catalog = Catalog::new(location, Access::Create).unwrap();
    catalog.create(&LakeState::new(LakeId(-7), None)).await.unwrap().commit().await.unwrap();
    catalog.prepare_leases().await.unwrap();
    catalog
}

fn stamp(commit: i64) -> Stamp {
    Stamp { commit: CommitId(commit), time: Timestamp(commit * 1000) }
}

async fn commit(catalog: &Catalog, changes: impl IntoIterator<Item = Change>) {
    let (mut txn, mut state) = catalog.lock().await.unwrap();
    state.head = stamp(state.head.commit.0 + 1);
    let row = CommitRow {
        stamp: state.head,
        token: Token(-1),
        counters: state.counters,
        changes: changes.into_iter().collect(),
    };
    txn.record_commit(&row).unwrap();
    txn.save_state(&state);
    txn.commit().await.unwrap();
}

fn dataset(id: i64) -> Dataset {
    Dataset::new(DatasetId(id), format!("d{id}").parse().unwrap(), DatasetKind::Table, "o", stamp(1))
}

fn entry(dataset: i64, from: i64, to: Option<i64>, rows: u64) -> Entry {
    Entry {
        dataset: DatasetId(dataset),
        branch: MAIN,
        file: FileId(9),
        from: VersionNumber(from),
        to: to.map(VersionNumber),
        rows,
    }
}

fn inlined() -> DataFile {
    let stats = FileStats::default();
    DataFile {
        id: FileId(9),
        object: None,
        target: None,
        schema: SchemaId(1),
        first_row_id: 0,
        partition: Vec::new(),
        zorder: Vec::new(),
        stats,
    }
}

fn key(index: u64) -> ObjectKey {
    ObjectKey::written(LakeId(1), Folder::Data, Attempt { lease: LeaseId(1), number: 0 }, index)
}

async fn a_catalog_is_made_once_and_whole(location: Location) {
    let state = LakeState::new(LakeId(i64::MIN), Some("s3://b/é".into()));
    let catalog = Catalog::new(&location, Access::Create).unwrap();
    drop(catalog.create(&state).await.unwrap());
    assert!(matches!(catalog.open().await, Err(CatalogError::Missing)));
    catalog.create(&state).await.unwrap().commit().await.unwrap();
    assert!(matches!(catalog.create(&state).await, Err(CatalogError::Exists)));
    assert_eq!(Catalog::new(&location, Access::Read).unwrap().open().await.unwrap(), state);

    catalog.close();
    Catalog::set_aside(&location, Timestamp(5)).await.unwrap();
    assert!(matches!(Catalog::new(&location, Access::Write).unwrap().open().await, Err(CatalogError::Missing)));
    create(&location).await;
}

async fn an_unknown_format_or_feature_is_refused_by_name(location: Location) {
    let mut state = LakeState::new(LakeId(1), None);
    state.requirements.features.push("teleport".into());
    let catalog = Catalog::new(&location, Access::Create).unwrap();
    catalog.create(&state).await.unwrap().commit().await.unwrap();
    let Err(CatalogError::Unsupported(cause)) = catalog.open().await else { panic!("it was opened") };
    assert!(cause.to_string().contains("teleport"));
    assert!(matches!(catalog.lock().await, Err(CatalogError::Unsupported(_))));
}

async fn writers_take_turns_and_readers_do_not_wait(location: Location) {
    let catalog = create(&location).await;
    let mut snapshot = catalog.snapshot().await.unwrap();
    assert_eq!(snapshot.state().await.unwrap().head, stamp(0));
    let write = |_| {
        let own = Catalog::new(&location, Access::Write).unwrap();
        tokio::spawn(async move {
            for _ in 0..10 {
                commit(&own, []).await;
            }
        })
    };
    futures::future::try_join_all((0..4).map(write)).await.unwrap();
    assert_eq!(snapshot.state().await.unwrap().head, stamp(0));

    let (_lock, state) = catalog.lock().await.unwrap();
    assert_eq!(state.head, stamp(40));
    assert_eq!(catalog.read().await.unwrap().commits(CommitId(0), CommitId(99)).await.unwrap().len(), 40);
    let lease = Lease { id: LeaseId(1), expires: Timestamp(1), oldest_commit: CommitId(0), oldest_attempt: 0 };
    tokio::time::timeout(Duration::from_secs(60), catalog.take_lease(lease)).await.unwrap().unwrap();
}

async fn a_dropped_transaction_changes_nothing(location: Location) {
    let catalog = create(&location).await;
    let (mut txn, _) = catalog.lock().await.unwrap();
    txn.apply(&[Change::Put(Record::Dataset(dataset(1)))], stamp(1)).unwrap();
    assert!(txn.dataset(DatasetId(1)).await.unwrap().is_some());
    drop(txn);

    let (mut txn, _) = catalog.lock().await.unwrap();
    txn.apply(&[Change::Put(Record::Dataset(dataset(2)))], stamp(1)).unwrap();
    (0..2).for_each(|_| txn.put_chunk(FileId(1), 0, "twice".into()));
    assert!(txn.commit().await.is_err());
    assert!(catalog.lock().await.unwrap().0.datasets().await.unwrap().is_empty());
}

async fn names_and_versions_are_found_as_of_a_commit(location: Location) {
    let catalog = create(&location).await;
    let name: DatasetName = "é'; drop $1.?".parse().unwrap();
    let binding = |from, to: Option<i64>, id| {
        Record::Binding(Binding {
            branch: MAIN,
            name: name.clone(),
            from: CommitId(from),
            to: to.map(CommitId),
            dataset: DatasetId(id),
        })
    };
    let version = |number, commit| {
        let mut version = Version::new(DatasetId(1), VersionNumber(number), stamp(commit), "o", "insert");
        version.message = Some("a NUL: \0".into());
        Record::Version(version)
    };
    let versions = [(1, 2), (2, 5), (4, 9)].map(|(number, commit)| version(number, commit));
    commit(&catalog, [binding(2, Some(4), 1), binding(6, None, 2)].into_iter().chain(versions).map(Change::Put)).await;

    let mut txn = catalog.read().await.unwrap();
    for (at, dataset, version) in
        [(1, None, None), (2, Some(1), Some(1)), (4, None, Some(1)), (6, Some(2), Some(2)), (9, Some(2), Some(4))]
    {
        assert_eq!(txn.binding(MAIN, &name, CommitId(at)).await.unwrap().map(|it| it.dataset.0), dataset);
        assert_eq!(txn.bindings_at(MAIN, CommitId(at)).await.unwrap().pop().map(|it| it.dataset.0), dataset);
        assert_eq!(txn.version_by(DatasetId(1), MAIN, CommitId(at)).await.unwrap().map(|it| it.number.0), version);
        assert_eq!(
            txn.version_by_time(DatasetId(1), MAIN, stamp(at).time).await.unwrap().map(|it| it.number.0),
            version
        );
    }
    assert_eq!(txn.versions_numbered(DatasetId(1), &[2, 3, 4].map(VersionNumber)).await.unwrap().len(), 2);
}

async fn dependents_follow_the_current_transformation(location: Location) {
    let catalog = create(&location).await;
    let define = |id, input, frozen: bool| {
        let inputs = vec![Input::new("x".parse().unwrap(), DatasetId(input), Vec::new())];
        let (id, mut reader) = (TransformationId(id), dataset(5));
        (reader.transformation, reader.frozen) = (Some(id), frozen.then(String::new));
        let it = Transformation::new(reader.id, id, Language::Sql, "", inputs);
        [Record::Dataset(reader), Record::Transformation(Arc::new(it))].map(Change::Put)
    };
    let count = async |input| {
        catalog
            .read()
            .await
            .unwrap()
            .dependents(BranchId::MAIN, &[DatasetId(input), DatasetId(99)])
            .await
            .unwrap()
            .len()
    };
    commit(&catalog, define(10, 1, false)).await;
    assert_eq!((count(1).await, count(2).await), (1, 0));
    commit(&catalog, define(11, 2, false)).await;
    assert_eq!((count(1).await, count(2).await), (0, 1));
    commit(&catalog, define(11, 2, true)).await;
    assert_eq!(count(2).await, 0);
    assert_eq!(
        catalog.read().await.unwrap().readers(DatasetId(1)).await.unwrap(),
        [(DatasetId(5), TransformationId(10))]
    );
}

async fn a_file_is_released_with_its_last_entry(location: Location) {
    let catalog = create(&location).await;
    let (mut txn, _) = catalog.lock().await.unwrap();
    txn.put_file(&inlined(), CommitId(1), 0).unwrap();
    txn.commit().await.unwrap();
    let entries = [entry(1, 1, Some(3), 5), entry(2, 2, None, 5)];
    commit(&catalog, entries.map(|it| Change::Put(Record::Entry(it)))).await;
    let members = async |dataset, version| {
        catalog.read().await.unwrap().entries_at(DatasetId(dataset), MAIN, VersionNumber(version)).await.unwrap()
    };
    assert_eq!([members(1, 2).await, members(1, 3).await, members(2, 1).await, members(2, 70).await].concat(), entries);

    let released =
        async || catalog.read().await.unwrap().released_files(FileId(0), 10).await.unwrap().pop().map(|it| it.commit.0);
    commit(&catalog, [Change::Remove(Record::Entry(entries[0]).key())]).await;
    assert_eq!(released().await, None);
    commit(&catalog, [Change::Remove(Record::Entry(entries[1]).key())]).await;
    assert_eq!(released().await, Some(3));
    commit(&catalog, [Change::Put(Record::Entry(entries[0]))]).await;
    assert_eq!(released().await, None, "a new entry revives it");
}

async fn inlined_files_grow_and_fold(location: Location) {
    let catalog = create(&location).await;
    commit(&catalog, [Record::Dataset(dataset(1)), Record::Entry(entry(1, 1, None, 5))].map(Change::Put)).await;
    let (mut txn, _) = catalog.lock().await.unwrap();
    txn.put_file(&inlined(), CommitId(4), 3).unwrap();
    txn.put_chunk(FileId(9), 2, vec![0xff].into());
    txn.put_chunk(FileId(9), 0, vec![0, 1].into());
    assert_eq!(txn.chunks(FileId(9), 5).await.unwrap().concat(), [0, 1, 0xff]);
    assert_eq!(txn.chunks(FileId(9), 2).await.unwrap().concat(), [0, 1]);
    let open = txn.open_files(DatasetId(1), MAIN, CommitId(3)).await.unwrap();
    assert_eq!(open.iter().find(|it| it.is_open).unwrap().inline_bytes, 3);
    assert!(txn.open_files(DatasetId(1), MAIN, CommitId(4)).await.unwrap().iter().all(|it| !it.is_open));

    let folded =
        DataFile { object: Some(StoredObject { key: key(0), bytes: 9, tail: 4, tail_crc32: u32::MAX }), ..inlined() };
    txn.fold_file(&folded).unwrap();
    assert_eq!(txn.files(&[FileId(9)]).await.unwrap(), [folded]);
    assert!(txn.chunks(FileId(9), 5).await.unwrap().is_empty());
    assert_eq!(txn.dataset(DatasetId(1)).await.unwrap().unwrap().layout, 1);
    assert_eq!(txn.known_keys(&[key(0), key(1)]).await.unwrap(), [key(0)]);
}

async fn chains_release_the_segments_that_leave_them(location: Location) {
    let catalog = create(&location).await;
    let chain = |keys: &[u64]| Chain {
        scope: Scope(3),
        segments: keys.iter().map(|it| SegmentRef { key: key(*it), puts: 1, removals: 0 }).collect(),
    };
    let (mut txn, _) = catalog.lock().await.unwrap();
    txn.set_chain(&chain(&[9, 1]), Timestamp(10));
    txn.set_chain(&chain(&[9, 2]), Timestamp(20));
    assert_eq!(txn.chains().await.unwrap(), [chain(&[9, 2])]);
    assert!(txn.released_segments(Timestamp(19)).await.unwrap().is_empty());
    assert_eq!(txn.released_segments(Timestamp(20)).await.unwrap(), [key(1)]);
    txn.set_chain(&chain(&[]), Timestamp(30));
    assert_eq!(txn.chain(Scope(3)).await.unwrap(), chain(&[]));
}

async fn leases_expire_and_claims_are_taken_over(location: Location) {
    let catalog = create(&location).await;
    let lease = |id, expires| Lease {
        id: LeaseId(id),
        expires: Timestamp(expires),
        oldest_commit: CommitId(3),
        oldest_attempt: 0,
    };
    let claim = async |id, now| {
        catalog
            .claim(DatasetId(1), VersionNumber(1), Attempt { lease: LeaseId(id), number: 0 }, Timestamp(now))
            .await
            .unwrap()
    };
    catalog.take_lease(lease(1, 100)).await.unwrap();
    catalog.take_lease(lease(2, 200)).await.unwrap();
    assert_eq!((claim(1, 0).await, claim(2, 99).await, claim(2, 100).await), (true, false, true));
    assert_eq!(catalog.claimed(DatasetId(1), Timestamp(150)).await.unwrap(), [VersionNumber(1)]);

    let (mut txn, _) = catalog.lock().await.unwrap();
    txn.expire_leases(Timestamp(100)).await.unwrap();
    txn.commit().await.unwrap();
    assert_eq!(catalog.leases().await.unwrap(), [lease(2, 200)]);
    assert!(!catalog.renew_lease(lease(1, 300)).await.unwrap());
    assert!(catalog.renew_lease(Lease { oldest_attempt: 1, ..lease(2, 300) }).await.unwrap());
    assert!(catalog.claimed(DatasetId(1), Timestamp(150)).await.unwrap().is_empty(), "its attempt has ended");
    assert!(catalog.now().await.unwrap() > Timestamp(1_700_000_000_000_000));
}

#[tokio::test]
async fn tls_is_verified_as_sslmode_says() {
    let Some(server) = Postgres::with_tls() else { return };
    let (database, root, other) = (server.database(), server.file("root.crt"), server.file("other.crt"));
    let misnamed = database.replace("127.0.0.1", "elsewhere.invalid");
    for (base, options, is_accepted) in [
        (&database, "sslmode=disable".to_owned(), false),
        (&database, "sslmode=require".to_owned(), true),
        (&database, format!("sslmode=verify-full&sslrootcert={}", root.display()), true),
        (&database, format!("sslmode=verify-ca&sslrootcert={}", other.display()), false),
        (&database, format!("sslmode=require&sslrootcert={}", other.display()), false),
        (&misnamed, format!("hostaddr=127.0.0.1&sslmode=verify-ca&sslrootcert={}", root.display()), true),
        (&misnamed, format!("hostaddr=127.0.0.1&sslmode=verify-full&sslrootcert={}", root.display()), false),
    ] {
        let outcome = Catalog::new(&url(&format!("{base}?{options}")), Access::Write).unwrap().now().await;
        assert_eq!(outcome.is_ok(), is_accepted, "{options}: {outcome:?}");
    }
}

#[tokio::test]
async fn a_wrong_password_is_named_and_not_repeated() {
    let Some(server) = Postgres::shared() else { return };
    let location = url(&server.database().replace(Postgres::PASSWORD, "hunter2"));
    let shown = format!("{:?}", Catalog::new(&location, Access::Write).unwrap().open().await.unwrap_err());
    assert!(shown.contains("password authentication failed") && !shown.contains("hunter2"), "{shown}");
}
