//! Tasks, their steps, and which step to take next.

use std::time::Duration;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use depot_core::View;

use crate::{Request, Result};

/// Something that can be asked for by name.
#[async_trait]
pub trait Primitive: Send + Sync {
    /// The names of its arguments, beside those of the budget.
    fn arguments(&self) -> &[&str];

    /// The requests whose results it is made from. In a pipeline, others that need the same share them.
    fn needs(&self, _request: &Request) -> Result<Vec<Request>> {
        Ok(Vec::new())
    }

    /// The time that it takes if it is given no budget. By default it is exact.
    fn usual_time(&self) -> Option<Duration> {
        None
    }

    /// Whether it changes the lake, so that no work from before it is shared with work after it.
    fn writes(&self) -> bool {
        false
    }

    /// Prepares its task, and reads no rows yet. `inputs` are the latest previews of what it needs.
    async fn open(&self, view: View, request: &Request, inputs: &[Preview]) -> Result<Box<dyn Task>>;
}

/// Work that can be done roughly or exactly.
#[async_trait]
pub trait Task: Send {
    /// The same steps at each call, from the roughest to the exact one. Their costs may fall as work gets done. The first
    /// is run whatever the budget, so it should be quick.
    fn steps(&self) -> Vec<Step>;

    /// Runs a step, whichever of those before it have run. It may be dropped when its time is up, and an earlier step
    /// is then run.
    async fn run(&mut self, step: usize) -> Result<Preview>;
}

/// One way for a [`Task`] to come to a preview.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Step {
    /// What the column `step` shows for its preview.
    pub name: String,
    /// About how long it would take from now.
    pub cost: Duration,
}

impl Step {
    /// A step that would take about `cost`.
    pub fn new(name: &str, cost: Duration) -> Self {
        Self { name: name.to_owned(), cost }
    }

    pub(crate) fn of_nanos(name: &str, nanos: f64) -> Self {
        Self::new(name, Duration::from_nanos(nanos as u64))
    }
}

/// A result. All those of one task have the same columns.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Preview {
    /// The result so far.
    pub rows: RecordBatch,
    /// From 0 for a guess to 1 for the exact result.
    pub confidence: f64,
}

impl Preview {
    /// Rows with a confidence from 0 to 1.
    pub fn new(rows: RecordBatch, confidence: f64) -> Self {
        Self { rows, confidence }
    }

    /// One that is made from `read` of `all` rows.
    pub(crate) fn of_share(rows: RecordBatch, read: u64, all: u64) -> Self {
        Self::new(rows, if read >= all { 1.0 } else { (read as f64 / all as f64).min(0.99) })
    }
}

/// A task that had its result when it was opened, and the name of its one step.
pub(crate) struct Answer(pub &'static str, pub Preview);

#[async_trait]
impl Task for Answer {
    fn steps(&self) -> Vec<Step> {
        vec![Step::new(self.0, Duration::ZERO)]
    }

    async fn run(&mut self, _step: usize) -> Result<Preview> {
        Ok(self.1.clone())
    }
}

/// The step to run after the one at `last`, with this much of the budget left.
///
/// Both strategies end at the last step that fits. Greedy starts with the first, and takes those between where that leaves
/// room for the last.
pub(crate) fn choose(costs: &[Duration], last: Option<usize>, left: Duration, is_greedy: bool) -> Option<usize> {
    let next = last.map_or(0, |last| last + 1);
    let best = (next..costs.len()).rfind(|step| costs[*step] <= left);
    match (last, best) {
        (None, best) if is_greedy || best.is_none() => (!costs.is_empty()).then_some(0),
        (_, Some(best)) if is_greedy => {
            (next..best).find(|step| costs[*step].saturating_add(costs[best]) <= left).or(Some(best))
        }
        (None, best) => best,
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn taken(costs: [u64; 4], budget: u64, is_greedy: bool) -> Vec<usize> {
        let (costs, mut left, mut steps) =
            (costs.map(Duration::from_millis), Duration::from_millis(budget), Vec::new());
        while let Some(step) = choose(&costs, steps.last().copied(), left, is_greedy) {
            left = left.saturating_sub(costs[step]);
            steps.push(step);
        }
        steps
    }

    #[test]
    fn best_fit_takes_one_step_and_greedy_those_on_the_way() {
        let costs = [1, 10, 40, 100];
        assert_eq!([0, 39, 40, 100].map(|budget| taken(costs, budget, false)), [[0], [1], [2], [3]]);
        assert_eq!(taken(costs, 0, true), [0]);
        assert_eq!(taken(costs, 45, true), [0, 2]);
        assert_eq!(taken(costs, 60, true), [0, 1, 2]);
        assert_eq!(taken(costs, 1000, true), [0, 1, 2, 3]);
    }
}
