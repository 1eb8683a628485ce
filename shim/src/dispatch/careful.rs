//! A careful call: one that may queue work or wait, and so goes behind all that the executors hold.

use warpshim_common::SealReason;
use warpshim_ledger::without_cancellation;

use super::memory::placement;
use super::queue::noticing_faults;
use crate::driver::{RawStream, Status};
use crate::exec::{queue, sliced};
use crate::share;
use crate::state::{Ending, Safepoint, Thread, process};

/// A cancellation cannot unwind through the library, so it waits for the program's next cancellation point.
pub fn carefully(reason: SealReason, call: impl FnOnce() -> Status) -> Status {
    call_in(process().safepoint(), reason, call)
}

/// The same for a call that concerns only the current context, so that others' masters stay open.
pub fn carefully_in_context(reason: SealReason, call: impl FnOnce() -> Status) -> Status {
    call_in(Thread::current().safepoint_of(RawStream::LEGACY), reason, call)
}

fn call_in(safepoint: Safepoint, reason: SealReason, call: impl FnOnce() -> Status) -> Status {
    without_cancellation(|| {
        enter(safepoint, reason);
        let status = noticing_faults(call());
        leave(safepoint);
        status
    })
}

/// The first half of such a call. Calls nest, and may precede `cuInit`.
pub fn enter(safepoint: Safepoint, reason: SealReason) {
    let thread = Thread::current();
    // NCCL's own calls of the driver drain what they need.
    if reason == SealReason::Collective {
        queue::before_nccl(thread.process);
    } else {
        queue::drain(thread, safepoint);
    }
    if !matches!(reason, SealReason::Launch | SealReason::Copy | SealReason::Event) {
        thread.is_changing_memory.set(true);
        // The runtime can get a context without a public call, but must allocate or load to use it.
        share::join_current_gpu(thread);
    } else if reason == SealReason::Copy {
        placement::notice_context(thread);
    }
    safepoint.enter_unguarded(thread, reason);
    // It may queue something in any stream.
    if reason != SealReason::Module {
        // What NCCL queues is seen call by call.
        if reason != SealReason::Collective {
            sliced::await_slices(thread, safepoint, None);
        }
        safepoint.before_queueing(thread, None, Ending::ByItself);
    }
}

/// Inside a call for all contexts, before it gives work to the stream, or with `None` to any.
pub fn before_queueing(stream: Option<RawStream>, ending: Ending) {
    let thread = Thread::current();
    thread.process.safepoint().before_queueing(thread, stream, ending);
}

pub fn leave(safepoint: Safepoint) {
    let thread = Thread::current();
    // A call that it is nested in may change memory later still.
    if thread.is_changing_memory.replace(thread.is_nested()) {
        thread.process.addresses.may_have_changed();
    }
    safepoint.leave(thread);
}
