//! Calls that give a graph allocations, or give those their memory.

use warpshim_common::SealReason;

use super::reclaiming;
use crate::dispatch::carefully;
use crate::driver::{Device, ExecutableGraph, RawStream, Status};
use crate::exec;
use crate::share::limits::graphs;
use crate::state::Thread;

/// For a call that adds an allocation on `device` to a graph, or any other node if there is none.
pub fn add_node(allocation: Option<(Device, u64)>, forward: impl FnOnce() -> Status) -> Status {
    carefully(SealReason::Graph, || match allocation {
        Some((device, bytes)) => graphs::add_allocation(device, bytes, forward),
        None => forward(),
    })
}

pub fn upload(graph: ExecutableGraph, stream: RawStream, forward: impl Fn() -> Status) -> Status {
    carefully(SealReason::Graph, || {
        exec::graphs::before_upload(Thread::current(), graph, stream);
        graphs::upload(graph, stream, || reclaiming(None, || 0, forward))
    })
}

/// The thread is inside a careful call.
#[inline]
pub fn launch(graph: ExecutableGraph, stream: RawStream, forward: impl Fn() -> Status) -> Status {
    graphs::launch(graph, stream, || reclaiming(None, || 0, forward))
}
