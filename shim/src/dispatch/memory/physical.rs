//! Memory that the program creates and maps itself.

use std::ops::Range;

use super::{counted, exposure, reclaiming, room, status_of};
use crate::driver::{Device, INVALID_VALUE, Status};
use crate::share::limits::physical;
use crate::state::Thread;

/// `made` reads the handle.
pub fn create(
    device: Device,
    bytes: u64,
    forward: impl Fn() -> Status,
    made: impl Fn() -> u64,
) -> Status {
    let create =
        || physical::create(device, bytes, || reclaiming(Some(device), || bytes, &forward), &made);
    counted(&forward, || {
        Some(status_of(room::awaiting(device, bytes, true, create), device, bytes))
    })
}

/// `made` reads the handle of the memory at `address`.
pub fn retain(address: u64, forward: impl Fn() -> Status, made: impl FnOnce() -> u64) -> Status {
    counted(&forward, || {
        // To the program, what the shim has mapped is ordinary memory.
        let is_placed = exposure::placed_at(address).is_some();
        Some(if is_placed { INVALID_VALUE } else { physical::retain(address, &forward, made) })
    })
}

pub fn release(handle: u64, forward: impl Fn() -> Status) -> Status {
    counted(&forward, || Some(physical::release(handle, &forward)))
}

pub fn map(range: Range<u64>, handle: u64, forward: impl Fn() -> Status) -> Status {
    // An allocator creates all the pieces of one request before it maps any.
    Thread::current().was_refused.set(false);
    counted(&forward, || Some(physical::map(range, handle, || reclaiming(None, || 0, &forward))))
}

pub fn unmap(range: Range<u64>, forward: impl Fn() -> Status) -> Status {
    counted(&forward, || Some(physical::unmap(range, &forward)))
}
