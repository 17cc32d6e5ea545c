//! The lake, its clients and its clock, and the judging of what each action reports.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use depot_core::{CommitId, Dependents, Error, ErrorKind, GcOptions, Lake, Options, Timestamp};
use futures::TryStreamExt;
use object_store::ObjectStore;
use object_store::memory::InMemory;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio::task::JoinHandle;

use crate::Outcome;
use crate::actions::{Action, Done};
use crate::gate::Gate;
use crate::model::Model;
use crate::rows::Toy;
use crate::store::Store;

/// How often each thing has happened.
pub type Counts = BTreeMap<String, u64>;

struct Running {
    label: String,
    task: JoinHandle<Outcome<Done>>,
    faults_before: u64,
    erased_before: BTreeSet<i64>,
}

pub struct Client {
    pub gate: Gate,
    lake: Lake,
    running: Option<Running>,
}

pub struct World {
    pub random: StdRng,
    pub model: Model,
    pub clients: Vec<Client>,
    pub log: Vec<String>,
    pub counts: Counts,
    /// Read-only, so that it keeps nothing from collection.
    observer: Lake,
    store: Arc<InMemory>,
    clock: Arc<AtomicI64>,
    folders: Vec<tempfile::TempDir>,
    /// No recovery may lose this commit.
    published: CommitId,
}

fn options(clock: &Arc<AtomicI64>, store: Arc<dyn ObjectStore>, random: &mut StdRng) -> Options {
    let clock = clock.clone();
    Options::default()
        .clock(move || Timestamp(clock.fetch_add(1, Ordering::SeqCst)))
        .object_store(store)
        .seed(random.random())
}

impl World {
    pub async fn new(seed: u64, clients: usize, settings: &[(&str, &str)]) -> Outcome<Self> {
        let (mut random, folder, store) =
            (StdRng::seed_from_u64(seed), tempfile::tempdir()?, Arc::new(InMemory::new()));
        let (clock, location) = (Arc::new(AtomicI64::new(1_893_456_000_000_000)), folder.path().display().to_string());
        let lake = Lake::create_with(&location, options(&clock, store.clone(), &mut random)).await?;
        for (name, value) in settings {
            lake.configure(name, value).await?;
        }
        lake.publish().await?;
        let observer = Lake::open_with(&location, options(&clock, store.clone(), &mut random).read_only(true)).await?;
        let (model, log, counts, folders) = (Model::default(), Vec::new(), Counts::new(), vec![folder]);
        let mut world = Self {
            random,
            model,
            clients: Vec::new(),
            log,
            counts,
            observer,
            store,
            clock,
            folders,
            published: CommitId(0),
        };
        for _ in 0..clients {
            let client = world.client().await?;
            world.clients.push(client);
        }
        lake.close().await?;
        Ok(world)
    }

    fn location(&self) -> String {
        self.folders.last().map(|folder| folder.path().display().to_string()).unwrap_or_default()
    }

    async fn client(&mut self) -> Outcome<Client> {
        let gate = Gate::new(StdRng::seed_from_u64(self.random.random()));
        let options = options(&self.clock, Arc::new(Store(self.store.clone(), gate.clone())), &mut self.random);
        let lake = Lake::open_with(&self.location(), options.interceptor(Arc::new(gate.clone()))).await?;
        lake.set_evaluator(Arc::new(Toy));
        Ok(Client { gate, lake, running: None })
    }

    fn count(&mut self, what: impl Into<String>) {
        *self.counts.entry(what.into()).or_default() += 1;
    }

    pub fn advance(&mut self, seconds: i64) {
        self.log.push(format!("{seconds} s pass"));
        self.clock.fetch_add(seconds * 1_000_000, Ordering::SeqCst);
    }

    pub fn is_busy(&self, client: usize) -> bool {
        self.clients[client].running.is_some()
    }

    pub fn start(&mut self, index: usize, branch: &str, action: Action) {
        let (label, client) = (format!("a{}", self.model.actions.len()), &mut self.clients[index]);
        self.log.push(format!("client {index} starts {label} on {branch}: {action:?}"));
        client.gate.0.send_modify(|state| state.budget = 0);
        if let Action::Unpin(_, label) = &action {
            self.model.pins.remove(label);
        }
        let task = tokio::spawn(action.clone().run(client.lake.clone(), branch.to_owned(), label.clone()));
        let (faults_before, erased_before) = (client.gate.0.borrow().faults, self.model.erased.clone());
        client.running = Some(Running { label: label.clone(), task, faults_before, erased_before });
        self.model.actions.insert(label, action);
    }

