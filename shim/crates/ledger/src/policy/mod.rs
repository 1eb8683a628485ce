//! Who has the GPU. Time and the ledger's rows are arguments, so all of it runs in virtual time too.
//!
//! Each process decides only its own [`TurnState`]. Two may decide at once and both take the turn; that
//! costs a moment of overlap, until the one that ranks lower polls again.
//!
//! A job contests the turn only with its peers, the jobs of its own priority. It never waits for those
//! below it, which keep off the GPU while it has work.

mod demand;
mod job;
mod window;

use demand::{Mode, is_in_contest};
pub(crate) use job::{JobState, MAX_DEBT};
pub use window::Window;

use crate::status::Flag;
use crate::{MICROSECOND, MILLISECOND, Member, ShareStatus, Slot, TurnState};

/// A process that has not polled the ledger for this long counts as idle.
pub const LEASE: u64 = 300 * MILLISECOND;
/// After this long, it is still charged, but holds up nobody. One that has work polls thrice as often.
const TURN_LEASE: u64 = 65 * MILLISECOND;
/// How often a process polls the ledger: with nothing at stake, while it waits or works, and while
/// others wait for it.
pub const IDLE_POLL: u64 = 200 * MILLISECOND;
pub const BUSY_POLL: u64 = 20 * MILLISECOND;
const CONTESTED_POLL: u64 = MILLISECOND;
/// A process that begins to wait polls again this soon, in case the turn changed hands just then.
const SECOND_POLL: u64 = 100 * MICROSECOND;

/// A turn ends when its holder is this much GPU time ahead of a waiting job.
pub const MAX_LEAD: u64 = 10 * MILLISECOND;
/// The length of the turn that a starving job is granted.
const BOOST_TURN: u64 = 2 * MILLISECOND;
/// A job alternates between phases on the GPU and pauses. Less time without work than this is no pause.
const MIN_PAUSE: u64 = 5 * MILLISECOND;
/// Nobody waits longer than this for work that is still in flight when its turn ends.
const MAX_DRAINING: u64 = 250 * MILLISECOND;

/// What a job's processes on other GPUs, its companions, ask of the one on this GPU, so that the job
/// gets all its turns together.
#[derive(Clone, Copy, Debug, Default)]
pub struct Gang {
    pub has_companions: bool,
    /// The job has the turn on a GPU that comes before this one, whose order this one follows.
    pub is_called: bool,
    /// The last time that its work on another GPU was found late, or 0.
    pub late_at: u64,
    /// Its compute limit holds it back on another GPU.
    pub is_throttled: bool,
}

impl Gang {
    /// Each of the `companions` comes with whether its GPU is an earlier one.
    pub fn of(companions: &[(ShareStatus, bool)], now: u64) -> Self {
        let late =
            companions.iter().filter(|it| it.0.is(Flag::Late) && it.0.state_at(now).has_work());
        Self {
            has_companions: !companions.is_empty(),
            is_called: companions.iter().any(|it| it.1 && it.0.state_at(now) == TurnState::Holding),
            late_at: late.map(|it| it.0.seen_at).max().unwrap_or(0),
            is_throttled: companions.iter().any(|it| it.0.state_at(now) == TurnState::Throttled),
        }
    }
}

/// The state of a process's work in flight.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum InFlight {
    #[default]
    Drained,
    Moving,
    /// It is moving, but was queued while nobody waited, and is too much for another job to sit out.
    Backlogged,
    Stalled,
}

/// What a process knows of itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Need {
    /// It has work to submit, or is about to.
    pub has_work: bool,
    pub progress: InFlight,
    /// Its job has the turn on an earlier GPU: see [`Gang::is_called`].
    pub is_called: bool,
    pub is_late: bool,
    /// Its work is overrunning while its job is throttled on another GPU. If that wait counted against
    /// the limit here, the other GPU would wait longer for this one in turn, and so on.
    pub is_excused: bool,
}

