//! Addresses and the memory behind them, made apart. Unlike other things that the shim creates, no
//! context frees them, so they are owned.

use std::ffi::{c_int, c_uint, c_void};
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr;

use cudarc::driver::sys::CUdevice_attribute::*;
use cudarc::driver::sys::CUmemAccess_flags::{self, *};
use cudarc::driver::sys::CUmemAllocationHandleType::*;
use cudarc::driver::sys::CUmemLocationType::*;
use cudarc::driver::sys::{
    CUmemAccessDesc, CUmemAllocationProp, CUmemAllocationProp_st__bindgen_ty_1,
    CUmemAllocationType, CUmemLocation, CUmemLocationType,
};

use super::Device;
use super::raw::{self, Result, fetch};

/// A `CUmemLocation`. Its kind stays an integer, since a newer driver has newer ones.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct MemLocation {
    kind: c_uint,
    id: c_int,
}

impl MemLocation {
    pub fn device(self) -> Option<Device> {
        (self.kind == CU_MEM_LOCATION_TYPE_DEVICE as c_uint).then_some(Device(self.id))
    }
}

/// A `CUmemAllocationProp` of the program's, in integers for the same reason.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct BlockProperties {
    kind: c_uint,
    pub handle_types: c_uint,
    pub location: MemLocation,
    windows_attributes: usize,
    compression: u8,
    pub has_rdma: u8,
    /// Its special uses, and room for later ones.
    uses: [u8; 6],
}

const _: () = assert!(size_of::<BlockProperties>() == size_of::<CUmemAllocationProp>());

impl BlockProperties {
    pub fn may_be_exported_as(&self, kind: c_uint) -> bool {
        self.handle_types & kind != 0
    }
}

/// What a block is made of.
#[derive(Clone, Copy)]
pub struct Backing(CUmemAllocationProp);

// SAFETY: its one pointer is always null.
unsafe impl Send for Backing {}

impl Backing {
    fn new(type_: CUmemLocationType, id: c_int, is_exportable: bool, has_rdma: bool) -> Self {
        Self(CUmemAllocationProp {
            type_: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            requestedHandleTypes: if is_exportable {
                CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
            } else {
                CU_MEM_HANDLE_TYPE_NONE
            },
            location: CUmemLocation { type_, id },
            win32HandleMetaData: ptr::null_mut(),
            allocFlags: CUmemAllocationProp_st__bindgen_ty_1 {
                compressionType: 0,
                gpuDirectRDMACapable: has_rdma.into(),
                usage: 0,
                reserved: [0; 4],
            },
        })
    }

    /// Other processes and network cards can use it, if they can use the device's ordinary memory.
    pub fn on(device: Device) -> Self {
        let has = |attribute| device.attribute(attribute) == Ok(1);
        Self::new(
            CU_MEM_LOCATION_TYPE_DEVICE,
            device.0,
            has(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED),
            has(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED),
        )
    }

    /// The kinds of host memory, best first. Which ones work depends on the driver and the container.
    pub fn on_host_near(device: Device) -> [Self; 3] {
        let attribute = CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID as _;
        // SAFETY: it writes one integer.
        let node = fetch(|node| unsafe { raw::cuDeviceGetAttribute(node, attribute, device) });
        let node = node.unwrap_or(0).max(0);
        [
            Self::new(CU_MEM_LOCATION_TYPE_HOST_NUMA, node, true, false),
            Self::new(CU_MEM_LOCATION_TYPE_HOST_NUMA, node, false, false),
            Self::new(CU_MEM_LOCATION_TYPE_HOST, 0, false, false),
        ]
    }

    /// Whether its memory can do all that the program asks of its own.
    pub fn can_stand_for(&self, asked: &BlockProperties) -> bool {
        asked.kind == self.0.type_ as c_uint
            && asked.handle_types & !(self.0.requestedHandleTypes as c_uint) == 0
            && asked.has_rdma <= self.0.allocFlags.gpuDirectRDMACapable
            && (asked.windows_attributes, asked.compression, asked.uses) == (0, 0, [0; 6])
    }

