//! A context's view of the address space.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use softgpu_abi::{Address, Handle};
use softgpu_engine::{AddressSpace, Region};

use super::{Allocation, Kind, Memory, Owner, Rights, lock};
use crate::process::settings;

/// What one context's kernels can reach.
#[derive(Default)]
pub struct Space {
    memory: Arc<Memory>,
    pub context: Handle,
    pub device: usize,
    peers: Mutex<Vec<Handle>>,
}

impl Space {
    pub fn new(memory: Arc<Memory>, context: Handle, device: usize) -> Self {
        Self { memory, context, device, peers: Mutex::default() }
    }

    /// Returns false if it already had access.
    pub fn grant(&self, peer: Handle) -> bool {
        let mut peers = lock(&self.peers);
        let is_new = !peers.contains(&peer);
        peers.extend(is_new.then_some(peer));
        is_new
    }

    /// Returns false if it had no access.
    pub fn revoke(&self, peer: Handle) -> bool {
        let had_access = lock(&self.peers).extract_if(.., |held| *held == peer).count() > 0;
        self.memory.revoked();
        had_access
    }

    /// Where its kernels reach the byte at `address`.
    pub fn on_device(&self, allocation: &Allocation, address: Address) -> Option<Address> {
        let direct = (self.rights(allocation) != Rights::None).then_some(allocation.address);
        Some(allocation.alias().or(direct)? + (address - allocation.address))
    }

    /// What its kernels may do at the allocation's own address.
    pub fn rights(&self, allocation: &Allocation) -> Rights {
        let is_home = allocation.device == self.device;
        let reaches = match (&allocation.kind, allocation.owner) {
            (Kind::Mapped(chunk), _) => return chunk.rights(Some(self.device)),
            (Kind::Graph(memory), _) => {
                // Relaxed: see `Memory::set_live`.
                memory.live.load(Ordering::Relaxed)
                    && (is_home || memory.peers.contains(&self.device))
            }
            _ if allocation.alias().is_some() => false,
            _ if allocation.is_on_host() => true,
            (_, Owner::Context(owner)) => {
                owner == self.context || lock(&self.peers).contains(&owner)
            }
            (_, Owner::Pool(pool)) => is_home || self.memory.pool_is_open_to(pool, self.device),
            (_, Owner::Library(_) | Owner::Process) => true,
        };
        match reaches {
            true if allocation.is_read_only() => Rights::Read,
            true => Rights::ReadWrite,
            false => Rights::None,
        }
    }
}

impl AddressSpace for Space {
    fn region(&self, address: u64) -> Option<Region> {
        let found = self.memory.containing(address).ok()?;
        // SAFETY: the allocation keeps its backing, which is whole pages or 256-byte blocks and has
        // the alignment of its address. Registered pages are the program's to keep.
        let region = unsafe {
            Region::new(
                found.address,
                found.bytes as u64,
                found.backing() as *mut u8,
                found.clone(),
            )
        };
        let region = match found.gpu() {
            None => region.on_host(),
            Some(gpu) if gpu != settings().gpu_of(self.device) => region.on_peer(),
            Some(_) if found.is_exposed() => region.exposed(),
            Some(_) => region,
        };
        match self.rights(&found) {
            Rights::None => None,
            Rights::Read => Some(region.read_only()),
            Rights::ReadWrite => Some(region),
        }
    }

    fn epoch(&self) -> u64 {
        // Acquire: pairs with the release in `Memory::revoked`.
        self.memory.epoch.load(Ordering::Acquire)
    }
}
