//! Shares an allocation with another process under the shim, which the driver cannot do for memory
//! that is mapped in chunks.
//!
//! The handle names the exporter's socket. There the importer gets the driver's own handle of the
//! shadow, whose opening and closing succeed or fail as they would natively, and then the chunks.

pub mod wire;

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Weak};
use std::{io, ptr, thread};

use warpshim_common::warn;

use super::region::{Chunk, ChunkMemory, Region};
use super::{placed, release};
use crate::driver::{self, Block, Device, INVALID_VALUE, IpcHandle, Pointer, RawContext, Status};
use crate::state::{PlacedAllocation, Tier, process};
use crate::sync;
use crate::tuning::memory::IPC_ACCEPT_PAUSE;
use wire::{Listener, Manifest, SocketName, Ticket};

const MAP_FAILED: Status = 205;
const OPERATING_SYSTEM: Status = 304;
const INVALID_HANDLE: Status = 400;

#[derive(Default)]
pub(super) struct IpcHandles {
    /// Where this process listens, from its first export on.
    socket: Option<SocketName>,
    exports: Vec<Export>,
    imports: Vec<Import>,
}

struct Export {
    ticket: Ticket,
    allocation: Weak<PlacedAllocation>,
    shadow: IpcHandle,
}

/// Known by its ticket, since the exporter may free it and give the shadow's address to another.
struct Import {
    ticket: Ticket,
    allocation: Weak<PlacedAllocation>,
    opens: usize,
}

/// The allocation must be pinned.
pub fn export(allocation: &Arc<PlacedAllocation>) -> Result<IpcHandle, Status> {
    let shadow = allocation.shadow.export().map_err(|error| error.status)?;
    let IpcHandles { socket, exports, .. } = &mut *placed().handles.lock();
    exports.retain(|export| export.allocation.strong_count() > 0);
    if let Some(known) = exports.iter().find(|it| ptr::eq(it.allocation.as_ptr(), &**allocation)) {
        return Ok(known.ticket.handle());
    }

    let ticket = socket.map_or_else(listen, Ok).and_then(|name| Ticket::new(*socket.insert(name)));
    let ticket = ticket.map_err(|cause| {
        warn!("cannot offer memory to other processes: {cause}");
        OPERATING_SYSTEM
    })?;
    exports.push(Export { ticket, allocation: Arc::downgrade(allocation), shadow });
    Ok(ticket.handle())
}

/// Starts a thread that answers importers for as long as the process lives. One that gets no answer
/// reports that itself.
fn listen() -> io::Result<SocketName> {
    let (listener, name) = Listener::bind()?;
    let serve = move || loop {
        match listener.accept() {
            Ok(importer) => _ = importer.map(|importer| answer(&importer)),
            Err(_) => thread::sleep(IPC_ACCEPT_PAUSE),
        }
    };
    // A panic closes the socket, so its tickets are void. The next export listens anew.
    let give_up = || {
        let mut handles = placed().handles.lock();
        (handles.socket, handles.exports) = Default::default();
    };
    sync::spawn("warpshim-ipc", serve, give_up).map(|()| name)
}

fn answer(importer: &UnixStream) -> Option<()> {
    let (ticket, _) = wire::receive::<Ticket>(importer).ok()?;
    let (allocation, shadow) = {
        let handles = placed().handles.lock();
        let export = handles.exports.iter().find(|export| export.ticket == ticket)?;
        (export.allocation.upgrade()?, export.shadow)
    };
    let manifest = with_region(&allocation, |region| {
        Some(Manifest {
            shadow,
            bytes: allocation.range.end - allocation.range.start,
            offset: allocation.range.start - region.start(),
            region_bytes: region.mapped_end() - region.start(),
            chunks: region.chunks.len() as u64,
        })
    })?;
    wire::send(importer, &manifest, None).ok()?;
    (0..manifest.chunks as usize).try_for_each(|index| {
        let (bytes, descriptor) = with_region(&allocation, |region| {
            let block = &region.chunks[index].memory.block;
            Some((block.bytes, block.export().ok()?))
        })?;
        wire::send(importer, &bytes, Some(descriptor.as_fd())).ok()
    })
}

