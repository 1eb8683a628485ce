//! The work that this process has queued on one GPU, and that is not known to have finished.
//!
//! Collectives lie between markers of their own. A stream that has come to one holds no turn and is not
//! charged, until it is seen to have gone on.

use std::mem;

use warpshim_ledger::now;
use warpshim_ledger::policy::Window;

use super::costs::Costs;
use super::overdue::OverdueTimeout;
use super::stream::StreamWork;
use super::{Submission, streams_on};
use crate::driver::Device;
use crate::state::{StreamId, process};
use crate::tuning::share::window::LAUNCH_LOAD;

#[derive(Default)]
pub struct InFlightWork {
    /// None is empty, except while a call is in progress.
    pub streams: Vec<StreamWork>,
    /// Numbers the calls, so that a poll's answer applies only to the work that it asked about.
    serial: u64,
    pub costs: Costs,
    pub overdue: OverdueTimeout,
    pub last_call: u64,
    /// When the last stream that was running ended or came to a collective.
    pub drained_at: u64,
    was_running: bool,
    /// The load of the work that has ended since this was last reset.
    pub ended_load: u64,
    /// When a call was last let through because work was overdue.
    pub let_through_at: Option<u64>,
    /// When the job's throttled process on another GPU, which this work seemed to wait for, went on. It is
    /// zero while one is throttled.
    pub released_at: u64,
}

impl InFlightWork {
    pub fn is_empty(&self) -> bool {
        self.streams.is_empty()
    }

    /// Whether it holds of any stream that is not at a collective.
    pub fn any(&self, condition: impl Fn(&StreamWork) -> bool) -> bool {
        self.running().any(condition)
    }

    /// The greatest of a figure among those streams.
    pub fn most(&self, figure: impl Fn(&StreamWork) -> u64) -> u64 {
        self.running().map(figure).max().unwrap_or(0)
    }

    pub fn is_running(&self) -> bool {
        self.running().next().is_some()
    }

    pub fn has_collective(&self) -> bool {
        self.streams.iter().any(StreamWork::has_collective)
    }

    /// How many launches have ended since [`Self::ended_load`] was reset.
    pub fn ended_launches(&self) -> u64 {
        self.ended_load / LAUNCH_LOAD
    }

    /// Work queued while the job took no turns had no markers, so any stream may hold some.
    pub fn assume_backlog(&mut self, device: Device, now: u64) {
        self.serial += 1;
        self.streams.extend(streams_on(device).into_iter().map(|(context, stream)| {
            StreamWork::with_backlog(context, StreamId::of_any_thread(stream), self.serial, now)
        }));
    }

    pub fn has_room(&self, call: &Submission, window: Window, doublings: u32, now: u64) -> bool {
        let parts = self.running().map(|stream| window.part_of_total(stream.remaining(now)));
        let has_own_room = |stream: &StreamWork| {
            // Other ranks may be waiting for a later call of this thread's. A receive can be pending
            // for hours, though, so that widens only its own stream's window, and spares it no turn.
            let own = if stream.is_at_collective() { self.doublings_of(stream, now) } else { 0 };
            (doublings > 0 || !stream.has_backlog())
                && stream.has_room(window, doublings.max(own), now)
        };
        parts.sum::<u64>() < window.total << doublings
            && self.find(call).is_none_or(|at| has_own_room(&self.streams[at]))
    }

    /// Zero unless some work is overdue. See [`OverdueTimeout`].
    pub fn doublings(&self, now: u64) -> u32 {
        self.most(|stream| self.doublings_of(stream, now).into()) as u32
    }

    /// Whether calls like this one are being let through for work that does not move.
    pub fn is_overdue(&self, call: &Submission, now: u64) -> bool {
        self.doublings(now) > 0
            || self.find(call).is_some_and(|at| self.doublings_of(&self.streams[at], now) > 0)
    }

    fn doublings_of(&self, stream: &StreamWork, now: u64) -> u32 {
        self.overdue.doublings(stream.age(now), stream.expected(), now)
    }

    /// Gives the serial number of a batch that this has closed. The caller records a marker for that one
    /// before it makes its call.
    pub fn add(&mut self, call: &Submission, window: Window, now: u64) -> Option<u64> {
        let at = self.find(call).unwrap_or_else(|| {
            self.streams.push(StreamWork::new(call.context.clone(), call.stream));
            self.streams.len() - 1
        });
        let (stream, work) = (&mut self.streams[at], call.work);
        let ends_batch = stream.tail.is_collective == work.needs_turn()
            || stream.is_due_a_marker(window)
            || process().is_capturing();
        let closed = ends_batch.then(|| stream.close_tail()).flatten();
        (self.serial, self.last_call) = (self.serial + 1, now);
        self.was_running |= work.needs_turn();
        stream.add(work, self.costs.of(&work), self.serial, now);
        closed
    }

    /// The call that was added has returned.
    pub fn returned(&mut self, call: &Submission, is_task: bool, now: u64) {
        let Some(at) = self.find(call) else { return };
        self.streams[at].returned(&call.work, is_task, now);
        self.last_call = now;
    }

    /// Stops following the work.
    pub fn abandon(&mut self) {
        self.streams.clear();
    }

    /// Drops the streams that have no work left.
    pub fn prune(&mut self) {
        self.streams.retain(|stream| !stream.is_empty() || stream.calls > 0);
        let is_running = self.is_running();
        if mem::replace(&mut self.was_running, is_running) && !is_running {
            self.drained_at = now();
        }
    }

    fn running(&self) -> impl Iterator<Item = &StreamWork> {
        self.streams.iter().filter(|stream| !stream.is_at_collective())
    }

    pub fn find(&self, call: &Submission) -> Option<usize> {
        self.streams.iter().position(|it| it.is(&call.context, call.stream))
    }
}
