//! Opens a shared master.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use warpshim_common::{NativeReason, SealReason};
use warpshim_kernels::{CARRIED_LANES, MasterArguments};

use super::{Guest, Guests, SharedResidency};
use crate::driver::{self, RawStream};
use crate::exec::master::Master;
use crate::exec::master::dispatcher::{Dispatcher, LastResidency, with_lifetime};
use crate::exec::master::lanes::lane::Lane;
use crate::exec::master::lanes::memory::LaneMemory;
use crate::exec::master::lanes::ring::Ring;
use crate::exec::master::policy::sizing::{MasterSize, MasterUse, Sizing};
use crate::state::pinned::{Pinned, can_unpin};
use crate::state::trace::DeviceSpan;
use crate::state::{Context, Ending, Marker, Stream, StreamId, Thread};
use crate::tuning::master::{FIRST_GUEST_LANES, SHARED_AGE};

/// The dispatcher's part of the shared master.
pub struct SharedLauncher {
    pub guests: Arc<Guests>,
    pub end: Marker,
    /// How many of the guests' lanes have a ring.
    pinned_lanes: usize,
    /// Those that larger arrays have replaced, while they cannot be unpinned.
    old_rings: Vec<Pinned<Ring>>,
    /// By priority. They are ordered with none of the program's streams.
    streams: BTreeMap<i32, RawStream>,
    sizing: Sizing,
}

impl SharedLauncher {
    /// The context is current, stopped and idle.
    pub fn new(memory: &LaneMemory) -> driver::Result<Self> {
        let mut launcher = Self {
            guests: Arc::default(),
            end: memory.context.marker()?,
            pinned_lanes: 0,
            old_rings: Vec::new(),
            streams: BTreeMap::new(),
            sizing: Sizing::default(),
        };
        launcher.pin_lanes(memory, FIRST_GUEST_LANES)?;
        Ok(launcher)
    }

    /// Raises the number of lanes to `count`. The master needs their rings side by side, so all get new
    /// ones. The context is current, stopped and idle.
    fn pin_lanes(&mut self, memory: &LaneMemory, count: usize) -> driver::Result<()> {
        for (index, ring) in Pinned::array(&memory.context, count)?.into_iter().enumerate() {
            match &mut *self.guests.lane(index) {
                Some(guest) => self.old_rings.push(std::mem::replace(&mut guest.lane.ring, ring)),
                vacant => {
                    let lane = Lane::new(memory, CARRIED_LANES + index, ring, self.end.event());
                    *vacant = Some(Guest { lane, stream: None, has_synchronized: false });
                }
            }
        }
        self.pinned_lanes = count;
        if can_unpin(&memory.context) {
            self.old_rings.clear();
        }
        Ok(())
    }

    fn for_each_guest(&self, mut visit: impl FnMut(&mut Guest)) {
        (0..self.pinned_lanes)
            .for_each(|index| self.guests.lane(index).iter_mut().for_each(&mut visit));
    }

    /// Takes staging buffers back from the drained lanes of a sealed master.
    pub fn release_staging(&self) {
        self.for_each_guest(|Guest { lane, .. }| {
            if lane.staging.has_buffers() && lane.is_drained() {
                lane.staging.release();
            }
        });
    }

    pub fn stream(&mut self, context: &Context, priority: i32) -> driver::Result<RawStream> {
        if let Some(&stream) = self.streams.get(&priority) {
            return Ok(stream);
        }
        // The driver deals streams out over its hardware queues. A whole round of them leaves the
        // program's own to share queues as they would have.
        (1..driver::hardware_queues())
            .try_for_each(|_| RawStream::non_blocking(priority).map(drop))?;
        let stream = RawStream::non_blocking(priority)?;
        // The context is idle only once this is.
        context.add_stream(stream, Stream { priority, is_blocking: false });
        self.streams.insert(priority, stream);
        Ok(stream)
    }

    /// Empties `count` lanes for a new master, and gives its arguments. The last must have ended.
    pub fn reopen(&self, count: usize) -> MasterArguments {
        let mut first = None;
        self.for_each_guest(|Guest { lane, stream, .. }| {
            (*stream, lane.staging.was_refused) = (None, false);
            if lane.index < CARRIED_LANES + count {
                first.get_or_insert(lane.reopen());
            } else {
                lane.staging.release();
            }
        });
        let first = first.expect("a shared master has lanes");
        MasterArguments { worker_group: CARRIED_LANES as u16, guest_lanes: count as u16, ..first }
    }

    /// For the self-test, which fills lanes before their master starts.
    pub fn with_lane<T>(&self, index: usize, work: impl FnOnce(&mut Lane) -> T) -> Option<T> {
        self.guests.lane(index).as_mut().map(|guest| work(&mut guest.lane))
    }

    /// The latest residency's number of guests.
    pub fn last_guests(&self, thread: &Thread) -> usize {
        self.guests
            .with_residency(thread, |residency| residency.as_ref().map_or(0, |it| it.guests.len()))
    }

