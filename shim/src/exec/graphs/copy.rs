//! Our copy of an executable graph as it stands, and the executables that are made from that.

use std::collections::{BTreeSet, HashMap};
use std::ffi::CString;
use std::mem;
use std::ops::Range;

use warpshim_common::UnslicedReason::{self, *};
use warpshim_kernels::collective::DIRECT_ENTRY;

use super::cuts::NodeOrder;
use crate::driver::{self, ExecutableGraph, Function, Graph, Node, NodeUpdate, RawStream};
use crate::exec::split::SplitGraph;
use crate::state::code::is_nccl_kernel;
use crate::state::process;

/// It is destroyed when it is dropped, so its context must be alive then.
pub struct OwnGraph(pub Graph);

impl Drop for OwnGraph {
    fn drop(&mut self) {
        let _ = self.0.destroy();
    }
}

/// Like an [`OwnGraph`].
pub struct OwnExecutable(pub ExecutableGraph);

impl Drop for OwnExecutable {
    fn drop(&mut self) {
        let _ = self.0.destroy();
    }
}

pub struct GraphCopy {
    graph: OwnGraph,
    /// The program names nodes by the graph that it instantiated, and this is a clone of that one.
    is_of_original: bool,
    disabled: BTreeSet<Node>,
    /// `None` until the graph has been offered to an executor.
    layout: Option<GraphLayout>,
    pub segments: Vec<Segment>,
    /// `None` until it has been looked at as it stands, and `Some(None)` if it has no kernel to split.
    pub split: Option<Option<SplitGraph>>,
}

struct GraphLayout {
    order: NodeOrder,
    /// In that order.
    nodes: Vec<Node>,
    positions: HashMap<Node, usize>,
}

pub struct Segment {
    executable: OwnExecutable,
    /// Of its nodes, in the graph's order.
    pub positions: Range<usize>,
    /// The executable's nodes are named by these, for as long as their graph lives.
    nodes: Vec<Node>,
    graph: OwnGraph,
}

impl Segment {
    pub fn executable(&self) -> ExecutableGraph {
        self.executable.0
    }
}

impl GraphCopy {
    pub fn of(graph: Graph, is_of_original: bool) -> Result<Self, UnslicedReason> {
        // A kernel's update would reach only the program's executable, and a clone may not say so.
        if graph.nodes().or(Err(GraphNodes))?.into_iter().any(Node::is_device_updatable) {
            return Err(GraphNodes);
        }
        let graph = OwnGraph(graph.duplicate().or(Err(GraphNodes))?);
        Ok(Self {
            graph,
            is_of_original,
            disabled: BTreeSet::new(),
            layout: None,
            segments: Vec::new(),
            split: None,
        })
    }

    /// Lets go of it without a call of the driver.
    pub fn abandon(self) {
        mem::forget((self.graph, self.split));
        self.segments.into_iter().for_each(|it| mem::forget((it.executable, it.graph)));
    }

    pub fn order(&mut self) -> Result<&NodeOrder, UnslicedReason> {
        let layout = self.layout.take().map_or_else(|| GraphLayout::of(self.graph.0), Ok)?;
        Ok(&self.layout.insert(layout).order)
    }

    /// Says whether there were any.
    pub fn drop_executables(&mut self) -> bool {
        !mem::take(&mut self.segments).is_empty() | self.split.take_if(|it| it.is_some()).is_some()
    }

    /// The nodes that run, after [`Self::order`]. Each says whether no other can run beside it.
    pub fn enabled_nodes(&self) -> impl Iterator<Item = (Node, bool)> {
        let nodes = self.layout.iter().flat_map(|GraphLayout { order, nodes, .. }| {
            nodes.iter().enumerate().map(|(position, &node)| (node, order.is_alone(position)))
        });
        nodes.filter(|(node, _)| !self.disabled.contains(node))
    }

    /// An executable in which a graph stands for each of those nodes. The context is idle.
    pub fn with_nodes_replaced(
        &self,
        replacements: &[(Node, OwnGraph)],
        flags: u64,
    ) -> driver::Result<OwnExecutable> {
        let graph = OwnGraph(self.graph.0.duplicate()?);
        let mut children = HashMap::new();
        for (node, child) in replacements {
            children.insert(node.in_clone(graph.0)?, graph.0.add_child(child.0)?);
        }
        for edge in graph.0.edges()? {
            let [from, to] = [edge.0, edge.1].map(|it| *children.get(&it).unwrap_or(&it));
            if (from, to) != edge {
                graph.0.add_edge(from, to)?;
            }
        }
        children.into_keys().try_for_each(Node::destroy)?;
        let executable = OwnExecutable(graph.0.instantiate(flags)?);
        for node in &self.disabled {
            NodeUpdate::Enable(false).apply(executable.0, node.in_clone(graph.0)?)?;
        }
        Ok(executable)
    }

