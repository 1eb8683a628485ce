//! Questions to the dynamic linker. They go past our own `dlsym`, load nothing, and leave no
//! message for the program's `dlerror`.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use std::{mem, slice};

pub type Address = NonNull<c_void>;
pub type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;

/// Allocates nothing and takes no lock of ours: allocators call `dlsym` while they start.
fn cached_dlsym(cache: &AtomicPtr<c_void>, find: impl FnOnce() -> *mut c_void) -> Dlsym {
    // Racing threads find the same address, and it publishes no data.
    let mut address = cache.load(Relaxed);
    if address.is_null() {
        address = find();
        cache.store(address, Relaxed);
    }
    // SAFETY: both callers look up `dlsym`, which every glibc for x86-64 has.
    unsafe { mem::transmute::<*mut c_void, Dlsym>(address) }
}

pub fn glibc_dlsym() -> Dlsym {
    static CACHE: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
    // SAFETY: the name and the version are C strings.
    cached_dlsym(&CACHE, || unsafe {
        libc::dlvsym(libc::RTLD_NEXT, c"dlsym".as_ptr(), c"GLIBC_2.2.5".as_ptr())
    })
}

/// The `dlsym` that the program would call without us: glibc's, or another preloaded library's.
pub fn next_dlsym() -> Dlsym {
    static CACHE: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
    // SAFETY: the name is a C string.
    cached_dlsym(&CACHE, || unsafe { glibc_dlsym()(libc::RTLD_NEXT, c"dlsym".as_ptr()) })
}

/// Turns a failure into `None` and takes its message back.
fn quietly(result: *mut c_void) -> Option<Address> {
    if result.is_null() {
        // SAFETY: it has no preconditions.
        unsafe { libc::dlerror() };
    }
    NonNull::new(result)
}

/// # Safety
///
/// `handle` is open, or is `RTLD_DEFAULT` or `RTLD_NEXT`, which are then relative to this library.
pub unsafe fn look_up(dlsym: Dlsym, handle: *mut c_void, name: &CStr) -> Option<Address> {
    // SAFETY: the caller vouches for the handle.
    quietly(unsafe { dlsym(handle, name.as_ptr()) })
}

/// The first definition in the global scope, which may be ours.
pub fn first_global(name: &CStr) -> Option<Address> {
    // SAFETY: `RTLD_DEFAULT` is always valid.
    unsafe { look_up(glibc_dlsym(), libc::RTLD_DEFAULT, name) }
}

/// The definition in the global scope that ours hides.
pub fn next_global(name: &CStr) -> Option<Address> {
    // SAFETY: `RTLD_NEXT` is always valid.
    unsafe { look_up(glibc_dlsym(), libc::RTLD_NEXT, name) }
}

/// An open handle on a library that the program loaded.
pub struct Handle(Address);

impl Handle {
    pub fn of_loaded(name: &CStr) -> Option<Self> {
        // SAFETY: the name is a C string, and `RTLD_NOLOAD` runs no new code.
        quietly(unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) })
            .map(Self)
    }

    /// Searches the library and those that it needs.
    pub fn symbol(&self, name: &CStr) -> Option<Address> {
        // SAFETY: the handle is open until it is dropped.
        unsafe { look_up(glibc_dlsym(), self.0.as_ptr(), name) }
    }

    /// Keeps the library's addresses valid after the program's `dlclose`.
    pub fn keep_loaded(self) {
        mem::forget(self);
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: the handle came from `dlopen` and is closed once.
        unsafe { libc::dlclose(self.0.as_ptr()) };
    }
}

/// The program or one of its libraries.
#[derive(Debug, PartialEq, Eq)]
pub struct Object {
    /// Its place in the order of loading. The program's is 0.
    pub position: usize,
    pub path: CString,
}

impl Object {
    pub fn holding(address: Address) -> Option<Self> {
        let address = address.addr().get() as u64;
        find_object(|position, info| {
            let offset = address.wrapping_sub(info.dlpi_addr);
            let holds = |segment: &libc::Elf64_Phdr| {
                segment.p_type == libc::PT_LOAD
                    && offset.wrapping_sub(segment.p_vaddr) < segment.p_memsz
            };
            segments(info).iter().any(holds).then(|| Self::new(position, info))
        })
    }

    pub fn all() -> Vec<Self> {
        let mut all = Vec::new();
        find_object(|position, info| {
            all.push(Self::new(position, info));
            None::<()>
        });
        all
    }

    pub fn new(position: usize, info: &libc::dl_phdr_info) -> Self {
        // SAFETY: the dynamic linker gives each object a name, which is empty for the program.
        Self { position, path: unsafe { CStr::from_ptr(info.dlpi_name) }.into() }
    }

    /// Searches this library and those that it needs. The program has no scope but the global one.
    pub fn local_symbol(&self, name: &CStr) -> Option<Address> {
        (self.position > 0).then(|| Handle::of_loaded(&self.path)?.symbol(name)).flatten()
    }
}

pub fn segments(info: &libc::dl_phdr_info) -> &[libc::Elf64_Phdr] {
    // SAFETY: `info` comes from `find_object`, during which the object stays mapped.
    unsafe { slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) }
}

/// Shows `visit` each loaded object and its position until it answers. It runs under a lock of the
/// dynamic linker's, so it must not call `dlopen` or `dlsym`.
pub fn find_object<T>(mut visit: impl FnMut(usize, &libc::dl_phdr_info) -> Option<T>) -> Option<T> {
    type Step<'a> = &'a mut dyn FnMut(&libc::dl_phdr_info) -> bool;

    unsafe extern "C" fn each(info: *mut libc::dl_phdr_info, _: usize, step: *mut c_void) -> c_int {
        // SAFETY: `step` is the closure below, and `info` is valid for this call.
        unsafe { (*step.cast::<Step>())(&*info).into() }
    }

    let (mut position, mut answer) = (0, None);
    let mut step: Step = &mut |info| {
        answer = visit(position, info);
        position += 1;
        answer.is_some()
    };
    // SAFETY: `step` outlives the iteration.
    unsafe { libc::dl_iterate_phdr(Some(each), (&raw mut step).cast()) };
    answer
}
