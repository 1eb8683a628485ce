//! Whether NVIDIA's Multi-Process Service may be running other clients' kernels beside this process's.

use std::env;
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::path::PathBuf;

/// For a job that has a weight or a compute limit there.
pub const ONLY_PRIORITIES: &str = "under MPS, kernels of several jobs run at once and their time cannot be told apart: \
    a weight has no effect, and a compute limit counts all the time for which the job has work; \
    --share on makes the jobs take turns, so that both hold";

/// Drivers 525 and 535 are older than this, and cannot say.
const FIRST_VERSION_THAT_SAYS: u32 = 12030;

#[derive(Debug, PartialEq, Eq)]
pub enum Mps {
    On,
    /// The driver cannot say, and this is where it would have reached the control daemon.
    Possible(PathBuf),
}

/// `attribute` is the device's `CU_DEVICE_ATTRIBUTE_MPS_ENABLED`, unless the driver refused it.
pub fn detect(driver_version: u32, attribute: Option<u32>) -> Option<Mps> {
    match attribute {
        Some(1..) => Some(Mps::On),
        Some(0) if driver_version >= FIRST_VERSION_THAT_SAYS => None,
        _ => control_pipe().map(Mps::Possible),
    }
}

/// A process becomes a client only through this pipe.
fn control_pipe() -> Option<PathBuf> {
    let directory = env::var_os("CUDA_MPS_PIPE_DIRECTORY").filter(|it| !it.is_empty());
    let pipe = PathBuf::from(directory.unwrap_or_else(|| "/tmp/nvidia-mps".into())).join("control");
    let is_absent = pipe.metadata().is_err_and(|it| matches!(it.kind(), NotFound | NotADirectory));
    (!is_absent).then_some(pipe)
}
