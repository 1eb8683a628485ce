//! Memory without an address, as `cuMemCreate` makes it, and the descriptors that share it.

use std::fs::File;
use std::os::fd::{IntoRawFd, RawFd};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use softgpu_abi::{AllocationProperties, Handle, Location, Result, Status, require, unsupported};

use super::{GRANULARITY, Mapping, memory_file};
use crate::process::settings;
use crate::state::State;

pub const POSIX_DESCRIPTOR: u32 = 1;
const PINNED: u32 = 1;
/// Starts the words that follow the bytes in a shared file, and say what they are.
const LABEL: u64 = u64::from_le_bytes(*b"sgpu-vmm");
const LABEL_BYTES: usize = 4 * size_of::<u64>();

pub struct Physical {
    pub id: u64,
    pub properties: AllocationProperties,
    /// `None` on the host.
    pub device: Option<usize>,
    pub(super) pages: Mapping,
    /// Kept only if it may be exported, or mapped for host code.
    pub(super) file: Option<File>,
}

/// What a `CUmemGenericAllocationHandle` names. It lasts while it is referred to or mapped.
pub struct Generic {
    pub physical: Arc<Physical>,
    pub references: usize,
    pub(super) mappings: usize,
    /// Only its creator pays for it.
    is_imported: bool,
}

impl State {
    /// The device where such memory would lie, or `None` for the host.
    pub fn check_properties(&self, properties: AllocationProperties) -> Result<Option<usize>> {
        let AllocationProperties { kind, handle_types, location, windows_security, .. } =
            properties;
        require(kind == PINNED && windows_security == 0)?;
        if handle_types & !POSIX_DESCRIPTOR != 0 {
            return Err(unsupported("a shareable handle other than a file descriptor"));
        }
        match location.kind {
            Location::DEVICE => self.device(location.id).map(Some),
            Location::HOST => require(handle_types == 0).map(|()| None),
            Location::HOST_NUMA => require(location.id == 0).map(|()| None),
            _ => Err(Status::INVALID_VALUE),
        }
    }

    pub fn create_physical(
        &mut self,
        bytes: usize,
        properties: AllocationProperties,
    ) -> Result<Handle> {
        let device = self.check_properties(properties)?;
        require(bytes > 0 && bytes.is_multiple_of(GRANULARITY) && !properties.is_rdma_capable())?;
        match device {
            Some(device) => self.devices[device].heap.tenancy().charge(bytes as u64)?,
            // Where a container forbids it, the real driver says nothing either.
            None if !settings().machine.host_backing => return Err(Status::NOT_SUPPORTED),
            None => require(bytes <= isize::MAX as usize)?,
        }
        let made = memory_file(bytes + LABEL_BYTES)
            .and_then(|file| self.add_physical(file, bytes, properties, false));
        let handle = made.inspect_err(|_| self.refund_physical(device, bytes))?;
        self.generics[handle].physical.pages.spoil(0, bytes);
        Ok(handle)
    }

    fn add_physical(
        &mut self,
        file: File,
        bytes: usize,
        properties: AllocationProperties,
        is_imported: bool,
    ) -> Result<Handle> {
        let (device, pages) =
            (self.check_properties(properties)?, Mapping::shared(&file, 0, bytes)?);
        let file = (properties.handle_types != 0 || device.is_none()).then_some(file);
        let physical = Physical { id: self.new_id(), properties, device, pages, file }.into();
        Ok(self.generics.insert(Generic { physical, references: 1, mappings: 0, is_imported }))
    }

    fn refund_physical(&self, device: Option<usize>, bytes: usize) {
        if let Some(device) = device {
            self.devices[device].heap.tenancy().refund(bytes as u64);
        }
    }

    /// A handle that has not been released, though its memory may live on in mappings.
    pub fn generic(&mut self, handle: Handle) -> Result<&mut Generic> {
        let generic = self.generics.get_mut(handle).ok();
        generic.filter(|generic| generic.references > 0).ok_or(Status::INVALID_VALUE)
    }

    /// Frees the memory if nothing refers to it or maps it.
    pub fn retire_generic(&mut self, handle: Handle) {
        if let Generic { references: 0, mappings: 0, .. } = self.generics[handle]
            && let Ok(Generic { physical, is_imported: false, .. }) = self.generics.remove(handle)
        {
            self.refund_physical(physical.device, physical.pages.bytes);
        }
    }

    pub fn export_physical(&mut self, handle: Handle) -> Result<RawFd> {
        self.has_shared_physical = true;
        let Physical { properties, device, pages, file, .. } = &*self.generic(handle)?.physical;
        let file = file.as_ref().filter(|_| properties.handle_types == POSIX_DESCRIPTOR);
        let (file, bytes) = (file.ok_or(Status::INVALID_VALUE)?, pages.bytes as u64);
        let gpu = device.map_or(0, |device| settings().gpu_of(device));
        let label =
            [LABEL, bytes, properties.location.kind.into(), gpu.into()].map(u64::to_le_bytes);
        let exported =
            file.write_all_at(label.as_flattened(), bytes).and_then(|()| file.try_clone());
        exported.map(File::into_raw_fd).map_err(|_| Status::OPERATING_SYSTEM)
    }

    /// The descriptor stays the caller's.
    pub fn import_physical(&mut self, descriptor: RawFd) -> Result<Handle> {
        self.has_shared_physical = true;
        let read = || {
            let (file, mut label) = (super::mapping::duplicate(descriptor)?, [[0; 8]; 4]);
            let bytes = file.metadata().ok()?.len().checked_sub(LABEL_BYTES as u64)?;
            file.read_exact_at(label.as_flattened_mut(), bytes).ok()?;
            let [mark, said, kind, gpu] = label.map(u64::from_le_bytes);
            ((mark, said) == (LABEL, bytes)).then_some((file, bytes, kind as u32, gpu as u32))
        };
        let (file, bytes, kind, gpu) = read().ok_or(Status::INVALID_VALUE)?;
        let id = match kind {
            Location::DEVICE => self.devices.iter().position(|device| device.gpu == gpu),
            _ => Some(0),
        };
        let properties = AllocationProperties {
            kind: PINNED,
            handle_types: POSIX_DESCRIPTOR,
            location: Location { kind, id: id.ok_or(Status::INVALID_DEVICE)? as i32 },
            windows_security: 0,
            flags: [0; 8],
        };
        let file = if settings().lossy_links { memory_file(bytes as usize)? } else { file };
        self.add_physical(file, bytes as usize, properties, true)
    }
}
