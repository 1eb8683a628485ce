//! Allocations that have an address or are arrays. Each has a record, and counts until it is freed.

use super::{correct, graphs, limits, pools, queued_frees, recount, refund, within_limit};
use crate::driver::{RawContext, RawStream, SUCCESS, Status};
use crate::state::allocations::{AllocationError, AllocationRecord, AllocationTable, Owner};

/// What the driver has allocated. It chooses a pitch itself, so the size may not be the one expected.
pub struct Made {
    /// Its address, or an array's handle.
    pub key: u64,
    pub bytes: u64,
}

/// Gives the address, which `made` reads from the driver's answer.
#[inline]
pub fn allocate(
    expected: AllocationRecord,
    forward: impl FnOnce() -> Status,
    made: impl FnOnce() -> Made,
) -> Result<u64, AllocationError> {
    within_limit(expected.device, expected.bytes, forward)?;
    let Made { key, bytes } = made();
    correct(expected.device, expected.bytes, bytes);
    insert(&limits().pointers, key, AllocationRecord { bytes, ..expected });
    Ok(key)
}

pub fn create_array(
    record: AllocationRecord,
    forward: impl FnOnce() -> Status,
    made: impl FnOnce() -> u64,
) -> Result<(), AllocationError> {
    within_limit(record.device, record.bytes, forward)
        .map(|()| insert(&limits().arrays, made(), record))
}

/// `stream` is that of a stream-ordered free. Also gives whose the memory was, if that is known.
#[inline]
pub fn free(
    address: u64,
    stream: Option<RawStream>,
    forward: impl FnOnce() -> Status,
) -> (Status, Option<Owner>) {
    let (table, record) = (&limits().pointers, limits().pointers.take(address));
    let status = forward();
    match (record, stream) {
        (Some(record), _) if status != SUCCESS => insert(table, address, record),
        (Some(record), Some(stream)) if !matches!(record.owner, Owner::Pool(_)) => {
            queued_frees::add(record, stream)
        }
        (Some(record), _) => release(record),
        (None, _) if status == SUCCESS => graphs::freed(address),
        (None, _) => {}
    }
    (status, record.map(|it| it.owner))
}

pub fn destroy_array(handle: u64, forward: impl FnOnce() -> Status) -> Status {
    let (record, status) = (limits().arrays.take(handle), forward());
    match record {
        Some(record) if status == SUCCESS => release(record),
        Some(record) => insert(&limits().arrays, handle, record),
        None => {}
    }
    status
}

pub fn addresses() -> Vec<u64> {
    limits().pointers.keys()
}

/// Refunds what the end of those contexts has freed. Pools, graphs and `cuMemCreate` keep their memory.
pub fn contexts_ended(has_ended: impl Fn(RawContext) -> bool) {
    recount();
    for table in [&limits().pointers, &limits().arrays] {
        table.take_owned(&has_ended).into_iter().for_each(release);
    }
}

pub(super) fn insert(table: &AllocationTable, key: u64, record: AllocationRecord) {
    table.insert(key, record).into_iter().for_each(release);
}

fn release(AllocationRecord { device, bytes, owner }: AllocationRecord) {
    match owner {
        Owner::Pool(pool) => pools::put_back(pool, device, bytes),
        Owner::Context(_) | Owner::Substitute(..) | Owner::Nobody => refund(device, bytes),
    }
}
