//! How a transaction reads its own writes: a view with its drafts laid over the commit that it started from.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use depot_format::{Dataset, DatasetId, DatasetName, Namespace, Schema, SchemaId, Transformation, TransformationId};
use tokio::sync::OnceCell;

use super::draft::pending_version;
use super::{Dependents, Draft};
use crate::error::Cause;
use crate::select::Origin;
use crate::{DatasetVersion, Listing, Result, Snapshot, View};

/// All that a transaction is to change. A copy is cheap.
#[derive(Debug, Clone, Default)]
pub(crate) struct Workspace {
    pub(super) new_namespaces: Vec<String>,
    pub(super) dropped_namespaces: Vec<String>,
    pub(super) drops: Vec<(Dataset, Dependents)>,
    pub(super) drafts: BTreeMap<DatasetId, Arc<Draft>>,
}

impl Workspace {
    /// Whether the committed name of a dataset no longer counts.
    pub fn has_touched(&self, id: DatasetId) -> bool {
        self.drafts.contains_key(&id) || self.drops.iter().any(|(dropped, _)| dropped.id == id)
    }

    pub fn names(&self) -> impl Iterator<Item = DatasetName> {
        self.drafts.values().map(|draft| draft.dataset.name.clone())
    }

    pub(super) fn named(&self, name: &DatasetName) -> Option<&Arc<Draft>> {
        self.drafts.values().find(|draft| draft.dataset.name == *name)
    }

    pub(super) fn has_changes(&self) -> bool {
        !(self.new_namespaces.is_empty() && self.dropped_namespaces.is_empty() && self.drops.is_empty())
            || self.drafts.values().any(|draft| draft.has_changes())
    }
}

#[derive(Debug)]
pub(crate) struct Overlay {
    pub work: Workspace,
    /// The derived datasets that the commit would announce.
    stale: OnceCell<BTreeSet<DatasetId>>,
}

impl Overlay {
    pub(super) fn new(work: Workspace) -> Self {
        Self { work, stale: OnceCell::new() }
    }

    pub fn edit_namespaces(&self, namespaces: &mut Vec<Namespace>, user: &str) {
        namespaces.retain(|namespace| !self.work.dropped_namespaces.contains(&namespace.name));
        namespaces.extend(self.work.new_namespaces.iter().map(|name| Namespace::new(name, user)));
    }

    fn draft(&self, pending_id: i64) -> Option<&Arc<Draft>> {
        self.work.drafts.get(&DatasetId(pending_id.checked_neg()?))
    }

    pub fn schema(&self, id: SchemaId) -> Option<Arc<Schema>> {
        Some(self.draft(id.0)?.schema.clone())
    }

    pub fn transformation(&self, id: TransformationId) -> Option<Arc<Transformation>> {
        let draft = self.draft(id.0)?;
        Some(Arc::new(draft.definition.clone()?.record(draft.id(), id, Some(SchemaId(id.0)))))
    }

    pub async fn find(&self, view: &View, name: &DatasetName) -> Result<Option<Listing>> {
        let found = match self.work.named(name) {
            Some(draft) => Some(draft.listing(view)),
            None => view.find_committed(name).await?.filter(|found| !self.work.has_touched(found.dataset.id)),
        };
        let Some(found) = found else { return Ok(None) };
        self.announced(view, found).await.map(Some)
    }

    async fn by_id(&self, view: &View, id: DatasetId) -> Result<Listing> {
        let found = match self.work.drafts.get(&id) {
            Some(draft) => draft.listing(view),
            None if super::is_provisional(id.0) => {
                return Err(Cause::Refused(
                    "this transaction has dropped an input of a dataset that it defined".into(),
                )
                .into());
            }
            None => view.listing(id).await?,
        };
        self.announced(view, found).await
    }

    /// A derived dataset with the version that the commit would announce, if it would.
    async fn announced(&self, view: &View, found: Listing) -> Result<Listing> {
        let is_settled =
            found.dataset.transformation.is_none() || found.is_barred || matches!(found.origin, Origin::Pending(_));
        if is_settled || !self.stale.get_or_try_init(|| self.downstream(view)).await?.contains(&found.dataset.id) {
            return Ok(found);
        }
        let mut version = pending_version(view, &found.dataset);
        version.transformation = found.dataset.transformation;
        Ok(Listing { origin: Origin::Pending(found.version().ok().map(Arc::new)), newest: Some(version), ..found })
    }

    async fn downstream(&self, view: &View) -> Result<BTreeSet<DatasetId>> {
        let mut frontier: Vec<_> =
            self.work.drafts.values().filter(|it| it.makes_version()).map(|it| it.id()).collect();
        let (mut txn, mut stale) = (view.connect().await?, BTreeSet::new());
        while !frontier.is_empty() {
            let found = txn.dependents(view.line().id(), &frontier).await?;
            frontier = found.iter().map(|dataset| dataset.id).filter(|id| stale.insert(*id)).collect();
        }
        Ok(stale)
    }
}

impl View {
    fn overlay(&self) -> Result<&Overlay> {
        let refusal = || Cause::Refused("a version that is not committed can be read only in its transaction".into());
        Ok(self.1.as_deref().ok_or_else(refusal)?)
    }

    pub(crate) async fn pending_snapshot(&self, version: &DatasetVersion) -> Result<Option<Snapshot>> {
        match self.overlay()?.work.drafts.get(&version.dataset.id).filter(|_| version.version.stored().is_some()) {
            Some(draft) => draft.snapshot(self).await.map(Some),
            None => Ok(None),
        }
    }

    pub(crate) async fn pending_inputs(&self, transformation: &Transformation) -> Result<Vec<DatasetVersion>> {
        let (overlay, mut inputs) = (self.overlay()?, Vec::new());
        for input in &transformation.inputs {
            inputs.push(overlay.by_id(self, input.dataset).await?.version()?);
        }
        // Only a new definition can close a cycle, which the commit will refuse and a read must not follow.
        let (mut unseen, mut seen) =
            (if transformation.id.0 < 0 { inputs.clone() } else { Vec::new() }, BTreeSet::new());
        while let Some(next) = unseen.pop() {
            if next.dataset.id == transformation.dataset {
                return Err(Cause::Cycle(format!("{} reads itself", next.dataset.name)).into());
            }
            if let Some(id) = next.version.transformation.filter(|_| next.is_pending() && seen.insert(next.dataset.id))
            {
                for input in &self.transformation(id).await?.inputs {
                    unseen.push(overlay.by_id(self, input.dataset).await?.version()?);
                }
            }
        }
        Ok(inputs)
    }
}
