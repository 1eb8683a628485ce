//! The lists of names from which a call's description is worked out.

use warpshim_common::SealReason;

use crate::dispatch::suspension::Obstacle;

/// Families that neither queue work nor wait for any, and change nothing that the shim follows.
/// Most queries about a kernel are not among them, because they may load its module.
pub const HARMLESS: &[&str] = &[
    "cuCtxGetApiVersion",
    "cuCtxGetCacheConfig",
    "cuCtxGetCurrent",
    "cuCtxGetDevice",
    "cuCtxGetFlags",
    "cuCtxGetId",
    "cuCtxGetLimit",
    "cuCtxGetSharedMemConfig",
    "cuCtxGetStreamPriorityRange",
    "cuCtxPopCurrent",
    "cuCtxPushCurrent",
    "cuCtxSetCurrent",
    "cuDeviceCanAccessPeer",
    "cuDeviceComputeCapability",
    "cuDeviceGet",
    "cuDeviceGetAttribute",
    "cuDeviceGetByPCIBusId",
    "cuDeviceGetCount",
    "cuDeviceGetName",
    "cuDeviceGetPCIBusId",
    "cuDeviceGetUuid",
    "cuDevicePrimaryCtxGetState",
    "cuDriverGetVersion",
    "cuFuncGetName",
    "cuGetErrorName",
    "cuGetErrorString",
    "cuKernelGetName",
    "cuMemGetAddressRange",
    "cuMemHostGetDevicePointer",
    "cuMemHostGetFlags",
    "cuModuleGetLoadingMode",
    "cuPointerGetAttribute",
    "cuPointerGetAttributes",
    "cuStreamGetCaptureInfo",
    "cuStreamGetCtx",
    "cuStreamGetDevice",
    "cuStreamGetFlags",
    "cuStreamGetId",
    "cuStreamGetPriority",
    "cuStreamIsCapturing",
    "cuTensorMapEncodeIm2col",
    "cuTensorMapEncodeIm2colWide",
    "cuTensorMapEncodeTiled",
    "cuTensorMapReplaceAddress",
    "cuThreadExchangeStreamCaptureMode",
    "ncclCommCount",
    "ncclCommCuDevice",
    "ncclCommGetAsyncError",
    "ncclCommUserRank",
    "ncclGetErrorString",
    "ncclGetLastError",
    "ncclGetVersion",
];

pub const COLLECTIVES: &[&str] = &[
    "ncclAllGather",
    "ncclAllReduce",
    "ncclAlltoAll",
    "ncclBcast",
    "ncclBroadcast",
    "ncclGather",
    "ncclReduce",
    "ncclReduceScatter",
    "ncclScatter",
];

/// The first row with a word that occurs in a function's name gives the reason.
pub const REASONS: &[(SealReason, &[&str])] = &[
    (SealReason::OtherCall, &["cuGraphics", "cuLaunchHostFunc"]),
    (SealReason::Graph, &["cuGraph", "Capture"]),
    (SealReason::Launch, &["cuLaunch"]),
    (SealReason::Synchronize, &["cuCtxSynchronize", "cuStreamSynchronize", "cuStreamQuery"]),
    (SealReason::Event, &["Event"]),
    (SealReason::Memory, &["cuMem", "Array", "cuIpc"]),
    (SealReason::Module, &["cuModule", "cuLibrary", "cuLink", "cuFunc", "cuKernel", "cuOccupancy"]),
];

/// The same for what keeps a process from being suspended from then on.
pub const OBSTACLES: &[(Obstacle, &[&str])] = &[
    (
        Obstacle::Shared,
        &["cuIpc", "cuMemExport", "PoolExport", "Import", "cuGraphics", "cuMulticast", "cuEGL"],
    ),
    (Obstacle::Registered, &["cuMemGetHandleForAddressRange", "cuPointerSetAttribute"]),
    (Obstacle::Managed, &["cuLibraryGetManaged"]),
];

/// How the names start of the calls that ask about a module or its kernels, or set their options.
pub const ABOUT_LOADED_CODE: &[&str] = &["cuFunc", "cuOccupancy", "cuModuleGet"];

/// The same for the calls that set an option of a kernel's, a stream's or a context's.
pub const SETTINGS: &[&str] =
    &["cuCtxSet", "cuFuncSet", "cuKernelSet", "cuStreamCopyAttributes", "cuStreamSet"];

