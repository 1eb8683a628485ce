//! A job as the sum of its processes, and the arithmetic of its account.

use std::cmp::Reverse;

use super::TURN_LEASE;
use super::demand::IDLE_LOAD;
use crate::status::Flag;
use crate::{Account, MILLISECOND, Member, SECOND, Terms, TurnState, VersionedTerms};

/// The most GPU time that a job stays owed while it has no work.
const MAX_OWED: u64 = 250 * MILLISECOND;
/// The most GPU time that a job must make up for, to other jobs or to its limit.
pub(crate) const MAX_DEBT: u64 = 5 * SECOND;
/// For how long a limited job's budget builds up while it has no work, and while it waits.
const IDLE_SAVING: u64 = 100 * MILLISECOND;
const WAITING_SAVING: u64 = 500 * MILLISECOND;
/// The GPU time by which a job may run ahead of others, so that it has all its GPUs at the same time.
const HEAD_START: u64 = 200 * MILLISECOND;
/// Past this, a phase on the GPU is too long for another job to sit out.
const LONGEST_PHASE: u64 = 250 * MILLISECOND;
/// A job that a higher priority has kept waiting this long gets a short turn.
const STARVATION: u64 = SECOND;

#[derive(Clone, Copy, Debug)]
pub(crate) struct JobState {
    pub id: u64,
    pub versioned_terms: VersionedTerms,
    pub terms: Terms,
    pub state: TurnState,
    /// When the first of its processes came to that state.
    pub since: u64,
    pub account: Account,
    /// It may have work on the GPU that the next job should wait for.
    pub occupies: bool,
    /// Since when one of its processes has been waiting, or running beside a job that takes turns.
    pub waits_since: Option<u64>,
    pub is_called: bool,
    pub is_boosted: bool,
    pub wants_turns: bool,
    /// The sum of its processes' loads, and how many of them are not idle.
    pub load: f64,
    pub active_processes: usize,
    /// It has work in flight that counts against its compute limit.
    is_spending: bool,
    /// It is alone, and has work on the GPU.
    is_busy_alone: bool,
}

