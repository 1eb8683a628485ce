//! Makes a placed allocation: its addresses, the chunks behind them, and its shadow.

use std::sync::Arc;

use warpshim_common::{PeerLevel, debug, settings};

use super::allocator::{AllocationKind, PlacementRequest, SHADOW_BYTES};
use super::capacity::context_to_ask;
use super::heap::Heap;
use super::job::Charge;
use super::plan::{self, Capacity, Extent, PlanInput};
use super::region::{Chunk, ChunkMemory, Region};
use super::slab::{self, Slab};
use crate::driver::{self, Backing, Block, Device, Pointer};
use crate::state::{PlacedAllocation, Tier, Topology, process};
use crate::tuning::memory::MOST_LOST_RACES;

/// A tier took only this much, though it seemed to have more.
type Shortfall = (Tier, u64);

impl Heap {
    /// Finds addresses that need no new memory. They must go to [`Self::hand_out`].
    pub fn reuse(&mut self, request: &PlacementRequest) -> Option<u64> {
        let footprint = slab::footprint(request.bytes)?;
        self.reuse_freed(request, footprint).or_else(|| {
            slab::is_small(request.bytes).then_some(())?;
            self.take_from_slab(request.home, request.owner(), footprint)
        })
    }

    /// Makes a region, and gives addresses for [`Self::hand_out`]. `room_after_swap` is as in [`PlanInput`].
    pub fn build(
        &mut self,
        request: &PlacementRequest,
        gpu: &Topology,
        room_after_swap: Option<u64>,
    ) -> Option<u64> {
        let level = match settings().peer {
            PeerLevel::Off => PeerLevel::Off,
            _ if request.is_striped(gpu) => PeerLevel::Stripe,
            _ => PeerLevel::Spill,
        };
        let bytes = request.region_bytes();
        let is_one_chunk = request.is_one_chunk();
        let input = PlanInput { bytes, is_one_chunk, gpus: &gpu.group, level, room_after_swap };
        let chunk_bytes = if is_one_chunk { bytes } else { gpu.chunk_bytes() };

        // Other processes allocate too. A tier that falls short a second time is given up.
        let mut shortfalls: Vec<Shortfall> = Vec::new();
        let mut lost_races = 0..MOST_LOST_RACES;
        let mut region = loop {
            let extents = plan::plan(&input, |tier| {
                let capacity = self.capacity(request.home, tier);
                let taken = shortfalls.iter().filter(|it| it.0 == tier).map(|it| it.1);
                Capacity { free: taken.fold(capacity.free, u64::min), ..capacity }
            })?;
            let mut region = Region::reserve(bytes, request.home, request.owner()).ok()?;
            match self.map_chunks(&mut region, &extents, chunk_bytes) {
                // Another process of the job has taken that part of the limit, so the next plan differs.
                None => _ = lost_races.next()?,
                Some(Ok(())) => break region,
                Some(Err((tier, _))) if shortfalls.iter().any(|it| it.0 == tier) => {
                    shortfalls.push((tier, 0));
                }
                Some(Err(shortfall)) => shortfalls.push(shortfall),
            }
        };

        let start = region.start();
        (region.has_spilled, region.is_pinned) = (level == PeerLevel::Spill, self.is_exposed);
        if slab::is_small(request.bytes) {
            region.slab.insert(Slab::new(start)).take(slab::footprint(request.bytes)?);
        }
        if let AllocationKind::Physical(properties) = request.kind {
            region.program_block = Some(self.new_program_block(properties, request.home));
        }
        self.insert(region);
        Some(start)
    }

    /// Gives the allocation its shadow, or fails as the driver would have and takes the addresses back.
    pub fn hand_out(&mut self, request: &PlacementRequest, address: u64) -> driver::Result<u64> {
        let (range, stream) = (address..address + request.bytes, request.stream());
        let shadow = match request.kind {
            // The driver answers for the program's own mappings.
            AllocationKind::Physical(_) => return Ok(address),
            AllocationKind::Ordered { stream, pool, .. } => {
                Pointer::allocate_from(pool, SHADOW_BYTES as usize, stream)
            }
            _ => Pointer::allocate(SHADOW_BYTES as usize),
        };
        let shadow = shadow.inspect_err(|_| match stream {
            // The addresses may be reused ones, whose last user is still at work.
            Some(stream) => self.release_after(stream, &range),
            None => self.release(&range),
        })?;
        let stripes = self.region_holding(address).map(|it| it.stripes(&range)).unwrap_or_default();
        let allocation = PlacedAllocation { range, stripes, shadow, owner: request.owner() };
        process().directory.insert(Arc::new(allocation));
        Ok(address)
    }

    /// `None` if the job's limit refuses the chunks.
    fn map_chunks(
        &mut self,
        region: &mut Region,
        extents: &[Extent],
        chunk_bytes: u64,
    ) -> Option<Result<(), Shortfall>> {
        let home = region.home;
        let payer = |extent: &Extent| if let Tier::Gpu(it) = extent.belongs { it } else { home };
        // One claim on each GPU, so that of two processes that race for room one wins.
        let mut charges: Vec<(Device, Charge)> = Vec::new();
        for device in extents.iter().map(payer) {
            if charges.iter().all(|it| it.0 != device) {
                let paid = extents.iter().filter(|it| payer(it) == device);
                charges.push((device, Charge::claim(device, paid.map(|it| it.bytes).sum())?));
            }
        }

        for extent @ &Extent { belongs, lies, bytes: all } in extents {
            let (_, charge) = charges.iter_mut().find(|it| it.0 == payer(extent))?;
            for done in (0..all).step_by(chunk_bytes as usize) {
                let (at, bytes) = (region.mapped_end(), chunk_bytes.min(all - done));
                let chunk = self.create_memory(home, belongs, lies, bytes).map(|memory| Chunk {
                    at,
                    belongs,
                    memory,
                    _charge: Some(charge.split_off(bytes)),
                });
                if chunk.is_none_or(|chunk| region.push(chunk, &self.users).is_err()) {
                    let lying = region.chunks.iter().filter(|it| it.memory.tier == lies);
                    return Some(Err((lies, lying.map(Chunk::bytes).sum())));
                }
            }
        }
        Some(Ok(()))
    }

    /// New memory in `tier` for a chunk of `home`'s, which `belongs` there or elsewhere.
    pub fn create_memory(
        &mut self,
        home: Device,
        belongs: Tier,
        tier: Tier,
        bytes: u64,
    ) -> Option<ChunkMemory> {
        let Tier::Gpu(device) = tier else {
            let block = self.host.obtain(home, bytes)?;
            return Some(ChunkMemory { block, tier, extra_charge: None });
        };
        let charge = if tier == belongs { None } else { Some(Charge::claim(device, bytes)?) };
        let block = Block::create(&Backing::on(device), bytes);
        let block =
            block.inspect_err(|cause| debug!("no chunk on GPU {}: {cause}", device.0)).ok()?;
        // Another process may have seen the same room.
        let free = context_to_ask(home, device)?.free_memory().ok()?;
        let headroom = process().peers.topology(device)?.headroom();
        (free >= headroom).then_some(ChunkMemory { block, tier, extra_charge: charge })
    }
}
