//! A graph whose wide kernels are split.
//!
//! The fork of each such kernel is captured, and takes the kernel's place in a copy of the graph. So a launch
//! stays one call, and parallel branches stay parallel.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::Arc;

use warpshim_common::WholeReason::{self, *};

use super::Splitter;
use super::kernel::SplitKernel;
use super::launch::SplitLaunch;
use super::submit::{SplitThrottle, before_graph};
use crate::driver::{Device, ExecutableGraph, Function, Node, RawStream, SUCCESS, Status};
use crate::exec::direct;
use crate::exec::graphs::{FollowedGraph, FollowedGraphs, GraphCopy, LastLaunch, OwnExecutable};
use crate::state::{Arguments, Grant, Launch, Op, Outline, StreamId, Thread};

pub struct SplitGraph {
    executable: OwnExecutable,
    nodes: Vec<SplitNode>,
    gpus: Vec<Device>,
}

/// What is checked of a split kernel at each launch of its graph.
pub struct SplitNode {
    pub kernel: Arc<SplitKernel>,
    pub pointers: Vec<u64>,
    _flags: Arc<u64>,
}

impl SplitNode {
    pub fn new(launch: &SplitLaunch, flags: Arc<u64>) -> Self {
        Self { kernel: launch.kernel.clone(), pointers: launch.pointers().collect(), _flags: flags }
    }
}

/// Gives the launch's status, or else has queued none of it. A graph with nothing to split needs no reason.
pub fn submit(
    thread: &Thread,
    op: &Op,
    graph: ExecutableGraph,
    grant: &mut impl Grant,
) -> Result<Status, Option<WholeReason>> {
    let (graphs, stream) = (FollowedGraphs::of(thread), StreamId::new(op.stream(), thread));
    let followed = graphs.for_launch(graph).ok_or(UnknownHandle)?;
    let followed = &mut *followed.lock();
    let splitter = admit(thread, followed, stream)?;
    if followed.copy.as_ref().is_ok_and(|it| it.split.is_none()) {
        let is_first = followed.may_be_worth_splitting.is_none();
        followed.may_be_worth_splitting.get_or_insert(true);
        let mut rewrite = || rewrite(thread, &splitter, followed, stream);
        if is_first { rewrite() } else { graphs.if_affordable(rewrite).ok_or(Graph)? }?;
    }

    let FollowedGraph { copy, last_launch, wants_marker, .. } = followed;
    let split = copy.as_ref().ok().and_then(|it| it.split.as_ref()?.as_ref()).ok_or(None)?;
    // Should this launch go whole, the next one must be able to wait for it.
    *wants_marker = true;
    let (last, outcome) = (last_launch.as_mut().ok_or(Busy)?, Cell::new(Err(Invalid)));
    grant.acquire(&split.gpus);
    direct::submit(thread, op, grant, || {
        before_graph(thread);
        outcome.set(split.launch(&splitter, last, stream));
        SUCCESS
    });
    outcome.get()?;
    last.went_our_way(stream);
    *wants_marker = false;
    split.nodes.iter().for_each(|_| thread.counters.splits.count());
    Ok(SUCCESS)
}

fn admit(
    thread: &Thread,
    followed: &mut FollowedGraph,
    stream: StreamId,
) -> Result<Arc<Splitter>, WholeReason> {
    let (process, context) = (thread.process, thread.context().ok_or(Invalid)?);
    if process.mode.is_watched() || !process.mode.sees_all_work() {
        return Err(Watched);
    }
    if !Arc::ptr_eq(&context, &followed.context) || context.stream(stream.handle).is_none() {
        return Err(UnknownHandle);
    }
    if process.is_capturing() {
        return Err(Capture);
    }
    if FollowedGraphs::of(thread).has_device_launches() || followed.order().is_err() {
        return Err(Graph);
    }
    Splitter::of(&context)
}

/// Looks at each kernel of the graph as it stands, and counts the reasons of those that stay whole.
fn rewrite(
    thread: &Thread,
    splitter: &Splitter,
    followed: &mut FollowedGraph,
    stream: StreamId,
) -> Result<(), WholeReason> {
    let copy = followed.copy.as_mut().or(Err(Graph))?;
    identify_kernels(thread, copy)?;
    let mut reasons = Vec::new();
    let plan = |(node, is_alone)| {
        let planned = plan(thread, splitter, node, is_alone, stream.handle)?;
        Some((node, planned.map_err(|why| reasons.push(why)).ok()?))
    };
    let launches = Vec::from_iter(copy.enabled_nodes().filter_map(plan));
    let mut split = None;
    if !launches.is_empty() {
        thread.process.part::<SplitThrottle>().when_idle(thread, Loading, || {
            split = SplitGraph::new(splitter, copy, followed.flags, &launches, &mut reasons);
            followed.last_launch = LastLaunch::behind(&splitter.home, stream);
            Ok(())
        })?;
    }
    reasons.into_iter().for_each(|why| thread.counters.whole(why).count());
    followed.may_be_worth_splitting = Some(split.is_some());
    copy.split = Some(split);
    Ok(())
}

