//! Waiting for work without the GIL, and giving it up on Ctrl-C.

use std::sync::OnceLock;
use std::time::Duration;

use depot_core::BoxError;
use pyo3::prelude::*;
use tokio::runtime::{Builder, Runtime};

use crate::error::raise;

/// Planning recurses once for each level of a query. Only the pages that it touches take memory.
const STACK: usize = 256 << 20;
const SIGNAL_PAUSE: Duration = Duration::from_millis(50);

fn runtime() -> Result<&'static Runtime, BoxError> {
    static RUNTIME: OnceLock<(u32, std::io::Result<Runtime>)> = OnceLock::new();
    let start = || Builder::new_multi_thread().thread_name("depot").thread_stack_size(STACK).enable_all().build();
    match RUNTIME.get_or_init(|| (std::process::id(), start())) {
        (process, _) if *process != std::process::id() => {
            Err("Depot's threads do not survive a fork; start processes with the method \"spawn\"".into())
        }
        (_, runtime) => runtime.as_ref().map_err(|error| error.to_string().into()),
    }
}

pub(crate) fn wait<T: Send + 'static>(
    py: Python<'_>,
    work: impl Future<Output = Result<T, BoxError>> + Send + 'static,
) -> PyResult<T> {
    let runtime = runtime().map_err(|error| raise(py, error))?;
    let task = runtime.spawn(work);
    // This thread keeps its own time, because a query may keep all those of the runtime busy.
    let (abort, (sender, mut receiver)) = (task.abort_handle(), std::sync::mpsc::channel());
    runtime.spawn(async move { drop(sender.send(task.await)) });
    loop {
        let answers = &mut receiver;
        match py.detach(move || answers.recv_timeout(SIGNAL_PAUSE)) {
            Ok(outcome) => return outcome.unwrap_or_else(|panic| Err(panic.into())).map_err(|error| raise(py, error)),
            Err(_) => py.check_signals().inspect_err(|_| abort.abort())?,
        }
    }
}
