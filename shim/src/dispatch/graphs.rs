//! Calls that make, change or end an executable graph. Memory limits and segments both follow them.

use warpshim_common::SealReason;

use super::carefully;
use crate::driver::{ExecutableGraph, Graph, Node, NodeUpdate, SUCCESS, Status};
use crate::exec;
use crate::exec::master::reclaiming;
use crate::share::limits;
use crate::state::Thread;

/// `made` reads the driver's answer.
pub fn instantiate(
    graph: Graph,
    forward: impl Fn() -> Status,
    made: impl Fn() -> ExecutableGraph,
) -> Status {
    follow(forward, |thread| {
        limits::graphs::instantiated(made(), graph);
        exec::graphs::instantiated(thread, made(), graph);
    })
}

pub fn update(executable: ExecutableGraph, graph: Graph, forward: impl Fn() -> Status) -> Status {
    follow(forward, |thread| {
        limits::graphs::instantiated(executable, graph);
        exec::graphs::updated(thread, executable, graph);
    })
}

/// `accepted` describes the update, once the driver has.
pub fn update_node(
    executable: ExecutableGraph,
    node: Node,
    forward: impl Fn() -> Status,
    accepted: impl FnOnce() -> NodeUpdate,
) -> Status {
    follow(forward, |thread| exec::graphs::node_updated(thread, executable, node, &accepted()))
}

pub fn destroy(executable: ExecutableGraph, forward: impl FnOnce() -> Status) -> Status {
    carefully(SealReason::Graph, || {
        limits::graphs::forget(executable);
        exec::graphs::destroyed(Thread::current(), executable);
        forward()
    })
}

fn follow(forward: impl Fn() -> Status, on_success: impl FnOnce(&Thread)) -> Status {
    carefully(SealReason::Graph, || {
        let status = reclaiming(None, || 0, forward);
        if status == SUCCESS {
            on_success(Thread::current());
        }
        status
    })
}
