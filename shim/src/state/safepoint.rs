//! Who is inside the driver, and for which context.
//!
//! A thread counts its entry in its own record and then reads the process's flags. Whoever gives an
//! executor work to hold, or stops a safepoint, sets a flag and then counts the threads. At least one of
//! them sees the other, so no call reaches the driver behind held work, or during a stop.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::time::Duration;
use std::{mem, ptr};

use warpshim_common::SealReason;

use super::{Context, Flag, Process, Thread, ThreadRecord};
use crate::driver::{Event, RawContext, RawStream};
use crate::sync::poll_until;

/// The first is the whole process's. Contexts that find the others taken share that one.
pub const SAFEPOINTS: usize = 52;

/// The low bits of a count hold the depth of nested calls, and the rest count entries.
const DEPTH_BITS: u32 = 16;
const DEPTH: u64 = (1 << DEPTH_BITS) - 1;
pub const ENTRY: u64 = (1 << DEPTH_BITS) + 1;

/// One thread's calls, by safepoint.
#[repr(transparent)]
pub(super) struct Calls([AtomicU64; SAFEPOINTS]);

impl Default for Calls {
    fn default() -> Self {
        Self([const { AtomicU64::new(0) }; SAFEPOINTS])
    }
}

impl Calls {
    #[inline(always)]
    pub fn enter(&self, index: usize) {
        self.0[index].fetch_add(ENTRY, SeqCst);
    }

    #[inline(always)]
    pub fn leave(&self, index: usize) {
        // Pairs with a census, which then sees all that the call tracked.
        self.0[index].store(self.0[index].load(Relaxed).wrapping_sub(1), Release);
    }

    /// Gives how deep the thread was in each.
    pub fn leave_all(&self) -> [u64; SAFEPOINTS] {
        self.0.each_ref().map(|count| count.fetch_and(!DEPTH, Release) & DEPTH)
    }

    /// Of the calls that concern the safepoint at `index`.
    pub fn census(&self, index: usize) -> Census {
        let one = |count: &AtomicU64| {
            let count = count.load(SeqCst);
            Census { epoch: count >> DEPTH_BITS, inside: count & DEPTH }
        };
        match index {
            0 => self.0.iter().map(one).fold(Census::default(), Census::plus),
            _ => one(&self.0[0]).plus(one(&self.0[index])),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Census {
    /// Calls ever begun. While it stands still, nothing new reaches the driver.
    pub epoch: u64,
    /// Calls in progress.
    pub inside: u64,
}

impl Census {
    fn plus(self, other: Self) -> Self {
        Self { epoch: self.epoch + other.epoch, inside: self.inside + other.inside }
    }
}

/// That of one context, or of them all. A call enters the one for all unless it is known to concern one
/// context alone.
#[derive(Clone, Copy)]
pub struct Safepoint {
    pub(super) process: &'static Process,
    pub(super) index: usize,
}

/// A call in progress.
#[must_use]
pub struct Inside<'a>(&'a ThreadRecord, usize);

impl Drop for Inside<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.calls.leave(self.1);
    }
}

/// A thread that is about to give an executor work to hold. It counts as inside.
#[must_use]
pub struct Opening<'a>(Safepoint, #[expect(dead_code, reason = "held for its drop")] Inside<'a>);

impl Opening<'_> {
    /// Calls that enter from here on flush the context. The opener must then check that it is still alone.
    pub fn announce(&self) {
        self.0.process.flags.word.fetch_or(self.0.mask(), SeqCst);
    }
}

impl Drop for Opening<'_> {
    fn drop(&mut self) {
        self.0.process.contexts.opening.fetch_and(!self.0.mask(), SeqCst);
    }
}

impl Process {
    /// The one for all contexts.
    #[inline(always)]
    pub fn safepoint(&'static self) -> Safepoint {
        Safepoint { process: self, index: 0 }
    }
}

impl PartialEq for Safepoint {
    fn eq(&self, other: &Self) -> bool {
        self.index == other.index
    }
}

impl Safepoint {
    /// From zero, and the same for no two living contexts. `None` for the one for all.
    pub fn context_index(self) -> Option<usize> {
        self.index.checked_sub(1)
    }

    /// The bits of its contexts.
    #[inline(always)]
    fn mask(self) -> u64 {
        if self.index == 0 { (1 << SAFEPOINTS) - 1 } else { 1 << self.index }
    }

    pub fn covers(self, context: &Context) -> bool {
        self.index == 0 || context.safepoint == self
    }

    pub fn contexts(self) -> Vec<Arc<Context>> {
        self.process.contexts.matching(|it| self.covers(it))
    }

