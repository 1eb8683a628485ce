//! A graph's allocations, which take memory when the graph is uploaded or launched. All the graphs on a
//! GPU share one reserve.

use std::sync::atomic::Ordering::Relaxed;

use super::graph_needs::GraphMemory;
use super::reserves::{Reserve, ReserveId};
use super::{is_over, limit_on, limits, note_held, refuse};
use crate::driver::{Device, ExecutableGraph, Graph, RawStream, SUCCESS, Status};

/// The GPU on which a graph's memory does not fit, and its size.
type GraphExcess = (Device, u64);

#[inline]
fn has_graph_memory() -> bool {
    limits().has_graph_memory.load(Relaxed)
}

/// For a call that adds an allocation to a graph. It refuses only what could never fit, since memory may
/// be freed before the launch.
pub fn add_allocation(device: Device, bytes: u64, forward: impl FnOnce() -> Status) -> Status {
    if limit_on(device).is_some_and(|limit| bytes > limit) {
        return refuse(device, bytes);
    }
    let status = forward();
    if status == SUCCESS {
        limits().reserves.lock().get_or_add(ReserveId::Graphs(device), device);
        limits().has_graph_memory.store(true, Relaxed);
    }
    status
}

/// After `executable` was made from `graph`, or updated to it.
pub fn instantiated(executable: ExecutableGraph, graph: Graph) {
    if has_graph_memory() {
        let memory = GraphMemory::of(graph).ok();
        limits().reserves.lock().graph_needs.set(executable, memory);
    }
}

pub fn forget(executable: ExecutableGraph) {
    if has_graph_memory() {
        limits().reserves.lock().graph_needs.set(executable, None);
    }
}

/// After a free of an address that has no record, and so may be a graph's.
pub(super) fn freed(address: u64) {
    if has_graph_memory() {
        limits().reserves.lock().graph_needs.freed(address);
    }
}

/// Makes a call that gives the graph its memory, if that fits.
#[inline]
pub fn upload(
    graph: ExecutableGraph,
    stream: RawStream,
    forward: impl FnOnce() -> Status,
) -> Status {
    if !has_graph_memory() {
        return forward();
    }
    if let Err((device, bytes)) = claim(graph, stream) {
        return refuse(device, bytes);
    }
    let status = forward();
    let _ = recount(graph);
    status
}

/// The same for a call that also runs it.
#[inline]
pub fn launch(
    graph: ExecutableGraph,
    stream: RawStream,
    forward: impl FnOnce() -> Status,
) -> Status {
    let status = upload(graph, stream, forward);
    if status == SUCCESS && has_graph_memory() {
        limits().reserves.lock().graph_needs.launched(graph);
    }
    status
}

fn claim(graph: ExecutableGraph, stream: RawStream) -> Result<(), GraphExcess> {
    let mut reserves = limits().reserves.lock();
    let is_limited =
        |id: &ReserveId| matches!(*id, ReserveId::Graphs(on) if limit_on(on).is_some());
    if !reserves.all.keys().any(is_limited) || stream.is_capturing() != Ok(false) {
        return Ok(());
    }
    for (device, others, own) in reserves.graph_needs.demands(graph) {
        // The driver's own figure is the better one, where it has freed something unseen.
        let bytes = |it: &Reserve| Some(others.min(it.charged).saturating_add(own));
        reserves
            .grow(ReserveId::Graphs(device), device, bytes)
            .then_some(())
            .ok_or((device, own))?;
    }
    drop(reserves);
    // The driver may take more than the nodes need. A launch cannot be taken back, so the graph is
    // uploaded first, which takes the same memory.
    let upload = || {
        // The launch will report an error in its own words.
        _ = graph.upload(stream);
        recount(graph)
    };
    // The first try may fail for idle memory, which it then gives up.
    upload().or_else(|_| upload())
}

/// After an upload or a launch. Where the memory that it took does not fit, the GPU is trimmed.
fn recount(graph: ExecutableGraph) -> Result<(), GraphExcess> {
    let (mut reserves, mut excesses) = (limits().reserves.lock(), Vec::new());
    for (_, reserve) in reserves.all.iter_mut().filter(|(id, _)| matches!(id, ReserveId::Graphs(_)))
    {
        let before = reserve.charged;
        reserve.recount();
        note_held(reserve.device);
        // The driver may keep a refused graph's memory, and a second try would then take none.
        let is_to_blame = reserve.charged > before || reserve.refused == Some(graph);
        if is_to_blame && is_over(reserve.device) {
            reserve.refused = Some(graph);
            excesses.push((reserve.device, reserve.charged));
        }
    }
    excesses.iter().for_each(|&(device, _)| _ = reserves.trim(device));
    excesses.pop().map_or(Ok(()), Err)
}
