//! NVIDIA's management library, which knows of the processes on a GPU that no ledger has.

mod outsiders;

use std::ffi::{CStr, CString, c_char, c_uint, c_void};
use std::marker::PhantomData;
use std::ptr::{self, NonNull};

pub use outsiders::Outsiders;

const SUCCESS: c_uint = 0;
/// The size of the buffer for a text that NVML gives.
const TEXT_BYTES: usize = 96;
/// The room for a GPU's processes. Their list is asked for once, since it may grow between two calls.
const MAX_PROCESSES: usize = 4096;

/// The library, started. It counts its users, so the program's own use of it goes on unharmed.
pub struct Nvml(NonNull<c_void>);

// SAFETY: the handle is only read, and NVML's functions may be called from any thread.
unsafe impl Sync for Nvml {}
// SAFETY: as for `Sync`.
unsafe impl Send for Nvml {}

/// An `nvmlDevice_t`.
#[derive(Clone, Copy)]
pub struct NvmlDevice<'a> {
    library: NonNull<c_void>,
    handle: *mut c_void,
    started: PhantomData<&'a Nvml>,
}

/// A process with a context on a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GpuProcess {
    /// The pid on the host, whatever namespace the caller is in.
    pub pid: u32,
    /// Its memory, with the driver's overhead.
    pub bytes: Option<u64>,
}

/// Calls a function of `$library`, and gives `Some(())` if it exists and succeeds.
macro_rules! call {
    ($library:expr, $name:literal $(, $argument:expr => $type:ty)*) => {{
        let function = libc::dlsym($library.as_ptr(), $name.as_ptr());
        if function.is_null() {
            libc::dlerror();
        }
        std::mem::transmute::<*mut c_void, Option<unsafe extern "C" fn($($type),*) -> c_uint>>(function)
            .filter(|function| function($($argument),*) == SUCCESS)
            .map(drop)
    }};
}

/// Loads and starts the library. It is never unloaded, since NVML leaves threads behind.
fn open(flags: i32) -> Option<NonNull<c_void>> {
    // SAFETY: the name is a C string, and the library's constructors ask nothing of their caller.
    unsafe {
        NonNull::new(libc::dlopen(c"libnvidia-ml.so.1".as_ptr(), libc::RTLD_LAZY | flags)).or_else(
            || {
                libc::dlerror();
                None
            },
        )
    }
}

impl Nvml {
    /// `None` where there is no library, or no driver behind it.
    pub fn start() -> Option<Self> {
        let library = open(0)?;
        // SAFETY: it has no arguments.
        unsafe { call!(library, c"nvmlInit_v2") }.map(|()| Self(library))
    }

    /// The GPUs that the caller may use, in the order of `nvidia-smi`.
    pub fn gpus(&self) -> Vec<NvmlDevice<'_>> {
        let mut count = 0;
        // SAFETY: it writes one integer.
        unsafe { call!(self.0, c"nvmlDeviceGetCount_v2", &mut count => &mut c_uint) };
        let at = |index| {
            let mut handle = ptr::null_mut();
            // SAFETY: it writes one handle.
            unsafe {
                call!(self.0, c"nvmlDeviceGetHandleByIndex_v2",
                    index => c_uint, &mut handle => &mut *mut c_void)
            }?;
            Some(NvmlDevice { library: self.0, handle, started: PhantomData })
        };
        (0..count).filter_map(at).collect()
    }

    /// `name` is that of a ledger, which does not tell a MIG instance from a whole GPU.
    pub fn gpu(&self, name: &str) -> Option<NvmlDevice<'_>> {
        [name.to_owned(), name.replacen("GPU-", "MIG-", 1)].into_iter().find_map(|uuid| {
            let (uuid, mut handle) = (CString::new(uuid).ok()?, ptr::null_mut());
            // SAFETY: it reads a C string, and writes one handle.
            unsafe {
                call!(self.0, c"nvmlDeviceGetHandleByUUID",
                    uuid.as_ptr() => *const c_char, &mut handle => &mut *mut c_void)
            }?;
            Some(NvmlDevice { library: self.0, handle, started: PhantomData })
        })
    }
}