/// Where a call about one kernel has that among its arguments, where it has the 32-bit ones that may decide
/// what is loaded, and where the value that it sets.
pub type KernelArguments = (usize, &'static [usize], Option<usize>);

/// The families that do nothing but load a kernel, and ask about it or set a preference.
pub const ABOUT_ONE_KERNEL: &[(&str, KernelArguments)] = &[
    ("cuFuncGetAttribute", (2, &[1], None)),
    ("cuFuncGetModule", (1, &[], None)),
    ("cuFuncGetParamCount", (0, &[], None)),
    ("cuFuncGetParamInfo", (0, &[], None)),
    ("cuFuncIsLoaded", (1, &[], None)),
    ("cuFuncLoad", (0, &[], None)),
    ("cuFuncSetCacheConfig", (0, &[], Some(1))),
    ("cuFuncSetSharedMemConfig", (0, &[], Some(1))),
    ("cuKernelGetAttribute", (2, &[1, 3], None)),
    ("cuKernelGetLibrary", (1, &[], None)),
    ("cuKernelGetParamCount", (0, &[], None)),
    ("cuKernelGetParamInfo", (0, &[], None)),
    ("cuKernelSetCacheConfig", (0, &[2], Some(1))),
    ("cuOccupancyAvailableDynamicSMemPerBlock", (1, &[], None)),
    ("cuOccupancyMaxActiveBlocksPerMultiprocessor", (1, &[], None)),
    ("cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags", (1, &[], None)),
    ("cuOccupancyMaxActiveClusters", (1, &[], None)),
    ("cuOccupancyMaxPotentialBlockSize", (2, &[], None)),
    ("cuOccupancyMaxPotentialBlockSizeWithFlags", (2, &[], None)),
    ("cuOccupancyMaxPotentialClusterSize", (1, &[], None)),
];

/// Where a call has an event that the driver will record, at once or whenever a graph runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventArgument {
    AtOnce(usize),
    /// That of a node.
    Handle(usize),
    /// The parameters of a node, which may be of another kind.
    InNode(usize),
}

pub const RECORDERS: &[(&str, EventArgument)] = &[
    ("cuCtxRecordEvent", EventArgument::AtOnce(1)),
    ("cuGraphAddEventRecordNode", EventArgument::Handle(4)),
    ("cuGraphEventRecordNodeSetEvent", EventArgument::Handle(1)),
    ("cuGraphExecEventRecordNodeSetEvent", EventArgument::Handle(2)),
    ("cuGraphNodeSetParams", EventArgument::InNode(1)),
    ("cuGreenCtxRecordEvent", EventArgument::AtOnce(1)),
];

/// Calls whose name holds one of these hold streams up until the host, another device or a graphics
/// API lets them go.
pub const GATES: &[&str] = &["Wait", "HostFunc", "AddCallback", "BatchMemOp", "GL", "Graphics"];

/// The position of the stream among the arguments of an asynchronous call, by the start of the
/// function's name. The first row that fits holds. Every argument before the stream takes one register
/// or stack slot.
pub const STREAMS: &[(&str, usize)] = &[
    ("cuLaunchGridAsync", 3),
    ("cuMemBatchDecompressAsync", 4),
    ("cuMemDiscardAndPrefetchBatchAsync", 7),
    ("cuMemPrefetchAsync_v2", 4),
    ("cuMemPrefetchAsync", 3),
    ("cuMemPrefetchBatchAsync", 7),
    ("cuMemcpy2DAsync", 1),
    ("cuMemcpy3DAsync", 1),
    ("cuMemcpy3DBatchAsync_v2", 3),
    ("cuMemcpy3DBatchAsync", 4),
    ("cuMemcpy3DPeerAsync", 1),
    ("cuMemcpy3DWithAttributesAsync", 2),
    ("cuMemcpyAtoHAsync", 4),
    ("cuMemcpyBatchAsync_v2", 7),
    ("cuMemcpyBatchAsync", 8),
    ("cuMemcpyDtoDAsync", 3),
    ("cuMemcpyDtoHAsync", 3),
    ("cuMemcpyHtoAAsync", 4),
    ("cuMemcpyHtoDAsync", 3),
    ("cuMemcpyWithAttributesAsync", 4),
    ("cuMemsetD2D", 5),
];