#[derive(Clone, Debug)]
pub struct Decision {
    /// The process's new status, to be published before anybody is woken.
    pub status: ShareStatus,
    pub to_wake: Vec<Slot>,
    /// How long until the next poll, unless the process is woken or its need changes.
    pub poll_within: u64,
    pub window: Window,
    /// Another job is waiting, or the time counts against a limit.
    pub is_contended: bool,
    /// A job of higher priority is on the GPU, so long work should go in slices.
    pub is_outranked: bool,
    /// No other job has work, but for lower priorities, and there is no limit.
    pub is_sole_user: bool,
}

/// Decides what `me` does next. `others` are the other living processes of all jobs, read before `now`
/// was.
pub fn decide(me: &Member, others: &[Member], need: Need, now: u64) -> Decision {
    if me.status.is_withdrawn() {
        return withdrawal(me, others, now);
    }
    let is_met = |it: &&Member| it.job == me.job || take_turns(&it.status, &me.status);
    let others = || others.iter().filter(is_met);
    let mut rivals = JobState::all(others().chain([me]), now);
    let own =
        rivals.remove(rivals.iter().position(|it| it.id == me.job).expect("it is among them"));
    let mode = demand::mode(&own, &rivals);
    let mut contest = Contest { own, rivals, mode, now };
    contest.own.is_called |= need.is_called;

    let was = me.status.state_at(now);
    let has_busy_sibling = others().any(|it| it.job == me.job && it.status.is_in_contest(now));
    let was_in_contest = has_busy_sibling || me.status.is_in_contest(now);
    contest.own.follow_terms(&contest.rivals);
    if !was_in_contest {
        contest.own.enter_contest(&contest.rivals);
    }
    contest.own.forgive_old_debt(&contest.rivals);
    let has_paused = was == TurnState::Idle && now.saturating_sub(me.status.since) >= MIN_PAUSE;
    if has_paused && need.has_work && !was_in_contest {
        contest.own.begin_phase();
    }
    let state = contest.next_state(was, me.status.since, need);
    if was_in_contest && !has_busy_sibling && !is_in_contest(state, mode != Mode::Free) {
        contest.own.leave_contest(&contest.rivals);
    }

    let on_gpu = || others().filter(|it| it.status.state_at(now) >= TurnState::Running);
    let own_slices = usize::from(state >= TurnState::Running);
    let job_slices = own_slices + on_gpu().filter(|it| it.job == me.job).count();
    contest.own.account.slices = job_slices as f64 / (own_slices + on_gpu().count()).max(1) as f64;

    let status = contest.status(me.status, was, state, need);
    let to_wake = others().filter(contest.concerned(status, was)).map(|it| it.slot).collect();
    let is_limited = own.terms.compute_limit.is_some();
    let is_contended = is_limited
        || mode == Mode::Turns && contest.rivals.iter().any(|it| it.waits_since.is_some());
    let has_equal_work =
        |it: &JobState| it.terms.priority >= own.terms.priority && it.state.has_work();
    Decision {
        status,
        to_wake,
        poll_within: contest.poll_within(was, state, is_contended),
        window: demand::window(&own, &contest.rivals, mode),
        is_contended,
        is_outranked: demand::is_outranked(&own, &contest.rivals),
        is_sole_user: !is_limited && !contest.rivals.iter().any(has_equal_work),
    }
}

/// Whether two processes of different jobs have anything to settle.
fn take_turns(one: &ShareStatus, other: &ShareStatus) -> bool {
    let run_together =
        (one.overlaps() || other.overlaps()) && one.terms().priority == other.terms().priority;
    one.takes_turns() && other.takes_turns() && !run_together
}

fn withdrawal(me: &Member, others: &[Member], now: u64) -> Decision {
    let was_in_the_way = |it: &&Member| {
        me.status.state() != TurnState::Alone && it.status.state() == TurnState::Waiting
    };
    let mut status = me.status;
    let siblings = others.iter().filter(|it| it.job == me.job);
    status.account = JobState::all(siblings.chain([me]), now)[0].account;
    status.seen_at = now;
    status.set(Flag::InTurns, false);
    status.set(Flag::Busy, false);
    status.set_state(TurnState::Alone);
    let to_wake = others.iter().filter(was_in_the_way).map(|it| it.slot).collect();
    Decision {
        status,
        to_wake,
        poll_within: IDLE_POLL,
        window: Window::USUAL,
        is_contended: false,
        is_outranked: false,
        is_sole_user: true,
    }
}

