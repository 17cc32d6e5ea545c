//! Virtual datasets.

use datafusion::prelude::SessionContext;
use depot_core::{ErrorKind, Grant, Lake, OwnerKind, Strength};
use depot_datafusion::{Session, register};

use super::set_virtual;
use crate::harness::{TestLake, assert_names, chain, kind, name, noise, show};

const CHAIN: &str = "CREATE TABLE t AS SELECT value AS n FROM range(10);
    CREATE VIEW odd AS SELECT n FROM t WHERE n % 2 = 1; CREATE VIEW tens AS SELECT n * 10 AS n FROM odd";

async fn modes(lake: &TestLake, dataset: &str) -> String {
    let done = lake.session.materialize(&dataset.parse().unwrap()).await.unwrap();
    Vec::from_iter(done.iter().map(|it| format!("{} {}", it.dataset.name(), it.mode()))).join(", ")
}

on_both_catalogs! {
    async fn a_chain_is_one_query_with_versions_and_stores_nothing(lake) {
        lake.sql(CHAIN).await;
        lake.sql("INSERT INTO t VALUES (11)").await;
        assert_eq!(lake.sql("SELECT sum(n) FROM tens").await, "360");
        assert_eq!(lake.sql("SELECT sum(n) FROM tens AT (VERSION => 1)").await, "250");
        assert_eq!(lake.sql("SELECT n, _change FROM table_changes('tens', 2)").await, "110 insert");
        assert_eq!(lake.sql("SELECT n, _change FROM diff('tens@2', 'tens@1')").await, "110 delete");
        assert_eq!(modes(lake, "tens").await, "");
        assert_eq!([lake.states("odd").await, lake.states("tens").await], ["1a 2a", "1a 2a"]);
        let plan = lake.sql("EXPLAIN SELECT * FROM tens").await;
        assert!(plan.matches("DataSourceExec").count() == 1 && !plan.contains("StreamingTableExec"), "{plan}");
        assert_eq!(lake.sql("SELECT kind FROM system.datasets ORDER BY dataset").await, "virtual|table|virtual");
        assert_names(&lake.refusal("SELECT * FROM files('tens')").await, &["virtual"]);
        assert_names(&lake.refusal("CREATE TABLE c CLONE tens").await, &["virtual"]);
        lake.lose_catalog().await;
        lake.recover().await;
        assert_names(&lake.sql("SHOW CREATE TABLE tens").await, &["CREATE VIEW"]);
    }

    async fn a_stored_reader_is_refreshed_through_virtual_inputs(lake) {
        lake.sql(CHAIN).await;
        lake.sql("CREATE MATERIALIZED VIEW total AS SELECT count(*) AS c, sum(n) AS s FROM tens").await;
        assert_eq!(modes(lake, "total").await, "total full");
        lake.sql("INSERT INTO t VALUES (11), (12); DELETE FROM t WHERE n = 1").await;
        assert_eq!(modes(lake, "total").await, "total incremental");
        assert_eq!(lake.sql("SELECT * FROM total").await, "5 350");
        lake.sql("CREATE OR REPLACE VIEW odd AS SELECT n FROM t WHERE n % 2 = 0").await;
        assert_eq!(modes(lake, "total").await, "total full");
        assert_eq!(lake.sql("SELECT * FROM total").await, "6 320");
    }

    async fn it_is_switched_to_stored_and_back_without_a_version(lake) {
        lake.sql(&format!("CREATE TABLE t AS {}; CREATE VIEW v AS SELECT pad FROM t", noise(5000, 1))).await;
        let before = lake.objects("data");
        set_virtual(lake, "v", false).await.unwrap();
        assert_eq!(lake.sql("SELECT count(pad) FROM v").await, "5000");
        assert_eq!(lake.states("v").await, "1m");
        set_virtual(lake, "v", true).await.unwrap();
        lake.gc().await;
        assert_eq!((lake.states("v").await.as_str(), lake.objects("data")), ("1a", before));
        assert_eq!(lake.sql("SELECT count(pad) FROM v").await, "5000");
        lake.assert_sound().await;
    }

    async fn a_policy_stores_what_is_read_often(lake) {
        lake.sql(CHAIN).await;
        lake.lake.set_upkeep(&name("tens"), |it| it.store_after_reads = Some(3)).await.unwrap();
for state in ["1a", "1a", "1m"] {
            assert_eq!(lake.sql("SELECT count(*) FROM tens a, tens b").await, "25");
            assert_eq!(lake.states("tens").await, state);
        }
        lake.gc().await;
        lake.advance(std::time::Duration::from_secs(3600));
        lake.sql("INSERT INTO t VALUES (11); SELECT * FROM tens").await;
        assert_eq!([lake.states("tens").await, lake.states("odd").await], ["1m 2a", "1a 2a"]);
    }
}

