//! `depot._native`: the calls that the Python package is made of. `python/depot/_native.pyi` describes them.

mod arrays;
mod error;
mod follow;
mod lake;
mod runtime;
mod session;

use pyo3::prelude::*;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[pyfunction]
fn is_rollback(sql: &str) -> bool {
    depot_datafusion::is_rollback(sql)
}

#[pymodule(name = "_native")]
fn native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<lake::Lake>()?;
    module.add_class::<session::Session>()?;
    module.add_class::<arrays::Rows>()?;
    module.add_class::<arrays::Batch>()?;
    module.add_class::<follow::Feed>()?;
    module.add_function(wrap_pyfunction!(is_rollback, module)?)?;
    module.add("__version__", env!("CARGO_PKG_VERSION"))
}
