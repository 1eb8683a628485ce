//! A range of addresses, and the chunks behind it.

use std::ops::Range;

use warpshim_common::{PeerLevel, error, settings};

use super::job::Charge;
use super::physical::ProgramBlock;
use super::slab::Slab;
use crate::driver::{self, Block, Device, RawContext, Reservation};
use crate::state::{GRANULE, Tier, process};
use crate::tuning::memory::DRIVER_RETRIES;

/// For a call that must not fail, and fails only if the driver is short of memory for a moment.
pub fn retry<T>(mut call: impl FnMut() -> driver::Result<T>) -> driver::Result<T> {
    (0..DRIVER_RETRIES).find_map(|_| call().ok()).map_or_else(call, Ok)
}

/// Memory in one tier.
pub struct ChunkMemory {
    pub block: Block,
    pub tier: Tier,
    /// What a chunk counts against the limit of a GPU where it does not belong.
    pub extra_charge: Option<Charge>,
}

/// The unit that moves, since a mapping cannot be partly unmapped.
pub struct Chunk {
    pub at: u64,
    pub belongs: Tier,
    pub memory: ChunkMemory,
    /// `None` for imported memory, which is charged to its exporter.
    pub _charge: Option<Charge>,
}

impl Chunk {
    pub fn bytes(&self) -> u64 {
        self.memory.block.bytes
    }

    pub fn is_away(&self) -> bool {
        self.memory.tier != self.belongs
    }
}

pub struct Region {
    /// Dropped first, so that the chunks are unmapped before they are released and refunded.
    pub addresses: Reservation,
    pub chunks: Vec<Chunk>,
    /// The GPU that the program believes it to be on.
    pub home: Device,
    /// The context with which it ends, if any.
    pub owner: Option<RawContext>,
    /// `None` unless small allocations share the region.
    pub slab: Option<Slab>,
    /// `None` unless the program maps the memory itself.
    pub program_block: Option<ProgramBlock>,
    /// Another process or device knows where it lies.
    pub is_pinned: bool,
    /// What is not on its own GPU is elsewhere only for want of room, unlike a stripe.
    pub has_spilled: bool,
}

impl Region {
    pub fn reserve(bytes: u64, home: Device, owner: Option<RawContext>) -> driver::Result<Self> {
        let addresses = Reservation::new(bytes, GRANULE)?;
        Ok(Self {
            addresses,
            chunks: Vec::new(),
            home,
            owner,
            slab: None,
            program_block: None,
            is_pinned: false,
            has_spilled: false,
        })
    }

    pub fn start(&self) -> u64 {
        self.addresses.range.start
    }

    /// Only what belongs on the region's own GPU takes turns there.
    pub fn can_move(&self, chunk: &Chunk) -> bool {
        !self.is_pinned && chunk.belongs == Tier::Gpu(self.home)
    }

    pub fn may_come_home(&self, chunk: &Chunk) -> bool {
        self.has_spilled && !self.is_pinned && chunk.belongs != Tier::Gpu(self.home)
    }

    /// Where the next chunk goes.
    pub fn mapped_end(&self) -> u64 {
        self.chunks.last().map_or(self.start(), |last| last.at + last.bytes())
    }

    /// `users` are the other GPUs that the program works on.
    pub fn push(&mut self, chunk: Chunk, users: &[Device]) -> driver::Result<()> {
        let readers = self.readers(chunk.memory.tier, users);
        self.addresses.map(chunk.at, &chunk.memory.block, &readers)?;
        self.chunks.push(chunk);
        Ok(())
    }

    /// The GPUs to which memory in `tier` is opened.
    fn readers(&self, tier: Tier, users: &[Device]) -> Vec<Device> {
        let holder = if let Tier::Gpu(holder) = tier { Some(holder) } else { None };
        let is_split = settings().peer == PeerLevel::Split;
        let sharers = if is_split { process().peers.group(self.home) } else { &[] };
        let others = users.iter().chain(sharers).copied();
        let others = others.filter(|other| holder.is_none_or(|holder| other.reaches(holder)));
        let mut readers: Vec<_> = others.chain(holder).chain([self.home]).collect();
        readers.sort();
        readers.dedup();
        readers
    }

    /// Opens every chunk to the GPU, and returns whether it can reach them all.
    pub fn open_to(&self, user: Device) -> bool {
        let open = |chunk: &&Chunk| {
            let reaches = !matches!(chunk.memory.tier, Tier::Gpu(it) if !user.reaches(it));
            reaches && retry(|| self.addresses.open(chunk.at, &[user])).is_ok()
        };
        self.chunks.iter().filter(open).count() == self.chunks.len()
    }

    /// Puts `copy` behind a chunk's addresses. Gives the memory that is left over: the old one, or
    /// `copy` if that could not be mapped. Nothing may be using the addresses.
    pub fn remap(
        &mut self,
        index: usize,
        copy: ChunkMemory,
        users: &[Device],
    ) -> Result<ChunkMemory, ChunkMemory> {
        let readers = [&copy, &self.chunks[index].memory].map(|it| self.readers(it.tier, users));
        let views = self.program_block.as_ref().map(|it| it.read_mappings(users));
        let Ok(views) = views.transpose() else { return Err(copy) };
        let (chunk, addresses) = (&mut self.chunks[index], &mut self.addresses);
        let mut map = |memory: &ChunkMemory, readers| {
            addresses.unmap(chunk.at)?;
            addresses.map(chunk.at, &memory.block, readers)?;
            views.iter().flatten().try_for_each(|it| it.point_at(&memory.block))
        };
        if map(&copy, &readers[0]).is_ok() {
            let old = std::mem::replace(&mut chunk.memory, copy);
            // A spilled chunk that has come home belongs there, and counts there alone.
            if chunk.memory.tier == Tier::Gpu(self.home) && chunk.is_away() {
                chunk.belongs = chunk.memory.tier;
                chunk._charge = chunk.memory.extra_charge.take().or(chunk._charge.take());
            }
            return Ok(old);
        }
        if let Err(cause) = retry(|| map(&chunk.memory, &readers[1])) {
            error!("the memory at {:#x} could not be mapped again: {cause}", chunk.at);
        }
        Err(copy)
    }

    /// Where each part of `range` belongs.
    pub fn stripes(&self, range: &Range<u64>) -> Vec<(Tier, Range<u64>)> {
        let stripe = |chunks: &[Chunk]| {
            let (first, last) = (&chunks[0], &chunks[chunks.len() - 1]);
            (first.belongs, first.at.max(range.start)..range.end.min(last.at + last.bytes()))
        };
        self.chunks.chunk_by(|one, next| one.belongs == next.belongs).map(stripe).collect()
    }
}
