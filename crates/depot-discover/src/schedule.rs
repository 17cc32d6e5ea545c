//! Running the steps of many tasks, a few at a time and in the order of their priority.
//!
//! Two primitives that need the same task share it, with the larger of their budgets. No preview is given out that is less
//! confident than one before it.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, Float64Array, RecordBatch, StringArray};
use depot_core::Lake;
use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use crate::request::Budget;
use crate::table::share;
use crate::task::choose;
use crate::{Discovery, Preview, Primitive, Request, Result, Task};

/// A step spreads over the cores by itself. A second keeps quick ones from waiting behind it.
const SLOTS: usize = 2;
const DEEPEST_NEEDS: usize = 16;

/// A primitive of a pipeline.
pub(crate) struct Entry {
    pub name: String,
    pub request: Request,
    /// The places of earlier entries.
    pub after: Vec<usize>,
    /// What comes after it waits for its end, and not only for its start.
    pub is_sync: bool,
    pub is_watched: bool,
}

/// A preview of a primitive that is watched, or the last of one that is not.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Event {
    /// The primitive's name in its pipeline.
    pub name: String,
    /// The name of the step that has finished.
    pub step: String,
    /// What the step gave.
    pub preview: Preview,
    /// Whether the pipeline asks for the rows of this primitive, and not only for its progress.
    pub is_watched: bool,
    /// The time since the start.
    pub elapsed: Duration,
}

impl Event {
    /// The preview's rows, with `confidence` and `step`.
    pub fn rows(&self) -> Result<RecordBatch> {
        let (rows, count) = (&self.preview.rows, self.preview.rows.num_rows());
        let own = rows
            .schema_ref()
            .fields()
            .iter()
            .zip(rows.columns())
            .map(|(field, values)| (field.name().as_str(), values.clone()));
        let more: [(&str, ArrayRef); 2] = [
            ("confidence", Arc::new(Float64Array::from_value(share(self.preview.confidence), count))),
            ("step", Arc::new(StringArray::new_repeated(&self.step, count))),
        ];
        Ok(RecordBatch::try_from_iter_with_nullable(own.chain(more).map(|(name, values)| (name, values, true)))?)
    }
}

/// Cheap steps come first, and the first steps of a task before the later ones of others. Those two terms are at most 1
/// each, and waiting adds 1 a second, so no step is passed by one that came more than two seconds after it.
fn priority(cost: Duration, waited: Duration, steps_run: usize) -> f64 {
    1.0 / (1.0 + cost.as_secs_f64()) + waited.as_secs_f64() + 1.0 / (1.0 + steps_run as f64)
}

/// An open task, and how far it has come.
struct Progress {
    task: Box<dyn Task>,
    last: Option<usize>,
    /// What is left of a tolerance, in the task's own estimates.
    allowed: Duration,
    /// The time that it has run.
    spent: Duration,
}

enum State {
    Closed,
    Ready(Progress, usize),
    Running,
    Done,
}

struct Node {
    primitive: Arc<dyn Primitive>,
    work: Request,
    /// The entries before it that write.
    epoch: BTreeSet<usize>,
    budgets: Vec<Budget>,
    is_greedy: bool,
    entries: Vec<usize>,
    needs: Vec<usize>,
    state: State,
    since: Option<Instant>,
    latest: Option<(String, Preview)>,
    /// How many previews it has given, and how many its needs had when it was last opened.
    previews: usize,
    seen: Option<usize>,
}

type Outcome = (usize, Result<(Progress, Option<(String, Preview)>)>);

struct Run {
    lake: Lake,
    /// Each with the node that gives its result.
    entries: Vec<(Entry, usize)>,
    nodes: Vec<Node>,
    running: JoinSet<Outcome>,
    events: VecDeque<Event>,
    started: Instant,
}

pub(crate) fn run(discovery: &Discovery, entries: Vec<Entry>) -> Result<BoxStream<'static, Result<Event>>> {
    let (nodes, running, events) = Default::default();
    let mut run =
        Run { lake: discovery.lake.clone(), entries: Vec::new(), nodes, running, events, started: Instant::now() };
    for mut entry in entries {
        let mut epoch = BTreeSet::new();
        for (before, node) in entry.after.iter().map(|before| (*before, &run.nodes[run.entries[*before].1])) {
            epoch.extend(node.epoch.iter().copied().chain(node.primitive.writes().then_some(before)));
        }
        let node = run.add(discovery, &entry.request, &epoch, 0)?;
        entry.is_sync |= run.nodes[node].primitive.writes();
        run.entries.push((entry, node));
    }
    Ok(futures::stream::try_unfold(run, async |mut run| Ok(run.next().await?.map(|event| (event, run)))).boxed())
}

