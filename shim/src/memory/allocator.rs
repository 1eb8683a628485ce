//! Decides whether the driver or the heap serves an allocation, and frees what the heap served. The
//! thread is inside the safepoint throughout.

use warpshim_common::{PeerLevel, SealReason, settings};

use self::AllocationKind::*;
use super::capacity::spare_on;
use super::heap::Heap;
use super::plan::whole;
use super::swap::Swapper;
use super::{change, has_pending_frees, job, placed, reap_frees};
use crate::driver::{
    self, Backing, BlockProperties, Device, OUT_OF_MEMORY, Pointer, Pool, RawContext, RawStream,
    SUCCESS, Status, is_called_by_nccl,
};
use crate::state::allocations::{AllocationError, FULL};
use crate::state::{GRANULE, PlacedAllocation, Thread, Topology, process};
use crate::sync::poll_until;
use crate::tuning::memory::{PENDING_FREE_TIMEOUT, RETRY_PAUSES};

/// The size of a shadow allocation. An allocation that is no larger is left to the driver.
pub const SHADOW_BYTES: u64 = 512;

#[derive(Clone, Copy)]
pub struct PlacementRequest {
    pub bytes: u64,
    pub home: Device,
    /// The current context.
    pub context: RawContext,
    pub kind: AllocationKind,
}

#[derive(Clone, Copy)]
pub enum AllocationKind {
    /// Pitched or not.
    Plain,
    Managed,
    /// A pool that is not plain may be exportable, or have a size of its own.
    Ordered {
        stream: RawStream,
        pool: Pool,
        is_plain: bool,
    },
    /// Memory without an address, which the program will map itself.
    Physical(BlockProperties),
}

impl PlacementRequest {
    pub(super) fn ordered(&self) -> Option<(RawStream, Pool)> {
        if let Ordered { stream, pool, .. } = self.kind { Some((stream, pool)) } else { None }
    }

    pub(super) fn stream(&self) -> Option<RawStream> {
        self.ordered().map(|(stream, _)| stream)
    }

    /// PyTorch's cache holds no other kinds.
    pub fn may_be_retried(&self) -> bool {
        matches!(self.kind, Plain | Physical(_))
    }

    /// One handle cannot stand for memory in several tiers.
    pub(super) fn is_one_chunk(&self) -> bool {
        matches!(self.kind, Physical(_))
    }

    pub(super) fn is_striped(&self, gpu: &Topology) -> bool {
        !self.is_one_chunk() && gpu.stripes(self.bytes)
    }

    /// The context with which the allocation ends.
    pub(super) fn owner(&self) -> Option<RawContext> {
        matches!(self.kind, Plain).then_some(self.context)
    }

    /// What it takes of a GPU, unless it shares a slab.
    pub(super) fn region_bytes(&self) -> u64 {
        whole(self.bytes.saturating_add(GRANULE - 1))
    }

    /// The home GPU's topology, or `None` if only the driver can serve the request.
    fn admit(&self) -> Option<&'static Topology> {
        let (home, gpu) = (self.home, process().peers.topology(self.home)?);
        gpu.warn_of_gaps();
        (gpu.can_map && Thread::current().with_context(|it| it.device) == Some(home))
            .then_some(())?;
        placed().heap.lock().add_user(home);
        let is_ordinary = match self.kind {
            Plain => true,
            Managed => false,
            Ordered { is_plain, .. } => is_plain,
            Physical(properties) => {
                // The driver must never be given a handle of ours.
                process().mode.sees_all_work()
                    && self.bytes.is_multiple_of(GRANULE)
                    && Backing::on(home).can_stand_for(&properties)
            }
        };
        (is_ordinary && self.bytes > SHADOW_BYTES && !is_called_by_nccl()).then_some(gpu)
    }

    /// Whether the driver can serve it and leave the headroom free.
    fn fits_natively(&self) -> bool {
        self.ordered().is_some_and(|(_, pool)| pool.idle().is_ok_and(|idle| self.bytes <= idle))
            || self.bytes <= spare_on(self.home, self.context)
    }
}