    /// Does to the copy, and to the segment that has the node, what the program has done to its executable.
    pub fn follow(&mut self, original: Node, update: &NodeUpdate) -> Option<()> {
        self.split = None;
        let node = self.is_of_original.then(|| original.in_clone(self.graph.0))?.ok()?;
        match *update {
            NodeUpdate::Enable(true) => _ = self.disabled.remove(&node),
            NodeUpdate::Enable(false) => _ = self.disabled.insert(node),
            NodeUpdate::Parameters(_) => update.apply_to_graph(node).ok()?,
        }
        self.in_segment(node)
            .map_or(Some(()), |(executable, node)| update.apply(executable, node).ok())
    }

    fn in_segment(&self, node: Node) -> Option<(ExecutableGraph, Node)> {
        let position = *self.layout.as_ref()?.positions.get(&node)?;
        let segment =
            self.segments.get(self.segments.partition_point(|it| it.positions.end <= position))?;
        Some((segment.executable(), segment.nodes[position - segment.positions.start]))
    }

    /// Replaces the segments. The context is idle, and `cuts` are among those of [`Self::order`].
    pub fn cut(&mut self, cuts: &[usize], flags: u64, stream: RawStream) -> driver::Result<()> {
        self.segments.clear();
        let nodes = self.layout.as_ref().map_or(&[][..], |it| &it.nodes);
        let whole = GraphPart::cloned(self.graph.0, nodes, 0)?;
        let mut segments = Vec::new();
        whole.cut(cuts, flags, &mut segments)?;
        // A segment that took its memory only when launched could fail with the graph half run.
        segments.iter().try_for_each(|it| it.executable().upload(stream))?;
        self.segments = segments;
        let mut disabled = self.disabled.iter().filter_map(|&node| self.in_segment(node));
        let result = disabled
            .try_for_each(|(executable, node)| NodeUpdate::Enable(false).apply(executable, node));
        result.inspect_err(|_| self.segments.clear())
    }
}

impl GraphLayout {
    /// A graph that passes this names no event and allocates nothing, so its launch concerns its stream alone.
    fn of(graph: Graph) -> Result<Self, UnslicedReason> {
        let (nodes, edges) =
            (graph.nodes().or(Err(GraphNodes))?, graph.edges().or(Err(GraphNodes))?);
        if !nodes.iter().all(|node| node.plain_kernels().is_some_and(|it| !is_collective(it))) {
            return Err(GraphNodes);
        }
        let numbered = |nodes: &[Node]| HashMap::<_, _>::from_iter(nodes.iter().copied().zip(0..));
        let numbers = numbered(&nodes);
        let edges = Vec::from_iter(edges.iter().map(|(from, to)| (numbers[from], numbers[to])));
        let order = NodeOrder::of(nodes.len(), &edges);
        let nodes = Vec::from_iter(order.nodes.iter().map(|&number| nodes[number]));
        Ok(Self { positions: numbered(&nodes), order, nodes })
    }
}

fn is_collective([function, kernel]: [Function; 2]) -> bool {
    let seen = || [function, kernel].into_iter().find_map(|it| process().code.look_up(it));
    let asked = || (function != Function::default()).then(|| function.name().ok())?;
    let name = seen().map(|it| CString::from(&*it.kernel.name)).or_else(asked);
    name.is_some_and(|it| is_nccl_kernel(it.to_bytes()) || *it == *DIRECT_ENTRY)
}

/// A graph of the nodes from position `start` on.
struct GraphPart {
    graph: OwnGraph,
    nodes: Vec<Node>,
    start: usize,
}

impl GraphPart {
    fn cloned(graph: Graph, nodes: &[Node], start: usize) -> driver::Result<Self> {
        let graph = OwnGraph(graph.duplicate()?);
        let nodes = nodes.iter().map(|node| node.in_clone(graph.0)).collect::<Result<_, _>>()?;
        Ok(Self { graph, nodes, start })
    }

    /// It halves, since a clone of the whole graph for each segment would take quadratic time.
    fn cut(
        mut self,
        cuts: &[usize],
        flags: u64,
        segments: &mut Vec<Segment>,
    ) -> driver::Result<()> {
        let (before, [middle, after @ ..]) = cuts.split_at(cuts.len() / 2) else {
            let Self { graph, nodes, start } = self;
            let executable = OwnExecutable(graph.0.instantiate(flags)?);
            segments.push(Segment {
                executable,
                positions: start..start + nodes.len(),
                nodes,
                graph,
            });
            return Ok(());
        };
        let (mut later, kept) =
            (Self::cloned(self.graph.0, &self.nodes, *middle)?, middle - self.start);
        self.nodes.drain(kept..).chain(later.nodes.drain(..kept)).try_for_each(Node::destroy)?;
        self.cut(before, flags, segments)?;
        later.cut(after, flags, segments)
    }
}
