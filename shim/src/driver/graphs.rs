//! Calls on graphs: the program's, for what they allocate and free, and our own.

use std::ffi::c_uint;
use std::mem::MaybeUninit;
use std::ptr;

use cudarc::driver::sys::CUgraphNodeType::*;
use cudarc::driver::sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
use cudarc::driver::sys::{CUDA_KERNEL_NODE_PARAMS_v2, CUDA_MEM_ALLOC_NODE_PARAMS};

use super::raw::{self, Error, Result, fetch};
use super::{Api, Device, Event, ExecutableGraph, Function, Graph, Node, RawStream};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryNode {
    Allocate { address: u64, device: Device, bytes: u64 },
    Free { address: u64 },
}

impl Graph {
    pub fn new() -> Result<Self> {
        // SAFETY: it writes one handle.
        fetch(|graph| unsafe { raw::cuGraphCreate(graph, 0) })
    }

    /// It fails for a graph with allocations or conditions.
    pub fn duplicate(self) -> Result<Self> {
        // SAFETY: the handle is valid, and it writes one handle.
        fetch(|clone| unsafe { raw::cuGraphClone(clone, self) })
    }

    pub fn instantiate(self, flags: u64) -> Result<ExecutableGraph> {
        // SAFETY: the handle is valid, and it writes one handle.
        fetch(|executable| unsafe { raw::cuGraphInstantiateWithFlags(executable, self, flags) })
    }

    pub fn destroy(self) -> Result<()> {
        // SAFETY: the handle is valid.
        unsafe { raw::cuGraphDestroy(self) }
    }

    /// Adds a copy of `child`, which follows no node yet.
    pub fn add_child(self, child: Self) -> Result<Node> {
        // SAFETY: the handles are valid, and it writes one handle.
        fetch(|node| unsafe { raw::cuGraphAddChildGraphNode(node, self, ptr::null(), 0, child) })
    }

    pub fn add_record(self, event: Event, after: &[Node]) -> Result<()> {
        // SAFETY: it reads that many nodes, and writes one handle.
        fetch(|node| unsafe {
            raw::cuGraphAddEventRecordNode(node, self, after.as_ptr(), after.len(), event)
        })
        .map(|_: Node| ())
    }

    pub fn add_edge(self, from: Node, to: Node) -> Result<()> {
        // SAFETY: it reads one node from each list.
        unsafe { raw::cuGraphAddDependencies(self, &from, &to, 1) }
    }

    /// What `queue` gives to a new stream of the current context. No other thread is inside the driver.
    pub fn capture(queue: impl FnOnce(RawStream) -> Result<()>) -> Result<Self> {
        const RELAXED: c_uint = 2;
        let stream = RawStream::non_blocking(0)?;
        // SAFETY: the stream is ours, and the end writes one handle.
        let captured = unsafe { raw::cuStreamBeginCapture_v2(stream, RELAXED) }.and_then(|()| {
            let queued = queue(stream);
            // SAFETY: likewise.
            let graph = fetch(|graph| unsafe { raw::cuStreamEndCapture(stream, graph) })?;
            queued.map(|()| graph).inspect_err(|_| _ = graph.destroy())
        });
        let _ = stream.destroy();
        captured
    }

    pub fn nodes(self) -> Result<Vec<Node>> {
        // SAFETY: the handle is valid, and without a list it writes only the count.
        let mut count =
            fetch(|count| unsafe { raw::cuGraphGetNodes(self, ptr::null_mut(), count) })?;
        let mut nodes = vec![Node::default(); count];
        if count > 0 {
            // SAFETY: the list has room for `count`.
            unsafe { raw::cuGraphGetNodes(self, nodes.as_mut_ptr(), &mut count) }?;
        }
        Ok(nodes)
    }

    /// Each from the earlier node to the later. It fails for a graph whose edges carry data.
    pub fn edges(self) -> Result<Vec<(Node, Node)>> {
        let none = ptr::null_mut();
        // SAFETY: the handle is valid, and without lists it writes only the count.
        let mut count = fetch(|count| unsafe { raw::cuGraphGetEdges(self, none, none, count) })?;
        let (mut from, mut to) = (vec![Node::default(); count], vec![Node::default(); count]);
        if count > 0 {
            // SAFETY: each list has room for `count`.
            unsafe { raw::cuGraphGetEdges(self, from.as_mut_ptr(), to.as_mut_ptr(), &mut count) }?;
        }
        Ok(from.into_iter().zip(to).collect())
    }
}

impl RawStream {
    /// `None` unless it is being captured. A capture that has been invalidated is an error.
    pub fn capture_id(self) -> Result<Option<u64>> {
        const INVALIDATED: Error = Error { api: Api::cuStreamGetCaptureInfo_v2, status: 901 };
        let (mut status, mut id) = (0, 0);
        // SAFETY: it writes two integers.
        unsafe {
            raw::cuStreamGetCaptureInfo_v2(
                self,
                &mut status,
                &mut id,
                ptr::null_mut(),
                ptr::null_mut(),
                ptr::null_mut(),
            )
        }?;
        [Ok(None), Ok(Some(id))].get(status as usize).copied().unwrap_or(Err(INVALIDATED))
    }

    /// The graph of a stream in a capture, and the nodes that its next work will follow.
    pub fn last_captured_nodes(self) -> Result<(Graph, Vec<Node>)> {
        let (mut graph, mut first, mut count) = (Graph(0), ptr::null(), 0);
        // SAFETY: it writes a status, a handle and a list, which holds until the next call on the stream.
        unsafe {
            raw::cuStreamGetCaptureInfo_v2(
                self,
                &mut 0,
                ptr::null_mut(),
                &mut graph,
                &mut first,
                &mut count,
            )?;
            Ok((graph, (0..count).map(|it| *first.add(it)).collect()))
        }
    }

