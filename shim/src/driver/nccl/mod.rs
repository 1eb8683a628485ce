//! NCCL's functions that the shim calls on its own account, or later than the program did.

mod config;

use std::ffi::c_int;
use std::time::Duration;
use std::{ptr, thread};

use bytemuck::{Pod, Zeroable};

pub use config::{CommOptions, Config, forbids_peer_access};

use super::linker::Address;
use super::{Api, Device, Error, RawStream, Result, SUCCESS, Status};

pub const UNHANDLED_CUDA_ERROR: Status = 1;
pub const INTERNAL_ERROR: Status = 3;
pub const INVALID_ARGUMENT: Status = 4;
pub const INVALID_USAGE: Status = 5;
pub const REMOTE_ERROR: Status = 6;
pub const IN_PROGRESS: Status = 7;

// Releases, as `ncclGetVersion` gives them.
/// Before it, a rank writes into the buffers of others in its process, which our mappings do not allow. Before
/// 2.22 no other thread may abort it either.
pub const OLDEST_ACCEPTED: c_int = 22300;
pub const SORTS_COMMUNICATORS: c_int = 22600;
/// Before it, a non-blocking call's thread uses its caller's state, so that may make no other call.
pub const GROUPS_HAVE_OWN_JOBS: c_int = 22700;
/// The first whose source has not been read for what replacing its calls assumes.
pub const FIRST_UNREAD: c_int = 23100;

/// A non-blocking call mostly ends within microseconds. One that takes this many polls is waiting for a peer.
const QUICK_POLLS: u32 = 10_000;
const SLOW_POLL: Duration = Duration::from_millis(1);

/// An `ncclUniqueId`, which is passed by value.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct UniqueId([u8; 128]);

/// An `ncclComm_t`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub struct Comm(pub usize);

/// An `ncclDataType_t`. It stays an integer, since a newer NCCL has newer ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct DataType(pub c_int);

/// An `ncclRedOp_t`. Above the built-in ones lie the handles of those that a program makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct RedOp(pub c_int);

impl DataType {
    pub const UINT8: Self = Self(1);
    pub const FLOAT32: Self = Self(7);
    pub const FLOAT64: Self = Self(8);

    pub fn bytes(self) -> Option<usize> {
        [1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1].get(self.0 as usize).copied()
    }
}

impl RedOp {
    pub const SUM: Self = Self(0);
    pub const MAX: Self = Self(2);
}

/// What the calls that move data have in common. A call that has one buffer uses `input` for it.
#[derive(Clone, Copy, Debug)]
pub struct Buffers {
    pub input: u64,
    pub output: u64,
    pub count: usize,
    pub kind: DataType,
}

impl Buffers {
    pub fn bytes_at(address: u64, count: usize) -> Self {
        Self { input: address, output: address, count, kind: DataType::UINT8 }
    }
}

/// A call that moves data. Each integer is a root or a peer.
#[derive(Clone, Copy, Debug)]
pub enum NcclFunc {
    AllGather,
    AllReduce(RedOp),
    AlltoAll,
    Broadcast(c_int),
    Gather(c_int),
    Reduce(RedOp, c_int),
    ReduceScatter(RedOp),
    Scatter(c_int),
    Send(c_int),
    Recv(c_int),
}

/// Calls NCCL's own definition, past our export. The arguments' types must be those in nccl.h.
macro_rules! call {
    ($name:ident($($argument:expr => $type:ty),*)) => {{
        type Real = unsafe extern "C" fn($($type),*) -> Status;
        let status = Api::$name.address().map_or(INTERNAL_ERROR, |address| {
            // SAFETY: this is the signature in nccl.h. Handles are valid, pointers are to live
            // locals, and only the GPU touches buffers.
            unsafe { std::mem::transmute::<Address, Real>(address)($($argument),*) }
        });
        if status == SUCCESS { Ok(()) } else { Err(Error { api: Api::$name, status }) }
    }};
}

/// Makes `calls` as one group, which ends even if one of them fails.
pub fn group(calls: impl FnOnce() -> Result<()>) -> Result<()> {
    call!(ncclGroupStart())?;
    let issued = calls();
    issued.and(call!(ncclGroupEnd()))
}

/// While a call is in progress, asks for its `state` again.
pub fn awaiting(mut outcome: Result<()>, state: impl Fn() -> Result<()>) -> Result<()> {
    let mut polls = 0..QUICK_POLLS;
    while outcome
        .is_err_and(|it| it.status == IN_PROGRESS && it.api.library() == super::Library::Nccl)
    {
        if polls.next().is_some() {
            thread::yield_now()
        } else {
            thread::sleep(SLOW_POLL)
        }
        outcome = state();
    }
    outcome
}

