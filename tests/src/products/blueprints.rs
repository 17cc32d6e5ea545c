//! Blueprints.

use depot_core::{Grant, OwnerKind};
use depot_datafusion::{BlueprintChange, BlueprintStart, Session, plain_error};
use futures::TryStreamExt;

use crate::harness::{TestLake, assert_names, chain, name, show};

const TABLES: &str = r#"CREATE TABLE sales (id INT, "Division" VARCHAR, units INT, revenue INT, notes VARCHAR)
    AS VALUES (1, 'a', 5, 50, 'it''s'), (2, 'a', 20, 9, 'x'), (3, 'b', 30, 1, ''), (4, 'b', 40, 2, 'y');
    CREATE TABLE divisions AS SELECT 'a' AS division, 'North' AS region, 7 AS units"#;

const PRODUCT: &str = r#"
description = "Units by region"
[parameters]
least = 10
skipped = ""

[[step]]
source = "sales"
filter = "units >= $least AND notes <> $skipped AND notes <> '$least' -- no $parameter here"
sink = "kept"
[[step]]
drop = ["revenue"]
[[step]]
join = { with = "divisions", on = ["division"], how = "left" }
[[step]]
map = { units = "units + coalesce(divisions_units, 0)", one = 1 }
[[step]]
aggregate = { by = ["region"], values = { total = "sum(units)", n = "sum(one)" } }
"#;

async fn save(lake: &mut TestLake, product: &str, set: impl FnOnce(&mut BlueprintChange)) -> Result<(), String> {
    let mut change = BlueprintChange::default();
    set(&mut change);
    lake.session.save_blueprint(&name(product), &change).await.map(drop).map_err(|it| chain(plain_error(&it).as_ref()))
}

