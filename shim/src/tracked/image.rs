//! Keeps hold of the PTX in an image that the driver has accepted.

use std::ffi::{CStr, OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;

use cudarc::driver::sys::CUjit_option::{self, *};
use warpshim_common::NativeReason;
use warpshim_ptx::image::fatbin::WRAPPER_MAGIC;
use warpshim_ptx::{Image, Ineligible, Memory};

use crate::driver::linker::{Address, Object};

/// Options of a load that change no result of the kernels.
const NEUTRAL_OPTIONS: &[CUjit_option] = &[
    CU_JIT_MAX_REGISTERS,
    CU_JIT_THREADS_PER_BLOCK,
    CU_JIT_WALL_TIME,
    CU_JIT_INFO_LOG_BUFFER,
    CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES,
    CU_JIT_ERROR_LOG_BUFFER,
    CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
    CU_JIT_TARGET_FROM_CUCONTEXT,
    CU_JIT_LOG_VERBOSE,
    CU_JIT_GENERATE_LINE_INFO,
];

/// What a module or library call was given.
pub enum Load<'a> {
    Memory {
        address: u64,
        /// The program promised to keep the image until it unloads it.
        is_preserved: bool,
    },
    File(&'a CStr),
}

pub struct KeptImage {
    /// Where the image still lies in the program's memory, if it has not been read yet.
    lent_at: u64,
    read: OnceLock<Result<Image, Ineligible>>,
}

impl KeptImage {
    /// Most programs load hundreds of images and launch from few, so this copies only what the
    /// program may free.
    pub fn keep(load: &Load, jit_options: &[u32]) -> Self {
        let is_neutral = |option: &u32| NEUTRAL_OPTIONS.iter().any(|it| *it as u32 == *option);
        let read = match (load, jit_options.iter().find(|option| !is_neutral(option))) {
            (_, Some(option)) => {
                Err(Ineligible::new(NativeReason::CompilerOptions, format!("JIT option {option}")))
            }
            (&Load::Memory { address, is_preserved }, _) => {
                if is_preserved || is_registered_by_the_runtime(address) {
                    return Self { lent_at: address, read: OnceLock::new() };
                }
                Image::read(&OwnMemory, address)
            }
            (Load::File(path), _) => std::fs::read(OsStr::from_bytes(path.to_bytes()))
                .map_err(|cause| Ineligible::new(NativeReason::Unreadable, cause))
                .and_then(|bytes| Image::from_bytes(&bytes)),
        };
        Self { lent_at: 0, read: OnceLock::from(read) }
    }

    /// Once the program has unloaded the image, this may be garbage, but it is safe to ask.
    pub fn get(&self) -> Result<&Image, Ineligible> {
        let read = self.read.get_or_init(|| Image::read(&OwnMemory, self.lent_at));
        read.as_ref().map_err(Clone::clone)
    }
}

/// nvcc puts a wrapper and its fatbin in the program's file, and unloads them before they go.
fn is_registered_by_the_runtime(address: u64) -> bool {
    let mut wrapper = [0; 16];
    OwnMemory.read(address, &mut wrapper)
        && wrapper.starts_with(&WRAPPER_MAGIC)
        && is_in_a_loaded_file(address)
        && is_in_a_loaded_file(bytemuck::pod_read_unaligned(&wrapper[8..]))
}

fn is_in_a_loaded_file(address: u64) -> bool {
    Address::new(address as *mut c_void).and_then(Object::holding).is_some()
}

/// Reads through the kernel, so that a size field that lies gives an error instead of a crash.
struct OwnMemory;

impl Memory for OwnMemory {
    fn read(&self, address: u64, buffer: &mut [u8]) -> bool {
        let into = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
        let from = libc::iovec { iov_base: address as *mut c_void, iov_len: buffer.len() };
        // SAFETY: it writes at most the buffer.
        let read = unsafe { libc::process_vm_readv(libc::getpid(), &into, 1, &from, 1, 0) };
        usize::try_from(read) == Ok(buffer.len())
    }
}
