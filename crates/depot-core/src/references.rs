//! Pins, retention and settings: the commits that change what garbage collection keeps.

use async_trait::async_trait;
use depot_format::{
    Dataset, DatasetKind, DatasetName, Key, Pin, Record, Retention, Settings, Strength, Upkeep, check_label,
};

use crate::commit::{Operation, Staging};
use crate::error::Cause;
use crate::gc::charges::Held;
use crate::owners::{Right, new_holds};
use crate::{DatasetVersion, Lake, Result};

impl Lake {
    /// Gives a version a label that keeps it. A strong pin holds all its inputs too; a weak one keeps
    /// a derived version only while others hold its sources. Pinning again changes the strength.
    pub async fn pin(&self, version: &DatasetVersion, label: &str, strength: Strength) -> Result<Pin> {
        check_label(label)?;
        let held = (strength == Strength::Strong).then_some(Held::Version(version.dataset.id, version.version.number));
        self.require_room_to_hold(self.user(), held.as_slice()).await?;
        self.commit(AddPin { version: version.clone(), label: label.to_owned(), strength }).await
    }

    /// Removes one of this user's pins, on a dropped dataset too.
    pub async fn unpin(&self, name: &DatasetName, label: &str) -> Result<Pin> {
        check_label(label)?;
        self.commit(RemovePin { name: name.clone(), label: label.to_owned() }).await
    }

    /// Sets which versions a dataset retains.
    pub async fn retain(&self, name: &DatasetName, retention: Retention) -> Result<()> {
        self.line.refuse_unless_main("set retention")?;
        self.set_policy(name, move |dataset| {
            dataset.retention = retention;
            Ok(())
        })
        .await
        .map(drop)
    }

    /// Sets whether the retention of a derived dataset holds its inputs.
    pub async fn set_references(&self, name: &DatasetName, references: Strength) -> Result<()> {
        self.set_policy(name, move |dataset| {
            if dataset.kind != DatasetKind::Derived {
                return Err(Cause::NotDerived(dataset.name.clone()).into());
            }
            dataset.references = references;
            Ok(())
        })
        .await
        .map(drop)
    }

    /// Changes how maintenance treats a dataset, and gives the result. `change` may be called more than once, last
    /// under the commit lock, so what it leaves alone keeps the changes of others.
    pub async fn set_upkeep(
        &self,
        name: &DatasetName,
        change: impl Fn(&mut Upkeep) + Send + Sync + 'static,
    ) -> Result<Upkeep> {
        self.line.refuse_unless_main("set a policy")?;
        let changed = self.set_policy(name, move |dataset| {
            change(&mut dataset.upkeep);
            Ok(())
        });
        Ok(changed.await?.upkeep)
    }

    async fn set_policy(
        &self,
        name: &DatasetName,
        change: impl Fn(&mut Dataset) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Dataset> {
        let (view, policy) = (self.view().await?, SetPolicy { name: name.clone(), change: Box::new(change) });
        let before = view.dataset(name).await?.dataset;
        view.rights().await?.require(Right::Own, &before, "set the policy of")?;
        self.require_room_to_hold(&before.owner, &new_holds(Some(&before), &policy.applied_to(&before)?, &[])).await?;
        self.commit(policy).await
    }

    /// Changes one of the lake's [`Settings`].
    pub async fn configure(&self, name: &str, value: &str) -> Result<()> {
        self.require_operator("change a setting")?;
        self.line.refuse_unless_main("change a setting")?;
        Settings::default().set(name, value)?;
        self.shared.commit(Configure { name: name.to_owned(), value: value.to_owned() }).await
    }
}

struct AddPin {
    version: DatasetVersion,
    label: String,
    strength: Strength,
}

#[async_trait]
impl Operation for AddPin {
    type Output = Pin;

