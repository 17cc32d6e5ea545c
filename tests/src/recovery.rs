//! Catalogs that are lost, old or foreign, and publishing that is cut short.

use depot_core::{ErrorKind, GcOptions, Lake, Strength};

use crate::harness::faults::Fault;
use crate::harness::{TestLake, assert_names, chain, kind};

on_both_catalogs! {
    async fn storage_alone_rebuilds_the_lake(lake) {
        lake.lake.configure("grace", "2d").await.unwrap();
        let keyed = depot_datafusion::CommitOptions::new(Some("first".into()), Some("k".into()));
        let script = "CREATE SCHEMA s; CREATE TABLE s.t AS SELECT 1 AS n; INSERT INTO s.t VALUES (2);
            CREATE MATERIALIZED VIEW d AS SELECT sum(n) FROM s.t; SELECT * FROM d; INSERT INTO s.t VALUES (4)";
        lake.session.set_commit_options(keyed.clone());
        lake.sql(script).await;
        lake.pin("d@1", "paper", Strength::Strong).await.unwrap();
        lake.retain_last("s.t", 1).await;
        let describe = async |lake: &Lake| {
            let view = lake.view().await.unwrap();
            let history = view.history(&"s.t".parse().unwrap()).await.unwrap();
            let datasets: Vec<_> = view.datasets().await.unwrap().into_iter().map(|it| (it.dataset, it.newest)).collect();
            format!("{:?}", (view.settings(), view.namespaces().await, datasets, view.pins().await, history))
        };
        let before = describe(&lake.lake).await;
        assert_names(&Lake::recover(&lake.location, lake.options.clone()).await.unwrap_err().to_string(), &["nothing to recover"]);

        lake.lose_catalog().await;
        for error in [Lake::open(&lake.location).await, Lake::create_with(&lake.location, lake.options.clone()).await] {
            assert_names(error.unwrap_err().hint().unwrap(), &["depot recover"]);
        }
        assert_eq!(lake.recover().await.epoch, 2);
        assert_eq!(describe(&lake.lake).await, before);
        lake.session.set_commit_options(keyed);
        lake.sql(script).await;
        lake.gc().await;
        assert_eq!(lake.sql("SELECT * FROM d, d AT (PIN => 'paper') AS old").await, "7 3");
        lake.assert_sound().await;
    }

    async fn a_catalog_from_before_a_recovery_can_neither_commit_nor_collect(lake) {
        lake.sql("CREATE TABLE t AS SELECT 1 AS n").await;
        lake.reopen().await;
        let elsewhere = lake.folder.path().join("elsewhere").display().to_string();
        Lake::recover(&elsewhere, lake.options.clone()).await.unwrap();
        assert_names(&lake.refusal("INSERT INTO t VALUES (2)").await, &["behind"]);
        assert_eq!(kind(lake.lake.gc(GcOptions::default()).await), ErrorKind::Damaged);
        assert!(!lake.lake.check(false).await.unwrap().problems.is_empty());

        lake.lake.close().await.unwrap();
        assert!(lake.recover().await.old_catalog.is_some());
        assert_eq!(lake.sql("INSERT INTO t VALUES (2); SELECT sum(n) FROM t").await, "3");
    }
}

#[tokio::test]
async fn an_old_backup_can_neither_commit_nor_collect() {
    let mut lake = TestLake::new().await;
    let (catalog, backup) = (lake.folder.path().join("catalog.sqlite"), lake.folder.path().join("backup"));
    lake.sql("CREATE TABLE t AS SELECT 1 AS n").await;
    lake.lake.close().await.unwrap();
    std::fs::copy(&catalog, &backup).unwrap();
    lake.reopen().await;
    lake.sql("INSERT INTO t VALUES (2)").await;
    lake.lake.close().await.unwrap();
    std::fs::copy(&backup, &catalog).unwrap();

    lake.reopen().await;
    assert_names(&lake.refusal("INSERT INTO t VALUES (4)").await, &["behind"]);
    assert_eq!(kind(lake.lake.gc(GcOptions::default()).await), ErrorKind::Damaged);
    lake.lake.close().await.unwrap();
    lake.recover().await;
    assert_eq!(lake.sql("SELECT sum(n) FROM t").await, "3");
}

