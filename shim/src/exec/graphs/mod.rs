//! The program's executable graphs, followed so that they can be cut into segments, or have their kernels split.
//!
//! Each is copied when it is made, since the program may destroy its source before that is needed.
//! Its own executable gets every update too, so it can always be launched whole.

mod copy;
mod cuts;
mod launch;

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use cudarc::driver::sys::CUgraphInstantiate_flags::*;
use warpshim_common::UnslicedReason::{self, *};

pub(super) use copy::{GraphCopy, OwnExecutable, OwnGraph, Segment};
use cuts::NodeOrder;
pub(super) use launch::LastLaunch;
pub use launch::{before_upload, launch_whole, may_queue, safepoint_of};

use crate::driver::{ExecutableGraph, Graph, Node, NodeUpdate};
use crate::state::{Context, Flag, Safepoint, Table, Thread, new_table};
use crate::sync::{Mutex, MutexGuard, WaitBudget, rank};
use crate::tuning::sliced::{COPYING_BUDGET, CUTTING_BUDGET};

/// The atomics guard no data. The program orders its calls on one graph.
pub(super) struct FollowedGraphs {
    all: Table<ExecutableGraph, Arc<SharedGraph>>,
    /// A kernel may launch a graph that is to follow the whole of its own, which a cut would move.
    has_device_launches: AtomicBool,
    /// Until some graph has been offered to an executor, launches need not look here.
    is_in_use: AtomicBool,
    copying: Mutex<WaitBudget>,
    cutting: Mutex<WaitBudget>,
}

pub(super) struct SharedGraph {
    /// Held for as long as a launch of ours is being sent.
    state: Mutex<FollowedGraph, rank::SlicedGraph>,
    /// Its last launch was accepted, and it has only nodes that can be cut.
    is_plain: AtomicBool,
    safepoint: Safepoint,
}

pub(super) struct FollowedGraph {
    pub context: Arc<Context>,
    /// For our executables.
    pub flags: u64,
    pub copy: Result<GraphCopy, UnslicedReason>,
    /// A node stays disabled through an update of the whole graph, which does not say which node that now is.
    may_have_disabled: bool,
    /// How often it has been cut, or that has been tried, since it was last copied.
    pub cuttings: u32,
    /// `None` until it has been looked at. If it had no kernel to split then, an update will hardly give it one.
    pub may_be_worth_splitting: Option<bool>,
    /// The next launch is to mark its end, though it goes whole.
    pub wants_marker: bool,
    pub last_launch: Option<LastLaunch>,
}

impl SharedGraph {
    pub fn lock(&self) -> MutexGuard<'_, FollowedGraph> {
        self.state.lock()
    }
}

impl Default for FollowedGraphs {
    fn default() -> Self {
        let [copying, cutting] = [COPYING_BUDGET, CUTTING_BUDGET]
            .map(|it| Mutex::new(WaitBudget::new(it.into(), Instant::now())));
        Self {
            all: new_table(),
            has_device_launches: false.into(),
            is_in_use: false.into(),
            copying,
            cutting,
        }
    }
}

impl FollowedGraphs {
    pub fn of(thread: &Thread) -> &Self {
        thread.process.part()
    }

    /// For an executor that may launch it in a way of its own.
    pub fn for_launch(&self, executable: ExecutableGraph) -> Option<Arc<SharedGraph>> {
        self.is_in_use.store(true, Relaxed);
        self.get(executable)
    }

    pub fn has_device_launches(&self) -> bool {
        self.has_device_launches.load(Relaxed)
    }

    /// For making executables of ours. `None` if that has had its share of the time.
    pub fn if_affordable<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        paid_from(&self.cutting, work)
    }

    fn get(&self, executable: ExecutableGraph) -> Option<Arc<SharedGraph>> {
        self.all.get(&executable).map(|it| it.clone())
    }
}

/// A context's end may take its graphs with it, so ours are destroyed only while it lives.
impl Drop for FollowedGraph {
    fn drop(&mut self) {
        self.replace_copy(Err(UnknownHandle));
    }
}

impl FollowedGraph {
    /// A graph that has other nodes than plain ones is no longer followed.
    pub fn order(&mut self) -> Result<&NodeOrder, UnslicedReason> {
        if let Ok(Err(reason)) = self.copy.as_mut().map(GraphCopy::order) {
            self.replace_copy(Err(reason));
        }
        self.copy.as_mut().map_err(|it| *it)?.order()
    }

    /// Whether the copy is to be kept up with the program, whatever that costs.
    fn is_needed(&self, thread: &Thread) -> bool {
        thread.process.has(Flag::Outranked)
            || thread.process.has(Flag::Split) && self.may_be_worth_splitting != Some(false)
    }

