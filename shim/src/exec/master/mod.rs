//! Runs narrow launches and small copies as tasks of a resident kernel. `docs/internals/master.md` explains
//! the protocols.
//!
//! A thread's [`Submitter`] turns an operation into a task and queues it. With one stream at work, the
//! context's `dispatcher` launches a master in that stream; with several, they are `guests` of a
//! shared one. A kernel gets that far by way of `bodies`.

mod admission;
mod bodies;
mod carried;
mod context;
mod copies;
mod deferred;
mod dispatcher;
mod events;
mod guests;
mod kernel_cache;
mod lanes;
mod launches;
mod placement;
mod planes;
mod policy;
mod progress;
mod prospect;
mod queries;
mod reclaim;
mod residencies;
mod stopping;
mod submitter;
mod task;
mod tracing;
mod waiting;

use warpshim_common::{NativeReason, SealReason};

pub use context::Master;
pub use deferred::PoolBlock;
pub use prospect::{Prospect, Readiness};
pub use reclaim::reclaiming;
pub use residencies::await_drained_masters;
pub use stopping::{in_stops, stop_when_idle};
pub use submitter::Submitter;

use crate::driver::{SUCCESS, Status};
use crate::state::{Executor, Grant, Op, StreamId, Thread};

impl Master {
    #[inline(always)]
    pub fn submit(
        thread: &Thread,
        op: &Op,
        grant: &mut impl Grant,
    ) -> Result<Status, NativeReason> {
        grant.acquire(&[]);
        let submitter = Submitter::of(thread);
        match *op {
            Op::Launch(launch) => submitter.launch(launch),
            Op::Transfer(transfer) => submitter.transfer(transfer),
            Op::Rows { plane: Some(&(row, pitches)), .. } => submitter.transfer_rows(row, pitches),
            Op::Record { stream, event, flags: 0 } => submitter.record(event, stream),
            Op::Wait { stream, event, flags: 0 } => submitter.wait_for_event(stream, event),
            Op::Record { .. } | Op::Wait { .. } | Op::Rows { .. } | Op::Graph { .. } => {
                Err(NativeReason::Unsupported)
            }
        }
        .map(|()| SUCCESS)
    }
}

impl Executor for Master {
    fn flush(&self, thread: &Thread, reason: SealReason) {
        self.seal(thread, reason);
    }

    fn make_way(&self, stream: Option<StreamId>) {
        match stream {
            Some(stream) => self.keep_behind_starting(stream),
            None => self.await_all_starts(),
        }
    }
}

/// Builds the array on the heap, since a program's thread may have little stack.
fn boxed_array<T: Default, const N: usize>() -> Box<[T; N]> {
    let items: Box<[T]> = std::iter::repeat_with(T::default).take(N).collect();
    items.try_into().ok().expect("it has N items")
}
