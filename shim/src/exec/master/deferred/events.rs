//! The events whose latest record is a stamp in a carried lane.
//!
//! The driver's own record comes at the seal, behind the master, which is right for whatever waits on the
//! GPU. It is too late for a query or a time, so the stamp answers those until the event is recorded again.

use std::collections::HashMap;
use std::hash::BuildHasherDefault;
use std::sync::Arc;

use warpshim_kernels::CARRIED_LANES;

use super::Anchor;
use super::stamps::{self, StampSlots};
use crate::driver::{self, Event, RawStream};
use crate::exec::master::lanes::lane::Lane;
use crate::exec::master::lanes::memory::ControlBlock;
use crate::exec::master::waiting::SyncPoint;
use crate::state::pinned::Pinned;
use crate::state::{AddressHasher, StreamId};
use crate::tuning::master::STAMP_SLOTS;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stamp {
    InSlot(usize),
    /// The slot has gone to another event.
    Nanoseconds(u64),
}

impl Stamp {
    pub fn time(self, slots: &StampSlots) -> Option<u64> {
        match self {
            Self::InSlot(index) => stamps::read(&slots.of_events[index]),
            Self::Nanoseconds(time) => Some(time),
        }
    }
}

#[derive(Clone)]
pub struct KeptEvent {
    pub stream: StreamId,
    /// Right behind the stamp's task.
    pub point: SyncPoint,
    pub stamp: Stamp,
    /// `None` for an event that holds no time.
    pub anchor: Option<Arc<Anchor>>,
    /// A wait for it must not spin.
    pub is_blocking: bool,
    /// The driver has been given frees ahead of its record, which a wait must have it see finish.
    pub follows_frees: bool,
    /// The driver's milliseconds from the anchor to its own record, once later records may pass unseen.
    /// Another answer shows that one has. From then on the stamp serves only for its time.
    pub last_seen_at: Option<f32>,
    is_unrecorded: bool,
}

#[derive(Default)]
pub struct KeptEvents {
    by_handle: HashMap<Event, KeptEvent, BuildHasherDefault<AddressHasher>>,
    /// Those that the driver has yet to record.
    unrecorded: Vec<Event>,
    /// For each slot, the event that it was last queued for.
    owners: Vec<Option<Event>>,
    next_slot: usize,
    /// The latest in each lane.
    pub anchors: [Option<Arc<Anchor>>; CARRIED_LANES],
    /// It is never recorded. A query or wait for it gives the errors, and has the effects, that any would.
    pub blank: Option<Event>,
}

impl KeptEvents {
    pub fn get(&self, event: Event) -> Option<&KeptEvent> {
        self.by_handle.get(&event)
    }

    /// `None` if the lane or the slots have no room, and then the event is as it was.
    pub fn record(
        &mut self,
        (event, is_blocking): (Event, bool),
        anchor: Option<Arc<Anchor>>,
        (stream, lane): (StreamId, &mut Lane),
        block: &Pinned<ControlBlock>,
    ) -> Option<()> {
        let index = self.free_slot(&block.stamps)?;
        stamps::push(lane, block, &block.stamps.of_events[index]).then_some(())?;
        self.owners[index] = Some(event);
        self.next_slot = (index + 1) % STAMP_SLOTS;

        let (point, stamp) = (SyncPoint::at_tail(lane), Stamp::InSlot(index));
        let kept = KeptEvent {
            stream,
            point,
            stamp,
            anchor,
            is_blocking,
            follows_frees: false,
            last_seen_at: None,
            is_unrecorded: true,
        };
        if !self.by_handle.insert(event, kept).is_some_and(|last| last.is_unrecorded) {
            self.unrecorded.push(event);
        }
        Some(())
    }

    /// The oldest slot, unless its task has yet to run.
    fn free_slot(&mut self, slots: &StampSlots) -> Option<usize> {
        let index = self.next_slot;
        self.owners.resize(STAMP_SLOTS, None);
        if let Some(owner) = self.owners[index] {
            let time = Stamp::InSlot(index).time(slots)?;
            let kept = self.by_handle.get_mut(&owner).filter(|it| it.stamp == Stamp::InSlot(index));
            kept.into_iter().for_each(|it| it.stamp = Stamp::Nanoseconds(time));
            self.owners[index] = None;
        }
        Some(index)
    }

    pub fn remove(&mut self, event: Event) {
        if self.by_handle.remove(&event).is_some_and(|it| it.is_unrecorded) {
            let at = self.unrecorded.iter().rposition(|&it| it == event);
            at.map(|at| self.unrecorded.swap_remove(at));
        }
    }

    /// Sets `last_seen_at` of each timed event that has passed, and says whether all have.
    pub fn note_drivers_times(&mut self) -> bool {
        self.by_handle.iter_mut().all(|(event, kept)| {
            let Some(anchor) = kept.anchor.as_ref().filter(|_| kept.last_seen_at.is_none()) else {
                return true;
            };
            if !kept.is_unrecorded && event.has_passed() != Ok(false) {
                let time = event.milliseconds_since_beside_captures(anchor.event());
                kept.last_seen_at = Some(time.unwrap_or(f32::NAN));
            }
            kept.last_seen_at.is_some()
        })
    }

    pub fn has_unrecorded(&self) -> bool {
        !self.unrecorded.is_empty()
    }

    /// Has the driver record them in a stream that is behind the master.
    pub fn record_all(&mut self, stream: RawStream, follow_frees: bool) -> driver::Result<()> {
        self.unrecorded.drain(..).try_for_each(|event| {
            self.by_handle
                .entry(event)
                .and_modify(|it| (it.is_unrecorded, it.follows_frees) = (false, follow_frees));
            event.record(stream)
        })
    }
}
