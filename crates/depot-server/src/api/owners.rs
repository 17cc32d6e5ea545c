//! Users, organizations, tokens, sharing and accounts.

use std::time::Duration;

use arrow::compute::kernels::cast_utils::string_to_timestamp_nanos;
use depot_core::units::{format_duration, format_size, parse_duration, parse_size};
use depot_core::{AuditFilter, Grant, OwnerKind, Role, Timestamp, Transfer};
use depot_datafusion::listings::{Columns, owners as listings};

use super::{Call, Failure, Outcome, Reply, Result};

const TOKEN_LIFE: Duration = Duration::from_secs(90 * 86_400);
const MOST_EVENTS: u64 = 100_000;

pub(super) async fn me(call: Call) -> Result<Reply> {
    let (view, user) = (call.view().await?, call.lake.user());
    let (rights, mut namespaces) = (view.rights().await?, view.namespaces().await?);
    namespaces.retain(|it| rights.acts_for(&it.owner));
    let rows = Columns::of(&[()])
        .text("user", |()| user)
        .texts("namespaces", |()| namespaces.iter().map(|it| it.name.clone()).collect())
        .finish()?;
    Reply::said(user, Some(rows))
}

pub(super) async fn users(call: Call) -> Result<Reply> {
    let view = call.view().await?;
    Reply::listing(listings::users(&view.owners().await?)?)
}

pub(super) async fn organizations(call: Call) -> Result<Reply> {
    let view = call.view().await?;
    Reply::listing(listings::organizations(&view.owners().await?)?)
}

async fn add(call: Call, field: &str, kind: OwnerKind) -> Result<Reply> {
    let name = call.lake.add_owner(call.text(field), kind).await?.name;
    Reply::said(format!("Added the {kind} {name}, with the namespace {name}"), None)
}

pub(super) async fn add_user(call: Call) -> Result<Reply> {
    add(call, "user", OwnerKind::User).await
}

pub(super) async fn add_organization(call: Call) -> Result<Reply> {
    add(call, "organization", OwnerKind::Organization).await
}

pub(super) async fn set_member(call: Call) -> Result<Reply> {
    let (organization, user) = (call.text("organization"), call.text("user"));
    let (role, words) = if call.flag("admin") { (Role::Admin, "an admin") } else { (Role::Member, "a member") };
    call.lake.set_member(organization, user, Some(role)).await?;
    Reply::said(format!("{user} is {words} of {organization}"), None)
}

pub(super) async fn remove_member(call: Call) -> Result<Reply> {
    let (organization, user) = (call.text("organization"), call.text("user"));
    call.lake.set_member(organization, user, None).await?;
    Reply::said(format!("{user} is no member of {organization}"), None)
}

pub(super) async fn tokens(call: Call) -> Result<Reply> {
    Reply::listing(listings::tokens(&call.lake.tokens().await?)?)
}

pub(super) async fn create_token(call: Call) -> Result<Reply> {
    let (user, asked) = (call.maybe("user").unwrap_or(call.lake.user()), call.duration("expires")?);
    let mut life = asked.unwrap_or(TOKEN_LIFE);
    // Otherwise a token could be renewed for ever by whoever has it.
    if let Some(secret) = call.served.as_ref().and_then(|it| it.token.as_ref()).filter(|_| !call.lake.is_operator())
        && let Some(own) = call.lake.tokens().await?.into_iter().find(|it| secret.contains(&it.id))
    {
        let left = Duration::from_secs(u64::try_from((own.expires.0 - call.lake.now().0) / 1_000_000).unwrap_or(0));
        if asked.is_some_and(|asked| asked > left) {
            let refusal = format!("a token cannot outlast the one that asks for it, which expires at {}", own.expires);
            return Err(Failure::new("Forbidden", refusal).with_hint("ask the operator for a longer one").into());
        }
        life = life.min(left);
    }
    let (token, secret) = call.lake.create_token(user, call.maybe("label"), life).await?;
    let rows = Columns::of(std::slice::from_ref(&token)).text("token", |_| &secret).text("id", |it| &it.id);
    let rows = rows.text("user", |it| &it.user).time("expires", |it| it.expires).finish()?;
    let note = format!("This token of {} lasts until {}, and is not shown again", token.user, token.expires);
    Ok(Reply::Done(Outcome { notes: vec![note], ..Outcome::new(secret, Some(rows)) }))
}

pub(super) async fn revoke_token(call: Call) -> Result<Reply> {
    let token = call.lake.revoke_token(call.text("id")).await?;
    Reply::said(format!("Revoked the token {} of {}", token.id, token.user), None)
}

pub(super) async fn shares(call: Call) -> Result<Reply> {
    let (view, name) = (call.view().await?, call.name()?);
    let dataset = view.dataset(&name).await?.dataset;
    if !view.rights().await?.acts_for(&dataset.owner) {
        return Err(Failure::new("Forbidden", format!("only {} may see who has {name}", dataset.owner)).into());
    }
    Reply::listing(listings::shares(&[dataset])?)
}

