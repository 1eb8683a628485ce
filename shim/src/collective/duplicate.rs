//! A second communicator with the same ranks, for the messages of schedules.
//!
//! It is made from an id of its own. A split that failed could take the program's communicator with it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::collectives;
use crate::driver::nccl::Comm;
use crate::tuning::collective::MOST_DUPLICATES;

pub struct Duplicate {
    pub comm: Comm,
    /// It guards no data.
    is_claimed: AtomicBool,
    _room: DuplicateRoom,
}

/// One of the few duplicates that a GPU may have, since each takes of its multicast slots and its memory.
pub struct DuplicateRoom(i32);

impl DuplicateRoom {
    pub fn on(gpu: i32) -> Option<Self> {
        let mut taken = collectives().duplicates.lock();
        let has_room = taken.iter().filter(|&&it| it == gpu).count() < MOST_DUPLICATES;
        has_room.then(|| taken.push(gpu)).map(|()| Self(gpu))
    }

    pub fn fill(self, comm: Comm) -> Duplicate {
        Duplicate { comm, is_claimed: false.into(), _room: self }
    }
}

impl Drop for DuplicateRoom {
    fn drop(&mut self) {
        let mut taken = collectives().duplicates.lock();
        taken.iter().position(|&it| it == self.0).map(|index| taken.swap_remove(index));
    }
}

impl Duplicate {
    /// Gives it to the one caller that is to end it.
    pub fn claim(&self) -> Option<Comm> {
        (!self.is_claimed.swap(true, Relaxed)).then_some(self.comm)
    }
}
