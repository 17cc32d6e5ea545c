//! Garbage collection beside readers, writers, strangers and crashes. What it keeps is in `graphs`.

use std::time::Duration;

use depot_core::{ErrorKind, GcOptions, Strength, View};
use futures::TryStreamExt;

use crate::commits::numbers;
use crate::harness::faults::Fault;
use crate::harness::{TestLake, kind, name};

async fn two_versions(lake: &mut TestLake) {
    lake.lake.configure("inline_rows", "0").await.unwrap();
    lake.sql("CREATE TABLE t AS SELECT 1 AS n; INSERT OVERWRITE t VALUES (2)").await;
    lake.retain_last("t", 1).await;
}

async fn read(view: &View, version: &str) -> depot_core::Result<String> {
    let snapshot = view.snapshot(&view.resolve(&version.parse()?).await?).await?;
    Ok(crate::harness::show(&snapshot.batches().try_collect::<Vec<_>>().await?))
}

on_both_catalogs! {
    async fn a_live_reader_keeps_what_it_can_see(lake) {
        two_versions(lake).await;
        let reader = lake.open().await;
        let view = reader.view().await.unwrap();
        assert_eq!(lake.gc().await.collected.len(), 1);
        lake.gc().await;
        assert_eq!(read(&view, "t@1").await.unwrap(), "1");
        assert_eq!(kind(read(&lake.lake.view().await.unwrap(), "t@1").await), ErrorKind::Collected);
        let version = view.resolve(&"t@1".parse().unwrap()).await.unwrap();
        assert_eq!(kind(reader.pin(&version, "late", Strength::Strong).await), ErrorKind::Collected);

        reader.close().await.unwrap();
        assert_eq!(lake.gc().await.files_deleted, 1);
    }

    async fn a_long_history_is_collected_the_same_with_and_without_an_explanation(lake) {
        lake.sql("CREATE TABLE t (n INT); CREATE MATERIALIZED VIEW d AS SELECT max(n) AS n FROM t").await;
        for n in 0..300 {
            lake.sql(&format!("INSERT INTO t VALUES ({n}){}", if n % 299 == 0 { "; FROM d" } else { "" })).await;
        }
        lake.advance(Duration::from_secs(8 * 86_400));
        let plan = async |lake: &TestLake, explain| {
            let report = lake.lake.gc(GcOptions::default().dry_run(true).explain(explain)).await.unwrap();
            (report.collected.len(), Vec::from_iter(report.evicted.iter().map(ToString::to_string)))
        };
        assert_eq!([plan(lake, false).await, plan(lake, true).await], [(); 2].map(|()| (0, vec!["main.d@2".to_owned()])));
        lake.retain_last("t", 1).await;
        assert_eq!([plan(lake, false).await, plan(lake, true).await], [(600, Vec::new()), (600, Vec::new())]);
        assert_eq!(lake.gc().await.collected.len(), 600);
        lake.assert_sound().await;
    }

    async fn a_reader_whose_lease_lapsed_is_told_so(lake) {
        two_versions(lake).await;
        let reader = lake.open_stalled().await;
        let view = reader.view().await.unwrap();
        let snapshot = view.snapshot(&view.resolve(&"t@1".parse().unwrap()).await.unwrap()).await.unwrap();
        lake.advance(Duration::from_secs(31));
        assert_eq!(lake.gc().await.files_deleted, 1);
        assert_eq!(kind(snapshot.batches().try_collect::<Vec<_>>().await), ErrorKind::LeaseLapsed);
        assert_eq!(kind(read(&view, "t@1").await), ErrorKind::LeaseLapsed);
        assert_eq!(read(&reader.view().await.unwrap(), "t").await.unwrap(), "2");
    }

    async fn a_live_writer_keeps_its_files_and_a_dead_one_cannot_commit(lake) {
        two_versions(lake).await;
        let (mut live, mut dead) = (lake.lake.begin().await.unwrap(), lake.open_stalled().await.begin().await.unwrap());
        live.insert(&name("t"), &numbers([10])).await.unwrap();
        dead.insert(&name("t"), &numbers([100])).await.unwrap();
        assert_eq!(lake.gc().await.orphans_deleted, 0);
        lake.advance(Duration::from_secs(31));
        assert_eq!(lake.gc().await.orphans_deleted, 1);
        assert_eq!(kind(dead.commit().await), ErrorKind::LeaseLapsed);
        live.commit().await.unwrap();
        assert_eq!(lake.sql("SELECT sum(n) FROM t").await, "12");
    }

    async fn references_that_keep_coming_wait_for_a_collection_and_other_writers_do_not(lake) {
        two_versions(lake).await;
        let (other, (late, mut was_late)) = (lake.open().await, tokio::sync::mpsc::unbounded_channel());
        let (runtime, labels) = (tokio::runtime::Handle::current(), std::sync::atomic::AtomicU64::new(0));
        // A pin comes between each plan and its commit.
        let options = lake.options.clone().on_event(move |event| {
            let depot_core::Event::Progress { task: "collecting versions", .. } = event else { return };
            let (other, label) = (other.clone(), labels.fetch_add(1, std::sync::atomic::Ordering::SeqCst));
            let pinner = other.clone();
            let pin = runtime.spawn(async move {
                let version = pinner.view().await?.resolve(&"t@2".parse()?).await?;
                pinner.pin(&version, &format!("p{label}"), Strength::Strong).await
            });
            tokio::task::block_in_place(|| runtime.block_on(async {
                other.configure("grace", &format!("{label}m")).await.unwrap();
                if label < 2 {
                    pin.await.unwrap().unwrap();
                } else {
                    tokio::time::sleep(Duration::from_millis(200)).await;
                    late.send((pin.is_finished(), pin)).unwrap();
                }
            }));
        });
        let collector = depot_core::Lake::open_with(&lake.location, options).await.unwrap();
        assert_eq!(collector.gc(GcOptions::default()).await.unwrap().collected.len(), 1);
        let (had_finished, pin) = was_late.recv().await.unwrap();
        assert!(!had_finished && pin.await.unwrap().is_ok());
    }

    async fn collecting_all_the_time_breaks_nobody(lake) {
        two_versions(lake).await;
        lake.sql("CREATE MATERIALIZED VIEW d AS SELECT n * 2 AS n FROM t").await;
        let (collector, (stop, stopped)) = (lake.open().await, tokio::sync::watch::channel(false));
        let collecting = tokio::spawn(async move {
            while !*stopped.borrow() {
                collector.gc(GcOptions::default().grace(Duration::ZERO)).await.unwrap();
            }
            collector.close().await.unwrap();
        });
        for round in 3..20 {
            lake.sql(&format!("INSERT OVERWRITE t VALUES ({round})")).await;
            lake.pin("d", &format!("p{round}"), Strength::Strong).await.unwrap();
            assert_eq!(lake.sql("SELECT d.n - t.n FROM d, t").await, round.to_string());
            if round > 3 {
                assert_eq!(lake.sql(&format!("SELECT n / 2 + 1 FROM \"d@p{}\"", round - 1)).await, round.to_string());
                lake.lake.unpin(&name("d"), &format!("p{}", round - 1)).await.unwrap();
            }
            if round % 4 == 0 {
                lake.reopen().await;
            }
        }
        stop.send(true).unwrap();
        collecting.await.unwrap();
        lake.gc().await;
        assert_eq!(lake.objects("data").len(), 2);
        lake.assert_sound().await;
    }
}