    /// In a capture, adds a node that waits for the event's latest record when the graph is launched.
    pub fn wait_at_replay_for(self, event: Event) -> Result<()> {
        const EXTERNAL: c_uint = 1;
        // SAFETY: the handles are valid.
        unsafe { raw::cuStreamWaitEvent(self, event, EXTERNAL) }
    }
}

impl Node {
    pub fn in_clone(self, clone: Graph) -> Result<Self> {
        // SAFETY: the handles are valid, and it writes one handle.
        fetch(|node| unsafe { raw::cuGraphNodeFindInClone(node, self, clone) })
    }

    pub fn destroy(self) -> Result<()> {
        // SAFETY: the handle is valid.
        unsafe { raw::cuGraphDestroyNode(self) }
    }

    fn kind(self) -> Result<c_uint> {
        // SAFETY: the handle is valid, and it writes one integer.
        fetch(|kind| unsafe { raw::cuGraphNodeGetType(self, kind) })
    }

    /// Whether kernels may change its parameters. Other kinds of node and drivers before 12.4 refuse the question.
    pub fn is_device_updatable(self) -> bool {
        const DEVICE_UPDATABLE_KERNEL_NODE: c_uint = 13;
        // SAFETY: the handle is valid, and it writes one `CUlaunchAttributeValue`.
        fetch(|it| unsafe {
            raw::cuGraphKernelNodeGetAttribute(self, DEVICE_UPDATABLE_KERNEL_NODE, it)
        })
        .is_ok_and(|value| value[0] as u32 != 0)
    }

    /// The `CUfunction` and the `CUkernel` that it launches, each of which may be null. `None` unless it is a
    /// kernel, a copy, a fill, a host function or empty.
    pub fn plain_kernels(self) -> Option<[Function; 2]> {
        let kind = self.kind().ok()?;
        if kind != CU_GRAPH_NODE_TYPE_KERNEL as c_uint {
            let plain = [
                CU_GRAPH_NODE_TYPE_MEMCPY,
                CU_GRAPH_NODE_TYPE_MEMSET,
                CU_GRAPH_NODE_TYPE_HOST,
                CU_GRAPH_NODE_TYPE_EMPTY,
            ];
            return plain.map(|it| it as c_uint).contains(&kind).then(Default::default);
        }
        self.kernel().map(|it| [it.func.addr(), it.kern.addr()].map(Function))
    }

    /// `None` for any other kind of node. Its pointers hold until the node is changed.
    pub fn kernel(self) -> Option<CUDA_KERNEL_NODE_PARAMS_v2> {
        (self.kind() == Ok(CU_GRAPH_NODE_TYPE_KERNEL as c_uint)).then_some(())?;
        let mut kernel = MaybeUninit::zeroed();
        // SAFETY: it writes the parameters, which are integers and pointers.
        unsafe {
            raw::cuGraphKernelNodeGetParams_v2(self, kernel.as_mut_ptr()).ok()?;
            Some(kernel.assume_init())
        }
    }

    /// `None` for any other kind of node, and for an allocation that is on no GPU.
    pub fn memory(self) -> Result<Option<MemoryNode>> {
        let kind = self.kind()?;
        if kind == CU_GRAPH_NODE_TYPE_MEM_FREE as c_uint {
            // SAFETY: it writes one address.
            let address = fetch(|it| unsafe { raw::cuGraphMemFreeNodeGetParams(self, it) })?;
            return Ok(Some(MemoryNode::Free { address }));
        }
        if kind != CU_GRAPH_NODE_TYPE_MEM_ALLOC as c_uint {
            return Ok(None);
        }
        let mut parameters = MaybeUninit::<CUDA_MEM_ALLOC_NODE_PARAMS>::zeroed();
        let node = parameters.as_mut_ptr();
        // SAFETY: it writes the parameters. Only integers are read, since an enum may have a new value.
        let ([place, id], address, bytes) = unsafe {
            raw::cuGraphMemAllocNodeGetParams(self, node)?;
            let location = &raw const (*node).poolProps.location;
            (*location.cast::<[i32; 2]>(), (*node).dptr, (*node).bytesize as u64)
        };
        let is_on_gpu = place == CU_MEM_LOCATION_TYPE_DEVICE as i32;
        Ok(is_on_gpu.then_some(MemoryNode::Allocate { address, device: Device(id), bytes }))
    }
}

impl ExecutableGraph {
    pub fn flags(self) -> Result<u64> {
        // SAFETY: the handle is valid, and it writes one integer.
        fetch(|flags| unsafe { raw::cuGraphExecGetFlags(self, flags) })
    }

    pub fn launch(self, stream: RawStream) -> Result<()> {
        // SAFETY: the handles are valid.
        unsafe { raw::cuGraphLaunch(self, stream) }
    }

    pub fn destroy(self) -> Result<()> {
        // SAFETY: the handle is valid.
        unsafe { raw::cuGraphExecDestroy(self) }
    }

    /// Takes the memory that a launch in `stream` would, for the graph and for its allocations.
    pub fn upload(self, stream: RawStream) -> Result<()> {
        // SAFETY: the one is about to be launched in the other.
        unsafe { raw::cuGraphUpload(self, stream) }
    }
}
