//! Allocating and freeing. All but allocating device or managed memory drains the device.

use super::stream::on_stream;
use super::*;
use crate::memory::{Allocation, Kind, Mapping, Owner, Rows, Shape, is_mapped};
use crate::state::{Driver, State};
use crate::work::Work;

const PITCH_ALIGNMENT: usize = 512;
const WRITE_COMBINED: u32 = 4;
const REGISTER_IO_MEMORY: u32 = 4;

/// The current context, for an allocation that needs no drain.
pub(super) fn allocating(bytes: usize) -> Result<(Driver, Handle)> {
    let mut driver = driver()?;
    let context = driver.current()?;
    driver.unsafe_for_capture()?;
    require(bytes > 0).map(|()| (driver, context))
}

fn own(state: &State, context: Handle, address: Address, bytes: usize, kind: Kind) -> Address {
    state.memory.insert(
        address,
        bytes,
        kind,
        Owner::Context(context),
        state.contexts[context].device,
    )
}

/// Removes an allocation of the `expected` kind, once no work can be using it.
fn release(address: Address, expected: impl Fn(&Allocation) -> bool, otherwise: Status) -> Result {
    let mut driver = driver()?;
    let context = driver.current()?;
    driver.unsafe_for_capture()?;
    let find = |state: &State| {
        state.memory.starting_at(address).ok().filter(|found| expected(found)).ok_or(otherwise)
    };
    let allocation = find(&driver)?;
    match allocation.owner {
        _ if allocation.is_on_host() => driver.drain_all(),
        Owner::Context(owner) => driver.drain(owner)?,
        // Stream-ordered memory is freed at once: its users are the program's to wait for.
        _ => return driver.begin_free(&allocation).map(|()| driver.end_free(&allocation)),
    }
    driver.wait(context, &[])?;
    require(find(&driver)?.id == allocation.id)?;
    if matches!(allocation.kind, Kind::Device(_)) {
        driver.begin_free(&allocation)?;
    }
    driver.memory.remove(address);
    Ok(())
}

/// Checks that a range is managed memory. Where that lives is only ever a hint, and all of it is
/// always within everyone's reach here.
fn check_managed(state: &State, address: Address, bytes: usize) -> Result {
    require(bytes > 0)?;
    require(state.place(address, Rows::default(), Shape::line(bytes))?.is_managed())
}

fn hint(address: Address, bytes: usize, stream: Handle, null: NullStream) -> Result {
    let (mut driver, stream) = on_stream(stream, null)?;
    check_managed(&driver, address, bytes)?;
    driver.never_captured(stream)?;
    driver.submit(stream, Work::Nothing).map(drop)
}

