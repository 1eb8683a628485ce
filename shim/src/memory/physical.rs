//! Placed memory that the program creates and maps itself.
//!
//! It is a region of one chunk, and the program's mappings are further views of that chunk, which follow
//! it when it moves. The driver's handle changes then, so the program's is the region's address.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::heap::Heap;
use super::region::Region;
use super::{change, is_wanted, placed};
use crate::driver::{
    self, BlockProperties, Device, ForeignMapping, INVALID_VALUE, OUT_OF_MEMORY, SUCCESS, Status,
    status_of,
};
use crate::state::Tier;

/// Far above the driver's own buffer ids, which count up from zero.
const FIRST_ID: u64 = 1 << 62;

/// What the program holds of a region. It lasts while there is a handle or a mapping.
pub struct ProgramBlock {
    pub description: BlockDescription,
    handles: usize,
    mappings: Vec<Range<u64>>,
}

/// What stays true for the program, wherever the memory lies.
#[derive(Clone, Copy)]
pub struct BlockDescription {
    pub properties: BlockProperties,
    pub home: Device,
    pub id: u64,
}

impl ProgramBlock {
    /// Each with the access that the program has given to any of `users`.
    pub fn read_mappings(&self, users: &[Device]) -> driver::Result<Vec<ForeignMapping>> {
        self.mappings.iter().map(|it| ForeignMapping::read(it.clone(), users)).collect()
    }
}

impl Heap {
    pub fn new_program_block(&mut self, properties: BlockProperties, home: Device) -> ProgramBlock {
        placed().has_program_blocks.store(true, Relaxed);
        self.program_blocks_made += 1;
        let id = FIRST_ID + self.program_blocks_made;
        let description = BlockDescription { properties, home, id };
        ProgramBlock { description, handles: 1, mappings: Vec::new() }
    }

    /// The program's mappings that overlap `range`, each with its handle.
    pub fn mappings_in(&self, range: &Range<u64>) -> impl Iterator<Item = (Range<u64>, u64)> {
        let before_end = self.program_mappings.range(..range.end).rev();
        let mappings = before_end.map(|(&start, &(end, handle))| (start..end, handle));
        mappings.take_while(|(mapping, _)| mapping.end > range.start)
    }

    fn handle_at(&self, address: u64) -> Option<u64> {
        Some(self.mappings_in(&(address..address.saturating_add(1))).next()?.1)
    }

    /// A handle that has been released is refused, though mappings keep its memory.
    fn with_handle(&self, handle: u64) -> Option<Result<(&Region, &ProgramBlock), Status>> {
        let region = self.region_holding(handle).filter(|it| it.start() == handle)?;
        let block = region.program_block.as_ref()?;
        Some(if block.handles > 0 { Ok((region, block)) } else { Err(INVALID_VALUE) })
    }

    fn change_block(&mut self, handle: u64, change: impl FnOnce(&mut ProgramBlock)) {
        let block = self.program_block_mut(handle).expect("the handle has been looked up");
        change(block);
        if block.handles == 0 && block.mappings.is_empty() {
            self.release(&(handle..handle));
        }
    }
}

/// Whether any such memory has ever been placed. Until then no call here takes a lock.
#[inline]
pub fn is_in_use() -> bool {
    is_wanted() && placed().has_program_blocks.load(Relaxed)
}

fn read<T>(read: impl FnOnce(&Heap) -> Option<T>) -> Option<T> {
    is_in_use().then(|| read(&placed().heap.lock()))?
}

/// `None` for a handle of the driver's, as for the functions that follow.
pub fn properties_of(handle: u64) -> Option<Result<BlockProperties, Status>> {
    read(|heap| Some(heap.with_handle(handle)?.map(|(_, block)| block.description.properties)))
}

pub fn map(range: &Range<u64>, offset: u64, handle: u64, flags: u64) -> Option<Status> {
    is_in_use().then_some(())?;
    change(|heap| {
        let map = |(region, _): (&Region, _)| {
            status_of(region.chunks[0].memory.block.map_for_program(range, offset, flags))
        };
        let status = heap.with_handle(handle)?.map_or_else(|status| status, map);
        if status == SUCCESS {
            heap.program_mappings.insert(range.start, (range.end, handle));
            heap.change_block(handle, |block| block.mappings.push(range.clone()));
            // No driver is known to accept either, and a move would map with neither.
            if (offset, flags) != (0, 0) {
                heap.pin(handle);
            }
        }
        Some(status)
    })
}

/// After the driver has unmapped the range.
pub fn unmapped(range: &Range<u64>) {
    if is_in_use() {
        change(|heap| {
            for (mapping, handle) in Vec::from_iter(heap.mappings_in(range)) {
                heap.program_mappings.remove(&mapping.start);
                heap.change_block(handle, |block| block.mappings.retain(|it| *it != mapping));
            }
        });
    }
}

/// Gives the handle of the memory at the address, which now needs one more release.
pub fn retain(address: u64) -> Option<u64> {
    is_in_use().then_some(())?;
    change(|heap| {
        heap.handle_at(address).inspect(|&it| heap.change_block(it, |it| it.handles += 1))
    })
}

pub fn release(handle: u64) -> Option<Status> {
    is_in_use().then_some(())?;
    change(|heap| {
        let refusal = heap.with_handle(handle)?.err();
        Some(refusal.unwrap_or_else(|| {
            heap.change_block(handle, |block| block.handles -= 1);
            SUCCESS
        }))
    })
}

/// The driver's handle of memory that has been pinned. With `must_be_home`, memory that lies elsewhere is
/// refused, since the caller would take it for another GPU's.
pub fn drivers_handle(handle: u64, must_be_home: bool) -> Option<Result<u64, Status>> {
    let of_region = |(region, _): (&Region, &ProgramBlock)| {
        let memory = &region.chunks[0].memory;
        let suits = !must_be_home || memory.tier == Tier::Gpu(region.home);
        suits.then(|| memory.block.handle()).ok_or(OUT_OF_MEMORY)
    };
    read(|heap| Some(heap.with_handle(handle)?.and_then(of_region)))
}

/// Those of the placed memory that the program has mapped in the range.
pub fn handles_in(range: &Range<u64>) -> Vec<u64> {
    read(|heap| Some(heap.mappings_in(range).map(|it| it.1).collect())).unwrap_or_default()
}

/// Asks the driver about an address where placed memory is mapped, while that cannot move.
pub fn describe<T>(address: u64, ask: impl FnOnce(BlockDescription) -> T) -> Option<T> {
    read(|heap| {
        let region = heap.region_holding(heap.handle_at(address)?)?;
        Some(ask(region.program_block.as_ref()?.description))
    })
}