    pub fn granularity(&self) -> Result<u64> {
        // SAFETY: it reads the properties and writes one size.
        fetch(|bytes| unsafe { raw::cuMemGetAllocationGranularity(bytes, &self.0, 0) })
    }
}

/// Physical memory. It lasts until it is dropped, unmapped everywhere, and closed by every importer.
pub struct Block {
    handle: u64,
    pub bytes: u64,
}

impl Block {
    pub fn create(backing: &Backing, bytes: u64) -> Result<Self> {
        // SAFETY: it reads the properties and writes one handle.
        fetch(|handle| unsafe { raw::cuMemCreate(handle, bytes, &backing.0, 0) })
            .map(|handle| Self { handle, bytes })
    }

    pub fn handle(&self) -> u64 {
        self.handle
    }

    /// The program's own `cuMemMap`.
    pub fn map_for_program(&self, range: &Range<u64>, offset: u64, flags: u64) -> Result<()> {
        // SAFETY: the driver checks the program's arguments.
        unsafe { raw::cuMemMap(range.start, range.end - range.start, offset, self.handle, flags) }
    }

    pub fn export(&self) -> Result<OwnedFd> {
        let kind = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR as _;
        // SAFETY: it writes one new descriptor, which nothing else owns.
        unsafe {
            fetch(|descriptor| raw::cuMemExportToShareableHandle(descriptor, self.handle, kind, 0))
                .map(|descriptor| OwnedFd::from_raw_fd(descriptor))
        }
    }

    pub fn import(descriptor: BorrowedFd, bytes: u64) -> Result<Self> {
        let kind = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR as _;
        let by_value = descriptor.as_raw_fd() as usize as *mut c_void;
        // SAFETY: the descriptor is open, and it writes one handle.
        fetch(|handle| unsafe { raw::cuMemImportFromShareableHandle(handle, by_value, kind) })
            .map(|handle| Self { handle, bytes })
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and is released once.
        let _ = unsafe { raw::cuMemRelease(self.handle) };
    }
}

/// A range of addresses, and the blocks that are mapped in it.
pub struct Reservation {
    pub range: Range<u64>,
    /// In address order.
    mapped: Vec<Range<u64>>,
}

impl Reservation {
    pub fn new(bytes: u64, alignment: u64) -> Result<Self> {
        // SAFETY: it writes one address.
        fetch(|start| unsafe { raw::cuMemAddressReserve(start, bytes, alignment, 0, 0) })
            .map(|start| Self { range: start..start + bytes, mapped: Vec::new() })
    }

    /// Maps the block and opens it to `devices`, or leaves the addresses unmapped.
    pub fn map(&mut self, at: u64, block: &Block, devices: &[Device]) -> Result<()> {
        // SAFETY: the driver checks that the addresses are reserved and vacant.
        unsafe { raw::cuMemMap(at, block.bytes, 0, block.handle, 0)? };
        let index = self.mapped.partition_point(|it| it.start < at);
        self.mapped.insert(index, at..at + block.bytes);
        self.open(at, devices).inspect_err(|_| _ = self.unmap(at))
    }

    /// Lets `devices`, too, read and write the block that is mapped there.
    pub fn open(&self, at: u64, devices: &[Device]) -> Result<()> {
        let Some(index) = self.index_of(at) else { return Ok(()) };
        let grants = devices.iter().map(|&it| grant(it, CU_MEM_ACCESS_FLAGS_PROT_READWRITE));
        set_access(&self.mapped[index], &Vec::from_iter(grants))
    }

    /// It does not wait for work that uses the addresses. Does nothing where nothing is mapped.
    pub fn unmap(&mut self, at: u64) -> Result<()> {
        let Some(index) = self.index_of(at) else { return Ok(()) };
        // SAFETY: that is one whole mapping of ours.
        unsafe { raw::cuMemUnmap(at, self.mapped[index].end - at)? };
        self.mapped.remove(index);
        Ok(())
    }

