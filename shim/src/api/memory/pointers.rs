//! Calls about an address that the shim may have placed itself.

use std::ffi::{c_int, c_uint, c_void};
use std::ops::Range;

use cudarc::driver::sys::CUmemorytype::CU_MEMORYTYPE_DEVICE;
use cudarc::driver::sys::CUpointer_attribute::{self, *};
use warpshim_common::SealReason;

use super::{Out, physical, range_of, rows};
use crate::api::hook::{Hook, hooks, list};
use crate::dispatch::{self, memory, memory::exposure};
use crate::driver::{IpcHandle, RawContext, SUCCESS, Status, is_called_by_nccl, status_of};
use crate::memory::{is_wanted, physical::BlockDescription};
use crate::state::PlacedAllocation;

/// A process with no settings of its own can still open what another has placed.
mod imports {
    use super::*;

    hooks! {
        fn cuIpcOpenMemHandle | cuIpcOpenMemHandle_v2 (
            call; address: Out<u64>, handle: IpcHandle, flags: c_uint,
        ) {
            let Some(address) = address else { return memory::uncounted(call.forward) };
            exposure::open(handle, flags, call.forward, |opened| address.set(opened))
        }

        fn cuIpcCloseMemHandle(call; address: u64) {
            exposure::close(address, call.forward)
        }
    }
}

/// The rest are hooked only where the settings let the shim place memory, since some of them would
/// otherwise be a bare jump.
pub fn in_force() -> impl Iterator<Item = &'static [Hook]> {
    let placing = [HOOKS, physical::placed::HOOKS, rows::HOOKS].into_iter().filter(|_| is_wanted());
    imports::HOOKS.iter().chain(placing.flatten()).copied()
}

hooks! {
    fn cuMemGetAddressRange_v2(call; start: Out<u64>, bytes: Out<u64>, address: u64) {
        // That is how NCCL begins to register a buffer of its own accord.
        if exposure::is_placed(address) && is_called_by_nccl() {
            exposure::pin(range_of(address, 1));
        }
        exposure::query(address, call.forward, |_| {}, |ours| {
            ours.shadow.check_range()?;
            start.inspect(|it| it.set(ours.range.start));
            bytes.inspect(|it| it.set(ours.range.end - ours.range.start));
            Ok(())
        })
    }

    fn cuPointerGetAttribute(call; value: *mut c_void, name: c_uint, address: u64) {
        pin_for(&[name], address);
        // SAFETY: the program vouches for the place, and the driver has written it before we do.
        let mend_mapped = |block| unsafe { mend_mapped(block, name, value) };
        // SAFETY: likewise.
        exposure::query(address, call.forward, mend_mapped, |ours| unsafe {
            ours.shadow.get(name, value).map(|()| mend(ours, address, name, value))
        })
    }

    fn cuPointerGetAttributes(
        call; count: c_uint, names: *mut c_uint, values: *mut *mut c_void, address: u64,
    ) {
        // SAFETY: the program vouches for that many names and places, which the driver writes first.
        unsafe {
            let (each_name, each_value) = (list(names, count), list(values, count));
            let asked = || each_name.iter().copied().zip(each_value.iter().copied());
            pin_for(each_name, address);
            let mend_mapped = |block| asked().for_each(|(name, value)| mend_mapped(block, name, value));
            exposure::query(address, call.forward, mend_mapped, |ours| {
                let mend = |(name, value)| mend(ours, address, name, value);
                ours.shadow.get_all(count, names, values).map(|()| asked().for_each(mend))
            })
        }
    }

    /// Its one attribute is what a library sets before it hands memory to a network card.
    fn cuPointerSetAttribute(call; value: *const c_void, name: c_uint, address: u64) {
        let range = range_of(address, 1);
        let Some(ours) = exposure::placed_at(address) else { return exposure::register(range, call.forward) };
        exposure::register(range, || {
            // Only the chunks can change how copies behave, and only the shadow is asked about that.
            match call.forward() {
                // SAFETY: the program vouches for the value.
                SUCCESS => status_of(unsafe { ours.shadow.set(name, value) }),
                failure => failure,
            }
        })
    }

    fn cuMemGetHandleForAddressRange(
        call; handle: *mut c_void, address: u64, bytes: u64, kind: c_uint, flags: u64,
    ) {
        exposure::register(range_of(address, bytes), call.forward)
    }

    fn ncclCommRegister(call; comm: *mut c_void, address: u64, bytes: u64, handle: *mut c_void) {
        register_with_nccl(range_of(address, bytes), call.forward)
    }

    fn ncclCommWindowRegister(
        call; comm: *mut c_void, address: u64, bytes: u64, window: *mut c_void, flags: c_int,
    ) {
        register_with_nccl(range_of(address, bytes), call.forward)
    }

    fn cuCtxEnablePeerAccess(call; peer: RawContext, flags: c_uint) {
        exposure::enable_peer_access(call.forward)
    }

    fn cuIpcGetMemHandle(call; handle: Out<IpcHandle>, address: u64) {
        let Some(handle) = handle else { return memory::uncounted(call.forward) };
        exposure::export(address, call.forward, |made| handle.set(made))
    }
}

