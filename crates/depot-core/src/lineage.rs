//! Which versions a version was made from, and which were made from it.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use depot_format::{DatasetId, DatasetKind, SourceFile, VersionNumber};

use crate::{DatasetVersion, Result, View};

/// Says that `dataset` is computed from `input`.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Edge {
    /// The derived version, which is downstream.
    pub dataset: DatasetVersion,
    /// One of the versions that it reads directly.
    pub input: DatasetVersion,
}

/// A file from outside the lake, and the version that it was delivered as.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Source {
    /// The version of a table or a raw dataset that the file went into.
    pub version: DatasetVersion,
    /// The file's name, size and hash.
    pub file: SourceFile,
}

impl View {
    /// The files that may have given rows to a version, through all its inputs. Those of a table go back to when it was
    /// made or last replaced, as far as its versions have not been collected.
    pub async fn source_lineage(&self, version: &DatasetVersion) -> Result<Vec<Source>> {
        let upstream = self.upstream(version).await?.into_iter().map(|edge| edge.input).chain([version.clone()]);
        let leaves: BTreeMap<_, _> =
            upstream.filter(|it| it.version.transformation.is_none()).map(|it| (it.key(), it)).collect();
        let mut found = Vec::new();
        for leaf in leaves.into_values() {
            let (mut deliveries, mut is_restored) = (Vec::new(), false);
            let line = crate::branch::Line::of(&mut self.connect().await?, leaf.version.branch).await?;
            let history = self.connect().await?.versions(leaf.dataset.id, VersionNumber(0)).await?;
            for version in history.into_iter().rev().filter(|it| it.number <= leaf.version.number && line.has(it)) {
                is_restored |= version.operation == "restore";
                let is_start = leaf.dataset.kind == DatasetKind::Raw || version.operation == "replace" && !is_restored;
                deliveries.push(DatasetVersion { version, ..leaf.clone() });
                if is_start {
                    break;
                }
            }
            for version in deliveries.into_iter().rev() {
                found.extend(
                    self.sources(&version).await?.into_iter().map(|file| Source { version: version.clone(), file }),
                );
            }
        }
        Ok(found)
    }

    /// The edges to the inputs of a version. A table has none.
    pub async fn inputs_of(&self, version: &DatasetVersion) -> Result<Vec<Edge>> {
        if version.version.transformation.is_none() {
            return Ok(Vec::new());
        }
        Ok(self
            .recipe(version)
            .await?
            .inputs
            .into_iter()
            .map(|input| Edge { dataset: version.clone(), input })
            .collect())
    }

    /// Every edge upstream of a version, each once, nearest first.
    pub async fn upstream(&self, version: &DatasetVersion) -> Result<Vec<Edge>> {
        let (mut edges, mut seen, mut queue) = (Vec::new(), BTreeSet::new(), VecDeque::from([version.clone()]));
        while let Some(dataset) = queue.pop_front() {
            if seen.insert(dataset.key()) {
                let found = self.inputs_of(&dataset).await?;
                queue.extend(found.iter().map(|edge| edge.input.clone()));
                edges.extend(found);
            }
        }
        Ok(edges)
    }

    /// Every edge downstream of a version to one that the user may read, each once, nearest first.
    pub async fn downstream(&self, version: &DatasetVersion) -> Result<Vec<Edge>> {
        let (mut edges, mut seen, mut queue) = (Vec::new(), BTreeSet::new(), VecDeque::from([version.clone()]));
        let mut readers = BTreeMap::new();
        while let Some(input) = queue.pop_front() {
            if !seen.insert(input.key()) {
                continue;
            }
            let all = match readers.entry(input.dataset.id) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(slot) => slot.insert(self.versions_reading(input.dataset.id).await?),
            };
            let first = all.partition_point(|it| it.version.created.commit < input.version.created.commit);
            for dataset in &all[first..] {
                let newest = self
                    .line()
                    .newest(&mut self.connect().await?, input.dataset.id, dataset.version.created.commit)
                    .await?;
                if newest.is_none_or(|newest| newest.number != input.version.number) {
                    break;
                }
                queue.push_back(dataset.clone());
                edges.push(Edge { dataset: dataset.clone(), input: input.clone() });
            }
        }
        Ok(edges)
    }

    /// The versions that read some version of a dataset, in the order of their commits.
    async fn versions_reading(&self, input: DatasetId) -> Result<Vec<DatasetVersion>> {
        let (mut txn, mut all) = (self.shared().catalog.snapshot().await?, Vec::new());
        let readers = txn.readers(input).await?;
        for same in readers.chunk_by(|a, b| a.0 == b.0) {
            let row = self.finder(&mut txn).by_id(same[0].0).await?;
            let mut versions = txn.versions(row.dataset.id, VersionNumber(0)).await?;
            versions.retain(|it| {
                it.is_visible_at(self.head().commit)
                    && self.line().has(it)
                    && same.iter().any(|(_, id)| it.transformation == Some(*id))
            });
            let versions = self.finder(&mut txn).readable(&row.dataset, versions).await?;
            all.extend(versions.into_iter().map(|version| DatasetVersion::new(row.clone(), version)));
        }
        all.sort_by_key(|it| it.version.created.commit);
        Ok(all)
    }
}
