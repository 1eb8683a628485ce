//! How a job's GPU time is measured while it takes no turns.
//!
//! The program's calls go straight to the driver, and the GPU's thread asks at intervals whether any
//! stream is busy. Once all have been idle for a while it rests, until the program's next call.

use std::sync::atomic::Ordering::Relaxed;

use warpshim_ledger::now;
use warpshim_ledger::policy::IDLE_POLL;

use super::{Turns, streams_on};
use crate::share::{SharedGpu, sharing};
use crate::tuning::share::sampler::*;

pub struct Sample {
    is_busy: bool,
    streams: u64,
}

impl Sample {
    /// It calls the driver, so the turn's lock is not held.
    pub fn of(gpu: &SharedGpu) -> Self {
        let may_query = sharing().turns.enter().filter(|_| !gpu.is_off.load(Relaxed));
        let streams = streams_on(gpu.device);
        // An open master keeps its stream busy, so none is sealed for this.
        let is_busy = may_query.is_some()
            && streams.iter().any(|(context, it)| context.poll_stream(*it) == Some(false));
        Self { is_busy, streams: streams.len() as u64 }
    }
}

pub struct Sampler {
    pub is_busy: bool,
    is_resting: bool,
    active_at: u64,
    rested_at: u64,
    interval: u64,
}

impl Sampler {
    pub const RESTING: Self = Self {
        is_busy: false,
        is_resting: true,
        active_at: 0,
        rested_at: 0,
        interval: LEAST_INTERVAL,
    };

    pub fn add(&mut self, Sample { is_busy, streams }: Sample, is_alone: bool, turns: &Turns) {
        self.is_busy = is_busy;
        if self.is_resting {
            self.rested_at = now();
        }
        // Only the totals of a job that is alone matter, and the longer it works, the fewer samples they need.
        let relaxed =
            if is_alone { ((now() - self.rested_at) / LONE_SAMPLES).min(LONE_INTERVAL) } else { 0 };
        let interval = LEAST_INTERVAL.max(relaxed).max(streams * INTERVAL_FOR_EACH_STREAM);
        // Even intervals could keep meeting one phase of the program's loop.
        self.interval = fastrand::Rng::with_seed(now()).u64(interval / 2..interval * 3 / 2);
        let was_woken = self.is_resting && !turns.wants_waking.load(Relaxed);
        if self.is_busy || was_woken {
            self.active_at = now();
        }
        let is_resting = now() > self.active_at + REST_AFTER;
        if is_resting != self.is_resting {
            self.is_resting = is_resting;
            turns.divert(false, is_resting);
        }
    }

    pub fn due_in(&self) -> u64 {
        if self.is_resting { IDLE_POLL } else { self.interval }
    }
}
