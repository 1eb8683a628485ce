//! Executable graphs. Those with nodes of other kinds are never cut, so updates of such nodes need no hook.

use std::cell::Cell;
use std::ffi::{c_uint, c_void};

use super::hook::hooks;
use crate::dispatch::{events, graphs};
use crate::driver::{Event, ExecutableGraph, Graph, Node, NodeUpdate, RawContext};
use crate::state::Recorder;

type NewGraph = Option<&'static Cell<ExecutableGraph>>;

hooks! {
    fn cuGraphInstantiate | cuGraphInstantiate_v2 (
        call; made: NewGraph, graph: Graph, culprit: *mut c_void, log: *mut c_void, log_bytes: usize,
    ) {
        graphs::instantiate(graph, call.forward, || made.map_or(ExecutableGraph(0), Cell::get))
    }

    fn cuGraphInstantiateWithFlags | cuGraphInstantiateWithParams | cuGraphInstantiateWithParams_ptsz (
        call; made: NewGraph, graph: Graph, flags_or_parameters: u64,
    ) {
        graphs::instantiate(graph, call.forward, || made.map_or(ExecutableGraph(0), Cell::get))
    }

    fn cuGraphExecUpdate(
        call; executable: ExecutableGraph, graph: Graph, culprit: *mut c_void, result: *mut c_void,
    ) {
        graphs::update(executable, graph, call.forward)
    }

    fn cuGraphExecUpdate_v2(call; executable: ExecutableGraph, graph: Graph, result: *mut c_void) {
        graphs::update(executable, graph, call.forward)
    }

    fn cuGraphExecKernelNodeSetParams | cuGraphExecKernelNodeSetParams_v2 | cuGraphExecHostNodeSetParams (
        call; executable: ExecutableGraph, node: Node, values: *const c_void,
    ) {
        // SAFETY: the driver has accepted the arguments.
        graphs::update_node(executable, node, call.forward, || unsafe {
            NodeUpdate::of_parameters(call.api, values, RawContext::NONE)
        })
    }

    fn cuGraphExecMemcpyNodeSetParams | cuGraphExecMemsetNodeSetParams (
        call; executable: ExecutableGraph, node: Node, values: *const c_void, context: RawContext,
    ) {
        // SAFETY: the driver has accepted the arguments.
        graphs::update_node(executable, node, call.forward, || unsafe {
            NodeUpdate::of_parameters(call.api, values, context)
        })
    }

    fn cuGraphExecNodeSetParams(call; executable: ExecutableGraph, node: Node, values: *const c_void) {
        // SAFETY: the driver has accepted the arguments.
        graphs::update_node(executable, node, call.forward, || unsafe {
            Event::recorded_by(values.cast()).inspect(|&it| events::may_be_recorded_unseen(it, Recorder::Graph));
            NodeUpdate::of_parameters(call.api, values, RawContext::NONE)
        })
    }

    fn cuGraphNodeSetEnabled(call; executable: ExecutableGraph, node: Node, is_enabled: c_uint) {
        graphs::update_node(executable, node, call.forward, || NodeUpdate::Enable(is_enabled != 0))
    }

    fn cuGraphExecDestroy(call; executable: ExecutableGraph) {
        graphs::destroy(executable, call.forward)
    }
}
