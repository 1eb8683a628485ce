//! What describes a copy of two or three dimensions. Kinds stay integers, since they are the program's.

use std::ffi::c_uint;
use std::ptr;

use cudarc::driver::sys::CUmemorytype::{
    CU_MEMORYTYPE_ARRAY, CU_MEMORYTYPE_DEVICE, CU_MEMORYTYPE_UNIFIED,
};
use cudarc::driver::sys::{CUDA_MEMCPY2D, CUDA_MEMCPY3D};

use super::RawStream;
use super::raw::{self, Result};

/// What NVIDIA's drivers round a row up to.
pub const PITCH_ALIGNMENT: u64 = 512;

pub type Rectangle = Rows<2, 2>;
pub type Cuboid = Rows<3, 4>;

const _: () = assert!(size_of::<Rectangle>() == size_of::<CUDA_MEMCPY2D>());
const _: () = assert!(size_of::<Cuboid>() == size_of::<CUDA_MEMCPY3D>());

/// `AROUND` words stand on either side of each end's addresses.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Rows<const DIMENSIONS: usize, const AROUND: usize> {
    /// The source, and then the target.
    pub ends: [CopyEnd<AROUND>; 2],
    pub size: [usize; DIMENSIONS],
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct CopyEnd<const AROUND: usize> {
    pub position: [usize; AROUND],
    pub kind: c_uint,
    pub on_host: u64,
    pub on_device: u64,
    pub layout: [usize; AROUND],
}

impl<const DIMENSIONS: usize, const AROUND: usize> Rows<DIMENSIONS, AROUND> {
    pub fn may_involve_host(&self) -> bool {
        self.ends.iter().any(|it| {
            ![CU_MEMORYTYPE_DEVICE, CU_MEMORYTYPE_ARRAY].map(|it| it as c_uint).contains(&it.kind)
        })
    }

    /// Leaves it to the driver to find where those ends lie. `None` if that changes nothing.
    pub fn unified_at(mut self, is_wanted: impl Fn(u64) -> bool) -> Option<Self> {
        let mut has_changed = false;
        for end in &mut self.ends {
            if end.kind == CU_MEMORYTYPE_DEVICE as c_uint && is_wanted(end.on_device) {
                (end.kind, has_changed) = (CU_MEMORYTYPE_UNIFIED as c_uint, true);
            }
        }
        has_changed.then_some(self)
    }

    /// # Safety
    ///
    /// The program has asked for this copy.
    pub unsafe fn queue(&self, stream: RawStream) -> Result<()> {
        let queue = if DIMENSIONS == 2 { raw::cuMemcpy2DAsync_v2 } else { raw::cuMemcpy3DAsync_v2 };
        // SAFETY: this is the layout that it reads, and the program vouches for the addresses.
        unsafe { queue(ptr::from_ref(self).cast(), stream) }
    }
}
