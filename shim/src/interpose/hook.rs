//! How a typed hook is declared. A hook replaces the class of each function that it names.

use std::ffi::c_void;

use super::Status;
use crate::driver::Api;

/// What a hook gives if it panics. It may have done half its work, so the call is not tried again.
const CUDA_ERROR_UNKNOWN: Status = 999;

pub struct Hook {
    pub api: Api,
    pub function: *mut c_void,
}

/// The call that a hook is serving.
#[derive(Clone, Copy)]
pub struct Call<Forward> {
    /// Whether the null stream means the calling thread's stream: a `_ptsz` or `_ptds` form.
    pub per_thread: bool,
    pub forward: Forward,
}

impl<Forward: Fn() -> Status> Call<Forward> {
    /// Calls the real function with the program's own arguments.
    #[inline(always)]
    pub fn forward(&self) -> Status {
        (self.forward)()
    }
}

/// Keeps `errno`, and turns a panic into a status.
#[inline(always)]
pub fn guard(body: impl FnOnce() -> Status) -> Status {
    super::guard::guarded(body).unwrap_or(CUDA_ERROR_UNKNOWN)
}

#[inline(always)]
pub fn no_guard(body: impl FnOnce() -> Status) -> Status {
    body()
}

/// Declares a file's `HOOKS`. Each hook lists the forms that share its signature, and names its
/// [`Call`] before the arguments:
///
/// ```text
/// hooks! {
///     fn cuStreamQuery | cuStreamQuery_ptsz (call; stream: CUstream) {
///         route::query(stream, call.per_thread, || call.forward())
///     }
/// }
/// ```
///
/// A hook runs only while the shim is enabled and the real function exists. It runs under [`guard`],
/// unless the file's hooks follow `unguarded:` and call that themselves.
macro_rules! hooks {
    (unguarded: $($hooks:tt)*) => {
        $crate::interpose::hook::hooks!(@under $crate::interpose::hook::no_guard; $($hooks)*);
    };
    (@under $guard:path; $(
        $(#[$attribute:meta])*
        fn $($name:ident)|+ ($call:ident $(; $($argument:ident: $type:ty),* $(,)?)?) $body:block
    )*) => {
        pub const HOOKS: &[&[$crate::interpose::hook::Hook]] = &[$({
            use $crate::driver::{Api, linker::Address};
            use $crate::interpose::{Status, hook};

            $(#[$attribute])*
            unsafe extern "C" fn serve<const API: usize>($($($argument: $type),*)?) -> Status {
                type Real = unsafe extern "C" fn($($($type),*)?) -> Status;
                let $call = hook::Call {
                    per_thread: const { Api::at(API).is_per_thread() },
                    // SAFETY: a slot is bound to its hook only if the real function exists, and that
                    // has the hook's signature. The program vouches for the arguments.
                    forward: move || unsafe {
                        let real = const { Api::at(API) }.address().unwrap_unchecked();
                        ::std::mem::transmute::<Address, Real>(real)($($($argument),*)?)
                    },
                };
                $guard(move || -> Status { $body })
            }

            &[$(hook::Hook {
                api: Api::$name,
                function: serve::<{ Api::$name as usize }> as *mut ::std::ffi::c_void,
            }),+]
        }),*];
    };
    ($($hooks:tt)*) => {
        $crate::interpose::hook::hooks!(@under $crate::interpose::hook::guard; $($hooks)*);
    };
}

pub(super) use hooks;
