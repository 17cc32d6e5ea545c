//! Errors as the exceptions of `depot.errors`.

use datafusion::error::DataFusionError;
use depot_core::{BoxError, Error, describe};
use pyo3::prelude::*;

pub(crate) fn raise(py: Python<'_>, error: BoxError) -> PyErr {
    let error = error.downcast_ref::<DataFusionError>().map(depot_datafusion::plain_error).unwrap_or(error);
    let own = Error::find(error.as_ref());
    let kind = match own {
        Some(own) => own.kind().name(),
        None if error.is::<tokio::task::JoinError>() => "Internal",
        None => "Invalid",
    };
    let arguments = (kind, describe(error.as_ref()), own.and_then(Error::hint));
    let made = py.import("depot.errors").and_then(|errors| errors.call_method1("_of_kind", arguments));
    made.map_or_else(|failure| failure, PyErr::from_value)
}
