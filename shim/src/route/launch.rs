//! A launch goes to the master or to the driver.

use warpshim_common::{NativeReason, SealReason};

use super::{background, caller, carefully, settle};
use crate::driver::{SUCCESS, Status, Stream};
use crate::master::{self, Launch, Launcher};

/// What [`forward_at_once`] found out, if it got that far.
pub struct Screened(Option<Result<(), NativeReason>>);

/// The path of a launch that is turned away while no master is open. It cannot panic, leaves `errno`
/// alone and makes no call but the driver's, so the arguments stay where they are.
#[inline(always)]
pub fn forward_at_once(
    launch: &Launch,
    forward: impl FnOnce() -> Status,
) -> Result<Status, Screened> {
    let caller = caller::existing().ok_or(Screened(None))?;
    if caller.screen.is_new_crowding(launch) {
        return Err(Screened(None));
    }
    let Err(reason) = caller.screen.check(launch) else { return Err(Screened(Some(Ok(())))) };
    let thread = caller.thread;
    thread.enter();
    if master::needs_settling() {
        thread.leave();
        return Err(Screened(Some(Err(reason))));
    }
    thread.counters.native(reason).count();
    let status = forward();
    thread.leave();
    Ok(status)
}

/// Every other launch.
#[inline]
pub fn launch(screened: Screened, launch: &Launch, forward: impl FnOnce() -> Status) -> Status {
    let caller = caller::current();
    let screened = screened.0.unwrap_or_else(|| caller.screen.check(launch));
    match screened.and_then(|()| caller.submit(launch)) {
        Ok(()) => {
            caller.thread.counters.tasks.count();
            SUCCESS
        }
        Err(reason) => run_natively(caller, launch, reason, forward),
    }
}

/// For a launch that can never be a task.
pub fn launch_with_attributes(launch: &Launch, forward: impl FnOnce() -> Status) -> Status {
    let caller = caller::current();
    caller.break_run();
    run_natively(caller, launch, NativeReason::LaunchAttributes, forward)
}

/// For a launch that is not even described.
pub fn launch_invalid(forward: impl FnOnce() -> Status) -> Status {
    caller::current().thread.counters.native(NativeReason::Invalid).count();
    carefully(SealReason::Launch, forward)
}

/// A graph may hold kernels of any size.
pub fn launch_graph(stream: Stream, forward: impl FnOnce() -> Status) -> Status {
    caller::current().screen.note_crowding(stream);
    carefully(SealReason::Graph, forward)
}

fn run_natively(
    caller: &Launcher,
    launch: &Launch,
    reason: NativeReason,
    forward: impl FnOnce() -> Status,
) -> Status {
    let reason = if master::is_on() { reason } else { NativeReason::MasterOff };
    if reason == NativeReason::Compiling {
        background::wake();
    }
    if caller.screen.is_new_crowding(launch) {
        caller.screen.note_crowding(launch.stream);
    }
    caller.thread.counters.native(reason).count();
    settle(caller, SealReason::Launch);
    let status = forward();
    caller.thread.leave();
    status
}
