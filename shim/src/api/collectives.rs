//! NCCL's calls, which are hooked only while `WARPSHIM_COLLECTIVES` is on.

use std::cell::Cell;
use std::ffi::{c_int, c_uint, c_void};
use std::ptr;

use crate::api::{guarded, hooks};
use crate::collective::{self, CommInit, NcclCall, nesting};
use crate::driver::nccl::{
    Buffers, Comm, Config, DataType, INTERNAL_ERROR, NcclFunc, RedOp, UniqueId,
};
use crate::driver::{RawStream, SUCCESS, Status};

const SHRINK_ABORT: c_int = 1;

hooks! {
    fn ncclAllGather(call; input: u64, output: u64, count: usize, kind: DataType, comm: Comm, stream: RawStream) {
        issue(NcclFunc::AllGather, Buffers { input, output, count, kind }, comm, stream, call.forward)
    }

    fn ncclAllReduce(
        call; input: u64, output: u64, count: usize, kind: DataType, op: RedOp, comm: Comm, stream: RawStream,
    ) {
        issue(NcclFunc::AllReduce(op), Buffers { input, output, count, kind }, comm, stream, call.forward)
    }

    fn ncclAlltoAll(call; input: u64, output: u64, count: usize, kind: DataType, comm: Comm, stream: RawStream) {
        issue(NcclFunc::AlltoAll, Buffers { input, output, count, kind }, comm, stream, call.forward)
    }

    fn ncclBcast(call; input: u64, count: usize, kind: DataType, root: c_int, comm: Comm, stream: RawStream) {
        issue(NcclFunc::Broadcast(root), Buffers { input, output: input, count, kind }, comm, stream, call.forward)
    }

    fn ncclBroadcast(
        call; input: u64, output: u64, count: usize, kind: DataType, root: c_int, comm: Comm, stream: RawStream,
    ) {
        issue(NcclFunc::Broadcast(root), Buffers { input, output, count, kind }, comm, stream, call.forward)
    }

    fn ncclGather(
        call; input: u64, output: u64, count: usize, kind: DataType, root: c_int, comm: Comm, stream: RawStream,
    ) {
        issue(NcclFunc::Gather(root), Buffers { input, output, count, kind }, comm, stream, call.forward)
    }

    fn ncclReduce(
        call; input: u64, output: u64, count: usize, kind: DataType, op: RedOp, root: c_int, comm: Comm,
        stream: RawStream,
    ) {
        issue(NcclFunc::Reduce(op, root), Buffers { input, output, count, kind }, comm, stream, call.forward)
    }

    fn ncclReduceScatter(
        call; input: u64, output: u64, count: usize, kind: DataType, op: RedOp, comm: Comm, stream: RawStream,
    ) {
        issue(NcclFunc::ReduceScatter(op), Buffers { input, output, count, kind }, comm, stream, call.forward)
    }

    fn ncclScatter(
        call; input: u64, output: u64, count: usize, kind: DataType, root: c_int, comm: Comm, stream: RawStream,
    ) {
        issue(NcclFunc::Scatter(root), Buffers { input, output, count, kind }, comm, stream, call.forward)
    }

    fn ncclSend(call; input: u64, count: usize, kind: DataType, peer: c_int, comm: Comm, stream: RawStream) {
        issue(NcclFunc::Send(peer), Buffers { input, output: input, count, kind }, comm, stream, call.forward)
    }

    fn ncclRecv(call; input: u64, count: usize, kind: DataType, peer: c_int, comm: Comm, stream: RawStream) {
        issue(NcclFunc::Recv(peer), Buffers { input, output: input, count, kind }, comm, stream, call.forward)
    }

    fn ncclGroupStart(call) {
        outermost(call.forward, collective::start_group)
    }

    fn ncclGroupEnd(call) {
        outermost(call.forward, collective::end_group)
    }

    fn ncclGroupSimulateEnd(call; estimate: *mut c_void) {
        outermost(call.forward, collective::simulate_group)
    }

    fn ncclRedOpDestroy(call; op: RedOp, comm: Comm) {
        outermost(call.forward, |forward| collective::destroy_operation(op, comm, forward))
    }

    fn ncclCommInitRank(call; handles: *mut Comm, ranks: c_int, id: UniqueId, rank: c_int) {
        create(CommInit { handles, count: 1, config: ptr::null(), parent: None }, |_| call.forward())
    }

    fn ncclCommInitRankConfig(
        call; handles: *mut Comm, ranks: c_int, id: UniqueId, rank: c_int, config: *const Config,
    ) {
        create(CommInit { handles, count: 1, config, parent: None }, |_| call.forward())
    }

    fn ncclCommInitRankScalable(
        call; handles: *mut Comm, ranks: c_int, rank: c_int, id_count: c_int, ids: *const UniqueId,
        config: *const Config,
    ) {
        create(CommInit { handles, count: 1, config, parent: None }, |_| call.forward())
    }

    fn ncclCommInitAll(call; handles: *mut Comm, count: c_int, devices: *const c_int) {
        create(CommInit { handles, count: count.max(0) as usize, config: ptr::null(), parent: None }, |_| call.forward())
    }

    fn ncclCommSplit(
        _call; parent: Comm, colour: c_int, key: c_int, handles: *mut Comm, config: *const Config,
    ) {
        let split = |handles| forward_with::<API>(parent, colour, key, handles, config);
        create(CommInit { handles, count: 1, config, parent: Some(parent) }, split)
    }

    fn ncclCommShrink(
        _call; parent: Comm, excluded: *const c_int, excluded_count: c_int, handles: *mut Comm,
        config: *const Config, flags: c_int,
    ) {
        let shrink = |handles| {
            let forward = || forward_with::<API>(parent, excluded, excluded_count, handles, config, flags);
            if flags & SHRINK_ABORT == 0 { forward() } else { collective::interrupt(parent, forward) }
        };
        create(CommInit { handles, count: 1, config, parent: Some(parent) }, shrink)
    }

    fn ncclCommFinalize(call; comm: Comm) {
        outermost(call.forward, |forward| collective::finalize(comm, forward))
    }

    fn ncclCommDestroy(call; comm: Comm) {
        outermost(call.forward, |forward| collective::destroy(comm, forward))
    }

    fn ncclCommAbort(call; comm: Comm) {
        outermost(call.forward, |forward| collective::abort(comm, forward))
    }

    fn ncclCommRevoke(call; comm: Comm, flags: c_int) {
        outermost(call.forward, |forward| collective::interrupt(comm, forward))
    }

    fn ncclCommSuspend(call; comm: Comm, flags: c_int) {
        outermost(call.forward, |forward| collective::suspend(comm, forward))
    }

    fn ncclPutSignal(
        call; input: u64, count: usize, kind: DataType, peer: c_int, window: *mut c_void, offset: usize,
        signal: c_int, context: c_int, flags: c_uint, comm: Comm, stream: RawStream,
    ) {
        outermost(call.forward, |forward| collective::issue_one_sided(comm, stream, forward))
    }

    fn ncclSignal(call; peer: c_int, signal: c_int, context: c_int, flags: c_uint, comm: Comm, stream: RawStream) {
        outermost(call.forward, |forward| collective::issue_one_sided(comm, stream, forward))
    }

    fn ncclWaitSignal(call; count: c_int, signals: *mut c_void, comm: Comm, stream: RawStream) {
        outermost(call.forward, |forward| collective::issue_one_sided(comm, stream, forward))
    }

    /// A watchdog polls this, and it queues no work, so it seals nothing.
    fn ncclCommGetAsyncError(call; comm: Comm, error: Option<&'static Cell<Status>>) {
        let Some(error) = error.filter(|_| !nesting::is_inside()) else { return call.forward() };
        let ask = || Some(call.forward()).filter(|&it| it != SUCCESS).map_or(Ok(error.get()), Err);
        collective::async_error(comm, ask).map(|it| error.set(it)).err().unwrap_or(SUCCESS)
    }
}

/// Serves a call of the program's. NCCL also calls its own exports, and those calls pass through.
fn outermost<Forward: FnOnce() -> Status>(
    forward: Forward,
    serve: impl FnOnce(Forward) -> Status,
) -> Status {
    let is_outermost = nesting::enter();
    let status = guarded(|| if is_outermost { serve(forward) } else { forward() });
    nesting::leave();
    status.unwrap_or(INTERNAL_ERROR)
}

fn issue(
    func: NcclFunc,
    buffers: Buffers,
    comm: Comm,
    stream: RawStream,
    forward: impl FnOnce() -> Status,
) -> Status {
    outermost(forward, |forward| {
        collective::issue(NcclCall { func, buffers, comm, stream }, forward)
    })
}

fn create(init: CommInit, forward: impl Fn(*mut Comm) -> Status) -> Status {
    let handles = init.handles;
    // SAFETY: each hook above describes its own call.
    outermost(|| forward(handles), |_| unsafe { collective::create(init, &forward) })
}
