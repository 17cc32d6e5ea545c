//! Sharing a dataset, stating its licence, and giving it away. None of these makes a version.

use async_trait::async_trait;
use depot_format::{Dataset, DatasetId, DatasetKind, DatasetName, Grant, Input, OPERATOR, Record, check_word};

use super::{Right, Rights, named};
use crate::commit::{Operation, Staging};
use crate::error::Cause;
use crate::gc::charges::Held;
use crate::{Lake, Result};

/// How far a transfer has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transfer {
    /// It is done once the new owner makes the same call, since they will pay for it.
    Offered,
    /// The dataset has its new owner.
    Done,
}

enum Edit {
    Grant(String, Option<Grant>),
    Public,
    Licence(Option<String>),
    Give(String),
}

struct Share(DatasetName, Edit);

impl Lake {
    async fn edit_sharing(&self, name: &DatasetName, edit: Edit) -> Result<Dataset> {
        self.line.refuse_unless_main("change who has a dataset")?;
        self.commit(Share(name.clone(), edit)).await
    }

    /// Lets a user or an organization read or write a dataset, or with no grant, neither.
    pub async fn share(&self, name: &DatasetName, with: &str, grant: Option<Grant>) -> Result<Dataset> {
        self.edit_sharing(name, Edit::Grant(with.to_owned(), grant)).await
    }

    /// Lets every user read a dataset. That cannot be taken back.
    pub async fn make_public(&self, name: &DatasetName) -> Result<Dataset> {
        self.edit_sharing(name, Edit::Public).await
    }

    /// Sets or removes the terms on which a dataset may be used. Depot shows them, and does not enforce them.
    pub async fn set_licence(&self, name: &DatasetName, licence: Option<&str>) -> Result<Dataset> {
        licence.map(|text| check_word("licence", text)).transpose()?;
        self.edit_sharing(name, Edit::Licence(licence.map(str::to_owned))).await
    }

    /// Offers a dataset to another owner, or accepts it for them. An offer to its present owner withdraws any other.
    pub async fn transfer(&self, name: &DatasetName, to: &str) -> Result<Transfer> {
        let to = DatasetName::user_part(to)?;
        let view = self.view().await?;
        let (dataset, rights) = (view.dataset(name).await?.dataset, view.rights().await?);
        if dataset.owner != to && step(&rights, &dataset, &to)? == Transfer::Done {
            let is_holding = super::quota::holds_inputs(&dataset) || dataset.kind != DatasetKind::Derived;
            self.require_room_to_hold(&to, is_holding.then_some(Held::Retained(dataset.id)).as_slice()).await?;
        }
        if self.edit_sharing(name, Edit::Give(to.clone())).await?.owner != to {
            return Ok(Transfer::Offered);
        }
        self.measure().await.map(|()| Transfer::Done)
    }
}

/// What a call by this user does.
fn step(rights: &Rights, dataset: &Dataset, to: &str) -> Result<Transfer> {
    let Dataset { name, owner, sharing, .. } = dataset;
    match (rights.administers(owner), rights.acts_for(to)) {
        (true, true) => Ok(Transfer::Done),
        (true, false) => Ok(Transfer::Offered),
        (false, true) if sharing.offered_to.as_deref() == Some(to) => Ok(Transfer::Done),
        _ if rights.acts_for(owner) => {
            Err(Cause::Forbidden(format!("only an admin of {owner} may give {name} away")).into())
        }
        _ => Err(Cause::Forbidden(format!("{name} belongs to {owner}, who has not offered it to you")).into()),
    }
}

/// Refuses inputs that not everyone may read, for a dataset that is public or is to be.
pub(crate) async fn require_public(staging: &mut Staging<'_>, name: &DatasetName, inputs: &[Input]) -> Result<()> {
    for input in inputs {
        if !is_public(staging, input.dataset).await? {
            return Err(Cause::Refused(format!("{name} cannot be public while its input {} is not", input.name)).into());
        }
    }
    Ok(())
}

async fn is_public(staging: &mut Staging<'_>, id: DatasetId) -> Result<bool> {
    Ok(staging.dataset(id).await?.is_some_and(|it| it.sharing.public))
}

#[async_trait]
impl Operation for Share {
    type Output = Dataset;

    async fn stage(&self, staging: &mut Staging<'_>) -> Result<Dataset> {
        let (before, rights) = (staging.finder().dataset(&self.0).await?.dataset, staging.rights().await?);
        let (name, mut dataset) = (&self.0, before.clone());
        if !matches!(self.1, Edit::Give(_)) {
            rights.require(Right::Own, &dataset, "set the terms of")?;
        }
        let (action, detail) = match &self.1 {
            Edit::Grant(_, Some(Grant::Write)) if dataset.kind == DatasetKind::Derived => {
                return Err(
                    Cause::Refused(format!("{name} is derived, so nobody writes to it; share it for reading")).into()
                );
            }
            Edit::Grant(who, grant) => {
                let who = named(staging.txn, who, None).await?.name;
                let detail = grant.map_or(format!("with {who}"), |grant| format!("with {who}, to {grant}"));
                dataset.sharing.offered_to.take_if(|offered| grant.is_none() && *offered == who);
                match grant {
                    Some(grant) => dataset.sharing.with.insert(who, *grant),
                    None => dataset.sharing.with.remove(&who),
                };
                (if grant.is_some() { "share" } else { "unshare" }, detail)
            }
            Edit::Public => {
                if let Some(id) = dataset.transformation {
                    let transformation = staging.transformation(id).await?;
                    require_public(staging, name, &transformation.inputs).await?;
                }
                dataset.sharing.public = true;
                ("share", "with everyone".to_owned())
            }
            Edit::Licence(licence) => {
                dataset.licence.clone_from(licence);
                ("change", format!("the licence is {}", licence.as_deref().unwrap_or("not stated")))
            }
            Edit::Give(to) => {
                if to != OPERATOR {
                    named(staging.txn, to, None).await?;
                }
                if step(&rights, &dataset, to)? == Transfer::Offered {
                    dataset.sharing.offered_to = Some(to.clone());
                    ("offer", format!("to {to}"))
                } else {
                    dataset.sharing.with.remove(to);
                    (dataset.owner, dataset.sharing.offered_to) = (to.clone(), None);
                    ("transfer", format!("from {} to {to}", before.owner))
                }
            }
        };
        if dataset != before {
            staging.audit(action, Some((&dataset, None)), || detail);
            staging.put(Record::Dataset(dataset.clone()));
        }
        Ok(dataset)
    }
}