fn register_with_nccl(range: Range<u64>, forward: impl Fn() -> Status) -> Status {
    exposure::pin(range);
    dispatch::carefully(SealReason::Collective, forward)
}

/// The tokens let a network card use the memory.
fn pin_for(names: &[c_uint], address: u64) {
    if names.contains(&(CU_POINTER_ATTRIBUTE_P2P_TOKENS as c_uint)) {
        exposure::pin(range_of(address, 1));
    }
}

/// Takes out of an answer what follows from where the program's own mapping lies.
///
/// # Safety
///
/// The driver has just written the attribute to `value`.
unsafe fn mend_mapped(block: BlockDescription, name: c_uint, value: *mut c_void) {
    let BlockDescription { properties, home, id } = block;
    let write = |bytes: &[u8]| {
        // SAFETY: no attribute below is narrower than what is written for it.
        unsafe { value.cast::<u8>().copy_from(bytes.as_ptr(), bytes.len()) }
    };
    let is = |known: CUpointer_attribute| known as c_uint == name;
    if is(CU_POINTER_ATTRIBUTE_MEMORY_TYPE) {
        write(&(CU_MEMORYTYPE_DEVICE as c_uint).to_ne_bytes());
    } else if is(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) {
        write(&home.0.to_ne_bytes());
    } else if is(CU_POINTER_ATTRIBUTE_BUFFER_ID) || is(CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID) {
        write(&id.to_ne_bytes());
    } else if is(CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES) {
        write(&properties.handle_types.to_ne_bytes());
    } else if is(CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE) {
        write(&[properties.has_rdma]);
    }
}

/// Turns an answer about the shadow allocation into one about the placed one.
///
/// # Safety
///
/// The driver has just written the attribute to `value`.
unsafe fn mend(ours: &PlacedAllocation, address: u64, name: c_uint, value: *mut c_void) {
    let is = |known: &[CUpointer_attribute]| known.iter().any(|&it| it as c_uint == name);
    let right = if is(&[CU_POINTER_ATTRIBUTE_DEVICE_POINTER]) {
        address
    } else if is(&[CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR]) {
        ours.range.start
    } else if is(&[CU_POINTER_ATTRIBUTE_RANGE_SIZE, CU_POINTER_ATTRIBUTE_MAPPING_SIZE]) {
        ours.range.end - ours.range.start
    } else {
        return;
    };
    // SAFETY: each of those attributes is 64 bits wide. Zero means that the context has no access.
    unsafe {
        if value.cast::<u64>().read_unaligned() != 0 {
            value.cast::<u64>().write_unaligned(right);
        }
    }
}
