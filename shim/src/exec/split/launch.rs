//! Decides whether a launch is worth splitting, and how it is cut.

use std::collections::BTreeSet;
use std::sync::Arc;

use warpshim_common::WholeReason::{self, *};

use super::cut::{self, HOME, Subgrid};
use super::kernel::{CompiledPiece, SplitKernel};
use super::{Splitter, forced_pieces, pointers};
use crate::driver::Device;
use crate::state::{Launch, MAX_GRID, Outline, StreamId, Thread};
use crate::tuning::split::LEAST_THREADS;

/// A launch that is worth splitting, with its piece compiled.
pub struct SplitLaunch {
    pub original: Launch,
    pub stream: StreamId,
    pub splitter: Arc<Splitter>,
    pub kernel: Arc<SplitKernel>,
    pub compiled: Arc<CompiledPiece>,
    /// Laid out as the kernel takes them.
    pub params: Vec<u8>,
    pub subgrids: Vec<Subgrid>,
}

impl SplitLaunch {
    /// Queues nothing and waits for nothing, but compiles the kernel the first time.
    pub fn plan(thread: &Thread, launch: &Launch) -> Result<Self, WholeReason> {
        let (process, Outline { function, grid, block, stream }) = (thread.process, launch.outline);
        let arguments = *launch.plain_arguments().ok_or(LaunchAttributes)?;
        if process.mode.is_watched() || !process.mode.sees_all_work() {
            return Err(Watched);
        }
        check_shape(grid, block)?;
        let context = thread.context().ok_or(Invalid)?;
        let splitter = Splitter::of(&context)?;
        // This spares a program that has no use for splitting the reading of its PTX.
        if process.directory.is_empty() && forced_pieces().is_none() {
            return Err(Unstriped);
        }
        let stream = StreamId::new(stream, thread);
        let handle = process.code.look_up(function).ok_or(UnknownHandle)?;
        let (owner, _) = thread.find_stream(stream.handle).ok_or(UnknownHandle)?;
        let is_at_home = Arc::ptr_eq(&owner, &context) && handle.serves(&context);
        if !is_at_home || !handle.kernel.permits(launch.shared_bytes) {
            return Err(Invalid);
        }

        let (kernel, members) = (splitter.kernel(handle), splitter.gpus.len());
        let survey = kernel.survey(&splitter)?;
        let params = arguments.to_bytes(&survey.params, survey.param_bytes).ok_or(Invalid)?;
        let subgrids = match forced_pieces() {
            Some(pieces) => cut::evenly(grid, pieces, members),
            None => {
                let sweeps = survey.footprint.sweeps(&params, grid, block);
                cut::to_match(grid, &sweeps, members, |at| pointers::stripes_at(&splitter, at))?
            }
        };
        let compiled = kernel.compiled(&splitter)?;
        Ok(Self { original: *launch, stream, splitter, kernel, compiled, params, subgrids })
    }

    /// The GPUs that the launch keeps busy or waiting, each once, and in one order for every launch.
    pub fn gpus(&self) -> Vec<Device> {
        let members = self.subgrids.iter().map(|subgrid| subgrid.member).chain([HOME]);
        Vec::from_iter(BTreeSet::from_iter(members.map(|member| self.splitter.gpus[member])))
    }

    /// The parameters that may be pointers.
    pub fn pointers(&self) -> impl Iterator<Item = u64> {
        let word = |&at: &u32| bytemuck::pod_read_unaligned(&self.params[at as usize..][..8]);
        self.compiled.piece.pointers.iter().map(word)
    }

    /// The most operations that its fork gives the driver. Each member adds its mirrors, a wait, a flag
    /// kernel and two ends of an event, and the backlog adds a marker.
    pub fn operations(&self) -> u64 {
        let for_each_member = self.compiled.piece.mirrors.len() + 4;
        (self.splitter.gpus.len() * for_each_member + self.subgrids.len() + 1) as u64
    }
}

/// The subgrids are smaller, so the driver would not see that the whole grid is too large.
fn check_shape(grid: [u32; 3], block: [u32; 3]) -> Result<(), WholeReason> {
    let count = |sizes: [u32; 3]| sizes.into_iter().map(u64::from).fold(1, u64::saturating_mul);
    if (0..3).any(|axis| !(1..=MAX_GRID[axis]).contains(&grid[axis])) {
        return Err(Invalid);
    }
    let is_wide = count(grid).saturating_mul(count(block)) >= LEAST_THREADS;
    if count(grid) > 1 && (is_wide || forced_pieces().is_some()) { Ok(()) } else { Err(Small) }
}