/// Whether `other` has been silent for longer than it would be if it lived. Only then is its lock
/// worth a system call.
pub fn is_suspect(other: &Member, me: &Member, now: u64) -> bool {
    let most_silence = match other.status.state() {
        TurnState::Alone if other.job != me.job && other.status.takes_turns() => return true,
        TurnState::Alone | TurnState::Idle => LEASE,
        _ => BUSY_POLL + BUSY_POLL / 2,
    };
    now.checked_sub(other.status.seen_at).is_none_or(|silence| silence > most_silence)
}

struct Contest {
    own: JobState,
    rivals: Vec<JobState>,
    mode: Mode,
    now: u64,
}

impl Contest {
    fn next_state(&self, was: TurnState, since: u64, need: Need) -> TurnState {
        if self.mode != Mode::Turns {
            return match need.progress {
                _ if self.rivals.is_empty() => TurnState::Alone,
                InFlight::Drained if !need.has_work => TurnState::Idle,
                _ => TurnState::Running,
            };
        }
        let has_drained_too_long =
            was == TurnState::Draining && self.now.saturating_sub(since) > MAX_DRAINING;
        let may_hold =
            if self.own.state == TurnState::Holding { !self.must_yield() } else { self.is_next() };
        match need.progress {
            InFlight::Stalled => TurnState::Stalled,
            InFlight::Drained if !need.has_work => TurnState::Idle,
            _ if may_hold => TurnState::Holding,
            InFlight::Backlogged => TurnState::Stalled,
            InFlight::Moving if was == TurnState::Stalled || has_drained_too_long => {
                TurnState::Stalled
            }
            InFlight::Moving => TurnState::Draining,
            InFlight::Drained if self.own.is_over_limit() => TurnState::Throttled,
            InFlight::Drained => TurnState::Waiting,
        }
    }

    fn is_next(&self) -> bool {
        // A job that is draining gave up its turn for somebody, who must have it first.
        let goes_first =
            |it: &JobState| self.own.state == TurnState::Draining || self.ranks_before(it);
        !self.own.is_over_limit()
            && (!self.is_preempted() || self.own.is_starving(self.now))
            && !self.peers().any(|it| it.occupies)
            && !self.next_waiter(&self.own).is_some_and(goes_first)
    }

    fn must_yield(&self) -> bool {
        let (own, held) = (&self.own, self.now.saturating_sub(self.own.since));
        if own.is_boosted && held < BOOST_TURN {
            return false;
        }
        let is_due = |waiter: &JobState| {
            // Two jobs that alternate with the CPU would otherwise end their phases together, and leave
            // the GPU idle together.
            let phase = own.phase().min(waiter.phase());
            own.position() - waiter.position()
                > own.pass_for(MAX_LEAD + phase).min(1 << 126) as i128
        };
        own.is_over_limit() && held >= MAX_LEAD
            || self.is_preempted()
            || self.next_waiter(own).is_some_and(is_due)
            || self.peers().any(|it| it.state == TurnState::Holding && self.ranks_before(it))
    }

    fn peers(&self) -> impl Iterator<Item = &JobState> {
        self.rivals.iter().filter(|it| it.terms.priority == self.own.terms.priority)
    }

    fn is_preempted(&self) -> bool {
        self.rivals.iter().any(|it| it.terms.priority > self.own.terms.priority && it.claims_gpu())
    }

    /// The rival that is next among those with the priority of `like`.
    fn next_waiter(&self, like: &JobState) -> Option<&JobState> {
        let is_in_line =
            |it: &&JobState| it.terms.priority == like.terms.priority && it.waits_since.is_some();
        self.rivals.iter().filter(is_in_line).min_by_key(|it| self.rank(it))
    }