#[tokio::test]
async fn another_lakes_storage_is_refused_and_a_moved_one_accepted() {
    let (mut lake, other) = (TestLake::new().await, TestLake::new().await);
    lake.sql("CREATE TABLE t AS SELECT 1 AS n").await;
    lake.lake.close().await.unwrap();
    let moved = lake.folder.path().join("moved").display().to_string();
    std::fs::rename(lake.storage(), &moved).unwrap();
    std::fs::rename(other.storage(), lake.storage()).unwrap();

    lake.reopen().await;
    assert_names(&lake.refusal("INSERT INTO t VALUES (2)").await, &["another lake"]);
    assert_names(&lake.lake.gc(GcOptions::default()).await.unwrap_err().to_string(), &["another lake"]);
    assert!(Lake::relocate(&lake.location, &lake.storage().display().to_string(), lake.options.clone()).await.is_err());
    Lake::relocate(&lake.location, &moved, lake.options.clone()).await.unwrap();
    lake.reopen().await;
    assert_eq!(lake.sql("INSERT INTO t VALUES (2); SELECT sum(n) FROM t").await, "3");
}

#[tokio::test]
async fn publishing_that_dies_at_any_write_leaves_whole_commits() {
    for (fault, loses_catalog) in [(Fault::Refused, false), (Fault::Unanswered, false), (Fault::Unanswered, true)] {
        for writes in 0.. {
            let (mut lake, store) = TestLake::faulty().await;
            lake.sql("CREATE TABLE t AS SELECT 1 AS n; CREATE MATERIALIZED VIEW d AS SELECT sum(n) AS n FROM t").await;
            lake.reopen().await;
            store.crash_after(writes, fault);
            lake.sql("INSERT INTO t VALUES (2)").await;
            let outcome = lake.lake.close().await;
            let has_segments = store.count("meta").await > 4;
            if loses_catalog {
                lake.lose_catalog().await;
                store.heal();
                let recovery = lake.recover().await;
                let is_lost = lake.states("t").await == "1m";
                assert_eq!(lake.states("d").await, if is_lost { "1a" } else { "1a 2a" });
                assert_eq!(recovery.set_aside.len(), usize::from(is_lost), "after {writes} writes");
                lake.sql("INSERT INTO t VALUES (4)").await;
                assert_eq!(lake.sql("SELECT n FROM d").await, if is_lost { "5" } else { "7" });
                assert!(!has_segments || lake.states("t").await.ends_with("3m"), "a version number was used again");
            } else {
                store.heal();
                lake.lake = lake.open().await;
                lake.reopen().await;
                assert_eq!(lake.sql("INSERT INTO t VALUES (4); SELECT n FROM d").await, "7");
            }
            lake.gc().await;
            lake.assert_sound().await;
            if outcome.is_ok() {
                assert!(writes >= 3);
                break;
            }
        }
    }
}

#[tokio::test]
async fn damaged_metadata_stops_recovery_and_is_named() {
    for folder in ["log", "meta"] {
        let mut lake = TestLake::new().await;
        lake.sql("CREATE TABLE t AS SELECT 1 AS n").await;
        lake.reopen().await;
        let path = lake.objects(folder).pop_last().unwrap();
        std::fs::write(&path, std::fs::read_to_string(&path).unwrap().replace("\"next_id\":", "\"next_id\":1"))
            .unwrap();
        assert_names(&format!("{:?}", lake.lake.check(false).await.unwrap().problems), &[path.to_str().unwrap()]);
        lake.lose_catalog().await;
        assert_names(
            &chain(&Lake::recover(&lake.location, lake.options.clone()).await.unwrap_err()),
            &[path.to_str().unwrap(), "checksum"],
        );
    }
}

