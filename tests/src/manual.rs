//! The Rust examples of the manual, run in the order in which a reader meets them.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use datafusion::prelude::SessionContext;
use depot_core::BoxError;

use crate::harness::show;

#[test]
fn every_example_is_here_as_it_is_written() {
    let squeezed = |text: &str| text.split_whitespace().collect::<String>();
    let (root, own) =
        (std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(".."), squeezed(include_str!("manual.rs")));
    let pages = std::fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    for page in pages.filter(|it| it.extension().is_some_and(|it| it == "md")).chain([root.join("README.md")]) {
        for block in std::fs::read_to_string(&page).unwrap().split("```rust\n").skip(1) {
            let code = block.split("```").next().unwrap();
            assert!(own.contains(&squeezed(code)), "{} has another example:\n{code}", page.display());
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_examples_work() -> Result<(), BoxError> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().to_str().unwrap();
    let batch = RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from(vec![1, 2, 3])) as ArrayRef)])?;
    use depot_core::{IfExists, Lake, Schema};

    let lake = Lake::create(path).await?;
    let name = "numbers".parse()?;

    let mut transaction = lake.begin().await?;
    transaction.create_table(&name, Schema::from_arrow(&batch.schema())?, IfExists::Refuse).await?;
    transaction.insert(&name, &batch).await?;
    transaction.commit().await?;

    let view = lake.view().await?;
    let version = view.resolve(&"numbers@1".parse()?).await?;
    let snapshot = view.snapshot(&version).await?; // snapshot.batches() streams the rows
    assert_eq!(snapshot.rows(), 3);
    drop((snapshot, view));

    std::fs::write(folder.path().join("feb.csv"), "id,day\n1,01/02/2024\n")?;
    use depot_ingest::{ExportOptions, IngestOptions, export, ingest};

    let mut options = IngestOptions::default();
    options.key = vec!["id".into()];
    options.read.date_format = Some("dmy".into());
    let done = ingest(&lake, &[format!("{path}/feb.csv").into()], &"stock".parse()?, &options).await?;
    println!("{} rows; {:?}; {:?}", done.rows, done.guesses, done.warnings);

    let view = lake.view().await?;
    let snapshot = view.snapshot(&view.resolve(&"stock".parse()?).await?).await?;
    export(&snapshot, &format!("{path}/stock.xlsx"), &ExportOptions::default()).await?;
    drop((snapshot, view));
    let exported = depot_ingest::read_file(&folder.path().join("stock.xlsx"), &Default::default())?;
    assert_eq!(show(&exported.collect::<Result<Vec<_>, _>>()?), "1 2024-02-01");

    use depot_datafusion::Session;

    let mut session = Session::new(&lake);
    session.sql("CREATE TABLE sales AS VALUES (3), (4)").await?;
    session.sql("CREATE MATERIALIZED VIEW total AS SELECT sum(column1) AS n FROM sales").await?;
    let batches = session.sql("SELECT n FROM total AT (VERSION => 1)").await?;
    assert_eq!(show(&batches), "7");

    session.sql("CREATE TABLE users AS SELECT unnest(['ann@example.com', 'bo@example.com']) AS email").await?;
    let mut options = depot_datafusion::erase_where("email = 'ann@example.com'")?;
    options.message = Some("request 17".into());
    let erased = lake.erase(&"users".parse()?, &options).await?;
    println!("{} rows; old files gone: {}", erased.rows, erased.is_finished);
    assert_eq!(show(&session.sql("SELECT * FROM users AT (VERSION => 1)").await?), "bo@example.com");

    std::fs::write(folder.path().join("films.colons"), "id::title\n1::Heat\n")?;
    conversions::run(&lake, folder.path()).await?;
    assert_eq!(show(&session.sql("SELECT * FROM films").await?), "1 Heat");

    let context = SessionContext::new();
    depot_datafusion::register(&context, "lake", &lake);
    context.sql("SELECT * FROM lake.main.sales").await?.show().await?;

    session.sql("CREATE MATERIALIZED VIEW totals AS SELECT * FROM total").await?;
    let (location, context) = (path.to_owned(), SessionContext::new());
    let lake = Lake::open(&location).await?;
    depot_datafusion::register(&context, "lake", &lake);
    context.sql("SELECT * FROM lake.main.totals").await?.show().await?;
    assert_eq!(show(&context.sql("SELECT * FROM lake.main.totals").await?.collect().await?), "7");
    Ok(lake.close().await?)
}

mod conversions {
    use std::path::Path;

    use depot_core::{BoxError, Lake};
    use depot_ingest::{Formats, IngestOptions, ingest};

    async fn load_films(lake: &Lake, folder: &Path) -> Result<(), BoxError> {
        let mut formats = Formats::default();
        formats.register("colons", "csv", |from, to| {
            Ok(std::fs::write(to, std::fs::read_to_string(from)?.replace("::", ","))?)
        });

        // From colons to csv, to rows, to parquet. This blocks.
        formats.convert(&folder.join("films.colons"), &folder.join("films.parquet"))?;

        let mut options = IngestOptions::default();
        options.formats = formats;
        ingest(lake, &[folder.join("films.colons")], &"films".parse()?, &options).await?;
        Ok(())
    }

    pub async fn run(lake: &Lake, folder: &Path) -> Result<(), BoxError> {
        load_films(lake, folder).await
    }
}
