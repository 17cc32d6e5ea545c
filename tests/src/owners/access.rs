use std::time::Duration;

use depot_core::ErrorKind::{Forbidden, Invalid, NotFound, Unauthenticated};
use depot_core::{GcOptions, Grant, OwnerKind, Role, Strength, Transfer};
use depot_datafusion::erase_where;

use super::users;
use crate::harness::{assert_names, kind, name};

const READ: Option<Grant> = Some(Grant::Read);

on_both_catalogs! {
    async fn a_private_dataset_looks_like_none(lake) {
        let [mut ana, mut ben] = users(lake, ["ana", "ben"]).await;
        ana.sql("CREATE TABLE ana.secret AS SELECT 1 AS hidden; INSERT INTO ana.secret VALUES (2)").await;
        ana.pin("ana.secret@1", Strength::Strong).await.unwrap();
        for statement in [
            "FROM ana.$", "FROM ana.$ AT (PIN => 'kept')", "FROM ana.$ AT (VERSION => 9)", "DESCRIBE ana.$",
            "FROM versions('ana.$')", "FROM files('ana.$')", "FROM table_changes('ana.$', 1)", "SHOW CREATE TABLE ana.$",
            "INSERT INTO ana.$ VALUES (3)", "DELETE FROM ana.$", "DROP TABLE ana.$", "CREATE TABLE ben.c CLONE ana.$",
            "CREATE MATERIALIZED VIEW ben.d AS FROM ana.$", "ALTER TABLE ana.$ RENAME TO other",
        ] {
            let absent = ben.refusal(NotFound, &statement.replace('$', "absent")).await;
            assert_eq!(ben.refusal(NotFound, &statement.replace('$', "secret")).await, absent.replace("absent", "secret"));
        }
        for table in ["datasets", "columns", "versions", "files", "pins", "lineage", "shares", "charges", "audit"] {
            assert_eq!(ben.sql(&format!("FROM system.{table}")).await, "", "{table}");
        }
        assert_eq!(ben.sql("SELECT namespace FROM system.namespaces").await, "ben|main");
        for statement in ["CREATE TABLE ana.secret (n INT)", "CREATE TABLE t (n INT)", "DROP SCHEMA ana"] {
            ben.refusal(Forbidden, statement).await;
        }
        assert_eq!(kind(ben.lake.gc(GcOptions::default()).await), Forbidden);
        assert_eq!(kind(ben.lake.create_branch("b").await), Forbidden);
        assert_eq!(kind(ben.lake.configure("audit", "off").await), Forbidden);
        assert_eq!(kind(ben.lake.as_user("ana").await), Forbidden);
        lake.lake.create_branch("b").await.unwrap();
        assert_eq!(kind(ben.lake.on_branch("b").await), Forbidden);
        assert_eq!(kind(lake.lake.on_branch("b").await.unwrap().as_user("ben").await), Forbidden);
    }

    async fn a_right_that_is_taken_away_is_gone_for_an_open_transaction(lake) {
        let [mut ana, mut ben] = users(lake, ["ana", "ben"]).await;
        ana.sql("CREATE TABLE ana.t AS SELECT 1 AS n").await;
        ana.share("ana.t", "ben", READ).await;
        ben.refusal(Forbidden, "DELETE FROM ana.t WHERE false").await;
        ana.share("ana.t", "ben", Some(Grant::Write)).await;
        for statement in ["DROP TABLE ana.t", "COMMENT ON TABLE ana.t IS 'x'", "ALTER TABLE ana.t RENAME TO ben.t"] {
            ben.refusal(Forbidden, statement).await;
        }
        ben.sql("INSERT INTO ana.t VALUES (2); BEGIN; INSERT INTO ana.t VALUES (3)").await;
        ana.share("ana.t", "ben", READ).await;
        ben.refusal(Forbidden, "COMMIT").await;
        assert_eq!(ben.sql("BEGIN; SELECT sum(n) FROM ana.t").await, "3");
        ana.share("ana.t", "ben", None).await;
        ben.refusal(NotFound, "FROM ana.t").await;
    }

    async fn each_derived_version_needs_its_own_inputs(lake) {
        let [mut ana, mut ben, mut cy] = users(lake, ["ana", "ben", "cy"]).await;
        ana.sql("CREATE TABLE ana.closed AS SELECT 1 AS n; CREATE TABLE ana.open AS SELECT 2 AS n").await;
        ana.lake.make_public(&name("ana.open")).await.unwrap();
        ana.share("ana.closed", "ben", READ).await;
        ben.sql("CREATE MATERIALIZED VIEW ben.d AS FROM ana.closed; CREATE MATERIALIZED VIEW ben.e AS FROM ben.d").await;
        for dataset in ["ben.d", "ben.e"] {
            ben.share(dataset, "cy", READ).await;
        }
        assert_eq!(ben.sql("FROM ben.e").await, "1");
        cy.refusal(NotFound, "FROM ben.e").await;
        assert_eq!(ana.sql("FROM downstream('ana.closed')").await, "");
        let refusal = ana.refusal(Invalid, "DROP TABLE ana.closed").await;
        assert!(refusal.contains("1 dataset that you may not see") && !refusal.contains("ben"), "{refusal}");

        ana.share("ana.closed", "ben", None).await;
        ben.refusal(Forbidden, "FROM ben.e").await;
        assert_eq!(ben.sql("SELECT state, rows FROM system.datasets WHERE owner = 'ben'").await, "unreadable NULL|unreadable NULL");
        ben.sql("CREATE OR REPLACE MATERIALIZED VIEW ben.d AS FROM ana.open").await;
        assert_eq!(cy.sql("SELECT n, version FROM ben.e, versions('ben.e')").await, "2 2");
        cy.refusal(Forbidden, "FROM ben.e AT (VERSION => 1)").await;

        ben.lake.make_public(&name("ben.d")).await.unwrap();
        ana.share("ana.closed", "ben", READ).await;
        assert_names(&ben.refusal(Invalid, "CREATE OR REPLACE MATERIALIZED VIEW ben.d AS FROM ana.closed").await, &["public", "ana.closed"]);
    }

    async fn an_organization_owns_for_its_members_and_a_transfer_needs_consent(lake) {
        let [mut ana, mut ben, cy] = users(lake, ["ana", "ben", "cy"]).await;
        lake.lake.add_owner("lab", OwnerKind::Organization).await.unwrap();
        lake.lake.set_member("lab", "ana", Some(Role::Admin)).await.unwrap();
        assert_eq!(kind(ben.lake.set_member("lab", "ben", Some(Role::Member)).await), Forbidden);
        ana.lake.set_member("lab", "ben", Some(Role::Member)).await.unwrap();
        ben.sql("CREATE TABLE lab.t AS SELECT 1 AS n").await;
        let (table, owner) = (name("lab.t"), "SELECT owner FROM system.datasets");
        assert_eq!(kind(ben.lake.transfer(&table, "ben").await), Forbidden);
        assert_eq!(ana.lake.transfer(&table, "cy").await.unwrap(), Transfer::Offered);
        assert_eq!(ana.sql(owner).await, "lab");
        ana.lake.set_member("lab", "ben", None).await.unwrap();
        ben.refusal(NotFound, "FROM lab.t").await;
        assert_eq!(cy.lake.transfer(&table, "cy").await.unwrap(), Transfer::Done);
        assert_eq!((lake.sql(owner).await, ana.sql(owner).await), ("cy".into(), String::new()));
        ana.refusal(depot_core::ErrorKind::AlreadyExists, "CREATE OR REPLACE TABLE lab.t (n INT)").await;
    }

    async fn a_reader_neither_takes_over_a_label_nor_evicts_what_others_hold(lake) {
        let [mut ana, mut ben, mut cy] = users(lake, ["ana", "ben", "cy"]).await;
        lake.lake.add_owner("lab", OwnerKind::Organization).await.unwrap();
        lake.lake.set_member("lab", "ana", Some(Role::Member)).await.unwrap();
        ana.sql("CREATE TABLE lab.t AS SELECT 1 AS n; INSERT INTO lab.t VALUES (2); CREATE MATERIALIZED VIEW lab.d AS FROM lab.t").await;
        for dataset in ["lab.t", "lab.d"] {
            ana.lake.make_public(&name(dataset)).await.unwrap();
        }
        ben.pin("lab.t@1", Strength::Weak).await.unwrap();
        ana.pin("lab.t@2", Strength::Strong).await.unwrap();
        assert_eq!(cy.sql("SELECT sum(n) FROM lab.t AT (PIN => 'kept')").await, "3");
        ben.sql("FROM lab.d").await;
        assert!(ben.lake.evict(&name("lab.d").into()).await.unwrap().is_some());
        ben.sql("FROM lab.d").await;
        ana.pin("lab.d", Strength::Strong).await.unwrap();
        assert_eq!(kind(ben.lake.evict(&name("lab.d").into()).await), Forbidden);
    }

    async fn an_old_pin_neither_follows_a_new_name_nor_blocks_the_owners_label(lake) {
        let [mut ana, mut ben] = users(lake, ["ana", "ben"]).await;
        ana.sql("CREATE TABLE ana.t AS SELECT 1 AS n").await;
        ana.share("ana.t", "ben", READ).await;
        ben.pin("ana.t", Strength::Strong).await.unwrap();
        ana.lake.transfer(&name("ana.t"), "ben").await.unwrap();
        ana.share("ana.t", "ben", None).await;
        ben.refusal(NotFound, "FROM ana.t").await;
        ana.sql("ALTER TABLE ana.t RENAME TO secret; DROP TABLE ana.secret; CREATE TABLE ana.t AS SELECT 2 AS n").await;
        assert_eq!(ben.sql("SELECT dataset FROM system.pins").await, "ana.t");
        assert_eq!(ben.sql("SELECT dataset, reason FROM system.charges").await, r#"NULL the pin "kept" on (hidden)@1"#);
        ana.pin("ana.t", Strength::Strong).await.unwrap();
        assert_eq!(ana.sql("FROM ana.t AT (PIN => 'kept')").await, "2");
        ben.lake.unpin(&name("ana.t"), "kept").await.unwrap();
    }

    async fn erasure_goes_from_an_owner_to_clones_and_never_back(lake) {
        let [mut ana, mut ben] = users(lake, ["ana", "ben"]).await;
        ana.sql("CREATE TABLE ana.t AS SELECT value AS n FROM generate_series(1, 3)").await;
        ana.share("ana.t", "ben", Some(Grant::Write)).await;
        ben.sql("CREATE TABLE ben.c CLONE ana.t").await;
        let options = erase_where("n = 2").unwrap();
        for table in ["ana.t", "ben.c"] {
            assert_eq!(kind(ben.lake.erase(&name(table), &options).await), Forbidden);
        }
        assert_eq!(ana.lake.erase(&name("ana.t"), &options).await.unwrap().tables, [(name("ana.t"), 1)]);
        assert_eq!(ben.sql("SELECT sum(n) FROM ben.c").await, "4");
    }

    async fn tokens_end_and_are_not_recovered_but_owners_are(lake) {
        let [mut ana, ben] = users(lake, ["ana", "ben"]).await;
        ana.sql("CREATE TABLE ana.t AS SELECT 1 AS n").await;
        ana.share("ana.t", "ben", READ).await;
        let life = Duration::from_secs(10);
        assert_eq!(kind(ben.lake.create_token("ana", None, life).await), Forbidden);
        let (first, revoked) = ana.lake.create_token("ana", None, life).await.unwrap();
        let (_, brief) = ana.lake.create_token("ana", None, life).await.unwrap();
        let (_, lasting) = ana.lake.create_token("ana", None, life * 1000).await.unwrap();
        assert_eq!(kind(ben.lake.file_key(&revoked, depot_core::DatasetId(7)).await), Unauthenticated);
        let key = ana.lake.file_key(&revoked, depot_core::DatasetId(7)).await.unwrap();
        assert_eq!(lake.lake.authenticate_file_key(&key).await.unwrap().0.user(), "ana");
        assert_eq!(kind(lake.lake.authenticate_file_key(&key.replace(".7.", ".8.")).await), Unauthenticated);
        assert_eq!(kind(ben.lake.revoke_token(&first.id).await), NotFound);
        ana.lake.revoke_token(&first.id).await.unwrap();
        assert_eq!(lake.lake.authenticate(&brief).await.unwrap().user(), "ana");
        lake.advance(life);
        for token in [&revoked, &brief, &format!("{lasting}0"), &key, ""] {
            assert_eq!(kind(lake.lake.authenticate(token).await), Unauthenticated);
        }
        assert_eq!(kind(lake.lake.authenticate_file_key(&key).await), Unauthenticated);
        assert_eq!(lake.lake.authenticate(&lasting).await.unwrap().user(), "ana");

        lake.lose_catalog().await;
        lake.recover().await;
        assert_eq!(kind(lake.lake.authenticate(&lasting).await), Unauthenticated);
        assert_eq!(lake.sql("FROM system.shares").await, "ana.t ben read");
        assert_eq!(lake.lake.as_user("ben").await.unwrap().view().await.unwrap().names().await.unwrap(), [name("ana.t")]);
    }
}