/// Locks the heap for one step of an answer, so that it is not held while the importer is waited for.
/// `None` once the allocation has been freed, or the process is exiting.
fn with_region<T>(
    allocation: &Arc<PlacedAllocation>,
    read: impl FnOnce(&Region) -> Option<T>,
) -> Option<T> {
    let (heap, start) = (placed().heap.lock(), allocation.range.start);
    let is_live = process().directory.holding(start).is_some_and(|it| Arc::ptr_eq(&it, allocation));
    (is_live && !process().mode.is_exiting()).then(|| read(heap.region_holding(start)?))?
}

/// `None` for a handle of the driver's own.
pub fn open(handle: IpcHandle, flags: u32) -> Option<Result<u64, Status>> {
    Ticket::in_handle(handle).map(|ticket| import(ticket, flags))
}

fn import(ticket: Ticket, flags: u32) -> Result<u64, Status> {
    let device = Device::current().map_err(|error| error.status)?;
    let context = RawContext::current().unwrap_or_default();
    let ask = || {
        let exporter = ticket.present()?;
        wire::receive::<Manifest>(&exporter).map(|(manifest, _)| (exporter, manifest))
    };
    let (exporter, manifest) = ask().map_err(|_| INVALID_HANDLE)?;
    (manifest.offset.checked_add(manifest.bytes).is_some_and(|end| end <= manifest.region_bytes))
        .then_some(())
        .ok_or(INVALID_VALUE)?;

    let imports = &mut placed().handles.lock().imports;
    let shadow = Pointer::open(manifest.shadow, flags).map_err(|error| error.status)?;
    placed().heap.lock().add_user(device);
    imports.retain(|import| import.allocation.strong_count() > 0);
    for import in imports.iter_mut().filter(|import| import.ticket == ticket) {
        if let Some(known) = import.allocation.upgrade().filter(|it| it.shadow == shadow) {
            import.opens += 1;
            return Ok(known.range.start);
        }
    }

    let Some(region) = receive_region(&exporter, &manifest, device, context) else {
        let _ = shadow.close();
        warn!(
            "another process's memory cannot be mapped: a part may lie out of GPU {}'s reach",
            device.0
        );
        return Err(MAP_FAILED);
    };
    let start = region.start() + manifest.offset;
    let range = start..start + manifest.bytes;
    let stripes = region.stripes(&range);
    let mut heap = placed().heap.lock();
    // Where the chunks lie is unknown here, so some of the GPUs may be refused.
    for &user in heap.users.iter().filter(|&&user| user != device) {
        region.chunks.iter().for_each(|chunk| _ = region.addresses.open(chunk.at, &[user]));
    }
    heap.insert(region);

    let allocation = Arc::new(PlacedAllocation { range, stripes, shadow, owner: Some(context) });
    imports.push(Import { ticket, allocation: Arc::downgrade(&allocation), opens: 1 });
    process().directory.insert(allocation);
    Ok(start)
}

fn receive_region(
    exporter: &UnixStream,
    manifest: &Manifest,
    device: Device,
    context: RawContext,
) -> Option<Region> {
    let mut region = Region::reserve(manifest.region_bytes, device, Some(context)).ok()?;
    region.is_pinned = true;
    for _ in 0..manifest.chunks {
        let (bytes, descriptor) = wire::receive::<u64>(exporter).ok()?;
        let (at, tier) = (region.mapped_end(), Tier::Gpu(device));
        let block = Block::import(descriptor?.as_fd(), bytes).ok()?;
        region.addresses.map(at, &block, &[device]).ok()?;
        let memory = ChunkMemory { block, tier, extra_charge: None };
        region.chunks.push(Chunk { at, belongs: tier, memory, _charge: None });
    }
    (region.mapped_end() == region.addresses.range.end).then_some(region)
}

/// Unmaps an import once it has been closed as often as it was opened.
pub fn close(allocation: &PlacedAllocation) -> driver::Result<()> {
    // This and the release may wait for the program's work, so no lock is held.
    allocation.shadow.close()?;
    let is_still_open = {
        let imports = &mut placed().handles.lock().imports;
        let is_it = |import: &Import| ptr::eq(import.allocation.as_ptr(), allocation);
        imports.iter_mut().filter(|import| is_it(import)).for_each(|import| import.opens -= 1);
        imports.retain(|import| import.opens > 0);
        imports.iter().any(is_it)
    };
    if !is_still_open && process().directory.take(allocation.range.start).is_some() {
        release(allocation);
    }
    Ok(())
}
