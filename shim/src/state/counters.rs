//! One thread's share of the report.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use warpshim_common::{
    Algorithm, ForwardReason, NativeReason, Report, Routed, SealReason, UnslicedReason, WholeReason,
};

use super::{Op, ThreadRecord, native_kernels};
use crate::driver::Function;

impl ThreadRecord {
    /// Counts an operation that the master took, or else left to the driver for that reason.
    #[inline(always)]
    pub fn count(&self, op: &Op, refusal: Option<NativeReason>) {
        let counters = &self.counters;
        match (op, refusal) {
            (Op::Launch(_), None) => counters.tasks.count(),
            (Op::Launch(launch), Some(reason)) => {
                self.count_native(launch.outline.function, reason)
            }
            (Op::Transfer(_) | Op::Rows { .. }, _) => counters.copies.count(refusal.is_none()),
            (Op::Record { .. } | Op::Wait { .. }, _) => counters.events.count(refusal.is_none()),
            (Op::Graph { .. }, _) => {}
        }
    }

    #[inline(always)]
    pub fn count_native(&self, function: Function, reason: NativeReason) {
        if self.process.mode.is_master_on() {
            self.counters.native(reason).count();
            native_kernels::count(function, reason);
        } else {
            self.counters.native(NativeReason::MasterOff).count();
        }
    }
}

/// Only its thread writes it, so counting needs no locked instruction.
#[derive(Default)]
#[repr(transparent)]
pub struct Counter(AtomicU64);

impl Counter {
    #[inline(always)]
    pub fn count(&self) {
        self.add(1);
    }

    #[inline(always)]
    pub fn add(&self, count: u64) {
        self.0.store(self.get() + count, Relaxed);
    }

    #[inline(always)]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// Calls that the master served, and calls that the driver served.
#[derive(Default)]
pub struct Routes([Counter; 2]);

impl Routes {
    #[inline]
    pub fn count(&self, is_resident: bool) {
        self.0[usize::from(is_resident)].count();
    }

    fn add_to(&self, routed: &mut Routed) {
        routed.native += self.0[0].get();
        routed.resident += self.0[1].get();
    }
}

pub struct Counters {
    pub(super) native: [Counter; NativeReason::ALL.len()],
    seals: [Counter; SealReason::ALL.len()],
    forwarded: [Counter; ForwardReason::ALL.len()],
    replaced: [Counter; Algorithm::ALL.len()],
    whole: [Counter; WholeReason::ALL.len()],
    unsliced: [Counter; UnslicedReason::ALL.len()],
    pub slices: SliceCounters,
    pub splits: Counter,
    pub tasks: Counter,
    pub residencies: Counter,
    /// Loads of a master and pinnings of its memory. The report leaves them out.
    pub setups: Counter,
    /// Of the loads that followed a wait. Only `auto` reads it.
    pub loading_nanoseconds: Counter,
    pub guests: Counter,
    pub copies: Routes,
    /// Those forwarded while `WARPSHIM_COLLECTIVES` is off, which need no reason.
    pub collectives: Counter,
    pub waits: Routes,
    pub events: Routes,
    pub queue: QueueCounters,
}

#[derive(Default)]
pub struct SliceCounters {
    pub launches: Counter,
    pub slices: Counter,
    pub graphs: Counter,
    pub segments: Counter,
}

#[derive(Default)]
pub struct QueueCounters {
    pub launches: Counter,
    pub graph_launches: Counter,
    pub copies: Counter,
    pub events: Counter,
    /// Launches, copies and fills that it has taken from a ring, and so counted by their route too.
    pub replayed: Counter,
    pub batched: Counter,
    pub drains: Counter,
    pub graphs: Counter,
    pub updated_nodes: Counter,
}

impl QueueCounters {
    fn add_to(&self, report: &mut Report) {
        report.launches.queued += self.launches.get();
        report.launches.batched += self.batched.get();
        report.graphs.queued += self.graph_launches.get();
        report.queue.copies += self.copies.get();
        report.queue.events += self.events.get();
        report.queue.drains += self.drains.get();
        report.queue.graphs += self.graphs.get();
        report.queue.updated_nodes += self.updated_nodes.get();
    }
}

impl Default for Counters {
    fn default() -> Self {
        Self {
            native: std::array::from_fn(|_| Counter::default()),
            seals: std::array::from_fn(|_| Counter::default()),
            forwarded: Default::default(),
            replaced: Default::default(),
            whole: std::array::from_fn(|_| Counter::default()),
            unsliced: Default::default(),
            slices: SliceCounters::default(),
            splits: Counter::default(),
            tasks: Counter::default(),
            residencies: Counter::default(),
            setups: Counter::default(),
            loading_nanoseconds: Counter::default(),
            guests: Counter::default(),
            copies: Routes::default(),
            collectives: Counter::default(),
            waits: Routes::default(),
            events: Routes::default(),
            queue: QueueCounters::default(),
        }
    }
}

impl Counters {
    #[inline(always)]
    pub fn native(&self, reason: NativeReason) -> &Counter {
        &self.native[reason as usize]
    }