/// A node that was given a `CUkernel` names its `CUfunction`, which the program may never have asked for. Asking
/// may load a module.
fn identify_kernels(thread: &Thread, copy: &GraphCopy) -> Result<(), WholeReason> {
    let code = &thread.process.code;
    let named = BTreeSet::from_iter(copy.enabled_nodes().filter_map(|(node, _)| function_of(node)));
    let unknown = named.into_iter().filter(|&it| code.look_up(it).is_none());
    let kernels = Vec::from_iter(unknown.flat_map(|it| code.kernels_named_like(it)));
    if kernels.is_empty() {
        return Ok(());
    }
    thread.process.part::<SplitThrottle>().when_idle(thread, Loading, || {
        for &kernel in &kernels {
            let _ = kernel.in_current_context().map(|it| code.function_of(it, kernel));
        }
        Ok(())
    })
}

/// `None` for a node that is no kernel. The launch attributes of one that can be split change no result.
fn plan(
    thread: &Thread,
    splitter: &Splitter,
    node: Node,
    is_alone: bool,
    stream: RawStream,
) -> Option<Result<SplitLaunch, WholeReason>> {
    let kernel = node.kernel()?;
    if ![0, splitter.home.handle.0].contains(&kernel.ctx.addr()) {
        return Some(Err(UnknownHandle));
    }
    let outline = Outline {
        function: function_of(node)?,
        grid: [kernel.gridDimX, kernel.gridDimY, kernel.gridDimZ],
        block: [kernel.blockDimX, kernel.blockDimY, kernel.blockDimZ],
        stream,
    };
    // SAFETY: they are the node's, which does not change while its graph is locked.
    let arguments = unsafe { Arguments::new(kernel.kernelParams, kernel.extra, &[]) };
    let launch = Launch { outline, shared_bytes: kernel.sharedMemBytes, arguments };
    // Parallel branches would share the mirrors, as two streams would.
    let has_own_mirrors = |it: &SplitLaunch| is_alone || it.compiled.piece.mirrors.is_empty();
    Some(
        SplitLaunch::plan(thread, &launch)
            .and_then(|it| Some(it).filter(has_own_mirrors).ok_or(Variable)),
    )
}

/// Its `CUfunction`, or else its `CUkernel`.
fn function_of(node: Node) -> Option<Function> {
    node.plain_kernels()?.into_iter().find(|&it| it != Function::default())
}

impl SplitGraph {
    /// If the driver refuses, the program's own call is left to say why.
    fn launch(
        &self,
        splitter: &Splitter,
        last: &LastLaunch,
        stream: StreamId,
    ) -> Result<(), WholeReason> {
        let launch = || last.precede(stream).and_then(|()| self.executable.0.launch(stream.handle));
        splitter.launch_graph(&self.nodes, stream, launch)?;
        // It fails only once the context has.
        let _ = last.mark_end(stream.handle);
        Ok(())
    }

    /// The process is stopped and idle. It adds the reasons of the launches that stay whole after all.
    fn new(
        splitter: &Splitter,
        copy: &GraphCopy,
        flags: u64,
        launches: &[(Node, SplitLaunch)],
        reasons: &mut Vec<WholeReason>,
    ) -> Option<Self> {
        let (mut replacements, mut nodes, mut gpus) = (Vec::new(), Vec::new(), BTreeSet::new());
        for (node, launch) in launches {
            match splitter.load(launch).and_then(|()| splitter.capture(launch)) {
                Ok((graph, split)) => {
                    replacements.push((*node, graph));
                    nodes.push(split);
                    gpus.extend(launch.gpus());
                }
                Err(why) => reasons.push(why),
            }
        }
        let made = (!nodes.is_empty()).then(|| copy.with_nodes_replaced(&replacements, flags))?;
        let executable = made.map_err(|_| reasons.extend(nodes.iter().map(|_| Invalid))).ok()?;
        Some(Self { executable, nodes, gpus: Vec::from_iter(gpus) })
    }
}