    pub fn replace_copy(&mut self, new: Result<GraphCopy, UnslicedReason>) {
        let old = mem::replace(&mut self.copy, new);
        match self.context.keep_alive() {
            Some(_alive) => drop(old),
            None => old.into_iter().for_each(GraphCopy::abandon),
        }
        self.cuttings = 0;
    }
}

/// `None` if such work has had its share of the time.
fn paid_from<T>(budget: &Mutex<WaitBudget>, work: impl FnOnce() -> T) -> Option<T> {
    let began = Instant::now();
    let is_affordable = budget.lock().has_credit(began);
    is_affordable.then(work).inspect(|_| budget.lock().owe(began.elapsed(), Instant::now()))
}

/// `None` if the copy is not needed yet, and copying has had its share of the time.
fn keep_up<T>(thread: &Thread, is_needed: bool, work: impl FnOnce() -> T) -> Option<T> {
    if is_needed { Some(work()) } else { paid_from(&FollowedGraphs::of(thread).copying, work) }
}

/// After the program has made `executable` of `graph`.
pub fn instantiated(thread: &Thread, executable: ExecutableGraph, graph: Graph) {
    let may_be_needed = thread.process.mode.may_slice() || thread.process.has(Flag::Split);
    let Some(context) = thread.context().filter(|_| may_be_needed) else {
        return destroyed(thread, executable);
    };
    let (graphs, flags) = (FollowedGraphs::of(thread), executable.flags().unwrap_or(u64::MAX));
    if flags & CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH as u64 != 0 {
        graphs.has_device_launches.store(true, Relaxed);
    }
    let kept = flags & CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY as u64;
    let of_no_effect = CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH as u64
        | CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD as u64;
    let safepoint = context.safepoint;
    let followed = FollowedGraph {
        context,
        flags: kept,
        copy: if flags & !of_no_effect == kept {
            GraphCopy::of(graph, true)
        } else {
            Err(GraphNodes)
        },
        may_have_disabled: false,
        cuttings: 0,
        may_be_worth_splitting: None,
        wants_marker: false,
        last_launch: None,
    };
    graphs.all.insert(
        executable,
        Arc::new(SharedGraph { state: Mutex::new(followed), is_plain: false.into(), safepoint }),
    );
}

/// After the program has updated `executable` to `graph`. One that does so at every step pays for few copies
/// while it is not outranked, since it will do so again once it is.
pub fn updated(thread: &Thread, executable: ExecutableGraph, graph: Graph) {
    let Some(followed) = FollowedGraphs::of(thread).get(executable) else { return };
    let mut followed = followed.state.lock();
    let new = match followed.copy {
        Err(GraphNodes | NoCut) => return,
        _ if followed.may_have_disabled => None,
        _ => keep_up(thread, followed.is_needed(thread), || GraphCopy::of(graph, false)),
    };
    followed.replace_copy(new.unwrap_or(Err(Updated)));
}

/// After the program has updated one node of `executable`.
pub fn node_updated(thread: &Thread, executable: ExecutableGraph, node: Node, update: &NodeUpdate) {
    let Some(followed) = FollowedGraphs::of(thread).get(executable) else { return };
    let mut followed = followed.state.lock();
    followed.may_have_disabled |= matches!(update, NodeUpdate::Enable(false));
    let is_needed = followed.is_needed(thread);
    let follow = |copy: &mut GraphCopy| keep_up(thread, is_needed, || copy.follow(node, update))?;
    if followed.copy.as_mut().is_ok_and(|copy| follow(copy).is_none()) {
        followed.replace_copy(Err(Updated));
    }
}

pub fn destroyed(thread: &Thread, executable: ExecutableGraph) {
    FollowedGraphs::of(thread).all.remove(&executable);
}

pub fn context_ended(thread: &Thread) {
    let has_ended = |it: &SharedGraph| it.state.try_lock().is_some_and(|it| it.context.has_ended());
    FollowedGraphs::of(thread).all.retain(|_, it| !has_ended(it));
}

/// Says whether we had any, which the driver keeps in the GPU's memory too.
pub fn drop_executables(thread: &Thread) -> bool {
    let all = Vec::from_iter(FollowedGraphs::of(thread).all.iter().map(|it| it.clone()));
    let drop_those = |followed: &SharedGraph| {
        let FollowedGraph { context, copy, .. } = &mut *followed.state.try_lock()?;
        let _alive = context.keep_alive()?;
        copy.as_mut().ok()?.drop_executables().then_some(())
    };
    all.iter().filter_map(|it| drop_those(it)).count() > 0
}