    /// Lets streams ask to join a master that is yet to be launched. The last must have ended.
    fn begin_residency(
        &self,
        thread: &Thread,
        memory: &LaneMemory,
        size: MasterSize,
        stream: RawStream,
        priority: i32,
    ) -> MasterArguments {
        self.guests.with_residency(thread, |residency| {
            let arguments = with_lifetime(self.reopen(size.lanes), SHARED_AGE);
            *residency = Some(SharedResidency {
                context: memory.context.clone(),
                stream,
                end: self.end.event(),
                priority,
                controls: memory.block.part(|it| &it.controls[CARRIED_LANES..][..size.lanes]),
                guests: BTreeMap::new(),
                taken: 0,
                has_legacy: None,
                events: BTreeMap::new(),
                is_sealed: false,
                lacked_lanes: false,
                deferred_waits: Vec::new(),
                holds_up_legacy: false,
            });
            self.guests.is_open.0.store(true, Relaxed);
            arguments
        })
    }
}

impl Dispatcher {
    /// Launches a shared master that `first` can join as soon as it has started.
    pub fn open_shared(
        &mut self,
        master: &Master,
        thread: &Thread,
        first: StreamId,
        priority: i32,
    ) -> Result<(), NativeReason> {
        let guests = self.shared.guests.clone();
        // Sealing makes each unfinished guest wait for the slowest, so one that has stopped taking
        // tasks is left to drain first.
        let was_open = guests.is_open();
        if was_open && guests.has_closed_itself(thread) {
            guests.await_while_draining(thread);
        }
        self.safepoint.flush(thread, SealReason::OtherStream);
        if was_open {
            guests.await_while_draining(thread);
        }
        // Work that may wait could be waiting for this very thread.
        if !master.context.timelines().is_empty() && first.handle.is_idle() == Ok(false) {
            return Err(NativeReason::Busy);
        }
        let has_ended = || guests.has_ended(thread) != Ok(false);
        master
            .await_within_budget(|_| {
                (has_ended() && first.handle.is_idle() != Ok(false)).then_some(())
            })
            .ok_or(NativeReason::Busy)?;
        let stream =
            guests.has_ended(thread).and_then(|_| self.shared.stream(&master.context, priority));
        let stream = stream.map_err(|cause| self.fail(thread, cause))?;

        let size = self.size_shared(master, thread);

        let opening = self.safepoint.begin_opening(thread);
        let arguments = self.shared.begin_residency(thread, &self.memory, size, stream, priority);
        self.latest = LastResidency::Shared;
        self.residencies.expect_answers();
        master.announce(&opening, None);
        // Calls that enter from here on seal the master. Those that were inside must have left before
        // a stream is asked whether it is idle, and one of them may have wiped the announcement.
        let epoch = master
            .await_within_budget(|_| {
                if guests.is_open() && self.safepoint.holds_work() {
                    self.safepoint.epoch_if_alone(thread).map(Some)
                } else {
                    Some(None)
                }
            })
            .flatten()
            .filter(|_| {
                self.safepoint.holds_work()
                    && guests.is_open()
                    && thread.process.mode.is_master_on()
            });
        let cleared = epoch.ok_or(NativeReason::Busy).and_then(|epoch| {
            self.check_obstacles(master, thread, StreamId::of_any_thread(stream), false)
                .map(|()| epoch)
        });

        let (control, end) = (&self.memory.block.controls[CARRIED_LANES], self.shared.end.event());
        // No guest may join, and so none be made to wait for the end, before the end is recorded.
        let launched = guests.with_residency(thread, |residency| {
            let launched = cleared.map(|_| {
                control.expect_master();
                let span = master.device_span(StreamId::of_any_thread(stream));
                let launched = self.kernel.launch(size.blocks as u32, stream, arguments);
                DeviceSpan::finish(span, launched.is_ok(), Ending::ByItself);
                launched
            });
            if launched != Ok(Ok(())) {
                guests.is_open.0.store(false, Relaxed);
                // A seal that another thread counted has its residency, though an empty one.
                if residency.take().is_some_and(|it| it.is_sealed) {
                    thread.counters.residencies.count();
                }
            }
            launched.map(|launched| launched.map(|()| end.record(stream)))
        })?;
        let recorded = launched.map_err(|cause| self.fail(thread, cause))?;
        self.residencies.add(CARRIED_LANES, StreamId::of_any_thread(stream), end, false);
        self.opened(thread, cleared?, LastResidency::Shared, recorded);
        Ok(())
    }

    /// The next shared master's size. The last has just drained, so this is the likeliest moment for an
    /// idle context, in which to pin the lanes and staging that it lacked.
    fn size_shared(&mut self, master: &Master, thread: &Thread) -> MasterSize {
        let last = self.shared.guests.with_residency(thread, |residency| {
            residency.as_ref().map_or_else(MasterUse::default, |it| MasterUse {
                guests: it.guests.len(),
                lanes: it.controls.len(),
                lacked_lanes: it.lacked_lanes,
            })
        });
        let size = self.shared.sizing.next(last, master.gpu.sms as usize);
        let lanes = size.lanes_to_pin(last, self.shared.pinned_lanes);
        let mut lacked_staging = false;
        self.shared.for_each_guest(|guest| lacked_staging |= guest.lane.staging.was_refused);
        if lanes.is_some() || lacked_staging {
            self.grow(master, thread, |Self { memory, shared, .. }| {
                lanes.map_or(Ok(()), |count| shared.pin_lanes(memory, count))?;
                if lacked_staging { memory.staging.grow(&memory.context) } else { Ok(()) }
            });
        }
        self.release_staging();
        size.within(self.shared.pinned_lanes)
    }
}
