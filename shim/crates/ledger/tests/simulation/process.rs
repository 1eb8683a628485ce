//! A simulated process: its program, its work on the GPU, and its part in the policy.

use std::collections::VecDeque;

use warpshim_ledger::policy::{self, InFlight, Need, Window};
use warpshim_ledger::{MICROSECOND, MILLISECOND, Member, ShareStatus, Terms, TurnState};

use softgpu_engine::Random;

// As in the library.
const GRACE: u64 = 200 * MICROSECOND;
const LONG_PAUSES: u32 = 3;
pub const STALL: u64 = 100 * MILLISECOND;
const BACKLOG: u64 = 16 * MILLISECOND;
/// The driver blocks a call behind so many launches.
const DRIVER_QUEUE: usize = 64;

pub const NEVER: u64 = u64::MAX;

/// Steps of `launches` launches, each followed by a wait and a pause on the CPU.
#[derive(Clone, Copy, Debug)]
pub struct Program {
    pub shortest: u64,
    pub longest: u64,
    pub launches: u64,
    pub pause: u64,
    /// Its launches are graphs, or kernels with PTX and many blocks.
    pub can_be_cut: bool,
}

impl Program {
    pub const IDLE: Self =
        Self { shortest: 1, longest: 1, launches: 0, pause: 0, can_be_cut: false };

    pub fn busy(length: u64) -> Self {
        Self { shortest: length, longest: length, launches: NEVER, ..Self::IDLE }
    }
}

pub struct Process {
    pub me: Member,
    /// What the others see, which lags behind.
    pub published: ShareStatus,
    pub program: Program,
    pub is_dead: bool,
    pub stopped_until: u64,
    /// Its oldest launch waits for something until then.
    pub stalled_until: u64,
    pub paused_until: u64,
    pub next_look: u64,
    /// What is left of each launch in flight.
    pub flight: VecDeque<u64>,
    pub gpu_time: u64,
    pub latencies: Vec<u64>,
    pub has_taken_turns: bool,
    launches_left: u64,
    /// What has yet to go of a launch that goes in slices.
    unsent: u64,
    is_outranked: bool,
    moved_at: u64,
    long_pauses: u32,
    need: Need,
    window: Window,
}

impl Process {
    pub fn new(slot: usize, job: u64, terms: Terms, program: Program, now: u64) -> Self {
        let status = ShareStatus::new(terms, true, now);
        Self {
            me: Member { slot, job, status },
            published: status,
            program,
            is_dead: false,
            stopped_until: 0,
            stalled_until: 0,
            paused_until: now,
            next_look: now,
            flight: VecDeque::new(),
            gpu_time: 0,
            latencies: Vec::new(),
            has_taken_turns: false,
            launches_left: program.launches,
            unsent: 0,
            is_outranked: false,
            moved_at: now,
            long_pauses: 0,
            need: Need::default(),
            window: Window::USUAL,
        }
    }

    pub fn state(&self) -> TurnState {
        self.me.status.state()
    }

    pub fn is_awake(&self, now: u64) -> bool {
        !self.is_dead && now >= self.stopped_until
    }

    pub fn is_on_gpu(&self, now: u64) -> bool {
        !self.is_dead && !self.flight.is_empty() && now >= self.stalled_until
    }

    pub fn wants_to_launch(&self, now: u64) -> bool {
        self.launches_left > 0 && now >= self.paused_until
    }

    pub fn launch(&mut self, random: &mut Random, now: u64) {
        while self.wants_to_launch(now) && self.has_room() {
            if self.flight.is_empty() {
                self.moved_at = now;
            }
            if self.unsent == 0 {
                self.unsent = random.within(self.program.shortest, self.program.longest);
            }
            let most =
                if self.is_outranked && self.program.can_be_cut { Window::SLICE } else { NEVER };
            self.flight.push_back(self.unsent.min(most));
            self.unsent = self.unsent.saturating_sub(most);
            self.launches_left -= u64::from(self.unsent == 0);
        }
    }

    fn may_queue(&self) -> bool {
        self.me.status.is_in_turns()
            && matches!(self.state(), TurnState::Holding | TurnState::Running)
    }

    fn has_room(&self) -> bool {
        let is_admitted =
            || self.may_queue() && self.flight.iter().sum::<u64>() < self.window.stream;
        self.flight.len() < DRIVER_QUEUE && (!self.me.status.is_in_turns() || is_admitted())
    }

    /// The GPU has given it `time`, up to `now`.
    pub fn run(&mut self, time: u64, now: u64) {
        self.gpu_time += time;
        self.flight[0] = self.flight[0].saturating_sub(time);
        if self.flight[0] > 0 {
            return;
        }
        self.flight.pop_front();
        self.moved_at = now;
        if self.flight.is_empty() && self.launches_left == 0 {
            self.latencies.push(now - self.paused_until);
            (self.launches_left, self.paused_until) =
                (self.program.launches, now + self.program.pause);
            self.long_pauses = if self.program.pause > GRACE { self.long_pauses + 1 } else { 0 };
        }
    }

    /// The GPU time after which its window has room again.
    pub fn room_in(&self) -> Option<u64> {
        let excess = self.flight.iter().sum::<u64>().checked_sub(self.window.stream)?;
        Some(excess + 1).filter(|_| self.is_outranked && self.may_queue())
    }

    pub fn has_news(&self, now: u64) -> bool {
        self.need(now) != self.need
    }

    pub fn look(&mut self, others: &[Member], now: u64) -> Vec<usize> {
        self.need = self.need(now);
        let decision = policy::decide(&self.me, others, self.need, now);
        (self.me.status, self.window) = (decision.status, decision.window);
        self.is_outranked = decision.is_outranked;
        self.has_taken_turns |= decision.status.is_in_turns();
        self.next_look = now + decision.poll_within;
        decision.to_wake
    }

    /// When something next changes by itself, apart from the GPU's progress.
    pub fn next_event(&self, now: u64) -> u64 {
        let own = [self.next_look, self.paused_until, self.moved_at + GRACE, self.moved_at + STALL];
        let own = own.into_iter().filter(|_| self.is_awake(now));
        let all = own.chain([self.stopped_until, self.stalled_until]);
        all.filter(|&time| time > now && !self.is_dead).min().unwrap_or(NEVER)
    }

    fn need(&self, now: u64) -> Need {
        let lingers = self.long_pauses <= LONG_PAUSES && now < self.moved_at + GRACE;
        let is_in_grace = self.may_queue() && (!self.flight.is_empty() || lingers);
        let progress = match now - self.moved_at {
            _ if self.flight.is_empty() => InFlight::Drained,
            STALL.. => InFlight::Stalled,
            _ if self.flight.iter().rev().skip(1).sum::<u64>() > BACKLOG => InFlight::Backlogged,
            _ => InFlight::Moving,
        };
        Need { has_work: self.wants_to_launch(now) || is_in_grace, progress, ..Need::default() }
    }
}