/// Gives the allocation's address, or its handle. `native` asks the driver, within the job's limit.
///
/// It tries several times, because a GPU can seem full for a moment: while another process holds the last
/// of the headroom, while a job is in mid-move, or until the driver has freed what a killed job held.
pub fn allocate(
    request: &PlacementRequest,
    native: &mut dyn FnMut() -> Result<u64, AllocationError>,
) -> Result<u64, AllocationError> {
    let gpu = request.admit();
    let prefers_native = gpu.is_some_and(|it| !settings().swap && !request.is_striped(it));
    let mut pauses = RETRY_PAUSES.into_iter();
    loop {
        let pause = pauses.next();
        if prefers_native && request.fits_natively() {
            match native() {
                Err(AllocationError::OverLimit | FULL) => {}
                answer => return answer,
            }
        }
        // Otherwise an allocator would never empty its cache, and that would spill.
        if prefers_native && request.may_be_retried() && Thread::current().refuses_once() {
            return Err(AllocationError::RefusedOnce);
        }
        let (answer, may_pass) = match gpu.and_then(|gpu| place(request, gpu)) {
            // There was no room for the shadow allocation.
            Some(Err(OUT_OF_MEMORY)) if pause.is_some() => (Err(FULL), true),
            // What the driver alone could have given is not refused, even out of the headroom.
            Some(Err(OUT_OF_MEMORY)) | None => {
                let answer = native();
                let has_neighbours =
                    || Swapper::on(request.home).is_some_and(Swapper::has_neighbours);
                // Those may hold a part of the limit for a plan that they are about to give up.
                let has_siblings = || {
                    gpu.is_some()
                        && settings().peer != PeerLevel::Off
                        && job::has_siblings(request.home)
                };
                (
                    answer,
                    answer == Err(FULL) && has_neighbours()
                        || answer == Err(AllocationError::OverLimit) && has_siblings(),
                )
            }
            Some(answer) => (answer.map_err(AllocationError::Driver), false),
        };
        let Some(pause) = pause.filter(|_| may_pass) else { return answer };
        Thread::current().outside(SealReason::Memory, || std::thread::sleep(pause));
    }
}

/// `None` if no tier has the room.
fn place(request: &PlacementRequest, gpu: &Topology) -> Option<Result<u64, Status>> {
    let PlacementRequest { home, context, .. } = *request;
    let hand_out = |heap: &mut Heap, at| heap.hand_out(request, at).map_err(|it| it.status);
    change(|heap| heap.reuse(request).map(|at| hand_out(heap, at))).or_else(|| {
        let ways = if request.is_striped(gpu) { gpu.group.len() as u64 } else { 1 };
        let at_home = request.region_bytes().div_ceil(ways * GRANULE) * GRANULE;
        poll_until(PENDING_FREE_TIMEOUT, || {
            reap_frees();
            !has_pending_frees() || at_home <= spare_on(home, context)
        });
        let swapper = Swapper::start(home);
        let room = swapper.map(|it| it.room(context));
        let _first_in_queue = swapper.zip(room).and_then(|(swapper, room)| {
            let taken = whole(at_home.min(room).min(job::allowed(home)));
            // No job is made to move for an allocation that will be refused.
            let may_be_cut = settings().peer != PeerLevel::Off && !request.is_one_chunk();
            (taken == at_home || may_be_cut).then(|| swapper.request_room(context, taken))
        });
        change(|heap| heap.build(request, gpu, room).map(|at| hand_out(heap, at)))
    })
}

/// `None` leaves the address to the driver. A stream-ordered free names its stream.
#[inline]
pub fn free(address: u64, stream: Option<RawStream>) -> Option<Status> {
    let directory = &process().directory;
    directory.holding(address)?;
    // A graph can free only what a graph has allocated, and the driver says so.
    if stream.is_some_and(|it| it.is_capturing() == Ok(true)) {
        return None;
    }
    let allocation = directory.take(address)?;
    if let Err(error) = allocation.shadow.free(stream) {
        directory.insert(allocation);
        return Some(error.status);
    }
    match stream {
        Some(stream) => change(|heap| heap.release_after(stream, &allocation.range)),
        None => release(&allocation),
    }
    Some(SUCCESS)
}

/// Unmaps an allocation whose shadow is gone. It first waits for the owner's work, which the driver need
/// not have done to free something as small as the shadow.
pub fn release(allocation: &PlacedAllocation) {
    let drain = |owner: RawContext| -> driver::Result<()> {
        if !process().is_capturing() {
            return owner.synchronize();
        }
        // A wait would invalidate the capture. The free of a whole granule waits as the program's would.
        owner.while_current(|| Pointer::allocate(GRANULE as usize)?.free(None))?
    };
    let _ = allocation.owner.map(drain);
    change(|heap| heap.release(&allocation.range));
}