#[tokio::test]
async fn an_unpublished_segment_with_an_unknown_feature_stops_recovery() {
    let mut lake = TestLake::new().await;
    lake.sql("CREATE TABLE t AS SELECT 1 AS n").await;
    lake.reopen().await;
    let (log, segments) = (lake.objects("log"), lake.objects("meta"));
    lake.sql("INSERT INTO t VALUES (2)").await;
    lake.lose_catalog().await;
    lake.objects("log").difference(&log).for_each(|entry| std::fs::remove_file(entry).unwrap());
    let unnamed = lake.objects("meta").difference(&segments).next().unwrap().clone();
    let text = std::fs::read_to_string(&unnamed).unwrap();
    std::fs::write(&unnamed, text.replace(r#""features":[]"#, r#""features":["later"]"#)).unwrap();
    let refusal = Lake::recover(&lake.location, lake.options.clone()).await.unwrap_err();
    assert_names(&chain(&refusal), &[unnamed.to_str().unwrap(), "later"]);

    std::fs::write(&unnamed, text).unwrap();
    lake.recover().await;
    assert_eq!(lake.sql("SELECT n FROM t").await, "1");
}

#[tokio::test]
async fn a_copy_of_the_catalog_cannot_make_a_writer_commit_deleted_files() {
    let mut lake = TestLake::new().await;
    lake.sql("CREATE TABLE t (n BIGINT)").await;
    lake.lake.close().await.unwrap();
    let (copy, storage) = (tempfile::tempdir().unwrap(), lake.storage().display().to_string());
    std::fs::copy(lake.folder.path().join("catalog.sqlite"), copy.path().join("catalog.sqlite")).unwrap();
    Lake::relocate(copy.path().to_str().unwrap(), &storage, lake.options.clone()).await.unwrap();
    let copy = Lake::open(copy.path().to_str().unwrap()).await.unwrap();

    lake.reopen().await;
    lake.lake.gc(GcOptions::default()).await.unwrap();
    let mut transaction = lake.lake.begin().await.unwrap();
    transaction.insert(&"t".parse().unwrap(), &crate::commits::numbers(0..5000)).await.unwrap();
    assert_eq!(copy.gc(GcOptions::default()).await.unwrap().files_waiting, 1);
    assert_eq!(copy.gc(GcOptions::default().grace(std::time::Duration::ZERO)).await.unwrap().orphans_deleted, 1);
    assert_names(&transaction.commit().await.unwrap_err().to_string(), &["behind"]);
}

#[tokio::test]
async fn an_open_handle_notices_a_recovery_elsewhere() {
    let mut lake = TestLake::new().await;
    lake.sql("CREATE TABLE t AS SELECT 1 AS n").await;
    lake.lake.publish().await.unwrap();
    Lake::recover(lake.folder.path().join("elsewhere").to_str().unwrap(), lake.options.clone()).await.unwrap();
    lake.advance(std::time::Duration::from_secs(1));
    assert_names(&lake.refusal("INSERT INTO t VALUES (2)").await, &["behind"]);
}

#[tokio::test]
async fn recovery_moves_a_lake_from_sqlite_to_postgres() {
    let (Some(server), mut lake) = (depot_testkit::Postgres::shared(), TestLake::new().await) else { return };
    lake.sql("CREATE TABLE t AS SELECT 1 AS n; CREATE MATERIALIZED VIEW d AS SELECT sum(n) FROM t").await;
    lake.pin("d", "paper", Strength::Strong).await.unwrap();
    lake.lake.close().await.unwrap();
    let old = std::mem::replace(&mut lake.location, server.database());
    lake.recover().await;
    assert_eq!(lake.sql("INSERT INTO t VALUES (2); SELECT * FROM d, \"d@paper\"").await, "3 1");
    lake.assert_sound().await;
    assert_eq!(kind(Lake::open(&old).await.unwrap().gc(GcOptions::default()).await), ErrorKind::Damaged);
}

#[tokio::test]
async fn an_old_backup_of_postgres_can_neither_commit_nor_collect() {
    let Some(mut lake) = TestLake::on(crate::harness::Backend::Postgres, Default::default()).await else { return };
    lake.sql("CREATE TABLE t AS SELECT 1 AS n").await;
    lake.lake.close().await.unwrap();
    let ((root, database), server) =
        (lake.location.rsplit_once('/').unwrap(), depot_testkit::Postgres::shared().unwrap());
    server.execute(&format!("{root}/postgres"), &format!("CREATE DATABASE {database}old TEMPLATE {database}"));
    lake.reopen().await;
    lake.sql("INSERT INTO t VALUES (2)").await;

    lake.location += "old";
    lake.reopen().await;
    assert_names(&lake.refusal("INSERT INTO t VALUES (4)").await, &["behind"]);
    assert_eq!(kind(lake.lake.gc(GcOptions::default()).await), ErrorKind::Damaged);
    lake.lake.close().await.unwrap();
    lake.recover().await;
    assert_eq!(lake.sql("SELECT sum(n) FROM t").await, "3");
}