/// Zero without NCCL.
pub fn version() -> c_int {
    let mut version = 0;
    call!(ncclGetVersion(&raw mut version => *mut c_int)).map_or(0, |()| version)
}

impl UniqueId {
    pub const NONE: Self = Self([0; 128]);

    pub fn new() -> Result<Self> {
        let mut id = Self::NONE;
        call!(ncclGetUniqueId(&raw mut id => *mut UniqueId)).map(|()| id)
    }
}

impl Comm {
    pub const NONE: Self = Self(0);

    pub fn ranks(self) -> Result<usize> {
        let mut count = 0;
        call!(ncclCommCount(self => Comm, &raw mut count => *mut c_int)).map(|()| count as usize)
    }

    pub fn rank(self) -> Result<usize> {
        let mut rank = 0;
        call!(ncclCommUserRank(self => Comm, &raw mut rank => *mut c_int)).map(|()| rank as usize)
    }

    pub fn device(self) -> Result<Device> {
        let mut device = Device(0);
        call!(ncclCommCuDevice(self => Comm, &raw mut device => *mut Device)).map(|()| device)
    }

    /// An error that NCCL's own threads have met, or that a call is in progress.
    pub fn state(self) -> Result<()> {
        let mut status = SUCCESS;
        call!(ncclCommGetAsyncError(self => Comm, &raw mut status => *mut Status))?;
        if status == SUCCESS {
            Ok(())
        } else {
            Err(Error { api: Api::ncclCommGetAsyncError, status })
        }
    }

    /// Only the former.
    pub fn check(self) -> Result<()> {
        self.state().or_else(|cause| if cause.status == IN_PROGRESS { Ok(()) } else { Err(cause) })
    }

    /// Makes a communicator on the current GPU, and waits for that.
    pub fn join(id: UniqueId, rank: usize, ranks: usize, options: &CommOptions) -> Result<Self> {
        let (mut comm, config) = (Self::NONE, options.for_duplicate());
        let started = call!(ncclCommInitRankConfig(
            &raw mut comm => *mut Comm, ranks as c_int => c_int, id => UniqueId, rank as c_int => c_int,
            &raw const config => *const Config
        ));
        awaiting(started, || comm.state()).map(|()| comm)
    }

    /// Waits for every rank, outside any stream. It is a split that makes nothing.
    pub fn meet(self) -> Result<()> {
        const NO_COLOUR: c_int = -1;
        // A thread of NCCL's may write it at any later time.
        let none = Box::into_raw(Box::new(Self::NONE));
        call!(ncclCommSplit(
            self => Comm, NO_COLOUR => c_int, 0 => c_int, none => *mut Comm, ptr::null() => *const Config
        ))
    }

    pub fn destroy(self) -> Result<()> {
        call!(ncclCommDestroy(self => Comm))
    }

    pub fn abort(self) -> Result<()> {
        call!(ncclCommAbort(self => Comm))
    }

    pub fn destroy_operation(self, operation: RedOp) -> Result<()> {
        call!(ncclRedOpDestroy(operation => RedOp, self => Comm))
    }

    pub fn issue(self, func: NcclFunc, buffers: Buffers, stream: RawStream) -> Result<()> {
        let Buffers { input, output, count, kind } = buffers;
        macro_rules! issue {
            ($name:ident($($buffer:ident),+ $(; $($more:ident: $type:ty),+)?)) => {
                call!($name(
                    $($buffer => u64,)+ count => usize, kind => DataType, $($($more => $type,)+)?
                    self => Comm, stream => RawStream
                ))
            };
        }
        match func {
            NcclFunc::AllGather => issue!(ncclAllGather(input, output)),
            NcclFunc::AllReduce(op) => issue!(ncclAllReduce(input, output; op: RedOp)),
            NcclFunc::AlltoAll => issue!(ncclAlltoAll(input, output)),
            NcclFunc::Broadcast(root) => issue!(ncclBroadcast(input, output; root: c_int)),
            NcclFunc::Gather(root) => issue!(ncclGather(input, output; root: c_int)),
            NcclFunc::Reduce(op, root) => issue!(ncclReduce(input, output; op: RedOp, root: c_int)),
            NcclFunc::ReduceScatter(op) => issue!(ncclReduceScatter(input, output; op: RedOp)),
            NcclFunc::Scatter(root) => issue!(ncclScatter(input, output; root: c_int)),
            NcclFunc::Send(peer) => issue!(ncclSend(input; peer: c_int)),
            NcclFunc::Recv(peer) => issue!(ncclRecv(input; peer: c_int)),
        }
    }
}

/// What an NCCL function returns for this result, which may be the driver's.
pub fn status_of(result: Result<()>) -> Status {
    match result {
        Ok(()) => SUCCESS,
        Err(error) if error.api.library() == super::Library::Nccl => error.status,
        Err(_) => UNHANDLED_CUDA_ERROR,
    }
}
