//! One process's memory on one device. Programs get addresses in a range that the host cannot
//! touch. The bytes lie at the same offsets in a sparse file, which another process can map.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use softgpu_abi::{Address, Result, Status};
use softgpu_machine::Tenancy;

use super::{Mapping, lock, memory_file};

/// All that CUDA promises. As much again stays unused after each block, so that an overrun faults.
const ALIGNMENT: usize = 256;
/// Addresses outnumber bytes by so much, so that gaps and pending frees never use them up.
const ADDRESSES_PER_BYTE: usize = 4;

pub struct Heap {
    pub(super) file: File,
    addresses: Mapping,
    backing: Mapping,
    /// The length of each free range, by its offset.
    free: Mutex<BTreeMap<usize, usize>>,
    /// A restore may bring the heap to another GPU.
    tenancy: Mutex<&'static Tenancy>,
}

pub struct Block {
    pub(super) heap: Arc<Heap>,
    pub(super) offset: usize,
    span: usize,
    /// What it counts for in the device's usage, until it is refunded.
    charged: u64,
    refunded: AtomicBool,
}

impl Heap {
    pub fn new(tenancy: Tenancy) -> Result<Self> {
        let bytes =
            (tenancy.usage.capacity as usize).saturating_mul(ADDRESSES_PER_BYTE).max(1 << 30);
        let file = memory_file(bytes)?;
        let (addresses, backing) =
            (Mapping::inaccessible(bytes)?, Mapping::shared(&file, 0, bytes)?);
        let tenancy = Mutex::new(&*Box::leak(tenancy.into()));
        Ok(Self { file, addresses, backing, free: Mutex::new([(0, bytes)].into()), tenancy })
    }

    pub fn tenancy(&self) -> &'static Tenancy {
        *lock(&self.tenancy)
    }

    pub fn move_to(&self, tenancy: &'static Tenancy) {
        *lock(&self.tenancy) = tenancy;
    }

    pub fn contains(&self, address: Address) -> bool {
        self.addresses.contains(address)
    }

    pub fn allocate(self: &Arc<Self>, bytes: usize, alignment: usize) -> Result<Block> {
        let mut block = self.allocate_uncharged(bytes, alignment)?;
        let charged = (block.span - ALIGNMENT) as u64;
        self.tenancy().charge(charged)?;
        block.charged = charged;
        Ok(block)
    }

    /// The lowest range that fits, so a freed address soon comes back, as on hardware.
    pub fn allocate_uncharged(self: &Arc<Self>, bytes: usize, alignment: usize) -> Result<Block> {
        let rounded = bytes.checked_next_multiple_of(ALIGNMENT).ok_or(Status::OUT_OF_MEMORY)?;
        let span = rounded.saturating_add(ALIGNMENT);
        let mut free = lock(&self.free);
        let fitting = free.iter().find_map(|(&start, &length)| {
            let offset = start.next_multiple_of(alignment.max(1));
            (offset.saturating_add(span) <= start + length).then_some((
                start,
                offset,
                start + length,
            ))
        });
        let (start, offset, end) = fitting.ok_or(Status::OUT_OF_MEMORY)?;
        free.remove(&start);
        let leftovers = [(start, offset - start), (offset + span, end - offset - span)];
        free.extend(leftovers.into_iter().filter(|(_, length)| *length > 0));
        self.backing.spoil(offset, bytes);
        Ok(Block { heap: self.clone(), offset, span, charged: 0, refunded: false.into() })
    }

    fn release(&self, mut offset: usize, mut span: usize) {
        self.backing.discard(offset, span);
        let mut free = lock(&self.free);
        span += free.remove(&(offset + span)).unwrap_or(0);
        if let Some((&before, &length)) = free.range(..offset).next_back()
            && before + length == offset
        {
            (offset, span) = (before, length + span);
        }
        free.insert(offset, span);
    }
}

impl Block {
    pub fn address(&self) -> Address {
        (self.heap.addresses.start + self.offset) as Address
    }

    pub fn backing(&self) -> usize {
        self.heap.backing.start + self.offset
    }

    /// Makes its bytes available to others, though queued work may still hold the block. Returns
    /// false if that had been done.
    pub fn refund(&self) -> bool {
        // Relaxed: the swap alone decides who refunds.
        let is_first = !self.refunded.swap(true, Ordering::Relaxed);
        self.heap.tenancy().refund(if is_first { self.charged } else { 0 });
        is_first
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.refund();
        self.heap.release(self.offset, self.span);
    }
}
