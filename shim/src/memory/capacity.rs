//! How much each tier can take, and what the program is told of that.

use warpshim_common::{PeerLevel, settings, warn};
use warpshim_ledger::directory::gpu_name;
use warpshim_ledger::nvml::Nvml;

use super::heap::Heap;
use super::job::{self, job};
use super::plan::{Capacity, whole};
use super::swap::Swapper;
use super::{change, is_on, placed, reap_frees};
use crate::driver::{Device, RawContext, Room};
use crate::state::{GRANULE, Thread, Tier, Topology, process};
use crate::tuning::memory::{
    CHUNKS_PER_GPU, CONTEXT_BYTES, HEADROOM_PART, LARGE_GPU_BYTES, LARGEST_CHUNK_BYTES,
    LARGEST_HEADROOM_BYTES, STRIPED_PART,
};

impl Topology {
    /// What stays free for the driver: contexts, modules, stacks and shadow allocations.
    pub(super) fn headroom(&self) -> u64 {
        let least = if self.total > LARGE_GPU_BYTES { CONTEXT_BYTES } else { GRANULE };
        whole(self.total / HEADROOM_PART).clamp(least, LARGEST_HEADROOM_BYTES)
    }

    pub(super) fn chunk_bytes(&self) -> u64 {
        whole(self.total / CHUNKS_PER_GPU).clamp(GRANULE, LARGEST_CHUNK_BYTES)
    }

    /// Whether an allocation of this size is spread over the whole group.
    pub(super) fn stripes(&self, bytes: u64) -> bool {
        let least = (GRANULE * self.group.len() as u64).max(self.total / STRIPED_PART);
        settings().peer >= PeerLevel::Stripe && self.group.len() > 1 && bytes >= least
    }

    /// Says once what keeps this GPU from using all the others.
    pub(super) fn warn_of_gaps(&self) {
        let home = self.group[0].0;
        let missing = Device::all().filter(|it| !self.group.contains(it));
        let missing: Vec<_> = missing.map(|it| it.0.to_string()).collect();
        let lacks_peers = !missing.is_empty() && settings().peer != PeerLevel::Off;
        if (self.can_map && !lacks_peers) || placed().has_warned_of_gaps.set(()).is_err() {
            return;
        }
        if self.can_map {
            let missing = missing.join(", ");
            warn!(
                "GPU {home} has no peer access to GPU {missing}, so its memory does not go there"
            );
        } else {
            warn!("GPU {home} cannot map virtual memory, so its memory neither spills nor swaps");
        }
    }
}

/// What the GPU has free beyond its headroom and what is kept for others, in whole granules. `context` is on it.
pub fn spare_on(device: Device, context: RawContext) -> u64 {
    let headroom = process().peers.topology(device).map_or(u64::MAX, Topology::headroom);
    let kept = headroom.saturating_add(job().map_or(0, |job| job.kept_for_others(device)));
    whole(context.free_memory().unwrap_or(0).saturating_sub(kept))
}

/// A context in which to ask how much `device` has free for memory of `home`'s.
pub fn context_to_ask(home: Device, device: Device) -> Option<RawContext> {
    // A split needs a context of ours on each peer. Making it now keeps it out of the headroom.
    let may_be_programs = device == home || settings().peer != PeerLevel::Split;
    let programs = process().contexts.on(device).filter(|_| may_be_programs);
    programs.map(|it| it.handle).or_else(|| process().peers.context_on(device).ok())
}

impl Heap {
    /// What a tier can take of memory that belongs to `home`.
    pub fn capacity(&self, home: Device, tier: Tier) -> Capacity {
        let Tier::Gpu(device) = tier else {
            return Capacity { free: self.host.room(self.totals.on_host), allowed: u64::MAX };
        };
        let cuts_off = |user: &Device| user.reaches(home) && !user.reaches(device);
        let context = (!self.users.iter().any(cuts_off)).then(|| context_to_ask(home, device));
        let context = context.flatten().filter(|&it| process().peers.is_linked(home, device, it));
        let capacity = |it| Capacity { free: spare_on(device, it), allowed: job::allowed(device) };
        context.map(capacity).unwrap_or_default()
    }
}

/// The peers whose memory the program is told of. The host's is left out, since servers size their
/// caches from the answer.
struct PooledPeers {
    peers: Vec<Device>,
    /// The GPUs of the group on which the job's ranks work. Each is told of an equal part of the others.
    homes: u64,
}

impl PooledPeers {
    fn of(device: Device) -> Option<Self> {
        let gpu = is_on().then(|| process().peers.topology(device))?.filter(|it| it.can_map)?;
        let (job, peers) =
            (job()?, gpu.group[1..].iter().filter(|_| settings().peer != PeerLevel::Off));
        let (taken, peers): (Vec<_>, Vec<_>) = peers.partition(|&&it| job.is_siblings_home(it));
        Some(Self { peers, homes: taken.len() as u64 + 1 })
    }

    fn part_of(&self, amount: impl FnMut(Device) -> u64) -> u64 {
        self.peers.iter().copied().map(amount).fold(0, u64::saturating_add) / self.homes
    }

    fn total_with(&self, own: u64) -> u64 {
        let total = |peer| Some(job()?.total(peer, process().peers.topology(peer)?.total));
        own.saturating_add(self.part_of(|peer| total(peer).unwrap_or(0)))
    }
}

/// What a peer could take, if that can be told without making a context there.
fn room_by_nvml(peer: Device) -> Option<u64> {
    let is_untouched =
        !process().peers.has_context_on(peer) && process().contexts.on(peer).is_none();
    let nvml = is_untouched.then(|| placed().nvml.get_or_init(Nvml::start).as_ref())??;
    let (free, gpu) =
        (nvml.gpu(&gpu_name(peer.uuid().ok()?))?.free_bytes()?, process().peers.topology(peer)?);
    let context = if gpu.total > LARGE_GPU_BYTES { CONTEXT_BYTES } else { 0 };
    Some(whole(free.saturating_sub(gpu.headroom() + context).min(job::allowed(peer))))
}

/// What the program is told of the current GPU, on which the job has `own`.
pub fn reported_room(device: Device, own: Room) -> Room {
    let Some(pooled) = PooledPeers::of(device) else { return own };
    let Some(context) = Thread::current().with_context(|it| it.handle) else { return own };
    reap_frees();
    change(|heap| heap.add_user(device));
    let room_on = |gpu| {
        let Capacity { free, allowed } = change(|heap| heap.capacity(device, Tier::Gpu(gpu)));
        whole(free.min(allowed))
    };
    let after_swap = Swapper::start(device).map(|it| it.room(context).min(job::allowed(device)));
    let on_peers =
        whole(pooled.part_of(|peer| room_by_nvml(peer).unwrap_or_else(|| room_on(peer))));
    let free = match after_swap.unwrap_or_else(|| room_on(device)) + on_peers {
        // What is too small for a chunk is still the driver's to give.
        ..=GRANULE => own.free.min(spare_on(device, context)),
        // The first shadow allocation may take a granule.
        room => room - GRANULE,
    };
    Room { free, total: pooled.total_with(own.total) }
}

/// The same for the total alone.
pub fn reported_total(device: Device, own: u64) -> u64 {
    PooledPeers::of(device).map_or(own, |it| it.total_with(own))
}
