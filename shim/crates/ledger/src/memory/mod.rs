//! A job's memory limit, kept across its processes without a lock.
//!
//! Each process publishes the least and the most that it may hold. To take more it first raises its
//! most, and then reads the other rows, so of two that ask at once at least one sees the other. The
//! later requester steps back. A process that is stopped keeps its most, and one that is killed nothing.
//!
//! Without a limit there is nothing to ask for, so a process may publish an unbounded range, and what it
//! holds only a few times a second.

mod pace;
mod quota;
#[cfg(test)]
mod tests;

use bytemuck::{Pod, Zeroable};

pub use quota::{MemoryQuota, Usage};

use crate::presence::Presence;
use crate::{Area, Identity, Job, LedgerEntry, Part, Row, SECOND, Slot};

/// A running process narrows its range well within this time.
const STALE: u64 = SECOND;

/// What a process holds on the GPU, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct MemoryRange {
    /// The bytes held when this was written. Since then they may have moved between `least` and `most`.
    held: u64,
    least: u64,
    most: u64,
    written_at: u64,
    /// When it began to ask for its most, or 0 if it has been granted.
    asked_at: u64,
}

impl Part for MemoryRange {
    const AREA: Area = Area::MEMORY;
}

impl MemoryRange {
    fn exactly(held: u64, now: u64) -> Self {
        Self { held, least: held, most: held, written_at: now, asked_at: 0 }
    }

    fn is_unbounded(&self) -> bool {
        self.most == u64::MAX && self.asked_at == 0
    }

    /// Whether waiting may lower its most.
    fn may_yield(&self, now: u64) -> bool {
        self.least < self.most && now.saturating_sub(self.written_at) < STALE
    }
}

impl Job {
    /// What its processes hold on this GPU, in bytes.
    pub fn memory(&self) -> u64 {
        let on_gpu = self.rows.iter().filter(|(_, row)| !Presence::of(row).stage().is_suspended());
        sum(on_gpu.map(|(_, row)| held_in(row)))
    }
}

/// What the row's process has allocated, which counts against its limit even while it is suspended.
pub(crate) fn held_in(row: &Row) -> u64 {
    row.get::<MemoryRange>().map_or(0, |it| it.held)
}

impl LedgerEntry {
    /// What the job's other processes have published that they hold, in bytes.
    pub fn siblings_memory(&self) -> u64 {
        let (own, rows) = (self.slot(), self.rows());
        let is_sibling = |&(slot, row): &(Slot, &Row)| {
            slot != own
                && row.get::<Identity>().is_some_and(|it| it.job == self.job())
                && self.is_alive(slot)
        };
        let siblings = rows.iter().enumerate().filter(is_sibling);
        sum(siblings.map(|(_, row)| held_in(row)))
    }
}

/// Another process of the same job.
#[derive(Clone, Copy, Debug)]
struct Sibling {
    slot: Slot,
    memory: MemoryRange,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fit {
    /// It fits with this much to spare, whatever the siblings do.
    Fits(u64),
    /// It fits if siblings narrow their ranges or step back. One of them may have asked first.
    Contested {
        is_behind: bool,
    },
    TooMuch,
}

/// Whether a process may hold `bytes` in all. `place` is when it asked, and its slot.
fn judge(bytes: u64, limit: u64, siblings: &[Sibling], place: (u64, Slot), now: u64) -> Fit {
    let spare_beside = |count: &dyn Fn(&MemoryRange) -> u64| {
        limit.checked_sub(bytes)?.checked_sub(sum(siblings.iter().map(|it| count(&it.memory))))
    };
    if let Some(spare) = spare_beside(&|it| it.most) {
        return Fit::Fits(spare);
    }
    if spare_beside(&|it| if it.may_yield(now) { it.least } else { it.most }).is_none() {
        return Fit::TooMuch;
    }
    let is_ahead = |Sibling { slot, memory }: &Sibling| {
        memory.asked_at != 0 && memory.may_yield(now) && (memory.asked_at, *slot) < place
    };
    Fit::Contested { is_behind: siblings.iter().any(is_ahead) }
}

fn sum(amounts: impl Iterator<Item = u64>) -> u64 {
    amounts.fold(0, u64::saturating_add)
}
