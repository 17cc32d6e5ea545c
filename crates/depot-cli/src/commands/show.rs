//! `depot show`.

use depot_core::{At, Content, Field, Selector};
use depot_datafusion::listings::Columns;

use crate::app::{App, count};
use crate::report::Result;

/// Show a dataset's columns, policy and transformation
#[derive(Debug, clap::Args)]
pub struct Args {
    name: String,
}

fn column(field: &Field) -> String {
    format!("{} {}{}", field.name, field.kind, if field.nullable { "" } else { " NOT NULL" })
}

pub async fn run(app: &App, args: Args) -> Result<()> {
    let (view, selector): (_, Selector) = (app.view().await?, args.name.parse()?);
    // A frozen dataset may have no version left, and still has a definition to show.
    let (dataset, version) = match selector.at {
        At::Newest => view.dataset(&selector.name).await.map(|it| (it.dataset, it.newest))?,
        _ => view.resolve(&selector).await.map(|it| ((*it.dataset).clone(), Some(it.version)))?,
    };
    let transformation = match version.as_ref().map_or(dataset.transformation, |it| it.transformation) {
        Some(id) => Some(view.transformation(id).await?),
        None => None,
    };
    let columns = match version.as_ref().and_then(|it| it.schema).or(transformation.as_ref().and_then(|it| it.output)) {
        Some(id) => view.schema(id).await?.fields.iter().map(column).collect(),
        None => Vec::new(),
    };
    let (version, transformation) = (version.as_ref(), transformation.as_deref());
    let stored = version.and_then(|it| it.stored());
    let inputs: Vec<String> = transformation.iter().flat_map(|it| &it.inputs).map(|it| it.name.to_string()).collect();
    let failure = version.and_then(|it| if let Content::Failed(reason) = &it.content { Some(reason) } else { None });
    let is_volatile = transformation.is_some_and(|it| it.volatile);

    let state = version.map_or("collected".to_owned(), |it| match &it.content {
        Content::Stored(stored) => format!("{}, {}", it.number, count(stored.rows, "row")),
        Content::Announced => format!("{}, announced", it.number),
        Content::Failed(reason) => format!("{}, failed: {reason}", it.number),
    });
    let lines = [
        ("Dataset", Some(format!("{} ({})", dataset.name, dataset.kind))),
        ("Owner", Some(dataset.owner.clone())),
        ("Version", Some(state)),
        ("Revision", version.filter(|it| it.revision > 0).map(|it| it.revision.to_string())),
        ("Frozen", dataset.frozen.clone()),
        ("Retention", Some(dataset.retention.to_string())),
        ("References", transformation.map(|_| dataset.references.to_string())),
        ("Columns", Some(columns.join("\n"))),
        ("Inputs", (!inputs.is_empty()).then(|| inputs.join("\n"))),
        ("Query", transformation.map(|it| it.source.clone())),
        ("Volatile", is_volatile.then(|| "yes, so it is never evicted".to_owned())),
        ("Engine", stored.and_then(|it| it.engine.clone())),
        ("Digest", version.and_then(|it| it.digest.clone())),
    ];
    let line = |(label, value): (&str, Option<String>)| {
        Some(format!("{label:<12}{}", value?.replace('\n', &format!("\n{:12}", ""))))
    };
    let rows = Columns::of(&[()])
        .text("dataset", |()| &dataset.name)
        .text("kind", |()| dataset.kind)
        .text("owner", |()| &dataset.owner)
        .maybe_int("version", |()| Some(version?.number.0))
        .maybe_int("revision", |()| Some(version?.revision))
        .maybe_int("rows", |()| Some(stored?.rows))
        .texts("columns", |()| columns.clone())
        .text("retention", |()| dataset.retention)
        .text("references", |()| dataset.references)
        .maybe_text("sql", |()| Some(&transformation?.source))
        .texts("inputs", |()| inputs.clone())
        .flag("volatile", |()| is_volatile)
        .maybe_text("frozen", |()| dataset.frozen.as_ref())
        .maybe_text("failure", |()| failure)
        .maybe_text("engine", |()| stored?.engine.as_ref())
        .maybe_text("digest", |()| version?.digest.as_ref())
        .finish()?;
    app.outcome(&lines.into_iter().filter_map(line).collect::<Vec<_>>().join("\n"), rows).await
}
