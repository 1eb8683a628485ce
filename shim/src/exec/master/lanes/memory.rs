//! What a context's masters share with the host: a control block, a ring for each lane, and staging.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use bytemuck::Zeroable;
use warpshim_kernels::{CARRIED_LANES, GUEST_LANES, Timings, self_test};

use super::handshake::Control;
use super::ring::Ring;
use super::staging::{StagingBuffer, StagingPool};
use crate::driver;
use crate::exec::master::deferred::StampSlots;
use crate::state::Context;
use crate::state::pinned::Pinned;
use crate::tuning::master::{FIRST_CARRIED_LANES, FIRST_GUEST_LANES, FIRST_STAGED_LANES};

/// The carried lanes come first.
pub const LANES: usize = CARRIED_LANES + GUEST_LANES;

/// Most kernels in a master. Its compile time grows with them.
pub const MAX_BODIES: usize = 256;

/// The words that any thread may touch at any time. They have room for every lane, and never move.
#[repr(C)]
pub struct ControlBlock {
    pub controls: [Control; LANES],
    pub timings: [Timings; MAX_BODIES],
    pub stamps: StampSlots,
    pub self_test_values: [[AtomicU32; self_test::VALUES]; 2],
}

// SAFETY: it holds only atomic integers.
unsafe impl Zeroable for ControlBlock {}

const _: () = {
    let rings = (FIRST_CARRIED_LANES + FIRST_GUEST_LANES) * size_of::<Ring>();
    let staging = FIRST_STAGED_LANES * 2 * size_of::<StagingBuffer>();
    let rounding_to_pages = 4 * 4096;
    let first_bytes = size_of::<ControlBlock>() + rings + staging + rounding_to_pages;
    assert!(first_bytes < 1 << 20, "the docs promise that a context starts under 1 MiB");
};

/// What all of a context's lanes are made from.
pub struct LaneMemory {
    pub context: Arc<Context>,
    pub block: Pinned<ControlBlock>,
    pub staging: Arc<StagingPool>,
}

impl LaneMemory {
    /// The context is current, stopped and idle.
    pub fn new(context: &Arc<Context>) -> driver::Result<Self> {
        let block = Pinned::array(context, 1)?.remove(0);
        let staging = Arc::<StagingPool>::default();
        staging.grow(context)?;
        Ok(Self { context: context.clone(), block, staging })
    }
}
