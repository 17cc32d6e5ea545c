//! A lake inside a `SessionContext` that Depot does not drive.

use datafusion::dataframe::DataFrameWriteOptions;
use datafusion::prelude::{SessionContext, col, lit};
use depot_datafusion::{Session, register};

use crate::commits::numbers;
use crate::harness::{TestLake, assert_names, show};

async fn rows(context: &SessionContext, sql: &str) -> String {
    show(&context.sql(sql).await.unwrap().collect().await.unwrap())
}

#[tokio::test]
async fn sql_and_data_frames_read_and_write() {
    let (mut lake, context) = (TestLake::new().await, SessionContext::new());
    lake.sql("CREATE TABLE t AS SELECT 1 AS n; CREATE MATERIALIZED VIEW total AS SELECT sum(n) AS n FROM t").await;
    register(&context, "lake", &lake.lake);
    assert_eq!(context.catalog("lake").unwrap().schema("main").unwrap().table_names(), ["t", "total"]);

    assert_eq!(rows(&context, "INSERT INTO lake.main.t VALUES (2)").await, "1");
    let frame = context.read_batch(numbers([4, 8, -1])).unwrap().filter(col("n").gt(lit(0))).unwrap();
    frame.write_table("lake.main.t", DataFrameWriteOptions::new()).await.unwrap();
    assert_eq!(rows(&context, "SELECT * FROM lake.main.total").await, "15");
    assert_eq!(rows(&context, "SELECT * FROM lake.main.\"total@2\"").await, "3");
    rows(&context, "INSERT OVERWRITE lake.main.t SELECT n FROM lake.main.total").await;
    assert_eq!(lake.sql("SELECT * FROM t").await, "15");
    for sql in ["INSERT INTO lake.main.total VALUES (1)", "INSERT INTO lake.main.\"t@1\" VALUES (1)"] {
        assert!(context.sql(sql).await.unwrap().collect().await.is_err(), "{sql}");
    }
}

#[tokio::test]
async fn a_query_sees_the_one_commit_that_is_latest_when_it_runs() {
    let (mut lake, context) = (TestLake::new().await, SessionContext::new());
    lake.sql("CREATE TABLE t AS SELECT 1 AS n; CREATE MATERIALIZED VIEW total AS SELECT sum(n) AS n FROM t").await;
    register(&context, "lake", &lake.lake);
    rows(&context, "CREATE VIEW early AS SELECT sum(n) AS n FROM lake.main.t").await;
    lake.sql("INSERT INTO t VALUES (2)").await;
    assert_eq!(rows(&context, "SELECT * FROM early, lake.main.total").await, "3 3");

    // Two frames of one state are one query, so the second keeps to the commit of the first.
    let frame = context.table("lake.main.t").await.unwrap();
    let _running = frame.clone().create_physical_plan().await.unwrap();
    lake.sql("INSERT INTO t VALUES (4)").await;
    assert_eq!(show(&frame.sort_by(vec![col("n")]).unwrap().collect().await.unwrap()), "1|2");

    lake.sql("CREATE OR REPLACE TABLE t AS SELECT 1 AS n, 2 AS m").await;
    let error = context.sql("SELECT * FROM early").await.unwrap().collect().await.unwrap_err();
    assert_names(&error.to_string(), &["columns of main.t have changed"]);
}

#[tokio::test]
async fn a_session_can_read_the_tables_of_its_context() {
    let (lake, context) = (TestLake::new().await, SessionContext::new());
    context.register_batch("local", numbers([1, 2])).unwrap();
    let mut session = Session::with_context(&lake.lake, context);
    assert_eq!(show(&session.sql("CREATE TABLE t AS SELECT * FROM local; SELECT sum(n) FROM t").await.unwrap()), "3");
    assert!(session.sql("CREATE MATERIALIZED VIEW d AS SELECT * FROM local").await.is_err());
}
