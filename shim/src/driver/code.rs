//! Calls on modules and kernels.

use std::ffi::{CStr, CString, c_int, c_void};
use std::ops::Range;
use std::ptr;

use cudarc::driver::sys::CUfunction_attribute;

use super::raw::{self, Result, fetch};
use super::{Function, Module, RawStream};

impl Module {
    /// May wait for the context to drain.
    pub fn load(cubin: &[u8]) -> Result<Self> {
        // SAFETY: the image is the driver's own output, and it writes one handle.
        fetch(|module| unsafe { raw::cuModuleLoadData(module, cubin.as_ptr().cast()) })
    }

    /// May wait for the context to drain.
    pub fn unload(self) -> Result<()> {
        // SAFETY: the handle is valid.
        unsafe { raw::cuModuleUnload(self) }
    }

    pub fn function(self, name: &CStr) -> Result<Function> {
        // SAFETY: the handle is valid, and it writes one handle.
        fetch(|function| unsafe { raw::cuModuleGetFunction(function, self, name.as_ptr()) })
    }

    pub fn variable_address(self, name: &CStr) -> Result<u64> {
        self.variable(name).map(|variable| variable.start)
    }

    /// Also loads the function, which its first launch would otherwise do. May wait for the context to
    /// drain.
    pub fn loaded_function(self, name: &CStr) -> Result<Function> {
        let function = self.function(name)?;
        function.attribute(CUfunction_attribute::CU_FUNC_ATTRIBUTE_NUM_REGS).map(|_| function)
    }

    pub fn variable(self, name: &CStr) -> Result<Range<u64>> {
        let mut bytes = 0;
        // SAFETY: the handle is valid, and it writes an address and a size.
        fetch(|start| unsafe { raw::cuModuleGetGlobal_v2(start, &mut bytes, self, name.as_ptr()) })
            .map(|start| start..start + bytes as u64)
    }
}

impl Function {
    /// For a `CUkernel`: its function in the current context.
    pub fn in_current_context(self) -> Result<Self> {
        // SAFETY: the handle is valid, and it writes one handle.
        fetch(|function| unsafe { raw::cuKernelGetFunction(function, self) })
    }

    /// For a `CUfunction`. It needs a driver for CUDA 12.3.
    pub fn name(self) -> Result<CString> {
        let mut name = c"".as_ptr();
        // SAFETY: the handle is valid, and it writes the address of a string that lives as long.
        unsafe { raw::cuFuncGetName(&mut name, self).map(|()| CStr::from_ptr(name).into()) }
    }

    pub fn module(self) -> Result<Module> {
        // SAFETY: the handle is valid, and it writes one handle.
        fetch(|module| unsafe { raw::cuFuncGetModule(module, self) })
    }

    pub fn attribute(self, attribute: CUfunction_attribute) -> Result<u32> {
        self.signed_attribute(attribute).map(c_int::unsigned_abs)
    }

    pub fn blocks_per_sm(self, threads: u32, shared_bytes: u32) -> Result<u32> {
        let (threads, shared_bytes) = (threads as c_int, shared_bytes as usize);
        // SAFETY: the handle is valid, and it writes one integer.
        fetch(|blocks| unsafe {
            raw::cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks, self, threads, shared_bytes)
        })
        .map(c_int::unsigned_abs)
    }

    pub fn set_attribute(self, attribute: CUfunction_attribute, value: u32) -> Result<()> {
        // SAFETY: the handle is valid.
        unsafe { raw::cuFuncSetAttribute(self, attribute as _, value as _) }
    }

    /// `shape` is the blocks, their threads and their shared bytes.
    ///
    /// # Safety
    ///
    /// The kernel takes one parameter, laid out as `T`.
    pub unsafe fn launch<T>(self, shape: [u32; 3], stream: RawStream, parameter: T) -> Result<()> {
        let [blocks, threads, shared_bytes] = shape;
        let parameters = [(&raw const parameter).cast()];
        // SAFETY: the caller vouches for the parameter.
        unsafe {
            self.launch_grid([blocks, 1, 1], [threads, 1, 1], shared_bytes, stream, &parameters)
        }
    }

    pub fn signed_attribute(self, attribute: CUfunction_attribute) -> Result<i32> {
        // SAFETY: the handle is valid, and it writes one integer.
        fetch(|value| unsafe { raw::cuFuncGetAttribute(value, attribute as _, self) })
    }

    /// # Safety
    ///
    /// There is a pointer to a value for each of the kernel's parameters.
    pub unsafe fn launch_grid(
        self,
        [x, y, z]: [u32; 3],
        [block_x, block_y, block_z]: [u32; 3],
        shared_bytes: u32,
        stream: RawStream,
        params: &[*const c_void],
    ) -> Result<()> {
        let (params, extra) = (params.as_ptr().cast_mut().cast(), ptr::null_mut());
        // SAFETY: the handles are valid, and the caller vouches for the parameters, which are only read.
        unsafe {
            raw::cuLaunchKernel(
                self,
                x,
                y,
                z,
                block_x,
                block_y,
                block_z,
                shared_bytes,
                stream,
                params,
                extra,
            )
        }
    }
}
