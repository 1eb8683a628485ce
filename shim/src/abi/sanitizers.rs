//! GCC's AddressSanitizer refuses to start behind a preloaded library, unless its options say otherwise.

use std::ffi::c_char;

/// A program's own function of this name comes first. For that case `warpshim run` also sets the variable.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}