impl JobState {
    /// The jobs of these processes, with their accounts brought up to `now`.
    pub fn all<'a>(members: impl IntoIterator<Item = &'a Member>, now: u64) -> Vec<Self> {
        let mut jobs: Vec<_> = members.into_iter().map(|it| Self::of(it, now)).collect();
        jobs.sort_unstable_by_key(|job| job.id);
        jobs.dedup_by(|next, job| {
            let is_same = job.id == next.id;
            if is_same {
                job.merge(next);
            }
            is_same
        });
        jobs.iter_mut().for_each(|job| job.advance(now));
        jobs
    }

    fn of(member: &Member, now: u64) -> Self {
        let status = &member.status;
        let is_silent = now.saturating_sub(status.seen_at) > TURN_LEASE;
        let state = match status.state_at(now) {
            TurnState::Draining | TurnState::Holding if is_silent => TurnState::Stalled,
            TurnState::Waiting if is_silent => TurnState::Throttled,
            state => state,
        };
        let load = status.load_at(now);
        let is_charged_running = state == TurnState::Running && status.is_in_turns();
        Self {
            id: member.job,
            versioned_terms: status.versioned_terms,
            terms: status.terms(),
            state,
            since: status.since,
            account: status.account,
            occupies: matches!(state, TurnState::Draining | TurnState::Holding),
            waits_since: (state == TurnState::Waiting || is_charged_running)
                .then_some(status.since),
            is_called: state != TurnState::Idle && status.is(Flag::Called),
            is_boosted: state == TurnState::Holding && status.is(Flag::Boosted),
            wants_turns: status.is(Flag::WantsTurns),
            load,
            active_processes: usize::from(load >= IDLE_LOAD),
            is_spending: state >= TurnState::Stalled && !status.is(Flag::Excused),
            is_busy_alone: state == TurnState::Alone && status.is(Flag::Busy),
        }
    }

    fn merge(&mut self, other: &Self) {
        self.versioned_terms = self.versioned_terms.merged(other.versioned_terms);
        self.terms = self.versioned_terms.terms();
        if (other.state, Reverse(other.since)) > (self.state, Reverse(self.since)) {
            (self.state, self.since) = (other.state, other.since);
        }
        if other.account.at > self.account.at {
            self.account = other.account;
        }
        self.occupies |= other.occupies;
        self.waits_since = self.waits_since.into_iter().chain(other.waits_since).min();
        self.is_called |= other.is_called;
        self.is_boosted |= other.is_boosted;
        self.wants_turns |= other.wants_turns;
        self.load += other.load;
        self.active_processes += other.active_processes;
        self.is_spending |= other.is_spending;
        self.is_busy_alone |= other.is_busy_alone;
    }

    /// Brings the account up to `now`. It is written at every change of state, so the state has held
    /// since.
    fn advance(&mut self, now: u64) {
        let elapsed = if self.account.at == 0 { 0 } else { now.saturating_sub(self.account.at) };
        let sliced = ((elapsed as f64 * self.account.slices) as u64).min(elapsed);
        let used = match self.state {
            // Stalled work beside it may be waiting, and leaving it all the slices.
            TurnState::Draining | TurnState::Holding if self.terms.compute_limit.is_some() => {
                elapsed
            }
            state if state >= TurnState::Running => sliced,
            TurnState::Alone if self.is_busy_alone => elapsed,
            _ => 0,
        };
        // Time slices are fair by themselves, for as long as nobody takes turns.
        let is_free = self.state <= TurnState::Running && self.waits_since.is_none();
        let charged = if is_free { 0 } else { used.min(sliced) };
        let is_held_back = matches!(self.state, TurnState::Waiting | TurnState::Throttled);
        let old = self.account;
        let budget = self.terms.compute_limit.map_or(0, |limit| {
            let share_of = |time: u64| (time as f64 * limit) as i64;
            let saving =
                if self.state == TurnState::Waiting { WAITING_SAVING } else { IDLE_SAVING };
            let spent = if self.is_spending { used } else { 0 };
            let earned = share_of(elapsed).saturating_sub_unsigned(spent);
            let most = share_of(saving).max(old.budget);
            old.budget.saturating_add(earned).clamp(-(MAX_DEBT as i64), most)
        });
        self.account = Account {
            at: now,
            pass: old.pass.saturating_add(self.pass_for(charged)),
            budget,
            used: old.used.saturating_add(used),
            waited: old.waited.saturating_add(if is_held_back { elapsed } else { 0 }),
            ..old
        };
    }

    /// How far that much GPU time moves its pass. The scale leaves room for weights from 10^-9 to 10^9.
    pub fn pass_for(&self, time: u64) -> u128 {
        (time as f64 * 2f64.powi(32) / self.terms.weight.clamp(1e-9, 1e9)) as u128
    }

    /// It is in the contest for turns.
    pub fn is_busy(&self) -> bool {
        self.state >= TurnState::Draining || self.waits_since.is_some()
    }

    /// It has the GPU or is about to, so lower priorities must keep off it.
    pub fn claims_gpu(&self) -> bool {
        self.occupies || self.waits_since.is_some()
    }

    pub fn is_over_limit(&self) -> bool {
        self.account.budget < 0
    }

    /// The pass of the other jobs of its priority: the least among the busy ones, or else the greatest.
    fn floor(&self, others: &[Self]) -> Option<u128> {
        self.busy_floor(others).or_else(|| self.peers(others).map(|it| it.account.pass).max())
    }

    fn busy_floor(&self, others: &[Self]) -> Option<u128> {
        self.peers(others).filter(|it| it.is_busy()).map(|it| it.account.pass).min()
    }

    fn peers<'a>(&self, others: &'a [Self]) -> impl Iterator<Item = &'a Self> {
        others.iter().filter(|it| it.terms.priority == self.terms.priority)
    }

    /// A job that runs out of work keeps what it was owed, or every pause would cost it its share.
    pub fn leave_contest(&mut self, others: &[Self]) {
        let behind = self.floor(others).map_or(0, |it| it.saturating_sub(self.account.pass));
        self.account.owed = behind.min(self.pass_for(MAX_OWED));
    }

    /// A job that has work again catches up with the others, so that it gains nothing by having been
    /// away.
    pub fn enter_contest(&mut self, others: &[Self]) {
        let least = self.floor(others).map_or(0, |it| it.saturating_sub(self.account.owed));
        self.account.pass = least.max(self.account.pass);
    }

    /// Resets the pass if the weight or priority has changed, since the old one then says nothing.
    pub fn follow_terms(&mut self, others: &[Self]) {
        if self.account.precedence != self.versioned_terms.precedence() {
            self.account.precedence = self.versioned_terms.precedence();
            self.account.pass = self.floor(others).unwrap_or(self.account.pass);
            self.account.owed = 0;
        }
    }

    /// Notes that the job has work again after a pause.
    pub fn begin_phase(&mut self) {
        self.account.last_phase = self.phase_so_far();
        self.account.used_before_phase = self.account.used;
    }

    /// How much GPU time it takes between two pauses, or 0 if that is not to be relied on.
    pub fn phase(&self) -> u64 {
        let last = self.account.last_phase;
        if last <= LONGEST_PHASE && self.phase_so_far() <= 2 * last { last } else { 0 }
    }

    fn phase_so_far(&self) -> u64 {
        self.account.used.saturating_sub(self.account.used_before_phase)
    }

    pub fn forgive_old_debt(&mut self, others: &[Self]) {
        if let Some(floor) = self.busy_floor(others) {
            let most = floor.saturating_add(self.pass_for(MAX_DEBT));
            self.account.pass = most.min(self.account.pass);
        }
    }

    /// Its pass, as it counts in the contest.
    pub fn position(&self) -> i128 {
        let head_start = if self.is_called { self.pass_for(HEAD_START) } else { 0 };
        let signed = |pass: u128| pass.min(1 << 125) as i128;
        signed(self.account.pass) - signed(head_start)
    }

    /// Whether it has waited for so long that it gets a short turn beside higher priorities.
    pub fn is_starving(&self, now: u64) -> bool {
        self.state == TurnState::Waiting && now.saturating_sub(self.since) >= STARVATION
    }
}
