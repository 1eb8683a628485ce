//! Kernel launches. These hooks guard only their slow paths, because every instruction counts.

use std::ffi::{c_uint, c_void};
use std::ptr;

use cudarc::driver::sys::{CUlaunchAttributeID, CUlaunchConfig};

use crate::driver::{Function, Stream};
use crate::interpose::Status;
use crate::interpose::hook::{guard, hooks};
use crate::route::{self, Arguments, Launch, Screened};

/// The last five arguments of `cuLaunchKernel`, each in its slot on the stack. A struct of this size
/// is passed in just those slots, and the compiler then leaves them there until they are needed.
#[repr(C)]
#[derive(Clone, Copy)]
struct OnStack {
    block_z: c_uint,
    _rest_of_slot: c_uint,
    shared_bytes: c_uint,
    stream: Stream,
    parameters: *mut *mut c_void,
    extra: *mut *mut c_void,
}

hooks! {
    unguarded:

    fn cuLaunchKernel | cuLaunchKernel_ptsz (
        call; function: Function, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
        block_x: c_uint, block_y: c_uint, rest: OnStack,
    ) {
        let launch = move || Launch {
            function,
            grid: [grid_x, grid_y, grid_z],
            block: [block_x, block_y, rest.block_z],
            shared_bytes: rest.shared_bytes,
            stream: rest.stream,
            per_thread: call.per_thread,
            // SAFETY: these are the call's own.
            arguments: unsafe { Arguments::new(rest.parameters, rest.extra) },
        };
        serve_launch(launch, call.forward)
    }

    fn cuLaunchKernelEx | cuLaunchKernelEx_ptsz (
        call; config: *const CUlaunchConfig, function: Function,
        parameters: *mut *mut c_void, extra: *mut *mut c_void,
    ) {
        // SAFETY: the program passes a configuration or null.
        let Some(config) = (unsafe { config.as_ref() }) else {
            return guard(move || route::launch_invalid(call.forward));
        };
        let launch = move || Launch {
            function,
            grid: [config.gridDimX, config.gridDimY, config.gridDimZ],
            block: [config.blockDimX, config.blockDimY, config.blockDimZ],
            shared_bytes: config.sharedMemBytes,
            stream: Stream(config.hStream.addr()),
            per_thread: call.per_thread,
            // SAFETY: these are the call's own.
            arguments: unsafe { Arguments::new(parameters, extra) },
        };
        // SAFETY: the program vouches for its attributes.
        if unsafe { has_attributes(config) } {
            return guard(move || route::launch_with_attributes(&launch(), call.forward));
        }
        serve_launch(launch, call.forward)
    }

    fn cuLaunchCooperativeKernel | cuLaunchCooperativeKernel_ptsz (
        call; function: Function, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
        block_x: c_uint, block_y: c_uint, block_z: c_uint, shared_bytes: c_uint, stream: Stream,
        parameters: *mut *mut c_void,
    ) {
        let launch = Launch {
            function,
            grid: [grid_x, grid_y, grid_z],
            block: [block_x, block_y, block_z],
            shared_bytes,
            stream,
            per_thread: call.per_thread,
            // SAFETY: these are the call's own.
            arguments: unsafe { Arguments::new(parameters, ptr::null_mut()) },
        };
        guard(|| route::launch_with_attributes(&launch, call.forward))
    }

    fn cuGraphLaunch | cuGraphLaunch_ptsz (call; graph: *mut c_void, stream: Stream) {
        guard(|| route::launch_graph(stream, call.forward))
    }
}

#[inline(always)]
fn serve_launch(launch: impl Fn() -> Launch, forward: impl Fn() -> Status) -> Status {
    #[inline(never)]
    fn slowly(screened: Screened, launch: &Launch, forward: impl Fn() -> Status) -> Status {
        guard(|| route::launch(screened, launch, forward))
    }
    match route::forward_at_once(&launch(), &forward) {
        Ok(status) => status,
        Err(screened) => slowly(screened, &launch(), forward),
    }
}

/// Whether the launch asks for anything that `cuLaunchKernel` could not.
///
/// # Safety
///
/// The attributes are null or valid.
#[inline(always)]
unsafe fn has_attributes(config: &CUlaunchConfig) -> bool {
    let counts = |index| {
        // SAFETY: an attribute starts with its id, read as an integer since it may be a new one.
        let id = unsafe { *config.attrs.add(index).cast::<u32>() };
        id != CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_IGNORE as u32
    };
    config.numAttrs != 0 && (config.attrs.is_null() || (0..config.numAttrs as usize).any(counts))
}
