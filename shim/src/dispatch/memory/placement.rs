//! Connects placed memory to the job's limits and ledger entries, which it cannot name itself.

use warpshim_common::{MemoryReport, SealReason};
use warpshim_ledger::{LedgerEntry, Terms};

use super::room;
use crate::dispatch::{carefully, suspension};
use crate::driver::{Device, SUCCESS};
use crate::memory::{self, AllocationKind, JobSharing, PlacementRequest};
use crate::share::{self, limits};
use crate::state::Thread;
use crate::state::allocations::AllocationError;

struct ThisJob;

impl JobSharing for ThisJob {
    fn total(&self, device: Device, real: u64) -> u64 {
        limits::total(device, real)
    }

    fn allowed(&self, device: Device) -> u64 {
        limits::allowed(device)
    }

    fn claim(&self, device: Device, bytes: u64) -> bool {
        limits::claim(device, bytes)
    }

    fn refund(&self, device: Device, bytes: u64) {
        limits::refund(device, bytes);
    }

    fn entry(&self, device: Device) -> Option<&'static LedgerEntry> {
        share::gpu(device).map(|gpu| &gpu.entry)
    }

    fn kept_for_others(&self, device: Device) -> u64 {
        share::gpu(device)
            .map_or(0, |gpu| gpu.ask_of_absent(|it| it.arriving_now() + it.needed_by_siblings()))
    }

    fn is_siblings_home(&self, device: Device) -> bool {
        share::is_siblings_home(device)
    }

    fn terms(&self, device: Device) -> Terms {
        share::gpu(device).map(|gpu| gpu.terms()).unwrap_or_default()
    }
}

/// After `cuInit`.
pub fn start() {
    memory::start(&ThisJob);
}

/// At exit.
pub fn finish() -> MemoryReport {
    let (refused, waits, suspensions) = (limits::refusals(), room::waits(), suspension::count());
    MemoryReport { refused, waits, suspensions, ..memory::finish() }
}

/// Gives the allocation's address, or its handle. `native` asks the driver, within the job's limit.
#[inline]
pub fn allocate(
    request: &PlacementRequest,
    mut native: impl FnMut() -> Result<u64, AllocationError>,
) -> Result<u64, AllocationError> {
    let attempt =
        || if memory::is_on() { memory::allocate(request, &mut native) } else { native() };
    let answer = room::awaiting(request.home, request.bytes, request.may_be_retried(), attempt);
    // An allocator's second try may create many pieces, and ends only when it maps them.
    if answer.is_err() || !matches!(request.kind, AllocationKind::Physical(_)) {
        Thread::current().was_refused.set(answer == Err(AllocationError::RefusedOnce));
    }
    answer
}

/// A wait that has ended may have ended a stream-ordered free.
#[inline]
pub fn after_wait() {
    if memory::has_pending_frees() {
        carefully(SealReason::Memory, || {
            memory::reap_frees();
            SUCCESS
        });
    }
}

/// A context may do nothing but copy another's memory, and must still be drained before a move.
#[inline]
pub fn notice_context(thread: &Thread) {
    if !thread.process.directory.is_empty() || memory::physical::is_in_use() {
        share::join_current_gpu(thread);
    }
}