impl Run {
    /// Gives the node of a request of the next entry, which comes after the nodes of its needs.
    fn add(
        &mut self,
        discovery: &Discovery,
        request: &Request,
        epoch: &BTreeSet<usize>,
        depth: usize,
    ) -> Result<usize> {
        let (primitive, work, mut needs) = (discovery.primitive(request.primitive())?, request.work(), Vec::new());
        request.check(primitive.arguments())?;
        if depth > DEEPEST_NEEDS {
            return Err(format!("the primitive {} needs itself", request.primitive()).into());
        }
        for need in primitive.needs(request)? {
            needs.push(self.add(discovery, &need.inheriting(request), epoch, depth + 1)?);
        }
        let budget = request.budget()?.or(primitive.usual_time().map(Budget::Within)).unwrap_or(Budget::Exact);
        let place = self.nodes.iter().position(|it| it.work == work && it.epoch == *epoch).unwrap_or_else(|| {
            let (budgets, is_greedy, entries, since, latest, previews, seen) = Default::default();
            let (epoch, state) = (epoch.clone(), State::Closed);
            self.nodes.push(Node {
                primitive,
                work,
                epoch,
                budgets,
                is_greedy,
                entries,
                needs,
                state,
                since,
                latest,
                previews,
                seen,
            });
            self.nodes.len() - 1
        });
        let node = &mut self.nodes[place];
        node.is_greedy |= request.is_greedy()?;
        node.budgets.push(budget);
        node.entries.push(self.entries.len());
        Ok(place)
    }

    fn is_done(&self, node: usize) -> bool {
        matches!(self.nodes[node].state, State::Done)
    }

    async fn next(&mut self) -> Result<Option<Event>> {
        while self.events.is_empty() {
            self.start_steps();
            let Some(finished) = self.running.join_next().await else { break };
            let (node, outcome) = finished?;
            let (progress, preview) = outcome.map_err(|error| self.blamed(node, error))?;
            self.finish_step(node, progress, preview);
        }
        Ok(self.events.pop_front())
    }

    fn blamed(&self, node: usize, error: depot_core::BoxError) -> depot_core::BoxError {
        match self.nodes[node].entries.first().filter(|_| self.entries.len() > 1) {
            Some(entry) => {
                format!("the primitive {}: {}", self.entries[*entry].0.name, depot_core::describe(error.as_ref()))
                    .into()
            }
            None => error,
        }
    }

    /// The cost of a node's next step, if it can take one now.
    fn cost(&self, node: &Node, enabled: &[bool]) -> Option<Duration> {
        let has_inputs =
            node.needs.iter().all(|need| self.is_done(*need) || node.is_greedy && self.nodes[*need].latest.is_some());
        let is_due =
            node.entries.iter().any(|entry| enabled[*entry]) && has_inputs && node.seen != Some(self.offered(node));
        match &node.state {
            State::Closed => is_due.then_some(Duration::ZERO),
            State::Ready(progress, step) => progress.task.steps().get(*step).map(|it| it.cost),
            _ => None,
        }
    }

    fn offered(&self, node: &Node) -> usize {
        node.needs.iter().map(|need| self.nodes[*need].previews).sum()
    }

    fn start_steps(&mut self) {
        let (now, mut enabled, mut ready) = (Instant::now(), Vec::<bool>::new(), Vec::new());
        for place in 0..self.nodes.len() {
            let node = &self.nodes[place];
            let has_all = node.seen == Some(self.offered(node)) && node.needs.iter().all(|need| self.is_done(*need));
            if has_all && matches!(node.state, State::Closed) {
                self.nodes[place].state = State::Done;
                self.tell(place, false);
            }
        }
        for (entry, _) in &self.entries {
            let lets_on = |before: &usize| {
                enabled[*before] && (!self.entries[*before].0.is_sync || self.is_done(self.entries[*before].1))
            };
            enabled.push(entry.after.iter().all(lets_on));
        }
        for place in 0..self.nodes.len() {
            if let Some(cost) = self.cost(&self.nodes[place], &enabled) {
                let node = &mut self.nodes[place];
                ready.push((priority(cost, now - *node.since.get_or_insert(now), node.previews), place));
            }
        }
        ready.sort_by(|a, b| b.0.total_cmp(&a.0));
        for (_, place) in ready.into_iter().take(SLOTS.saturating_sub(self.running.len())) {
            self.start_step(place);
        }
    }

