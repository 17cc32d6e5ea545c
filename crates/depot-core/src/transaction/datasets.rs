//! Making, naming and dropping namespaces and datasets.

use std::sync::Arc;
use std::time::Duration;

use depot_format::{DEFAULT_NAMESPACE, Dataset, DatasetId, DatasetKind, DatasetName, Language, Schema, Strength};

use super::draft::Base;
use super::{Definition, Delivery, Dependents, Draft, IfExists, Transaction};
use crate::constraints::Check;
use crate::error::Cause;
use crate::expressions::ColumnDefault;
use crate::owners::Right;
use crate::{Listing, Result};

impl Transaction {
    /// Whether a namespace exists, counting those that this transaction has made or dropped.
    pub async fn has_namespace(&self, name: &str) -> Result<bool> {
        let name = DatasetName::namespace_part(name)?;
        let is_stored = self.view.connect().await?.namespace(&name).await?.is_some();
        Ok(self.work.new_namespaces.contains(&name) || is_stored && !self.work.dropped_namespaces.contains(&name))
    }

    /// Makes a namespace. All branches share their namespaces.
    pub async fn create_namespace(&mut self, name: &str) -> Result<()> {
        self.view.shared().check_writable()?;
        let name = DatasetName::namespace_part(name)?;
        if depot_format::RESERVED_NAMESPACES.contains(&name.as_str()) {
            return Err(Cause::NamespaceReserved(name).into());
        }
        if self.has_namespace(&name).await? {
            return Err(Cause::NamespaceExists(name).into());
        }
        self.own_namespace(&name).await?;
        if self.work.dropped_namespaces.extract_if(.., |dropped| *dropped == name).count() == 0 {
            self.work.new_namespaces.push(name);
        }
        Ok(())
    }

    /// Drops a namespace, which must be empty on every branch by the time of the commit.
    pub async fn drop_namespace(&mut self, name: &str) -> Result<()> {
        self.view.shared().check_writable()?;
        self.view.line().refuse_unless_main("drop a namespace")?;
        let name = DatasetName::namespace_part(name)?;
        if name == DEFAULT_NAMESPACE {
            return Err(Cause::NamespaceReserved(name).into());
        }
        if !self.has_namespace(&name).await? {
            return Err(Cause::NoNamespace(name).into());
        }
        self.own_namespace(&name).await?;
        if self.work.new_namespaces.extract_if(.., |new| *new == name).count() == 0 {
            self.work.dropped_namespaces.push(name);
        }
        Ok(())
    }

    pub(super) async fn draft_of(&self, listing: Listing) -> Result<Draft> {
        let schema = self.view.shape(&listing).await?;
        Ok(Draft::new(listing.dataset.clone(), Some(Base { listing, schema: schema.clone() }), schema.as_ref().clone()))
    }

    /// The draft of the dataset with this name, or a new one that [`Transaction::keep`] has yet to be given.
    async fn find(&self, name: &DatasetName) -> Result<Option<Arc<Draft>>> {
        self.view.shared().check_writable()?;
        if let Some(draft) = self.work.named(name) {
            return Ok(Some(draft.clone()));
        }
        match self.view.find(name).await?.filter(|found| !self.work.has_touched(found.dataset.id)) {
            Some(listing) => Ok(Some(Arc::new(self.draft_of(listing).await?))),
            None => Ok(None),
        }
    }

    /// A dataset that the user owns.
    pub(super) async fn existing(&self, name: &DatasetName) -> Result<Draft> {
        let draft = self.find(name).await?.ok_or_else(|| Cause::NoDataset(name.clone()))?;
        self.view.rights().await?.require(Right::Own, &draft.dataset, "change or drop")?;
        Ok(Arc::unwrap_or_clone(draft))
    }

    pub(super) async fn table(&mut self, name: &DatasetName) -> Result<Arc<Draft>> {
        let draft = self.source(name).await?;
        if draft.dataset.kind == DatasetKind::Raw { Err(Cause::IsRaw(name.clone()).into()) } else { Ok(draft) }
    }

