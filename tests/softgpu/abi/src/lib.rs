//! CUDA's C interface, as the software GPU's driver and runtime both see it.
//!
//! Enumerations are plain integers here, since a program may pass any value for one.

pub mod attribute;
pub mod exports;
mod pointer;
mod status;
mod structs;

pub use pointer::{In, Out, Text};
pub use status::{ErrorNames, Result, Status};
pub use structs::*;

/// The CUDA version that both libraries claim.
pub const VERSION: i32 = 13000;

/// Which stream the null handle stands for. The values are `cuGetProcAddress`'s flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NullStream {
    Legacy = 1,
    PerThread = 2,
}

/// Writes one line to stderr, in one piece so that threads do not mix theirs.
pub fn say(message: impl std::fmt::Display) {
    use std::io::Write;
    // A closed stderr is no reason to fail the call.
    let _ = std::io::stderr().write_all(format!("softgpu: {message}\n").as_bytes());
}

/// Says what the software GPU lacks.
pub fn unsupported(what: impl std::fmt::Display) -> Status {
    say(format_args!("{what} is not supported"));
    Status::NOT_SUPPORTED
}

/// Fails with `INVALID_VALUE` unless the arguments are `valid`.
pub fn require(valid: bool) -> Result {
    if valid { Ok(()) } else { Err(Status::INVALID_VALUE) }
}

/// Exports C functions whose bodies return [`Result`], each run through the `enter` in scope.
///
/// `fn a | b(..)` exports one body under two names. `fn a / a_ptsz [null](..)` exports it for each
/// default stream, and gives it the [`NullStream`] as `null`.
#[macro_export]
macro_rules! api {
    () => {};
    (fn $($legacy:ident / $per_thread:ident)|+ [$null:ident]
        $arguments:tt $body:block $($rest:tt)*) => {
        $(
            $crate::api!(@export $legacy $arguments {
                let $null = $crate::NullStream::Legacy;
                $body
            });
            $crate::api!(@export $per_thread $arguments {
                let $null = $crate::NullStream::PerThread;
                $body
            });
        )+
        $crate::api!($($rest)*);
    };
    (fn $($name:ident)|+ ($($arguments:tt)*) $body:block $($rest:tt)*) => {
        $crate::api!(@each [$($name)+] ($($arguments)*) $body);
        $crate::api!($($rest)*);
    };
    (@each [$($name:ident)+] $arguments:tt $body:block) => {
        $($crate::api!(@export $name $arguments $body);)+
    };
    (@export $name:ident ($($argument:ident: $type:ty),* $(,)?) $body:block) => {
        #[unsafe(no_mangle)]
        pub(crate) extern "C" fn $name($($argument: $type),*) -> $crate::Status {
            enter(stringify!($name), || $body)
        }
    };
}

/// Exports a body as a call and as its `Async` form, whose last argument is a stream. The body gets
/// that stream as an `Option`.
#[macro_export]
macro_rules! with_async {
    ($(fn $now:ident / $now_twin:ident | $queued:ident / $queued_twin:ident
        [$null:ident, $stream:ident] ($($argument:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        $crate::api! {
            fn $now / $now_twin [$null]($($argument: $type),*) {
                let $stream = None;
                $body
            }
            fn $queued / $queued_twin [$null]($($argument: $type,)* $stream: $crate::Handle) {
                let $stream = Some($stream);
                $body
            }
        }
    )*};
}
