//! Memory that the driver keeps for the program: in pools, for graphs, and until a queued free is reached.
//!
//! No other job can have it, so it counts. Only the driver knows how much there is, and it is asked after
//! each call that can change that.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;

use super::graph_needs::GraphNeeds;
use super::queued_frees::QueuedFrees;
use super::{correct, is_over, limits, try_claim};
use crate::driver::{Device, ExecutableGraph, Pool};

/// NVIDIA's pools grow in steps of this size, so whole steps are claimed before the driver is asked.
const POOL_STEP: u64 = 32 << 20;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReserveId {
    Pool(Pool),
    Graphs(Device),
}

pub struct Reserve {
    id: ReserveId,
    pub device: Device,
    /// The live allocations of a pool, and those being made.
    pub used: u64,
    /// What counts against the limit, which is never less than `used`.
    pub charged: u64,
    /// The size that the program has given a pool, which its last step does not pass.
    pub most: u64,
    /// It is neither managed nor exportable, and has no special use or size of its own.
    pub is_plain: bool,
    pub is_open_to_peers: bool,
    /// The graph whose memory last did not fit.
    pub refused: Option<ExecutableGraph>,
}

#[derive(Default)]
pub struct Reserves {
    pub all: BTreeMap<ReserveId, Reserve>,
    pub queued_frees: QueuedFrees,
    pub graph_needs: GraphNeeds,
}

impl Reserve {
    /// Whether plain memory can do all that the pool's can, so that it may be given instead.
    pub fn has_substitutes(&self) -> bool {
        self.is_plain && !self.is_open_to_peers
    }

    pub fn recount(&mut self) {
        let reserved = match self.id {
            ReserveId::Pool(pool) => pool.reserved(),
            ReserveId::Graphs(device) => device.reserved_for_graphs(),
        };
        // Another thread may have claimed a step that the driver has yet to take.
        let bytes = self.grown_from(reserved.unwrap_or(0), self.used);
        correct(self.device, self.charged, bytes);
        self.charged = bytes;
        if self.charged > self.used && matches!(self.id, ReserveId::Pool(_)) {
            limits().may_shrink.store(true, Relaxed);
        }
    }

    /// What the driver reserves to hold `bytes`, if it has `reserved` so far.
    fn grown_from(&self, reserved: u64, bytes: u64) -> u64 {
        let steps = bytes.checked_next_multiple_of(POOL_STEP).unwrap_or(u64::MAX);
        if bytes <= reserved { reserved } else { steps.min(self.most).max(bytes) }
    }

    /// Claims whatever it must grow by to hold `bytes` in all.
    fn grow_to_hold(&mut self, bytes: u64) -> bool {
        let lacking = self.grown_from(self.charged, bytes) - self.charged;
        let fits = lacking == 0 || try_claim(self.device, lacking);
        if fits {
            self.charged += lacking;
        }
        fits
    }
}

impl Reserves {
    pub fn get_or_add(&mut self, id: ReserveId, device: Device) -> &mut Reserve {
        let (most, is_plain, is_open_to_peers) = (u64::MAX, true, false);
        let new = Reserve {
            id,
            device,
            used: 0,
            charged: 0,
            most,
            is_plain,
            is_open_to_peers,
            refused: None,
        };
        self.all.entry(id).or_insert(new)
    }

    /// Claims what the reserve lacks to hold `bytes` in all. If that does not fit, it trims and tries again.
    pub fn grow(
        &mut self,
        id: ReserveId,
        device: Device,
        bytes: impl Fn(&Reserve) -> Option<u64>,
    ) -> bool {
        let grow =
            |reserve: &mut Reserve| bytes(reserve).is_some_and(|it| reserve.grow_to_hold(it));
        self.queued_frees.refund_finished();
        grow(self.get_or_add(id, device)) || self.trim(device) && grow(self.get_or_add(id, device))
    }

    /// Has the driver give up what is idle on the GPU. Says whether there was anything to try.
    pub fn trim(&mut self, device: Device) -> bool {
        let trimmed = self.with_idle_memory().filter(|it| it.device == device).map(|reserve| {
            _ = match reserve.id {
                ReserveId::Pool(pool) => pool.trim(),
                ReserveId::Graphs(device) => device.trim_graph_memory(),
            };
            reserve.recount();
        });
        trimmed.count() > 0
    }

    fn recount(&mut self) {
        self.queued_frees.refund_finished();
        limits().may_shrink.store(!self.queued_frees.is_empty(), Relaxed);
        self.with_idle_memory().for_each(Reserve::recount);
    }

    fn with_idle_memory(&mut self) -> impl Iterator<Item = &mut Reserve> {
        self.all.values_mut().filter(|it| it.charged > it.used)
    }
}

/// After a call that may have given memory back.
pub fn recount() {
    limits().reserves.lock().recount();
}

/// A pool gives memory back when the driver sees a wait end. One that was told to keep everything cannot
/// keep what the job may not have.
#[inline]
pub fn after_wait() {
    if limits().may_shrink.load(Relaxed) {
        let mut reserves = limits().reserves.lock();
        reserves.recount();
        let devices = BTreeSet::from_iter(reserves.all.values().map(|it| it.device));
        devices.into_iter().filter(|&it| is_over(it)).for_each(|it| _ = reserves.trim(it));
    }
}
