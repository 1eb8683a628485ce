//! Stream-ordered allocation. A pool keeps nothing in reserve, and an allocation stays reachable
//! until its stream comes to the free.

use softgpu_abi::{Address, Handle, Result, Status, require, unsupported};

use super::{Kind, Owner};
use crate::state::State;
use crate::work::Work;

pub struct Pool {
    pub device: usize,
    /// 0 for no limit.
    max_bytes: usize,
    pub used_bytes: u64,
    pub most_used_bytes: u64,
    pub most_reserved_bytes: u64,
    pub release_threshold: u64,
    /// The three `CU_MEMPOOL_ATTR_REUSE_*` switches.
    pub reuse: [i32; 3],
    /// It outlives its handle's validity until its last allocation is freed.
    pub destroyed: bool,
}

impl Pool {
    pub fn new(device: usize, max_bytes: usize) -> Self {
        Self {
            device,
            max_bytes,
            used_bytes: 0,
            most_used_bytes: 0,
            most_reserved_bytes: 0,
            release_threshold: 0,
            reuse: [1; 3],
            destroyed: false,
        }
    }
}

impl State {
    pub fn pool(&mut self, pool: Handle) -> Result<&mut Pool> {
        self.pools.get_mut(pool).ok().filter(|pool| !pool.destroyed).ok_or(Status::INVALID_VALUE)
    }

    fn outside_capture(&mut self, stream: Handle) -> Result {
        if !self.is_captured(stream)? {
            return Ok(());
        }
        let error = unsupported("capturing a stream-ordered allocation or free");
        Err(self.invalidate_capture_of(stream, error))
    }

    pub fn allocate_in_order(
        &mut self,
        bytes: usize,
        handle: Handle,
        stream: Handle,
    ) -> Result<Address> {
        self.outside_capture(stream)?;
        let Pool { device, max_bytes, used_bytes, .. } = *self.pool(handle)?;
        let used_bytes = used_bytes.saturating_add(bytes as u64);
        match bytes {
            0 => return Ok(0),
            _ if max_bytes != 0 && used_bytes > max_bytes as u64 => {
                return Err(Status::OUT_OF_MEMORY);
            }
            _ => {}
        }
        let block = self.devices[device].heap.allocate(bytes, 1)?;
        let pool = &mut self.pools[handle];
        pool.used_bytes = used_bytes;
        pool.most_used_bytes = pool.most_used_bytes.max(used_bytes);
        pool.most_reserved_bytes = pool.most_reserved_bytes.max(used_bytes);
        Ok(self.memory.insert(
            block.address(),
            bytes,
            Kind::Device(block),
            Owner::Pool(handle),
            device,
        ))
    }

    /// Stops counting device memory that is about to be freed. Fails the second time.
    pub fn refund(&mut self, address: Address) -> Result {
        let allocation = self.memory.starting_at(address)?;
        require(matches!(&allocation.kind, Kind::Device(block) if block.refund()))?;
        if let Owner::Pool(pool) = allocation.owner {
            self.pools[pool].used_bytes -= allocation.bytes as u64;
            self.retire_pool(pool);
        }
        Ok(())
    }

    pub fn free_in_order(&mut self, address: Address, stream: Handle) -> Result {
        self.outside_capture(stream)?;
        if address != 0 {
            self.refund(address)?;
            self.enqueue(stream, Work::Free(address), &[]);
        }
        Ok(())
    }

    /// Removes a pool if it is destroyed and empty.
    pub fn retire_pool(&mut self, pool: Handle) {
        if self.pools[pool].destroyed && self.pools[pool].used_bytes == 0 {
            (0..self.devices.len())
                .for_each(|device| self.memory.set_pool_access(pool, device, false));
            drop(self.pools.remove(pool));
        }
    }
}
