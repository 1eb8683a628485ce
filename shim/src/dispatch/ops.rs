//! What particular operations need around [`dispatch`].

use warpshim_common::{NativeReason, SealReason, WholeReason};

use super::memory::placement;
use super::{carefully, dispatch};
use crate::driver::{ExecutableGraph, INVALID_VALUE, RawStream, Rows, SUCCESS, Status};
use crate::exec::{self, master::Submitter, split};
use crate::memory::copies;
use crate::state::{Flag, Op, Pitches, Thread, Transfer};

/// For a launch that is not even described.
pub fn launch_invalid(forward: impl FnOnce() -> Status) -> Status {
    let thread = Thread::current();
    thread.counters.native(NativeReason::Invalid).count();
    if thread.process.has(Flag::Split) {
        thread.counters.whole(WholeReason::Invalid).count();
    }
    carefully(SealReason::Launch, forward)
}

pub fn launch_graph(
    graph: ExecutableGraph,
    stream: RawStream,
    forward: impl Fn() -> Status,
) -> Status {
    let thread = Thread::current();
    placement::notice_context(thread);
    let launch = || {
        split::before_graph(thread);
        exec::graphs::launch_whole(thread, graph, stream, || {
            super::memory::graphs::launch(graph, stream, &forward)
        })
    };
    let status = dispatch(&Op::Graph { stream, graph }, launch);
    // Its nodes may allocate and free.
    thread.process.addresses.may_have_changed();
    status
}

#[inline]
pub fn transfer(transfer: &Transfer, forward: impl Fn() -> Status) -> Status {
    let thread = Thread::current();
    if copies::overruns(thread, transfer) {
        thread.counters.copies.count(false);
        return INVALID_VALUE;
    }
    placement::notice_context(thread);
    let status = dispatch(&Op::Transfer(transfer), || match forward() {
        INVALID_VALUE => copies::copy_again(transfer),
        status => status,
    });
    if transfer.is_blocking && status == SUCCESS {
        thread.alarm.note_wait();
        Submitter::of(thread).after_blocking_copy(transfer.stream);
    }
    status
}

/// `rows` is the program's description of a copy, and `plane` is as in [`Op::Rows`].
pub fn transfer_rows<const DIMENSIONS: usize, const AROUND: usize>(
    rows: Option<&Rows<DIMENSIONS, AROUND>>,
    plane: Option<&(Transfer, Pitches)>,
    stream: RawStream,
    is_blocking: bool,
    forward: impl Fn() -> Status,
) -> Status {
    let thread = Thread::current();
    placement::notice_context(thread);
    let status = dispatch(&Op::Rows { stream, dimensions: DIMENSIONS, is_blocking, plane }, || {
        match (forward(), rows) {
            (INVALID_VALUE, Some(rows)) => copies::copy_rows_again(rows, stream, is_blocking),
            (status, _) => status,
        }
    });
    let submitter = Submitter::of(thread);
    submitter.after_rows(status == SUCCESS);
    if is_blocking && status == SUCCESS {
        submitter.after_blocking_copy(stream);
    }
    status
}
