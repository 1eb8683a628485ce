//! Waiting for other processes to free a GPU, where an allocation or a new context would fail.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use warpshim_common::{SealReason, settings};
use warpshim_ledger::{sleep, without_cancellation};

use crate::dispatch::suspension::calls;
use crate::driver::{Device, OUT_OF_MEMORY, Status};
use crate::share::{self, PlaceInLine, SharedGpu};
use crate::state::allocations::{AllocationError, FULL};
use crate::state::{Thread, part};
use crate::tuning::memory::CONTEXT_BYTES;
use crate::tuning::suspension::{KEEPER_POLL, LINE_POLL, YIELD_TIMEOUT};

#[derive(Default)]
struct MemoryWaits(AtomicU64);

pub fn waits() -> u64 {
    part::<MemoryWaits>().0.load(Relaxed)
}

/// Makes the attempt, and again whenever there may be room. With `may_be_retried`, an allocator that keeps a cache
/// is refused first. The thread is inside a safepoint, and holds no lock.
#[inline]
pub fn awaiting<T>(
    device: Device,
    bytes: u64,
    may_be_retried: bool,
    mut attempt: impl FnMut() -> Result<T, AllocationError>,
) -> Result<T, AllocationError> {
    if let Some(gpu) = share::gpu(device).filter(|it| it.arriving() > 0) {
        await_arrivals(gpu, bytes);
    }
    match attempt() {
        Err(FULL) => wait_in_line(device, bytes, may_be_retried, &mut attempt),
        answer => answer,
    }
}

/// The same for a call that makes a context.
pub fn awaiting_context(device: Device, attempt: impl Fn() -> Status) -> Status {
    let attempt = || Some(attempt()).filter(|&it| it != OUT_OF_MEMORY).ok_or(FULL);
    awaiting(device, 0, false, attempt).unwrap_or(OUT_OF_MEMORY)
}

/// A process that starts while its job is suspended by hand stays off the GPU too. It is outside the safepoint.
pub fn await_own_job(device: Device) {
    let is_held =
        || share::gpu(device).and_then(|it| it.occupants()).is_some_and(|it| it.is_job_held());
    while without_cancellation(is_held)
        && calls::outside(Thread::current(), || sleep(KEEPER_POLL)).is_some()
    {}
}

/// The driver may lose a process whose room is taken in the middle of its restore, which ends by itself. A
/// request of no bytes is for a context.
#[cold]
fn await_arrivals(gpu: &SharedGpu, bytes: u64) {
    let (thread, bytes) = (Thread::current(), if bytes == 0 { CONTEXT_BYTES } else { bytes });
    let free = || {
        let context = thread.process.contexts.on(gpu.device)?;
        context.keep_alive().and_then(|_alive| context.handle.free_memory().ok())
    };
    let leaves_room =
        |arriving: u64| arriving == 0 || free() >= Some(arriving.saturating_add(bytes));
    while !leaves_room(gpu.arriving()) {
        let pause = || calls::outside(thread, || sleep(LINE_POLL));
        let Some(()) = thread.outside(SealReason::Memory, pause) else { return };
    }
}

#[cold]
fn wait_in_line<T>(
    device: Device,
    bytes: u64,
    may_be_retried: bool,
    attempt: &mut dyn FnMut() -> Result<T, AllocationError>,
) -> Result<T, AllocationError> {
    let (thread, patience) =
        (Thread::current(), settings().wait_for_memory.unwrap_or(Duration::ZERO));
    let gpu = share::gpu(device).ok_or(FULL)?;
    let occupants = gpu.occupants().filter(|it| bytes <= it.most_room()).ok_or(FULL)?;
    let holders = if patience.is_zero() { Vec::new() } else { gpu.neighbours_by_name(true) };
    if holders.is_empty() && occupants.victim(bytes).is_none() {
        // The last of them may have left since the refusal.
        return if patience.is_zero() { Err(FULL) } else { attempt() };
    }
    if may_be_retried && thread.refuses_once() {
        return Err(AllocationError::RefusedOnce);
    }

    let mut place = PlaceInLine::new(gpu, bytes);
    if part::<MemoryWaits>().0.fetch_add(1, Relaxed) == 0 && !holders.is_empty() {
        place.say_whom_it_waits_for(
            if bytes > 0 { "an allocation" } else { "a new context" },
            &holders,
        );
    }
    loop {
        let standing = place.renew(true, false);
        let limit = if standing.has_victim { patience.max(YIELD_TIMEOUT) } else { patience };
        let is_last = place.waited() >= limit || thread.process.mode.is_exiting();
        if is_last || standing.is_first && standing.arriving == 0 {
            match attempt() {
                Err(FULL) if !is_last => {}
                answer => return answer,
            }
        }
        thread
            .outside(SealReason::Memory, || calls::outside(thread, || place.pause()))
            .ok_or(FULL)?;
    }
}