impl Drop for Nvml {
    fn drop(&mut self) {
        // SAFETY: it has no arguments, and undoes our own start.
        unsafe { call!(self.0, c"nvmlShutdown") };
    }
}

impl NvmlDevice<'_> {
    /// # Safety
    ///
    /// The program has `handle` from the library that it loaded, and keeps that started.
    pub unsafe fn of_program(handle: *mut c_void) -> Option<Self> {
        Some(Self { library: open(libc::RTLD_NOLOAD)?, handle, started: PhantomData })
    }

    /// The name of its ledger.
    pub fn name(self) -> Option<String> {
        // SAFETY: it writes no more than it is told.
        let uuid = text(|place, bytes| unsafe {
            call!(self.library, c"nvmlDeviceGetUUID",
                self.handle => *mut c_void, place => *mut u8, bytes => c_uint)
        })?;
        Some(uuid.replacen("MIG-", "GPU-", 1))
    }

    pub fn model(self) -> Option<String> {
        // SAFETY: it writes no more than it is told.
        text(|place, bytes| unsafe {
            call!(self.library, c"nvmlDeviceGetName",
                self.handle => *mut c_void, place => *mut u8, bytes => c_uint)
        })
    }

    /// Its number in `nvidia-smi`, which `CUDA_VISIBLE_DEVICES` does not change.
    pub fn index(self) -> Option<u32> {
        let mut index = 0;
        // SAFETY: it writes one integer.
        unsafe {
            call!(self.library, c"nvmlDeviceGetIndex",
                self.handle => *mut c_void, &mut index => &mut c_uint)
        }?;
        Some(index)
    }

    pub fn total_bytes(self) -> Option<u64> {
        self.amounts().map(|[total, ..]| total)
    }

    pub fn free_bytes(self) -> Option<u64> {
        self.amounts().map(|[_, free, _]| free)
    }

    fn amounts(self) -> Option<[u64; 3]> {
        let mut amounts = [0; 3];
        // SAFETY: it writes the total, the free and the used bytes.
        unsafe {
            call!(self.library, c"nvmlDeviceGetMemoryInfo",
                self.handle => *mut c_void, &mut amounts => &mut [u64; 3])
        }?;
        Some(amounts)
    }

    pub fn processes(self) -> Option<Vec<GpuProcess>> {
        // An `nvmlProcessInfo_v2_t`: a pid, the bytes, and two ids for MIG. The `_v3` function takes
        // a longer one in some releases of driver 535, and `_v2` is in every driver for CUDA 12 and 13.
        type ProcessInfo = [u64; 3];
        let (mut count, mut entries) = (MAX_PROCESSES as c_uint, vec![[0; 3]; MAX_PROCESSES]);
        // SAFETY: there is room for `count` entries.
        unsafe {
            call!(self.library, c"nvmlDeviceGetComputeRunningProcesses_v2",
                self.handle => *mut c_void,
                &mut count => &mut c_uint, entries.as_mut_ptr() => *mut ProcessInfo)
        }?;
        let process = |&[pid, bytes, _]: &ProcessInfo| GpuProcess {
            pid: pid as u32,
            bytes: (bytes != u64::MAX).then_some(bytes),
        };
        Some(entries.iter().take(count as usize).map(process).collect())
    }
}

fn text(get: impl FnOnce(*mut u8, c_uint) -> Option<()>) -> Option<String> {
    let mut place = [0; TEXT_BYTES];
    get(place.as_mut_ptr(), TEXT_BYTES as c_uint)?;
    Some(CStr::from_bytes_until_nul(&place).ok()?.to_string_lossy().into_owned())
}
