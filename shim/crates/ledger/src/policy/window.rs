//! How much work a process that takes turns may have in flight.

use crate::{MICROSECOND, MILLISECOND, SECOND};

/// A process adds to its work in flight only while there is less than this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub stream: u64,
    pub total: u64,
    /// In one stream. Estimates of time can be wrong, so this is bounded too.
    pub launches: u64,
    /// Of those, the ones that were never measured, and so may take any time.
    pub unmeasured: u64,
}

impl Window {
    /// The total leaves room for long kernels in different streams to overlap: see [`Self::part_of_total`].
    pub const USUAL: Self =
        Self { stream: 4 * MILLISECOND, total: 40 * MILLISECOND, launches: 128, unmeasured: 2 };
    /// Beside a job of higher priority, whose next request may come at any moment. That waits for this and
    /// one [`Self::SLICE`] at most.
    pub const OUTRANKED: Self =
        Self { stream: 150 * MICROSECOND, total: 150 * MICROSECOND, ..Self::USUAL };
    /// While no job waits for this one. It only bounds the backlog that one meets when it starts to.
    pub const WIDE: Self =
        Self { stream: 500 * MILLISECOND, total: 5000 * MILLISECOND, launches: 512, ..Self::USUAL };
    /// Above all other jobs, where no call may wait that would not in the driver, whose queue is shorter.
    pub const OPEN: Self =
        Self { stream: 1000 * SECOND, total: 4000 * SECOND, launches: 4096, unmeasured: 4096 };

    /// The time that a slice of an outranked job's long work should take.
    pub const SLICE: u64 = 250 * MICROSECOND;

    /// What a stream with that much in flight counts for. Its work may be waiting for another stream's,
    /// as a receive does for a send, so no two streams fill the total.
    pub fn part_of_total(self, in_flight: u64) -> u64 {
        in_flight.min(self.total * 2 / 5)
    }
}
