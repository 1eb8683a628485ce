//! Locks that are taken in one order, which debug builds check.
//!
//! None is ever poisoned. A panic turns off the feature that it struck, so what that left half done is
//! only counted or freed, and the program goes on.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::{self, PoisonError, TryLockError};
use std::time::Duration;

pub trait Rank {
    const BIT: u32;
}

macro_rules! ranks {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// A thread may wait for a lock only if all that it holds come earlier in this list.
        pub mod rank {
            #[allow(clippy::enum_variant_names)]
            enum Order { $($name,)* }
            $(
                $(#[$doc])*
                pub struct $name;
                impl super::Rank for $name {
                    const BIT: u32 = 1 << Order::$name as u32;
                }
            )*
        }
    };
}

ranks! {
    /// The state of `auto`. It is held across stops and loads.
    Auto,
    /// One of the program's graphs. It is held across a stop, and while its segments wait for turns.
    SlicedGraph,
    /// The process's place in a GPU's queue for room. It is held across a stop.
    SwapQueue,
    /// A context's loaded pieces and forks.
    Splitter,
    /// The bound on what split launches find queued.
    SplitBacklog,
    /// The placed allocations that are shared with other processes.
    IpcHandles,
    /// The regions of placed memory.
    PlacedHeap,
    /// What the process tells other jobs of its memory on one GPU.
    SwapStatus,
    /// A context's next master, while it is being compiled.
    MasterBuild,
    /// A context's loaded master.
    MasterDispatch,
    /// The streams that a shared master serves.
    MasterGuests,
    /// One lane of a shared master.
    MasterLane,
    /// The calls that a carried master has served, until the driver has them.
    MasterDeferred,
    /// What the driver keeps for pools and graphs, as the memory limit counts it.
    LimitReserves,
    /// The process's turn on one GPU.
    GpuTurn,
    /// The flag that diverts calls to a GPU's turn.
    TurnFlag,
    /// The process's entry in the usage record of one GPU.
    UsageRecord,
    /// What the queues are wanted for.
    QueueDemand,
    /// The flags that divert calls to the queues.
    QueueFlag,
    /// A context's unfinished work.
    ContextTimelines,
    /// The table of contexts.
    ContextTable,
    /// A context's markers for the trace.
    DeviceTrace,
    /// No other lock is taken under this one.
    Leaf,
}

thread_local! {
    /// A bit for each rank that the thread holds. Only debug builds use it.
    static HELD: Cell<u32> = const { Cell::new(0) };
}

/// For exit and fork, which may come while the thread holds locks that it will never release.
pub fn forget_held_locks() {
    HELD.set(0);
}

/// Counts as holding a rank until it is dropped.
struct Held(#[cfg(debug_assertions)] u32);

impl Held {
    /// Only a wait can deadlock, so a lock that is merely tried may come in any order.
    #[inline(always)]
    #[cfg_attr(not(debug_assertions), expect(unused_variables))]
    fn new(bit: u32, waits: bool) -> Self {
        #[cfg(debug_assertions)]
        {
            let held = HELD.get();
            assert!(!waits || held < bit, "a lock of rank {bit:#b} is taken under {held:#b}");
            HELD.set(held | bit);
            Self(bit & !held)
        }
        #[cfg(not(debug_assertions))]
        Self()
    }
}

#[cfg(debug_assertions)]
impl Drop for Held {
    fn drop(&mut self) {
        HELD.set(HELD.get() & !self.0);
    }
}

pub struct Mutex<T, R: Rank = rank::Leaf>(sync::Mutex<T>, PhantomData<R>);

pub struct MutexGuard<'a, T>(sync::MutexGuard<'a, T>, #[allow(dead_code)] Held);

impl<T, R: Rank> Mutex<T, R> {
    pub const fn new(value: T) -> Self {
        Self(sync::Mutex::new(value), PhantomData)
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        let held = Held::new(R::BIT, true);
        MutexGuard(self.0.lock().unwrap_or_else(PoisonError::into_inner), held)
    }

    #[inline(always)]
    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        let guard = match self.0.try_lock() {
            Ok(guard) => guard,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return None,
        };
        Some(MutexGuard(guard, Held::new(R::BIT, false)))
    }

    #[inline(always)]
    pub fn lock_within(&self, limit: Duration) -> Option<MutexGuard<'_, T>> {
        super::poll_for(limit, |_| self.try_lock())
    }
}

impl<T: Default, R: Rank> Default for Mutex<T, R> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

/// For a short list that is mostly read, also by a signal's handler that has interrupted a reader.
pub struct RwLock<T, R: Rank = rank::Leaf>(sync::RwLock<T>, PhantomData<R>);

impl<T, R: Rank> RwLock<T, R> {
    pub fn read<U>(&self, read: impl FnOnce(&T) -> U) -> U {
        let _held = Held::new(R::BIT, true);
        read(&self.0.read().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn write<U>(&self, write: impl FnOnce(&mut T) -> U) -> U {
        let _held = Held::new(R::BIT, true);
        write(&mut self.0.write().unwrap_or_else(PoisonError::into_inner))
    }
}

impl<T: Default, R: Rank> Default for RwLock<T, R> {
    fn default() -> Self {
        Self(sync::RwLock::default(), PhantomData)
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};

    use super::*;

    #[test]
    fn locks_that_are_taken_out_of_order_are_caught() {
        let (outer, inner) = (Mutex::<(), rank::ContextTable>::new(()), Mutex::<()>::new(()));
        drop((outer.lock(), inner.lock()));
        drop((inner.lock(), outer.try_lock()));
        let reversed = catch_unwind(AssertUnwindSafe(|| drop((inner.lock(), outer.lock()))));
        assert_eq!(reversed.is_err(), cfg!(debug_assertions));
    }

    #[test]
    fn a_panic_leaves_the_lock_usable() {
        let mutex = Mutex::<u32>::new(7);
        let _ = catch_unwind(AssertUnwindSafe(|| panic!("planted under {}", *mutex.lock())));
        assert_eq!(*mutex.lock(), 7);
        assert_eq!(mutex.try_lock().as_deref(), Some(&7));
    }
}
