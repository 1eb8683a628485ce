//! Stream-ordered allocation. A pool takes memory from its device in steps, and keeps what is freed
//! until it is trimmed. An allocation stays reachable until its stream comes to the free.

use std::sync::Arc;

use softgpu_abi::{Address, Handle, Result, Status, require};

use super::{Allocation, Heap, Kind, Owner};
use crate::state::State;
use crate::work::Work;

const STEP_BYTES: u64 = 32 << 20;

/// A figure and its high-water mark.
#[derive(Clone, Copy, Default)]
pub struct Level {
    pub now: u64,
    pub most: u64,
}

impl Level {
    fn raise_to(&mut self, bytes: u64) {
        *self = Self { now: bytes, most: self.most.max(bytes) };
    }

    pub fn reset_mark(&mut self) {
        self.most = self.now;
    }
}

pub struct Pool {
    pub device: usize,
    heap: Arc<Heap>,
    /// 0 for no limit.
    max_bytes: usize,
    pub used: Level,
    pub reserved: Level,
    /// Freed in a stream that has not come that far. It can be reused, but not released.
    freeing: u64,
    pub release_threshold: u64,
    /// The three `CU_MEMPOOL_ATTR_REUSE_*` switches.
    pub reuse: [i32; 3],
    /// It outlives its handle's validity until its last allocation is freed.
    pub destroyed: bool,
}

impl Pool {
    pub fn new(device: usize, heap: Arc<Heap>, max_bytes: usize) -> Self {
        Self {
            device,
            heap,
            max_bytes,
            used: Level::default(),
            reserved: Level::default(),
            freeing: 0,
            release_threshold: 0,
            reuse: [1; 3],
            destroyed: false,
        }
    }

    /// Grows until it can give out so many more bytes: by whole steps, unless the device lacks room
    /// for those.
    pub fn make_room(&mut self, bytes: u64) -> Result {
        let needed = self.used.now.saturating_add(bytes);
        let most = if self.max_bytes == 0 { u64::MAX } else { self.max_bytes as u64 };
        if needed > most.min(self.heap.tenancy().usage.capacity) {
            return Err(Status::OUT_OF_MEMORY);
        }
        if needed > self.reserved.now {
            let grow = |to| self.heap.tenancy().charge(to - self.reserved.now).map(|()| to);
            let grown =
                grow(needed.next_multiple_of(STEP_BYTES).min(most)).or_else(|_| grow(needed))?;
            self.reserved.raise_to(grown);
        }
        Ok(())
    }

    /// Counts bytes as used. The pool must have room for them.
    pub fn take(&mut self, bytes: usize) {
        self.used.raise_to(self.used.now + bytes as u64);
    }

    pub fn trim_to(&mut self, bytes: u64) {
        let kept = bytes.max(self.used.now + self.freeing).min(self.reserved.now);
        let kept = kept.next_multiple_of(STEP_BYTES).min(self.reserved.now);
        self.heap.tenancy().refund(self.reserved.now - kept);
        self.reserved.now = kept;
    }
}

impl State {
    pub fn pool(&mut self, pool: Handle) -> Result<&mut Pool> {
        self.pools.get_mut(pool).ok().filter(|pool| !pool.destroyed).ok_or(Status::INVALID_VALUE)
    }

    pub fn allocate_in_order(
        &mut self,
        bytes: usize,
        handle: Handle,
        stream: Handle,
    ) -> Result<Address> {
        let (is_captured, pool) = (self.is_captured(stream)?, self.pool(handle)?);
        if bytes == 0 {
            return Ok(0);
        }
        if is_captured {
            return self.capture_allocation(bytes, handle, stream);
        }
        let (block, device) = (pool.heap.allocate_uncharged(bytes, 1)?, pool.device);
        pool.make_room(bytes as u64)?;
        pool.take(bytes);
        Ok(self.memory.insert(
            block.address(),
            bytes,
            Kind::Device(block),
            Owner::Pool(handle),
            device,
        ))
    }

    fn pool_of(&self, allocation: &Allocation) -> Option<Handle> {
        match (&allocation.kind, allocation.owner) {
            (Kind::Graph(_), _) => Some(self.devices[allocation.device].graph_pool),
            (_, Owner::Pool(pool)) => Some(pool),
            _ => None,
        }
    }

    /// Lets others have the bytes of device memory, though queued work may still use it. Fails the
    /// second time. [`Self::end_free`] must follow.
    pub fn begin_free(&mut self, allocation: &Allocation) -> Result {
        require(match &allocation.kind {
            Kind::Device(block) => block.refund(),
            Kind::Graph(memory) => memory.set_outstanding(false),
            _ => false,
        })?;
        if let Some(pool) = self.pool_of(allocation) {
            self.pools[pool].used.now -= allocation.bytes as u64;
            self.pools[pool].freeing += allocation.bytes as u64;
        }
        Ok(())
    }

    /// Puts it out of the kernels' reach.
    pub fn end_free(&mut self, allocation: &Allocation) {
        match &allocation.kind {
            Kind::Graph(_) => self.memory.set_live(allocation, false),
            _ => self.memory.remove(allocation.address),
        }
        if let Some(pool) = self.pool_of(allocation) {
            self.pools[pool].freeing -= allocation.bytes as u64;
            self.retire_pool(pool);
        }
    }

    pub fn free_in_order(&mut self, address: Address, stream: Handle) -> Result {
        let is_captured = self.is_captured(stream)?;
        if address == 0 {
            return Ok(());
        }
        if is_captured {
            return self.capture_free(address, stream);
        }
        let allocation = self.memory.starting_at(address)?;
        self.begin_free(&allocation)?;
        self.enqueue(stream, Work::Free(allocation), &[]);
        Ok(())
    }

    /// Shrinks the pools to their release thresholds, as the driver does at a synchronisation.
    pub fn trim_pools(&mut self) {
        for pool in self.pools.handles_where(|pool| pool.reserved.now > pool.release_threshold) {
            let pool = &mut self.pools[pool];
            pool.trim_to(pool.release_threshold / STEP_BYTES * STEP_BYTES);
        }
    }

    /// Removes a pool if it is destroyed and empty.
    pub fn retire_pool(&mut self, handle: Handle) {
        let pool = &mut self.pools[handle];
        if pool.destroyed && pool.used.now + pool.freeing == 0 {
            pool.trim_to(0);
            (0..self.devices.len())
                .for_each(|device| self.memory.set_pool_access(handle, device, false));
            drop(self.pools.remove(handle));
        }
    }
}
