//! A range of addresses that has memory behind it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use softgpu_abi::{Address, Handle, Result, Status};

use super::ipc::Import;
use super::reservation::Chunk;
use super::{Block, Mapping};
use crate::graph::GraphMemory;
use crate::process::settings;

/// The values are `CUmemAccess_flags`'.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rights {
    None = 0,
    Read = 1,
    ReadWrite = 3,
}

impl Rights {
    pub fn from_flags(flags: u32) -> Result<Self> {
        let mut all = [Self::None, Self::Read, Self::ReadWrite].into_iter();
        all.find(|&rights| rights as u32 == flags).ok_or(Status::INVALID_VALUE)
    }
}

/// Whose end is also an allocation's.
#[derive(Clone, Copy, PartialEq)]
pub enum Owner {
    Context(Handle),
    Pool(Handle),
    Library(Handle),
    Process,
}

pub enum Kind {
    Device(Block),
    /// A module's or an array's, which a program cannot free.
    Variable(Block),
    /// What a texture object's handle points to.
    Texture(Block),
    /// Another process's device memory.
    Imported(Import),
    /// Part of a reservation.
    Mapped(Chunk),
    /// An allocation node's.
    Graph(GraphMemory),
    Managed {
        _pages: Mapping,
        is_variable: bool,
    },
    /// Kernels reach write-combined memory only at another address, its `alias`.
    Pinned {
        _pages: Mapping,
        flags: u32,
        alias: Option<Address>,
    },
    Alias {
        _addresses: Mapping,
        of: Arc<Allocation>,
    },
    Registered {
        flags: u32,
    },
}

const REGISTER_READ_ONLY: u32 = 8;

pub struct Allocation {
    pub id: u64,
    pub address: Address,
    pub bytes: usize,
    pub kind: Kind,
    pub owner: Owner,
    pub device: usize,
    /// `CU_POINTER_ATTRIBUTE_SYNC_MEMOPS`
    pub synchronous: AtomicBool,
    /// Whether it has had an IPC handle.
    pub exported: AtomicBool,
}

impl Allocation {
    /// Where the bytes really are. For device memory, that is not at its address.
    pub fn backing(&self) -> usize {
        match &self.kind {
            Kind::Device(block) | Kind::Variable(block) | Kind::Texture(block) => block.backing(),
            Kind::Imported(import) => import.backing(),
            Kind::Mapped(chunk) => chunk.physical.pages.start,
            Kind::Graph(memory) => memory.block.backing(),
            Kind::Alias { of, .. } => of.backing(),
            _ => self.address as usize,
        }
    }

    pub fn end(&self) -> Address {
        self.address + self.bytes as u64
    }

    pub fn is_pinned(&self) -> bool {
        matches!(self.kind, Kind::Pinned { .. } | Kind::Alias { .. } | Kind::Registered { .. })
    }

    pub(super) fn alias(&self) -> Option<Address> {
        if let Kind::Pinned { alias, .. } = self.kind { alias } else { None }
    }

    /// Where host code reaches the byte at `address`.
    pub fn on_host(&self, address: Address) -> Option<Address> {
        match self.chunk() {
            Some(chunk) => (chunk.rights(None) != Rights::None).then_some(address),
            None => self.is_on_host().then(|| self.backing() as Address + (address - self.address)),
        }
    }

    pub fn is_managed(&self) -> bool {
        matches!(self.kind, Kind::Managed { .. })
    }

    pub fn is_on_host(&self) -> bool {
        self.is_pinned() || self.is_managed()
    }

    /// The machine's GPU that holds its bytes, if one does.
    pub fn gpu(&self) -> Option<u32> {
        match &self.kind {
            _ if self.is_on_host() => None,
            Kind::Imported(import) => Some(import.gpu()),
            Kind::Mapped(chunk) => chunk.physical.device.map(|device| settings().gpu_of(device)),
            _ => Some(settings().gpu_of(self.device)),
        }
    }

    /// Whether a peer or another process may use this device memory. A peer's copies need no access.
    pub fn is_exposed(&self) -> bool {
        let is_shared = match &self.kind {
            Kind::Imported(_) => true,
            Kind::Mapped(chunk) => chunk.physical.file.is_some(),
            // Relaxed: a kernel that starts after the export is ordered by the driver's lock.
            _ => self.exported.load(Ordering::Relaxed),
        };
        is_shared || settings().machine.gpus > 1
    }

    pub fn is_read_only(&self) -> bool {
        matches!(self.kind, Kind::Registered { flags } if flags & REGISTER_READ_ONLY != 0)
    }
}
