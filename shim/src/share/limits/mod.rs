//! The job's memory limit on each GPU. Memory is claimed before the driver is asked for it, and
//! refunded after the driver has it back, so the job never holds more than is counted.
//!
//! There are two ways to count. What the program holds has a record of its size. What the driver keeps for
//! it is in `reserves`, and is counted again whenever that may have changed.

mod graph_needs;
pub mod graphs;
pub mod physical;
pub mod plain;
pub mod pools;
mod queued_frees;
mod reserves;
mod room;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use warpshim_common::text::{printable, size};
use warpshim_common::warn;
use warpshim_ledger::{LedgerEntry, MemoryQuota, Usage};

pub use reserves::{after_wait, recount};
pub(super) use room::own_limit;
pub use room::{allowed, room, room_in_nvml, total};

use super::{gpu, job};
use crate::driver::{Device, OUT_OF_MEMORY, SUCCESS, Status};
use crate::state::allocations::{AllocationError, AllocationTable, PhysicalMemory};
use crate::state::part;
use crate::sync::{Mutex, rank};

/// All that the process holds on its GPUs. The atomics guard no data: the program orders a call after
/// those that it relies on.
#[derive(Default)]
struct MemoryLimits {
    pointers: AllocationTable,
    arrays: AllocationTable,
    physical: Mutex<PhysicalMemory>,
    /// Held across the driver's answers, none of which waits for the GPU, so that they are counted in
    /// order and no pool is destroyed under a query.
    reserves: Mutex<reserves::Reserves, rank::LimitReserves>,
    /// The driver may get memory back at the next wait. Like the next, it spares most programs that lock.
    may_shrink: AtomicBool,
    has_graph_memory: AtomicBool,
    refusals: AtomicU64,
}

#[inline]
fn limits() -> &'static MemoryLimits {
    part()
}

/// What the program is told of its request, once nothing more will be tried.
#[inline]
pub fn status_of(result: Result<(), AllocationError>, device: Device, bytes: u64) -> Status {
    match result {
        Ok(()) => {
            note_held(device);
            SUCCESS
        }
        Err(AllocationError::OverLimit) => refuse(device, bytes),
        Err(AllocationError::RefusedOnce) => OUT_OF_MEMORY,
        Err(AllocationError::Driver(status)) => status,
    }
}

/// `None` if the process can have no entry on the GPU, and so has no limit there.
#[inline]
fn with_quota<T>(
    device: Device,
    work: impl FnOnce(&mut MemoryQuota, &LedgerEntry) -> T,
) -> Option<T> {
    gpu(device).map(|gpu| gpu.with_quota(work))
}

/// Counts `bytes` against the limit, if they fit once this process's pools have given up what is
/// idle. The driver does the same before it reports a full GPU.
#[inline]
#[must_use]
pub fn claim(device: Device, bytes: u64) -> bool {
    try_claim(device, bytes) || limits().reserves.lock().trim(device) && try_claim(device, bytes)
}

#[inline]
fn try_claim(device: Device, bytes: u64) -> bool {
    with_quota(device, |quota, entry| quota.claim(entry, bytes)).unwrap_or(true)
}

#[inline]
pub fn refund(device: Device, bytes: u64) {
    with_quota(device, |quota, entry| quota.release(entry, bytes));
}

/// Counts `bytes` in place of `counted`, whether or not they fit, since the process already holds them.
fn correct(device: Device, counted: u64, bytes: u64) {
    if bytes > counted {
        with_quota(device, |quota, entry| quota.force_claim(entry, bytes - counted));
    } else if bytes < counted {
        refund(device, counted - bytes);
    }
}

/// Once the driver has given what was claimed, for the job's peak.
#[inline]
fn note_held(device: Device) {
    gpu(device).inspect(|gpu| gpu.note_memory(gpu.with_quota(|quota, _| quota.held())));
}

/// Claims the memory, and only then asks the driver for it.
#[inline]
fn within_limit(
    device: Device,
    bytes: u64,
    forward: impl FnOnce() -> Status,
) -> Result<(), AllocationError> {
    if !claim(device, bytes) && !queued_frees::claim_behind(device, bytes) {
        return Err(AllocationError::OverLimit);
    }
    match forward() {
        SUCCESS => Ok(()),
        status => {
            refund(device, bytes);
            Err(AllocationError::Driver(status))
        }
    }
}

fn limit_on(device: Device) -> Option<u64> {
    with_quota(device, |quota, _| quota.limit())?
}

/// Whether the job holds more than its limit.
fn is_over(device: Device) -> bool {
    with_quota(device, |quota, entry| quota.excess(entry) > 0) == Some(true)
}

/// Only the first refusal is printed, since an allocator that keeps a cache meets the limit again and again.
#[cold]
fn refuse(device: Device, bytes: u64) -> Status {
    gpu(device).inspect(|gpu| gpu.note_refusal());
    if limits().refusals.fetch_add(1, Relaxed) == 0
        && let Some(Usage { used, limit: Some(limit) }) = with_quota(device, MemoryQuota::usage)
    {
        warn!(
            "{} on GPU {} was refused: the job {} holds {} of its memory limit of {} (WARPSHIM_MEMORY_LIMIT, or the node's policy); \
             later refusals are only counted",
            size(bytes),
            device.0,
            printable(&job::identity().name()),
            size(used),
            size(limit),
        );
    }
    OUT_OF_MEMORY
}

pub fn refusals() -> u64 {
    limits().refusals.load(Relaxed)
}