#[tokio::test]
async fn what_could_differ_between_reads_is_not_virtual() {
    let mut lake = TestLake::new().await;
    lake.sql("CREATE TABLE t AS SELECT 1 AS n; CREATE MATERIALIZED VIEW r AS SELECT random() AS r FROM t").await;
    assert_names(&lake.refusal("CREATE VIEW v AS SELECT random() FROM t").await, &["cannot be virtual", "volatile"]);
    assert_names(&lake.refusal("CREATE OR REPLACE VIEW r AS SELECT n FROM t").await, &["volatile"]);
    assert_eq!(
        [kind(set_virtual(&lake, "r", true).await), kind(set_virtual(&lake, "t", true).await)],
        [ErrorKind::Invalid; 2]
    );
    lake.sql("CREATE VIEW stamped AS SELECT now() AS at FROM t").await;
    let first = lake.sql("SELECT * FROM stamped").await;
    lake.advance(std::time::Duration::from_secs(5));
    assert_eq!(lake.sql("SELECT * FROM stamped").await, first);
    let upkeep = |it: &mut depot_core::Upkeep| it.set_max_staleness(Some(std::time::Duration::ZERO));
    assert_names(&chain(&lake.lake.set_upkeep(&name("stamped"), upkeep).await.unwrap_err()), &["schedule"]);
}

#[tokio::test]
async fn it_has_the_rows_and_types_that_it_would_have_stored() {
    let mut lake = TestLake::new().await;
    lake.sql(
        "CREATE TABLE t (id INT, s VARCHAR, p STRUCT<a INT, b VARCHAR>, u UUID, j JSON);
         INSERT INTO t VALUES (1, 'a', {a: 1, b: 'x'}, '00000000-0000-0000-0000-000000000001', '[1]'), (2, NULL, NULL, NULL, NULL)",
    )
    .await;
    for query in [
        "SELECT * FROM t",
        "SELECT id, row_number() OVER (ORDER BY id) AS r, 'k' AS k, upper(s) AS s, [id, 2] AS l FROM t",
        "SELECT id, TIMESTAMP '2030-01-02 03:04:05' AS at, to_timestamp(id) AS ns, named_struct('z', s) AS z FROM t",
        "SELECT a.id, b.s FROM t a LEFT JOIN t b ON a.id = b.id + 1 WHERE a.id IN (SELECT id FROM t)",
        "SELECT max(id) AS id, array_agg(s ORDER BY id) AS every, count(*) AS n FROM t",
        "SELECT id FROM t ORDER BY id DESC LIMIT 1",
        "WITH RECURSIVE c(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM c WHERE id < 3) SELECT * FROM c",
        "SELECT a.id, b.s FROM zip(t a, t b)",
    ] {
        lake.sql(&format!("CREATE VIEW v AS {query}; CREATE MATERIALIZED VIEW m AS {query}")).await;
        for read in [
            "SELECT * FROM X ORDER BY id",
            "SELECT count(*), min(id) FROM X WHERE id > 0",
            "SELECT id FROM t WHERE EXISTS (SELECT 1 FROM X x WHERE x.id = t.id) ORDER BY id",
            "SELECT a.*, b.id AS b FROM X a JOIN X b USING (id) ORDER BY 1",
        ] {
            let v =
                lake.session.sql(&read.replace(" X", " v")).await.unwrap_or_else(|it| panic!("{query}: {read}: {it}"));
            let m = lake.session.sql(&read.replace(" X", " m")).await.unwrap();
            let types = |it: &[arrow::array::RecordBatch]| {
                Vec::from_iter(it[0].columns().iter().map(|it| it.data_type().clone()))
            };
            assert_eq!((show(&v), types(&v)), (show(&m), types(&m)), "{query}: {read}");
        }
        assert_eq!(lake.sql("SELECT count(*) FROM diff('v', 'm')").await, "0");
        lake.sql("DROP VIEW v; DROP VIEW m").await;
    }
}

#[tokio::test]
async fn deep_chains_and_diamonds_are_read() {
    let mut lake = TestLake::new().await;
    lake.sql("CREATE TABLE v0 AS SELECT 0 AS n; CREATE TABLE d0 AS SELECT 1 AS n").await;
    for depth in 0..150 {
        lake.sql(&format!("CREATE VIEW v{} AS SELECT n + 1 AS n FROM v{depth}", depth + 1)).await;
    }
    for depth in 0..16 {
        lake.sql(&format!("CREATE VIEW d{} AS SELECT a.n + b.n AS n FROM d{depth} a, d{depth} b", depth + 1)).await;
    }
    assert_eq!(lake.sql("SELECT v150.n, d16.n AS d FROM v150, d16").await, "150 65536");
}

