//! Gives the GPU long work in short parts, so that a job of higher priority never waits for much of it.
//! `docs/internals/preemption.md` has the rules.
//!
//! A kernel goes in slices, which are ranges of its blocks, and a graph in segments. The thread that submits
//! the work, which is mostly the queue's, stays until it has sent them all.

mod exclusion;
mod graphs;
mod kernels;

use std::sync::Arc;

use warpshim_common::{SealReason, UnslicedReason};
use warpshim_ledger::without_cancellation;

pub use exclusion::await_slices;

use super::master::stop_when_idle;
use crate::driver::{SUCCESS, Status, is_sticky};
use crate::state::{Context, Executor, Op, StreamId, Table, Thread, new_table};
use crate::sync::{Backoff, Mutex};
use crate::tuning::sliced::{IDLE_TIMEOUT, LONG_WORK, LONGEST_DISTURBANCE};

/// An outranked job's turns in one stream, as slices need them.
pub trait Pacer {
    /// Waits until the stream may be given more. If this says no, the rest must go at once, since no higher
    /// priority is left, or what is in flight may be waiting for a later call.
    fn await_room(&self) -> bool;
    /// In nanoseconds, if it has been measured.
    fn time_of(&self, op: &Op) -> Option<u64>;
    /// The longest of its last few runs, disturbed or not.
    fn longest_time_of(&self, op: &Op) -> Option<u64>;
    /// For an operation whose handle now means other work.
    fn forget(&self, op: &Op);
    /// Makes the call in the job's turn.
    fn send(&self, op: &Op, call: &dyn Fn() -> Status) -> Status;
}

/// What slicing keeps for one of the program's contexts.
pub struct Slicer {
    /// By [`KernelHandle::key`](crate::state::code::KernelHandle::key).
    kernels: Table<usize, Arc<kernels::SlicedKernel>>,
    idle_backoff: Mutex<Backoff>,
}

impl Executor for Slicer {}

/// One operation on its way.
struct Slicing<'a> {
    thread: &'a Thread,
    context: Arc<Context>,
    slicer: Arc<Slicer>,
    stream: StreamId,
    pacer: &'a dyn Pacer,
}

/// Why work goes whole. Work that is short, or no longer outranked, needs no reason.
type Whole = Option<UnslicedReason>;

/// What a launch returns when a later part has failed. A fault of an earlier part is for later calls to report.
fn status_after(failure: Status) -> Status {
    if is_sticky(failure) { SUCCESS } else { failure }
}

/// Whether the operation may be worth cutting, as far as is known before it has waited for its turn.
pub fn may_be_long(op: &Op, pacer: &dyn Pacer) -> bool {
    matches!(op, Op::Launch(_) | Op::Graph { .. })
        && pacer.time_of(op).is_none_or(|it| it > LONG_WORK)
}

impl Slicer {
    /// Gives the status of work that went in parts, or else has queued none of it.
    pub fn submit(thread: &Thread, op: &Op, pacer: &dyn Pacer) -> Option<Status> {
        let mode = &thread.process.mode;
        (mode.sees_all_work() && !mode.is_watched()).then_some(())?;
        if !may_be_long(op, pacer) {
            if pacer.longest_time_of(op).is_some_and(|it| it > LONGEST_DISTURBANCE) {
                thread.counters.unsliced(UnslicedReason::Uneven).count();
            }
            return None;
        }
        // It compiles and sleeps, where a cancellation would unwind through the library.
        let outcome = without_cancellation(|| {
            let slicing = Slicing::new(thread, op, pacer).ok_or(UnslicedReason::UnknownHandle)?;
            match *op {
                Op::Launch(launch) => slicing.launch(launch),
                Op::Graph { graph, .. } => slicing.launch_graph(graph),
                _ => Err(None),
            }
        });
        outcome.map_err(|why| why.inspect(|&it| thread.counters.unsliced(it).count())).ok()
    }
}

impl<'a> Slicing<'a> {
    fn new(thread: &'a Thread, op: &Op, pacer: &'a dyn Pacer) -> Option<Self> {
        let (context, stream) = (thread.context()?, StreamId::new(op.stream(), thread));
        context.stream(stream.handle)?;
        let make = || Some(Slicer { kernels: new_table(), idle_backoff: Mutex::default() });
        Some(Self { thread, slicer: context.executor_or_add(make)?, context, stream, pacer })
    }

    /// Waits for room, by when an earlier launch has been measured, and gives the time of long work.
    fn long_time_of(&self, op: &Op) -> Result<u64, Whole> {
        if !self.pacer.await_room() {
            return Err(self.pacer.time_of(op).map(|_| UnslicedReason::Busy));
        }
        let time = self.pacer.time_of(op).ok_or(UnslicedReason::Unmeasured)?;
        (time > LONG_WORK).then_some(time).ok_or(None)
    }

    /// Loading code and instantiating a graph may wait for all that is queued, which may be waiting for a
    /// call of the program's. So they happen only while the context is stopped and idle.
    fn when_idle<T>(&self, calls: impl FnOnce() -> T) -> Result<T, UnslicedReason> {
        let wait = |timeout| {
            stop_when_idle(self.thread, self.context.safepoint, SealReason::Module, timeout)
        };
        let stopped = Backoff::within(&self.slicer.idle_backoff, IDLE_TIMEOUT, wait);
        let _stopped = stopped.ok_or(UnslicedReason::Loading)?.or(Err(UnslicedReason::Invalid))?;
        Ok(calls())
    }
}
