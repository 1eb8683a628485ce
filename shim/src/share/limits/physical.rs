//! Memory that the program creates and maps itself. Here the driver's own handles are counted.
//!
//! A reference is taken out before the driver is called, and put back if the call fails.

use std::ops::Range;

use super::{limits, refund, within_limit};
use crate::driver::{Device, SUCCESS, Status};
use crate::state::allocations::{AllocationError, AllocationRecord, Owner, PhysicalRef};

/// `made` reads the handle.
pub fn create(
    device: Device,
    bytes: u64,
    forward: impl FnOnce() -> Status,
    made: impl FnOnce() -> u64,
) -> Result<(), AllocationError> {
    let record = AllocationRecord { device, bytes, owner: Owner::Nobody };
    within_limit(device, bytes, forward).map(|()| add_handle(made(), record.into()))
}

/// `made` reads the handle of the memory at `address`, which now needs one more release.
pub fn retain(
    address: u64,
    forward: impl FnOnce() -> Status,
    made: impl FnOnce() -> u64,
) -> Status {
    let memory = limits().physical.lock().mapped_at(address);
    let status = forward();
    if let Some(memory) = memory {
        if status == SUCCESS { add_handle(made(), memory) } else { unref(memory) }
    }
    status
}

pub fn release(handle: u64, forward: impl FnOnce() -> Status) -> Status {
    let memory = limits().physical.lock().take_handle(handle);
    let status = forward();
    if let Some(memory) = memory {
        if status == SUCCESS { unref(memory) } else { add_handle(handle, memory) }
    }
    status
}

pub fn map(range: Range<u64>, handle: u64, forward: impl FnOnce() -> Status) -> Status {
    let status = forward();
    let mut physical = limits().physical.lock();
    let memory = physical.of_handle(handle).filter(|_| status == SUCCESS);
    physical.add_mappings(memory.map(|memory| (range, memory)));
    status
}

pub fn unmap(range: Range<u64>, forward: impl FnOnce() -> Status) -> Status {
    let mappings = limits().physical.lock().take_mappings(range);
    let status = forward();
    match status {
        SUCCESS => mappings.into_iter().for_each(|(_, memory)| unref(memory)),
        _ => limits().physical.lock().add_mappings(mappings),
    }
    status
}

fn add_handle(handle: u64, memory: PhysicalRef) {
    limits().physical.lock().add_handle(handle, memory);
}

fn unref(memory: PhysicalRef) {
    PhysicalRef::into_inner(memory).inspect(|last| refund(last.device, last.bytes));
}
