//! Which calls a turn lets through, and how long the others wait.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use warpshim_ledger::policy::{BUSY_POLL, Window};
use warpshim_ledger::{TurnState, now};

use super::turn::{Trigger, Turn};
use super::work::{Work, WorkKind};
use super::{is_stopped, wake_samplers};
use crate::driver::Device;
use crate::share::{SharedGpu, gpu};
use crate::state::{Context, StreamId, Thread};
use crate::tuning::share::turn::{COLLECTIVE_POLL, GRACE, LEAST_POLL};
use crate::tuning::share::window::FIRST_LAUNCHES;

/// One call that queues work.
pub struct Submission {
    pub context: Arc<Context>,
    pub stream: StreamId,
    pub work: Work,
}

/// A call between its admission and its end. Its work counts as in flight.
#[must_use]
pub struct Admitted(&'static SharedGpu, Submission);

/// Waits until the job may queue `work`, on `device` or else on the stream's GPU. `None` if the call
/// needs no turn, or is one that the driver will refuse.
pub fn admit(
    thread: &Thread,
    work: Work,
    stream: StreamId,
    device: Option<Device>,
) -> Option<Admitted> {
    let call = Submission::new(thread, work, stream)?;
    let gpu = gpu(device.unwrap_or(call.context.device))?;
    if !gpu.turns.is_metered.load(Relaxed) {
        wake_samplers();
        return None;
    }
    gpu.admit(call)
}

impl Submission {
    pub(super) fn new(thread: &Thread, work: Work, stream: StreamId) -> Option<Self> {
        // Captured work does not run. The error is for the legacy stream beside a blocking capture.
        if is_stopped()
            || thread.process.is_capturing() && stream.handle.is_capturing() != Ok(false)
        {
            return None;
        }
        Some(Self { context: thread.find_stream(stream.handle)?.0, stream, work })
    }
}

impl Admitted {
    /// After the call, on the same thread. `is_task` says that the master took the work.
    #[cold]
    pub fn done(self, is_task: bool) {
        let Self(gpu, call) = self;
        let mut turn = gpu.turns.turn.lock();
        turn.in_flight.returned(&call, is_task, now());
        gpu.unlock_and_wake(turn);
        if call.work.kind == WorkKind::BlockingCopy {
            gpu.wait_out_debt();
        }
    }
}

impl SharedGpu {
    pub(super) fn admit(&'static self, call: Submission) -> Option<Admitted> {
        let mut turn = match call.work.needs_turn() {
            true => self.wait_for_turn(&call)?,
            false => self.turns.turn.lock(),
        };
        // A wait for an event matters only where a collective may be holding it up.
        let matters = call.work.kind != WorkKind::Wait || turn.in_flight.has_collective();
        (turn.is_metered() && matters).then_some(())?;
        turn.has_spent |= call.work.needs_turn();
        let window = turn.call_window();
        let closed = turn.in_flight.add(&call, window, now());
        drop(turn);
        if let Some((serial, end)) = closed.and_then(|serial| Some((serial, call.mark()?))) {
            self.turns.turn.lock().in_flight.marked(&call, serial, end);
        }
        Some(Admitted(self, call))
    }

    /// Gives the turn, locked, once the call may go ahead. `None` if turns have stopped.
    pub(super) fn wait_for_turn(&self, call: &Submission) -> Option<super::LockedTurn<'_>> {
        let mut last_wakes = None;
        while !is_stopped() {
            let (mut turn, asked_at) = (self.turns.turn.lock(), now());
            if last_wakes.is_none() {
                turn.note_pause(asked_at);
            }
            if asked_at < turn.next_update && !turn.is_starting && turn.try_admit(call, asked_at) {
                return Some(turn);
            }
            let wakes = self.entry.wake_count();
            let was_woken = last_wakes.replace(wakes).is_some_and(|before| before != wakes);
            // A turn would be of no use to such a call, and would be charged.
            let is_behind_collective = !turn.in_flight.is_running()
                && !turn.in_flight.has_room(call, turn.call_window(), 0, asked_at);
            turn.wanted_until = if is_behind_collective { 0 } else { asked_at + 2 * BUSY_POLL };
            let mut turn = self.step(turn, if was_woken { Trigger::Woken } else { Trigger::Time });
            if turn.try_admit(call, now()) {
                return Some(turn);
            }
            let timeout = if is_behind_collective { COLLECTIVE_POLL } else { turn.retry_in() };
            drop(turn);
            self.entry.wait_for_wake(wakes, timeout);
        }
        None
    }
}

impl Turn {
    /// Before a call, which may end a pause of the program's.
    fn note_pause(&mut self, now: u64) {
        if self.in_flight.is_empty() {
            let was_long = now.saturating_sub(self.in_flight.drained_at) > GRACE;
            self.long_pauses = if was_long { self.long_pauses.saturating_add(1) } else { 0 };
            if was_long {
                self.in_flight.ended_load = 0;
            }
        }
    }

    /// How long a call that was refused waits before it asks again.
    fn retry_in(&self) -> u64 {
        if !self.may_queue() {
            return self.due_in();
        }
        let room_in = self.in_flight.most(|it| it.surely_remaining(now()) / 4);
        room_in.min(self.window.stream / 8).max(self.backoff()).max(LEAST_POLL)
    }

    /// The policy's window. Under a compute limit, it is narrower at the start of a burst.
    fn call_window(&self) -> Window {
        let trusted = FIRST_LAUNCHES + self.in_flight.ended_launches();
        match self.me.status.terms().compute_limit {
            Some(_) => Window { launches: trusted.min(self.window.launches), ..self.window },
            None => self.window,
        }
    }

    fn try_admit(&mut self, call: &Submission, now: u64) -> bool {
        let has_room =
            |doublings| self.in_flight.has_room(call, self.call_window(), doublings, now);
        // A long kernel costs its job the turn. That must not stop its other streams for nobody's sake.
        let is_free = self.state() == TurnState::Stalled && self.is_sole_user;
        let is_in_turn = (self.may_queue() || is_free) && has_room(0);
        // The job's work on another GPU is late, and may be waiting for this call.
        let is_awaited = || {
            self.state() == TurnState::Waiting
                && self.in_flight.is_empty()
                && self.gang.late_at > self.in_flight.drained_at
                && self.window == Window::USUAL
        };
        if self.is_metered() && !is_in_turn && !is_awaited() {
            match self.in_flight.doublings(now) {
                doublings @ 1.. if has_room(doublings) => self.in_flight.let_through_at = Some(now),
                _ => return false,
            }
        }
        self.wanted_until = 0;
        true
    }
}
