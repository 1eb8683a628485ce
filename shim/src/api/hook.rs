//! How a typed hook is declared.

use std::ffi::{c_uint, c_void};

use crate::driver::{Api, Status};

pub struct Hook {
    pub api: Api,
    pub function: *mut c_void,
    /// Like `function`, but it never takes its shortcut, and the summary can name it.
    pub in_full: *mut c_void,
}

/// The call that a hook is serving.
#[derive(Clone, Copy)]
pub struct Call<Forward> {
    pub api: Api,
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

/// Declares a file's `HOOKS`. Each hook lists the forms that share its signature, and names its
/// [`Call`] before the arguments:
///
/// ```text
/// hooks! {
///     fn cuStreamQuery | cuStreamQuery_ptsz (call; stream: CUstream) {
///         dispatch::wait_for_stream(stream.or_default(call.per_thread), Query, call.forward)
///     }
/// }
/// ```
///
/// A hook runs only while the shim is enabled and the real function exists. If it panics, it may have done half
/// its work, so the call fails and is not tried again.
///
/// A hook that must change an argument calls `forward_with::<API>(…)`, with all of them.
///
/// A launch's body may be followed by `shortcut { … }`, with the arguments of
/// [`shortcut!`](super::shortcut::shortcut).
macro_rules! hooks {
    ($(
        $(#[$attribute:meta])*
        fn $($name:ident)|+ ($call:ident $(; $($argument:ident: $type:ty),* $(,)?)?) $body:block
        $(shortcut { $($shortcut:tt)* })?
    )*) => {
        pub const HOOKS: &[&[$crate::api::hook::Hook]] = &[$({
            use $crate::driver::{Api, linker::Address};
            use $crate::{api::guarded, api::hook, driver::Status};

            #[inline(always)]
            #[allow(clippy::too_many_arguments)]
            fn call<const API: usize>($($($argument: $type),*)?) -> hook::Call<impl Fn() -> Status + Copy> {
                type Real = unsafe extern "C" fn($($($type),*)?) -> Status;
                hook::Call {
                    api: const { Api::at(API) },
                    per_thread: const { Api::at(API).is_per_thread() },
                    // SAFETY: a slot is bound to its hook only if the real function exists, and that
                    // has the hook's signature. The program vouches for the arguments.
                    forward: move || unsafe {
                        let real = const { Api::at(API) }.address().unwrap_unchecked();
                        ::std::mem::transmute::<Address, Real>(real)($($($argument),*)?)
                    },
                }
            }

            #[allow(dead_code, clippy::too_many_arguments)]
            fn forward_with<const API: usize>($($($argument: $type),*)?) -> Status {
                call::<API>($($($argument),*)?).forward()
            }

            $(#[$attribute])*
            unsafe extern "C" fn in_full<const API: usize>($($($argument: $type),*)?) -> Status {
                let $call = call::<API>($($($argument),*)?);
                guarded(move || -> Status { $body }).unwrap_or($crate::driver::UNKNOWN)
            }

            unsafe extern "C" fn named_in_full<const API: usize>($($($argument: $type),*)?) -> Status {
                let _named = guarded(|| $crate::state::sealing_calls::begin(const { Api::at(API) }));
                // SAFETY: these are the program's own arguments.
                unsafe { in_full::<API>($($($argument),*)?) }
            }

            #[allow(unreachable_code)]
            const fn way_in<const API: usize>() -> *mut ::std::ffi::c_void {
                $(
                    #[unsafe(naked)]
                    unsafe extern "C" fn shortcut<const API: usize>() {
                        $crate::api::shortcut::shortcut!(in_full::<API>, $($shortcut)*)
                    }
                    return shortcut::<API> as _;
                )?
                in_full::<API> as _
            }

            &[$(hook::Hook {
                api: Api::$name,
                function: way_in::<{ Api::$name as usize }>(),
                in_full: named_in_full::<{ Api::$name as usize }> as *mut ::std::ffi::c_void,
            }),+]
        }),*];
    };
}

pub(crate) use hooks;

/// # Safety
///
/// `first` is null, or points to `count` items.
pub unsafe fn list<'a, T>(first: *const T, count: c_uint) -> &'a [T] {
    // SAFETY: the caller vouches for the list.
    if first.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(first, count as usize) } }
}
