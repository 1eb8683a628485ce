use std::ffi::{CStr, c_char};
use std::sync::LazyLock;

use super::*;
use crate::LAST_ERROR;

static NAMES: LazyLock<ErrorNames> = LazyLock::new(ErrorNames::of_runtime);
const UNRECOGNIZED: &CStr = c"unrecognized error code";

#[unsafe(no_mangle)]
extern "C" fn cudaGetLastError() -> Status {
    LAST_ERROR.replace(Status::SUCCESS)
}

#[unsafe(no_mangle)]
extern "C" fn cudaPeekAtLastError() -> Status {
    LAST_ERROR.get()
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetErrorName(status: Status) -> *const c_char {
    NAMES.name(status).unwrap_or(UNRECOGNIZED).as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetErrorString(status: Status) -> *const c_char {
    NAMES.description(status).unwrap_or(UNRECOGNIZED).as_ptr()
}