api! {
    fn cuMemGetInfo_v2(free: Out<u64>, total: Out<u64>) {
        let mut driver = driver()?;
        let context = driver.current()?;
        let usage = &driver.devices[driver.contexts[context].device].heap.tenancy().usage;
        free.set_if_wanted(usage.free());
        total.set_if_wanted(usage.capacity);
        Ok(())
    }

    fn cuMemAlloc_v2(address: Out<Address>, bytes: usize) {
        let (driver, context) = allocating(bytes)?;
        address.set_with(|| {
            let block = driver.devices[driver.contexts[context].device].heap.allocate(bytes, 1)?;
            Ok(own(&driver, context, block.address(), bytes, Kind::Device(block)))
        })
    }

    fn cuMemAllocPitch_v2(
        address: Out<Address>, pitch: Out<usize>, width: usize, height: usize, element_bytes: u32,
    ) {
        let row = width.checked_next_multiple_of(PITCH_ALIGNMENT).ok_or(Status::OUT_OF_MEMORY)?;
        require(matches!(element_bytes, 4 | 8 | 16))?;
        pitch.set(row)?;
        cuMemAlloc_v2(address, row.saturating_mul(height)).result()
    }

    fn cuMemAllocManaged(address: Out<Address>, bytes: usize, flags: u32) {
        let (driver, context) = allocating(bytes)?;
        require(matches!(flags, 1 | 2))?;
        address.set_with(|| {
            let pages = Mapping::private(bytes)?;
            Ok(own(
                &driver,
                context,
                pages.start as Address,
                bytes,
                Kind::Managed { _pages: pages, is_variable: false },
            ))
        })
    }

    fn cuMemFree_v2(address: Address) {
        let freeable = |found: &Allocation| {
            matches!(
                found.kind,
                Kind::Device(_) | Kind::Graph(_) | Kind::Managed { is_variable: false, .. }
            )
        };
        if address == 0 { ready() } else { release(address, freeable, Status::INVALID_VALUE) }
    }

    fn cuMemHostAlloc(address: Out<Address>, bytes: usize, flags: u32) {
        let mut driver = driver()?;
        let context = driver.current_drained()?;
        require(flags <= 7 && bytes > 0)?;
        address.set_with(|| {
            let pages = Mapping::private(bytes)?;
            let aliases =
                (flags & WRITE_COMBINED != 0).then(|| Mapping::inaccessible(bytes)).transpose()?;
            let alias = aliases.as_ref().map(|addresses| addresses.start as Address);
            let address = own(
                &driver,
                context,
                pages.start as Address,
                bytes,
                Kind::Pinned { _pages: pages, flags, alias },
            );
            if let Some((alias, addresses)) = alias.zip(aliases) {
                let of = driver.memory.starting_at(address)?;
                own(&driver, context, alias, bytes, Kind::Alias { _addresses: addresses, of });
            }
            Ok(address)
        })
    }

    fn cuMemAllocHost_v2(address: Out<Address>, bytes: usize) {
        cuMemHostAlloc(address, bytes, 0).result()
    }

    fn cuMemFreeHost(address: Address) {
        let pinned = |found: &Allocation| matches!(found.kind, Kind::Pinned { .. });
        if address == 0 { ready() } else { release(address, pinned, Status::INVALID_VALUE) }
    }

    fn cuMemHostRegister | cuMemHostRegister_v2(address: Address, bytes: usize, flags: u32) {
        let mut driver = driver()?;
        let context = driver.current_drained()?;
        require(flags <= 15 && flags & REGISTER_IO_MEMORY == 0 && bytes > 0)?;
        match driver.memory.overlapping(address, bytes) {
            Some(other) if other.is_pinned() => return Err(Status::HOST_MEMORY_ALREADY_REGISTERED),
            other => require(other.is_none() && is_mapped(address, bytes))?,
        }
        driver.place(address, Rows::default(), Shape::line(bytes))?;
        own(&driver, context, address, bytes, Kind::Registered { flags });
        Ok(())
    }

    fn cuMemHostUnregister(address: Address) {
        release(
            address,
            |found| matches!(found.kind, Kind::Registered { .. }),
            Status::HOST_MEMORY_NOT_REGISTERED,
        )
    }

    fn cuIpcGetMemHandle(handle: Out<IpcHandle>, address: Address) {
        let mut driver = driver()?;
        driver.current()?;
        handle.set(driver.export_memory(address)?)
    }

    fn cuIpcOpenMemHandle | cuIpcOpenMemHandle_v2(
        address: Out<Address>, handle: IpcHandle, flags: u32,
    ) {
        let (mut driver, context) = allocating(1)?;
        require(flags <= 1)?;
        address.set_with(|| driver.import_memory(handle, context))
    }

    fn cuIpcCloseMemHandle(address: Address) {
        let mut driver = driver()?;
        driver.current_drained()?;
        let Kind::Imported(import) = &driver.memory.starting_at(address)?.kind else {
            return Err(Status::INVALID_VALUE);
        };
        if import.close() {
            driver.memory.remove(address);
        }
        Ok(())
    }

    fn cuMemAdvise | cuMemAdvise_v2(address: Address, bytes: usize, advice: u32) {
        require((1..=6).contains(&advice))?;
        check_managed(&*driver()?, address, bytes)
    }

    fn cuMemPrefetchAsync / cuMemPrefetchAsync_ptsz [null](
        address: Address, bytes: usize, _device: i32, stream: Handle,
    ) {
        hint(address, bytes, stream, null)
    }

    fn cuMemPrefetchAsync_v2 / cuMemPrefetchAsync_v2_ptsz [null](
        address: Address, bytes: usize, _to: Location, flags: u32, stream: Handle,
    ) {
        require(flags == 0)?;
        hint(address, bytes, stream, null)
    }

    fn cuStreamAttachMemAsync / cuStreamAttachMemAsync_ptsz [null](
        stream: Handle, address: Address, bytes: usize, flags: u32,
    ) {
        require(matches!(flags, 1 | 2 | 4))?;
        hint(address, bytes.max(1), stream, null)
    }
}