    fn index_of(&self, at: u64) -> Option<usize> {
        self.mapped.binary_search_by_key(&at, |it| it.start).ok()
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // SAFETY: the mappings and the addresses are ours, and end once.
        unsafe {
            for mapping in &self.mapped {
                let _ = raw::cuMemUnmap(mapping.start, mapping.end - mapping.start);
            }
            let _ = raw::cuMemAddressFree(self.range.start, self.range.end - self.range.start);
        }
    }
}

/// A block at addresses of its own. Unlike a free, dropping it waits for nothing, so nothing may be using it.
pub struct MappedBlock {
    addresses: Reservation,
    pub block: Block,
}

impl Device {
    pub fn can_map(self) -> bool {
        self.attribute(CU_DEVICE_ATTRIBUTE_VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED) == Ok(1)
    }
}

impl MappedBlock {
    pub fn create(device: Device, least_bytes: u64) -> Result<Self> {
        Self::backed_by(&Backing::on(device), device, least_bytes)
    }

    /// In the host's memory, if the device has no room.
    pub fn create_anywhere(device: Device, least_bytes: u64) -> Result<Self> {
        Self::create(device, least_bytes).or_else(|cause| {
            let on_host = |it| Self::backed_by(&it, device, least_bytes).ok();
            Backing::on_host_near(device).into_iter().find_map(on_host).ok_or(cause)
        })
    }

    fn backed_by(backing: &Backing, user: Device, least_bytes: u64) -> Result<Self> {
        let bytes = least_bytes.next_multiple_of(backing.granularity()?);
        Self::open(Block::create(backing, bytes)?, user)
    }

    pub fn open(block: Block, user: Device) -> Result<Self> {
        let mut addresses = Reservation::new(block.bytes, 0)?;
        addresses.map(addresses.range.start, &block, &[user]).map(|()| Self { addresses, block })
    }

    pub fn address(&self) -> u64 {
        self.addresses.range.start
    }
}

/// A mapping that the program has made, with the access that it has given.
pub struct ForeignMapping {
    range: Range<u64>,
    grants: Vec<CUmemAccessDesc>,
}

impl ForeignMapping {
    /// It has given none to GPUs other than `users`.
    pub fn read(range: Range<u64>, users: &[Device]) -> Result<Self> {
        let mut grants = Vec::new();
        for &user in users {
            let location = grant(user, CU_MEM_ACCESS_FLAGS_PROT_NONE).location;
            // SAFETY: it reads the location and writes one integer.
            let flags = fetch(|it| unsafe { raw::cuMemGetAccess(it, &location, range.start) })?;
            let known = [CU_MEM_ACCESS_FLAGS_PROT_READ, CU_MEM_ACCESS_FLAGS_PROT_READWRITE];
            grants
                .extend(known.into_iter().find(|&it| it as u64 == flags).map(|it| grant(user, it)));
        }
        Ok(Self { range, grants })
    }

    /// Puts the block behind its addresses, which nothing may be using.
    pub fn point_at(&self, block: &Block) -> Result<()> {
        // SAFETY: that is one whole mapping. It is gone already if an earlier try has failed.
        let _ = unsafe { raw::cuMemUnmap(self.range.start, self.range.end - self.range.start) };
        block.map_for_program(&self.range, 0, 0)?;
        if self.grants.is_empty() { Ok(()) } else { set_access(&self.range, &self.grants) }
    }
}

fn grant(user: Device, flags: CUmemAccess_flags) -> CUmemAccessDesc {
    let location = CUmemLocation { type_: CU_MEM_LOCATION_TYPE_DEVICE, id: user.0 };
    CUmemAccessDesc { location, flags }
}

fn set_access(range: &Range<u64>, grants: &[CUmemAccessDesc]) -> Result<()> {
    // SAFETY: it reads that many grants.
    unsafe {
        raw::cuMemSetAccess(range.start, range.end - range.start, grants.as_ptr(), grants.len())
    }
}