#[tokio::test]
async fn files_wait_for_the_grace_period_and_a_dry_run_changes_nothing() {
    let mut lake = TestLake::new().await;
    two_versions(&mut lake).await;
    let head = lake.lake.view().await.unwrap().head();
    let dry = lake.lake.gc(GcOptions::default().dry_run(true)).await.unwrap();
    assert_eq!((dry.collected.len(), dry.files_deleted, lake.lake.view().await.unwrap().head()), (1, 1, head));
    for (minutes, deleted) in [(0, 0), (59, 0), (2, 1)] {
        lake.advance(Duration::from_secs(minutes * 60));
        let report = lake.lake.gc(GcOptions::default()).await.unwrap();
        assert_eq!((report.files_deleted, report.files_waiting), (deleted, 1 - deleted));
        assert_eq!(report.bytes_deleted + report.bytes_waiting, dry.bytes_deleted);
    }
}

#[tokio::test]
async fn names_that_the_lake_did_not_make_are_left_alone() {
    let (mut lake, mut other) = (TestLake::new().await, TestLake::new().await);
    two_versions(&mut lake).await;
    two_versions(&mut other).await;
    let (ours, theirs) = (lake.files("t@1").await.remove(0), other.files("t").await.remove(0));
    let strangers = [
        lake.storage().join("data").join(theirs.file_name().unwrap()),
        ours.with_extension("parquet.bak"),
        lake.storage().join("data/notes é.txt"),
        lake.storage().join("log/0.json"),
        lake.storage().join("README"),
    ];
    strangers.iter().for_each(|path| std::fs::write(path, "mine").unwrap());
    lake.gc().await;
    assert!(!ours.exists() && strangers.iter().all(|path| path.exists()));
}

