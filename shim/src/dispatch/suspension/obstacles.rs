//! What keeps a process from being suspended. The driver finds these out too late, and may then lose it.

use warpshim_common::text::size;

use super::suspension;
use crate::driver::{self, checkpoint};
use crate::memory;
use crate::share::{self, limits};
use crate::state::process;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    #[error("the driver is older than 570, and has no checkpoints")]
    OldDriver,
    #[error("it is on a MIG instance, which the driver cannot checkpoint")]
    Mig,
    #[error("it may be under MPS, which the driver cannot checkpoint")]
    Mps,
    #[error("it has managed memory, which the driver cannot checkpoint")]
    Managed,
    #[error(
        "it has shared memory or events with another process or API (IPC), which the driver cannot checkpoint"
    )]
    Shared,
    #[error("a network card or a disk may be using its memory")]
    Registered,
    #[error("it uses NCCL, which the driver cannot checkpoint")]
    Nccl,
    #[error("a tool watches it, or some of its calls may pass warpshim unseen")]
    Unseen,
    #[error("NVML is missing, so nothing could tell whether there is room to come back")]
    NoNvml,
    #[error("{} must go to the host, and the machine or its control group can spare {}", size(*.needed), size(*.spare))]
    HostMemory { needed: u64, spare: u64 },
    #[error("it did not come to rest in time: a kernel or a call goes on, or a capture is open")]
    Busy,
    #[error("it is exiting")]
    Exiting,
    #[error("{0}")]
    Driver(driver::Error),
}

impl From<driver::Error> for Obstacle {
    fn from(cause: driver::Error) -> Self {
        Self::Driver(cause)
    }
}

/// For a call whose effect cannot be seen to end. The thread is inside the safepoint, or has yet to make the call.
pub fn note_obstacle(obstacle: Obstacle) {
    suspension().obstacle.get_or_init(|| obstacle);
}

/// It holds for as long as the process is stopped.
pub(super) fn check() -> Result<(), Obstacle> {
    let (mode, devices) = (&process().mode, || share::gpus().map(|it| it.device));
    let noted = suspension().obstacle.get().copied();
    Err(match noted {
        _ if super::is_exiting() => Obstacle::Exiting,
        _ if !checkpoint::are_supported(driver::version()?) => Obstacle::OldDriver,
        Some(obstacle) => obstacle,
        None if !mode.sees_all_work() || mode.is_watched() => Obstacle::Unseen,
        None if devices().any(|it| it.model().is_ok_and(|model| model.contains("MIG"))) => {
            Obstacle::Mig
        }
        None if devices().any(|it| it.may_be_under_mps()) => Obstacle::Mps,
        None if memory::may_have_given_to_card() => Obstacle::Registered,
        None if limits::plain::addresses().into_iter().any(driver::is_managed) => Obstacle::Managed,
        None => return Ok(()),
    })
}
