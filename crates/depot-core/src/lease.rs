//! The lease of a handle, which tells garbage collection what the handle still uses.
//!
//! What the catalog says of a lease is never newer than what any [`Hold`] or [`WriteAttempt`]
//! needs. A lease that has lapsed stays lapsed; the handle takes another for its later work.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use depot_catalog::{Catalog, Lease};
use depot_format::{Attempt, CommitId, LeaseId, Settings, Timestamp};
use parking_lot::Mutex;

use crate::Result;
use crate::options::Environment;

/// An idle handle holds back garbage collection for at most this long.
const SLOWEST_BEAT: Duration = Duration::from_secs(5);

pub(crate) struct LeaseKeeper {
    catalog: Catalog,
    environment: Arc<Environment>,
    current: Mutex<Arc<Term>>,
    /// Whether the lease is to be kept. Renewals take turns on it.
    is_kept: tokio::sync::Mutex<bool>,
}

/// One lease, from when it is taken until it ends or lapses.
#[derive(Debug)]
struct Term {
    id: LeaseId,
    lapsed: AtomicBool,
    book: Mutex<Book>,
}

#[derive(Debug, Default)]
struct Book {
    /// The catalog has been told of no later commit than this.
    floor: CommitId,
    holds: BTreeMap<CommitId, usize>,
    attempts: BTreeSet<i64>,
    next_attempt: i64,
    /// After this time, by the local clock, the lease may have run out.
    doubtful: Option<Timestamp>,
}

/// Keeps all that a reader of one commit can see.
#[derive(Debug)]
pub(crate) struct Hold {
    term: Arc<Term>,
    commit: CommitId,
}

/// Keeps the objects that carry its number from being taken for orphans.
#[derive(Debug)]
pub(crate) struct WriteAttempt {
    term: Arc<Term>,
    pub id: Attempt,
    objects: AtomicU64,
}

impl Term {
    fn new(environment: &Environment) -> Arc<Self> {
        Arc::new(Self { id: LeaseId(environment.random()), lapsed: AtomicBool::new(false), book: Mutex::default() })
    }

    /// Moves up to `head`, as far as the holds allow, and gives what the catalog should say.
    fn advance(&self, head: CommitId, expires: Timestamp) -> Lease {
        let mut book = self.book.lock();
        book.floor = book.holds.keys().next().map_or(head, |held| head.min(*held)).max(book.floor);
        let oldest_attempt = book.attempts.first().copied().unwrap_or(book.next_attempt);
        Lease { id: self.id, expires, oldest_commit: book.floor, oldest_attempt }
    }
}

impl LeaseKeeper {
    /// A keeper with no lease in the catalog, which is all that a read-only handle gets.
    pub fn new(catalog: Catalog, environment: Arc<Environment>) -> Self {
        Self { catalog, current: Mutex::new(Term::new(&environment)), environment, is_kept: false.into() }
    }

    /// The time by which leases expire.
    pub async fn now(&self) -> Result<Timestamp> {
        match self.environment.injected_now() {
            Some(now) => Ok(now),
            None => Ok(self.catalog.now().await?),
        }
    }

    /// Takes the first lease. `head` was read earlier, so every later reader sees at least that commit.
    pub async fn start(&self, head: CommitId, settings: &Settings) -> Result<()> {
        self.catalog.prepare_leases().await?;
        self.take(head, settings.lease()).await?;
        *self.is_kept.lock().await = true;
        Ok(())
    }

    async fn take(&self, head: CommitId, length: Duration) -> Result<()> {
        let (term, started) = (Term::new(&self.environment), self.environment.now());
        self.catalog.take_lease(term.advance(head, self.now().await?.plus(length))).await?;
        term.book.lock().doubtful = Some(started.plus(length * 3 / 4));
        *self.current.lock() = term;
        Ok(())
    }

    /// Extends the lease and lets go of what is no longer used. Gives the time until the next renewal.
    pub async fn renew(&self) -> Result<Duration> {
        let is_kept = self.is_kept.lock().await;
        if !*is_kept {
            return Ok(SLOWEST_BEAT);
        }
        let (term, started) = (self.current.lock().clone(), self.environment.now());
        let state = self.catalog.read().await?.state().await?;
        let length = state.settings.lease();
        if self.catalog.renew_lease(term.advance(state.head.commit, self.now().await?.plus(length))).await? {
            term.book.lock().doubtful = Some(started.plus(length * 3 / 4));
        } else {
            term.lapsed.store(true, Ordering::Relaxed);
            self.take(state.head.commit, length).await?;
        }
        Ok((length / 3).min(SLOWEST_BEAT))
    }

    pub async fn end(&self) -> Result<()> {
        let mut is_kept = self.is_kept.lock().await;
        if std::mem::take(&mut *is_kept) {
            let id = self.current.lock().id;
            self.catalog.end_lease(id).await?;
        }
        Ok(())
    }

    /// Holds every commit that a read from now on could find to be the head.
    pub async fn hold(&self) -> Result<Hold> {
        // After a pause, new work must not start on a lease that may be gone.
        let doubtful = self.current.lock().book.lock().doubtful;
        if doubtful.is_some_and(|doubtful| doubtful < self.environment.now()) {
            Box::pin(self.renew()).await?;
        }
        let term = self.current.lock().clone();
        let commit = {
            let mut book = term.book.lock();
            let floor = book.floor;
            *book.holds.entry(floor).or_default() += 1;
            floor
        };
        Ok(Hold { term, commit })
    }
}

impl Hold {
    /// Narrows the hold to `commit` and later.
    pub fn raised_to(self, commit: CommitId) -> Hold {
        *self.term.book.lock().holds.entry(commit).or_default() += 1;
        Hold { term: self.term.clone(), commit }
    }

    pub fn lease(&self) -> LeaseId {
        self.term.id
    }

    /// Whether the last renewal found the lease gone.
    pub fn has_lapsed(&self) -> bool {
        self.term.lapsed.load(Ordering::Relaxed)
    }

    pub fn attempt(&self) -> Arc<WriteAttempt> {
        let mut book = self.term.book.lock();
        let number = book.next_attempt;
        book.next_attempt += 1;
        book.attempts.insert(number);
        Arc::new(WriteAttempt {
            term: self.term.clone(),
            id: Attempt { lease: self.term.id, number },
            objects: 0.into(),
        })
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let mut book = self.term.book.lock();
        match book.holds.get_mut(&self.commit) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(book.holds.remove(&self.commit)),
        }
    }
}

impl WriteAttempt {
    /// An attempt that another process keeps alive. Its borrowers count from random numbers, so that no two meet.
    pub fn borrowed(id: Attempt, environment: &Environment) -> Arc<Self> {
        let first = environment.random().cast_unsigned() >> 1;
        Arc::new(Self { term: Term::new(environment), id, objects: first.into() })
    }

    pub fn next_index(&self) -> u64 {
        self.objects.fetch_add(1, Ordering::Relaxed)
    }
}

impl Drop for WriteAttempt {
    fn drop(&mut self) {
        self.term.book.lock().attempts.remove(&self.id.number);
    }
}

/// The oldest commit that any handle still reads.
pub(crate) fn horizon(leases: &[Lease], head: CommitId) -> CommitId {
    leases.iter().map(|lease| lease.oldest_commit).fold(head, CommitId::min)
}
