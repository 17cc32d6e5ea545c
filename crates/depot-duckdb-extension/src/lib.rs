//! A DuckDB extension, on version 1.2 of its stable C API. This file is all that touches that API.
//!
//! `CALL depot_attach('lake')` opens a lake. From then on, a table name that DuckDB does not know is looked for
//! there, and replaced by a query of the version's files.

mod attached;

use std::ffi::{CStr, CString, c_char, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, Ordering};

use depot_core::BoxError;
use libduckdb_sys as ffi;
use parking_lot::Mutex;

use self::attached::Attached;

/// The lake of one DuckDB database.
type Slot = Arc<Mutex<Option<Arc<Attached>>>>;

static API: AtomicPtr<ffi::duckdb_ext_api_v1> = AtomicPtr::new(std::ptr::null_mut());

/// Calls one of DuckDB's functions, or returns `None`.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        ((*API.load(Ordering::Acquire)).$function?)($($argument),*)
    };
}

fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', " ")).unwrap_or_default()
}

/// Neither an error nor a panic may cross into C.
fn guarded<T>(work: impl FnOnce() -> Result<T, BoxError>) -> Result<T, CString> {
    let outcome = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err("an internal check failed".into()));
    outcome.map_err(|error| c_text(&format!("Depot: {}", depot_core::describe(error.as_ref()))))
}

/// DuckDB calls this when it loads the file `depot.duckdb_extension`.
///
/// # Safety
/// The arguments are those that DuckDB passes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn depot_init_c_api(
    info: ffi::duckdb_extension_info,
    access: *const ffi::duckdb_extension_access,
) -> bool {
    // SAFETY: The stable functions come first in the table, and every release has them. The table is copied because it
    // lasts only for this call.
    let register = || unsafe {
        let given = ((*access).get_api?)(info, c"v1.2.0".as_ptr());
        if given.is_null() {
            return None;
        }
        let mut table: Box<ffi::duckdb_ext_api_v1> = Box::new(std::mem::zeroed());
        let used = std::mem::offset_of!(ffi::duckdb_ext_api_v1, duckdb_replacement_scan_set_error) + size_of::<usize>();
        std::ptr::copy_nonoverlapping(given.cast::<u8>(), (&raw mut *table).cast::<u8>(), used);
        API.store(Box::into_raw(table), Ordering::Release);

        let (database, slot) = (*((*access).get_database?)(info).as_ref()?, Slot::default());
        let share = || Box::into_raw(Box::new(slot.clone())).cast::<c_void>();
        let mut function = call!(duckdb_create_table_function());
        let mut text = call!(duckdb_create_logical_type(ffi::DUCKDB_TYPE_DUCKDB_TYPE_VARCHAR));
        call!(duckdb_table_function_set_name(function, c"depot_attach".as_ptr()));
        call!(duckdb_table_function_add_parameter(function, text));
        call!(duckdb_table_function_add_named_parameter(function, c"branch".as_ptr(), text));
        call!(duckdb_table_function_set_extra_info(function, share(), Some(release)));
        call!(duckdb_table_function_set_bind(function, Some(attach)));
        call!(duckdb_table_function_set_init(function, Some(start)));
        call!(duckdb_table_function_set_function(function, Some(no_rows)));
        let mut connection = std::ptr::null_mut();
        let is_registered = call!(duckdb_connect(database, &raw mut connection)) == ffi::DuckDBSuccess
            && call!(duckdb_register_table_function(connection, function)) == ffi::DuckDBSuccess;
        call!(duckdb_disconnect(&raw mut connection));
        call!(duckdb_destroy_logical_type(&raw mut text));
        call!(duckdb_destroy_table_function(&raw mut function));
        call!(duckdb_add_replacement_scan(database, Some(replace), share(), Some(release)));
        Some(is_registered)
    };
    register().unwrap_or(false)
}

unsafe extern "C" fn release(slot: *mut c_void) {
    // SAFETY: It is from `share`, and DuckDB gives each back once.
    drop(unsafe { Box::from_raw(slot.cast::<Slot>()) });
}

/// Takes the text out of a value, which may be absent, and frees the value.
unsafe fn take_text(mut value: ffi::duckdb_value) -> Option<String> {
    // SAFETY: The caller owns the value, and DuckDB's text ends with a NUL.
    unsafe {
        if value.is_null() || call!(duckdb_is_null_value(value)) {
            return None;
        }
        let raw = call!(duckdb_get_varchar(value));
        let text = (!raw.is_null()).then(|| CStr::from_ptr(raw).to_string_lossy().into_owned());
        call!(duckdb_free(raw.cast()));
        call!(duckdb_destroy_value(&raw mut value));
        text
    }
}

unsafe extern "C" fn attach(info: ffi::duckdb_bind_info) {
    // SAFETY: `info` lasts for this call, and its extra information is from `share`.
    let bind = || unsafe {
        let slot = &*call!(duckdb_bind_get_extra_info(info)).cast::<Slot>();
        let location = take_text(call!(duckdb_bind_get_parameter(info, 0)));
        let branch = take_text(call!(duckdb_bind_get_named_parameter(info, c"branch".as_ptr())));
        let mut flag = call!(duckdb_create_logical_type(ffi::DUCKDB_TYPE_DUCKDB_TYPE_BOOLEAN));
        call!(duckdb_bind_add_result_column(info, c"Success".as_ptr(), flag));
        call!(duckdb_destroy_logical_type(&raw mut flag));
        match guarded(|| Attached::open(location.ok_or("the location of the lake is NULL")?, branch)) {
            Ok(attached) => *slot.lock() = Some(Arc::new(attached)),
            Err(message) => call!(duckdb_bind_set_error(info, message.as_ptr())),
        }
        Some(())
    };
    bind();
}

unsafe extern "C" fn start(_: ffi::duckdb_init_info) {}

unsafe extern "C" fn no_rows(_: ffi::duckdb_function_info, _: ffi::duckdb_data_chunk) {}

unsafe extern "C" fn replace(info: ffi::duckdb_replacement_scan_info, name: *const c_char, slot: *mut c_void) {
    // SAFETY: `info` and `name` last for this call, and `slot` is from `share`.
    let scan = || unsafe {
        let attached = (*slot.cast::<Slot>()).lock().clone()?;
        match guarded(|| attached.query(&CStr::from_ptr(name).to_string_lossy())).transpose()? {
            Ok(query) => {
                let mut value = call!(duckdb_create_varchar(c_text(&query).as_ptr()));
                call!(duckdb_replacement_scan_set_function_name(info, c"query".as_ptr()));
                call!(duckdb_replacement_scan_add_parameter(info, value));
                call!(duckdb_destroy_value(&raw mut value));
            }
            Err(message) => {
                // DuckDB looks for an error only once a function has been named.
                call!(duckdb_replacement_scan_set_function_name(info, c"query".as_ptr()));
                call!(duckdb_replacement_scan_set_error(info, message.as_ptr()));
            }
        }
        Some(())
    };
    scan();
}
