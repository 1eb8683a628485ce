//! Plain, pitched and managed memory, and how much there is.
//!
//! The 32-bit forms of these functions cannot serve a 64-bit program, and stay careful calls.

pub mod arrays;
pub mod physical;
pub mod pointers;
pub mod pools;
mod rows;

use std::cell::Cell;
use std::ffi::c_uint;
use std::ops::Range;

use crate::api::hook::hooks;
use crate::dispatch::memory::{self, Made};
use crate::driver::{Device, MemLocation, PITCH_ALIGNMENT, Room, SUCCESS, Status};
use crate::memory::AllocationKind;

/// A place for a result, which the driver writes while we hold it.
type Out<T> = Option<&'static Cell<T>>;

/// A `CUmemAccessDesc`.
#[repr(C)]
struct AccessGrant {
    location: MemLocation,
    flags: c_uint,
}

impl AccessGrant {
    /// Whom they give any access, with `None` for the host.
    fn users(grants: &[Self]) -> impl Iterator<Item = Option<Device>> {
        grants.iter().filter(|it| it.flags != 0).map(|it| it.location.device())
    }
}

fn range_of(address: u64, bytes: u64) -> Range<u64> {
    address..address.saturating_add(bytes)
}

hooks! {
    fn cuMemAlloc_v2(call; address: Out<u64>, bytes: u64) {
        allocate(AllocationKind::Plain, address, bytes, call.forward)
    }

    fn cuMemAllocManaged(call; address: Out<u64>, bytes: u64, flags: c_uint) {
        allocate(AllocationKind::Managed, address, bytes, call.forward)
    }

    fn cuMemAllocPitch_v2(
        call; address: Out<u64>, pitch: Out<u64>, width: u64, height: u64, element_bytes: c_uint,
    ) {
        let row = width.checked_next_multiple_of(PITCH_ALIGNMENT).unwrap_or(0);
        let (Some(address), Some(pitch), Some(bytes @ 1..), 4 | 8 | 16) =
            (address, pitch, row.checked_mul(height), element_bytes)
        else {
            return memory::uncounted(call.forward);
        };
        let chosen_pitch = Cell::new(row);
        let made = || {
            chosen_pitch.set(pitch.get());
            Made { key: address.get(), bytes: pitch.get().saturating_mul(height) }
        };
        memory::allocate(AllocationKind::Plain, bytes, call.forward, made, |placed| {
            address.set(placed);
            pitch.set(chosen_pitch.get());
        })
    }

    fn cuMemFree_v2(call; address: u64) {
        memory::free(address, None, call.forward)
    }

    fn cuMemGetInfo_v2(call; free: Out<u64>, total: Out<u64>) {
        let read = |place: Out<u64>| place.map_or(u64::MAX, Cell::get);
        let ask = || match call.forward() {
            SUCCESS => Ok(Room { free: read(free), total: read(total) }),
            failure => Err(failure),
        };
        memory::report_room(ask, |room| {
            free.inspect(|it| it.set(room.free));
            total.inspect(|it| it.set(room.total));
        })
    }

    fn cuDeviceTotalMem_v2(call; total: Out<u64>, device: Device) {
        let status = call.forward();
        if let (SUCCESS, Some(total)) = (status, total) {
            total.set(memory::reported_total(device, total.get()));
        }
        status
    }
}

#[inline]
fn allocate(
    kind: AllocationKind,
    address: Out<u64>,
    bytes: u64,
    forward: impl Fn() -> Status,
) -> Status {
    let (Some(address), 1..) = (address, bytes) else { return memory::uncounted(forward) };
    let made = || Made { key: address.get(), bytes };
    memory::allocate(kind, bytes, forward, made, |placed| address.set(placed))
}
