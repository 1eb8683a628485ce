//! How jobs that do not fit together take turns in a GPU's memory.
//!
//! A process that lacks room joins a queue. The first in it asks one process of another job at a time
//! to swap out, and then keeps the room for a quantum that is long beside what the move took.

use std::cmp::Reverse;

use bytemuck::{Pod, Zeroable};

use crate::presence::{Presence, Stage};
use crate::{Area, LedgerEntry, MILLISECOND, Member, Part, SECOND, Slot, Terms};

/// A process that has not written its part for this long is stopped, and is passed over.
pub const LEASE: u64 = 3 * SECOND;
/// A quantum is this many times as long as the move before it.
const QUANTUM_PER_MOVE: u64 = 10;
const SHORTEST_QUANTUM: u64 = 20 * MILLISECOND;
const LONGEST_QUANTUM: u64 = 600 * SECOND;
/// A job swaps out for a lower priority once it has made no call for this long, or the other starves.
const IDLE: u64 = 200 * MILLISECOND;
const STARVING: u64 = 60 * SECOND;

/// What a process with `WARPSHIM_SWAP=on` tells the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Swap {
    pub seen_at: u64,
    /// Bytes on the GPU that could leave, and those that it is about to take.
    pub movable: u64,
    /// The part of `movable` that was swapped out to here from another GPU.
    pub from_peers: u64,
    pub quantum_ends: u64,
    /// It has failed to swap out, and is not to be asked again before this.
    pub stuck_until: u64,
    /// The time that it had spent moving out by `moving_since`, which is 0 unless it still is.
    moving: u64,
    moving_since: u64,
    /// When it joined the queue, or 0.
    pub queued_since: u64,
    /// Bytes that it has yet to take.
    pub wanted: u64,
    /// One more than the slot that it is asking, or 0.
    asked: u64,
}

impl Part for Swap {
    const AREA: Area = Area::SWAP;
}

impl Swap {
    pub fn set_moving(&mut self, is_moving: bool, now: u64) {
        (self.moving, self.moving_since) = (self.time_moving(now), if is_moving { now } else { 0 });
    }

    /// All the time that it has spent moving out. One that is stopped in mid-move adds little.
    pub fn time_moving(&self, now: u64) -> u64 {
        let since = if self.moving_since == 0 { now } else { self.moving_since };
        self.moving.saturating_add(now.saturating_sub(since).min(SECOND))
    }

    pub fn ask(&mut self, slot: Option<Slot>) {
        self.asked = slot.map_or(0, |slot| slot as u64 + 1);
    }
}

/// A process that swaps.
#[derive(Clone, Copy, Debug)]
pub struct Tenant {
    pub slot: Slot,
    pub job: u64,
    pub terms: Terms,
    pub swap: Swap,
}

/// The running tenants of a GPU at one moment, as one of them sees them.
pub struct Tenants {
    own: Tenant,
    others: Vec<Tenant>,
    now: u64,
}

impl Tenants {
    pub fn read(entry: &LedgerEntry, terms: Terms, swap: Swap) -> Self {
        let own = Tenant { slot: entry.slot(), job: entry.job(), terms, swap };
        let tenant = |(slot, row)| {
            let Member { job, status, .. } = Member::of(slot, row)?;
            let tenant = Tenant { slot, job, terms: status.terms(), swap: row.get()? };
            // A suspended process may be asking for the room to come back in.
            let is_there =
                Presence::of(row).stage() == Stage::OnGpu || tenant.swap.queued_since != 0;
            (slot != own.slot && is_there && entry.is_alive(slot)).then_some(tenant)
        };
        let others = entry.rows().iter().enumerate().filter_map(tenant).collect();
        Self::new(own, others, crate::now())
    }

    fn new(own: Tenant, mut others: Vec<Tenant>, now: u64) -> Self {
        others.retain(|it| now.checked_sub(it.swap.seen_at).is_some_and(|age| age < LEASE));
        Self { own, others, now }
    }

    fn all(&self) -> impl Iterator<Item = &Tenant> {
        self.others.iter().chain([&self.own])
    }

    /// What is left of a job's quantum, which all its processes share.
    pub fn quantum_left(&self, job: u64) -> u64 {
        let left = self.all().filter(|it| it.job == job).map(|it| it.swap.quantum_ends);
        left.map(|end| end.saturating_sub(self.now))
            .filter(|&it| it <= LONGEST_QUANTUM)
            .fold(0, u64::max)
    }

    /// A job within its quantum goes first, or it would spend the quantum behind those who wait for its
    /// end.
    fn first_in_queue(&self) -> Option<&Tenant> {
        self.all().filter(|it| it.swap.queued_since != 0).min_by_key(|it| {
            let priority = (!self.is_starving(it)).then_some(Reverse(it.terms.priority));
            (priority, self.quantum_left(it.job) == 0, it.swap.queued_since, it.slot)
        })
    }

    fn is_starving(&self, tenant: &Tenant) -> bool {
        self.now.saturating_sub(tenant.swap.queued_since) >= STARVING
    }

    pub fn is_first_in_queue(&self) -> bool {
        self.first_in_queue().is_some_and(|first| first.slot == self.own.slot)
    }

    pub fn in_slot(&self, slot: Slot) -> Option<&Tenant> {
        self.others.iter().find(|it| it.slot == slot)
    }

    fn of_other_jobs(&self) -> impl Iterator<Item = &Tenant> {
        self.others.iter().filter(|it| it.job != self.own.job)
    }

