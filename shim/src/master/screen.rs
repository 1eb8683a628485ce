//! The quick look that every launch gets. It turns most native launches away without a lock, a call
//! or a write that another thread reads.

use std::cell::Cell;

use warpshim_common::NativeReason::{self, MasterOff, ShortRun, Wide};

use super::launch::Launch;
use super::pacing::Pacing;
use super::switch;
use crate::driver::{Function, Stream};
use crate::tracked::{self, streams};

pub const CACHE_LINES: usize = 256;

#[inline(always)]
pub fn line_of(handle: usize) -> usize {
    ((handle as u32).wrapping_mul(0x9e37_79b1) >> (u32::BITS - CACHE_LINES.ilog2())) as usize
}

/// A set of handles that empties itself when a generation ends, and may drop members before. Very
/// rarely it also claims a stranger, so it only ever decides for the driver.
struct Recent([Cell<u64>; CACHE_LINES]);

impl Recent {
    fn new() -> Self {
        Self([const { Cell::new(0) }; CACHE_LINES])
    }

    #[inline(always)]
    fn contains(&self, handle: usize, generation: u64) -> bool {
        self.0[line_of(handle)].get() == handle as u64 ^ generation
    }

    fn insert(&self, handle: usize, generation: u64) {
        self.0[line_of(handle)].set(handle as u64 ^ generation);
    }
}

pub struct Screen {
    pub pacing: Pacing,
    /// Kernels that can never be resident, and why.
    refused: Recent,
    reasons: [Cell<NativeReason>; CACHE_LINES],
    crowding: Recent,
}

impl Screen {
    pub fn new(pacing: Pacing) -> Self {
        let reasons = [const { Cell::new(MasterOff) }; CACHE_LINES];
        Self { pacing, refused: Recent::new(), reasons, crowding: Recent::new() }
    }

    /// Counts the launch in its run, so it is called once for each.
    #[inline(always)]
    pub fn check(&self, launch: &Launch) -> Result<(), NativeReason> {
        let (narrow_threads, function) = (switch::narrow_threads(), launch.function.0);
        if launch.threads() > narrow_threads {
            self.pacing.break_run();
            return Err(if narrow_threads == 0 { MasterOff } else { Wide });
        }
        if self.refused.contains(function, tracked::generation()) {
            self.pacing.break_run();
            return Err(self.reasons[line_of(function)].get());
        }
        if self.pacing.extend_run(launch.stream.0) { Ok(()) } else { Err(ShortRun) }
    }

    pub fn refuse(&self, function: Function, generation: u64, reason: NativeReason) {
        self.refused.insert(function.0, generation);
        self.reasons[line_of(function.0)].set(reason);
    }

    /// Whether a native launch needs [`Self::note_crowding`].
    #[inline(always)]
    pub fn is_new_crowding(&self, launch: &Launch) -> bool {
        launch.blocks() >= switch::fewest_sms()
            && !self.crowding.contains(launch.stream.0, streams::crowding_generation())
    }

    pub fn note_crowding(&self, stream: Stream) {
        let generation = streams::crowding_generation();
        if !self.crowding.contains(stream.0, generation) {
            self.crowding.insert(stream.0, generation);
            if switch::is_on() {
                streams::may_crowd(stream);
            }
        }
    }
}
