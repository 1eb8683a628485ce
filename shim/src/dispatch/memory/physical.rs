//! Memory that the program creates and maps itself. It is the driver's own, and only counted, or placed.

use std::ops::Range;

use warpshim_common::SealReason;

use super::{counted, exposure, placement, reclaiming, status_of};
use crate::dispatch::carefully;
use crate::dispatch::suspension::{Obstacle, note_obstacle};
use crate::driver::{BlockProperties, Device, INVALID_VALUE, RawContext, SUCCESS, Status};
use crate::memory::{AllocationKind, PlacementRequest, physical as placed};
use crate::share::limits::physical;
use crate::state::Thread;

/// `made` reads the driver's handle, and `give` writes the one that the program gets.
pub fn create(
    properties: BlockProperties,
    home: Device,
    bytes: u64,
    forward: impl Fn() -> Status,
    made: impl Fn() -> u64,
    give: impl FnOnce(u64),
) -> Status {
    let native = || {
        physical::create(home, bytes, || reclaiming(Some(home), || bytes, &forward), &made)
            .map(|()| made())
    };
    counted(&forward, || {
        let (context, kind) =
            (RawContext::current().unwrap_or_default(), AllocationKind::Physical(properties));
        let handle = placement::allocate(&PlacementRequest { bytes, home, context, kind }, native);
        Some(status_of(handle.map(give), home, bytes))
    })
}

/// `made` and `give` are as for [`create`].
pub fn retain(
    address: u64,
    forward: impl Fn() -> Status,
    made: impl FnOnce() -> u64,
    give: impl FnOnce(u64),
) -> Status {
    counted(&forward, || {
        Some(match placed::retain(address).map(give) {
            Some(()) => SUCCESS,
            // To the program, what the shim has mapped is ordinary memory.
            None if exposure::placed_at(address).is_some() => INVALID_VALUE,
            None => physical::retain(address, &forward, made),
        })
    })
}

pub fn release(handle: u64, forward: impl Fn() -> Status) -> Status {
    counted(&forward, || {
        placed::release(handle).or_else(|| Some(physical::release(handle, &forward)))
    })
}

pub fn map(
    range: Range<u64>,
    offset: u64,
    handle: u64,
    flags: u64,
    forward: impl Fn() -> Status,
) -> Status {
    // An allocator creates all the pieces of one request before it maps any.
    Thread::current().was_refused.set(false);
    let map = || placed::map(&range, offset, handle, flags).unwrap_or_else(&forward);
    counted(&forward, || Some(physical::map(range.clone(), handle, || reclaiming(None, || 0, map))))
}

pub fn unmap(range: Range<u64>, forward: impl Fn() -> Status) -> Status {
    counted(&forward, || {
        let status = physical::unmap(range.clone(), &forward);
        (status == SUCCESS).then(|| placed::unmapped(&range));
        Some(status)
    })
}

/// `users` has `None` for the host, whose accesses no stop could hold back during a move.
pub fn set_access(
    range: Range<u64>,
    users: Vec<Option<Device>>,
    forward: impl FnOnce() -> Status,
) -> Status {
    if users.contains(&None) {
        exposure::pin(range);
    }
    exposure::open_to(forward, || users.into_iter().flatten().collect())
}

pub fn describe(
    handle: u64,
    forward: impl FnOnce() -> Status,
    give: impl FnOnce(BlockProperties),
) -> Status {
    carefully(SealReason::Memory, || match placed::properties_of(handle) {
        Some(properties) => properties.map(give).err().unwrap_or(SUCCESS),
        None => forward(),
    })
}

/// `call` makes the program's call with the driver's handle.
pub fn export(handle: u64, kind: u32, call: impl FnOnce(u64) -> Status) -> Status {
    match placed::properties_of(handle) {
        Some(Ok(properties)) if !properties.may_be_exported_as(kind) => INVALID_VALUE,
        _ => share(handle, false, call),
    }
}

/// For a call that makes the memory one GPU's part of a multicast object. `call` is as for [`export`].
pub fn bind(handle: u64, call: impl FnOnce(u64) -> Status) -> Status {
    share(handle, true, call)
}

/// The same for the memory that is mapped in a range.
pub fn bind_range(range: Range<u64>, forward: impl FnOnce() -> Status) -> Status {
    note_obstacle(Obstacle::Shared);
    exposure::pin(range.clone());
    carefully(SealReason::Memory, || {
        let refusal = |handle| placed::drivers_handle(handle, true)?.err();
        placed::handles_in(&range).into_iter().find_map(refusal).unwrap_or_else(forward)
    })
}

fn share(handle: u64, must_be_home: bool, call: impl FnOnce(u64) -> Status) -> Status {
    note_obstacle(Obstacle::Shared);
    if placed::properties_of(handle).is_some() {
        exposure::pin_regions(&[handle]);
    }
    carefully(SealReason::Memory, || {
        let drivers = placed::drivers_handle(handle, must_be_home).unwrap_or(Ok(handle));
        drivers.map_or_else(|refusal| refusal, call)
    })
}
