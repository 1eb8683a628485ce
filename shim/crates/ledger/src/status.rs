//! What a process tells the others about its job and its turn.

use bytemuck::{Pod, Zeroable};

use crate::terms::TermsUpdate;
use crate::usage::Totals;
use crate::{Area, Bounds, Identity, Part, Row, Slot, Terms, VersionedTerms};

/// Where a process stands with the GPU. A job's state is the greatest of its processes'.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TurnState {
    /// It has no work for the GPU.
    Idle,
    /// No other job that it could take turns with is present, and it has no compute limit.
    Alone,
    /// It has work, and is over its compute limit.
    Throttled,
    /// It has work, and it is another job's turn.
    Waiting,
    /// It has work, and needs no turn, since the driver's time slices give it no more than its share.
    Running,
    /// Its work in flight stopped moving or outlasted its turn. That is charged, and holds up nobody.
    Stalled,
    /// Its turn is over once its work in flight ends.
    Draining,
    /// It has the turn.
    Holding,
}

impl TurnState {
    const ALL: [Self; 8] = {
        use TurnState::*;
        [Idle, Alone, Throttled, Waiting, Running, Stalled, Draining, Holding]
    };

    pub fn has_work(self) -> bool {
        self > Self::Alone
    }

    pub fn name(self) -> &'static str {
        ["idle", "alone", "throttled", "waiting", "running", "stalled", "draining", "holding"]
            [self as usize]
    }
}

/// A job's running totals. Each of its processes carries forward the latest that any has written.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C, packed(8))]
pub struct Account {
    /// When the totals were right.
    pub(crate) at: u64,
    /// GPU time divided by its weight, as in stride scheduling. It means something only beside that of
    /// other jobs.
    pub(crate) pass: u128,
    /// The [`VersionedTerms::precedence`] under which `pass` was counted.
    pub(crate) precedence: u64,
    /// How far its pass was behind that of other jobs when it last ran out of work.
    pub(crate) owed: u128,
    /// GPU time that its compute limit still allows. It is negative while the job is over the limit.
    pub(crate) budget: i64,
    /// `used` at the end of its last pause, and the GPU time between that pause and the one before.
    pub(crate) used_before_phase: u64,
    pub(crate) last_phase: u64,
    /// Its part of the driver's time slices from `at` on, if it has work on the GPU.
    pub(crate) slices: f64,
    /// GPU time, which is sampled while the job takes no turns.
    pub used: u64,
    /// Time for which it had work and no turn.
    pub waited: u64,
    pub turns: u64,
}

/// A process's part in taking turns. The process rewrites it in its row at each poll.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct ShareStatus {
    pub(crate) versioned_terms: VersionedTerms,
    pub(crate) account: Account,
    /// When the process last polled the ledger.
    pub(crate) seen_at: u64,
    /// When its wait, its job's turn or its draining began.
    pub(crate) since: u64,
    /// The part of the time before `seen_at` for which it had work, with the latest counting most.
    pub(crate) load: f64,
    state: u32,
    flags: u32,
    /// The process's own launches, on all its GPUs.
    pub resident_launches: u64,
    pub native_launches: u64,
}

impl Part for ShareStatus {
    const AREA: Area = Area::STATUS;
}

#[derive(Clone, Copy)]
pub(crate) enum Flag {
    /// The process takes no turns with other jobs.
    TakesNoTurns = 1,
    /// Its job's turn on another GPU needs this one too.
    Called = 2,
    /// Its turn was granted so that it would not starve.
    Boosted = 4,
    /// Its work in flight may be waiting for its job's work on another GPU.
    Late = 8,
    /// It can no longer measure its work.
    Withdrawn = 16,
    /// Its work in flight is waiting for its job's work on another GPU, where the job is throttled.
    Excused = 32,
    /// It asks for turns even among jobs with equal terms.
    WantsTurns = 64,
    /// Its calls are measured, and may wait for turns.
    InTurns = 128,
    /// Its kernels run beside other processes', as under MPS, so it takes turns only with other priorities.
    Overlaps = 256,
    /// It is alone, and had work on the GPU when that was last sampled.
    Busy = 512,
}

impl ShareStatus {
    pub fn new(terms: Terms, takes_turns: bool, now: u64) -> Self {
        Self::under(VersionedTerms::opening(terms, now), takes_turns, now)
    }

    pub fn under(versioned_terms: VersionedTerms, takes_turns: bool, now: u64) -> Self {
        let mut status = Self { versioned_terms, seen_at: now, since: now, ..Self::zeroed() };
        status.set(Flag::TakesNoTurns, !takes_turns);
        status
    }

