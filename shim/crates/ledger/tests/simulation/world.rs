//! One GPU and its processes, in virtual time. Those with work in flight share the GPU equally, as the
//! driver's time slices would have it.

use warpshim_ledger::{MICROSECOND, Member, SECOND, Terms, TurnState, policy};

use crate::process::{NEVER, Process, Program};
use softgpu_engine::Random;

/// From a decision until others can read it. Two that fall within this do not see each other.
const PUBLISHING: u64 = 10 * MICROSECOND;
/// From a wake-up, or the end of some work, until the process polls.
const WAKING: (u64, u64) = (20 * MICROSECOND, 80 * MICROSECOND);

/// A decision on its way to the ledger.
struct Letter {
    due: u64,
    from: Member,
    to_wake: Vec<usize>,
}

pub struct World {
    pub now: u64,
    pub random: Random,
    /// By slot. Slots are not reused.
    pub processes: Vec<Process>,
    /// The slots that have a row.
    entries: Vec<usize>,
    letters: Vec<Letter>,
    /// The longest time for which the GPU was idle though a process was waiting.
    pub longest_waste: u64,
    waste: u64,
    /// Time for which two jobs of one priority were on the GPU, neither of them stalled, stopped or alone.
    pub overlap: u64,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let (processes, entries, letters) = Default::default();
        let random = Random::new(seed);
        Self {
            now: SECOND,
            random,
            processes,
            entries,
            letters,
            longest_waste: 0,
            waste: 0,
            overlap: 0,
        }
    }

    pub fn arrive(&mut self, job: u64, terms: Terms, program: Program) -> usize {
        let slot = self.processes.len();
        self.processes.push(Process::new(slot, job, terms, program, self.now));
        self.entries.push(slot);
        slot
    }

    /// With the default terms, and `--share on`.
    pub fn arrive_for_turns(&mut self, job: u64, program: Program) -> usize {
        let slot = self.arrive(job, Terms::default(), program);
        self.processes[slot].me.status.ask_for_turns();
        slot
    }

    /// Gives the part of that time for which each of the processes had the GPU.
    pub fn measure(&mut self, slots: &[usize], time: u64) -> Vec<f64> {
        let before: Vec<_> = slots.iter().map(|&slot| self.processes[slot].gpu_time).collect();
        self.run_for(time);
        let part = |(&slot, before): (&usize, u64)| {
            (self.processes[slot].gpu_time - before) as f64 / time as f64
        };
        slots.iter().zip(before).map(part).collect()
    }

    pub fn run_for(&mut self, time: u64) {
        let end = self.now + time;
        while self.now < end {
            self.deliver();
            self.entries.clone().into_iter().for_each(|slot| self.act(slot));
            self.advance(end);
        }
    }

    fn deliver(&mut self) {
        let due: Vec<_> = self.letters.extract_if(.., |it| it.due <= self.now).collect();
        for Letter { from, to_wake, .. } in due {
            if self.processes[from.slot].is_awake(self.now) {
                self.processes[from.slot].published = from.status;
                to_wake.into_iter().for_each(|slot| self.wake(slot));
            }
        }
    }

    fn wake(&mut self, slot: usize) {
        let time = self.now + self.random.within(WAKING.0, WAKING.1);
        let next_look = &mut self.processes[slot].next_look;
        *next_look = time.min(*next_look);
    }

    fn act(&mut self, slot: usize) {
        let (now, me) = (self.now, self.processes[slot].me);
        if !self.processes[slot].is_awake(now) {
            return;
        }
        if now >= self.processes[slot].next_look {
            let row = |it: &Process| Member { status: it.published, ..it.me };
            let is_found_dead = |it: &Process| it.is_dead && policy::is_suspect(&row(it), &me, now);
            self.entries.retain(|&other| !is_found_dead(&self.processes[other]));
            let others = self.entries.iter().filter(|&&other| other != slot);
            let others: Vec<_> = others.map(|&other| row(&self.processes[other])).collect();
            let to_wake = self.processes[slot].look(&others, now);
            self.letters.push(Letter {
                due: now + PUBLISHING,
                from: self.processes[slot].me,
                to_wake,
            });
        }
        self.processes[slot].launch(&mut self.random, now);
        if self.processes[slot].has_news(now) {
            self.wake(slot);
        }
    }

    fn advance(&mut self, end: u64) {
        let now = self.now;
        let entries = || self.entries.iter().map(|&slot| &self.processes[slot]);
        let running: Vec<_> = entries().filter(|it| it.is_on_gpu(now)).collect();
        let slices = running.len() as u64;
        let completions =
            running.iter().map(|it| now + it.flight[0].min(it.room_in().unwrap_or(NEVER)) * slices);
        let events =
            entries().map(|it| it.next_event(now)).chain(self.letters.iter().map(|it| it.due));
        let time = events.chain(completions).min().unwrap_or(NEVER).min(end) - now;

        let is_kept_waiting = |it: &Process| it.is_awake(now) && it.state() == TurnState::Waiting;
        self.waste =
            if slices == 0 && entries().any(is_kept_waiting) { self.waste + time } else { 0 };
        self.longest_waste = self.longest_waste.max(self.waste);
        let are_peers = |one: &Process, other: &Process| {
            one.me.job != other.me.job
                && one.me.status.terms().priority == other.me.status.terms().priority
        };
        let mut in_turn =
            running.iter().filter(|it| it.is_awake(now) && it.state() >= TurnState::Draining);
        if in_turn.next().is_some_and(|first| in_turn.any(|it| are_peers(it, first))) {
            self.overlap += time;
        }

        self.now += time;
        for slot in Vec::from_iter(running.iter().map(|it| it.me.slot)) {
            self.processes[slot].run(time / slices, self.now);
        }
    }
}
