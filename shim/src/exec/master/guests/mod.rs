//! The shared master, which serves many streams from a stream of its own.
//!
//! A stream becomes a guest once the master is running and nothing unfinished is ordered before the
//! stream. From then on it has a lane to itself, and its thread touches nothing else. Sealing hands
//! the order back to the driver: each guest with unfinished tasks is made to wait for the master's end.

mod events;
mod handover;
mod joining;
mod opening;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use warpshim_kernels::{CacheLine, GUEST_LANES};

pub use joining::JoinError;
pub use opening::SharedLauncher;

use super::lanes::handshake::Control;
use super::lanes::lane::{Lane, Queued};
use super::task::Task;
use super::waiting::SyncPoint;
use crate::driver::{Event, RawStream};
use crate::state::pinned::Pinned;
use crate::state::{Context, StreamId, Thread};
use crate::sync::{Mutex, MutexGuard, rank};
use crate::tuning::master::LOCK_TIMEOUT;

pub struct Guests {
    /// Read on every task, and written only when a residency opens or is sealed. It is a hint.
    is_open: CacheLine<AtomicBool>,
    lanes: Box<[CacheLine<GuestLane>; GUEST_LANES]>,
    residency: Mutex<Option<SharedResidency>, rank::MasterGuests>,
    /// The serial of the thread that has locked `residency`. A signal's handler that exits on that
    /// thread must not wait for the lock.
    residency_holder: AtomicU64,
}

/// `None` until it has a ring.
type GuestLane = Mutex<Option<Guest>, rank::MasterLane>;

struct Guest {
    lane: Lane,
    stream: Option<StreamId>,
    /// The stream has had a real wait since it joined.
    has_synchronized: bool,
}

/// The latest shared master, and the streams that it serves.
struct SharedResidency {
    context: Arc<Context>,
    /// The master's own stream.
    stream: RawStream,
    end: Event,
    priority: i32,
    controls: Pinned<[Control]>,
    /// Each guest's lane.
    guests: BTreeMap<StreamId, usize>,
    /// A bit for each lane that has a guest.
    taken: u128,
    /// Whether the guest is the legacy stream, once that or a blocking one has joined.
    has_legacy: Option<bool>,
    /// Events whose latest record exists only here.
    events: BTreeMap<Event, LanePosition>,
    is_sealed: bool,
    /// A stream found no lane, since all were taken or the blocks of the others had not started.
    lacked_lanes: bool,
    /// Guests that could not be made to wait for the end, since only their own thread can name them.
    deferred_waits: Vec<StreamId>,
    /// The legacy stream was made to wait for the end in their place.
    holds_up_legacy: bool,
}

/// Where in a guest's lane an event was recorded.
#[derive(Clone, Copy)]
struct LanePosition {
    lane: usize,
    position: u64,
}

impl Default for Guests {
    fn default() -> Self {
        Self {
            is_open: CacheLine::default(),
            lanes: super::boxed_array(),
            residency: Mutex::default(),
            residency_holder: AtomicU64::default(),
        }
    }
}

impl Guests {
    #[inline]
    pub fn is_open(&self) -> bool {
        self.is_open.0.load(Relaxed)
    }

    /// `None` if lane `index` is not this stream's, or will not take the task.
    #[inline]
    pub fn push(&self, index: usize, stream: StreamId, task: &Task) -> Option<Queued> {
        debug_assert_eq!(
            task.header.width, 1,
            "a shared master skips a task that asks for workers"
        );
        self.with_guest(index, stream, |guest| guest.lane.push(task))?
    }

    /// What a wait for the stream must await, and whether a real wait must follow, if the stream is
    /// the guest in lane `index` and that is not sealed.
    pub fn sync_point(
        &self,
        index: usize,
        stream: StreamId,
        is_wait: bool,
    ) -> Option<(SyncPoint, bool)> {
        self.with_guest(index, stream, |guest| {
            let point = SyncPoint::at_tail(&guest.lane);
            let needs_real_wait = is_wait && !guest.has_synchronized;
            point.can_be_answered(&guest.lane.control).then_some((point, needs_real_wait))
        })?
    }

    pub fn note_real_wait(&self, index: usize, stream: StreamId) {
        self.with_guest(index, stream, |guest| guest.has_synchronized = true);
    }

    /// The stream's lane in the open residency.
    pub fn lane_of(&self, thread: &Thread, stream: StreamId) -> Option<usize> {
        self.with_open_residency(thread, |residency| residency.guests.get(&stream).copied())?
    }

    /// Whether the stream was a guest of the latest residency.
    pub fn was_guest(&self, thread: &Thread, stream: StreamId) -> bool {
        self.with_residency(thread, |it| {
            it.as_ref().is_some_and(|it| it.guests.contains_key(&stream))
        })
    }

    /// Calls `visit` for each guest's lane. Returns false if one was out of reach.
    pub fn visit_lanes(&self, thread: &Thread, mut visit: impl FnMut(&Lane)) -> bool {
        self.with_residency(thread, |residency| {
            let mut guests = residency.iter().flat_map(|residency| &residency.guests);
            guests.all(|(&stream, &index)| {
                self.with_guest(index, stream, |it| visit(&it.lane)).is_some()
            })
        })
    }

    /// Only a second thread on the same stream ever finds the lock taken.
    #[inline]
    fn with_guest<T>(
        &self,
        index: usize,
        stream: StreamId,
        work: impl FnOnce(&mut Guest) -> T,
    ) -> Option<T> {
        let lane = &self.lanes.get(index)?.0;
        let mut guest = lane.lock_within(LOCK_TIMEOUT)?;
        guest.as_mut().filter(|guest| guest.stream == Some(stream)).map(work)
    }

    /// For a lane that has no guest or is sealed, whose lock no one keeps for long.
    fn lane(&self, index: usize) -> MutexGuard<'_, Option<Guest>> {
        self.lanes[index].0.lock()
    }

    /// `work` must make no call that waits for the GPU, since every seal needs this lock.
    fn with_residency<T>(
        &self,
        thread: &Thread,
        work: impl FnOnce(&mut Option<SharedResidency>) -> T,
    ) -> T {
        if self.residency_holder.load(Relaxed) == thread.serial {
            return work(&mut None);
        }
        let mut residency = self.residency.lock();
        self.residency_holder.store(thread.serial, Relaxed);
        let result = work(&mut residency);
        self.residency_holder.store(0, Relaxed);
        result
    }

    fn with_open_residency<T>(
        &self,
        thread: &Thread,
        work: impl FnOnce(&mut SharedResidency) -> T,
    ) -> Option<T> {
        self.with_residency(thread, |residency| {
            residency.as_mut().filter(|it| !it.is_sealed).map(work)
        })
    }
}
