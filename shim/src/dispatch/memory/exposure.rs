//! Calls that describe placed memory, or open it to other GPUs, devices and processes.

use std::ops::Range;
use std::sync::Arc;

use warpshim_common::SealReason::Memory;
use warpshim_ledger::without_cancellation;

use crate::dispatch::carefully;
use crate::dispatch::suspension::{Obstacle, note_obstacle};
use crate::driver::{self, Device, IpcHandle, SUCCESS, Status, status_of};
use crate::memory::physical::{self, BlockDescription};
use crate::memory::{self, ipc, swap};
use crate::state::{PlacedAllocation, Thread, process};

pub fn placed_at(address: u64) -> Option<Arc<PlacedAllocation>> {
    process().directory.holding(address)
}

/// Whether the shim may move the memory at the address, whoever has mapped that.
pub fn is_placed(address: u64) -> bool {
    placed_at(address).is_some() || physical::describe(address, |_| ()).is_some()
}

/// For a call that only asks about an address. `answer` serves it for a placed allocation, and `mend` corrects
/// the driver's answer about placed memory that the program has mapped.
pub fn query(
    address: u64,
    forward: impl Fn() -> Status,
    mend: impl FnOnce(BlockDescription),
    answer: impl FnOnce(&PlacedAllocation) -> driver::Result<()>,
) -> Status {
    if let Some(allocation) = placed_at(address) {
        return status_of(without_cancellation(|| answer(&allocation)));
    }
    let ask = |block| {
        let status = without_cancellation(&forward);
        (status == SUCCESS).then(|| mend(block));
        status
    };
    physical::describe(address, ask).unwrap_or_else(&forward)
}

/// From here on the placed memory in the range stays where it lies.
pub fn pin(range: Range<u64>) {
    let allocation = placed_at(range.start).map(|_| range.start);
    pin_regions(&Vec::from_iter(physical::handles_in(&range).into_iter().chain(allocation)));
}

/// The same for the regions that hold these addresses.
pub(super) fn pin_regions(addresses: &[u64]) {
    if !addresses.is_empty() {
        // Memory that was pinned while it is away would never come back.
        swap::bring_back(Thread::current());
        carefully(Memory, || {
            addresses.iter().copied().for_each(memory::pin);
            SUCCESS
        });
    }
}

/// For a call by which something outside CUDA learns where the memory lies.
pub fn register(range: Range<u64>, forward: impl FnOnce() -> Status) -> Status {
    note_obstacle(Obstacle::Registered);
    pin(range);
    carefully(Memory, forward)
}

/// For a call that lets the current GPU use another's memory.
pub fn enable_peer_access(forward: impl FnOnce() -> Status) -> Status {
    open_to(forward, || Device::current().into_iter().collect())
}

/// For a call that lets those GPUs use others' memory.
pub fn open_to(forward: impl FnOnce() -> Status, users: impl FnOnce() -> Vec<Device>) -> Status {
    carefully(Memory, || {
        let status = forward();
        if status == SUCCESS && memory::is_on() {
            // The current context must be known from here on, to be drained before a move.
            Thread::current().context();
            memory::open_to(&users());
        }
        status
    })
}

pub fn export(
    address: u64,
    forward: impl FnOnce() -> Status,
    give: impl FnOnce(IpcHandle),
) -> Status {
    note_obstacle(Obstacle::Shared);
    let Some(allocation) = placed_at(address) else { return carefully(Memory, forward) };
    // The driver refuses to export stream-ordered memory, which can then go on moving.
    if allocation.owner.is_some() {
        pin_regions(&[address]);
    }
    carefully(Memory, || ipc::export(&allocation).map(give).err().unwrap_or(SUCCESS))
}

pub fn open(
    handle: IpcHandle,
    flags: u32,
    forward: impl FnOnce() -> Status,
    give: impl FnOnce(u64),
) -> Status {
    note_obstacle(Obstacle::Shared);
    carefully(Memory, || match ipc::open(handle, flags) {
        Some(opened) => opened.map(give).err().unwrap_or(SUCCESS),
        None => forward(),
    })
}

pub fn close(address: u64, forward: impl FnOnce() -> Status) -> Status {
    carefully(Memory, || match placed_at(address).filter(|it| it.range.start == address) {
        Some(allocation) => status_of(ipc::close(&allocation)),
        None => forward(),
    })
}
