//! The signatures of the driver's functions that the shim calls on its own account.

#![allow(non_snake_case, clippy::too_many_arguments)]

use std::ffi::{c_char, c_int, c_uint, c_void};

use cudarc::driver::sys::{
    CUDA_KERNEL_NODE_PARAMS_v2, CUDA_MEM_ALLOC_NODE_PARAMS, CUlaunchConfig, CUmemAccessDesc,
    CUmemAllocationProp, CUmemLocation,
};

use super::checkpoint::CheckpointArguments;
use super::linker::Address;
use super::{
    Api, Device, Event, ExecutableGraph, Function, Graph, IpcHandle, Module, Node, Pool,
    RawContext, RawStream,
};

/// A `CUresult`. It stays an integer, since a newer driver has newer ones.
pub type Status = u32;

pub const SUCCESS: Status = 0;
pub const INVALID_VALUE: Status = 1;
pub const OUT_OF_MEMORY: Status = 2;
pub const DEINITIALIZED: Status = 4;
pub const NOT_READY: Status = 600;
pub const NOT_SUPPORTED: Status = 801;
pub const UNKNOWN: Status = 999;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} gave error {status}", api.name())]
pub struct Error {
    pub api: Api,
    pub status: Status,
}

pub type Result<T> = std::result::Result<T, Error>;

/// Whether the status is that of a fault, which every later call in the context gives too.
pub fn is_sticky(status: Status) -> bool {
    const ECC_UNCORRECTABLE: Status = 214;
    const ILLEGAL_ADDRESS: Status = 700;
    const LAUNCH_TIMEOUT: Status = 702;
    const ASSERT: Status = 710;
    const HARDWARE_STACK_ERROR: Status = 714;
    const LAUNCH_FAILED: Status = 719;
    matches!(
        status,
        ECC_UNCORRECTABLE | ILLEGAL_ADDRESS | LAUNCH_TIMEOUT | ASSERT | HARDWARE_STACK_ERROR
            ..=LAUNCH_FAILED
    )
}

/// What a driver function returns for this result.
pub fn status_of(result: Result<()>) -> Status {
    result.map_or_else(|error| error.status, |()| SUCCESS)
}

macro_rules! functions {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?);)*) => {$(
        /// # Safety
        ///
        /// As for the driver's function.
        #[inline]
        pub unsafe fn $name($($argument: $type),*) -> Result<()> {
            type Real = unsafe extern "C" fn($($type),*) -> Status;
            let status = Api::$name.address().map_or(NOT_SUPPORTED, |address| {
                // SAFETY: this is the signature in cuda.h, and the caller vouches for the rest.
                unsafe { std::mem::transmute::<Address, Real>(address)($($argument),*) }
            });
            if status == SUCCESS { Ok(()) } else { Err(Error { api: Api::$name, status }) }
        }
    )*};
}

