//! Work on all cores whose results keep their order.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::sync_channel;

use crate::Result;

/// More than this many would only wait for the one that reads.
const MOST_WORKERS: usize = 8;

/// Takes an item, and says whether it wants more.
pub(crate) type Sink<'a, T> = &'a mut dyn FnMut(T) -> bool;

/// A decoder may panic on a damaged file, which is then that file's error.
pub(crate) fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err("it is damaged in a way that its decoder does not recognize".into()))
}

pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(|| guarded(work)).await?
}

/// Gives `take` the result of `work` on each item that `produce` makes, until it returns false. Only a few items exist
/// at a time.
pub(crate) fn map<T: Send, U: Send>(
    produce: impl FnOnce(Sink<'_, T>) -> Result<()> + Send,
    work: impl Fn(T) -> Result<U> + Sync,
    mut take: impl FnMut(U) -> Result<bool>,
) -> Result<()> {
    let workers = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MOST_WORKERS));
    std::thread::scope(|threads| {
        let start = |_| {
            let ((input, items), (results, output), work) = (sync_channel(1), sync_channel(1), &work);
            threads.spawn(move || items.into_iter().try_for_each(|it| results.send(guarded(|| work(it))).ok()));
            (input, output)
        };
        let (inputs, outputs): (Vec<_>, Vec<_>) = (0..workers).map(start).unzip();
        let producer = threads.spawn(move || {
            let mut turns = inputs.iter().cycle();
            guarded(|| produce(&mut |item| turns.next().is_some_and(|input| input.send(item).is_ok())))
        });
        for result in outputs.iter().cycle().map_while(|output| output.recv().ok()) {
            if !take(result?)? {
                return Ok(());
            }
        }
        producer.join().unwrap_or_else(|_| Err("its reader stopped".into()))
    })
}
