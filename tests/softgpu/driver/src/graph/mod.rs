//! Graphs, as programs and captures build them.

mod executable;
mod memory;

use std::collections::HashSet;
use std::sync::Arc;

use softgpu_abi::{Handle, Result, Status, require};

pub use executable::{AUTO_FREE_ON_LAUNCH, Executable, Plan};
pub use memory::GraphMemory;

use crate::state::State;
use crate::work::Work;

pub struct Graph {
    id: u64,
    pub nodes: Vec<Handle>,
}

#[derive(Clone)]
pub struct Node {
    pub graph: Handle,
    pub action: Action,
    pub after: Vec<Handle>,
    /// Handles are reused, so a clone knows its original by this.
    id: u64,
    original: Option<u64>,
    /// What the answer to a question about its kernel points to.
    pub argument_list: Vec<usize>,
    /// Nothing says that a clone keeps this, so none does.
    pub is_device_updatable: bool,
}

#[derive(Clone)]
pub enum Action {
    Work(Work),
    Child(Arc<Plan>),
    Record(Handle),
    Await(Handle),
}

impl Action {
    /// Its `CUgraphNodeType`.
    pub fn kind(&self) -> u32 {
        match self {
            Self::Work(Work::Kernel(_)) => 0,
            Self::Work(Work::Transfer(transfer)) if transfer.is_copy() => 1,
            Self::Work(Work::Transfer(transfer)) if transfer.is_fill() => 2,
            Self::Work(Work::Host(_)) => 3,
            Self::Child(_) => 4,
            Self::Work(Work::Nothing | Work::Stamp(_)) => 5,
            Self::Await(_) => 6,
            Self::Record(_) => 7,
            Self::Work(Work::Allocate(_)) => 10,
            Self::Work(Work::Free(_)) => 11,
            Self::Work(Work::Transfer(_) | Work::Await(_)) => 12,
        }
    }
}

impl State {
    pub fn add_graph(&mut self) -> Handle {
        let id = self.new_id();
        self.graphs.insert(Graph { id, nodes: Vec::new() })
    }

    /// Graph calls give this code for a bad handle.
    pub fn graph(&self, graph: Handle) -> Result<&Graph> {
        self.graphs.get(graph).map_err(|_| Status::INVALID_VALUE)
    }

    pub fn node(&mut self, node: Handle) -> Result<&mut Node> {
        self.nodes.get_mut(node).map_err(|_| Status::INVALID_VALUE)
    }

    /// Checks that these are distinct nodes of the graph.
    pub fn check_nodes(&self, graph: Handle, nodes: &[Handle]) -> Result {
        self.graph(graph)?;
        let belongs = |&node: &Handle| self.nodes.get(node).is_ok_and(|node| node.graph == graph);
        require(
            nodes.iter().all(belongs) && nodes.iter().collect::<HashSet<_>>().len() == nodes.len(),
        )
    }

    pub fn add_node(&mut self, graph: Handle, action: Action, after: Vec<Handle>) -> Handle {
        let (id, argument_list) = (self.new_id(), Vec::new());
        let node = self.nodes.insert(Node {
            graph,
            action,
            after,
            id,
            original: None,
            argument_list,
            is_device_updatable: false,
        });
        self.graphs[graph].nodes.push(node);
        node
    }

    pub fn clone_graph(&mut self, original: Handle) -> Result<Handle> {
        let plan = self.plan_for_copying(original)?;
        let graph = self.add_graph();
        for step in plan.steps {
            let after = step.after.iter().map(|&index| self.graphs[graph].nodes[index]).collect();
            let node = self.add_node(graph, step.action, after);
            self.nodes[node].original = Some(self.nodes[step.node].id);
        }
        Ok(graph)
    }

    pub fn find_in_clone(&mut self, original: Handle, clone: Handle) -> Result<Handle> {
        let id = Some(self.node(original)?.id);
        self.graph(clone)?
            .nodes
            .iter()
            .copied()
            .find(|&it| self.nodes[it].original == id)
            .ok_or(Status::INVALID_VALUE)
    }

    pub fn destroy_node(&mut self, node: Handle) -> Result {
        let graph = self.node(node)?.graph;
        let takes_memory = |&it: &Handle| {
            matches!(self.nodes[it].action, Action::Work(Work::Allocate(_) | Work::Free(_)))
        };
        require(!self.graphs[graph].nodes.iter().any(takes_memory))?;
        require(!self.nodes[node].is_device_updatable)?;
        self.graphs[graph].nodes.retain(|&it| it != node);
        for other in self.graphs[graph].nodes.clone() {
            self.nodes[other].after.retain(|&it| it != node);
        }
        self.nodes.remove(node).map(drop)
    }

    pub fn destroy_graph(&mut self, graph: Handle) -> Result {
        if self.captures.values().any(|capture| capture.graph == graph) {
            return Err(Status::ILLEGAL_STATE);
        }
        let graph = self.graphs.remove(graph).map_err(|_| Status::INVALID_VALUE)?;
        graph.nodes.into_iter().try_for_each(|node| self.nodes.remove(node).map(drop))
    }

    /// Whether each node of the graph is one of `last`, or comes before one.
    pub fn all_precede(&self, graph: Handle, last: &[Handle]) -> bool {
        let nodes = &self.graphs[graph].nodes;
        let followed: HashSet<_> = nodes.iter().flat_map(|&node| &self.nodes[node].after).collect();
        nodes.iter().all(|node| followed.contains(node) || last.contains(node))
    }
}
