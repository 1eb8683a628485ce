//! A launch goes to the master or to the driver.

use warpshim_common::{NativeReason, SealReason};

use super::{background, caller, settle};
use crate::driver::{SUCCESS, Status};
use crate::master::{self, Launch, Launcher};

/// The part that is inlined into the hook is the path of a launch that is turned away while no
/// master is open. It makes no call but the driver's, so the arguments stay where they are.
#[inline(always)]
pub fn launch(launch: Launch, forward: impl FnOnce() -> Status) -> Status {
    let Some(caller) = caller::existing() else { return route(None, launch, forward) };
    let screened = caller.screen(&launch);
    if let Err(reason) = screened {
        caller.thread.enter();
        if !master::needs_settling() {
            return run_natively(caller, reason, forward);
        }
        caller.thread.leave();
    }
    route(Some(screened), launch, forward)
}

#[inline(never)]
fn route(
    screened: Option<Result<(), NativeReason>>,
    launch: Launch,
    forward: impl FnOnce() -> Status,
) -> Status {
    let caller = caller::current();
    match screened.unwrap_or_else(|| caller.screen(&launch)).and_then(|()| caller.submit(&launch)) {
        Ok(()) => {
            caller.thread.counters.tasks.count();
            SUCCESS
        }
        Err(reason) => {
            if reason == NativeReason::Compiling {
                background::wake();
            }
            settle(caller, SealReason::Launch);
            run_natively(caller, reason, forward)
        }
    }
}

/// For a launch that can never be a task.
pub fn forward_launch(reason: NativeReason, forward: impl FnOnce() -> Status) -> Status {
    super::enter(SealReason::Launch);
    let reason = if master::is_on() { reason } else { NativeReason::MasterOff };
    run_natively(caller::current(), reason, forward)
}

/// The thread has entered and settled.
#[inline(always)]
fn run_natively(
    caller: &Launcher,
    reason: NativeReason,
    forward: impl FnOnce() -> Status,
) -> Status {
    let thread = caller.thread;
    thread.counters.native(reason).count();
    let status = forward();
    thread.leave();
    status
}
