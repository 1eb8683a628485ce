//! The program's open group, which is the calling thread's.
//!
//! Nothing in a group reaches a stream before its end, so a schedule inside one would reduce before
//! its data arrived. Calls that move data are therefore recorded, and replayed after the real end.
//! NCCL's own group stays open meanwhile for all other calls, also those that we do not know.

use std::cell::{RefCell, RefMut};
use std::mem;
use std::sync::Arc;

use super::communicator::{self, Communicator};
use super::order::Destination;
use super::replay::{self, DeferredCall};
use super::setup::{self, NewComm};
use crate::driver::nccl::{self, Comm, RedOp};
use crate::driver::{SUCCESS, Status};
use crate::state::Thread;

#[derive(Default)]
struct NcclGroup {
    depth: u32,
    calls: Vec<DeferredCall>,
    /// Those with calls that NCCL has been given, and queues at the group's end.
    unfinished: Vec<(Arc<Communicator>, Destination)>,
    new_comms: Vec<NewComm>,
    cleanups: Vec<Box<dyn FnOnce()>>,
}

fn current() -> RefMut<'static, NcclGroup> {
    Thread::current().part::<RefCell<NcclGroup>>().borrow_mut()
}

pub fn is_open() -> bool {
    current().depth > 0
}

pub fn record(call: DeferredCall) -> Status {
    current().calls.push(call);
    SUCCESS
}

/// Sets the communicators up once NCCL has made them.
pub fn set_up_when_made(new_comms: Vec<NewComm>) -> Status {
    if !is_open() {
        return setup::set_up(new_comms);
    }
    current().new_comms.extend(new_comms);
    SUCCESS
}

/// Lets a communicator's order take in a call that NCCL has been given.
pub fn finish_once_queued(communicator: Arc<Communicator>, to: Destination) {
    if is_open() {
        current().unfinished.push((communicator, to))
    } else {
        finish(&communicator, to)
    }
}

fn finish(communicator: &Communicator, to: Destination) {
    let Some(runner) = communicator.open_runner() else { return };
    runner.order.finish_later(vec![to]);
    if communicator.options.is_blocking {
        // It fails only once the context has.
        let _ = runner.order.finish();
    }
}

/// Runs `cleanup` once the calls so far have taken effect.
pub fn afterwards(cleanup: impl FnOnce() + 'static) {
    if is_open() { current().cleanups.push(Box::new(cleanup)) } else { cleanup() }
}

pub fn start_group(forward: impl FnOnce() -> Status) -> Status {
    let status = forward();
    current().depth += u32::from(status == SUCCESS);
    status
}

/// Gives what the group holds if this end is its outermost, and an empty group otherwise.
fn leave() -> NcclGroup {
    let mut group = current();
    group.depth = group.depth.saturating_sub(1);
    if group.depth == 0 { mem::take(&mut group) } else { NcclGroup::default() }
}

impl NcclGroup {
    fn end(self, forward: impl FnOnce() -> Status) -> Status {
        // If NCCL has refused one call, none of the group runs.
        let mut status = forward();
        let is_well = |status| matches!(status, SUCCESS | nccl::IN_PROGRESS);
        let or_ours = |status, ours| if ours == SUCCESS { status } else { ours };
        self.unfinished.iter().for_each(|(communicator, to)| finish(communicator, *to));
        if !is_well(status) {
            setup::give_up(self.new_comms);
        } else if !self.new_comms.is_empty() {
            status = or_ours(status, setup::set_up(self.new_comms));
        }
        if is_well(status) && !self.calls.is_empty() {
            status = or_ours(status, replay::replay(&self.calls));
        }
        self.cleanups.into_iter().for_each(|cleanup| cleanup());
        status
    }
}

pub fn end_group(forward: impl FnOnce() -> Status) -> Status {
    leave().end(forward)
}

/// NCCL estimates its own collectives and runs none, but it does make the group's communicators.
pub fn simulate_group(forward: impl FnOnce() -> Status) -> Status {
    let mut group = leave();
    let issued = mem::take(&mut group.calls).iter().try_for_each(DeferredCall::forward);
    match group.end(forward) {
        SUCCESS => nccl::status_of(issued),
        failure => failure,
    }
}

/// A program may destroy an operation as soon as the call that it was given to returns.
pub fn destroy_operation(operation: RedOp, comm: Comm, forward: impl FnOnce() -> Status) -> Status {
    if !current().calls.iter().any(|call| call.uses(operation, comm)) {
        return forward();
    }
    let communicator = communicator::find(comm);
    afterwards(move || {
        if communicator.is_ok_and(|it| it.handle_gate.is_open()) {
            _ = comm.destroy_operation(operation);
        }
    });
    SUCCESS
}
