//! The way of an operation, from a hook to the GPU.
//!
//! The modules below serve the calls that queue no work. Only this layer knows executors, sharing and
//! memory together.

mod auto;
mod careful;
pub mod events;
pub mod graphs;
mod lifecycle;
pub mod lifetimes;
pub mod memory;
mod ops;
pub mod queue;
mod repeats;
mod slices;
pub mod suspension;
mod wait;

pub use careful::{before_queueing, carefully, carefully_in_context, enter, leave};
pub use lifecycle::{finish, lose_track, start, step_aside};
pub use ops::{launch_graph, launch_invalid, transfer, transfer_rows};
pub use repeats::CodeCall;
pub use wait::{wait_for_context, wait_for_event, wait_for_stream};

use warpshim_common::NativeReason::{self, Faulted};

use crate::driver::{Status, is_sticky};
use crate::exec::{direct, master::Master, split::Splitter};
use crate::memory::swap;
use crate::share::TurnGrant;
use crate::state::{Flag, Op, Thread, trace};

/// Gives the operation to the first executor that takes it. `forward` is the program's own call.
#[inline(always)]
pub fn dispatch(op: &Op, forward: impl Fn() -> Status) -> Status {
    let thread = Thread::current();
    if thread.process.has_either(Flag::Queue, Flag::Outranked) {
        return queue::dispatch_by_queue(thread, op, &|| submit(thread, op, &forward));
    }
    if op.takes_time() && thread.alarm.rings() {
        return auto::sample(thread, op, &|| submit(thread, op, &forward));
    }
    submit(thread, op, forward).0
}

/// Also says whether the operation became a task.
#[inline(always)]
fn submit(thread: &Thread, op: &Op, forward: impl Fn() -> Status) -> (Status, bool) {
    if matches!(op, Op::Launch(_) | Op::Graph { .. }) {
        swap::bring_back(thread);
    }
    let began = thread.process.has(Flag::Trace).then(trace::now);
    let mut grant = TurnGrant::new(thread, op);
    // Unless it is a task, the trace says how or why not.
    let (status, reason) = if let Ok(status) = Splitter::submit(thread, op, &mut grant) {
        (status, Some("split"))
    } else if let Some(status) = slices::submit(thread, op) {
        (status, Some("sliced"))
    } else {
        let as_task = Master::submit(thread, op, &mut grant);
        let status = as_task.unwrap_or_else(|_| direct::submit(thread, op, &mut grant, forward));
        // After a fault, no other reason matters.
        let refusal = as_task.err().map(|why| if is_sticky(status) { Faulted } else { why });
        thread.count(op, refusal);
        (status, refusal.map(NativeReason::name))
    };
    grant.release(reason.is_none());
    if let (Some(began), Some(reason)) = (began, reason) {
        trace::native_op(thread, op, began, reason);
    }
    (status, reason.is_none())
}
