//! Words in pinned memory, into which tasks write the GPU's time. A word is zero until its task has run.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use warpshim_kernels::CARRIED_LANES;

use crate::exec::master::lanes::lane::Lane;
use crate::exec::master::lanes::memory::ControlBlock;
use crate::exec::master::task::Task;
use crate::state::pinned::Pinned;
use crate::tuning::master::STAMP_SLOTS;

#[repr(C)]
pub struct StampSlots {
    /// Events take them in turn.
    pub of_events: [AtomicU64; STAMP_SLOTS],
    /// That of the latest anchor in each lane.
    pub(super) of_anchors: [AtomicU64; CARRIED_LANES],
    pub(super) of_reference: AtomicU64,
}

/// The time in the slot, once its task has run.
pub fn read(slot: &AtomicU64) -> Option<u64> {
    // Pairs with the task's release, which covers all earlier tasks of its lane.
    Some(slot.load(Acquire)).filter(|&time| time != 0)
}

/// Says whether the lane's master will write its time into the slot, which no other task will.
pub fn push(lane: &mut Lane, block: &Pinned<ControlBlock>, slot: &AtomicU64) -> bool {
    // The lane's offer publishes it.
    slot.store(0, Relaxed);
    lane.push(&Task::stamp(block.address_of(slot))).is_some()
}
