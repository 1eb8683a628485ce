//! The masters that have been launched and are not known to have ended. They are asked about at both
//! ends of their lives:
//!
//! - Until a master has all its blocks, later work could overtake it and take its room.
//! - A master outlives the wait that saw its last task finish. Until it ends, the driver would call its
//!   streams and events busy, which the program knows them not to be.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use warpshim_kernels::CARRIED_LANES;

use super::deferred::StampSlots;
use super::lanes::handshake::Control;
use super::lanes::lane::Lane;
use super::lanes::memory::ControlBlock;
use super::{Master, Submitter};
use crate::driver::{self, Event};
use crate::state::pinned::Pinned;
use crate::state::{Safepoint, StreamId, Thread};
use crate::sync::{Mutex, poll_for, poll_until};
use crate::tuning::master::FAULT_POLL;
use crate::tuning::state::TEARDOWN_TIMEOUT;

/// One launch of the master.
#[derive(Clone, Copy)]
pub struct Residency {
    /// Its first lane.
    lane: usize,
    stream: StreamId,
    /// Recorded right behind it.
    pub end: Event,
    /// It starts only when there is room for all its blocks.
    pub is_cluster: bool,
    may_be_starting: bool,
    /// How far a wait has told the program that its carried lane has got.
    answered: Option<u64>,
}

pub struct Residencies {
    block: Pinned<ControlBlock>,
    /// By first lane, so the last is the shared master. An opener never waits with this lock, as it
    /// does with the dispatcher's, so a thread that it is waiting for may take it.
    launched: Mutex<[Option<Residency>; CARRIED_LANES + 1]>,
    /// Counts the occasions for a master to outlive a wait. While as many have been checked, none does,
    /// and a query goes to the driver without a lock.
    occasions: AtomicU64,
    checked: AtomicU64,
}

impl Residencies {
    pub fn new(block: Pinned<ControlBlock>) -> Self {
        Self { block, launched: Mutex::default(), occasions: 0.into(), checked: 0.into() }
    }

    #[inline]
    pub fn controls(&self) -> &[Control] {
        &self.block.controls
    }

    pub fn stamps(&self) -> &StampSlots {
        &self.block.stamps
    }

    /// For the opener, right after the launch. The lane's last master has ended.
    pub fn add(&self, lane: usize, stream: StreamId, end: Event, is_cluster: bool) {
        let residency =
            Residency { lane, stream, end, is_cluster, may_be_starting: true, answered: None };
        self.launched.lock()[lane] = Some(residency);
    }

    /// The stream of a carried lane's master, until that is known to have ended.
    pub fn carrier_of(&self, lane: &Lane) -> Option<StreamId> {
        self.launched.lock()[lane.index].map(|it| it.stream)
    }

    /// Whether a new master may use the carried lane. For the holder of the dispatcher.
    pub fn is_free(&self, lane: &Lane) -> driver::Result<bool> {
        self.is_free_before(lane, std::iter::empty())
    }

    /// The same, given lanes that were opened later. One that has started in the same stream shows the end
    /// of the lane's master, which spares a query of the driver.
    pub fn is_free_before<'a>(
        &self,
        lane: &Lane,
        mut later: impl Iterator<Item = &'a Lane>,
    ) -> driver::Result<bool> {
        let carrier @ Some(_) = self.carrier_of(lane) else { return Ok(true) };
        let follows = |it: &Lane| it.control.has_started() && self.carrier_of(it) == carrier;
        let has_ended = lane.is_drained() && (later.any(follows) || lane.end.has_passed()?);
        if has_ended {
            self.launched.lock()[lane.index] = None;
        }
        Ok(has_ended)
    }

    /// The program is about to learn that a carried lane has got to `position`.
    pub fn note_answer(&self, lane: usize, position: u64) {
        if let Some(residency) = &mut self.launched.lock()[lane] {
            residency.answered = residency.answered.max(Some(position));
        }
        self.expect_answers();
    }

    /// From here on, a master may outlive a wait for its tasks.
    pub fn expect_answers(&self) {
        self.occasions.fetch_add(1, SeqCst);
    }

    /// Whether a sealed carried master is still on the GPU, though the program saw its last task finish.
    fn is_any_exiting(&self) -> bool {
        let mut is_any = false;
        for residency in self.launched.lock().iter_mut().flatten() {
            let control = &self.controls()[residency.lane];
            // One with later tasks is rightly busy, and one that is open is not what a query is about.
            residency.answered.take_if(|position| control.tail() != *position);
            if residency.answered.is_some() && control.is_sealed() {
                residency.answered.take_if(|_| residency.end.has_passed() != Ok(false));
                is_any |= residency.answered.is_some();
            }
        }
        is_any
    }
}

