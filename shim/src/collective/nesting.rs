//! The calling thread's way into NCCL and out. NCCL calls its own exports, so such calls nest.

use warpshim_common::SealReason;

use crate::dispatch;
use crate::dispatch::suspension::{Obstacle, note_obstacle};
use crate::state::Thread;

/// Begins a careful call, and says whether it is the program's own.
pub fn enter() -> bool {
    let thread = Thread::current();
    let is_outermost = thread.nccl_depth.replace(thread.nccl_depth.get() + 1) == 0;
    note_obstacle(Obstacle::Nccl);
    dispatch::enter(thread.process.safepoint(), SealReason::Collective);
    is_outermost
}

pub fn leave() {
    let thread = Thread::current();
    thread.nccl_depth.set(thread.nccl_depth.get() - 1);
    dispatch::leave(thread.process.safepoint());
}

/// For a thread of ours that calls NCCL.
pub fn inside<T>(calls: impl FnOnce() -> T) -> T {
    enter();
    let result = calls();
    leave();
    result
}

pub fn is_inside() -> bool {
    Thread::current().nccl_depth.get() > 0
}
