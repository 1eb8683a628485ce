//! NCCL's collectives, run as one kernel over peer memory, or as schedules of sends, receives and small kernels.
//!
//! Every rank must make the same choice for a call without talking, so a choice depends only on
//! what NCCL requires ranks to share (collective, size, type and operation) and on what they agreed
//! when the communicator was made.
//!
//! Each public function serves one of the program's calls, and `forward` makes that call as it came.

mod call;
mod communicator;
mod device;
mod direct;
mod duplicate;
mod group;
pub mod nesting;
mod order;
mod positions;
mod replay;
mod runner;
mod setup;
mod teardown;

pub use call::NcclCall;
pub use group::{destroy_operation, end_group, simulate_group, start_group};
pub use setup::{CommInit, create};
pub use teardown::{abort, destroy, finalize, interrupt, suspend};

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use once_cell::sync::OnceCell;
use warpshim_common::{CollectiveMode, ForwardReason, error, settings, warn};

use crate::driver::nccl::{self, Comm};
use crate::driver::{Api, RawStream, SUCCESS, Status};
use crate::state::{self, code::is_nccl_kernel};
use crate::sync::Mutex;
use communicator::Communicator;
use replay::DeferredCall;

/// What the process keeps for collectives.
#[derive(Default)]
struct Collectives {
    communicators: Mutex<BTreeMap<Comm, Arc<Communicator>>>,
    in_background: setup::BackgroundSetups,
    /// Ended communicators whose work may not have ended.
    unfreed: Mutex<Vec<Arc<Communicator>>>,
    contexts: device::ContextsForCollectives,
    /// The GPU of each duplicate.
    duplicates: Mutex<Vec<i32>>,
    /// The ranks of the largest communicator whose profile has been saved. It guards no data.
    profiled_ranks: AtomicUsize,
    has_warned_of_linking: OnceCell<()>,
}

fn collectives() -> &'static Collectives {
    state::part()
}

/// Serves a call that moves data.
pub fn issue(call: NcclCall, forward: impl FnOnce() -> Status) -> Status {
    let reason = match communicator::find(call.comm).and_then(|it| DeferredCall::new(it, call)) {
        Ok(deferred) if group::is_open() => return group::record(deferred),
        Ok(deferred) if deferred.communicator.open_runner().is_some() => {
            return replay::replay(&[deferred]);
        }
        Ok(deferred) => deferred.choice.err().unwrap_or(ForwardReason::Ended),
        Err(_) if collectives().in_background.has(call.comm) => return nccl::INVALID_ARGUMENT,
        Err(reason) => reason,
    };
    call.count_forwarded(reason);
    forward()
}

/// Serves a one-sided call. In a group NCCL queues those first, so it needs only to keep its place.
pub fn issue_one_sided(comm: Comm, stream: RawStream, forward: impl FnOnce() -> Status) -> Status {
    let communicator = communicator::find(comm).ok();
    let order = communicator.as_ref().and_then(|it| Some(&it.open_runner()?.order));
    let Some((order, Ok(to))) = order.map(|it| (it, it.destination(stream))) else {
        return forward();
    };
    let status = order.follow(to).map_or(nccl::UNHANDLED_CUDA_ERROR, |()| forward());
    communicator.into_iter().for_each(|it| group::finish_once_queued(it, to));
    status
}

/// Serves `ncclCommGetAsyncError`. `ask` gives NCCL's answer. A watchdog must also learn of our failures.
pub fn async_error(
    comm: Comm,
    ask: impl FnOnce() -> Result<Status, Status>,
) -> Result<Status, Status> {
    if collectives().in_background.has(comm) {
        return Ok(nccl::IN_PROGRESS);
    }
    Ok(match (ask()?, communicator::find(comm)) {
        (SUCCESS, Ok(communicator)) => match communicator.open_runner() {
            Some(runner) => nccl::status_of(runner.order.finish().and_then(|()| runner.check())),
            None if communicator.failure != SUCCESS => communicator.failure,
            None => nccl::status_of(communicator.runner().map_or(Ok(()), |it| it.check())),
        },
        (nccls, _) => nccls,
    })
}

/// Serves the end of a capture.
pub fn end_capture(stream: RawStream, forward: impl FnOnce() -> Status) -> Status {
    if settings().collectives == CollectiveMode::Off {
        return forward();
    }
    let (capture, status) = (stream.capture_id(), forward());
    let Ok(Some(id)) = capture else { return status };
    let communicators = communicator::all();
    let ended = communicators
        .iter()
        .filter_map(|it| it.runner())
        .try_for_each(|it| it.order.capture_ended(id, status == SUCCESS));
    ended
        .inspect_err(|cause| error!("cannot keep a graph's collectives in order: {cause}"))
        .map_or_else(|it| it.status, |()| status)
}

/// For each kernel that the program looks up. NCCL looks up all of its own when it makes a communicator.
pub fn notice_kernel(name: &CStr) {
    let is_wanted = settings().collectives != CollectiveMode::Off;
    if is_wanted && is_nccl_kernel(name.to_bytes()) && Api::ncclGetVersion.address().is_none() {
        collectives().has_warned_of_linking.get_or_init(|| {
            warn!("WARPSHIM_COLLECTIVES has no effect, because this program has NCCL linked in statically");
        });
    }
}
