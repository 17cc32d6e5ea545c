//! What stands between one client and the world.

use std::any::Any;
use std::pin::Pin;
use std::sync::Arc;

use depot_core::{CatalogError, Interceptor, Moment};
use rand::Rng;
use rand::rngs::StdRng;
use tokio::sync::watch;

#[derive(Debug)]
pub struct State {
    /// How many more requests may pass before the client stalls.
    pub budget: u64,
    pub is_stalled: bool,
    /// It is never stalled with a lock, since that would only stall everyone.
    pub locks: u32,
    pub is_dead: bool,
    /// It dies in place of the write after this many.
    pub writes_left: Option<u64>,
    pub fault_rate: f64,
    pub faults: u64,
    random: StdRng,
}

#[derive(Debug, Clone)]
pub struct Gate(pub Arc<watch::Sender<State>>);

impl Gate {
    pub fn new(random: StdRng) -> Self {
        let state = State {
            budget: u64::MAX,
            is_stalled: false,
            locks: 0,
            is_dead: false,
            writes_left: None,
            fault_rate: 0.0,
            faults: 0,
            random,
        };
        Self(Arc::new(watch::Sender::new(state)))
    }

    /// Waits for the client's turn, and says whether the request is made.
    pub async fn admits(&self, is_write: bool) -> bool {
        let is_open = |state: &State| state.budget > 0 || state.locks > 0 || state.is_dead;
        let mut changes = self.0.subscribe();
        while !is_open(&changes.borrow_and_update()) {
            self.0.send_if_modified(|state| !is_open(state) && !std::mem::replace(&mut state.is_stalled, true));
            let _ = changes.changed().await;
        }
        self.0.send_modify(|state| {
            state.budget = state.budget.saturating_sub(1);
            state.is_dead |= is_write && state.writes_left == Some(0);
            state.writes_left = state.writes_left.map(|left| left.saturating_sub(is_write.into()));
        });
        self.holds(if is_write { 1.0 } else { 0.2 })
    }

    /// Whether the answer to a write arrives.
    pub fn answers(&self) -> bool {
        self.holds(1.0)
    }

    fn holds(&self, weight: f64) -> bool {
        let mut holds = true;
        self.0.send_modify(|state| {
            holds = !state.is_dead && !state.random.random_bool(state.fault_rate * weight);
            state.faults += u64::from(!holds);
        });
        holds
    }
}

struct Lock(Gate);

impl Drop for Lock {
    fn drop(&mut self) {
        self.0.0.send_modify(|state| state.locks -= 1);
    }
}

impl Interceptor for Gate {
    fn at(&self, moment: Moment) -> Pin<Box<dyn Future<Output = Result<(), CatalogError>> + Send + '_>> {
        Box::pin(async move {
            let holds = match moment {
                Moment::AfterCommit => self.answers(),
                _ => self.admits(moment == Moment::BeforeCommit).await,
            };
            if holds {
                Ok(())
            } else {
                Err(CatalogError::Unreachable { location: "the gate".into(), source: "injected".into() })
            }
        })
    }

    fn writing(&self, _is_main: bool) -> Box<dyn Any + Send + Sync> {
        self.0.send_modify(|state| state.locks += 1);
        Box::new(Lock(self.clone()))
    }
}
