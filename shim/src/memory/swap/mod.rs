//! Takes turns in a GPU's memory with other jobs, by the policy of `warpshim_ledger::swap`.
//!
//! Memory that is away stays mapped, so no result depends on any of this: a job that cannot get its
//! room only runs slowly.

mod eviction;
mod request;
#[cfg(test)]
mod tests;

use std::mem;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use warpshim_common::{SealReason, settings, warn};
use warpshim_ledger::swap::{Swap, Tenants};
use warpshim_ledger::{LedgerEntry, now, without_cancellation};

use super::capacity::spare_on;
use super::heap::Heap;
use super::job::{JobSharing, job};
use super::totals::Movable;
use super::{change, placed};
use crate::driver::{Device, RawContext};
use crate::state::{Flag, Raised, Thread, process};
use crate::sync::{self, Mutex, rank};

const NEVER: u64 = u64::MAX;

#[derive(Default)]
pub(super) struct Swappers {
    all: Mutex<Vec<&'static Swapper>>,
    /// A swap thread has failed, so nothing moves any more. It is relaxed, since each swapper's lock is
    /// taken after it is set, which orders it before that swapper's later publications.
    has_failed: AtomicBool,
}

/// This process's part in swapping on one GPU.
pub(super) struct Swapper {
    device: Device,
    job: &'static dyn JobSharing,
    entry: &'static LedgerEntry,
    status: Mutex<SwapStatus, rank::SwapStatus>,
    /// Held by the one thread of the process that is in the GPU's queue.
    queue: Mutex<(), rank::SwapQueue>,
    /// When a launch next tries to bring memory back, or `NEVER` while none is away. It guards no data.
    swap_in_at: AtomicU64,
}

#[derive(Default)]
struct SwapStatus {
    published: Swap,
    /// Held while memory is away, so that launches call [`bring_back`].
    away: Option<Raised>,
    /// It has nothing on the GPU then, and cannot be asked.
    is_suspended: bool,
}

/// Whether nothing may move any more.
fn has_ended() -> bool {
    placed().swappers.has_failed.load(Relaxed) || process().mode.is_exiting()
}

/// Leaves all memory where it lies, and hides the process from other jobs so that they stop asking it.
fn turn_off(cause: &str) {
    placed().swappers.has_failed.store(true, Relaxed);
    change(Heap::after_change);
    warn!("this process's memory stays where it lies, because its swap thread {cause}");
}

impl Swapper {
    /// The GPU's swapper, which is started the first time. `None` with swap off.
    pub fn start(device: Device) -> Option<&'static Self> {
        settings().swap.then(|| Self::on(device).or_else(|| Self::add(device)))?
    }

    /// The same, if it has been started.
    pub fn on(device: Device) -> Option<&'static Self> {
        let all = placed().swappers.all.lock();
        all.iter().copied().find(|it| it.device == device && !has_ended())
    }

    fn add(device: Device) -> Option<&'static Self> {
        let job = job().filter(|_| !has_ended())?;
        let (entry, (status, queue)) = (job.entry(device)?, Default::default());
        let mut all = placed().swappers.all.lock();
        if let Some(&known) = all.iter().find(|it| it.device == device) {
            return Some(known);
        }
        let new = Self { device, job, entry, status, queue, swap_in_at: NEVER.into() };
        let (new, process): (&Self, _) = (Box::leak(Box::new(new)), process());
        all.push(new);
        drop(all);

        let serve = move || new.serve_requests(Thread::attach_to(process));
        if let Err(cause) = sync::spawn("warpshim-swap", serve, || turn_off("has failed")) {
            // The caller may hold the heap's lock. It publishes the totals when it lets go.
            placed().swappers.has_failed.store(true, Relaxed);
            warn!("no thread to swap on, so this process's memory stays where it lies: {cause}");
            return None;
        }
        Some(new)
    }

    pub fn has_neighbours(&self) -> bool {
        self.entry.members().iter().any(|it| it.job != self.entry.job())
    }

    /// What the job could still allocate on the GPU, if the others gave way. Memory that moves while
    /// this is counted may count twice, but is never missed.
    pub fn room(&self, context: RawContext) -> u64 {
        let before = self.tenants().movable();
        let spare = spare_on(self.device, context);
        let movable = before.max(self.tenants().movable());
        let away = placed().heap.lock().totals.movable_on(self.device).away;
        let most = process().peers.topology(self.device).map_or(0, |it| it.total - it.headroom());
        spare.saturating_add(movable).min(most).saturating_sub(away)
    }

    /// Whether memory is away, and it is time to try to bring it back.
    fn is_swap_in_due(&self) -> bool {
        self.swap_in_at.load(Relaxed) <= now() && !process().is_capturing()
    }

    /// Changes what other jobs are told, and renews the process's lease.
    fn publish(&self, change: impl FnOnce(&mut Swap)) {
        let SwapStatus { published, is_suspended, .. } = &mut *self.status.lock();
        change(published);
        published.seen_at = now();
        if placed().swappers.has_failed.load(Relaxed) {
            // With no lease, the process is passed over at once.
            *published = Swap::default();
        }
        let mut told = *published;
        if *is_suspended {
            (told.movable, told.from_peers) = (0, 0);
        }
        self.entry.publish(&told);
    }

    fn tenants(&self) -> Tenants {
        let own = self.status.lock().published;
        Tenants::read(self.entry, self.job.terms(self.device), own)
    }

    /// Runs `moves` with the program's calls held back and its work drained. That work may be waiting for
    /// one of those calls, so it is only ever queried, and after `timeout` this gives `None`. A stop
    /// succeeds only while every stream is known, so the queries cover all that can use placed memory.
    fn while_idle<T>(&self, timeout: Duration, moves: impl FnOnce(&mut Heap) -> T) -> Option<T> {
        let (thread, all) = (Thread::current(), process().safepoint());
        let _launches_wait = thread.process.raise(Flag::Swap);
        let renew_lease = || self.publish(|_| {});
        let _stopped = all.stop_idle(thread, SealReason::Memory, timeout, renew_lease)?.ok()?;
        Some(change(moves))
    }

    fn publish_totals(&self, Movable { here, away, from_peers }: Movable) {
        self.publish(|swap| (swap.movable, swap.from_peers) = (here + from_peers, from_peers));
        let flag = &mut self.status.lock().away;
        if away == 0 || has_ended() {
            *flag = None;
            self.swap_in_at.store(NEVER, Relaxed);
        } else if flag.is_none() {
            self.swap_in_at.store(0, Relaxed);
            *flag = Some(process().raise(Flag::Swap));
        }
    }
}