pub(super) async fn share(call: Call) -> Result<Reply> {
    let (name, with, lake, mut lines) = (call.name()?, call.list("with"), &call.lake, Vec::new());
    if with.is_empty() && (call.flag("write") || !call.flag("public") && call.maybe("licence").is_none()) {
        return Err(Failure::invalid("say whom to share it with, or make it public, or give a licence").into());
    }
    // So that a wrong name changes nothing.
    let view = call.view().await?;
    let known = view.owners().await?;
    if let Some(unknown) = with.iter().find(|who| known.iter().all(|it| it.name != who.to_lowercase())) {
        return Err(Failure::new("NotFound", format!("there is no user or organization {unknown:?}")).into());
    }
    if let Some(licence) = call.maybe("licence") {
        let licence = lake.set_licence(&name, Some(licence).filter(|it| !it.is_empty())).await?.licence;
        lines.push(format!("The licence of {name} is {}", licence.as_deref().unwrap_or("not stated")));
    }
    let grant = if call.flag("write") { Grant::Write } else { Grant::Read };
    for who in &with {
        lake.share(&name, who, Some(grant)).await?;
        lines.push(format!("Shared {name} with {who}, to {grant}"));
    }
    // Last, since it cannot be taken back.
    if call.flag("public") {
        lake.make_public(&name).await?;
        lines.push(format!("{name} is public, for good"));
    }
    let mut outcome = Outcome::new(lines.join("\n"), None);
    if !with.is_empty() && view.dataset(&name).await?.dataset.transformation.is_some() {
        outcome.notes.push("Note: they can read it only while they can read all its inputs".to_owned());
    }
    Ok(Reply::Done(outcome))
}

pub(super) async fn unshare(call: Call) -> Result<Reply> {
    let (name, who) = (call.name()?, call.text("with"));
    let dataset = call.lake.share(&name, who, None).await?;
    let view = call.view().await?;
    let organizations = view.owners().await?.into_iter().filter(|it| it.kind == OwnerKind::Organization);
    let having: Vec<_> = organizations
        .map(|it| it.name)
        .filter(|it| *it == dataset.owner || dataset.sharing.with.contains_key(it))
        .collect();
    let notes = match dataset.sharing.public {
        true => Some("Note: it is public, so every user can still read it".to_owned()),
        false => {
            (!having.is_empty()).then(|| format!("Note: the members of {} can still read it", having.join(" and ")))
        }
    };
    Ok(Reply::Done(Outcome {
        notes: Vec::from_iter(notes),
        ..Outcome::new(format!("Stopped sharing {name} with {who}"), None)
    }))
}

pub(super) async fn transfer(call: Call) -> Result<Reply> {
    let (name, to) = (call.name()?, call.text("to"));
    match call.lake.transfer(&name, to).await? {
        Transfer::Done => Reply::said(format!("{name} belongs to {to}"), None),
        _ => Reply::said(format!("Offered {name} to {to}, who accepts with `depot transfer {name} --to {to}`"), None),
    }
}

pub(super) async fn quota(call: Call) -> Result<Reply> {
    let (view, name) = (call.view().await?, call.text("owner").to_lowercase());
    let mut quota = view.owners().await?.into_iter().find(|it| it.name == name).map(|it| it.quota).unwrap_or_default();
    if let Some(size) = call.maybe("storage") {
        quota.storage_bytes = (size != "none").then(|| parse_size(size)).transpose()?;
    }
    if let Some(time) = call.maybe("compute") {
        quota.set_compute((time != "none").then(|| parse_duration(time)).transpose()?);
    }
    call.lake.set_quota(&name, quota).await?;
    let storage = quota.storage_bytes.map_or("any amount".to_owned(), format_size);
    let compute = quota.compute().map_or("any time".to_owned(), |it| format!("{} in 30 days", format_duration(it)));
    Reply::said(format!("{name} may store {storage}, and compute for {compute}"), None)
}

pub(super) async fn usage(call: Call) -> Result<Reply> {
    let view = call.view().await?;
    let usage = view.usage().await?;
    Reply::listing(if call.flag("explain") { listings::charges(&usage)? } else { listings::usage(&usage)? })
}

fn moment(call: &Call, field: &str) -> Result<Option<Timestamp>> {
    let Some(text) = call.maybe(field) else { return Ok(None) };
    match (parse_duration(text), string_to_timestamp_nanos(text)) {
        (Ok(ago), _) => Ok(Some(call.lake.now().minus(ago))),
        (_, Ok(nanos)) => Ok(Some(Timestamp(nanos.div_euclid(1000)))),
        _ => Err(Failure::invalid(format!(
            "{text:?} is neither a duration such as 7d nor a time such as 2030-01-31T09:00:00Z"
        ))
        .into()),
    }
}

pub(super) async fn audit(call: Call) -> Result<Reply> {
    let (view, mut filter) = (call.view().await?, AuditFilter::default());
    (filter.dataset, filter.actor) =
        (call.maybe("dataset").map(str::parse).transpose()?, call.maybe("actor").map(str::to_owned));
    (filter.since, filter.before) = (moment(&call, "since")?, moment(&call, "before")?);
    filter.limit = call.count("limit").unwrap_or(filter.limit).min(MOST_EVENTS);
    Reply::listing(listings::audit(&view.audit(&filter).await?)?)
}
