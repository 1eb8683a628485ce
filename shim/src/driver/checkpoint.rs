//! The driver's checkpoints, of this process. Between a lock and its end, any other call may block.

use std::ffi::c_int;
use std::time::Duration;

use super::Api;
use super::raw::{self, Result, fetch};

/// The CUDA versions of drivers 570 and 580.
const CHECKPOINTS_SINCE: u32 = 12080;
pub const MOVES_SINCE: u32 = 13000;

/// A GPU's UUID, and that of the one that takes its place.
pub type GpuPair = [[u8; 16]; 2];

/// Each call takes 64 bytes, of which all but the first fields must be zero.
pub type CheckpointArguments = [usize; 8];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ProcessState {
    Running,
    Locked,
    Checkpointed,
    Failed,
}

fn pid() -> c_int {
    std::process::id() as c_int
}

fn arguments(first: usize, second: usize) -> CheckpointArguments {
    [first, second, 0, 0, 0, 0, 0, 0]
}

pub fn are_supported(version: u32) -> bool {
    version >= CHECKPOINTS_SINCE && Api::cuCheckpointProcessLock.address().is_some()
}

pub fn state() -> ProcessState {
    // SAFETY: it writes one integer.
    match fetch(|state| unsafe { raw::cuCheckpointProcessGetState(pid(), state) }) {
        Ok(0) => ProcessState::Running,
        Ok(1) => ProcessState::Locked,
        Ok(2) => ProcessState::Checkpointed,
        _ => ProcessState::Failed,
    }
}

pub fn lock(timeout: Duration) -> Result<()> {
    // Zero would mean no timeout.
    let milliseconds = timeout.as_millis().clamp(1, u32::MAX.into()) as usize;
    // SAFETY: it reads the arguments.
    unsafe { raw::cuCheckpointProcessLock(pid(), &mut arguments(milliseconds, 0)) }
}

pub fn checkpoint() -> Result<()> {
    // SAFETY: it reads the arguments.
    unsafe { raw::cuCheckpointProcessCheckpoint(pid(), &mut arguments(0, 0)) }
}

/// With no pairs, the process returns to the GPUs that it had.
pub fn restore(pairs: &[GpuPair]) -> Result<()> {
    let first = pairs.first().map_or(0, |_| pairs.as_ptr().expose_provenance());
    // SAFETY: it reads the arguments, and so many pairs.
    unsafe { raw::cuCheckpointProcessRestore(pid(), &mut arguments(first, pairs.len())) }
}

pub fn unlock() -> Result<()> {
    // SAFETY: it reads the arguments.
    unsafe { raw::cuCheckpointProcessUnlock(pid(), &mut arguments(0, 0)) }
}