#[tokio::test]
async fn transactions_branches_and_other_contexts_see_their_own_rows() {
    let mut lake = TestLake::new().await;
    lake.sql(CHAIN).await;
    let in_transaction =
        "BEGIN; INSERT INTO t VALUES (11); UPDATE t SET n = 0 WHERE n IN (SELECT n / 10 FROM tens WHERE n < 50)";
    lake.sql(in_transaction).await;
    assert_eq!(lake.sql("SELECT sum(n) FROM tens").await, "320");
    lake.sql("ROLLBACK; BEGIN; CREATE TABLE copy AS SELECT * FROM tens").await;
    Session::new(&lake.lake).sql("INSERT INTO t VALUES (13)").await.unwrap();
    assert_names(&lake.refusal("COMMIT").await, &["read version"]);

    lake.lake.create_branch("b").await.unwrap();
    let mut side = Session::new(&lake.lake.on_branch("b").await.unwrap());
    side.sql("CREATE OR REPLACE MATERIALIZED VIEW tens AS SELECT 1 AS n FROM odd").await.unwrap();
    let kind = "SELECT kind FROM details('tens')";
    assert_eq!([lake.sql(kind).await, show(&side.sql(kind).await.unwrap())], ["virtual", "derived"]);

    let context = SessionContext::new();
    register(&context, "lake", &lake.lake);
    let rows = context.sql("SELECT count(*), sum(n) FROM lake.main.tens WHERE n > 50").await.unwrap().collect().await;
    assert_eq!((show(&rows.unwrap()).as_str(), lake.states("tens").await.as_str()), ("3 290", "1a 2a"));
    lake.lake.merge_branch("b", None).await.unwrap();
    assert_eq!(lake.sql(kind).await, "derived");
}

#[tokio::test]
async fn a_reader_needs_its_inputs_and_a_pin_holds_them() {
    let mut lake = TestLake::new().await;
    lake.sql(CHAIN).await;
    lake.lake.add_owner("ann", OwnerKind::User).await.unwrap();
    let mut ann = Session::new(&lake.lake.as_user("ann").await.unwrap());
    for dataset in ["tens", "odd", "t"] {
        assert!(ann.sql("SELECT * FROM tens").await.is_err());
        lake.lake.share(&name(dataset), "ann", Some(Grant::Read)).await.unwrap();
    }
    assert_eq!(show(&ann.sql("SELECT sum(n) FROM tens").await.unwrap()), "250");
    let audited = "SELECT dataset FROM system.audit WHERE actor = 'ann' AND action = 'read' ORDER BY 1";
    assert_eq!(lake.sql(audited).await, "main.odd|main.t|main.tens");
    lake.pin("tens", "kept", Strength::Strong).await.unwrap();
    lake.sql("TRUNCATE t").await;
    lake.retain_last("t", 1).await;
    lake.gc().await;
    assert_eq!(lake.sql("SELECT sum(n) FROM \"tens@kept\"").await, "250");
}

#[tokio::test]
async fn a_view_tests_its_condition_before_a_reader_tests_its_values() {
    let mut lake = TestLake::new().await;
    lake.sql("CREATE TABLE t (id INT, s VARCHAR) AS VALUES (1, 'n/a'), (2, '5'), (3, '70')").await;
    lake.sql("CREATE VIEW kept AS SELECT * FROM t WHERE s <> 'n/a'").await;
    lake.sql("CREATE VIEW v AS SELECT id, CAST(s AS INT) AS n, 6 / (length(s) - 3) AS q FROM kept").await;
    lake.sql("CREATE MATERIALIZED VIEW m AS SELECT id FROM v WHERE n > 10").await;
    for query in ["v WHERE n > 10", "v WHERE q < -4 ORDER BY 1", "kept WHERE CAST(s AS INT) > 10 LIMIT 5 OFFSET 0", "m"]
    {
        assert_eq!(lake.sql(&format!("SELECT id FROM {query}")).await, "3", "{query}");
    }
    lake.sql("INSERT INTO t VALUES (4, 'n/a'), (5, '80')").await;
    assert_eq!(lake.sql("SELECT id FROM m ORDER BY 1").await, "3|5");
}

#[tokio::test]
async fn a_statement_that_cannot_store_sees_one_set_of_rows_for_a_version() {
    let mut lake = TestLake::new().await;
    lake.sql(
        "CREATE TABLE t AS SELECT value AS a FROM range(2);
         CREATE MATERIALIZED VIEW r AS SELECT a, random() AS x FROM t; CREATE VIEW v AS SELECT a, x FROM r",
    )
    .await;
    let reader = Lake::open_with(&lake.location, lake.options.clone().read_only(true)).await.unwrap();
    let mut session = Session::new(&reader);
    for (from, count) in [
        ("diff('r@1', 'r@1')", "0"),
        ("diff('v@1', 'v@1')", "0"),
        ("r JOIN table_changes('r', 1) c USING (a, x)", "2"),
        ("r JOIN table_changes('v', 1) c USING (a, x)", "2"),
    ] {
        assert_eq!(show(&session.sql(&format!("SELECT count(*) FROM {from}")).await.unwrap()), count, "{from}");
    }
    assert_eq!(lake.states("r").await, "1a");
}