functions! {
    fn cuDriverGetVersion(version: *mut c_int);
    fn cuDeviceGetCount(count: *mut c_int);
    fn cuDeviceGetName(name: *mut u8, bytes: c_int, device: Device);
    fn cuDeviceGetUuid_v2(uuid: *mut [u8; 16], device: Device);
    fn cuDeviceGetAttribute(value: *mut c_int, attribute: c_uint, device: Device);
    fn cuDevicePrimaryCtxGetState(device: Device, flags: *mut c_uint, active: *mut c_int);

    fn cuCheckpointProcessGetState(pid: c_int, state: *mut c_uint);
    fn cuCheckpointProcessLock(pid: c_int, arguments: *mut CheckpointArguments);
    fn cuCheckpointProcessCheckpoint(pid: c_int, arguments: *mut CheckpointArguments);
    fn cuCheckpointProcessRestore(pid: c_int, arguments: *mut CheckpointArguments);
    fn cuCheckpointProcessUnlock(pid: c_int, arguments: *mut CheckpointArguments);

    fn cuCtxGetCurrent(context: *mut RawContext);
    fn cuCtxSetCurrent(context: RawContext);
    fn cuCtxGetDevice(device: *mut Device);
    fn cuCtxGetFlags(flags: *mut c_uint);

    fn cuStreamCreateWithPriority(stream: *mut RawStream, flags: c_uint, priority: c_int);
    fn cuStreamGetCtx(stream: RawStream, context: *mut RawContext);
    fn cuStreamGetPriority(stream: RawStream, priority: *mut c_int);
    fn cuStreamWaitEvent(stream: RawStream, event: Event, flags: c_uint);
    fn cuStreamSynchronize(stream: RawStream);
    fn cuStreamQuery(stream: RawStream);
    fn cuStreamIsCapturing(stream: RawStream, status: *mut c_uint);
    fn cuThreadExchangeStreamCaptureMode(mode: *mut c_uint);

    fn cuEventCreate(event: *mut Event, flags: c_uint);
    fn cuEventRecord(event: Event, stream: RawStream);
    fn cuEventQuery(event: Event);
    fn cuEventSynchronize(event: Event);
    fn cuEventDestroy_v2(event: Event);

    fn cuPointerGetAttributes(count: c_uint, names: *mut c_uint, values: *mut *mut c_void, at: u64);
    fn cuMemGetAddressRange_v2(start: *mut u64, bytes: *mut usize, at: u64);
    fn cuMemHostRegister_v2(start: *const c_void, bytes: usize, flags: c_uint);
    fn cuMemHostUnregister(start: *const c_void);
    fn cuMemHostGetDevicePointer_v2(address: *mut u64, start: *const c_void, flags: c_uint);

    fn cuDeviceTotalMem_v2(bytes: *mut u64, device: Device);
    fn cuDeviceGetMemPool(pool: *mut Pool, device: Device);
    fn cuMemPoolGetAttribute(pool: Pool, attribute: c_uint, value: *mut u64);
    fn cuMemPoolTrimTo(pool: Pool, kept_bytes: u64);
    fn cuMemFreeAsync(address: u64, stream: RawStream);
    fn cuDeviceGetGraphMemAttribute(device: Device, attribute: c_uint, value: *mut u64);
    fn cuDeviceGraphMemTrim(device: Device);
    fn cuGraphUpload(graph: ExecutableGraph, stream: RawStream);
    fn cuGraphGetNodes(graph: Graph, nodes: *mut Node, count: *mut usize);
    fn cuGraphGetEdges(graph: Graph, from: *mut Node, to: *mut Node, count: *mut usize);
    fn cuGraphKernelNodeGetAttribute(node: Node, attribute: c_uint, value: *mut [u64; 8]);
    fn cuGraphNodeGetType(node: Node, kind: *mut c_uint);
    fn cuGraphMemAllocNodeGetParams(node: Node, parameters: *mut CUDA_MEM_ALLOC_NODE_PARAMS);
    fn cuGraphMemFreeNodeGetParams(node: Node, address: *mut u64);
    fn cuCtxGetLimit(value: *mut u64, limit: c_uint);
    fn cuCtxSetLimit(limit: c_uint, value: u64);
    fn cuDeviceCanAccessPeer(can: *mut c_int, device: Device, peer: Device);
    fn cuDevicePrimaryCtxRetain(context: *mut RawContext, device: Device);
    fn cuDevicePrimaryCtxRelease_v2(device: Device);
    fn cuCtxGetId(context: RawContext, id: *mut u64);
    fn cuStreamDestroy_v2(stream: RawStream);
    fn cuEventElapsedTime(milliseconds: *mut f32, start: Event, end: Event);
    fn cuMemAlloc_v2(address: *mut u64, bytes: usize);
    fn cuMemFree_v2(address: u64);
    fn cuMemcpyAsync(to: u64, from: u64, bytes: usize, stream: RawStream);
    fn cuMemcpy2DAsync_v2(rows: *const c_void, stream: RawStream);
    fn cuMemcpy3DAsync_v2(rows: *const c_void, stream: RawStream);

    fn cuCtxCreate_v2(context: *mut RawContext, flags: c_uint, device: Device);
    fn cuCtxPopCurrent_v2(context: *mut RawContext);
    fn cuCtxSynchronize();
    fn cuDeviceGetP2PAttribute(value: *mut c_int, attribute: c_uint, from: Device, to: Device);
    fn cuMemGetInfo_v2(free: *mut u64, total: *mut u64);
    fn cuMemAllocFromPoolAsync(address: *mut u64, bytes: usize, pool: Pool, stream: RawStream);
    fn cuPointerGetAttribute(value: *mut c_void, name: c_uint, at: u64);
    fn cuPointerSetAttribute(value: *const c_void, name: c_uint, at: u64);
    fn cuIpcGetMemHandle(handle: *mut IpcHandle, address: u64);
    fn cuIpcOpenMemHandle_v2(address: *mut u64, handle: IpcHandle, flags: c_uint);
    fn cuIpcCloseMemHandle(address: u64);

    fn cuMemGetAllocationGranularity(bytes: *mut u64, of: *const CUmemAllocationProp, kind: c_uint);
    fn cuMemCreate(handle: *mut u64, bytes: u64, of: *const CUmemAllocationProp, flags: u64);
    fn cuMemRelease(handle: u64);
    fn cuMemExportToShareableHandle(descriptor: *mut c_int, handle: u64, kind: c_uint, flags: u64);
    fn cuMemImportFromShareableHandle(handle: *mut u64, descriptor: *mut c_void, kind: c_uint);
    fn cuMemAddressReserve(start: *mut u64, bytes: u64, alignment: u64, near: u64, flags: u64);
    fn cuMemAddressFree(start: u64, bytes: u64);
    fn cuMemMap(at: u64, bytes: u64, offset: u64, handle: u64, flags: u64);
    fn cuMemGetAccess(flags: *mut u64, user: *const CUmemLocation, at: u64);
    fn cuMemUnmap(at: u64, bytes: u64);
    fn cuMemSetAccess(at: u64, bytes: u64, grants: *const CUmemAccessDesc, count: usize);

    fn cuLinkCreate_v2(
        count: c_uint, options: *mut c_uint, values: *mut usize, link: *mut *mut c_void,
    );
    fn cuLinkAddData_v2(
        link: *mut c_void, kind: c_uint, data: *const c_void, bytes: usize, name: *const c_char,
        count: c_uint, options: *mut c_uint, values: *mut usize,
    );
    fn cuLinkComplete(link: *mut c_void, cubin: *mut *const u8, bytes: *mut usize);
    fn cuLinkDestroy(link: *mut c_void);

    fn cuModuleLoadData(module: *mut Module, image: *const c_void);
    fn cuModuleUnload(module: Module);
    fn cuModuleGetFunction(function: *mut Function, module: Module, name: *const c_char);
    fn cuModuleGetGlobal_v2(
        address: *mut u64, bytes: *mut usize, module: Module, name: *const c_char,
    );

    fn cuCtxEnablePeerAccess(peer: RawContext, flags: c_uint);
    fn cuMemsetD8Async(start: u64, byte: u8, bytes: usize, stream: RawStream);
    fn cuMemcpyPeerAsync(
        to: u64, to_context: RawContext, from: u64, from_context: RawContext, bytes: usize, stream: RawStream,
    );

    fn cuMemsetD16Async(start: u64, value: u16, count: usize, stream: RawStream);
    fn cuMemsetD32Async(start: u64, value: u32, count: usize, stream: RawStream);

    fn cuGraphCreate(graph: *mut Graph, flags: c_uint);
    fn cuGraphDestroy(graph: Graph);
    fn cuGraphAddKernelNode_v2(
        node: *mut Node, graph: Graph, after: *const Node, count: usize, kernel: *const CUDA_KERNEL_NODE_PARAMS_v2,
    );
    fn cuGraphInstantiateWithFlags(executable: *mut ExecutableGraph, graph: Graph, flags: u64);
    fn cuGraphExecKernelNodeSetParams_v2(graph: ExecutableGraph, node: Node, kernel: *const CUDA_KERNEL_NODE_PARAMS_v2);
    fn cuGraphLaunch(graph: ExecutableGraph, stream: RawStream);
    fn cuGraphExecDestroy(graph: ExecutableGraph);
    fn cuGraphExecGetFlags(graph: ExecutableGraph, flags: *mut u64);
    fn cuGraphClone(clone: *mut Graph, graph: Graph);
    fn cuGraphNodeFindInClone(node: *mut Node, original: Node, clone: Graph);
    fn cuGraphAddChildGraphNode(node: *mut Node, graph: Graph, after: *const Node, count: usize, child: Graph);
    fn cuGraphAddDependencies(graph: Graph, from: *const Node, to: *const Node, count: usize);
    fn cuStreamBeginCapture_v2(stream: RawStream, mode: c_uint);
    fn cuStreamGetCaptureInfo_v2(
        stream: RawStream, status: *mut c_uint, id: *mut u64, graph: *mut Graph, last: *mut *const Node, count: *mut usize,
    );
    fn cuGraphAddEventRecordNode(node: *mut Node, graph: Graph, after: *const Node, count: usize, event: Event);
    fn cuStreamEndCapture(stream: RawStream, graph: *mut Graph);
    fn cuGraphDestroyNode(node: Node);
    fn cuGraphKernelNodeGetParams_v2(node: Node, kernel: *mut CUDA_KERNEL_NODE_PARAMS_v2);
    fn cuGraphNodeSetEnabled(graph: ExecutableGraph, node: Node, is_enabled: c_uint);

    fn cuFuncGetParamInfo(function: Function, index: usize, offset: *mut usize, bytes: *mut usize);
    fn cuKernelGetFunction(function: *mut Function, kernel: Function);
    fn cuFuncGetName(name: *mut *const c_char, function: Function);
    fn cuFuncGetModule(module: *mut Module, function: Function);
    fn cuFuncGetAttribute(value: *mut c_int, attribute: c_uint, function: Function);
    fn cuFuncSetAttribute(function: Function, attribute: c_uint, value: c_int);
    fn cuOccupancyMaxActiveBlocksPerMultiprocessor(
        blocks: *mut c_int, function: Function, threads: c_int, shared_bytes: usize,
    );
    fn cuOccupancyMaxActiveClusters(count: *mut c_int, function: Function, config: *const CUlaunchConfig);
    fn cuLaunchKernelEx(
        config: *const CUlaunchConfig, function: Function, parameters: *mut *mut c_void, extra: *mut *mut c_void,
    );
    fn cuLaunchKernel(
        function: Function, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
        block_x: c_uint, block_y: c_uint, block_z: c_uint, shared_bytes: c_uint, stream: RawStream,
        parameters: *mut *mut c_void, extra: *mut *mut c_void,
    );
}

/// Makes a call whose one result comes back through a pointer.
#[inline]
pub fn fetch<T: Default>(call: impl FnOnce(*mut T) -> Result<()>) -> Result<T> {
    let mut value = T::default();
    call(&raw mut value).map(|()| value)
}
