//! A wait or query is answered by the master's counters or by the driver. Neither ends a run of
//! narrow launches.

use warpshim_common::SealReason;

use super::{caller, carefully, settle};
use crate::driver::{Context, NOT_READY, SUCCESS, Status, Stream};
use crate::master::{self, Kind, Launcher, Scope};
use crate::tracked::streams::StreamId;

pub fn synchronize_stream(stream: Stream, forward: impl FnOnce() -> Status) -> Status {
    let caller = caller::current();
    wait(caller, Scope::Stream(StreamId::new(stream, caller.thread)), forward)
}

/// `context` is null for the current one.
pub fn synchronize_context(context: Context, forward: impl FnOnce() -> Status) -> Status {
    if context != Context::NONE && Context::current() != Some(context) {
        caller::current().thread.counters.native_waits.count();
        return carefully(SealReason::Synchronize, forward);
    }
    wait(caller::current(), Scope::Context, forward)
}

pub fn query_stream(stream: Stream, forward: impl FnOnce() -> Status) -> Status {
    let caller = caller::current();
    let stream = StreamId::new(stream, caller.thread);
    match caller.query(stream) {
        Some(is_idle) => {
            caller.thread.counters.resident_waits.count();
            if is_idle { SUCCESS } else { NOT_READY }
        }
        None => ask_driver(caller, Scope::Stream(stream), Kind::Query, || {
            master::await_drained_masters();
            forward()
        }),
    }
}

fn wait(caller: &Launcher, scope: Scope, forward: impl FnOnce() -> Status) -> Status {
    if caller.wait(scope) {
        caller.thread.counters.resident_waits.count();
        return SUCCESS;
    }
    ask_driver(caller, scope, Kind::Wait, forward)
}

fn ask_driver(
    caller: &Launcher,
    scope: Scope,
    kind: Kind,
    forward: impl FnOnce() -> Status,
) -> Status {
    caller.thread.counters.native_waits.count();
    settle(caller, SealReason::Synchronize);
    let status = caller.synchronize(scope, kind, forward);
    caller.thread.leave();
    if status == SUCCESS {
        caller.load_if_idle();
    }
    status
}
