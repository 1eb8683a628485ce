//! All the regions that the library has mapped in this process.

use std::collections::BTreeMap;
use std::mem;
use std::ops::Range;

use warpshim_common::{MemoryReport, warn};

use super::cards::may_have_given_to_card;
use super::host::HostMemory;
use super::pending_frees::PendingFree;
use super::physical::ProgramBlock;
use super::region::{ChunkMemory, Region};
use super::slab;
use super::totals::Totals;
use crate::driver::{Device, RawContext};
use crate::state::{Tier, process};

#[derive(Default)]
pub struct Heap {
    /// By their first address. Only this file changes them, so that the totals stay true.
    regions: BTreeMap<u64, Region>,
    pub totals: Totals,
    /// Where the program has mapped regions itself. By their start, each with its end and its handle.
    pub program_mappings: BTreeMap<u64, (u64, u64)>,
    pub program_blocks_made: u64,
    pub pending_frees: Vec<PendingFree>,
    pub host: HostMemory,
    /// The GPUs on which the program has allocated or enabled peer access.
    pub users: Vec<Device>,
    pub counters: MemoryReport,
    /// A network card may have any of the memory, so all is pinned, now and later.
    pub is_exposed: bool,
    has_warned: bool,
}

impl Heap {
    pub fn regions(&self) -> impl Iterator<Item = &Region> {
        self.regions.values()
    }

    pub fn region_holding(&self, address: u64) -> Option<&Region> {
        let (_, region) = self.regions.range(..=address).next_back()?;
        region.addresses.range.contains(&address).then_some(region)
    }

    pub fn program_block_mut(&mut self, start: u64) -> Option<&mut ProgramBlock> {
        self.regions.get_mut(&start)?.program_block.as_mut()
    }

    /// From here on the GPU's kernels and copies may use every region, as far as links allow.
    pub fn add_user(&mut self, device: Device) {
        if self.users.contains(&device) {
            return;
        }
        self.users.push(device);
        let is_cut_off = |region: &&Region| !region.open_to(device) && device.reaches(region.home);
        let cut_off = self.regions().filter(is_cut_off).count();
        process().addresses.may_have_changed();
        if cut_off > 0 && !mem::replace(&mut self.has_warned, true) {
            warn!("GPU {} cannot reach some memory that has gone to another's peers", device.0);
        }
    }

    pub fn insert(&mut self, region: Region) {
        self.totals.add(&region, &region.chunks);
        self.regions.insert(region.start(), region);
        self.after_change();
    }

    /// Takes `footprint` bytes from a slab with that home and owner.
    pub fn take_from_slab(
        &mut self,
        home: Device,
        owner: Option<RawContext>,
        footprint: u64,
    ) -> Option<u64> {
        let mut suitable =
            self.regions.values_mut().filter(|it| (it.home, it.owner) == (home, owner));
        suitable.find_map(|it| it.slab.as_mut()?.take(footprint))
    }

    pub fn pin(&mut self, address: u64) {
        let start = self.region_holding(address).filter(|it| !it.is_pinned).map(Region::start);
        if let Some(region) = start.and_then(|it| self.regions.get_mut(&it)) {
            self.totals.subtract(region, &region.chunks);
            region.is_pinned = true;
            self.totals.add(region, &region.chunks);
        }
    }

    /// Says whether memory may move, and otherwise pins it all.
    pub fn check_cards(&mut self) -> bool {
        if !self.is_exposed && may_have_given_to_card() {
            warn!(
                "this process's memory stays where it lies, because a network card may be using it"
            );
            self.is_exposed = true;
            Vec::from_iter(self.regions.keys().copied()).into_iter().for_each(|it| self.pin(it));
        }
        !self.is_exposed
    }

    /// Puts `copy` behind the addresses of a region's chunk, which nothing may be using. Says whether that
    /// worked. If not, the chunk is as it was.
    pub fn remap(&mut self, start: u64, index: usize, copy: ChunkMemory) -> bool {
        // Handing memory to a card takes no call of the driver, so the stop does not hold it back.
        if !self.check_cards() {
            return false;
        }
        let region = self.regions.get_mut(&start).expect("the heap is locked throughout a move");
        self.totals.subtract(region, &region.chunks[index..=index]);
        let remapped = region.remap(index, copy, &self.users);
        self.totals.add(region, &region.chunks[index..=index]);
        let has_moved = remapped.is_ok();
        let (Ok(unused) | Err(unused)) = remapped;
        if unused.tier == Tier::Host {
            self.host.keep(unused.block);
        }
        has_moved
    }

    /// Nothing may be using the allocation.
    pub fn release(&mut self, allocation: &Range<u64>) {
        let start = self.region_holding(allocation.start).map(Region::start);
        let Some(region) = start.and_then(|it| self.regions.get_mut(&it)) else { return };
        let is_unused = region.slab.as_mut().is_none_or(|slab| {
            let footprint = slab::footprint(allocation.end - allocation.start).unwrap_or(0);
            slab.put_back(allocation.start..allocation.start + footprint);
            slab.is_unused()
        });
        if is_unused {
            self.totals.subtract(region, &region.chunks);
            let start = region.start();
            self.regions.remove(&start);
            self.after_change();
        }
    }

    pub fn end_contexts(&mut self, has_ended: impl Fn(RawContext, Device) -> bool) {
        self.regions.retain(|_, region| {
            let ends = region.owner.is_some_and(|owner| has_ended(owner, region.home));
            if ends {
                let addresses = &region.addresses.range;
                self.totals.subtract(region, &region.chunks);
                process().directory.remove_within(addresses);
                // A free in another context's stream must not release the next region at these addresses.
                self.pending_frees.retain(|free| !addresses.contains(&free.range.start));
            }
            !ends
        });
        self.reap();
        self.after_change();
    }

    /// After anything was mapped or unmapped.
    pub fn after_change(&mut self) {
        process().addresses.may_have_changed();
        self.counters.peer_bytes = self.counters.peer_bytes.max(self.totals.on_peers);
        self.counters.host_bytes = self.counters.host_bytes.max(self.totals.on_host);
        self.host.keep_at_most(self.totals.movable.values().map(|it| it.here).sum());
    }
}