    /// Waits out a stop, and flushes the executors, so that the call follows all the work that they held.
    #[inline]
    pub fn enter(self, thread: &Thread, reason: SealReason) -> Inside<'_> {
        let inside = self.count_in(thread);
        if self.process.flags.word() & (self.mask() | Flag::Stop.bit()) != 0 {
            self.await_stop(thread);
            self.flush(thread, reason);
        }
        inside
    }

    /// The same for a call whose end is not in the same function. [`Self::leave`] must follow.
    pub fn enter_unguarded(self, thread: &Thread, reason: SealReason) {
        mem::forget(self.enter(thread, reason));
    }

    /// For a call of our own that leaves the driver with something new, though the thread may be outside.
    pub fn count_own_call(self, thread: &Thread) {
        drop(self.count_in(thread));
    }

    pub fn leave(self, thread: &Thread) {
        thread.calls.leave(self.index);
    }

    #[inline]
    pub(super) fn count_in(self, thread: &Thread) -> Inside<'_> {
        thread.calls.enter(self.index);
        Inside(thread, self.index)
    }

    /// Whether an executor may hold work that the driver has not been told of.
    #[inline]
    pub fn holds_work(self) -> bool {
        self.process.flags.word() & self.mask() != 0
    }

    #[cold]
    pub fn flush(self, thread: &Thread, reason: SealReason) {
        let mut holding = self.process.flags.word() & self.mask();
        while holding != 0 {
            let index = holding.trailing_zeros() as usize;
            if let Some(context) = self.process.contexts.find(|it| it.safepoint.index == index) {
                context.executors().iter().for_each(|executor| executor.flush(thread, reason));
            }
            // Only now, so that whoever finds the bit clear knows the work to be flushed.
            self.process.flags.word.fetch_and(!(1 << index), SeqCst);
            holding &= holding - 1;
        }
    }

    /// For one thread of a context at a time.
    pub fn begin_opening(self, thread: &Thread) -> Opening<'_> {
        assert_ne!(self.index, 0, "only a context with a safepoint of its own holds work");
        // Pairs with `await_openings`, in the way that the flags pair with an entry.
        self.process.contexts.opening.fetch_or(self.mask(), SeqCst);
        Opening(self, self.count_in(thread))
    }

    /// Before work that must not get ahead of an opening, and before a stream is captured or destroyed.
    /// An opener waits only for bounded times, and for driver calls that would hold up this thread's too.
    pub fn await_openings(self, thread: &Thread, reason: SealReason, timeout: Duration) {
        poll_until(timeout, || {
            // An opener may be waiting for this thread to leave, and gives up once it is flushed.
            self.flush(thread, reason);
            self.process.contexts.opening.load(SeqCst) & self.mask() == 0
        });
    }

    pub fn census(self) -> Census {
        let each = self.process.threads.all().map(|record| record.calls.census(self.index));
        each.fold(Census::default(), Census::plus)
    }

    /// Says whether each call of another thread's that may queue work, and was in progress, has ended in time.
    pub fn await_queueing_calls(self, thread: &Thread, timeout: Duration) -> bool {
        let is_queueing = |it: &&ThreadRecord| {
            it.calls.census(self.index).inside > 0 && !it.is_waiting.load(SeqCst)
        };
        let mut others =
            Vec::from_iter(self.process.threads.all().filter(|it| !ptr::eq(*it, &**thread)));
        poll_until(timeout, || {
            others.retain(is_queueing);
            others.is_empty()
        })
    }

    /// The epoch, if no call is in progress but one of this thread's at most.
    pub fn epoch_if_alone(self, thread: &Thread) -> Option<u64> {
        self.process.threads.all().try_fold(0, |sum, record| {
            let Census { epoch, inside } = record.calls.census(self.index);
            (inside <= ptr::eq(record, &**thread).into()).then_some(sum + epoch)
        })
    }
}

impl ThreadRecord {
    /// Makes a call that queues nothing, however long it takes.
    #[inline]
    pub fn only_waiting<T>(&self, call: impl FnOnce() -> T) -> T {
        self.is_waiting.store(true, Release);
        let result = call();
        // The thread's next entry orders this before anything that it queues.
        self.is_waiting.store(false, Release);
        result
    }

    /// Whether the call in progress was made inside another.
    pub fn is_nested(&self) -> bool {
        self.depth() > 1
    }

    pub fn is_inside(&self) -> bool {
        self.depth() > 0
    }

    fn depth(&self) -> u64 {
        let used = &self.calls.0[..=self.process.contexts.last_safepoint.load(Relaxed)];
        used.iter().map(|count| count.load(Relaxed) & DEPTH).sum()
    }
}

impl Thread {
    /// Leaves every call that the thread is in while it waits, so that a stop can succeed meanwhile.
    pub fn outside<T>(&self, reason: SealReason, wait: impl FnOnce() -> T) -> T {
        let depths = self.calls.leave_all();
        let result = wait();
        for (index, depth) in depths.into_iter().enumerate() {
            let safepoint = Safepoint { process: self.process, index };
            (0..depth).for_each(|_| safepoint.enter_unguarded(self, reason));
        }
        result
    }

    /// For a call that concerns only the stream's context. A default stream is the current context's.
    #[inline]
    pub fn safepoint_of(&self, stream: RawStream) -> Safepoint {
        self.narrowed(|| {
            let handle = if stream.is_default() { RawContext::current()?.0 } else { stream.0 };
            self.safepoints.get(handle, SAFEPOINTS).or_else(|| {
                let index = self.find_stream(stream)?.0.safepoint.index;
                self.safepoints.insert(handle, index as u8);
                Some(index)
            })
        })
    }

    /// For a call that concerns only the event's context.
    pub fn safepoint_of_event(&self, event: Event) -> Safepoint {
        self.narrowed(|| Some(self.process.contexts.find(|it| it.owns(event))?.safepoint.index))
    }

    /// Only a master or a queue gains by a call's keeping to one of several contexts.
    #[inline]
    fn narrowed(&self, index: impl FnOnce() -> Option<usize>) -> Safepoint {
        let process = self.process;
        let gains = process.contexts.are_several() && process.mode.has_executors();
        Safepoint { process, index: gains.then(index).flatten().unwrap_or(0) }
    }
}
