//! One stream's work in flight, in batches that end in markers.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use warpshim_ledger::policy::Window;

use super::Work;
use super::costs::Estimate;
use crate::state::{Context, Marker, StreamId};
use crate::tuning::share::window::*;

#[derive(Default)]
pub struct WorkBatch {
    pub works: Vec<(Work, Estimate)>,
    /// The serial number of its last call.
    pub serial: u64,
    /// It is missing until it has been recorded, or if that failed. A poll shares it while it asks.
    pub marker: Option<Arc<Marker>>,
    cost: u64,
    pub load: u64,
    has_unknown: bool,
    /// See [`Estimate::may_wait`].
    may_wait: bool,
    is_backlog: bool,
    /// It holds nothing but collectives, and waits that may be for them.
    pub is_collective: bool,
    began: u64,
}

impl WorkBatch {
    pub fn is_empty(&self) -> bool {
        self.works.is_empty() && !self.is_backlog && !self.is_collective
    }

    fn expected(&self) -> u64 {
        match (self.is_backlog, self.has_unknown || self.is_collective) {
            (true, _) => BACKLOG_TIME,
            (_, true) => UNKNOWN_TIME.max(self.cost),
            _ => self.cost,
        }
    }
}

pub struct StreamWork {
    pub context: Arc<Context>,
    pub stream: StreamId,
    /// The batches that have been closed, oldest first.
    pub closed: VecDeque<WorkBatch>,
    /// The batch that new calls join.
    pub tail: WorkBatch,
    /// Admitted calls that have not returned.
    pub calls: u32,
    pub last_call: u64,
    /// When a batch was last seen to end.
    pub moved_at: u64,
    /// When its oldest batch was last seen not to have ended, and what that was at `moved_at`.
    pub busy_at: u64,
    pub busy_before_moving: u64,
}

impl StreamWork {
    pub fn new(context: Arc<Context>, stream: StreamId) -> Self {
        let (closed, tail) = Default::default();
        Self {
            context,
            stream,
            closed,
            tail,
            calls: 0,
            last_call: 0,
            moved_at: 0,
            busy_at: 0,
            busy_before_moving: 0,
        }
    }

    /// For a stream that may hold anything.
    pub fn with_backlog(context: Arc<Context>, stream: StreamId, serial: u64, now: u64) -> Self {
        let tail = WorkBatch { serial, is_backlog: true, began: now, ..WorkBatch::default() };
        Self { tail, ..Self::new(context, stream) }
    }

    pub fn is_empty(&self) -> bool {
        self.closed.is_empty() && self.tail.is_empty()
    }

    pub fn is(&self, context: &Arc<Context>, stream: StreamId) -> bool {
        Arc::ptr_eq(&self.context, context) && self.stream == stream
    }

    /// The serial number of the last call whose work it holds.
    pub fn last_serial(&self) -> u64 {
        self.batches().map(|batch| batch.serial).max().unwrap_or(0)
    }

    /// Ends the tail, and gives its serial number. The caller is to record a marker for it.
    pub fn close_tail(&mut self) -> Option<u64> {
        (!self.tail.is_empty() && self.closed.len() < MOST_MARKERS).then(|| {
            let serial = self.tail.serial;
            self.closed.push_back(mem::take(&mut self.tail));
            serial
        })
    }

    pub fn has_backlog(&self) -> bool {
        self.front().is_backlog
    }

    /// Whether it holds more than a usual window would have let in.
    pub fn is_backlogged(&self, now: u64) -> bool {
        let last = self.batches().filter(|batch| !batch.is_empty()).last().map_or(0, |it| it.cost);
        self.has_backlog() || self.remaining(now).saturating_sub(last) > 4 * Window::USUAL.stream
    }

    pub fn has_collective(&self) -> bool {
        self.batches().any(|batch| batch.is_collective)
    }

    /// A stream that stands at a collective has none of its own work running.
    pub fn is_at_collective(&self) -> bool {
        self.front().is_collective
    }

    /// Its one piece of work is a kernel's first launch, whose call is slow to return. The driver may
    /// take seconds to load or compile it, and the GPU is idle meanwhile.
    pub fn is_loading(&self, now: u64) -> bool {
        matches!(self.tail.works[..], [(work, estimate)] if work.is_launch() && !estimate.is_known)
            && self.closed.is_empty()
            && self.calls == 1
            && self.age(now) > SLOW_CALL
    }

