//! Kernel launches.

use std::ffi::{c_uint, c_void};

use cudarc::driver::sys::{CUfunction, CUlaunchConfig, CUstream};

use crate::interpose::hook::hooks;
use crate::route;

hooks! {
    fn cuLaunchKernel | cuLaunchKernel_ptsz (
        call; function: CUfunction, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
        block_x: c_uint, block_y: c_uint, block_z: c_uint, shared_bytes: c_uint, stream: CUstream,
        parameters: *mut *mut c_void, extra: *mut *mut c_void,
    ) {
        route::launch(call.per_thread, || call.forward())
    }

    fn cuLaunchKernelEx | cuLaunchKernelEx_ptsz (
        call; config: *const CUlaunchConfig, function: CUfunction,
        parameters: *mut *mut c_void, extra: *mut *mut c_void,
    ) {
        route::launch(call.per_thread, || call.forward())
    }

    fn cuLaunchCooperativeKernel | cuLaunchCooperativeKernel_ptsz (
        call; function: CUfunction, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
        block_x: c_uint, block_y: c_uint, block_z: c_uint, shared_bytes: c_uint, stream: CUstream,
        parameters: *mut *mut c_void,
    ) {
        route::launch(call.per_thread, || call.forward())
    }
}