on_both_catalogs! {
    async fn it_is_composed_forked_edited_and_stored_step_by_step(lake) {
        lake.sql(TABLES).await;
        save(lake, "p", |it| it.text = Some(PRODUCT.into())).await.unwrap();
        assert_eq!(lake.sql("SELECT * FROM p ORDER BY 1").await, "North 27 1|NULL 40 1");
        assert_eq!(lake.states("p").await, "1a");

        let arguments = [("least".to_owned(), "-1".to_owned()), ("skipped".to_owned(), "it's".to_owned())];
        save(lake, "q", |it| (it.start, it.arguments) = (BlueprintStart::Fork("p".parse().unwrap()), arguments.into())).await.unwrap();
        let forked = "North 27 1|NULL 70 2";
        assert_eq!(lake.sql("SELECT * FROM q ORDER BY 1").await, forked);
        save(lake, "q", |it| (it.start, it.stores_steps) = (BlueprintStart::Own, Some(true))).await.unwrap();
        assert_eq!(lake.sql("SELECT * FROM q ORDER BY 1").await, forked);
        let stored = "SELECT dataset FROM system.datasets WHERE kind = 'derived' AND state = 'materialized'";
        assert_eq!(lake.sql(stored).await, "main.q|main.q_kept|main.q_step_2|main.q_step_3|main.q_step_4");

        let shorter = "[parameters]\nleast = 0\n[[step]]\nsource = 'sales'\nfilter = 'id + $least > 1'\nsink = 'kept'\n\
            [[step]]\naggregate = { values = { n = 'count(*)' } }";
        save(lake, "q", |it| (it.start, it.text) = (BlueprintStart::Own, Some(shorter.into()))).await.unwrap();
        assert_eq!([lake.sql("SELECT * FROM q").await, lake.sql(stored).await], ["2", "main.q|main.q_kept"]);
        save(lake, "q", |it| (it.start, it.stores_steps) = (BlueprintStart::Own, Some(false))).await.unwrap();
        lake.lose_catalog().await;
        lake.recover().await;
        let listed = lake.sql("SELECT dataset, store_steps, origin, comment, arguments FROM system.blueprints").await;
        assert_eq!(listed, r#"main.p false NULL Units by region []|main.q false main.p@1 NULL ["least=-1"]"#);
        assert_eq!(lake.sql("SELECT count(*) FROM system.datasets").await, "4");
    }
}

#[tokio::test]
async fn a_wrong_blueprint_names_its_step_and_changes_nothing() {
    let mut lake = TestLake::new().await;
    lake.sql(TABLES).await;
    save(&mut lake, "p", |it| it.text = Some(PRODUCT.into())).await.unwrap();
    for (steps, words) in [
        ("filter = 'nothing > 1'", &["step 2", "nothing"][..]),
        ("filter = 'id > 1) UNION (SELECT 1'", &["step 2", "wrong SQL"]),
        ("filter = 'id > $other'", &["no parameter other"]),
        ("filter = 'random() > 0.5'", &["volatile"]),
        ("drop = ['nothing']", &["step 2", "has no column nothing"]),
        ("sort = ['id']", &["step 2", "sort"]),
        ("drop = ['id']\nfilter = 'true'", &["one operator", "drop and filter"]),
        ("source = 'divisions'\nfilter = 'true'", &["step 1", "no later step reads"]),
        ("join = { with = 'absent', on = ['id'] }", &["step 2", "absent"]),
        ("join = { with = 'p', on = 'true' }", &["cycle"]),
        ("join = { with = 'divisions', on = 3 }", &["a join is on"]),
        ("mask = { columns = ['notes'], keep = 1 }", &["keep"]),
        ("filter = ", &["not valid", "line 5"]),
    ] {
        let text = format!("[[step]]\nsource = 'sales'\nfilter = 'true'\n[[step]]\n{steps}");
        assert_names(
            &save(&mut lake, "p", |it| (it.start, it.text) = (BlueprintStart::Own, Some(text))).await.unwrap_err(),
            words,
        );
    }
    let argument = [("least".to_owned(), "1 OR true".to_owned())].into();
    assert_names(
        &save(&mut lake, "p", |it| (it.start, it.arguments) = (BlueprintStart::Own, argument)).await.unwrap_err(),
        &["like 10"],
    );
    lake.sql("CREATE MATERIALIZED VIEW p_kept AS SELECT 1").await;
    assert_names(
        &save(&mut lake, "p", |it| (it.start, it.stores_steps) = (BlueprintStart::Own, Some(true))).await.unwrap_err(),
        &["p_kept exists"],
    );
    assert_eq!(lake.states("p").await, "1a");
}

#[tokio::test]
async fn privacy_steps_hide_what_they_name() {
    let mut lake = TestLake::new().await;
    lake.sql(
        "CREATE TABLE keys AS SELECT 'Jefe-Jefe-Jefe-Jefe' AS secret;
         CREATE TABLE people (id INT, card VARCHAR, age INT, born DATE) AS VALUES
         (1, '12345678', 34, '1990-05-06'), (2, '99', 38, '1990-01-01'), (3, '5555', 71, '1950-01-01')",
    )
    .await;
    let mut record = depot_core::BlueprintRecord::default();
    record.text = "[parameters]\nk = 2
        [[step]]\nsource = 'people'\nmask = { columns = ['card'], last = 2 }
        [[step]]\npseudonym = { columns = ['id'], key = '(SELECT secret FROM keys)' }
        [[step]]\ngeneralize = { age = 10, born = 'year' }
        [[step]]\nsuppress = { by = ['age', 'born'], min = '$k' }"
        .into();
    let rows: Vec<_> = lake.session.run_blueprint(&record).await.unwrap().try_collect().await.unwrap();
    let mut rows: Vec<String> = show(&rows).split('|').map(str::to_owned).collect();
    let mut expected = [
        "91eee19e525c581680281171f59722a5 ******78 30 1990-01-01",
        "f169c4f1a5cfb78b7c7e693b7b1acef6 ** 30 1990-01-01",
    ];
    rows.sort();
    expected.sort_unstable();
    assert_eq!(rows, expected);
}

#[tokio::test]
async fn names_mean_the_same_whether_steps_are_stored_and_after_a_rename() {
    let mut lake = TestLake::new().await;
    lake.sql("CREATE TABLE big AS SELECT 1 AS id; CREATE TABLE t AS SELECT value AS id FROM range(4)").await;
    let text =
        "[[step]]\nsource = 't'\nfilter = 'id > 1'\nsink = 'big'\n[[step]]\nfilter = 'id IN (SELECT id FROM big)'";
    for (product, stores) in [("p", false), ("q", true)] {
        save(&mut lake, product, |it| (it.text, it.stores_steps) = (Some(text.into()), Some(stores))).await.unwrap();
        assert_eq!(lake.sql(&format!("SELECT id FROM {product} ORDER BY 1")).await, "2|3");
    }
    lake.sql("ALTER TABLE t RENAME TO u; CREATE TABLE t AS SELECT 9 AS id").await;
    let fork = save(&mut lake, "f", |it| it.start = BlueprintStart::Fork(name("p").into())).await;
    assert_names(&fork.unwrap_err(), &["main.t, which is now main.u"]);
}

#[tokio::test]
async fn a_fork_names_its_origin_only_to_those_who_may_see_it() {
    let mut lake = TestLake::new().await;
    lake.sql(TABLES).await;
    save(&mut lake, "p", |it| it.text = Some(PRODUCT.into())).await.unwrap();
    save(&mut lake, "q", |it| it.start = BlueprintStart::Fork(name("p").into())).await.unwrap();
    lake.lake.add_owner("ann", OwnerKind::User).await.unwrap();
    let mut ann = Session::new(&lake.lake.as_user("ann").await.unwrap());
    for (datasets, origin) in [(&["sales", "divisions", "q"][..], "NULL"), (&["p"], "main.p@1")] {
        for dataset in datasets {
            lake.lake.share(&name(dataset), "ann", Some(Grant::Read)).await.unwrap();
        }
        let rows = ann.sql("SELECT origin FROM system.blueprints WHERE dataset = 'main.q'").await.unwrap();
        assert_eq!(show(&rows), origin);
    }
}
