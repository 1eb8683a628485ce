//! What it takes to run operations some other way than by the program's own call.

use std::any::Any;

use warpshim_common::SealReason;

use super::{StreamId, Thread};
use crate::driver::Device;

/// A value of this type is the executor's state in one context, which owns it and drops it at its end.
///
/// Each has a `submit`, which takes what that executor needs. It gives the call's status, or else has changed
/// nothing that the program can see. The thread is outside the safepoint then.
pub trait Executor: Any + Send + Sync {
    /// Hands back what it holds, so that the driver's own order holds for whatever comes next. Any
    /// thread may call this, once the executor has announced work.
    fn flush(&self, _thread: &Thread, _reason: SealReason) {}

    /// Keeps work that may wait, and is about to be queued in `stream` or with `None` anywhere, from
    /// taking the SMs that the executor's own work needs in order to start.
    fn make_way(&self, _stream: Option<StreamId>) {}
}

/// Leave to give the GPU one operation. Where jobs take turns, it must be acquired before the GPU gets any work.
pub trait Grant {
    /// Waits for the job's turn on each of `gpus`, or if there are none on the stream's. Only the first
    /// call for an operation waits.
    fn acquire(&mut self, gpus: &[Device]);
}
