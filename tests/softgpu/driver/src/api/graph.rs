//! Graphs.

use super::copy::copy_work;
use super::fill::fill_work;
use super::*;
use crate::context::or_current;
use crate::graph::{AUTO_FREE_ON_LAUNCH, Action};
use crate::state::Driver;
use crate::work::{HostWork, Work};

/// A bit of `CUgraphInstantiate_flags` that changes nothing here.
const USE_NODE_PRIORITY: u64 = 8;

/// `CUgraphExecUpdateResultInfo`
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct UpdateOutcome {
    result: u32,
    node: Handle,
    from_node: Handle,
}

/// The arguments that every call to add a node starts with.
type NewNode = (Out<Handle>, Handle, In<Handle>, usize);

pub(super) fn add(
    (node, graph, after, count): NewNode,
    action: impl FnOnce(&mut Driver) -> Result<Action>,
) -> Result {
    let mut driver = driver()?;
    let (action, after) = (action(&mut driver)?, after.slice(count)?);
    driver.check_nodes(graph, after)?;
    node.set_with(|| Ok(driver.add_node(graph, action, after.to_vec())))
}

pub(super) fn kernel(driver: &mut Driver, node: KernelNode) -> Result<Action> {
    let KernelNode { mut call, kernel, context } = node;
    let context = match driver.functions.get(call.function) {
        Ok(function) => function.context,
        Err(_) if call.function == 0 => or_current(context),
        Err(_) => or_current(0),
    };
    call.function = if call.function == 0 { kernel } else { call.function };
    driver.usable(context)?;
    driver.check_launch(&call, context, Default::default()).map(Action::Work)
}

pub(super) fn host(call: In<HostCall>) -> Result<Action> {
    let HostCall { function, data } = call.get()?;
    let function = function.ok_or(Status::INVALID_VALUE)?;
    Ok(Action::Work(Work::Host(HostWork::Function { function, data })))
}

fn refuse_edge_data(edges: usize) -> Result {
    if edges == 0 { Ok(()) } else { Err(unsupported("a graph's edge data")) }
}