    /// The bytes that other jobs could give up, and those that this job has swapped out to here from
    /// other GPUs.
    pub fn movable(&self) -> u64 {
        let leaving =
            |it: &Tenant| if it.job == self.own.job { it.swap.from_peers } else { it.swap.movable };
        self.all().map(leaving).fold(0, u64::saturating_add)
    }

    /// The process to ask: of the lowest priority, the one that can swap out soonest. One that is in
    /// the queue comes last, since its memory would only have to come back.
    pub fn victim(&self) -> Option<&Tenant> {
        let can = |it: &&Tenant| {
            it.swap.movable > 0
                && !(1..=LEASE * 2).contains(&it.swap.stuck_until.wrapping_sub(self.now))
        };
        self.of_other_jobs().filter(can).min_by_key(|it| {
            let Swap { queued_since, quantum_ends, .. } = it.swap;
            (it.terms.priority, self.quantum_left(it.job), queued_since != 0, quantum_ends, it.slot)
        })
    }

    /// The first in the queue, if it is asking this process to swap out.
    pub fn requester(&self) -> Option<&Tenant> {
        self.first_in_queue().filter(|first| first.swap.asked == self.own.slot as u64 + 1)
    }

    /// `idle` is how long this process has made no call.
    pub fn must_swap_out_for(&self, requester: &Tenant, idle: u64) -> bool {
        let (theirs, ours) = (requester.terms.priority, self.own.terms.priority);
        let is_due = theirs == ours || idle >= IDLE || self.is_starving(requester);
        theirs > ours || (self.quantum_left(self.own.job) == 0 && is_due)
    }

    /// When this process's quantum ends, now that moves which took `cost` have made room for it.
    pub fn quantum_after(&self, cost: u64) -> u64 {
        let lightest = self.all().map(|it| it.terms.weight).fold(f64::MAX, f64::min);
        let quantum = cost.saturating_mul(QUANTUM_PER_MOVE).max(SHORTEST_QUANTUM);
        let weighted = (quantum as f64 * (self.own.terms.weight / lightest)) as u64;
        self.now + weighted.saturating_add(self.quantum_left(self.own.job)).min(LONGEST_QUANTUM)
    }
}

#[cfg(test)]
mod tests {
    use warpshim_common::Priority;

    use super::*;

    const NOW: u64 = 1000 * SECOND;

    /// Each is its own job, and holds some memory.
    fn tenants<const N: usize>() -> [Tenant; N] {
        let swap = Swap { seen_at: NOW, movable: 1, ..Swap::default() };
        std::array::from_fn(|slot| Tenant { slot, job: slot as u64, terms: Terms::default(), swap })
    }

    fn seen_by(own: usize, all: &[Tenant]) -> Tenants {
        Tenants::new(all[own], all.iter().copied().filter(|it| it.slot != own).collect(), NOW)
    }

    #[test]
    fn the_queue_goes_by_priority_then_quantum_then_arrival_and_nobody_starves() {
        let mut all = tenants::<4>();
        (0..4).for_each(|it| all[it].swap.queued_since = NOW - 4 + it as u64);
        let first = |all: &[Tenant]| {
            (0..4).filter(|&it| seen_by(it, all).is_first_in_queue()).collect::<Vec<_>>()
        };
        assert_eq!(first(&all), [0]);
        all[2].swap.quantum_ends = NOW + 1;
        assert_eq!(first(&all), [2]);
        all[3].terms.priority = Priority::High;
        assert_eq!(first(&all), [3]);
        all[1].swap.queued_since = NOW - STARVING;
        assert_eq!(first(&all), [1]);
    }

    #[test]
    fn only_a_running_process_of_another_job_that_can_move_is_asked() {
        let mut all = tenants::<7>();
        all[1].job = 0;
        all[2].swap.movable = 0;
        all[3].swap.seen_at = NOW - LEASE;
        all[4].swap.stuck_until = NOW + SECOND;
        all[5].swap.quantum_ends = NOW + SECOND;
        let asked = |all: &[Tenant]| seen_by(0, all).victim().map(|it| it.slot);
        assert_eq!([asked(&all), asked(&all[..6]), asked(&all[..5])], [Some(6), Some(5), None]);
    }

    #[test]
    fn a_quantum_ends_early_only_for_a_higher_priority() {
        let gives_way = |priority, quantum_ends, idle| {
            let mut all = tenants::<2>();
            all[0].swap.quantum_ends = quantum_ends;
            (all[1].terms.priority, all[1].swap.queued_since) = (priority, NOW);
            all[1].swap.ask(Some(0));
            let tenants = seen_by(0, &all);
            tenants.must_swap_out_for(tenants.requester().unwrap(), idle)
        };
        assert!(gives_way(Priority::High, NOW + 1, 0));
        assert!(!gives_way(Priority::Normal, NOW + 1, IDLE) && gives_way(Priority::Normal, NOW, 0));
        assert!(!gives_way(Priority::Low, NOW, 0) && gives_way(Priority::Low, NOW, IDLE));
        assert!(
            gives_way(Priority::Normal, u64::MAX, 0),
            "a quantum past all bounds is no quantum"
        );
    }

    #[test]
    fn moving_takes_under_a_tenth_of_the_time_and_stays_follow_the_weights() {
        let mut all = tenants::<2>();
        all[1].terms.weight = 3.0;
        for cost in [1, 50 * MILLISECOND, 8 * SECOND] {
            let [light, heavy] = [0, 1].map(|it| seen_by(it, &all).quantum_after(cost) - NOW);
            assert!(cost * 10 < cost + light && heavy == 3 * light);
        }
    }
}