    async fn stage(&self, staging: &mut Staging<'_>) -> Result<Pin> {
        let (name, (dataset, version)) = (self.version.dataset.name.clone(), self.version.key());
        // Collection goes downstream first, so the inputs of a version that is still here are too.
        if staging.txn.version(dataset, version).await?.is_none_or(|found| found.retired.is_some()) {
            return Err(Cause::Collected(format!("{name}@{version}")).into());
        }
        let (holder, label) = (staging.user.to_string(), self.label.clone());
        staging.finder().require_readable(&self.version).await?;
        // The label would hide their own pin on a dropped dataset of this name, or be hidden by one.
        for earlier in
            staging.txn.bindings_named(staging.line.id(), &name).await?.iter().filter(|it| it.dataset != dataset)
        {
            if let Some(pin) = staging
                .txn
                .pins_of(earlier.dataset)
                .await?
                .iter()
                .find(|pin| pin.label == label && pin.holder == holder)
            {
                return Err(Cause::LabelTaken { name, label, version: pin.version }.into());
            }
        }
        match staging.txn.pins_of(dataset).await?.into_iter().find(|pin| pin.holder == holder && pin.label == label) {
            Some(pin) if pin.version != version => {
                return Err(Cause::LabelTaken { name, label, version: pin.version }.into());
            }
            Some(pin) if pin.strength == self.strength => return Ok(pin),
            _ => {}
        }
        let pin = Pin::new((dataset, version), holder, label, self.strength, staging.stamp);
        staging.adds_reference();
        staging.audit("pin", Some((&self.version.dataset, Some(version))), || {
            format!("{:?}, {}", pin.label, pin.strength)
        });
        staging.put(Record::Pin(pin.clone()));
        Ok(pin)
    }
}

struct RemovePin {
    name: DatasetName,
    label: String,
}

#[async_trait]
impl Operation for RemovePin {
    type Output = Pin;

    async fn stage(&self, staging: &mut Staging<'_>) -> Result<Pin> {
        let pin = staging.finder().pin(&self.name, &self.label).await?;
        if pin.holder != *staging.user {
            let Pin { label, holder, .. } = &pin;
            return Err(Cause::Forbidden(format!("the pin {label:?} on {} belongs to {holder}", self.name)).into());
        }
        let dataset = staging.finder().by_id(pin.dataset).await?.dataset;
        staging.audit("unpin", Some((&dataset, Some(pin.version))), || format!("{:?}", pin.label));
        staging.remove(Key::Pin { dataset: pin.dataset, holder: pin.holder.clone(), label: pin.label.clone() });
        Ok(pin)
    }
}

type PolicyChange = Box<dyn Fn(&mut Dataset) -> Result<()> + Send + Sync>;

struct SetPolicy {
    name: DatasetName,
    change: PolicyChange,
}

impl SetPolicy {
    fn applied_to(&self, before: &Dataset) -> Result<Dataset> {
        let mut dataset = before.clone();
        (self.change)(&mut dataset).map(|()| dataset)
    }
}

#[async_trait]
impl Operation for SetPolicy {
    type Output = Dataset;

    async fn stage(&self, staging: &mut Staging<'_>) -> Result<Dataset> {
        let before = staging.finder().dataset(&self.name).await?.dataset;
        staging.rights().await?.require(Right::Own, &before, "set the policy of")?;
        let dataset = self.applied_to(&before)?;
        refuse_scheduled_virtual(&dataset)?;
        if dataset != before {
            let detail = || format!("policy: retention {}, {} references", dataset.retention, dataset.references);
            staging.audit("change", Some((&dataset, None)), detail);
            staging.adds_reference();
            staging.put(Record::Dataset(dataset.clone()));
        }
        Ok(dataset)
    }
}

pub(crate) fn refuse_scheduled_virtual(dataset: &Dataset) -> Result<()> {
    if dataset.is_virtual && dataset.upkeep.max_staleness_millis.is_some() {
        let problem = format!("{} cannot be virtual and have a schedule, which stores its versions", dataset.name);
        return Err(Cause::Refused(problem).into());
    }
    Ok(())
}

struct Configure {
    name: String,
    value: String,
}

#[async_trait]
impl Operation for Configure {
    type Output = ();

    async fn stage(&self, staging: &mut Staging<'_>) -> Result<()> {
        let before = staging.state.settings.clone();
        let detail = || format!("{} is {}", self.name, self.value);
        // Turning the audit off is audited, and so is turning it on.
        staging.audit("configure", None, detail);
        staging.state.settings.set(&self.name, &self.value)?;
        if !before.audits() {
            staging.audit("configure", None, detail);
        }
        if staging.state.settings != before {
            staging.put(Record::Settings(staging.state.settings.clone()));
        }
        Ok(())
    }
}