    pub fn add(&mut self, work: Work, estimate: Estimate, serial: u64, now: u64) {
        self.tail.serial = serial;
        if self.tail.is_empty() {
            self.tail.began = now;
        }
        if work.needs_turn() {
            self.tail.works.push((work, estimate));
            self.tail.cost += estimate.cost;
            self.tail.has_unknown |= !estimate.is_known;
            self.tail.may_wait |= estimate.may_wait;
        }
        self.tail.is_collective = self.tail.works.is_empty() && !self.tail.is_backlog;
        (self.calls, self.last_call) = (self.calls + 1, now);
    }

    pub fn returned(&mut self, work: &Work, is_task: bool, now: u64) {
        if self.is_loading(now) {
            self.tail.began = now;
        }
        if work.needs_turn() {
            self.tail.load += if is_task { TASK_LOAD } else { LAUNCH_LOAD };
        }
        (self.calls, self.last_call) = (self.calls.saturating_sub(1), now);
    }

    /// A wide window is marked as often as the usual one, so that its progress is seen as well.
    pub fn is_due_a_marker(&self, window: Window) -> bool {
        let load = window.launches.min(Window::USUAL.launches) * LAUNCH_LOAD;
        self.tail.cost >= window.stream.min(Window::USUAL.stream) / BATCHES_IN_WINDOW
            || self.tail.load >= load / BATCHES_IN_WINDOW
            || self.tail.has_unknown
    }

    pub fn has_room(&self, window: Window, doublings: u32, now: u64) -> bool {
        let sum = |figure: fn(&WorkBatch) -> u64| self.batches().map(figure).sum::<u64>();
        self.remaining(now) < window.stream << doublings
            && sum(|batch| batch.load) < (window.launches * LAUNCH_LOAD) << doublings
            && sum(|batch| batch.has_unknown.into()) < window.unmeasured << doublings
    }

    /// The time that its work should still take.
    pub fn remaining(&self, now: u64) -> u64 {
        let front = self.front();
        let done = match front {
            WorkBatch { may_wait: true, .. } => front.cost,
            WorkBatch { has_unknown: true, .. } => 0,
            _ => self.age(now).min(front.cost),
        };
        self.batches().map(|batch| batch.cost).sum::<u64>() - done
    }

    /// Like [`Self::remaining`], but nothing where that is no more than a guess.
    pub fn surely_remaining(&self, now: u64) -> u64 {
        if self.front().has_unknown { 0 } else { self.remaining(now) }
    }

    /// Since when its oldest batch could have been running.
    pub fn front_began(&self) -> u64 {
        self.front().began.max(self.moved_at)
    }

    /// The least and the most that its oldest batches took, if they have just ended. They did not begin
    /// before `not_before`.
    pub fn time_taken(&self, not_before: u64, now: u64) -> (u64, u64) {
        let earliest = self.front().began.max(self.busy_before_moving).max(not_before);
        let latest = self.front_began().max(not_before);
        (self.busy_at.saturating_sub(latest), now.saturating_sub(earliest))
    }

    pub fn age(&self, now: u64) -> u64 {
        now.saturating_sub(self.front_began())
    }

    /// How long its oldest batch may take before it seems stuck.
    pub fn expected(&self) -> u64 {
        self.front().expected()
    }

    /// By how much its oldest batch has outlasted its estimate.
    pub fn lateness(&self, now: u64) -> u64 {
        self.age(now).saturating_sub(if self.front().has_unknown { 0 } else { self.front().cost })
    }

    /// Like [`Self::lateness`], but nothing where the estimate is no more than a guess.
    pub fn overrun(&self, now: u64) -> u64 {
        if self.front().has_unknown || self.has_backlog() { 0 } else { self.lateness(now) }
    }

    fn front(&self) -> &WorkBatch {
        self.closed.front().unwrap_or(&self.tail)
    }

    fn batches(&self) -> impl Iterator<Item = &WorkBatch> {
        self.closed.iter().chain([&self.tail])
    }
}
