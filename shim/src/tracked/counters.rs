//! One thread's share of the report.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use warpshim_common::{NativeReason, Report, SealReason};

/// Only its thread writes it, so counting needs no locked instruction.
#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    #[inline(always)]
    pub fn count(&self) {
        self.0.store(self.get() + 1, Relaxed);
    }

    #[inline(always)]
    fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

pub struct Counters {
    native: [Counter; NativeReason::ALL.len()],
    seals: [Counter; SealReason::ALL.len()],
    pub tasks: Counter,
    pub residencies: Counter,
    pub copies: Counter,
    pub collectives: Counter,
    pub resident_waits: Counter,
    pub native_waits: Counter,
}

impl Default for Counters {
    fn default() -> Self {
        Self {
            native: std::array::from_fn(|_| Counter::default()),
            seals: std::array::from_fn(|_| Counter::default()),
            tasks: Counter::default(),
            residencies: Counter::default(),
            copies: Counter::default(),
            collectives: Counter::default(),
            resident_waits: Counter::default(),
            native_waits: Counter::default(),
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

    pub fn add_to(&self, report: &mut Report) {
        for &reason in NativeReason::ALL {
            let launches = self.native(reason).get();
            *report.native_reasons.entry(reason).or_default() += launches;
            report.launches.native += launches;
        }
        for &reason in SealReason::ALL {
            *report.seal_reasons.entry(reason).or_default() += self.seals(reason).get();
        }
        report.launches.resident += self.tasks.get();
        report.residencies += self.residencies.get();
        report.copies.native += self.copies.get();
        report.collectives.forwarded += self.collectives.get();
        report.synchronizations.resident += self.resident_waits.get();
        report.synchronizations.native += self.native_waits.get();
    }
}
