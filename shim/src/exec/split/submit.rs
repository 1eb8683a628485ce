//! With `WARPSHIM_PEER=split`, each launch is first offered to all the GPUs.
//!
//! Pieces are loaded and queued while the process is stopped, so no driver call that is made then may wait
//! for the program's work. Every wait for that work is made outside the stop, and ends by declining.

use warpshim_common::SealReason;
use warpshim_common::WholeReason::{self, Busy, Capture, Invalid, Loading};
use warpshim_ledger::without_cancellation;

use super::backlog::{QUEUE_DEPTH, QueuedWork};
use super::launch::SplitLaunch;
use super::{Splitter, graph};
use crate::driver::Status;
use crate::state::{Executor, Flag, Grant, Launch, Op, Thread};
use crate::sync::{Backoff, Mutex, poll_for, rank};
use crate::tuning::split::{DRAIN_FROM, IDLE_TIMEOUT, STOP_TIMEOUT};

/// What the splitters of a process have in common, since they share its stop and its contexts on the peers.
#[derive(Default)]
pub(super) struct SplitThrottle {
    stop_backoff: Mutex<Backoff>,
    idle_backoff: Mutex<Backoff>,
    backlog: Mutex<QueuedWork, rank::SplitBacklog>,
}

impl Executor for Splitter {}

impl Splitter {
    /// The reason for a refusal has been counted.
    #[inline(always)]
    pub fn submit(thread: &Thread, op: &Op, grant: &mut impl Grant) -> Result<Status, ()> {
        match op {
            Op::Launch(launch) if thread.process.has(Flag::Split) => split(thread, launch, grant),
            &Op::Graph { graph, .. } if thread.process.has(Flag::Split) => {
                without_cancellation(|| graph::submit(thread, op, graph, grant))
                    .map_err(|why| why.into_iter().for_each(|it| thread.counters.whole(it).count()))
            }
            _ => Err(()),
        }
    }
}

/// It compiles and sleeps, where a cancellation would unwind through the library.
#[inline(never)]
fn split(thread: &Thread, launch: &Launch, grant: &mut impl Grant) -> Result<Status, ()> {
    let (throttle, counters) = (thread.process.part::<SplitThrottle>(), &thread.counters);
    let outcome = without_cancellation(|| {
        let launch = SplitLaunch::plan(thread, launch)?;
        throttle.prepare(thread, &launch)?;
        // The stream joins all the pieces, so its markers time the work on each GPU.
        grant.acquire(&launch.gpus());
        throttle.run(thread, &launch)
    });
    outcome.inspect(|_| counters.splits.count()).map_err(|why| counters.whole(why).count())
}

/// Inside the call that launches a graph, which may fill a queue by itself.
pub fn before_graph(thread: &Thread) {
    if thread.process.has(Flag::Split) {
        thread.process.part::<SplitThrottle>().backlog.lock().add(QUEUE_DEPTH, None);
    }
}

impl SplitThrottle {
    /// Waits for the process to go idle if the piece must be loaded, or the queues are filling up.
    fn prepare(&self, thread: &Thread, launch: &SplitLaunch) -> Result<(), WholeReason> {
        if !launch.splitter.has_loaded(&launch.kernel) {
            return self.when_idle(thread, Loading, || launch.splitter.load(launch));
        }
        if self.backlog_with(thread, launch) > DRAIN_FROM {
            return self.when_idle(thread, Busy, || Ok(()));
        }
        Ok(())
    }

    /// Gives the launch's status, or else has queued none of the grid. Without the stop, another thread's
    /// work could get between the fork and the join, and run beside the pieces.
    fn run(&self, thread: &Thread, launch: &SplitLaunch) -> Result<Status, WholeReason> {
        self.while_stopped(thread, |is_idle| {
            let is_full = !is_idle && self.backlog_with(thread, launch) > QUEUE_DEPTH;
            if is_full || thread.process.has(Flag::Slices) {
                return Err(Busy);
            }
            let stream = launch.stream.handle;
            thread.process.safepoint().before_spreading(thread, launch.original.outline.stream);
            let status = launch.splitter.run(launch);
            let end = status.ok().and_then(|_| launch.splitter.home.mark(stream).ok());
            self.backlog.lock().add(launch.operations(), end);
            status
        })
    }

    fn backlog_with(&self, thread: &Thread, launch: &SplitLaunch) -> u64 {
        let epoch = thread.process.safepoint().census().epoch;
        self.backlog.lock().bound(epoch).saturating_add(launch.operations())
    }

    /// Makes `calls` at a moment when the process is stopped and idle. Other threads run between the
    /// looks. It waits for as long as split launches keep finishing, and then gives `otherwise`.
    pub fn when_idle(
        &self,
        thread: &Thread,
        otherwise: WholeReason,
        mut calls: impl FnMut() -> Result<(), WholeReason>,
    ) -> Result<(), WholeReason> {
        let mut look = |_| {
            self.while_stopped(thread, |is_idle| is_idle.then(&mut calls).transpose()).transpose()
        };
        let wait = |timeout| {
            self.backlog.lock().has_advanced();
            loop {
                let answer = poll_for(timeout, &mut look);
                if answer.is_some() || !self.backlog.lock().has_advanced() {
                    return answer;
                }
            }
        };
        Backoff::within(&self.idle_backoff, IDLE_TIMEOUT, wait).unwrap_or(Err(otherwise))
    }

    /// Makes `calls` behind every task, while no other thread is inside the driver. They are told whether
    /// all the program's contexts are idle, and so all forks have been joined.
    fn while_stopped<T>(
        &self,
        thread: &Thread,
        calls: impl FnOnce(bool) -> Result<T, WholeReason>,
    ) -> Result<T, WholeReason> {
        let all = thread.process.safepoint();
        let stop = |timeout| all.stop(thread, SealReason::Launch, timeout);
        let _stopped = Backoff::within(&self.stop_backoff, STOP_TIMEOUT, stop).ok_or(Busy)?;
        // A query would invalidate a capture. A graph would also keep using the fork's events and flags.
        if thread.process.is_capturing() {
            return Err(Capture);
        }
        let is_idle = all.is_idle().or(Err(Invalid))?;
        if is_idle {
            self.backlog.lock().saw_idle(all.census().epoch);
        }
        calls(is_idle)
    }
}