    /// Lets a client make some requests, and then compares the lake with the model.
    pub async fn run(&mut self, index: usize, budget: u64) -> Outcome {
        let Client { gate, running: Some(running), .. } = &mut self.clients[index] else { return Ok(()) };
        self.log.push(format!("client {index} gets {budget} requests"));
        gate.0.send_modify(|state| (state.budget, state.is_stalled) = (budget, false));
        let mut state = gate.0.subscribe();
        let stall = async {
            // One that waits for another client sleeps between its requests.
            let stalls = state.wait_for(|state| state.is_stalled && state.locks == 0);
            if tokio::time::timeout(Duration::from_millis(100), stalls).await.is_err() {
                gate.0.send_modify(|state| state.budget = 0);
                let _ = state.wait_for(|state| state.is_dead || state.is_stalled && state.locks == 0).await;
            }
        };
        let outcome = tokio::select! {
            biased;
            outcome = &mut running.task => Some(outcome?),
            () = stall => None,
        };
        // Two borrows at once would deadlock with a writer between them.
        let faults = gate.0.borrow().faults;
        let is_dead = gate.0.borrow().is_dead;
        if is_dead {
            return self.crash(index).await;
        }
        if outcome.is_some() {
            gate.0.send_modify(|state| state.budget = u64::MAX);
        }
        self.compare().await?;
        match (self.clients[index].running.take_if(|_| outcome.is_some()), outcome) {
            (Some(running), Some(outcome)) => self.judge(&running, outcome, faults > running.faults_before),
            _ => Ok(()),
        }
    }

    fn judge(&mut self, running: &Running, outcome: Outcome<Done>, has_met_a_fault: bool) -> Outcome {
        let (label, action) = (&running.label, self.model.actions[&running.label].clone());
        let kind: String = format!("{action:?}").chars().take_while(char::is_ascii_alphabetic).collect();
        self.log.push(format!("{label} ends: {outcome:?}"));
        let error = match outcome {
            Ok(done) => return self.judge_success(running, action, done).map(|()| self.count(kind)),
            Err(error) => error,
        };
        // A failed computation has the lake's own error as its cause.
        let causes = std::iter::successors(Some(error.as_ref() as &dyn std::error::Error), |error| (*error).source());
        let causes: Vec<&Error> = causes.filter_map(|error| error.downcast_ref()).collect();
        let (Some(outer), Some(cause)) = (causes.first(), causes.last()) else { return Err(error) };
        if outer.kind() != ErrorKind::UnknownOutcome {
            if self.model.made.contains_key(label) {
                return Err(format!("{label} failed, and made a version").into());
            }
            self.model.refused.insert(label.clone());
        }
        let text = cause.to_string();
        let is_fair = match cause.kind() {
            _ if has_met_a_fault => true,
            ErrorKind::Conflict => match action {
                // It has read the old rows, to see whether it changes any.
                Action::Replace(..) if text.contains("erased") => true,
                Action::Insert(_) | Action::Replace(..) => text.contains("dropped") || text.contains("schema"),
                _ => !text.contains("compaction"),
            },
            ErrorKind::LeaseLapsed | ErrorKind::NotFound | ErrorKind::AlreadyExists | ErrorKind::Collected => true,
            ErrorKind::Invalid => {
                ["not been computed", "frozen", "sort order", "cannot drop"].iter().any(|it| text.contains(it))
            }
            _ => false,
        };
        self.count(format!("error {:?}", outer.kind()));
        if is_fair { Ok(()) } else { Err(format!("{label} failed for no good reason").into()) }
    }

    fn judge_success(&mut self, running: &Running, action: Action, done: Done) -> Outcome {
        match (done, action) {
            (Done::Read(key, rows), _) => {
                let is_right = self.model.without_erased(&rows) == self.model.rows(key)?;
                if !is_right || rows.keys().any(|key| running.erased_before.contains(key)) {
                    return Err(format!("{} read wrong rows", running.label).into());
                }
            }
            (Done::Committed(committed), Action::Insert(tables)) => {
                let made = self.model.made.get(&running.label).cloned().unwrap_or_default();
                if made != vec![committed.commit.unwrap_or_default(); tables.len()] {
                    return Err(format!("{} was acknowledged, and made versions in {made:?}", running.label).into());
                }
            }
            (Done::Pinned(pin), Action::Pin(selector, label)) => {
                drop(self.model.pins.insert(label, (selector.name, pin)))
            }
            (Done::Published(commit), _) => self.published = self.published.max(commit),
            (Done::Compacted(steps), _) => *self.counts.entry("compaction steps".into()).or_default() += steps,
            _ => {}
        }
        Ok(())
    }

