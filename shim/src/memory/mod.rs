//! Memory that lies on several GPUs and the host under one flat address, and that can move.
//! `docs/internals/peer-memory.md` explains what the program sees.
//!
//! A placed allocation lies in a region of addresses, which is backed by chunks. The heap holds the
//! regions, and the process's directory leads from an address to its allocation.

mod allocator;
mod build;
mod capacity;
mod cards;
mod ceiling;
pub mod copies;
mod heap;
mod homing;
mod host;
pub mod ipc;
mod job;
mod migration;
mod pending_frees;
pub mod physical;
mod plan;
mod region;
mod slab;
pub mod swap;
mod totals;

use std::sync::atomic::AtomicBool;

use once_cell::sync::OnceCell;
use warpshim_common::{MemoryReport, PeerLevel, settings};
use warpshim_ledger::nvml::Nvml;

pub use allocator::{AllocationKind, PlacementRequest, allocate, free, release};
pub use capacity::{reported_room, reported_total};
pub use cards::may_have_given_to_card;
pub use ceiling::spare as spare_on_host;
pub use job::JobSharing;
pub use pending_frees::{has_pending_frees, reap_frees};

use crate::driver::{Device, RawContext};
use crate::state::{Tier, part, process};
use crate::sync::{Mutex, poll_for, rank};
use crate::tuning::memory::EXIT_TIMEOUT;
use heap::Heap;
use region::Chunk;

/// The part of the process that owns placed memory.
#[derive(Default)]
struct PlacedMemory {
    /// Set once the settings let the library place memory. Without it, the heap holds only imports.
    job: OnceCell<&'static dyn JobSharing>,
    /// Held across driver calls, but never while waiting for the program's work or for another job.
    heap: Mutex<Heap, rank::PlacedHeap>,
    /// Keeps the heap's lock off the path of a wait. It is written under that lock, and guards no data.
    has_pending_frees: AtomicBool,
    /// The same for calls about the program's own mappings. The program orders those after the creation.
    has_program_blocks: AtomicBool,
    swappers: swap::Swappers,
    handles: Mutex<ipc::IpcHandles, rank::IpcHandles>,
    /// Set when the user has been told that some GPUs cannot be used.
    has_warned_of_gaps: OnceCell<()>,
    nvml: OnceCell<Option<Nvml>>,
    /// Set once the thread that brings spilled memory home has been started.
    is_homing: OnceCell<()>,
}

fn placed() -> &'static PlacedMemory {
    part()
}

/// Whether the settings let the library place memory.
#[inline]
pub fn is_wanted() -> bool {
    settings().peer != PeerLevel::Off || settings().swap
}

/// After `cuInit`.
pub fn start(job: &'static dyn JobSharing) {
    if is_wanted() {
        placed().job.get_or_init(|| job);
    }
}

#[inline]
pub fn is_on() -> bool {
    is_wanted() && placed().job.get().is_some()
}

/// At exit, which may have interrupted the heap's holder. Taking the lock waits out our threads' driver
/// calls, and whichever takes it next sees that the process is exiting.
pub fn finish() -> MemoryReport {
    let read = |_| placed().heap.try_lock().map(|heap| heap.counters);
    poll_for(EXIT_TIMEOUT, read).unwrap_or_default()
}

/// Changes the heap, and tells other jobs what could move now. The thread is inside the safepoint.
fn change<T>(change: impl FnOnce(&mut Heap) -> T) -> T {
    let mut heap = placed().heap.lock();
    let result = change(&mut heap);
    swap::publish_totals(&heap);
    if heap.totals.spilled > 0 {
        placed().is_homing.get_or_init(homing::start);
    }
    result
}

/// What counts against the job's limit on the GPU, and lies elsewhere.
pub fn counted_but_elsewhere(device: Device) -> u64 {
    let heap = placed().heap.lock();
    let own = heap.regions().filter(|it| it.home == device).flat_map(|it| &it.chunks);
    let is_counted = |chunk: &&Chunk| [Tier::Gpu(device), Tier::Host].contains(&chunk.belongs);
    own.filter(is_counted).filter(|it| it.memory.tier != Tier::Gpu(device)).map(Chunk::bytes).sum()
}

/// The memory around the address stays where it lies until it is freed.
pub fn pin(address: u64) {
    change(|heap| heap.pin(address));
}

/// From here on those GPUs may use all placed memory, as far as their links allow.
pub fn open_to(users: &[Device]) {
    change(|heap| users.iter().for_each(|&user| heap.add_user(user)));
}

/// Frees what the driver would have freed with each context, on its GPU, for which `has_ended` holds.
pub fn contexts_ended(has_ended: impl Fn(RawContext, Device) -> bool) {
    if is_on() || !process().directory.is_empty() {
        change(|heap| heap.end_contexts(has_ended));
    }
}
