//! Calls on ordinary allocations, and on the pools that serve stream-ordered ones.

use std::ffi::{c_uint, c_void};

use cudarc::driver::sys::{CUmemPool_attribute, CUpointer_attribute};

use super::raw::{self, Result, fetch};
use super::{Pool, RawStream, sparing_captures};

/// A `CUipcMemHandle`.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct IpcHandle(pub [u8; 64]);

/// The start of an allocation that the driver made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pointer(pub u64);

impl Pointer {
    pub fn allocate(bytes: usize) -> Result<Self> {
        // SAFETY: it writes one address.
        fetch(|address| unsafe { raw::cuMemAlloc_v2(address, bytes) }).map(Self)
    }

    pub fn allocate_from(pool: Pool, bytes: usize, stream: RawStream) -> Result<Self> {
        // SAFETY: it writes one address, and the driver checks the handles.
        fetch(|at| unsafe { raw::cuMemAllocFromPoolAsync(at, bytes, pool, stream) }).map(Self)
    }

    pub fn free(self, stream: Option<RawStream>) -> Result<()> {
        // SAFETY: the driver checks the address and the stream.
        unsafe {
            match stream {
                Some(stream) => raw::cuMemFreeAsync(self.0, stream),
                None => raw::cuMemFree_v2(self.0),
            }
        }
    }

    pub fn export(self) -> Result<IpcHandle> {
        let mut handle = IpcHandle([0; 64]);
        // SAFETY: it writes one handle.
        unsafe { raw::cuIpcGetMemHandle(&raw mut handle, self.0) }.map(|()| handle)
    }

    pub fn open(handle: IpcHandle, flags: c_uint) -> Result<Self> {
        // SAFETY: it writes one address.
        fetch(|address| unsafe { raw::cuIpcOpenMemHandle_v2(address, handle, flags) }).map(Self)
    }

    pub fn close(self) -> Result<()> {
        // SAFETY: the driver checks the address.
        unsafe { raw::cuIpcCloseMemHandle(self.0) }
    }

    /// Fails wherever a query of the address range would.
    pub fn check_range(self) -> Result<()> {
        // SAFETY: it writes an address and a size.
        unsafe { raw::cuMemGetAddressRange_v2(&mut 0, &mut 0, self.0) }
    }

    /// # Safety
    ///
    /// `value` is as `cuPointerGetAttribute` wants it.
    pub unsafe fn get(self, name: c_uint, value: *mut c_void) -> Result<()> {
        // SAFETY: the caller vouches for it.
        unsafe { raw::cuPointerGetAttribute(value, name, self.0) }
    }

    /// # Safety
    ///
    /// The arguments are as `cuPointerGetAttributes` wants them.
    pub unsafe fn get_all(
        self,
        count: c_uint,
        names: *mut c_uint,
        values: *mut *mut c_void,
    ) -> Result<()> {
        // SAFETY: the caller vouches for them.
        unsafe { raw::cuPointerGetAttributes(count, names, values, self.0) }
    }

    /// # Safety
    ///
    /// `value` is as `cuPointerSetAttribute` wants it.
    pub unsafe fn set(self, name: c_uint, value: *const c_void) -> Result<()> {
        // SAFETY: the caller vouches for it.
        unsafe { raw::cuPointerSetAttribute(value, name, self.0) }
    }
}

impl Pool {
    /// What the pool keeps for later allocations.
    pub fn idle(self) -> Result<u64> {
        let name = CUmemPool_attribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT as _;
        // SAFETY: the handle is valid, and this attribute is one 64-bit integer.
        let ask = || fetch(|it| unsafe { raw::cuMemPoolGetAttribute(self, name, it) });
        Ok(self.reserved()?.saturating_sub(sparing_captures(ask)?))
    }

    /// What backs the pool's allocations, and what it keeps for later ones.
    pub fn reserved(self) -> Result<u64> {
        let name = CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT as _;
        // SAFETY: the handle is valid, and this attribute is one 64-bit integer.
        sparing_captures(|| fetch(|it| unsafe { raw::cuMemPoolGetAttribute(self, name, it) }))
    }

    /// Whether a wait would leave it all that it has reserved.
    pub fn is_within_threshold(self) -> Result<bool> {
        let name = CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD as _;
        // SAFETY: the handle is valid, and this attribute is one 64-bit integer.
        let ask = || fetch(|it| unsafe { raw::cuMemPoolGetAttribute(self, name, it) });
        Ok(self.reserved()? <= sparing_captures(ask)?)
    }

    /// Gives back all that is known to be idle. It waits for nothing.
    pub fn trim(self) -> Result<()> {
        // SAFETY: the handle is valid.
        sparing_captures(|| unsafe { raw::cuMemPoolTrimTo(self, 0) })
    }
}

/// The address by which the current context's kernels reach `at`. It is an error if they cannot.
pub fn device_address(at: u64) -> Result<u64> {
    let attribute = CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_POINTER as _;
    // SAFETY: it writes one address.
    fetch(|address: *mut u64| unsafe { raw::cuPointerGetAttribute(address.cast(), attribute, at) })
}

/// It needs no context.
pub fn is_managed(at: u64) -> bool {
    let (mut name, mut value) =
        (CUpointer_attribute::CU_POINTER_ATTRIBUTE_IS_MANAGED as c_uint, 0_u32);
    // SAFETY: it writes one integer.
    let answer =
        unsafe { raw::cuPointerGetAttributes(1, &mut name, &mut (&raw mut value).cast(), at) };
    answer.is_ok() && value != 0
}

/// The memory lasts as long as the current context, which must be idle.
pub fn allocate_zeroed(bytes: usize) -> Result<u64> {
    // SAFETY: it writes one address.
    let start = fetch(|start| unsafe { raw::cuMemAlloc_v2(start, bytes) })?;
    // SAFETY: this is the memory that has just been allocated.
    unsafe { raw::cuMemsetD8Async(start, 0, bytes, RawStream::LEGACY) }?;
    RawStream::LEGACY.synchronize().map(|()| start)
}
