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
    let holds_a_caller = |nccl| {
        let callers = callers();
        linker::find_object(|_, object| {
            let holds = |address| linker::holds(object, address);
            holds(nccl).then(|| callers.iter().copied().any(holds))
        })
    };
    Api::ncclGetVersion.address().and_then(holds_a_caller) == Some(true)
}

/// Whether it is PyTorch's, which answers a refusal by emptying its cache and asking again. An allocator that is
/// plugged into that, as vLLM's is, does not.
pub fn is_called_by_caching_allocator() -> bool {
    let is_pytorchs = |caller| {
        linker::find_object(|_, object| {
            // SAFETY: a loaded object's name is a C string.
            let path =
                (!object.dlpi_name.is_null()).then(|| unsafe { CStr::from_ptr(object.dlpi_name) });
            let name = path?.to_bytes().rsplit(|&it| it == b'/').next()?;
            (linker::holds(object, caller) && !name.starts_with(b"libcudart"))
                .then(|| name == b"libc10_cuda.so")
        })
    };
    let mut foreign = callers().into_iter().filter(|&it| !linker::is_our_code(it));
    std::env::var_os("PYTORCH_NO_CUDA_MEMORY_CACHING").is_none()
        && foreign.find_map(is_pytorchs) == Some(true)
}

/// From the innermost out.
fn callers() -> Vec<Address> {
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
    callers
}
