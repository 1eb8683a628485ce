//! Sharing a GPU with other jobs. `docs/internals/sharing.md` explains the rules.
//!
//! A process takes an entry in the ledger of each [`SharedGpu`] that it uses. Through it, the process takes
//! `turns` and keeps to its job's `limits`.

mod gpu;
mod grant;
pub mod job;
pub mod limits;
mod node_policy;
mod notices;
mod outsiders;
mod presence;
pub mod turns;
mod usage;

use std::time::Duration;

use once_cell::sync::OnceCell;
use warpshim_common::warn;
use warpshim_ledger::{Terms, without_cancellation};

pub use gpu::{SharedGpu, all as gpus, gpu, join_current_gpu};
pub use grant::{TurnGrant, admit, in_turn};
pub use presence::{PlaceInLine, is_siblings_home};
pub use turns::{Admitted, Outranked};

use crate::state::{Process, part};
use crate::sync::Gate;
use crate::tuning::share::EXIT_TIMEOUT;

/// The process's place among the jobs.
#[derive(Default)]
struct Sharing {
    job: job::OwnJob,
    gpus: gpu::SharedGpus,
    policy: node_policy::PolicyWatch,
    /// Entered to query the driver for turns. It is closed for good when the process stops taking them.
    turns: Gate,
    /// Entered by the threads that use NVML, which must not be starting while its exit handlers run.
    nvml: Gate,
    /// For the GPUs' threads, whenever a command may have left an order.
    attend: OnceCell<fn()>,
}

#[inline]
fn sharing() -> &'static Sharing {
    part()
}

/// After `cuInit`.
pub fn start(attend: fn()) {
    sharing().attend.get_or_init(|| attend);
    without_cancellation(job::enrol);
}

/// Takes no more turns, since they could not be taken safely. Entries are kept, for the memory limits.
/// It waits out the queries in progress, none of which waits for the GPU or for a lock of ours.
pub fn give_up() {
    let has_terms =
        |gpu: &SharedGpu| Terms { memory_limit: None, ..gpu.terms() } != Terms::default();
    if turns::stop(Duration::MAX) && gpu::all().any(has_terms) {
        warn!(
            "this process takes no more turns, so its weight, priority and compute limit do not hold"
        );
    }
}

/// At exit, before the driver's teardown. A thread that is stuck in the driver or in NVML is left there,
/// as one of the program's would be.
pub fn finish() {
    sharing().nvml.close_for_good();
    turns::stop(EXIT_TIMEOUT);
    gpu::all().for_each(SharedGpu::save_usage);
    let _ = sharing().nvml.await_users(EXIT_TIMEOUT);
}

/// In a forked child, which may have inherited any lock. Its parent's entries must end with its parent.
pub fn disown(parent: &Process) {
    for gpu in parent.existing_part::<Sharing>().into_iter().flat_map(|it| it.gpus.all()) {
        // SAFETY: the child has abandoned the parent's process, so nothing uses the entry again.
        unsafe { gpu.entry.close_in_child() }
    }
}
