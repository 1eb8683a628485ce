//! Calls on a device.

use std::ffi::{CStr, c_int};

use cudarc::driver::sys::{CUdevice_P2PAttribute, CUdevice_attribute, CUgraphMem_attribute};
use warpshim_common::mps;

use super::raw::{self, Result, fetch};
use super::{Device, Pool, RawContext, sparing_captures};

/// A GPU's memory, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Room {
    pub free: u64,
    pub total: u64,
}

pub fn version() -> Result<u32> {
    // SAFETY: it writes one integer.
    fetch(|version| unsafe { raw::cuDriverGetVersion(version) }).map(c_int::unsigned_abs)
}

impl Device {
    pub fn all() -> impl Iterator<Item = Self> {
        // SAFETY: it writes one integer.
        (0..fetch(|count| unsafe { raw::cuDeviceGetCount(count) }).unwrap_or(0)).map(Self)
    }

    pub fn current() -> Result<Self> {
        // SAFETY: it writes one device.
        fetch(|device| unsafe { raw::cuCtxGetDevice(device) })
    }

    pub fn attribute(self, attribute: CUdevice_attribute) -> Result<u32> {
        // SAFETY: it writes one integer.
        fetch(|value| unsafe { raw::cuDeviceGetAttribute(value, attribute as _, self) })
            .map(c_int::unsigned_abs)
    }

    pub fn may_be_under_mps(self) -> bool {
        let attribute = self.attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MPS_ENABLED).ok();
        mps::detect(version().unwrap_or(0), attribute).is_some()
    }

    /// On a partitioned GPU, this is the instance's UUID.
    pub fn uuid(self) -> Result<[u8; 16]> {
        // SAFETY: it writes one UUID.
        fetch(|uuid| unsafe { raw::cuDeviceGetUuid_v2(uuid, self) })
    }

    pub fn model(self) -> Result<String> {
        let mut name = [0; 256];
        // SAFETY: it writes no more than it is told.
        unsafe { raw::cuDeviceGetName(name.as_mut_ptr(), name.len() as c_int - 1, self) }?;
        Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into())
    }

    pub fn has_primary_context(self) -> Result<bool> {
        // SAFETY: it writes two integers.
        fetch(|active| unsafe { raw::cuDevicePrimaryCtxGetState(self, &mut 0, active) })
            .map(|active| active != 0)
    }

    /// The primary context, which another library must be holding.
    pub fn primary_context_in_use(self) -> Result<RawContext> {
        // SAFETY: it writes one handle, and the release matches the retain.
        unsafe {
            let context = fetch(|context| raw::cuDevicePrimaryCtxRetain(context, self))?;
            raw::cuDevicePrimaryCtxRelease_v2(self).map(|()| context)
        }
    }

    pub fn total_memory(self) -> Result<u64> {
        // SAFETY: it writes one size.
        fetch(|bytes| unsafe { raw::cuDeviceTotalMem_v2(bytes, self) })
    }

    /// The pool that `cuMemAllocAsync` draws on.
    pub fn current_pool(self) -> Result<Pool> {
        // SAFETY: it writes one handle.
        fetch(|pool| unsafe { raw::cuDeviceGetMemPool(pool, self) })
    }

    /// What backs this process's graph allocations, whether or not they are live.
    pub fn reserved_for_graphs(self) -> Result<u64> {
        let name = CUgraphMem_attribute::CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT as _;
        sparing_captures(|| {
            // SAFETY: this attribute is one 64-bit integer.
            fetch(|it| unsafe { raw::cuDeviceGetGraphMemAttribute(self, name, it) })
        })
    }

    pub fn trim_graph_memory(self) -> Result<()> {
        // SAFETY: it has no preconditions.
        sparing_captures(|| unsafe { raw::cuDeviceGraphMemTrim(self) })
    }

    /// Whether this device's kernels can use the other's memory.
    pub fn reaches(self, other: Self) -> bool {
        // SAFETY: it writes one integer.
        self == other
            || fetch(|can| unsafe { raw::cuDeviceCanAccessPeer(can, self, other) }) == Ok(1)
    }

    /// Ranks the link between the two devices. Lower is faster.
    pub fn link_rank(self, other: Self) -> Result<i32> {
        let attribute = CUdevice_P2PAttribute::CU_DEVICE_P2P_ATTRIBUTE_PERFORMANCE_RANK as _;
        // SAFETY: it writes one integer.
        fetch(|rank| unsafe { raw::cuDeviceGetP2PAttribute(rank, attribute, self, other) })
    }
}
