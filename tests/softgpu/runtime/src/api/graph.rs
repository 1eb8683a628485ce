//! Graphs.

use super::copy::BoxCopy;
use super::*;
use crate::registry;

fn kernel_node(call: In<KernelCall>) -> Result<KernelNode> {
    let (call, context) = (call.get()?, context::current()?);
    let kernel = registry::kernel(call.function)?;
    Ok(KernelNode { call: KernelCall { function: 0, ..call }, kernel, context })
}

api! {
    fn cudaGraphAddKernelNode(
        node: Opaque, graph: Handle, after: Opaque, count: usize, call: In<KernelCall>,
    ) {
        driver!(cuGraphAddKernelNode(node, graph, after, count, &kernel_node(call)?))
    }

    fn cudaGraphKernelNodeSetParams(node: Handle, call: In<KernelCall>) {
        driver!(cuGraphKernelNodeSetParams(node, &kernel_node(call)?))
    }

    fn cudaGraphExecKernelNodeSetParams(executable: Handle, node: Handle, call: In<KernelCall>) {
        driver!(cuGraphExecKernelNodeSetParams(executable, node, &kernel_node(call)?))
    }

    fn cudaGraphExecMemcpyNodeSetParams1D(
        executable: Handle, node: Handle, to: Address, from: Address, bytes: usize, direction: u32,
    ) {
        let copy = BoxCopy::line(to, from, bytes, direction).for_driver()?;
        driver!(cuGraphExecMemcpyNodeSetParams(executable, node, &copy, context::current()?))
    }

    fn cudaGraphExecMemsetNodeSetParams(executable: Handle, node: Handle, fill: Opaque) {
        driver!(cuGraphExecMemsetNodeSetParams(executable, node, fill, context::current()?))
    }

    fn cudaGraphAddMemcpyNode(
        node: Opaque, graph: Handle, after: Opaque, count: usize, copy: In<BoxCopy>,
    ) {
        driver!(cuGraphAddMemcpyNode(
            node,
            graph,
            after,
            count,
            &copy.get()?.for_driver()?,
            context::current()?
        ))
    }

    fn cudaGraphAddMemcpyNode1D(
        node: Opaque, graph: Handle, after: Opaque, count: usize, to: Address, from: Address,
        bytes: usize, direction: u32,
    ) {
        let copy = BoxCopy::line(to, from, bytes, direction).for_driver()?;
        driver!(cuGraphAddMemcpyNode(node, graph, after, count, &copy, context::current()?))
    }

    fn cudaGraphAddMemsetNode(
        node: Opaque, graph: Handle, after: Opaque, count: usize, fill: Opaque,
    ) {
        driver!(cuGraphAddMemsetNode(node, graph, after, count, fill, context::current()?))
    }
}

forward! { context::current;
    fn cudaGraphCreate(graph: Opaque, flags: u32) = cuGraphCreate;
    fn cudaGraphClone(clone: Opaque, graph: Handle) = cuGraphClone;
    fn cudaGraphDestroy(graph: Handle) = cuGraphDestroy;
    fn cudaGraphDestroyNode(node: Handle) = cuGraphDestroyNode;
    fn cudaGraphNodeFindInClone(node: Opaque, original: Handle, clone: Handle) = cuGraphNodeFindInClone;
    fn cudaGraphNodeSetEnabled(executable: Handle, node: Handle, is_enabled: u32) = cuGraphNodeSetEnabled;
    fn cudaGraphNodeGetEnabled(executable: Handle, node: Handle, out: Opaque) = cuGraphNodeGetEnabled;
    fn cudaGraphExecHostNodeSetParams(
        executable: Handle, node: Handle, call: Opaque,
    ) = cuGraphExecHostNodeSetParams;
    fn cudaGraphAddEmptyNode(
        node: Opaque, graph: Handle, after: Opaque, count: usize,
    ) = cuGraphAddEmptyNode;
    fn cudaGraphAddHostNode(
        node: Opaque, graph: Handle, after: Opaque, count: usize, call: Opaque,
    ) = cuGraphAddHostNode;
    fn cudaGraphAddChildGraphNode(
        node: Opaque, graph: Handle, after: Opaque, count: usize, child: Handle,
    ) = cuGraphAddChildGraphNode;
    fn cudaGraphAddEventRecordNode(
        node: Opaque, graph: Handle, after: Opaque, count: usize, event: Handle,
    ) = cuGraphAddEventRecordNode;
    fn cudaGraphAddEventWaitNode(
        node: Opaque, graph: Handle, after: Opaque, count: usize, event: Handle,
    ) = cuGraphAddEventWaitNode;
    fn cudaGraphAddMemAllocNode(
        node: Opaque, graph: Handle, after: Opaque, count: usize, wanted: Opaque,
    ) = cuGraphAddMemAllocNode;
    fn cudaGraphAddMemFreeNode(
        node: Opaque, graph: Handle, after: Opaque, count: usize, address: Address,
    ) = cuGraphAddMemFreeNode;
    fn cudaGraphMemAllocNodeGetParams(node: Handle, out: Opaque) = cuGraphMemAllocNodeGetParams;
    fn cudaGraphMemFreeNodeGetParams(node: Handle, out: Opaque) = cuGraphMemFreeNodeGetParams;
    fn cudaDeviceGraphMemTrim(device: i32) = cuDeviceGraphMemTrim;
    fn cudaDeviceGetGraphMemAttribute(
        device: i32, attribute: u32, value: Opaque,
    ) = cuDeviceGetGraphMemAttribute;
    fn cudaDeviceSetGraphMemAttribute(
        device: i32, attribute: u32, value: Opaque,
    ) = cuDeviceSetGraphMemAttribute;
    fn cudaGraphAddDependencies(
        graph: Handle, from: Opaque, to: Opaque, edges: Opaque, count: usize,
    ) = cuGraphAddDependencies;
    fn cudaGraphGetNodes(graph: Handle, nodes: Opaque, count: Opaque) = cuGraphGetNodes;
    fn cudaGraphGetRootNodes(graph: Handle, nodes: Opaque, count: Opaque) = cuGraphGetRootNodes;
    fn cudaGraphGetEdges(
        graph: Handle, from: Opaque, to: Opaque, edges: Opaque, count: Opaque,
    ) = cuGraphGetEdges;
    fn cudaGraphKernelNodeSetAttribute(
        node: Handle, attribute: u32, value: Opaque,
    ) = cuGraphKernelNodeSetAttribute;
    fn cudaGraphNodeGetType(node: Handle, kind: Opaque) = cuGraphNodeGetType;
    fn cudaGraphInstantiate(
        executable: Opaque, graph: Handle, flags: u64,
    ) = cuGraphInstantiateWithFlags;
    fn cudaGraphInstantiateWithFlags(
        executable: Opaque, graph: Handle, flags: u64,
    ) = cuGraphInstantiateWithFlags;
    fn cudaGraphExecUpdate(executable: Handle, graph: Handle, outcome: Opaque) = cuGraphExecUpdate;
    fn cudaGraphExecDestroy(executable: Handle) = cuGraphExecDestroy;
    fn cudaGraphUpload / cudaGraphUpload_ptsz(executable: Handle, stream: Handle) = cuGraphUpload;
    fn cudaGraphLaunch / cudaGraphLaunch_ptsz(executable: Handle, stream: Handle) = cuGraphLaunch;
}
