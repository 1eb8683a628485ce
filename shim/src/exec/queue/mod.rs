//! Takes the driver's time for a launch off the program's thread. `docs/internals/queue.md` has the rules.
//!
//! A call that the driver is sure to accept becomes a record in its context's ring. It is made later, by
//! way of the other executors, as if its thread had been slow. So a ring holds nothing that a safepoint
//! must flush: instead each call of the program's that could tell [`drain`]s it first.

mod accepted;
mod batches;
mod control;
mod cursors;
mod reading;
mod record;
mod ring;
mod sequences;
mod writing;

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use warpshim_common::{QueueMode, settings};

pub use control::{
    Change, QueueControl, QueueUse, before_nccl, choose, drop_graphs, empty_all, finish,
    follow_priority,
};
use ring::CallRing;

use crate::driver::{Event, NOT_READY, RawContext, RawStream, Status};
use crate::state::{
    Context, Executor, Flag, Op, Raised, Safepoint, StreamId, Thread, WaitKind, WaitTarget,
};
use crate::sync::{Mutex, poll_until, rank};

/// Makes a queued call as the program's own would have been made.
pub trait Replay: Sync {
    fn submit(&self, op: &Op, forward: &dyn Fn() -> Status) -> Status;
    fn destroy(&self, event: Event) -> Status;
}

/// The context's hold on its queue, which threads' caches may keep for longer.
pub struct Queue(Arc<ContextQueue>);

struct ContextQueue {
    context: Arc<Context>,
    /// The context's own copy shares a cache line with counts that the reader changes at each call.
    handle: RawContext,
    control: &'static QueueControl,
    replay: &'static dyn Replay,
    ring: CallRing,
    /// Neither guards any data.
    was_used: AtomicBool,
    was_started: AtomicBool,
    /// Once it runs.
    thread: OnceLock<std::thread::Thread>,
    is_stopped: AtomicBool,
    /// Of the first call that failed without a fault.
    failure: OnceLock<Status>,
    /// Keeps calls from the shortcut, which would not report that.
    failure_flag: Mutex<Option<Raised>, rank::QueueFlag>,
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.0.stop_thread();
        *self.0.failure_flag.lock() = None;
    }
}

impl Executor for Queue {}

impl Queue {
    /// Says whether the operation is queued. Its record waits for the job's turn in its caller's place.
    #[inline(always)]
    pub fn submit(thread: &Thread, op: &Op) -> bool {
        with_current(thread, |queue| queue.push(thread, op)) == Some(true)
    }

    pub fn has_backlog(thread: &Thread) -> bool {
        with_current(thread, |queue| !queue.ring.cursors.is_empty()) == Some(true)
    }

    /// After the driver has accepted the operation, in a call that began in that generation.
    pub fn accept(thread: &Thread, op: &Op, generation: u64, replay: &'static dyn Replay) {
        let Some(context) = thread.context().filter(|_| may_queue(thread)) else { return };
        if !QueueControl::of(thread.process).is_current(generation) {
            return;
        }
        let make = || {
            matches!(op, Op::Launch(_) | Op::Graph { .. })
                .then(|| Self(ContextQueue::new(&context, replay).into()))
        };
        let Some(queue) = context.executor_or_add(make).map(|it| it.0.clone()) else { return };
        let is_first = !queue.was_used.load(Relaxed) && !queue.was_used.swap(true, Relaxed);
        let is_wanted = queue.control.serves_slices()
            || is_first
                && (settings().queue == QueueMode::Always || queue.control.has_spare_core());
        if is_wanted && !queue.was_started.load(Relaxed) && !queue.was_started.swap(true, Relaxed) {
            queue.start_thread();
        }
        if queue.thread.get().is_some() {
            queue.accept(thread, op, generation);
        }
    }

    /// Says whether the operation may go past the rest of the ring, which holds another thread's work.
    pub fn let_pass(thread: &Thread, op: &Op) -> bool {
        let pass = |queue: &ContextQueue| {
            queue.run_until(thread, queue.end_before(thread, op)?);
            Some(queue.failure().is_none())
        };
        with_current(thread, pass).flatten() == Some(true)
    }

    /// Says whether the event's destruction is queued.
    pub fn destroy(thread: &Thread, event: Event) -> bool {
        with_current(thread, |queue| queue.push_destruction(thread, event)) == Some(true)
    }
}

