//! Whether a process is on its GPU or suspended, and the line in which processes wait for memory.
//!
//! The line goes by priority, and then by arrival. Whoever is in it may ask one process of a lower priority at
//! a time to suspend itself, if that has offered to.

use std::cmp::Reverse;

use bytemuck::{Pod, Zeroable};
use warpshim_common::Priority;

use crate::memory::held_in;
use crate::swap::LEASE;
use crate::{Area, Identity, Job, LedgerEntry, Member, Part, Row, Slot};

/// A job's is the greatest of its processes'.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// It is suspended until its next call.
    Asleep,
    /// It is suspended until `warpshim resume`.
    Held,
    OnGpu,
    Resuming,
    Suspending,
}

impl Stage {
    const ALL: [Self; 5] =
        [Self::Asleep, Self::Held, Self::OnGpu, Self::Resuming, Self::Suspending];

    pub fn is_suspended(self) -> bool {
        self < Self::OnGpu
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Presence {
    /// One more than the stage's number, so that a part which was never written means the GPU.
    stage: u64,
    /// What it needs on this GPU to resume, with the driver's overhead.
    pub bytes: u64,
    /// From when on it gives way to a higher priority, or 0 if it never does.
    pub yields_from: u64,
    /// Not 0 once the program has made a context here, and not only the library one for peer memory.
    pub is_home: u64,
    pub want: Want,
}

/// A place in the line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Want {
    pub since: u64,
    /// When it was last written, or 0 for a process that is not waiting.
    pub seen_at: u64,
    pub bytes: u64,
    /// One more than the slot that it is asking, or 0.
    asked: u32,
    /// It may wait for ever and has no room in sight, so it holds up nobody.
    lets_pass: u32,
}

impl Part for Presence {
    const AREA: Area = Area::PRESENCE;
}

impl Presence {
    pub fn of(row: &Row) -> Self {
        row.get().unwrap_or_default()
    }

    pub fn stage(&self) -> Stage {
        Stage::ALL.get((self.stage as usize).wrapping_sub(1)).copied().unwrap_or(Stage::OnGpu)
    }

    pub fn set_stage(&mut self, stage: Stage) {
        self.stage = stage as u64 + 1;
    }

    fn is_waiting(&self, now: u64) -> bool {
        self.want.seen_at != 0 && is_fresh(self.want.seen_at, now)
    }
}

impl Want {
    pub fn new(since: u64, bytes: u64, asked: Option<Slot>, lets_pass: bool) -> Self {
        let asked = asked.map_or(0, |slot| slot as u32 + 1);
        Self { since, seen_at: crate::now(), bytes, asked, lets_pass: lets_pass.into() }
    }
}

fn is_fresh(seen_at: u64, now: u64) -> bool {
    now.checked_sub(seen_at).is_some_and(|age| age < LEASE)
}

impl Job {
    fn presences(&self) -> impl Iterator<Item = Presence> {
        self.rows.iter().map(|(_, row)| Presence::of(row))
    }

    pub fn stage(&self) -> Stage {
        self.presences().map(|it| it.stage()).max().unwrap_or(Stage::OnGpu)
    }

    pub fn waits_for_memory(&self) -> bool {
        self.presences().any(|it| it.is_waiting(crate::now()))
    }

    /// What its suspended processes need to resume.
    pub fn suspended_bytes(&self) -> u64 {
        let suspended = self.presences().filter(|it| it.stage().is_suspended());
        suspended.map(|it| it.bytes).fold(0, u64::saturating_add)
    }
}

#[derive(Clone, Copy)]
pub struct Occupant {
    pub slot: Slot,
    pub identity: Identity,
    priority: Priority,
    /// What it has allocated, wherever that is now.
    allocated: u64,
    /// It is not stopped.
    is_running: bool,
    pub presence: Presence,
}

impl Occupant {
    pub fn is_on_gpu(&self) -> bool {
        !self.presence.stage().is_suspended()
    }

    fn place(&self) -> impl Ord {
        (Reverse(self.priority), self.presence.want.since, self.slot)
    }
}

/// The living processes of a GPU at one moment, as one of them sees them.
pub struct Occupants {
    own: Occupant,
    pub others: Vec<Occupant>,
    now: u64,
}

impl Occupants {
    pub fn read(entry: &LedgerEntry) -> Option<Self> {
        let (rows, own, now) = (entry.rows(), entry.slot(), crate::now());
        let occupant = |(slot, row): (Slot, &Row)| {
            let Member { status, .. } = Member::of(slot, row).filter(|_| entry.is_alive(slot))?;
            Some(Occupant {
                slot,
                identity: row.get()?,
                priority: status.terms().priority,
                allocated: held_in(row),
                is_running: is_fresh(status.seen_at, now),
                presence: Presence::of(row),
            })
        };
        let mut others = Vec::from_iter(rows.iter().enumerate().filter_map(occupant));
        let own = others.remove(others.iter().position(|it| it.slot == own)?);
        Some(Self { own, others, now })
    }

    fn waiting(&self) -> impl Iterator<Item = &Occupant> {
        self.others.iter().filter(|it| it.presence.is_waiting(self.now))
    }

    /// For a process that has published its place.
    pub fn is_first(&self) -> bool {
        self.waiting().all(|it| it.presence.want.lets_pass != 0 || it.place() > self.own.place())
    }

