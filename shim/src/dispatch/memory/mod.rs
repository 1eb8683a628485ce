//! Allocating and freeing: each is a careful call, which joins the job's limit, placement and the
//! master's giving back of memory.

pub mod exposure;
pub mod graphs;
pub mod physical;
pub mod placement;
pub mod pools;
pub(super) mod room;

use std::sync::Arc;

use warpshim_common::SealReason;
use warpshim_ledger::nvml;

use super::{carefully, carefully_in_context};
use crate::driver::{Device, RawContext, RawStream, Room, SUCCESS, Status};
use crate::exec::master::{Submitter, reclaiming};
use crate::exec::queue::Change;
use crate::memory::{self, AllocationKind, PlacementRequest};
pub use crate::share::limits::plain::Made;
use crate::share::limits::{self, plain, status_of};
use crate::state::allocations::{AllocationError, AllocationRecord, Owner};
use crate::state::{Context, Thread, process};

/// A forked child holds none of its parent's memory, and its calls are only forwarded.
fn is_counting() -> bool {
    !process().mode.is_forked_child()
}

/// For a call whose arguments the driver will refuse, or that takes no memory on a GPU.
pub fn uncounted(forward: impl FnOnce() -> Status) -> Status {
    carefully(SealReason::Memory, forward)
}

/// For a call that sizes a context's stacks or heap.
pub fn set_limit(forward: impl Fn() -> Status) -> Status {
    let _change = Change::begin(Thread::current());
    carefully(SealReason::OtherCall, || reclaiming(None, || 0, forward))
}

/// Makes a careful call of `count`, or of `forward` if that gives `None`.
#[inline]
fn counted(forward: impl FnOnce() -> Status, count: impl FnOnce() -> Option<Status>) -> Status {
    carefully(SealReason::Memory, || is_counting().then(count).flatten().unwrap_or_else(forward))
}

/// The same for a call that allocates `bytes` in the current context. With `is_local` it concerns no other,
/// whose masters then stay open.
#[inline]
fn counted_in_context(
    is_local: bool,
    bytes: u64,
    forward: impl Fn() -> Status,
    allocate: impl FnOnce(
        RawContext,
        AllocationRecord,
        &dyn Fn() -> Status,
    ) -> Result<(), AllocationError>,
) -> Status {
    let call = || {
        let current =
            is_counting().then(|| Thread::current().with_context(|it| (it.handle, it.device)));
        let Some(Some((context, device))) = current else { return forward() };
        let record = AllocationRecord { device, bytes, owner: Owner::Context(context) };
        let forward = || reclaiming(Some(device), || bytes, &forward);
        status_of(allocate(context, record, &forward), device, bytes)
    };
    if is_local {
        carefully_in_context(SealReason::Memory, call)
    } else {
        carefully(SealReason::Memory, call)
    }
}

/// `made` reads the driver's answer, and `give` writes the address that the program gets.
pub fn allocate(
    kind: AllocationKind,
    bytes: u64,
    forward: impl Fn() -> Status,
    made: impl Fn() -> Made,
    give: impl FnOnce(u64),
) -> Status {
    // Managed memory is every context's, and placing memory may move another's.
    let is_local = !matches!(kind, AllocationKind::Managed) && !memory::is_on();
    counted_in_context(is_local, bytes, forward, |context, record, forward| {
        let request = PlacementRequest { bytes, home: record.device, context, kind };
        placement::allocate(&request, || plain::allocate(record, forward, &made)).map(give)?;
        if is_local {
            Submitter::of(Thread::current()).called_without_effects();
        }
        Ok(())
    })
}

pub fn create_array(bytes: u64, forward: impl Fn() -> Status, made: impl Fn() -> u64) -> Status {
    counted_in_context(true, bytes, forward, |_, record, forward| {
        room::awaiting(record.device, bytes, false, || plain::create_array(record, forward, &made))
    })
}

/// `stream` is that of a stream-ordered free.
pub fn free(address: u64, stream: Option<RawStream>, forward: impl Fn() -> Status) -> Status {
    let free_plainly = || {
        let (status, owner) = plain::free(address, stream, &forward);
        // A pool's block is different: the next wait may give its memory back.
        if let (SUCCESS, None, Some(Owner::Context(_))) = (status, stream, owner) {
            Submitter::of(Thread::current()).called_without_effects();
        }
        Some(status)
    };
    counted(&forward, || memory::free(address, stream).or_else(free_plainly))
}

pub fn destroy_array(handle: u64, forward: impl Fn() -> Status) -> Status {
    counted(&forward, || Some(plain::destroy_array(handle, &forward)))
}

/// Serves `cuMemGetInfo`. `ask` gives the driver's answer, and `tell` passes ours on.
pub fn report_room(ask: impl FnOnce() -> Result<Room, Status>, tell: impl FnOnce(Room)) -> Status {
    carefully(SealReason::Memory, || {
        let seen = |real| match Device::current() {
            Ok(device) if is_counting() => {
                memory::reported_room(device, limits::room(device, real))
            }
            _ => real,
        };
        ask().map(seen).map(tell).err().unwrap_or(SUCCESS)
    })
}

/// What the program is told of a GPU that really has `total` bytes.
pub fn reported_total(device: Device, total: u64) -> u64 {
    if !is_counting() {
        return total;
    }
    memory::reported_total(device, limits::total(device, total))
}

/// What NVML should say of a GPU on which the job has a limit.
pub fn limited_room(gpu: nvml::NvmlDevice, real: Room) -> Option<Room> {
    limits::room_in_nvml(gpu, real)
}

pub(super) fn contexts_ended(ended: &[Arc<Context>]) {
    if is_counting() {
        let has_ended = |context| ended.iter().any(|it| it.handle == context);
        plain::contexts_ended(has_ended);
        memory::contexts_ended(|context, _| has_ended(context));
    }
}
