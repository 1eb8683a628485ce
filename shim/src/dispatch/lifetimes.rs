//! Calls that make or end something that has a place in the process's state.
//!
//! That changes while the thread is still inside the call, so that no master opens or loads between the
//! driver's change and ours. Code and events are tracked only while something needs them.

use std::sync::Arc;
use std::time::Duration;

use warpshim_common::{SealReason, info};

use super::memory::room;
use super::suspension::{Obstacle, note_obstacle};
use super::{CodeCall, carefully, carefully_in_context, memory};
use crate::driver::{Device, Event, RawContext, RawStream, SUCCESS, Status, is_managed};
use crate::exec::master::{Submitter, await_drained_masters, reclaiming};
use crate::exec::queue::{self, Change, Queue};
use crate::exec::{self, sliced};
use crate::memory::swap;
use crate::share;
use crate::state::code::{Container, LoadedCode};
use crate::state::{Context, Flag, Stream, StreamId, Thread, process, trace};
use crate::tuning::state::TEARDOWN_TIMEOUT;

const CUDA_ERROR_TIMEOUT: Status = 909;

/// Runs `track` if the call has succeeded.
fn on_success(status: Status, track: impl FnOnce()) -> Status {
    (status == SUCCESS).then(track);
    status
}

fn tracked_code() -> Option<&'static LoadedCode> {
    let process = process();
    let is_needed = process.mode.has_executors() || process.has_either(Flag::Split, Flag::Trace);
    (is_needed && process.mode.is_tracking()).then_some(&process.code)
}

/// For a call that loads code, or finds or changes something in it.
pub fn use_code(forward: impl Fn() -> Status, track: impl FnOnce(&LoadedCode)) -> Status {
    // Code that is loaded lazily takes its memory in any of these calls.
    let call = || on_success(reclaiming(None, || 0, forward), || _ = tracked_code().map(track));
    carefully(SealReason::Module, call)
}

/// The same for a call that programs repeat between launches. A repeat has nothing to add to `track`'s work.
pub fn reuse_code(
    call: CodeCall,
    forward: impl Fn() -> Status,
    track: impl FnOnce(&LoadedCode),
) -> Status {
    if call.is_repeat() {
        return forward();
    }
    let _change = call.setting.and_then(|_| Change::begin(Thread::current()));
    use_code(forward, |code| {
        track(code);
        call.succeeded();
    })
}

/// `found` reads the variable's address from the driver's answer.
pub fn find_variable(
    call: CodeCall,
    forward: impl Fn() -> Status,
    found: impl Fn() -> Option<u64>,
) -> Status {
    let note_if_managed =
        || _ = found().filter(|&it| is_managed(it)).inspect(|_| note_obstacle(Obstacle::Managed));
    let track =
        |_: &LoadedCode| found().into_iter().for_each(|it| process().addresses.found_variable(it));
    reuse_code(call, || on_success(forward(), note_if_managed), track)
}

/// Its handles go first, since another thread may be given the same ones at once.
pub fn unload(container: Container, forward: impl FnOnce() -> Status) -> Status {
    let _change = Change::begin(Thread::current());
    carefully(SealReason::Module, || {
        sliced::await_slices(Thread::current(), process().safepoint(), None);
        tracked_code().inspect(|code| code.remove(container));
        forward()
    })
}

/// Making an event queues nothing and waits for nothing, so it flushes nothing.
pub fn create_event(
    flags: u32,
    forward: impl FnOnce() -> Status,
    made: impl FnOnce() -> Event,
) -> Status {
    on_success(forward(), || {
        if process().mode.has_executors() {
            Thread::current().with_context(|context| context.add_event(made(), flags));
        }
    })
}

pub fn destroy_event(event: Event, forward: impl FnOnce() -> Status) -> Status {
    let thread = Thread::current();
    if thread.process.has(Flag::Queue) {
        if Queue::destroy(thread, event) {
            return SUCCESS;
        }
        queue::drain(thread, thread.safepoint_of_event(event));
    }
    destroy_event_now(event, forward)
}

pub(super) fn destroy_event_now(event: Event, forward: impl FnOnce() -> Status) -> Status {
    let thread = Thread::current();
    let destroy = || {
        thread.process.contexts.find(|it| it.owns(event)).inspect(|it| it.remove_event(event));
        forward()
    };
    if Submitter::of(thread).release_event(event) {
        return destroy();
    }
    carefully(SealReason::Event, destroy)
}

pub fn create_stream(
    is_blocking: bool,
    forward: impl FnOnce() -> Status,
    made: impl FnOnce() -> RawStream,
) -> Status {
    let add = |context: &Arc<Context>| {
        let handle = made();
        match handle.priority() {
            Ok(priority) => context.add_stream(handle, Stream { priority, is_blocking }),
            Err(_) => super::lose_track(),
        }
    };
    let track = || _ = process().mode.is_tracking().then(|| Thread::current().with_context(add));
    carefully_in_context(SealReason::OtherCall, || on_success(forward(), track))
}