#[tokio::test]
async fn a_collection_that_dies_at_any_write_is_finished_by_the_next() {
    for fault in [Fault::Refused, Fault::Unanswered] {
        for writes in 0.. {
            let (mut lake, store) = TestLake::faulty().await;
            two_versions(&mut lake).await;
            lake.sql("CREATE TABLE gone AS SELECT 1; DROP TABLE gone").await;
            lake.reopen().await;
            store.crash_after(writes, fault);
            let outcome = lake.lake.gc(GcOptions::default().grace(Duration::ZERO)).await;
            assert_eq!(lake.sql("SELECT n FROM t").await, "2");
            store.heal();
            lake.reopen().await;
            lake.gc().await;
            assert_eq!(store.count("data").await, 1, "after {writes} writes");
            lake.assert_sound().await;
            if outcome.is_ok() {
                assert!(writes > 4);
                break;
            }
        }
    }
}

#[tokio::test]
async fn metadata_does_not_pile_up() {
    let mut lake = TestLake::new().await;
    two_versions(&mut lake).await;
    for round in 0..140 {
        let mut transaction = lake.lake.begin().await.unwrap();
        transaction.clear(&name("t")).await.unwrap();
        transaction.insert(&name("t"), &numbers([round])).await.unwrap();
        transaction.commit().await.unwrap();
        lake.lake.publish().await.unwrap();
    }
    lake.gc().await;
    let counts = ["data", "meta", "log"].map(|folder| lake.objects(folder).len());
    assert!(counts[0] == 1 && counts[1] <= 4 && counts[2] <= 64, "{counts:?}");
    lake.lose_catalog().await;
    lake.recover().await;
    assert_eq!(lake.sql("SELECT n FROM t").await, "139");
}

#[tokio::test]
async fn the_grace_period_runs_from_publishing_and_through_recovery() {
    let (mut lake, store) = TestLake::faulty().await;
    lake.sql("CREATE MATERIALIZED VIEW d AS SELECT 1; SELECT * FROM d").await;
    lake.reopen().await;
    store.fail(|_| Some(Fault::Refused));
    lake.lake.evict(&name("d").into()).await.unwrap();
    lake.advance(Duration::from_secs(7200));
    store.heal();
    for _ in 0..2 {
        assert_eq!(lake.lake.gc(GcOptions::default()).await.unwrap().files_waiting, 1);
        lake.lose_catalog().await;
        lake.recover().await;
    }
    assert_eq!(lake.gc().await.files_deleted, 1);
}

#[tokio::test]
async fn one_writer_with_a_fast_clock_expires_no_retention() {
    let mut lake = TestLake::new().await;
    two_versions(&mut lake).await;
    lake.lake.retain(&name("t"), depot_core::Retention::new(None, Some(Duration::from_secs(60)))).await.unwrap();
    let ahead = lake.lake.now().plus(Duration::from_secs(86_400));
    let fast = depot_core::Lake::open_with(&lake.location, lake.options.clone().clock(move || ahead)).await.unwrap();
    fast.configure("grace", "0s").await.unwrap();
    assert!(lake.gc().await.collected.is_empty());
}

#[tokio::test]
async fn a_label_on_a_dropped_dataset_is_not_hidden_by_a_new_one() {
    let mut lake = TestLake::new().await;
    lake.sql("CREATE TABLE t AS SELECT 1 AS n").await;
    lake.pin("t", "paper", Strength::Strong).await.unwrap();
    lake.sql("DROP TABLE t; CREATE TABLE t AS SELECT 2 AS n").await;
    assert_eq!(kind(lake.pin("t", "paper", Strength::Strong).await), ErrorKind::AlreadyExists);
    assert_eq!(lake.sql("SELECT n FROM t AT (PIN => 'paper')").await, "1");
}