    pub fn terms(&self) -> Terms {
        self.versioned_terms.terms()
    }

    pub fn versioned_terms(&self) -> VersionedTerms {
        self.versioned_terms
    }

    /// Takes up those of the terms that outrank its own.
    pub fn adopt(&mut self, versioned_terms: VersionedTerms) {
        self.versioned_terms = self.versioned_terms.merged(versioned_terms);
    }

    /// Takes up what the node's policy says now, on a GPU of that size.
    pub fn bind(&mut self, bounds: Bounds, gpu_bytes: u64) {
        self.adopt(VersionedTerms::zeroed().within(bounds).on_gpu(gpu_bytes));
    }

    /// The state as it was last written. For another process's, use [`Self::state_at`].
    pub fn state(&self) -> TurnState {
        TurnState::ALL.get(self.state as usize).copied().unwrap_or(TurnState::Idle)
    }

    /// A process that has not renewed its lease counts as idle.
    pub fn state_at(&self, now: u64) -> TurnState {
        let is_fresh = now.checked_sub(self.seen_at).is_some_and(|age| age < crate::policy::LEASE);
        if is_fresh { self.state() } else { TurnState::Idle }
    }

    pub fn takes_turns(&self) -> bool {
        !self.is(Flag::TakesNoTurns)
    }

    /// Its job's totals at the process's last poll.
    pub fn account(&self) -> Account {
        self.account
    }

    /// Whether its calls are measured, and may wait. They are only while some job needs turns.
    pub fn is_in_turns(&self) -> bool {
        self.is(Flag::InTurns)
    }

    /// From here on the jobs on its GPU take turns, even if their terms are equal.
    pub fn ask_for_turns(&mut self) {
        self.set(Flag::WantsTurns, true);
    }

    /// From here on it takes no turns with jobs of its own priority.
    pub fn overlap(&mut self) {
        self.set(Flag::Overlaps, true);
    }

    pub fn overlaps(&self) -> bool {
        self.is(Flag::Overlaps)
    }

    pub fn has_terms_void_under_mps(&self) -> bool {
        self.overlaps() && self.terms().needs_attribution()
    }

    /// Goes on from what the job's earlier processes have used. A living one's account takes its place.
    pub fn resume_account(&mut self, Totals { gpu_time, waited, .. }: Totals) {
        self.account =
            Account { used: gpu_time, used_before_phase: gpu_time, waited, ..self.account };
    }

    /// From here on the process takes no turns, and keeps no compute limit.
    pub fn withdraw(&mut self) {
        self.set(Flag::TakesNoTurns, true);
        self.set(Flag::Withdrawn, true);
    }

    pub fn is_withdrawn(&self) -> bool {
        self.is(Flag::Withdrawn)
    }

    pub(crate) fn set_state(&mut self, state: TurnState) {
        self.state = state as u32;
    }

    pub(crate) fn is(&self, flag: Flag) -> bool {
        self.flags & flag as u32 != 0
    }

    pub(crate) fn set(&mut self, flag: Flag, is_on: bool) {
        self.flags = self.flags & !(flag as u32) | if is_on { flag as u32 } else { 0 };
    }
}

/// A process, as the policy sees it.
#[derive(Clone, Copy, Debug)]
pub struct Member {
    pub slot: Slot,
    pub job: u64,
    pub status: ShareStatus,
}

impl Member {
    /// The row's process, if the row is sound. Its terms include any update that it has yet to read.
    pub fn of(slot: Slot, row: &Row) -> Option<Self> {
        let (Identity { job, key, .. }, mut status) = (row.get()?, row.get::<ShareStatus>()?);
        if let Some(order) = row.get::<TermsUpdate>().filter(|order| order.key == key) {
            status.adopt(order.versioned_terms);
        }
        Some(Self { slot, job, status })
    }

    /// Takes up the terms of the job's other processes, where they outrank its own.
    pub fn adopt_terms(&mut self, members: &[Self]) {
        let siblings = members.iter().filter(|it| it.job == self.job);
        let contracts = siblings.map(|it| it.status.versioned_terms);
        self.status.versioned_terms =
            contracts.fold(self.status.versioned_terms, VersionedTerms::merged);
    }

    /// Gives it new terms, as `warpshim set` would.
    pub fn change_terms(&mut self, terms: Terms, now: u64) {
        self.status.versioned_terms = self.status.versioned_terms.changed(terms.into(), now);
    }
}
