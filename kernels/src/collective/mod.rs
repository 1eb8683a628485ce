//! The kernels of collectives, and how to launch them.

mod arithmetic;
mod direct;
mod permutation;
mod reduction;

use std::ffi::CStr;

pub use arithmetic::{Element, Operation};
pub use direct::*;
pub use permutation::{MAX_MOVES, NO_SOURCE, PermuteArguments};
pub use reduction::{Operands, ReduceArguments};

pub const COLLECTIVES_PTX: &str = include_str!("../../generated/collectives.ptx");
pub const COLLECTIVE_THREADS: u32 = 256;

/// The widest access.
const VECTOR_BYTES: u64 = 16;
/// A larger grid gains nothing, so each thread then takes several units.
const MAX_BLOCKS: u64 = 1 << 16;

/// Every kernel in [`COLLECTIVES_PTX`].
pub fn entries() -> impl Iterator<Item = &'static CStr> {
    reduction::ENTRIES.into_iter().flatten().chain(permutation::ENTRIES).chain([DIRECT_ENTRY])
}

/// One launch, in blocks of [`COLLECTIVE_THREADS`].
#[derive(Clone, Copy, Debug)]
pub struct CollectiveLaunch<Parameter> {
    /// Its place among the [`entries`].
    pub entry: usize,
    pub blocks: u32,
    pub parameter: Parameter,
}

fn blocks_for(threads: u64, most: u64) -> u32 {
    threads.div_ceil(COLLECTIVE_THREADS.into()).clamp(1, most) as u32
}
