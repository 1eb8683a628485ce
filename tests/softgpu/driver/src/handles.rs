//! Objects by handle. As with the real driver's pointers, a destroyed object's handle is the next
//! one given out, so whoever remembers handles must notice destruction.

use std::ops::{Index, IndexMut};
use std::sync::atomic::{AtomicUsize, Ordering};

use softgpu_abi::{Handle, Result, Status};

const STRIDE: usize = 16;

pub struct Table<T> {
    /// Each table has a range of its own, so a handle of the wrong kind is never found.
    base: Handle,
    slots: Vec<Option<T>>,
    free: Vec<usize>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        static TABLES: AtomicUsize = AtomicUsize::new(1);
        // Relaxed: only distinct values matter.
        let base = TABLES.fetch_add(1, Ordering::Relaxed) << 36;
        Self { base, slots: Vec::new(), free: Vec::new() }
    }
}

impl<T> Table<T> {
    fn slot(&self, handle: Handle) -> Result<usize> {
        let offset = handle.checked_sub(self.base).filter(|offset| offset % STRIDE == 0);
        let slot = offset.map(|offset| offset / STRIDE);
        slot.filter(|&slot| slot < self.slots.len()).ok_or(Status::INVALID_HANDLE)
    }

    pub fn insert(&mut self, value: T) -> Handle {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        self.slots[slot] = Some(value);
        self.base + slot * STRIDE
    }

    pub fn get(&self, handle: Handle) -> Result<&T> {
        self.slots[self.slot(handle)?].as_ref().ok_or(Status::INVALID_HANDLE)
    }

    pub fn get_mut(&mut self, handle: Handle) -> Result<&mut T> {
        let slot = self.slot(handle)?;
        self.slots[slot].as_mut().ok_or(Status::INVALID_HANDLE)
    }

    pub fn remove(&mut self, handle: Handle) -> Result<T> {
        let slot = self.slot(handle)?;
        let value = self.slots[slot].take().ok_or(Status::INVALID_HANDLE)?;
        self.free.push(slot);
        Ok(value)
    }

    pub fn handles_where(&self, wanted: impl Fn(&T) -> bool) -> Vec<Handle> {
        let slots = self.slots.iter().enumerate();
        let found = slots.filter(|(_, value)| value.as_ref().is_some_and(&wanted));
        found.map(|(slot, _)| self.base + slot * STRIDE).collect()
    }

    pub fn remove_where(&mut self, unwanted: impl Fn(&T) -> bool) {
        for handle in self.handles_where(unwanted) {
            drop(self.remove(handle));
        }
    }
}

/// For a handle that was checked since the lock was last taken, or that its holder keeps alive.
impl<T> Index<Handle> for Table<T> {
    type Output = T;

    fn index(&self, handle: Handle) -> &T {
        self.get(handle).expect("the handle is live")
    }
}

impl<T> IndexMut<Handle> for Table<T> {
    fn index_mut(&mut self, handle: Handle) -> &mut T {
        self.get_mut(handle).expect("the handle is live")
    }
}