api! {
    fn cuGraphCreate(graph: Out<Handle>, flags: u32) {
        let mut driver = driver()?;
        require(flags == 0)?;
        graph.set_with(|| Ok(driver.add_graph()))
    }

    fn cuGraphClone(clone: Out<Handle>, graph: Handle) {
        clone.set_with(|| driver()?.clone_graph(graph))
    }

    fn cuGraphDestroy(graph: Handle) {
        driver()?.destroy_graph(graph)
    }

    fn cuGraphNodeFindInClone(node: Out<Handle>, original: Handle, clone: Handle) {
        node.set_with(|| driver()?.find_in_clone(original, clone))
    }

    fn cuGraphDestroyNode(node: Handle) {
        driver()?.destroy_node(node)
    }

    fn cuGraphAddKernelNode(
        node: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, call: In<KernelCall>,
    ) {
        add((node, graph, after, count), |driver| {
            kernel(driver, KernelNode { call: call.get()?, kernel: 0, context: 0 })
        })
    }

    fn cuGraphAddKernelNode_v2(
        node: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, call: In<KernelNode>,
    ) {
        add((node, graph, after, count), |driver| kernel(driver, call.get()?))
    }

    fn cuGraphAddMemcpyNode(
        node: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, copy: In<Copy3d>,
    ) {
        add((node, graph, after, count), |driver| copy_work(driver, copy.get()?).map(Action::Work))
    }

    fn cuGraphAddMemsetNode(
        node: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, fill: In<Memset>,
    ) {
        add((node, graph, after, count), |driver| {
            Ok(Action::Work(fill_work(driver, fill.get()?)?.0))
        })
    }

    fn cuGraphAddHostNode(
        node: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, call: In<HostCall>,
    ) {
        add((node, graph, after, count), |_| host(call))
    }

    fn cuGraphAddEmptyNode(node: Out<Handle>, graph: Handle, after: In<Handle>, count: usize) {
        add((node, graph, after, count), |_| Ok(Action::Work(Work::Nothing)))
    }

    fn cuGraphAddChildGraphNode(
        node: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, child: Handle,
    ) {
        add((node, graph, after, count), |driver| {
            Ok(Action::Child(driver.plan_for_copying(child)?.into()))
        })
    }

    fn cuGraphAddEventRecordNode(
        node: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, event: Handle,
    ) {
        add((node, graph, after, count), |driver| {
            driver.events.get(event).map(|_| Action::Record(event))
        })
    }

    fn cuGraphAddEventWaitNode(
        node: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, event: Handle,
    ) {
        add((node, graph, after, count), |driver| {
            driver.events.get(event).map(|_| Action::Await(event))
        })
    }

    fn cuGraphAddDependencies(graph: Handle, from: In<Handle>, to: In<Handle>, count: usize) {
        let mut driver = driver()?;
        for (&from, &to) in from.slice(count)?.iter().zip(to.slice(count)?) {
            driver.check_nodes(graph, &[from, to])?;
            let after = &mut driver.nodes[to].after;
            require(!after.contains(&from)).map(|()| after.push(from))?;
        }
        Ok(())
    }

    fn cuGraphAddDependencies_v2(
        graph: Handle, from: In<Handle>, to: In<Handle>, edges: usize, count: usize,
    ) {
        refuse_edge_data(edges)?;
        cuGraphAddDependencies(graph, from, to, count).result()
    }

    fn cuGraphGetNodes(graph: Handle, nodes: Out<Handle>, count: Out<usize>) {
        list(nodes, count, &driver()?.graph(graph)?.nodes)
    }

    fn cuGraphGetRootNodes(graph: Handle, nodes: Out<Handle>, count: Out<usize>) {
        let driver = driver()?;
        let roots =
            driver.graph(graph)?.nodes.iter().filter(|&&node| driver.nodes[node].after.is_empty());
        list(nodes, count, &roots.copied().collect::<Vec<_>>())
    }

    fn cuGraphGetEdges(graph: Handle, from: Out<Handle>, to: Out<Handle>, count: Out<usize>) {
        let driver = driver()?;
        require(from.is_null() == to.is_null())?;
        let into =
            |&node: &Handle| driver.nodes[node].after.iter().map(move |&earlier| (earlier, node));
        let (starts, ends): (Vec<_>, Vec<_>) =
            driver.graph(graph)?.nodes.iter().flat_map(into).unzip();
        let capacity = count.get()?;
        list(from, count, &starts)?;
        count.set(capacity)?;
        list(to, count, &ends)
    }

    fn cuGraphGetEdges_v2(
        graph: Handle, from: Out<Handle>, to: Out<Handle>, edges: usize, count: Out<usize>,
    ) {
        refuse_edge_data(edges)?;
        cuGraphGetEdges(graph, from, to, count).result()
    }

    fn cuGraphNodeGetType(node: Handle, kind: Out<u32>) {
        kind.set(driver()?.node(node)?.action.kind())
    }

    fn cuGraphInstantiate | cuGraphInstantiate_v2(executable: Out<Handle>, graph: Handle) {
        cuGraphInstantiateWithFlags(executable, graph, 0).result()
    }

    fn cuGraphInstantiateWithFlags(executable: Out<Handle>, graph: Handle, flags: u64) {
        let mut driver = driver()?;
        if flags & !(AUTO_FREE_ON_LAUNCH | USE_NODE_PRIORITY) != 0 {
            return Err(unsupported(format_args!("instantiating a graph with flags {flags:#x}")));
        }
        executable.set_with(|| driver.instantiate(graph, flags))
    }

    fn cuGraphExecGetFlags(executable: Handle, flags: Out<u64>) {
        flags.set(driver()?.executable(executable)?.flags)
    }

    fn cuGraphExecUpdate_v2(executable: Handle, graph: Handle, outcome: Out<UpdateOutcome>) {
        let mut driver = driver()?;
        let plan = driver.plan(graph)?;
        outcome.set(UpdateOutcome::default())?;
        driver.executable(executable)?.plan.update(plan).map_err(|(why, node)| {
            outcome.set_if_wanted(UpdateOutcome { result: why as u32, node, from_node: 0 });
            Status::GRAPH_EXEC_UPDATE_FAILURE
        })
    }

    fn cuGraphExecDestroy(executable: Handle) {
        driver()?.executables.remove(executable).map(drop).map_err(|_| Status::INVALID_VALUE)
    }

    fn cuGraphUpload / cuGraphUpload_ptsz [null](executable: Handle, stream: Handle) {
        let (mut driver, _) = super::stream::on_stream(stream, null)?;
        let plan = driver.executable(executable)?.plan.clone();
        driver.upload(&plan)
    }

    fn cuGraphLaunch / cuGraphLaunch_ptsz [null](executable: Handle, stream: Handle) {
        super::launch::pay_for_launch()?;
        let (mut driver, stream) = super::stream::on_stream(stream, null)?;
        driver.launch_graph(executable, stream)
    }
}
