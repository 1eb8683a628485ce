//! Which library a call comes from, through a runtime that may be that library's own.

use std::ffi::{CStr, c_int, c_void};

use super::Api;
use super::linker::{self, Address};

/// Between the library and this code lie only a runtime and a hook, which take far fewer frames.
const MOST_FRAMES: usize = 32;

unsafe extern "C" {
    fn _Unwind_Backtrace(visit: FrameVisitor, callers: *mut c_void) -> c_int;
    fn _Unwind_GetIP(frame: *mut c_void) -> Option<Address>;
}

type FrameVisitor = unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int;

pub fn is_called_by_nccl() -> bool {
    Api::ncclGetVersion
        .address()
        .is_some_and(|nccl| is_called_by(|object| linker::holds(object, nccl)))
}

/// Whether it is PyTorch's, which answers a refusal by emptying its cache and asking again.
pub fn is_called_by_caching_allocator() -> bool {
    let is_its_library = |object: &libc::dl_phdr_info| {
        // SAFETY: a loaded object's name is a C string.
        let path =
            (!object.dlpi_name.is_null()).then(|| unsafe { CStr::from_ptr(object.dlpi_name) });
        path.is_some_and(|it| it.to_bytes().ends_with(b"/libc10_cuda.so"))
    };
    std::env::var_os("PYTORCH_NO_CUDA_MEMORY_CACHING").is_none() && is_called_by(is_its_library)
}

fn is_called_by(is_library: impl Fn(&libc::dl_phdr_info) -> bool) -> bool {
    unsafe extern "C" fn visit(frame: *mut c_void, callers: *mut c_void) -> c_int {
        const GO_ON: c_int = 0;
        const STOP: c_int = 4;
        // SAFETY: the unwinder gives a frame, and passes on the list below.
        let (caller, callers) =
            unsafe { (_Unwind_GetIP(frame), &mut *callers.cast::<Vec<Address>>()) };
        callers.extend(caller);
        if callers.len() < MOST_FRAMES { GO_ON } else { STOP }
    }

    let mut callers: Vec<Address> = Vec::with_capacity(MOST_FRAMES);
    // SAFETY: the list outlives the call, which only reads the stack.
    unsafe { _Unwind_Backtrace(visit, (&raw mut callers).cast()) };
    let holds_a_caller = linker::find_object(|_, object| {
        let holds = |address| linker::holds(object, address);
        is_library(object).then(|| callers.iter().copied().any(holds))
    });
    holds_a_caller == Some(true)
}
