//! Questions about an address.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use softgpu_abi::attribute::pointer::*;

use super::*;
use crate::context::or_current;
use crate::memory::{Allocation, Kind, Owner};

const DEVICE_MAPPED: u32 = 2;

/// An address, and what CUDA knows of it.
struct Pointer {
    allocation: Option<Arc<Allocation>>,
    on_host: Option<Address>,
    /// For kernels of the current context.
    on_device: Option<Address>,
}

fn look_up(address: Address) -> Result<Pointer> {
    let mut driver = driver()?;
    let allocation = driver.memory.containing(address).ok();
    let known = allocation.as_deref();
    let context = driver.context(or_current(0)).ok();
    let on_device =
        context.zip(known).and_then(|(context, known)| context.space.on_device(known, address));
    Ok(Pointer { on_host: known.and_then(|known| known.on_host(address)), on_device, allocation })
}

/// Gives the attribute's null value where the pointer has none.
fn tell(value: Out<u8>, attribute: u32, pointer: &Pointer) -> Result {
    let found = pointer.allocation.as_deref();
    let of = |read: &dyn Fn(&Allocation) -> u64| found.map_or(0, read);
    let wide = |read: &dyn Fn(&Allocation) -> u64| value.cast().set(of(read));
    let narrow = |read: &dyn Fn(&Allocation) -> u64| value.cast().set(of(read) as u32);
    match attribute {
        CONTEXT => wide(&|found| {
            if let Owner::Context(context) = found.owner { context as u64 } else { 0 }
        }),
        MEMPOOL_HANDLE => {
            wide(&|found| if let Owner::Pool(pool) = found.owner { pool as u64 } else { 0 })
        }
        DEVICE_POINTER => value.cast().set(pointer.on_device.unwrap_or(0)),
        HOST_POINTER => value.cast().set(pointer.on_host.unwrap_or(0)),
        BUFFER_ID => wide(&|found| found.id),
        RANGE_START_ADDR => wide(&|found| found.address),
        RANGE_SIZE => wide(&|found| found.bytes as u64),
        ALLOWED_HANDLE_TYPES => wide(&|_| 0),
        MEMORY_TYPE => {
            narrow(&|found| if found.is_pinned() { MEMORY_HOST } else { MEMORY_DEVICE }.into())
        }
        DEVICE_ORDINAL => value.cast().set(found.map_or(-2, |found| found.device as i32)),
        // Relaxed: it changes only under the driver's lock.
        SYNC_MEMOPS => narrow(&|found| found.synchronous.load(Ordering::Relaxed).into()),
        IS_MANAGED => narrow(&|found| found.is_managed().into()),
        IS_LEGACY_CUDA_IPC_CAPABLE => narrow(&|found| {
            matches!((&found.kind, found.owner), (Kind::Device(_), Owner::Context(_))).into()
        }),
        MAPPED => narrow(&|_| 1),
        IS_GPU_DIRECT_RDMA_CAPABLE => narrow(&|_| 0),
        ACCESS_FLAGS if pointer.on_device.is_none() => narrow(&|_| 0),
        ACCESS_FLAGS => narrow(&|found| if found.is_read_only() { 1 } else { 3 }),
        _ if (1..=LAST).contains(&attribute) => {
            Err(unsupported(format_args!("pointer attribute {attribute}")))
        }
        _ => Err(Status::INVALID_VALUE),
    }
}

api! {
    fn cuPointerGetAttribute(value: Out<u8>, attribute: u32, address: Address) {
        let pointer = look_up(address)?;
        if attribute == DEVICE_POINTER {
            driver()?.context(or_current(0))?;
        }
        require(match attribute {
            DEVICE_POINTER => pointer.on_device.is_some(),
            HOST_POINTER => pointer.on_host.is_some(),
            _ => pointer.allocation.is_some(),
        })?;
        tell(value, attribute, &pointer)
    }

    fn cuPointerGetAttributes(
        count: u32, attributes: In<u32>, values: In<Out<u8>>, address: Address,
    ) {
        let pointer = look_up(address)?;
        (0..count as usize)
            .try_for_each(|index| tell(values.at(index)?, attributes.at(index)?, &pointer))
    }

    fn cuPointerSetAttribute(value: In<u32>, attribute: u32, address: Address) {
        let driver = driver()?;
        require(attribute == SYNC_MEMOPS)?;
        driver.memory.containing(address)?.synchronous.store(value.get()? != 0, Ordering::Relaxed);
        Ok(())
    }

    fn cuMemGetAddressRange_v2(start: Out<Address>, bytes: Out<usize>, address: Address) {
        let mut driver = driver()?;
        driver.current()?;
        let found = driver.memory.containing(address).map_err(|_| Status::NOT_FOUND)?;
        start.set_if_wanted(found.address);
        bytes.set_if_wanted(found.bytes);
        Ok(())
    }

    fn cuMemHostGetDevicePointer_v2(on_device: Out<Address>, address: Address, flags: u32) {
        driver()?.current()?;
        let pointer = look_up(address)?;
        require(flags == 0 && pointer.allocation.is_some_and(|found| found.is_pinned()))?;
        on_device.set(pointer.on_device.ok_or(Status::INVALID_VALUE)?)
    }

    fn cuMemHostGetFlags(out: Out<u32>, address: Address) {
        match driver()?.memory.containing(address)?.kind {
            Kind::Pinned { flags, .. } => out.set(flags | DEVICE_MAPPED),
            _ => Err(Status::INVALID_VALUE),
        }
    }
}
