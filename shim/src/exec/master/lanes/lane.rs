//! A ring of tasks, from the side of its one writer.

use std::time::Duration;

use warpshim_kernels::{
    MAX_PAYLOAD_BYTES, MasterArguments, RING_BYTES, TASK_ALIGN, TaskHeader, WAIT_BODY,
};

use super::backlog::Backlog;
use super::handshake::{Control, Offer};
use super::memory::LaneMemory;
use super::ring::Ring;
use super::staging::{StagedRange, Staging};
use crate::driver::Event;
use crate::exec::master::policy;
use crate::exec::master::task::{Footprint, Task};
use crate::state::pinned::Pinned;
use crate::sync::{poll_for, poll_until};
use crate::tuning::master::FAULT_POLL;

/// A task that the master will run. A download's bytes will be in the staged range.
pub struct Queued(pub Option<StagedRange>);

pub struct Lane {
    pub index: usize,
    pub control: Pinned<Control>,
    /// It may be replaced while the lane has no master.
    pub ring: Pinned<Ring>,
    /// A payload is put together here, since the ring takes only whole words.
    draft: Box<[[u64; 2]; MAX_PAYLOAD_BYTES / TASK_ALIGN]>,
    pub staging: Staging,
    timings_address: u64,
    /// Recorded right behind the lane's master.
    pub end: Event,
    /// The position after the last task that was taken.
    pub tail: u64,
    /// A past value of `done`. Reading the real one misses the cache.
    known_done: u64,
    backlog: Backlog,
    /// The last task that does anything needs a fence behind it.
    owes_fence: bool,
    /// Its master's blocks. A wider task is refused, as it would be slow and its timing would mislead.
    pub blocks: u8,
    /// Of the tasks that its master has been given.
    pub widest: u8,
}

impl Lane {
    pub fn new(memory: &LaneMemory, index: usize, ring: Pinned<Ring>, end: Event) -> Self {
        Self {
            index,
            control: memory.block.part(|block| &block.controls[index]),
            ring,
            draft: Box::new([[0; 2]; _]),
            staging: Staging::new(memory.staging.clone()),
            timings_address: memory.block.address_of(&memory.block.timings),
            end,
            tail: 0,
            known_done: 0,
            backlog: Backlog::default(),
            owes_fence: false,
            blocks: 0,
            widest: 0,
        }
    }

    pub fn is_drained(&self) -> bool {
        self.control.done() == self.tail
    }

    pub fn is_over_half_full(&self) -> bool {
        self.tail - self.control.done() > RING_BYTES as u64 / 2
    }

    /// Empties the lane for a new master, and gives that master's arguments but for its kind and
    /// lifetime. The lane's last master must have ended.
    pub fn reopen(&mut self) -> MasterArguments {
        self.known_done = self.tail;
        (self.blocks, self.widest) = (u8::MAX, 1);
        self.staging.release();
        self.ring.empty_from(self.tail);
        self.control.reopen(self.tail);
        MasterArguments {
            control: self.control.device_address(),
            ring: self.ring.device_address(),
            timings: self.timings_address,
            start: self.tail,
            worker_group: 0,
            guest_lanes: 0,
            idle_nanoseconds: 0,
            age_nanoseconds: 0,
        }
    }

    /// Where a wait in another lane finds this one's `done`.
    pub fn done_address(&self) -> u64 {
        self.control.address_of(self.control.done_word())
    }

    /// `None` if the master will never run the task.
    pub fn push(&mut self, task: &Task) -> Option<Queued> {
        let size = task.footprint();
        if !self.make_room(size) && !self.await_room(size) {
            return None;
        }
        let end = self.tail + size.bytes as u64;
        let mut range =
            task.staged().map(|(bytes, other_end)| self.staging.take(bytes, other_end, end));
        let write = |into: &mut [u8]| task.write_payload(into, range.as_mut());
        self.append(&task.header, size.weight, write).then_some(Queued(range))
    }