    fn start_step(&mut self, place: usize) {
        let inputs =
            self.nodes[place].needs.iter().filter_map(|need| Some(self.nodes[*need].latest.as_ref()?.1.clone()));
        let (inputs, offered): (Vec<Preview>, _) = (inputs.collect(), self.offered(&self.nodes[place]));
        let (lake, node) = (self.lake.clone(), &mut self.nodes[place]);
        node.since = None;
        if let State::Ready(progress, step) = std::mem::replace(&mut node.state, State::Running) {
            let limit = node
                .time_left(&progress)
                .filter(|_| step > 0 && progress.allowed.is_zero() && !node.primitive.writes());
            self.running.spawn(async move { (place, progress.take(step, limit).await) });
            return;
        }
        let (primitive, work, budgets) = (node.primitive.clone(), node.work.clone(), node.budgets.clone());
        node.seen = Some(offered);
        let open = async move {
            let started = Instant::now();
            let task = primitive.open(lake.view().await?, &work, &inputs).await?;
            let exact = task.steps().last().ok_or("a task must have a step")?.cost;
            let allowed = budgets.iter().map(|budget| match budget {
                Budget::Tolerance(share @ ..1.0) => exact.mul_f64(*share),
                Budget::Within(_) => Duration::ZERO,
                _ => Duration::MAX,
            });
            Ok((
                Progress { task, last: None, allowed: allowed.max().unwrap_or_default(), spent: started.elapsed() },
                None,
            ))
        };
        self.running.spawn(async move { (place, open.await) });
    }

    fn finish_step(&mut self, place: usize, progress: Progress, preview: Option<(String, Preview)>) {
        let node = &mut self.nodes[place];
        let is_exact = preview.as_ref().is_some_and(|it| it.1.confidence >= 1.0);
        let costs = Vec::from_iter(progress.task.steps().iter().map(|step| step.cost));
        let left = progress.allowed.max(node.time_left(&progress).unwrap_or_default());
        let next = choose(&costs, progress.last, left, node.is_greedy).filter(|_| !is_exact);
        node.state = next.map_or(State::Closed, |step| State::Ready(progress, step));
        if let Some(new) =
            preview.filter(|new| node.latest.as_ref().is_none_or(|old| new.1.confidence > old.1.confidence))
        {
            (node.latest, node.previews) = (Some(new), node.previews + 1);
            self.tell(place, true);
        }
    }

    /// Gives a node's latest preview to those of its entries that get each one, or else to the others.
    fn tell(&mut self, place: usize, is_on_the_way: bool) {
        let Some((step, preview)) = &self.nodes[place].latest else { return };
        for (entry, _) in self.entries.iter().filter(|(_, node)| *node == place) {
            if is_on_the_way == (entry.is_watched && entry.request.is_greedy().unwrap_or(false)) {
                let (name, step, preview) = (entry.name.clone(), step.clone(), preview.clone());
                self.events.push_back(Event {
                    name,
                    step,
                    preview,
                    is_watched: entry.is_watched,
                    elapsed: self.started.elapsed(),
                });
            }
        }
    }
}

impl Node {
    fn time_left(&self, progress: &Progress) -> Option<Duration> {
        let times =
            self.budgets.iter().filter_map(|budget| if let Budget::Within(time) = budget { Some(*time) } else { None });
        times.max().map(|time| time.saturating_sub(progress.spent))
    }
}

impl Progress {
    /// A step that runs out of time gives way to the first, unless that has run.
    async fn take(mut self, mut step: usize, limit: Option<Duration>) -> Result<(Self, Option<(String, Preview)>)> {
        let (started, steps, is_first) = (Instant::now(), self.task.steps(), self.last.is_none());
        (self.last, self.allowed) = (Some(step), self.allowed.saturating_sub(steps[step].cost));
        let mut preview = timeout(limit.unwrap_or(Duration::MAX), self.task.run(step)).await.ok().transpose()?;
        if preview.is_none() && is_first {
            (step, preview) = (0, Some(self.task.run(0).await?));
        }
        self.spent += started.elapsed();
        if preview.as_ref().is_some_and(|it| !(0.0..=1.0).contains(&it.confidence)) {
            return Err(format!("the step {} gave a confidence that is not from 0 to 1", steps[step].name).into());
        }
        Ok((self, preview.map(|preview| (steps[step].name.clone(), preview))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cheap_and_first_steps_come_first_until_another_has_waited() {
        let (none, second, hour) = (Duration::ZERO, Duration::from_secs(1), Duration::from_secs(3600));
        assert!(priority(second, none, 0) > priority(hour, none, 0));
        assert!(priority(second, none, 0) > priority(second, none, 1));
        assert!(priority(hour, 2 * second, 100) > priority(none, none, 0));
    }
}
