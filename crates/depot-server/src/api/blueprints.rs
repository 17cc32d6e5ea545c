//! Blueprints.

use depot_core::Selector;
use depot_datafusion::listings::{Columns, Details, products, visible_origin};
use depot_datafusion::{BlueprintChange, BlueprintStart, Output};

use super::words::describe;
use super::{Call, Failure, Outcome, Reply, Result};

fn change(call: &Call, start: BlueprintStart) -> BlueprintChange {
    let mut change = BlueprintChange::default();
    (change.start, change.text, change.arguments) = (start, call.maybe("text").map(str::to_owned), call.texts("set"));
    (change.stores_steps, change.cascade) = (call.maybe_flag("store_steps"), call.flag("cascade"));
    change
}

pub(super) async fn list(call: Call) -> Result<Reply> {
    let view = call.view().await?;
    Reply::listing(products::blueprints(&Details::all(&view).await?)?)
}

pub(super) async fn show(call: Call) -> Result<Reply> {
    let (view, version) = call.version().await?;
    let transformation = view.recipe(&version).await?.transformation;
    let record = transformation.blueprint.as_ref().ok_or_else(|| format!("{version} is not defined by a blueprint"))?;
    let arguments: Vec<String> = record.arguments.iter().map(|(name, value)| format!("{name}={value}")).collect();
    let origin = visible_origin(&view, record).await?;
    let rows = Columns::of(&[()])
        .text("dataset", |()| &version.dataset.name)
        .int("version", |()| version.version.number.0)
        .text("text", |()| &record.text)
        .texts("arguments", |()| arguments.clone())
        .maybe_text("origin", |()| origin.as_ref())
        .flag("store_steps", |()| record.stores_steps)
        .text("sql", |()| &transformation.source);
    let mut outcome = Outcome::new(record.text.trim_end(), Some(rows.finish()?));
    outcome.notes.extend(origin.iter().map(|origin| format!("Forked from {origin}")));
    outcome.notes.extend((!arguments.is_empty()).then(|| format!("With {}", arguments.join(", "))));
    outcome.more.insert("text".to_owned(), record.text.clone().into());
    Ok(Reply::Done(outcome))
}

pub(super) async fn add(call: Call) -> Result<Reply> {
    let start = match (call.maybe("fork"), call.maybe("text")) {
        (Some(origin), _) => BlueprintStart::Fork(origin.parse()?),
        (None, Some(_)) => BlueprintStart::New,
        (None, None) => return Err(Failure::invalid("give the field text, or fork").into()),
    };
    save(&call, start).await
}

pub(super) async fn edit(call: Call) -> Result<Reply> {
    save(&call, BlueprintStart::Own).await
}

async fn save(call: &Call, start: BlueprintStart) -> Result<Reply> {
    let (name, mut session) = (call.name()?, call.session());
    session.set_commit_options(call.commit_options());
    let committed = session.save_blueprint(&name, &change(call, start)).await?;
    let rows = Columns::of(&committed.datasets).text("dataset", |it| &it.name).int("version", |it| it.version.0);
    Ok(Reply::Done(Outcome::new(describe(&committed), Some(rows.finish()?)).with_commit(&committed)))
}

pub(super) async fn run(call: Call) -> Result<Reply> {
    let (view, mut session) = (call.view().await?, call.session());
    let selector: Option<Selector> = call.maybe("name").map(str::parse).transpose()?;
    if selector.is_some() == call.maybe("text").is_some() {
        return Err(Failure::invalid("give exactly one of the fields name and text").into());
    }
    let change = change(&call, selector.map_or(BlueprintStart::New, BlueprintStart::Fork));
    let (record, version) = change.applied(&view, None).await?;
    // As it stands, a blueprint is its product, whose steps may be stored.
    if let Some(version) = version.filter(|_| change.arguments.is_empty()) {
        let query =
            format!("SELECT * FROM {} AT (VERSION => {})", version.dataset.name.quoted(), version.version.number);
        if let Output::Rows(rows) = session.execute(&query).await? {
            return Ok(Reply::Rows(rows));
        }
    }
    Ok(Reply::Rows(session.run_blueprint(&record).await?))
}
