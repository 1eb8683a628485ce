//! Finds a new carried master its lane.

use std::time::Duration;

use warpshim_common::NativeReason;
use warpshim_kernels::CARRIED_LANES;

use super::dispatcher::{CarriedLane, Dispatcher, LastResidency};
use super::lanes::lane::Lane;
use super::task::Task;
use super::{Master, policy};
use crate::driver;
use crate::state::pinned::Pinned;
use crate::state::{StreamId, Thread};
use crate::sync::poll_until;
use crate::tuning::master::CARRIED_SPIN;

impl Dispatcher {
    /// Raises the number of carried lanes to `count`. The context is current, stopped and idle.
    pub(super) fn pin_carried_lanes(&mut self, count: usize) -> driver::Result<()> {
        let context = &self.memory.context;
        for ring in Pinned::array(context, count - self.lanes.len())? {
            let end = context.marker()?;
            let lane = Lane::new(&self.memory, self.lanes.len(), ring, end.event());
            self.lanes.push_front(CarriedLane { lane, _end: end });
        }
        Ok(())
    }

    /// After a lane filled up before its master started. If that is behind one of ours, the host is
    /// far enough ahead, and going further would only delay what the timings have to say.
    pub(super) fn await_predecessor(&self, stream: StreamId) {
        let mut own = self.in_flight().rev().filter(|it| it.0 == stream).map(|it| it.1);
        let is_full = own.next().is_some_and(Lane::is_over_half_full);
        if let Some(running) = own.find(|it| it.control.has_started()).filter(|_| is_full) {
            poll_until(policy::backpressure(), || running.is_drained());
        }
    }

    /// Work that may wait has been queued behind the stream's last master, and must be seen to finish before
    /// another opens. Until that master has drained, asking the driver is in vain.
    pub(super) fn await_master_before_waiter(&self, master: &Master, stream: StreamId) {
        let Some((_, last)) = self.in_flight().next_back().filter(|it| it.0 == stream) else {
            return;
        };
        if !last.is_drained() && master.context.is_newly_waiting(stream) {
            // Only a master that has started is sure not to be waiting for this thread.
            if poll_until(policy::join_budget().least, || last.control.has_started()) {
                poll_until(CARRIED_SPIN, || last.is_drained());
            }
        }
    }

    /// Moves to the back a free lane that can take `task`. No carried lane is open.
    pub(super) fn take_free_lane(
        &mut self,
        master: &Master,
        thread: &Thread,
        stream: StreamId,
        task: &Task,
    ) -> Result<(), NativeReason> {
        let mut free = self.first_free_lane(task);
        if free == Ok(None) {
            poll_until(self.lane_timeout(master, stream), || {
                free = self.first_free_lane(task);
                free != Ok(None)
            });
        }
        // The masters of one stream run in turn, so more lanes would only let the host run further ahead.
        let is_others =
            |(carrier, lane): (StreamId, &Lane)| carrier != stream && !lane.is_drained();
        if free == Ok(None) && self.in_flight().any(is_others) {
            self.grow_for(master, thread, task);
            free = self.first_free_lane(task);
        }
        let at = free.map_err(|cause| self.fail(thread, cause))?;
        let lane = at.and_then(|at| self.lanes.remove(at)).ok_or(NativeReason::Busy)?;
        self.lanes.push_back(lane);
        self.latest = LastResidency::None;
        Ok(())
    }

    /// The carried lanes whose masters are not known to have ended, oldest first, with their streams.
    pub(super) fn in_flight(&self) -> impl DoubleEndedIterator<Item = (StreamId, &Lane)> {
        self.lanes.iter().filter_map(|it| Some((self.residencies.carrier_of(&it.lane)?, &it.lane)))
    }

    /// The oldest master is waited for if it has only to exit. So is the stream's own, as the driver's
    /// queue would be, if it is sure to end.
    fn lane_timeout(&self, master: &Master, stream: StreamId) -> Duration {
        let may_wait = self.in_flight().next().is_some_and(|(carrier, oldest)| {
            oldest.is_drained()
                || carrier == stream && (oldest.control.has_started() || master.may_wait_long())
        });
        if may_wait { policy::backpressure() } else { Duration::ZERO }
    }

    fn grow_for(&mut self, master: &Master, thread: &Thread, task: &Task) {
        if self.lacks_staging(task) {
            self.grow(master, thread, |it| it.memory.staging.grow(&it.memory.context));
        } else if self.lanes.len() < CARRIED_LANES {
            // New lanes go in at the front, so the back one stays that of the last residency.
            self.grow(master, thread, |it| it.pin_carried_lanes(CARRIED_LANES));
        }
    }

    fn first_free_lane(&mut self, task: &Task) -> driver::Result<Option<usize>> {
        self.release_staging();
        let lacks_staging = self.lacks_staging(task);
        for (at, carried) in self.lanes.iter().enumerate() {
            let later = self.lanes.range(at + 1..).map(|it| &it.lane);
            if self.residencies.is_free_before(&carried.lane, later)? && !lacks_staging {
                return Ok(Some(at));
            }
        }
        Ok(None)
    }

    fn lacks_staging(&self, task: &Task) -> bool {
        task.staged().is_some() && self.memory.staging.is_empty()
    }

    /// Takes staging buffers back from the lanes that have no task left to run.
    pub(super) fn release_staging(&mut self) {
        for CarriedLane { lane, .. } in self.lanes.iter_mut() {
            if lane.staging.has_buffers()
                && (lane.is_drained() || self.residencies.carrier_of(lane).is_none())
            {
                lane.staging.release();
            }
        }
        if self.memory.staging.is_empty() {
            self.shared.release_staging();
        }
    }
}
