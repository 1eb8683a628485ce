//! Keeps hold of the PTX in an image that the driver has accepted.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::OnceLock;
use std::{fs, io};

use cudarc::driver::sys::CUjit_option::{self, *};
use warpshim_common::NativeReason;
use warpshim_ptx::image::cubin;
use warpshim_ptx::image::fatbin::WRAPPER_MAGIC;
use warpshim_ptx::{Image, Ineligible, Memory};

use super::compilations;
use super::memory::OwnMemory;
use crate::driver::linker;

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
    Module(u64),
    Library {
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
        let read = match (check_jit_options(jit_options), load) {
            (Err(why), _) => Err(why),
            (_, &Load::Module(address)) => read_image(&OwnMemory, address),
            (_, &Load::Library { address, is_preserved }) => {
                match is_preserved.then_some(address).or_else(|| registered_fatbin(address)) {
                    Some(lent_at) => return Self { lent_at, read: OnceLock::new() },
                    None => read_image(&OwnMemory, address),
                }
            }
            (_, Load::File(path)) => {
                read_file(path).and_then(|bytes| match bytes.starts_with(&cubin::MAGIC) {
                    true => read_image(&bytes.as_slice(), 0),
                    false => Image::from_bytes(&bytes),
                })
            }
        };
        Self { lent_at: 0, read: OnceLock::from(read) }
    }

    /// Once the program has unloaded the image, this may be garbage, but it is safe to ask.
    pub fn get(&self) -> Result<&Image, Ineligible> {
        let read = self.read.get_or_init(|| read_image(&OwnMemory, self.lent_at));
        read.as_ref().map_err(Clone::clone)
    }
}

pub(super) fn check_jit_options(options: &[u32]) -> Result<(), Ineligible> {
    let is_neutral = |option: &u32| NEUTRAL_OPTIONS.iter().any(|it| *it as u32 == *option);
    match options.iter().find(|option| !is_neutral(option)) {
        Some(option) => {
            Err(Ineligible::new(NativeReason::CompilerOptions, format!("JIT option {option}")))
        }
        None => Ok(()),
    }
}

pub(super) fn read_file(path: &CStr) -> Result<Vec<u8>, Ineligible> {
    let path = Path::new(OsStr::from_bytes(path.to_bytes()));
    // A pipe has been drained by the driver, and opening it again could wait for ever.
    let bytes =
        if path.is_file() { fs::read(path) } else { Err(io::Error::other("not a regular file")) };
    bytes.map_err(|cause| Ineligible::new(NativeReason::Unreadable, cause))
}

fn read_image(memory: &dyn Memory, address: u64) -> Result<Image, Ineligible> {
    let mut magic = [0; 4];
    if !memory.read(address, &mut magic) || magic != cubin::MAGIC {
        return Image::read(memory, address);
    }
    let cubin = cubin::read(memory, address)?;
    Image::of_cubin(&cubin, compilations::that_made(&cubin).as_ref())
}

/// nvcc puts a fatbin in a read-only part of the program's file, and the runtime, which hands over
/// its wrapper, unloads it before the file goes.
fn registered_fatbin(wrapper_at: u64) -> Option<u64> {
    let mut wrapper = [0; 16];
    (OwnMemory.read(wrapper_at, &mut wrapper) && wrapper.starts_with(&WRAPPER_MAGIC))
        .then_some(())?;
    let fatbin: u64 = bytemuck::pod_read_unaligned(&wrapper[8..]);
    linker::find_object(|_, object| {
        let holds = |segment: &libc::Elf64_Phdr| {
            let is_read_only = segment.p_type == libc::PT_LOAD && segment.p_flags & libc::PF_W == 0;
            is_read_only
                && fatbin.wrapping_sub(object.dlpi_addr).wrapping_sub(segment.p_vaddr)
                    < segment.p_filesz
        };
        linker::segments(object).iter().any(holds).then_some(fatbin)
    })
}
