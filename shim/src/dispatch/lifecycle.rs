//! The library's life in a process: its start, stepping aside, a fork, and exit.

use std::mem;

use warpshim_common::{
    MasterMode, NativeReason, PeerLevel, QueueMode, Report, SealReason, info, settings,
};

use super::memory::placement;
use super::suspension;
use crate::exec::master::Submitter;
use crate::exec::queue::{self, QueueUse};
use crate::jit;
use crate::share;
use crate::state::{self, Flag, Mode, Thread, native_kernels, process, trace};
use crate::sync;
use crate::tuning::master::NARROW_THREADS;
use crate::tuning::state::{EXIT_OPENING_TIMEOUT, EXIT_TIMEOUT};

/// Once, after the first successful `cuInit`. `shut_driver` makes all the program's later calls fail.
pub fn start(shut_driver: fn()) {
    extern "C" fn in_forked_child() {
        state::abandon_process().inspect(|parent| share::disown(parent));
    }
    let process = process();
    // SAFETY: the handler only stores to atomics and closes files, and the library is never unloaded.
    let watch_forks = || unsafe { libc::pthread_atfork(None, None, Some(in_forked_child)) } == 0;
    if process.mode.is_forked_child() || !watch_forks() {
        return;
    }
    let (wants_master, wants_split) =
        (settings().master != MasterMode::Off, settings().peer == PeerLevel::Split);
    let wants_queue = settings().queue != QueueMode::Off;
    let tool = Mode::watching_tool();
    if let Some(tool) = tool {
        wants_master.then(|| info!("the master is off because of {tool}"));
        wants_queue.then(|| info!("no launch is queued because of {tool}"));
        wants_split.then(|| info!("no launch is split because of {tool}"));
    }
    let narrow_threads = settings().narrow_threads.unwrap_or(NARROW_THREADS);
    if settings().master == MasterMode::Auto {
        process.mode.choose(narrow_threads, Some(NativeReason::Cold));
    }
    process.mode.start(if wants_master { narrow_threads } else { 0 }, tool.is_some());
    if wants_split {
        mem::forget(process.raise(Flag::Split));
    }
    if trace::is_on() {
        mem::forget(process.raise(Flag::Trace));
    }
    if settings().queue == QueueMode::Always && process.mode.may_queue() {
        queue::choose(Thread::current(), QueueUse::Graphs);
    }
    suspension::start(shut_driver);
    share::start(suspension::attend);
    placement::start();
}

/// Work may be queued unseen from here on, so none is queued, run as a task or split, and no memory moves. Before
/// this returns, what was held is flushed and its master has started. Turns and limits go on. It may
/// precede [`start`].
pub fn step_aside() {
    let thread = Thread::current();
    thread.process.mode.step_aside();
    queue::empty_all(thread);
    // Entering waits for memory that is moving.
    let _inside = thread.process.safepoint().enter(thread, SealReason::OtherCall);
    thread.process.safepoint().await_executors(thread);
    Submitter::of(thread).note_drivers_times();
}

/// Contexts, streams or captures may change unseen from here on. It may precede [`start`].
pub fn lose_track() {
    let thread = Thread::current();
    thread.process.mode.step_aside();
    share::give_up();
    queue::empty_all(thread);
    thread.process.mode.lose_track();
    thread.process.safepoint().await_executors(thread);
    Submitter::of(thread).note_drivers_times();
}

/// At exit, before the driver's teardown. A signal's handler may have interrupted the thread anywhere.
pub fn finish() -> Report {
    let thread = Thread::current();
    let process = thread.process;
    sync::forget_held_locks();
    process.mode.begin_exit();
    process.safepoint().await_openings(thread, SealReason::Exit, EXIT_OPENING_TIMEOUT);
    process.end_own_stop(thread);
    let has_driver = !suspension::is_abandoned();
    has_driver.then(|| process.await_last_stop(thread, EXIT_TIMEOUT));
    share::finish();
    if has_driver {
        queue::finish(thread);
        jit::finish(thread);
        process.contexts.all().iter().for_each(|it| trace::read_last_spans(it));
    }

    let mut report = Report { native_kernels: native_kernels::all(), ..Report::default() };
    report.sealing_calls = state::sealing_calls::all();
    report.auto = if has_driver { super::auto::finish(process) } else { report.auto };
    report.memory = placement::finish();
    share::turns::add_to(&mut report);
    process.threads.all().for_each(|record| record.counters.add_to(&mut report));
    report
}