    /// A table or a raw dataset.
    pub(super) async fn source(&mut self, name: &DatasetName) -> Result<Arc<Draft>> {
        let draft = self.find(name).await?.ok_or_else(|| Cause::NoDataset(name.clone()))?;
        if draft.dataset.kind == DatasetKind::Derived {
            return Err(Cause::IsDerived(name.clone()).into());
        }
        if !self.work.drafts.contains_key(&draft.id()) || draft.serves.is_some() {
            self.view.rights().await?.require(Right::Write, &draft.dataset, "write to")?;
        }
        self.work.drafts.insert(draft.id(), draft.clone());
        Ok(draft)
    }

    pub(super) fn keep(&mut self, draft: Draft) {
        self.work.drafts.insert(draft.id(), Arc::new(draft));
    }

    /// Whether a dataset has this name, counting what the transaction has done.
    pub async fn exists(&self, name: &DatasetName) -> Result<bool> {
        let is_there = self.find(name).await?.is_some();
        self.absent.lock().extend((!is_there).then(|| name.clone()));
        Ok(is_there)
    }

    /// Refuses a free name that the user may not give. Otherwise gives the owner of its namespace.
    async fn require_namespace(&self, name: &DatasetName) -> Result<String> {
        if !self.has_namespace(name.namespace()).await? {
            return Err(Cause::NoNamespace(name.namespace().to_owned()).into());
        }
        let owner = self.own_namespace(name.namespace()).await?;
        self.refuse_hidden(name).await.map(|()| owner)
    }

    /// An empty draft, with the schema that the dataset has had if it is being replaced.
    pub(super) async fn create(&mut self, name: &DatasetName, kind: DatasetKind, mode: IfExists) -> Result<Draft> {
        let found = self.find(name).await?.map(Arc::unwrap_or_clone);
        if let (Some(draft), IfExists::Replace(_)) = (&found, mode) {
            let right = if kind == DatasetKind::Derived { Right::Own } else { Right::Write };
            self.view.rights().await?.require(right, &draft.dataset, "replace")?;
        }
        let mut draft = match (found, mode) {
            (None, _) => {
                let (owner, id) = (self.require_namespace(name).await?, DatasetId(self.provisional_id()));
                Draft::new(Dataset::new(id, name.clone(), kind, &owner, self.view.head()), None, Schema::default())
            }
            (Some(_), IfExists::Refuse) => return Err(Cause::DatasetExists(name.clone()).into()),
            (Some(draft), IfExists::Replace(dependents)) if draft.dataset.kind == kind => Draft { dependents, ..draft },
            (Some(draft), _) if draft.dataset.kind == DatasetKind::Raw => return Err(Cause::IsRaw(name.clone()).into()),
            _ if kind == DatasetKind::Table => return Err(Cause::IsDerived(name.clone()).into()),
            _ => return Err(Cause::NotDerived(name.clone()).into()),
        };
        draft.clear();
        Ok(draft)
    }

    /// Refuses a schema that is malformed, or whose checks or defaults cannot be evaluated.
    pub(super) fn validate(&self, schema: &Schema) -> Result<()> {
        schema.validate()?;
        Check::all(self.view.lake(), schema)?;
        for field in &schema.fields {
            ColumnDefault::of(self.view.lake(), field)?.map(|default| default.values(1)).transpose()?;
        }
        Ok(())
    }

    /// Makes an empty table. The lake chooses the field ids: a replaced table's go by name.
    pub async fn create_table(&mut self, name: &DatasetName, mut schema: Schema, if_exists: IfExists) -> Result<()> {
        let mut draft = self.create(name, DatasetKind::Table, if_exists).await?;
        schema.raw = None;
        schema.inherit_ids(Some(&draft.schema), draft.dataset.last_field_id);
        self.validate(&schema)?;
        draft.set_schema(schema);
        self.keep(draft);
        Ok(())
    }