    /// What processes that are resuming may have yet to take.
    pub fn arriving(&self) -> u64 {
        needed_to_arrive(self.others.iter())
    }

    /// The same without those that are stopped, for which there is no waiting.
    pub fn arriving_now(&self) -> u64 {
        needed_to_arrive(self.others.iter().filter(|it| it.is_running))
    }

    /// What the job's sleeping processes will take when they are called.
    pub fn needed_by_siblings(&self) -> u64 {
        let siblings = self.others.iter().filter(|it| it.identity.job == self.own.identity.job);
        let asleep = siblings.filter(|it| it.presence.stage() == Stage::Asleep);
        asleep.map(|it| it.presence.bytes).fold(0, u64::saturating_add)
    }

    /// Whether free memory is meant for another process.
    pub fn is_room_claimed(&self) -> bool {
        self.arriving() > 0 || self.waiting().any(|it| it.presence.want.lets_pass == 0)
    }

    /// How many others are on the GPU, each with the driver's overhead.
    pub fn count_on_gpu(&self) -> u64 {
        self.others.iter().filter(|it| it.is_on_gpu()).count() as u64
    }

    /// What the others on the GPU have allocated, without the driver's overhead.
    pub fn held_by_others(&self) -> u64 {
        held_by(self.others.iter())
    }

    /// The most that this process could get if all the others left.
    pub fn most_room(&self) -> u64 {
        self.own.identity.gpu_bytes.saturating_sub(held_by([&self.own].into_iter()))
    }

    /// The process to ask: of the lowest priority, the one that holds most. Nobody is asked in vain.
    pub fn victim(&self, wanted: u64) -> Option<&Occupant> {
        let (willing, staying): (Vec<_>, Vec<_>) = self.others.iter().partition(|it| {
            it.priority < self.own.priority
                && it.identity.job != self.own.identity.job
                && it.is_running
                && it.is_on_gpu()
                && (1..=self.now).contains(&it.presence.yields_from)
        });
        let could_fit = wanted <= self.most_room().saturating_sub(held_by(staying.into_iter()));
        let order = |it: &&Occupant| (it.priority, Reverse(it.allocated), it.slot);
        willing.into_iter().min_by_key(order).filter(|_| could_fit)
    }

    /// Whether a higher priority is asking this process to give way.
    pub fn is_asked(&self) -> bool {
        self.waiting().any(|it| {
            it.presence.want.asked == self.own.slot as u32 + 1 && it.priority > self.own.priority
        })
    }

    pub fn is_job_held(&self) -> bool {
        let mut siblings = self.others.iter().filter(|it| it.identity.job == self.own.identity.job);
        siblings.any(|it| it.presence.stage() == Stage::Held)
    }
}

fn needed_to_arrive<'a>(occupants: impl Iterator<Item = &'a Occupant>) -> u64 {
    let resuming = occupants.filter(|it| it.presence.stage() == Stage::Resuming);
    resuming.map(|it| it.presence.bytes).fold(0, u64::saturating_add)
}

fn held_by<'a>(occupants: impl Iterator<Item = &'a Occupant>) -> u64 {
    occupants.filter(|it| it.is_on_gpu()).map(|it| it.allocated).fold(0, u64::saturating_add)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::SECOND;

    const NOW: u64 = 1000 * SECOND;

    /// Each is its own job, holds a fifth of the GPU, and would give way.
    fn occupants<const N: usize>(priorities: [Priority; N]) -> [Occupant; N] {
        std::array::from_fn(|slot| Occupant {
            slot,
            identity: Identity::named(&slot.to_string()).on_gpu("", 100),
            priority: priorities[slot],
            allocated: 20,
            is_running: true,
            presence: Presence { yields_from: 1, ..Presence::default() },
        })
    }

    fn seen_by(own: usize, all: &[Occupant]) -> Occupants {
        let others = all.iter().copied().filter(|it| it.slot != own).collect();
        Occupants { own: all[own], others, now: NOW }
    }

    #[test]
    fn the_line_goes_by_priority_then_arrival_and_passes_the_stopped_and_the_hopeless() {
        let mut all = occupants([Priority::Normal; 3]);
        (0..3).for_each(|it| {
            all[it].presence.want = Want { since: it as u64, seen_at: NOW, ..Want::default() }
        });
        let first =
            |all: &[Occupant]| Vec::from_iter((0..3).filter(|&it| seen_by(it, all).is_first()));
        assert_eq!(first(&all), [0]);
        all[2].priority = Priority::High;
        assert_eq!(first(&all), [2]);
        all[2].presence.want.lets_pass = 1;
        assert_eq!(first(&all), [0, 2]);
        all[0].presence.want.seen_at = NOW - LEASE;
        assert_eq!(first(&all), [0, 1, 2]);
    }

    #[test]
    fn only_a_willing_lower_priority_is_asked_and_only_if_that_could_make_room() {
        use Priority::*;
        let mut all = occupants([High, High, Normal, Low]);
        let asked = |all: &[Occupant], wanted| seen_by(0, all).victim(wanted).map(|it| it.slot);
        assert_eq!([asked(&all, 60), asked(&all, 61)], [Some(3), None]);
        all[3].presence.set_stage(Stage::Asleep);
        assert_eq!(asked(&all, 60), Some(2));
        all[2].presence.yields_from = NOW + 1;
        assert_eq!(asked(&all, 1), None);
    }
}