impl Master {
    /// Waits up to `limit` for the masters that work in `stream` could overtake, and gives those that
    /// have still not started. All that is ahead of them ends by itself, so no limit is needed.
    pub(super) fn await_starts(
        &self,
        stream: Option<StreamId>,
        is_at_risk: impl Fn(&Residency) -> bool,
        limit: Duration,
    ) -> Vec<Residency> {
        let Some(residencies) = self.residencies() else { return Vec::new() };
        let is_starting = |it: &Residency| {
            let has_started = residencies.controls()[it.lane].all_started_at().is_some();
            is_at_risk(it) && it.may_be_starting && !has_started && !self.context.has_ended()
        };
        let launched = *residencies.launched.lock();
        let mut starting = Vec::from_iter(launched.into_iter().flatten().filter(is_starting));
        starting
            .retain(|master| !stream.is_some_and(|it| self.context.are_ordered(it, master.stream)));
        let mut next_check = FAULT_POLL;
        poll_for(limit, |spent| {
            starting.retain(is_starting);
            // After a fault, a master never starts.
            if spent >= next_check
                && let Some(_alive) = self.context.keep_alive()
            {
                next_check = spent + FAULT_POLL;
                starting.retain(|it| it.end.has_passed() == Ok(false));
            }
            starting.is_empty().then_some(())
        });
        starting
    }

    /// For a thread that no master can open beside.
    pub(super) fn await_all_starts(&self) {
        self.await_starts(None, |_| true, Duration::MAX);
        // If the master is off, the context may end unseen from here on, and its events with it.
        if let Some(residencies) = self.residencies() {
            residencies
                .launched
                .lock()
                .iter_mut()
                .flatten()
                .for_each(|it| it.may_be_starting = false);
        }
    }

    fn await_exits(&self, thread: &Thread) {
        let (Some(residencies), Some(guests)) = (self.residencies(), self.guests()) else { return };
        let occasions = residencies.occasions.load(SeqCst);
        if residencies.checked.load(SeqCst) == occasions {
            return;
        }
        let Some(_alive) = self.context.keep_alive_within(TEARDOWN_TIMEOUT) else { return };
        // Only work that ends by itself can keep a master's last blocks off the GPU.
        poll_until(Duration::MAX, || {
            !residencies.is_any_exiting() && !guests.is_about_to_end(thread)
        });
        let is_clear = residencies.launched.lock().iter().flatten().all(|it| it.answered.is_none());
        if is_clear && guests.has_ended(thread) == Ok(true) {
            residencies.checked.store(occasions, SeqCst);
        }
    }
}

/// Before a query goes to the driver: waits for those masters of the safepoint's contexts that the
/// program knows to have nothing left to run.
pub fn await_drained_masters(thread: &Thread, safepoint: Safepoint) {
    let own = Submitter::of(thread).with_master(|master| {
        let is_only =
            safepoint == master.context.safepoint || !thread.process.contexts.are_several();
        is_only.then(|| master.await_exits(thread))
    });
    if own.flatten().is_none() && thread.process.mode.is_master_on() {
        for context in
            thread.process.contexts.matching(|it| it.is_hosting() && safepoint.covers(it))
        {
            Master::existing(&context).inspect(|master| master.await_exits(thread));
        }
    }
}
