//! Owners: who there is, what each may do, and what each pays for.

mod audit;
mod quota;
mod rights;
mod sharing;
mod tokens;
mod usage;

use async_trait::async_trait;
use depot_catalog::Txn;
use depot_format::{DatasetName, Namespace, OPERATOR, Owner, OwnerKind, Quota, Record, Role};

pub use self::audit::AuditFilter;
pub(crate) use self::quota::{Bill, Stopwatch, new_holds};
pub use self::rights::{Right, Rights};
pub(crate) use self::rights::{barred, require_operator};
pub use self::sharing::Transfer;
pub(crate) use self::sharing::require_public;
pub use self::tokens::AccessToken;
pub use self::usage::{Charge, Usage};
use crate::branch::Line;
use crate::commit::{Operation, Staging};
use crate::error::Cause;
use crate::{Lake, Result, View};

async fn named(txn: &mut Txn, name: &str, kind: Option<OwnerKind>) -> Result<Owner> {
    let what = match kind {
        Some(OwnerKind::User) => "user",
        Some(_) => "organization",
        None => "user or organization",
    };
    let found = txn.owner(&DatasetName::user_part(name)?).await?.filter(|it| kind.is_none_or(|kind| kind == it.kind));
    Ok(found.ok_or_else(|| Cause::NoOwner { what, name: name.to_owned() })?)
}

pub(crate) async fn user_named(txn: &mut Txn, name: &str) -> Result<Owner> {
    named(txn, name, Some(OwnerKind::User)).await
}

impl Lake {
    /// The same handle with the rights and the quota of a user. It shares this one's lease, and closes with it.
    pub async fn as_user(&self, name: &str) -> Result<Lake> {
        self.require_operator("act as another user")?;
        match DatasetName::user_part(name)?.as_str() {
            OPERATOR => Ok(self.clone()),
            _ if self.line.fork().is_some() => {
                Err(Cause::Forbidden("only the operator may use a branch".into()).into())
            }
            name => Ok(self.acting_as(&user_named(&mut self.shared.catalog.read().await?, name).await?.name)),
        }
    }

    pub(crate) fn acting_as(&self, owner: &str) -> Lake {
        let mut lake = self.clone();
        lake.user = owner.into();
        lake
    }

    /// Whether this handle acts as the operator, who has every right.
    pub fn is_operator(&self) -> bool {
        self.user() == OPERATOR
    }

    /// Refuses any other user, saying that only the operator may do `action`.
    #[doc(hidden)]
    pub fn require_operator(&self, action: &str) -> Result<()> {
        require_operator(self.user(), action)
    }

    /// Commits what all branches share.
    pub(crate) async fn commit_on_main<O: Operation>(&self, operation: O) -> Result<O::Output> {
        self.on(Line::default()).commit(operation).await
    }

    /// Adds a user or an organization, with a namespace of the same name.
    pub async fn add_owner(&self, name: &str, kind: OwnerKind) -> Result<Owner> {
        self.require_operator("add a user or an organization")?;
        self.commit_on_main(Add(DatasetName::user_part(name)?, kind)).await
    }

    /// Gives a user a role in an organization, or with none takes them out of it.
    pub async fn set_member(&self, organization: &str, user: &str, role: Option<Role>) -> Result<()> {
        self.commit_on_main(SetMember { organization: organization.to_owned(), user: user.to_owned(), role }).await
    }

    /// Sets an owner's limits. What is stored stays, even beyond them.
    pub async fn set_quota(&self, owner: &str, quota: Quota) -> Result<()> {
        self.require_operator("set a quota")?;
        self.commit_on_main(SetQuota(owner.to_owned(), quota)).await?;
        self.measure().await
    }
}

impl View {
    /// The users and the organizations, by name. Of others, the user sees no quota, and only the organizations that
    /// they have in common.
    pub async fn owners(&self) -> Result<Vec<Owner>> {
        let (mut owners, rights) = (self.connect().await?.owners().await?, self.rights().await?);
        for owner in owners.iter_mut().filter(|it| !rights.acts_for(&it.name)) {
            owner.quota = Quota::default();
            owner.organizations.retain(|name, _| rights.acts_for(name));
        }
        owners.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(owners)
    }
}

struct Add(String, OwnerKind);

#[async_trait]
impl Operation for Add {
    type Output = Owner;

    async fn stage(&self, staging: &mut Staging<'_>) -> Result<Owner> {
        let Self(name, kind) = self;
        if name == OPERATOR
            || depot_format::RESERVED_NAMESPACES.contains(&name.as_str())
            || staging.txn.owner(name).await?.is_some()
        {
            return Err(Cause::OwnerExists(name.clone()).into());
        }
        if staging.txn.namespace(name).await?.is_some() {
            return Err(Cause::NamespaceExists(name.clone()).into());
        }
        if !staging.state.settings.audits() && staging.txn.owners().await?.is_empty() {
            staging.state.settings.set("audit", "on")?;
            staging.put(Record::Settings(staging.state.settings.clone()));
        }
        let owner = Owner::new(name, *kind, staging.stamp);
        staging.audit("add", None, || format!("the {kind} {name}"));
        staging.put(Record::Namespace(Namespace::new(name, name)));
        staging.put(Record::Owner(owner.clone()));
        Ok(owner)
    }
}

struct SetMember {
    organization: String,
    user: String,
    role: Option<Role>,
}

#[async_trait]
impl Operation for SetMember {
    type Output = ();

    async fn stage(&self, staging: &mut Staging<'_>) -> Result<()> {
        let organization = named(staging.txn, &self.organization, Some(OwnerKind::Organization)).await?.name;
        let mut user = user_named(staging.txn, &self.user).await?;
        let is_leaving = self.role.is_none() && user.name == *staging.user;
        if !is_leaving && !staging.rights().await?.administers(&organization) {
            return Err(Cause::Forbidden(format!("only an admin of {organization} may choose its members")).into());
        }
        let before = match self.role {
            Some(role) => user.organizations.insert(organization.clone(), role),
            None => user.organizations.remove(&organization),
        };
        if before != self.role {
            let role = self.role.map_or("no member".to_owned(), |role| role.to_string());
            staging.audit("member", None, || format!("{} is {role} of {organization}", user.name));
            staging.put(Record::Owner(user));
        }
        Ok(())
    }
}

struct SetQuota(String, Quota);

#[async_trait]
impl Operation for SetQuota {
    type Output = ();

    async fn stage(&self, staging: &mut Staging<'_>) -> Result<()> {
        let mut owner = named(staging.txn, &self.0, None).await?;
        if std::mem::replace(&mut owner.quota, self.1) != self.1 {
            let limit = |most: Option<u64>, unit: &str| most.map_or("any".to_owned(), |most| format!("{most} {unit}"));
            let (storage, compute) = (limit(self.1.storage_bytes, "bytes"), limit(self.1.compute_millis, "ms"));
            staging.audit("quota", None, || format!("{}: storage {storage}, compute {compute}", owner.name));
            staging.put(Record::Owner(owner));
        }
        Ok(())
    }
}