pub fn destroy_stream(stream: RawStream, forward: impl FnOnce() -> Status) -> Status {
    let _change = Change::begin(Thread::current());
    carefully(SealReason::OtherCall, || {
        let (thread, all) = (Thread::current(), process().safepoint());
        let is_followed = thread.process.mode.is_tracking() && !stream.is_default();
        let Some((context, _)) = is_followed.then(|| thread.find_stream(stream)).flatten() else {
            return forward();
        };
        all.await_openings(thread, SealReason::OtherCall, Duration::MAX);
        await_drained_masters(thread, context.safepoint);
        let _no_queries = thread.process.queries.close(Duration::MAX);
        if context.release_stream(stream) { forward() } else { SUCCESS }
    })
}

pub fn begin_capture(stream: RawStream, forward: impl FnOnce() -> Status) -> Status {
    // Nothing moves during a capture, and what NCCL registers in one would be pinned where it lies.
    swap::bring_back(Thread::current());
    let _change = Change::begin(Thread::current());
    carefully(SealReason::Graph, || {
        let thread = Thread::current();
        thread.process.safepoint().await_openings(thread, SealReason::Graph, Duration::MAX);
        let _no_queries = thread.process.queries.close(Duration::MAX);
        on_success(forward(), || match owner_of(stream) {
            Some(context) => context.capture_began(StreamId::new(stream, thread)),
            None => super::lose_track(),
        })
    })
}

pub fn end_capture(stream: RawStream, forward: impl FnOnce() -> Status) -> Status {
    carefully(SealReason::Graph, || {
        let (status, origin) = (forward(), StreamId::new(stream, Thread::current()));
        process().contexts.all().iter().for_each(|it| it.capture_may_have_ended(origin));
        status
    })
}

/// A stream that we did not see created is taken for the current context's.
fn owner_of(stream: RawStream) -> Option<Arc<Context>> {
    let thread = Thread::current();
    thread.find_stream(stream).map(|(context, _)| context).or_else(|| thread.context())
}

pub fn create_context(
    device: Device,
    forward: impl Fn() -> Status,
    made: impl Fn() -> RawContext,
) -> Status {
    begin_context(
        device,
        || true,
        || on_success(forward(), || process().contexts.created(process(), made(), device)),
    )
}

pub fn retain_primary_context(device: Device, forward: impl Fn() -> Status) -> Status {
    begin_context(device, || device.has_primary_context() != Ok(true), forward)
}

/// The GPU's ledger is joined first, so that the process is never on the GPU unknown to other jobs.
fn begin_context(
    device: Device,
    is_new: impl FnOnce() -> bool,
    begin: impl Fn() -> Status,
) -> Status {
    share::gpu(device).inspect(|gpu| gpu.publish_presence(|it| it.is_home = 1));
    room::await_own_job(device);
    carefully(SealReason::OtherCall, || {
        let begin = || reclaiming(Some(device), || 0, &begin);
        if is_new() { room::awaiting_context(device, begin) } else { begin() }
    })
}

pub fn destroy_context(handle: RawContext, forward: impl FnOnce() -> Status) -> Status {
    may_end_contexts(|context| context.handle == handle, forward, || true)
}

pub fn reset_primary_context(device: Device, forward: impl FnOnce() -> Status) -> Status {
    may_end_contexts(|it| it.is_primary && it.device == device, forward, || true)
}

/// Only the last release ends the context.
pub fn release_primary_context(device: Device, forward: impl FnOnce() -> Status) -> Status {
    let was_last = || device.has_primary_context() != Ok(true);
    may_end_contexts(|it| it.is_primary && it.device == device, forward, was_last)
}

/// This old call ends the context if nothing else is attached, and there is no way to ask.
pub fn detach_context(handle: RawContext, forward: impl FnOnce() -> Status) -> Status {
    // Afterwards it may be too late to ask whether a master has started.
    super::step_aside();
    let detach = || leave_unfollowed("cuCtxDetach", forward);
    may_end_contexts(|context| context.handle == handle, detach, || false)
}

/// The call is refused if a thread of ours cannot stop using such a context, as when the driver's compiler
/// waits for the dynamic linker's lock and the caller holds that.
fn may_end_contexts(
    is_named: impl Fn(&Context) -> bool,
    forward: impl FnOnce() -> Status,
    have_ended: impl FnOnce() -> bool,
) -> Status {
    let _change = Change::begin(Thread::current());
    // The current one may be known from here on.
    Thread::current().context();
    let named = process().contexts.matching(is_named);
    named.iter().for_each(|context| trace::read_last_spans(context));
    let closed = named.iter().map(|context| context.lifetime.close(TEARDOWN_TIMEOUT));
    let Some(_closed) = closed.collect::<Option<Vec<_>>>() else { return CUDA_ERROR_TIMEOUT };
    carefully(SealReason::OtherCall, || {
        on_success(forward(), || {
            if have_ended() {
                named.iter().for_each(|context| process().contexts.remove(context));
                memory::contexts_ended(&named);
                exec::graphs::context_ended(Thread::current());
            }
        })
    })
}

/// For a call that makes contexts or streams whose work we could not account for.
pub fn leave_unfollowed(what: &str, forward: impl FnOnce() -> Status) -> Status {
    let give_up = || {
        if process().mode.is_tracking() {
            info!("the master and turns are off because the program uses {what}");
            super::lose_track();
        }
    };
    carefully(SealReason::OtherCall, || on_success(forward(), give_up))
}
