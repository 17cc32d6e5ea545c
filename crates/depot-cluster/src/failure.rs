//! A task's own error, on its way to the client. Ballista passes on only a text, which it wraps in several others.

use datafusion::error::DataFusionError;
use depot_core::describe;
use depot_datafusion::plain_error;

const MARK: &str = "depot-failure-";

/// The text that carries `error`, which another run would meet again.
pub fn marked(error: &DataFusionError) -> String {
    let (kind, text) = match error.find_root() {
        DataFusionError::ResourcesExhausted(text) => ('m', text.clone()),
        _ => ('e', describe(plain_error(error).as_ref())),
    };
    format!("{MARK}{kind}{}", hex::encode(text))
}

/// The error that a job's text carries, if any.
pub(crate) fn carried(text: &str) -> Option<DataFusionError> {
    let (kind, rest) = text.split_once(MARK)?.1.split_at_checked(1)?;
    let digits = rest.split(|it: char| !it.is_ascii_hexdigit()).next()?;
    let text = String::from_utf8(hex::decode(digits).ok()?).ok()?;
    Some(if kind == "m" { DataFusionError::ResourcesExhausted(text) } else { DataFusionError::Execution(text) })
}