impl ContextQueue {
    fn new(context: &Arc<Context>, replay: &'static dyn Replay) -> Self {
        Self {
            context: context.clone(),
            handle: context.handle,
            control: QueueControl::of(context.process),
            replay,
            ring: CallRing::default(),
            was_used: false.into(),
            was_started: false.into(),
            thread: OnceLock::new(),
            is_stopped: false.into(),
            failure: OnceLock::new(),
            failure_flag: Mutex::default(),
        }
    }

    fn of(context: &Context) -> Option<Arc<Self>> {
        context.executor::<Queue>().map(|it| it.0.clone())
    }

    /// Where in the ring the target's own work ends, and where all that it may have to wait for does.
    fn ends_of(&self, thread: &Thread, target: WaitTarget) -> Option<(u64, u64)> {
        let cursors = &self.ring.cursors;
        let stream = match target {
            WaitTarget::Context => return Some((cursors.tail(), 0)),
            WaitTarget::Event(event) => {
                return self.with_writer(thread, |it| (it.accepted.events.end_of(event), 0));
            }
            WaitTarget::Stream(stream) => stream,
        };
        let (own, pending) = self.with_writer(thread, |writer| {
            let streams = &writer.accepted.streams;
            (streams.end_of(stream.handle), streams.pending(cursors.head()))
        })?;
        let is_ordered = |it| self.context.are_ordered(stream, StreamId::of_any_thread(it));
        let ordered =
            pending.iter().filter(|it| is_ordered(it.0)).map(|it| it.1).max().unwrap_or(0);
        // The legacy stream is idle only once the blocking streams are.
        Some(if stream.handle == RawStream::LEGACY {
            (own.max(ordered), 0)
        } else {
            (own, ordered)
        })
    }
}

/// NCCL counts on the order of its launches among all GPUs, and what is captured must be seen at once.
#[inline(always)]
fn may_queue(thread: &Thread) -> bool {
    thread.process.mode.may_queue()
        && !thread.process.is_capturing()
        && thread.nccl_depth.get() == 0
}

/// Lends the current context's queue, if the thread may add to it.
#[inline(always)]
fn with_current<T>(thread: &Thread, work: impl FnOnce(&ContextQueue) -> T) -> Option<T> {
    let context = may_queue(thread).then(RawContext::current)??;
    let mut cached = thread.part::<RefCell<Option<Arc<ContextQueue>>>>().try_borrow_mut().ok()?;
    if !cached.as_ref().is_some_and(|it| it.handle == context && !it.is_stopped.load(Relaxed)) {
        *cached = thread.with_context(|it| ContextQueue::of(it)).flatten();
    }
    cached.as_deref().map(work)
}

fn queues_in(safepoint: Safepoint) -> impl Iterator<Item = Arc<ContextQueue>> {
    safepoint.contexts().into_iter().filter_map(|it| ContextQueue::of(&it))
}

/// Returns once the driver has all the calls that were queued in the safepoint's contexts.
#[inline]
pub fn drain(thread: &Thread, safepoint: Safepoint) {
    if thread.process.has(Flag::Queue) {
        queues_in(safepoint).for_each(|queue| queue.run_until(thread, queue.ring.cursors.tail()));
    }
}

/// Leaves the calls to the queues' threads, and says whether they were made in time.
pub fn await_empty(safepoint: Safepoint, timeout: Duration) -> bool {
    let ends = Vec::from_iter(queues_in(safepoint).map(|it| (it.ring.cursors.tail(), it)));
    poll_until(timeout, || ends.iter().all(|(end, queue)| queue.ring.cursors.head() >= *end))
}

/// [`drain`]s before work that may depend on the queued calls. That gets the status of one that has failed.
pub fn drain_for_work(thread: &Thread, safepoint: Safepoint) -> Option<Status> {
    thread.process.has(Flag::Queue).then_some(())?;
    drain(thread, safepoint);
    queues_in(safepoint).find_map(|queue| queue.failure())
}

/// Gives the driver all that a wait or query concerns, or else gives that call's status. A query never
/// waits for its own work, so a watchdog goes on while the driver is stuck.
pub fn before_waiting(
    thread: &Thread,
    context: &Context,
    target: WaitTarget,
    kind: WaitKind,
) -> Option<Status> {
    let queue = ContextQueue::of(context)?;
    if !queue.ring.cursors.is_empty() {
        let (own, ordered) =
            queue.ends_of(thread, target).unwrap_or((queue.ring.cursors.tail(), 0));
        if kind == WaitKind::Query && own > queue.ring.cursors.head() {
            return queue.failure().or(Some(NOT_READY));
        }
        queue.run_until(thread, own.max(ordered));
    }
    queue.failure()
}
