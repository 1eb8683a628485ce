//! The queue's place in front of all else: calls go into it, or behind it.

use super::{auto, dispatch, events, lifetimes, ops, slices};
use crate::driver::{Event, RawContext, RawStream, SUCCESS, Status, is_sticky, status_of};
use crate::exec::direct;
use crate::exec::queue::{self, Queue, QueueControl, Replay};
use crate::state::{Flag, Op, StreamId, Thread, WaitKind, WaitTarget};

struct Replayer;

impl Replay for Replayer {
    fn submit(&self, op: &Op, forward: &dyn Fn() -> Status) -> Status {
        match *op {
            Op::Transfer(transfer) => ops::transfer(transfer, forward),
            Op::Record { stream, event, flags } => events::record(event, stream, flags, forward),
            Op::Launch(_) => dispatch(op, || auto::timing_launch(forward)),
            Op::Graph { stream, graph } => ops::launch_graph(graph, stream, forward),
            _ => dispatch(op, forward),
        }
    }

    fn destroy(&self, event: Event) -> Status {
        lifetimes::destroy_event_now(event, || status_of(event.destroy()))
    }
}

/// While the queue's flag is up, or the job is outranked. `submit` offers the operation to the other executors.
#[inline(never)]
pub(super) fn dispatch_by_queue(
    thread: &Thread,
    op: &Op,
    submit: &dyn Fn() -> (Status, bool),
) -> Status {
    if thread.is_replaying.get() {
        submit().0
    } else if op.takes_time() && thread.alarm.rings() {
        auto::sample(thread, op, &|| offer(thread, op, submit))
    } else {
        offer(thread, op, submit).0
    }
}

/// Also says whether the driver's time for the call was saved.
#[inline(always)]
fn offer(thread: &Thread, op: &Op, submit: &dyn Fn() -> (Status, bool)) -> (Status, bool) {
    let is_wanted = thread.process.has(Flag::QueueChosen) && !thread.process.has(Flag::Outranked);
    if (is_wanted || follows_priority(thread, op)) && Queue::submit(thread, op) {
        return (SUCCESS, true);
    }
    behind_queue(thread, op, submit)
}

/// Says whether the operation should be queued, where that is not simply chosen.
#[cold]
fn follows_priority(thread: &Thread, op: &Op) -> bool {
    queue::follow_priority(thread);
    thread.process.has(Flag::QueueChosen)
        || Queue::has_backlog(thread)
        || slices::may_be_cut(thread, op)
}

#[cold]
fn behind_queue(thread: &Thread, op: &Op, submit: &dyn Fn() -> (Status, bool)) -> (Status, bool) {
    // A graph's launches follow each other, whatever their contexts.
    if let Op::Graph { graph, .. } = *op {
        crate::exec::graphs::safepoint_of(thread, graph).inspect(|&it| queue::drain(thread, it));
    }
    let may_spread = thread.process.has(Flag::Split);
    let safepoint =
        if may_spread { thread.process.safepoint() } else { direct::safepoint_of(thread, op) };
    if (may_spread || !Queue::let_pass(thread, op))
        && let Some(status) = queue::drain_for_work(thread, safepoint)
    {
        return (status, false);
    }
    let generation = QueueControl::of(thread.process).generation();
    let (status, is_task) = submit();
    if status == SUCCESS {
        Queue::accept(thread, op, generation, &Replayer);
    }
    (noticing_faults(status), is_task)
}

/// For a call that is about to give the stream work by some way that is not careful. It gets the status of a
/// queued call that has failed.
#[inline]
pub fn drain_stream(thread: &Thread, stream: RawStream) -> Option<Status> {
    thread.process.has(Flag::Queue).then_some(())?;
    queue::drain_for_work(thread, thread.safepoint_of(stream))
}

/// The same for any stream of the context.
pub fn drain_context(thread: &Thread, context: RawContext) -> Option<Status> {
    let context =
        thread.process.has(Flag::Queue).then(|| thread.process.contexts.get(context))??;
    queue::drain_for_work(thread, context.safepoint)
}

/// Gives the status of a wait or query that the queue answers.
#[inline]
pub(super) fn before_waiting(
    thread: &Thread,
    target: WaitTarget,
    kind: WaitKind,
) -> Option<Status> {
    thread.process.has(Flag::Queue).then_some(())?;
    let context = match target {
        WaitTarget::Stream(StreamId { handle, .. }) => thread.find_stream(handle)?.0,
        WaitTarget::Event(event) => thread.process.contexts.find(|it| it.owns(event))?,
        WaitTarget::Context => thread.context()?,
    };
    queue::before_waiting(thread, &context, target, kind)
}

/// Once the program has been told of a fault, its calls must give that too, and not the queue's answers.
#[inline]
pub fn noticing_faults(status: Status) -> Status {
    if is_sticky(status) {
        queue::empty_all(Thread::current());
    }
    status
}
