//! Pushed messages. A push is answered only once its window has been committed.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use depot_core::{DatasetId, DatasetName, Lake, MessageFormat, Stream, VersionNumber};
use depot_datafusion::SqlEvaluator;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use crate::Result;
use crate::message::{Message, split};
use crate::window::{self, Gathered, Taken};

/// What became of the messages of one push.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Pushed {
    /// How many became rows, and how many dead letters.
    pub taken: Taken,
    /// Why the first of its dead letters is one.
    pub reason: Option<String>,
    /// The version that has its rows.
    pub version: Option<VersionNumber>,
    /// Its idempotency key had been used, so nothing was done.
    pub repeated: bool,
}

/// Gathers the pushes that one user makes to one stream at about the same time into one window.
#[derive(Debug, Clone, Default)]
pub struct Pusher {
    open: Arc<Mutex<HashMap<Key, Arc<Open>>>>,
}

type Key = (DatasetId, String);
type Waiter = (Range<usize>, oneshot::Sender<depot_core::Result<Pushed>>);

#[derive(Debug, Default)]
struct Open {
    pushes: Mutex<(Gathered, Vec<Waiter>)>,
    full: Notify,
}

/// What a window's commit did.
#[derive(Default)]
struct Written {
    dead: Vec<(usize, String)>,
    version: Option<VersionNumber>,
    repeated: bool,
}

/// One push, to a stream that its user may write.
#[derive(Debug)]
pub struct Push {
    pusher: Pusher,
    lake: Lake,
    id: DatasetId,
    stream: Stream,
    /// Close the window now.
    pub flush: bool,
    /// Give these messages a window of their own, which does nothing if the key has been used.
    pub idempotency_key: Option<String>,
}

impl Pusher {
    /// Closes the open windows now.
    #[doc(hidden)]
    pub fn drain(&self) {
        self.open.lock().drain().for_each(|(_, open)| open.full.notify_one());
    }

    /// Refuses a stream that the user may not push to.
    pub async fn to(&self, lake: &Lake, name: &DatasetName) -> Result<Push> {
        lake.set_default_evaluator(Arc::new(SqlEvaluator::default()));
        let dataset = lake.begin().await?.stream(name).await?;
        match dataset.stream.map(|it| *it) {
            Some(Stream { topic: Some(topic), .. }) => {
                Err(format!("{name} takes its messages from the topic {}", topic.name).into())
            }
            Some(stream) if !stream.paused => {
                let (pusher, lake) = (self.clone(), lake.clone());
                Ok(Push { pusher, lake, id: dataset.id, stream, flush: false, idempotency_key: None })
            }
            _ => Err(format!("{name} is paused").into()),
        }
    }
}

impl Push {
    /// How the stream reads a message.
    pub fn format(&self) -> MessageFormat {
        self.stream.messages
    }

    /// The messages that [`Self::send`] would send.
    #[doc(hidden)]
    pub fn split(&self, body: &Bytes, by_lines: bool) -> Result<Vec<Bytes>> {
        Ok(split(body, self.format(), by_lines)?)
    }

    /// Sends the messages of a body: its lines or CSV records, or else the items of a JSON array, or a whole JSON value
    /// or raw body. With `by_lines`, always its lines.
    pub async fn send(self, body: &Bytes, by_lines: bool) -> Result<Pushed> {
        let values = self.split(body, by_lines)?;
        self.send_all(values).await
    }

    /// Sends messages. They are all in one window.
    pub async fn send_all(self, values: Vec<Bytes>) -> Result<Pushed> {
        let time = self.lake.now();
        if values.is_empty() {
            return Ok(Pushed::default());
        }
        let (key, (answer, answered)) = ((self.id, self.lake.user().to_owned()), oneshot::channel());
        let pusher = if self.idempotency_key.is_some() { Pusher::default() } else { self.pusher.clone() };
        {
            let mut all = pusher.open.lock();
            let (is_first, open) = (!all.contains_key(&key), all.entry(key.clone()).or_default().clone());
            let (gathered, waiters) = &mut *open.pushes.lock();
            waiters.push((gathered.messages.len()..gathered.messages.len() + values.len(), answer));
            values
                .into_iter()
                .for_each(|value| gathered.push(Message { place: None, time, key: None, value: Some(value) }));
            if self.flush || self.idempotency_key.is_some() || gathered.is_full(&self.stream.window) {
                all.remove(&key);
                open.full.notify_one();
            }
            if is_first {
                tokio::spawn(self.close(pusher.clone(), key, open.clone()));
            }
        }
        Ok(answered.await.map_err(|_| "the window was given up; its messages may have been committed")??)
    }

    async fn close(self, pusher: Pusher, key: Key, open: Arc<Open>) {
        drop(tokio::time::timeout(self.stream.window.time(), open.full.notified()).await);
        pusher.open.lock().retain(|other, it| *other != key || !Arc::ptr_eq(it, &open));
        let (gathered, waiters) = std::mem::take(&mut *open.pushes.lock());
        let messages: Vec<&Message> = gathered.messages.iter().collect();
        let outcome = self.lake.retrying(|| self.commit(&messages)).await;
        for (places, answer) in waiters {
            let own = |written: &Written| {
                let dead: Vec<_> = written.dead.iter().filter(|(place, _)| places.contains(place)).collect();
                let taken = if written.repeated { Taken::default() } else { Taken::of(places.len(), dead.len()) };
                let (reason, version) =
                    (dead.first().map(|it| it.1.clone()), written.version.filter(|_| taken.rows > 0));
                Pushed { taken, reason, version, repeated: written.repeated }
            };
            drop(answer.send(outcome.as_ref().map(own).map_err(Clone::clone)));
        }
    }

    async fn commit(&self, messages: &[&Message]) -> depot_core::Result<Written> {
        let (mut transaction, repeated) = (self.lake.begin().await?, Written { repeated: true, ..Written::default() });
        if let Some(key) = &self.idempotency_key
            && transaction.set_idempotency_key(key).await?
        {
            return Ok(repeated);
        }
        let (name, mut stream) = transaction.pushable(self.id).await?;
        stream.messages = self.format();
        let dead = window::write(&mut transaction, &name, &stream, messages).await?;
        let committed = transaction.commit().await?;
        let version = committed.datasets.iter().find(|it| it.name == name).map(|it| it.version);
        Ok(if committed.repeated { repeated } else { Written { dead, version, repeated: false } })
    }
}
