//! One process's turn on one GPU: what it tells the ledger.

use std::mem;
use std::sync::atomic::Ordering::Relaxed;

use warpshim_common::{ShareMode, TurnCounts, settings};
use warpshim_ledger::policy::{self, BUSY_POLL, Gang, InFlight, Need, Window};
use warpshim_ledger::{LedgerEntry, Member, ShareStatus, TurnState, now};

use super::gang::GangLedgers;
use super::in_flight::InFlightWork;
use super::is_stopped;
use super::sampler::Sampler;
use crate::share::SharedGpu;
use crate::state::trace::{self, Span, Topic};
use crate::state::{Flag, Raised, process};
use crate::tuning::share::turn::*;

/// Why a turn is brought up to date.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trigger {
    Time,
    /// The ledger may have changed.
    Woken,
    /// The program has just seen some work finish.
    Event,
}

/// No method calls the driver or waits, so its lock is only ever held briefly.
pub struct Turn {
    pub me: Member,
    pub in_flight: InFlightWork,
    pub sampler: Sampler,
    pub gang_ledgers: GangLedgers,
    pub next_gang_search: u64,
    pub gang: Gang,
    /// What the last decision was made for. The next three came of it.
    need: Need,
    pub window: Window,
    is_contended: bool,
    /// The process is suspended, so calls that wait here have no use for a turn.
    is_off: bool,
    pub is_sole_user: bool,
    /// When the ledger is next read. It is zero until the first time.
    pub next_update: u64,
    /// Turns are about to begin, once the streams have been polled for what they already hold.
    pub is_starting: bool,
    /// Until when a thread that was refused counts as waiting. It renews this, or has been admitted.
    pub wanted_until: u64,
    /// The pauses in a row that outlasted the grace.
    pub long_pauses: u32,
    /// It has queued work since it last waited out its job's debt.
    pub has_spent: bool,
    pub counts: TurnCounts,
    /// Since when it has had work and no turn.
    waits_since: Option<u64>,
    outranked_flag: Option<Raised>,
    span: Option<Span>,
}

impl Turn {
    pub fn new(entry: &LedgerEntry, status: ShareStatus) -> Self {
        let mut me = Member { slot: entry.slot(), job: entry.job(), status };
        if settings().share == ShareMode::On {
            me.status.ask_for_turns();
        }
        entry.publish(&me.status);
        Self {
            me,
            in_flight: InFlightWork::default(),
            sampler: Sampler::RESTING,
            gang_ledgers: GangLedgers::default(),
            next_gang_search: 0,
            gang: Gang::default(),
            need: Need::default(),
            window: Window::USUAL,
            is_contended: false,
            is_off: false,
            is_sole_user: false,
            next_update: 0,
            is_starting: false,
            wanted_until: 0,
            long_pauses: 0,
            has_spent: false,
            counts: TurnCounts::default(),
            waits_since: None,
            outranked_flag: None,
            span: None,
        }
    }

    /// Whether calls wait for turns.
    pub fn is_metered(&self) -> bool {
        self.me.status.is_in_turns()
    }

    pub fn is_sampled(&self) -> bool {
        !self.is_metered() && !self.is_starting && !self.me.status.is_withdrawn()
    }

    pub fn is_due_an_update(&self) -> bool {
        self.is_starting || now() >= self.next_update || self.need(now()) != self.need
    }

    /// How long nothing needs doing, unless the entry is woken or the program makes a call.
    pub fn due_in(&self) -> u64 {
        let now = now();
        let until_update = self.next_update.saturating_sub(now);
        let until_due = if self.is_sampled() {
            self.sampler.due_in()
        } else if self.in_flight.is_running() {
            let until_quiet = (self.in_flight.last_call + GRACE).saturating_sub(now);
            let halfway = self.in_flight.most(|it| it.surely_remaining(now)) / 2;
            let least = match self.state() {
                TurnState::Holding if self.is_contended => until_quiet,
                TurnState::Draining => 0,
                _ => LEISURELY_POLL,
            };
            halfway.min(2 * LEISURELY_POLL).max(least).max(self.backoff())
        } else if self.may_queue() {
            self.grace_ends().saturating_sub(now)
        } else if !self.in_flight.is_empty() {
            LEISURELY_POLL
        } else {
            until_update
        };
        until_due.min(until_update).max(LEAST_POLL)
    }

    /// Work that is later than expected is polled ever less often.
    pub fn backoff(&self) -> u64 {
        self.in_flight.most(|it| it.lateness(now()) / 16).min(BUSY_POLL)
    }

    pub fn state(&self) -> TurnState {
        self.me.status.state()
    }

    /// It has the turn, or needs none.
    pub fn may_queue(&self) -> bool {
        matches!(self.state(), TurnState::Holding | TurnState::Running)
    }

    fn grace_ends(&self) -> u64 {
        self.in_flight.drained_at + if self.long_pauses < LONG_PAUSES { GRACE } else { 0 }
    }