    pub fn seals(&self, reason: SealReason) -> &Counter {
        &self.seals[reason as usize]
    }

    /// Resident and native.
    pub fn launches(&self) -> (u64, u64) {
        (self.tasks.get(), self.native.iter().map(Counter::get).sum())
    }

    /// The same with copies and fills.
    pub fn calls(&self) -> (u64, u64) {
        let ((tasks, native), [native_copies, copies]) = (self.launches(), &self.copies.0);
        (tasks + copies.get(), native + native_copies.get())
    }

    pub fn forwarded(&self, reason: ForwardReason) -> &Counter {
        &self.forwarded[reason as usize]
    }

    pub fn replaced(&self, algorithm: Algorithm) -> &Counter {
        &self.replaced[algorithm as usize]
    }

    fn add_collectives_to(&self, report: &mut Report) {
        report.collectives.forwarded += self.collectives.get();
        for &reason in ForwardReason::ALL {
            *report.forward_reasons.entry(reason).or_default() += self.forwarded(reason).get();
            report.collectives.forwarded += self.forwarded(reason).get();
        }
        for &algorithm in Algorithm::ALL.iter().filter(|&&it| self.replaced(it).get() > 0) {
            *report.algorithms.entry(algorithm.name()).or_default() +=
                self.replaced(algorithm).get();
            report.collectives.replaced += self.replaced(algorithm).get();
        }
    }

    pub fn whole(&self, reason: WholeReason) -> &Counter {
        &self.whole[reason as usize]
    }

    pub fn unsliced(&self, reason: UnslicedReason) -> &Counter {
        &self.unsliced[reason as usize]
    }

    fn add_slices_to(&self, report: &mut Report) {
        for &reason in UnslicedReason::ALL {
            *report.unsliced_reasons.entry(reason).or_default() += self.unsliced(reason).get();
        }
        report.launches.sliced += self.slices.launches.get();
        report.launches.slices += self.slices.slices.get();
        report.graphs.segmented += self.slices.graphs.get();
        report.graphs.segments += self.slices.segments.get();
    }

    pub fn add_to(&self, report: &mut Report) {
        for &reason in NativeReason::ALL {
            let launches = self.native(reason).get();
            *report.native_reasons.entry(reason).or_default() += launches;
            report.launches.native += launches;
        }
        for &reason in SealReason::ALL {
            *report.seal_reasons.entry(reason).or_default() += self.seals(reason).get();
        }
        for &reason in WholeReason::ALL {
            *report.whole_reasons.entry(reason).or_default() += self.whole(reason).get();
        }
        report.launches.split += self.splits.get();
        report.launches.resident += self.tasks.get();
        report.residencies += self.residencies.get();
        report.guests += self.guests.get();
        self.copies.add_to(&mut report.copies);
        self.add_collectives_to(report);
        self.add_slices_to(report);
        self.waits.add_to(&mut report.synchronizations);
        self.events.add_to(&mut report.events);
        self.queue.add_to(report);
    }
}