    /// Defines a derived dataset, and announces a version of it. Nothing is computed.
    pub async fn derive(&mut self, name: &DatasetName, definition: Definition, if_exists: IfExists) -> Result<()> {
        let (mut draft, mut output) =
            (self.create(name, DatasetKind::Derived, if_exists).await?, definition.output.clone());
        // Until Python has run, the dataset keeps the columns that it had, and with them their ids.
        if definition.language == Language::Sql {
            output.inherit_ids(Some(&draft.schema), draft.dataset.last_field_id);
            output.validate()?;
            draft.set_schema(output);
        }
        draft.dataset.references = definition.references.unwrap_or(draft.dataset.references);
        draft.definition = Some(definition);
        self.keep(draft);
        Ok(())
    }

    async fn change_derived(&mut self, name: &DatasetName, change: impl FnOnce(&mut Dataset)) -> Result<()> {
        let mut draft = self.existing(name).await?;
        if draft.dataset.kind != DatasetKind::Derived {
            return Err(Cause::NotDerived(name.clone()).into());
        }
        let upkeep = draft.dataset.upkeep;
        change(&mut draft.dataset);
        if draft.dataset.upkeep != upkeep && draft.base.is_some() {
            self.view.line().refuse_unless_main("change a schedule")?;
        }
        self.keep(draft);
        Ok(())
    }

    /// Sets or removes the schedule of a derived dataset. It gets no new version.
    pub async fn set_max_staleness(&mut self, name: &DatasetName, staleness: Option<Duration>) -> Result<()> {
        self.change_derived(name, |dataset| dataset.upkeep.set_max_staleness(staleness)).await
    }

    /// Sets whether the retention of a derived dataset holds its inputs. It gets no new version.
    pub async fn set_references(&mut self, name: &DatasetName, references: Strength) -> Result<()> {
        self.change_derived(name, |dataset| dataset.references = references).await
    }

    /// Makes a derived dataset virtual, or stored. It gets no new version.
    pub async fn set_virtual(&mut self, name: &DatasetName, is_virtual: bool) -> Result<()> {
        self.change_derived(name, |dataset| dataset.is_virtual = is_virtual).await
    }

    /// Says which pipeline has a file for a derived dataset. It gets no new version.
    #[doc(hidden)]
    pub async fn set_pipeline(&mut self, name: &DatasetName, pipeline: Option<String>) -> Result<()> {
        self.change_derived(name, |dataset| dataset.pipeline = pipeline).await
    }

    /// Drops a dataset. Its name is free at once; versions that others hold stay readable through them.
    pub async fn drop_dataset(&mut self, name: &DatasetName, dependents: Dependents) -> Result<()> {
        let draft = self.existing(name).await?;
        self.work.drafts.remove(&draft.id());
        self.work.drops.extend(draft.base.map(|base| (base.listing.dataset, dependents)));
        Ok(())
    }

    /// Gives a dataset another name. It keeps its versions, pins and dependents, and gets no new version.
    pub async fn rename(&mut self, name: &DatasetName, to: &DatasetName) -> Result<()> {
        let mut draft = self.existing(name).await?;
        if self.exists(to).await? {
            return Err(Cause::DatasetExists(to.clone()).into());
        }
        self.require_namespace(to).await?;
        draft.dataset.name = to.clone();
        self.keep(draft);
        Ok(())
    }

    /// Says which files the table's new version is from. It is not recorded if there is no new version.
    pub async fn set_delivery(&mut self, name: &DatasetName, delivery: Delivery) -> Result<()> {
        let draft = Arc::unwrap_or_clone(self.table(name).await?);
        self.keep(Draft { delivery: Some(Arc::new(delivery)), ..draft });
        Ok(())
    }

    /// Sets or removes the comment on a dataset. It gets no new version.
    pub async fn set_comment(&mut self, name: &DatasetName, comment: Option<String>) -> Result<()> {
        let mut draft = self.existing(name).await?;
        draft.dataset.comment = comment;
        self.keep(draft);
        Ok(())
    }
}
