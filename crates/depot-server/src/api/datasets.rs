//! The listings of datasets, and following one.

use arrow::array::{AsArray, BooleanArray};
use arrow::compute::filter_record_batch;
use depot_datafusion::FollowOptions;
use depot_datafusion::listings::{self, Details};
use depot_datafusion::provenance::column_edges;

use super::{Call, Feed, Reply, Result};

pub(super) async fn list(call: Call) -> Result<Reply> {
    let (view, search) = (call.view().await?, call.text("search").to_lowercase());
    let all = listings::datasets(&view).await?;
    if search.trim().is_empty() {
        return Reply::listing(all);
    }
    let mut found = Details::all(&view).await?;
    found.retain(|Details { dataset, schema, .. }| {
        let columns = schema.fields.iter().flat_map(|field| [Some(&field.name), field.comment.as_ref()]);
        let texts =
            [dataset.comment.as_ref(), dataset.licence.as_ref(), Some(&dataset.owner)].into_iter().chain(columns);
        let text = texts.flatten().fold(dataset.name.to_string(), |text, more| text + " " + more).to_lowercase();
        search.split_whitespace().all(|word| text.contains(word))
    });
    let names: std::collections::HashSet<String> = found.iter().map(|it| it.dataset.name.to_string()).collect();
    let is_found: BooleanArray =
        all.column(0).as_string::<i32>().iter().map(|name| Some(names.contains(name?))).collect();
    Reply::listing(filter_record_batch(&all, &is_found)?)
}

pub(super) async fn versions(call: Call) -> Result<Reply> {
    let (view, name) = (call.view().await?, call.name()?);
    Reply::listing(listings::versions(&view, &name).await?)
}

pub(super) async fn pins(call: Call) -> Result<Reply> {
    let view = call.view().await?;
    Reply::listing(listings::pins(&view).await?)
}

pub(super) async fn sources(call: Call) -> Result<Reply> {
    let (view, version) = call.version().await?;
    Reply::listing(listings::sources(&view.sources(&version).await?)?)
}

pub(super) async fn lineage(call: Call) -> Result<Reply> {
    let (view, root) = call.version().await?;
    if call.flag("sources") {
        return Reply::listing(listings::origins(&view.source_lineage(&root).await?)?);
    }
    let edges = if call.flag("downstream") { view.downstream(&root).await? } else { view.upstream(&root).await? };
    match call.flag("columns") {
        true => Reply::listing(listings::column_lineage(&column_edges(&view, &edges).await?)?),
        false => Reply::listing(listings::lineage(&edges)?),
    }
}

pub(super) async fn follow(call: Call) -> Result<Reply> {
    let (name, session, mut options) = (call.name()?, call.session(), FollowOptions::default());
    options.after = call.maybe("after").map(str::parse).transpose()?;
    (options.changes_only, options.once, options.restate) =
        (call.flag("changes_only"), call.flag("once"), call.flag("restate"));
    Ok(Reply::Feed(Feed { following: session.follow(&name, options).await?, as_arrow: call.flag("arrow") }))
}
