//! An object store in memory that counts its requests, and fails the writes that a test chooses.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures::StreamExt;
use futures::stream::BoxStream;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::*;

/// How a write fails.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    /// It is not made.
    Refused,
    /// It is made, and the answer is lost.
    Unanswered,
}

type Rule = Box<dyn FnMut(&str) -> Option<Fault> + Send>;

#[derive(Default)]
pub struct FaultyStore {
    pub inner: Arc<InMemory>,
    pub writes: AtomicUsize,
    pub reads: Mutex<Vec<String>>,
    rule: Arc<Mutex<Option<Rule>>>,
}

fn injected() -> Error {
    Error::Generic { store: "test", source: "no space left on device".into() }
}

fn decide(rule: &Mutex<Option<Rule>>, path: &Path) -> Option<Fault> {
    rule.lock().unwrap().as_mut().and_then(|rule| rule(path.as_ref()))
}

impl FaultyStore {
    /// Asks `rule` about each put and delete.
    pub fn fail(&self, rule: impl FnMut(&str) -> Option<Fault> + Send + 'static) {
        *self.rule.lock().unwrap() = Some(Box::new(rule));
    }

    /// Lets `count` writes through, fails the next with `fault`, and refuses the rest, as if the process had died.
    pub fn crash_after(&self, count: usize, fault: Fault) {
        let mut seen = 0;
        self.fail(move |_| {
            seen += 1;
            (seen > count).then_some(if seen == count + 1 { fault } else { Fault::Refused })
        });
    }

    pub fn heal(&self) {
        *self.rule.lock().unwrap() = None;
    }

    pub async fn count(&self, folder: &str) -> usize {
        self.inner.list(Some(&folder.into())).count().await
    }
}

#[async_trait]
impl ObjectStore for FaultyStore {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.writes.fetch_add(1, Ordering::SeqCst);
        match decide(&self.rule, path) {
            None => self.inner.put_opts(path, payload, options).await,
            Some(Fault::Refused) => Err(injected()),
            Some(Fault::Unanswered) => self.inner.put_opts(path, payload, options).await.and(Err(injected())),
        }
    }

    async fn put_multipart_opts(&self, path: &Path, options: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        self.inner.put_multipart_opts(path, options).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.reads.lock().unwrap().push(path.to_string());
        self.inner.get_opts(path, options).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let (inner, rule) = (self.inner.clone(), self.rule.clone());
        let delete = move |path: Result<Path>| {
            let (inner, rule) = (inner.clone(), rule.clone());
            async move {
                let path = path?;
                match decide(&rule, &path) {
                    None => inner.delete(&path).await.map(|()| path),
                    Some(Fault::Refused) => Err(injected()),
                    Some(Fault::Unanswered) => inner.delete(&path).await.and(Err(injected())),
                }
            }
        };
        paths.then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.inner.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.inner.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.inner.copy_opts(from, to, options).await
    }
}

impl std::fmt::Debug for FaultyStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("FaultyStore")
    }
}

impl std::fmt::Display for FaultyStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("FaultyStore")
    }
}

impl super::TestLake {
    pub async fn faulty() -> (Self, Arc<FaultyStore>) {
        let store = Arc::new(FaultyStore::default());
        let options = depot_core::Options::default().object_store(store.clone());
        (Self::on(super::Backend::Sqlite, options).await.unwrap(), store)
    }
}
