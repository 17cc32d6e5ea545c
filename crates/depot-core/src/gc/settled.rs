//! The datasets of which collection can take no version, so that it need not hold their history in memory.
//!
//! If all the datasets that are connected by transformations retain every version, each of those versions is viable
//! and stays. Only stored results can still be evicted.

use std::collections::{HashMap, HashSet};

use depot_format::{Dataset, DatasetId, Retention, Transformation};

/// For a lake with no branch. `transformations` has the past ones too.
pub(super) fn settled(
    datasets: &[Dataset],
    transformations: &HashMap<DatasetId, Vec<Transformation>>,
) -> HashSet<DatasetId> {
    // The last result of a schedule also keeps its inputs from being evicted.
    let is_plain = |it: &&Dataset| {
        it.dropped.is_none() && it.retention == Retention::default() && it.upkeep.max_staleness_millis.is_none()
    };
    let mut settled: HashSet<_> = datasets.iter().filter(is_plain).map(|it| it.id).collect();
    let mut neighbours = HashMap::<_, Vec<_>>::new();
    for (reader, all) in transformations {
        for input in all.iter().flat_map(|it| &it.inputs) {
            neighbours.entry(*reader).or_default().push(input.dataset);
            neighbours.entry(input.dataset).or_default().push(*reader);
        }
    }
    let mut unsettled: Vec<_> = neighbours.keys().filter(|id| !settled.contains(id)).copied().collect();
    while let Some(id) = unsettled.pop() {
        unsettled.extend(neighbours[&id].iter().filter(|next| settled.remove(next)));
    }
    settled
}
