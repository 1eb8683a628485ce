//! Stream-ordered memory: that of pools, and that of graphs.

use std::ffi::{c_uint, c_void};

use cudarc::driver::sys::CUgraphNodeType::CU_GRAPH_NODE_TYPE_MEM_ALLOC;
use cudarc::driver::sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_MANAGED;
use cudarc::driver::sys::{CUDA_MEM_ALLOC_NODE_PARAMS, CUgraphNodeParams};

use super::{AccessGrant, MemLocation, Out};
use crate::api::hook::{hooks, list};
use crate::dispatch::events;
use crate::dispatch::memory::pools::{self, FoundPool};
use crate::dispatch::memory::{self, graphs};
use crate::driver::{Device, Event, ExecutableGraph, Pool, RawStream, SUCCESS, Status};
use crate::state::Recorder;

/// The start of a `CUmemPoolProps`.
#[repr(C)]
struct PoolProperties {
    kind: c_uint,
    handle_types: c_uint,
    location: MemLocation,
    windows_attributes: usize,
    most_bytes: u64,
    usage: u16,
}

type AllocationNode = CUDA_MEM_ALLOC_NODE_PARAMS;

hooks! {
    fn cuMemAllocAsync | cuMemAllocAsync_ptsz (call; address: Out<u64>, bytes: u64, stream: RawStream) {
        allocate(address, bytes, None, stream.or_default(call.per_thread), call.forward)
    }

    fn cuMemAllocFromPoolAsync | cuMemAllocFromPoolAsync_ptsz (
        call; address: Out<u64>, bytes: u64, pool: Pool, stream: RawStream,
    ) {
        allocate(address, bytes, Some(pool), stream.or_default(call.per_thread), call.forward)
    }

    fn cuMemFreeAsync | cuMemFreeAsync_ptsz (call; address: u64, stream: RawStream) {
        pools::free(address, stream.or_default(call.per_thread), call.forward)
    }

    fn cuMemPoolCreate(call; pool: Out<Pool>, properties: Option<&'static PoolProperties>) {
        pools::find(call.forward, || {
            let &PoolProperties { kind, handle_types, location, most_bytes, usage, .. } = properties?;
            let found = found_at(pool, location, kind)?;
            let is_plain = found.is_plain && handle_types == 0 && usage == 0;
            Some(FoundPool { is_plain, most_bytes: Some(most_bytes).filter(|&it| it > 0), ..found })
        })
    }

    fn cuDeviceGetDefaultMemPool | cuDeviceGetMemPool (call; pool: Out<Pool>, device: Device) {
        pools::find(call.forward, || Some(FoundPool { pool: pool?.get(), device, most_bytes: None, is_plain: true }))
    }

    fn cuMemGetDefaultMemPool | cuMemGetMemPool (
        call; pool: Out<Pool>, location: Option<&'static MemLocation>, kind: c_uint,
    ) {
        pools::find(call.forward, || found_at(pool, *location?, kind))
    }

    fn cuMemPoolSetAccess(call; pool: Pool, grants: *const AccessGrant, count: usize) {
        // SAFETY: the program vouches for that many.
        let grants = unsafe { list(grants, count.try_into().unwrap_or(0)) };
        pools::open_to(pool, AccessGrant::users(grants).flatten().collect(), call.forward)
    }

    fn cuMemPoolDestroy(call; pool: Pool) {
        pools::destroy(pool, call.forward)
    }

    fn cuMemPoolTrimTo(call; pool: Pool, kept_bytes: u64) {
        pools::trim(call.forward)
    }

    fn cuDeviceGraphMemTrim(call; device: Device) {
        pools::trim(call.forward)
    }

    fn cuGraphAddMemAllocNode(
        call; node: *mut c_void, graph: *mut c_void, dependencies: *const c_void, count: usize,
        parameters: *mut AllocationNode,
    ) {
        // SAFETY: the program vouches for the parameters.
        graphs::add_node(unsafe { allocation_of(parameters) }, call.forward)
    }

    fn cuGraphAddNode(
        call; node: *mut c_void, graph: *mut c_void, dependencies: *const c_void, count: usize,
        parameters: *mut CUgraphNodeParams,
    ) {
        // SAFETY: the program vouches for the parameters.
        unsafe { add_node(parameters, call.forward) }
    }

    fn cuGraphAddNode_v2(
        call; node: *mut c_void, graph: *mut c_void, dependencies: *const c_void,
        edges: *const c_void, count: usize, parameters: *mut CUgraphNodeParams,
    ) {
        // SAFETY: the program vouches for the parameters.
        unsafe { add_node(parameters, call.forward) }
    }

    fn cuGraphUpload | cuGraphUpload_ptsz (call; graph: ExecutableGraph, stream: RawStream) {
        graphs::upload(graph, stream.or_default(call.per_thread), call.forward)
    }
}

#[inline]
fn allocate(
    address: Out<u64>,
    bytes: u64,
    pool: Option<Pool>,
    stream: RawStream,
    forward: impl Fn() -> Status,
) -> Status {
    let (Some(address), 1..) = (address, bytes) else { return memory::uncounted(forward) };
    pools::allocate(bytes, pool, stream, forward, || address.get(), |placed| address.set(placed))
}

/// # Safety
///
/// `node` is null or valid.
unsafe fn add_node(node: *const CUgraphNodeParams, forward: impl Fn() -> Status) -> Status {
    // SAFETY: the caller vouches for the node.
    graphs::add_node(unsafe { allocation_among(node) }, || {
        let status = forward();
        // SAFETY: the driver has accepted the node.
        let event = (status == SUCCESS).then(|| unsafe { Event::recorded_by(node) });
        event.flatten().inspect(|&it| events::may_be_recorded_unseen(it, Recorder::Graph));
        status
    })
}

/// Managed memory may move to a GPU wherever it starts, so it counts on the current one.
fn found_at(pool: Out<Pool>, location: MemLocation, kind: c_uint) -> Option<FoundPool> {
    let is_managed = kind == CU_MEM_ALLOCATION_TYPE_MANAGED as c_uint;
    let device = location.device().or_else(|| is_managed.then(Device::current)?.ok())?;
    Some(FoundPool { pool: pool?.get(), device, most_bytes: None, is_plain: !is_managed })
}

/// # Safety
///
/// `node` is null or valid.
unsafe fn allocation_of(node: *const AllocationNode) -> Option<(Device, u64)> {
    (!node.is_null()).then_some(())?;
    // SAFETY: the caller vouches for the node, and only integers are read.
    let (location, bytes) = unsafe {
        (*(&raw const (*node).poolProps.location).cast::<MemLocation>(), (*node).bytesize)
    };
    Some((location.device()?, bytes as u64))
}

/// # Safety
///
/// `node` is null or valid.
unsafe fn allocation_among(node: *const CUgraphNodeParams) -> Option<(Device, u64)> {
    // SAFETY: a node starts with its type, read as an integer since it may be a new one.
    let kind = *unsafe { node.cast::<c_uint>().as_ref() }?;
    (kind == CU_GRAPH_NODE_TYPE_MEM_ALLOC as c_uint).then_some(())?;
    // SAFETY: the type says which member is set, and both versions of that have one layout.
    unsafe { allocation_of((&raw const (*node).__bindgen_anon_1).cast()) }
}
