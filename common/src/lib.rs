//! Settings, counters and reasons that the library and the command share.

#![forbid(unsafe_code)]

mod reason;

pub use reason::{NativeReason, SealReason};
