//! What the program has allocated, and on which GPU. No call here costs more with more allocations
//! live, except those that concern a whole context or pool.
//!
//! A record is taken out before the driver frees the memory, since another thread may be given the
//! same address at once.

mod physical;

pub use physical::{PhysicalMemory, PhysicalRef};

use super::{Table, new_table};
use crate::driver::{Device, OUT_OF_MEMORY, Pool, RawContext, Status};

/// Why there is no memory for a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AllocationError {
    /// The job's limit has no room for it.
    OverLimit,
    /// The GPU is full, and the caller will try again once it has emptied its cache.
    RefusedOnce,
    Driver(Status),
}

pub const FULL: AllocationError = AllocationError::Driver(OUT_OF_MEMORY);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AllocationRecord {
    pub device: Device,
    pub bytes: u64,
    pub owner: Owner,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    /// Its end frees the memory.
    Context(RawContext),
    /// The memory returns to it.
    Pool(Pool),
    /// Plain memory of that context, given in place of the pool's.
    Substitute(RawContext, Pool),
    Nobody,
}

/// By address, or by an array's handle.
pub struct AllocationTable(Table<u64, AllocationRecord>);

impl Default for AllocationTable {
    fn default() -> Self {
        Self(new_table())
    }
}

impl AllocationTable {
    /// Gives the record of an earlier allocation at the same place, which was freed unseen.
    #[must_use]
    pub fn insert(&self, key: u64, record: AllocationRecord) -> Option<AllocationRecord> {
        self.0.insert(key, record)
    }

    pub fn get(&self, key: u64) -> Option<AllocationRecord> {
        self.0.get(&key).map(|record| *record)
    }

    pub fn keys(&self) -> Vec<u64> {
        self.0.iter().map(|it| *it.key()).collect()
    }

    pub fn take(&self, key: u64) -> Option<AllocationRecord> {
        self.0.remove(&key).map(|(_, record)| record)
    }

    /// Takes all that belongs to the contexts for which `has_ended` holds.
    pub fn take_owned(&self, has_ended: impl Fn(RawContext) -> bool) -> Vec<AllocationRecord> {
        let mut taken = Vec::new();
        self.0.retain(|_, it| {
            let is_gone =
                matches!(it.owner, Owner::Context(by) | Owner::Substitute(by, _) if has_ended(by));
            taken.extend(is_gone.then_some(*it));
            !is_gone
        });
        taken
    }

    pub fn has_substitute_for(&self, pool: Pool) -> bool {
        self.0.iter().any(|it| matches!(it.owner, Owner::Substitute(_, of) if of == pool))
    }

    /// A pool's allocations outlive its handle, which may come to mean another.
    pub fn orphan(&self, pool: Pool) {
        let of_pool = self.0.iter_mut().filter(|it| it.owner == Owner::Pool(pool));
        of_pool.for_each(|mut record| record.owner = Owner::Nobody);
    }
}
