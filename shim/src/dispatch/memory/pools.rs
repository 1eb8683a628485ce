//! Stream-ordered allocation, and its pools.

use super::{counted, exposure, placement, reclaiming, status_of};
use crate::dispatch::{before_queueing, queue::drain_stream};
use crate::driver::{self, Device, OUT_OF_MEMORY, Pool, RawContext, RawStream, SUCCESS, Status};
use crate::exec::master::{PoolBlock, Submitter};
use crate::memory::{self, AllocationKind, PlacementRequest};
pub use crate::share::limits::pools::FoundPool;
use crate::share::limits::pools::{self, PoolRequest};
use crate::share::limits::{self, graphs, plain};
use crate::state::{Ending, Thread, process};

/// Without a pool, the current one of the stream's GPU is meant. `made` reads the driver's answer, and
/// `give` writes the address that the program gets.
pub fn allocate(
    bytes: u64,
    pool: Option<Pool>,
    stream: RawStream,
    forward: impl Fn() -> Status,
    made: impl Fn() -> u64,
    give: impl FnOnce(u64),
) -> Status {
    if let Some(failure) = drain_stream(Thread::current(), stream) {
        return failure;
    }
    let submitter = Submitter::of(Thread::current());
    if let Some(address) = submitter.reuse_freed(stream, bytes, pool) {
        give(address);
        return SUCCESS;
    }
    counted(&forward, || {
        // The pool may reuse what another GPU's stream has yet to free.
        before_queueing(Some(stream), Ending::AfterPeers);
        let is_captured = stream.is_capturing().ok()?;
        let device = match pool {
            Some(pool) => pools::device_of(pool)?,
            None => stream.device().ok()?,
        };
        if is_captured {
            return Some(graphs::add_allocation(device, bytes, &forward));
        }
        let pool = pool.or_else(|| device.current_pool().ok())?;
        let native = || {
            let request = PoolRequest { pool, device, bytes, stream };
            let lacking = || bytes.saturating_sub(pool.idle().unwrap_or(0));
            let pooled = request.allocate(|| reclaiming(Some(device), lacking, &forward), &made);
            pooled.unwrap_or_else(|| {
                request.substitute(|call| reclaiming(Some(device), || bytes, call))
            })
        };
        let is_plain = memory::is_on() && pools::is_plain(pool);
        let kind = AllocationKind::Ordered { stream, pool, is_plain };
        let context = RawContext::current().unwrap_or_default();
        let request = PlacementRequest { bytes, home: device, context, kind };
        let address = placement::allocate(&request, native);
        if address.is_ok() && !memory::is_on() {
            submitter.queued_without_effects(stream);
        }
        Some(status_of(address.map(give), device, bytes))
    })
}

pub fn free(address: u64, stream: RawStream, forward: impl Fn() -> Status) -> Status {
    let find = || {
        // Placement has records of its own, which would have to follow.
        let (pool, record) = pools::private_allocation(address).filter(|_| !memory::is_on())?;
        Some(PoolBlock {
            address,
            bytes: record.bytes,
            pool,
            device: record.device,
            free: free_late,
        })
    };
    if let Some(failure) = drain_stream(Thread::current(), stream) {
        return failure;
    }
    if Submitter::of(Thread::current()).keep_freed(stream, find) {
        return SUCCESS;
    }
    super::free(address, Some(stream), forward)
}

/// It fails only where the context has failed, and then so does all later work.
fn free_late(address: u64, stream: RawStream) {
    // SAFETY: the program has freed the block, and the driver has yet to hear of that.
    plain::free(address, Some(stream), || driver::status_of(unsafe { stream.free(address) }));
    process().addresses.may_have_changed();
}

/// For a call that opens the pool's memory to `users`.
pub fn open_to(pool: Pool, users: Vec<Device>, forward: impl FnOnce() -> Status) -> Status {
    if pools::may_open_to(pool, &users) {
        exposure::open_to(forward, || users)
    } else {
        OUT_OF_MEMORY
    }
}

/// For each call that gives the program a pool. `found` says which, if it is on a GPU.
pub fn find(forward: impl Fn() -> Status, found: impl FnOnce() -> Option<FoundPool>) -> Status {
    counted(&forward, || {
        let status = forward();
        (status == SUCCESS).then(found).flatten().into_iter().for_each(pools::found);
        Some(status)
    })
}

pub fn destroy(pool: Pool, forward: impl Fn() -> Status) -> Status {
    counted(&forward, || Some(pools::destroy(pool, &forward)))
}

/// For a call that gives back memory of a pool's or of graphs'.
pub fn trim(forward: impl Fn() -> Status) -> Status {
    counted(&forward, || Some(forward()).inspect(|_| limits::recount()))
}

/// A wait that has ended may have ended stream-ordered frees.
#[inline]
pub fn after_wait() {
    placement::after_wait();
    limits::after_wait();
}