    /// The same for a task that needs no staging, if there is room for it now.
    #[inline(always)]
    pub fn try_push(
        &mut self,
        header: &TaskHeader,
        weight: u8,
        write_payload: impl FnOnce(&mut [u8]),
    ) -> bool {
        self.make_room(Footprint { bytes: header.bytes.into(), weight, staged_bytes: None })
            && self.append(header, weight, write_payload)
    }

    #[inline(always)]
    fn append(
        &mut self,
        header: &TaskHeader,
        weight: u8,
        write_payload: impl FnOnce(&mut [u8]),
    ) -> bool {
        if header.width > self.widest {
            if header.width > self.blocks {
                return false;
            }
            self.widest = header.width;
        }
        self.write(header, write_payload);
        let end = self.tail + u64::from(header.bytes);
        let is_taken = match self.control.offer(self.tail, end) {
            Offer::Taken => true,
            Offer::Refused => false,
            Offer::InDoubt => self.await_verdict(end),
        };
        if is_taken {
            self.tail = end;
            self.backlog.add(weight, end);
            if header.body != WAIT_BODY {
                self.owes_fence = header.is_fenced != 0;
            }
        }
        is_taken
    }

    #[inline(always)]
    fn make_room(&mut self, task: Footprint) -> bool {
        let needed_done =
            Ring::emptied_to(self.tail + task.bytes as u64).saturating_sub(RING_BYTES as u64);
        let needed_done = needed_done.max(self.backlog.needed_done(task.weight));
        if self.known_done < needed_done {
            self.known_done = self.control.done();
        }
        let control = &self.control;
        self.known_done >= needed_done
            && task
                .staged_bytes
                .is_none_or(|bytes| self.staging.make_room(bytes, || control.done()))
    }

    /// Waits as a launch would for the driver's queue. That would not be full yet if only the backlog
    /// is, or if the master has not started, so the program then keeps running ahead by another lane.
    #[cold]
    fn await_room(&mut self, task: Footprint) -> bool {
        // Staging comes back to the pool only when a master opens.
        if task.staged_bytes.is_some() && !self.staging.has_buffers() {
            return false;
        }
        let is_backlog_full = self.known_done < self.backlog.needed_done(task.weight);
        let limit = match is_backlog_full || !self.control.has_started() {
            true => policy::join_budget().least,
            false => policy::backpressure(),
        };
        poll_until(limit, || self.control.is_sealed() || self.make_room(task))
            && self.make_room(task)
    }

    /// A kernel's end orders it for every observer, where a barrier does so only for the master.
    /// Tasks that the host has seen finish are ordered already, by way of the host.
    #[inline]
    fn needs_fence(&self, header: &TaskHeader) -> bool {
        (self.owes_fence || header.is_fenced != 0) && !self.is_drained()
    }

    /// The master is two instructions from its verdict, so this ends as soon as the GPU runs it or
    /// kills it. To give up earlier would lose the task or run it twice.
    #[cold]
    fn await_verdict(&self, end: u64) -> bool {
        let verdict = poll_for(Duration::MAX, |spent| {
            let is_gone = spent > FAULT_POLL && self.end.has_passed() != Ok(false);
            self.control.verdict(end).or(is_gone.then_some(false))
        });
        verdict == Some(true)
    }

    #[inline(always)]
    fn write(&mut self, header: &TaskHeader, write_payload: impl FnOnce(&mut [u8])) {
        let bytes = usize::from(header.bytes);
        let payload = &mut self.draft[..(bytes - size_of::<TaskHeader>()) / TASK_ALIGN];
        write_payload(bytemuck::cast_slice_mut(payload));
        let pieces = payload.len();
        let header = TaskHeader { is_fenced: self.needs_fence(header).into(), ..*header };

        self.ring.empty_ahead(self.tail, self.tail + bytes as u64);
        self.ring.write(self.tail, &bytemuck::cast::<_, [[u64; 2]; 3]>(header));
        self.ring.write(self.tail + size_of::<TaskHeader>() as u64, &self.draft[..pieces]);
    }
}