    async fn data_objects(&self) -> Outcome<BTreeSet<String>> {
        Ok(self.store.list(Some(&"data".into())).map_ok(|object| object.location.to_string()).try_collect().await?)
    }

    async fn compare(&mut self) -> Outcome {
        let mut outcome = Ok(());
        // The observer has no lease, so a request that was already on its way can get in between its reads.
        for pause in [0, 30] {
            if pause > 0 {
                tokio::time::sleep(Duration::from_millis(pause)).await;
            }
            let needed = self.model.compare(&self.observer).await;
            let stored = self.data_objects().await?;
            outcome = needed.and_then(|needed| {
                needed.difference(&stored).next().map_or(Ok(()), |it| Err(format!("{it} is gone").into()))
            });
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    async fn kill(&mut self, index: usize) {
        let client = &mut self.clients[index];
        client.gate.0.send_modify(|state| state.is_dead = true);
        client.running.take().into_iter().for_each(|running| running.task.abort());
        let _ = client.gate.0.subscribe().wait_for(|state| state.locks == 0).await;
    }

    /// Ends a client wherever it is, and starts another.
    pub async fn crash(&mut self, index: usize) -> Outcome {
        self.log.push(format!("client {index} dies"));
        self.count("crash");
        self.kill(index).await;
        self.clients[index] = self.client().await?;
        self.compare().await
    }

    /// Ends an idle client in good order, which gives up its lease, and starts another.
    pub async fn restart(&mut self, index: usize) -> Outcome {
        self.log.push(format!("client {index} restarts"));
        let _ = self.clients[index].lake.close().await;
        self.clients[index] = self.client().await?;
        self.compare().await
    }

    /// Loses the catalog and all the clients, and rebuilds it elsewhere.
    pub async fn recover(&mut self) -> Outcome {
        for index in 0..self.clients.len() {
            self.kill(index).await;
        }
        self.compare().await?;
        self.folders.push(tempfile::tempdir()?);
        let (location, options) = (self.location(), options(&self.clock, self.store.clone(), &mut self.random));
        let head = Lake::recover(&location, options.clone()).await?.head.commit;
        self.log.push(format!("the catalog is recovered as of commit {head}"));
        self.count("recovery");
        if head < self.published {
            return Err(format!("commit {} was published, and is lost", self.published).into());
        }
        self.model.truncate(head);
        self.observer = Lake::open_with(&location, options.read_only(true)).await?;
        for index in 0..self.clients.len() {
            self.clients[index] = self.client().await?;
        }
        self.compare().await
    }

    /// Lets every action end, with no more faults.
    pub async fn settle(&mut self) -> Outcome {
        self.clients.iter().for_each(|client| client.gate.0.send_modify(|state| state.fault_rate = 0.0));
        for round in 0..60 {
            for index in 0..self.clients.len() {
                self.run(index, 2000).await?;
            }
            if !(0..self.clients.len()).any(|index| self.is_busy(index)) {
                return Ok(());
            }
            // It may be waiting for the claim of one that died.
            self.advance(if round % 3 == 1 { 40 } else { 0 });
        }
        Err("an action never ends".into())
    }

    /// Checks that the lake is sound, and that in the end no file is left that nothing needs.
    pub async fn finish(&mut self) -> Outcome {
        self.settle().await?;
        for index in 0..self.clients.len() {
            self.kill(index).await;
        }
        self.advance(3600);
        let (lake, gc) = (self.client().await?.lake, GcOptions::default().grace(Duration::ZERO));
        lake.gc(gc.clone()).await?;
        self.compare().await?;
        let (report, stored) = (lake.check(true).await?, self.data_objects().await?.len() as u64);
        if !report.problems.is_empty() || !report.orphans.is_empty() || report.files != stored {
            return Err(format!("there are {stored} objects, and {report:?}").into());
        }
        let view = lake.view().await?;
        if view.erasures().await?.iter().any(|erasure| erasure.finished.is_none()) {
            return Err("an erasure was never finished".into());
        }
        for branch in view.branches().await? {
            lake.drop_branch(&branch.name).await?;
        }
        for (dataset, pin) in view.pins().await? {
            lake.unpin(&dataset.name, &pin.label).await?;
        }
        let mut transaction = lake.begin().await?;
        for name in view.names().await? {
            transaction.drop_dataset(&name, Dependents::Freeze).await?;
        }
        drop(view);
        transaction.commit().await?;
        lake.gc(gc).await?;
        lake.close().await?;
        self.data_objects().await?.first().map_or(Ok(()), |object| Err(format!("{object} has leaked").into()))
    }
}
