//! Kernel launches.

use std::ffi::{c_uint, c_void};

use cudarc::driver::sys::{CUlaunchAttributeID, CUlaunchConfig};
use warpshim_common::NativeReason;

use crate::driver::{Function, Stream};
use crate::interpose::hook::hooks;
use crate::route::{self, Arguments, Launch};

hooks! {
    fn cuLaunchKernel | cuLaunchKernel_ptsz (
        call; function: Function, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
        block_x: c_uint, block_y: c_uint, block_z: c_uint, shared_bytes: c_uint, stream: Stream,
        parameters: *mut *mut c_void, extra: *mut *mut c_void,
    ) {
        let launch = Launch {
            function,
            grid: [grid_x, grid_y, grid_z],
            block: [block_x, block_y, block_z],
            shared_bytes,
            stream,
            per_thread: call.per_thread,
            // SAFETY: these are the call's own.
            arguments: unsafe { Arguments::new(parameters, extra) },
        };
        route::launch(launch, move || call.forward())
    }

    fn cuLaunchKernelEx | cuLaunchKernelEx_ptsz (
        call; config: *const CUlaunchConfig, function: Function,
        parameters: *mut *mut c_void, extra: *mut *mut c_void,
    ) {
        // SAFETY: the program passes a configuration or null.
        let config = match unsafe { plain(config) } {
            Ok(config) => config,
            Err(reason) => return route::forward_launch(reason, move || call.forward()),
        };
        let launch = Launch {
            function,
            grid: [config.gridDimX, config.gridDimY, config.gridDimZ],
            block: [config.blockDimX, config.blockDimY, config.blockDimZ],
            shared_bytes: config.sharedMemBytes,
            stream: Stream(config.hStream.addr()),
            per_thread: call.per_thread,
            // SAFETY: these are the call's own.
            arguments: unsafe { Arguments::new(parameters, extra) },
        };
        route::launch(launch, move || call.forward())
    }

    fn cuLaunchCooperativeKernel | cuLaunchCooperativeKernel_ptsz (
        call; function: Function, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
        block_x: c_uint, block_y: c_uint, block_z: c_uint, shared_bytes: c_uint, stream: Stream,
        parameters: *mut *mut c_void,
    ) {
        route::forward_launch(NativeReason::LaunchAttributes, || call.forward())
    }
}

/// The configuration, if it asks for nothing that `cuLaunchKernel` could not.
///
/// # Safety
///
/// `config` is null, or valid with its attributes.
#[inline(always)]
unsafe fn plain<'a>(config: *const CUlaunchConfig) -> Result<&'a CUlaunchConfig, NativeReason> {
    // SAFETY: the caller vouches for it.
    let config = unsafe { config.as_ref() }.ok_or(NativeReason::Invalid)?;
    let is_ignored = |index| {
        // SAFETY: an attribute starts with its id, read as an integer since it may be a new one.
        let id = unsafe { *config.attrs.add(index).cast::<u32>() };
        id == CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_IGNORE as u32
    };
    let count = config.numAttrs as usize;
    let is_plain = count == 0 || !config.attrs.is_null() && (0..count).all(is_ignored);
    is_plain.then_some(config).ok_or(NativeReason::LaunchAttributes)
}