/// At each step of a suspension, which also ends any request for room.
pub fn note_suspended(device: Device, is_suspended: bool) {
    let Some(swapper) = Swapper::on(device) else { return };
    if mem::replace(&mut swapper.status.lock().is_suspended, is_suspended) || is_suspended {
        swapper.publish(leave_queue);
    }
}

fn leave_queue(swap: &mut Swap) {
    (swap.wanted, swap.queued_since) = (0, 0);
    swap.ask(None);
}

/// For a suspended process that has been called, at each look for the room to come back in.
pub fn ask_while_suspended(device: Device, bytes: u64, free: u64) {
    let Some(swapper) = Swapper::on(device) else { return };
    // A request that cannot be met would hold up those behind it.
    if free.saturating_add(swapper.tenants().movable()) < bytes {
        return swapper.publish(leave_queue);
    }
    swapper.publish(|swap| {
        swap.wanted = bytes;
        swap.queued_since = if swap.queued_since == 0 { now() } else { swap.queued_since };
    });
    let tenants = swapper.tenants();
    let victim = tenants.victim().filter(|_| tenants.is_first_in_queue()).map(|it| it.slot);
    swapper.publish(|swap| swap.ask(victim));
    victim.inspect(|&slot| swapper.entry.wake(slot));
}

/// After the heap has changed.
pub(super) fn publish_totals(heap: &Heap) {
    // A process must be there to be asked on each peer that its memory was swapped out to.
    for (&peer, _) in heap.totals.movable.iter().filter(|(_, it)| it.from_peers > 0) {
        Swapper::start(peer);
    }
    let all = placed().swappers.all.lock().clone();
    all.iter().for_each(|it| it.publish_totals(heap.totals.movable_on(it.device)));
}

/// Before a launch asks for its turn: waits until the current GPU's memory is back, if it can be.
#[inline(always)]
pub fn bring_back(thread: &Thread) {
    if thread.process.has(Flag::Swap) {
        swap_in_if_due(thread);
    }
}

/// It sleeps and writes the ledger, where a cancellation would unwind through the library.
#[cold]
fn swap_in_if_due(thread: &Thread) {
    without_cancellation(|| {
        // A move that is under way may take memory away. The launch may come from within a call of NCCL's,
        // which that move would wait for in turn.
        thread
            .outside(SealReason::Memory, || thread.process.await_last_stop(thread, Duration::MAX));
        let swapper = Device::current().ok().and_then(Swapper::on).filter(|it| it.is_swap_in_due());
        if let (Some(swapper), Some(context)) = (swapper, RawContext::current()) {
            let _inside = thread.process.safepoint().enter(thread, SealReason::Memory);
            drop(swapper.request_room(context, 0));
        }
    });
}
