//! Errors as `Error:`, `Caused by:` and `Hint:`, and the exit status that goes with them.

use std::error::Error;
use std::fmt;
use std::io::Write;
use std::process::ExitCode;

use depot_core::BoxError;
use depot_ingest::IngestError;
pub use depot_server::api::Failure;
use parking_lot::Mutex;

pub type Result<T, E = BoxError> = std::result::Result<T, E>;

static FIRST_PANIC: Mutex<Option<String>> = Mutex::new(None);

/// The user pressed Ctrl-C.
#[derive(Debug)]
pub struct Interrupted;

impl fmt::Display for Interrupted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("interrupted")
    }
}

impl Error for Interrupted {}

/// Keeps the message of a panic in a library, to be shown as a cause of the error that follows it.
pub fn catch_panics() {
    std::panic::set_hook(Box::new(|panic| {
        let place =
            panic.location().map(|it| format!(" ({}:{})", it.file().rsplit('/').next().unwrap_or(""), it.line()));
        let message = format!("{}{}", panic.payload_as_str().unwrap_or("no message"), place.unwrap_or_default());
        tracing::error!("an internal check failed: {message}");
        FIRST_PANIC.lock().get_or_insert(message);
    }));
}

pub fn print(error: &(dyn Error + 'static)) {
    let Failure { message, causes, hint, .. } = Failure::of(error);
    let internal = FIRST_PANIC.lock().take().map(|message| format!("an internal check failed: {message}"));
    let mut text = format!("Error: {message}\n");
    text.extend(causes.into_iter().chain(internal).map(|cause| format!("Caused by: {cause}\n")));
    text.extend(hint.map(|hint| format!("Hint: {hint}\n")));
    let _ = std::io::stderr().write_all(text.as_bytes());
}

pub fn exit(error: &(dyn Error + 'static)) -> ExitCode {
    // The reader has what it wanted, as `head` does.
    let own = if let Some(IngestError::Write { source, .. }) = error.downcast_ref() { source.as_ref() } else { error };
    if own.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe) {
        return ExitCode::from(141);
    }
    print(error);
    match Failure::of(error).kind.as_str() {
        "Conflict" => ExitCode::from(3),
        _ if error.is::<Interrupted>() => ExitCode::from(130),
        _ => ExitCode::FAILURE,
    }
}
