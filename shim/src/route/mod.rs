//! The order of things for each call.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use warpshim_common::{NativeReason, Report, SealReason};

static LAUNCHES: AtomicU64 = AtomicU64::new(0);
static COPIES: AtomicU64 = AtomicU64::new(0);
static COLLECTIVES: AtomicU64 = AtomicU64::new(0);

/// Once in each process, after its first successful `cuInit`.
pub fn start() {}

/// Before a call that may queue work or wait. Calls nest, and may precede [`start`].
pub fn enter(_reason: SealReason) {}

/// After such a call, with the driver's status.
pub fn leave(_status: u32) {}

pub fn launch(_per_thread: bool, forward: impl FnOnce() -> u32) -> u32 {
    LAUNCHES.fetch_add(1, Relaxed);
    forward()
}

pub fn count_copy() {
    COPIES.fetch_add(1, Relaxed);
}

pub fn count_collective() {
    COLLECTIVES.fetch_add(1, Relaxed);
}

/// Calls may pass unseen from here on. May precede [`start`].
pub fn lose_track() {}

/// At exit, before the driver's teardown.
pub fn finish() -> Report {
    let mut report = Report::default();
    report.launches.native = LAUNCHES.load(Relaxed);
    report.native_reasons.insert(NativeReason::MasterOff, report.launches.native);
    report.copies.native = COPIES.load(Relaxed);
    report.collectives.forwarded = COLLECTIVES.load(Relaxed);
    report
}
