//! A wait or query: the master's lanes or the driver answer it, and turns and limits learn from it.

use std::time::Duration;

use warpshim_common::SealReason;

use super::{carefully, memory, queue};
use crate::driver::{Event, RawContext, RawStream, SUCCESS, Status};
use crate::exec::master::Submitter;
use crate::exec::sliced::await_slices;
use crate::share::turns;
use crate::state::{Flag, StreamId, Thread, WaitKind, WaitTarget, trace};

pub fn wait_for_stream(
    stream: RawStream,
    kind: WaitKind,
    forward: impl FnOnce() -> Status,
) -> Status {
    wait(WaitTarget::Stream(StreamId::new(stream, Thread::current())), kind, forward)
}

pub fn wait_for_event(event: Event, kind: WaitKind, forward: impl FnOnce() -> Status) -> Status {
    wait(WaitTarget::Event(event), kind, forward)
}

/// `context` is null for the current one.
pub fn wait_for_context(context: RawContext, forward: impl FnOnce() -> Status) -> Status {
    if context == RawContext::NONE || RawContext::current() == Some(context) {
        return wait(WaitTarget::Context, WaitKind::Wait, forward);
    }
    let thread = Thread::current();
    thread.counters.waits.count(false);
    queue::drain_context(thread, context)
        .unwrap_or_else(|| carefully(SealReason::Synchronize, forward))
}

fn wait(target: WaitTarget, kind: WaitKind, forward: impl FnOnce() -> Status) -> Status {
    let thread = Thread::current();
    let since = thread.process.has(Flag::Turns).then(warpshim_ledger::now);
    let traced_since = thread.process.has(Flag::Trace).then(trace::now);
    let is_event = matches!(target, WaitTarget::Event(_));
    let counters = if is_event { &thread.counters.events } else { &thread.counters.waits };
    if let Some(status) = queue::before_waiting(thread, target, kind) {
        counters.count(false);
        return status;
    }
    // Another thread's launch may be seen to run while most of it has yet to be sent.
    match target {
        WaitTarget::Event(_) => {}
        WaitTarget::Stream(stream) => {
            await_slices(thread, thread.process.safepoint(), Some(stream.handle))
        }
        WaitTarget::Context => await_slices(thread, thread.process.safepoint(), None),
    }
    let (status, is_resident) =
        Submitter::of(thread).wait(target, kind, || thread.only_waiting(forward));
    counters.count(is_resident);
    if status == SUCCESS {
        thread.alarm.note_wait();
    }
    if !is_resident {
        memory::pools::after_wait();
    }
    if let (Some(since), SUCCESS) = (since, status) {
        turns::waited(
            thread,
            target,
            since,
            kind == WaitKind::Wait && thread.nccl_depth.get() == 0,
        );
    }
    if let (Some(since), SUCCESS) = (traced_since, status) {
        end_spans(thread, target, since);
    }
    queue::noticing_faults(status)
}

#[cold]
fn end_spans(thread: &Thread, target: WaitTarget, since: Duration) {
    let (context, stream) = match target {
        WaitTarget::Stream(it) => (thread.find_stream(it.handle).map(|found| found.0), Some(it)),
        WaitTarget::Context => (thread.context(), None),
        WaitTarget::Event(_) => return,
    };
    context.inspect(|it| trace::saw_idle(it, stream, since));
}
