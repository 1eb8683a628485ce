//! Graphs made ready to launch. Nodes with no path between them run in any order, or together.

use std::collections::{BTreeSet, HashMap};

use softgpu_abi::{Handle, Result, Status, require};

use super::Action;
use crate::event::Event;
use crate::state::State;
use crate::work::{Ticket, Work};

/// A copy of a graph, with each step after those that it follows.
#[derive(Clone)]
pub struct Plan {
    pub steps: Vec<GraphStep>,
}

#[derive(Clone)]
pub struct GraphStep {
    /// The node that it was made from.
    pub node: Handle,
    pub action: Action,
    pub after: Vec<usize>,
    /// No update changes it.
    pub is_enabled: bool,
}

/// A bit of `CUgraphInstantiate_flags`.
pub const AUTO_FREE_ON_LAUNCH: u64 = 1;

pub struct Executable {
    /// The id of the graph that it was made from.
    graph: u64,
    pub plan: Plan,
    pub flags: u64,
    /// Its launches run one after another, whatever their streams.
    pub last_launch: Ticket,
}

/// The values are `CUgraphExecUpdateResult`'s.
pub enum UpdateFailure {
    Topology = 2,
    NodeType = 3,
}

impl Plan {
    /// Takes another plan's actions, if it has the same shape.
    pub fn update(&mut self, new: Plan) -> std::result::Result<(), (UpdateFailure, Handle)> {
        if self.steps.len() != new.steps.len() {
            return Err((UpdateFailure::Topology, 0));
        }
        for (old, new) in self.steps.iter().zip(&new.steps) {
            if old.after != new.after {
                return Err((UpdateFailure::Topology, new.node));
            }
            if old.action.kind() != new.action.kind() {
                return Err((UpdateFailure::NodeType, new.node));
            }
        }
        self.steps.iter_mut().zip(new.steps).for_each(|(old, new)| old.action = new.action);
        Ok(())
    }
}

impl State {
    pub fn executable(&mut self, executable: Handle) -> Result<&mut Executable> {
        self.executables.get_mut(executable).map_err(|_| Status::INVALID_VALUE)
    }

    /// The step that was made from the node, which must still be in the graph that was instantiated.
    pub fn step_of(&mut self, executable: Handle, node: Handle) -> Result<&mut GraphStep> {
        let graph = self.node(node)?.graph;
        let graph = self.graphs[graph].id;
        let executable = self.executable(executable)?;
        require(executable.graph == graph)?;
        executable.plan.steps.iter_mut().find(|step| step.node == node).ok_or(Status::INVALID_VALUE)
    }

    /// Fails for a graph with a cycle.
    pub fn plan(&self, graph: Handle) -> Result<Plan> {
        let nodes = &self.graph(graph)?.nodes;
        let mut blockers: Vec<_> = nodes.iter().map(|&node| self.nodes[node].after.len()).collect();
        let mut followers: HashMap<Handle, Vec<usize>> = HashMap::new();
        for (index, &node) in nodes.iter().enumerate() {
            for &earlier in &self.nodes[node].after {
                followers.entry(earlier).or_default().push(index);
            }
        }
        let mut ready: BTreeSet<_> =
            (0..nodes.len()).filter(|&index| blockers[index] == 0).collect();
        let (mut steps, mut places) = (Vec::new(), HashMap::new());
        while let Some(node) = ready.pop_first().map(|index| nodes[index]) {
            let after = self.nodes[node].after.iter().map(|earlier| places[earlier]).collect();
            places.insert(node, steps.len());
            steps.push(GraphStep {
                node,
                action: self.nodes[node].action.clone(),
                after,
                is_enabled: true,
            });
            for follower in followers.remove(&node).unwrap_or_default() {
                blockers[follower] -= 1;
                if blockers[follower] == 0 {
                    ready.insert(follower);
                }
            }
        }
        require(steps.len() == nodes.len()).map(|()| Plan { steps })
    }

    /// For a clone or a child, which a graph with memory nodes cannot be.
    pub fn plan_for_copying(&self, graph: Handle) -> Result<Plan> {
        Some(self.plan(graph)?).filter(|plan| !plan.has_memory_nodes()).ok_or(Status::NOT_SUPPORTED)
    }

    /// A graph with memory nodes has one executable at a time.
    pub fn instantiate(&mut self, graph: Handle, flags: u64) -> Result<Handle> {
        let (plan, id) = (self.plan(graph)?, self.graphs[graph].id);
        if plan.has_memory_nodes()
            && !self.executables.handles_where(|other| other.graph == id).is_empty()
        {
            return Err(Status::NOT_SUPPORTED);
        }
        Ok(self.executables.insert(Executable {
            graph: id,
            plan,
            flags,
            last_launch: Ticket::NONE,
        }))
    }

    pub fn launch_graph(&mut self, executable: Handle, stream: Handle) -> Result {
        let Executable { ref plan, flags, last_launch, .. } = *self.executable(executable)?;
        let plan = plan.clone();
        self.never_captured(stream)?;
        self.check_events(&plan)?;
        self.launch_memory(&plan, flags & AUTO_FREE_ON_LAUNCH != 0)?;
        let start = self.enqueue(stream, Work::Nothing, &[last_launch]);
        let end = self.queue_plan(&plan, stream, &[start]);
        self.executables[executable].last_launch = end;
        self.set_tail(stream, end);
        self.advance();
        Ok(())
    }

    fn check_events(&self, plan: &Plan) -> Result {
        plan.steps.iter().try_for_each(|step| match &step.action {
            Action::Record(event) | Action::Await(event) => self.events.get(*event).map(drop),
            Action::Child(child) => self.check_events(child),
            Action::Work(_) => Ok(()),
        })
    }

    /// A kernel runs, and faults, in its function's context, whichever the stream's is.
    fn context_of_kernel(&self, work: &Work) -> Option<Handle> {
        let Work::Kernel(grid) = work else { return None };
        Some(self.functions.get(grid.function).ok()?.context)
    }

    /// Returns work that ends when all of the plan has.
    fn queue_plan(&mut self, plan: &Plan, stream: Handle, start: &[Ticket]) -> Ticket {
        let (context, priority) = (self.streams[stream].context, self.streams[stream].priority);
        let add = |state: &mut Self, work, after: &[Ticket]| {
            state.queue.add(context, work, priority, after, Ticket::NONE)
        };
        let mut tickets = Vec::with_capacity(plan.steps.len());
        for step in &plan.steps {
            let mut after: Vec<_> = step.after.iter().map(|&index| tickets[index]).collect();
            if after.is_empty() {
                after.extend(start);
            }
            tickets.push(match &step.action {
                _ if !step.is_enabled => add(self, Work::Nothing, &after),
                Action::Work(work) => {
                    let context = self.context_of_kernel(work).unwrap_or(context);
                    match step.after.is_empty() {
                        true => {
                            self.queue.add(context, work.clone(), priority, &after, Ticket::NONE)
                        }
                        false => self.queue.add_node(context, work.clone(), priority, &after),
                    }
                }
                Action::Child(child) => self.queue_plan(child, stream, &after),
                Action::Record(event) => {
                    Event::record(self, *event, |state, work| add(state, work, &after))
                }
                Action::Await(event) => {
                    let (work, recorded) = self.events[*event].awaited();
                    after.push(recorded);
                    add(self, work, &after)
                }
            });
        }
        tickets.extend(start);
        add(self, Work::Nothing, &tickets)
    }
}
