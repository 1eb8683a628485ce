//! Checkpoints of the calling process.

use std::time::Duration;

use super::*;
use crate::checkpoint;

/// The first drivers that have these calls, and that move a process to other GPUs.
const CHECKPOINTS_SINCE: i32 = 12080;
const MOVES_SINCE: i32 = 13000;

/// The start of a `CUcheckpointRestoreArgs`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct RestoreArguments {
    pairs: In<[[u8; 16]; 2]>,
    count: u32,
}

fn check(pid: u32) -> Result {
    ready()?;
    if crate::settings::driver_version() < CHECKPOINTS_SINCE {
        return Err(Status::NOT_SUPPORTED);
    }
    if pid != std::process::id() {
        return Err(unsupported(format_args!("a checkpoint of another process")));
    }
    Ok(())
}

api! {
    fn cuCheckpointProcessGetState(pid: u32, state: Out<u32>) {
        check(pid)?;
        state.set(checkpoint::phase() as u32)
    }

    fn cuCheckpointProcessLock(pid: u32, milliseconds: In<u32>) {
        check(pid)?;
        let timeout = milliseconds.get().ok().filter(|&it| it > 0);
        checkpoint::lock(timeout.map(|it| Duration::from_millis(it.into())))
    }

    fn cuCheckpointProcessCheckpoint(pid: u32) {
        check(pid).and_then(|()| checkpoint::checkpoint())
    }

    fn cuCheckpointProcessRestore(pid: u32, arguments: In<RestoreArguments>) {
        check(pid)?;
        let arguments = arguments.get().ok();
        let pairs = arguments.as_ref().map_or(Ok(&[][..]), |it| it.pairs.slice(it.count as usize))?;
        require(pairs.is_empty() || crate::settings::driver_version() >= MOVES_SINCE)?;
        checkpoint::restore(pairs)
    }

    fn cuCheckpointProcessUnlock(pid: u32) {
        check(pid).and_then(|()| checkpoint::unlock())
    }
}
