//! A change that the program has made to one node of an executable graph, to be made to others too.

use std::ffi::c_void;
use std::mem::transmute;

use super::linker::Address;
use super::raw::{self, Error, NOT_SUPPORTED, Result, SUCCESS, Status};
use super::{Api, ExecutableGraph, Node, RawContext};

/// Each call that sets the parameters of an executable's node, and the one that sets the same in a graph.
const SETTERS: [(Api, Api); 6] = [
    (Api::cuGraphExecKernelNodeSetParams, Api::cuGraphKernelNodeSetParams),
    (Api::cuGraphExecKernelNodeSetParams_v2, Api::cuGraphKernelNodeSetParams_v2),
    (Api::cuGraphExecMemcpyNodeSetParams, Api::cuGraphMemcpyNodeSetParams),
    (Api::cuGraphExecMemsetNodeSetParams, Api::cuGraphMemsetNodeSetParams),
    (Api::cuGraphExecHostNodeSetParams, Api::cuGraphHostNodeSetParams),
    (Api::cuGraphExecNodeSetParams, Api::cuGraphNodeSetParams),
];

pub enum NodeUpdate {
    Enable(bool),
    Parameters(NodeParameters),
}

pub struct NodeParameters {
    setters: (Api, Api),
    values: *const c_void,
    /// Only copies and fills take one.
    context: RawContext,
}

impl NodeUpdate {
    /// # Safety
    ///
    /// The driver has accepted these arguments of the call, which outlasts the result.
    pub unsafe fn of_parameters(call: Api, values: *const c_void, context: RawContext) -> Self {
        let setters =
            SETTERS.into_iter().find(|it| it.0 == call).expect("only a setter has this hook");
        Self::Parameters(NodeParameters { setters, values, context })
    }

    pub fn apply(&self, graph: ExecutableGraph, node: Node) -> Result<()> {
        type Setter =
            unsafe extern "C" fn(ExecutableGraph, Node, *const c_void, RawContext) -> Status;
        match *self {
            // SAFETY: the handles are valid.
            Self::Enable(is_enabled) => unsafe {
                raw::cuGraphNodeSetEnabled(graph, node, is_enabled.into())
            },
            Self::Parameters(NodeParameters { setters, values, context }) => {
                // SAFETY: each setter takes these arguments, or ignores the register of the last.
                checked(setters.0, |it| unsafe {
                    transmute::<Address, Setter>(it)(graph, node, values, context)
                })
            }
        }
    }

    /// Only an executable's nodes can be disabled.
    pub fn apply_to_graph(&self, node: Node) -> Result<()> {
        type Setter = unsafe extern "C" fn(Node, *const c_void) -> Status;
        let Self::Parameters(NodeParameters { setters, values, .. }) = *self else { return Ok(()) };
        // SAFETY: each setter takes these arguments.
        checked(setters.1, |it| unsafe { transmute::<Address, Setter>(it)(node, values) })
    }
}

fn checked(api: Api, call: impl FnOnce(Address) -> Status) -> Result<()> {
    match api.address().map_or(NOT_SUPPORTED, call) {
        SUCCESS => Ok(()),
        status => Err(Error { api, status }),
    }
}
