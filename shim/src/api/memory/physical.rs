//! Memory that the program creates and maps itself.

use std::ffi::c_uint;

use super::{Out, range_of};
use crate::api::hook::hooks;
use crate::dispatch::memory::{self, physical};
use crate::driver::BlockProperties;

hooks! {
    fn cuMemCreate(
        call; handle: Out<u64>, bytes: u64, properties: Option<&'static BlockProperties>, flags: u64,
    ) {
        let (Some(handle), Some(&properties), 0) = (handle, properties, flags) else {
            return memory::uncounted(call.forward);
        };
        let Some(device) = properties.location.device() else { return memory::uncounted(call.forward) };
        physical::create(properties, device, bytes, call.forward, || handle.get(), |it| handle.set(it))
    }

    fn cuMemRetainAllocationHandle(call; handle: Out<u64>, address: u64) {
        let Some(handle) = handle else { return memory::uncounted(call.forward) };
        physical::retain(address, call.forward, || handle.get(), |it| handle.set(it))
    }

    fn cuMemRelease(call; handle: u64) {
        physical::release(handle, call.forward)
    }

    fn cuMemMap(call; address: u64, bytes: u64, offset: u64, handle: u64, flags: u64) {
        physical::map(range_of(address, bytes), offset, handle, flags, call.forward)
    }

    fn cuMemUnmap(call; address: u64, bytes: u64) {
        physical::unmap(range_of(address, bytes), call.forward)
    }
}

/// Hooked only where the settings let the shim place memory, and so give out handles of its own.
pub mod placed {
    use std::ffi::c_void;

    use super::*;
    use crate::api::hook::list;
    use crate::api::memory::AccessGrant;
    use crate::driver::{Device, INVALID_VALUE};

    hooks! {
        fn cuMemSetAccess(call; address: u64, bytes: u64, grants: *const AccessGrant, count: usize) {
            // SAFETY: the program vouches for that many.
            let grants = unsafe { list(grants, count.try_into().unwrap_or(0)) };
            physical::set_access(range_of(address, bytes), AccessGrant::users(grants).collect(), call.forward)
        }

        fn cuMemGetAllocationPropertiesFromHandle(call; properties: Out<BlockProperties>, handle: u64) {
            let Some(properties) = properties else { return INVALID_VALUE };
            physical::describe(handle, call.forward, |it| properties.set(it))
        }

        fn cuMemExportToShareableHandle(_call; out: *mut c_void, handle: u64, kind: c_uint, flags: u64) {
            physical::export(handle, kind, |handle| forward_with::<API>(out, handle, kind, flags))
        }

        fn cuMulticastBindMem(_call; team: u64, at: u64, handle: u64, offset: u64, bytes: u64, flags: u64) {
            physical::bind(handle, |handle| forward_with::<API>(team, at, handle, offset, bytes, flags))
        }

        fn cuMulticastBindMem_v2(
            _call; team: u64, device: Device, at: u64, handle: u64, offset: u64, bytes: u64, flags: u64,
        ) {
            physical::bind(handle, |handle| forward_with::<API>(team, device, at, handle, offset, bytes, flags))
        }

        fn cuMulticastBindAddr(call; team: u64, at: u64, address: u64, bytes: u64, flags: u64) {
            physical::bind_range(range_of(address, bytes), call.forward)
        }

        fn cuMulticastBindAddr_v2(
            call; team: u64, device: Device, at: u64, address: u64, bytes: u64, flags: u64,
        ) {
            physical::bind_range(range_of(address, bytes), call.forward)
        }
    }
}
