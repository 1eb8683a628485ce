//! The driver's PTX compiler, which keeps its own cache on disk. It loads nothing onto the GPU, so
//! it is safe while kernels run.

use std::ffi::{CStr, CString, c_void};
use std::{ptr, slice};

use cudarc::driver::sys::{CUjit_option, CUjitInputType};

use super::handles::sparing_captures;
use super::raw::{self, Error};

#[derive(Debug, thiserror::Error)]
#[error("{cause}: {log}")]
pub struct CompileError {
    cause: Error,
    log: String,
}

/// Makes a cubin for the current context's device.
pub fn compile(ptx: &str, max_registers: Option<u32>) -> Result<Vec<u8>, CompileError> {
    let mut log = [0u8; 1024];
    let options = [
        (CUjit_option::CU_JIT_ERROR_LOG_BUFFER, Some(log.as_mut_ptr().expose_provenance())),
        (CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, Some(log.len() - 1)),
        (CUjit_option::CU_JIT_MAX_REGISTERS, max_registers.map(|registers| registers as usize)),
    ];
    let (mut names, mut values): (Vec<u32>, Vec<usize>) =
        options.into_iter().filter_map(|(name, value)| Some((name as u32, value?))).unzip();
    // Text with a NUL in it is no PTX, and the compiler says the same of empty text.
    let ptx = CString::new(ptx).unwrap_or_default();

    // SAFETY: the options and the log outlive the link, which is destroyed once, after its last use.
    let cubin = sparing_captures(|| unsafe {
        let mut link = ptr::null_mut();
        raw::cuLinkCreate_v2(names.len() as _, names.as_mut_ptr(), values.as_mut_ptr(), &mut link)?;
        let cubin = complete(link, &ptx);
        raw::cuLinkDestroy(link)?;
        cubin
    });
    cubin.map_err(|cause| {
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default();
        CompileError { cause, log: log.to_string_lossy().into_owned() }
    })
}

/// # Safety
///
/// `link` is live and empty.
unsafe fn complete(link: *mut c_void, ptx: &CStr) -> raw::Result<Vec<u8>> {
    let (kind, text) = (CUjitInputType::CU_JIT_INPUT_PTX as _, ptx.to_bytes_with_nul());
    let (name, no_names, no_values) = (c"warpshim".as_ptr(), ptr::null_mut(), ptr::null_mut());
    let (mut cubin, mut bytes) = (ptr::null(), 0);
    // SAFETY: the text is terminated, and the link owns the cubin until it is destroyed.
    unsafe {
        let data = text.as_ptr().cast();
        raw::cuLinkAddData_v2(link, kind, data, text.len(), name, 0, no_names, no_values)?;
        raw::cuLinkComplete(link, &mut cubin, &mut bytes)?;
        Ok(slice::from_raw_parts(cubin, bytes).to_vec())
    }
}
