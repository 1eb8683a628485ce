//! The route to the driver: `dlopen`, `dlsym("cuGetProcAddress_v2")`, then every name through that.

use std::ffi::{CStr, c_char, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use softgpu_abi::{NullStream, Result, Status, VERSION};

type Resolver = unsafe extern "C" fn(*const c_char, *mut usize, i32, u64, *mut u32) -> Status;

fn ask(resolver: Resolver, name: &CStr, version: i32, flags: u64) -> Result<(usize, u32)> {
    let (mut function, mut outcome) = (0, 0);
    // SAFETY: the name is a C string, and both results point to locals.
    unsafe { resolver(name.as_ptr(), &mut function, version, flags, &mut outcome) }.result()?;
    Ok((function, outcome))
}

fn open() -> Option<Resolver> {
    // SAFETY: both names are C strings, and the symbol has this signature in every driver.
    let exported = unsafe {
        let library = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW);
        if library.is_null() {
            return None;
        }
        let symbol = libc::dlsym(library, c"cuGetProcAddress_v2".as_ptr());
        std::mem::transmute::<*mut c_void, Option<Resolver>>(symbol)?
    };
    let (itself, _) = ask(exported, c"cuGetProcAddress", VERSION, 0).ok()?;
    // SAFETY: from version 12000 on, that name has the same signature.
    unsafe { std::mem::transmute::<usize, Option<Resolver>>(itself) }
}

/// The function, or 0, and the driver's reason.
pub fn resolve(name: &CStr, version: i32, flags: u64) -> Result<(usize, u32)> {
    static RESOLVER: OnceLock<Option<Resolver>> = OnceLock::new();
    ask(RESOLVER.get_or_init(open).ok_or(Status::INSUFFICIENT_DRIVER)?, name, version, flags)
}

/// A driver function's address for each default stream, found at first use.
pub struct EntryPoint([AtomicUsize; 2]);

impl EntryPoint {
    pub const fn new() -> Self {
        Self([const { AtomicUsize::new(0) }; 2])
    }

    pub fn address(&self, name: &str, null: NullStream) -> Result<usize> {
        // Relaxed: every thread would store the same address, and it publishes nothing else.
        let known = &self.0[usize::from(null == NullStream::PerThread)];
        if known.load(Ordering::Relaxed) == 0 {
            let name = std::ffi::CString::new(name).map_err(|_| Status::INVALID_VALUE)?;
            known.store(resolve(&name, VERSION, null as u64)?.0, Ordering::Relaxed);
        }
        Some(known.load(Ordering::Relaxed))
            .filter(|&address| address != 0)
            .ok_or(Status::INSUFFICIENT_DRIVER)
    }
}

/// Calls a driver function as CUDA 13.0 declares it. The arguments' types make up its signature.
macro_rules! driver {
    ($name:ident $arguments:tt) => { driver!(softgpu_abi::NullStream::Legacy, $name $arguments) };
    ($null:expr, $name:ident($($argument:expr),* $(,)?)) => {{
        static ENTRY: $crate::driver::EntryPoint = $crate::driver::EntryPoint::new();
        ENTRY.address(stringify!($name), $null).and_then(|address| {
            type Status = softgpu_abi::Status;
            let function: extern "C" fn($(driver!(@infer $argument)),*) -> Status =
                // SAFETY: the driver gave this address for this name, and each call follows cuda.h.
                unsafe { std::mem::transmute_copy(&address) };
            function($($argument),*).result()
        })
    }};
    (@infer $argument:expr) => { _ };
}

/// The result of a driver function whose first argument is where it goes.
macro_rules! fetch {
    ($type:ty, $name:ident($($argument:expr),*)) => {{
        let mut value = <$type>::default();
        driver!($name(&raw mut value $(, $argument)*)).map(|()| value)
    }};
}

/// Exports functions that, once `$prepare` succeeds, are a driver function with the same arguments.
macro_rules! forward {
    ($prepare:path; $(fn $name:ident $(/ $twin:ident)? ($($arguments:tt)*) = $target:ident;)*) => {
        $(forward!(@one $prepare; $name $($twin)?; ($($arguments)*) $target);)*
    };
    (@one $prepare:path; $name:ident; ($($argument:ident: $type:ty),* $(,)?) $target:ident) => {
        softgpu_abi::api! {
            fn $name($($argument: $type),*) { $prepare()?; driver!($target($($argument),*)) }
        }
    };
    (@one $prepare:path; $name:ident $twin:ident;
        ($($argument:ident: $type:ty),* $(,)?) $target:ident) => {
        softgpu_abi::api! {
            fn $name / $twin [null]($($argument: $type),*) {
                $prepare()?;
                driver!(null, $target($($argument),*))
            }
        }
    };
}
