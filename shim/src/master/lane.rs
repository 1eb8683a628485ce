//! A ring of tasks, and the master that is reading it.

use std::time::Duration;

use warpshim_kernels::{MasterArguments, RING_BYTES};

use super::admission::Task;
use super::handshake::{Control, Offer};
use super::pinned::{Mapped, Ring};
use super::spin::spin_for;
use crate::driver::{self, Event};
use crate::tracked::streams::StreamId;

/// How often a wait asks the driver whether the master has met a fault.
pub const FAULT_POLL: Duration = Duration::from_micros(100);

pub struct Lane {
    pub index: usize,
    pub control: &'static Control,
    ring: &'static Ring,
    /// Recorded right behind the master.
    pub end: Event,
    /// The stream of the lane's master, until that is known to have ended.
    pub carrier: Option<StreamId>,
    /// The position after the last task that was taken.
    pub tail: u64,
    /// A past value of `done`. Reading the real one misses the cache.
    known_done: u64,
}

impl Lane {
    pub fn new(memory: &Mapped, index: usize) -> driver::Result<Self> {
        let (control, ring) = (&memory.host.controls[index], &memory.host.rings[index]);
        let end = Event::untimed()?;
        Ok(Self { index, control, ring, end, carrier: None, tail: 0, known_done: 0 })
    }

    pub fn is_drained(&self) -> bool {
        self.control.done() == self.tail
    }

    /// Whether a new master may use the lane.
    pub fn is_free(&mut self) -> driver::Result<bool> {
        if self.carrier.is_some() && self.is_drained() && self.end.has_passed()? {
            self.carrier = None;
        }
        Ok(self.carrier.is_none())
    }

    /// Starts a free lane afresh with `tasks`, which fit the ring, and gives the arguments for the
    /// master that is to run them.
    pub fn reopen(&mut self, memory: &Mapped, tasks: &[Task]) -> MasterArguments {
        let start = self.tail;
        self.known_done = start;
        for task in tasks {
            self.tail = self.write(task);
        }
        self.control.reopen(start, self.tail);
        MasterArguments {
            control: memory.device_address(self.control),
            ring: memory.device_address(self.ring),
            timings: memory.device_address(&memory.host.timings),
            start,
            lane: self.index as u32,
            idle_nanoseconds: 0,
            age_nanoseconds: 0,
        }
    }

    #[inline]
    pub fn has_room(&mut self, task: &Task) -> bool {
        let needed_done = (self.tail + task.bytes() as u64).saturating_sub(RING_BYTES as u64);
        if self.known_done < needed_done {
            self.known_done = self.control.done();
        }
        self.known_done >= needed_done
    }

    /// Returns whether the master will run the task. If not, it never will. There must be room.
    #[inline]
    pub fn push(&mut self, task: &Task) -> bool {
        let end = self.write(task);
        let is_taken = match self.control.offer(self.tail, end) {
            Offer::Taken => true,
            Offer::Refused => false,
            Offer::InDoubt => self.await_verdict(end),
        };
        if is_taken {
            self.tail = end;
        }
        is_taken
    }

    /// The master is two instructions from its verdict, so this ends as soon as the GPU runs it or
    /// kills it. To give up earlier would lose the task or run it twice.
    #[cold]
    fn await_verdict(&self, end: u64) -> bool {
        let verdict = spin_for(Duration::MAX, |spent| {
            let is_gone = spent > FAULT_POLL && self.end.has_passed() != Ok(false);
            self.control.verdict(end).or(is_gone.then_some(false))
        });
        verdict == Some(true)
    }

    /// Writes the task at the tail, and gives the position after it.
    #[inline]
    fn write(&mut self, task: &Task) -> u64 {
        // SAFETY: this lane is the ring's only writer, and the master reads only below the tail,
        // where nothing changes.
        let ring = unsafe { &mut *self.ring.0.get() };
        let start = self.tail as usize % RING_BYTES;
        let end = start + task.bytes();
        task.write(&mut ring[start..end]);
        if end > RING_BYTES {
            ring.copy_within(RING_BYTES..end, 0);
        }
        self.tail + task.bytes() as u64
    }
}
