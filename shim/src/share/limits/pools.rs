//! Stream-ordered allocation. A pool is charged for all that it has reserved, in use or not.

use std::cell::Cell;

use warpshim_common::warn;

use super::plain::{self, Made};
use super::reserves::{Reserve, ReserveId};
use super::{correct, is_over, limits, refund};
use crate::driver::{self, Device, Pointer, Pool, RawStream, SUCCESS, Status};
use crate::state::allocations::{AllocationError, AllocationRecord, Owner};

/// A pool on a GPU, as the program has asked for it.
pub struct FoundPool {
    pub pool: Pool,
    pub device: Device,
    pub most_bytes: Option<u64>,
    /// It is neither managed nor exportable, and has no special use.
    pub is_plain: bool,
}

/// After each call that gives the program a pool, which may be known already.
pub fn found(FoundPool { pool, device, most_bytes, is_plain }: FoundPool) {
    let mut reserves = limits().reserves.lock();
    let reserve = reserves.get_or_add(ReserveId::Pool(pool), device);
    reserve.most = most_bytes.unwrap_or(reserve.most);
    reserve.is_plain &= is_plain && most_bytes.is_none();
}

/// Whether the pool has no size of its own either, so that other memory can stand for its own.
pub fn is_plain(pool: Pool) -> bool {
    with_reserve(pool, |reserve| reserve.is_plain) != Some(false)
}

fn with_reserve<T>(pool: Pool, work: impl FnOnce(&mut Reserve) -> T) -> Option<T> {
    limits().reserves.lock().all.get_mut(&ReserveId::Pool(pool)).map(work)
}

/// `None` for a pool of host memory.
pub fn device_of(pool: Pool) -> Option<Device> {
    with_reserve(pool, |reserve| reserve.device)
}

/// The allocation that starts at the address, if it is of a pool that only its own GPU and process use.
pub fn private_allocation(address: u64) -> Option<(Pool, AllocationRecord)> {
    let record = limits().pointers.get(address)?;
    let Owner::Pool(pool) = record.owner else { return None };
    with_reserve(pool, |it| it.has_substitutes())?.then_some((pool, record))
}

/// Before the pool is opened to `users`. A substitute would stay closed to them, so it says no while
/// there is one.
pub fn may_open_to(pool: Pool, users: &[Device]) -> bool {
    let leaves_home = with_reserve(pool, |reserve| {
        let leaves_home = users.iter().any(|&user| user != reserve.device);
        reserve.is_open_to_peers |= leaves_home;
        leaves_home
    });
    let is_refused = leaves_home == Some(true) && limits().pointers.has_substitute_for(pool);
    if is_refused {
        warn!(
            "a pool cannot be opened to other GPUs while the memory limit keeps an allocation out of it"
        );
    }
    !is_refused
}

/// The pool's live allocations stay counted, each on its own.
pub fn destroy(pool: Pool, forward: impl FnOnce() -> Status) -> Status {
    // It goes first, since another thread may be given the same handle at once.
    let reserve = limits().reserves.lock().all.remove(&ReserveId::Pool(pool));
    let status = forward();
    match reserve {
        Some(reserve) if status == SUCCESS => {
            limits().pointers.orphan(pool);
            correct(reserve.device, reserve.charged, reserve.used);
        }
        Some(reserve) => _ = limits().reserves.lock().all.insert(ReserveId::Pool(pool), reserve),
        None => {}
    }
    status
}

/// One allocation from a pool.
#[derive(Clone, Copy)]
pub struct PoolRequest {
    pub pool: Pool,
    pub device: Device,
    pub bytes: u64,
    pub stream: RawStream,
}

impl PoolRequest {
    /// Gives the address, which `made` reads. `None` if the pool would have to grow past the limit.
    pub fn allocate(
        self,
        forward: impl FnOnce() -> Status,
        made: impl FnOnce() -> u64,
    ) -> Option<Result<u64, AllocationError>> {
        let Self { pool, device, bytes, stream } = self;
        self.claim().then_some(())?;
        let failure = match forward() {
            SUCCESS if self.still_fits() => {
                let (address, owner) = (made(), Owner::Pool(pool));
                plain::insert(
                    &limits().pointers,
                    address,
                    AllocationRecord { device, bytes, owner },
                );
                return Some(Ok(address));
            }
            SUCCESS => {
                // SAFETY: the program is never told of it.
                _ = unsafe { stream.free(made()) };
                AllocationError::OverLimit
            }
            status => AllocationError::Driver(status),
        };
        put_back(pool, device, bytes);
        Some(Err(failure))
    }

    /// Serves the request with plain memory, which takes only its size. That is ready before the stream
    /// needs it, and may be freed in a stream's order too. `make` makes the driver's call that it is given.
    pub fn substitute(
        self,
        make: impl FnOnce(&dyn Fn() -> Status) -> Status,
    ) -> Result<u64, AllocationError> {
        let Self { pool, device, bytes, stream } = self;
        let is_allowed = with_reserve(pool, |it| it.has_substitutes()) == Some(true);
        let context = stream.context().ok().filter(|it| is_allowed && it.device() == Ok(device));
        let (context, address) = (context.ok_or(AllocationError::OverLimit)?, Cell::new(0));
        let allocate = || {
            let allocate = || driver::sparing_captures(|| Pointer::allocate(bytes as usize));
            let made = context.while_current(allocate).and_then(|made| made);
            made.map(|it| address.set(it.0)).map_or_else(|error| error.status, |()| SUCCESS)
        };
        let record = AllocationRecord { device, bytes, owner: Owner::Substitute(context, pool) };
        plain::allocate(record, || make(&allocate), || Made { key: address.get(), bytes })
    }

    fn claim(self) -> bool {
        let (mut reserves, id) = (limits().reserves.lock(), ReserveId::Pool(self.pool));
        let fits = reserves.grow(id, self.device, |it| it.used.checked_add(self.bytes));
        if fits {
            reserves.get_or_add(id, self.device).used += self.bytes;
        }
        fits
    }

    /// A pool that cannot reuse its idle memory yet takes more than was claimed.
    fn still_fits(self) -> bool {
        with_reserve(self.pool, Reserve::recount);
        let fits = || !is_over(self.device);
        fits() || limits().reserves.lock().trim(self.device) && fits()
    }
}

/// After a free, or an allocation that failed.
pub(super) fn put_back(pool: Pool, device: Device, bytes: u64) {
    let put_back = |reserve: &mut Reserve| {
        reserve.used = reserve.used.saturating_sub(bytes);
        reserve.recount();
    };
    with_reserve(pool, put_back).unwrap_or_else(|| refund(device, bytes));
}