    fn ranks_before(&self, peer: &JobState) -> bool {
        self.rank(peer) < self.rank(&self.own)
    }

    /// Among peers, the job with the least rank goes first.
    fn rank(&self, job: &JobState) -> impl Ord + use<> {
        (if self.is_starving(job) { job.since } else { u64::MAX }, job.position(), job.id)
    }

    fn is_starving(&self, job: &JobState) -> bool {
        let is_above = |it: &JobState| it.terms.priority > job.terms.priority && it.claims_gpu();
        job.is_starving(self.now) && self.rivals.iter().chain([&self.own]).any(is_above)
    }

    fn status(
        &self,
        mut status: ShareStatus,
        was: TurnState,
        state: TurnState,
        need: Need,
    ) -> ShareStatus {
        let own = &self.own;
        (status.versioned_terms, status.account) = (own.versioned_terms, own.account);
        status.load = status.load_at(self.now);
        status.seen_at = self.now;
        status.set_state(state);
        status.set(Flag::InTurns, self.mode != Mode::Free);
        status.set(Flag::Busy, state == TurnState::Alone && need.progress != InFlight::Drained);
        status.set(Flag::Called, need.is_called);
        status.set(Flag::Late, need.is_late);
        status.set(Flag::Excused, need.is_excused);
        if state == TurnState::Holding && own.state == TurnState::Holding {
            status.since = own.since;
            status.set(Flag::Boosted, own.is_boosted);
        } else if state != was {
            status.since = self.now;
            status.set(Flag::Boosted, self.is_starving(own));
            status.account.turns =
                own.account.turns.saturating_add((state == TurnState::Holding).into());
        }
        status
    }

    /// Picks the processes that have something to learn from the ledger. It does not count on their
    /// having seen this one's last change, which may have crossed with their own.
    fn concerned(&self, own: ShareStatus, was: TurnState) -> impl Fn(&&Member) -> bool {
        let is_off_gpu = own.state() < TurnState::Draining;
        let has_left = is_off_gpu && was >= TurnState::Draining;
        let first = self
            .rivals
            .iter()
            .filter(|it| is_off_gpu && it.claims_gpu())
            .max_by_key(|it| (it.terms.priority, it.occupies));
        let next =
            first.filter(|it| !it.occupies).and_then(|it| self.next_waiter(it)).map(|it| it.id);
        let claims_gpu = matches!(own.state(), TurnState::Waiting | TurnState::Holding);
        let moves_slices = (own.state() >= TurnState::Running) != (was >= TurnState::Running);
        let is_below = |other: &Member| other.status.terms().priority < self.own.terms.priority;
        move |other| match (other.job == self.own.id, other.status.state()) {
            (false, TurnState::Alone) => true,
            (false, _) if self.mode != Mode::Free && !other.status.is_in_turns() => true,
            (false, TurnState::Running) => self.mode == Mode::Turns && moves_slices,
            (false, TurnState::Draining) if has_left && is_below(other) => true,
            (false, TurnState::Holding | TurnState::Draining) => {
                (own.state() == TurnState::Waiting || claims_gpu && is_below(other))
                    && other.status.seen_at <= own.since
            }
            (false, TurnState::Waiting) => {
                Some(other.job) == next || has_left && other.status.overlaps()
            }
            (true, TurnState::Waiting) => own.state() == TurnState::Holding,
            _ => false,
        }
    }

    fn poll_within(&self, was: TurnState, state: TurnState, is_contended: bool) -> u64 {
        match (state, self.own.terms.compute_limit) {
            (TurnState::Alone | TurnState::Idle, _) => IDLE_POLL,
            (TurnState::Waiting, _) if was != state => SECOND_POLL,
            (TurnState::Holding, _) if is_contended => CONTESTED_POLL,
            (TurnState::Throttled, Some(limit)) => {
                let repaid_in = (self.own.account.budget.unsigned_abs() as f64 / limit) as u64;
                repaid_in.clamp(50 * MICROSECOND, BUSY_POLL)
            }
            _ => BUSY_POLL,
        }
    }
}