    fn need(&self, now: u64) -> Need {
        if self.is_off {
            return Need::default();
        }
        let is_drained = !self.in_flight.any(|it| !it.is_loading(now));
        let is_in_grace = self.may_queue() && (!is_drained || now < self.grace_ends());
        Need {
            has_work: now < self.wanted_until || is_in_grace,
            progress: match self.in_flight.most(|it| it.age(now)) {
                _ if self.sampler.is_busy => InFlight::Moving,
                _ if is_drained => InFlight::Drained,
                STALL.. => InFlight::Stalled,
                _ if self.in_flight.any(|it| it.is_backlogged(now)) => InFlight::Backlogged,
                _ => InFlight::Moving,
            },
            is_called: self.gang.is_called,
            is_late: self.gang.has_companions && self.in_flight.most(|it| it.lateness(now)) > LATE,
            is_excused: self.gang.is_throttled && self.in_flight.most(|it| it.overrun(now)) > LATE,
        }
    }

    /// Reads the ledger, decides and publishes. If that sets `is_starting` instead, the caller polls the
    /// streams and calls this again.
    pub fn update(&mut self, gpu: &SharedGpu) {
        let (entry, was) = (&gpu.entry, self.state());
        self.is_off = gpu.is_off.load(Relaxed);
        let (was_metered, was_sampled) = (self.is_metered(), self.is_sampled());
        if was_metered && (was.has_work() || self.need(now()).has_work) {
            self.gang = self.gang_ledgers.read(gpu);
        }
        let others = entry.neighbours(&mut self.me);
        if is_stopped() {
            self.me.status.withdraw();
        }
        let decision = self.decide(&others);
        let (is_first, was_starting) = (self.next_update == 0, mem::take(&mut self.is_starting));
        if decision.status.is_in_turns() && !was_metered && !is_first && !was_starting {
            // Calls are diverted first, so that none is missed but those already on their way.
            gpu.turns.divert(true, false);
            (self.sampler, self.is_starting) = (Sampler::RESTING, true);
            return self.in_flight.assume_backlog(gpu.device, now());
        }

        let status = &mut self.me.status;
        *status = decision.status;
        (status.resident_launches, status.native_launches) = process().threads.launches();
        entry.publish(status);
        decision.to_wake.iter().for_each(|&slot| entry.wake(slot));
        (self.window, self.is_contended) = (decision.window, decision.is_contended);
        self.is_sole_user = decision.is_sole_user;
        self.next_update = now() + decision.poll_within;
        *gpu.terms.lock() = self.me.status.terms();
        self.note_usage(gpu);
        if decision.is_outranked != self.outranked_flag.is_some() {
            gpu.turns.is_outranked.store(decision.is_outranked, Relaxed);
            self.outranked_flag = decision.is_outranked.then(|| process().raise(Flag::Outranked));
        }
        if is_first
            || was_starting
            || (was_metered, was_sampled) != (self.is_metered(), self.is_sampled())
        {
            self.changed_mode(gpu);
        }
        if self.is_metered() && (self.state() != was || !was_metered) {
            self.changed_state(gpu, was);
            self.gang_ledgers.wake(gpu, TurnState::has_work);
        } else if self.need.is_late {
            self.gang_ledgers.wake(gpu, |state| state == TurnState::Waiting);
        }
    }

    fn note_usage(&mut self, gpu: &SharedGpu) {
        gpu.usage.note_account(self.me.status.account());
        if matches!(self.state(), TurnState::Waiting | TurnState::Throttled) {
            self.waits_since.get_or_insert_with(now);
        } else if let Some(since) = self.waits_since.take() {
            gpu.usage.note_wait(now() - since);
        }
    }

    fn decide(&mut self, others: &[Member]) -> policy::Decision {
        let now = now();
        if self.gang.is_throttled {
            self.in_flight.released_at = 0;
        } else if self.need.is_excused {
            self.in_flight.released_at = now;
        }
        self.need = self.need(now);
        policy::decide(&self.me, others, self.need, now)
    }

    /// It has begun or ceased to be metered, or to be sampled.
    fn changed_mode(&mut self, gpu: &SharedGpu) {
        if !self.is_metered() {
            self.in_flight.abandon();
        }
        (self.sampler, self.gang, self.span) = (Sampler::RESTING, Gang::default(), None);
        gpu.turns.divert(self.is_metered(), self.is_sampled());
        gpu.wake();
    }

    fn changed_state(&mut self, gpu: &SharedGpu, was: TurnState) {
        let state = self.state();
        self.counts.taken += u64::from(state == TurnState::Holding);
        self.counts.stalled += u64::from(state == TurnState::Stalled);
        self.span = None;
        self.span =
            state.has_work().then(|| trace::span(Topic::Turns, gpu.device.0 as u32, state.name()));
        // The thread that decided may not be the one that waits.
        if was.has_work() && self.may_queue() {
            gpu.wake();
        }
    }
}
