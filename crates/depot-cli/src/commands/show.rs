//! `depot show`.

use depot_core::{Content, Language};
use depot_datafusion::listings::{self, Details};

use crate::app::{App, count};
use crate::report::Result;

/// Show a dataset's columns, policy and transformation
#[derive(Debug, clap::Args)]
pub struct Args {
    name: String,
}

pub async fn run(app: &App, args: Args) -> Result<()> {
    let details = Details::of(&app.view().await?, &args.name.parse()?).await?;
    let (dataset, schema) = (&details.dataset, &details.schema);
    let (version, transformation) = (details.version.as_ref(), details.transformation.as_deref());
    let stored = version.and_then(|it| it.stored());
    let is_volatile = transformation.is_some_and(|it| it.volatile);
    let joined = |items: Vec<String>, separator: &str| (!items.is_empty()).then(|| items.join(separator));

    let state = version.map_or("collected".to_owned(), |it| match &it.content {
        Content::Stored(_) if details.format.is_some() => it.number.to_string(),
        Content::Stored(stored) => format!("{}, {}", it.number, count(stored.rows, "row")),
        Content::Announced => format!("{}, announced", it.number),
        Content::Failed(reason) => format!("{}, failed: {reason}", it.number),
    });
    let lines = [
        ("Dataset", Some(format!("{} ({})", dataset.name, dataset.kind))),
        ("Comment", dataset.comment.clone()),
        ("Owner", Some(dataset.owner.clone())),
        ("Version", Some(state)),
        ("Format", details.format.clone()),
        ("Revision", version.filter(|it| it.revision > 0).map(|it| it.revision.to_string())),
        ("Frozen", dataset.frozen.clone()),
        ("Retention", Some(dataset.retention.to_string())),
        ("References", transformation.map(|_| dataset.references.to_string())),
        ("Compaction", dataset.upkeep.manual_compaction.then(|| "manual".to_owned())),
        ("Evict after", details.evict_after()),
        ("Staleness", details.max_staleness().map(|it| format!("at most {it}"))),
        ("Columns", joined(details.columns(), "\n")),
        ("Constraints", joined(details.constraints(), "\n")),
        ("Partitioned", joined(schema.partitioning_texts(), ", ")),
        ("Sorted", joined(schema.sort_texts(), ", ")),
        ("Compression", schema.compression.map(|it| it.to_string())),
        ("Bloom", joined(details.bloom_filters(), ", ")),
        ("Sources", joined(details.sources(), "\n")),
        ("Reading", joined(details.reading(), " ")),
        ("Inputs", joined(details.inputs(), "\n")),
        ("Query", details.source(Language::Sql).cloned()),
        ("Script", details.source(Language::Python).map(|it| it.trim_end().to_owned())),
        ("Packages", joined(details.packages().chunks(4).map(|line| line.join(" ")).collect(), "\n")),
        ("Pipeline", dataset.pipeline.clone()),
        ("Volatile", is_volatile.then(|| "yes, so it is never evicted".to_owned())),
        ("Engine", stored.and_then(|it| it.engine.clone())),
        ("Digest", version.and_then(|it| it.digest.clone())),
        ("Base", stored.and_then(|it| it.base).map(|base| format!("version {base}"))),
        ("Log", version.and_then(|it| Some(it.log.as_ref()?.trim_end().to_owned()))),
    ];
    let line = |(label, value): (&str, Option<String>)| {
        Some(format!("{label:<12}{}", value?.replace('\n', &format!("\n{:12}", ""))))
    };
    let rows = listings::details(std::slice::from_ref(&details))?;
    app.outcome(&lines.into_iter().filter_map(line).collect::<Vec<_>>().join("\n"), rows).await
}
