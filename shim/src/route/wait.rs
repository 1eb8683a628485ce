//! A wait or query is answered by the master's counters or by the driver. Neither ends a run of
//! narrow launches.

use warpshim_common::SealReason;

use super::{caller, carefully, settle};
use crate::driver::{Context, NOT_READY, SUCCESS, Status, Stream};
use crate::master::{self, Launcher, Scope};
use crate::tracked::streams::{self, StreamId};

pub fn synchronize_stream(stream: Stream, forward: impl FnOnce() -> Status) -> Status {
    let caller = caller::current();
    wait(caller, Scope::Stream(StreamId::new(stream, caller.thread)), forward)
}

/// `context` is null for the current one.
pub fn synchronize_context(context: Context, forward: impl FnOnce() -> Status) -> Status {
    let current = master::is_on().then(Context::current).flatten();
    let Some(current) = current.filter(|&it| context == it || context == Context::NONE) else {
        caller::current().thread.counters.native_waits.count();
        return carefully(SealReason::Synchronize, forward);
    };
    wait(caller::current(), Scope::Context, || streams::draining(current, forward))
}

pub fn query_stream(stream: Stream, forward: impl FnOnce() -> Status) -> Status {
    let caller = caller::current();
    let stream = StreamId::new(stream, caller.thread);
    match caller.query(stream) {
        Some(is_idle) => {
            caller.thread.counters.resident_waits.count();
            if is_idle { SUCCESS } else { NOT_READY }
        }
        None => ask_driver(caller, Scope::Stream(stream), || {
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
    ask_driver(caller, scope, forward)
}

fn ask_driver(caller: &Launcher, scope: Scope, forward: impl FnOnce() -> Status) -> Status {
    caller.thread.counters.native_waits.count();
    settle(caller, SealReason::Synchronize);
    let status = caller.synchronize(scope, forward);
    caller.thread.leave();
    if status == SUCCESS {
        caller.load_if_idle();
    }
    status
}
