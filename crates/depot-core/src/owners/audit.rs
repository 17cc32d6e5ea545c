//! Who did what. A change is audited in its own commit, and a read before it gets a row.

use depot_catalog::{AuditEvent, AuditSearch};
use depot_format::{Dataset, DatasetName, Timestamp, VersionNumber};

use super::Right;
use crate::commit::Staging;
use crate::{DatasetVersion, Result, View};

/// Which audited events to list.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct AuditFilter {
    /// Only the events of the dataset that has this name now, whatever it was called then.
    pub dataset: Option<DatasetName>,
    /// Only what this user did.
    pub actor: Option<String>,
    /// Only the events at or after this time.
    pub since: Option<Timestamp>,
    /// Only the events strictly before this time.
    pub before: Option<Timestamp>,
    /// The latest are given.
    pub limit: u64,
}

impl Default for AuditFilter {
    fn default() -> Self {
        Self { dataset: None, actor: None, since: None, before: None, limit: 1000 }
    }
}

impl Staging<'_> {
    /// Notes what the commit's user does, to a dataset and a version if any.
    pub fn audit(
        &mut self,
        action: &str,
        to: Option<(&Dataset, Option<VersionNumber>)>,
        detail: impl FnOnce() -> String,
    ) {
        if self.state.settings.audits() {
            let mut event = AuditEvent::new(self.stamp.time, &self.user, action, detail());
            event.dataset = to.map(|(dataset, _)| (dataset.id, dataset.name.clone()));
            (event.version, event.commit) = (to.and_then(|it| it.1), Some(self.stamp.commit));
            self.bill.events.push(event);
        }
    }
}

impl View {
    /// Notes a read once for each view. A handle that cannot write notes none.
    pub(super) async fn audit_read(&self, read: &DatasetVersion) -> Result<()> {
        let (lake, shared) = (self.lake(), self.shared());
        if !self.settings().audits() || shared.read_only || self.seen().audited.contains(&read.key()) {
            return Ok(());
        }
        let mut event = AuditEvent::new(lake.now(), lake.user(), "read", String::new());
        (event.dataset, event.version) =
            (Some((read.dataset.id, read.dataset.name.clone())), Some(read.version.number));
        shared.catalog.add_read(&event, shared.environment.random()).await?;
        self.seen().audited.insert(read.key());
        Ok(())
    }

    /// What the user has done, and what has been done to their datasets, oldest first. The operator sees all.
    pub async fn audit(&self, filter: &AuditFilter) -> Result<Vec<AuditEvent>> {
        let (rights, mut within, mut dataset) = (self.rights().await?, None, None);
        if let Some(name) = &filter.dataset {
            dataset = Some(self.dataset(name).await?.dataset.id);
        }
        if !rights.is_operator() {
            let all = self.connect().await?.datasets().await?;
            let own = all.iter().filter(|it| rights.over(it) == Right::Own).map(|it| it.id);
            within = Some((self.lake().user().to_owned(), own.collect()));
        }
        let (since, before) =
            (filter.since.unwrap_or(Timestamp(i64::MIN)), filter.before.unwrap_or(Timestamp(i64::MAX)));
        let actor = filter.actor.as_deref().map(DatasetName::user_part).transpose()?;
        let search = AuditSearch { since, before, actor, dataset, within, limit: filter.limit };
        Ok(self.shared().catalog.events(&search).await?)
    }
}
