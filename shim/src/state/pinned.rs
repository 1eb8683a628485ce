//! Host memory that is pinned in one context, for kernels of ours.

use std::ffi::c_void;
use std::ops::Deref;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use bytemuck::Zeroable;

use super::Context;
use crate::driver::{self, Api, OUT_OF_MEMORY};

/// A value in pinned memory. The pages are ours and not the driver's, and stay mapped while any such
/// value is in them. So a thread that seals or waits cannot fault, even if the context ends under it.
///
/// Pinning and unpinning may wait for the context to drain. So until the context has ended, these are
/// made, and the last of an allocation is dropped, only while it is current, stopped and idle.
pub struct Pinned<T: ?Sized> {
    value: NonNull<T>,
    device_address: u64,
    pages: Arc<PinnedPages>,
}

// SAFETY: it gives out only shared references, as an `Arc` does.
unsafe impl<T: ?Sized + Sync> Send for Pinned<T> {}
// SAFETY: as above.
unsafe impl<T: ?Sized + Sync> Sync for Pinned<T> {}

struct PinnedPages {
    start: usize,
    bytes: usize,
    /// `None` until the pages have been pinned.
    context: Option<Arc<Context>>,
}

impl<T: Zeroable> Pinned<T> {
    /// One allocation of `count` zeroed values, which lie side by side on the device too.
    pub fn array(context: &Arc<Context>, count: usize) -> driver::Result<Vec<Self>> {
        let mut pages = PinnedPages::map(count * size_of::<T>())?;
        // SAFETY: the pages are unpinned before they are unmapped, unless their context has ended.
        let device_start = unsafe { driver::pin(pages.start(), pages.bytes) }?;
        pages.context = Some(context.clone());
        let (first, pages) = (pages.start().cast::<T>(), Arc::new(pages));
        Ok(Vec::from_iter((0..count).map(|index| Self {
            value: NonNull::new(first.wrapping_add(index)).expect("a mapping is not at zero"),
            device_address: device_start + (index * size_of::<T>()) as u64,
            pages: pages.clone(),
        })))
    }
}

impl<T: ?Sized> Pinned<T> {
    #[inline]
    pub fn device_address(&self) -> u64 {
        self.device_address
    }

    /// The device's address of something within the value.
    pub fn address_of<U: ?Sized>(&self, part: &U) -> u64 {
        let offset = ptr::from_ref(part).addr().wrapping_sub(self.value.addr().get());
        assert!(offset < size_of_val(&**self), "a part lies within its whole");
        self.device_address + offset as u64
    }

    /// A part of the value, which keeps all of its pages.
    pub fn part<U: ?Sized>(&self, select: impl FnOnce(&T) -> &U) -> Pinned<U> {
        let part = select(self);
        let device_address = self.address_of(part);
        Pinned { value: part.into(), device_address, pages: self.pages.clone() }
    }
}

impl<T: ?Sized> Clone for Pinned<T> {
    fn clone(&self) -> Self {
        self.part(|all| all)
    }
}

impl<T: ?Sized> Deref for Pinned<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the value lies in `pages`, which began zeroed and aligned to a page.
        unsafe { self.value.as_ref() }
    }
}

impl PinnedPages {
    fn map(bytes: usize) -> driver::Result<Self> {
        // Shared, or a fork would make our next store move the page away from the device.
        let kind = libc::MAP_SHARED | libc::MAP_ANONYMOUS;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: a new mapping touches no other memory.
        let start = unsafe { libc::mmap(ptr::null_mut(), bytes, access, kind, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(driver::Error { api: Api::cuMemHostRegister_v2, status: OUT_OF_MEMORY });
        }
        Ok(Self { start: start.expose_provenance(), bytes, context: None })
    }

    fn start(&self) -> *mut c_void {
        ptr::with_exposed_provenance_mut(self.start)
    }
}

/// Unpinning may wait for the work of every context, and only this one is known to be idle.
pub fn can_unpin(context: &Context) -> bool {
    !context.process.contexts.are_several()
}

impl Drop for PinnedPages {
    fn drop(&mut self) {
        // A context's end unpins its memory. What cannot be unpinned must stay mapped.
        let pinned_in = self.context.as_ref().filter(|context| !context.has_ended());
        if pinned_in.is_none_or(|it| can_unpin(it) && driver::unpin(self.start()).is_ok()) {
            // SAFETY: no value is left in the pages, and the device no longer reaches them.
            unsafe { libc::munmap(self.start(), self.bytes) };
        }
    }
}
